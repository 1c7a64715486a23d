# Operations on a batch of consecutive rows of a dense or CSR matrix.

from libc.stdint cimport int64_t
from libc.string cimport memset

from fastlin._kernels.matrix.row_ops cimport prefetch_row, row_axpy, row_dot, row_squared_norm
from fastlin._kernels.matrix.simd_dispatch cimport MAX_BATCH_SIZE, DenseRows, prefetch, simd
from fastlin._kernels.matrix.storage cimport (
    MatrixLayout, RowBatch, Span, get_column, get_row_span, get_value, get_value_address,
)


cdef enum:
    # Limits on the size of a batch, so that it stays in cache between two passes.
    MAX_BATCH_ENTRIES = 24_000
    MAX_BATCH_SCORES = 8192


cdef inline Py_ssize_t load_batch(
    const MatrixLayout* X, Py_ssize_t start, Py_ssize_t stop, RowBatch* batch
) noexcept nogil:
    """Point the batch at the first X.batch_size rows of start:stop, or all if there are fewer. Return their count."""
    cdef Py_ssize_t i
    batch.n_rows = min(X.batch_size, stop - start)
    if X.indices == NULL:
        for i in range(batch.n_rows):
            batch.addresses[i] = get_value_address(X, get_row_span(X, start + i).start)
    else:
        for i in range(batch.n_rows):
            batch.spans[i] = get_row_span(X, start + i)
    return batch.n_rows


cdef inline DenseRows get_dense_rows(const MatrixLayout* X, RowBatch* batch) noexcept nogil:
    return DenseRows(&batch.addresses[0], batch.n_rows, X.n_columns, X.is_float32)


cdef inline double* get_dense_block(const MatrixLayout* X, RowBatch* batch, double* buffer) noexcept nogil:
    """Return a dense batch as a C-contiguous float64 block, copied to `buffer` if necessary. NULL if X is sparse."""
    if X.indices != NULL:
        return NULL
    if X.row_indices == NULL and not X.is_float32:
        return <double*> batch.addresses[0]
    simd.copy_rows(get_dense_rows(X, batch), buffer)
    return buffer


cdef inline void batch_matvec(const MatrixLayout* X, RowBatch* batch, const double* coef, double* out) noexcept nogil:
    """Compute out[i] = row i . coef."""
    cdef Py_ssize_t i
    if X.indices == NULL:
        simd.dot_rows(get_dense_rows(X, batch), coef, out)
        return
    cdef MatrixLayout layout = X[0]
    for i in range(batch.n_rows):
        if layout.row_indices != NULL:  # the rows are not adjacent in memory: prefetch the start of a later one
            prefetch_row(&layout, Span(batch.spans[min(i + 8, batch.n_rows - 1)].start, 16))
        out[i] = row_dot(&layout, batch.spans[i], coef)


cdef inline void batch_rmatvec(
    const MatrixLayout* X, RowBatch* batch, const double* factors, double* out
) noexcept nogil:
    """Compute out += sum_i factors[i] * row i. Rows whose factor is 0 are not read."""
    cdef const char* addresses[MAX_BATCH_SIZE]
    cdef double[MAX_BATCH_SIZE] nonzero_factors
    cdef Py_ssize_t i, count = 0
    if X.indices == NULL:
        for i in range(batch.n_rows):
            addresses[count] = batch.addresses[i]
            nonzero_factors[count] = factors[i]
            count += factors[i] != 0
        simd.axpy_rows(DenseRows(&addresses[0], count, X.n_columns, X.is_float32), nonzero_factors, out)
        return
    cdef MatrixLayout layout = X[0]
    for i in range(batch.n_rows):
        if factors[i] != 0:
            row_axpy(&layout, batch.spans[i], factors[i], out)


cdef inline Py_ssize_t get_moment_index(const MatrixLayout* X, Py_ssize_t power, Py_ssize_t column) noexcept nogil:
    """Return the index of a sum in the output of batch_moments.

    Its shape is (3, n_columns) for dense rows, which vectorises, and (n_columns, 3) for sparse rows, which keeps a
    column's sums adjacent in cache.
    """
    return power * X.n_columns + column if X.indices == NULL else 3 * column + power


cdef inline void batch_moments(
    const MatrixLayout* X, RowBatch* batch, const double* weights, const double* origin, double* out
) noexcept nogil:
    """Add to `out` the weighted sums of (x - origin)^power over each column's stored values, for powers 0, 1 and 2."""
    cdef Py_ssize_t i, j
    cdef int64_t k, end
    cdef double deviation, weight, total_weight = 0
    cdef MatrixLayout layout = X[0]
    if X.indices == NULL:
        simd.accumulate_moments(get_dense_rows(X, batch), weights, origin, out + X.n_columns, out + 2 * X.n_columns)
        for i in range(batch.n_rows):
            total_weight += weights[i]
        for j in range(X.n_columns):
            out[j] += total_weight
        return
    for i in range(batch.n_rows):
        weight = weights[i]
        end = batch.spans[i].start + batch.spans[i].count
        for k in range(batch.spans[i].start, end):
            prefetch(out + 3 * get_column(&layout, min(k + 16, end - 1)) + 1)
            j = get_column(&layout, k)
            deviation = get_value(&layout, k) - origin[j]
            out[3 * j] += weight
            out[3 * j + 1] += weight * deviation
            out[3 * j + 2] += weight * deviation * deviation


cdef inline void batch_squared_norms(const MatrixLayout* X, RowBatch* batch, double* out) noexcept nogil:
    """Compute out[i] = |row i|^2, bit-identical to row_squared_norm."""
    cdef Py_ssize_t i
    if X.indices == NULL:
        simd.compute_squared_norms(get_dense_rows(X, batch), out)
        return
    for i in range(batch.n_rows):
        out[i] = row_squared_norm(X, batch.spans[i])


cdef inline void batch_squared_distances(
    const MatrixLayout* X, RowBatch* batch, const double* center, const double* scale, double zero_row_distance,
    double* out,
) noexcept nogil:
    """Compute out[i] = |(row i - center) * scale|^2, where zero_row_distance = |center * scale|^2."""
    cdef Py_ssize_t i, j
    cdef int64_t k
    cdef double value, distance
    if X.indices == NULL:
        simd.compute_squared_distances(get_dense_rows(X, batch), center, scale, out)
        return
    for i in range(batch.n_rows):
        distance = zero_row_distance
        for k in range(batch.spans[i].start, batch.spans[i].start + batch.spans[i].count):
            j = get_column(X, k)
            value = get_value(X, k)
            distance += value * (value - 2 * center[j]) * scale[j] * scale[j]
        out[i] = max(distance, 0)


cdef inline void batch_standardize(
    const MatrixLayout* X, RowBatch* batch, const double* factors, const double* center, const double* scale,
    char* out, bint out_is_float32, double* row_buffer,
) noexcept nogil:
    """Write factors[i] * (row i - center) * scale to `out` as dense rows. `row_buffer` has n_columns elements."""
    cdef Py_ssize_t i
    cdef const char* address = <const char*> row_buffer
    if X.indices == NULL:
        simd.standardize_rows(get_dense_rows(X, batch), factors, center, scale, out, out_is_float32)
        return
    for i in range(batch.n_rows):
        memset(row_buffer, 0, X.n_columns * sizeof(double))
        row_axpy(X, batch.spans[i], 1, row_buffer)
        simd.standardize_rows(DenseRows(&address, 1, X.n_columns, 0), factors + i, center, scale, out, out_is_float32)
        out += X.n_columns * (4 if out_is_float32 else 8)
