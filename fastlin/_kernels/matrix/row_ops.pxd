# Operations on one row of a dense or CSR matrix.
#
# Loops often copy the MatrixLayout to a local first. The copy cannot alias the output, so it stays in registers.

from cython cimport floating
from libc.stdint cimport int32_t, int64_t

from fastlin._kernels.matrix.simd_dispatch cimport (
    COUNT_ABOVE_THRESHOLD, HAS_NAN_OR_HUGE, MAX_BATCH_SIZE, ActiveWeights, DenseRows, prefetch, simd,
)
from fastlin._kernels.matrix.storage cimport MatrixLayout, Span, get_row_column, get_value, get_value_address, index_t


cdef enum:
    MAX_PREFETCHED_DENSE_VALUES = 128  # the hardware prefetcher handles the rest of a longer row
    AXPY_PREFETCH_STRIDE = 6  # the entries of the next row that _typed_axpy prefetches for every 4 that it adds

cdef struct EntryBuffer:
    int64_t[MAX_BATCH_SIZE] columns
    double[MAX_BATCH_SIZE] values

ctypedef fused value_t:
    double
    float
    char  # selects the specialisation for a matrix without a values array, whose stored values are all 1


cdef inline double _multiply_value(const value_t* values, int64_t entry, double factor) noexcept nogil:
    if value_t is char:
        return factor
    else:
        return values[entry] * factor


cdef inline void prefetch_typed_entry(const index_t* indices, const value_t* values, int64_t entry) noexcept nogil:
    prefetch(indices + entry)
    if value_t is not char:
        prefetch(values + entry)


cdef inline double _typed_dot(
    const index_t* indices, const value_t* values, Span row, const floating* coef
) noexcept nogil:
    cdef double sum0 = 0, sum1 = 0, sum2 = 0, sum3 = 0
    cdef int64_t k = row.start
    cdef int64_t end = row.start + row.count
    while k + 4 <= end:
        sum0 += _multiply_value(values, k, coef[indices[k]])
        sum1 += _multiply_value(values, k + 1, coef[indices[k + 1]])
        sum2 += _multiply_value(values, k + 2, coef[indices[k + 2]])
        sum3 += _multiply_value(values, k + 3, coef[indices[k + 3]])
        k += 4
    while k < end:
        sum0 += _multiply_value(values, k, coef[indices[k]])
        k += 1
    return (sum0 + sum1) + (sum2 + sum3)


cdef inline void _typed_axpy(
    const index_t* indices, const value_t* values, Span row, double factor, floating* out, Span next_row
) noexcept nogil:
    cdef int64_t k = row.start
    cdef int64_t end = row.start + row.count
    cdef int64_t next_entry = next_row.start
    cdef int64_t last_entry = next_row.start + next_row.count - 1
    while k + 4 <= end:
        # After a dot product with the same row this loop only hits the cache, so memory is free for prefetching.
        if next_entry < last_entry:
            prefetch_typed_entry(indices, values, next_entry)
            next_entry += AXPY_PREFETCH_STRIDE
        out[indices[k]] += <floating> _multiply_value(values, k, factor)
        out[indices[k + 1]] += <floating> _multiply_value(values, k + 1, factor)
        out[indices[k + 2]] += <floating> _multiply_value(values, k + 2, factor)
        out[indices[k + 3]] += <floating> _multiply_value(values, k + 3, factor)
        k += 4
    while k < end:
        out[indices[k]] += <floating> _multiply_value(values, k, factor)
        k += 1
    if next_row.count:
        while next_entry < last_entry:
            prefetch_typed_entry(indices, values, next_entry)
            next_entry += 8  # one cache line of float64
        prefetch_typed_entry(indices, values, last_entry)


cdef inline double _sparse_dot(
    const MatrixLayout* X, const index_t* indices, Span row, const floating* coef
) noexcept nogil:
    if X.values == NULL:
        return _typed_dot(indices, X.values, row, coef)
    if X.is_float32:
        return _typed_dot(indices, <const float*> X.values, row, coef)
    return _typed_dot(indices, <const double*> X.values, row, coef)


cdef inline void _sparse_axpy(
    const MatrixLayout* X, const index_t* indices, Span row, double factor, floating* out, Span next_row
) noexcept nogil:
    if X.values == NULL:
        _typed_axpy(indices, X.values, row, factor, out, next_row)
    elif X.is_float32:
        _typed_axpy(indices, <const float*> X.values, row, factor, out, next_row)
    else:
        _typed_axpy(indices, <const double*> X.values, row, factor, out, next_row)


cdef inline double row_dot(const MatrixLayout* X, Span row, const floating* coef) noexcept nogil:
    """Return row . coef. A float32 `coef` requires a sparse X."""
    cdef const char* address
    cdef double result
    if floating is double and X.indices == NULL:
        address = get_value_address(X, row.start)
        simd.dot_rows(DenseRows(&address, 1, X.n_columns, X.is_float32), coef, &result)
        return result
    if X.has_int64_indices:
        return _sparse_dot(X, <const int64_t*> X.indices, row, coef)
    return _sparse_dot(X, <const int32_t*> X.indices, row, coef)


cdef inline double dense_dot_and_prefetch(
    const MatrixLayout* X, Span row, const double* coef, Span next_row
) noexcept nogil:
    """Return row . coef for a dense X, and prefetch `next_row`."""
    return simd.dot_and_prefetch(
        get_value_address(X, row.start), X.n_columns, X.is_float32, coef, get_value_address(X, next_row.start)
    )


cdef inline void row_axpy_and_prefetch(
    const MatrixLayout* X, Span row, double factor, floating* out, Span next_row
) noexcept nogil:
    """Compute out += factor * row, and prefetch `next_row`. Either span may be empty."""
    cdef const char* address
    cdef int64_t k
    if floating is double and X.indices == NULL:
        for k in range(0, min(next_row.count, MAX_PREFETCHED_DENSE_VALUES), 8):
            prefetch(get_value_address(X, next_row.start + k))
        address = get_value_address(X, row.start)
        simd.axpy_rows(DenseRows(&address, row.count > 0, X.n_columns, X.is_float32), &factor, out)
    elif X.has_int64_indices:
        _sparse_axpy(X, <const int64_t*> X.indices, row, factor, out, next_row)
    else:
        _sparse_axpy(X, <const int32_t*> X.indices, row, factor, out, next_row)


cdef inline void row_axpy(const MatrixLayout* X, Span row, double factor, double* out) noexcept nogil:
    """Compute out += factor * row."""
    row_axpy_and_prefetch(X, row, factor, out, Span(0, 0))


cdef inline void prefetch_row(const MatrixLayout* X, Span row) noexcept nogil:
    row_axpy_and_prefetch(X, Span(0, 0), 0, <double*> NULL, row)


cdef inline void set_row_to_prefetch(const MatrixLayout* X, Span next_row, ActiveWeights* active) noexcept nogil:
    """Make simd.score_stored_weights prefetch `next_row` if X is dense."""
    if X.indices != NULL:
        active.next_row = X.indices  # any valid address
        active.next_row_itemsize = 0
    else:
        active.next_row = get_value_address(X, next_row.start)
        active.next_row_itemsize = 4 if X.is_float32 else 8


cdef inline double row_squared_norm(const MatrixLayout* X, Span row) noexcept nogil:
    cdef double result = row.count
    cdef const char* address
    if X.values != NULL:
        address = get_value_address(X, row.start)
        simd.compute_squared_norms(DenseRows(&address, 1, row.count, X.is_float32), &result)
    return result


cdef inline Py_ssize_t read_entries(const MatrixLayout* X, Span row, int64_t offset, EntryBuffer* out) noexcept nogil:
    """Copy up to MAX_BATCH_SIZE entries of the row, starting `offset` entries into it. Return their count."""
    cdef Py_ssize_t k
    cdef Py_ssize_t count = min(MAX_BATCH_SIZE, row.count - offset)
    cdef MatrixLayout layout = X[0]
    for k in range(count):
        out.values[k] = get_value(&layout, row.start + offset + k)
        out.columns[k] = get_row_column(&layout, row, offset + k)
    return count


cdef inline Py_ssize_t read_masked_entries(
    const MatrixLayout* X, Span row, int64_t offset, const unsigned char* column_mask, EntryBuffer* out
) noexcept nogil:
    """Like read_entries, but copy only the entries of columns whose `column_mask` is 1."""
    cdef int64_t[MAX_BATCH_SIZE] selected
    cdef int64_t k
    cdef Py_ssize_t count = 0
    for k in range(offset, min(offset + MAX_BATCH_SIZE, row.count)):  # branchless: the mask is unpredictable
        selected[count] = k
        count += column_mask[get_row_column(X, row, k)]
    for k in range(count):
        out.values[k] = get_value(X, row.start + selected[k])
        out.columns[k] = get_row_column(X, row, selected[k])
    return count


cdef inline Py_ssize_t read_nonzeros(const MatrixLayout* X, Span row, int64_t* columns, double* values) noexcept nogil:
    """Copy the row's nonzero values and their columns. Return their count."""
    cdef Py_ssize_t k, count = 0
    cdef MatrixLayout layout = X[0]
    cdef double value
    for k in range(row.count):
        value = get_value(&layout, row.start + k)
        values[count] = value
        columns[count] = get_row_column(&layout, row, k)
        count += value != 0  # branchless: a zero is overwritten by the next value
    return count


cdef inline const double* get_row_values(const MatrixLayout* X, Span row, double* buffer) noexcept nogil:
    """Return the row's stored values as float64: in place if X stores float64, and in `buffer` otherwise."""
    cdef Py_ssize_t k
    cdef MatrixLayout layout = X[0]
    if layout.values != NULL and not layout.is_float32:
        return <const double*> get_value_address(X, row.start)
    for k in range(row.count):
        buffer[k] = get_value(&layout, row.start + k)
    return buffer


cdef inline double* gather_weights(
    const MatrixLayout* X, Span row, double* weights, Py_ssize_t stride, double* buffer
) noexcept nogil:
    """Return weights[stride * column] for each stored column of the row: in place if contiguous, else in `buffer`."""
    cdef Py_ssize_t k
    cdef MatrixLayout layout = X[0]
    if layout.indices == NULL and stride == 1:
        return weights
    for k in range(row.count):
        buffer[k] = weights[stride * get_row_column(&layout, row, k)]
    return buffer


cdef inline void scatter_weights(
    const MatrixLayout* X, Span row, const double* gathered, double* weights, Py_ssize_t stride
) noexcept nogil:
    """Write the result of gather_weights back to `weights`."""
    cdef Py_ssize_t k
    cdef MatrixLayout layout = X[0]
    if gathered != weights:
        for k in range(row.count):
            weights[stride * get_row_column(&layout, row, k)] = gathered[k]


cdef inline void scatter_add(const MatrixLayout* X, Span row, const double* terms, double* out) noexcept nogil:
    """Add terms[k] to `out` at the column of the row's k-th stored value."""
    cdef Py_ssize_t k
    cdef MatrixLayout layout = X[0]
    for k in range(row.count):
        out[get_row_column(&layout, row, k)] += terms[k]


# The functions below turn the caller's copy of a layout into a view of one modified row.

cdef inline Span _replace_row_values(MatrixLayout* X, Span row, const double* values) noexcept nogil:
    if X.indices != NULL:
        X.indices += row.start * (8 if X.has_int64_indices else 4)
    X.values = <const char*> values
    X.is_float32 = False
    return Span(0, row.count)


cdef inline Span scale_row(MatrixLayout* X, Span row, double factor, double* buffer) noexcept nogil:
    """Make X a view of factor * row, with its values in `buffer`. Return the new span."""
    cdef Py_ssize_t k
    for k in range(row.count):
        buffer[k] = factor * get_value(X, row.start + k)
    return _replace_row_values(X, row, buffer)


cdef inline Span replace_row_columns(MatrixLayout* X, Span row, const int64_t* columns) noexcept nogil:
    """Make X a view of this sparse row with other column indices. Return the new span."""
    X.values = get_value_address(X, row.start)
    X.indices = <const char*> columns
    X.has_int64_indices = True
    return Span(0, row.count)


cdef inline bint binarize_row(MatrixLayout* X, Span* row, double threshold, double* buffer) noexcept nogil:
    """Make X and `row` a view of row > threshold, with its values in `buffer`.

    Return False if the row has an invalid value, or if it is sparse and its implicit zeros would become 1.
    """
    cdef const double* values = get_row_values(X, row[0], buffer)
    cdef int flags = simd.compute_count_terms(values, row.count, COUNT_ABOVE_THRESHOLD, threshold, 1, buffer)
    row[0] = _replace_row_values(X, row[0], buffer)
    return not (flags & HAS_NAN_OR_HUGE) and (threshold >= 0 or X.indices == NULL)
