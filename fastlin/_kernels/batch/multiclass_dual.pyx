"""Dual coordinate descent that updates all the classes of a row in one step.

multiclass_losses.pxd defines the dual variables. As in dual.pyx, shrinking replaces an element of `order` by its
bitwise complement.
"""

import numpy as np

from cython cimport floating
from libc.math cimport copysign, fabs
from libc.stdint cimport int32_t

from fastlin._kernels.batch.losses cimport (
    DualStep, Loss, LossDerivatives, LossParams, compute_hinge_step, compute_logistic_step, evaluate_loss,
)
from fastlin._kernels.batch.multiclass_losses cimport (
    finish_softmax, prepare_softmax, project_onto_simplex, restore_label_dual, subtract_label_score, vector_sum,
)
from fastlin._kernels.matrix.multiclass_products cimport multiclass_axpy, multiclass_dot, prefetch_row_coef
from fastlin._kernels.matrix.prefetch cimport prefetch_row_span
from fastlin._kernels.matrix.row_ops cimport prefetch_row
from fastlin._kernels.matrix.simd_dispatch cimport prefetch, simd, vector_dot
from fastlin._kernels.matrix.storage cimport MatrixLayout, MatrixStorage, get_row_span


cdef enum:
    MAX_BATCHED_PROBLEMS = 16  # the length of the stack arrays of run_batched_ovr_epoch
    MAX_NORMALIZER_ITERATIONS = 12  # of the fixed-point iteration in compute_multinomial_step
    MAX_PREFETCHED_DUALS = 128  # for each row; the hardware prefetcher handles the rest


cdef inline double compute_multinomial_step(
    double* p, const double* q, const double* diagonal, Py_ssize_t n_scores, double* buffer
) noexcept nogil:
    """Replace the probabilities p by the row's new dual variables. Return approximately its duality gap.

    As in compute_logistic_step, each dual variable in q moves towards its target by a fraction that a bound on the
    curvature determines. The targets are normalizer * p, where the normalizer keeps the sum at 1.
    """
    cdef double normalizer = 1
    cdef double previous_normalizer, gap_term
    cdef double* fractions = buffer
    cdef Py_ssize_t k, _iteration
    for _iteration in range(MAX_NORMALIZER_ITERATIONS):
        for k in range(n_scores):
            fractions[k] = 1 / (1 + diagonal[k] * max(normalizer * p[k], q[k]))
        previous_normalizer = normalizer
        normalizer = vector_dot(q, fractions, n_scores) / vector_dot(p, fractions, n_scores)
        if normalizer < 1.3 * previous_normalizer:  # the curvature bounds are still approximately valid
            break
    for k in range(n_scores):
        gap_term = (p[k] - q[k]) * (p[k] - q[k]) / (p[k] + q[k] + 1e-300)
        p[k] = q[k] + fractions[k] * (normalizer * p[k] - q[k])
        buffer[k] = gap_term
    return vector_sum(buffer, n_scores)


cdef inline double compute_crammer_singer_step(
    double* scores, const double* q, double* diagonal, Py_ssize_t n_scores, Py_ssize_t label, double margin
) noexcept nogil:
    """Replace relative scores by the row's optimal dual variables (Crammer and Singer 2001). Return its duality gap.

    `diagonal` is overwritten by its reciprocal.
    """
    cdef double loss = max(1 - margin, 0)
    cdef double class_gap, gap = 0
    cdef Py_ssize_t k
    for k in range(n_scores):
        class_gap = loss - (scores[k] + (k != label))  # the largest margin violation minus that of class k
        gap += q[k] * class_gap
        diagonal[k] = 1 / (diagonal[k] + 1e-100)
        scores[k] = q[k] - class_gap * diagonal[k]
    project_onto_simplex(scores, diagonal, n_scores)
    return gap


def run_epoch(
    MatrixStorage X, Loss loss, const double[::1] sample_weight, const int32_t[::1] labels,
    const double[::1] squared_norms, floating[:, ::1] duals, int32_t[::1] order, Py_ssize_t start, Py_ssize_t stop,
    double[::1] primal_from_dual, const double[::1] base_intercepts, const double[::1] bias_norms,
    double shrinking_threshold, double update_scale, double norm_scale,
):
    """Take one step of the multinomial or Crammer-Singer dual for each row in order[start:stop].

    Parameters
    ----------
    sample_weight, labels, squared_norms : arrays of shape (n_samples,)
        `sample_weight` includes the factor C.
    duals : array of shape (n_samples, n_scores)
        Updated in place.
    primal_from_dual : flattened array of shape (n_features + 1, n_scores)
        The coefficients, followed by the residuals of the intercepts' equality constraints. Updated in place.
    base_intercepts, bias_norms : arrays of shape (n_scores,)
        The intercepts are base_intercepts + bias_norms * residuals.
    shrinking_threshold : float
        With the hinge loss, a row whose label has a dual variable of 1 is shrunk if its margin exceeds 1 plus this.
    update_scale, norm_scale : float
        As in `DualCDKernel.run_epoch`.

    Returns
    -------
    gap : float
        The sum of the rows' duality gaps, each taken before its step.
    """
    cdef MatrixLayout layout = X.layout
    cdef Py_ssize_t position, k, row, next_row, label
    cdef Py_ssize_t n_scores = len(base_intercepts)
    cdef Py_ssize_t n_padded = (n_scores + 7) // 8 * 8  # whole SIMD vectors, so that exp needs no scalar tail
    cdef double[:, ::1] workspace = np.zeros((4, n_padded))
    cdef double* values = &workspace[0, 0]  # the row's scores, then its new duals, then the update of the coefficients
    cdef double* old_duals = &workspace[1, 0]
    cdef double* diagonal = &workspace[2, 0]
    cdef double* buffer = &workspace[3, 0]
    cdef double* coef = &primal_from_dual[0]
    cdef double* residuals = coef + layout.n_columns * n_scores
    cdef floating* row_duals
    cdef const double* intercepts = &base_intercepts[0]
    cdef const double* biases = &bias_norms[0]
    cdef double margin, weight, squared_norm, diagonal_scale, gap = 0
    with nogil:
        for position in range(start, stop):
            prefetch_row_span(&layout, order[min(position + 8, stop - 1)])
            next_row = order[min(position + 4, stop - 1)]
            prefetch(&labels[next_row])
            prefetch(&sample_weight[next_row])
            prefetch(&squared_norms[next_row])
            prefetch_row(&layout, get_row_span(&layout, next_row))
            for k in range(0, min(n_scores, MAX_PREFETCHED_DUALS), 8):
                prefetch(&duals[next_row, k])
            prefetch_row_coef(&layout, get_row_span(&layout, order[min(position + 1, stop - 1)]), coef, n_scores)

            row = order[position]
            label = labels[row]
            weight = sample_weight[row]
            row_duals = &duals[row, 0]
            squared_norm = squared_norms[row]
            diagonal_scale = weight * norm_scale
            for k in range(n_scores):
                values[k] = intercepts[k] + biases[k] * residuals[k]
                old_duals[k] = row_duals[k]
                diagonal[k] = diagonal_scale * (squared_norm + biases[k])
            restore_label_dual(old_duals, n_scores, label)
            multiclass_dot(&layout, get_row_span(&layout, row), coef, n_scores, values)
            margin = subtract_label_score(values, n_scores, label)

            if loss.params.is_logistic:
                prepare_softmax(values, n_scores, margin)
                for k in range(n_scores, n_padded):
                    values[k] = 0
                simd.exp_in_place(values, n_padded)
                finish_softmax(values, n_scores, label, margin)
                gap += weight * compute_multinomial_step(values, old_duals, diagonal, n_scores, buffer)
            elif old_duals[label] == 1 and margin >= 1:
                order[position] ^= -(margin > 1 + shrinking_threshold)  # XOR with -1 is the complement
                continue
            else:
                gap += weight * compute_crammer_singer_step(values, old_duals, diagonal, n_scores, label, margin)

            for k in range(n_scores):
                row_duals[k] = <floating> values[k]
                values[k] = weight * update_scale * (old_duals[k] - row_duals[k])
            values[label] = 0
            values[label] = -vector_sum(values, n_scores)
            multiclass_axpy(&layout, get_row_span(&layout, row), values, n_scores, coef)
            for k in range(n_scores):
                residuals[k] += values[k]
    return gap


def run_batched_ovr_epoch(
    MatrixStorage X, Loss loss, double weight_scale, float[:, :, ::1] state, const double[::1] squared_norms,
    const int32_t[::1] order, Py_ssize_t start, Py_ssize_t stop, double[:, ::1] primal_from_dual,
    const double[::1] base_intercepts, const double[::1] bias_norms, double[:, ::1] totals,
):
    """Take one step in each of up to 16 independent binary problems, for each row in order[start:stop].

    Parameters
    ----------
    state : array of shape (n_samples, 2, n_problems)
        state[:, 0] is signed_sample_weight / weight_scale, and state[:, 1] the dual variables, updated in place.
    primal_from_dual : array of shape (n_features + 1, n_padded)
        As in `run_epoch`, with n_problems <= n_padded <= 16. The padding columns are 0.
    base_intercepts, bias_norms : arrays of shape (n_problems,)
        As in `run_epoch`.
    totals : array of shape (2, n_problems)
        The sum of the duality gaps is added to totals[0], and the weighted sum of the new dual variables to totals[1].
    """
    cdef MatrixLayout layout = X.layout
    cdef LossParams params = loss.params
    cdef Py_ssize_t position, k, row, next_row
    cdef Py_ssize_t n_problems = len(base_intercepts)
    cdef Py_ssize_t n_padded = primal_from_dual.shape[1]
    # `values` holds the row's scores, then its margins, then its new duals, then the update of the coefficients.
    cdef double[MAX_BATCHED_PROBLEMS] values, signed_weights, old_duals
    cdef double[MAX_BATCHED_PROBLEMS] gaps, dual_sums, residuals, biases, intercepts
    cdef double* coef = &primal_from_dual[0, 0]
    cdef float* row_state
    cdef double squared_norm, diagonal
    cdef LossDerivatives derivatives
    cdef DualStep step
    assert n_problems <= n_padded <= MAX_BATCHED_PROBLEMS
    with nogil:
        for k in range(n_padded):
            values[k] = 0
        for k in range(n_problems):
            gaps[k] = 0
            dual_sums[k] = 0
            residuals[k] = primal_from_dual[layout.n_columns, k]
            biases[k] = bias_norms[k]
            intercepts[k] = base_intercepts[k]
        for position in range(start, stop):
            prefetch_row_span(&layout, order[min(position + 12, stop - 1)])
            next_row = order[min(position + 6, stop - 1)]
            prefetch_row(&layout, get_row_span(&layout, next_row))
            prefetch(&squared_norms[next_row])
            for k in range(0, 2 * n_problems + 15, 16):  # each cache line, at any alignment
                prefetch(&state[next_row, 0, 0] + k)
            prefetch_row_coef(&layout, get_row_span(&layout, order[min(position + 1, stop - 1)]), coef, n_padded)

            row = order[position]
            row_state = &state[row, 0, 0]
            squared_norm = squared_norms[row]
            for k in range(n_problems):
                values[k] = intercepts[k] + biases[k] * residuals[k]
            multiclass_dot(&layout, get_row_span(&layout, row), coef, n_padded, values)
            for k in range(n_problems):
                signed_weights[k] = weight_scale * row_state[k]
                old_duals[k] = row_state[n_problems + k]
                values[k] *= copysign(1, signed_weights[k])

            if params.is_logistic:
                evaluate_loss(params, values, n_padded, &derivatives, False)
                for k in range(n_problems):
                    diagonal = (squared_norm + biases[k]) * fabs(signed_weights[k])
                    step = compute_logistic_step(old_duals[k], derivatives.dual[k], diagonal)
                    values[k] = step.dual
                    gaps[k] += fabs(signed_weights[k]) * step.gap
            else:
                for k in range(n_problems):
                    diagonal = (squared_norm + biases[k]) * fabs(signed_weights[k])
                    step = compute_hinge_step(params, old_duals[k], values[k], diagonal)
                    values[k] = step.dual
                    gaps[k] += fabs(signed_weights[k]) * step.gap

            for k in range(n_problems):
                row_state[n_problems + k] = <float> values[k]
                dual_sums[k] += fabs(signed_weights[k]) * values[k]
                values[k] = (row_state[n_problems + k] - old_duals[k]) * signed_weights[k]
                residuals[k] += values[k]
            multiclass_axpy(&layout, get_row_span(&layout, row), values, n_padded, coef)
        for k in range(n_problems):
            totals[0, k] += gaps[k]
            totals[1, k] += dual_sums[k]
            primal_from_dual[layout.n_columns, k] = residuals[k]
