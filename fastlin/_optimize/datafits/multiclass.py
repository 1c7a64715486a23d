"""The datafit of an in-memory multiclass problem: softmax, or the hinge of Crammer and Singer (2001)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np

from fastlin._data.matrix import DesignMatrix
from fastlin._kernels.batch import multiclass_primal
from fastlin._kernels.batch.losses import Loss
from fastlin._optimize.convergence import Solution
from fastlin._optimize.datafits.base import NEGLIGIBLE_PASS_NS, DualCorrection, Evaluation, Point
from fastlin._optimize.datafits.dual_point import MulticlassDualPoint
from fastlin._optimize.datafits.in_memory import InMemoryDatafit
from fastlin._optimize.datafits.intercepts import (
    SECANT_RTOL,
    compute_softmax_intercept_loss,
    compute_softmax_intercepts,
    refine_intercepts_by_secant,
)
from fastlin._optimize.hessians.cholesky import CholeskyBuilder
from fastlin._optimize.hessians.matrix_free import MatrixFreeHessian, build_multiclass_hessian
from fastlin._optimize.penalty import Penalty
from fastlin._utils import linalg
from fastlin._utils.arrays import Array, Codes, Floats, Indices, Mask
from fastlin._utils.caching import cached_property

# The memory budget is the largest of a constant, about the size of X, and the size of an L-BFGS history.
MIN_MEMORY_BUDGET_BYTES = 64 * 2**20
BUDGET_BYTES_PER_ENTRY = 4
BUDGET_BYTES_PER_COEFFICIENT = 128

SMALL_PROBLEM_INTERCEPT_RTOL = 1e-6
HINGE_DUAL_SMOOTHING = 0.1  # the hinge has no derivative at its kink, so its implied dual variables are smoothed

DUAL_SUM_NS_PER_DUAL = 20
CONJUGATE_NS_PER_DUAL = 2
# The conjugate's kernel copies its rows to float64. This overstated time makes the chunks, and so the copies, small.
CONJUGATE_CHUNKING_NS_PER_DUAL = 100

# Dual feasibility is restored on a uniform sample of rows, plus a sample of the same size that is stratified by class.
REBALANCING_SAMPLE_SIZE = 2000
MAX_REBALANCING_SCORES = 2**19  # limits n_scores times the size of the uniform sample
MIN_REBALANCING_ROWS_PER_CLASS = 2


class MulticlassDatafit(InMemoryDatafit):
    """The function `sum_i sample_weight_i * loss(labels_i, X_i @ W + b)`, with one score for each class.

    A pass stores nothing of size `n_samples * n_scores`. Solvers that need such an array check `fits_memory_budget`.
    A row's dual variables are a distribution over the classes. Its Hessian weights are the vector h of its Hessian
    `diag(h) - h h' / sum(h)`.

    Parameters
    ----------
    X : DesignMatrix
    loss : Loss
    sample_weight : ndarray of shape (n_samples,)
        C times each row's weight.
    labels : int32 ndarray of shape (n_samples,)
        Class indices below `n_scores`.
    n_scores : int
    multipliers : ndarray of shape (n_samples, n_scores), optional
        See `Datafit.smooth_hinge`.
    """

    def __init__(
        self,
        X: DesignMatrix,
        loss: Loss,
        sample_weight: Floats,
        labels: Codes,
        n_scores: int,
        multipliers: Floats | None = None,
    ) -> None:
        self.X = X
        self.loss = loss
        self.sample_weight = sample_weight
        self._labels = labels
        self.n_scores = n_scores
        self.multipliers = multipliers
        self.pass_ns = X.estimate_multiclass_pass_ns(n_scores)

    @cached_property
    def class_weight_totals(self) -> tuple[float, ...]:  # type: ignore[override]
        return tuple(np.bincount(self.labels, self.sample_weight, self.n_scores).tolist())

    @property
    def labels(self) -> Codes:
        return self._labels

    def fits_memory_budget(self, bytes_per_score: float) -> bool:
        budget_bytes = max(
            MIN_MEMORY_BUDGET_BYTES,
            BUDGET_BYTES_PER_ENTRY * self.X.nnz,
            BUDGET_BYTES_PER_COEFFICIENT * self.X.n_features * self.n_scores,
        )
        return bytes_per_score * self.X.n_samples * self.n_scores <= budget_bytes

    def take_rows(self, rows: Indices) -> Self:
        multipliers = None if self.multipliers is None else self.multipliers[rows]
        X = self.X.take_rows(rows)
        return type(self)(X, self.loss, self.sample_weight[rows], self.labels[rows], self.n_scores, multipliers)

    def _replace(self, loss: Loss, sample_weight: Floats, multipliers: Floats | None) -> Self:
        return type(self)(self.X, loss, sample_weight, self.labels, self.n_scores, multipliers)

    def compute_initial_intercepts(self, fit_intercept: bool) -> Floats | float:
        return compute_softmax_intercepts(self.class_weight_totals, fit_intercept) if self.loss.logistic else 0.0

    def compute_initial_loss(self, fit_intercept: bool) -> float:
        if self.loss.logistic:
            return compute_softmax_intercept_loss(self.class_weight_totals, fit_intercept)
        return self.total_weight

    def evaluate(self, coef: Floats, intercepts_only: bool = False) -> Evaluation:
        """With `intercepts_only`, the gradient has shape (n_scores,), which saves the product with X'."""
        margins = np.empty(self.X.n_samples)
        gradient_size = self.n_scores if intercepts_only else len(coef)
        args = (self.loss, self.sample_weight, self.labels, self.multipliers, coef, margins, None)
        gradient, chunk_losses = self.X.map_reduce(
            multiclass_primal.evaluate, gradient_size, *args, estimated_ns=self.pass_ns
        )
        return Evaluation(coef, margins, sum(chunk_losses), gradient)

    def compute_value(self, coef: Floats, duals_out: Floats | None = None) -> tuple[float, Floats]:
        """If `duals_out` is an array of shape (n_samples, n_scores), the same pass writes the dual variables to it."""
        margins = np.empty(self.X.n_samples)
        args = (self.loss, self.sample_weight, self.labels, self.multipliers, coef, margins, duals_out, None)
        chunk_losses = self.X.map_chunks(multiclass_primal.evaluate, *args, estimated_ns=self.pass_ns)
        return sum(chunk_losses), margins

    def make_point(self, coef: Floats) -> Point:
        return Point(coef, None)  # the margins do not determine the derivatives, so those are computed from coef

    def compute_score_changes(self, step: Floats) -> Floats:
        return self.X.compute_multiclass_scores(step[: -self.n_scores], step[-self.n_scores :])

    def refine_intercepts(self, solution: Solution, penalty: Penalty) -> Solution:
        rtol = SMALL_PROBLEM_INTERCEPT_RTOL if self.pass_ns < NEGLIGIBLE_PASS_NS else SECANT_RTOL
        evaluate_loss = partial(self.evaluate, intercepts_only=True)
        return refine_intercepts_by_secant(solution, evaluate_loss, penalty, np.array(self.class_weight_totals), rtol)

    def compute_hessian_weights(self, point: Point) -> Floats:
        hessian_weights = self.compute_duals(point)
        if not self.loss.logistic:
            hessian_weights = (hessian_weights > 0) / self.loss.smoothing
        hessian_weights *= self.sample_weight[:, None]
        return hessian_weights

    def compute_min_hessian_weights(self, point: Point, step: Floats, score_changes: Floats | None) -> Floats:
        end = self.make_point(point.coef + step)
        return np.minimum(self.compute_hessian_weights(point), self.compute_hessian_weights(end))

    def compute_score_curvatures(self, hessian_weights: Floats) -> Floats:
        row_sums = hessian_weights.sum(axis=1, keepdims=True)
        return np.asarray(hessian_weights * ((row_sums - hessian_weights) / (row_sums + 1e-300)))

    def compute_row_curvatures(self, hessian_weights: Floats, score_changes: Floats | None = None) -> Floats:
        if score_changes is None:
            return np.asarray(self.compute_score_curvatures(hessian_weights).sum(axis=1))
        true_class_changes = score_changes[np.arange(len(score_changes)), self.labels]
        changes = score_changes - true_class_changes[:, None]
        mean_changes = np.einsum("ik,ik->i", hessian_weights, changes) / (hessian_weights.sum(axis=1) + 1e-300)
        return np.asarray(np.einsum("ik,ik->i", hessian_weights, (changes - mean_changes[:, None]) ** 2))

    def create_cholesky_builder(self, penalty: Penalty, fit_intercept: bool) -> CholeskyBuilder:
        return CholeskyBuilder(self, penalty, fit_intercept, self.n_scores)

    def build_matrix_free_hessian(
        self, penalty: Penalty, fit_intercept: bool, point: Point, hessian_weights: Floats | None = None
    ) -> MatrixFreeHessian:
        return build_multiclass_hessian(self, penalty, fit_intercept, point, hessian_weights)

    def compute_duals(self, point: Point) -> Floats:
        duals = np.empty((self.X.n_samples, self.n_scores))
        smooth_datafit = self if self.loss.is_smooth else self.smooth_hinge(HINGE_DUAL_SMOOTHING)
        smooth_datafit.compute_value(point.coef, duals)
        return duals

    def create_dual_point(self, point: Point, min_dual: float) -> MulticlassDualPoint:
        return MulticlassDualPoint(self, point, min_dual=min_dual)

    def get_support_mask(self, duals: Array) -> Mask:
        return np.asarray(duals[np.arange(len(duals)), self.labels] < 1)

    def compute_dual_sum(self, duals: Array) -> Floats:
        output_size = (self.X.n_features + 1) * self.n_scores
        estimated_ns = self.pass_ns + DUAL_SUM_NS_PER_DUAL * duals.size
        kernel = multiclass_primal.accumulate_primal_from_dual
        return self.X.map_reduce(
            kernel, output_size, self.sample_weight, self.labels, duals, estimated_ns=estimated_ns
        )[0]

    def compute_conjugate(self, duals: Array) -> float:
        def sum_chunk(_: int, start: int, stop: int) -> float:
            return multiclass_primal.sum_conjugates(
                start, stop, self.loss, self.sample_weight, self.labels, self.multipliers, duals
            )

        executor = self.X.executor
        n_workers = executor.choose_worker_count(CONJUGATE_NS_PER_DUAL * duals.size)
        return sum(executor.parallel_for(sum_chunk, len(duals), CONJUGATE_CHUNKING_NS_PER_DUAL * duals.size, n_workers))

    def shrink_duals(self, duals: Floats, factor: float) -> Floats:
        shrunk_duals = duals * factor
        shrunk_duals[np.arange(len(duals)), self.labels] += 1 - factor
        return shrunk_duals

    def rebalance_duals(self, get_duals: Callable[[Indices], Array], dual_sum: Floats) -> DualCorrection:
        """Move dual mass between the classes, on a sample of the rows."""
        subset = self.take_rows(self._rebalancing_rows)
        sample_weight = subset.sample_weight
        old_duals = np.asarray(get_duals(self._rebalancing_rows), dtype=np.float64)
        missing_mass = dual_sum[-self.n_scores :]
        new_duals = _apply_intercept_newton_step(old_duals, sample_weight, missing_mass)

        # Transfer the remainder from the classes that have too much mass to the others.
        missing_mass = missing_mass - (sample_weight @ new_duals - sample_weight @ old_duals)
        removed_fractions = np.maximum(-missing_mass, 0) / (sample_weight @ new_duals + 1e-300)
        if not removed_fractions.max() <= 1:
            return DualCorrection(-math.inf, dual_sum)
        redistribute_dual_mass(new_duals, removed_fractions, np.maximum(missing_mass, 0))

        conjugate_change = subset.compute_conjugate(new_duals) - subset.compute_conjugate(old_duals)
        new_dual_sum = subset.compute_dual_sum(np.subtract(new_duals, old_duals, out=new_duals))
        new_dual_sum += dual_sum
        return DualCorrection(conjugate_change, new_dual_sum)

    @cached_property
    def _rebalancing_rows(self) -> Indices:
        n_samples = len(self.labels)
        class_counts = np.bincount(self.labels, minlength=self.n_scores)
        uniform_size = min(REBALANCING_SAMPLE_SIZE, MAX_REBALANCING_SCORES / self.n_scores)
        size_per_class = max(MIN_REBALANCING_ROWS_PER_CLASS, REBALANCING_SAMPLE_SIZE / self.n_scores)
        class_probabilities = uniform_size / n_samples + size_per_class / np.maximum(class_counts, 1)
        return np.flatnonzero(np.random.default_rng(0).random(n_samples) < class_probabilities[self.labels])


def redistribute_dual_mass(duals: Floats, removed_fractions: Floats, gains: Floats) -> None:
    """In each row, remove a fraction of each class's mass and divide it among the classes in proportion to `gains`.

    `duals`, C-contiguous with shape (n_samples, n_scores), is modified in place. The others have shape (n_scores,).
    """
    removed_mass = duals @ removed_fractions
    duals *= 1 - removed_fractions
    linalg.blas.dger(1 / (gains.sum() + 1e-300), gains, removed_mass, a=duals.T, overwrite_a=True)


def _apply_intercept_newton_step(duals: Floats, sample_weight: Floats, missing_mass: Floats) -> Floats:
    """Return the dual variables after a linearised Newton step on the intercepts, unless one would be negative.

    The step adds `missing_mass` to the classes, and lowers the dual objective only to second order.
    """
    negative_hessian = (duals * sample_weight[:, None]).T @ duals
    np.fill_diagonal(negative_hessian, 0)
    np.fill_diagonal(negative_hessian, -negative_hessian.sum(axis=1) * (1 + 1e-9) - 1e-300)  # makes it definite
    hessian = np.negative(negative_hessian, out=negative_hessian)
    _, intercept_step, info = linalg.lapack.dposv(hessian.T, missing_mass, overwrite_a=True)
    factors = 1 + intercept_step - (duals @ intercept_step)[:, None]
    is_valid = info == 0 and factors.min() >= 0
    new_duals: Floats = np.multiply(factors, duals, out=factors) if is_valid else duals.copy()
    new_duals /= new_duals.sum(axis=1, keepdims=True)
    return new_duals
