"""Detection of out-of-core inputs: file sources and Dask collections."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np

from fastlin._parallel.executor import Executor

if TYPE_CHECKING:
    from fastlin._data.partitioned.base import PartitionedDataset


class FileSource(ABC):
    """Files that are passed as X and contain both the features and the labels."""

    @abstractmethod
    def open_dataset(self, sample_weight: Any, executor: Executor) -> AbstractContextManager["PartitionedDataset"]:
        """Return a context manager for the partitions of one fit."""

    @abstractmethod
    def iter_batches(self, pipeline: Any, label_schema: Any, *, with_labels: bool) -> Iterator[tuple[Any, Any, Any]]:
        """Yield `(X, y, sample_weight)` batches, as a model's `InputPipeline` and `LabelSchema` expect them."""


def is_dask(X: Any) -> bool:
    """Return whether X is a Dask collection or an xarray `DataArray` that wraps one, without importing Dask."""
    return "dask" in sys.modules and hasattr(type(unwrap_xarray(X)), "to_delayed")


def unwrap_xarray(X: Any) -> Any:
    """Return the chunked array inside an xarray `DataArray`, and any other X, including one in memory, unchanged."""
    is_data_array = hasattr(type(X), "dims") and hasattr(type(X), "data")
    return X.data if is_data_array and getattr(X, "chunks", None) is not None else X


def is_out_of_core(X: Any) -> bool:
    """Return whether X is a `FileSource` or a Dask collection."""
    return type(X) is not np.ndarray and (isinstance(X, FileSource) or is_dask(X))
