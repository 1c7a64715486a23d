"""Explicit Hessians. They are factored by Cholesky, or under an L1 penalty passed to a coordinate descent solver."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from fastlin._kernels.batch import hessian
from fastlin._optimize.datafits.base import (
    Datafit,
    Evaluation,
    HessianWeights,
    center_across_classes,
    center_gradient,
)
from fastlin._optimize.hessians.base import HessianOperator, HessianRows
from fastlin._optimize.hessians.l1_quadratic import solve_l1_quadratic
from fastlin._optimize.hessians.row_sample import RowSample, draw_row_sample, estimate_gram_row_ns
from fastlin._optimize.penalty import Penalty, Strength
from fastlin._utils import linalg
from fastlin._utils.arrays import Array, Floats, find_min
from fastlin._utils.caching import cached_property

MAX_COEFFICIENTS = 20_000  # a float64 Hessian of this size takes 3.2 GB

# A sample has at least this many rows for each coefficient, and more while they take under 20% of a pass or 0.1 ms.
MIN_ROWS_PER_COEFFICIENT = 10
SAMPLE_NS_PASS_DIVISOR = 5
MIN_SAMPLE_NS = 1e5
SAMPLING_NS_PER_ROW = 4
CUBED_COEFFICIENTS_PER_NS = 200  # the speed of the factorisation

MIN_FLOAT32_FLOPS = 2e5  # float32 halves the time of a Gram matrix, which does not matter below this size

MIN_DIAGONAL = 1e-13  # relative to a standardised column
INITIAL_JITTER = 1e-14  # is added to the unit diagonal
JITTER_GROWTH = 30

# A Gram matrix squares the condition number of the rows. If a pivot of its factor is this small, rounding errors hide
# the curvature in some direction, and a small problem is factored again by a QR decomposition of the rows.
MIN_GRAM_PIVOT = 1e-6
MAX_QR_FLOPS = 4e8
QR_JITTER = 1e-22
MAX_COLLINEAR_PIVOT = 2e-10  # a smaller pivot of the QR factor is due to the jitter

# KeyboardInterrupt is handled between the panels of a factorisation.
MIN_PANEL_COLUMNS = 32
MAX_PANEL_COLUMNS = 128
MAX_PANEL_FLOPS = 4 * 10**9


def choose_sample_size(datafit: Datafit, n_scores: int) -> float:
    """Return the initial number of rows to sample for a Hessian in the coefficients of `n_scores` scores."""
    n_features = datafit.X.n_features
    budget_ns = max(datafit.pass_ns / n_scores / SAMPLE_NS_PASS_DIVISOR, MIN_SAMPLE_NS)
    min_size = MIN_ROWS_PER_COEFFICIENT * (n_features + 1) * n_scores
    return max(min_size, budget_ns / estimate_gram_row_ns(n_features, n_scores))


def estimate_cholesky_ns(datafit: Datafit, n_scores: int, n_rows: float | None = None) -> float:
    """Return the time to build and factor a Hessian from `n_rows` rows, by default `choose_sample_size`.

    The factorisation is serial, so it is multiplied by the number of workers to be comparable with `pass_ns`.
    """
    X = datafit.X
    if n_rows is None:
        n_rows = choose_sample_size(datafit, n_scores)
    gram_ns = min(n_rows, X.n_samples) * estimate_gram_row_ns(X.n_features, n_scores)
    return gram_ns + X.n_workers * (X.n_features * n_scores) ** 3 / CUBED_COEFFICIENTS_PER_NS


class GramRows(HessianRows, Protocol):
    """Rows from which an explicit Hessian can be summed. `RowSample` documents the members."""

    @property
    def is_subsampled(self) -> bool: ...

    def compute_gram(self, total_weight: float, center: Floats, scale: Floats, dtype: type) -> Array: ...

    def compute_class_blocks(
        self, total_weight: float, center: Floats, scale: Floats, fit_intercept: bool
    ) -> Floats: ...


class HessianSample(NamedTuple):
    rows: GramRows
    total_weight: float
    center: Floats
    build_ns: float  # the cost of building another Hessian like this one


class CholeskyBuilder:
    """Builds the explicit Hessians of one fit, and holds the state that they share.

    Parameters
    ----------
    datafit : Datafit
        It must be in memory, unless a subclass overrides `draw_sample`.
    penalty : Penalty
    fit_intercept : bool
    n_scores : int
        `datafit.n_scores` for the full Hessian, or 1 for the diagonal block of one score.

    Attributes
    ----------
    sample_size : float
        The number of rows to sample. Callers may change it between builds.
    dtype : type
        The precision of Gram matrices. It becomes float64 after a float32 factorisation has failed.
    center, scale : ndarray of shape (n_features,)
        The unweighted standardisation of the columns.
    """

    def __init__(self, datafit: Datafit, penalty: Penalty, fit_intercept: bool, n_scores: int) -> None:
        X = datafit.X
        if X.n_features * n_scores > MAX_COEFFICIENTS:
            raise ValueError(
                f"An explicit Hessian supports at most {MAX_COEFFICIENTS:,} coefficients;"
                f" got {X.n_features * n_scores:,}."
            )
        self.datafit = datafit
        self.penalty = penalty
        self.fit_intercept = fit_intercept
        self.n_scores = n_scores
        self.sample_size = choose_sample_size(datafit, n_scores)
        self.dtype: type = np.float32 if X.n_samples * X.n_features**2 > MIN_FLOAT32_FLOPS else np.float64
        # Without a penalty, QR would turn a gradient's rounding errors into long steps along collinear columns.
        self.allows_qr = not penalty.is_zero
        self.center, self.scale = X.compute_standardization(fit_intercept)

    def build(self, hessian_weights: HessianWeights) -> "CholeskyHessian":
        sample = self.draw_sample(hessian_weights)
        if self.n_scores == 1:
            return BinaryCholeskyHessian(self, sample)
        return MulticlassCholeskyHessian(self, sample)

    def build_exact(self, hessian_weights: HessianWeights) -> "CholeskyHessian":
        """Like `build`, from all rows and in float64."""
        sample_size = self.sample_size
        dtype = self.dtype
        self.sample_size = math.inf
        self.dtype = np.float64
        exact_hessian = self.build(hessian_weights)
        self.sample_size = sample_size
        self.dtype = dtype
        return exact_hessian

    def draw_sample(self, hessian_weights: HessianWeights) -> HessianSample:
        datafit = self.datafit.in_memory
        assert datafit is not None
        rows = draw_row_sample(
            datafit, hessian_weights, self.sample_size, lambda: datafit.X.get_leverage_scores(self.fit_intercept)
        )
        sums = rows.X.rmatvec_with_intercept(rows.row_weights)
        total_weight = sums.item(-1)
        center = sums[:-1] / total_weight if self.fit_intercept and total_weight > 0 else self.center
        sampling_ns = SAMPLING_NS_PER_ROW * len(hessian_weights)
        build_ns = estimate_cholesky_ns(datafit, self.n_scores, rows.n_rows) + sampling_ns
        return HessianSample(rows, total_weight, center, build_ns)


class CholeskyHessian(HessianOperator):
    """An explicit Hessian, stored as `_matrix = diag(_scale) @ H @ diag(_scale) / total_weight`, with a unit diagonal.

    Without an L1 penalty, `_matrix` holds the Cholesky factor instead. A scale of zero marks a constant column.
    """

    _matrix: Array
    _scale: Floats
    _root: Floats | None = None  # under an L1 penalty, the factor from `_refactor_by_qr`

    def __init__(self, builder: CholeskyBuilder, sample: HessianSample) -> None:
        super().__init__(builder.datafit, builder.penalty, builder.fit_intercept, sample.rows, sample.total_weight)
        self.center = sample.center
        self.build_ns = sample.build_ns
        self.is_subsampled = sample.rows.is_subsampled

    def _needs_qr(self, builder: CholeskyBuilder) -> bool:
        """Return whether the Gram matrix has lost a direction, and `_refactor_by_qr` is supported and affordable."""
        if self.penalty.has_l1:
            return self._can_use_qr(builder) and self._has_small_l1_pivot(builder.n_scores)
        size = len(self._scale)
        pivots = self._matrix[: size * size : size + 1]
        return find_min(pivots) < MIN_GRAM_PIVOT and self._can_use_qr(builder)

    def _can_use_qr(self, builder: CholeskyBuilder) -> bool:
        if not (builder.allows_qr and self._matrix.dtype == np.float64):
            return False
        flops = 2 * self.n_rows * builder.n_scores * len(self._scale) ** 2
        is_supported = isinstance(self.rows, RowSample) and builder.n_scores == builder.datafit.n_scores
        return is_supported and flops <= MAX_QR_FLOPS

    def _has_small_l1_pivot(self, n_scores: int) -> bool:
        """Factor a copy of `_matrix`, which is not factored under an L1 penalty, and test its pivots."""
        size = len(self._scale)
        matrix = self._matrix
        if n_scores > 1:  # the loss alone is singular along each column's common shift, so the first class is omitted
            indices = np.flatnonzero(np.arange(size) % n_scores)
            matrix = matrix[np.ix_(indices, indices)]
        factor, info = linalg.lapack.dpotrf(matrix)
        return bool(info != 0 or factor.diagonal().min() < MIN_GRAM_PIVOT)

    def _refactor_by_qr(self, builder: CholeskyBuilder, penalty_rows: Floats) -> None:
        """Recompute the factor of `_matrix` from the rows, which keeps twice as many digits of small curvatures.

        `penalty_rows' penalty_rows` is the part of `H / total_weight` that is not from the loss, for the columns that
        `builder` standardises.
        """
        assert isinstance(self.rows, RowSample)
        size = len(self._scale)
        column_scale = builder.scale
        if builder.n_scores > 1:
            column_scale = np.repeat(np.append(builder.scale, float(self.fit_intercept)), builder.n_scores)
        factors = self._scale / np.where(column_scale > 0, column_scale, np.inf)
        root = np.vstack([np.diag(np.where(factors > 0, math.sqrt(QR_JITTER), 1.0)), penalty_rows * factors])
        root = np.asarray(np.linalg.qr(root, mode="r"))
        for block in self.rows.iter_root_blocks(self.total_weight, self.center, builder.scale, self.fit_intercept):
            root = np.asarray(np.linalg.qr(np.vstack([root, block * factors]), mode="r"))
        pivots = np.abs(root.diagonal())
        if not ((pivots > MAX_COLLINEAR_PIVOT) & (pivots < MIN_GRAM_PIVOT)).any():
            builder.allows_qr = False  # the small pivots are from exactly collinear columns
        elif self.penalty.has_l1:
            self._root = root
        else:
            self._matrix[: size * size] = root.ravel()


class BinaryCholeskyHessian(CholeskyHessian):
    """The Hessian for one score. The columns are centred, so the intercept needs no row in the matrix."""

    def __init__(self, builder: CholeskyBuilder, sample: HessianSample) -> None:
        super().__init__(builder, sample)
        n_features = len(self.center)
        l2_diagonal = self.penalty.get_hessian_diagonal() / self.total_weight

        def compute_gram(force_float64: bool) -> Array:
            if force_float64:
                builder.dtype = np.float64
            return sample.rows.compute_gram(self.total_weight, self.center, builder.scale, builder.dtype)

        if self.penalty.has_l1:
            triangle = compute_gram(force_float64=True)[:-n_features].reshape(n_features, n_features)
            self._matrix, self._scale = _equilibrate(hessian.symmetrize(triangle), builder.scale, l2_diagonal)
        else:
            self._matrix, self._scale = _factor(compute_gram, builder.scale, l2_diagonal)
        if self._needs_qr(builder):
            self._refactor_by_qr(builder, np.diag(np.sqrt(l2_diagonal) * builder.scale))

    @cached_property
    def diagonal(self) -> Floats:  # type: ignore[override]
        return np.asarray(self.total_weight / np.where(self._scale > 0, self._scale, np.inf) ** 2)

    def solve(self, vector: Floats) -> Floats:
        center = self.center if self.fit_intercept else None
        return hessian.solve_centered(self._matrix, self._scale, center, self.total_weight, vector)

    def compute_newton_step(self, point: Evaluation, inexact: bool = False) -> Floats:
        if not self.penalty.has_l1:
            return self.solve(-point.gradient)
        intercept_gradient = point.gradient[-1]
        gradient = (point.gradient[:-1] - self.center * intercept_gradient) / self.total_weight
        l1_strengths = self.penalty.expand_l1(len(gradient), 1)[:-1] / self.total_weight
        step = solve_l1_quadratic(
            self._matrix, self._scale, gradient, point.coef[:-1], l1_strengths, inexact, self._root
        )
        return np.append(step, -intercept_gradient / self.total_weight - self.center @ step)


class MulticlassCholeskyHessian(CholeskyHessian):
    """The Hessian in all coefficients and intercepts of a multiclass model."""

    def __init__(self, builder: CholeskyBuilder, sample: HessianSample) -> None:
        super().__init__(builder, sample)
        self._n_scores = n_scores = builder.n_scores
        blocks = sample.rows.compute_class_blocks(self.total_weight, self.center, builder.scale, self.fit_intercept)
        diagonal = np.einsum("jkjk->jk", blocks)  # a view
        l2_diagonal = self.penalty.get_hessian_diagonal() / self.total_weight * builder.scale**2
        diagonal[:-1] += l2_diagonal[:, None]
        diagonal[-1] = np.maximum(diagonal[-1], MIN_DIAGONAL)
        squared_scale = np.where(builder.scale > 0, builder.scale, np.inf) ** 2
        self.diagonal = self.total_weight * diagonal[:-1].sum(axis=1) / squared_scale

        # The loss is invariant under a common shift of a column's class weights, so add curvature in that direction.
        # An L1 penalty can gain from such a shift, so it gets this term only for the intercepts.
        columns = np.arange(len(diagonal))
        if self.penalty.has_l1:
            columns = columns[-1:]
        shift_curvatures = diagonal[columns].min(axis=1) / n_scores
        blocks[columns, :, columns, :] += shift_curvatures[:, None, None]

        gram = blocks.reshape(diagonal.size, diagonal.size)
        scale = np.repeat(np.append(builder.scale, float(self.fit_intercept)), n_scores)
        if self.penalty.has_l1:
            self._matrix, self._scale = _equilibrate(gram, scale, 0.0)
        else:
            # Appending `scale` copies the matrix and adds the workspace row.
            self._matrix, self._scale = _factor(lambda _: np.append(gram, scale), scale, 0.0)
        if self._needs_qr(builder):
            l2_rows = np.diag(np.repeat(np.sqrt(np.append(l2_diagonal, 0)), n_scores))
            shift_rows = np.eye(len(diagonal))[columns] * np.sqrt(np.maximum(shift_curvatures, 0))[:, None]
            self._refactor_by_qr(builder, np.vstack([l2_rows, np.repeat(shift_rows, n_scores, axis=1)]))

    def solve(self, vector: Floats) -> Floats:
        # The intercepts are part of the matrix, so the kernel's separate intercept entry is unused.
        padded = np.append(center_gradient(vector, self.center, self._n_scores), 0)
        step = hessian.solve_centered(self._matrix, self._scale, None, self.total_weight, padded)[:-1]
        return self._uncenter_step(center_across_classes(step, self._n_scores))

    def compute_newton_step(self, point: Evaluation, inexact: bool = False) -> Floats:
        if not self.penalty.has_l1:
            return self.solve(-point.gradient)
        n_scores = self._n_scores
        gradient = center_gradient(point.gradient, self.center, n_scores) / self.total_weight
        l1_strengths = self.penalty.expand_l1(len(self.center), n_scores) / self.total_weight
        origin = point.coef.copy()
        origin[-n_scores:] = 0
        step = solve_l1_quadratic(self._matrix, self._scale, gradient, origin, l1_strengths, inexact, self._root)
        self.penalty.recenter_class_weights(point.coef, step, n_scores)
        return self._uncenter_step(step)

    def _uncenter_step(self, step: Floats) -> Floats:
        """Convert a step for the centred columns, in place, to a step for X."""
        by_feature = step.reshape(-1, self._n_scores)
        by_feature[-1] -= self.center @ by_feature[:-1]
        return step


def _factor(compute_gram: Callable[[bool], Array], scale: Floats, l2_diagonal: Strength) -> tuple[Array, Floats]:
    """Return the Cholesky factor of the equilibrated `gram + diag(l2_diagonal * scale^2)`, and its scale.

    `compute_gram(force_float64)` returns a new matrix with the layout of `RowSample.compute_gram`. If rounding errors
    make a factorisation fail, it is repeated in float64, and then with increasing jitter.
    """
    if isinstance(l2_diagonal, np.ndarray):
        # The kernel adds a scalar times scale^2 to the diagonal, and otherwise only multiplies `scale` elementwise.
        root = np.sqrt(l2_diagonal)
        factor, factor_scale = _factor(compute_gram, scale * root, 1.0)
        return factor, factor_scale / root

    jitter = INITIAL_JITTER
    force_float64 = False
    while jitter < 1:
        factor = compute_gram(force_float64)
        factor_scale = scale.copy()
        if _factor_in_place(factor, factor_scale, l2_diagonal, jitter):
            return factor, factor_scale
        if factor.dtype == np.float64:
            jitter *= JITTER_GROWTH
        force_float64 = True
    raise ValueError("The Hessian overflowed. Reduce the magnitude of C, sample_weight or X.")


def _factor_in_place(gram: Array, scale: Floats, l2_strength: float, jitter: float) -> bool:
    """Run `factor_cholesky_panel` on all panels, and return whether the factorisation succeeded."""
    size = len(scale)
    if size <= MIN_PANEL_COLUMNS:
        return hessian.factor_cholesky_panel(0, size, gram, scale, l2_strength, jitter)
    panel_size = max(MIN_PANEL_COLUMNS, min(MAX_PANEL_COLUMNS, MAX_PANEL_FLOPS // size**2))
    return all(
        hessian.factor_cholesky_panel(start, min(start + panel_size, size), gram, scale, l2_strength, jitter)
        for start in range(0, size, panel_size)
    )


def _equilibrate(gram: Floats, scale: Floats, l2_diagonal: Strength) -> tuple[Floats, Floats]:
    """Scale `gram + diag(l2_diagonal * scale^2)` in place to a unit diagonal, and return it with its new scale."""
    diagonal = gram.diagonal() + l2_diagonal * scale**2
    factors = 1 / np.sqrt(np.where(diagonal > 0, diagonal, MIN_DIAGONAL))
    masked_factors = np.where(scale > 0, factors, 0.0)
    gram *= masked_factors
    gram *= masked_factors[:, None]
    np.fill_diagonal(gram, 1 + MIN_DIAGONAL)
    return gram, scale * factors
