"""The tasks that `PartitionedDatafit` runs on each partition, possibly in another process.

Each task receives the partition's `InMemoryDatafit`, and returns sums that `PartitionedDataset.map_reduce` can merge.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.loss_weights import compute_loss_weights
from fastlin._data.partitioned.base import Maximum
from fastlin._data.partitioned.partition import Partition
from fastlin._data.statistics import Moments
from fastlin._kernels.batch.losses import Loss
from fastlin._optimize.datafits import in_memory
from fastlin._optimize.datafits.base import Point
from fastlin._optimize.datafits.binary import BinaryDatafit
from fastlin._optimize.datafits.dual_point import InMemoryDualPoint, create_in_memory_dual_point
from fastlin._optimize.datafits.in_memory import InMemoryDatafit
from fastlin._optimize.datafits.multiclass import MulticlassDatafit, redistribute_dual_mass
from fastlin._optimize.hessians.base import UnstableCurvature
from fastlin._optimize.hessians.row_sample import (
    RowSample,
    compute_binary_hessian_product,
    compute_multiclass_hessian_product,
    draw_row_sample,
)
from fastlin._utils.arrays import Array, Codes, Floats

MIN_SAMPLED_ROWS_PER_PARTITION = 50


class LossParams(NamedTuple):
    """The picklable form of a `Loss`."""

    logistic: bool
    dual_upper_bound: float
    smoothing: float

    @classmethod
    def from_loss(cls, loss: Loss) -> "LossParams":
        return cls(loss.logistic, loss.dual_upper_bound, loss.smoothing)

    def build_loss(self) -> Loss:
        return Loss(logistic=self.logistic, dual_upper_bound=self.dual_upper_bound, smoothing=self.smoothing)


class DatafitSpec(NamedTuple):
    """Everything except the partition that is needed to build a partition's datafit."""

    loss: LossParams
    classes: Array
    class_factors: Floats  # C times each class's weight, by which its rows' sample weights are multiplied
    score_indices: Codes | None  # the score of each class for softmax; None for a binary problem
    positive_class: int  # the index of the class that a binary problem separates from the rest

    def build_datafit(self, partition: Partition, multipliers: Floats | None) -> InMemoryDatafit:
        codes = partition.get_codes(self.classes)
        has_equal_factors = self.class_factors.min() == self.class_factors.max()
        scale = float(self.class_factors[0]) if has_equal_factors else self.class_factors
        positive_class = self.positive_class if self.score_indices is None else None
        sample_weight = compute_loss_weights(codes, scale, partition.sample_weight, positive_class)
        loss = self.loss.build_loss()
        if self.score_indices is None:
            return BinaryDatafit(partition.matrix, loss, sample_weight, multipliers)
        n_scores = int(self.score_indices.max()) + 1
        return MulticlassDatafit(partition.matrix, loss, sample_weight, self.score_indices.take(codes), n_scores)


class DatafitTask(NamedTuple):
    """Calls `function(local_datafit, *args)`. The persisted array that it receives, if any, holds the multipliers."""

    spec: DatafitSpec
    function: Callable[..., Any]
    args: tuple[Any, ...]

    def __call__(self, partition: Partition, multipliers: Floats | None = None) -> Any:
        return self.function(self.spec.build_datafit(partition, multipliers), *self.args)


class HessianProductTask(NamedTuple):
    """Multiplies the Hessian by `vector`. The persisted array that it receives holds the Hessian weights."""

    spec: DatafitSpec
    vector: Floats

    def __call__(self, partition: Partition, hessian_weights: Floats) -> Floats:
        X = partition.matrix
        if self.spec.score_indices is not None:
            labels = self.spec.score_indices.take(partition.get_codes(self.spec.classes))
            return compute_multiclass_hessian_product(X, labels, hessian_weights, self.vector)
        if not self.spec.loss.logistic:
            rows = np.flatnonzero(hessian_weights > 0)
            X = X.take_rows(rows)
            hessian_weights = hessian_weights[rows]
        return compute_binary_hessian_product(X, hessian_weights, self.vector)


class DualSpec(NamedTuple):
    """The arguments from which each task recomputes the dual variables of a `PartitionedDualPoint`."""

    coef: Floats
    min_dual: float = 0.0
    sample: "tuple[HessianSpec, SamplingSpec | None] | None" = None  # selects the rows of one Hessian; None is all rows
    steps: tuple[Floats | None, ...] = ()  # the argument of each `move`, or None for `update_hessian_weights`

    def build_dual_point(self, datafit: InMemoryDatafit) -> InMemoryDualPoint | None:
        """Return a partition's dual point after all steps, or None if the sample has none of its rows."""
        dual_point: InMemoryDualPoint | None
        if self.sample is None:
            dual_point = create_in_memory_dual_point(datafit, datafit.make_point(self.coef), min_dual=self.min_dual)
        else:
            rows, point = _redraw_sample(datafit, *self.sample, self.coef)
            dual_point = rows.create_dual_point(point)
        if dual_point is not None:
            for step in self.steps:
                if step is None:
                    dual_point.update_hessian_weights()
                else:
                    dual_point.move(step)
        return dual_point


class HessianSpec(NamedTuple):
    """The `HessianWeights` of a partitioned datafit: the arguments from which each task recomputes them."""

    coef: Floats
    damping: float = 0
    masked_steps: tuple[Floats, ...] = ()  # the arguments of `mask_unstable_hessian_weights`
    score_index: int | None = None  # selects the diagonal block of one softmax score
    duals: DualSpec | None = None  # if present, these dual variables imply the weights instead of `coef`

    @property
    def is_unmodified(self) -> bool:
        return not self.damping and not self.masked_steps and self.score_index is None and self.duals is None

    def compute_weights(self, datafit: InMemoryDatafit, point: Point | None = None) -> Floats:
        """Return a partition's Hessian weights. Passing its `point` at `coef` can save a pass."""
        if point is None:
            point = datafit.make_point(self.coef)
        dual_point = None if self.duals is None else self.duals.build_dual_point(datafit)
        hessian_weights: Floats
        if dual_point is None:
            hessian_weights = datafit.compute_hessian_weights(point)
        else:
            hessian_weights = dual_point.update_hessian_weights()
        if self.damping:
            hessian_weights = datafit.damp_hessian_weights(hessian_weights, self.damping)
        for step in self.masked_steps:
            hessian_weights = datafit.mask_unstable_hessian_weights(point, step, hessian_weights)
        if self.score_index is None:
            return hessian_weights
        return np.ascontiguousarray(datafit.compute_score_curvatures(hessian_weights)[:, self.score_index])


class SamplingSpec(NamedTuple):
    """Determines which rows enter an explicit Hessian, and how their columns are standardised."""

    fraction: float  # of the rows of each partition
    mean: Floats
    scale: Floats
    origin: Floats  # an estimate of the weighted column means, which are known only after the round
    dtype: type

    def compute_leverage_scores(self, datafit: InMemoryDatafit) -> Floats:
        """Like `DesignMatrix.get_leverage_scores`, with the standardisation of the whole data set."""
        return datafit.X.compute_squared_distances(self.mean, self.scale) + (1 + datafit.X.n_features / 3)

    def draw_sample(
        self,
        datafit: InMemoryDatafit,
        hessian_weights: Floats,
        get_leverage_scores: Callable[[], Floats] | None = None,
    ) -> RowSample:
        size = max(self.fraction * datafit.X.n_samples, MIN_SAMPLED_ROWS_PER_PARTITION)
        if get_leverage_scores is None:
            get_leverage_scores = functools.partial(self.compute_leverage_scores, datafit)
        return draw_row_sample(datafit, hessian_weights, size, get_leverage_scores)


class HessianSums(NamedTuple):
    """The sums over sampled rows from which an explicit Hessian is built."""

    n_rows: int
    n_subsampled_partitions: int
    row_sums: Floats  # the weighted sum of `[X_i - origin, 1]`
    total_weight: float
    products: Array  # the Hessian about the origin, divided by `total_weight`

    def merge(self, other: "HessianSums") -> "HessianSums":
        total_weight = self.total_weight + other.total_weight
        products = self.products * (self.total_weight / total_weight)
        products = products + other.products * (other.total_weight / total_weight)
        return HessianSums(
            self.n_rows + other.n_rows,
            self.n_subsampled_partitions + other.n_subsampled_partitions,
            self.row_sums + other.row_sums,
            total_weight,
            products,
        )


def evaluate(
    datafit: InMemoryDatafit, coef: Floats, sampling: SamplingSpec | None
) -> tuple[float, Floats, Maximum, HessianSums | None]:
    """Return the loss, its gradient, the largest negated margin, and the Hessian sums if `sampling` is not None."""
    point = datafit.evaluate(coef)
    sums = None if sampling is None else compute_hessian_sums(datafit, HessianSpec(coef), sampling, point)
    return point.value, point.gradient, _find_max_negated_margin(datafit, point.row_state), sums


def compute_value(datafit: InMemoryDatafit, coef: Floats) -> tuple[float, Maximum]:
    """Return the loss and the largest negated margin."""
    value, margins = datafit.compute_value(coef)
    return value, _find_max_negated_margin(datafit, margins)


def _find_max_negated_margin(datafit: InMemoryDatafit, margins: Floats) -> Maximum:
    if not datafit.sample_weight.all():
        margins = margins[datafit.sample_weight != 0]
    return Maximum(-margins.min(initial=np.inf))


def compute_duals(datafit: InMemoryDatafit, coef: Floats) -> Floats:
    duals: Floats = datafit.compute_duals(datafit.make_point(coef))
    return duals


def compute_class_dual_mass(datafit: InMemoryDatafit, coef: Floats, sign: float) -> float:
    """Return the weighted sum of the dual variables of the binary class with this `sign`."""
    return float(np.maximum(datafit.sample_weight * sign, 0) @ compute_duals(datafit, coef))


def shrink_class_duals(datafit: InMemoryDatafit, coef: Floats, sign: float, factor: float) -> tuple[float, Floats]:
    """Return the changes of the conjugate and the dual sum if one binary class's duals are multiplied by `factor`."""
    old_duals = compute_duals(datafit, coef)
    new_duals = old_duals * np.where(datafit.sample_weight * sign > 0, factor, 1)
    conjugate_change = datafit.compute_conjugate(new_duals) - datafit.compute_conjugate(old_duals)
    return conjugate_change, datafit.compute_dual_sum(new_duals - old_duals)


def transfer_dual_mass(
    datafit: InMemoryDatafit, coef: Floats, removed_fractions: Floats, gains: Floats
) -> tuple[float, Floats]:
    """Return the changes of the conjugate and the dual sum from `redistribute_dual_mass`."""
    old_duals = compute_duals(datafit, coef)
    new_duals = old_duals.copy()
    redistribute_dual_mass(new_duals, removed_fractions, gains)
    conjugate_change = datafit.compute_conjugate(new_duals) - datafit.compute_conjugate(old_duals)
    return conjugate_change, datafit.compute_dual_sum(new_duals) - datafit.compute_dual_sum(old_duals)


def compute_hessian_weights(datafit: InMemoryDatafit, spec: HessianSpec) -> Floats:
    return spec.compute_weights(datafit)


def compute_hessian_sums(
    datafit: InMemoryDatafit, spec: HessianSpec, sampling: SamplingSpec, point: Point | None = None
) -> HessianSums | None:
    """Return the partition's contribution to an explicit Hessian, or None if all its Hessian weights are zero."""
    return _sum_sample(sampling.draw_sample(datafit, spec.compute_weights(datafit, point)), sampling)


def compute_per_score_hessian_sums(
    datafit: InMemoryDatafit, spec: HessianSpec, sampling: SamplingSpec
) -> tuple[HessianSums | None, ...]:
    """Return `compute_hessian_sums` for the diagonal block of each softmax score."""
    get_leverage_scores = functools.cache(lambda: sampling.compute_leverage_scores(datafit))
    curvatures_by_score = np.ascontiguousarray(datafit.compute_score_curvatures(spec.compute_weights(datafit)).T)
    samples = (sampling.draw_sample(datafit, weights, get_leverage_scores) for weights in curvatures_by_score)
    return tuple(_sum_sample(sample, sampling) for sample in samples)


def _sum_sample(sample: RowSample, sampling: SamplingSpec) -> HessianSums | None:
    total_weight = float(sample.row_weights.sum())
    if not total_weight > 0:
        return None
    mean, _ = sample.X.compute_column_moments(sample.row_weights, sampling.origin)
    row_sums = np.append(mean - sampling.origin, 1) * total_weight
    if sample.hessian_weights.ndim == 1:
        products = sample.compute_gram(total_weight, sampling.origin, sampling.scale, sampling.dtype)
    else:
        products = sample.compute_class_blocks(total_weight, sampling.origin, sampling.scale, fit_intercept=True)
    return HessianSums(sample.n_rows, int(sample.is_subsampled), row_sums, total_weight, products)


def measure_unstable_curvature(
    datafit: InMemoryDatafit,
    spec: HessianSpec,
    sampling: SamplingSpec | None,
    coef: Floats,
    step: Floats,
    center: Floats,
    scale: Floats,
) -> UnstableCurvature | None:
    """Return `RowSample.measure_unstable_curvature` for a step from `coef`. `spec` may be from an earlier iteration."""
    sample, point = _redraw_sample(datafit, spec, sampling, coef)
    if not sample.row_weights.any():
        return None
    return sample.measure_unstable_curvature(point, step, center, scale)


def _redraw_sample(
    datafit: InMemoryDatafit, spec: HessianSpec, sampling: SamplingSpec | None, coef: Floats
) -> tuple[RowSample, Point]:
    """Return the partition's rows in the Hessian of `spec` and `sampling`, and its point at `coef`."""
    point = datafit.make_point(spec.coef)
    hessian_weights = spec.compute_weights(datafit, point)
    if sampling is None:
        sample = draw_row_sample(datafit, hessian_weights)
    else:
        sample = sampling.draw_sample(datafit, hessian_weights)
    if not np.array_equal(coef, spec.coef):
        point = datafit.make_point(coef)
    return sample, point


class TermNorms(NamedTuple):
    """The result of `DualPoint.compute_term_norms`, which merges as a 2-norm."""

    norms: Floats

    def merge(self, other: "TermNorms") -> "TermNorms":
        return TermNorms(np.hypot(self.norms, other.norms))


def summarize_dual_point(datafit: InMemoryDatafit, spec: DualSpec) -> tuple[float, Floats, TermNorms] | None:
    """Return the dual point's sums, or their changes if it covers only a sample, and its term norms."""
    dual_point = spec.build_dual_point(datafit)
    if dual_point is None:
        return None
    sums = dual_point.compute_sums() if spec.sample is None else dual_point.compute_changes()
    return sums.conjugate, sums.dual_sum, TermNorms(dual_point.compute_term_norms())


def compute_hessian_moments(datafit: InMemoryDatafit, spec: HessianSpec, origin: Floats) -> tuple[int, Moments, Floats]:
    """Return the number of rows with curvature, the column moments weighted by it, and its total for each score."""
    score_curvatures = datafit.compute_score_curvatures(spec.compute_weights(datafit))
    row_weights = score_curvatures.sum(axis=1)
    moments = Moments(row_weights.sum(), *datafit.X.compute_column_moments(row_weights, origin))
    return int(np.count_nonzero(row_weights)), moments, score_curvatures.sum(axis=0)


def count_column_entries(partition: Partition) -> Array:
    """Unlike the other tasks, this one takes the partition itself, since it needs no labels."""
    return in_memory.count_column_entries(partition.matrix)
