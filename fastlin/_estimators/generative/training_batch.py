"""The validated input of one call to `fit` or `partial_fit` of a generative classifier."""

from typing import Any, NamedTuple

import numpy as np

from fastlin._data.adapters.matrices import MAX_ABS_VALUE, as_canonical_matrix, check_values
from fastlin._data.csr import CSRArrays
from fastlin._data.dataset import Dataset
from fastlin._data.labels import Labels
from fastlin._data.matrix import DesignMatrix
from fastlin._data.partitioned.base import PartitionedDataset
from fastlin._estimators.generative.class_sums import SUM_MISSING, SUM_VALUES, ClassSums, compute_class_sums
from fastlin._estimators.generative.partition_tasks import ClassSumsTask
from fastlin._parallel.executor import Executor
from fastlin._utils.arrays import Array, Floats, Indices
from fastlin.exceptions import InputError, Location

WEIGHT_SUM_TOL = 1e-12  # the relative rounding error that is allowed for in a sum of sample weights


class TrainingBatch(NamedTuple):
    """A `Dataset`, and its relation to the model that it updates.

    Attributes
    ----------
    dataset : Dataset
        Its classes include those of earlier batches. Out of core, it has one placeholder sample, which only gives the
        number of features and whether the data is sparse.
    feature_names : array or None
    known_class_indices : array or None
        The index in `classes` of each class that the model already has, or None if the model starts from scratch.
    classes_fixed : bool
        Whether the user has declared all classes.
    source : object
        The `X` that was passed to `fit`, or the `PartitionedDataset` of an out-of-core fit.
    """

    dataset: Dataset
    feature_names: Array | None
    known_class_indices: Indices | None = None
    classes_fixed: bool = False
    source: Any = None

    @classmethod
    def from_partitioned(cls, source: PartitionedDataset, executor: Executor) -> "TrainingBatch":
        """Return the batch of an out-of-core fit."""
        statistics = source.statistics
        row = statistics.typical_row[None]
        X = CSRArrays.from_mask(row != 0, row, np.arange(row.size), row.size) if statistics.is_sparse else row
        labels = Labels(statistics.classes, np.zeros(1, np.int32))
        return cls(Dataset(as_canonical_matrix(X, executor), labels, None), source.feature_names, source=source)

    @property
    def X(self) -> DesignMatrix:
        return self.dataset.X

    @property
    def classes(self) -> Array:
        return self.dataset.targets.classes

    def compute_class_totals(self) -> Floats:
        """Return the sum of the sample weights of each class, as a new array of shape (n_classes,)."""
        if isinstance(self.source, PartitionedDataset):
            return self.source.statistics.class_weight_totals.copy()
        totals = np.bincount(self.dataset.labels.codes, self.dataset.sample_weight, len(self.classes))
        return totals.astype(np.float64)

    def compute_class_sums(self, summand: int = SUM_VALUES, threshold: float = 0.0) -> ClassSums:
        """Apply `compute_class_sums` to the data, in memory or out of core."""
        if not isinstance(self.source, PartitionedDataset):
            return compute_class_sums(self.dataset, summand, threshold)
        # A partition with an invalid or negative value raises an error by itself.
        sums, n_partitions_above_one = self.source.map_reduce(ClassSumsTask(self.classes, summand, threshold))
        return ClassSums(
            np.array(sums), has_negative=False, has_above_one=n_partitions_above_one > 0, has_nan_or_too_large=False
        )

    def has_missing_values(self, class_sums: ClassSums) -> bool:
        """Return whether X contains NaN, given its `class_sums`. Raise an error if it has a value that is too large."""
        if class_sums.has_nan_or_too_large:
            check_values(self.X, self.feature_names, MAX_ABS_VALUE, allow_nan=True)
        return class_sums.has_nan_or_too_large

    def compute_missing_weights(self, *, require_all_features: bool) -> Floats:
        """Return the weight of the samples of each class that miss each feature, with shape (n_features, n_classes).

        With `require_all_features`, raise `InputError` if a feature is missing in every sample.
        """
        missing_weights = compute_class_sums(self.dataset, SUM_MISSING).sums
        is_unobserved = missing_weights.sum(axis=1) >= self.compute_class_totals().sum() * (1 - WEIGHT_SUM_TOL)
        if require_all_features and is_unobserved.any():
            column = int(is_unobserved.argmax())
            name = None if self.feature_names is None else self.feature_names[column]
            description = f"Column {column}" if name is None else f"Column {column} ({name!r})"
            raise InputError(
                f"{description} of X is always missing (NaN).",
                Location(column=column, column_name=name),
                hint="Drop it, or start with samples in which it is observed.",
            )
        return missing_weights
