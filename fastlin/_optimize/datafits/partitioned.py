"""The datafit of data on disk or on Dask. The driver process holds no array with an entry for each row."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from fastlin._data.matrix import compute_standardization, estimate_multiclass_pass_ns, estimate_pass_ns
from fastlin._data.partitioned.base import PartitionedDataset
from fastlin._optimize.convergence import Solution
from fastlin._optimize.datafits import intercepts, partition_tasks
from fastlin._optimize.datafits.base import Datafit, DualCorrection, DualVariables, Evaluation, Point
from fastlin._optimize.datafits.partition_tasks import (
    DatafitSpec,
    DatafitTask,
    DualSpec,
    HessianSpec,
    HessianSums,
    LossParams,
    SamplingSpec,
)
from fastlin._optimize.datafits.partitioned_duals import PartitionedDualPoint
from fastlin._optimize.hessians.matrix_free import MatrixFreeHessian
from fastlin._optimize.hessians.partitioned import PartitionedCholeskyBuilder, build_partitioned_hessian
from fastlin._optimize.penalty import Penalty
from fastlin._parallel.executor import SERIAL_EXECUTOR
from fastlin._utils.arrays import Array, Floats

TASK_OVERHEAD_NS = 2e5
TRANSFER_NS_PER_COEFFICIENT = 3  # to send the coefficients to a task and merge its gradient


class MatrixMetadata:
    """The `MatrixSummary` of a partitioned data set."""

    executor = SERIAL_EXECUTOR  # the driver's, so one-vs-rest fits its classes one at a time

    def __init__(self, dataset: PartitionedDataset) -> None:
        self._statistics = statistics = dataset.statistics
        self.n_samples = statistics.n_samples
        self.n_features = len(statistics.typical_row)
        self.n_workers = dataset.n_threads
        self.typical_row = statistics.typical_row
        self.pass_ns = estimate_pass_ns(self.n_samples, statistics.nnz, statistics.is_sparse)

    def estimate_multiclass_pass_ns(self, n_scores: int) -> float:
        statistics = self._statistics
        return estimate_multiclass_pass_ns(self.n_samples, statistics.nnz, statistics.is_sparse, n_scores=n_scores)

    def compute_standardization(self, with_mean: bool) -> tuple[Floats, Floats]:
        return compute_standardization(*self._statistics.moments, with_mean)


class MarginSummary(NamedTuple):
    """The `RowState` of a partitioned datafit."""

    min_margin: float


class PrefetchedHessian(NamedTuple):
    coef: Floats
    sampling: SamplingSpec
    sums: HessianSums | None


class PartitionedDatafit(Datafit):
    """The sum of the in-memory datafits of all partitions. Each pass is one round of tasks.

    Dual variables are a handle to arrays that are persisted next to their partitions, and Hessian weights are a
    `HessianSpec`. Multiclass problems require the logistic loss.

    Parameters
    ----------
    dataset : PartitionedDataset
    spec : DatafitSpec
    class_weight_totals : tuple of float
        See `Datafit`. It has one entry for each score of a multiclass problem.
    multipliers : DualVariables, optional
        See `Datafit.smooth_hinge`.
    """

    X: MatrixMetadata

    def __init__(
        self,
        dataset: PartitionedDataset,
        spec: DatafitSpec,
        class_weight_totals: tuple[float, ...],
        multipliers: DualVariables = None,
    ) -> None:
        self.dataset = dataset
        self.spec = spec
        self.class_weight_totals = class_weight_totals
        self.multipliers = multipliers
        self.X = MatrixMetadata(dataset)
        self.loss = spec.loss.build_loss()
        self.n_scores = 1 if spec.score_indices is None else len(class_weight_totals)
        self.n_partitions = dataset.n_partitions
        self.pass_ns = self._estimate_round_ns()
        self._prefetch_sampling: SamplingSpec | None = None
        self._prefetched: PrefetchedHessian | None = None

    def _estimate_round_ns(self) -> float:
        compute_ns = self.X.pass_ns if self.n_scores == 1 else self.X.estimate_multiclass_pass_ns(self.n_scores)
        task_ns = TASK_OVERHEAD_NS + TRANSFER_NS_PER_COEFFICIENT * self.X.n_features * self.n_scores
        latency_ns = self.dataset.round_latency_ns * self.dataset.n_threads  # every thread waits
        return float(compute_ns + self.n_partitions * task_ns + latency_ns)

    def map_reduce(self, task: Callable[..., Any], *args: Any, stride: int = 1) -> Any:
        return self.dataset.map_reduce(DatafitTask(self.spec, task, args), self.multipliers, stride=stride)

    def map_persist(self, task: Callable[..., Any], *args: Any) -> Any:
        """Like `map_reduce`, but store each result next to its partition and return a handle to them."""
        return self.dataset.map_persist(DatafitTask(self.spec, task, args), self.multipliers)

    def set_hessian_prefetch(self, sampling: SamplingSpec | None) -> None:
        """Make `evaluate` also compute the sums of an explicit Hessian, which saves a round. None disables this."""
        self._prefetch_sampling = sampling

    def get_prefetched_hessian(self, spec: HessianSpec) -> PrefetchedHessian | None:
        """Return the Hessian sums from the last call of `evaluate`, if they are those of `spec`."""
        if self._prefetched is not None and self._prefetched.coef is spec.coef and spec.is_unmodified:
            return self._prefetched
        return None

    def compute_initial_intercepts(self, fit_intercept: bool) -> Floats | float:
        if self.n_scores == 1:
            return intercepts.compute_binary_intercept(self.loss, self.class_weight_totals, fit_intercept)
        return intercepts.compute_softmax_intercepts(self.class_weight_totals, fit_intercept)

    def compute_initial_loss(self, fit_intercept: bool) -> float:
        if self.n_scores == 1:
            return intercepts.compute_binary_intercept_loss(self.loss, self.class_weight_totals, fit_intercept)
        return intercepts.compute_softmax_intercept_loss(self.class_weight_totals, fit_intercept)

    def evaluate(self, coef: Floats) -> Evaluation:
        sampling = self._prefetch_sampling
        value, gradient, max_negated_margin, hessian_sums = self.map_reduce(partition_tasks.evaluate, coef, sampling)
        self._prefetched = None if sampling is None else PrefetchedHessian(coef, sampling, hessian_sums)
        return Evaluation(coef, MarginSummary(-max_negated_margin), value, np.array(gradient))

    def compute_value(self, coef: Floats) -> tuple[float, MarginSummary]:
        value, max_negated_margin = self.map_reduce(partition_tasks.compute_value, coef)
        return value, MarginSummary(-max_negated_margin)

    def get_min_margin(self, row_state: MarginSummary) -> float:
        return row_state.min_margin

    def scale_row_state(self, row_state: MarginSummary, factor: float) -> MarginSummary:
        return MarginSummary(row_state.min_margin * factor)

    def refine_intercepts(self, solution: Solution, penalty: Penalty) -> Solution:
        self.set_hessian_prefetch(None)
        scales = np.array(self.class_weight_totals if self.n_scores > 1 else [min(self.class_weight_totals)])

        def evaluate_loss(coef: Floats) -> Evaluation:
            return self.evaluate(coef.copy())  # the caller modifies coef, which a task may still refer to

        return intercepts.refine_intercepts_by_secant(solution, evaluate_loss, penalty, scales, intercepts.SECANT_RTOL)

    def compute_hessian_weights(self, point: Point) -> HessianSpec:
        return HessianSpec(point.coef)

    def damp_hessian_weights(self, hessian_weights: HessianSpec, damping: float) -> HessianSpec:
        return hessian_weights._replace(damping=damping)

    def mask_unstable_hessian_weights(self, point: Point, step: Floats, hessian_weights: HessianSpec) -> HessianSpec:
        return hessian_weights._replace(masked_steps=(*hessian_weights.masked_steps, step))

    def create_cholesky_builder(self, penalty: Penalty, fit_intercept: bool) -> PartitionedCholeskyBuilder:
        return PartitionedCholeskyBuilder(self, penalty, fit_intercept, self.n_scores)

    def build_matrix_free_hessian(
        self, penalty: Penalty, fit_intercept: bool, point: Point, hessian_weights: HessianSpec | None = None
    ) -> MatrixFreeHessian:
        if hessian_weights is None:
            hessian_weights = self.compute_hessian_weights(point)
        return build_partitioned_hessian(self, penalty, fit_intercept, hessian_weights)

    def compute_duals(self, point: Point) -> DualVariables:
        return self.map_persist(partition_tasks.compute_duals, point.coef)

    def create_dual_point(self, point: Point, min_dual: float) -> PartitionedDualPoint:
        return PartitionedDualPoint(self, DualSpec(point.coef, min_dual))

    def restore_dual_feasibility(self, point: Point, dual_sum: Floats) -> DualCorrection:
        """Reduce the dual variables of each class that has too much mass by the same fraction in all rows."""
        constraint_residuals = dual_sum[-self.n_scores :]
        if self.n_scores == 1:
            sign = np.sign(constraint_residuals[0])
            mass = self.map_reduce(partition_tasks.compute_class_dual_mass, point.coef, sign)
            factor = max(0, 1 - abs(constraint_residuals[0]) / mass) if mass else 1
            changes = self.map_reduce(partition_tasks.shrink_class_duals, point.coef, sign, factor)
        else:
            masses = np.maximum(np.array(self.class_weight_totals) - constraint_residuals, 1e-300)
            removed_fractions = np.minimum(np.maximum(-constraint_residuals, 0) / masses, 1)
            gains = np.maximum(constraint_residuals, 0)
            changes = self.map_reduce(partition_tasks.transfer_dual_mass, point.coef, removed_fractions, gains)
        conjugate_change, dual_sum_change = changes
        return DualCorrection(conjugate_change, dual_sum + dual_sum_change)

    def smooth_hinge(self, smoothing: float, multipliers: DualVariables = None) -> Self:
        loss = LossParams(logistic=False, dual_upper_bound=1.0, smoothing=smoothing)
        return type(self)(self.dataset, self.spec._replace(loss=loss), self.class_weight_totals, multipliers)

    def screen_rows(self, row_state: MarginSummary, max_margin: float) -> Self:
        return self  # every round reads whole partitions

    def measure_margin_change(self, old_state: MarginSummary, new_state: MarginSummary, radius: float) -> float:
        return math.inf

    def count_column_entries(self) -> Array:
        sums: Array = self.dataset.map_reduce(partition_tasks.count_column_entries)
        return sums
