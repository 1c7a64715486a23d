"""Multilabel targets, which are stored as a sparse indicator matrix."""

import sys
from typing import Any

import numpy as np

from fastlin._data.adapters.frames import as_numpy_array
from fastlin._data.adapters.sparse import validate_csr
from fastlin._data.device.detection import require_host_array
from fastlin._data.labels import Labels, encode_labels
from fastlin._utils.arrays import Array, Indices
from fastlin._utils.caching import cached_property
from fastlin.exceptions import InputError, Location


class MultilabelTargets:
    """Any number of labels for each sample.

    Attributes
    ----------
    indicator : scipy.sparse.csr_array of shape (n_samples, n_labels)
        All its stored values are 1.
    was_sparse : bool
        Whether the user passed y as a sparse matrix.
    classes : ndarray of shape (n_labels,)
        The column indices.
    """

    def __init__(self, indicator: Any, was_sparse: bool) -> None:
        self.indicator = indicator
        self.was_sparse = was_sparse
        self.classes = np.arange(indicator.shape[1])

    def take_rows(self, row_indices: Indices) -> "MultilabelTargets":
        return MultilabelTargets(self.indicator[row_indices], self.was_sparse)

    def get_binary_labels(self, label_index: int) -> Labels:
        """Return one column of the indicator matrix as binary targets."""
        indptr = self._csc_indicator.indptr
        positive_rows = self._csc_indicator.indices[indptr[label_index] : indptr[label_index + 1]]
        codes = np.zeros(self.indicator.shape[0], np.int32)
        codes[positive_rows] = 1
        return Labels(np.arange(2), codes)

    def decode(self) -> Any:
        """Return the indicator matrix, sparse or dense as y was."""
        return self.indicator if self.was_sparse else self.indicator.toarray()

    @cached_property
    def _csc_indicator(self) -> Any:
        return self.indicator.tocsc()


def encode_targets(y: Any, n_samples: int) -> Labels | MultilabelTargets:
    """Validate and encode y: as multilabel targets if it is sparse or has several columns, and else as `Labels`."""
    if type(y) is np.ndarray and y.ndim == 1:
        return encode_labels(y, n_samples)
    scipy_sparse = sys.modules.get("scipy.sparse")
    if scipy_sparse is not None and scipy_sparse.issparse(y):
        return _encode_indicator(y, n_samples, is_sparse=True)
    if type(y) is not np.ndarray:
        y = require_host_array("y", y)
    try:
        shape = np.shape(y if hasattr(y, "shape") else np.asarray(y))
    except ValueError:
        raise InputError("y has rows of different lengths.", hint="Pass multilabel targets as a 0/1 matrix.") from None
    if len(shape) != 2 or shape[1] == 1:
        return encode_labels(y, n_samples)
    return _encode_indicator(as_numpy_array(y), n_samples, is_sparse=False)


def _encode_indicator(y: Any, n_samples: int, *, is_sparse: bool) -> MultilabelTargets:
    if len(y.shape) != 2 or y.shape[0] != n_samples or y.shape[1] == 0:
        raise InputError(
            f"y as an indicator matrix needs {n_samples} rows and a column per label, not shape {y.shape}."
        )
    from scipy.sparse import csr_array

    rows, columns, values = _find_sparse_nonzeros(y) if is_sparse else _find_dense_nonzeros(y)
    invalid_entries = np.flatnonzero(values != 1)
    if len(invalid_entries):
        entry_index = int(invalid_entries[0])
        location = Location(row=int(rows[entry_index]), column=int(columns[entry_index]))
        raise InputError(
            "Unknown label type: y has several columns, so it must be an indicator matrix of 0 and 1, but it has"
            f" {values.item(entry_index)!r} at {location.format_cell()}.",
            location,
        )
    indicator = csr_array((np.ones(len(rows), np.int8), (rows, columns)), shape=y.shape)
    return MultilabelTargets(indicator, is_sparse)


def _find_sparse_nonzeros(y: Any) -> tuple[Array, Array, Array]:
    from scipy.sparse import csr_array

    matrix = csr_array(validate_csr(y, "y"), copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    rows, columns = matrix.nonzero()
    return rows, columns, matrix.data


def _find_dense_nonzeros(y: Array) -> tuple[Array, Array, Array]:
    try:
        rows, columns = np.nonzero(y != 0)
    except TypeError:  # pandas.NA has no truth value
        raise InputError("y as an indicator matrix must hold only 0 and 1, but it has a missing value.") from None
    return rows, columns, y[rows, columns]
