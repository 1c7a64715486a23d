"""What the binary and multiclass states of dual coordinate descent have in common."""

import math
from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np

from fastlin._optimize.datafits.in_memory import InMemoryDatafit
from fastlin._optimize.duality import compute_dual_objective
from fastlin._optimize.problem import Problem
from fastlin._utils.arrays import Array, Floats

# The intercept's feature is small compared with a typical row, unless its class has so little weight that it could
# then barely move the intercept.
INTERCEPT_NORM_FRACTION = 0.02
MIN_INTERCEPT_CURVATURE = 4

# The time of an epoch, in passes and in the scalar work for each row. Updates of single rows cannot use BLAS.
BINARY_PASSES_PER_EPOCH = 1.5
SPARSE_MULTICLASS_PASSES_PER_EPOCH = 2
DENSE_MULTICLASS_PASSES_PER_EPOCH = 6
LOGISTIC_UPDATE_NS = 15
HINGE_UPDATE_NS = 5


def estimate_epoch_ns(datafit: InMemoryDatafit) -> float:
    """Return the time of one epoch over all rows."""
    if datafit.n_scores > 1:
        n_passes = SPARSE_MULTICLASS_PASSES_PER_EPOCH if datafit.X.is_sparse else DENSE_MULTICLASS_PASSES_PER_EPOCH
        return n_passes * datafit.pass_ns
    update_ns = LOGISTIC_UPDATE_NS if datafit.loss.logistic else HINGE_UPDATE_NS
    return BINARY_PASSES_PER_EPOCH * datafit.pass_ns + datafit.X.n_samples * update_ns


def choose_intercept_scaling(problem: Problem, class_weight_total: float) -> float:
    """Return the squared value of the constant feature that represents the intercept, or 0 without an intercept.

    That feature's penalty is centred on the intercept of the previous epoch, so it vanishes at convergence.
    """
    if not problem.fit_intercept:
        return 0.0
    mean_squared_norm = problem.get_in_memory_datafit().X.mean_squared_norm
    return max(INTERCEPT_NORM_FRACTION * mean_squared_norm, MIN_INTERCEPT_CURVATURE / class_weight_total)


class DualState(ABC):
    """The state of dual coordinate descent.

    Attributes
    ----------
    duals : array-like of shape (n_samples,) or (n_samples, n_scores)
    dual_sum : ndarray with the layout of `coef`
        The coefficients that the dual variables imply, followed by the residuals of the intercepts' constraints.
    order : int32 ndarray of shape (n_samples,)
        Its first `n_active` entries are the active set. The kernels mark a row for removal by a negative entry.
    shrinking_threshold : float
        A row leaves the active set if its dual gradient pushes it against a bound by more than this.
    """

    duals: Any
    dual_sum: Floats

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem = problem
        self.datafit = problem.get_in_memory_datafit()
        self.seed = seed  # is incremented in each epoch
        n_samples = self.datafit.X.n_samples
        self.order = np.arange(n_samples, dtype=np.int32)
        self.n_active = n_samples
        self.shrinking_threshold = math.inf
        self.row_ns = estimate_epoch_ns(self.datafit) / n_samples

    def compute_bound(self) -> float:
        """Return the dual objective, assuming that `dual_sum` has no rounding errors."""
        restore_feasibility = partial(self.datafit.rebalance_duals, self.duals.__getitem__)
        loss_conjugate = self.datafit.compute_conjugate(self.duals)
        return compute_dual_objective(self.problem, loss_conjugate, self.dual_sum, restore_feasibility)

    @abstractmethod
    def run_epoch(self) -> float:
        """Update each active row once, and return the sum of the rows' duality gaps just before their updates."""

    @abstractmethod
    def evaluate(self) -> tuple[float, Floats, float]:
        """Return the primal objective, the margins, and a lower bound on the optimum. Takes one pass over X."""

    @abstractmethod
    def update_active_set(self, margins: Floats) -> None:
        """Recompute the active set from the margins of all rows."""

    @abstractmethod
    def extrapolate(self) -> None:
        """Apply momentum along the change of the last epoch, if the state supports it."""

    @abstractmethod
    def disable_parallel_updates(self) -> None:
        """From now on, take only exact serial steps, each of which increases the dual objective."""

    @abstractmethod
    def finalize(self) -> tuple[Floats, Array | None]:
        """Return the coefficients and the dual variables. The state cannot be used afterwards."""
