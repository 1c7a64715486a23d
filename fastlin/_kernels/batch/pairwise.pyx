"""Kernels of the kernel classifiers: pairwise sums over features, and dual coordinate descent on a kernel matrix."""

import numpy as np

from libc.math cimport copysign, fabs
from libc.stdint cimport int64_t, uint64_t

from fastlin._kernels.batch.losses cimport DualStep, Loss, compute_hinge_step
from fastlin._kernels.matrix.row_ops cimport get_row_values, read_nonzeros, row_axpy, scatter_add
from fastlin._kernels.matrix.simd_dispatch cimport simd
from fastlin._kernels.matrix.storage cimport MatrixLayout, MatrixStorage, Span, get_row_span, is_sparse
from fastlin._kernels.online.random cimport random_below


cdef extern from *:
    double NO_MIN_GAIN "1e300"  # the threshold of the first scan, which only measures the gains

cdef enum:  # the values of `term`
    PRODUCT = 0
    MANHATTAN = 1
    CHI_SQUARED = 2

cdef enum:
    SCAN_COST = 8  # the time to scan every dual variable, in steps
    GAIN_RATIO = 6  # a step is taken if it gains more than the previous scan's maximum divided by this


def compute_pairwise_sums(MatrixStorage X, MatrixStorage landmarks_transposed, int term, double[:, ::1] out):
    """Add to out[i, k] the sum over features of a term of x = X[i, j] and z = landmarks[k, j].

    Each term is 0 if x or z is 0, so only the features that both rows store are visited.

    Parameters
    ----------
    landmarks_transposed : MatrixStorage of shape (n_features, n_landmarks)
    term : int
        0 is x * z, 1 is |x - z| - |x| - |z|, and 2 is (x - z)^2 / (x + z) - x - z.
    out : array of shape (n_samples, n_landmarks)
    """
    cdef MatrixLayout Z = landmarks_transposed.layout
    cdef int64_t[::1] columns = np.empty(X.max_row_nnz + 1, np.int64)
    cdef double[::1] values = np.empty(X.max_row_nnz + 1)
    cdef double[::1] workspace = np.empty(2 * Z.n_columns)
    cdef double* z_buffer = &workspace[0]
    cdef double* terms = &workspace[Z.n_columns]
    cdef const double* z
    cdef double x
    cdef Py_ssize_t row, nnz, entry, k
    cdef Span feature
    with nogil:
        for row in range(X.n_rows):
            nnz = read_nonzeros(&X.layout, get_row_span(&X.layout, row), &columns[0], &values[0])
            for entry in range(nnz):
                feature = get_row_span(&Z, columns[entry])
                x = values[entry]
                if term == PRODUCT:
                    row_axpy(&Z, feature, x, &out[row, 0])
                    continue
                z = get_row_values(&Z, feature, z_buffer)
                if is_sparse(&Z):
                    for k in range(feature.count):
                        terms[k] = 0
                    simd.add_distance_corrections(x, z, feature.count, term == CHI_SQUARED, terms)
                    scatter_add(&Z, feature, terms, &out[row, 0])
                else:
                    simd.add_distance_corrections(x, z, feature.count, term == CHI_SQUARED, &out[row, 0])


def run_greedy_descent(
    MatrixStorage kernel, const double[::1] diagonal, Loss loss, const double[::1] signed_sample_weight,
    double[::1] duals, double[::1] scores, double fixed_residual, double multiplier_step, Py_ssize_t max_steps,
    uint64_t seed,
):
    """Run dual coordinate descent on a working set, for a hinge loss. Return the work done, in steps.

    A step reads a whole row of the kernel matrix, so only the steps with a large gain are taken.

    Parameters
    ----------
    kernel : MatrixStorage of shape (n_samples, n_samples)
    diagonal : array of shape (n_samples,)
        The diagonal of `kernel`.
    duals, scores : arrays of shape (n_samples,)
        Updated in place. `scores` is kernel @ (signed_sample_weight * duals) plus the intercept.
    fixed_residual : float
        The part of the constraint residual, sum(signed_sample_weight * duals), from rows outside the working set.
    multiplier_step : float
        After each scan, the method of multipliers adds this times the residual to the intercept.
    max_steps : int
        No further scan starts once the work has reached this.
    """
    cdef Py_ssize_t i, position, swap_position, n_steps = 0
    cdef Py_ssize_t n_samples = len(signed_sample_weight)
    cdef int64_t[::1] order = np.arange(n_samples)
    cdef uint64_t random_counter = seed << 32
    cdef double residual = fixed_residual
    cdef double min_gain = NO_MIN_GAIN
    cdef double margin, change, gain, max_gain, intercept_change = 0
    cdef DualStep step
    with nogil:
        for i in range(n_samples):
            residual += signed_sample_weight[i] * duals[i]
        while n_steps < max_steps:
            max_gain = 0
            for position in range(n_samples):
                # A Fisher-Yates shuffle: in a fixed order, correlated rows converge many times more slowly.
                swap_position = position + random_below(random_counter, n_samples - position)
                random_counter += 1
                i = order[swap_position]
                order[swap_position] = order[position]
                order[position] = i

                margin = copysign(1, signed_sample_weight[i]) * (scores[i] + intercept_change)
                step = compute_hinge_step(loss.params, duals[i], margin, fabs(signed_sample_weight[i]) * diagonal[i])
                change = signed_sample_weight[i] * (step.dual - duals[i])
                gain = fabs(change * step.gradient)
                max_gain = max(max_gain, gain)
                if gain > min_gain:
                    row_axpy(&kernel.layout, get_row_span(&kernel.layout, i), change, &scores[0])
                    duals[i] = step.dual
                    residual += change
                    n_steps += 1
            n_steps += SCAN_COST
            if min_gain < NO_MIN_GAIN:
                intercept_change += multiplier_step * residual
            min_gain = max_gain / <double> GAIN_RATIO
        for i in range(n_samples):
            scores[i] += intercept_change
    return n_steps
