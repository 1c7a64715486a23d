"""The augmented Lagrangian method for the hinge loss (Yan and Li 2020).

Each subproblem minimises a smoothed hinge whose multipliers are the previous dual variables, so the smoothing need not
tend to zero. Smoothing and omitting rows both lower the objective, so every subproblem gives a bound on the optimum.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from fastlin._optimize.convergence import ConvergenceMonitor, Solution, TerminationStatus, WarmStart
from fastlin._optimize.datafits.base import DualVariables, Point, RowState
from fastlin._optimize.primal.driver import DescentMethod, run_descent
from fastlin._optimize.problem import Problem

# Less smoothing needs fewer subproblems, but makes each of them harder.
INITIAL_SMOOTHING = 1.0
MIN_WARM_START_SMOOTHING = 1e-3
MIN_SMOOTHING = 1e-7
MAX_SMOOTHING = 1e15
SMOOTHING_DECAY = 0.3
SLOW_SUBPROBLEM_ITERATIONS = 150  # a subproblem that takes more may double the smoothing
STALL_SMOOTHING_GROWTH = 1e3
NEARLY_SEPARABLE_LOSS_FRACTION = 1e-4

# A subproblem is solved to a fraction of the current gap or of the final tolerance, and more exactly after a stall.
GAP_FRACTION = 0.01
TOL_FRACTION = 0.3
STALL_TOL_FACTOR = 0.03

# A subproblem is stalled if it does not reduce the gap by this factor.
MIN_GAP_REDUCTION = 0.95
MAX_STALLED_SUBPROBLEMS = 10

MARGIN_ROUNDING = 1e-9


def solve_hinge(
    problem: Problem,
    create_method: Callable[[Problem], DescentMethod],
    warm_start: WarmStart,
    monitor: ConvergenceMonitor,
) -> Solution:
    """Minimise a problem with the hinge loss and no L1 penalty. `create_method` solves the smooth subproblems."""
    return _AugmentedLagrangian(problem, create_method, warm_start, monitor).run()


class _AugmentedLagrangian:
    """The state of one fit. `coef`, `value` and `row_state` describe the last iterate, and `best` the lowest one."""

    def __init__(
        self,
        problem: Problem,
        create_method: Callable[[Problem], DescentMethod],
        warm_start: WarmStart,
        monitor: ConvergenceMonitor,
    ) -> None:
        self.problem = problem
        self.create_method = create_method
        self.monitor = monitor
        self.coef = warm_start.coef
        self.value, self.row_state = problem.compute_value(self.coef)
        self.multipliers: DualVariables = warm_start.duals
        self.warm_start_smoothing = warm_start.smoothing
        self.smoothing = INITIAL_SMOOTHING
        self.screening_width = math.inf  # rows whose margin exceeds 1 by this much may be omitted
        self.gap = math.inf
        self.stalled_count = 0
        self.best = Solution(self.coef, self.value, self.row_state, 0.0, "stalled")

    @property
    def absolute_tol(self) -> float:
        return self.monitor.compute_absolute_tol(self.best.value)

    def run(self) -> Solution:
        if self.multipliers is not None:
            solution = self._resume()
            if solution is not None:
                return solution
        while True:
            smoothed = self.problem.datafit.smooth_hinge(self.smoothing, self.multipliers)
            screened = smoothed.screen_rows(self.row_state, 1 + self.screening_width)
            method = self.create_method(self.problem.with_datafit(screened))
            old_row_state = self.row_state
            old_iterations = self.monitor.iterations
            solution = self._solve_subproblem(method)

            self.best.duals = self.multipliers
            self.best.smoothing = self.smoothing
            self.multipliers = smoothed.compute_duals(Point(self.coef, self.row_state))
            self.monitor.record(method.name, self.best.value, max(solution.bound, self.best.bound))
            status = self._check_termination()
            if status is not None:
                return replace(self.best, status=status)

            self._update_gap(self.best.value - solution.bound)
            self._update_screening_width(old_row_state)
            self._update_smoothing(solution, self.monitor.iterations - old_iterations)

    def _resume(self) -> Solution | None:
        """Return the warm start if its multipliers prove that it is optimal. Otherwise choose the first smoothing."""
        subproblem = self.problem.smooth_hinge(self.warm_start_smoothing or INITIAL_SMOOTHING, self.multipliers)
        point = subproblem.evaluate(self.coef)
        remaining_tol = self.absolute_tol - (self.value - point.value)
        if remaining_tol > 0:
            method = self.create_method(subproblem)
            bound = point.value - method.measure_gap(point, remaining_tol)
            if self.monitor.has_converged(self.value, bound):
                self.monitor.record(method.name, self.value, bound)
                smoothing = self.warm_start_smoothing
                return replace(self.best, bound=bound, status="converged", duals=self.multipliers, smoothing=smoothing)

        if self.warm_start_smoothing:
            self.multipliers = subproblem.datafit.compute_duals(point)
        subproblem = self.problem.smooth_hinge(INITIAL_SMOOTHING, self.multipliers)
        method = self.create_method(subproblem)
        method.certifies = False
        point = subproblem.evaluate(self.coef)
        gap = self.value - point.value + min(method.measure_gap(point, 0), self.value)
        relative_gap = max(gap, 0) / max(self.value, 1e-300)
        self.smoothing = min(INITIAL_SMOOTHING, max(MIN_WARM_START_SMOOTHING, math.sqrt(relative_gap)))
        self.screening_width = 4 * self.smoothing
        return None

    def _solve_subproblem(self, method: DescentMethod) -> Solution:
        """Solve with an estimated gap first. Certifying it is expensive, so that follows only if the fit may end."""
        gap = self.gap if self.gap < math.inf else self.value * self.smoothing**2
        tol = max(GAP_FRACTION * gap, TOL_FRACTION * self.absolute_tol) * STALL_TOL_FACTOR**self.stalled_count
        method.certifies = False
        solution = self._descend(method, tol)
        is_gap_open = self.best.value - solution.bound > self.absolute_tol
        if is_gap_open and not self.monitor.reached_max_iter and self.stalled_count < MAX_STALLED_SUBPROBLEMS:
            return solution

        method.certifies = True
        solution = self._descend(method, max(tol, self.absolute_tol - max(self.best.value - solution.value, 0)))
        self.best.bound = max(self.best.bound, solution.bound)
        return solution

    def _descend(self, method: DescentMethod, tol: float) -> Solution:
        solution = run_descent(method, method.problem.evaluate(self.coef), self.monitor, tol)
        if solution.coef is not self.coef:
            self.coef = solution.coef
            self.value, self.row_state = self.problem.compute_value(self.coef)
        candidate = replace(self.best, coef=self.coef, value=self.value, row_state=self.row_state)
        candidate = self._scale_past_hinge(candidate)
        if candidate.value < self.best.value:
            self.best = candidate
        return solution

    def _scale_past_hinge(self, solution: Solution) -> Solution:
        """Scale separating coefficients until all margins exceed 1, unless that raises the objective.

        With a large C, even the rounding error of a margin at the kink has a significant loss.
        """
        datafit = self.problem.datafit
        tol = self.monitor.tol
        min_margin = datafit.get_min_margin(solution.row_state)
        if not 0.5 < min_margin < 1 + MARGIN_ROUNDING:
            return solution
        factor = (1 + min(tol / 100, MARGIN_ROUNDING)) / min_margin
        value = self.problem.compute_penalty(solution.coef) * factor**2  # the loss is zero and the penalty quadratic
        if value > solution.value * (1 + tol / 30):
            return solution
        row_state = datafit.scale_row_state(solution.row_state, factor)
        return replace(solution, coef=solution.coef * factor, value=value, row_state=row_state)

    def _check_termination(self) -> TerminationStatus | None:
        if self.problem.is_separated(self.best.value, self.best.row_state, self.monitor.tol):
            return "separable"
        if self.monitor.has_converged(self.best.value, self.best.bound):
            return "converged"
        if self.monitor.reached_max_iter:
            return "max_iter"
        return "stalled" if self.stalled_count == MAX_STALLED_SUBPROBLEMS else None

    def _update_gap(self, gap: float) -> None:
        if gap < MIN_GAP_REDUCTION * self.gap:
            self.stalled_count = 0
        else:
            self.stalled_count += 1
        if self.stalled_count == 0 or self.gap <= self.absolute_tol:
            self.gap = gap

    def _update_screening_width(self, old_row_state: RowState) -> None:
        margin_change = self.problem.datafit.measure_margin_change(old_row_state, self.row_state, 2 * self.smoothing)
        self.screening_width = 2 * margin_change + self.smoothing

    def _update_smoothing(self, solution: Solution, n_iterations: float) -> None:
        if solution.status == "stalled":
            # On nearly separable data, the subproblem can be so ill-conditioned that rounding hides the quadratic part.
            if self.best.value < NEARLY_SEPARABLE_LOSS_FRACTION * self.problem.initial_value:
                self.smoothing = min(self.smoothing * STALL_SMOOTHING_GROWTH, MAX_SMOOTHING)
        elif n_iterations > SLOW_SUBPROBLEM_ITERATIONS:
            if self.stalled_count == 0 and self.smoothing < INITIAL_SMOOTHING:
                self.smoothing *= 2
        else:
            smoothing_error = self.value - solution.value
            if smoothing_error > max(TOL_FRACTION * self.absolute_tol, solution.value - solution.bound):
                self.smoothing = max(self.smoothing * SMOOTHING_DECAY, MIN_SMOOTHING)
