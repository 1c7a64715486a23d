"""Every solver converges to the reference optimum of a binary problem, and `gap_` bounds its suboptimality."""

import functools
import warnings

import binary_reference
import numpy as np
import pytest
import scipy.sparse as sp
import synthetic_data
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model, svm
from solver_cases import (
    DATASET_SOLVER_PAIRS,
    DATASETS,
    PRIMAL_SOLVERS,
    assert_gap_bounds_suboptimality,
    ill_conditioned_problems,
)

from fastlin import ConvergenceWarning, LinearClassifier, LinearSVC, LogisticRegression
from fastlin._optimize.dual.binary import BinaryDualState

LOSSES = list(binary_reference.LOSSES)


@functools.cache
def make_problem(dataset, loss, C, fit_intercept):
    X, y = DATASETS[dataset]()
    return X, y, binary_reference.compute_optimum(X, y, loss, C, fit_intercept)


def assert_converged_to_binary_optimum(model, X, y, optimum, sample_weight=1.0):
    objective = binary_reference.compute_model_objective(model, X, y, sample_weight)
    assert_gap_bounds_suboptimality(model, objective, optimum, rounding_tol=1e-11)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("dataset", "solver"), DATASET_SOLVER_PAIRS)
def test_gap_bounds_suboptimality_at_every_tolerance(dataset, solver, loss, fit_intercept):
    X, y, optimum = make_problem(dataset, loss, 2.0, fit_intercept)
    for tol in 10.0 ** -np.arange(2, 9):
        model = LinearClassifier(loss, 2.0, solver=solver, fit_intercept=fit_intercept, tol=tol).fit(X, y)
        assert_converged_to_binary_optimum(model, X, y, optimum)
        assert solver in ("auto", model.solver_)
    assert model.objective_ > optimum * (1 - 1e-9), "the reference optimum is inaccurate"


@pytest.mark.parametrize("C", [1e-6, 1e-2, 1e3, 1e7, np.inf])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("solver", PRIMAL_SOLVERS)
@pytest.mark.parametrize("dataset", ["dense", "unscaled"])
def test_converges_for_extreme_c(dataset, solver, loss, C):
    X, y, optimum = make_problem(dataset, loss, C, True)
    assert_converged_to_binary_optimum(LinearClassifier(loss, C, solver=solver).fit(X, y), X, y, optimum)


@given(ill_conditioned_problems(), st.sampled_from(LOSSES), st.sampled_from([1e-3, 1, 100]), st.booleans())
def test_default_solver_converges_on_ill_conditioned_data(problem, loss, C, fit_intercept):
    X, y, sample_weight = problem
    model = LinearClassifier(loss, C, fit_intercept=fit_intercept).fit(X, y, sample_weight)
    optimum = binary_reference.compute_optimum(X, y, loss, C, fit_intercept, sample_weight)
    assert_converged_to_binary_optimum(model, X, y, optimum, sample_weight)


@pytest.mark.parametrize("magnitude", [1e4, 1e9, 1e25])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("solver", PRIMAL_SOLVERS)
def test_outlier_does_not_cause_premature_convergence(solver, loss, sign, magnitude):
    """The outlier's curvature makes the Newton decrement small while the loss on the other rows can still decrease."""
    X, y = synthetic_data.make_dense(200, 4)
    X[:, 0] += 2 * y
    X[7, 0] = sign * magnitude * (2 * y[7] - 1)
    if sign > 0:  # The outlier is classified correctly, so its loss is zero.
        optimum = binary_reference.compute_optimum(np.delete(X, 7, 0), np.delete(y, 7), loss)
    else:  # The outlier forces the coefficient of column 0 to just below zero.
        optimum = binary_reference.compute_optimum(np.delete(X, 7, 0)[:, 1:], np.delete(y, 7), loss)
    with warnings.catch_warnings():
        if (
            sign * magnitude < -1e12
        ):  # The outlier's dual variable is below rounding error, so the gap cannot reach tol.
            warnings.simplefilter("ignore", ConvergenceWarning)
        model = LinearClassifier(loss, solver=solver).fit(X, y)
    objective = binary_reference.compute_model_objective(model, X, y)
    solver_tol = model.tol if model.converged_ else 2 * model.tol
    assert objective == pytest.approx(optimum, rel=solver_tol + 30 / magnitude)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_threaded_subsampled_newton_converges_on_tall_unscaled_data(loss, dtype):
    X, y = synthetic_data.make_unscaled_dense(60_000)
    rare_features = np.zeros((len(y), 2))
    rare_features[np.flatnonzero(y)[:3], 0] = 1
    rare_features[5:12, 1] = 5000
    X = np.c_[X, rare_features].astype(dtype)
    reference_model = LinearClassifier(loss, tol=1e-9, n_jobs=1).fit(X, y)
    optimum = reference_model.objective_ if loss == "hinge" else binary_reference.compute_optimum(X, y, loss)
    threaded_models = [LinearClassifier(loss, n_jobs=n_jobs).fit(X, y) for n_jobs in (2, 5)]
    for model in [reference_model, *threaded_models]:
        assert model.solver_ == "newton"
        assert_converged_to_binary_optimum(model, X.astype(float), y, optimum)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("shape", "binary", "C"),
    [((6000, 150_000, 300), False, 1.0), ((60_000, 5000, 12), True, 0.05)],
    ids=["long_rows", "short_rows"],
)
def test_parallel_dual_cd_converges_on_large_sparse_data(shape, binary, C, loss, fit_intercept):
    X, y = synthetic_data.make_sparse(*shape, binary=binary)
    options = {"C": C, "fit_intercept": fit_intercept}
    optimum = LinearClassifier(loss, **options, solver="cd", tol=1e-8, n_jobs=1).fit(X, y).objective_
    for tol in 1e-2, 1e-4, 1e-6:
        model = LinearClassifier(loss, **options, tol=tol, n_jobs=2).fit(X, y)
        assert model.solver_ == "cd"
        assert_converged_to_binary_optimum(model, X, y, optimum)


@pytest.mark.parametrize("loss", LOSSES)
def test_parallel_dual_cd_converges_on_duplicate_rows(loss):
    """Concurrent updates of duplicate rows correct the same residual and can overshoot."""
    X, y = synthetic_data.make_sparse(60, 3000, 4, binary=True)
    repeats = np.random.default_rng(0).integers(1, 3000, len(y))
    repeats[0] = 20_000
    row_indices = np.repeat(np.arange(len(y)), repeats)
    model = LinearClassifier(loss, 0.01, solver="cd", n_jobs=2).fit(X[row_indices], y[row_indices])
    nonzero_columns = np.unique(X.indices)
    optimum = binary_reference.compute_optimum(X[:, nonzero_columns], y, loss, 0.01, sample_weight=repeats)
    assert_converged_to_binary_optimum(model, X, y, optimum, repeats)


@pytest.mark.parametrize("loss", LOSSES)
def test_auto_selects_newton_cg_for_sparse_data_with_unscaled_columns(loss):
    word_counts, y = synthetic_data.make_sparse(3000, 4000, 12, binary=True)
    amounts = np.random.default_rng(1).lognormal(8, 1, (len(y), 1)) * (1 + y[:, None])
    timestamps = 1.7e9 + 1e3 * np.arange(len(y))[:, None]
    X = sp.hstack([word_counts, amounts, timestamps], format="csr")
    model = LinearClassifier(loss, 0.1).fit(X, y)
    assert model.solver_ == "newton-cg"
    reference_model = LinearClassifier(loss, 0.1, solver="newton-cg", tol=1e-7).fit(X, y)
    assert_converged_to_binary_optimum(model, X, y, reference_model.objective_)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("underestimate_overlap", [False, True], ids=["measured_overlap", "underestimated_overlap"])
def test_dual_cd_converges_on_short_rows_with_one_positive_sample(loss, underestimate_overlap, monkeypatch):
    """The intercept feature dominates the row norms, so all rows are strongly correlated."""
    if underestimate_overlap:
        monkeypatch.setattr(BinaryDualState, "_choose_group_size", lambda _: 8)
    X, _ = synthetic_data.make_sparse(5000, 300, 5)
    y = (np.arange(5000) == 7).astype(int)
    model = LinearClassifier(loss, solver="cd").fit(X, y)
    assert_converged_to_binary_optimum(model, X, y, binary_reference.compute_optimum(X, y, loss))


def test_auto_switches_to_newton_when_dual_cd_stalls():
    X, y = synthetic_data.make_dense(1700, 900)
    X += 30
    model = LogisticRegression(C=10).fit(X, y)
    assert model.history_[0]["solver"] == "cd"
    assert model.solver_ == "newton"
    assert_converged_to_binary_optimum(model, X, y, binary_reference.compute_optimum(X, y, C=10))


def test_decision_function_matches_sklearn_at_small_tol():
    X, y = synthetic_data.make_dense()
    for model, baseline in [
        (LogisticRegression(C=3), linear_model.LogisticRegression(C=3, solver="newton-cholesky")),
        (LinearSVC(fit_intercept=False), svm.LinearSVC(fit_intercept=False)),
        (LinearSVC(loss="hinge"), svm.SVC(kernel="linear")),
    ]:
        model.set_params(tol=1e-12).fit(X, y)
        baseline.set_params(tol=1e-10).fit(X, y)
        np.testing.assert_allclose(model.decision_function(X), baseline.decision_function(X), atol=1e-4)
