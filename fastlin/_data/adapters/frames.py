"""Inspection of pandas, Polars and Arrow objects. No other module tests for their types.

The tests use duck typing, because Narwhals makes `predict` on a one-row frame slower, even with only its predicates.
"""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlin._data.adapters.named_tuples import get_common_field_names
from fastlin._utils.arrays import NUMERIC_KINDS, Array, Indices
from fastlin.exceptions import InputTypeError

WIDE_INTEGER_DTYPES = {"Int128", "UInt128"}  # of Polars; neither NumPy nor Arrow has an equivalent


def is_pandas(X: Any) -> bool:
    """Return whether X is a pandas DataFrame or Series, or has the same interface."""
    return hasattr(X, "iloc")


def is_pandas_frame(X: Any) -> bool:
    return hasattr(X, "iloc") and X.ndim == 2


def is_pandas_series(X: Any) -> bool:
    return hasattr(X, "iloc") and X.ndim == 1


def is_polars_frame(X: Any) -> bool:
    return hasattr(type(X), "get_columns") and not is_pandas(X)  # a pandas subclass may define that method


def is_arrow_column(X: Any) -> bool:
    """Return whether X is an Arrow Array or ChunkedArray."""
    return hasattr(X, "to_pylist") and not hasattr(X, "shape")


def is_frame(X: Any) -> bool:
    """Return whether X is a data frame or table of any library."""
    check_not_lazy(X)
    return hasattr(X, "columns")


def check_not_lazy(X: Any) -> None:
    """Raise `InputTypeError` if X is a Polars `LazyFrame`, for which even `columns` would start a query."""
    if hasattr(type(X), "collect_schema") and hasattr(type(X), "collect"):
        raise InputTypeError(f"A {type(X).__name__} is a query and holds no data.", hint="Call its collect() first.")


def narrow_wide_integers(X: Any) -> Any:
    """Cast the 128-bit integers of a Polars frame or Series to Int64, or to Float64 in a column that exceeds it.

    Any other X is returned unchanged.
    """
    if is_polars_frame(X):
        if WIDE_INTEGER_DTYPES.isdisjoint([type(dtype).__name__ for dtype in X.dtypes]):
            return X
        return X.with_columns([narrow_wide_integers(column) for column in X.get_columns()])
    if type(getattr(X, "dtype", None)).__name__ not in WIDE_INTEGER_DTYPES:
        return X
    integers = X.cast(int, strict=False)  # a value that overflows becomes null
    return integers if integers.null_count() == X.null_count() else X.cast(float)


def as_numpy_array(values: Any, dtype: Any = None) -> Array:
    """Like `np.asarray`, but support the Polars objects that it does not convert, or raise a specific error."""
    if type(values) is not np.ndarray:
        check_not_lazy(values)
        values = narrow_wide_integers(values)
    return np.asarray(values, dtype)


def has_only_sparse_columns(frame: Any) -> bool:
    """Return whether all columns of a pandas frame have a `SparseDtype`."""
    return hasattr(frame, "sparse")


def get_column_names(X: Any) -> Array | None:
    """Return the column names of a data frame as an object array, or None unless it has names and all are strings.

    A list of named tuples counts as a data frame.
    """
    labels = get_common_field_names(X) if isinstance(X, list) else get_column_labels(X)
    if labels is None:
        return None
    names = np.array(labels, dtype=object)
    return names if names.ndim == 1 and all(isinstance(name, str) for name in names) else None


def get_column_labels(X: Any) -> Any:
    """Return the sequence of a data frame's column labels, which may have any type, or None if X is not a frame."""
    if type(X) is np.ndarray:
        return None
    check_not_lazy(X)
    is_arrow_table = hasattr(type(X), "column_names")  # its `columns` are the data
    return getattr(X, "column_names" if is_arrow_table else "columns", None)


def get_column_reader(X: Any) -> tuple[Any, Callable[[int], Any], int] | None:
    """Return a data frame's column labels, a function from index to column, and its row count; or None for other X.

    The columns are pandas Series or Arrow arrays.
    """
    if is_pandas_frame(X):
        return X.columns, lambda index: X.iloc[:, index], len(X)
    table = narrow_wide_integers(X).to_arrow() if is_frame(X) and hasattr(X, "to_arrow") else X
    if hasattr(table, "column_names"):
        return table.column_names, table.column, table.num_rows
    return None


def take_frame_rows(X: Any, indices: Indices) -> Any:
    """Return the rows of a pandas DataFrame or Series at these positions."""
    return X.iloc[indices]


def select_columns(X: Any, names: list[str]) -> Any:
    """Return the columns `names` of a data frame or of a list of named tuples."""
    if isinstance(X, list):
        return [[getattr(row, name) for name in names] for row in X]
    return X.select(names) if hasattr(type(X), "column_names") else X[names]


def build_frame(library: str, values: Array, column_names: Array, index_source: Any) -> Any:
    """Return `values` as a "pandas" or "polars" DataFrame. The former takes the index of a pandas `index_source`."""
    frame_class = importlib.import_module(library).DataFrame
    if library == "polars":
        return frame_class(values, schema=column_names.tolist(), orient="row")
    return frame_class(values, index=index_source.index if is_pandas(index_source) else None, columns=column_names)


def convert_to_numpy(value: Any) -> Any:
    """Return a data frame, a Series or an Arrow array as a NumPy array, and any other value unchanged."""
    if hasattr(value, "to_numpy"):
        return value.to_numpy()
    return value


def choose_pandas_dtype(frame: Any) -> type[np.floating[Any]] | None:
    """Return float32 if every column of a pandas frame has that dtype, float64 if all are numeric, and else None."""
    dtypes = set(frame.dtypes.tolist())
    if any(dtype.kind not in NUMERIC_KINDS for dtype in dtypes):
        return None
    return np.float32 if all(dtype == np.float32 for dtype in dtypes) else np.float64


def convert_numeric_pandas_frame(X: Any) -> Array | None:
    """Return a pandas frame of numeric columns as a float array, or None for any other X.

    With an explicit dtype, pandas returns no object array for nullable columns or for a mix of booleans and numbers.
    """
    dtype = choose_pandas_dtype(X) if is_pandas_frame(X) else None
    return None if dtype is None else np.asarray(X.to_numpy(dtype))


def convert_sparse_pandas_frame(X: Any) -> Any:
    """Return a pandas frame of sparse columns with fill value 0 as a SciPy COO matrix, or None for any other X."""
    if is_frame(X) and has_only_sparse_columns(X) and all(getattr(dtype, "fill_value", 1) == 0 for dtype in X.dtypes):
        return X.sparse.to_coo()
    return None


def build_row_reader(X: Any) -> Callable[[int, int], Array] | None:
    """Return a function `read(start, stop)` that gives those rows of a data frame as an array.

    Returns None if X is not a frame, or is a pandas frame that is sparse or has a non-numeric column.
    """
    if is_pandas(X):
        dtype = None if has_only_sparse_columns(X) else choose_pandas_dtype(X)
        if dtype is None:
            return None

        def read_pandas_rows(start: int, stop: int) -> Array:
            rows = X if stop - start == len(X) else X.iloc[start:stop]
            return np.asarray(rows.to_numpy(dtype))

        return read_pandas_rows
    if hasattr(type(X), "slice") and hasattr(type(X), "schema"):  # Polars and Arrow
        return lambda start, stop: np.asarray(narrow_wide_integers(X.slice(start, stop - start)))
    return None


def view_polars_columns(frame: Any) -> list[Array] | None:
    """Return the columns of a Polars frame as arrays, or None unless all are numeric, contiguous and free of nulls."""
    columns = frame.get_columns()
    if any(column.n_chunks() > 1 or column.null_count() for column in columns):  # `to_numpy` would copy them
        return None
    arrays = []
    for column in columns:
        dtype = column.dtype
        if not (dtype.is_numeric() or dtype.to_python() is bool) or type(dtype).__name__ in WIDE_INTEGER_DTYPES:
            return None
        arrays.append(column.to_numpy())
    return arrays
