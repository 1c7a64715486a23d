"""Sums of Hessian terms over in-memory rows, optionally sampled by leverage (Xu et al. 2016, sub-sampled Newton)."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from fastlin._data.matrix import DesignMatrix
from fastlin._kernels.batch import hessian, multiclass_primal, primal
from fastlin._kernels.matrix import storage
from fastlin._optimize.datafits.base import Point
from fastlin._optimize.datafits.dual_point import InMemoryDualPoint, create_in_memory_dual_point
from fastlin._optimize.datafits.in_memory import InMemoryDatafit, take_point_rows
from fastlin._optimize.hessians.base import UnstableCurvature
from fastlin._utils.arrays import Array, Codes, Floats, Indices

MIN_SUBSAMPLING_RATIO = 1.6  # rows are sampled only if there are this many times more than requested
MAX_CLASS_BLOCK_WORKERS = 4  # each worker needs its own copy of the Hessian
CLASS_BLOCK_BATCH_SIZE = 512  # rows for each matrix product

# Adding a row to an explicit Hessian takes a linear time to standardise it, and a quadratic time for its outer product.
GRAM_NS_PER_COEFFICIENT = 0.6
GRAM_ENTRIES_PER_NS = 140
MULTICLASS_GRAM_COST_FACTOR = 2.5


def estimate_gram_row_ns(n_features: int, n_scores: int) -> float:
    """Return the time to add one row to an explicit Hessian."""
    size = n_features * n_scores
    row_ns = size * (GRAM_NS_PER_COEFFICIENT + size / GRAM_ENTRIES_PER_NS)
    return row_ns if n_scores == 1 else row_ns * MULTICLASS_GRAM_COST_FACTOR


def compute_binary_hessian_product(X: DesignMatrix, hessian_weights: Floats, vector: Floats) -> Floats:
    """Return `[X, 1]' diag(hessian_weights) [X, 1] vector`."""
    return X.map_reduce(primal.accumulate_hessian_product, len(vector), hessian_weights, vector)[0]


def compute_multiclass_hessian_product(
    X: DesignMatrix, labels: Codes, hessian_weights: Floats, vector: Floats
) -> Floats:
    """Return the product of a `MulticlassDatafit`'s Hessian and a vector with the layout of `coef`."""
    estimated_ns = X.estimate_multiclass_pass_ns(hessian_weights.shape[1])
    kernel = multiclass_primal.accumulate_hessian_product
    return X.map_reduce(kernel, len(vector), hessian_weights, labels, vector, estimated_ns=estimated_ns)[0]


class RowSample:
    """The rows of an in-memory datafit that contribute to a Hessian.

    Parameters
    ----------
    datafit : InMemoryDatafit
    indices : ndarray of shape (n_rows,) or None
        The selected rows. None selects all.
    hessian_weights : ndarray of shape (n_rows,) or (n_rows, n_scores)
        Those of the selected rows.
    row_weights : ndarray of shape (n_rows,)
        The trace of each selected row's Hessian in its scores, divided by the row's sampling probability.
    is_subsampled : bool
        Whether rows with non-zero Hessian weights were left out.
    """

    def __init__(
        self,
        datafit: InMemoryDatafit,
        indices: Indices | None,
        hessian_weights: Floats,
        row_weights: Floats,
        is_subsampled: bool = False,
    ) -> None:
        self._datafit = datafit
        self._indices = indices
        self.hessian_weights = hessian_weights
        self.row_weights = row_weights
        self.is_subsampled = is_subsampled
        self.X = datafit.X if indices is None else datafit.X.take_rows(indices)
        self.n_rows = self.X.n_samples

    def matvec(self, vector: Floats) -> Floats:
        """Return the product of the loss's Hessian and `vector`. The rows must not be subsampled."""
        assert len(self.hessian_weights) == self.n_rows, "The Hessian weights exceed the memory budget."
        if self.hessian_weights.ndim == 1:
            return compute_binary_hessian_product(self.X, self.hessian_weights, vector)
        labels = self._datafit.labels if self._indices is None else self._datafit.labels[self._indices]
        return compute_multiclass_hessian_product(self.X, labels, self.hessian_weights, vector)

    def compute_gram(self, total_weight: float, center: Floats, scale: Floats, dtype: type) -> Array:
        """Return one triangle of `Z' diag(row_weights / total_weight) Z`, where `Z = (X - center) * scale`.

        The result is flat, with `n_features + 1` rows. The last row is workspace for the factorisation.
        """
        n_features = self.X.n_features
        estimated_ns = 1 + self.n_rows * estimate_gram_row_ns(n_features, 1)
        output_size = n_features * (n_features + 1)
        kernel = hessian.accumulate_gram
        weights = self.row_weights
        return self.X.map_reduce(
            kernel, output_size, weights, total_weight, center, None, scale, estimated_ns=estimated_ns, dtype=dtype
        )[0]

    def compute_class_blocks(self, total_weight: float, center: Floats, scale: Floats, fit_intercept: bool) -> Floats:
        """Return the multiclass loss's Hessian for `[(X - center) * scale, 1]`, divided by `total_weight`.

        The result has shape (n_features + 1, n_scores, n_features + 1, n_scores).
        """
        n_columns = self.X.n_features + 1
        n_scores = self.hessian_weights.shape[1]
        importance_weights = self.row_weights / (self._datafit.compute_row_curvatures(self.hessian_weights) + 1e-300)
        row_factors = np.sqrt(importance_weights / total_weight / (self.hessian_weights.sum(axis=1) + 1e-300))
        score_factors = self.hessian_weights * row_factors[:, None]

        estimated_ns = self.n_rows * estimate_gram_row_ns(n_columns, n_scores)
        n_workers = min(self.X.executor.choose_worker_count(estimated_ns), MAX_CLASS_BLOCK_WORKERS)
        worker_sums = np.zeros((n_workers, n_columns * n_scores, n_columns * n_scores))

        def accumulate(worker_index: int, start: int, stop: int) -> None:
            for batch_start in range(start, stop, CLASS_BLOCK_BATCH_SIZE):
                rows = np.arange(batch_start, min(batch_start + CLASS_BLOCK_BATCH_SIZE, stop))
                design = np.empty((len(rows), n_columns))
                design[:, :-1] = storage.standardize(self.X.storage.take_rows(rows), center, scale)
                design[:, -1] = float(fit_intercept)
                kronecker_rows = (design[:, :, None] * score_factors[rows, None, :]).reshape(len(rows), -1)
                worker_sums[worker_index] -= kronecker_rows.T @ kronecker_rows

        self.X.executor.parallel_for(accumulate, self.n_rows, estimated_ns, n_workers)
        blocks = worker_sums.sum(axis=0).reshape(n_columns, n_scores, n_columns, n_scores)
        # A class's diagonal block is minus the sum of its other blocks. Unlike the direct formula, this cannot cancel.
        diagonal_blocks = np.einsum("ikjk->ikj", blocks)  # a view
        diagonal_blocks[:] = 0
        diagonal_blocks[:] = -blocks.sum(axis=3)
        return np.asarray(blocks)

    def iter_root_blocks(
        self, total_weight: float, center: Floats, scale: Floats, fit_intercept: bool
    ) -> Iterator[Floats]:
        """Yield blocks of rows of a matrix A such that `A' A` is `compute_gram` or `compute_class_blocks`."""
        for start in range(0, self.n_rows, CLASS_BLOCK_BATCH_SIZE):
            rows = np.arange(start, min(start + CLASS_BLOCK_BATCH_SIZE, self.n_rows))
            design = storage.standardize(self.X.storage.take_rows(rows), center, scale)
            row_weights = self.row_weights[rows] / total_weight
            if self.hessian_weights.ndim == 1:
                yield design * np.sqrt(row_weights)[:, None]
                continue
            # With p = h / sum(h), a row's Hessian in its scores is the sum over k of h_k (e_k - p) (e_k - p)'.
            design = np.column_stack([design, np.full(len(rows), float(fit_intercept))])
            weights = self.hessian_weights[rows]
            fractions = weights / (weights.sum(axis=1, keepdims=True) + 1e-300)
            importance_weights = row_weights / (self._datafit.compute_row_curvatures(weights) + 1e-300)
            for class_weights, unit_vector in zip(weights.T, np.eye(weights.shape[1]), strict=True):
                score_factors = np.sqrt(class_weights * importance_weights)[:, None] * (unit_vector - fractions)
                yield (design[:, :, None] * score_factors[:, None, :]).reshape(len(rows), -1)

    def _take_rows(self, point: Point) -> tuple[InMemoryDatafit, Point]:
        """Return the datafit of the selected rows, and its point with the coefficients of `point`."""
        if self._indices is None:
            return self._datafit, point
        return self._datafit.take_rows(self._indices), take_point_rows(point, self._indices)

    def create_dual_point(self, point: Point) -> InMemoryDualPoint | None:
        """See `HessianRows`."""
        if self.n_rows == 0:
            return None
        datafit, point = self._take_rows(point)
        hessian_weights = self.row_weights
        if self.hessian_weights.ndim > 1:
            hessian_weights = self.hessian_weights
            if self.is_subsampled:
                importance_weights = self.row_weights / (datafit.compute_row_curvatures(hessian_weights) + 1e-300)
                hessian_weights = hessian_weights * importance_weights[:, None]
        return create_in_memory_dual_point(datafit, point, hessian_weights)

    def measure_unstable_curvature(
        self, point: Point, step: Floats, center: Floats, scale: Floats
    ) -> UnstableCurvature | None:
        """See `HessianRows`."""
        datafit, point = self._take_rows(point)
        score_changes = datafit.compute_score_changes(step)
        stable_weights = datafit.mask_unstable_hessian_weights(point, step, self.hessian_weights, score_changes)
        curvatures = datafit.compute_row_curvatures(self.hessian_weights)
        unstable_curvatures = curvatures - datafit.compute_row_curvatures(stable_weights)
        unstable_rows = (unstable_curvatures > 0).nonzero()[0]
        if len(unstable_rows) == 0:
            return None

        X = datafit.X.take_rows(unstable_rows)
        unstable_curvatures = unstable_curvatures[unstable_rows]
        importance_weights = self.row_weights[unstable_rows] / curvatures[unstable_rows]
        along_step = datafit.compute_row_curvatures(self.hessian_weights, score_changes)
        stable_along_step = datafit.compute_row_curvatures(stable_weights, score_changes)
        quadratic_form = float(importance_weights @ (along_step - stable_along_step)[unstable_rows])
        weight = float(importance_weights @ unstable_curvatures)
        mean, squares = X.compute_column_moments(importance_weights * unstable_curvatures, center)
        column_fractions = (squares + weight * (mean - center) ** 2) * scale**2
        max_leverage = (unstable_curvatures * X.compute_squared_distances(center, scale)).max()
        return UnstableCurvature(
            quadratic_form, weight, column_fractions, float(max_leverage * max(1, datafit.n_scores / 2))
        )


def draw_row_sample(
    datafit: InMemoryDatafit,
    hessian_weights: Floats,
    size: float = math.inf,
    get_leverage_scores: Callable[[], Floats] | None = None,
) -> RowSample:
    """Select the rows with non-zero Hessian weights, or about `size` of them if there are many more.

    A row's sampling probability is proportional to its curvature times its entry of `get_leverage_scores()`.
    """
    n_samples = len(hessian_weights)
    row_weights = hessian_weights if hessian_weights.ndim == 1 else datafit.compute_row_curvatures(hessian_weights)
    n_nonzero = n_samples if datafit.loss.logistic else np.count_nonzero(row_weights)
    if get_leverage_scores is not None and n_nonzero > MIN_SUBSAMPLING_RATIO * size and row_weights.any():
        indices, row_weights = hessian.sample_rows(row_weights, get_leverage_scores(), size)
        return RowSample(datafit, indices, hessian_weights[indices], row_weights, is_subsampled=True)
    if n_nonzero < n_samples:
        indices = (row_weights > 0).nonzero()[0]
        return RowSample(datafit, indices, hessian_weights[indices], row_weights[indices])
    return RowSample(datafit, None, hessian_weights, row_weights)
