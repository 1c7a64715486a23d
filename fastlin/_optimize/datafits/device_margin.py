"""The datafit of a binary problem on a device, or of all one-vs-rest problems together."""

import copy
from typing import Self

import numpy as np

from fastlin._data.device.backend import DeviceArray, on_device
from fastlin._kernels.batch.losses import Loss
from fastlin._optimize.datafits import intercepts
from fastlin._optimize.datafits.base import DualCorrection, Point
from fastlin._optimize.datafits.device import DeviceDatafit, DeviceRows
from fastlin._utils.arrays import Floats


class DeviceMarginDatafit(DeviceDatafit):
    """The sum over the scores k of a binary loss, for which the rows with label k are positive.

    With one score, `class_weight_totals` is that of a binary problem, and the positive rows have label 0. With several,
    it has one entry for each label. Dual variables are a device array of shape (n_samples, n_scores). The losses are
    defined in `_kernels/batch/losses.pxd`.
    """

    n_score_arrays = 7

    def __init__(self, rows: DeviceRows, loss: Loss, n_scores: int, class_weight_totals: tuple[float, ...]) -> None:
        super().__init__(rows, loss, n_scores, class_weight_totals)
        self._binary_totals = [class_weight_totals]
        if n_scores > 1:
            total_weight = self.total_weight
            self._binary_totals = [(total, total_weight - total) for total in class_weight_totals]

    @property
    def is_shift_invariant(self) -> bool:
        return False

    def compute_initial_intercepts(self, fit_intercept: bool) -> Floats:
        return np.array(
            [intercepts.compute_binary_intercept(self.loss, totals, fit_intercept) for totals in self._binary_totals]
        )

    def compute_initial_loss(self, fit_intercept: bool) -> float:
        return sum(
            intercepts.compute_binary_intercept_loss(self.loss, totals, fit_intercept) for totals in self._binary_totals
        )

    def compute_losses(self, rows: slice, scores: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        signs = self._compute_signs(rows, scores.dtype)
        scores *= signs
        losses, duals = self._evaluate_margins(rows, scores)
        duals *= signs
        return losses, -duals

    def compute_curvatures(self, rows: slice, scores: DeviceArray) -> DeviceArray:
        duals = self._compute_chunk_duals(rows, scores)
        if self.loss.logistic:
            return duals * (1 - duals)
        is_quadratic = (duals > 0) & (duals < self.loss.dual_upper_bound)
        return self.backend.xp.astype(is_quadratic, duals.dtype) / self.loss.smoothing

    def multiply_score_hessians(self, rows: slice, scores: DeviceArray, changes: DeviceArray) -> DeviceArray:
        return self.compute_curvatures(rows, scores) * changes

    def compute_margins(self, rows: slice, scores: DeviceArray) -> DeviceArray:
        return scores * self._compute_signs(rows, scores.dtype)

    @on_device
    def compute_duals(self, point: Point) -> DeviceArray:
        return self.map_scores(self._compute_chunk_duals, point.coef)

    @on_device
    def restore_dual_feasibility(self, point: Point, dual_sum: Floats) -> DualCorrection:
        """For each score, reduce the dual variables of the side with too much mass by the same fraction in all rows."""
        backend = self.backend
        xp = backend.xp
        constraint_residuals = dual_sum[-self.n_scores :]
        heavy_signs = backend.from_host(np.sign(constraint_residuals))

        def split_duals(rows: slice, scores: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
            """Return the dual variables, and a copy in which those of the lighter side are zero."""
            duals = self._compute_chunk_duals(rows, scores)
            return duals, duals * xp.astype(self._compute_signs(rows, xp.float64) == heavy_signs, xp.float64)

        def sum_heavy_mass(rows: slice, _: DeviceArray, scores: DeviceArray) -> list[DeviceArray]:
            return [xp.sum(self.apply_weights(rows, split_duals(rows, scores)[1]), axis=0)]

        masses = self.rows.weight_scale * backend.to_host(
            self.sum_over_scores(sum_heavy_mass, point.coef, xp.float64)[0]
        )
        removed_fractions = backend.from_host(np.minimum(np.abs(constraint_residuals) / (masses + 1e-300), 1))

        def shrink_duals(rows: slice, _: DeviceArray, scores: DeviceArray) -> list[DeviceArray]:
            duals, removed = split_duals(rows, scores)
            removed *= removed_fractions
            conjugate_changes = self._compute_conjugates(rows, duals - removed) - self._compute_conjugates(rows, duals)
            return [conjugate_changes, removed * -heavy_signs]

        conjugate_change, dual_sum_change = self.sum_with_gradient(shrink_duals, point.coef, xp.float64)
        return DualCorrection(conjugate_change, dual_sum + dual_sum_change)

    def smooth_hinge(self, smoothing: float, multipliers: DeviceArray = None) -> Self:
        datafit = copy.copy(self)
        datafit.loss = Loss(smoothing=smoothing)
        datafit.multipliers = multipliers
        return datafit

    def _compute_signs(self, rows: slice, dtype: object) -> DeviceArray:
        xp = self.backend.xp
        is_positive = self.rows.labels[rows, :] == xp.arange(self.n_scores, device=self.backend.device)
        signs = xp.astype(is_positive, dtype)
        signs *= 2
        signs -= 1
        return signs

    def _compute_chunk_duals(self, rows: slice, scores: DeviceArray) -> DeviceArray:
        return self._evaluate_margins(rows, self.compute_margins(rows, scores))[1]

    def _evaluate_margins(self, rows: slice, margins: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        """Return the losses, and the dual variables, which are their negated derivatives."""
        xp = self.backend.xp
        clip = self.backend.clip
        if self.loss.logistic:
            losses = xp.log1p(xp.exp(-xp.abs(margins))) - clip(margins, None, 0.0)
            return losses, -xp.expm1(-losses)
        violations = 1 - margins
        smoothing = self.loss.smoothing
        if smoothing == 0:
            return clip(violations, 0.0), xp.astype(violations > 0, margins.dtype)
        unclipped_duals = violations / smoothing
        if self.multipliers is not None:
            unclipped_duals += xp.astype(self.multipliers[rows, :], margins.dtype, copy=False)
        duals = clip(unclipped_duals, 0.0, self.loss.dual_upper_bound)
        return duals * violations - self._compute_smoothing_terms(rows, duals), duals

    def _compute_smoothing_terms(self, rows: slice, duals: DeviceArray) -> DeviceArray:
        """Return `smoothing * (duals - multipliers)^2 / 2`."""
        if self.multipliers is not None:
            duals = duals - self.backend.xp.astype(self.multipliers[rows, :], duals.dtype, copy=False)
        return self.loss.smoothing / 2 * duals * duals

    def _compute_conjugates(self, rows: slice, duals: DeviceArray) -> DeviceArray:
        if not self.loss.logistic:
            return duals - self._compute_smoothing_terms(rows, duals)
        xp = self.backend.xp
        clip = self.backend.clip
        return -duals * xp.log(clip(duals, 1e-300)) - (1 - duals) * xp.log1p(-clip(duals, None, 1 - 2**-53))
