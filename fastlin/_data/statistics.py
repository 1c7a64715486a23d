"""Column statistics that are computed for each batch or partition and then merged."""

from typing import Any, NamedTuple

import numpy as np

from fastlin._data.partitioned.partition import Partition
from fastlin._utils.arrays import Array, Floats
from fastlin.exceptions import InputError, InputTypeError

MIN_TOTAL_WEIGHT = 1e-300  # avoids 0 / 0 when both groups are empty


class PooledMeans(NamedTuple):
    """The result of `Moments.pool_means`.

    The scatter matrix of the union is the sum of the two groups' matrices plus
    `shift_weight * outer(mean_shift, mean_shift)`.
    """

    total: Any
    mean: Floats
    mean_shift: Floats  # the second group's mean minus the first's
    shift_weight: Any  # first.total * second.total / total


class Moments(NamedTuple):
    """Weighted column moments, which merge without cancellation.

    See Chan, Golub and LeVeque (1979), "Updating formulae and a pairwise algorithm for computing sample variances".

    Attributes
    ----------
    total : float, or ndarray of shape (n_classes, 1)
        The sum of the sample weights.
    mean : ndarray of shape (n_features,) or (n_classes, n_features)
    squares : ndarray of the same shape
        The weighted sum of squared deviations from `mean`.
    """

    total: Any
    mean: Floats
    squares: Floats

    def pool_means(self, other: "Moments") -> PooledMeans:
        """Return the mean of both groups of rows, and the terms that correct their second moments."""
        total = self.total + other.total
        other_fraction = other.total / np.maximum(total, MIN_TOTAL_WEIGHT)
        mean_shift = other.mean - self.mean
        return PooledMeans(total, self.mean + other_fraction * mean_shift, mean_shift, self.total * other_fraction)

    def merge(self, other: "Moments") -> "Moments":
        """Return the moments of both groups of rows."""
        pooled = self.pool_means(other)
        squares = self.squares + other.squares + pooled.shift_weight * pooled.mean_shift**2
        return Moments(pooled.total, pooled.mean, squares)


class DatasetStatistics(NamedTuple):
    """What the first pass over a partitioned data set computes."""

    n_samples: int
    nnz: int
    is_sparse: bool  # whether any partition is
    classes: Array
    class_weight_totals: Floats  # the sum of each class's sample weights
    typical_row: Floats  # of the first partition
    moments: Moments  # unweighted

    @classmethod
    def from_partition(cls, partition: Partition) -> "DatasetStatistics":
        X = partition.matrix
        class_weight_totals = np.bincount(partition.codes, partition.sample_weight, len(partition.classes))
        return cls(
            n_samples=X.n_samples,
            nnz=X.nnz,
            is_sparse=X.is_sparse,
            classes=partition.classes,
            class_weight_totals=class_weight_totals.astype(np.float64),
            typical_row=X.typical_row,
            moments=Moments(X.n_samples, *X.column_moments),
        )

    def merge(self, other: "DatasetStatistics") -> "DatasetStatistics":
        """Return the statistics of both sets of partitions. Raise `InputError` if they are incompatible."""
        if len(self.typical_row) != len(other.typical_row):
            raise InputError(f"The partitions of X have {len(self.typical_row)} and {len(other.typical_row)} columns.")
        if isinstance(self.classes[0], str) != isinstance(other.classes[0], str):
            raise InputTypeError(f"y mixes labels of different types: {self.classes[0]!r} and {other.classes[0]!r}.")
        classes, class_indices = np.unique(np.concatenate([self.classes, other.classes]), return_inverse=True)
        unmerged_totals = np.concatenate([self.class_weight_totals, other.class_weight_totals])
        return DatasetStatistics(
            n_samples=self.n_samples + other.n_samples,
            nnz=self.nnz + other.nnz,
            is_sparse=self.is_sparse or other.is_sparse,
            classes=classes,
            class_weight_totals=np.bincount(class_indices, unmerged_totals).astype(np.float64),
            typical_row=self.typical_row,
            moments=self.moments.merge(other.moments),
        )
