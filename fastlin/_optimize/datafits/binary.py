"""The datafit of an in-memory binary problem."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from fastlin._data.matrix import DesignMatrix
from fastlin._kernels.batch import losses, primal
from fastlin._kernels.batch.losses import Loss
from fastlin._optimize.convergence import Solution
from fastlin._optimize.datafits.base import NEGLIGIBLE_PASS_NS, DualCorrection, Evaluation, Point
from fastlin._optimize.datafits.dual_point import BinaryDualPoint
from fastlin._optimize.datafits.in_memory import InMemoryDatafit
from fastlin._optimize.datafits.intercepts import compute_binary_intercept, compute_binary_intercept_loss
from fastlin._optimize.hessians.cholesky import CholeskyBuilder
from fastlin._optimize.hessians.matrix_free import MatrixFreeHessian, build_binary_hessian
from fastlin._optimize.line_search import LineFunction, find_step_length
from fastlin._optimize.penalty import Penalty
from fastlin._parallel.executor import MIN_TASK_NS, Result
from fastlin._utils.arrays import Array, Codes, Floats, Indices, Mask
from fastlin._utils.caching import cached_property

MARGIN_ROUNDING = 1e-12  # rounding can hide that a margin has passed the kink of a hinge by this much
MARGIN_KERNEL_NS_PER_ROW = 1.5
MIN_PARALLEL_MARGIN_ROWS = MIN_TASK_NS  # at about 1 ns for each row, fewer rows do not fill one task

# The tolerances on the derivative in the intercept, relative to the weight of the smaller class.
INTERCEPT_RTOL = 1e-3
SMALL_PROBLEM_INTERCEPT_RTOL = 1e-8
MIN_INTERCEPT_WOLFE_C2 = 1e-4

# Dual feasibility is restored on about this many rows, if their dual variables need to shrink by under 1 part in 20.
REBALANCING_SAMPLE_SIZE = 2048
MIN_REBALANCING_MASS_RATIO = 20


class BinaryDatafit(InMemoryDatafit):
    """The function `sum_i |s_i| * loss(sign(s_i) * (X_i @ w + b))`, where s is `signed_sample_weight`.

    Parameters
    ----------
    X : DesignMatrix
    loss : Loss
    signed_sample_weight : ndarray of shape (n_samples,)
        C times each row's weight, negated for the negative class.
    multipliers : ndarray of shape (n_samples,), optional
        See `Datafit.smooth_hinge`.
    """

    n_scores = 1

    def __init__(
        self, X: DesignMatrix, loss: Loss, signed_sample_weight: Floats, multipliers: Floats | None = None
    ) -> None:
        self.X = X
        self.loss = loss
        self.sample_weight = signed_sample_weight
        self.multipliers = multipliers
        self.pass_ns = X.pass_ns
        # A smoothed hinge with multipliers equals the one without them at a shifted margin, plus a constant.
        self._margin_offsets: Floats | None = None
        self._constant = 0.0
        if multipliers is not None:
            self._margin_offsets = -loss.smoothing * multipliers
            self._constant = float(np.abs(signed_sample_weight) @ (self._margin_offsets * multipliers)) / 2

    @cached_property
    def class_weight_totals(self) -> tuple[float, float]:  # type: ignore[override]
        return losses.sum_class_weights(self.sample_weight)

    @property
    def labels(self) -> Codes:
        return (self.sample_weight > 0).astype(np.int32)

    @property
    def line_access(self) -> Self:
        return self

    def take_rows(self, rows: Indices) -> Self:
        multipliers = None if self.multipliers is None else self.multipliers[rows]
        return type(self)(self.X.take_rows(rows), self.loss, self.sample_weight[rows], multipliers)

    def _replace(self, loss: Loss, sample_weight: Floats, multipliers: Floats | None) -> Self:
        return type(self)(self.X, loss, sample_weight, multipliers)

    def compute_initial_intercepts(self, fit_intercept: bool) -> float:
        return compute_binary_intercept(self.loss, self.class_weight_totals, fit_intercept)

    def compute_initial_loss(self, fit_intercept: bool) -> float:
        return compute_binary_intercept_loss(self.loss, self.class_weight_totals, fit_intercept)

    def evaluate(self, coef: Floats) -> Evaluation:
        margins = np.empty(self.X.n_samples)
        gradient, chunk_losses = self.X.map_reduce(
            primal.evaluate, len(coef), self.loss, self.sample_weight, self._margin_offsets, coef, margins
        )
        return Evaluation(coef, margins, sum(chunk_losses) + self._constant, gradient)

    def compute_value(self, coef: Floats) -> tuple[float, Floats]:
        margins = np.empty(self.X.n_samples)
        chunk_losses = self.X.map_chunks(
            primal.evaluate, self.loss, self.sample_weight, self._margin_offsets, coef, margins, None
        )
        return sum(chunk_losses) + self._constant, margins

    def make_point(self, coef: Floats) -> Point:
        return Point(coef, self.compute_value(coef)[1])

    def compute_score_changes(self, step: Floats) -> Floats:
        margin_changes = np.empty(self.X.n_samples)
        self.X.map_chunks(primal.evaluate, None, self.sample_weight, None, step, margin_changes, None)
        return margin_changes

    def restrict_to_line(self, start: Point, step: Floats, penalty: Penalty, end: Point | None = None) -> LineFunction:
        """See `LineAccess`."""
        margin_changes = self.compute_score_changes(step) if end is None else end.row_state - start.row_state
        return self._build_line(start, step, margin_changes, penalty)

    def refine_intercepts(self, solution: Solution, penalty: Penalty) -> Solution:
        rtol = SMALL_PROBLEM_INTERCEPT_RTOL if self.pass_ns < NEGLIGIBLE_PASS_NS else INTERCEPT_RTOL
        max_slope = rtol * min(self.class_weight_totals)
        if abs(solution.intercept_gradient) <= max_slope:
            return solution
        start = Point(solution.coef, solution.row_state)
        step = self.make_zero_coef()
        margin_changes = np.sign(self.sample_weight)
        value, slope, curvature = self._build_line(start, step, margin_changes, penalty)(0)
        if abs(slope) <= max_slope or curvature == 0:
            return solution

        step[-1] = -slope / curvature
        margin_changes *= step[-1]
        line = self._build_line(start, step, margin_changes, penalty)
        wolfe_c2 = max(max_slope / abs(slope), MIN_INTERCEPT_WOLFE_C2)
        step_length = find_step_length(line, value, slope * step[-1], wolfe_c2)
        return replace(
            solution,
            coef=solution.coef + step_length * step,
            value=line(step_length)[0],
            row_state=solution.row_state + step_length * margin_changes,
        )

    def compute_hessian_weights(self, point: Point) -> Floats:
        return self._compute_hessian_weights_at(point.row_state)

    def compute_min_hessian_weights(self, point: Point, step: Floats, score_changes: Floats | None) -> Floats:
        if score_changes is None:
            score_changes = self.compute_score_changes(step)
        at_start = self._compute_hessian_weights_at(point.row_state)
        at_end = self._compute_hessian_weights_at(point.row_state + score_changes + MARGIN_ROUNDING)
        return np.minimum(at_start, at_end)

    def compute_score_curvatures(self, hessian_weights: Floats) -> Floats:
        return hessian_weights[:, None]

    def compute_row_curvatures(self, hessian_weights: Floats, score_changes: Floats | None = None) -> Floats:
        return hessian_weights if score_changes is None else hessian_weights * score_changes**2

    def create_cholesky_builder(self, penalty: Penalty, fit_intercept: bool) -> CholeskyBuilder:
        return CholeskyBuilder(self, penalty, fit_intercept, 1)

    def build_matrix_free_hessian(
        self, penalty: Penalty, fit_intercept: bool, point: Point, hessian_weights: Floats | None = None
    ) -> MatrixFreeHessian:
        if hessian_weights is None:
            hessian_weights = self.compute_hessian_weights(point)
        return build_binary_hessian(self, penalty, fit_intercept, hessian_weights)

    def compute_duals(self, point: Point) -> Floats:
        duals = np.empty(self.X.n_samples)
        self._map_margin_chunks(losses.compute_derivatives, self._add_offsets(point.row_state), duals, None)
        return duals

    def create_dual_point(self, point: Point, min_dual: float) -> BinaryDualPoint:
        return BinaryDualPoint(self, point, min_dual=min_dual)

    def get_support_mask(self, duals: Array) -> Mask:
        return duals > 0

    def compute_dual_sum(self, duals: Array) -> Floats:
        return self.X.rmatvec_with_intercept(self.sample_weight * duals)

    def compute_conjugate(self, duals: Array) -> float:
        conjugate = sum(self._map_margin_chunks(losses.sum_conjugates, duals)) + self._constant
        if self._margin_offsets is not None:
            conjugate -= float(np.abs(self.sample_weight) @ (duals * self._margin_offsets))
        return conjugate

    def shrink_duals(self, duals: Floats, factor: float) -> Floats:
        return duals * factor

    def restore_dual_feasibility(self, point: Point, dual_sum: Floats) -> DualCorrection:
        if self.X.n_samples < REBALANCING_SAMPLE_SIZE:  # computing all dual variables is faster than selecting rows
            return self.rebalance_duals(self.compute_duals(point).__getitem__, dual_sum)
        return super().restore_dual_feasibility(point, dual_sum)

    def rebalance_duals(self, get_duals: Callable[[Indices], Array], dual_sum: Floats) -> DualCorrection:
        """Shrink the dual variables of the class that has too much mass, on a sample of its rows if that suffices."""
        constraint_residual = float(dual_sum[-1])
        for stride in (1 + self.X.n_samples // REBALANCING_SAMPLE_SIZE, 1):
            rows = (self.sample_weight[::stride] * constraint_residual > 0).nonzero()[0]
            if stride > 1:
                rows *= stride
            old_duals = get_duals(rows)
            mass = float(self.sample_weight[rows].dot(old_duals))
            if stride == 1 or abs(mass) > MIN_REBALANCING_MASS_RATIO * abs(constraint_residual):
                break
        if mass == 0:
            return DualCorrection(0.0, dual_sum)
        subset = self.take_rows(rows)
        new_duals = old_duals * max(0.0, 1 - constraint_residual / mass)
        new_dual_sum = subset.compute_dual_sum(new_duals - old_duals)
        new_dual_sum += dual_sum
        return DualCorrection(subset.compute_conjugate(new_duals) - subset.compute_conjugate(old_duals), new_dual_sum)

    def _build_line(self, start: Point, step: Floats, margin_changes: Floats, penalty: Penalty) -> LineFunction:
        margins = self._add_offsets(start.row_state)
        evaluate_penalty = penalty.restrict_to_line(start.coef, step, self._constant)

        def evaluate_objective(t: float) -> tuple[float, float, float]:
            value, slope, curvature = evaluate_penalty(t)
            chunk_results = self._map_margin_chunks(losses.evaluate_on_line, margins, margin_changes, t)
            for chunk_value, chunk_slope, chunk_curvature in chunk_results:
                value += chunk_value
                slope += chunk_slope
                curvature += chunk_curvature
            return value, slope, curvature

        return evaluate_objective

    def _add_offsets(self, margins: Floats) -> Floats:
        return margins if self._margin_offsets is None else margins + self._margin_offsets

    def _compute_hessian_weights_at(self, margins: Floats) -> Floats:
        hessian_weights = np.empty(len(margins))
        self._map_margin_chunks(losses.compute_derivatives, self._add_offsets(margins), None, hessian_weights)
        return hessian_weights

    def _map_margin_chunks(self, kernel: Callable[..., Result], *args: Any) -> list[Result]:
        """Return the results of `kernel(start, stop, loss, sample_weight, *args)` on chunks of the rows."""
        n_samples = len(self.sample_weight)
        if n_samples < MIN_PARALLEL_MARGIN_ROWS:
            return [kernel(0, n_samples, self.loss, self.sample_weight, *args)]

        def run_chunk(_: int, start: int, stop: int) -> Result:
            return kernel(start, stop, self.loss, self.sample_weight, *args)

        return self.X.executor.parallel_for(run_chunk, n_samples, MARGIN_KERNEL_NS_PER_ROW * n_samples)
