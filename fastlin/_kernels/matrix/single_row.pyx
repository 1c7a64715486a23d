"""The fast path that converts one sample from Python objects to a row that kernels can read.

It supports only the common input types, and runs no user code. For any other input it returns False, and the fallback
path in Python converts the input or raises an error.
"""

import numpy as np

cimport numpy as cnp
from cpython.dict cimport PyDict_GetItem, PyDict_Next
from cpython.list cimport PyList_GET_ITEM
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from cython cimport final
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

cnp.import_array()

cdef object ndarray = np.ndarray

cdef enum:
    INITIAL_CAPACITY = 64  # of RowReader's buffers, in entries
    UNKNOWN_COLUMN = -1


cdef inline bint read_array_element(const char* address, char type_code, Py_ssize_t itemsize, double* out) noexcept:
    """Convert one element, which may be unaligned, to out[0]. Return False if NumPy's `type_code` is unsupported."""
    cdef float float32_value
    cdef int32_t int32_value
    cdef int64_t int64_value
    if type_code == b"d":
        memcpy(out, address, 8)
    elif type_code == b"f":
        memcpy(&float32_value, address, 4)
        out[0] = float32_value
    elif type_code in b"ilq" and itemsize == 4:
        memcpy(&int32_value, address, 4)
        out[0] = int32_value
    elif type_code in b"ilq":
        memcpy(&int64_value, address, 8)
        out[0] = int64_value
    elif type_code in b"?B":
        out[0] = <unsigned char> address[0]
    else:
        return False
    return True


cdef bint read_numbers(sequence, Py_ssize_t count, double* out, bint require_integers) except -1:
    """Convert a list, tuple or 1D array of `count` numbers to `out`. Return False if its type is unsupported."""
    cdef Py_ssize_t k
    if type(sequence) is not ndarray:
        for k in range(count):
            value = sequence[k]
            if not read_number(value, out + k) or (require_integers and type(value) is not int):
                return False
        return True
    cdef cnp.ndarray array = sequence
    cdef char type_code = array.descr.type
    if cnp.PyArray_NDIM(array) != 1 or not cnp.PyArray_ISNOTSWAPPED(array):
        return False
    if require_integers and type_code not in b"ilq":
        return False
    cdef bint is_supported = True
    for k in range(count):
        is_supported &= read_array_element(
            <const char*> cnp.PyArray_GETPTR1(array, k), type_code, cnp.PyArray_ITEMSIZE(array), out + k
        )
    return is_supported


cdef inline Py_ssize_t get_length(sequence) noexcept:
    """Return the length of an ndarray, list or tuple, and -1 for any other type, including their subclasses."""
    if not (type(sequence) is ndarray or type(sequence) is list or type(sequence) is tuple):
        return -1
    try:
        return len(sequence)
    except TypeError:  # a 0-dimensional array
        return -1


cdef class RowWeights:
    """Base class for coefficients that are not a dense array, and are looked up or computed for each row."""

    cdef int add_scores(self, const MatrixLayout* X, Span row, double* out) except -1:
        """Compute out += row @ coef."""
        raise NotImplementedError

    cdef void read_intercepts(self, double* out) noexcept:
        """Write the intercepts to `out`. It is called only on subclasses that hold intercepts."""


@final
cdef class RowReader:
    """Reads one sample into the span `row` of the layout `X`, which are valid until the next call of `read`.

    If `ignore_unknown_features`, a dict's unknown feature names are skipped. The reader caches the columns of feature
    names, so a name must never change its column.
    """

    def __init__(self, bint ignore_unknown_features=False):
        self.ignore_unknown_features = ignore_unknown_features
        self.columns = np.empty(INITIAL_CAPACITY, np.int64)
        self.values = np.empty(INITIAL_CAPACITY)
        self.cached_names = [None] * NAME_CACHE_SIZE

    cdef double* start_sparse_row(self, Py_ssize_t nnz) except NULL:
        """Point X and `row` at `nnz` entries of the reader's buffers. Return the buffer of values."""
        if nnz > len(self.values):
            # One statement, so that the buffers have the same size even if an allocation fails.
            self.columns, self.values = np.empty(2 * nnz, np.int64), np.empty(2 * nnz)
        self.indptr[1] = nnz
        self.X.values = <const char*> &self.values[0]
        self.X.indices = <const char*> &self.columns[0]
        self.X.indptr = self.indptr
        self.X.is_float32 = False
        self.X.has_int64_indices = True
        self.row = Span(0, nnz)
        return &self.values[0]

    cdef bint read(self, x, Py_ssize_t n_features, dict feature_indices) except -1:
        """Read a vector, a pair of strictly increasing indices and values, or a dict. Return whether it is supported.

        A dict's keys are names in `feature_indices`, or column indices if that is None.
        """
        self.X.n_columns = n_features
        if type(x) is dict:
            return self.read_dict(x, n_features, feature_indices)
        if (type(x) is tuple or type(x) is list) and len(x) == 2 and get_length(x[0]) >= 0:
            return self.read_pair(x[0], x[1], n_features)
        return self.read_vector(x, n_features)

    cdef bint read_vector(self, x, Py_ssize_t n_features) except -1:
        if get_length(x) != n_features:
            return False
        cdef bint is_zero_copy = (
            type(x) is ndarray and cnp.PyArray_NDIM(x) == 1 and cnp.PyArray_ISCARRAY_RO(x)
            and cnp.PyArray_TYPE(x) in (cnp.NPY_DOUBLE, cnp.NPY_FLOAT)
        )
        cdef double* values = self.start_sparse_row(0 if is_zero_copy else n_features)
        self.X.indices = NULL  # makes the row dense
        self.row.count = n_features
        if is_zero_copy:
            self.X.values = cnp.PyArray_BYTES(x)
            self.X.is_float32 = cnp.PyArray_ITEMSIZE(x) == 4
            return True
        return read_numbers(x, n_features, values, False)

    cdef bint read_pair(self, columns, values, Py_ssize_t n_features) except -1:
        cdef Py_ssize_t k
        cdef Py_ssize_t nnz = len(columns)
        cdef double previous_column = -1
        if get_length(values) != nnz:
            return False
        # The indices are converted in the buffer of values, before the values overwrite them.
        if not read_numbers(columns, nnz, self.start_sparse_row(nnz), True):
            return False
        for k in range(nnz):
            if not previous_column < self.values[k] < n_features:
                return False
            previous_column = self.values[k]
            self.columns[k] = <int64_t> previous_column
        return read_numbers(values, nnz, &self.values[0], False)

    cdef bint read_dict(self, dict x, Py_ssize_t n_features, dict feature_indices) except -1:
        cdef double* values = self.start_sparse_row(len(x))
        cdef Py_ssize_t dict_position = 0, nnz = 0
        cdef PyObject* key
        cdef PyObject* value
        cdef int64_t column
        cdef bint is_in_column_order = len(x) == n_features
        while PyDict_Next(x, &dict_position, &key, &value):
            column = self.find_column(<object> key, nnz, feature_indices)
            if not read_number(<object> value, values + nnz):
                return False
            if column == UNKNOWN_COLUMN and self.ignore_unknown_features and feature_indices is not None:
                if type(<object> key) is str and isfinite(values[nnz]):
                    continue
            if not 0 <= column < n_features:
                return False
            self.columns[nnz] = column
            is_in_column_order &= column == nnz
            nnz += 1
        self.row.count = nnz
        self.indptr[1] = nnz
        if is_in_column_order and nnz == n_features:
            self.X.indices = NULL  # makes the row dense
        return True

    cdef int64_t find_column(self, key, Py_ssize_t position, dict feature_indices) except -2:
        """Return the column of the dict key at `position`, or UNKNOWN_COLUMN.

        Consecutive samples usually have the same keys in the same order, so a cache by position avoids most lookups.
        """
        cdef int overflow
        if feature_indices is None:
            if type(key) is not int:
                return UNKNOWN_COLUMN
            return max(PyLong_AsLongLongAndOverflow(key, &overflow), UNKNOWN_COLUMN)  # an overflow returns -1
        if type(key) is not str:
            return UNKNOWN_COLUMN
        cdef PyObject* cached_name = PyList_GET_ITEM(self.cached_names, position % NAME_CACHE_SIZE)
        if position < NAME_CACHE_SIZE and (<PyObject*> key == cached_name or <str> key == <str> cached_name):
            return self.cached_columns[position]
        cdef PyObject* column = PyDict_GetItem(feature_indices, key)
        if column == NULL:
            return UNKNOWN_COLUMN
        if position < NAME_CACHE_SIZE:
            self.cached_columns[position] = <object> column
            self.cached_names[position] = key
        return <object> column
