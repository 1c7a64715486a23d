"""Reads X in chunks of rows for the compiled scorer, so that a conversion never copies all of X."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.adapters import frames
from fastlin._data.adapters.column_major import as_column_major
from fastlin._data.adapters.dense import MAX_AXIS_LENGTH, choose_float_dtype
from fastlin._utils.arrays import NUMERIC_KINDS, Array

CONVERSION_CHUNK_VALUES = 2**16  # small enough that a converted chunk is still in the cache when it is scored

# Slicing a data frame has a high overhead for each call and column, so its chunks are larger.
FRAME_CHUNK_VALUES = 2**19
MIN_FRAME_CHUNK_ROWS = 2048


class ChunkReader(NamedTuple):
    """Reads ranges of rows of X.

    `read(start, stop)` returns an array, a `ColumnMajorStorage` or the CSR tuple `(data, indices, indptr)`. Neither the
    values nor the indices are validated.
    """

    read: Callable[[int, int], Any]
    n_samples: int
    nnz: int
    is_sparse: bool
    max_chunk_values: int = sys.maxsize  # the maximum number of values to request in one call of `read`


def build_chunk_reader(X: Any, n_features: int, *, row_major: bool) -> ChunkReader | None:
    """Return a reader, or None unless X is a numeric array, CSR matrix or data frame with `n_features` columns.

    With `row_major`, dense chunks are C-contiguous. Otherwise they may also be column-major.
    """
    shape = getattr(X, "shape", None)
    if type(shape) is not tuple or len(shape) != 2 or shape[1] != n_features or not isinstance(shape[0], int):
        return None
    n_samples = shape[0]
    if not 0 < n_samples <= MAX_AXIS_LENGTH or n_features == 0:
        return None
    if isinstance(X, np.ndarray):
        return _build_array_reader(X, row_major)
    if hasattr(type(X), "tocsr"):
        return _build_csr_reader(X, n_samples) if X.format == "csr" else None
    return _build_frame_reader(X, n_samples, n_features, row_major)


def _build_array_reader(X: Array, row_major: bool) -> ChunkReader | None:
    is_masked = type(X) is not np.ndarray and isinstance(X, np.ma.MaskedArray)  # the first test avoids importing np.ma
    if is_masked or X.dtype.kind not in NUMERIC_KINDS:
        return None
    array = np.asarray(X)
    max_chunk_values = sys.maxsize if _has_supported_layout(array, row_major) else CONVERSION_CHUNK_VALUES

    def read_rows(start: int, stop: int) -> Array:
        return _convert_layout(array[start:stop], row_major)

    return ChunkReader(read_rows, len(array), array.size, False, max_chunk_values)


def _build_frame_reader(X: Any, n_samples: int, n_features: int, row_major: bool) -> ChunkReader | None:
    nnz = n_samples * n_features
    columns = None if row_major else as_column_major(X)
    if columns is not None:
        return ChunkReader(columns.get_chunk, n_samples, nnz, False, columns.max_chunk_values)
    read_frame_rows = frames.build_row_reader(X)
    if read_frame_rows is None:
        return None

    def read_rows(start: int, stop: int) -> Array:
        return _convert_layout(read_frame_rows(start, stop), row_major)

    return ChunkReader(read_rows, n_samples, nnz, False, max(FRAME_CHUNK_VALUES, MIN_FRAME_CHUNK_ROWS * n_features))


def _build_csr_reader(X: Any, n_samples: int) -> ChunkReader | None:
    values = np.asarray(X.data)
    indices = np.asarray(X.indices)
    indptr = np.asarray(X.indptr)
    if indptr.shape != (n_samples + 1,) or values.ndim != 1 or values.shape != indices.shape:
        return None
    if values.dtype.kind not in NUMERIC_KINDS or indptr.dtype.kind != "i" or indptr[0] != 0:
        return None
    if values.dtype in (np.float64, np.float32):
        return ChunkReader(
            lambda start, stop: (values, indices, indptr[start : stop + 1]), n_samples, len(values), True
        )

    def read_converted_rows(start: int, stop: int) -> tuple[Array, Array, Array]:
        entries = slice(max(indptr[start], 0), max(indptr[stop], 0))  # a corrupt indptr may be negative
        float_values = values[entries].astype(choose_float_dtype(values.dtype))
        return float_values, indices[entries], indptr[start : stop + 1] - entries.start

    return ChunkReader(read_converted_rows, n_samples, len(values), True, CONVERSION_CHUNK_VALUES)


def _has_supported_layout(array: Array, row_major: bool) -> bool:
    is_contiguous = array.flags.c_contiguous or (not row_major and array.strides[0] == array.itemsize)
    return is_contiguous and array.dtype in (np.float64, np.float32) and array.flags.aligned


def _convert_layout(array: Array, row_major: bool) -> Array:
    """Return an array that the scorer supports. A non-numeric one is returned unchanged, and the scorer rejects it."""
    if array.dtype.kind not in NUMERIC_KINDS or _has_supported_layout(array, row_major):
        return array
    return array.astype(choose_float_dtype(array.dtype), order="C" if row_major else "K")
