"""Binary fits on edge cases: input formats, label types, degenerate data, sample sample_weight and warm starts."""

import itertools
import tracemalloc

import binary_reference
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import synthetic_data
from solver_cases import PRIMAL_SOLVERS, SOLVERS

from fastlin import ConvergenceWarning, LinearClassifier, LinearSVC, LogisticRegression

LOSSES = list(binary_reference.LOSSES)


def assert_same_model(actual, expected, atol=1e-8):
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=atol, rtol=0)
    np.testing.assert_allclose(actual.intercept_, expected.intercept_, atol=atol, rtol=0)


@pytest.mark.parametrize("solver", SOLVERS)
def test_intercept_is_not_penalized(solver):
    X, _ = synthetic_data.make_dense(10, 3)
    y = np.arange(10) < 7
    assert LogisticRegression(C=1e-7, solver=solver).fit(X, y).intercept_[0] == pytest.approx(np.log(7 / 3), abs=1e-5)
    assert LinearSVC(C=1e-7, solver=solver).fit(X, y).intercept_[0] == pytest.approx(0.4, abs=1e-3)


@pytest.mark.parametrize("time_span", [1e3, 3e7])
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("solver", PRIMAL_SOLVERS)
def test_fit_is_invariant_to_timestamp_offset(solver, convert, time_span):
    rng = np.random.default_rng(0)
    indicator = rng.integers(2, size=2000)
    time_offset = rng.uniform(-time_span, time_span, 2000)
    y = synthetic_data.make_binary_labels(indicator + time_offset / time_span / 2, rng)
    X = np.c_[indicator, time_offset + 1.7e9]
    X_centered = np.c_[indicator, time_offset]
    model = LogisticRegression(solver=solver, tol=1e-8).fit(convert(X), y)
    centered_model = LogisticRegression(solver=solver, tol=1e-8).fit(convert(X_centered), y)
    assert model.objective_ == pytest.approx(centered_model.objective_, rel=2e-8)
    np.testing.assert_allclose(model.predict_proba(X), centered_model.predict_proba(X_centered), atol=1e-4)


@pytest.mark.parametrize(
    "make_data",
    [lambda: synthetic_data.make_dense(1000), lambda: synthetic_data.make_sparse(40_000, 3000)],
    ids=["dense", "sparse"],
)
@pytest.mark.parametrize("solver", SOLVERS)
def test_mean_probability_matches_rare_class_frequency(solver, make_data):
    X, _ = make_data()
    y = np.arange(X.shape[0]) % 1000 == 0
    model = LogisticRegression(solver=solver).fit(X, y)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(1e-3, rel=0.01)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0}])
@pytest.mark.parametrize("loss", LOSSES)
def test_integer_sample_weight_is_equivalent_to_repeated_rows(loss, class_weight):
    X, y = synthetic_data.make_dense(80, 4)
    repeats = np.random.default_rng(0).integers(4, size=80)
    model = LinearClassifier(loss, class_weight=class_weight, tol=1e-11)
    weighted_model = LinearClassifier(**model.get_params()).fit(X, y, repeats)
    model.fit(X.repeat(repeats, axis=0), y.repeat(repeats))
    assert weighted_model.objective_ == pytest.approx(model.objective_, rel=1e-10)
    assert_same_model(weighted_model, model, atol=1e-5)


def test_balanced_class_weight_equalizes_total_weight_per_class():
    X, y = synthetic_data.make_dense()
    sample_weight = len(y) / 2 / np.bincount(y)[y]
    model = LogisticRegression(class_weight="balanced", tol=1e-10).fit(X, y)
    assert model.objective_ == pytest.approx(binary_reference.compute_optimum(X, y, sample_weight=sample_weight))


def to_csr_with_int64_indices(X):
    X = sp.csr_array(X)
    X.indices = X.indices.astype(np.int64)
    X.indptr = X.indptr.astype(np.int64)
    return X


def to_csr_with_unsorted_indices(X):
    column_reversed = sp.csr_matrix(X[:, ::-1])
    return sp.csr_matrix(
        (column_reversed.data, X.shape[1] - 1 - column_reversed.indices, column_reversed.indptr), X.shape
    )


def to_csr_with_duplicate_entries(X):
    X = sp.csr_matrix(X)
    return sp.csr_matrix((np.repeat(X.data, 4) / 4, np.repeat(X.indices, 4), X.indptr * 4), X.shape)


def copy_unaligned(array):
    buffer = np.zeros(array.nbytes + 1, np.uint8)
    result = buffer[1:].view(float).reshape(array.shape)
    result[:] = array
    return result


def make_dense_converter(dtype):
    return lambda X: X.astype(dtype)


def make_csr_converter(dtype):
    return lambda X: sp.csr_matrix(X.astype(dtype))


INPUT_CONVERTERS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "unaligned": copy_unaligned,
    "big-endian": lambda X: X.astype(">f8"),
    "list": np.ndarray.tolist,
    "masked": np.ma.array,
    **{dtype: make_dense_converter(dtype) for dtype in ("float32", "float16", "int64", "uint8", "bool", "object")},
    **{f"csr {dtype}": make_csr_converter(dtype) for dtype in ("float32", "int32", "bool")},
    **{
        class_name: getattr(sp, class_name)
        for class_name in ("csr_matrix", "csc_matrix", "coo_matrix", "lil_matrix", "bsr_matrix")
    },
    **{class_name: getattr(sp, class_name) for class_name in ("csr_array", "csc_array", "coo_array", "dok_array")},
    "64-bit indices": to_csr_with_int64_indices,
    "unsorted": to_csr_with_unsorted_indices,
    "duplicate entries": to_csr_with_duplicate_entries,
    "pandas": pd.DataFrame,
    "mixed pandas": lambda X: pd.DataFrame(X).astype({0: bool, 1: "Int64", 2: np.float32}),
    "sparse pandas": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "polars": pl.DataFrame,
}


def test_unaligned_y_sample_weight_and_coef_are_supported():
    X, y = synthetic_data.make_dense(120, 5)
    y = y.astype(float)
    sample_weight = 1.0 + np.arange(120) % 3
    model = LogisticRegression().fit(X, copy_unaligned(y), copy_unaligned(sample_weight))
    assert (model.coef_ == LogisticRegression().fit(X, y, sample_weight).coef_).all()
    expected = model.predict_proba(X)
    model.coef_ = copy_unaligned(model.coef_)
    np.testing.assert_allclose(model.predict_proba(X), expected, rtol=1e-12)


def get_sparse_buffer_bytes(X):
    if not hasattr(X, "indptr"):
        return []
    return [array.tobytes() for array in (X.data, X.indices, X.indptr)]


@pytest.mark.parametrize("solver", ["auto", "cd", "newton-cg"])
@pytest.mark.parametrize("input_format", INPUT_CONVERTERS)
def test_fit_is_invariant_to_input_format(input_format, solver):
    X, y = synthetic_data.make_dense(120, 11)
    X = (X > 0.5).astype(float)
    X_converted = INPUT_CONVERTERS[input_format](X)
    original_bytes = get_sparse_buffer_bytes(X_converted)
    reference_model = LogisticRegression(solver=solver).fit(X, y)
    model = LogisticRegression(solver=solver).fit(X_converted, y)
    assert_same_model(model, reference_model, atol=1e-6)
    np.testing.assert_allclose(model.decision_function(X_converted), reference_model.decision_function(X), atol=1e-5)
    assert get_sparse_buffer_bytes(X_converted) == original_bytes


@pytest.mark.parametrize("solver", SOLVERS)
def test_read_only_memory_mapped_input_is_supported(solver, tmp_path):
    def save_and_mmap(array, name):
        np.save(tmp_path / name, array)
        return np.load(tmp_path / f"{name}.npy", mmap_mode="r")

    X, y = synthetic_data.make_sparse()
    sample_weight = np.linspace(0, 2, len(y))
    expected = LinearSVC(solver=solver, tol=1e-12).fit(X, y, sample_weight)
    X_dense = save_and_mmap(X.toarray(), "dense")
    for attribute in "data", "indices", "indptr":
        setattr(X, attribute, save_and_mmap(getattr(X, attribute), attribute))
    for X_mapped in X, X_dense:
        model = LinearSVC(solver=solver, tol=1e-12).fit(
            X_mapped, save_and_mmap(y, "y"), save_and_mmap(sample_weight, "sample_weight")
        )
        assert_same_model(model, expected, atol=1e-4)


def test_duplicate_boolean_coo_entries_are_summed():
    X = sp.coo_array((np.ones(4, bool), ([0, 0, 1, 2], [0, 0, 0, 1])), shape=(3, 2))
    expected = LogisticRegression().fit([[2, 0], [1, 0], [0, 1]], [1, 0, 0])
    assert_same_model(LogisticRegression().fit(X, [1, 0, 0]), expected)


@pytest.mark.parametrize(
    "classes",
    [(-1, 1), (1, 2), (False, True), (0.0, 1.0), (-(2**62), 2**62), (2**60, 2**60 + 1), ("ham", "spam"), (b"a", b"b")],
)
@pytest.mark.parametrize("convert", [np.array, list, pd.Series, pd.Categorical, lambda y: np.array(y, dtype=object)])
def test_label_values_and_types_are_preserved(classes, convert):
    X, y = synthetic_data.make_dense()
    reference_model = LogisticRegression().fit(X, y)
    labels = convert([classes[i] for i in y])
    model = LogisticRegression().fit(X, labels)
    assert_same_model(model, reference_model, atol=0)
    assert model.predict(X).tolist() == [classes[i] for i in reference_model.predict(X)]
    assert [type(label) for label in model.classes_.tolist()] == [type(label) for label in classes]
    assert model.score(X, labels) == reference_model.score(X, y)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("solver", PRIMAL_SOLVERS)
@pytest.mark.parametrize("shape", [(200, 3), (20, 50)])
def test_unpenalized_fit_on_separable_data_terminates_and_warns(shape, solver, loss):
    X, _ = synthetic_data.make_dense(*shape)
    y = X[:, 0] + X[:, 1] > 0.3
    with pytest.warns(ConvergenceWarning, match="separable.*no finite optimum"):
        model = LinearClassifier(loss, np.inf, solver=solver).fit(X, y)
    assert model.score(X, y) == 1
    assert np.isfinite(model.coef_).all()
    assert not model.converged_


@pytest.mark.parametrize("solver", PRIMAL_SOLVERS)
def test_unpenalized_fit_reaches_infimum_under_quasi_complete_separation(solver):
    X, y = synthetic_data.make_dense()
    separable_indices = np.flatnonzero(y)[:5]
    separating_column = np.isin(np.arange(len(y)), separable_indices)
    with pytest.warns(ConvergenceWarning, match=f"Column {X.shape[1]} perfectly separates"):
        model = LogisticRegression(C=np.inf, solver=solver).fit(np.c_[X, separating_column], y)
    infimum = binary_reference.compute_optimum(
        np.delete(X, separable_indices, 0), np.delete(y, separable_indices), C=np.inf
    )
    assert model.objective_ == pytest.approx(infimum, rel=1e-4)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("solver", "C"), [case for case in itertools.product(SOLVERS, [1, np.inf]) if case != ("cd", np.inf)]
)
def test_converges_with_duplicate_constant_and_zero_columns(solver, C, loss):
    X, y = synthetic_data.make_dense(200, 3)
    X_redundant = np.c_[X, X, np.full(200, 0.1), np.zeros(200)]
    model = LinearClassifier(loss, C, solver=solver).fit(X_redundant, y)
    assert model.objective_ == pytest.approx(binary_reference.compute_optimum(X * np.sqrt(2), y, loss, C), rel=1e-4)
    assert np.abs(model.coef_).max() < 10


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("X", [np.zeros((10, 3)), sp.csr_matrix((10, 3))])
def test_all_zero_features_give_intercept_only_model(X, solver, loss):
    y = (np.arange(10) < 7).astype(int)
    model = LinearClassifier(loss, solver=solver).fit(X, y)
    assert model.objective_ == pytest.approx(binary_reference.compute_optimum(X, y, loss), rel=1e-4)
    assert not model.coef_.any()


def test_empty_hashed_columns_have_zero_coefficients():
    X, y = synthetic_data.make_sparse()
    X_hashed = sp.csr_matrix((X.data, X.indices * 20_000, X.indptr), (len(y), 2**22))
    model = LinearSVC(warm_start=True).fit(X_hashed, y)
    reference_model = LinearSVC().fit(X, y)
    np.testing.assert_allclose(model.decision_function(X_hashed), reference_model.decision_function(X), atol=0.02)
    assert np.count_nonzero(model.coef_) <= X.shape[1]
    assert model.fit(X_hashed, y).n_iter_ == 0


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "make_data",
    [synthetic_data.make_dense, lambda: synthetic_data.make_sparse(3000, 2000, 20)],
    ids=["dense", "sparse"],
)
def test_warm_start_at_optimum_takes_zero_iterations(make_data, solver, loss):
    X, y = make_data()
    if solver == "newton":
        X = X[:, :100]
    model = LinearClassifier(loss, solver=solver).fit(X, y)
    previous_objective = model.objective_
    model.set_params(warm_start=True).fit(X, y)
    assert model.n_iter_ == 0
    assert len(model.history_) == 1
    assert model.converged_
    assert model.objective_ <= previous_objective * (1 + 1e-12)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_warm_start_from_different_problem_converges_to_optimum(solver, loss):
    model = LinearClassifier("squared_hinge", 5, solver=solver, warm_start=True).fit(*synthetic_data.make_dense(seed=1))
    for n_samples, fit_intercept in (300, True), (300, False), (150, True):
        X, y = synthetic_data.make_dense(n_samples, seed=2)
        model.set_params(loss=loss, C=0.5, fit_intercept=fit_intercept).fit(X, y)
        optimum = binary_reference.compute_optimum(X, y, loss, 0.5, fit_intercept)
        assert binary_reference.compute_model_objective(model, X, y) == pytest.approx(optimum, rel=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_matrix])
def test_float32_input_is_not_copied(convert, solver):
    X, y = synthetic_data.make_dense(20_000, 100)
    X = convert((X / 10).astype(np.float32))
    model = LogisticRegression(solver=solver, n_jobs=2)
    tracemalloc.start()
    model.fit(X, y).predict(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    input_bytes = 4 * 20_000 * 100
    assert peak_bytes < 0.5 * input_bytes
