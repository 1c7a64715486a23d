"""Kernels of the multiclass primal solvers.

Coefficients, gradients and directions are flattened arrays of shape (n_features + 1, n_scores), with the intercepts in
the last row. `sample_weight` includes the factor C, and `labels` holds class indices; both have shape (n_samples,). A
kernel processes the samples start:stop. multiclass_losses.pxd defines the losses and their dual variables.
"""

import numpy as np

from libc.stdint cimport int32_t
from libc.string cimport memcpy

from fastlin._kernels.batch.losses cimport Loss
from fastlin._kernels.batch.multiclass_losses cimport (
    compute_hinge_duals, compute_multiclass_conjugate, convert_duals_to_gradient, finish_softmax, prepare_softmax,
    restore_label_dual, subtract_label_score, vector_sum,
)
from fastlin._kernels.matrix.batch_ops cimport MAX_BATCH_SCORES, get_dense_block, load_batch
from fastlin._kernels.matrix.multiclass_products cimport add_column_sums, batch_matmul, batch_rmatmul
from fastlin._kernels.matrix.simd_dispatch cimport simd, vector_dot
from fastlin._kernels.matrix.storage cimport MatrixLayout, MatrixStorage, RowBatch

cdef enum:
    MIN_BATCH_SIZE = 16  # in rows; it takes precedence over the cache limits


cdef class BatchIterator:
    """Iterates over the rows start:stop in batches, and holds buffers for the current batch."""

    cdef MatrixLayout X
    cdef RowBatch batch
    cdef Py_ssize_t start, stop  # `start` is the first row of the current batch
    cdef double[::1] workspace  # owns the three buffers
    cdef double* row_buffer  # shape (n_scores,)
    cdef double* scores  # shape (batch_size, n_scores)
    cdef double* dense_buffer  # shape (batch_size, n_features), for a dense X
    cdef double* dense_block  # the result of get_dense_block

    def __init__(self, MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t n_scores):
        cdef Py_ssize_t cached_rows = min(X.layout.batch_size, MAX_BATCH_SCORES // n_scores)
        cdef Py_ssize_t batch_size = max(1, min(max(cached_rows, MIN_BATCH_SIZE), stop - start))
        cdef Py_ssize_t dense_size = 0 if X.is_sparse else batch_size * X.n_columns
        self.X = X.layout
        self.X.batch_size = batch_size
        self.start = start
        self.stop = stop
        self.batch.n_rows = 0
        self.workspace = np.empty((batch_size + 1) * n_scores + dense_size + 1)
        self.row_buffer = &self.workspace[0]
        self.scores = &self.workspace[n_scores]
        self.dense_buffer = &self.workspace[(batch_size + 1) * n_scores]

    cdef inline bint load_next(self) noexcept nogil:
        self.start += self.batch.n_rows
        if not load_batch(&self.X, self.start, self.stop, &self.batch):
            return False
        self.dense_block = get_dense_block(&self.X, &self.batch, self.dense_buffer)
        return True

    cdef inline void compute_scores(self, const double* coef, Py_ssize_t n_scores) noexcept nogil:
        cdef const double* intercepts = coef + self.X.n_columns * n_scores
        batch_matmul(&self.X, &self.batch, self.dense_block, coef, intercepts, n_scores, self.scores)

    cdef inline void accumulate_rmatmul(self, double* factors, Py_ssize_t n_scores, double* out) noexcept nogil:
        batch_rmatmul(&self.X, &self.batch, self.dense_block, factors, n_scores, out)


def compute_scores(
    MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, const double[::1] coef, const double[::1] intercepts,
    double[:, ::1] out,
):
    """Compute out[start:stop] = X[start:stop] @ coef + intercepts.

    `coef` needs no row of intercepts. `out` has shape (n_samples, n_scores).
    """
    cdef Py_ssize_t n_scores = len(intercepts)
    cdef BatchIterator rows = BatchIterator(X, start, stop, n_scores)
    with nogil:
        while rows.load_next():
            batch_matmul(
                &rows.X, &rows.batch, rows.dense_block, &coef[0], &intercepts[0], n_scores, &out[rows.start, 0]
            )


def evaluate(
    MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, Loss loss, const double[::1] sample_weight,
    const int32_t[::1] labels, const double[:, ::1] dual_centers, const double[::1] coef, double[::1] margins,
    double[:, ::1] duals, double[::1] gradient,
):
    """Return the weighted sum of the losses at `coef`, reading each row once.

    Parameters
    ----------
    dual_centers : array of shape (n_samples, n_scores), or None
        The centres of the smoothed hinge. None is the one-hot labels.
    margins : array of shape (n_samples,)
        Receives the label's score minus the highest score of another class.
    duals : array of shape (n_samples, n_scores), or None
        Receives the dual variables.
    gradient : array of the shape of `coef` or of shape (n_scores,), or None
        The gradient in `coef`, or only in the intercepts, is added to it.
    """
    cdef Py_ssize_t i, row
    cdef Py_ssize_t n_scores = len(coef) // (X.n_columns + 1)
    cdef BatchIterator rows = BatchIterator(X, start, stop, n_scores)
    cdef bint has_centers = dual_centers is not None
    cdef bint has_duals = duals is not None
    cdef bint has_gradient = gradient is not None
    cdef double value, total = 0
    cdef const double* center
    cdef double* q  # one row's scores, which become its dual variables and then its gradient
    with nogil:
        while rows.load_next():
            rows.compute_scores(&coef[0], n_scores)
            for i in range(rows.batch.n_rows):
                row = rows.start + i
                q = rows.scores + i * n_scores
                margins[row] = subtract_label_score(q, n_scores, labels[row])
                if loss.params.is_logistic:
                    prepare_softmax(q, n_scores, margins[row])
            if loss.params.is_logistic:
                simd.exp_in_place(rows.scores, rows.batch.n_rows * n_scores)
            for i in range(rows.batch.n_rows):
                row = rows.start + i
                q = rows.scores + i * n_scores
                if loss.params.is_logistic:
                    value = finish_softmax(q, n_scores, labels[row], margins[row])
                elif loss.params.smoothing > 0:
                    center = &dual_centers[row, 0] if has_centers else NULL
                    value = compute_hinge_duals(loss.params, q, center, n_scores, labels[row], rows.row_buffer)
                else:
                    value = 0 if margins[row] > 1 else 1 - margins[row]
                total += sample_weight[row] * value
                if has_duals:
                    memcpy(&duals[row, 0], q, n_scores * sizeof(double))
                if has_gradient:
                    convert_duals_to_gradient(q, n_scores, labels[row], sample_weight[row])
            if has_gradient and len(gradient) > n_scores:
                rows.accumulate_rmatmul(rows.scores, n_scores, &gradient[0])
            elif has_gradient:
                add_column_sums(rows.scores, rows.batch.n_rows, n_scores, &gradient[0])
    return total


def accumulate_primal_from_dual(
    MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, const double[::1] sample_weight, const int32_t[::1] labels,
    duals, double[::1] out,
):
    """Like `accumulate_rmatmul`, with the factors sample_weight * (one_hot(labels) - duals).

    `duals` is a float32 or float64 array of shape (n_samples, n_scores).
    """
    cdef const double[:, ::1] chunk_duals = np.asarray(duals[start:stop], dtype=np.float64)
    cdef Py_ssize_t i, row
    cdef Py_ssize_t n_scores = chunk_duals.shape[1]
    cdef BatchIterator rows = BatchIterator(X, start, stop, n_scores)
    with nogil:
        while rows.load_next():
            memcpy(rows.scores, &chunk_duals[rows.start - start, 0], rows.batch.n_rows * n_scores * sizeof(double))
            for i in range(rows.batch.n_rows):
                row = rows.start + i
                convert_duals_to_gradient(rows.scores + i * n_scores, n_scores, labels[row], -sample_weight[row])
            rows.accumulate_rmatmul(rows.scores, n_scores, &out[0])


def accumulate_rmatmul(
    MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, const double[:, ::1] factors, double[::1] out
):
    """Compute out += Z.T @ factors, where Z is X with a last column of ones.

    `factors` has shape (n_samples, n_scores).
    """
    cdef Py_ssize_t n_scores = factors.shape[1]
    cdef BatchIterator rows = BatchIterator(X, start, stop, n_scores)
    with nogil:
        while rows.load_next():
            rows.accumulate_rmatmul(<double*> &factors[rows.start, 0], n_scores, &out[0])


def accumulate_hessian_product(
    MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, const double[:, ::1] hessian_weights,
    const int32_t[::1] labels, const double[::1] vector, double[::1] out,
):
    """Add the product of the loss's Hessian and `vector` to `out`.

    `hessian_weights` has shape (n_samples, n_scores). If h is one of its rows, the Hessian in that sample's scores is
    diag(h) - outer(h, h) / sum(h).
    """
    cdef Py_ssize_t i, k
    cdef Py_ssize_t n_scores = hessian_weights.shape[1]
    cdef BatchIterator rows = BatchIterator(X, start, stop, n_scores)
    cdef const double* h
    cdef double* score_changes
    cdef double mean_change
    with nogil:
        while rows.load_next():
            rows.compute_scores(&vector[0], n_scores)
            for i in range(rows.batch.n_rows):
                h = &hessian_weights[rows.start + i, 0]
                score_changes = rows.scores + i * n_scores
                # The product is invariant to this shift, which avoids cancellation when the label dominates h.
                subtract_label_score(score_changes, n_scores, labels[rows.start + i])
                mean_change = vector_dot(h, score_changes, n_scores) / (vector_sum(h, n_scores) + 1e-300)
                for k in range(n_scores):
                    score_changes[k] = h[k] * (score_changes[k] - mean_change)
            rows.accumulate_rmatmul(rows.scores, n_scores, &out[0])


def sum_conjugates(
    Py_ssize_t start, Py_ssize_t stop, Loss loss, const double[::1] sample_weight, const int32_t[::1] labels,
    const double[:, ::1] dual_centers, duals,
):
    """Return sum(sample_weight * conjugate(duals)), the loss term of the dual objective.

    `duals` is a float32 or float64 array of shape (n_samples, n_scores). The label's dual variable is not read, but
    taken as 1 minus the others. `dual_centers` is as in `evaluate`.
    """
    cdef double[:, ::1] chunk_duals = np.array(duals[start:stop], dtype=np.float64)
    cdef Py_ssize_t row
    cdef Py_ssize_t n_scores = chunk_duals.shape[1]
    cdef double[::1] buffer = np.empty(n_scores)
    cdef bint has_centers = dual_centers is not None
    cdef double total = 0
    cdef const double* center
    cdef double* q
    with nogil:
        for row in range(start, stop):
            q = &chunk_duals[row - start, 0]
            center = &dual_centers[row, 0] if has_centers else NULL
            restore_label_dual(q, n_scores, labels[row])
            total += sample_weight[row] * compute_multiclass_conjugate(
                loss.params, q, center, n_scores, labels[row], &buffer[0]
            )
    return total
