"""The fast path of prediction, which validates, scores and converts each batch of rows while it is in cache.

It reads the model's arrays without copying them, so in-place changes take effect at once. It supports only the common
input types. For any other input, or an invalid value, it returns None or False, and the fallback path in Python
converts the input or raises an error.
"""

import numpy as np

cimport numpy as cnp
from cpython.dict cimport PyDict_GetItem
from cpython.object cimport PyObject
from cython cimport final
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from fastlin._kernels.matrix.batch_ops cimport MAX_BATCH_ENTRIES, MAX_BATCH_SCORES, get_dense_block
from fastlin._kernels.matrix.column_ops cimport COLUMN_BLOCK_SIZE, column_major_matvec
from fastlin._kernels.matrix.index_checks cimport (
    UncheckedIndptr, are_batch_indices_in_range, are_batch_indices_sorted, checked_batch_matvec, load_unchecked_batch,
)
from fastlin._kernels.matrix.multiclass_products cimport batch_matmul, column_major_matmul, multiclass_dot
from fastlin._kernels.matrix.row_ops cimport binarize_row, row_dot, row_squared_norm
from fastlin._kernels.matrix.simd_dispatch cimport MAX_BATCH_SIZE, vector_dot
from fastlin._kernels.matrix.single_row cimport RowReader, RowWeights
from fastlin._kernels.matrix.storage cimport (
    ColumnMajorLayout, ColumnMajorStorage, MatrixLayout, RowBatch, Span, get_column, get_value, is_sparse,
)
from fastlin._kernels.prediction.decision cimport OUTPUT_LABELS, OUTPUT_SCORES, Decision
from fastlin._kernels.prediction.model_lock cimport ModelLock

cnp.import_array()

cdef enum:
    MAX_DEPENDENCIES = 16  # of a CompiledScorer
    # Amounts of work, in multiply-adds.
    ROW_OVERHEAD_WORK = 10
    MIN_NOGIL_WORK = 20_000  # below this, releasing the GIL is not worth its overhead
    MAX_SMALL_BATCH_WORK = 200_000  # predict_small_batch rejects more, so that the caller can use threads

cdef struct Dependency:  # borrowed references
    PyObject* mapping
    PyObject* key
    PyObject* value  # NULL if the key must be absent

cdef struct Parameters:
    const double* coef  # NULL if a RowWeights provides it
    const double* intercepts  # likewise
    bint is_class_major  # coef's memory has shape (n_scores, n_features), and not the transpose

cdef struct InputRows:
    MatrixLayout X
    UncheckedIndptr indptr  # for CSR input
    ColumnMajorLayout columns  # replaces X if columns.data is not NULL
    Py_ssize_t n_rows, nnz


cdef inline bint is_native_array(array, int ndim) noexcept:
    """Return whether `array` is an aligned ndarray, not a subclass, in native byte order and with `ndim` dimensions."""
    return (
        cnp.PyArray_CheckExact(array) and cnp.PyArray_NDIM(array) == ndim and cnp.PyArray_ISALIGNED(array)
        and cnp.PyArray_ISNOTSWAPPED(array)
    )


cdef inline bint has_float_dtype(array) noexcept:
    return cnp.PyArray_TYPE(array) == cnp.NPY_DOUBLE or cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT


cdef inline bint is_index_array(array) noexcept:
    return (
        is_native_array(array, 1) and cnp.PyArray_IS_C_CONTIGUOUS(array) and cnp.PyArray_ISSIGNED(array)
        and cnp.PyArray_ITEMSIZE(array) >= 4
    )


cdef inline bint are_scores_finite(const double* scores, Py_ssize_t count) noexcept nogil:
    """Any NaN or infinity in X propagates to the scores, so this also validates X."""
    return vector_dot(scores, scores, count) < INFINITY


cdef inline MatrixLayout make_dense_layout(const char* values, Py_ssize_t n_features, bint is_float32) noexcept:
    return MatrixLayout(values, NULL, NULL, NULL, n_features, MAX_BATCH_SIZE, is_float32, False)


cdef bint read_dense(X, Py_ssize_t n_features, InputRows* out) noexcept:
    """Describe a ColumnMajorStorage, or an array with contiguous rows or columns. Return whether X is supported."""
    if type(X) is ColumnMajorStorage:
        out.columns = (<ColumnMajorStorage> X).layout
        out.n_rows = (<ColumnMajorStorage> X).n_rows
        out.nnz = out.n_rows * n_features
        out.X = make_dense_layout(NULL, n_features, out.columns.is_float32)
        return out.columns.n_columns == n_features
    if not (is_native_array(X, 2) and has_float_dtype(X) and cnp.PyArray_DIM(X, 1) == n_features):
        return False
    out.n_rows = cnp.PyArray_DIM(X, 0)
    out.nnz = out.n_rows * n_features
    out.X = make_dense_layout(cnp.PyArray_BYTES(X), n_features, cnp.PyArray_ITEMSIZE(X) == 4)
    if cnp.PyArray_IS_C_CONTIGUOUS(X):
        out.columns.data = NULL
        return True
    out.columns = ColumnMajorLayout(out.X.values, cnp.PyArray_STRIDE(X, 1), n_features, out.X.is_float32, NULL)
    return cnp.PyArray_STRIDE(X, 0) == cnp.PyArray_ITEMSIZE(X)


cdef bint read_sparse(tuple csr_arrays, Py_ssize_t n_features, InputRows* out) except -1:
    """Describe a CSR matrix. Return whether its arrays are supported; their contents are validated later."""
    values, indices, indptr = csr_arrays
    if not (is_index_array(indices) and is_index_array(indptr)):
        return False
    if not (is_native_array(values, 1) and has_float_dtype(values) and cnp.PyArray_IS_C_CONTIGUOUS(values)):
        return False
    if len(values) != len(indices) or len(indptr) < 2:
        return False
    out.n_rows = len(indptr) - 1
    out.columns.data = NULL
    out.X = MatrixLayout(
        values=cnp.PyArray_BYTES(values),
        indices=cnp.PyArray_BYTES(indices),
        indptr=NULL,
        row_indices=NULL,
        n_columns=n_features,
        batch_size=MAX_BATCH_SIZE,
        is_float32=cnp.PyArray_ITEMSIZE(values) == 4,
        has_int64_indices=cnp.PyArray_ITEMSIZE(indices) == 8,
    )
    out.indptr = UncheckedIndptr(cnp.PyArray_BYTES(indptr), cnp.PyArray_ITEMSIZE(indptr) == 8, len(values))
    out.nnz = min(max(<int64_t> indptr[out.n_rows] - <int64_t> indptr[0], 0), len(values))
    return True


cdef inline Py_ssize_t choose_batch_size(const InputRows* rows, Py_ssize_t n_scores) noexcept:
    """Return the number of rows whose values and scores stay in cache together."""
    cdef Py_ssize_t size
    if rows.columns.data == NULL:
        size = min(MAX_BATCH_ENTRIES * rows.n_rows // (rows.nnz + 1), MAX_BATCH_SCORES // n_scores, MAX_BATCH_SIZE)
        size = max(16, size)
    elif n_scores == 1:  # column-major input needs tall batches, so that each column is read sequentially
        size = 2048
    else:
        size = max(64, min(MAX_BATCH_SCORES // n_scores // 8 * 8, 512))
    return min(size, rows.n_rows)


@final
cdef class SparseWeights(RowWeights):
    """Coefficients as the arrays of a CSR matrix of shape (n_scores, n_features), with sorted int32 indices.

    Users can modify the arrays, so every access is bounds-checked.
    """

    cdef const double[::1] values
    cdef const int32_t[::1] indices, indptr

    def __init__(self, values, indices, indptr):
        self.values = values
        self.indices = indices
        self.indptr = indptr

    cdef inline Py_ssize_t search_sorted(self, Py_ssize_t low, Py_ssize_t high, Py_ssize_t column) noexcept:
        """Return the first entry in low:high whose index is at least `column`, or `high` if there is none."""
        cdef Py_ssize_t middle
        while low < high:
            middle = (low + high) // 2
            if self.indices[middle] < column:
                low = middle + 1
            else:
                high = middle
        return low

    cdef int add_scores(self, const MatrixLayout* X, Span row, double* out) except -1:
        cdef Py_ssize_t score_index, k, start, end, entry, column
        cdef Py_ssize_t n_entries = min(len(self.values), len(self.indices))
        for score_index in range(len(self.indptr) - 1):
            start = max(self.indptr[score_index], 0)
            end = min(self.indptr[score_index + 1], n_entries)
            if is_sparse(X):
                for k in range(row.start, row.start + row.count):
                    column = get_column(X, k)
                    entry = self.search_sorted(start, end, column)
                    if entry < end and self.indices[entry] == column:
                        out[score_index] += self.values[entry] * get_value(X, k)
            else:
                for entry in range(start, end):
                    if 0 <= self.indices[entry] < row.count:
                        out[score_index] += self.values[entry] * get_value(X, row.start + self.indices[entry])
        return 0


@final
cdef class CompiledScorer:
    """Predicts for one estimator, for as long as the attributes that it was built from are not reassigned.

    Parameters
    ----------
    attributes : dict
        The estimator's `__dict__`. It is compared by identity, which detects a copy of the estimator.
    dependencies : sequence of (dict, key, value)
        At most 16. The scorer is current while each dict[key] is `value`, or is absent if `value` is `...`.
    decision : Decision
    coef : array of shape (n_scores, n_features), RowWeights, or None
        None is a model that is not linear in X, for which only `decision` is usable.
    intercepts : array of shape (n_scores,), or None if `coef` is a RowWeights that holds them
    n_features : int
    binarize_threshold : float or None
        If not None, X is replaced by X > binarize_threshold.
    ignore_unknown_features : bool
        Whether unknown feature names in a dict are skipped.

    Attributes
    ----------
    lock : ModelLock or None
        The lock of a model that is updated in place. `predict_row` and `predict_small_batch` hold it in shared mode,
        and decline the call during an update. The caller of `predict_into` must hold it.
    """

    cdef public ModelLock lock
    cdef bint is_predicting_row
    cdef readonly Decision decision
    cdef readonly Py_ssize_t n_features
    cdef readonly bint binarizes
    cdef double binarize_threshold
    cdef dict attributes, feature_indices
    cdef object coef, intercepts
    cdef RowWeights row_weights  # `coef` if it is a RowWeights, otherwise None
    cdef RowReader reader
    cdef double[::1] row_workspace  # one row's scores, followed by its binarised values
    cdef Dependency[MAX_DEPENDENCIES] dependencies
    cdef Py_ssize_t n_dependencies
    cdef list dependency_owners  # keeps the borrowed references alive

    def __init__(
        self, dict attributes, dependencies, Decision decision not None, coef, intercepts, Py_ssize_t n_features,
        binarize_threshold=None, bint ignore_unknown_features=False,
    ):
        cdef Py_ssize_t k
        self.attributes = attributes
        self.decision = decision
        self.coef = coef
        self.intercepts = intercepts
        self.row_weights = coef if isinstance(coef, RowWeights) else None
        self.n_features = n_features
        self.binarizes = binarize_threshold is not None
        self.binarize_threshold = binarize_threshold or 0
        self.reader = RowReader(ignore_unknown_features)
        self.row_workspace = np.empty(decision.n_scores + (n_features if self.binarizes else 0) + 1)
        self.dependency_owners = list(dependencies)
        self.n_dependencies = len(dependencies)
        assert self.n_dependencies <= MAX_DEPENDENCIES
        for k in range(self.n_dependencies):
            mapping, key, value = self.dependency_owners[k]
            self.dependencies[k] = Dependency(<PyObject*> mapping, <PyObject*> key, <PyObject*> value)
            if value is Ellipsis:
                self.dependencies[k].value = NULL

    cpdef bint is_current(self, attributes) noexcept:
        """Return whether `attributes` is the estimator's `__dict__` and no dependency has changed."""
        cdef Py_ssize_t k
        cdef const Dependency* dependency
        for k in range(self.n_dependencies):
            dependency = &self.dependencies[k]
            if PyDict_GetItem(<object> dependency.mapping, <object> dependency.key) != dependency.value:
                return False
        return attributes is self.attributes

    @property
    def has_batch_layout(self):
        """Whether `coef` is a Fortran-contiguous array, which the batched products require."""
        cdef Parameters params
        return self.read_parameters(&params) and params.coef != NULL and not params.is_class_major

    def set_feature_indices(self, dict feature_indices):
        """Set the mapping of feature names to columns. Until then, dicts with names use the fallback path."""
        self.feature_indices = feature_indices

    cdef bint read_parameters(self, Parameters* out) noexcept:
        """Return whether the arrays are supported. Every prediction checks, since even a shape can change in place."""
        coef = self.coef
        intercepts = self.intercepts
        out[0] = Parameters(NULL, NULL, False)
        if intercepts is not None:
            if not (is_native_array(intercepts, 1) and cnp.PyArray_TYPE(intercepts) == cnp.NPY_DOUBLE):
                return False
            if cnp.PyArray_DIM(intercepts, 0) != self.decision.n_scores or not cnp.PyArray_IS_C_CONTIGUOUS(intercepts):
                return False
            out.intercepts = <const double*> cnp.PyArray_DATA(intercepts)
        if self.row_weights is not None:
            return True
        if not (is_native_array(coef, 2) and cnp.PyArray_TYPE(coef) == cnp.NPY_DOUBLE):
            return False
        if not cnp.PyArray_ISONESEGMENT(coef):
            return False
        out.coef = <const double*> cnp.PyArray_DATA(coef)
        out.is_class_major = not cnp.PyArray_IS_F_CONTIGUOUS(coef)
        return (
            cnp.PyArray_DIM(coef, 0) == self.decision.n_scores and cnp.PyArray_DIM(coef, 1) == self.n_features
            and intercepts is not None
        )

    cdef bint score_row(
        self, const Parameters* params, MatrixLayout X, Span row, double* out, double* buffer
    ) noexcept nogil:
        """Write one row's scores to `out`, using `buffer` to binarise it. Return False if the row is invalid."""
        cdef Py_ssize_t k
        cdef Py_ssize_t n_scores = self.decision.n_scores
        if self.binarizes and not binarize_row(&X, &row, self.binarize_threshold, buffer):
            return False
        if params.intercepts != NULL:
            memcpy(out, params.intercepts, n_scores * sizeof(double))
        if params.coef == NULL:
            with gil:
                if params.intercepts == NULL:
                    self.row_weights.read_intercepts(out)
                self.row_weights.add_scores(&X, row, out)
            return row_squared_norm(&X, row) < INFINITY  # a NaN without a stored coefficient does not reach the scores
        if n_scores == 1 or params.is_class_major:
            for k in range(n_scores):
                out[k] += row_dot(&X, row, params.coef + k * self.n_features)
        else:
            multiclass_dot(&X, row, params.coef, n_scores, out)
        return True

    def predict_row(self, attributes, x, int output_kind):
        """Return the output for one sample in a form that RowReader supports, or None to request the fallback path.

        Threads share the reader and the workspace. The call holds the GIL, except that an online model may release it
        to grow a buffer. A concurrent call is then declined.
        """
        cdef ModelLock lock = self.lock
        if lock is None:
            return self.compute_row_output(attributes, x, output_kind)
        if self.is_predicting_row or not lock.begin_compiled_read():
            return None
        self.is_predicting_row = True
        try:
            return self.compute_row_output(attributes, x, output_kind)
        finally:
            self.is_predicting_row = False
            lock.end_compiled_read()

    cdef object compute_row_output(self, attributes, x, int output_kind):
        cdef Parameters params
        cdef Decision decision = self.decision
        cdef RowReader reader = self.reader
        cdef double* scores = &self.row_workspace[0]
        if not (self.is_current(attributes) and decision.supports(output_kind) and self.read_parameters(&params)):
            return None
        if not reader.read(x, self.n_features, self.feature_indices):
            return None
        if not self.score_row(&params, reader.X, reader.row, scores, scores + decision.n_scores):
            return None
        if not are_scores_finite(scores, decision.n_scores):
            return None
        if output_kind == OUTPUT_LABELS:
            return decision.get_label(decision.predict_class(scores))
        if output_kind == OUTPUT_SCORES and decision.is_binary:
            return scores[0]
        out = decision.allocate_row_output(output_kind)
        decision.write_output(scores, 1, output_kind, cnp.PyArray_BYTES(out))
        return out

    def predict_small_batch(self, attributes, X, int output_kind):
        """Return the output for a dense array that is too small for threads, and None for any other X."""
        cdef ModelLock lock = self.lock
        if lock is None:
            return self.compute_small_batch_output(attributes, X, output_kind)
        if not lock.begin_compiled_read():
            return None
        try:
            return self.compute_small_batch_output(attributes, X, output_kind)
        finally:
            lock.end_compiled_read()

    cdef object compute_small_batch_output(self, attributes, X, int output_kind):
        cdef InputRows rows
        if not read_dense(X, self.n_features, &rows):
            return None
        if not (0 < rows.nnz * self.decision.n_scores < MAX_SMALL_BATCH_WORK and self.is_current(attributes)):
            return None
        out = self.decision.allocate_output(rows.n_rows, output_kind)
        if not self.predict_rows(&rows, output_kind, cnp.PyArray_BYTES(out)):
            return None
        return self.decision.finalize_output(out, output_kind)

    def predict_into(self, X, int output_kind, out):
        """Write the output for X to `out`. Return False to request the fallback path.

        X is an array, a ColumnMajorStorage, or the tuple (data, indices, indptr) of a CSR matrix. `out` is a slice,
        with as many rows, of an array from `Decision.allocate_output`.
        """
        cdef InputRows rows
        cdef bint is_supported
        if type(X) is tuple:
            is_supported = read_sparse(X, self.n_features, &rows)
        else:
            is_supported = read_dense(X, self.n_features, &rows)
        if not is_supported:
            return False
        assert out.nbytes == rows.n_rows * self.decision.get_row_nbytes(output_kind) and cnp.PyArray_ISCARRAY(out)
        return self.predict_rows(&rows, output_kind, cnp.PyArray_BYTES(out))

    cdef bint predict_rows(self, InputRows* rows, int output_kind, char* out) except -1:
        """Choose the code path, allocate its workspace, and run it."""
        cdef Parameters params
        cdef Py_ssize_t n_scores = self.decision.n_scores
        cdef bint is_column_major = rows.columns.data != NULL
        cdef bint succeeded
        if not (self.decision.supports(output_kind) and self.read_parameters(&params)):
            return False
        cdef bint row_by_row = self.binarizes or params.coef == NULL or params.is_class_major or rows.n_rows == 1
        if is_column_major and row_by_row:
            return False

        cdef Py_ssize_t batch_size = choose_batch_size(rows, n_scores)
        rows.X.batch_size = batch_size
        # The workspace holds a batch's scores, followed by a buffer for converted values of X.
        cdef cnp.npy_intp workspace_size = batch_size * n_scores
        if self.binarizes:
            workspace_size += self.n_features
        if not row_by_row and n_scores > 1 and not is_sparse(&rows.X):
            if is_column_major:
                workspace_size += batch_size * min(self.n_features, COLUMN_BLOCK_SIZE)
            elif rows.X.is_float32:
                workspace_size += batch_size * self.n_features
        workspace_array = cnp.PyArray_SimpleNew(1, &workspace_size, cnp.NPY_DOUBLE)
        cdef double* workspace = <double*> cnp.PyArray_DATA(workspace_array)

        if params.coef == NULL or rows.nnz * n_scores + ROW_OVERHEAD_WORK * rows.n_rows < MIN_NOGIL_WORK:
            return self.predict_batches(rows, &params, row_by_row, output_kind, out, workspace)
        with nogil:
            succeeded = self.predict_batches(rows, &params, row_by_row, output_kind, out, workspace)
        return succeeded

    cdef bint predict_batches(
        self, const InputRows* rows, const Parameters* params, bint row_by_row, int output_kind, char* out,
        double* workspace,
    ) noexcept nogil:
        cdef Py_ssize_t count, start = 0
        cdef Py_ssize_t n_scores = self.decision.n_scores
        cdef Py_ssize_t row_nbytes = self.decision.get_row_nbytes(output_kind)
        cdef bint output_has_score_shape = (
            output_kind == OUTPUT_SCORES or (output_kind != OUTPUT_LABELS and not self.decision.is_binary)
        )
        cdef double* buffer = workspace + rows.X.batch_size * n_scores
        cdef double* scores
        while start < rows.n_rows:
            count = min(rows.X.batch_size, rows.n_rows - start)
            scores = <double*> (out + start * row_nbytes) if output_has_score_shape else workspace
            if rows.columns.data == NULL:
                if not self.score_row_major_batch(rows, params, row_by_row, start, count, scores, buffer):
                    return False
            elif n_scores == 1:
                column_major_matvec(&rows.columns, start, count, params.coef, params.intercepts[0], scores)
            else:
                column_major_matmul(
                    &rows.columns, start, count, params.coef, params.intercepts, n_scores, scores, buffer
                )
            if not are_scores_finite(scores, count * n_scores):
                return False
            self.decision.write_output(scores, count, output_kind, out + start * row_nbytes)
            start += count
        return True

    cdef bint score_row_major_batch(
        self, const InputRows* rows, const Parameters* params, bint row_by_row, Py_ssize_t start, Py_ssize_t count,
        double* scores, double* buffer,
    ) noexcept nogil:
        """Write the scores of `count` dense or CSR rows from `start`. Return False if they are invalid."""
        cdef RowBatch batch
        cdef const MatrixLayout* X = &rows.X
        cdef Py_ssize_t i
        cdef Py_ssize_t n_scores = self.decision.n_scores
        if not load_unchecked_batch(X, &rows.indptr, start, count, &batch):
            return False
        if n_scores == 1 and not row_by_row:
            if not checked_batch_matvec(X, &batch, params.coef, scores):
                return False
            for i in range(count):
                scores[i] += params.intercepts[0]
            return True
        if not are_batch_indices_in_range(X, &batch):
            return False
        if not row_by_row:
            batch_matmul(
                X, &batch, get_dense_block(X, &batch, buffer), params.coef, params.intercepts, n_scores, scores
            )
            return True
        if self.binarizes and not are_batch_indices_sorted(X, &batch):  # duplicates must be summed before binarising
            return False
        for i in range(count):
            if not self.score_row(params, X[0], batch.spans[i], scores + i * n_scores, buffer):
                return False
        return True
