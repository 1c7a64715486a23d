"""Exported models give the same predictions in ONNX Runtime and in LIBLINEAR's command-line tools."""

import copy
import shutil
import subprocess

import numpy as np
import onnx
import pytest
import synthetic_data
from fitted_models import COUNTS, COUNTS_WITH_NAN, MODEL_FACTORIES, Y_BINARY, Y_MULTICLASS, get_fitted_model
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file, load_breast_cancer

import fastlin as fl
from fastlin import export

requires_liblinear = pytest.mark.skipif(not shutil.which("liblinear-train"), reason="liblinear-tools is not installed")

# The test data is COUNTS with noise added to its non-zero entries, followed by an all-zero row.
NOISE = np.where(COUNTS > 0, np.random.default_rng(0).random(COUNTS.shape), 0)
X_TEST = np.vstack([COUNTS + NOISE, np.zeros(6)]).astype(np.float32)
Y_SIGNED = np.where(Y_BINARY == "yes", 1, -1)
LIBLINEAR_LOGISTIC_SOLVERS = (0, 6, 7)


def run_onnx_runtime(model, X, **export_options):
    """Export `model` and return the labels and the probabilities or scores that ONNX Runtime computes for X."""
    onnx_model = export.to_onnx(model, **export_options)
    onnx.checker.check_model(onnx_model, full_check=True)
    onnxruntime = pytest.importorskip("onnxruntime")  # It has no wheel for the newest Python version.
    session = onnxruntime.InferenceSession(onnx_model.SerializeToString(), providers=["CPUExecutionProvider"])
    (model_input,) = session.get_inputs()
    assert model_input.type == ("tensor(float)" if X.dtype == np.float32 else "tensor(double)")
    assert model_input.shape == ["rows", X.shape[1]]
    return session.run(None, {model_input.name: X})


def assert_matches_onnx_runtime(model, X, **export_options):
    labels, outputs = run_onnx_runtime(model, X, **export_options)
    assert labels.tolist() == model.predict(X).tolist()
    expected = model.predict_proba(X) if hasattr(model, "predict_proba") else model.decision_function(X)
    if expected.ndim == 1:
        expected = np.c_[-expected, expected]
    np.testing.assert_allclose(outputs, expected, rtol=2e-5, atol=2e-5)
    assert outputs.dtype == np.float32


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_onnx_runtime_matches_model_predictions(name):
    assert_matches_onnx_runtime(get_fitted_model(name), X_TEST)


def test_binary_onnx_model_has_coefficients_and_intercepts_for_both_classes():
    model = fl.LogisticRegression(fit_intercept=False).fit(COUNTS, Y_SIGNED > 0)
    coef, intercept = map(onnx.numpy_helper.to_array, export.to_onnx(model).graph.initializer[:2])
    assert coef.T.tolist() == np.r_[-model.coef_, model.coef_].tolist()
    assert intercept.tolist() == [0, 0]
    assert_matches_onnx_runtime(model, X_TEST)


def test_onnx_supports_unscaled_features_extreme_scores_and_precomputed_kernels():
    X, y = synthetic_data.make_unscaled_dense()
    X[:, 2] = 1.7e9 + (X[:, 2] - 1.7e9) / 1e3
    assert_matches_onnx_runtime(
        fl.LogisticRegression().fit(X, y.astype(float)), X.astype(np.float32), input_dtype="float32"
    )
    assert_matches_onnx_runtime(
        fl.KernelClassifier().fit(X[:, 2:], y), X[:, 2:].astype(np.float32), input_dtype=np.float32
    )

    # The label depends on a small difference between two large timestamps.
    start_times = X[:, 2]
    durations = 2000 * (y + np.random.default_rng(0).random(len(y)) * 1.5)
    intervals = np.c_[start_times, start_times + durations].astype(np.float32)
    assert_matches_onnx_runtime(fl.LogisticRegression(fit_intercept=False).fit(intervals, y), intervals)

    scores = np.array([[-1000, -1001, -1002], [1000, 0, -1000]], np.float32)
    assert_matches_onnx_runtime(fl.LinearClassifier.from_weights(np.eye(3), multi_class="ovr"), scores)
    assert_matches_onnx_runtime(fl.LinearClassifier.from_weights([1e40, -1e40, 1]), scores / np.float32(1e38))

    gram = X_TEST[:90] @ X_TEST[:90].T
    assert_matches_onnx_runtime(fl.KernelClassifier(kernel="precomputed", n_components=4).fit(gram, Y_BINARY), gram)


def make_intervals(n_classes=2, time_range=3e7):
    """Return Unix start and end times, and labels that depend on the durations, which are below a few minutes."""
    rng = np.random.default_rng(0)
    y = np.arange(300) % n_classes
    start_times = 1.7e9 + rng.integers(0, time_range, len(y))
    return np.c_[start_times, start_times + 30 * y + rng.integers(0, 40, len(y))], y


def get_input_dtype(onnx_model):
    return onnx.helper.tensor_dtype_to_np_dtype(onnx_model.graph.input[0].type.tensor_type.elem_type)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [
        fl.LogisticRegression(),
        fl.LinearSVC(probability=True),
        fl.LogisticRegressionCV(Cs=[1.0], cv=2),
        fl.LinearDiscriminantAnalysis(),
        fl.FisherDiscriminant(),
        fl.KernelClassifier(gamma=1e-4),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_onnx_input_is_float64_if_float32_changes_labels(estimator, n_classes, tmp_path):
    X, y = make_intervals(n_classes, time_range=2000)
    fl.save(clone(estimator).fit(X, y), tmp_path / "model")
    model = fl.load(tmp_path / "model")
    assert_matches_onnx_runtime(model, X)
    float32_labels, _ = run_onnx_runtime(model, X.astype(np.float32), input_dtype="float32")
    assert (float32_labels != model.predict(X)).mean() > 0.1
    assert get_input_dtype(export.to_onnx(model.fit(X - 1.7e9, y))) == np.float32


def test_onnx_input_is_float64_for_sparse_incremental_and_out_of_core_fits(tmp_path):
    X, y = make_intervals()
    fl.io.write_svmlight(X, y, tmp_path / "intervals.svm")
    with fl.io.scan(tmp_path / "intervals.svm") as dataset:
        out_of_core_model = fl.LogisticRegression().fit(dataset)
    for model in (
        out_of_core_model,
        fl.LogisticRegression().fit(csr_array(X), y),
        fl.Perceptron().partial_fit(X, y),
        fl.SGDClassifier().learn_one(X[0], 0).learn_one(X[1], 1),
        fl.LinearClassifier.from_weights([0.1, 0], intercept=-1.7e8),
        fl.BernoulliNB(binarize=1.7e9).fit(X, y),
    ):
        assert get_input_dtype(export.to_onnx(model)) == np.float64


def test_onnx_input_is_float32_for_ordinary_unscaled_features():
    X, y = load_breast_cancer(return_X_y=True)
    for model in fl.LogisticRegression(), fl.Perceptron(tol=None, max_iter=5), fl.LinearDiscriminantAnalysis():
        assert get_input_dtype(export.to_onnx(model.fit(X, y))) == np.float32


def test_input_dtype_forces_the_onnx_input_type(run_command):
    model = get_fitted_model("logistic-2")
    assert_matches_onnx_runtime(model, X_TEST.astype(np.float64), input_dtype=np.dtype("float64"))
    fl.save(model, "model")
    run_command("fastlin export model -o model.onnx --input-dtype float64")
    assert get_input_dtype(onnx.load("model.onnx")) == np.float64
    with pytest.raises(ValueError, match="input_dtype must be 'auto', float32 or float64, not 'int8'"):
        export.to_onnx(model, input_dtype="int8")


@pytest.mark.parametrize("name", ["lda-2", "bernoulli-nb-nan", "huber-2"])
def test_onnx_outputs_nan_for_rows_with_missing_values(name):
    has_missing_value = np.isnan(COUNTS_WITH_NAN).any(axis=1)
    _, outputs = run_onnx_runtime(get_fitted_model(name), COUNTS_WITH_NAN.astype(np.float32))
    assert (np.isnan(outputs).all(axis=1) == has_missing_value).all()


def test_to_onnx_rejects_unsupported_models():
    for model, message in (
        (fl.KernelClassifier(kernel="chi2").fit(COUNTS, Y_SIGNED), "not 'chi2'"),
        (fl.LinearSVC().fit([[0], [1]], np.array([1, 2**70], object)), "labels"),
        (fl.LinearSVC(), "not fitted"),
        (fl.Perceptron().learn_one([1], "a"), "only one class"),
        ("model.bin", "fastlin's classifiers"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            export.to_onnx(model)


def run_liblinear_predict(directory, with_probabilities):
    """Run liblinear-predict on X_TEST with the file "model" in `directory`.

    Return the labels and the probabilities, with columns in sorted label order. The probabilities are None unless
    `with_probabilities` is true.
    """
    dump_svmlight_file(X_TEST.astype(float), np.zeros(len(X_TEST)), str(directory / "test"), zero_based=False)
    probability_flag = "1" if with_probabilities else "0"
    subprocess.run(["liblinear-predict", "-b", probability_flag, "test", "model", "out"], cwd=directory, check=True)
    lines = [line.split() for line in (directory / "out").read_text().splitlines()]
    if not with_probabilities:
        return np.array(lines, float)[:, 0], None
    header, *rows = lines
    table = np.array(rows, float)
    column_order = np.argsort(np.array(header[1:], int))
    return table[:, 0], table[:, 1:][:, column_order]


def assert_matches_liblinear(model, directory, with_probabilities):
    labels, probabilities = run_liblinear_predict(directory, with_probabilities)
    assert (labels == model.predict(X_TEST)).all()
    if with_probabilities:
        np.testing.assert_allclose(probabilities, model.predict_proba(X_TEST), atol=1e-6)


@requires_liblinear
@pytest.mark.parametrize(
    "model",
    [
        fl.LogisticRegression(multi_class="ovr"),
        fl.LogisticRegression(multi_class="ovr", l1_ratio=1, fit_intercept=False),
        fl.LinearSVC(threshold=0.4),
        fl.LinearSVC(loss="hinge", fit_intercept=False),
        fl.LinearSVC(multi_class="crammer_singer"),
        fl.LinearSVC(probability=True),
        fl.Perceptron(tol=None),
        fl.FisherDiscriminant(),
    ],
    ids=repr,
)
@pytest.mark.parametrize(
    "y", [Y_SIGNED, Y_SIGNED > 0, Y_MULTICLASS.astype(float)], ids=["signed", "boolean", "multiclass"]
)
def test_exported_model_matches_liblinear_predict(model, y, tmp_path):
    model = copy.deepcopy(model).fit(COUNTS, y)
    export.to_liblinear(model, tmp_path / "model")
    assert_matches_liblinear(model, tmp_path, with_probabilities=hasattr(model, "predict_proba"))
    assert (export.from_liblinear(tmp_path / "model").predict(X_TEST) == model.predict(X_TEST)).all()


@requires_liblinear
@pytest.mark.parametrize("solver", range(8))
@pytest.mark.parametrize("bias", [-1, 2.5])
@pytest.mark.parametrize(
    "y",
    [Y_SIGNED, 5 + Y_SIGNED, 5 - Y_SIGNED, Y_MULTICLASS[::-1]],
    ids=["signed", "shifted", "shifted-reversed", "multiclass"],
)
def test_imported_model_matches_liblinear_predict(solver, bias, y, tmp_path):
    dump_svmlight_file(COUNTS, y, str(tmp_path / "train"), zero_based=False)
    subprocess.run(f"liblinear-train -q -s {solver} -B {bias} train model".split(), cwd=tmp_path, check=True)
    model = export.from_liblinear(tmp_path / "model")
    is_logistic = solver in LIBLINEAR_LOGISTIC_SOLVERS
    assert hasattr(model, "predict_proba") == is_logistic
    assert_matches_liblinear(model, tmp_path, with_probabilities=is_logistic)


@requires_liblinear
@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (fl.LogisticRegression(), Y_MULTICLASS, "softmax"),
        (fl.LinearDiscriminantAnalysis(), Y_MULTICLASS, "softmax"),
        (fl.LogisticRegression(threshold=1), Y_SIGNED, "threshold"),
        (fl.LinearSVC(probability=True, threshold=1), Y_SIGNED, "threshold"),
        (fl.LinearClassifier("modified_huber"), Y_SIGNED, "modified_huber"),
    ],
)
def test_to_liblinear_requires_labels_only_for_unsupported_probabilities(model, y, message, tmp_path):
    with pytest.raises(ValueError, match=f"{message}.*labels_only"):
        export.to_liblinear(model.fit(COUNTS, y), tmp_path / "model")
    assert not list(tmp_path.iterdir())
    export.to_liblinear(model, tmp_path / "model", labels_only=True)
    assert_matches_liblinear(model, tmp_path, with_probabilities=False)


@pytest.mark.parametrize(
    ("name", "message"),
    [("svm-2", "integers"), ("kernel-svm-4", "kernels"), ("bernoulli-nb-4", "binarised"), ("multilabel", "multilabel")],
)
def test_to_liblinear_rejects_unsupported_models(name, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        export.to_liblinear(get_fitted_model(name), tmp_path / "model", labels_only=True)


VALID_MODEL_TEXT = "solver_type L2R_LR\nnr_class 2\nlabel 1 -1\nnr_feature 2\nbias -1\nw\n0.5 \n-2.25 \n"


@pytest.mark.parametrize(
    "text",
    [VALID_MODEL_TEXT, "\ufeff" + VALID_MODEL_TEXT.replace("\n", "\r\n"), VALID_MODEL_TEXT.replace("\n", "\n\n")],
    ids=["unmodified", "bom-and-crlf", "blank-lines"],
)
def test_from_liblinear_accepts_bom_crlf_and_blank_lines(text, tmp_path):
    (tmp_path / "model").write_bytes(text.encode())
    assert export.from_liblinear(tmp_path / "model").coef_.tolist() == [[0.5, -2.25]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID_MODEL_TEXT[:-3], "truncated"),
        (VALID_MODEL_TEXT.replace("nr_feature 2", f"nr_feature {2**60}"), "truncated"),
        (VALID_MODEL_TEXT.replace("nr_class 2", "nr_class 3"), "labels"),
        (VALID_MODEL_TEXT.replace("bias -1\n", ""), "no line 'bias'"),
        (VALID_MODEL_TEXT.replace("0.5", "nan"), "not a finite"),
        (VALID_MODEL_TEXT.replace("0.5", "half"), "corrupt"),
        (VALID_MODEL_TEXT.replace("L2R_LR", "L2R_L2LOSS_SVR"), "regression"),
        (VALID_MODEL_TEXT.replace("L2R_LR", "ONECLASS_SVM"), "one-class"),
        ("svm_type c_svc\n", "not a LIBLINEAR model"),
        ("", "not a LIBLINEAR model"),
    ],
)
def test_from_liblinear_rejects_invalid_file(text, message, tmp_path):
    (tmp_path / "model").write_text(text)
    with pytest.raises(fl.ModelFileError, match=message):
        export.from_liblinear(tmp_path / "model")
