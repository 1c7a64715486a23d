"""The datafit of a softmax problem on a device."""

import math
from typing import NoReturn

import numpy as np

from fastlin._data.device.backend import DeviceArray, on_device
from fastlin._optimize.datafits import intercepts
from fastlin._optimize.datafits.base import DualCorrection, DualVariables, Point
from fastlin._optimize.datafits.device import DeviceDatafit
from fastlin._utils import linalg
from fastlin._utils.arrays import Floats
from fastlin._utils.caching import cached_property

# Dual feasibility is restored on a sample of about this many rows, if they have enough dual mass.
MIN_REBALANCING_ROWS = 8192
REBALANCING_ROWS_PER_CLASS = 64
MAX_INTERCEPT_NEWTON_CLASSES = 4096  # the Hessian in the intercepts has n_classes^2 entries
MAX_INTERCEPT_STEP = 0.5  # keeps the dual variables non-negative


class DeviceSoftmaxDatafit(DeviceDatafit):
    """The multinomial log loss. A row's dual variables are a distribution over the classes."""

    n_score_arrays = 4

    def compute_initial_intercepts(self, fit_intercept: bool) -> Floats | float:
        return intercepts.compute_softmax_intercepts(self.class_weight_totals, fit_intercept)

    def compute_initial_loss(self, fit_intercept: bool) -> float:
        return intercepts.compute_softmax_intercept_loss(self.class_weight_totals, fit_intercept)

    def compute_losses(self, rows: slice, scores: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        labels = self.rows.labels[rows, :]
        log_proba = self.backend.compute_log_softmax(scores)
        losses = -self.backend.take_columns(log_proba, labels)
        return losses, self.backend.compute_softmax_residuals(log_proba, labels)

    def compute_curvatures(self, rows: slice, scores: DeviceArray) -> DeviceArray:
        proba = self.backend.compute_softmax(scores)
        proba *= 1 - proba
        return proba

    def multiply_score_hessians(self, rows: slice, scores: DeviceArray, changes: DeviceArray) -> DeviceArray:
        proba = self.backend.compute_softmax(scores)
        changes -= self.backend.xp.sum(proba * changes, axis=1, keepdims=True)
        changes *= proba
        return changes

    def compute_margins(self, rows: slice, scores: DeviceArray) -> DeviceArray:
        xp = self.backend.xp
        labels = self.rows.labels[rows, :]
        is_true_class = labels == xp.arange(self.n_scores, device=self.backend.device)
        other_scores = xp.where(is_true_class, xp.full_like(scores, -math.inf), scores)
        return self.backend.take_columns(scores, labels) - xp.max(other_scores, axis=1, keepdims=True)

    @on_device
    def compute_duals(self, point: Point) -> DeviceArray:
        return self.map_scores(lambda _, scores: self.backend.compute_softmax(scores), point.coef)

    def smooth_hinge(self, smoothing: float, multipliers: DualVariables = None) -> NoReturn:
        raise AssertionError("The multiclass hinge loss is rejected before a datafit is built on a device.")

    @on_device
    def restore_dual_feasibility(self, point: Point, dual_sum: Floats) -> DualCorrection:
        """Move dual mass between the classes, on a sample of the rows if that suffices."""
        if self._rebalancing_sample is not None:
            correction = self._rebalancing_sample._rebalance_duals(point.coef, dual_sum)
            if correction.conjugate_change > -math.inf:
                return correction
        return self._rebalance_duals(point.coef, dual_sum)

    @cached_property
    def _rebalancing_sample(self) -> "DeviceSoftmaxDatafit | None":
        """The datafit of a sample that is half uniform and half stratified, or None if X has too few rows."""
        n_samples = self.X.n_samples
        sample_size = max(MIN_REBALANCING_ROWS, REBALANCING_ROWS_PER_CLASS * self.n_scores)
        if n_samples < 2 * sample_size:
            return None
        labels = self.backend.to_host(self.rows.labels)[:, 0]
        class_counts = np.maximum(np.bincount(labels, minlength=self.n_scores), 1)
        class_probabilities = sample_size / 2 * (1 / n_samples + 1 / (self.n_scores * class_counts))
        row_indices = np.flatnonzero(np.random.default_rng(0).random(n_samples) < class_probabilities[labels])
        rows = self.rows.take(self.backend.from_host(row_indices))
        return DeviceSoftmaxDatafit(rows, self.loss, self.n_scores, self.class_weight_totals)

    def _rebalance_duals(self, coef: Floats, dual_sum: Floats) -> DualCorrection:
        """Take a linearised Newton step on the intercepts, and transfer the mass that is then still missing.

        The step lowers the dual objective only to second order. The transfer makes the constraints hold exactly.
        """
        backend = self.backend
        xp = backend.xp
        weight_scale = self.rows.weight_scale
        missing_mass = dual_sum[-self.n_scores :] / weight_scale
        intercept_step = backend.from_host(self._compute_intercept_step(coef, missing_mass)[:, None])

        def take_step(scores: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
            """Return the dual variables before the step, and their changes."""
            duals = backend.compute_softmax(scores)
            changes = intercept_step.T - duals @ intercept_step
            changes *= duals
            return duals, changes

        def sum_masses(rows: slice, _: DeviceArray, scores: DeviceArray) -> list[DeviceArray]:
            return [xp.sum(self.apply_weights(rows, values), axis=0) for values in take_step(scores)]

        old_mass, added_mass = backend.to_host(xp.stack(self.sum_over_scores(sum_masses, coef, xp.float64)))
        missing_mass -= added_mass
        fractions = np.maximum(-missing_mass, 0) / (old_mass + added_mass + 1e-300)
        if not fractions.max() <= 1:
            return DualCorrection(-math.inf, dual_sum)
        gains = np.maximum(missing_mass, 0)
        gain_fractions = backend.from_host(gains / (gains.sum() + 1e-300))
        removed_fractions = backend.from_host(fractions if gains.any() else np.zeros_like(fractions))

        def compute_entropies(duals: DeviceArray) -> DeviceArray:
            terms = xp.log(backend.clip(duals, 1e-300))
            terms *= duals
            return -xp.sum(terms, axis=1, keepdims=True)

        def transfer_mass(rows: slice, _: DeviceArray, scores: DeviceArray) -> list[DeviceArray]:
            duals, changes = take_step(scores)
            old_entropies = compute_entropies(duals)
            removed = (duals + changes) * removed_fractions
            changes += xp.sum(removed, axis=1, keepdims=True) * gain_fractions
            changes -= removed
            del removed  # lowers the peak memory by one array
            duals += changes
            return [compute_entropies(duals) - old_entropies, -changes]

        conjugate_change, dual_sum_change = self.sum_with_gradient(transfer_mass, coef, xp.float64)
        return DualCorrection(conjugate_change, dual_sum + dual_sum_change)

    def _compute_intercept_step(self, coef: Floats, missing_mass: Floats) -> Floats:
        """Return the Newton step on the intercepts that adds `missing_mass`, in relative weights, to the classes."""
        if self.n_scores > MAX_INTERCEPT_NEWTON_CLASSES:
            return np.zeros(self.n_scores)

        def sum_products(rows: slice, _: DeviceArray, scores: DeviceArray) -> list[DeviceArray]:
            duals = self.backend.compute_softmax(scores)
            return [duals.T @ self.apply_weights(rows, -duals)]

        hessian = self.backend.to_host(self.sum_over_scores(sum_products, coef, self.backend.xp.float64)[0])
        np.fill_diagonal(hessian, 0)
        np.fill_diagonal(hessian, -hessian.sum(axis=1) * (1 + 1e-9) + 1e-300)  # makes it definite
        _, step, info = linalg.lapack.dposv(hessian.T, missing_mass, overwrite_a=True)
        if info != 0 or not np.isfinite(step).all():
            return np.zeros(self.n_scores)
        return np.asarray(np.clip(step - np.median(step), -MAX_INTERCEPT_STEP, MAX_INTERCEPT_STEP))
