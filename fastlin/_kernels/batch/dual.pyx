"""Dual coordinate descent for binary problems (Hsieh et al. 2008).

The coefficients are X.T @ (signed_sample_weight * duals); losses.pyx defines `signed_sample_weight`. An `order` array
lists the rows of the active set. Shrinking removes a row by replacing its index with the bitwise complement, which is
negative.
"""

import numpy as np

from cython cimport floating
from libc.math cimport copysign, fabs, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t

from fastlin._kernels.batch.losses cimport DualStep, Loss, LossParams, clip_dual, compute_conjugates, compute_dual_step
from fastlin._kernels.matrix.row_ops cimport prefetch_row, row_axpy, row_axpy_and_prefetch, row_dot
from fastlin._kernels.matrix.simd_dispatch cimport MAX_BATCH_SIZE, prefetch, vector_dot
from fastlin._kernels.matrix.storage cimport MatrixLayout, MatrixStorage, Span, get_row_span
from fastlin._kernels.online.random cimport random_below, random_uint32


cdef struct RowState:  # all that a step needs except the row's entries, in half a cache line
    double dual
    double signed_weight
    int64_t start
    int32_t nnz
    float norm  # not squared, which could overflow float32


cdef enum:
    MAX_GROUP_SIZE = 8  # the upper bound of run_epoch's `group_size`
    N_OVERLAP_PAIRS = 256  # the number of row pairs that estimate_row_overlap samples


cdef inline Span get_span(const RowState* row) noexcept nogil:
    return Span(row.start, row.nnz)


cdef inline Py_ssize_t decode_row_index(Py_ssize_t index) noexcept nogil:
    """Return the row of an element of `order`, whether or not it has been shrunk."""
    return max(index, ~index)


cdef class DualCDKernel:
    """The dual variables of one problem, which start at 0, and the kernels that update them.

    `signed_sample_weight` and `squared_norms` have shape (n_samples,). So does the attribute `duals`, which is a
    writable strided view of the kernel's state.
    """

    cdef MatrixStorage X
    cdef LossParams loss
    cdef RowState* states  # `duals` keeps this memory alive
    cdef Py_ssize_t prefetch_distance  # in rows
    cdef readonly object duals

    def __init__(
        self, MatrixStorage X, Loss loss, const double[::1] signed_sample_weight, const double[::1] squared_norms
    ):
        cdef Py_ssize_t row
        cdef Span span
        cdef Py_ssize_t stride = sizeof(RowState) // sizeof(double)
        memory = np.empty(stride * (X.n_rows + 1))
        cdef double[::1] memory_view = memory
        # Align the states to their size, so that none straddles two cache lines.
        cdef Py_ssize_t padding = (-<size_t> &memory_view[0]) % sizeof(RowState) // sizeof(double)
        self.X = X
        self.loss = loss.params
        self.states = <RowState*> &memory_view[padding]
        self.duals = memory[padding:padding + stride * X.n_rows:stride]
        self.prefetch_distance = min(16, 2 + 200 * X.n_rows // (X.nnz + 1))  # about 200 entries ahead
        with nogil:
            for row in range(X.n_rows):
                span = get_row_span(&X.layout, row)
                self.states[row] = RowState(
                    0, signed_sample_weight[row], span.start, span.count, sqrt(squared_norms[row])
                )

    def run_epoch(
        self, int32_t[::1] order, Py_ssize_t start, Py_ssize_t stop, floating[::1] coef, double intercept,
        double bias_norm, double shrinking_threshold, double update_scale, double norm_scale, Py_ssize_t group_size,
        float[::1] squared_gradients,
    ):
        """Take one coordinate step for each row in order[start:stop], updating `coef` in place.

        Parameters
        ----------
        coef : array of at least n_features elements
            float32 requires a sparse X.
        intercept : float
            The intercept at the start of the call.
        bias_norm : float
            The intercept is updated like the coefficient of a constant feature with this squared value.
        shrinking_threshold : float
            A row whose dual variable does not move is shrunk if its dual gradient exceeds this in magnitude.
        update_scale, norm_scale : float
            The factors by which parallel epochs scale the updates of `coef` and the squared norms (CoCoA+, Ma et al.
            2015). Both are 1 in a serial epoch.
        group_size : int
            The number of rows, at most 8, whose steps are computed from the same `coef`.
        squared_gradients : array of the shape of `order`
            Receives the squared dual gradient of each row that moved, and 0 for the others.

        Returns
        -------
        gap : float
            The sum of the rows' duality gaps, each taken before its step.
        squared_gradient_sum : float
        n_updated : int
        residual_change : float
            The change of sum(signed_sample_weight * duals).
        """
        cdef MatrixLayout X = self.X.layout
        cdef LossParams loss = self.loss
        cdef RowState* states = self.states
        cdef RowState* row
        cdef Span next_row
        cdef DualStep[MAX_GROUP_SIZE] steps
        cdef double[MAX_GROUP_SIZE] scores
        cdef floating* w = &coef[0]
        cdef double diagonal, change, gap = 0, squared_gradient_sum = 0, total_change = 0
        cdef Py_ssize_t i, position, n_rows, n_updated = 0
        cdef Py_ssize_t prefetch_distance = self.prefetch_distance
        with nogil:
            while start < stop:
                n_rows = min(group_size, MAX_GROUP_SIZE, stop - start)
                for i in range(n_rows):
                    # A row's state must arrive before the row itself can be prefetched.
                    prefetch(states + order[min(start + i + 2 * prefetch_distance + 4, stop - 1)])
                    row = states + order[start + i]
                    scores[i] = row_dot(&X, get_span(row), w) + (intercept + bias_norm * total_change)
                for i in range(n_rows):
                    row = states + order[start + i]
                    diagonal = (<double> row.norm * row.norm + bias_norm) * fabs(row.signed_weight) * norm_scale
                    steps[i] = compute_dual_step(loss, row.dual, scores[i] * copysign(1, row.signed_weight), diagonal)
                for i in range(n_rows):
                    position = start + i
                    row = states + order[position]
                    next_row = get_span(states + order[min(position + prefetch_distance, stop - 1)])
                    gap += fabs(row.signed_weight) * steps[i].gap
                    change = (steps[i].dual - row.dual) * (row.signed_weight * update_scale)
                    if change != 0:
                        row.dual = steps[i].dual
                        row_axpy_and_prefetch(&X, get_span(row), change, w, next_row)
                        total_change += change
                        squared_gradients[position] = steps[i].gradient * steps[i].gradient
                        squared_gradient_sum += squared_gradients[position]
                        n_updated += 1
                    else:
                        prefetch_row(&X, next_row)
                        squared_gradients[position] = 0
                        # XOR with -1 is the complement: this shrinks the row without a branch.
                        order[position] ^= -(fabs(steps[i].gradient) > shrinking_threshold)
                start += n_rows
        return gap, squared_gradient_sum, n_updated, total_change / update_scale

    def extrapolate(
        self, const int32_t[::1] order, double[::1] previous_duals, double momentum, double[::1] primal_from_dual
    ):
        """Add momentum * (duals - previous_duals) to the dual variables of the rows in `order`, within their bounds.

        Shrunk rows do not move.

        Parameters
        ----------
        previous_duals : array of shape (n_samples,)
            Receives the dual variables from before the extrapolation.
        primal_from_dual : array of shape (n_features + 1,)
            X.T @ (signed_sample_weight * duals), followed by sum(signed_sample_weight * duals). The caller has
            extrapolated it in full, and it is corrected here for the rows that are clipped or shrunk.

        Returns
        -------
        previous, current, extrapolated : float
            The weighted sum of these rows' conjugates at each of the three points.
        """
        cdef Py_ssize_t i, index, count, point, start = 0
        cdef RowState* row
        cdef double unclipped_dual, correction
        cdef double[3][MAX_BATCH_SIZE] duals  # previous, current and extrapolated
        cdef double[3] totals = [0, 0, 0]
        cdef double[MAX_BATCH_SIZE] weights, conjugates
        with nogil:
            while start < len(order):
                count = min(MAX_BATCH_SIZE, len(order) - start)
                for i in range(count):
                    index = decode_row_index(order[min(start + i + 16, len(order) - 1)])
                    prefetch(self.states + index)
                    prefetch(&previous_duals[index])

                    index = decode_row_index(order[start + i])
                    row = self.states + index
                    weights[i] = fabs(row.signed_weight)
                    duals[0][i] = previous_duals[index]
                    duals[1][i] = row.dual
                    unclipped_dual = row.dual + momentum * (row.dual - previous_duals[index])
                    previous_duals[index] = row.dual
                    if order[start + i] >= 0:
                        row.dual = clip_dual(unclipped_dual, self.loss.dual_upper_bound)
                    duals[2][i] = row.dual
                    if row.dual != unclipped_dual:
                        correction = (row.dual - unclipped_dual) * row.signed_weight
                        row_axpy(&self.X.layout, get_span(row), correction, &primal_from_dual[0])
                        primal_from_dual[self.X.n_columns] += correction
                for point in range(3):
                    compute_conjugates(self.loss, duals[point], count, conjugates)
                    totals[point] += vector_dot(weights, conjugates, count)
                start += count
        return totals[0], totals[1], totals[2]

    def estimate_row_overlap(self, double[::1] zeros):
        """Return the root mean square cosine similarity of random pairs of rows.

        `zeros` is a buffer of at least n_features zeros, which are restored.
        """
        cdef RowState* first
        cdef RowState* second
        cdef double product, total = 0
        cdef Py_ssize_t pair
        for pair in range(N_OVERLAP_PAIRS):
            first = self.states + random_uint32(2 * pair) % self.X.n_rows
            second = self.states + random_uint32(2 * pair + 1) % self.X.n_rows
            row_axpy(&self.X.layout, get_span(first), 1, &zeros[0])
            product = row_dot(&self.X.layout, get_span(second), &zeros[0])
            row_axpy(&self.X.layout, get_span(first), -1, &zeros[0])
            total += (product / (1e-300 + <double> first.norm * second.norm)) ** 2
        return sqrt(total / <double> N_OVERLAP_PAIRS)

    def update_active_set(self, const double[::1] margins, double shrinking_threshold, int32_t[::1] order):
        """Write the rows that `run_epoch` would not shrink at these margins to the front of `order`.

        Both arrays have shape (n_samples,). Return the number of those rows.
        """
        cdef Py_ssize_t row, count = 0
        cdef DualStep step
        with nogil:
            for row in range(len(margins)):
                step = compute_dual_step(self.loss, self.states[row].dual, margins[row], 1)
                order[count] = row  # branchless: an inactive row is overwritten by the next one
                count += (step.dual != self.states[row].dual) | (fabs(step.gradient) <= shrinking_threshold)
        return count


def shuffle(int32_t[::1] order, Py_ssize_t stop, uint64_t seed):
    """Move the rows of order[:stop] that are not shrunk to the front, in random order. Return their count."""
    cdef Py_ssize_t k, count = 0
    cdef uint64_t target
    cdef int32_t row
    with nogil:
        for k in range(stop):  # the inside-out Fisher-Yates shuffle
            row = order[k]
            if row >= 0:
                target = random_below((seed << 32) + k, count + 1)
                order[count] = order[target]
                order[target] = row
                count += 1
    return count


def merge_replicas(Py_ssize_t start, Py_ssize_t stop, double[::1] coef, floating[:, ::1] replicas, double update_scale):
    """Add two threads' updates to coef[start:stop], and copy the result to their replicas.

    Each of the two rows of `replicas` is a copy of `coef` that `run_epoch` has updated with this `update_scale`.
    """
    cdef Py_ssize_t j
    cdef double inverse_scale = 1 / update_scale
    cdef double* w = &coef[0]
    cdef floating* first = &replicas[0, 0]
    cdef floating* second = &replicas[1, 0]
    with nogil:
        for j in range(start, stop):
            w[j] += ((first[j] - <floating> w[j]) + (second[j] - <floating> w[j])) * inverse_scale
            first[j] = second[j] = <floating> w[j]
