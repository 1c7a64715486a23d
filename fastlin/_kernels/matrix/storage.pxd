# The memory layouts of a design matrix, and access to single entries.
#
# A matrix is dense or CSR, with float32 or float64 values and 32- or 64-bit indices. Only this package branches on
# those cases. Other kernels use the primitives of row_ops.pxd (one row) and batch_ops.pxd (consecutive rows).
# An "entry" is an index into the stored values, as in the `data` array of a CSR matrix.

from libc.stdint cimport int32_t, int64_t

from fastlin._kernels.matrix.simd_dispatch cimport MAX_BATCH_SIZE


cdef struct MatrixLayout:
    const char* values  # NULL if every stored value is 1
    const char* indices  # NULL if dense
    const int64_t* indptr
    const int64_t* row_indices  # the stored rows that this view selects; NULL selects all
    Py_ssize_t n_columns
    Py_ssize_t batch_size  # the number of rows that stay in cache between two passes over a batch
    bint is_float32
    bint has_int64_indices

cdef struct ColumnMajorLayout:  # a dense matrix whose columns are contiguous
    const char* data  # the first column
    Py_ssize_t column_stride  # in bytes; used if column_pointers is NULL
    Py_ssize_t n_columns
    bint is_float32
    const char** column_pointers  # for columns that are separate arrays

cdef struct Span:  # consecutive entries, usually one row
    int64_t start
    int64_t count

cdef struct RowBatch:  # consecutive rows
    Py_ssize_t n_rows
    Span[MAX_BATCH_SIZE] spans  # of sparse rows
    const char* addresses[MAX_BATCH_SIZE]  # of dense rows

ctypedef fused index_t:
    int32_t
    int64_t


cdef class MatrixStorage:
    cdef MatrixLayout layout
    cdef readonly Py_ssize_t n_rows, n_columns, nnz
    cdef readonly bint is_sparse
    cdef Py_ssize_t cached_max_row_nnz  # 0 until it is computed
    cdef readonly object values, indices, indptr, row_indices


cdef class ColumnMajorStorage:
    cdef ColumnMajorLayout layout
    cdef readonly Py_ssize_t n_rows
    cdef object arrays, column_pointers  # own the memory that the layout points to


cdef inline bint is_sparse(const MatrixLayout* X) noexcept nogil:
    return X.indices != NULL


cdef inline Span get_row_span(const MatrixLayout* X, Py_ssize_t row) noexcept nogil:
    if X.row_indices != NULL:
        row = X.row_indices[row]
    if X.indices == NULL:
        return Span(row * X.n_columns, X.n_columns)
    return Span(X.indptr[row], X.indptr[row + 1] - X.indptr[row])


cdef inline const char* get_value_address(const MatrixLayout* X, int64_t entry) noexcept nogil:
    return X.values + entry * (4 if X.is_float32 else 8)


cdef inline double get_value(const MatrixLayout* X, int64_t entry) noexcept nogil:
    if X.values == NULL:
        return 1
    return (<const float*> X.values)[entry] if X.is_float32 else (<const double*> X.values)[entry]


cdef inline int64_t get_column(const MatrixLayout* X, int64_t entry) noexcept nogil:
    """Return the column index of an entry of a sparse matrix."""
    return (<const int64_t*> X.indices)[entry] if X.has_int64_indices else (<const int32_t*> X.indices)[entry]


cdef inline int64_t get_row_column(const MatrixLayout* X, Span row, int64_t k) noexcept nogil:
    """Return the column index of the k-th stored value of a dense or sparse row."""
    return k if X.indices == NULL else get_column(X, row.start + k)
