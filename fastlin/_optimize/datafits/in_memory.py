"""The common part of the datafits whose matrix is in memory."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastlin._data.matrix import DesignMatrix
from fastlin._kernels.batch import l1_descent
from fastlin._kernels.batch.losses import Loss
from fastlin._optimize.datafits.base import Datafit, DualCorrection, Point
from fastlin._utils.arrays import Array, Codes, Floats, Indices, Mask
from fastlin._utils.caching import cached_property

MIN_CURVATURE_RATIO = 0.6  # a Hessian weight that falls below this fraction of its value along a step is unstable

# Screening has a cost of its own, so it must remove enough rows. It must also leave enough for a stable Hessian.
MAX_SCREENED_FRACTION = 0.7
MIN_SCREENED_ROWS = 1000
MIN_SCREENED_ROWS_PER_DENSE_FEATURE = 4


class InMemoryDatafit(Datafit):
    """A datafit with access to single rows and columns, which coordinate descent and SGD require.

    The row state is the array of margins, of shape (n_samples,). Dual variables and Hessian weights have shape
    (n_samples,) for binary problems, and (n_samples, n_scores) for multiclass problems.

    Attributes
    ----------
    X : DesignMatrix
    sample_weight : ndarray of shape (n_samples,)
        C times each row's weight. For binary problems it has the sign of the row's label.
    """

    X: DesignMatrix
    sample_weight: Floats
    multipliers: Floats | None
    n_partitions = 1

    @property
    def in_memory(self) -> Self:
        return self

    @cached_property
    def total_weight(self) -> float:
        return sum(self.class_weight_totals)

    @property
    @abstractmethod
    def labels(self) -> Codes:
        """The class index of each row."""

    @abstractmethod
    def take_rows(self, rows: Indices) -> Self:
        """Return the datafit of a subset of the rows, without copying X."""

    @abstractmethod
    def _replace(self, loss: Loss, sample_weight: Floats, multipliers: Floats | None) -> Self:
        """Return a datafit with the same rows and labels."""

    @abstractmethod
    def make_point(self, coef: Floats) -> Point:
        """Return the cheapest point from which Hessian weights and dual variables can be computed."""

    @abstractmethod
    def compute_score_changes(self, step: Floats) -> Floats:
        """Return the change from `step` of the margins (binary) or of the scores (multiclass)."""

    @abstractmethod
    def compute_min_hessian_weights(self, point: Point, step: Floats, score_changes: Floats | None) -> Floats:
        """Return the elementwise minimum of the Hessian weights at `point` and at `point + step`.

        `score_changes` is `compute_score_changes(step)`, or None if the caller does not have it.
        """

    @abstractmethod
    def compute_score_curvatures(self, hessian_weights: Floats) -> Floats:
        """Return the diagonal of each row's Hessian in its scores, with shape (n_samples, n_scores)."""

    @abstractmethod
    def compute_row_curvatures(self, hessian_weights: Floats, score_changes: Floats | None = None) -> Floats:
        """Return each row's second derivative along `score_changes`, or without them the trace of its Hessian."""

    @abstractmethod
    def get_support_mask(self, duals: Array) -> Mask:
        """Return the mask of the rows whose dual variables contribute to the coefficients."""

    @abstractmethod
    def compute_dual_sum(self, duals: Array) -> Floats:
        """Return the `dual_sum` of `duality.py`. For a unit L2 penalty, it holds the implied coefficients."""

    @abstractmethod
    def compute_conjugate(self, duals: Array) -> float:
        """Return the loss's term of the dual objective."""

    @abstractmethod
    def shrink_duals(self, duals: Floats, factor: float) -> Floats:
        """Return the dual variables whose `dual_sum` is `factor` times that of `duals`, for `0 <= factor <= 1`."""

    @abstractmethod
    def rebalance_duals(self, get_duals: Callable[[Indices], Array], dual_sum: Floats) -> DualCorrection:
        """Like `restore_dual_feasibility`, for any dual variables. `get_duals(rows)` returns those of some rows."""

    def scale_weights(self, factor: float) -> Self:
        """Return the datafit whose `sample_weight` is multiplied by `factor`."""
        return self._replace(self.loss, self.sample_weight * factor, self.multipliers)

    def get_min_margin(self, row_state: Floats) -> float:
        return float(row_state.min())

    def scale_row_state(self, row_state: Floats, factor: float) -> Floats:
        return row_state * factor

    def damp_hessian_weights(self, hessian_weights: Floats, damping: float) -> Floats:
        return np.asarray((hessian_weights.T + damping * np.abs(self.sample_weight)).T.copy())

    def mask_unstable_hessian_weights(
        self, point: Point, step: Floats, hessian_weights: Floats, score_changes: Floats | None = None
    ) -> Floats:
        min_weights = self.compute_min_hessian_weights(point, step, score_changes)
        return np.where(min_weights >= MIN_CURVATURE_RATIO * hessian_weights, hessian_weights, 0.0)

    def restore_dual_feasibility(self, point: Point, dual_sum: Floats) -> DualCorrection:
        def get_duals(rows: Indices) -> Any:
            return self.take_rows(rows).compute_duals(take_point_rows(point, rows))

        return self.rebalance_duals(get_duals, dual_sum)

    def smooth_hinge(self, smoothing: float, multipliers: Array | None = None) -> Self:
        if multipliers is not None:
            multipliers = np.asarray(multipliers, np.float64)
        return self._replace(Loss(smoothing=smoothing), self.sample_weight, multipliers)

    def screen_rows(self, row_state: Floats, max_margin: float) -> Self:
        if self.multipliers is None:
            return self
        rows = np.flatnonzero((row_state < max_margin) | self.get_support_mask(self.multipliers))
        min_rows = MIN_SCREENED_ROWS
        if not self.X.is_sparse:
            min_rows += MIN_SCREENED_ROWS_PER_DENSE_FEATURE * self.X.n_features
        if not min_rows <= len(rows) <= MAX_SCREENED_FRACTION * self.X.n_samples:
            return self
        screened = self.take_rows(rows)
        return screened if min(screened.class_weight_totals) > 0 else self

    def measure_margin_change(self, old_state: Floats, new_state: Floats, radius: float) -> float:
        changes = (new_state - old_state)[np.abs(1 - new_state) < radius]
        return math.sqrt(changes @ changes / len(changes)) if len(changes) else math.inf

    def count_column_entries(self) -> Array:
        return count_column_entries(self.X)

    def map_reduce(self, task: Callable[..., Any], *args: Any, stride: int = 1) -> Any:
        return task(self, *args)


def count_column_entries(X: DesignMatrix) -> Array:
    """Return the result of `Datafit.count_column_entries` for a matrix."""
    sums, _ = X.map_reduce(l1_descent.count_entries, 2 * X.n_features, dtype=np.int64)
    return sums.reshape(-1, 2)


def take_point_rows(point: Point, rows: Indices) -> Point:
    """Return the point of `datafit.take_rows(rows)` that has the same coefficients."""
    return Point(point.coef, None if point.row_state is None else point.row_state[rows])
