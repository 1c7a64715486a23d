"""Kernels of the binary primal solvers, and the penalty.

Coefficients, gradients and directions have shape (n_features + 1,), with the intercept last. Per-sample arrays have
shape (n_samples,), of which a kernel processes start:stop. losses.pyx defines `signed_sample_weight`.
"""

from libc.math cimport copysign, fabs

from fastlin._kernels.batch.losses cimport Loss, LossDerivatives, evaluate_loss
from fastlin._kernels.matrix.batch_ops cimport batch_matvec, batch_rmatvec, load_batch
from fastlin._kernels.matrix.simd_dispatch cimport MAX_BATCH_SIZE, vector_dot
from fastlin._kernels.matrix.storage cimport MatrixStorage, RowBatch


def evaluate(
    MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, Loss loss, const double[::1] signed_sample_weight,
    const double[::1] margin_offsets, const double[::1] coef, double[::1] margins, double[::1] gradient,
):
    """Return sum(|signed_sample_weight| * loss(margins + margin_offsets)), reading each row once.

    Parameters
    ----------
    loss : Loss or None
        With None, only the margins are computed, and `gradient` must be None.
    margin_offsets : array or None
    margins : array
        Receives y * (X @ coef[:-1] + coef[-1]).
    gradient : array or None
        The gradient in `coef` is added to it.
    """
    cdef RowBatch batch
    cdef LossDerivatives derivatives
    cdef double[MAX_BATCH_SIZE] weights, offset_margins, score_gradients
    cdef double total = 0
    cdef double intercept = coef[X.n_columns]
    cdef double* batch_margins
    cdef Py_ssize_t i
    cdef bint has_offsets = margin_offsets is not None
    cdef bint has_loss = loss is not None
    cdef bint has_gradient = gradient is not None
    with nogil:
        while load_batch(&X.layout, start, stop, &batch):
            batch_margins = &margins[start]
            batch_matvec(&X.layout, &batch, &coef[0], batch_margins)
            for i in range(batch.n_rows):
                weights[i] = fabs(signed_sample_weight[start + i])
                batch_margins[i] = (batch_margins[i] + intercept) * copysign(1, signed_sample_weight[start + i])
            if has_offsets:
                for i in range(batch.n_rows):
                    offset_margins[i] = batch_margins[i] + margin_offsets[start + i]
                batch_margins = offset_margins
            if has_loss:
                evaluate_loss(loss.params, batch_margins, batch.n_rows, &derivatives, True)
                total += vector_dot(weights, derivatives.value, batch.n_rows)
            if has_gradient:
                gradient[X.n_columns] -= vector_dot(&signed_sample_weight[start], derivatives.dual, batch.n_rows)
                for i in range(batch.n_rows):
                    score_gradients[i] = -signed_sample_weight[start + i] * derivatives.dual[i]
                batch_rmatvec(&X.layout, &batch, score_gradients, &gradient[0])
            start += batch.n_rows
    return total


def accumulate_hessian_product(
    MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, const double[::1] hessian_weights, const double[::1] vector,
    double[::1] out,
):
    """Compute out += Z.T @ (hessian_weights * (Z @ vector)), where Z is X with a last column of ones."""
    cdef RowBatch batch
    cdef double[MAX_BATCH_SIZE] factors
    cdef double intercept = vector[X.n_columns]
    cdef Py_ssize_t i
    with nogil:
        while load_batch(&X.layout, start, stop, &batch):
            batch_matvec(&X.layout, &batch, &vector[0], factors)
            for i in range(batch.n_rows):
                factors[i] += intercept
            out[X.n_columns] += vector_dot(factors, &hessian_weights[start], batch.n_rows)
            for i in range(batch.n_rows):
                factors[i] *= hessian_weights[start + i]
            batch_rmatvec(&X.layout, &batch, factors, &out[0])
            start += batch.n_rows


def add_l2_gradient(
    double l2_strength, bint fit_intercept, Py_ssize_t n_scores, const double[::1] coef, double[::1] out
):
    """Add l2_strength * coef to `out`, except for the last `n_scores` elements, which are the intercepts.

    Those are set to 0 unless `fit_intercept`.
    """
    cdef Py_ssize_t j
    cdef Py_ssize_t n_penalized = len(coef) - n_scores
    with nogil:
        for j in range(n_penalized):
            out[j] += l2_strength * coef[j]
        if not fit_intercept:
            for j in range(n_penalized, len(coef)):
                out[j] = 0


def compute_penalty(double l2_strength, double l1_strength, Py_ssize_t n_scores, const double[::1] coef):
    """Return l2_strength * |w|^2 / 2 + l1_strength * |w|_1, where w is `coef` without its `n_scores` intercepts."""
    cdef Py_ssize_t j
    cdef Py_ssize_t n_penalized = len(coef) - n_scores
    cdef double l1_norm = 0
    if l1_strength:
        for j in range(n_penalized):
            l1_norm += fabs(coef[j])
    return l2_strength * vector_dot(&coef[0], &coef[0], n_penalized) / 2 + l1_strength * l1_norm


def compute_l2_line_terms(double l2_strength, const double[::1] coef, const double[::1] direction):
    """Return the first two derivatives of the L2 penalty at `coef` along `direction`."""
    cdef Py_ssize_t n_features = len(coef) - 1
    cdef double slope = l2_strength * vector_dot(&coef[0], &direction[0], n_features)
    cdef double curvature = l2_strength * vector_dot(&direction[0], &direction[0], n_features)
    return slope, curvature
