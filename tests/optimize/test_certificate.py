"""`gap_` comes from a dual-feasible point, on problems where the Newton decrement underestimates the suboptimality."""

import math

import binary_reference
import multiclass_reference
import numpy as np
import pytest
import scipy.sparse as sp
import synthetic_data
from solver_cases import PRIMAL_SOLVERS, assert_converged_to_optimum

from fastlin import LinearClassifier, LinearSVC, LogisticRegression
from fastlin._optimize.primal import certificate, matrix_free, newton, proximal_cd

SMOOTH_LOSSES = ["log_loss", "squared_hinge", "modified_huber"]


def make_categorical_table(n_samples, n_classes, seed=0):
    """Return an age, an income and two full sets of dummy variables, with labels from a softmax model."""
    rng = np.random.default_rng(seed)
    age = rng.uniform(18, 70, n_samples)
    income = np.exp(rng.normal(10, 1, n_samples))
    dummies = [np.eye(size)[rng.geometric(0.5, n_samples) % size] for size in (4, 8)]
    X = np.column_stack([age, income, *dummies])
    scores = (X - X.mean(axis=0)) / X.std(axis=0) @ rng.normal(size=(X.shape[1], n_classes))
    return X, (scores / 2 + rng.gumbel(size=scores.shape)).argmax(axis=1)


@pytest.mark.parametrize("C", [1.0, np.inf])
@pytest.mark.parametrize("loss", [*SMOOTH_LOSSES, "hinge"])
@pytest.mark.parametrize("solver", PRIMAL_SOLVERS)
def test_underestimated_decrement_does_not_end_fit(solver, loss, C, monkeypatch):
    monkeypatch.setattr(newton, "DECREMENT_FACTOR", 1e-2)
    monkeypatch.setattr(matrix_free, "DECREMENT_FACTOR", 1e-2)
    X, y = synthetic_data.make_unscaled_dense()
    model = LinearClassifier(loss, C, solver=solver).fit(X, y)
    assert_converged_to_optimum(model, X, y, binary_reference.compute_optimum(X, y, loss, C))


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_underestimated_first_order_gap_does_not_end_fit(l1_ratio, monkeypatch):
    monkeypatch.setattr(proximal_cd, "estimate_first_order_gap", lambda *_: 0.0)
    X, y = synthetic_data.make_sparse(200, 40, 6)
    model = LinearClassifier(C=3, l1_ratio=l1_ratio, solver="cd").fit(X, y)
    assert_converged_to_optimum(model, X, y, multiclass_reference.compute_optimum(X, y, "log_loss", 3, l1_ratio))


@pytest.mark.parametrize(("scale", "C"), [(1, 1e6), (1e3, 1)])
def test_squared_hinge_reaches_hard_margin_solution(scale, C):
    """Only the identifier separates the classes, by a margin of 1/2, so the optimum is close to `2 / scale^2`."""
    identifiers = np.repeat(np.arange(80.0), 13)
    X = scale * np.column_stack([identifiers, np.tile(np.linspace(150, 670, 13), 80)])
    model = LinearSVC(C=C).fit(X, identifiers >= 54)
    assert model.converged_
    assert model.objective_ == pytest.approx(2 / scale**2, rel=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")  # the separating column may be reported
@pytest.mark.parametrize("n_classes", [2, 4])
def test_unpenalized_dual_point_meets_constraints_despite_separating_dummy(n_classes, monkeypatch):
    X, y = make_categorical_table(400, n_classes)
    y[X[:, -1] == 1] = 0
    relative_residuals = []
    compute_bound = certificate.DualSearch._compute_bound

    def record_residual(search, sums, *args):
        bound = compute_bound(search, sums, *args)
        if math.isfinite(bound):
            column_magnitudes = np.append(np.abs(X).sum(axis=0), len(X))
            relative_residuals.append(np.abs(sums.dual_sum.reshape(len(column_magnitudes), -1).T / column_magnitudes))
        return bound

    monkeypatch.setattr(certificate.DualSearch, "_compute_bound", record_residual)
    model = LinearClassifier(C=np.inf).fit(X, y)
    assert model.gap_ <= model.tol
    assert relative_residuals
    assert np.max(relative_residuals) < 1e-12


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_finds_optimum_below_rounding_error_of_gram_matrix(l1_ratio, container):
    """A few rows are almost the same 1e9 in each column, and the others determine the differences of the columns."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    y = (X @ [1, -1, 2, -2] + rng.logistic(size=300) > 0).astype(int)
    X[:10] = 1e9
    y[:10] = np.arange(10) % 2
    # Those rows force the sum of the coefficients to about zero, so this model's objective is an upper bound.
    reduced_coef, intercept = binary_reference.minimize_objective(X[10:, :3] - X[10:, 3:], y[10:], "squared_hinge")
    coef = np.append(reduced_coef, -reduced_coef.sum()) - intercept / 4e9
    upper_bound = multiclass_reference.compute_objective(X, y, coef[None], intercept, "squared_hinge", 1, l1_ratio)
    model = LinearSVC(l1_ratio=l1_ratio).fit(container(X), y)
    assert model.converged_
    assert model.n_iter_ < 50
    assert model.objective_ <= upper_bound * (1 + model.gap_)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_default_probabilities_match_optimum_on_small_table(n_classes):
    X, y = make_categorical_table(3000, n_classes)
    model = LogisticRegression().fit(X, y)
    precise_model = LogisticRegression(solver="newton", tol=1e-13).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), precise_model.predict_proba(X), atol=1e-3, rtol=0)
    assert model.gap_ * model.objective_ <= 2.1e-6


def test_summary_shows_coefficients_of_default_fit():
    X, y = make_categorical_table(3000, 4)
    model = LogisticRegression().fit(X, y)
    summary = model.summary(X, y)
    coef = np.column_stack([model.intercept_, model.coef_])
    assert (np.abs(summary.coef - (coef[1:] - coef[0]).ravel()) < 2e-3 * summary.std_error).all()
