"""The same checks of the `Datafit` interface on every implementation."""

import math
import weakref
from typing import NamedTuple

import numpy as np
import pytest
import synthetic_data
from optimization_problems import build_datafit, compute_reference_loss

from fastlin._optimize.convergence import ConvergenceMonitor, Solution
from fastlin._optimize.datafits.base import Datafit, Point, center_across_classes
from fastlin._optimize.duality import compute_duality_gap
from fastlin._optimize.penalty import Penalty
from fastlin._optimize.primal.step_length import search_along_step
from fastlin._optimize.problem import Problem
from fastlin._optimize.solve import solve
from fastlin._optimize.solver import SolverOptions

N_SAMPLES = 150
N_FEATURES = 4
L2 = 0.7


class Case(NamedTuple):
    datafit: Datafit
    X: np.ndarray
    y: np.ndarray
    loss: str
    coef: np.ndarray
    direction: np.ndarray

    def build_problem(self, fit_intercept=True):
        return Problem(self.datafit, Penalty(l2=L2), fit_intercept)

    def compute_reference(self, coef):
        return compute_reference_loss(self.X, self.y, self.loss, coef)


def make_case(n_classes, loss, partitioned):
    X, y = synthetic_data.make_dense(N_SAMPLES, N_FEATURES)
    if n_classes > 2:
        y = synthetic_data.make_multiclass_labels(X, n_classes)
    datafit = build_datafit(X, y, loss, partitioned=partitioned)
    coef, direction = np.random.default_rng(1).normal(size=(2, (N_FEATURES + 1) * datafit.n_scores)) / 3
    if n_classes > 2:
        direction = center_across_classes(direction, n_classes)
    return Case(datafit, X, y, loss, coef, direction)


@pytest.fixture(params=[False, True], ids=["in_memory", "partitioned"])
def partitioned(request):
    return request.param


@pytest.fixture(params=[(2, "log_loss"), (2, "squared_hinge"), (3, "log_loss")], ids=str)
def case(request, partitioned):
    return make_case(*request.param, partitioned)


def test_capabilities_are_declared(case, partitioned):
    assert (case.datafit.in_memory is None) == partitioned
    assert (case.datafit.line_access is None) == (partitioned or case.datafit.n_scores > 1)
    assert case.datafit.total_weight == N_SAMPLES
    assert case.datafit.pass_ns > 0
    assert case.datafit.fits_memory_budget(8)


def test_value_gradient_and_margins_match_reference(case):
    datafit = case.datafit
    value, gradient, margins = case.compute_reference(case.coef)
    point = datafit.evaluate(case.coef)
    assert point.value == pytest.approx(value)
    np.testing.assert_allclose(point.gradient, gradient)
    value_only, row_state = datafit.compute_value(case.coef)
    assert value_only == pytest.approx(value)
    assert datafit.get_min_margin(row_state) == pytest.approx(margins.min())
    assert datafit.get_min_margin(datafit.scale_row_state(point.row_state, 3)) == pytest.approx(3 * margins.min())


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_initial_point_is_intercept_only_optimum(case, fit_intercept):
    problem = case.build_problem(fit_intercept)
    point = problem.evaluate(problem.make_initial_coef())
    assert point.value == pytest.approx(problem.initial_value)
    np.testing.assert_allclose(point.gradient[-problem.n_scores :], 0, atol=1e-10)


def test_hessians_match_finite_differences(case):
    problem = case.build_problem()
    point = problem.evaluate(case.coef)
    forward, backward = (problem.evaluate(case.coef + t * case.direction).gradient for t in (1e-6, -1e-6))
    product = (forward - backward) / 2e-6

    matrix_free = problem.build_matrix_free_hessian(point)
    np.testing.assert_allclose(matrix_free.matvec(case.direction), product, atol=1e-6)
    np.testing.assert_allclose(matrix_free.solve(matrix_free.matvec(case.direction)), case.direction, atol=1e-5)
    explicit = problem.create_cholesky_builder().build(case.datafit.compute_hessian_weights(point))
    np.testing.assert_allclose(explicit.solve(product), case.direction, atol=1e-6)
    np.testing.assert_allclose(explicit.center, matrix_free.center)
    assert explicit.total_weight == pytest.approx(matrix_free.total_weight)


def test_damping_adds_and_masking_removes_curvature(case):
    datafit = case.datafit
    problem = case.build_problem()
    point = problem.evaluate(case.coef)
    long_step = 10 * case.direction

    def compute_curvature(hessian_weights):
        return long_step @ problem.build_matrix_free_hessian(point, hessian_weights).matvec(long_step)

    weights = datafit.compute_hessian_weights(point)
    assert compute_curvature(datafit.damp_hessian_weights(weights, 0.1)) > compute_curvature(weights)
    masked_weights = datafit.mask_unstable_hessian_weights(point, long_step, weights)
    unstable_curvature, _ = problem.build_matrix_free_hessian(point).measure_instability(point, long_step)
    assert unstable_curvature > 0
    assert unstable_curvature == pytest.approx(compute_curvature(weights) - compute_curvature(masked_weights))


@pytest.mark.parametrize(
    "penalty", [Penalty(l2=L2), Penalty(l1=2.0), Penalty(2.0, L2)], ids=["l2", "l1", "elastic_net"]
)
def test_duality_gap_bounds_suboptimality_and_closes(case, penalty):
    problem = Problem(case.datafit, penalty, fit_intercept=True)
    optimum = solve(problem, SolverOptions("newton"), ConvergenceMonitor(1e-12, 100))
    for distance in 0.1, 1e-3, 0:
        point = problem.evaluate(optimum.coef + distance * case.direction)
        gap = compute_duality_gap(problem, point, None, math.inf)
        assert point.value - optimum.value - 1e-9 <= gap < math.inf
    assert gap < 1e-5 * optimum.value


def test_restored_dual_point_satisfies_intercept_constraints(case):
    problem = case.build_problem()
    optimum = solve(problem, SolverOptions("newton"), ConvergenceMonitor(1e-8, 100))
    point = case.datafit.evaluate(optimum.coef + 0.1 * case.direction)
    correction = case.datafit.restore_dual_feasibility(point, -point.gradient)
    assert np.abs(point.gradient[-problem.n_scores :]).max() > 1e-2
    np.testing.assert_allclose(correction.dual_sum[-problem.n_scores :], 0, atol=1e-9)
    assert math.isfinite(correction.conjugate_change)


def test_refine_intercepts_reduces_their_gradient(case):
    problem = case.build_problem()
    n_scores = problem.n_scores
    point = problem.evaluate(case.coef)
    refined = problem.refine_intercepts(Solution(point.coef, point.value, point.row_state, 0.0, "converged"))
    refined_point = problem.evaluate(refined.coef)
    np.testing.assert_array_equal(refined.coef[:-n_scores], case.coef[:-n_scores])
    assert refined.value == pytest.approx(refined_point.value)
    assert np.abs(refined_point.gradient[-n_scores:]).max() < 0.05 * np.abs(point.gradient[-n_scores:]).max()


def test_line_search_by_full_passes_retains_only_last_evaluation(monkeypatch):
    case = make_case(3, "log_loss", partitioned=False)
    problem = case.build_problem()
    point = problem.evaluate(case.coef)
    evaluate = problem.evaluate
    gradient_refs = []

    def evaluate_and_check_retention(coef):
        assert all(ref() is None for ref in gradient_refs[:-1])
        trial = evaluate(coef)
        gradient_refs.append(weakref.ref(trial.gradient))
        return trial

    monkeypatch.setattr(problem, "evaluate", evaluate_and_check_retention)
    step = -100 * point.gradient
    search_along_step(problem, point, step, problem.compute_predicted_decrease(point, step), 0.1, True)
    assert len(gradient_refs) > 2


def count_rows(local_datafit, factor):
    return factor * local_datafit.X.n_samples


def test_sums_cover_all_rows(case):
    assert case.datafit.map_reduce(count_rows, 2) == 2 * N_SAMPLES
    counts, exponent_sums = case.datafit.count_column_entries().T
    np.testing.assert_array_equal(counts, N_SAMPLES)
    np.testing.assert_array_equal(exponent_sums, np.floor(np.log2(np.abs(case.X))).sum(axis=0))


@pytest.mark.parametrize(("n_classes", "is_partitioned"), [(2, False), (2, True), (3, False)])
def test_smoothed_hinge_is_lower_bound_that_multipliers_tighten(n_classes, is_partitioned):
    case = make_case(n_classes, "hinge", is_partitioned)
    hinge_value, row_state = case.datafit.compute_value(case.coef)
    smoothed = case.datafit.smooth_hinge(0.5)
    tightened = case.datafit.smooth_hinge(0.5, smoothed.compute_duals(Point(case.coef, row_state)))
    tightened_value, _ = tightened.compute_value(case.coef)
    assert smoothed.compute_value(case.coef)[0] < tightened_value <= hinge_value
    assert tightened.screen_rows(row_state, 2.0).compute_value(case.coef)[0] == pytest.approx(tightened_value)
    assert tightened.measure_margin_change(row_state, row_state, 1.0) == (math.inf if is_partitioned else 0)
