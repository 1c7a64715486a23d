"""The interface of the loss term, which is all that a primal solver knows about the data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from fastlin._kernels.batch.losses import Loss
from fastlin._optimize.convergence import Solution
from fastlin._optimize.line_search import LineFunction
from fastlin._optimize.penalty import Penalty
from fastlin._utils.arrays import Array, Floats

if TYPE_CHECKING:
    from fastlin._optimize.datafits.in_memory import InMemoryDatafit
    from fastlin._optimize.hessians.cholesky import CholeskyBuilder
    from fastlin._optimize.hessians.matrix_free import MatrixFreeHessian

NEGLIGIBLE_PASS_NS = 50_000  # a shorter pass over X costs less than the Python code of an iteration

# Per-row quantities. Each datafit chooses their representation, and a primal solver only passes them back to it.
RowState: TypeAlias = Any  # the margins at some coefficients, or a summary of them
DualVariables: TypeAlias = Any
HessianWeights: TypeAlias = Any  # each row's weight times the second derivative of its loss in its scores


@dataclass(slots=True)
class Point:
    coef: Floats
    row_state: RowState


@dataclass(slots=True)
class Evaluation(Point):
    """The value and gradient of a datafit or of a problem. The gradient never includes the L1 penalty."""

    value: float
    gradient: Floats


class DualCorrection(NamedTuple):
    """The effect of changing the dual variables so that they satisfy the intercepts' constraints."""

    conjugate_change: float  # -inf if no feasible point was found
    dual_sum: Floats  # after the change


class DualSums(NamedTuple):
    """The two sums over rows that determine the dual objective. duality.py defines them."""

    conjugate: float
    dual_sum: Floats


class DualPoint(ABC):
    """The dual variables of some rows. They start as those of a primal point, and stay in the conjugate's domain."""

    @abstractmethod
    def move(self, step: Floats) -> None:
        """Change the dual variables to first order along the primal `step`, and clip them to the domain.

        Unless one is clipped, `dual_sum` changes by `-H @ step`, where H is the loss's Hessian for the current weights.
        """

    @abstractmethod
    def update_hessian_weights(self) -> HessianWeights:
        """Return the Hessian weights that the current dual variables imply, and use them for the following moves."""

    @abstractmethod
    def compute_sums(self) -> DualSums: ...

    @abstractmethod
    def compute_changes(self) -> DualSums:
        """Return the change of the sums from all moves."""

    @abstractmethod
    def compute_term_norms(self) -> Floats:
        """Return, for each entry of `dual_sum`, the 2-norm of the rows' terms. It determines the rounding error."""

    def restore_feasibility(self, dual_sum: Floats) -> DualCorrection | None:
        """Like `Datafit.restore_dual_feasibility`, without changing this point. Return None if that is not cheap."""
        return None


class MatrixSummary(Protocol):
    """The properties of X that are available without reading its rows."""

    n_samples: int
    n_features: int
    n_workers: int  # the number of threads that share a pass

    @property
    def typical_row(self) -> Floats: ...

    def compute_standardization(self, with_mean: bool) -> tuple[Floats, Floats]: ...


class LineAccess(Protocol):
    """The capability to evaluate the objective along a line without a pass over X for each step length."""

    def restrict_to_line(self, start: Point, step: Floats, penalty: Penalty, end: Point | None = None) -> LineFunction:
        """Return `t -> objective(start.coef + t * step)`. Passing the point at t = 1 as `end` saves a pass."""


class Datafit(ABC):
    """The function `sum_i sample_weight_i * loss(y_i, X_i @ w + b)`, where `sample_weight` includes the factor C.

    A row's margin is the score of its true class minus the highest other score; for binary problems it is its score
    times the sign of its label. The executor is part of the matrix or data set that a datafit holds.

    Attributes
    ----------
    X : MatrixSummary
    loss : Loss
    n_scores : int
        1 for binary problems, and otherwise the number of classes.
    multipliers : DualVariables or None
        The argument of `smooth_hinge`, if this datafit is its result.
    pass_ns : float
        The time of `evaluate`.
    class_weight_totals : tuple of float
        The sum of `sample_weight` over each class. For binary problems, the positive class is first.
    n_partitions : int
        The number of parts of X that `map_reduce` processes separately.
    requires_duality_gap : bool
        Whether only the duality gap of an iterate may end a fit, because the datafit cannot verify other estimates.
    """

    X: MatrixSummary
    loss: Loss
    n_scores: int
    multipliers: DualVariables
    pass_ns: float
    class_weight_totals: tuple[float, ...]
    n_partitions: int
    requires_duality_gap = False

    @property
    def in_memory(self) -> InMemoryDatafit | None:
        """Access to single rows and columns, or None if the data does not allow it."""
        return None

    @property
    def line_access(self) -> LineAccess | None:
        """Access to line searches on cached margins, or None if each step length takes a pass."""
        return None

    @property
    def is_shift_invariant(self) -> bool:
        """Whether the loss depends only on the differences between a row's scores."""
        return self.n_scores > 1

    def create_low_precision_datafit(self) -> Datafit | None:
        """Return the same loss with a faster and less precise `evaluate`, or None if there is none."""
        return None

    @property
    def total_weight(self) -> float:
        return sum(self.class_weight_totals)

    def make_zero_coef(self) -> Floats:
        return np.zeros((self.X.n_features + 1) * self.n_scores)

    def fits_memory_budget(self, bytes_per_score: float) -> bool:
        """Return whether a solver may store `bytes_per_score * n_samples * n_scores` bytes."""
        return True

    # Values and gradients

    @abstractmethod
    def compute_initial_intercepts(self, fit_intercept: bool) -> Floats | float:
        """Return good intercepts for a model whose coefficients are zero. They broadcast to shape (n_scores,)."""

    @abstractmethod
    def compute_initial_loss(self, fit_intercept: bool) -> float:
        """Return the loss of that model, without a pass over X."""

    @abstractmethod
    def evaluate(self, coef: Floats) -> Evaluation:
        """Return the loss and its gradient, including the derivatives in the intercepts. The caller may modify it."""

    @abstractmethod
    def compute_value(self, coef: Floats) -> tuple[float, RowState]:
        """Return the loss and the row state, without the gradient."""

    @abstractmethod
    def get_min_margin(self, row_state: RowState) -> float:
        """Return the smallest margin of any row."""

    @abstractmethod
    def scale_row_state(self, row_state: RowState, factor: float) -> RowState:
        """Return the row state at `factor * coef` from that at `coef`, for `factor > 0`."""

    @abstractmethod
    def refine_intercepts(self, solution: Solution, penalty: Penalty) -> Solution:
        """Return `solution` with its intercepts optimised for its other coefficients. Requires a smooth loss."""

    # Second derivatives

    @abstractmethod
    def compute_hessian_weights(self, point: Point) -> HessianWeights:
        """Return each row's weight times the second derivative of its loss at `point`."""

    @abstractmethod
    def damp_hessian_weights(self, hessian_weights: HessianWeights, damping: float) -> HessianWeights:
        """Return the Hessian weights with `damping` added to the second derivative of each row's loss."""

    @abstractmethod
    def mask_unstable_hessian_weights(
        self, point: Point, step: Floats, hessian_weights: HessianWeights
    ) -> HessianWeights:
        """Return the Hessian weights with zeros for those that are much smaller at `point` or at `point + step`."""

    @abstractmethod
    def create_cholesky_builder(self, penalty: Penalty, fit_intercept: bool) -> CholeskyBuilder:
        """Return the builder of explicit Hessians of this loss plus `penalty`."""

    @abstractmethod
    def build_matrix_free_hessian(
        self, penalty: Penalty, fit_intercept: bool, point: Point, hessian_weights: HessianWeights = None
    ) -> MatrixFreeHessian:
        """Return the Hessian of this loss plus `penalty` as an operator.

        `hessian_weights` defaults to those at `point`. If they are omitted and would exceed the memory budget, the
        result supports only `precondition`.
        """

    # Duality

    @abstractmethod
    def compute_duals(self, point: Point) -> DualVariables:
        """Return the dual variables that `point` implies, which are the derivatives of the rows' losses."""

    @abstractmethod
    def restore_dual_feasibility(self, point: Point, dual_sum: Floats) -> DualCorrection:
        """Change the dual variables that `point` implies until the intercepts' entries of `dual_sum` are zero."""

    def create_dual_point(self, point: Point, min_dual: float) -> DualPoint | None:
        """Return the dual variables of all rows at `point`, with zeros for those below `min_dual`.

        Its Hessian weights are undefined until they are updated. With None, only `compute_duality_gap` can prove a gap.
        """
        return None

    # The augmented Lagrangian of the hinge

    @abstractmethod
    def smooth_hinge(self, smoothing: float, multipliers: DualVariables = None) -> Self:
        """Return the datafit of the hinge with its kink replaced by a quadratic over a margin width of `smoothing`.

        The result is a lower bound on the hinge, and is tight where `multipliers` are the hinge's dual variables.
        """

    @abstractmethod
    def screen_rows(self, row_state: RowState, max_margin: float) -> Self:
        """Return a datafit that may omit rows whose margin is at least `max_margin` and whose multipliers are zero."""

    @abstractmethod
    def measure_margin_change(self, old_state: RowState, new_state: RowState, radius: float) -> float:
        """Return the root mean square change of the margins that end within `radius` of 1, or infinity if unknown."""

    # Other sums over rows

    @abstractmethod
    def count_column_entries(self) -> Array:
        """Return an int64 array of shape (n_features, 2): each column's nnz and the sum of its binary exponents."""

    @abstractmethod
    def map_reduce(self, task: Callable[..., Any], *args: Any, stride: int = 1) -> Any:
        """Return the merged results of `task(local_datafit, *args)` on every `stride`-th partition.

        `local_datafit` is the `InMemoryDatafit` of the partition. `task` and `args` must be picklable.
        """


def center_across_classes(vector: Floats, n_scores: int) -> Floats:
    """Subtract from each feature's entries their mean over the classes.

    Without an L1 penalty, the optimum of a multiclass problem has this form.
    """
    by_feature = vector.reshape(-1, n_scores)
    return np.asarray(by_feature - by_feature.mean(axis=1, keepdims=True)).reshape(-1)


def center_gradient(gradient: Floats, center: Floats, n_scores: int) -> Floats:
    """Return the gradient in the coefficients of the centred matrix `X - center`."""
    centered = gradient.copy()
    if n_scores == 1:  # a scalar factor has less overhead than broadcasting
        centered[:-1] -= center * gradient[-1]
    else:
        centered[:-n_scores] -= (center[:, None] * gradient[-n_scores:]).ravel()
    return centered
