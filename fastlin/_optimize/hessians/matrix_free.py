"""Hessians that are available only through products and a preconditioner."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlin._kernels.batch import hessian
from fastlin._optimize.conjugate_gradient import CGResult, solve_conjugate_gradient
from fastlin._optimize.datafits.base import NEGLIGIBLE_PASS_NS, Datafit, Evaluation, Point, center_across_classes
from fastlin._optimize.datafits.in_memory import InMemoryDatafit
from fastlin._optimize.hessians.base import HessianOperator, HessianRows
from fastlin._optimize.hessians.cholesky import CholeskyBuilder, CholeskyHessian, estimate_cholesky_ns
from fastlin._optimize.hessians.row_sample import RowSample
from fastlin._optimize.penalty import Penalty
from fastlin._utils.arrays import Floats

# The preconditioner is this fraction of the loss's diagonal plus the L2 penalty's. On text data that works better than
# either the full diagonal or none (Hsia, Chiang and Lin 2018).
DIAGONAL_FRACTION = 0.1
MIN_CLASS_FRACTION = 1e-6  # of the mean curvature of a class

HESSIAN_BYTES_PER_SCORE = 16  # for the Hessian weights and the diagonals of the rows' Hessians

MAX_BLOCK_PRECONDITIONER_PASSES = 40  # the highest cost at which per-class Cholesky blocks are used
BLOCK_SAMPLE_DIVISOR = 2.5  # a preconditioner needs fewer rows than a Newton step

CG_SQUARED_RTOL = 1e-14
INEXACT_CG_SQUARED_RTOL = 1e-8
CG_MIN_CURVATURE = 1e-20

# Exact arithmetic needs at most one iteration for each unknown. These limits allow for the loss of orthogonality.
CG_BASE_ITERATIONS = 199
CG_ITERATIONS_PER_UNKNOWN = 10
CG_MAX_EXTRA_ITERATIONS = 5000


def supports_hessian_products(datafit: Datafit) -> bool:
    """Return whether the Hessian weights fit in the memory budget."""
    return datafit.fits_memory_budget(HESSIAN_BYTES_PER_SCORE)


def estimate_block_preconditioner_ns(datafit: Datafit) -> float:
    """Return the time to factor one Hessian block for each class, or infinity if that is too slow or too large."""
    blocks_ns = datafit.n_scores * (estimate_cholesky_ns(datafit, 1) + NEGLIGIBLE_PASS_NS)
    max_ns = MAX_BLOCK_PRECONDITIONER_PASSES * (datafit.pass_ns + NEGLIGIBLE_PASS_NS)
    return blocks_ns if blocks_ns < max_ns and supports_hessian_products(datafit) else math.inf


class LossHessian(NamedTuple):
    """The Hessian of the loss alone, as a datafit provides it."""

    rows: HessianRows
    matvec: Callable[[Floats], Floats]  # returns a new array
    # The column moments under the Hessian weights. `squares` holds the sums of squared deviations from `mean`.
    total_weight: float
    mean: Floats
    squares: Floats


class MatrixFreeHessian(HessianOperator):
    """A Hessian whose systems are solved by conjugate gradients.

    Attributes
    ----------
    class_fractions : ndarray of shape (n_scores,)
        The fraction of the total curvature that belongs to each score.
    """

    class_fractions: Floats

    def __init__(self, datafit: Datafit, penalty: Penalty, fit_intercept: bool, loss_hessian: LossHessian) -> None:
        super().__init__(datafit, penalty, fit_intercept, loss_hessian.rows, float(loss_hessian.total_weight))
        self._n_scores = datafit.n_scores
        self._loss_matvec = loss_hessian.matvec
        self._loss_diagonal = loss_hessian.squares
        self.center = loss_hessian.mean
        if not fit_intercept:
            self._loss_diagonal = self._loss_diagonal + self.total_weight * self.center**2
            self.center = np.zeros_like(self.center)
        self.diagonal = self._loss_diagonal + penalty.get_hessian_diagonal() * self._n_scores

    @abstractmethod
    def precondition(self, vector: Floats) -> Floats:
        """Return a cheap approximation of `inv(H) @ vector`."""

    def matvec(self, vector: Floats) -> Floats:
        """Return `H @ vector`, which takes one pass over X."""
        product = self._loss_matvec(vector)
        self.penalty.add_l2_gradient(vector, product, self._n_scores, self.fit_intercept)
        return product

    def solve(self, vector: Floats, forcing: float = 0.0) -> Floats:
        """Return `inv(H) @ vector`, or NaN if conjugate gradients do not converge.

        With a positive `forcing` (see `solve_conjugate_gradient`), the result is always a truncated solution.
        """
        result = self._run_conjugate_gradient(vector, CG_SQUARED_RTOL, forcing)
        if not forcing and result.status != "converged":
            return np.full_like(vector, math.nan)
        if result.zero_curvature_direction is not None:  # the line search determines how far to follow this direction
            return result.solution + result.zero_curvature_direction
        return result.solution

    def compute_newton_step(self, point: Evaluation, inexact: bool = False) -> Floats:
        if inexact:
            return self._run_conjugate_gradient(-point.gradient, INEXACT_CG_SQUARED_RTOL).solution
        return self.solve(-point.gradient)

    def _run_conjugate_gradient(self, vector: Floats, squared_rtol: float, forcing: float = 0.0) -> CGResult:
        return solve_conjugate_gradient(
            self.matvec,
            self.precondition,
            vector.copy(),
            squared_rtol=squared_rtol,
            max_iter=199 + min(10 * len(vector), 5000),
            min_curvature=CG_MIN_CURVATURE,
            forcing=forcing,
        )


class BinaryMatrixFreeHessian(MatrixFreeHessian):
    """The Hessian for one score, with a diagonal preconditioner on the centred columns."""

    class_fractions = np.ones(1)

    def __init__(self, datafit: Datafit, penalty: Penalty, fit_intercept: bool, loss_hessian: LossHessian) -> None:
        super().__init__(datafit, penalty, fit_intercept, loss_hessian)
        diagonal = DIAGONAL_FRACTION * self._loss_diagonal + penalty.get_hessian_diagonal()
        self._scale = np.sqrt(DIAGONAL_FRACTION * self.total_weight / np.where(diagonal > 0, diagonal, np.inf))

    def precondition(self, vector: Floats) -> Floats:
        center = self.center if self.fit_intercept else None
        return hessian.solve_centered(None, self._scale, center, self.total_weight, vector)


class MulticlassMatrixFreeHessian(MatrixFreeHessian):
    """The multiclass Hessian, preconditioned by one Cholesky block for each class if `blocks` is not empty.

    Otherwise the preconditioner is diagonal: the outer product of the features' curvatures and `class_fractions`, which
    are proportional to `class_curvatures`, of shape (n_scores,).
    """

    def __init__(
        self,
        datafit: Datafit,
        penalty: Penalty,
        fit_intercept: bool,
        loss_hessian: LossHessian,
        class_curvatures: Floats,
        blocks: list[CholeskyHessian],
    ) -> None:
        super().__init__(datafit, penalty, fit_intercept, loss_hessian)
        fractions = class_curvatures / (class_curvatures.sum() + 1e-300)
        self.class_fractions = np.maximum(fractions, MIN_CLASS_FRACTION / self._n_scores)
        self._blocks = blocks

    def precondition(self, vector: Floats) -> Floats:
        by_feature = vector.reshape(-1, self._n_scores)
        if self._blocks:
            by_class = by_feature.T.copy()
            result = np.column_stack([block.solve(row) for block, row in zip(self._blocks, by_class, strict=True)])
        else:
            result = self._apply_diagonal_preconditioner(by_feature)
        return center_across_classes(result, self._n_scores)

    def _apply_diagonal_preconditioner(self, by_feature: Floats) -> Floats:
        result = np.outer(np.append(self.center, 0), -by_feature[-1])
        result += by_feature
        diagonal = np.outer(np.append(self._loss_diagonal, self.total_weight), self.class_fractions)
        l2_diagonal = self.penalty.get_hessian_diagonal() / DIAGONAL_FRACTION
        diagonal[:-1] += np.where(self.diagonal > 0, l2_diagonal, np.inf)[:, None]
        result /= diagonal
        result[-1] -= self.center @ result[:-1]
        return result


def build_binary_hessian(
    datafit: InMemoryDatafit, penalty: Penalty, fit_intercept: bool, hessian_weights: Floats
) -> MatrixFreeHessian:
    """Implement `build_matrix_free_hessian` for a binary datafit in memory."""
    indices = None
    if not datafit.loss.logistic:
        indices = np.flatnonzero(hessian_weights > 0)
        hessian_weights = hessian_weights[indices]
    rows = RowSample(datafit, indices, hessian_weights, hessian_weights)
    loss_hessian = _build_loss_hessian(rows, datafit.X.typical_row)
    return BinaryMatrixFreeHessian(datafit, penalty, fit_intercept, loss_hessian)


def build_multiclass_hessian(
    datafit: InMemoryDatafit, penalty: Penalty, fit_intercept: bool, point: Point, hessian_weights: Floats | None
) -> MatrixFreeHessian:
    """Implement `build_matrix_free_hessian` for a multiclass datafit in memory."""
    blocks: list[CholeskyHessian] = []
    if hessian_weights is None and not supports_hessian_products(datafit):
        # Only the preconditioner is needed. Treat each row as binary: its true class against the best other class.
        odds = np.exp(-np.abs(point.row_state))
        row_weights = datafit.sample_weight * 2 * odds / (1 + odds) ** 2
        class_curvatures = np.array(datafit.class_weight_totals)
        hessian_weights = np.empty((0, datafit.n_scores))
    else:
        if hessian_weights is None:
            hessian_weights = datafit.compute_hessian_weights(point)
        score_curvatures = datafit.compute_score_curvatures(hessian_weights)
        row_weights = score_curvatures.sum(axis=1)
        class_curvatures = score_curvatures.sum(axis=0)
        if estimate_block_preconditioner_ns(datafit) < math.inf:
            builder = CholeskyBuilder(datafit, penalty, fit_intercept, 1)
            builder.sample_size /= BLOCK_SAMPLE_DIVISOR
            if point.coef[: -datafit.n_scores].any():
                blocks = [builder.build(np.ascontiguousarray(weights)) for weights in score_curvatures.T]
            else:  # at zero coefficients, the blocks differ only by a factor
                blocks = [builder.build(row_weights / datafit.n_scores)] * datafit.n_scores
    rows = RowSample(datafit, None, hessian_weights, row_weights)
    loss_hessian = _build_loss_hessian(rows, datafit.X.typical_row)
    return MulticlassMatrixFreeHessian(datafit, penalty, fit_intercept, loss_hessian, class_curvatures, blocks)


def _build_loss_hessian(rows: RowSample, origin: Floats) -> LossHessian:
    mean, squares = rows.X.compute_column_moments(rows.row_weights, origin)
    return LossHessian(rows, rows.matvec, rows.row_weights.sum(), mean, squares)
