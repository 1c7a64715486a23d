"""The interface of a Hessian of the loss plus the L2 penalty.

Columns are implicitly centred on their means under the Hessian weights, without a copy of X. That decouples them from
the intercept, so a large offset, such as that of a timestamp, does not affect the conditioning.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

import numpy as np

from fastlin._optimize.datafits.base import Datafit, DualPoint, Evaluation, Point
from fastlin._optimize.penalty import Penalty
from fastlin._utils.arrays import Floats

# Lower limits on the total Hessian weight, relative to the total sample weight. If no row is in the quadratic part of
# a smoothed hinge, a rounding error in the gradient would otherwise cause a huge step.
MIN_LOGISTIC_CURVATURE = 1e-30
MIN_HINGE_CURVATURE = 1e-11  # times the curvature of the quadratic part


class UnstableCurvature(NamedTuple):
    """The part of a Hessian that comes from Hessian weights that are unstable along a step."""

    quadratic_form: float  # its contribution to step' H step
    weight: float  # its contribution to the total Hessian weight
    column_fractions: Floats  # its fraction of each feature's diagonal entry
    max_row_leverage: float  # an estimate for the row that contributes most

    def merge(self, other: "UnstableCurvature") -> "UnstableCurvature":
        return UnstableCurvature(
            self.quadratic_form + other.quadratic_form,
            self.weight + other.weight,
            self.column_fractions + other.column_fractions,
            max(self.max_row_leverage, other.max_row_leverage),
        )


class HessianRows(Protocol):
    """The rows, in memory or in partitions, over which a Hessian is summed."""

    @property
    def n_rows(self) -> int: ...

    def measure_unstable_curvature(
        self, point: Point, step: Floats, center: Floats, scale: Floats
    ) -> UnstableCurvature | None:
        """Return the unstable part of the Hessian of `(X - center) * scale`, or None if all weights are stable."""

    def create_dual_point(self, point: Point) -> DualPoint | None:
        """Return these rows' dual variables at `point`, with this Hessian's weights, or None if that is unsupported."""


class HessianOperator(ABC):
    """An approximation H of the Hessian at one point.

    Attributes
    ----------
    rows : HessianRows
    n_rows : int
        The number of rows that contribute to H.
    center : ndarray of shape (n_features,)
        The column means under the Hessian weights, or zeros without an intercept.
    total_weight : float
        The sum of the Hessian weights.
    diagonal : ndarray of shape (n_features,)
        The diagonal of H for the centred columns, summed over the scores.
    """

    center: Floats
    diagonal: Floats

    def __init__(
        self, datafit: Datafit, penalty: Penalty, fit_intercept: bool, rows: HessianRows, total_weight: float
    ) -> None:
        self.penalty = penalty
        self.fit_intercept = fit_intercept
        self.n_rows = rows.n_rows
        self.rows = rows
        loss = datafit.loss
        min_curvature = MIN_LOGISTIC_CURVATURE if loss.logistic else MIN_HINGE_CURVATURE / loss.smoothing
        self.total_weight = max(total_weight, datafit.total_weight * min_curvature)

    @abstractmethod
    def solve(self, vector: Floats) -> Floats:
        """Return `inv(H) @ vector`. Requires a penalty without an L1 term."""

    def compute_newton_step(self, point: Evaluation, inexact: bool = False) -> Floats:
        """Return the step to the minimum of the quadratic model at `point`, or near it if `inexact` is true."""
        return self.solve(-point.gradient)

    def measure_instability(self, point: Point, step: Floats) -> tuple[float, float]:
        """Measure the part of H whose Hessian weights are unstable along `step`.

        Returns its contribution to `step' H step`, and its largest fraction of H in any direction. The fraction is
        estimated from single columns, single rows and the intercept.
        """
        scale = 1 / np.sqrt(np.where(self.diagonal > 0, self.diagonal, np.inf))
        unstable = self.rows.measure_unstable_curvature(point, step, self.center, scale)
        if unstable is None:
            return 0.0, 0.0
        intercept_fraction = unstable.weight / self.total_weight if self.fit_intercept else 0.0
        return unstable.quadratic_form, max(
            float(unstable.column_fractions.max()), unstable.max_row_leverage, intercept_fraction
        )
