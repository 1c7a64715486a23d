"""Dual coordinate descent with shrinking (Hsieh et al. 2008; Shalev-Shwartz and Zhang 2013).

The true duality gap takes a pass over X. It is computed only when the gaps seen during an epoch suggest convergence,
and periodically to restore rows that were removed from the active set too early.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastlin._optimize.convergence import ConvergenceMonitor, Solution, TerminationStatus, WarmStart
from fastlin._optimize.datafits.base import Point
from fastlin._optimize.dual.base import DualState, estimate_epoch_ns
from fastlin._optimize.dual.binary import BinaryDualState
from fastlin._optimize.dual.multiclass import DENSE_DUAL_BYTES_PER_SCORE, MulticlassDualState, requires_sparse_duals
from fastlin._optimize.problem import Problem, ProblemSpec
from fastlin._optimize.solver import HINGE_COST_FACTOR, NEGLIGIBLE_FIT_NS, Solver, SolverOptions
from fastlin._utils.arrays import Array, Floats

DIVERGENCE_FACTOR = 1e3  # times the objective of the intercept-only model
MIN_EPOCH_FRACTION = 0.01  # of a pass, however small the active set is
MOMENTUM_MIN_REMAINING_EPOCHS = 20

# The rate of convergence is estimated from the later half of the epochs, and is trusted only within limits.
MIN_EPOCHS_FOR_RATE = 4
MIN_TOTAL_LOG_DECREASE = 0.1
MAX_EXTRAPOLATION_FACTOR = 10

# The schedule of gap checks, in passes. The interval for predicted convergence grows after each wrong prediction.
MIN_PERIODIC_CHECK_INTERVAL = 5
PERIODIC_CHECK_DIVISOR = 4
MIN_PASSES_WITHOUT_SHRINKING = 12
CHECK_INTERVAL_GROWTH = 1.5
CHECK_INTERVAL_INCREMENT = 0.4

# The cost model of a whole fit, and the limits on the mean diagonal curvature `C * |x|^2` (Q_ii in LIBLINEAR)
EXPECTED_EPOCHS = 12
PARALLEL_SPEEDUP = 1.5
MAX_WELL_CONDITIONED_CURVATURE = 10
MAX_TALL_CURVATURE = 15
TALL_ASPECT_RATIO = 2
# Columns count as unscaled if the mean squared entry exceeds the median by this factor.
SPARSE_SMOOTH_UNSCALED_RATIO = 3
UNSCALED_RATIO = 100


class DualCDSolver(Solver):
    """A fast solver for well-scaled sparse data. It cannot adapt to the column scales, and slows down as C grows."""

    name = "cd"
    requires_in_memory = True
    supports_per_feature_penalty = False

    def find_unsupported_reason(self, problem: ProblemSpec) -> str | None:
        if problem.penalty.is_zero:
            return "solver='cd' solves the dual problem, which needs a penalty; got C=inf. Use a finite C or 'auto'."
        reason = super().find_unsupported_reason(problem)
        if reason is None and not problem.penalty.is_unit_l2:
            return "solver='cd' requires an L2 strength of 1. Scale the sample weights instead, or use solver='auto'."
        return reason

    def is_auto_candidate(self, problem: Problem) -> bool:
        return False  # it may stall, so it only runs before another solver: see `is_likely_faster`

    def estimate_ns(self, problem: Problem) -> float:
        """Return the expected time if the problem is well conditioned."""
        n_epochs = EXPECTED_EPOCHS if problem.loss.is_smooth else EXPECTED_EPOCHS * HINGE_COST_FACTOR
        return n_epochs * estimate_epoch_ns(problem.get_in_memory_datafit()) / PARALLEL_SPEEDUP

    def is_required_by_memory_budget(self, problem: Problem) -> bool:
        """Return whether only this solver, with its sparse dual variables, stays within the memory budget."""
        return requires_sparse_duals(problem)

    def is_likely_faster(self, problem: Problem, alternative_ns: float, alternative_is_newton: bool) -> bool:
        """Return whether to try this solver before a primal one whose estimated time is `alternative_ns`."""
        if alternative_ns < NEGLIGIBLE_FIT_NS or alternative_ns < self.estimate_ns(problem):
            return False
        datafit = problem.get_in_memory_datafit()
        X = datafit.X
        is_smooth = problem.loss.is_smooth
        is_sparse = X.is_sparse
        is_tall = X.n_samples > TALL_ASPECT_RATIO * X.n_features
        is_softmax = problem.n_scores > 1 and is_smooth
        if is_softmax and (not datafit.fits_memory_budget(DENSE_DUAL_BYTES_PER_SCORE) or (is_tall and not is_sparse)):
            return False

        max_loss_curvature = 0.25 if problem.loss.logistic else 1
        diagonal_curvature = datafit.total_weight / X.n_samples * X.mean_squared_norm * max_loss_curvature
        if diagonal_curvature < MAX_WELL_CONDITIONED_CURVATURE:
            return True
        max_ratio = SPARSE_SMOOTH_UNSCALED_RATIO if is_smooth and is_sparse else UNSCALED_RATIO
        if X.mean_squared_norm > max_ratio * np.median(X.sampled_squares) * X.nnz / X.n_samples:
            return False
        return not (is_tall and is_smooth and (alternative_is_newton or diagonal_curvature > MAX_TALL_CURVATURE))

    def solve(
        self, problem: Problem, warm_start: WarmStart | None, monitor: ConvergenceMonitor, options: SolverOptions
    ) -> Solution:
        return problem.refine_intercepts(_run_dual_cd(problem, warm_start, monitor, options.seed, math.inf))

    def solve_with_fallback(
        self,
        problem: Problem,
        warm_start: WarmStart | None,
        monitor: ConvergenceMonitor,
        options: SolverOptions,
        fallback: Solver,
    ) -> Solution:
        """Switch to `fallback` as soon as finishing is predicted to take longer than it would."""
        solution = _run_dual_cd(problem, warm_start, monitor, options.seed, fallback.estimate_ns(problem))
        if solution.status != "stalled":
            return problem.refine_intercepts(solution)
        # Dual ascent does not lower the primal objective monotonically, so its coefficients may be a poor start.
        warm_start = solution.warm_start if solution.value < problem.initial_value else None
        fallback_solution = fallback.solve(problem, warm_start, monitor, options)
        return replace(fallback_solution, bound=max(solution.bound, fallback_solution.bound))


class _EpochRecord(NamedTuple):
    n_passes: float  # in total, at the end of the epoch
    gap: float  # the result of `DualState.run_epoch`


class _GapCheckSchedule:
    """Predicts from the epochs' own gaps when the true gap is worth computing."""

    def __init__(self, initial_value: float, monitor: ConvergenceMonitor) -> None:
        self.n_passes = 0.0
        self.remaining_passes = 0.0  # the prediction after the last epoch
        self._monitor = monitor
        self._optimum_estimate = initial_value
        self._records: list[_EpochRecord] = []
        self._last_check = 0.0
        self._min_check_interval = 0.0
        self._expects_convergence = False

    def add_epoch(self, state: DualState, gap: float, pass_fraction: float) -> bool:
        """Record an epoch over `pass_fraction` of the rows, and return whether a check is due."""
        self.n_passes += pass_fraction
        # The rows' gaps were measured before their updates, so about one more epoch of progress is already made.
        predicted_gap = gap
        if self._records and self._records[-1].gap:
            predicted_gap *= min(1, gap / self._records[-1].gap)
        self._records.append(_EpochRecord(self.n_passes, gap))
        if predicted_gap <= self._absolute_tol and not self._last_check:
            self._optimum_estimate = min(self._optimum_estimate, max(state.compute_bound(), 0) + gap)
        self.remaining_passes = self._predict_remaining_passes()

        since_check = self.n_passes - self._last_check
        self._expects_convergence = predicted_gap <= self._absolute_tol and since_check >= self._min_check_interval
        periodic_interval = max(MIN_PERIODIC_CHECK_INTERVAL, self._last_check / PERIODIC_CHECK_DIVISOR)
        needs_periodic_checks = pass_fraction < 1 or self.n_passes > MIN_PASSES_WITHOUT_SHRINKING
        return self._expects_convergence or (needs_periodic_checks and since_check > periodic_interval)

    def add_failed_check(self, value: float) -> None:
        """Record a check that found the objective `value` and did not end the fit."""
        self._optimum_estimate = min(self._optimum_estimate, value)
        self._last_check = self.n_passes
        if self._expects_convergence:
            self._min_check_interval = CHECK_INTERVAL_GROWTH * self._min_check_interval + CHECK_INTERVAL_INCREMENT

    @property
    def _absolute_tol(self) -> float:
        return self._monitor.compute_absolute_tol(self._optimum_estimate)

    def _predict_remaining_passes(self) -> float:
        if len(self._records) < MIN_EPOCHS_FOR_RATE:
            return 0.0
        middle = self._records[len(self._records) // 2 - 1]
        last = self._records[-1]
        if not 0 < self._absolute_tol < last.gap:
            return 0.0
        rate = math.log(middle.gap / last.gap) / (last.n_passes - middle.n_passes) if middle.gap > last.gap else 0.0
        return math.log(last.gap / self._absolute_tol) / max(rate, MIN_TOTAL_LOG_DECREASE / last.n_passes)


def _run_dual_cd(
    problem: Problem, warm_start: WarmStart | None, monitor: ConvergenceMonitor, seed: int, time_limit_ns: float
) -> Solution:
    """Run epochs until the gap closes. The status is "stalled" if the predicted remaining time exceeds the limit."""
    datafit = problem.get_in_memory_datafit()
    bound = 0.0
    if warm_start is None or requires_sparse_duals(problem):
        state = _create_state(problem, None, problem.compute_initial_intercepts(), monitor.tol, seed)
    else:
        coef = warm_start.coef
        value, margins = problem.compute_value(coef)
        duals = datafit.compute_duals(Point(coef, margins)) if warm_start.duals is None else warm_start.duals
        state = _create_state(problem, duals, coef[-problem.n_scores :], monitor.tol, seed)
        bound = max(bound, state.compute_bound())
        if monitor.has_converged(value, bound):
            monitor.record(DualCDSolver.name, value, bound)
            return Solution(coef, value, margins, bound, "converged", duals)

    schedule = _GapCheckSchedule(problem.initial_value, monitor)
    epoch_ns = estimate_epoch_ns(datafit)
    has_restarted = False
    while True:
        is_too_slow = False
        if not monitor.reached_max_iter:
            epoch_gap = state.run_epoch()
            if not (has_restarted or epoch_gap < DIVERGENCE_FACTOR * problem.initial_value):
                # Concurrent updates of correlated rows have amplified each other.
                state = _create_state(problem, None, problem.compute_initial_intercepts(), monitor.tol, seed)
                state.disable_parallel_updates()
                has_restarted = True
                continue
            pass_fraction = max(state.n_active / datafit.X.n_samples, MIN_EPOCH_FRACTION)
            monitor.iterations += pass_fraction
            is_check_due = schedule.add_epoch(state, epoch_gap, pass_fraction)
            remaining_passes = min(schedule.remaining_passes, 1 + MAX_EXTRAPOLATION_FACTOR * schedule.n_passes)
            is_too_slow = remaining_passes * epoch_ns > time_limit_ns
            if not (is_check_due or is_too_slow or monitor.reached_max_iter):
                if schedule.remaining_passes > MOMENTUM_MIN_REMAINING_EPOCHS * pass_fraction:
                    state.extrapolate()
                continue

        value, margins, dual_value = state.evaluate()
        if dual_value < bound - monitor.compute_absolute_tol(value):  # exact steps never lower the dual objective
            state.disable_parallel_updates()
        bound = max(bound, dual_value)
        monitor.record(DualCDSolver.name, value, bound)
        status = _check_termination(monitor, value, bound, is_too_slow)
        if status is not None:
            coef, final_duals = state.finalize()
            return Solution(coef, value, margins, bound, status, final_duals)
        schedule.add_failed_check(value)
        state.update_active_set(margins)


def _check_termination(
    monitor: ConvergenceMonitor, value: float, bound: float, is_too_slow: bool
) -> TerminationStatus | None:
    if monitor.has_converged(value, bound):
        return "converged"
    if monitor.reached_max_iter:
        return "max_iter"
    return "stalled" if is_too_slow else None


def _create_state(
    problem: Problem, duals: Array | None, intercepts: Floats | float, tol: float, seed: int
) -> DualState:
    intercepts = np.full(problem.n_scores, intercepts)
    if problem.n_scores == 1:
        return BinaryDualState(problem, duals, float(intercepts[0]), tol, seed)
    return MulticlassDualState(problem, duals, intercepts, tol, seed)
