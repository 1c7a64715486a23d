"""The "gd" and "sgd" solvers, and their step size search."""

import numpy as np
import online_reference
import pytest
import scipy.sparse as sp
import synthetic_data
from scipy.special import expit, softmax

from fastlin import ConvergenceWarning, LinearClassifier, LinearSVC, LogisticRegression, search_step_size

X, y = synthetic_data.make_dense()
Y_MULTICLASS = synthetic_data.make_multiclass_labels(X, 4)
X_AUGMENTED = np.c_[X, np.ones(len(X))]


def fit_until_max_iter(labels, **options):
    """Return the coefficients, with the intercept as the last column, after exactly `max_iter` iterations."""
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = LinearClassifier(tol=0, **options).fit(X, labels)
    return np.c_[model.coef_, model.intercept_]


@pytest.mark.parametrize("schedule", ["constant", "inverse"])
@pytest.mark.parametrize(("C", "l1_ratio"), [(np.inf, 0), (1, 0), (1, 0.6)])
def test_gd_matches_proximal_gradient_reference(schedule, C, l1_ratio):
    expected = np.zeros(9)
    is_penalized = np.zeros(9)
    if np.isfinite(C):
        is_penalized[:-1] = 1
    for iteration in range(1, 8):
        step = 1e-3 / iteration if schedule == "inverse" else 1e-3
        log_likelihood_gradient = X_AUGMENTED.T @ (y - expit(X_AUGMENTED @ expected))
        expected += step * (log_likelihood_gradient - (1 - l1_ratio) * is_penalized * expected)
        expected = online_reference.shrink(expected, step * l1_ratio * is_penalized)
    actual = fit_until_max_iter(y, solver="gd", step=1e-3, schedule=schedule, C=C, l1_ratio=l1_ratio, max_iter=7)
    np.testing.assert_allclose(actual[0], expected, rtol=1e-12)


def test_multinomial_gd_matches_reference():
    expected = np.zeros((9, 4))
    for _ in range(5):
        residuals = np.eye(4)[Y_MULTICLASS] - softmax(X_AUGMENTED @ expected, axis=1)
        expected += 1e-3 * X_AUGMENTED.T @ residuals
    actual = fit_until_max_iter(Y_MULTICLASS, solver="gd", step=1e-3, C=np.inf, max_iter=5)
    np.testing.assert_allclose(actual, expected.T, rtol=1e-10)


@pytest.mark.parametrize("labels", [y, Y_MULTICLASS], ids=["binary", "multiclass"])
def test_sgd_epoch_with_small_step_approximates_gd_iteration(labels):
    gd_coef = fit_until_max_iter(labels, solver="gd", step=1e-7, C=2, max_iter=3)
    sgd_coef = fit_until_max_iter(labels, solver="sgd", step=1e-7, C=2, max_iter=3)
    np.testing.assert_allclose(sgd_coef, gd_coef, rtol=1e-3, atol=1e-8)


@pytest.mark.parametrize("solver", ["gd", "sgd"])
@pytest.mark.parametrize("labels", [y, Y_MULTICLASS], ids=["binary", "multiclass"])
@pytest.mark.parametrize(
    "options",
    [{}, {"l1_ratio": 1}, {"C": np.inf}, {"loss": "hinge"}, {"loss": "hinge", "multi_class": "crammer_singer"}],
    ids=str,
)
def test_automatic_step_size_converges_to_optimum(solver, labels, options):
    sample_weight = 1.0 + np.arange(len(y)) % 3
    optimum = LinearClassifier(tol=1e-9, **options).fit(X, labels, sample_weight).objective_
    model = LinearClassifier(solver=solver, tol=1e-3, **options).fit(sp.csr_array(X), labels, sample_weight)
    assert -1e-9 <= model.objective_ / optimum - 1 <= model.gap_ + 1e-9 <= 1.01e-3
    assert model.solver_ == solver
    assert np.size(model.step_) == (4 if model.multi_class_ == "ovr" else 1)


@pytest.mark.parametrize("solver", ["gd", "sgd"])
@pytest.mark.parametrize(("loss", "step"), [("log_loss", 1.5), ("log_loss", 1e100), ("squared_hinge", 0.5)])
def test_divergent_step_size_warns(solver, loss, step):
    with pytest.warns(ConvergenceWarning, match="diverged: step=.* is too large"):
        model = LinearClassifier(loss, solver=solver, step=step, max_iter=100).fit(X, y)
    assert not model.converged_
    assert model.objective_ <= model.history_[0]["objective"]


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_step_size_search_brackets_and_refines_best_step(solver, scale):
    model = LinearClassifier(C=np.inf, solver=solver, fit_intercept=False)
    search = search_step_size(model, X * scale, y)
    best_index = search.steps.tolist().index(search.best_step)
    final_objectives = search.curves[:, -1]
    assert search.curves.shape == (len(search.steps), 21)
    assert search.steps[best_index + 1] / search.steps[best_index - 1] < 1.8
    assert (
        final_objectives[best_index] < 1.001 * final_objectives.min() < min(final_objectives[0], final_objectives[-1])
    )
    assert not search.diverged[: best_index + 1].any()
    assert not hasattr(model, "coef_")


def test_explicit_step_size_curves_match_fit_history():
    search = search_step_size(LogisticRegression(), X, y, [1e3, 1e-3, 1e-6], n_iter=8)
    assert search.best_step == 1e-3
    assert search.diverged.tolist() == [False, False, True]
    assert search.curves[2, -1] == np.inf
    with pytest.warns(ConvergenceWarning):
        model = LinearClassifier(solver="gd", step=1e-3, max_iter=8).fit(X, y)
    assert search.curves[1].tolist() == [record["objective"] for record in model.history_]


def test_invalid_step_size_options_raise():
    for name, value in [("step", 0), ("step", "big"), ("schedule", "cosine")]:
        with pytest.raises((ValueError, TypeError), match=name):
            LinearClassifier(solver="gd", **{name: value}).fit(X, y)
    with pytest.raises(ValueError, match="One-vs-rest has 4 problems"):
        search_step_size(LinearSVC(), X, Y_MULTICLASS)
