"""Conversion of parsed svmlight chunks to CSR rows and label arrays."""

from typing import Any

import numpy as np

from fastlin._data.csr import CSRArrays
from fastlin._utils import validation
from fastlin._utils.arrays import Array, Floats
from fastlin.exceptions import InputError, Location
from fastlin.io.svmlight.chunks import ParsedChunk

MAX_MULTILABEL_CLASSES = 2**24


def resolve_index_base(zero_based: bool | str) -> int | None:
    """Validate the argument `zero_based`, and return the index of the first column, or None if it is to be inferred."""
    validation.check_choice("zero_based", zero_based, ("auto", True, False))
    if zero_based == "auto":
        return None
    return 0 if zero_based else 1


def view_as_csr(parsed: ParsedChunk) -> CSRArrays:
    """Return the chunk's rows without a copy. Column j is the file's index j; indices may be unsorted or repeated."""
    chunk = parsed.chunk
    return CSRArrays(np.asarray(chunk.values), np.asarray(chunk.indices), np.asarray(chunk.indptr), chunk.max_index + 1)


def sum_duplicates(rows: CSRArrays) -> CSRArrays:
    """Return `rows` with sorted indices, and with the values of a repeated index summed. `rows` is overwritten."""
    matrix = rows.tocsr()
    matrix.sum_duplicates()
    return CSRArrays(matrix.data, matrix.indices, matrix.indptr, rows.shape[1])


def count_row_labels(parsed: ParsedChunk) -> Array:
    """Return the number of labels of each row."""
    return np.diff(parsed.chunk.label_indptr)


def get_single_labels(parsed: ParsedChunk) -> Floats:
    """Return the label of each row, or raise `InputError` if a row has none or several."""
    is_invalid = count_row_labels(parsed) != 1
    if is_invalid.any():
        raise InputError("the row must have one label.", parsed.locate_row(int(is_invalid.argmax())))
    return np.asarray(parsed.chunk.labels)


def record_label_strings(parsed: ParsedChunk, label_strings: dict[Any, str]) -> None:
    """Add the original text of each new label to `label_strings`. A label that is not an integer raises."""
    labels = np.asarray(parsed.chunk.labels)
    is_fractional = labels % 1 > 0
    if is_fractional.any():
        raise InputError("a class label must be a whole number.", parsed.locate_row(int(is_fractional.argmax())))
    if parsed.chunk.is_multilabel:
        return
    for label in np.unique(labels[~np.isnan(labels)]).tolist():
        if label not in label_strings:
            first_row = int((labels == label).argmax())
            label_strings[int(label)] = parsed.get_token(parsed.chunk.text_offsets[first_row])


def build_label_indicator(label_values: Floats, label_counts: Array, source_name: str, min_classes: int = 1) -> Any:
    """Return a multilabel indicator matrix, a sparse int64 array with label j in column j.

    Parameters
    ----------
    label_values : array of shape (label_counts.sum(),)
        The labels of all rows, concatenated.
    label_counts : array of shape (n_samples,)
    source_name : str
        For the error message.
    min_classes : int
        The minimum number of columns. There are always at least 2.
    """
    from scipy.sparse import csr_array

    invalid = label_values[(label_values < 0) | (label_values >= MAX_MULTILABEL_CLASSES) | (label_values % 1 != 0)]
    if len(invalid):
        reason = f"multilabel labels must be integers from 0 to {MAX_MULTILABEL_CLASSES - 1:,}, not {invalid[0]:g}."
        raise InputError(reason, Location(source_name))
    n_samples = len(label_counts)
    n_classes = max(min_classes, 2, int(label_values.max(initial=0)) + 1)
    coordinates = np.repeat(np.arange(n_samples), label_counts), label_values.astype(np.int64)
    # Boolean entries make a label that a row repeats count once.
    indicator = csr_array((np.ones(len(label_values), bool), coordinates), shape=(n_samples, n_classes))
    return indicator.astype(np.int64)
