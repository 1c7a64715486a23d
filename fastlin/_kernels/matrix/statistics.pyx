"""Validation of sparse rows, and statistics of a matrix's rows and columns."""

import numpy as np

from libc.stdint cimport int64_t, uint8_t

from fastlin._kernels.matrix.batch_ops cimport (
    batch_moments, batch_squared_distances, batch_squared_norms, get_moment_index, load_batch,
)
from fastlin._kernels.matrix.index_checks cimport INDICES_OUT_OF_RANGE, INDICES_UNSORTED, check_row_indices
from fastlin._kernels.matrix.row_ops cimport row_axpy, row_squared_norm
from fastlin._kernels.matrix.simd_dispatch cimport MAX_BATCH_SIZE, vector_dot
from fastlin._kernels.matrix.storage cimport (
    MatrixLayout, MatrixStorage, RowBatch, Span, get_column, get_row_span, get_value,
)


cdef inline bint has_duplicate_column(const MatrixLayout* X, Span row, uint8_t* seen) noexcept nogil:
    """Return whether the row stores a column twice. `seen` is a buffer of n_columns zeros, which are restored."""
    cdef int64_t k, column
    cdef uint8_t has_duplicate = 0
    for k in range(row.start, row.start + row.count):
        column = get_column(X, k)
        has_duplicate |= seen[column]
        seen[column] = 1
    for k in range(row.start, row.start + row.count):
        seen[get_column(X, k)] = 0
    return has_duplicate


cdef inline bint has_only_ones(const MatrixLayout* X, Span row) noexcept nogil:
    cdef int64_t k
    for k in range(row.start, row.start + row.count):
        if get_value(X, k) != 1:
            return False
    return True


def check_sparse_rows(MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, double[::1] squared_norms):
    """Validate the column indices of rows start:stop and write their squared norms.

    If `squared_norms`, of shape (n_rows,), is None, only the range of the indices is checked.

    Returns
    -------
    invalid_row : int
        The first row with an index out of range, or -1.
    has_duplicates : bool
        Whether a row stores a column more than once.
    all_ones : bool
        Whether every stored value is 1.
    """
    cdef MatrixLayout layout = X.layout
    cdef bint checks_values = squared_norms is not None
    cdef bint has_duplicates = False
    cdef bint all_ones = True
    cdef uint8_t[::1] seen = np.zeros(X.n_columns if checks_values else 1, np.uint8)
    cdef Py_ssize_t row, invalid_row = -1
    cdef Span span
    cdef int status
    with nogil:
        for row in range(start, stop):
            span = get_row_span(&layout, row)
            status = check_row_indices(&layout, span)
            if status == INDICES_OUT_OF_RANGE:
                invalid_row = row
                break
            if not checks_values:
                continue
            if status == INDICES_UNSORTED and not has_duplicates:
                has_duplicates = has_duplicate_column(&layout, span, &seen[0])
            if all_ones:
                all_ones = has_only_ones(&layout, span)
            squared_norms[row] = span.count if all_ones else row_squared_norm(&layout, span)
    return invalid_row, has_duplicates, all_ones


def accumulate_moments(
    MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, const double[::1] sample_weight, const double[::1] origin,
    double[::1] out,
):
    """Add the weighted column sums that `finish_moments` needs to `out`, over rows start:stop.

    Parameters
    ----------
    sample_weight : array of shape (n_rows,), or None for unit weights
    origin : array of shape (n_columns,)
        Subtracted from each row, to limit cancellation.
    out : array of shape (3 * n_columns + 1,)
        The sums of batch_moments, followed by the total weight.
    """
    cdef RowBatch batch
    cdef double[MAX_BATCH_SIZE] ones
    cdef const double* batch_weights = ones
    cdef Py_ssize_t i
    cdef bint is_weighted = sample_weight is not None
    with nogil:
        for i in range(MAX_BATCH_SIZE):
            ones[i] = 1
        while load_batch(&X.layout, start, stop, &batch):
            if is_weighted:
                batch_weights = &sample_weight[start]
            batch_moments(&X.layout, &batch, batch_weights, &origin[0], &out[0])
            out[3 * X.n_columns] += vector_dot(batch_weights, ones, batch.n_rows)
            start += batch.n_rows


def finish_moments(MatrixStorage X, const double[::1] sums, const double[::1] origin):
    """Return each column's weighted mean and weighted sum of squared deviations from it.

    `sums` is the output of `accumulate_moments` for the same `origin`. Both results have shape (n_columns,).
    """
    cdef Py_ssize_t j
    cdef Py_ssize_t n_columns = len(origin)
    cdef double total_weight = sums[3 * n_columns]
    cdef double implicit_zero_weight, first_moment, second_moment
    result = np.zeros((2, n_columns))
    cdef double[:, ::1] out = result
    if total_weight > 0:
        for j in range(n_columns):
            implicit_zero_weight = total_weight - sums[get_moment_index(&X.layout, 0, j)]
            # A weight below this bound is rounding error, which a large origin would amplify beyond the variance.
            if implicit_zero_weight < 1e-12 * total_weight:
                implicit_zero_weight = 0
            first_moment = sums[get_moment_index(&X.layout, 1, j)] - implicit_zero_weight * origin[j]
            second_moment = sums[get_moment_index(&X.layout, 2, j)] + implicit_zero_weight * origin[j] * origin[j]
            out[0, j] = origin[j] + first_moment / total_weight
            out[1, j] = max(second_moment - first_moment * (first_moment / total_weight), 1e-15 * second_moment)
    return result[0], result[1]


def compute_typical_row(MatrixStorage X):
    """Return the elementwise median of the first, middle and last row, an origin that is robust to one outlier."""
    result = np.zeros((3, X.n_columns))
    cdef double[:, ::1] rows = result
    cdef Py_ssize_t i, j
    for i in range(3):
        row_axpy(&X.layout, get_row_span(&X.layout, i * (X.n_rows - 1) // 2), 1, &rows[i, 0])
    for j in range(X.n_columns):
        rows[0, j] = max(min(rows[0, j], rows[1, j]), min(max(rows[0, j], rows[1, j]), rows[2, j]))
    return result[0]


def compute_squared_norms(MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, double[::1] out):
    """Compute out[i] = |X[i]|^2 for i in start:stop."""
    cdef RowBatch batch
    with nogil:
        while load_batch(&X.layout, start, stop, &batch):
            batch_squared_norms(&X.layout, &batch, &out[start])
            start += batch.n_rows


def compute_squared_distances(
    MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, const double[::1] center, const double[::1] scale,
    double[::1] out,
):
    """Compute out[i] = |(X[i] - center) * scale|^2 for i in start:stop.

    `center` and `scale` have shape (n_columns,).
    """
    cdef RowBatch batch
    cdef double zero_row_distance = 0
    cdef Py_ssize_t j
    with nogil:
        for j in range(X.n_columns):
            zero_row_distance += center[j] * scale[j] * center[j] * scale[j]
        while load_batch(&X.layout, start, stop, &batch):
            batch_squared_distances(&X.layout, &batch, &center[0], &scale[0], zero_row_distance, &out[start])
            start += batch.n_rows
