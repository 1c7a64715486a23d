"""Operations on the values of a `DesignMatrix`, one chunk of rows at a time, so that X is never copied in full.

A parameter named `chunk` must be a result of `extract_rows` or `iter_chunks`, and not a `take_rows` view.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastlin._data.adapters.sparse import convert_sparse
from fastlin._data.csr import CSRArrays
from fastlin._data.matrix import DEFAULT_CHUNK_VALUES, DesignMatrix, split_row_ranges
from fastlin._kernels.matrix.storage import MatrixStorage, standardize
from fastlin._parallel.executor import SERIAL_EXECUTOR, Executor
from fastlin._utils.arrays import Array, Floats, Indices, Mask

SPARSE_PRODUCT_CHUNK_VALUES = 2**20  # larger than the default, since each SciPy product has a fixed overhead


def wrap_dense(values: Array, executor: Executor = SERIAL_EXECUTOR) -> DesignMatrix:
    """Return a float array of shape (n_samples, n_features) as a `DesignMatrix`, without validation."""
    return DesignMatrix(MatrixStorage(values.shape[1], np.ascontiguousarray(values)), executor)


def wrap_pattern(column_indices: Array, row_lengths: Array, n_features: int, executor: Executor) -> DesignMatrix:
    """Return the sparse matrix whose row i has ones in the next `row_lengths[i]` of `column_indices`, unvalidated."""
    indptr = np.append(0, np.cumsum(row_lengths))
    return DesignMatrix(MatrixStorage(n_features, None, column_indices, indptr), executor)


def iter_chunks(
    X: DesignMatrix, n_scores: int = 1, chunk_values: int = DEFAULT_CHUNK_VALUES
) -> Iterator[tuple[slice, DesignMatrix]]:
    """Yield the slice and the matrix of each chunk of rows, which has about `chunk_values` entries and scores."""
    for row_slice in split_row_ranges(X.n_samples, X.nnz / X.n_samples + n_scores, chunk_values):
        yield row_slice, extract_rows(X, row_slice)


def extract_rows(X: DesignMatrix, rows: slice | Indices) -> DesignMatrix:
    """Return a single-threaded matrix that stores only these rows. A slice of contiguous rows is not copied."""
    storage = X.storage
    if storage.row_indices is not None:
        rows = storage.row_indices[rows]
    if storage.indices is None or storage.indptr is None:
        assert storage.values is not None
        return wrap_dense(storage.values[rows])
    row_starts = storage.indptr[:-1][rows]
    row_stops = storage.indptr[1:][rows]
    row_lengths = row_stops - row_starts
    indptr = np.append(0, np.cumsum(row_lengths))
    entries: slice | Indices
    if isinstance(rows, slice):
        entries = slice(row_starts[0], row_stops[-1])
    else:
        entries = np.repeat(row_starts - indptr[:-1], row_lengths) + np.arange(indptr[-1])
    values = None if storage.values is None else storage.values[entries]
    return DesignMatrix(MatrixStorage(X.n_features, values, storage.indices[entries], indptr), SERIAL_EXECUTOR)


def get_values(chunk: DesignMatrix) -> Array:
    """Return the stored values, of shape (nnz,) for a sparse chunk and (n_samples, n_features) for a dense one."""
    values = chunk.storage.values
    return np.ones(chunk.nnz, np.float32) if values is None else values


def replace_values(chunk: DesignMatrix, values: Array) -> DesignMatrix:
    """Return a matrix with the sparsity pattern of `chunk` and these values, shaped like `get_values(chunk)`."""
    if values.dtype == bool:
        values = values.astype(np.float32)
    storage = chunk.storage
    return DesignMatrix(MatrixStorage(chunk.n_features, values, storage.indices, storage.indptr), chunk.executor)


def locate_entries(chunk: DesignMatrix, mask: Mask) -> tuple[Array, Array]:
    """Return the row and column indices of the entries where `mask`, shaped like `get_values(chunk)`, is true."""
    storage = chunk.storage
    if storage.indices is None or storage.indptr is None:
        row_indices, column_indices = np.nonzero(mask)
        return row_indices, column_indices
    return np.searchsorted(storage.indptr, np.flatnonzero(mask), "right") - 1, storage.indices[mask]


def extract_nonzeros(chunk: DesignMatrix) -> CSRArrays:
    """Return the non-zero entries as float64 CSR arrays, in their stored order. NaN counts as non-zero."""
    values = get_values(chunk).astype(np.float64)
    storage = chunk.storage
    if storage.indices is None or storage.indptr is None:
        return CSRArrays.from_mask(values != 0, values, np.arange(chunk.n_features), chunk.n_features)
    stored_entries = CSRArrays(values, storage.indices, storage.indptr, chunk.n_features)
    return stored_entries.reindex_columns(np.where(values != 0, storage.indices, -1), chunk.n_features)


def has_nonzero_in_column(X: DesignMatrix, column: int) -> bool:
    """Return whether any value in this column is non-zero. X must not be a `take_rows` view."""
    storage = X.storage
    if storage.indices is None:
        return bool(X.stored_values[column :: X.n_features].any())
    entries = np.flatnonzero(storage.indices[: X.nnz] == column)
    return len(entries) > 0 if storage.values is None else bool(storage.values[entries].any())


def to_numpy_or_scipy(chunk: DesignMatrix) -> Any:
    """Return a dense chunk as an array and a sparse one as a SciPy CSR array, sharing its values."""
    storage = chunk.storage
    if not chunk.is_sparse:
        return storage.values
    from scipy.sparse import csr_array

    arrays: Any = get_values(chunk), storage.indices, storage.indptr
    return csr_array(arrays, shape=(chunk.n_samples, chunk.n_features))


def to_dense(X: DesignMatrix, center: Array | None = None) -> Array:
    """Return `X - center` as a new float64 array."""
    if center is None:
        center = np.zeros(X.n_features)
    return standardize(X.storage, center, np.ones(X.n_features))


def take_columns(X: DesignMatrix, column_indices: Indices) -> DesignMatrix:
    """Return a copy of these columns."""
    if not len(column_indices):
        return wrap_dense(np.empty((X.n_samples, 0)))
    chunks = [to_numpy_or_scipy(chunk)[:, column_indices] for _, chunk in iter_chunks(X)]
    if not X.is_sparse:
        return wrap_dense(np.vstack(chunks), X.executor)
    from scipy.sparse import vstack

    return convert_sparse(vstack(chunks, format="csr"), X.executor, canonical=False)


def matmul_sparse(X: DesignMatrix, coef: Any) -> Floats:
    """Return `X @ coef.T`, for a SciPy sparse `coef` of shape (n_scores, n_features).

    The result is NaN for a row with a non-finite value, even in a column where `coef` is zero.
    """
    from scipy.sparse import csr_array

    transposed_coef = csr_array(coef.T)
    scores = np.empty((X.n_samples, coef.shape[0]))
    for row_slice, chunk in iter_chunks(X, chunk_values=SPARSE_PRODUCT_CHUNK_VALUES):
        product = _to_scipy_operand(chunk) @ transposed_coef
        scores[row_slice] = product.toarray() if X.is_sparse else product
    zero_or_nan = X.compute_scores(np.zeros(X.n_features), 0)
    return scores + zero_or_nan[:, None]


def _to_scipy_operand(chunk: DesignMatrix) -> Any:
    """Like `to_numpy_or_scipy`, but keep int32 indices. With int64, SciPy would convert the other operand's too."""
    storage = chunk.storage
    if storage.indices is None or storage.indptr is None:
        return storage.values
    from scipy.sparse import csr_array

    arrays: Any = get_values(chunk), storage.indices, storage.indptr.astype(storage.indices.dtype)
    return csr_array(arrays, shape=(chunk.n_samples, chunk.n_features))


def get_row_nonzeros(X: DesignMatrix) -> tuple[Indices, Floats]:
    """Return the sorted column indices and the values of the non-zeros in the first row. NaN counts as non-zero."""
    row = extract_rows(X, slice(0, 1))
    values = get_values(row).astype(np.float64).ravel()
    if row.storage.indices is None:
        column_indices = np.arange(len(values))
    else:
        column_indices, inverse = np.unique(row.storage.indices, return_inverse=True)
        values = np.bincount(inverse, values, len(column_indices)).astype(np.float64)
    is_nonzero = values != 0
    return column_indices[is_nonzero].astype(np.int64), values[is_nonzero]
