"""The loop that all line search methods share: measure the gap, compute a step, search along it."""

import math
from abc import ABC, abstractmethod

import numpy as np

from fastlin._optimize.convergence import ConvergenceMonitor, Solution, TerminationStatus
from fastlin._optimize.datafits.base import NEGLIGIBLE_PASS_NS, Evaluation
from fastlin._optimize.duality import compute_duality_gap
from fastlin._optimize.line_search import OBJECTIVE_ROUNDING
from fastlin._optimize.primal.step_length import search_along_step
from fastlin._optimize.problem import Problem
from fastlin._parallel.executor import raise_if_cancelled
from fastlin._utils.arrays import Floats, find_max

# An iteration is stalled if it lowers neither the objective nor the gap, the latter by this factor.
MAX_STALLED_ITERATIONS = 12
MIN_GAP_REDUCTION = 0.9

# A full step is likely to be accepted if the relative gap is this small, or if the last step length was close to 1.
FULL_STEP_RELATIVE_GAP = 0.03
FULL_STEP_LENGTH_RANGE = (0.7, 1.3)


class DescentMethod(ABC):
    """The state of a line search method on one problem with a smooth loss.

    Each iteration calls `update_hessian`, `estimate_gap` and `compute_step` at the same point, in that order.
    """

    name: str
    wolfe_c2: float  # a full step is accepted if it leaves at most this fraction of the initial slope
    accepts_inexact_gradients = False  # whether `compute_step` alone can run on a low-precision datafit's points

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.certifies = True  # if false, `estimate_gap` may always return a cheap estimate
        self.exceeds_time_limit = False  # if true, the run ends as stalled, for another solver to continue

    def update_hessian(self, point: Evaluation, absolute_tol: float) -> None:  # noqa: B027
        """Update the curvature model, if `estimate_gap` needs it. Otherwise that can wait until `compute_step`."""

    @abstractmethod
    def estimate_gap(self, point: Evaluation, absolute_tol: float) -> float:
        """Return a bound on the suboptimality of `point`, from a dual-feasible point.

        A result above `absolute_tol` may instead be a rough estimate, as may any result if `certifies` is false.
        """

    @abstractmethod
    def compute_step(self, point: Evaluation) -> Floats:
        """Return a descent direction, scaled so that a step length of 1 is the best guess."""

    def measure_gap(self, point: Evaluation, absolute_tol: float) -> float:
        """Run `update_hessian` and `estimate_gap`."""
        self.update_hessian(point, absolute_tol)
        datafit = self.problem.datafit
        if datafit.requires_duality_gap and self.certifies:
            return compute_duality_gap(self.problem, point, datafit.X.typical_row, absolute_tol)
        return self.estimate_gap(point, absolute_tol)


def run_descent(
    method: DescentMethod, point: Evaluation, monitor: ConvergenceMonitor, subproblem_tol: float | None = None
) -> Solution:
    """Minimise `method.problem`, starting from `point`.

    With `subproblem_tol`, that absolute gap replaces `monitor.tol`, and iterations are counted but not recorded.
    """
    problem = method.problem
    best_gap = math.inf
    best_value = math.inf
    stalled_count = 0
    step_length = 0.0
    status: TerminationStatus | None = None
    while status is None:
        raise_if_cancelled()
        absolute_tol = monitor.compute_absolute_tol(point.value) if subproblem_tol is None else subproblem_tol
        gap = method.measure_gap(point, absolute_tol)
        if gap < MIN_GAP_REDUCTION * best_gap or point.value < best_value - OBJECTIVE_ROUNDING * abs(point.value):
            stalled_count = 0
            best_gap = gap
        else:
            stalled_count += 1
        best_value = min(best_value, point.value)

        if problem.is_separated(point.value, point.row_state, monitor.tol):
            status = "separable"
            gap = point.value
        elif gap <= absolute_tol:
            status = "converged"
        elif monitor.reached_max_iter or stalled_count > MAX_STALLED_ITERATIONS:
            gap = method.measure_gap(point, math.inf)  # an infinite tolerance asks for a proved gap
            status = "max_iter" if monitor.reached_max_iter else "stalled"
            if gap <= absolute_tol:
                status = "converged"
        elif method.exceeds_time_limit:
            status = "stalled"
            gap = point.value
        bound = point.value - gap

        is_step_cheap = problem.datafit.pass_ns < NEGLIGIBLE_PASS_NS or monitor.is_refining
        if status == "converged" and step_length and is_step_cheap and not monitor.reached_max_iter:
            # One more step often doubles the number of correct digits.
            point, _ = _take_step(method, point, expects_full_step=True)

        if subproblem_tol is None:
            monitor.record(method.name, point.value, bound)
        if status is None:
            min_length, max_length = FULL_STEP_LENGTH_RANGE
            expects_full_step = min_length < step_length < max_length or gap < FULL_STEP_RELATIVE_GAP * point.value
            point, step_length = _take_step(method, point, expects_full_step)
            monitor.iterations += 1

    intercept_gradient = find_max(np.abs(point.gradient[-problem.n_scores :]))
    return Solution(point.coef, point.value, point.row_state, bound, status, intercept_gradient=intercept_gradient)


def _take_step(method: DescentMethod, point: Evaluation, expects_full_step: bool) -> tuple[Evaluation, float]:
    step = method.compute_step(point)
    predicted_decrease = method.problem.compute_predicted_decrease(point, step)
    if not 0 < predicted_decrease < math.inf:
        return point, 0.0
    return search_along_step(method.problem, point, step, predicted_decrease, method.wolfe_c2, expects_full_step)
