"""Encoding of class labels of any type as integer codes."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.adapters.frames import as_numpy_array
from fastlin._kernels.parsing.labels import encode_objects, encode_small_integers
from fastlin._utils.arrays import NUMERIC_KINDS, Array, Codes, Indices, as_aligned_contiguous
from fastlin.exceptions import DataConversionWarning, InputError, InputTypeError, Location, warn


class Labels(NamedTuple):
    """Binary or multiclass targets."""

    classes: Array  # the sorted distinct labels, with the dtype of y
    codes: Codes  # each sample's index into `classes`

    def take_rows(self, row_indices: Indices) -> "Labels":
        return Labels(self.classes, self.codes[row_indices])

    def decode(self) -> Array:
        """Return the original label of each sample."""
        return self.classes[self.codes]


def encode_labels(y: Any, n_samples: int) -> Labels:
    """Validate y, of shape (n_samples,) or (n_samples, 1), and encode it."""
    if y is None:
        raise ValueError("A classifier requires y to be passed, but the target y is None.")
    array = as_numpy_array(y)
    if type(y) is not np.ndarray and np.ma.is_masked(y):  # the first test avoids importing np.ma
        row = int(np.ma.getmaskarray(y).argmax())
        raise InputError(f"y has a missing label at row {row}.", Location(row=row))
    if array.ndim == 2 and array.shape[1] == 1:
        warn(DataConversionWarning, "A column-vector y was passed when a 1d array was expected. Use y.ravel().")
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"y should be a 1d array with one label per row, but its shape is {array.shape}.")
    if len(array) != n_samples:
        raise InputError(f"X and y have inconsistent numbers of samples: {n_samples} rows and {len(array)} labels.")
    if array.dtype.kind in NUMERIC_KINDS:
        encoded = encode_small_integers(_to_kernel_dtype(array))
        if encoded is not None:
            example_rows, codes = encoded
            return Labels(array[example_rows], codes)
    if array.dtype.kind in "US" and isinstance(y, list | tuple):
        # NumPy has converted any NaN or number in a list of strings to a string, so validate the original objects.
        return _encode_objects(array, np.array(y, dtype=object).ravel().tolist())
    return _encode_objects(array, array.tolist())


def check_multiple_classes(labels: Labels) -> None:
    """Raise `InputError` if there are fewer than two classes."""
    if len(labels.classes) < 2:
        raise InputError(f"y has only one class, {labels.classes.tolist()[0]!r}. A classifier needs at least two.")


def _to_kernel_dtype(y: Array) -> Array:
    if y.dtype == np.bool_:
        y = y.view(np.uint8)
    is_supported = y.dtype in (np.int64, np.float64, np.uint8, np.int32)
    return as_aligned_contiguous(y, None if is_supported else np.float64)


def _encode_objects(array: Array, labels: list[Any]) -> Labels:
    """Encode hashable, sortable `labels`. `array` has the same labels, and gives the classes their dtype."""
    try:
        example_rows, unsorted_codes = encode_objects(labels)  # one row for each distinct label
    except TypeError as error:
        raise InputTypeError(f"y must hold one label per row, such as a number or a string: {error}") from None
    for row in example_rows:
        _check_label(labels[row], row)
    try:
        order = sorted(range(len(example_rows)), key=lambda code: labels[example_rows[code]])
    except TypeError as error:
        raise InputTypeError(f"y mixes labels of different types: {error}") from None
    classes = array[np.array(example_rows)[order]]
    sorted_codes = np.argsort(order).astype(np.int32)
    return Labels(classes, sorted_codes[unsorted_codes])


def _check_label(label: Any, row: int) -> None:
    equals_itself = label == label  # false for NaN and NaT, and not a boolean for pandas.NA
    if label is None or not isinstance(equals_itself, bool | np.bool_) or not equals_itself:
        reason = f"y has a missing label at row {row}: {label!r} (NaN and None are not classes)."
    elif isinstance(label, numbers.Complex) and not isinstance(label, numbers.Real):
        reason = f"Complex data not supported: y has {label!r} at row {row}."
    elif isinstance(label, float | np.floating) and not float(label).is_integer():
        label_type = "infinity" if np.isinf(label) else "continuous"
        reason = f"Unknown label type: {label_type}. y has {label!r} at row {row}, which is not a class label."
    else:
        return
    raise InputError(reason, Location(row=row))
