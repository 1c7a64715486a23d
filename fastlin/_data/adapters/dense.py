"""Conversion of arrays, lists and data frames to C-contiguous float arrays."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastlin._data.adapters import frames
from fastlin._data.adapters.column_major import as_column_major
from fastlin._data.device.detection import is_device_array, is_torch_tensor, make_cpu_required_error, view_host_tensor
from fastlin._data.matrix import iter_row_ranges
from fastlin._parallel.executor import Executor
from fastlin._utils.arrays import NUMERIC_KINDS, Array
from fastlin.exceptions import InputError, InputTypeError, Location

MAX_AXIS_LENGTH = 2**31 - 1  # the kernels use 32-bit row and column indices
OBJECT_AND_STRING_KINDS = "OUST"

TEXT_HINT = "Convert texts to features with fastlin.text.TfidfVectorizer."
TABLE_HINT = "Convert a table with categories, dates or texts to features with fastlin.tables.TableEncoder."
PATH_HINT = f"Read a file with fastlin.io.read_table, read_svmlight or scan. {TEXT_HINT}"

# A strided array is copied a few rows at a time, so that source and destination stay in the cache.
COPY_CHUNK_VALUES = 16_384
MIN_COPY_CHUNK_ROWS = 16


def check_shape(shape: tuple[int, ...]) -> None:
    """Raise `ValueError` unless `shape` has two axes, each of a length from 1 to `MAX_AXIS_LENGTH`."""
    if len(shape) != 2:
        raise ValueError(
            f"X must be a 2D array of rows by columns, but its shape is {shape}. Reshape your data with"
            " X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    if shape[0] == 0:
        raise ValueError(f"X has no rows: 0 sample(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[1] == 0:
        raise ValueError(f"X has no columns: 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if max(shape) > MAX_AXIS_LENGTH:
        raise ValueError(f"X has shape {shape}, but the limit is {MAX_AXIS_LENGTH:,} for both rows and columns.")


def choose_float_dtype(dtype: np.dtype[Any], name: str = "X") -> type[np.floating[Any]]:
    """Return float32 if it represents every value of `dtype` exactly, and else float64. Raise for non-real dtypes."""
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if dtype.kind not in NUMERIC_KINDS:
        raise TypeError(f"{name} must hold numbers, not {dtype}.")
    max_float32_itemsize = 4 if dtype.kind == "f" else 2
    return np.float32 if dtype.itemsize <= max_float32_itemsize else np.float64


def to_dense_array(X: Any, executor: Executor) -> Array:
    """Return X as a C-contiguous, aligned float32 or float64 array, without a copy if it already is one."""
    if type(X) is np.ndarray:
        array = X
    else:
        columns = as_column_major(X)
        if columns is not None:
            return columns.to_row_major(executor)
        array = _as_array(X)
    if array.ndim == 1 and array.dtype.kind in OBJECT_AND_STRING_KINDS:
        _check_not_raw_input([value for value in array if isinstance(value, str | bytes | Mapping)])
    check_shape(array.shape)
    if array.dtype.kind in OBJECT_AND_STRING_KINDS:
        array = _parse_numbers(array, frames.get_column_labels(X))
    dtype = choose_float_dtype(array.dtype)
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    columns = as_column_major(array)
    if columns is not None:
        return columns.to_row_major(executor)
    return _copy_to_row_major(array, dtype, executor)


def _as_array(X: Any) -> Array:
    if is_device_array(X):
        raise make_cpu_required_error("This operation", X.device)
    if is_torch_tensor(X):
        return view_host_tensor(X)
    if isinstance(X, np.ma.MaskedArray):
        return np.asarray(np.ma.filled(X.astype(np.float64), np.nan) if np.ma.is_masked(X) else X)
    frame_values = frames.convert_numeric_pandas_frame(X)
    if frame_values is not None:
        return frame_values
    frames.check_not_lazy(X)
    _check_not_raw_input(X)
    try:
        return frames.as_numpy_array(X)
    except ValueError as error:
        raise InputError(f"X must have rows of one length: {error}") from None


def _check_not_raw_input(X: Any) -> None:
    """Raise `InputError` if X is a path, a dict, or a list of texts or dicts, which need a reader or a preprocessor."""
    first_sample = X[0] if isinstance(X, list | tuple) and X else None
    if isinstance(X, str | os.PathLike):
        description = f"the single string or path {str(X)!r:.80}"
        hint = PATH_HINT
    elif isinstance(X, Mapping):
        description = f"a mapping ({type(X).__name__})"
        hint = TABLE_HINT
    elif isinstance(first_sample, str | bytes):
        description = "a sequence of texts"
        hint = TEXT_HINT
    elif isinstance(first_sample, Mapping):
        description = "a sequence of dicts"
        hint = f"{TABLE_HINT} The online models also take one dict at a time, in learn_one."
    else:
        return
    raise InputError(f"X must be a 2D array of numbers, but it is {description}.", hint=hint)


def _parse_numbers(array: Array, column_labels: Any) -> Array:
    """Convert an object or string array to float64 one column at a time, so that an error names the column."""
    numbers = np.empty(array.shape, order="F")
    for column in range(array.shape[1]):
        try:
            numbers[:, column] = array[:, column]
        except (TypeError, ValueError, OverflowError) as error:
            location = Location(column=column, column_name=None if column_labels is None else column_labels[column])
            error_class = InputTypeError if isinstance(error, TypeError) else InputError
            reason = f"X must hold numbers, but {location.format_cell()} does not: {error}."
            raise error_class(reason, location, hint=TABLE_HINT) from None
    return numbers


def _copy_to_row_major(array: Array, dtype: type[np.floating[Any]], executor: Executor) -> Array:
    out = np.empty(array.shape, dtype)
    rows_per_chunk = max(MIN_COPY_CHUNK_ROWS, COPY_CHUNK_VALUES // array.shape[1])

    def copy_rows(_: int, start: int, stop: int) -> None:
        for row_slice in iter_row_ranges(start, stop, rows_per_chunk):
            out[row_slice] = array[row_slice]

    executor.parallel_for(copy_rows, len(array), estimated_ns=array.size)
    return out
