"""Conversion of SciPy's sparse formats to CSR.

Every index is validated first, because SciPy itself reads out of bounds on a corrupt matrix.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlin._data.adapters.dense import check_shape, choose_float_dtype
from fastlin._data.csr import CSRArrays
from fastlin._data.matrix import DesignMatrix
from fastlin._kernels.matrix.column_major import compute_row_offsets, count_row_entries, scatter_entries
from fastlin._kernels.matrix.statistics import check_sparse_rows
from fastlin._kernels.matrix.storage import MatrixStorage
from fastlin._parallel.executor import SERIAL_EXECUTOR, Executor
from fastlin._utils.arrays import Floats, as_aligned_contiguous
from fastlin.exceptions import InputError, Location

TRANSPOSE_NS_PER_ENTRY = 3.0


class _EntrySummary(NamedTuple):
    has_duplicates: bool
    all_ones: bool


def convert_sparse(X: Any, executor: Executor, *, canonical: bool) -> DesignMatrix:
    """Validate a SciPy sparse matrix or `CSRArrays`, and return it as a `DesignMatrix`.

    With `canonical`, duplicate entries are summed, the row norms are cached, and the values are dropped if all are 1.
    """
    check_shape(X.shape)
    if X.format == "csc":
        X = convert_csc_to_csr(X, executor)
    elif X.format != "csr":
        X = _to_csr(X, "X")
    matrix = _wrap_compressed(X, "row", executor)
    if not canonical:
        _check_indices(matrix, "row")
        return matrix

    squared_norms = np.empty(matrix.n_samples)
    summary = _check_indices(matrix, "row", squared_norms=squared_norms)
    storage = matrix.storage
    if summary.has_duplicates:
        csr_class = type(X.tocsr())
        deduplicated = csr_class((storage.values, storage.indices, storage.indptr), X.shape, np.float64, copy=True)
        deduplicated.sum_duplicates()
        return convert_sparse(deduplicated, executor, canonical=True)
    if summary.all_ones:
        matrix = DesignMatrix(MatrixStorage(matrix.n_features, None, storage.indices, storage.indptr), executor)
    matrix.squared_norms = squared_norms
    matrix.is_canonical = True
    return matrix


def view_csc_transposed(X: Any, executor: Executor) -> DesignMatrix:
    """Return the transpose of a CSC matrix as a CSR view. Its `indptr` is validated, but not its `indices`."""
    return _wrap_compressed(X, "column", executor)


def convert_csc_to_csr(X: Any, executor: Executor) -> CSRArrays:
    """Convert a CSC matrix with a parallel counting sort.

    Each worker counts the entries of its columns by row, and then writes them after those of the preceding workers.
    """
    n_samples, n_features = X.shape
    transposed = view_csc_transposed(X, executor)
    nnz = transposed.nnz
    estimated_ns = TRANSPOSE_NS_PER_ENTRY * nnz
    max_workers = 1 + nnz // (2 * n_samples + 1)  # keeps the workers' counters smaller than the matrix
    n_workers = min(executor.choose_worker_count(estimated_ns), max_workers)
    offsets = np.zeros((n_workers, n_samples), np.int64)  # first the counts, then the next position to write

    def count_entries(worker_index: int, start: int, stop: int) -> bool:
        return count_row_entries(transposed.storage, start, stop, offsets[worker_index])

    indices_are_valid = all(executor.parallel_for(count_entries, n_features, estimated_ns, n_workers))
    if not indices_are_valid:
        _check_indices(transposed, "column")  # raises an error that names the column
    indptr = compute_row_offsets(offsets)
    values = np.empty(nnz, transposed.stored_values.dtype)
    indices = np.empty(nnz, np.int32)

    def write_entries(worker_index: int, start: int, stop: int) -> None:
        scatter_entries(transposed.storage, start, stop, offsets[worker_index], values, indices)

    executor.parallel_for(write_entries, n_features, estimated_ns, n_workers)
    return CSRArrays(values, indices, indptr, n_features)


def validate_csr(matrix: Any, name: str) -> Any:
    """Return a sparse matrix of any format as a CSR matrix that is safe to pass to SciPy. Errors call it `name`."""
    matrix = _to_csr(matrix, name)
    _check_indices(_wrap_compressed(matrix, "row", SERIAL_EXECUTOR, name), "row", name)
    return matrix


def _to_csr(matrix: Any, name: str) -> Any:
    if matrix.format == "csc":
        _check_indices(_wrap_compressed(matrix, "column", SERIAL_EXECUTOR, name), "column", name)
    elif matrix.format == "coo":
        # The constructor validates the coordinates. Duplicate booleans or small integers would not sum correctly.
        values = matrix.data.astype(choose_float_dtype(matrix.dtype, name), copy=False)
        matrix = type(matrix)((values, matrix.coords), shape=matrix.shape)
    elif matrix.format == "bsr":
        matrix = matrix.copy()
        matrix.check_format(full_check=True)
    return matrix.tocsr()


def _wrap_compressed(matrix: Any, major_axis: str, executor: Executor, name: str = "X") -> DesignMatrix:
    """Validate everything but the `indices` of a CSR ("row") or CSC ("column") matrix, and wrap its arrays as CSR."""

    def make_error(problem: str) -> InputError:
        return InputError(f"{name} is an inconsistent {matrix.format.upper()} matrix: {problem}.")

    shape = matrix.shape if major_axis == "row" else matrix.shape[::-1]
    values = np.asarray(matrix.data)
    indices = np.asarray(matrix.indices)
    indptr = np.asarray(matrix.indptr)
    has_integer_indices = indices.dtype.kind in "iu" and indptr.dtype.kind in "iu"
    if not (values.ndim == indices.ndim == indptr.ndim == 1 and has_integer_indices):
        raise make_error("data, indices and indptr must be one-dimensional, and the last two must hold integers")
    if len(indptr) != shape[0] + 1:
        raise make_error(f"indptr has {len(indptr)} entries for {shape[0]} {major_axis}s")
    if len(values) != len(indices):
        raise make_error(f"data has {len(values)} entries and indices has {len(indices)}")
    indptr = indptr.astype(np.int64)
    if indptr[0] != 0 or indptr[-1] > len(indices):
        raise make_error(f"indptr runs from {indptr[0]} to {indptr[-1]}, but data has {len(values)} entries")
    is_decreasing = indptr[1:] < indptr[:-1]
    if is_decreasing.any():
        raise make_error(f"indptr decreases at {major_axis} {is_decreasing.argmax()}")
    indices = as_aligned_contiguous(indices, np.int32 if indices.dtype == np.int32 else np.int64)
    values = as_aligned_contiguous(values, choose_float_dtype(values.dtype, name))
    return DesignMatrix(MatrixStorage(shape[1], values, indices, indptr), executor)


def _check_indices(
    matrix: DesignMatrix, major_axis: str, name: str = "X", squared_norms: Floats | None = None
) -> _EntrySummary:
    """Raise `InputError` for an index out of range. The same pass fills `squared_norms`, if it is passed."""
    chunk_results = matrix.map_chunks(check_sparse_rows, squared_norms)
    first_invalid_rows, has_duplicates, all_ones = zip(*chunk_results, strict=True)
    for index in first_invalid_rows:
        if index >= 0:
            location = Location(row=index) if major_axis == "row" else Location(column=index)
            raise InputError(
                f"{name} is an inconsistent sparse matrix: {location.format_cell()} has an index outside 0 to"
                f" {matrix.n_features - 1}.",
                location,
            )
    return _EntrySummary(any(has_duplicates), all(all_ones))
