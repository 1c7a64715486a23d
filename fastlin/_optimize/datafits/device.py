"""The common part of the datafits whose matrix is on a device.

Coefficients and gradients are NumPy arrays, so the solvers are those of the CPU. A pass copies the coefficients to the
device, queues the kernels of all chunks, and waits once, for the loss and the gradient.
"""

from __future__ import annotations

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from fastlin._data.device.backend import DeviceArray, on_device
from fastlin._data.device.matrix import DeviceMatrix
from fastlin._kernels.batch.losses import Loss
from fastlin._optimize.convergence import Solution
from fastlin._optimize.datafits import intercepts
from fastlin._optimize.datafits.base import Datafit, Evaluation, Point
from fastlin._optimize.hessians.device import DeviceCholeskyBuilder, DeviceHessian
from fastlin._optimize.penalty import Penalty
from fastlin._utils.arrays import Array, Codes, Floats

# The time of a pass on a data-centre GPU. It only has to rank the alternatives of a solver.
PASS_OVERHEAD_NS = 5e5
NS_PER_VALUE = 3e-3
NS_PER_MULTIPLICATION = 3e-5

ScoreFunction = Callable[[slice, DeviceArray, DeviceArray], Sequence[DeviceArray]]  # of (rows, chunk, scores)


class DeviceRows(NamedTuple):
    """The rows of a problem. The weight of a row's loss is `weight_scale * relative_weights`.

    The scale stays on the host, because C may be outside the range of float32.
    """

    X: DeviceMatrix
    labels: DeviceArray  # int64, of shape (n_samples, 1)
    relative_weights: DeviceArray  # float64, of shape (n_samples, 1), at most 1; None if all are 1
    weight_scale: float

    @classmethod
    def from_host(cls, X: DeviceMatrix, labels: Codes, loss_weights: Floats) -> DeviceRows:
        backend = X.backend
        weight_scale = float(loss_weights.max())
        with backend.activate():
            relative_weights = None
            if loss_weights.min() < weight_scale:
                relative_weights = backend.from_host(loss_weights[:, None] / weight_scale)
            return cls(X, backend.from_host(labels[:, None], backend.xp.int64), relative_weights, weight_scale)

    def take(self, row_indices: DeviceArray) -> DeviceRows:
        take_rows = self.X.backend.take_rows
        weights = None if self.relative_weights is None else take_rows(self.relative_weights, row_indices)
        X = self.X.take_device_rows(row_indices)
        return DeviceRows(X, take_rows(self.labels, row_indices), weights, self.weight_scale)


class DeviceHessianWeights(NamedTuple):
    """The point at which Hessian weights are computed when they are needed, since they are too large to store."""

    coef: Floats
    damping: float = 0.0


class DeviceDatafit(Datafit):
    """A loss that is summed over the chunks of a `DeviceMatrix`. It requires a non-zero penalty.

    The row state is the coefficient vector. Methods that take `rows` and `scores` process one chunk, whose scores have
    shape (n_rows, n_scores), and may overwrite them.

    Parameters
    ----------
    rows : DeviceRows
    loss : Loss
    n_scores : int
    class_weight_totals : tuple of float
        See `Datafit`.
    """

    X: DeviceMatrix
    requires_duality_gap = True
    n_partitions = 0  # no rows are available as an `InMemoryDatafit`
    n_score_arrays: int  # the number of arrays with the shape of a chunk's scores that a pass has at one time

    def __init__(self, rows: DeviceRows, loss: Loss, n_scores: int, class_weight_totals: tuple[float, ...]) -> None:
        self.rows = rows
        self.X = rows.X
        self.backend = rows.X.backend
        self.loss = loss
        self.n_scores = n_scores
        self.class_weight_totals = class_weight_totals
        self.multipliers = None
        self.dtype = self.backend.xp.float64  # of `evaluate`
        self.n_hessians = 0  # the number of calls of `build_matrix_free_hessian`
        self.pass_ns = PASS_OVERHEAD_NS + self.X.nnz * (NS_PER_VALUE + NS_PER_MULTIPLICATION * n_scores)

    # The loss of one chunk

    @abstractmethod
    def compute_losses(self, rows: slice, scores: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        """Return the unweighted losses, with one row for each sample, and their derivatives in the scores."""

    @abstractmethod
    def compute_curvatures(self, rows: slice, scores: DeviceArray) -> DeviceArray:
        """Return the second derivative of each unweighted loss in each score."""

    @abstractmethod
    def multiply_score_hessians(self, rows: slice, scores: DeviceArray, changes: DeviceArray) -> DeviceArray:
        """Return the product of each unweighted loss's Hessian in the scores and the row of `changes`."""

    @abstractmethod
    def compute_margins(self, rows: slice, scores: DeviceArray) -> DeviceArray: ...

    def apply_weights(self, rows: slice, values: DeviceArray) -> DeviceArray:
        """Multiply `values`, which has one row for each sample of a chunk, by the relative weights, in place."""
        if self.rows.relative_weights is not None:
            values *= self.backend.xp.astype(self.rows.relative_weights[rows, :], values.dtype, copy=False)
        return values

    # Passes

    def build_score_function(self, coef: Floats, dtype: Any) -> Callable[[DeviceArray], DeviceArray]:
        """Copy the flat vector `coef` to the device, and return the function from a chunk to its scores."""
        return self.backend.build_affine_map(self.backend.from_host(coef.reshape(-1, self.n_scores)), dtype)

    def sum_over_scores(
        self, function: ScoreFunction, coef: Floats, dtype: Any, extra_values_per_row: int = 0
    ) -> list[DeviceArray]:
        """Like `DeviceMatrix.sum_chunks`, for a function that also takes the chunk's scores at `coef`."""
        compute_scores = self.build_score_function(coef, dtype)
        values_per_row = self.n_score_arrays * self.n_scores + extra_values_per_row
        with self.backend.use_fast_products(self.n_scores):
            return self.X.sum_chunks(
                lambda rows, chunk: function(rows, chunk, compute_scores(chunk)), dtype, values_per_row
            )

    def map_scores(self, function: Callable[[slice, DeviceArray], DeviceArray], coef: Floats) -> DeviceArray:
        """Return the concatenation of `function(rows, scores)` over the chunks, for float64 scores at `coef`."""
        xp = self.backend.xp
        compute_scores = self.build_score_function(coef, xp.float64)
        row_slices = self.X.split_rows(xp.float64, self.n_score_arrays * self.n_scores)
        return xp.concat([function(rows, compute_scores(self.X.read_rows(rows, xp.float64))) for rows in row_slices])

    def sum_with_gradient(self, function: ScoreFunction, coef: Floats, dtype: Any) -> tuple[float, Floats]:
        """Return the weighted sum of some values, and of the rows of `[X, 1]` times some factors, as a flat vector.

        `function` returns a chunk's values, with one row for each sample, and its factors, shaped like its scores.
        """
        xp = self.backend.xp

        def sum_chunk(rows: slice, chunk: DeviceArray, scores: DeviceArray) -> list[DeviceArray]:
            values, factors = function(rows, chunk, scores)
            factors = self.apply_weights(rows, factors)
            value = xp.sum(self.apply_weights(rows, values), dtype=xp.float64)
            return [chunk.T @ factors, xp.sum(factors, axis=0), value]

        sums = self.sum_over_scores(sum_chunk, coef, dtype)
        packed = xp.concat([xp.reshape(term, (-1,)) for term in sums])
        packed *= self.rows.weight_scale
        result = self.backend.to_host(packed)
        return float(result[-1]), result[:-1]

    # The members of `Datafit`

    def create_low_precision_datafit(self) -> Self | None:
        if self.X.steering_dtype == self.dtype:
            return None
        datafit = copy.copy(self)
        datafit.dtype = self.X.steering_dtype
        return datafit

    @on_device
    def evaluate(self, coef: Floats) -> Evaluation:
        value, gradient = self.sum_with_gradient(
            lambda rows, _, scores: self.compute_losses(rows, scores), coef, self.dtype
        )
        return Evaluation(coef, coef, value, gradient)

    @on_device
    def compute_value(self, coef: Floats) -> tuple[float, Floats]:
        def sum_chunk(rows: slice, _: DeviceArray, scores: DeviceArray) -> list[DeviceArray]:
            return [self.backend.xp.sum(self.apply_weights(rows, self.compute_losses(rows, scores)[0]))]

        return self.rows.weight_scale * float(self.sum_over_scores(sum_chunk, coef, self.dtype)[0]), coef

    @on_device
    def multiply_hessian(self, coef: Floats, vector: Floats) -> Floats:
        """Return the product of the Hessian of the loss at `coef` and `vector`."""
        float64 = self.backend.xp.float64
        compute_changes = self.build_score_function(vector, float64)

        def multiply_chunk(rows: slice, chunk: DeviceArray, scores: DeviceArray) -> list[DeviceArray]:
            products = self.multiply_score_hessians(rows, scores, compute_changes(chunk))
            return [self.backend.xp.zeros_like(products[:, :1]), products]

        return self.sum_with_gradient(multiply_chunk, coef, float64)[1]

    @on_device
    def get_min_margin(self, row_state: Floats) -> float:
        return float(self.backend.xp.min(self.map_scores(self.compute_margins, row_state)))

    def scale_row_state(self, row_state: Floats, factor: float) -> Floats:
        return row_state * factor

    def refine_intercepts(self, solution: Solution, penalty: Penalty) -> Solution:
        scales = np.array(self.class_weight_totals if self.n_scores > 1 else [min(self.class_weight_totals)])
        return intercepts.refine_intercepts_by_secant(
            solution, self.evaluate, penalty, scales, intercepts.SECANT_RTOL, keeps_sum=self.is_shift_invariant
        )

    def compute_hessian_weights(self, point: Point) -> DeviceHessianWeights:
        return DeviceHessianWeights(point.coef)

    def damp_hessian_weights(self, hessian_weights: DeviceHessianWeights, damping: float) -> DeviceHessianWeights:
        return hessian_weights._replace(damping=damping)

    def create_cholesky_builder(self, penalty: Penalty, fit_intercept: bool) -> DeviceCholeskyBuilder:
        return DeviceCholeskyBuilder(self, penalty, fit_intercept, self.n_scores)

    def build_matrix_free_hessian(
        self, penalty: Penalty, fit_intercept: bool, point: Point, hessian_weights: DeviceHessianWeights | None = None
    ) -> DeviceHessian:
        self.n_hessians += 1
        with self.backend.activate():
            return DeviceHessian(self, penalty, fit_intercept, point.coef)

    def screen_rows(self, row_state: Floats, max_margin: float) -> Self:
        return self

    def measure_margin_change(self, old_state: Floats, new_state: Floats, radius: float) -> float:
        return math.inf

    @on_device
    def count_column_entries(self) -> Array:
        xp = self.backend.xp

        def count_chunk(_: slice, chunk: DeviceArray) -> list[DeviceArray]:
            is_zero = xp.astype(chunk == 0, xp.float64)
            exponents = xp.floor(xp.log2(xp.abs(chunk) + is_zero))
            return [chunk.shape[0] - xp.sum(is_zero, axis=0), xp.sum(exponents, axis=0)]

        sums = self.X.sum_chunks(count_chunk, xp.float64, 3 * self.X.n_features)
        return self.backend.to_host(xp.stack(sums, axis=1)).astype(np.int64)

    def map_reduce(self, task: Callable[..., Any], *args: Any, stride: int = 1) -> None:
        return None  # the result for no partitions

    def mask_unstable_hessian_weights(self, point: Point, step: Floats, hessian_weights: Any) -> NoReturn:
        raise AssertionError("The Newton decrement is not verified for a datafit with requires_duality_gap.")
