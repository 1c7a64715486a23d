"""Conversion of one sample, in any supported form, to feature indices and values."""

import numbers
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.adapters import frames
from fastlin._data.adapters.dense import MAX_AXIS_LENGTH, choose_float_dtype
from fastlin._data.adapters.matrices import make_value_error
from fastlin._data.adapters.named_tuples import get_field_names, is_named_tuple
from fastlin._data.adapters.sparse import validate_csr
from fastlin._data.device.detection import is_device_array, make_cpu_required_error
from fastlin._utils.arrays import Floats, Indices
from fastlin.exceptions import InputError, InputTypeError, Location


class Row(NamedTuple):
    """One sample. Its values have column indices, or feature names, or neither if they are a dense vector."""

    values: Floats
    columns: Indices | None = None  # sorted and unique
    names: list[str] | None = None
    n_features: int | None = None  # known for a dense vector and for a SciPy row

    def locate_entry(self, entry_index: int) -> Location:
        """Return the feature name or the column index of `values[entry_index]`."""
        if self.names is not None:
            return Location(column_name=self.names[entry_index])
        return Location(column=entry_index if self.columns is None else int(self.columns[entry_index]))

    def describe_entry(self, entry_index: int) -> str:
        """Return text such as "feature 'age'" or "column 3"."""
        if self.names is not None:
            return f"feature {self.names[entry_index]!r}"
        return self.locate_entry(entry_index).format_cell()


def validate_row(
    x: Any,
    max_abs_value: float,
    *,
    by_name: bool,
    feature_names: Collection[str] | None = None,
    allow_nan: bool = False,
) -> Row:
    """Convert and validate one sample.

    Parameters
    ----------
    x : vector, (indices, values) pair, dict or sparse row
    max_abs_value : float
        A value of larger magnitude raises `InputError`.
    by_name : bool
        Whether a named tuple or a pandas Series with string labels is treated as a dict, instead of as a vector.
    feature_names : collection of str or None
        The model's feature names in column order, for the fields of a named tuple that are named by position.
    allow_nan : bool
    """
    if by_name:
        x = convert_named_values(x, feature_names)
    if hasattr(x, "tocsr"):
        row = _convert_sparse_row(x)
    elif isinstance(x, Mapping):
        row = _convert_dict(x)
    elif isinstance(x, tuple | list) and len(x) == 2 and hasattr(x[0], "__len__") and not isinstance(x[0], str):
        row = _convert_pair(*x)
    elif is_device_array(x):
        raise make_cpu_required_error("An operation on one sample", x.device)
    else:
        row = _convert_vector(x)
    magnitudes = np.abs(row.values)
    is_invalid = magnitudes > max_abs_value if allow_nan else ~(magnitudes <= max_abs_value)
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise make_value_error(row.values[index], row.locate_entry(index), row.describe_entry(index), max_abs_value)
    return row


def convert_named_values(x: Any, feature_names: Collection[str] | None = None) -> Any:
    """Return a named tuple or a pandas Series with string labels as a dict, and any other sample unchanged."""
    if is_named_tuple(x):
        names = get_field_names(x, feature_names)
    elif frames.is_pandas_series(x) and all(isinstance(label, str) for label in x.index):
        names = x.index.tolist()
    else:
        return x
    if names is None:
        return x
    values_by_name = {}
    for name, value in zip(names, x, strict=True):
        if name in values_by_name:
            raise InputError(f"x names {name!r} twice.", Location(column_name=name))
        values_by_name[name] = value
    return values_by_name


def _convert_sparse_row(x: Any) -> Row:
    if x.ndim == 2 and x.shape[0] != 1:
        raise InputError(f"x must be one row, but its shape is {x.shape}.")
    csr_row = validate_csr(x.reshape(1, -1), "x")
    row = _convert_pair(csr_row.indices[: csr_row.nnz], csr_row.data[: csr_row.nnz])
    return row._replace(n_features=csr_row.shape[1])


def _convert_dict(x: Mapping[Any, Any]) -> Row:
    keys = list(x)
    values = list(x.values())
    if keys and all(isinstance(key, str) for key in keys):
        return Row(_convert_values(values, keys), names=[str(key) for key in keys])
    return _convert_pair(keys, values)


def _convert_vector(x: Any) -> Row:
    is_one_row_matrix = isinstance(x, np.ndarray) and x.shape[:-1] == (1,)
    values = _convert_values(x[0] if is_one_row_matrix else x)
    if not len(values):
        raise InputError("x is an empty vector.", hint="A row without features is {} or ([], []).")
    return Row(values, n_features=len(values))


def _convert_pair(indices: Any, values: Any) -> Row:
    """Validate column indices and their values, sort them, and sum the values of duplicate indices."""
    columns = np.asarray(indices)
    if columns.ndim != 1 or (columns.size and columns.dtype.kind not in "iu"):
        raise InputTypeError(f"x must have integer indices, or only strings as keys, not {indices!r:.80}.")
    values = _convert_values(values, indices if np.size(values) == len(columns) else None)
    if len(values) != len(columns):
        raise InputError(f"x has {len(columns)} indices and {len(values)} values.")
    if len(columns) and not 0 <= columns.min() <= columns.max() < MAX_AXIS_LENGTH:
        invalid_index = columns.min() if columns.min() < 0 else columns.max()
        raise InputError(
            f"x has the index {invalid_index}, outside 0 to {MAX_AXIS_LENGTH - 1:,}.",
            hint="Hash features into fewer columns.",
        )
    columns = columns.astype(np.int64)
    if (columns[1:] <= columns[:-1]).any():
        columns, inverse = np.unique(columns, return_inverse=True)
        values = np.bincount(inverse, values)
    return Row(values, columns)


def _convert_values(values: Any, keys: Any = None) -> Floats:
    """Return `values` as a float64 vector. `keys` are their names or column indices, for error messages."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    frames.check_not_lazy(values)
    try:
        array = frames.as_numpy_array(values)
    except ValueError:  # nested sequences of different lengths
        array = np.array(values, dtype=object)
    if array.ndim == 0 or (array.ndim > 1 and keys is None):
        raise InputError(f"x must be one row: a vector, an (indices, values) pair or a dict, not {values!r:.80}.")
    if array.dtype.kind in "OUS" or array.ndim > 1:
        _check_real_numbers(values, keys)
    else:
        choose_float_dtype(array.dtype)  # raises for complex numbers, dates and other non-real dtypes
    try:
        return array.astype(np.float64)
    except OverflowError as error:
        raise InputError(f"x must hold numbers that fit a float: {error}") from None


def _check_real_numbers(values: Any, keys: Any) -> None:
    for entry_index, value in enumerate(values):
        if isinstance(value, numbers.Real | np.bool_) or hasattr(value, "as_integer_ratio"):  # the last is for Decimal
            continue
        key = entry_index if keys is None else keys[entry_index]
        location = Location(column_name=key) if isinstance(key, str) else Location(column=int(key))
        raise InputTypeError(f"x must hold numbers, but has {value!r:.80} at {key!r}.", location)
