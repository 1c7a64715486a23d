"""`Penalty` against NumPy, and the solvers with per-feature strengths against a SciPy optimum."""

import functools

import numpy as np
import pytest
import synthetic_data
from optimization_problems import build_datafit, compute_reference_loss
from scipy.optimize import minimize

from fastlin._optimize.convergence import ConvergenceMonitor
from fastlin._optimize.penalty import Penalty
from fastlin._optimize.problem import Problem
from fastlin._optimize.solve import solve
from fastlin._optimize.solver import SolverOptions

N_FEATURES = 6
L1 = np.array([0.05, 30.0, 1.0, 4.0, 0.3, 12.0])
L2 = np.array([20.0, 0.1, 3.0, 0.02, 150.0, 1.0])
STRENGTHS = {
    "l2": (0.0, L2),
    "l1": (L1, 0.0),
    "elastic_net": (L1, L2),
    "scalar_l1": (2.0, L2),
    "scalar_l2": (L1, 0.5),
    "uniform": (2.0, 0.5),
}

parametrize_strengths = pytest.mark.parametrize("name", STRENGTHS)
parametrize_n_scores = pytest.mark.parametrize("n_scores", [1, 3])


def expand_strengths(name, n_scores):
    """Return the L1 and the L2 strength of each entry of `coef`."""
    return [np.repeat(np.append(np.broadcast_to(values, N_FEATURES), 0), n_scores) for values in STRENGTHS[name]]


def compute_reference_penalty(name, coef):
    l1, l2 = expand_strengths(name, len(coef) // (N_FEATURES + 1))
    return l1 @ np.abs(coef) + l2 @ coef**2 / 2


def draw_vectors(n_scores):
    return np.random.default_rng(0).normal(size=(2, (N_FEATURES + 1) * n_scores))


@parametrize_strengths
@parametrize_n_scores
def test_value_gradient_and_prox_match_numpy(name, n_scores):
    penalty = Penalty(*STRENGTHS[name])
    l1, l2 = expand_strengths(name, n_scores)
    coef, step = draw_vectors(n_scores)
    assert penalty.compute_value(coef, n_scores) == pytest.approx(compute_reference_penalty(name, coef))
    assert penalty.compute_l1_decrease(coef, step, n_scores) == pytest.approx(l1 @ (abs(coef) - abs(coef + step)))
    assert penalty.compute_l1_slope(coef, step, n_scores) == pytest.approx(l1 @ (np.sign(coef) * step))
    np.testing.assert_array_equal(penalty.expand_l1(N_FEATURES, n_scores), l1)
    feature_indices = np.arange(len(coef)) // n_scores
    np.testing.assert_array_equal(penalty.gather_strengths(feature_indices, N_FEATURES), [l1, l2])

    gradient = step.copy()
    penalty.add_l2_gradient(coef, gradient, n_scores, fit_intercept=True)
    np.testing.assert_allclose(gradient, step + l2 * coef)
    penalty.add_l2_gradient(coef, gradient, n_scores, fit_intercept=False)
    assert not gradient[-n_scores:].any()

    expected = np.sign(coef) * np.maximum(np.abs(coef) - 0.1 * l1, 0)
    penalty.apply_l1_prox(coef, 0.1, n_scores)
    np.testing.assert_allclose(coef, expected)


@parametrize_strengths
def test_line_matches_value_and_derivatives(name):
    l1, l2 = expand_strengths(name, 1)
    coef, step = draw_vectors(1)
    moved = coef + 0.7 * step
    expected = [3 + compute_reference_penalty(name, moved), (l1 * np.sign(moved) + l2 * moved) @ step, l2 @ step**2]
    np.testing.assert_allclose(Penalty(*STRENGTHS[name]).restrict_to_line(coef, step, 3.0)(0.7), expected)


@parametrize_strengths
@parametrize_n_scores
def test_subgradient_satisfies_fenchel_young_equality_and_kkt_conditions(name, n_scores):
    penalty = Penalty(*STRENGTHS[name])
    l1, l2 = expand_strengths(name, n_scores)
    coef, _ = draw_vectors(n_scores)
    coef[::3] = 0
    subgradient = l1 * np.where(coef == 0, 0.5, np.sign(coef)) + l2 * coef
    conjugate = penalty.compute_conjugate(subgradient, n_scores)
    assert conjugate + penalty.compute_value(coef, n_scores) == pytest.approx(subgradient @ coef)

    weights = coef[:-n_scores]
    gradient = (l2 * coef - subgradient)[:-n_scores]
    feature_indices = np.arange(len(weights)) // n_scores
    np.testing.assert_allclose(penalty.compute_kkt_violation(weights, gradient, feature_indices), 0, atol=1e-12)
    expected = np.where(weights == 0, 0.5, 2) * l1[:-n_scores]
    np.testing.assert_allclose(
        penalty.compute_kkt_violation(weights, 3 * gradient, feature_indices), expected, atol=1e-9
    )


def test_orthant_frees_support_and_coefficients_that_violate_optimality():
    penalty = Penalty(l1=np.array([1.0, 2.0, 3.0]))
    coef = np.array([-0.5, 0.0, 0.0, 4.0])
    free, signs, pseudo_gradient = penalty.choose_orthant(coef, np.array([0.25, -2.5, 2.5, 7.0]), n_scores=1)
    np.testing.assert_array_equal(free, [0, 1, 3])
    np.testing.assert_array_equal(signs, [-1, 1, 0])
    np.testing.assert_array_equal(pseudo_gradient, [-0.75, -0.5, 7])


def test_dual_scaling_is_smallest_factor_with_zero_conjugate():
    penalty = Penalty(l1=L1)
    dual_sum, _ = draw_vectors(3)
    scaling = penalty.compute_dual_scaling(dual_sum, 3)
    assert penalty.compute_conjugate(dual_sum / (scaling * 1.001), 3) == 0
    assert penalty.compute_conjugate(dual_sum / (scaling * 0.999), 3) == np.inf


@pytest.mark.parametrize("name", ["l1", "elastic_net", "scalar_l1", "scalar_l2", "uniform"])
def test_recentering_minimizes_penalty_over_common_shifts(name):
    coef, step = draw_vectors(3)
    Penalty(*STRENGTHS[name]).recenter_class_weights(coef, step, 3)
    best_value = compute_reference_penalty(name, coef + step)
    for shift in 1e-3 * np.vstack([np.eye(N_FEATURES + 1), -np.eye(N_FEATURES + 1)]):
        assert compute_reference_penalty(name, coef + step + np.repeat(shift, 3)) >= best_value - 1e-12


def test_take_features_selects_strengths():
    penalty = Penalty(L1, 0.5).take_features(np.array([4, 1]))
    assert penalty.compute_value(np.array([1.0, 2.0, 9.0]), 1) == pytest.approx(L1[4] + 2 * L1[1] + 0.5 * 5 / 2)


@pytest.mark.parametrize(
    ("strength", "message"),
    [
        (np.array([1.0, 0.0]), r"positive; got l2\[1\] = 0"),
        (np.array([-1.0, 1.0]), r"positive; got l2\[0\] = -1"),
        (np.array([1.0, np.nan]), r"l2\[1\] = nan"),
        (np.ones((2, 2)), r"got shape \(2, 2\)"),
        (-1.0, "non-negative; got -1"),
        (np.inf, "finite"),
    ],
)
def test_invalid_strength_raises(strength, message):
    with pytest.raises(ValueError, match=message):
        Penalty(l2=strength)


def test_strengths_of_wrong_length_raise():
    with pytest.raises(ValueError, match="l1 has 5 values, but X has 6 features"):
        Problem(build_datafit(*make_data(2), "log_loss"), Penalty(l1=L1[:5]), fit_intercept=True)


def make_data(n_classes):
    X, y = synthetic_data.make_dense(240, N_FEATURES)
    return X + 1, y if n_classes == 2 else synthetic_data.make_multiclass_labels(X, n_classes)


@functools.cache
def compute_reference_optimum(name, n_classes, loss, fit_intercept):
    """Minimise over the positive and the negative parts of the coefficients, in which the objective is smooth."""
    X, y = make_data(n_classes)
    n_scores = 1 if n_classes == 2 else n_classes
    l1, l2 = expand_strengths(name, n_scores)

    def evaluate(parts):
        positive, negative = parts.reshape(2, -1)
        coef = positive - negative
        value, gradient, _ = compute_reference_loss(X, y, loss, coef)
        gradient += l2 * coef
        return value + l1 @ (positive + negative) + l2 @ coef**2 / 2, np.r_[l1 + gradient, l1 - gradient]

    bounds = [(0, None)] * (N_FEATURES * n_scores) + [(0, None if fit_intercept else 0)] * n_scores
    options = {"ftol": 1e-15, "gtol": 1e-10, "maxcor": 40}
    return minimize(evaluate, np.zeros(2 * len(l1)), jac=True, bounds=2 * bounds, options=options).fun


def assert_solver_reaches_optimum(problem, solver, optimum, tol=1e-7):
    solution = solve(problem, SolverOptions(solver), ConvergenceMonitor(tol, 20_000))
    assert solution.status == "converged"
    assert solution.value == pytest.approx(problem.compute_value(solution.coef)[0], rel=1e-9)
    assert solution.value == pytest.approx(optimum, rel=2 * tol)
    assert solution.bound <= optimum * (1 + 1e-9)


@pytest.mark.parametrize("name", ["l2", "l1", "elastic_net", "scalar_l1", "scalar_l2"])
@pytest.mark.parametrize(("n_classes", "loss"), [(2, "log_loss"), (2, "squared_hinge"), (3, "log_loss")])
@pytest.mark.parametrize("partitioned", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_solvers_reach_optimum_with_per_feature_strengths(name, n_classes, loss, partitioned, fit_intercept):
    penalty = Penalty(*STRENGTHS[name])
    optimum = compute_reference_optimum(name, n_classes, loss, fit_intercept)
    solvers = ["auto", "newton", "newton-cg", "lbfgs"]
    if penalty.has_l1:
        solvers = ["auto", "newton", "lbfgs" if partitioned else "cd"]
    for solver in solvers:
        datafit = build_datafit(*make_data(n_classes), loss, partitioned=partitioned)
        assert_solver_reaches_optimum(Problem(datafit, penalty, fit_intercept), solver, optimum)


def test_gradient_descent_reaches_optimum_with_per_feature_strengths():
    problem = Problem(build_datafit(*make_data(2), "log_loss"), Penalty(L1, L2), fit_intercept=True)
    assert_solver_reaches_optimum(problem, "gd", compute_reference_optimum("elastic_net", 2, "log_loss", True), 1e-5)


@pytest.mark.parametrize("solver", ["auto", "newton", "newton-cg", "lbfgs"])
@pytest.mark.parametrize(("n_classes", "partitioned"), [(2, False), (2, True), (3, False)])
def test_hinge_with_per_feature_strengths_matches_rescaled_columns(solver, n_classes, partitioned):
    X, y = make_data(n_classes)
    rescaled_problem = Problem(build_datafit(X / np.sqrt(L2), y, "hinge"), Penalty(l2=1.0), fit_intercept=True)
    optimum = solve(rescaled_problem, SolverOptions("newton"), ConvergenceMonitor(1e-9, 5000)).value
    problem = Problem(build_datafit(X, y, "hinge", partitioned=partitioned), Penalty(l2=L2), fit_intercept=True)
    assert_solver_reaches_optimum(problem, solver, optimum, tol=1e-4)


@pytest.mark.parametrize(("l1", "l2"), [(0.0, 1.0), (1.0, 0.0), (0.5, 0.5)])
def test_wide_sparse_problem_with_per_feature_strengths_matches_rescaled_columns(l1, l2):
    X, y = synthetic_data.make_sparse(1500, 4000)
    factors = np.random.default_rng(0).lognormal(size=X.shape[1])
    rescaled_problem = Problem(
        build_datafit(X.multiply(1 / factors).tocsr(), y, "log_loss", 30.0), Penalty(l1, l2), True
    )
    optimum = solve(rescaled_problem, SolverOptions(), ConvergenceMonitor(1e-10, 5000)).value
    penalty = Penalty(l1 * factors if l1 else 0.0, l2 * factors**2 if l2 else 0.0)
    problem = Problem(build_datafit(X, y, "log_loss", 30.0), penalty, fit_intercept=True)
    assert_solver_reaches_optimum(problem, "auto", optimum, tol=1e-5)
