"""Dual coordinate descent for binary problems."""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from fastlin._kernels.batch import dual
from fastlin._optimize.datafits.base import Evaluation
from fastlin._optimize.dual.base import DualState, choose_intercept_scaling
from fastlin._optimize.dual.parallel_epoch import ParallelDualEpoch
from fastlin._optimize.problem import Problem
from fastlin._utils.arrays import Array, Floats

SHRINKING_FACTOR = 1.5  # times the root mean square dual gradient of the rows that were updated
MAX_MOMENTUM = 0.9
MIN_SUCCESSFUL_EXTRAPOLATIONS = 3  # an earlier failure doubles the pause before the next attempt

# The update of a short row is limited by latency, so rows that barely overlap are updated in groups from the same
# coefficients. The group size times the typical cosine of two rows stays below the budget.
MIN_GROUPED_SAMPLES = 2000
MAX_GROUPED_ROW_NNZ = 64
MAX_GROUP_SIZE = 8
GROUP_OVERLAP_BUDGET = 0.6
MIN_OVERLAP = 0.01

# The threads' replicas of the coefficients are float32 if float64 ones would overflow a core's cache, and if the
# tolerance and the magnitudes allow it.
MAX_CACHED_FEATURES = 100_000
MIN_FLOAT32_TOL = 1e-6
FLOAT32_RANGE = (1e-12, 1e12)
FLOAT32_SQUARED_EPS = 2.0**-48

# Rows whose squared dual gradient is many times the mean are revisited if they hold most of the total.
LARGE_GRADIENT_FACTOR = 10
MIN_LARGE_GRADIENT_FRACTION = 0.5
MAX_REVISITS = 100
REVISIT_UPDATES_DIVISOR = 5  # limits the extra updates to a fifth of an epoch
MAX_SQUARED_GRADIENT = 1e30  # the squares are stored as float32

WARM_START_SHRINKAGE = 0.7
MIN_WARM_START_FACTOR = 1e-3

MAX_TIGHTENING_EPOCHS = 16


class _Snapshot(NamedTuple):
    seed: int  # identifies the epoch
    duals: Floats
    dual_sum: Floats


class BinaryDualState(DualState):
    """Starts from `duals`, or from zero if they are None, and from `intercept`. `tol` decides the precision."""

    def __init__(self, problem: Problem, duals: Array | None, intercept: float, tol: float, seed: int) -> None:
        super().__init__(problem, seed)
        datafit = self.datafit
        X = datafit.X
        self._kernel = dual.DualCDKernel(X.storage, datafit.loss, datafit.sample_weight, X.squared_norms)
        self.duals = self._kernel.duals
        self.dual_sum = np.full(X.n_features + 1, 0.0)
        self.intercept = intercept
        self._intercept_scaling = choose_intercept_scaling(problem, min(datafit.class_weight_totals))
        self.group_size = self._choose_group_size()
        if duals is not None:
            self._set_warm_start(duals)
        self._squared_gradients = np.empty(X.n_samples, np.float32)  # in the order of the last epoch
        self._parallel_epoch = ParallelDualEpoch(X.executor, self._choose_replica_dtype(tol))
        self._snapshot: _Snapshot | None = None
        self._n_extrapolations = 0
        self._n_early_failures = 0
        self._n_paused_epochs = 0

    def _choose_group_size(self) -> int:
        X = self.datafit.X
        if X.n_samples <= MIN_GROUPED_SAMPLES or X.nnz >= MAX_GROUPED_ROW_NNZ * X.n_samples:
            return 1
        intercept_overlap = self._intercept_scaling / (self._intercept_scaling + X.mean_squared_norm + 1e-300)
        overlap = MIN_OVERLAP + intercept_overlap + self._kernel.estimate_row_overlap(self.dual_sum)
        return min(MAX_GROUP_SIZE, 1 + int(GROUP_OVERLAP_BUDGET / overlap))

    def _choose_replica_dtype(self, tol: float) -> type:
        X = self.datafit.X
        if not (X.is_sparse and X.n_features > MAX_CACHED_FEATURES and tol >= MIN_FLOAT32_TOL):
            return np.float64
        typical_update = self.datafit.total_weight / X.n_samples * math.sqrt(X.mean_squared_norm)
        lower, upper = FLOAT32_RANGE
        return np.float32 if lower < typical_update < upper and lower < X.mean_squared_norm < upper else np.float64

    def _set_warm_start(self, duals: Array) -> None:
        """Start from `duals`, shrunk while that raises the dual objective, as it does if they are from a smaller C."""
        self.dual_sum = self.datafit.compute_dual_sum(duals)
        penalty_value = self.problem.compute_penalty(self.dual_sum)
        factor = 1.0
        best_value = -math.inf
        while factor > MIN_WARM_START_FACTOR:
            value = self.datafit.compute_conjugate(factor * duals) - factor**2 * penalty_value
            if not value > best_value:
                break
            best_value = value
            factor *= WARM_START_SHRINKAGE
        best_factor = factor / WARM_START_SHRINKAGE
        self.duals[:] = duals * best_factor
        self.dual_sum *= best_factor

    def run_epoch(self) -> float:
        self.seed += 1
        self.intercept += self._intercept_scaling * self.dual_sum[-1]
        self.n_active = dual.shuffle(self.order, self.n_active, self.seed)
        totals = self._parallel_epoch.run(self._update_rows, self.n_active, self.row_ns, self.dual_sum[:-1])
        gap, squared_gradient_sum, n_updated = totals.tolist()
        self.shrinking_threshold = SHRINKING_FACTOR * math.sqrt(squared_gradient_sum / n_updated) if n_updated else 0.0
        if 0 < squared_gradient_sum < MAX_SQUARED_GRADIENT:
            self._revisit_large_gradient_rows(squared_gradient_sum, n_updated)
        return float(gap)

    def _update_rows(
        self, first: int, last: int, replicas: list[Array], update_scale: float, norm_scale: float
    ) -> Floats:
        """The `RowUpdater`. Returns the sum of the gaps, that of the squared dual gradients, and the update count."""
        intercepts = [self.intercept] * len(replicas)

        def update_chunk(worker_index: int, start: int, stop: int) -> Floats:
            result = self._kernel.run_epoch(
                self.order,
                first + start,
                first + stop,
                replicas[worker_index],
                intercepts[worker_index],
                self._intercept_scaling,
                self.shrinking_threshold,
                update_scale,
                norm_scale,
                self.group_size,
                self._squared_gradients,
            )
            intercepts[worker_index] += self._intercept_scaling * update_scale * result[-1]
            return np.array(result)

        n_rows = last - first
        chunk_totals = self.datafit.X.executor.parallel_for(update_chunk, n_rows, n_rows * self.row_ns, len(replicas))
        totals = reduce(np.add, chunk_totals)
        self._add_constraint_residual(totals[-1])
        return totals[:-1]

    def _add_constraint_residual(self, change: float) -> None:
        self.dual_sum[-1] += change
        self.intercept += self._intercept_scaling * change

    def _revisit_large_gradient_rows(self, squared_gradient_sum: float, n_updated: float) -> None:
        """Cycle over the few rows that hold most of the dual gradient. They are near duplicates and converge slowly."""
        threshold = LARGE_GRADIENT_FACTOR * squared_gradient_sum / n_updated
        positions = np.flatnonzero(self._squared_gradients[: self.n_active] > threshold)
        min_sum = MIN_LARGE_GRADIENT_FRACTION * squared_gradient_sum
        if not (len(positions) and self._squared_gradients[positions].sum() > min_sum):
            return
        n_repeats = min(MAX_REVISITS, max(1, self.n_active // REVISIT_UPDATES_DIVISOR // len(positions)))
        order = np.tile(self.order[positions], n_repeats)
        no_shrinking = math.inf
        update_scale = norm_scale = group_size = 1
        result = self._kernel.run_epoch(
            order,
            0,
            len(order),
            self.dual_sum,
            self.intercept,
            self._intercept_scaling,
            no_shrinking,
            update_scale,
            norm_scale,
            group_size,
            self._squared_gradients,
        )
        self._add_constraint_residual(result[-1])

    def evaluate(self) -> tuple[float, Floats, float]:
        # The coefficients differ from `dual_sum` only in the last entry, so swap that instead of copying.
        constraint_residual = self.dual_sum[-1]
        self.dual_sum[-1] = self.intercept
        value, margins = self.problem.compute_value(self.dual_sum)
        self.dual_sum[-1] = constraint_residual

        # Rounding makes `dual_sum` drift from its definition. The margins give the first-order effect on the bound
        # exactly, and the second-order effect of float32 updates is bounded as a random walk.
        squared_norm = 2 * self.problem.compute_penalty(self.dual_sum)
        weighted_margins = float((np.abs(self.datafit.sample_weight) * self.duals) @ margins)
        first_order_error = float(squared_norm - (weighted_margins - self.intercept * constraint_residual))
        second_order_error = FLOAT32_SQUARED_EPS * self._parallel_epoch.n_float32_updates * squared_norm
        return value, margins, self.compute_bound() + first_order_error - second_order_error

    def update_active_set(self, margins: Floats) -> None:
        if not self.datafit.loss.logistic:  # logistic dual variables never reach their bounds
            self._snapshot = None
            self.n_active = self._kernel.update_active_set(margins, self.shrinking_threshold, self.order)

    def extrapolate(self) -> None:
        """Apply Nesterov's momentum. If clipping to the bounds makes that worse, undo it and pause."""
        self._n_paused_epochs -= 1
        if self._n_paused_epochs > 0:
            return
        snapshot = self._snapshot
        self._snapshot = None
        if snapshot is None or snapshot.seed != self.seed - 1:  # the active set may have changed since an older one
            self._snapshot = _Snapshot(self.seed, self.duals.copy(), self.dual_sum.copy())
            return

        self._n_extrapolations += 1
        momentum = min(MAX_MOMENTUM, self._n_extrapolations / (self._n_extrapolations + 2))
        current_sum = self.dual_sum
        self.dual_sum = current_sum + momentum * (current_sum - snapshot.dual_sum)
        # The kernel overwrites `snapshot.duals` with the dual variables before the extrapolation.
        conjugates = self._kernel.extrapolate(self.order[: self.n_active], snapshot.duals, momentum, self.dual_sum)
        previous_value, current_value, extrapolated_value = (
            conjugate - self.problem.compute_penalty(dual_sum) - self.intercept * dual_sum[-1]
            for conjugate, dual_sum in zip(conjugates, (snapshot.dual_sum, current_sum, self.dual_sum), strict=True)
        )
        if extrapolated_value >= previous_value and current_value >= previous_value:
            self._snapshot = _Snapshot(self.seed, snapshot.duals, current_sum)
            return
        self.duals[:] = snapshot.duals
        self.dual_sum = current_sum
        failed_early = self._n_extrapolations < MIN_SUCCESSFUL_EXTRAPOLATIONS
        self._n_early_failures = self._n_early_failures + 1 if failed_early else 0
        self._n_paused_epochs = 2**self._n_early_failures
        self._n_extrapolations = 0

    def disable_parallel_updates(self) -> None:
        self._parallel_epoch.is_enabled = False
        self.group_size = 1

    def finalize(self) -> tuple[Floats, Array]:
        self.dual_sum[-1] = self.intercept
        return self.dual_sum, self.duals.copy()


def can_tighten_bound(problem: Problem) -> bool:
    """Return whether `tighten_bound` supports `problem`."""
    is_binary_in_memory = problem.is_in_memory and problem.n_scores == 1
    return is_binary_in_memory and problem.penalty.is_unit_l2 and problem.datafit.multipliers is None


def tighten_bound(problem: Problem, point: Evaluation, absolute_tol: float) -> float:
    """Return a lower bound on the optimum from a few epochs that start at the dual variables of a primal `point`.

    The duality gap of those variables is mostly error in a few directions of high curvature. That error barely affects
    the primal objective, and coordinate descent removes it quickly. The epochs stop when the gap reaches
    `absolute_tol`, or when its rate shows that it will not.
    """
    state = BinaryDualState(problem, problem.datafit.compute_duals(point), point.coef[-1], tol=0, seed=0)
    gap = math.inf
    for n_remaining in range(MAX_TIGHTENING_EPOCHS, 0, -1):
        state.run_epoch()
        previous_gap = gap
        gap = min(gap, point.value - state.compute_bound())
        if gap <= absolute_tol or gap * (gap / previous_gap) ** n_remaining > absolute_tol:
            break
        state.extrapolate()
    return point.value - gap
