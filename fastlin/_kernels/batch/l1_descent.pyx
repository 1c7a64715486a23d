"""Coordinate descent on a quadratic model plus an L1 penalty, the inner solver of proximal Newton.

`run_gram_epochs` uses an explicit Hessian. `ColumnQuadraticKernel` uses columns of X, as newGLMNET does (Yuan et al.
2012).
"""

import numpy as np

from libc.math cimport copysign, fabs
from libc.stdint cimport int32_t, int64_t

from fastlin._kernels.batch.losses cimport clip
from fastlin._kernels.matrix.row_ops cimport EntryBuffer, read_entries, read_masked_entries
from fastlin._kernels.matrix.simd_dispatch cimport (
    FLOAT64_EXPONENT_BIAS, FLOAT64_EXPONENT_MASK, FLOAT64_MANTISSA_BITS, MAX_BATCH_SIZE, DenseRows, double_to_bits,
    prefetch, simd,
)
from fastlin._kernels.matrix.storage cimport MatrixLayout, MatrixStorage, Span, get_row_span


cdef inline double minimize_coordinate(
    double coef, double gradient, double curvature, double l1_strength
) noexcept nogil:
    """Return the w that minimises gradient * (w - coef) + curvature * (w - coef)^2 / 2 + l1_strength * |w|."""
    cdef double target = coef * curvature - gradient
    return copysign(fabs(target) - l1_strength, target) / curvature if fabs(target) > l1_strength else 0


def run_gram_epochs(
    const double[:, ::1] hessian, double[::1] gradient, double[::1] coef, const double[::1] l1_strengths, int n_epochs
):
    """Run cyclic coordinate descent, updating `coef` and the quadratic model's `gradient` in place.

    `hessian` has shape (n_coefs, n_coefs), and the other arrays (n_coefs,). Return approximately the decrease of the
    objective in the last epoch.
    """
    cdef Py_ssize_t j, _epoch
    cdef double change, decrease = 0
    cdef const char* hessian_row
    with nogil:
        for _epoch in range(n_epochs):
            decrease = 0
            for j in range(len(coef)):
                change = minimize_coordinate(coef[j], gradient[j], hessian[j, j], l1_strengths[j]) - coef[j]
                if change != 0:
                    coef[j] += change
                    decrease += 0.5 * hessian[j, j] * change * change
                    hessian_row = <const char*> &hessian[j, 0]
                    simd.axpy_rows(DenseRows(&hessian_row, 1, len(coef), 0), &change, &gradient[0])
    return decrease


cdef inline int64_t get_binary_exponent(double value) noexcept nogil:
    """Return floor(log2(|value|)) for a normal number, and 0 for 0."""
    cdef int64_t biased_exponent = double_to_bits(value) >> FLOAT64_MANTISSA_BITS & FLOAT64_EXPONENT_MASK
    return (biased_exponent - FLOAT64_EXPONENT_BIAS) * (value != 0)  # branchless


def count_entries(MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, int64_t[::1] out):
    """Add each column's number of nonzeros and the sum of their binary exponents to `out`, over rows start:stop.

    `out` is the flattened array of shape (n_features, 2).
    """
    cdef EntryBuffer entries
    cdef Span span
    cdef Py_ssize_t row, k, count
    cdef int64_t offset
    with nogil:
        for row in range(start, stop):
            span = get_row_span(&X.layout, row)
            offset = 0
            while offset < span.count:
                count = read_entries(&X.layout, span, offset, &entries)
                for k in range(count):
                    out[2 * entries.columns[k]] += entries.values[k] != 0
                    out[2 * entries.columns[k] + 1] += get_binary_exponent(entries.values[k])
                offset += count


cdef struct Column:
    int32_t* rows  # NULL for a dense column
    float* values  # NULL if all are 1
    int64_t count
    double center  # has been subtracted from the values; 0 for a sparse column


cdef class ColumnStore:
    """A float32 column-major cache of selected columns of X. Column n_features is the intercept's column of ones."""

    cdef MatrixStorage X
    cdef Column* columns  # in order of insertion, after the intercept's
    cdef int32_t[::1] slots  # each feature's index in `columns`
    cdef Py_ssize_t n_stored
    cdef list buffers  # own the memory that the pointers refer to

    def __init__(self, MatrixStorage X):
        # np.zeros allocates lazily, so only the pages of the columns in use are touched.
        cdef double[:, ::1] column_memory = np.zeros((X.n_columns + 1, sizeof(Column) // sizeof(double)))
        cdef float[::1] ones = np.ones(X.n_rows, np.float32)
        self.X = X
        self.buffers = [column_memory, ones]
        self.slots = np.zeros(X.n_columns + 1, np.int32)
        self.columns = <Column*> &column_memory[0, 0]
        self.columns[0] = Column(NULL, &ones[0], X.n_rows, 0)
        self.n_stored = 1

    def reserve(self, const int64_t[::1] features, const int64_t[::1] counts, const double[::1] centers):
        """Allocate the columns of new `features`, which `gather` then fills in.

        counts[i] is the number of nonzeros of features[i]. If it is n_samples, the column is stored densely, with
        centers[i] subtracted.
        """
        cdef Py_ssize_t i, n_indices = 0, n_values = 0
        cdef Py_ssize_t n_rows = self.X.n_rows
        cdef bint has_values = self.X.layout.values != NULL
        for i in range(len(features)):
            if counts[i] < n_rows:
                n_indices += counts[i]
            if counts[i] == n_rows or has_values:
                n_values += counts[i]
        cdef int32_t[::1] indices = np.empty(n_indices + 1, np.int32)
        cdef float[::1] values = np.empty(n_values + 1, np.float32)
        self.buffers += [indices, values]

        cdef Py_ssize_t index_offset = 0, value_offset = 0
        for i in range(len(features)):
            self.slots[features[i]] = self.n_stored
            if counts[i] == n_rows:
                self.columns[self.n_stored] = Column(NULL, &values[value_offset], n_rows, centers[i])
                values[value_offset:value_offset + n_rows] = -centers[i]
                value_offset += n_rows
            else:
                self.columns[self.n_stored] = Column(&indices[index_offset], NULL, 0, 0)
                index_offset += counts[i]
                if has_values:
                    self.columns[self.n_stored].values = &values[value_offset]
                    value_offset += counts[i]
            self.n_stored += 1

    def gather(self, Py_ssize_t start, Py_ssize_t stop, const unsigned char[::1] feature_mask):
        """Copy rows start:stop of the columns just reserved. Calls must cover the rows in increasing order.

        `feature_mask`, of shape (n_features,), is 1 for those columns and 0 for the others.
        """
        cdef MatrixLayout X = self.X.layout
        cdef EntryBuffer entries
        cdef Span span
        cdef Column* column
        cdef Py_ssize_t row, k
        cdef int64_t offset
        with nogil:
            for row in range(start, stop):
                span = get_row_span(&X, row)
                offset = 0
                while offset < span.count:
                    for k in range(read_masked_entries(&X, span, offset, &feature_mask[0], &entries)):
                        column = self.columns + self.slots[entries.columns[k]]
                        if column.rows == NULL:
                            column.values[row] = entries.values[k] - column.center
                        elif entries.values[k] != 0:
                            column.rows[column.count] = row
                            if column.values != NULL:
                                column.values[column.count] = entries.values[k]
                            column.count += 1
                    offset += MAX_BATCH_SIZE


cdef struct ScoreState:  # of one row and one class
    float hessian_weight
    float score_change

cdef struct SharedState:  # of one row of a multiclass problem
    float inverse_total_weight  # 1 / the sum of its Hessian weights
    float mean_change  # the mean of its score changes, weighted by those


# `char` selects the specialisation for a column whose `rows` or `values` is NULL.
ctypedef fused rows_t:
    int32_t
    char

ctypedef fused values_t:
    float
    char


cdef inline int64_t _get_row(const rows_t* rows, int64_t k) noexcept nogil:
    if rows_t is char:
        return k
    else:
        return rows[k]


cdef inline float _get_value(const values_t* values, int64_t k) noexcept nogil:
    if values_t is char:
        return 1
    else:
        return values[k]


cdef inline float _get_term(
    const rows_t* rows, const values_t* values, int64_t k, const ScoreState* state
) noexcept nogil:
    return _get_value(values, k) * state[_get_row(rows, k)].hessian_weight * state[_get_row(rows, k)].score_change


cdef inline double _compute_gradient_change(
    const rows_t* rows, const values_t* values, int64_t count, const ScoreState* state, const SharedState* shared
) noexcept nogil:
    cdef double total = 0
    cdef int64_t row, k = 0
    if shared != NULL:
        for k in range(count):
            row = _get_row(rows, k)
            total += (
                _get_value(values, k) * state[row].hessian_weight * (state[row].score_change - shared[row].mean_change)
            )
        return total
    while k + 4 <= count:
        total += (
            (_get_term(rows, values, k, state) + _get_term(rows, values, k + 1, state))
            + (_get_term(rows, values, k + 2, state) + _get_term(rows, values, k + 3, state))
        )
        k += 4
    while k < count:
        total += _get_term(rows, values, k, state)
        k += 1
    return total


cdef inline void _update_scores(
    const rows_t* rows, const values_t* values, int64_t count, float step, ScoreState* state, SharedState* shared
) noexcept nogil:
    cdef int64_t k, row
    for k in range(count):
        state[_get_row(rows, k)].score_change += step * _get_value(values, k)
    if shared != NULL:
        for k in range(count):
            row = _get_row(rows, k)
            shared[row].mean_change += (
                step * _get_value(values, k) * state[row].hessian_weight * shared[row].inverse_total_weight
            )


cdef inline double compute_gradient_change(
    Column column, const ScoreState* state, const SharedState* shared
) noexcept nogil:
    """Return sum(column * hessian_weight * (score_change - mean_change)). A NULL `shared` has a mean_change of 0."""
    if column.rows == NULL:
        return _compute_gradient_change(<char*> NULL, column.values, column.count, state, shared)
    if column.values == NULL:
        return _compute_gradient_change(column.rows, <char*> NULL, column.count, state, shared)
    return _compute_gradient_change(column.rows, column.values, column.count, state, shared)


cdef inline void update_scores(Column column, float step, ScoreState* state, SharedState* shared) noexcept nogil:
    """Record in the states that the column's coefficient has changed by `step`."""
    if column.rows == NULL:
        _update_scores(<char*> NULL, column.values, column.count, step, state, shared)
    elif column.values == NULL:
        _update_scores(column.rows, <char*> NULL, column.count, step, state, shared)
    else:
        _update_scores(column.rows, column.values, column.count, step, state, shared)


cdef class ColumnQuadraticKernel:
    """The quadratic model of the loss in a working set of n_coefs coefficients.

    Parameters
    ----------
    store : ColumnStore
        Must hold every column in `features`.
    features, class_indices : arrays of shape (n_coefs,)
        The feature and the class of each coefficient.
    state : array of shape (1, n_samples, 2), or (n_classes + 1, n_samples, 2) for a multiclass problem
        state[k, i] holds the Hessian weight of row i and class k, and the change of that score, which the methods
        update. For a multiclass problem, state[-1, i] holds the reciprocal of the row's total Hessian weight, and the
        weighted mean of its score changes.
    """

    cdef ColumnStore store
    cdef const int64_t[::1] features, class_indices
    cdef float[:, :, ::1] state
    cdef SharedState* shared  # NULL for a binary problem

    def __init__(
        self, ColumnStore store, const int64_t[::1] features, const int64_t[::1] class_indices, float[:, :, ::1] state
    ):
        self.store = store
        self.features = features
        self.class_indices = class_indices
        self.state = state
        self.shared = <SharedState*> &state[len(state) - 1, 0, 0] if len(state) > 1 else NULL

    cdef inline Column get_column(self, Py_ssize_t i) noexcept nogil:
        return self.store.columns[self.store.slots[self.features[i]]]

    cdef inline ScoreState* get_class_state(self, Py_ssize_t i) noexcept nogil:
        return <ScoreState*> &self.state[self.class_indices[i], 0, 0]

    def compute_diagonal(self, Py_ssize_t start, Py_ssize_t stop, double[::1] out):
        """Write elements start:stop of the diagonal of the loss's Hessian to `out`, of shape (n_coefs,)."""
        cdef Py_ssize_t i
        cdef int64_t k, row
        cdef Column column
        cdef ScoreState* state
        cdef double total, weight
        with nogil:
            for i in range(start, stop):
                column = self.get_column(i)
                state = self.get_class_state(i)
                total = 0
                for k in range(column.count):
                    row = k if column.rows == NULL else column.rows[k]
                    weight = state[row].hessian_weight
                    if self.shared != NULL:  # the lower bound keeps float32 cancellation from reaching 0
                        weight *= max(1 - weight * self.shared[row].inverse_total_weight, 1e-6)
                    total += weight if column.values == NULL else weight * column.values[k] * column.values[k]
                out[i] = total

    def run_epoch(
        self, const int64_t[::1] order, double[::1] coef, const double[::1] initial_coef,
        const double[::1] initial_gradient, const double[::1] diagonal, const double[::1] l2_strengths,
        const double[::1] l1_strengths, const double[:, ::1] bounds,
    ):
        """Minimise over each coefficient listed in `order`, in place. Return approximately the objective's decrease.

        `initial_gradient` is the gradient at `initial_coef`, and `diagonal` the Hessian's diagonal, both including the
        L2 penalty. `bounds` has shape (2, n_coefs) and holds the lower and the upper bounds. The other arrays, except
        `order`, have shape (n_coefs,).
        """
        cdef Py_ssize_t position, i
        cdef Column next_column
        cdef double gradient, optimum, change, decrease = 0
        with nogil:
            for position in range(len(order)):
                next_column = self.get_column(order[min(position + 2, len(order) - 1)])
                prefetch(next_column.rows)
                prefetch(next_column.values)
                i = order[position]
                gradient = initial_gradient[i] + l2_strengths[i] * (coef[i] - initial_coef[i])
                gradient += compute_gradient_change(self.get_column(i), self.get_class_state(i), self.shared)
                optimum = minimize_coordinate(coef[i], gradient, diagonal[i], l1_strengths[i])
                change = clip(optimum, bounds[0, i], bounds[1, i]) - coef[i]
                if change != 0:
                    decrease += 0.5 * diagonal[i] * change * change
                    coef[i] += change
                    update_scores(self.get_column(i), change, self.get_class_state(i), self.shared)
        return decrease

    def apply_changes(self, Py_ssize_t start, Py_ssize_t stop, const double[::1] coef_changes):
        """Update the score changes for elements start:stop of `coef_changes`, of shape (n_coefs,)."""
        cdef Py_ssize_t i
        with nogil:
            for i in range(start, stop):
                if coef_changes[i] != 0:
                    update_scores(self.get_column(i), coef_changes[i], self.get_class_state(i), self.shared)

    def extrapolate(self, float[::1] previous_changes, float momentum):
        """Add momentum * (changes - previous_changes) to the changes, which are state[..., 1] flattened.

        `previous_changes` receives their values from before the extrapolation.
        """
        cdef float* changes = &self.state[0, 0, 1]
        cdef Py_ssize_t i
        cdef float change
        with nogil:
            for i in range(len(previous_changes)):
                change = changes[2 * i]
                changes[2 * i] = change + momentum * (change - previous_changes[i])
                previous_changes[i] = change

    def sample_block(
        self, const int64_t[::1] coef_indices, const int32_t[::1] sample_positions, float[:, ::1] block,
        double[::1] gradient_changes,
    ):
        """Copy sampled rows of some coefficients' columns to `block`.

        Parameters
        ----------
        coef_indices : array of shape (n_selected,)
        sample_positions : array of shape (n_samples,)
            Each row's position in the sample, or -1.
        block : array of shape (n_selected, sample_size)
            Must be zero on entry.
        gradient_changes : array of shape (n_selected,)
            Receives the change of the loss's gradient since the initial coefficients, over all rows.
        """
        cdef Py_ssize_t i
        cdef int64_t k
        cdef int32_t position
        cdef Column column
        with nogil:
            for i in range(len(coef_indices)):
                column = self.get_column(coef_indices[i])
                gradient_changes[i] = compute_gradient_change(
                    column, self.get_class_state(coef_indices[i]), self.shared
                )
                for k in range(column.count):
                    position = sample_positions[k if column.rows == NULL else column.rows[k]]
                    if position >= 0:
                        block[i, position] = 1 if column.values == NULL else column.values[k]

    def compute_quadratic_form(self):
        """Return d @ H @ d, where H is the loss's Hessian and d the change of the coefficients so far."""
        cdef Py_ssize_t k, row
        cdef double change, total = 0
        with nogil:
            for k in range(max(1, len(self.state) - 1)):
                for row in range(self.state.shape[1]):
                    change = self.state[k, row, 1] - (0 if self.shared == NULL else self.shared[row].mean_change)
                    total += self.state[k, row, 0] * change * change
        return total
