"""Writing svmlight files."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastlin._data.adapters.frames import get_column_names
from fastlin._data.adapters.matrices import as_canonical_matrix, check_values
from fastlin._data.csr import CSRArrays
from fastlin._data.matrix import split_row_ranges
from fastlin._data.matrix_ops import extract_nonzeros, extract_rows, has_nonzero_in_column
from fastlin._data.multilabel import MultilabelTargets, encode_targets
from fastlin._kernels.parsing.decimals import format_lines
from fastlin._kernels.parsing.svmlight import format_rows
from fastlin._parallel.executor import Executor
from fastlin._utils import validation
from fastlin.io.streams import Source, open_for_writing

VALUES_PER_CHUNK = 2**16  # trades the memory for formatted text against the fixed cost of a task
MAX_EXACT_INTEGER = 2**53  # in float64


def write_svmlight(X: Any, y: Any, path: Source, *, zero_based: bool = False, n_jobs: int | None = None) -> None:
    """Write a matrix and its labels as an svmlight (LIBSVM) file. Every number reads back to the same bits.

    The write is atomic: if it fails, an existing file at `path` is unchanged.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
    y : numeric array of shape (n_samples,), or multilabel indicator matrix of shape (n_samples, n_classes)
    path : path or binary file
        A path with the extension .gz, .bz2 or .xz is compressed.
    zero_based : bool
        Whether the first column gets the index 0 instead of 1.
    n_jobs : int or None
        The number of threads; by default, one for each core.
    """
    executor = Executor.from_n_jobs(validation.check_n_jobs(n_jobs))
    base = 0 if validation.check_bool("zero_based", zero_based) else 1
    matrix = as_canonical_matrix(X, executor)
    check_values(matrix, get_column_names(X), np.finfo(np.float64).max, allow_nan=True)
    format_labels = _build_label_formatter(y, matrix.n_samples)
    # Explicit zeros in the first row let a reader infer n_features and the base if the outermost columns are empty.
    outer_columns = {matrix.n_features - 1, 0} if base == 0 else {matrix.n_features - 1}
    explicit_zero_columns = [column for column in outer_columns if not has_nonzero_in_column(matrix, column)]

    def format_chunk(row_slice: slice) -> bytes:
        rows = extract_nonzeros(extract_rows(matrix, row_slice))
        return _format_chunk(
            rows, format_labels(row_slice), base, explicit_zero_columns if row_slice.start == 0 else []
        )

    values_per_row = matrix.nnz / matrix.n_samples + 1
    row_slices = split_row_ranges(matrix.n_samples, values_per_row, VALUES_PER_CHUNK)
    with open_for_writing(path) as file:
        for text in executor.prefetch_map(format_chunk, row_slices):
            file.write(text)


def _format_chunk(rows: CSRArrays, labels: list[bytes], base: int, explicit_zero_columns: list[int]) -> bytes:
    """Return the lines for `rows`, with a zero added to the first row in each of `explicit_zero_columns`."""
    values = rows.data
    indices = rows.indices.astype(np.int64)
    indptr = rows.indptr.astype(np.int64)
    if explicit_zero_columns:
        values = np.append(np.zeros(len(explicit_zero_columns)), values)
        indices = np.append(np.array(explicit_zero_columns, np.int64), indices)
        indptr[1:] += len(explicit_zero_columns)

    row_lengths = np.diff(indptr)
    entry_rows = np.repeat(np.arange(len(labels)), row_lengths)
    has_unsorted_row = ((np.diff(indices) < 0) & (np.diff(entry_rows) == 0)).any()
    if has_unsorted_row:
        order = np.lexsort((indices, entry_rows))
        values = values[order]
        indices = indices[order]
    for row in np.flatnonzero(row_lengths == 0):
        if not labels[row]:
            labels[row] = b"%d:0" % base  # A reader would skip a blank line.
    return format_rows(values, indices, indptr, labels, base)


def _build_label_formatter(y: Any, n_samples: int) -> Callable[[slice], list[bytes]]:
    """Validate `y`, and return a function that formats the labels of a slice of rows."""
    if np.ndim(y) == 2:
        targets = encode_targets(y, n_samples)
        if isinstance(targets, MultilabelTargets):
            return lambda row_slice: _format_multilabel(targets.indicator, row_slice)
    labels = np.ravel(y)
    if labels.dtype.kind not in "biuf" or labels.shape != (n_samples,):
        raise ValueError(
            f"y must have a number for each of the {n_samples} rows; got shape {labels.shape} and dtype {labels.dtype}."
        )
    float_labels = labels.astype(np.float64)
    limit = np.inf if labels.dtype.kind == "f" else MAX_EXACT_INTEGER
    is_representable = np.abs(float_labels) < limit
    if not is_representable.all():
        row = is_representable.argmin()
        raise ValueError(f"y has {labels[row]} at row {row}, which would not read back exactly.")

    def format_labels(row_slice: slice) -> list[bytes]:
        values = float_labels[row_slice]
        return format_lines(None, np.zeros(len(values), np.int32), values, b" ").split()

    return format_labels


def _format_multilabel(indicator: Any, row_slice: slice) -> list[bytes]:
    indices = indicator.indices
    indptr = indicator.indptr
    return [
        b",".join(b"%d" % label for label in indices[indptr[row] : indptr[row + 1]].tolist())
        for row in range(row_slice.start, row_slice.stop)
    ]
