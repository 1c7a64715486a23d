"""Picklable tasks that compute the statistics of one partition for out-of-core naive Bayes and LDA."""

from typing import NamedTuple

import numpy as np

from fastlin._data.adapters.matrices import check_non_negative
from fastlin._data.dataset import Dataset
from fastlin._data.labels import Labels
from fastlin._data.partitioned.partition import Partition
from fastlin._estimators.generative.class_sums import SUM_VALUES, compute_class_sums
from fastlin._estimators.generative.scatter import (
    SamplesByClass,
    Scatter,
    add_fourth_moments,
    compute_class_moments,
    compute_scatter_matrices,
)
from fastlin._utils.arrays import Array, Floats
from fastlin.exceptions import Location, locate_errors


class ClassSumsTask(NamedTuple):
    """Returns the sums of `compute_class_sums`, and 1 if the partition has a value above 1 or else 0."""

    classes: Array
    summand: int
    threshold: float

    def __call__(self, partition: Partition) -> tuple[Floats, int]:
        class_sums = compute_class_sums(_as_dataset(partition, self.classes), self.summand, self.threshold)
        if self.summand == SUM_VALUES and class_sums.has_negative:
            with locate_errors(Location(source=partition.location)):
                hint = "Naive Bayes requires non-negative counts. The row index is relative to the partition."
                check_non_negative(partition.matrix, None, hint)
        return class_sums.sums, int(class_sums.has_above_one)


class ScatterTask(NamedTuple):
    """Returns the partition's `Scatter` with `n_matrices` scatter matrices, or None if all its weights are zero."""

    classes: Array
    n_matrices: int

    def __call__(self, partition: Partition) -> Scatter | None:
        samples = SamplesByClass(_as_dataset(partition, self.classes))
        if not samples.class_slices:
            return None
        scatter = compute_class_moments(samples)
        scatter.products = compute_scatter_matrices(scatter, samples, self.n_matrices)
        return scatter


class FourthMomentsTask(NamedTuple):
    """Returns each class's fourth moment, with the samples standardised by the means and variances of `reference`."""

    classes: Array
    reference: Scatter

    def __call__(self, partition: Partition) -> Floats:
        fourth_moments = np.zeros(len(self.classes))
        add_fourth_moments(fourth_moments, SamplesByClass(_as_dataset(partition, self.classes)), self.reference)
        return fourth_moments


def _as_dataset(partition: Partition, classes: Array) -> Dataset:
    return Dataset(partition.matrix, Labels(classes, partition.get_codes(classes)), partition.sample_weight)
