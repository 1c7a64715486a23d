"""The steps of an out-of-core `fit`, on a scan of files or a Dask collection, that all estimators share."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from fastlin._data.labels import Labels, check_multiple_classes
from fastlin._data.partitioned.base import PartitionedDataset
from fastlin._data.partitioned.dask_dataset import open_dask_dataset
from fastlin._data.sample_weights import apply_class_weight
from fastlin._data.sources import FileSource
from fastlin._data.statistics import DatasetStatistics
from fastlin._parallel.executor import Executor
from fastlin._utils.arrays import Floats


def check_out_of_core_support(in_memory_options: Mapping[str, Any]) -> None:
    """Raise `ValueError` if an option that requires in-memory data is in use. Call it before reading any data.

    `in_memory_options` maps the name of each such option, as the message shows it, to whether it is in use.
    """
    for option, is_used in in_memory_options.items():
        if is_used:
            raise ValueError(f"{option} is supported only for rows in memory, not for a scan or a Dask collection.")


def open_dataset(X: Any, y: Any, sample_weight: Any, executor: Executor) -> AbstractContextManager[PartitionedDataset]:
    """Return a context manager that opens a scan or a Dask collection as a `PartitionedDataset`."""
    if not isinstance(X, FileSource):
        return open_dask_dataset(X, y, sample_weight)
    if y is not None:
        raise ValueError("A scan has its own labels, so y must be None. Select their column with scan(label=...).")
    return X.open_dataset(sample_weight, executor)


def compute_class_factors(statistics: DatasetStatistics, class_weight: Any) -> Floats:
    """Return the factor by which `class_weight` multiplies the sample weights of each class, of shape (n_classes,).

    Raise `ValueError` if there is only one class, or if no class has a positive total weight.
    """
    classes = statistics.classes
    totals = statistics.class_weight_totals
    # Each class is represented by one sample that has the total weight of the class.
    labels = Labels(classes, np.arange(len(classes), dtype=np.int32))
    check_multiple_classes(labels)
    if not totals.any():
        raise ValueError("Every sample_weight is zero: at least one weight must be above zero.")
    weighted_totals = apply_class_weight(labels, class_weight, totals)
    assert weighted_totals is not None
    if not weighted_totals.any():
        raise ValueError("Every sample has zero weight. Check class_weight and sample_weight.")
    if class_weight is None:
        return np.ones(len(totals))
    return weighted_totals / np.where(totals > 0, totals, 1)
