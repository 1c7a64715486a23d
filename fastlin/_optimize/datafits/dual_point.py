"""The `DualPoint` of rows in memory."""

from abc import abstractmethod

import numpy as np

from fastlin._optimize.datafits.base import DualCorrection, DualPoint, DualSums, Point
from fastlin._optimize.datafits.in_memory import InMemoryDatafit
from fastlin._utils.arrays import Floats

# A move that leaves less than this fraction of a dual variable sets it to zero. For a row that an unpenalised model
# separates, zero is the only feasible value, and Newton steps would reach it only up to rounding errors.
MIN_REMAINING_FRACTION = 1e-3


class InMemoryDualPoint(DualPoint):
    """Stores the dual variables that `point` implies for the rows of `datafit`.

    `hessian_weights` define the effect of a step until `update_hessian_weights` replaces them. Dual variables below
    `min_dual` are set to zero. The attribute `duals` holds the current ones.
    """

    def __init__(
        self, datafit: InMemoryDatafit, point: Point, hessian_weights: Floats | None = None, min_dual: float = 0.0
    ) -> None:
        self._datafit = datafit
        self._hessian_weights = hessian_weights
        self._min_dual = min_dual
        self._row_weights = np.abs(datafit.sample_weight)
        self._initial_duals: Floats = datafit.compute_duals(point)
        self.duals = self._initial_duals
        if min_dual:
            self.duals = self._clip(self.duals.copy())

    @abstractmethod
    def _compute_dual_changes(self, hessian_weights: Floats, step: Floats) -> Floats:
        """Return the first-order change of the dual variables along `step`, as a new array."""

    @abstractmethod
    def _clip(self, duals: Floats) -> Floats:
        """Move `duals`, the successors of the current dual variables, into the conjugate's domain in place."""

    @abstractmethod
    def _compute_hessian_weights(self) -> Floats: ...

    @abstractmethod
    def _compute_term_weights(self) -> Floats:
        """Return the magnitude of each row's factor in `dual_sum`, with shape (n_scores, n_samples)."""

    def move(self, step: Floats) -> None:
        assert self._hessian_weights is not None
        duals = self._compute_dual_changes(self._hessian_weights, step)
        duals += self.duals
        self.duals = self._clip(duals)

    def update_hessian_weights(self) -> Floats:
        self._hessian_weights = self._compute_hessian_weights()
        return self._hessian_weights

    def compute_sums(self) -> DualSums:
        return DualSums(self._compute_conjugate(self.duals), self._datafit.compute_dual_sum(self.duals))

    def compute_changes(self) -> DualSums:
        datafit = self._datafit
        conjugate_change = self._compute_conjugate(self.duals) - self._compute_conjugate(self._initial_duals)
        return DualSums(conjugate_change, datafit.compute_dual_sum(self.duals - self._initial_duals))

    def compute_term_norms(self) -> Floats:
        X = self._datafit.X
        origin = np.zeros(X.n_features)
        norms = np.zeros((X.n_features + 1, self._datafit.n_scores))
        for score_index, term_weights in enumerate(self._compute_term_weights()):
            max_weight = term_weights.max(initial=0)
            if max_weight > 0:
                squared_weights = np.square(term_weights / max_weight)  # the division prevents overflow
                total_weight = squared_weights.sum()
                mean, squares = X.compute_column_moments(squared_weights, origin)
                norms[:, score_index] = max_weight * np.sqrt(np.append(squares + total_weight * mean**2, total_weight))
        return norms.reshape(-1)

    def restore_feasibility(self, dual_sum: Floats) -> DualCorrection:
        return self._datafit.rebalance_duals(self.duals.__getitem__, dual_sum)

    def _compute_conjugate(self, duals: Floats) -> float:
        return self._datafit.compute_conjugate(duals)

    def _zero_small_duals(self, duals: Floats) -> None:
        duals[duals < MIN_REMAINING_FRACTION * self.duals + self._min_dual] = 0


class BinaryDualPoint(InMemoryDualPoint):
    def _compute_dual_changes(self, hessian_weights: Floats, step: Floats) -> Floats:
        changes = self._datafit.compute_score_changes(step)
        changes *= hessian_weights / (-1e-300 - self._row_weights)
        return changes

    def _clip(self, duals: Floats) -> Floats:
        self._zero_small_duals(duals)
        return np.minimum(duals, self._datafit.loss.dual_upper_bound, out=duals)

    def _compute_hessian_weights(self) -> Floats:
        loss = self._datafit.loss
        if loss.logistic:
            return np.asarray(self._row_weights * self.duals * (1 - self.duals))
        is_interior = (self.duals > 0) & (self.duals < loss.dual_upper_bound)
        return np.where(is_interior, self._row_weights / loss.smoothing, 0.0)

    def _compute_term_weights(self) -> Floats:
        return np.atleast_2d(self._row_weights * self.duals)


class MulticlassDualPoint(InMemoryDualPoint):
    def _compute_conjugate(self, duals: Floats) -> float:
        """Correct the entropy for the rounding error of the label's variable, which matters if the others are tiny."""
        conjugate = self._datafit.compute_conjugate(duals)
        if not self._datafit.loss.logistic:
            return conjugate
        is_other_class = np.arange(self._datafit.n_scores) != self._datafit.labels[:, None]
        other_mass = duals.sum(axis=1, where=is_other_class)
        return conjugate + float(self._row_weights @ (other_mass - (1 - (1 - other_mass))))

    def _compute_dual_changes(self, hessian_weights: Floats, step: Floats) -> Floats:
        changes = self._datafit.compute_score_changes(step)
        # The result is invariant under this shift, which avoids cancellation if one class dominates a row's weights.
        changes -= np.take_along_axis(changes, hessian_weights.argmax(axis=1)[:, None], axis=1)
        mean_changes = np.einsum("ik,ik->i", hessian_weights, changes) / (hessian_weights.sum(axis=1) + 1e-300)
        changes -= mean_changes[:, None]
        changes *= hessian_weights / (self._row_weights[:, None] + 1e-300)
        return changes

    def _clip(self, duals: Floats) -> Floats:
        self._zero_small_duals(duals)
        duals /= duals.sum(axis=1, keepdims=True)
        return duals

    def _compute_hessian_weights(self) -> Floats:
        loss = self._datafit.loss
        curvatures = self.duals if loss.logistic else (self.duals > 0) / loss.smoothing
        return np.asarray(curvatures * self._row_weights[:, None])

    def _compute_term_weights(self) -> Floats:
        term_weights = self.duals * self._row_weights[:, None]
        label_indices = (np.arange(len(term_weights)), self._datafit.labels)
        term_weights[label_indices] = 0
        term_weights[label_indices] = term_weights.sum(axis=1)
        return np.ascontiguousarray(term_weights.T)


def create_in_memory_dual_point(
    datafit: InMemoryDatafit, point: Point, hessian_weights: Floats | None = None, min_dual: float = 0.0
) -> InMemoryDualPoint:
    """Return the `InMemoryDualPoint` for a binary or a multiclass datafit."""
    if datafit.n_scores == 1:
        return BinaryDualPoint(datafit, point, hessian_weights, min_dual)
    return MulticlassDualPoint(datafit, point, hessian_weights, min_dual)
