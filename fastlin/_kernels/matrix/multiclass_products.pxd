# Products of rows with multiclass coefficients. These are C-contiguous with shape (n_columns, n_scores), so that one
# pass over a row computes all of its scores.

from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fastlin._kernels.matrix.blas cimport gemm
from fastlin._kernels.matrix.column_ops cimport COLUMN_BLOCK_SIZE, get_column_block
from fastlin._kernels.matrix.row_ops cimport EntryBuffer, read_entries
from fastlin._kernels.matrix.simd_dispatch cimport MAX_BATCH_SIZE, DenseRows, StridedMatrix, prefetch, simd
from fastlin._kernels.matrix.storage cimport ColumnMajorLayout, MatrixLayout, RowBatch, Span


cdef enum:
    MAX_THIN_SCORES = 64  # the limit of the kernels that keep their sums in registers
    MAX_PREFETCHED_COEFS = 2000  # a row that uses more coefficients is not prefetched
    MAX_CACHED_COEFS = 50_000  # a model of up to this size is assumed to be in cache


cdef inline void _apply_to_coef_rows(
    const MatrixLayout* X, Span row, const double* coef, Py_ssize_t n_scores, double* vector, bint is_dot
) noexcept nogil:
    """Pass coef[column] for each of the row's columns to a SIMD kernel, with the row's values as factors."""
    cdef EntryBuffer entries
    cdef const char* addresses[MAX_BATCH_SIZE]
    cdef int64_t offset = 0
    cdef Py_ssize_t k, count
    while offset < row.count:
        count = read_entries(X, row, offset, &entries)
        for k in range(count):
            addresses[k] = <const char*> (coef + entries.columns[k] * n_scores)
        if not is_dot:
            simd.add_outer_product(DenseRows(&addresses[0], count, n_scores, 0), entries.values, vector)
        elif n_scores <= MAX_THIN_SCORES:
            simd.axpy_short_rows(DenseRows(&addresses[0], count, n_scores, 0), entries.values, vector)
        else:
            simd.axpy_rows(DenseRows(&addresses[0], count, n_scores, 0), entries.values, vector)
        offset += count


cdef inline void multiclass_dot(
    const MatrixLayout* X, Span row, const double* coef, Py_ssize_t n_scores, double* out
) noexcept nogil:
    """Compute out += row @ coef."""
    _apply_to_coef_rows(X, row, coef, n_scores, out, True)


cdef inline void multiclass_axpy(
    const MatrixLayout* X, Span row, double* factors, Py_ssize_t n_scores, double* coef
) noexcept nogil:
    """Compute coef += outer(row, factors)."""
    _apply_to_coef_rows(X, row, coef, n_scores, factors, False)


cdef inline void prefetch_row_coef(
    const MatrixLayout* X, Span row, const double* coef, Py_ssize_t n_scores
) noexcept nogil:
    """Prefetch the coefficients that a short row uses in a large model."""
    cdef EntryBuffer entries
    cdef Py_ssize_t k, score_index
    if row.count * n_scores < MAX_PREFETCHED_COEFS and X.n_columns * n_scores > MAX_CACHED_COEFS:
        for k in range(read_entries(X, row, 0, &entries)):
            for score_index in range(0, n_scores + 7, 8):  # each cache line, at any alignment
                prefetch(coef + entries.columns[k] * n_scores + score_index)


cdef inline void _add_product(StridedMatrix X, const double* coef, Py_ssize_t n_scores, double* out) noexcept nogil:
    """Compute out += X @ coef, for a row-major or column-major X."""
    cdef bint is_row_major = X.column_stride == 1 and X.row_stride >= X.n_columns
    cdef double* a = <double*> coef  # in Fortran order, BLAS computes out.T += coef.T @ X.T
    cdef double* b = <double*> X.values
    if simd.add_thin_product != NULL and n_scores <= MAX_THIN_SCORES:
        simd.add_thin_product(X, coef, n_scores, out)
    elif is_row_major:
        gemm("N", "N", n_scores, X.n_rows, X.n_columns, 1.0, a, n_scores, b, X.row_stride, 1, out, n_scores)
    else:
        gemm("N", "T", n_scores, X.n_rows, X.n_columns, 1.0, a, n_scores, b, X.column_stride, 1, out, n_scores)


cdef inline void batch_matmul(
    const MatrixLayout* X, RowBatch* batch, double* dense_block, const double* coef, const double* intercepts,
    Py_ssize_t n_scores, double* out,
) noexcept nogil:
    """Compute out[i] = row i @ coef + intercepts. `dense_block` is the result of get_dense_block."""
    cdef Py_ssize_t i
    for i in range(batch.n_rows):
        memcpy(out + i * n_scores, intercepts, n_scores * sizeof(double))
        if dense_block == NULL:
            prefetch_row_coef(X, batch.spans[min(i + 1, batch.n_rows - 1)], coef, n_scores)
            multiclass_dot(X, batch.spans[i], coef, n_scores, out + i * n_scores)
    if dense_block != NULL:
        _add_product(StridedMatrix(dense_block, batch.n_rows, X.n_columns, X.n_columns, 1), coef, n_scores, out)


cdef inline void column_major_matmul(
    const ColumnMajorLayout* X, Py_ssize_t start, Py_ssize_t n_rows, const double* coef, const double* intercepts,
    Py_ssize_t n_scores, double* out, double* buffer,
) noexcept nogil:
    """Compute out = X[start:start + n_rows] @ coef + intercepts.

    `buffer` has n_rows * min(n_columns, COLUMN_BLOCK_SIZE) elements.
    """
    cdef const char* addresses[COLUMN_BLOCK_SIZE]
    cdef Py_ssize_t i, first_column = 0
    cdef DenseRows columns
    for i in range(n_rows):
        memcpy(out + i * n_scores, intercepts, n_scores * sizeof(double))
    while first_column < X.n_columns:
        columns = get_column_block(X, first_column, start, n_rows, &addresses[0])
        simd.copy_rows(columns, buffer)
        _add_product(
            StridedMatrix(buffer, n_rows, columns.n_rows, 1, n_rows), coef + first_column * n_scores, n_scores, out
        )
        first_column += COLUMN_BLOCK_SIZE


cdef inline void add_column_sums(
    const double* factors, Py_ssize_t n_rows, Py_ssize_t n_scores, double* out
) noexcept nogil:
    """Compute out += factors.sum(axis=0), for `factors` of shape (n_rows, n_scores)."""
    cdef Py_ssize_t i, k
    for i in range(n_rows):
        for k in range(n_scores):
            out[k] += factors[i * n_scores + k]


cdef inline void batch_rmatmul(
    const MatrixLayout* X, RowBatch* batch, double* dense_block, double* factors, Py_ssize_t n_scores, double* out
) noexcept nogil:
    """Add batch.T @ factors to out[:n_columns] and factors.sum(axis=0) to out[n_columns]."""
    cdef Py_ssize_t i
    add_column_sums(factors, batch.n_rows, n_scores, out + X.n_columns * n_scores)
    if dense_block != NULL:
        _add_product(StridedMatrix(dense_block, X.n_columns, batch.n_rows, 1, X.n_columns), factors, n_scores, out)
        return
    for i in range(batch.n_rows):
        prefetch_row_coef(X, batch.spans[min(i + 1, batch.n_rows - 1)], out, n_scores)
        multiclass_axpy(X, batch.spans[i], factors + i * n_scores, n_scores, out)
