"""Dual coordinate descent for multiclass problems. Each update changes all the dual variables of one row."""

import math
from functools import partial

import numpy as np

from fastlin._kernels.batch import dual, multiclass_dual
from fastlin._optimize.datafits.in_memory import InMemoryDatafit
from fastlin._optimize.dual.base import DualState, choose_intercept_scaling
from fastlin._optimize.dual.parallel_epoch import ParallelDualEpoch
from fastlin._optimize.dual.sparse_duals import SparseDuals
from fastlin._optimize.problem import Problem
from fastlin._parallel.executor import SERIAL_EXECUTOR
from fastlin._utils.arrays import Array, Codes, Floats

DENSE_DUAL_BYTES_PER_SCORE = 4
MAX_FLOAT64_DUALS = 2**20  # more are stored as float32, if the tolerance allows it
MIN_FLOAT32_TOL = 1e-6
MAX_REPLICATED_COEFFICIENTS = 2**24  # a parallel epoch needs two more copies of the coefficients
SHRINKING_FACTOR = 2  # times the square root of the mean gap per unit of weight


def requires_sparse_duals(problem: Problem) -> bool:
    """Return whether the dual variables of the Crammer-Singer hinge would exceed the memory budget if dense."""
    return not problem.loss.is_smooth and not problem.datafit.fits_memory_budget(DENSE_DUAL_BYTES_PER_SCORE)


class MulticlassDualState(DualState):
    """Starts from `duals`, or from zero coefficients if they are None, and from `intercepts` of shape (n_scores,)."""

    def __init__(self, problem: Problem, duals: Array | None, intercepts: Floats, tol: float, seed: int) -> None:
        super().__init__(problem, seed)
        datafit = self.datafit
        n_samples = datafit.X.n_samples
        n_scores = problem.n_scores
        self.dual_sum = np.full((problem.n_features + 1) * n_scores, 0.0)
        if requires_sparse_duals(problem):
            self.duals = SparseDuals(datafit.labels, n_scores)
        else:
            uses_float32 = n_samples * n_scores > MAX_FLOAT64_DUALS and tol >= MIN_FLOAT32_TOL
            self.duals = np.zeros((n_samples, n_scores), np.float32 if uses_float32 else np.float64)
            if duals is None:
                self.duals[np.arange(n_samples), datafit.labels] = 1
            else:
                self.duals[:] = duals
                self.dual_sum = datafit.compute_dual_sum(self.duals)
        # The intercepts are `_intercept_centers + _intercept_scalings * _constraint_residuals`.
        self._constraint_residuals = self.dual_sum[-n_scores:]  # a view
        self._intercept_scalings = np.array(
            [choose_intercept_scaling(problem, total) for total in datafit.class_weight_totals]
        )
        self._intercept_centers = intercepts - self._intercept_scalings * self._constraint_residuals
        executor = datafit.X.executor if len(self.dual_sum) < MAX_REPLICATED_COEFFICIENTS else SERIAL_EXECUTOR
        self._parallel_epoch = ParallelDualEpoch(executor, np.float64)

    def run_epoch(self) -> float:
        self.seed += 1
        self.n_active = dual.shuffle(self.order, self.n_active, self.seed)
        self._intercept_centers += self._intercept_scalings * self._constraint_residuals
        if isinstance(self.duals, SparseDuals):
            gap = self._run_sparse_epoch(self.duals)
        else:
            update_rows = partial(self._update_rows, self.datafit, self.datafit.X.squared_norms, self.duals, self.order)
            gap = float(self._parallel_epoch.run(update_rows, self.n_active, self.row_ns, self.dual_sum)[0])
        gap = max(gap, 0)
        self.shrinking_threshold = SHRINKING_FACTOR * math.sqrt(gap / self.datafit.total_weight)
        return gap

    def _update_rows(
        self,
        datafit: InMemoryDatafit,
        squared_norms: Floats,
        duals: Array,
        order: Codes,
        first: int,
        last: int,
        replicas: list[Array],
        update_scale: float,
        norm_scale: float,
    ) -> Floats:
        """With the first four arguments bound, this is a `RowUpdater` that returns the sum of the gaps."""

        def update_chunk(worker_index: int, start: int, stop: int) -> float:
            return multiclass_dual.run_epoch(
                datafit.X.storage,
                datafit.loss,
                datafit.sample_weight,
                datafit.labels,
                squared_norms,
                duals,
                order,
                first + start,
                first + stop,
                replicas[worker_index],
                self._intercept_centers,
                self._intercept_scalings,
                self.shrinking_threshold,
                update_scale,
                norm_scale,
            )

        n_rows = last - first
        gaps = datafit.X.executor.parallel_for(update_chunk, n_rows, n_rows * self.row_ns, len(replicas))
        return np.array([sum(gaps)])

    def _run_sparse_epoch(self, duals: SparseDuals) -> float:
        active_rows = self.order[: self.n_active].astype(np.int64)
        gaps = []

        def update_chunk(positions: slice, dense_duals: Floats) -> None:
            rows = active_rows[positions]
            subset = self.datafit.take_rows(rows)
            squared_norms = self.datafit.X.squared_norms[rows]
            order = np.arange(len(rows), dtype=np.int32)
            totals = self._update_rows(subset, squared_norms, dense_duals, order, 0, len(rows), [self.dual_sum], 1, 1)
            gaps.append(totals[0])
            self.order[positions][order < 0] = -1

        duals.update_rows(active_rows, update_chunk)
        return float(sum(gaps))

    def evaluate(self) -> tuple[float, Floats, float]:
        # The coefficients differ from `dual_sum` only in the intercepts, so swap those instead of copying.
        constraint_residuals = self._constraint_residuals.copy()
        self._write_intercepts()
        value, margins = self.problem.compute_value(self.dual_sum)
        self._constraint_residuals[:] = constraint_residuals
        return value, margins, self.compute_bound()

    def _write_intercepts(self) -> None:
        self._constraint_residuals[:] = self._intercept_centers + self._intercept_scalings * self._constraint_residuals

    def update_active_set(self, margins: Floats) -> None:
        if self.datafit.loss.logistic:  # logistic dual variables never reach their bounds
            return
        if isinstance(self.duals, SparseDuals):
            is_support = self.duals.get_true_class_duals(self.datafit.labels) < 1
        else:
            is_support = self.datafit.get_support_mask(self.duals)
        active_rows = np.flatnonzero((margins <= 1 + self.shrinking_threshold) | is_support)
        self.n_active = len(active_rows)
        self.order[: self.n_active] = active_rows

    def extrapolate(self) -> None:
        """Do nothing, since momentum would need a second copy of the dual variables."""

    def disable_parallel_updates(self) -> None:
        self._parallel_epoch.is_enabled = False

    def finalize(self) -> tuple[Floats, Array | None]:
        self._write_intercepts()
        return self.dual_sum, None if isinstance(self.duals, SparseDuals) else self.duals
