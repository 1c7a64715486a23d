"""The line search of the primal solvers."""

from fastlin._optimize.datafits.base import Evaluation
from fastlin._optimize.line_search import DEFAULT_BRACKET_RTOL, OBJECTIVE_ROUNDING, find_step_length
from fastlin._optimize.problem import Problem
from fastlin._utils.arrays import Floats

FULL_STEP_ARMIJO_C1 = 0.02
CACHED_WOLFE_C2 = 0.1  # evaluations on cached margins are cheap, so that search is more exact
FULL_PASS_BRACKET_RTOL = 1e-6
L1_BRACKET_RTOL = 0.1  # at a kink of the L1 penalty the slope never becomes small, so the bracket ends the search


def search_along_step(
    problem: Problem,
    point: Evaluation,
    step: Floats,
    predicted_decrease: float,
    wolfe_c2: float,
    expects_full_step: bool,
) -> tuple[Evaluation, float]:
    """Return a lower point on the ray `point.coef + t * step` and its t, or `(point, 0.0)` if none is found.

    Under an L1 penalty a full step needs only sufficient decrease, because no other step length gives exact zeros.

    Parameters
    ----------
    problem : Problem
    point : Evaluation
    step : ndarray
    predicted_decrease : float
        The positive result of `problem.compute_predicted_decrease`.
    wolfe_c2 : float
        The largest fraction of the initial slope that an accepted step may leave.
    expects_full_step : bool
        Whether to evaluate t = 1 before searching on cached margins. That saves a pass if the full step is accepted,
        and otherwise wastes half of one.
    """
    line_access = problem.datafit.line_access
    if line_access is None:
        return _search_by_full_passes(problem, point, step, predicted_decrease, wolfe_c2)

    has_l1 = problem.penalty.has_l1
    max_value = point.value + OBJECTIVE_ROUNDING * abs(point.value)
    full_step = None
    if expects_full_step or has_l1:
        full_step = problem.evaluate(point.coef + step)
        has_sufficient_decrease = full_step.value <= max_value - FULL_STEP_ARMIJO_C1 * predicted_decrease
        if has_sufficient_decrease and (has_l1 or abs(full_step.gradient.dot(step)) <= wolfe_c2 * predicted_decrease):
            return full_step, 1.0

    line = line_access.restrict_to_line(point, step, problem.penalty, full_step)
    bracket_rtol = L1_BRACKET_RTOL if has_l1 else DEFAULT_BRACKET_RTOL
    step_length = find_step_length(line, point.value, -predicted_decrease, CACHED_WOLFE_C2, bracket_rtol)
    result = problem.evaluate(point.coef + step_length * step)
    return (result, step_length) if result.value <= max_value else (point, 0.0)


def _search_by_full_passes(
    problem: Problem, point: Evaluation, step: Floats, predicted_decrease: float, wolfe_c2: float
) -> tuple[Evaluation, float]:
    """Search with one pass over X for each step length, starting at t = 1. Only the last evaluation is retained."""
    penalty = problem.penalty
    max_value = point.value + OBJECTIVE_ROUNDING * abs(point.value)
    trial = problem.evaluate(point.coef + step)
    trial_length = 1.0
    if penalty.has_l1 and trial.value <= max_value - FULL_STEP_ARMIJO_C1 * predicted_decrease:
        return trial, trial_length

    def evaluate_at(t: float) -> Evaluation:
        nonlocal trial, trial_length
        if t != trial_length:
            trial = problem.evaluate(point.coef + t * step)
            trial_length = t
        return trial

    def evaluate_line(t: float) -> tuple[float, float, float]:
        result = evaluate_at(t)
        slope = float(result.gradient.dot(step))
        if penalty.has_l1:
            slope += penalty.compute_l1_slope(result.coef, step, problem.n_scores)
        secant_curvature = (slope + predicted_decrease) / t
        return result.value, slope, secant_curvature

    bracket_rtol = L1_BRACKET_RTOL if penalty.has_l1 else FULL_PASS_BRACKET_RTOL
    step_length = find_step_length(evaluate_line, point.value, -predicted_decrease, wolfe_c2, bracket_rtol)
    if step_length == 0:
        return point, 0.0
    result = evaluate_at(step_length)
    return (result, step_length) if result.value <= max_value else (point, 0.0)
