"""Fits and predictions on a device, compared with those on the CPU.

Every test runs on array-api-strict, on a device that refuses conversion to NumPy, and on PyTorch and CuPy if CUDA is
present. With FASTLIN_TEST_TORCH_CPU=1 and no CUDA, PyTorch's CPU tensors are forced through the device code.
"""

import os
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import log_softmax, softmax
from sklearn.model_selection import GroupKFold

import fastlin
from fastlin import LinearClassifier, LinearSVC, LinearSVCCV, LogisticRegression, LogisticRegressionCV
from fastlin._data.adapters.matrices import as_training_matrix
from fastlin._data.device import conversion, detection, matrix
from fastlin._data.device.backend import get_backend
from fastlin._estimators.linear.classifier import get_fit_settings
from fastlin._estimators.linear.problem_builder import ProblemBuilder, validate_fit_data
from fastlin._optimize.datafits import device_softmax
from fastlin._optimize.datafits.device import DeviceDatafit
from fastlin._optimize.hessians import device as device_hessians
from fastlin._parallel.executor import SERIAL_EXECUTOR
from fastlin.exceptions import ConvergenceWarning, InputError

strict = pytest.importorskip("array_api_strict")
pytest.importorskip("array_api_compat")
pytest.importorskip("numpy", minversion="2.1")

REFERENCE_TOL = 1e-11


def import_cuda_torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("CUDA is not available")
    return torch


@pytest.fixture(params=["strict", "torch", "cupy"])
def backend(request, monkeypatch):
    if request.param == "strict":
        return get_backend(strict.zeros(1, device=strict.Device("device1")))
    if request.param == "cupy":
        cupy = pytest.importorskip("cupy")
        if not cupy.cuda.is_available():
            pytest.skip("CUDA is not available")
        return get_backend(cupy.zeros(1))
    if os.environ.get("FASTLIN_TEST_TORCH_CPU"):
        monkeypatch.setattr(detection, "is_host_tensor", lambda _: False)
        return get_backend(pytest.importorskip("torch").zeros(1))
    return get_backend(import_cuda_torch().zeros(1, device="cuda"))


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(matrix, "MIN_WORKSPACE_BYTES", 40_000)


@pytest.fixture
def float32_steering(monkeypatch):
    monkeypatch.setattr(matrix, "MIN_FLOAT32_VALUES", 0)


def make_data(n_classes, n_samples=300, n_features=8, dtype=np.float32):
    """Return overlapping, imbalanced classes in correlated columns with non-zero means."""
    rng = np.random.default_rng(n_classes)
    y = rng.choice(n_classes, n_samples, p=softmax(np.linspace(0, 1, n_classes)))
    latent = rng.normal(size=(n_samples, n_features)) + 0.7 * rng.normal(size=(n_classes, n_features))[y]
    mixing = np.eye(n_features) + rng.normal(size=(n_features, n_features)) / np.sqrt(n_features)
    return (latent @ mixing + 1).astype(dtype), y


def make_sample_weight(n_samples):
    return np.random.default_rng(0).integers(0, 4, n_samples) / 2


def compute_objective(model, X, y, sample_weight=None):
    """Return the objective of a fitted `LinearClassifier` in NumPy."""
    scores = X.astype(np.float64) @ model.coef_.T + model.intercept_
    if model.multi_class_ == "multinomial":
        losses = -log_softmax(scores, axis=1)[np.arange(len(y)), y]
    else:
        margins = np.where(y[:, None] == model.classes_[-scores.shape[1] :], scores, -scores)
        violations = np.maximum(1 - margins, 0)
        losses = {
            "log_loss": np.logaddexp(0, -margins),
            "hinge": violations,
            "squared_hinge": violations**2,
            "modified_huber": np.where(margins > -1, violations**2, -4 * margins),
        }[model.loss].sum(axis=1)
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    if model.class_weight is not None:
        weights = weights * np.array([model.class_weight.get(label, 1) for label in y])
    penalty = model.l1_ratio * np.abs(model.coef_).sum() + (1 - model.l1_ratio) * np.square(model.coef_).sum() / 2
    return penalty + model.C * weights @ losses


def assert_solves_problem(model, X, y, sample_weight=None):
    """Check `objective_` against NumPy, and that `gap_` bounds the distance to the optimum that the CPU finds."""
    params = model.get_params() | {"tol": REFERENCE_TOL, "solver": "auto", "device": None, "max_iter": 10_000}
    optimum = LinearClassifier(**params).fit(X.astype(np.float64), y, sample_weight).objective_
    assert model.objective_ == pytest.approx(compute_objective(model, X, y, sample_weight), rel=1e-12)
    assert -10 * REFERENCE_TOL <= model.objective_ / optimum - 1 <= model.gap_ + 1e-13
    assert model.converged_ == (model.gap_ <= model.tol)


def record_evaluation_dtypes(monkeypatch):
    dtypes = []
    evaluate = DeviceDatafit.evaluate

    def record_and_evaluate(datafit, coef):
        dtypes.append(datafit.dtype)
        return evaluate(datafit, coef)

    monkeypatch.setattr(DeviceDatafit, "evaluate", record_and_evaluate)
    return dtypes


# Fits


@pytest.mark.parametrize(
    ("n_classes", "params"),
    [
        (2, {}),
        (2, {"fit_intercept": False}),
        (2, {"solver": "newton"}),
        (2, {"solver": "newton-cg", "loss": "squared_hinge"}),
        (2, {"l1_ratio": 1.0}),
        (2, {"l1_ratio": 0.5, "loss": "squared_hinge"}),
        (2, {"l1_ratio": 1.0, "solver": "lbfgs", "tol": 1e-5}),
        (2, {"loss": "hinge", "tol": 1e-6}),
        (2, {"loss": "hinge", "solver": "lbfgs", "tol": 1e-3}),
        (2, {"loss": "modified_huber"}),
        (4, {}),
        (4, {"fit_intercept": False}),
        (4, {"solver": "newton-cg"}),
        (4, {"l1_ratio": 1.0, "tol": 1e-5}),
        (4, {"l1_ratio": 0.5}),
        (3, {"multi_class": "ovr"}),
        (3, {"loss": "squared_hinge"}),
        (3, {"loss": "squared_hinge", "fit_intercept": False}),
        (3, {"loss": "squared_hinge", "l1_ratio": 1.0}),
        (3, {"loss": "hinge", "tol": 1e-3}),
    ],
    ids=str,
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_fit_reaches_cpu_optimum(backend, n_classes, params, is_weighted):
    X, y = make_data(n_classes)
    sample_weight = make_sample_weight(len(y)) if is_weighted else None
    model = LinearClassifier(**{"C": 0.3, "tol": 1e-8, "class_weight": {1: 2.5} if is_weighted else None} | params)
    model.fit(backend.from_host(X), backend.from_host(y), backend.from_host(sample_weight) if is_weighted else None)
    assert model.converged_
    assert type(model.coef_) is type(model.intercept_) is type(model.classes_) is np.ndarray
    assert_solves_problem(model, X, y, sample_weight)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_l1_penalty_selects_cpu_support(backend, n_classes):
    X, y = make_data(n_classes)
    expected = LogisticRegression(C=0.02, l1_ratio=1, tol=1e-10).fit(X, y)
    model = LogisticRegression(C=0.02, l1_ratio=1, tol=1e-6).fit(backend.from_host(X), y)
    assert 0 < np.count_nonzero(model.coef_) < model.coef_.size
    np.testing.assert_array_equal(model.coef_ != 0, expected.coef_ != 0)


@pytest.mark.parametrize(("n_classes", "loss"), [(2, "log_loss"), (4, "log_loss"), (3, "squared_hinge"), (2, "hinge")])
@pytest.mark.parametrize("max_iter", [2, 4])
def test_gap_is_upper_bound_before_convergence(backend, float32_steering, n_classes, loss, max_iter):
    X, y = make_data(n_classes)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = LinearClassifier(loss, C=0.01, tol=1e-12, max_iter=max_iter).fit(backend.from_host(X), y)
    assert np.isfinite(model.gap_)
    assert_solves_problem(model, X, y)


@pytest.mark.parametrize(("n_classes", "loss"), [(2, "log_loss"), (2, "squared_hinge"), (4, "log_loss")])
@pytest.mark.parametrize("sample_size", [100, 10**6])
def test_corrected_duals_satisfy_weak_duality(backend, monkeypatch, small_chunks, n_classes, loss, sample_size):
    monkeypatch.setattr(device_softmax, "MIN_REBALANCING_ROWS", sample_size)
    monkeypatch.setattr(device_softmax, "REBALANCING_ROWS_PER_CLASS", 0)
    X, y = make_data(n_classes)
    sample_weight = make_sample_weight(len(y))
    model = LinearClassifier(loss, tol=REFERENCE_TOL).fit(X, y, sample_weight)
    settings = get_fit_settings(model)
    data = validate_fit_data(backend.from_host(X), y, sample_weight, settings)
    datafit = ProblemBuilder(data, settings).build_problem(0, settings).datafit
    n_scores = datafit.n_scores
    coef = np.vstack([model.coef_.T, model.intercept_ + np.linspace(0.05, 0, n_scores)]).ravel()

    point = datafit.evaluate(coef)
    conjugate_change, dual_sum = datafit.restore_dual_feasibility(point, -point.gradient)
    assert np.abs(point.gradient[-n_scores:]).max() > 0.1
    np.testing.assert_allclose(dual_sum[-n_scores:], 0, atol=1e-11)
    conjugate = point.value - point.gradient @ coef + conjugate_change
    dual_objective = conjugate - np.square(dual_sum[:-n_scores]).sum() / 2
    assert 0.5 * model.objective_ < dual_objective <= model.objective_


@pytest.mark.parametrize(("n_classes", "loss"), [(2, "log_loss"), (5, "log_loss"), (3, "squared_hinge")])
def test_float32_steers_and_float64_ends_fit(backend, monkeypatch, float32_steering, small_chunks, n_classes, loss):
    dtypes = record_evaluation_dtypes(monkeypatch)
    X, y = make_data(n_classes)
    model = LinearClassifier(loss).fit(backend.from_host(X), y)
    assert dtypes[0] == backend.xp.float32
    assert dtypes[-1] == backend.xp.float64
    assert dtypes.count(backend.xp.float64) <= 3
    assert_solves_problem(model, X, y)
    assert_solves_problem(model.set_params(tol=1e-11).fit(backend.from_host(X), y), X, y)


def test_many_classes_converge(backend, float32_steering):
    """On a GPU, this has enough classes for TF32."""
    X, y = make_data(70, n_samples=1000)
    model = LinearClassifier(C=0.1, tol=1e-7).fit(backend.from_host(X), y)
    assert model.converged_
    assert_solves_problem(model, X, y)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_unscaled_columns_are_fitted_in_float64(backend, monkeypatch, float32_steering, n_classes):
    dtypes = record_evaluation_dtypes(monkeypatch)
    X, y = make_data(n_classes, dtype=np.float64)
    X = X * np.geomspace(1e-3, 1e3, X.shape[1]) + 1e4
    X[:, 2] = 7
    model = LinearClassifier().fit(backend.from_host(X), y)
    assert backend.xp.float32 not in dtypes
    assert model.converged_
    assert model.objective_ == pytest.approx(LinearClassifier(tol=1e-9).fit(X, y).objective_, rel=model.gap_ + 1e-9)


def test_separable_classes_with_weak_penalty_converge(backend, float32_steering):
    X, y = make_data(4, n_samples=60, n_features=30)
    model = LinearClassifier(C=1e7, max_iter=200).fit(backend.from_host(X), y)
    assert model.objective_ == pytest.approx(LinearClassifier(C=1e7, tol=1e-8).fit(X, y).objective_, rel=model.tol)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    ("constant", "max_iter"), [(None, 40), ("MIN_BLOCK_BUDGET_BYTES", 70), ("MAX_FACTORED_FEATURES", 400)]
)
def test_each_preconditioner_converges(backend, monkeypatch, constant, max_iter, fit_intercept):
    if constant is not None:
        monkeypatch.setattr(device_hessians, constant, 0)
    X, y = make_data(5, n_features=16)
    model = LinearClassifier(C=0.1, tol=1e-7, max_iter=max_iter, fit_intercept=fit_intercept)
    assert_solves_problem(model.fit(backend.from_host(X), y), X, y)


@pytest.mark.parametrize("dtype_name", ["float16", "bfloat16", "uint8", "int64", "bool", "float64"])
def test_dtypes_are_converted_in_chunks(backend, monkeypatch, small_chunks, dtype_name):
    xp = backend.xp
    if not hasattr(xp, dtype_name):
        pytest.skip(f"the library has no {dtype_name}")
    chunk_sizes = []
    read_rows = matrix.DeviceMatrix.read_rows

    def record_and_read(X, rows, dtype):
        chunk_sizes.append(rows.stop - rows.start)
        return read_rows(X, rows, dtype)

    monkeypatch.setattr(matrix.DeviceMatrix, "read_rows", record_and_read)
    X, y = make_data(3, n_samples=700)
    device_X = backend.from_host(np.maximum(X, 0), getattr(xp, dtype_name))
    X = backend.to_host(xp.astype(device_X, xp.float64))
    model = LinearClassifier(C=0.1).fit(device_X, y)
    assert max(chunk_sizes) < len(X)
    assert_solves_problem(model, X, y)
    np.testing.assert_array_equal(backend.to_host(xp.astype(device_X, xp.float64)), X)


def test_fit_repeats_and_warm_start_resumes(backend, float32_steering):
    X, y = make_data(3)
    device_X = backend.from_host(X)
    for estimator_class in (LogisticRegression, LinearSVC):
        model = estimator_class(warm_start=True).fit(device_X, y)
        np.testing.assert_array_equal(model.coef_, estimator_class().fit(device_X, y).coef_)
        assert np.max(model.fit(device_X, y).n_iter_) == 0
        assert np.max(model.fit(X, y).n_iter_) <= 2


@pytest.mark.parametrize("loss", ["log_loss", "squared_hinge"])
def test_class_with_zero_weight_is_never_predicted(backend, loss):
    X, y = make_data(4)
    model = LinearClassifier(loss, class_weight={2: 0}, tol=1e-9).fit(backend.from_host(X), y)
    expected = LinearClassifier(loss, class_weight={2: 0}, tol=1e-9).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-3)
    assert 2 not in model.predict(X)


@pytest.mark.parametrize("free_bytes", [0, 10**9])
def test_device_parameter_moves_or_streams_numpy_array(backend, monkeypatch, small_chunks, free_bytes):
    monkeypatch.setattr(conversion, "open_cuda_backend", lambda _: backend)
    monkeypatch.setattr(backend, "get_free_bytes", lambda: free_bytes)
    X, y = make_data(3)
    X.flags.writeable = False
    model = LinearClassifier(device="cuda", tol=1e-6)
    assert validate_fit_data(X, y, None, get_fit_settings(model)).X.is_streamed == (free_bytes == 0)
    sample_weight = make_sample_weight(len(y))
    assert_solves_problem(model.fit(X, y, sample_weight), X, y, sample_weight)
    assert type(model.predict(X)) is np.ndarray


def test_device_parameter_opens_cuda():
    import_cuda_torch()
    X, y = make_data(3)
    assert_solves_problem(LinearClassifier(device="cuda:0").fit(X, y), X, y)


# Selection of C


@pytest.mark.parametrize(
    ("estimator_class", "n_classes", "params"),
    [
        (LogisticRegressionCV, 3, {"Cs": [0.003, 0.1], "scoring": "neg_log_loss"}),
        (LogisticRegressionCV, 2, {"Cs": 2, "scoring": "roc_auc"}),
        (
            LogisticRegressionCV,
            2,
            {"Cs": [0.05], "l1_ratios": [0, 1], "scoring": lambda model, X, y: model.score(X, y)},
        ),
        (LinearSVCCV, 3, {"Cs": 2}),
    ],
)
def test_cross_validation_matches_cpu(backend, estimator_class, n_classes, params):
    X, y = make_data(n_classes)
    sample_weight = make_sample_weight(len(y))
    groups = np.arange(len(y)) % 6
    params = params | {"cv": GroupKFold(2), "tol": 1e-9, "use_legacy_attributes": False}
    expected = estimator_class(**params).fit(X, y, sample_weight, groups=groups)
    arguments = [backend.from_host(array) for array in (X, y, sample_weight)]
    model = estimator_class(**params).fit(*arguments, groups=backend.from_host(groups))
    np.testing.assert_allclose(model.Cs_, expected.Cs_, rtol=1e-9)
    np.testing.assert_allclose(model.scores_, expected.scores_, atol=1e-4)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-3)
    assert model.score(*arguments) == pytest.approx(model.score(X, y, sample_weight), abs=1e-12)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_regularization_path_matches_cpu(backend, l1_ratio):
    X, y = make_data(2)
    estimator = LogisticRegression(l1_ratio=l1_ratio, tol=1e-7)
    expected = fastlin.regularization_path(estimator, X, y, 4)
    path = fastlin.regularization_path(estimator, backend.from_host(X), backend.from_host(y), 4)
    np.testing.assert_allclose(path.Cs, expected.Cs, rtol=1e-9)
    np.testing.assert_allclose(path.objectives, expected.objectives, rtol=2e-7)


# Predictions


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(threshold=0.5),
        LogisticRegression(multi_class="ovr"),
        LinearClassifier("modified_huber"),
        LinearSVC(probability=True),
        fastlin.SGDClassifier(loss="log_loss"),
    ],
    ids=repr,
)
def test_predictions_match_cpu_and_stay_on_device(backend, small_chunks, model, n_classes, dtype):
    X, y = make_data(n_classes, n_samples=500, dtype=dtype)
    y = 3 * y - 1
    model.fit(X, y)
    device_X = backend.from_host(X)
    for method in ("decision_function", "predict_proba", "predict_log_proba", "predict", "predict_top_k"):
        expected = getattr(model, method)(X)
        output = getattr(model, method)(device_X)
        assert output.device == device_X.device
        output = backend.to_host(output)
        assert output.dtype == (dtype if expected.dtype.kind == "f" else y.dtype)
        np.testing.assert_allclose(output, expected, rtol=1e-6 if dtype is np.float32 else 1e-10, atol=1e-12)
    sample_weight = make_sample_weight(len(y))
    score = model.score(device_X, backend.from_host(y), backend.from_host(sample_weight))
    assert score == model.score(X, y, sample_weight)


def test_string_labels_are_returned_on_host(backend):
    X, y = make_data(3)
    labels = np.array(["a", "b", "c"])[y]
    model = LogisticRegression().fit(backend.from_host(X), labels)
    np.testing.assert_array_equal(model.predict(backend.from_host(X)), model.predict(X))


def test_fitted_model_holds_no_device_array(backend, tmp_path):
    X, y = make_data(2)
    model = LinearSVC(loss="hinge", warm_start=True, tol=1e-2, device="cuda").fit(backend.from_host(X), y)
    assert type(backend.from_host(X)).__module__.partition(".")[0].encode() not in pickle.dumps(model)
    fastlin.save(model, tmp_path / "model.flm")
    loaded = fastlin.load(tmp_path / "model.flm")
    assert loaded.device == "cuda"
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))


# Errors


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("row", [0, 650])
def test_invalid_value_is_located_and_keeps_previous_fit(backend, small_chunks, value, message, row):
    X, y = make_data(3, n_samples=700)
    model = LogisticRegression().fit(X, y)
    coef = model.coef_
    X[row, 5] = value
    with pytest.raises(InputError, match=f"{message} at row {row}, column 5"):
        model.fit(backend.from_host(X), y)
    with pytest.raises(InputError, match=f"{message} at row {row}, column 5"):
        model.predict(backend.from_host(X))
    assert model.coef_ is coef


def test_exhausted_memory_raises_and_keeps_previous_fit(backend, monkeypatch):
    X, y = make_data(3)
    model = LogisticRegression().fit(X, y)
    coef = model.coef_

    def raise_library_error(*_):
        raise backend._get_memory_error_class()("allocation failed")

    monkeypatch.setattr(type(backend), "compute_log_softmax", raise_library_error)
    with pytest.raises(MemoryError, match="ran out of memory"):
        model.fit(backend.from_host(X), y)
    assert model.coef_ is coef


def test_arguments_on_different_devices_raise(backend):
    X, y = make_data(2)
    with pytest.raises(ValueError, match="X is on the CPU, but y is on"):
        LogisticRegression().fit(X, backend.from_host(y))
    with pytest.raises(ValueError, match="X is on the CPU, but sample_weight is on"):
        LogisticRegression().fit(X, y, backend.from_host(np.ones(len(y))))
    if backend.xp is strict:
        other_y = strict.asarray(y, device=strict.Device("device2"))
    elif getattr(backend.device, "type", None) == "cuda":
        other_y = backend.from_host(y).cpu()
    else:
        return
    with pytest.raises(ValueError, match=r"but y is on .* Move them to the same device"):
        LogisticRegression().fit(backend.from_host(X), other_y)


@pytest.mark.parametrize(
    "model",
    [
        LinearSVC(multi_class="crammer_singer"),
        LinearSVC(probability=True),
        LogisticRegression(C=np.inf),
        LogisticRegression(max_features=2),
        LogisticRegression(solver="cd"),
        LogisticRegression(solver="newton"),
        LogisticRegressionCV(Cs=[1, np.inf]),
        fastlin.SGDClassifier(),
        fastlin.Perceptron(),
        fastlin.BernoulliNB(),
        fastlin.LinearDiscriminantAnalysis(),
    ],
    ids=repr,
)
def test_unsupported_fit_asks_for_cpu_data(backend, model):
    X, y = make_data(3)
    with pytest.raises(TypeError, match="needs the data on the CPU"):
        model.fit(backend.from_host(X), y)


def test_unsupported_operations_ask_for_cpu_data(backend):
    X, y = make_data(2)
    device_X = backend.from_host(X)
    model = LogisticRegression().fit(X, y)
    for operation in (
        lambda: LogisticRegression().fit(device_X, np.column_stack([y, 1 - y])),
        lambda: fastlin.BernoulliNB().fit(X, y).predict(device_X),
        lambda: model.summary(device_X, y),
        lambda: model.tune_threshold(device_X, y),
        lambda: model.predict_one(device_X[0, :]),
        lambda: model.explain(device_X[0, :]),
    ):
        with pytest.raises(TypeError, match="needs the data on the CPU"):
            operation()


def test_invalid_shape_raises(backend):
    X, y = make_data(2)
    with pytest.raises(ValueError, match="2D array"):
        LogisticRegression().fit(backend.from_host(X[:, 0]), y)
    with pytest.raises(ValueError, match="X has 3 features"):
        LogisticRegression().fit(X, y).predict(backend.from_host(X[:, :3]))


@pytest.mark.parametrize(
    ("params", "convert", "message"),
    [
        ({"device": "gpu"}, np.asarray, "device must be None, 'cuda' or 'cuda:N'"),
        ({"device": "cuda:99"}, np.asarray, "device='cuda:99' is not available"),
        ({"device": "cuda"}, sp.csr_array, "requires a dense X"),
        ({"device": "cuda", "max_features": 1}, np.asarray, "max_features needs the data on the CPU"),
    ],
)
def test_invalid_device_parameter_raises(params, convert, message):
    X, y = make_data(2)
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**params).fit(convert(X), y)


# Host memory and global state


def test_array_api_array_in_host_memory_uses_compiled_kernels():
    X, y = make_data(3)
    model = LogisticRegression().fit(strict.asarray(X), strict.asarray(y))
    np.testing.assert_array_equal(model.coef_, LogisticRegression().fit(X, y).coef_)


def test_cpu_tensor_is_not_copied_and_may_require_gradient():
    torch = pytest.importorskip("torch")
    X, y = make_data(3)
    tensor = torch.from_numpy(X).requires_grad_()
    assert np.shares_memory(as_training_matrix(tensor, SERIAL_EXECUTOR).stored_values, X)
    model = LogisticRegression().fit(tensor, torch.from_numpy(y), torch.ones(len(y), requires_grad=True))
    np.testing.assert_array_equal(model.coef_, LogisticRegression().fit(X, y, np.ones(len(y))).coef_)
    np.testing.assert_array_equal(model.predict(tensor), model.predict(X))
    assert model.score(tensor.bfloat16(), y) == model.score(tensor.bfloat16().float(), y)


@pytest.mark.parametrize("precision", ["highest", "medium"])
def test_torch_settings_do_not_affect_fit_and_are_unchanged(float32_steering, precision):
    torch = import_cuda_torch()
    X, y = make_data(70, n_samples=1000)
    tensor = torch.tensor(X, device="cuda", requires_grad=True)
    expected = LogisticRegression().fit(tensor, y)
    torch.set_float32_matmul_precision(precision)
    try:
        with torch.autocast("cuda"):
            model = LogisticRegression().fit(tensor, y)
            assert not model.predict_proba(tensor).requires_grad
        assert torch.get_float32_matmul_precision() == precision
    finally:
        torch.set_float32_matmul_precision("highest")
    np.testing.assert_array_equal(model.coef_, expected.coef_)


def test_cpu_fit_imports_no_device_library(run_python):
    script = """
        import sys
        import fastlin
        fastlin.LogisticRegression().fit([[0.0], [1.0]], [0, 1]).predict([[2.0]])
        print([name for name in ("array_api_compat", "torch", "cupy") if name in sys.modules])
    """
    assert run_python(script) == "[]"
