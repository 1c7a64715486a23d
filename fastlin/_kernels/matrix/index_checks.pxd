# Validation of the indices and indptr of a sparse matrix that a user supplied.

from cython cimport floating
from libc.stdint cimport int32_t, int64_t, uint64_t

from fastlin._kernels.matrix.batch_ops cimport get_dense_rows
from fastlin._kernels.matrix.row_ops cimport prefetch_typed_entry
from fastlin._kernels.matrix.simd_dispatch cimport simd
from fastlin._kernels.matrix.storage cimport MatrixLayout, RowBatch, Span, get_row_span, get_value_address, index_t


cdef enum:  # the results of check_row_indices
    INDICES_SORTED = 0  # strictly increasing and in range
    INDICES_UNSORTED = 1  # in range, possibly with duplicates
    INDICES_OUT_OF_RANGE = 2

cdef enum:
    MATVEC_PREFETCH_DISTANCE = 384  # in entries

cdef struct UncheckedIndptr:  # replaces MatrixLayout.indptr for a matrix that has not been validated
    const char* data
    bint is_int64
    int64_t n_entries  # the length of the values and indices arrays


cdef inline bint _any_out_of_range(const index_t* indices, int64_t count, index_t n_columns) noexcept nogil:
    cdef int64_t k
    cdef index_t sign_bits = 0
    for k in range(count):
        # The three operands are negative if the index is negative, at least n_columns, or at least 2^31, in that
        # order. OR-ing sign bits vectorises where comparisons would not, and the mask prevents an overflow.
        sign_bits |= indices[k] | (n_columns - 1 - (indices[k] & 0x7fffffff)) | -(indices[k] >> 31)
    return sign_bits < 0


cdef inline int _check_indices(const index_t* indices, int64_t count, index_t n_columns) noexcept nogil:
    cdef int64_t k
    cdef index_t is_unsorted = 0
    if count == 0:
        return INDICES_SORTED
    for k in range(1, count):
        is_unsorted |= indices[k] <= indices[k - 1]
    if not is_unsorted:
        return INDICES_OUT_OF_RANGE if indices[0] < 0 or indices[count - 1] >= n_columns else INDICES_SORTED
    return INDICES_OUT_OF_RANGE if _any_out_of_range(indices, count, n_columns) else INDICES_UNSORTED


cdef inline int check_row_indices(const MatrixLayout* X, Span row) noexcept nogil:
    """Return the INDICES_* constant that describes a sparse row."""
    if X.has_int64_indices:
        return _check_indices[int64_t](<const int64_t*> X.indices + row.start, row.count, X.n_columns)
    return _check_indices[int32_t](<const int32_t*> X.indices + row.start, row.count, X.n_columns)


cdef inline bint are_indices_in_range(const MatrixLayout* X, int64_t start, int64_t count) noexcept nogil:
    """Return whether the `count` entries from `start` of a sparse matrix have column indices in range."""
    if X.has_int64_indices:
        return not _any_out_of_range[int64_t](<const int64_t*> X.indices + start, count, X.n_columns)
    return not _any_out_of_range[int32_t](<const int32_t*> X.indices + start, count, X.n_columns)


cdef inline bint are_batch_indices_in_range(const MatrixLayout* X, RowBatch* batch) noexcept nogil:
    """Return whether the column indices of a batch from load_unchecked_batch, whose rows are adjacent, are in range."""
    if X.indices == NULL:
        return True
    cdef int64_t start = batch.spans[0].start
    cdef Span last_row = batch.spans[batch.n_rows - 1]
    return are_indices_in_range(X, start, last_row.start + last_row.count - start)


cdef inline bint are_batch_indices_sorted(const MatrixLayout* X, RowBatch* batch) noexcept nogil:
    cdef Py_ssize_t i
    if X.indices == NULL:
        return True
    for i in range(batch.n_rows):
        if check_row_indices(X, batch.spans[i]) != INDICES_SORTED:
            return False
    return True


cdef inline int64_t _get_row_start(const UncheckedIndptr* indptr, Py_ssize_t row) noexcept nogil:
    return (<const int64_t*> indptr.data)[row] if indptr.is_int64 else (<const int32_t*> indptr.data)[row]


cdef inline bint load_unchecked_batch(
    const MatrixLayout* X, const UncheckedIndptr* indptr, Py_ssize_t start, Py_ssize_t n_rows, RowBatch* batch
) noexcept nogil:
    """Point the batch at `n_rows` rows from `start`. Return whether their indptr is valid; indices stay unchecked."""
    cdef Py_ssize_t i
    cdef int64_t first_entry, row_start, row_end
    cdef bint is_decreasing = False
    batch.n_rows = n_rows
    if X.indices == NULL:
        for i in range(n_rows):
            batch.spans[i] = get_row_span(X, start + i)
            batch.addresses[i] = get_value_address(X, batch.spans[i].start)
        return True
    first_entry = _get_row_start(indptr, start)
    row_end = first_entry
    for i in range(n_rows):
        row_start = row_end
        row_end = _get_row_start(indptr, start + i + 1)
        is_decreasing |= row_end < row_start
        batch.spans[i] = Span(row_start, <uint64_t> row_end - <uint64_t> row_start)  # unsigned overflow is defined
    return not is_decreasing and first_entry >= 0 and row_end <= indptr.n_entries


cdef inline bint _checked_matvec(
    const index_t* indices, const floating* values, uint64_t n_columns, RowBatch* batch, const double* coef, double* out
) noexcept nogil:
    cdef Py_ssize_t i
    cdef int64_t k, end
    cdef uint64_t j0, j1, j2, j3  # unsigned, so that one comparison also rejects negative indices
    cdef double sum0, sum1, sum2, sum3
    for i in range(batch.n_rows):
        k = batch.spans[i].start
        end = k + batch.spans[i].count
        sum0 = sum1 = sum2 = sum3 = 0
        while k + 4 <= end:
            prefetch_typed_entry(indices, values, k + MATVEC_PREFETCH_DISTANCE)
            j0, j1, j2, j3 = indices[k], indices[k + 1], indices[k + 2], indices[k + 3]
            if j0 >= n_columns or j1 >= n_columns or j2 >= n_columns or j3 >= n_columns:
                return False
            sum0 += values[k] * coef[j0]
            sum1 += values[k + 1] * coef[j1]
            sum2 += values[k + 2] * coef[j2]
            sum3 += values[k + 3] * coef[j3]
            k += 4
        while k < end:
            j0 = indices[k]
            if j0 >= n_columns:
                return False
            sum0 += values[k] * coef[j0]
            k += 1
        out[i] = (sum0 + sum1) + (sum2 + sum3)
    return True


cdef inline bint checked_batch_matvec(
    const MatrixLayout* X, RowBatch* batch, const double* coef, double* out
) noexcept nogil:
    """Like batch_matvec, for adjacent rows with a values array. Return False if an index is out of range.

    Each index is checked as it is used, because a separate validation pass would stall on memory.
    """
    if X.indices == NULL:
        simd.dot_rows(get_dense_rows(X, batch), coef, out)
        return True
    if X.has_int64_indices and X.is_float32:
        return _checked_matvec(<const int64_t*> X.indices, <const float*> X.values, X.n_columns, batch, coef, out)
    if X.has_int64_indices:
        return _checked_matvec(<const int64_t*> X.indices, <const double*> X.values, X.n_columns, batch, coef, out)
    if X.is_float32:
        return _checked_matvec(<const int32_t*> X.indices, <const float*> X.values, X.n_columns, batch, coef, out)
    return _checked_matvec(<const int32_t*> X.indices, <const double*> X.values, X.n_columns, batch, coef, out)
