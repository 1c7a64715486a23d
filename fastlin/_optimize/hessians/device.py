"""The Hessians of a `DeviceDatafit`.

The preconditioner approximates the diagonal block of each score, `H_k = sum_i h_ik (x_i - c_k) (x_i - c_k)' + l2 * I`,
where h_ik is the second derivative of row i's weighted loss in score k, and c_k is the mean of the rows under h_ik.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from fastlin._data.device.backend import DeviceArray, on_device
from fastlin._optimize.datafits.base import Point
from fastlin._optimize.hessians.base import MIN_HINGE_CURVATURE, MIN_LOGISTIC_CURVATURE
from fastlin._optimize.hessians.cholesky import CholeskyBuilder, HessianSample
from fastlin._optimize.hessians.matrix_free import MIN_CLASS_FRACTION, LossHessian, MatrixFreeHessian
from fastlin._optimize.penalty import Penalty
from fastlin._utils.arrays import Array, Floats
from fastlin._utils.caching import cached_property

if TYPE_CHECKING:
    from fastlin._optimize.datafits.device import DeviceDatafit, DeviceHessianWeights

# Each score gets its own block if they all fit in the larger of these two sizes.
MIN_BLOCK_BUDGET_BYTES = 2**25
BLOCK_BUDGET_FRACTION = 0.15  # of the size of X
# More blocks than this cost more than an eigendecomposition, so they wait until whitening has failed to end the fit.
MAX_CHEAP_BLOCKS = 16
MAX_WHITENED_HESSIANS = 4
MAX_FACTORED_FEATURES = 4096  # with more features, the preconditioner is diagonal

# The number of rows that are drawn for each block.
BLOCK_ROWS_PER_FEATURE = 10
MIN_BLOCK_ROWS = 2048
MIN_TOTAL_BLOCK_ROWS = 2**15  # over all blocks
SAMPLING_RESOLUTION = 2**40  # the curvatures are summed as integers, whose cumulative sum is deterministic on a GPU
MIN_DIAGONAL_FRACTION = 0.5  # of the exact diagonal, for a rare feature that the sample misses

# On nearly separable data, few rows have curvature, but a long step gives it to others. This multiple of the covariance
# matrix of all rows is added to each block, which limits such steps.
COVARIANCE_FRACTION = 0.1

# These fractions of the diagonal are added to a block, so that rounding errors cannot make it indefinite.
FLOAT32_JITTER = 1e-4
FLOAT64_JITTER = 1e-11
MIN_FLOAT32_SMOOTHING = 0.1  # float32 margins do not resolve the quadratic part of a less smooth hinge
MIN_FLOAT32_CURVATURE = 1e-4  # of a row, on average; below it, most float32 probabilities round to 0 or 1


class ScoreMoments(NamedTuple):
    """The column moments under each score's curvatures h_ik, in relative weights."""

    totals: DeviceArray  # shape (n_scores,)
    means: DeviceArray  # shape (n_features, n_scores)
    squares: DeviceArray  # the same shape: the weighted sums of squared deviations from `means`


class DeviceHessianRows:
    """The `HessianRows` of a device datafit, which are all its rows."""

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows

    def measure_unstable_curvature(self, point: Point, step: Floats, center: Floats, scale: Floats) -> NoReturn:
        raise AssertionError("The Newton decrement is not verified for a datafit with requires_duality_gap.")

    def create_dual_point(self, point: Point) -> None:
        """Return None, since a device datafit is certified by the duality gap alone."""


class DeviceHessian(MatrixFreeHessian):
    """The Hessian at `coef`. Its preconditioner is built on first use, and is stored and applied on the device.

    With few scores, each block is estimated from its own sample of rows. With many, all blocks are multiples of the
    covariance matrix of X plus the penalty, so one eigendecomposition whitens them for every point and every C.
    """

    def __init__(self, datafit: DeviceDatafit, penalty: Penalty, fit_intercept: bool, coef: Floats) -> None:
        self.backend = backend = datafit.backend
        xp = backend.xp
        self._datafit = datafit
        self._coef = coef
        loss = datafit.loss
        is_nearly_kinked = not loss.logistic and loss.smoothing < MIN_FLOAT32_SMOOTHING
        self._dtype = xp.float64 if is_nearly_kinked else datafit.X.steering_dtype

        totals, means, squares = self._compute_moments()
        host_totals = backend.to_host(totals)
        weight_scale = datafit.rows.weight_scale
        min_float32_total = MIN_FLOAT32_CURVATURE * datafit.total_weight / weight_scale
        if self._dtype == xp.float32 and host_totals.sum() < min_float32_total:
            self._dtype = xp.float64
            totals, means, squares = self._compute_moments()
            host_totals = backend.to_host(totals)
        mean = means @ totals / xp.sum(totals)
        pooled_squares = xp.sum(squares + totals * (means - mean[:, None]) ** 2, axis=1)
        host_mean, host_squares = backend.to_host(xp.stack([mean, pooled_squares]))
        loss_hessian = LossHessian(
            DeviceHessianRows(datafit.X.n_samples),
            partial(datafit.multiply_hessian, coef),
            weight_scale * host_totals.sum(),
            host_mean,
            weight_scale * host_squares,
        )
        super().__init__(datafit, penalty, fit_intercept, loss_hessian)
        self.class_fractions = np.maximum(host_totals / host_totals.sum(), MIN_CLASS_FRACTION / datafit.n_scores)

        if not fit_intercept:
            squares = squares + totals * means**2
            means = xp.zeros_like(means)
        self._moments = ScoreMoments(totals, means, squares)
        l2 = np.broadcast_to(penalty.get_hessian_diagonal(), (datafit.X.n_features,))
        self._l2 = backend.from_host(l2[:, None] / weight_scale)

    @on_device
    def precondition(self, vector: Floats) -> Floats:
        xp = self.backend.xp
        totals, means, _ = self._moments
        by_feature = self.backend.from_host(vector.reshape(-1, self._n_scores))
        intercept_entries = by_feature[-1:, :]
        weight_steps = self._solve_blocks(by_feature[:-1, :] - means * intercept_entries)
        intercept_steps = intercept_entries / totals - xp.sum(means * weight_steps, axis=0, keepdims=True)
        result = xp.concat([weight_steps, intercept_steps])
        if self._datafit.is_shift_invariant:
            result -= xp.mean(result, axis=1, keepdims=True)
        result /= self._datafit.rows.weight_scale
        return self.backend.to_host(xp.reshape(result, (-1,)))

    def _compute_curvatures(self, rows: slice, scores: DeviceArray) -> DeviceArray:
        return self._datafit.apply_weights(rows, self._datafit.compute_curvatures(rows, scores))

    def _compute_moments(self) -> ScoreMoments:
        datafit = self._datafit
        xp = self.backend.xp
        origin = self.backend.from_host(datafit.X.typical_row, self._dtype)

        def sum_chunk(rows: slice, chunk: DeviceArray, scores: DeviceArray) -> list[DeviceArray]:
            curvatures = self._compute_curvatures(rows, scores)
            deviations = chunk - origin
            sums = deviations.T @ curvatures
            deviations *= deviations
            return [xp.sum(curvatures, axis=0), sums, deviations.T @ curvatures]

        totals, sums, squares = datafit.sum_over_scores(sum_chunk, self._coef, self._dtype, datafit.X.n_features)
        loss = datafit.loss
        min_curvature = MIN_LOGISTIC_CURVATURE if loss.logistic else MIN_HINGE_CURVATURE / loss.smoothing
        totals = self.backend.clip(totals, min_curvature * datafit.total_weight / datafit.rows.weight_scale)
        offsets = sums / totals
        means = xp.astype(origin, xp.float64)[:, None] + offsets
        return ScoreMoments(totals, means, self.backend.clip(squares - sums * offsets, 0.0))

    @cached_property
    def _solve_blocks(self) -> Callable[[DeviceArray], DeviceArray]:
        """The function that multiplies column k of an (n_features, n_scores) array by an approximate `inv(H_k)`."""
        X = self._datafit.X
        if X.n_features > MAX_FACTORED_FEATURES:
            diagonal = self._moments.squares + self._l2
            return lambda columns: columns / diagonal
        blocks_nbytes = self._n_scores * X.n_features**2 * self.backend.xp.finfo(self._dtype).bits // 8
        blocks_fit = blocks_nbytes <= max(MIN_BLOCK_BUDGET_BYTES, BLOCK_BUDGET_FRACTION * X.base_nbytes)
        is_slow_fit = self._datafit.n_hessians > MAX_WHITENED_HESSIANS
        if self._n_scores == 1 or (blocks_fit and (is_slow_fit or self._n_scores <= MAX_CHEAP_BLOCKS)):
            return self._build_block_solver()
        return self._build_whitening_solver()

    def _build_whitening_solver(self) -> Callable[[DeviceArray], DeviceArray]:
        xp = self.backend.xp
        eigenvalues, eigenvectors = self._datafit.X.get_eigensystem(self.fit_intercept)
        diagonal = eigenvalues[:, None] * self._moments.totals + xp.mean(self._l2)
        return lambda columns: eigenvectors @ (eigenvectors.T @ columns / diagonal)

    def _build_block_solver(self) -> Callable[[DeviceArray], DeviceArray]:
        backend = self.backend
        xp = backend.xp
        dtype = self._dtype
        matrices, scales = self._build_blocks()
        matrices = backend.compute_cholesky(matrices)  # frees the blocks, so that at most two stacks are allocated
        inverse_factors = backend.invert_lower_triangular(matrices)

        def solve_blocks(columns: DeviceArray) -> DeviceArray:
            scaled = columns.T[:, :, None] * scales
            norm = xp.max(xp.abs(scaled)) + 1e-300  # keeps the values within the range of float32
            with backend.use_fast_products(1):
                solved = xp.matrix_transpose(inverse_factors) @ (
                    inverse_factors @ xp.astype(scaled / norm, dtype, copy=False)
                )
            return (xp.astype(solved, xp.float64, copy=False) * (scales * norm))[:, :, 0].T

        return solve_blocks

    def _build_blocks(self) -> tuple[DeviceArray, DeviceArray]:
        """Return the stack of `diag(scale_k) @ H_k @ diag(scale_k)`, whose diagonals are 1, and the scales.

        The scales have shape (n_scores, n_features, 1).
        """
        xp = self.backend.xp
        X = self._datafit.X
        dtype = self._dtype
        totals, means, squares = self._moments
        row_indices = self._sample_rows()

        def compute_sample_gram(score_index: int) -> DeviceArray:
            sample = X.take_device_rows(row_indices[score_index, :])
            return xp.astype(sample.compute_gram(means[:, score_index], dtype), dtype, copy=False)

        # Until the end, each block is divided by its total curvature.
        blocks = xp.stack([compute_sample_gram(score_index) for score_index in range(self._n_scores)])
        blocks /= row_indices.shape[1]
        blocks += xp.astype(COVARIANCE_FRACTION * X.get_covariance(self.fit_intercept), dtype, copy=False)
        jitter = FLOAT32_JITTER if X.steering_dtype == xp.float32 else FLOAT64_JITTER
        diagonals = (1 + jitter) * xp.astype(xp.linalg.diagonal(blocks), xp.float64)
        diagonals = xp.maximum(diagonals, MIN_DIAGONAL_FRACTION * (squares / totals).T) + (self._l2 / totals).T
        scales = diagonals[:, :, None] ** -0.5
        rounded_scales = xp.astype(scales, dtype, copy=False)
        identity = xp.eye(X.n_features, dtype=dtype, device=self.backend.device)
        blocks *= rounded_scales
        blocks *= xp.matrix_transpose(rounded_scales)
        blocks *= 1 - identity
        blocks += identity
        return blocks, scales / xp.sqrt(totals)[:, None, None]

    def _sample_rows(self) -> DeviceArray:
        """Draw rows for each score by systematic sampling, with probabilities proportional to their curvatures.

        Returns the row indices, of shape (n_scores, sample_size).
        """
        datafit = self._datafit
        backend = self.backend
        xp = backend.xp
        n_scores = self._n_scores
        sample_size = max(
            BLOCK_ROWS_PER_FEATURE * datafit.X.n_features, MIN_BLOCK_ROWS, MIN_TOTAL_BLOCK_ROWS // n_scores
        )
        positions = ((np.arange(sample_size) + 0.5) * (SAMPLING_RESOLUTION / sample_size)).astype(np.int64)
        # For each draw, the mass that remains to be passed over before its row.
        remaining = xp.broadcast_to(backend.from_host(positions), (n_scores, sample_size))
        factors = SAMPLING_RESOLUTION / self._moments.totals[:, None]

        def count_preceding_rows(rows: slice, _: DeviceArray, scores: DeviceArray) -> list[DeviceArray]:
            nonlocal remaining
            n_rows = scores.shape[0]
            masses = xp.astype(xp.astype(self._compute_curvatures(rows, scores).T, xp.float64) * factors, xp.int64)
            # The scores' cumulative sums are concatenated, so that one search handles all of them.
            cumulative = xp.cumulative_sum(xp.reshape(masses, (-1,)))
            chunk_masses = xp.sum(masses, axis=1, keepdims=True)
            preceding_masses = xp.reshape(cumulative, (n_scores, n_rows))[:, -1:] - chunk_masses
            indices = xp.searchsorted(cumulative, xp.reshape(remaining + preceding_masses, (-1,)), side="right")
            first_indices = n_rows * xp.arange(n_scores, device=backend.device)[:, None]
            remaining = remaining - chunk_masses
            counts = xp.astype(xp.reshape(indices, remaining.shape) - first_indices, xp.float64)
            return [backend.clip(counts, 0.0, float(n_rows))]

        (counts,) = datafit.sum_over_scores(count_preceding_rows, self._coef, self._dtype, 5 * n_scores)
        return xp.astype(backend.clip(counts, 0.0, datafit.X.n_samples - 1.0), xp.int64)


class DeviceCholeskyBuilder(CholeskyBuilder):
    """Builds the explicit Hessians of a binary problem. The device sums over all rows, and the host factors."""

    datafit: DeviceDatafit

    def draw_sample(self, hessian_weights: DeviceHessianWeights) -> HessianSample:
        datafit = self.datafit
        backend = datafit.backend
        xp = backend.xp

        def compute_row_weights(rows: slice, scores: DeviceArray) -> DeviceArray:
            return datafit.apply_weights(rows, datafit.compute_curvatures(rows, scores) + hessian_weights.damping)

        with backend.activate():
            row_weights = datafit.map_scores(compute_row_weights, hessian_weights.coef) * datafit.rows.weight_scale
            total_weight = float(xp.sum(row_weights))
            center = self.center
            if self.fit_intercept and total_weight > 0:
                (sums,) = datafit.X.sum_chunks(lambda rows, chunk: [chunk.T @ row_weights[rows, :]], xp.float64, 0)
                center = backend.to_host(sums)[:, 0] / total_weight
        return HessianSample(DeviceGramRows(datafit, row_weights), total_weight, center, build_ns=0.0)


class DeviceGramRows(DeviceHessianRows):
    """The `GramRows` of a binary problem on a device. `row_weights` has shape (n_samples, 1)."""

    is_subsampled = False

    def __init__(self, datafit: DeviceDatafit, row_weights: DeviceArray) -> None:
        super().__init__(datafit.X.n_samples)
        self.backend = datafit.backend
        self._X = datafit.X
        self._row_weights = row_weights

    @on_device
    def compute_gram(self, total_weight: float, center: Floats, scale: Floats, dtype: type) -> Array:
        backend = self.backend
        gram = self._X.compute_gram(backend.from_host(center), backend.xp.float64, self._row_weights / total_weight)
        device_scale = backend.from_host(scale)
        gram *= device_scale
        gram *= device_scale[:, None]
        return np.append(backend.to_host(gram), np.zeros_like(scale))  # the last row is a workspace

    def compute_class_blocks(self, total_weight: float, center: Floats, scale: Floats, fit_intercept: bool) -> NoReturn:
        raise AssertionError("solver='newton' is rejected for a softmax problem on a device.")
