"""The first iterations of a fit on a datafit that has a faster, less precise version. They never end the fit."""

import math

from fastlin._optimize.convergence import ConvergenceMonitor
from fastlin._optimize.datafits.base import Evaluation
from fastlin._optimize.duality import compute_duality_gap
from fastlin._optimize.primal.driver import DescentMethod
from fastlin._optimize.primal.initialization import choose_initial_point
from fastlin._optimize.primal.step_length import search_along_step
from fastlin._optimize.problem import Problem
from fastlin._parallel.executor import raise_if_cancelled
from fastlin._utils.arrays import Floats

TOL_FRACTION = 0.7  # leaves room for rounding errors and for the correction of the dual variables

# Predicted decreases, relative to the objective, below which rounding errors dominate its values and its gradients.
MIN_DECREASE_FOR_VALUES = 1e-4
MIN_DECREASE_FOR_GRADIENTS = 1e-11
MIN_OBJECTIVE_FRACTION = 1e-3  # of its initial value; below it, most probabilities round to 0 or 1
MAX_STEP_LENGTH = 10
MAX_STALLED_ITERATIONS = 20  # in which the estimated gap does not reach a new minimum


def descend_in_low_precision(method: DescentMethod, coef: Floats, monitor: ConvergenceMonitor) -> Floats:
    """Run `method` from `coef` until the gap appears to be closed or rounding errors stop it. Return the last iterate.

    `method` keeps its curvature model, so `run_descent` can continue with it in full precision. If the datafit or the
    method does not support low precision, `coef` is returned.
    """
    datafit = method.problem.datafit.create_low_precision_datafit()
    if datafit is None or not method.accepts_inexact_gradients:
        return coef
    problem = method.problem.with_datafit(datafit)
    point = choose_initial_point(problem, coef)
    best_gap = math.inf
    stalled_count = 0
    while not monitor.reached_max_iter and stalled_count < MAX_STALLED_ITERATIONS:
        raise_if_cancelled()
        gap = compute_duality_gap(problem, point, datafit.X.typical_row, absolute_tol=-1)  # is always an estimate
        if not gap > TOL_FRACTION * monitor.compute_absolute_tol(point.value):
            break
        if point.value < MIN_OBJECTIVE_FRACTION * problem.initial_value:
            break
        monitor.record(method.name, point.value, point.value - gap)
        step = method.compute_step(point)
        predicted_decrease = problem.compute_predicted_decrease(point, step)
        if not 0 < predicted_decrease < math.inf:
            break

        previous_point = point
        if predicted_decrease > MIN_DECREASE_FOR_VALUES * point.value:
            point, _ = search_along_step(problem, point, step, predicted_decrease, method.wolfe_c2, True)
        else:
            point = _search_by_slope(problem, point, step, predicted_decrease, method.wolfe_c2)
            stalled_count = 0 if gap < best_gap else stalled_count + 1
            best_gap = min(gap, best_gap)
        monitor.iterations += 1
        if point is previous_point or predicted_decrease < MIN_DECREASE_FOR_GRADIENTS * point.value:
            break
    return point.coef


def _search_by_slope(
    problem: Problem, point: Evaluation, step: Floats, predicted_decrease: float, wolfe_c2: float
) -> Evaluation:
    """Return the full step or one secant update of it if that meets the curvature condition, and otherwise `point`.

    Near the optimum the objective is almost quadratic, so a smaller slope implies a decrease (Hager and Zhang 2005).
    """
    trial = problem.evaluate(point.coef + step)
    slope = float(trial.gradient.dot(step))
    if abs(slope) > wolfe_c2 * predicted_decrease:
        step_length = predicted_decrease / max(predicted_decrease + slope, predicted_decrease / MAX_STEP_LENGTH)
        trial = problem.evaluate(point.coef + step_length * step)
        slope = float(trial.gradient.dot(step))
    return trial if abs(slope) <= wolfe_c2 * predicted_decrease else point
