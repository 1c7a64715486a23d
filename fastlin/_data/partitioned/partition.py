"""A partition: validated rows with their labels, as NumPy arrays that can be stored on disk or on a Dask worker."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.adapters.frames import get_column_names
from fastlin._data.adapters.matrices import MAX_ABS_VALUE, as_canonical_matrix, check_values_by_norm
from fastlin._data.labels import encode_labels
from fastlin._data.matrix import DesignMatrix
from fastlin._data.matrix_ops import extract_rows, get_values
from fastlin._data.sample_weights import validate_sample_weight
from fastlin._kernels.matrix.storage import MatrixStorage
from fastlin._parallel.executor import SERIAL_EXECUTOR
from fastlin._utils.arrays import Array, Codes, Floats, Indices, as_aligned_contiguous
from fastlin.exceptions import Location, locate_errors

OUT_OF_CORE_NAN_HINT = "Fill in or drop missing values first."  # no model supports them in an out-of-core fit


class Partition(NamedTuple):
    """Some rows of an out-of-core data set.

    Attributes
    ----------
    n_features : int
    values, indices, indptr : ndarray or None
        The arrays of a `MatrixStorage`.
    classes : ndarray
        Sorted labels. Some may not occur in this partition, and other partitions may have more.
    codes : ndarray of shape (n_samples,)
        Each row's index into `classes`.
    sample_weight : ndarray of shape (n_samples,) or None
    location : str
        A description of the rows for error messages, such as "Partition 3".
    """

    n_features: int
    values: Array | None
    indices: Array | None
    indptr: Array | None
    classes: Array
    codes: Codes
    sample_weight: Floats | None
    location: str = ""

    @property
    def matrix(self) -> DesignMatrix:
        return DesignMatrix(MatrixStorage(self.n_features, self.values, self.indices, self.indptr), SERIAL_EXECUTOR)

    @property
    def nbytes(self) -> int:
        """The size of the matrix and the codes."""
        return sum(array.nbytes for array in (self.values, self.indices, self.indptr, self.codes) if array is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_partition, tuple(self)

    def get_codes(self, all_classes: Array) -> Codes:
        """Return each row's index into `all_classes`, a sorted superset of `classes`."""
        if len(all_classes) == len(self.classes):
            return self.codes
        return np.searchsorted(all_classes, self.classes).astype(np.int32).take(self.codes)

    def take_rows(self, rows: slice | Indices) -> "Partition":
        storage = extract_rows(self.matrix, rows).storage
        return self._replace(
            values=storage.values,
            indices=storage.indices,
            indptr=storage.indptr,
            codes=self.codes[rows],
            sample_weight=None if self.sample_weight is None else self.sample_weight[rows],
        )

    def compress_values(self) -> "Partition":
        """Return an equal partition with smaller values: none if it is sparse and all are 1, or float32 if exact."""
        if self.values is None:
            return self
        if self.indices is not None and (self.values == 1).all():
            return self._replace(values=None)
        float32_values = self.values.astype(np.float32)
        return self._replace(values=float32_values) if np.array_equal(float32_values, self.values) else self


def _unpickle_partition(*fields: Any) -> Partition:
    """Rebuild a partition with aligned arrays. Those that Dask receives from a socket may be unaligned."""
    return Partition._make(as_aligned_contiguous(field) if isinstance(field, np.ndarray) else field for field in fields)


def validate_partition(X: Any, y: Any, sample_weight: Any, location: str) -> Partition | None:
    """Validate in-memory rows and return them as a partition, or None if there are none. Errors name `location`."""
    with locate_errors(Location(source=location)):
        if X.shape[0] == 0 and np.size(y) == 0:
            return None
        matrix = as_canonical_matrix(X, SERIAL_EXECUTOR)
        check_values_by_norm(matrix, get_column_names(X), MAX_ABS_VALUE, nan_hint=OUT_OF_CORE_NAN_HINT)
        classes, codes = encode_labels(y, matrix.n_samples)
        sample_weight = validate_sample_weight(sample_weight, matrix.n_samples, allow_all_zero=True)
    storage = matrix.storage
    return Partition(
        matrix.n_features, storage.values, storage.indices, storage.indptr, classes, codes, sample_weight, location
    )


def concatenate_partitions(partitions: Sequence[Partition]) -> Partition:
    """Stack partitions that have the same classes and are all dense or all sparse."""
    first = partitions[0]
    stacked = first._replace(codes=np.concatenate([partition.codes for partition in partitions]))
    if first.sample_weight is not None:
        sample_weight = np.concatenate([np.asarray(partition.sample_weight) for partition in partitions])
        stacked = stacked._replace(sample_weight=sample_weight)
    if any(partition.values is not None for partition in partitions):
        stacked = stacked._replace(values=np.concatenate([get_values(partition.matrix) for partition in partitions]))
    if first.indices is not None:
        indices = np.concatenate([np.asarray(partition.indices) for partition in partitions])
        row_lengths = np.concatenate([np.diff(np.asarray(partition.indptr)) for partition in partitions])
        stacked = stacked._replace(indices=indices, indptr=np.append(0, np.cumsum(row_lengths)))
    return stacked
