"""The problem builder for data that is partitioned on disk or on a Dask cluster."""

from typing import NamedTuple

import numpy as np

from fastlin._data.labels import Labels
from fastlin._data.partitioned.base import Maximum, PartitionedDataset
from fastlin._data.partitioned.partition import Partition
from fastlin._estimators.generative.partition_tasks import ScatterTask
from fastlin._estimators.linear.collinearity import MAX_NULL_SPACE_FEATURES, NullSpace, find_null_space
from fastlin._estimators.linear.problem_builder import BaseProblemBuilder, check_class_weight_totals
from fastlin._estimators.linear.separation import ClassRangesTask, compute_max_score
from fastlin._estimators.linear.settings import FitSettings
from fastlin._estimators.out_of_core_fitting import compute_class_factors
from fastlin._kernels.batch.losses import LOSSES
from fastlin._optimize.datafits.partition_tasks import DatafitSpec, LossParams
from fastlin._optimize.datafits.partitioned import MatrixMetadata, PartitionedDatafit
from fastlin._optimize.problem import Problem
from fastlin._utils.arrays import Floats, Indices


class MaxScoreTask(NamedTuple):
    """Returns the largest absolute score of a partition."""

    coef: Floats

    def __call__(self, partition: Partition) -> Maximum:
        return Maximum(compute_max_score(partition.matrix, self.coef))


class PartitionedProblemBuilder(BaseProblemBuilder):
    """Builds the problems of a `PartitionedDataset` from its statistics, without reading any partition."""

    X: MatrixMetadata

    def __init__(self, dataset: PartitionedDataset, settings: FitSettings) -> None:
        statistics = dataset.statistics
        self._dataset = dataset
        self._class_factors = compute_class_factors(statistics, settings.class_weight)
        self._class_weight_totals = self._class_factors * statistics.class_weight_totals
        self.X = MatrixMetadata(dataset)
        self.used_features = slice(None)
        self.is_class_present = self._class_weight_totals != 0
        super().__init__(Labels(statistics.classes, np.empty(0, np.int32)), self.X.n_features, settings)
        self._check_memory(self.n_scores * self.n_features if self.is_joint else self.n_features)

    def build_problem(self, subproblem: int, settings: FitSettings) -> Problem:
        score_indices = self.get_score_indices(subproblem, settings)
        positive_class = self.get_positive_class(subproblem)
        if self.is_joint:
            totals = self._class_weight_totals[score_indices]
            # A class that is omitted has zero weight, so any valid score index can represent it.
            positions = np.searchsorted(score_indices, np.arange(len(self.classes)))
            class_scores = np.minimum(positions, len(score_indices) - 1).astype(np.int32)
        else:
            negative_total = np.delete(self._class_weight_totals, positive_class).sum()
            totals = np.array([self._class_weight_totals[positive_class], negative_total])
            class_scores = None
        loss_scale = self.get_loss_scale(settings)
        scaled_totals = loss_scale * totals
        check_class_weight_totals(scaled_totals)

        loss = LossParams.from_loss(LOSSES[settings.loss])
        spec = DatafitSpec(loss, self.classes, loss_scale * self._class_factors, class_scores, positive_class)
        datafit = PartitionedDatafit(self._dataset, spec, tuple(scaled_totals.tolist()))
        return Problem(datafit, settings.build_penalty(), settings.fit_intercept)

    def find_null_space(self, fit_intercept: bool) -> NullSpace | None:
        if self.n_features > MAX_NULL_SPACE_FEATURES:
            return None
        return find_null_space(self._dataset.map_reduce(ScatterTask(self.classes, 1)), fit_intercept)

    def compute_max_score(self, coef: Floats) -> float:
        return float(self._dataset.map_reduce(MaxScoreTask(coef)))

    def find_separating_features(self, settings: FitSettings) -> Indices:
        ranges = self._dataset.map_reduce(ClassRangesTask(self.classes, self.is_class_present))
        return np.flatnonzero(ranges.find_separating_features(settings.fit_intercept))
