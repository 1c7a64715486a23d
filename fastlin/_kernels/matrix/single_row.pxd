from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cython cimport final
from libc.stdint cimport int64_t

from fastlin._kernels.matrix.storage cimport MatrixLayout, Span


cdef enum:
    NAME_CACHE_SIZE = 256  # the number of leading dict keys whose columns RowReader caches


cdef inline bint read_number(value, double* out) noexcept:
    """Convert a Python float or int to out[0]. Return False for another type, or for an int beyond 64 bits."""
    cdef int overflow = 0
    if isinstance(value, float):
        out[0] = PyFloat_AS_DOUBLE(value)
        return True
    if not isinstance(value, int):
        return False
    out[0] = PyLong_AsLongLongAndOverflow(value, &overflow)
    return not overflow


cdef class RowWeights:
    cdef int add_scores(self, const MatrixLayout* X, Span row, double* out) except -1
    cdef void read_intercepts(self, double* out) noexcept


@final
cdef class RowReader:
    cdef bint ignore_unknown_features
    cdef MatrixLayout X
    cdef Span row
    cdef int64_t[2] indptr
    cdef int64_t[::1] columns
    cdef double[::1] values
    cdef list cached_names
    cdef int64_t[NAME_CACHE_SIZE] cached_columns
    cdef int64_t find_column(self, key, Py_ssize_t position, dict feature_indices) except -2
    cdef double* start_sparse_row(self, Py_ssize_t nnz) except NULL
    cdef bint read(self, x, Py_ssize_t n_features, dict feature_indices) except -1
    cdef bint read_vector(self, x, Py_ssize_t n_features) except -1
    cdef bint read_pair(self, columns, values, Py_ssize_t n_features) except -1
    cdef bint read_dict(self, dict x, Py_ssize_t n_features, dict feature_indices) except -1
