"""The Hessians of a `PartitionedDatafit`: the in-memory classes, with their sums computed by rounds of tasks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastlin._optimize.datafits import partition_tasks
from fastlin._optimize.datafits.base import Point
from fastlin._optimize.datafits.partition_tasks import (
    DualSpec,
    HessianProductTask,
    HessianSpec,
    HessianSums,
    SamplingSpec,
)
from fastlin._optimize.datafits.partitioned_duals import PartitionedDualPoint
from fastlin._optimize.hessians.base import UnstableCurvature
from fastlin._optimize.hessians.cholesky import CholeskyBuilder, CholeskyHessian, HessianSample, estimate_cholesky_ns
from fastlin._optimize.hessians.matrix_free import (
    MAX_BLOCK_PRECONDITIONER_PASSES,
    BinaryMatrixFreeHessian,
    LossHessian,
    MatrixFreeHessian,
    MulticlassMatrixFreeHessian,
    estimate_block_preconditioner_ns,
)
from fastlin._optimize.hessians.row_sample import estimate_gram_row_ns
from fastlin._optimize.penalty import Penalty
from fastlin._utils.arrays import Array, Floats

if TYPE_CHECKING:
    from fastlin._optimize.datafits.partitioned import PartitionedDatafit

SAMPLE_SIZE_FACTOR = 2  # every partition samples the same fraction, which is less efficient than one global sample
BLOCK_SAMPLE_DIVISOR = 5  # a preconditioner needs fewer rows than a Newton step

# The time to transfer and merge one entry of a partition's matrix.
PREFETCH_NS_PER_ENTRY = 10
BLOCK_NS_PER_ENTRY = 2

# The sums are recomputed if the distance from their origin to the centre exceeds this fraction of a diagonal entry,
# because subtracting it would cancel. Binary sums may be float32.
MAX_BINARY_OFFSET_FRACTION = 0.9
MAX_MULTICLASS_OFFSET_FRACTION = 0.999


class PartitionedCholeskyBuilder(CholeskyBuilder):
    """Builds explicit Hessians from sums over the partitions.

    The sums are taken about `origin`, the centre of the previous Hessian, and are shifted to the new centre afterwards.
    If a round costs more than the sums, they are computed in the same round as each gradient.
    """

    datafit: PartitionedDatafit

    def __init__(self, datafit: PartitionedDatafit, penalty: Penalty, fit_intercept: bool, n_scores: int) -> None:
        super().__init__(datafit, penalty, fit_intercept, n_scores)
        self.origin = self.center
        self.sample_size *= SAMPLE_SIZE_FACTOR
        X = datafit.X
        compute_ns = min(self.sample_size, X.n_samples) * estimate_gram_row_ns(X.n_features, n_scores)
        transfer_ns = PREFETCH_NS_PER_ENTRY * datafit.n_partitions * (X.n_features * n_scores) ** 2
        self.prefetches = (
            n_scores == datafit.n_scores
            and datafit.dataset.round_latency_ns > 0
            and compute_ns + transfer_ns < datafit.pass_ns
        )
        self._per_score_sums: tuple[SamplingSpec, tuple[HessianSums | None, ...]] | None = None
        self.update_sampling()

    def update_sampling(self) -> SamplingSpec:
        """Return the current sampling parameters, and pass them to the datafit if it prefetches the sums."""
        fraction = self.sample_size / self.datafit.X.n_samples
        sampling = SamplingSpec(fraction, self.center, self.scale, self.origin, self.dtype)
        self.datafit.set_hessian_prefetch(sampling if self.prefetches else None)
        return sampling

    def compute_sums(self, spec: HessianSpec) -> tuple[SamplingSpec, HessianSums | None]:
        """Run one round with the current sampling parameters."""
        sampling = self.update_sampling()
        return sampling, self.datafit.map_reduce(partition_tasks.compute_hessian_sums, spec, sampling)

    def build_exact(self, hessian_weights: HessianSpec) -> CholeskyHessian:
        exact_hessian = super().build_exact(hessian_weights)
        self.update_sampling()  # so that later gradients prefetch a sampled Hessian again
        return exact_hessian

    def build_per_score(self, spec: HessianSpec) -> list[CholeskyHessian]:
        """Build the diagonal block of every softmax score in one round."""
        sampling = self.update_sampling()
        sums = self.datafit.map_reduce(partition_tasks.compute_per_score_hessian_sums, spec, sampling)
        self._per_score_sums = (sampling, sums)
        return [self.build(spec._replace(score_index=index)) for index in range(self.datafit.n_scores)]

    def draw_sample(self, hessian_weights: HessianSpec) -> HessianSample:
        rows = PartitionedRowSample(self, hessian_weights, *self._get_or_compute_sums(hessian_weights))
        max_offset = MAX_BINARY_OFFSET_FRACTION if self.n_scores == 1 else MAX_MULTICLASS_OFFSET_FRACTION
        is_preconditioner = hessian_weights.score_index is not None  # which tolerates rounding errors
        if (
            self.fit_intercept
            and not is_preconditioner
            and rows.total_weight
            and rows.compute_offset_fraction() > max_offset
        ):
            self.origin = rows.center
            rows.recompute_sums()
        self.origin = rows.center
        self.update_sampling()
        build_ns = 0.0
        if not self.prefetches:
            build_ns = self.datafit.pass_ns + estimate_cholesky_ns(self.datafit, self.n_scores, rows.n_rows)
        return HessianSample(rows, rows.total_weight, rows.center, build_ns)

    def _get_or_compute_sums(self, spec: HessianSpec) -> tuple[SamplingSpec, HessianSums | None]:
        if self._per_score_sums is not None and spec.score_index is not None:
            sampling, sums = self._per_score_sums
            return sampling, sums[spec.score_index]
        prefetched = self.datafit.get_prefetched_hessian(spec)
        if prefetched is not None:
            return prefetched.sampling, prefetched.sums
        return self.compute_sums(spec)


class PartitionedRowSample:
    """The `GramRows` that is the union of the partitions' `RowSample`s. It is always centred on its own mean."""

    def __init__(
        self, builder: PartitionedCholeskyBuilder, spec: HessianSpec, sampling: SamplingSpec, sums: HessianSums | None
    ) -> None:
        self._builder = builder
        self._spec = spec
        self._set_sums(sampling, sums)

    def recompute_sums(self) -> None:
        """Repeat the round with the builder's current origin and precision."""
        self._set_sums(*self._builder.compute_sums(self._spec))

    def _set_sums(self, sampling: SamplingSpec, sums: HessianSums | None) -> None:
        if sums is None:
            n_features = len(sampling.origin)
            n_scores = self._builder.n_scores
            shape = (n_features * (n_features + 1),) if n_scores == 1 else (n_features + 1, n_scores) * 2
            sums = HessianSums(0, 0, np.zeros(n_features + 1), 0.0, np.zeros(shape))
        self._sampling = sampling
        self._products = sums.products
        self.n_rows = sums.n_rows
        self.is_subsampled = sums.n_subsampled_partitions > 0
        self.total_weight = sums.total_weight
        self.center = sampling.origin
        if self._builder.fit_intercept and self.total_weight > 0:
            self.center = sampling.origin + sums.row_sums[:-1] / self.total_weight
        self._offset = (self.center - sampling.origin) * sampling.scale

    def compute_offset_fraction(self) -> float:
        """Return the largest fraction of a diagonal entry that is due to the offset of the centre from the origin."""
        n_features = len(self.center)
        if self._products.ndim == 1:
            diagonal = self._products[:-n_features][:: n_features + 1]
        else:
            diagonal = np.einsum("jkjk->j", self._products)[:-1]
        fractions = self._offset**2 / np.maximum(diagonal, 1e-30)
        return float(np.where(np.abs(self._offset) > 1e-13, fractions, 0.0).max())

    def compute_gram(self, total_weight: float, center: Floats, scale: Floats, dtype: type) -> Array:
        if dtype is not self._sampling.dtype:
            self.recompute_sums()
        gram = np.array(self._products, np.float64)
        gram[: -len(center)] -= np.outer(self._offset, self._offset).ravel()
        return np.asarray(gram * (self.total_weight / total_weight), dtype)

    def compute_class_blocks(self, total_weight: float, center: Floats, scale: Floats, fit_intercept: bool) -> Floats:
        blocks = self._products * (self.total_weight / total_weight)
        blocks[:-1] -= self._offset[:, None, None, None] * blocks[-1]
        blocks[:, :, :-1] -= self._offset[:, None] * blocks[:, :, -1:]
        if not fit_intercept:
            blocks[-1] = 0
            blocks[:, :, -1] = 0
        return np.asarray(blocks)

    def measure_unstable_curvature(
        self, point: Point, step: Floats, center: Floats, scale: Floats
    ) -> UnstableCurvature | None:
        unstable: UnstableCurvature | None = self._builder.datafit.map_reduce(
            partition_tasks.measure_unstable_curvature, self._spec, self._sampling, point.coef, step, center, scale
        )
        return unstable

    def create_dual_point(self, point: Point) -> PartitionedDualPoint:
        return PartitionedDualPoint(self._builder.datafit, DualSpec(point.coef, sample=(self._spec, self._sampling)))


class PartitionedHessianRows:
    """The `HessianRows` of a matrix-free Hessian: all rows with non-zero Hessian weights."""

    def __init__(self, datafit: PartitionedDatafit, spec: HessianSpec, n_rows: int) -> None:
        self._datafit = datafit
        self._spec = spec
        self._persisted_weights: Any = None
        self.n_rows = n_rows

    def matvec(self, vector: Floats) -> Floats:
        datafit = self._datafit
        if self._persisted_weights is None:
            self._persisted_weights = datafit.map_persist(partition_tasks.compute_hessian_weights, self._spec)
        return np.array(datafit.dataset.map_reduce(HessianProductTask(datafit.spec, vector), self._persisted_weights))

    def measure_unstable_curvature(
        self, point: Point, step: Floats, center: Floats, scale: Floats
    ) -> UnstableCurvature | None:
        unstable: UnstableCurvature | None = self._datafit.map_reduce(
            partition_tasks.measure_unstable_curvature, self._spec, None, point.coef, step, center, scale
        )
        return unstable

    def create_dual_point(self, point: Point) -> PartitionedDualPoint:
        return PartitionedDualPoint(self._datafit, DualSpec(point.coef, sample=(self._spec, None)))


def build_partitioned_hessian(
    datafit: PartitionedDatafit, penalty: Penalty, fit_intercept: bool, spec: HessianSpec
) -> MatrixFreeHessian:
    """Implement `build_matrix_free_hessian` for a partitioned datafit."""
    n_scores = datafit.n_scores
    n_rows, moments, class_curvatures = datafit.map_reduce(
        partition_tasks.compute_hessian_moments, spec, datafit.X.typical_row
    )
    rows = PartitionedHessianRows(datafit, spec, n_rows)
    loss_hessian = LossHessian(rows, rows.matvec, *moments)
    if n_scores == 1:
        return BinaryMatrixFreeHessian(datafit, penalty, fit_intercept, loss_hessian)

    blocks: list[CholeskyHessian] = []
    transfer_ns = BLOCK_NS_PER_ENTRY * datafit.n_partitions * n_scores * datafit.X.n_features**2
    if estimate_block_preconditioner_ns(datafit) + transfer_ns < MAX_BLOCK_PRECONDITIONER_PASSES * datafit.pass_ns:
        builder = PartitionedCholeskyBuilder(datafit, penalty, fit_intercept, 1)
        builder.sample_size /= BLOCK_SAMPLE_DIVISOR
        if spec.coef[:-n_scores].any():
            blocks = builder.build_per_score(spec)
        else:  # at zero coefficients, the blocks differ only by a factor
            class_fractions = class_curvatures / (class_curvatures.sum() + 1e-300)
            blocks = [builder.build(spec._replace(score_index=int(class_fractions.argmax())))] * n_scores
    return MulticlassMatrixFreeHessian(datafit, penalty, fit_intercept, loss_hessian, class_curvatures, blocks)
