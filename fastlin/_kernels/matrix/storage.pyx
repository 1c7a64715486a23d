"""Zero-copy views of matrices for the kernels, and matrix-vector products."""

import numpy as np

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer

from fastlin._kernels.matrix.batch_ops cimport (
    MAX_BATCH_ENTRIES, batch_matvec, batch_rmatvec, batch_standardize, load_batch,
)


cdef const char* get_data_pointer(array) except? NULL:
    """Return the address of a C-contiguous array's data, or NULL for None."""
    cdef Py_buffer view
    if array is None:
        return NULL
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef const char* pointer = <const char*> view.buf
    PyBuffer_Release(&view)
    return pointer


cdef class MatrixStorage:
    """A view of a dense or CSR matrix. The caller must have validated the arrays, which must be C-contiguous.

    Parameters
    ----------
    n_columns : int
    values : float32 or float64 array of shape (n_stored_rows, n_columns) or (nnz,), or None
        None is a sparse matrix whose stored values are all 1.
    indices : int32 or int64 array of shape (nnz,), or None for a dense matrix
    indptr : int64 array of shape (n_stored_rows + 1,), or None for a dense matrix
    row_indices : int64 array of shape (n_rows,), or None
        The stored rows that the view selects. None selects all.
    """

    def __init__(self, Py_ssize_t n_columns, values, indices=None, indptr=None, row_indices=None):
        cdef Py_ssize_t row, cached_rows
        self.values = values
        self.indices = indices
        self.indptr = indptr
        self.row_indices = row_indices
        self.is_sparse = indices is not None
        self.n_columns = n_columns
        if row_indices is not None:
            self.n_rows = len(row_indices)
        elif self.is_sparse:
            self.n_rows = len(indptr) - 1
        else:
            self.n_rows = len(values)
        self.layout = MatrixLayout(
            values=get_data_pointer(values),
            indices=get_data_pointer(indices),
            indptr=<const int64_t*> get_data_pointer(indptr),
            row_indices=<const int64_t*> get_data_pointer(row_indices),
            n_columns=n_columns,
            batch_size=MAX_BATCH_SIZE,
            is_float32=values is not None and values.itemsize == 4,
            has_int64_indices=self.is_sparse and indices.itemsize == 8,
        )
        if not self.is_sparse:
            self.nnz = self.n_rows * n_columns
        elif row_indices is None:
            self.nnz = self.layout.indptr[self.n_rows]
        else:
            for row in range(self.n_rows):
                self.nnz += get_row_span(&self.layout, row).count
        cached_rows = MAX_BATCH_ENTRIES * self.n_rows // (self.nnz + 1)
        # The SIMD kernels process rows in groups of 4.
        self.layout.batch_size = min(MAX_BATCH_SIZE, max(4, cached_rows // 4 * 4))

    @property
    def max_row_nnz(self):
        """The maximum number of stored values in a row."""
        cdef Py_ssize_t row
        if self.cached_max_row_nnz == 0:
            for row in range(self.n_rows if self.is_sparse else 1):
                self.cached_max_row_nnz = max(self.cached_max_row_nnz, get_row_span(&self.layout, row).count)
        return self.cached_max_row_nnz

    def take_rows(self, rows):
        """Return a view of the rows whose indices are in the int64 array `rows`."""
        row_indices = rows if self.row_indices is None else self.row_indices[rows]
        return MatrixStorage(self.n_columns, self.values, self.indices, self.indptr, row_indices)


cdef class ColumnMajorStorage:
    """A view of a dense matrix whose columns are contiguous.

    `arrays` is a list of columns, or an array of shape (n_columns, n_rows). The columns must be aligned, and have one
    length and one dtype, float32 or float64.
    """

    def __init__(self, arrays):
        cdef size_t[::1] column_pointers
        cdef Py_ssize_t j
        cdef Py_ssize_t n_columns = len(arrays)
        self.arrays = arrays
        self.n_rows = len(arrays[0])
        self.layout = ColumnMajorLayout(get_data_pointer(arrays[0]), 0, n_columns, arrays[0].itemsize == 4, NULL)
        if isinstance(arrays, np.ndarray):
            self.layout.column_stride = arrays.strides[0]
            return
        column_pointers = np.empty(n_columns, np.uintp)
        for j in range(n_columns):
            column_pointers[j] = <size_t> get_data_pointer(arrays[j])
        self.column_pointers = column_pointers
        self.layout.column_pointers = <const char**> &column_pointers[0]


def compute_scores(
    MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, const double[::1] coef, double intercept, double[::1] out
):
    """Compute out[start:stop] = X[start:stop] @ coef + intercept.

    Only the first n_columns elements of `coef` are read. `out` has shape (n_rows,).
    """
    cdef RowBatch batch
    cdef Py_ssize_t i
    with nogil:
        while load_batch(&X.layout, start, stop, &batch):
            batch_matvec(&X.layout, &batch, &coef[0], &out[start])
            for i in range(start, start + batch.n_rows):
                out[i] += intercept
            start += batch.n_rows


def standardize(MatrixStorage X, const double[::1] center, const double[::1] scale):
    """Return (X - center) * scale as a dense float64 array.

    `center` and `scale` have shape (n_columns,).
    """
    cdef RowBatch batch
    cdef double[MAX_BATCH_SIZE] ones
    cdef Py_ssize_t i, start = 0
    result = np.empty((X.n_rows + 1, X.n_columns))  # the extra row is batch_standardize's buffer
    cdef double[:, ::1] out = result
    with nogil:
        for i in range(MAX_BATCH_SIZE):
            ones[i] = 1
        while load_batch(&X.layout, start, X.n_rows, &batch):
            batch_standardize(
                &X.layout, &batch, ones, &center[0], &scale[0], <char*> &out[start, 0], False, &out[X.n_rows, 0]
            )
            start += batch.n_rows
    return result[:X.n_rows]


def accumulate_rmatvec(MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, const double[::1] factors, double[::1] out):
    """Add X.T @ factors to out[:n_columns] and sum(factors) to out[n_columns], over rows start:stop.

    `factors` has shape (n_rows,).
    """
    cdef RowBatch batch
    cdef Py_ssize_t i
    cdef double total = 0
    with nogil:
        while load_batch(&X.layout, start, stop, &batch):
            batch_rmatvec(&X.layout, &batch, &factors[start], &out[0])
            for i in range(start, start + batch.n_rows):
                total += factors[i]
            start += batch.n_rows
        out[X.n_columns] += total
