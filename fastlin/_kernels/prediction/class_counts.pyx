"""Kernels of naive Bayes: per-class feature counts, and smoothed log-probabilities."""

import numpy as np

from libc.stdint cimport int32_t

from fastlin._kernels.matrix.row_ops cimport get_row_values, row_axpy_and_prefetch, scatter_add
from fastlin._kernels.matrix.simd_dispatch cimport COUNT_ABOVE_THRESHOLD, COUNT_VALUES, HAS_NAN_OR_HUGE, simd
from fastlin._kernels.matrix.storage cimport MatrixLayout, MatrixStorage, Span, get_row_span

cdef enum:
    LOG_BLOCK_SIZE = 1024  # the number of elements that compute_smoothed_logs aims to keep in cache


def accumulate_class_sums(
    MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, const int32_t[::1] order, const int32_t[::1] codes,
    const double[::1] sample_weight, int count_mode, double threshold, double[::1] out,
):
    """Add sample_weight[i] * term(X[i]) to out[codes[i]], for each row i in order[start:stop].

    Parameters
    ----------
    order : array of row indices, or None for start:stop
    codes : array of shape (n_samples,)
    sample_weight : array of shape (n_samples,), or None
    count_mode : int
        The term of a stored value x: 0 is x, 1 is x > threshold, and 2 is isnan(x). NaN gives 0 in the first two.
    out : flattened array of shape (n_classes, n_features)

    Returns
    -------
    flags : int
        The sum of 1 if a value is negative, 2 if one is above 1, and 4 if one is NaN or above 1e30 in magnitude.
    """
    cdef MatrixLayout layout = X.layout
    cdef double[::1] workspace = np.empty(2 * X.max_row_nnz + 1)
    cdef double* value_buffer = &workspace[0]
    cdef double* terms = &workspace[len(workspace) // 2]
    cdef const double* values
    cdef double* class_sums
    cdef double weight = 1
    cdef Py_ssize_t position, row
    cdef int flags = 0, row_flags = 0
    cdef bint is_weighted = sample_weight is not None
    cdef bint has_order = order is not None
    cdef bint are_terms_all_ones = X.values is None and (
        count_mode == COUNT_VALUES or (count_mode == COUNT_ABOVE_THRESHOLD and threshold < 1)
    )
    cdef Span span
    cdef Span next_span = Span(0, 0)
    with nogil:
        for position in range(start, stop):
            row = order[position] if has_order else position
            span = get_row_span(&layout, row)
            class_sums = &out[codes[row] * layout.n_columns]
            if has_order:
                next_span = get_row_span(&layout, order[min(position + 2, stop - 1)])
            if is_weighted:
                weight = sample_weight[row]
            if not are_terms_all_ones:
                values = get_row_values(&layout, span, value_buffer)
                row_flags = simd.compute_count_terms(values, span.count, count_mode, threshold, weight, terms)
                flags |= row_flags
            if are_terms_all_ones or (count_mode == COUNT_VALUES and not (row_flags & HAS_NAN_OR_HUGE)):
                row_axpy_and_prefetch(&layout, span, weight, class_sums, next_span)  # the terms equal the row
            else:
                scatter_add(&layout, span, terms, class_sums)
    return flags


def compute_smoothed_logs(
    Py_ssize_t start, Py_ssize_t stop, const double[:, :] counts, double sign, const double[:] feature_offsets,
    const double[::1] class_offsets, const double[::1] log_normalizers, double[:, ::1] out,
):
    """Compute out = log(sign * counts + feature_offsets[:, None] + class_offsets) - log_normalizers.

    `counts` and `out` have shape (n_features, n_classes), of which rows start:stop are processed. The argument of the
    logarithm is at least 1e-300, so that 0 gives about -690.
    """
    cdef Py_ssize_t j, k, block_stop
    cdef Py_ssize_t n_classes = counts.shape[1]
    cdef Py_ssize_t block_size = max(8, LOG_BLOCK_SIZE // n_classes)
    cdef double smoothed_count
    cdef double[::1] buffer = np.empty(block_size * n_classes)
    with nogil:
        while start < stop:
            block_stop = min(start + block_size, stop)
            for k in range(n_classes):
                for j in range(start, block_stop):
                    smoothed_count = sign * counts[j, k] + feature_offsets[j] + class_offsets[k]
                    buffer[(j - start) * n_classes + k] = max(smoothed_count, 1e-300)
            simd.compute_logs(&buffer[0], (block_stop - start) * n_classes, &out[start, 0])
            for k in range(n_classes):
                for j in range(start, block_stop):
                    out[j, k] -= log_normalizers[k]
            start = block_stop
