# Operations on a dense matrix whose columns are contiguous.

from fastlin._kernels.matrix.simd_dispatch cimport DenseRows, simd
from fastlin._kernels.matrix.storage cimport ColumnMajorLayout


cdef enum:
    COLUMN_BLOCK_SIZE = 32  # the number of columns that are read together


cdef inline DenseRows get_column_block(
    const ColumnMajorLayout* X, Py_ssize_t first_column, Py_ssize_t start, Py_ssize_t n_rows, const char** addresses
) noexcept nogil:
    """Return a view of X[start:start + n_rows, first_column:first_column + COLUMN_BLOCK_SIZE].T.

    The view's row pointers are written to `addresses`.
    """
    cdef Py_ssize_t j
    cdef Py_ssize_t n_columns = min(COLUMN_BLOCK_SIZE, X.n_columns - first_column)
    cdef const char* column
    for j in range(first_column, first_column + n_columns):
        column = X.data + j * X.column_stride if X.column_pointers == NULL else X.column_pointers[j]
        addresses[j - first_column] = column + start * (4 if X.is_float32 else 8)
    return DenseRows(addresses, n_columns, n_rows, X.is_float32)


cdef inline void column_major_matvec(
    const ColumnMajorLayout* X, Py_ssize_t start, Py_ssize_t n_rows, const double* coef, double intercept, double* out
) noexcept nogil:
    """Compute out = X[start:start + n_rows] @ coef + intercept."""
    cdef const char* addresses[COLUMN_BLOCK_SIZE]
    cdef Py_ssize_t i, first_column = 0
    for i in range(n_rows):
        out[i] = intercept
    while first_column < X.n_columns:
        simd.axpy_rows(get_column_block(X, first_column, start, n_rows, &addresses[0]), coef + first_column, out)
        first_column += COLUMN_BLOCK_SIZE
