"""The training loop of every online update rule, and conversion between stored weights and coefficients."""

import weakref

import numpy as np

from cpython.dict cimport PyDict_GetItem
from cpython.object cimport PyObject
from libc.math cimport INFINITY, exp2, fabs, frexp, log
from libc.stdint cimport int32_t, int64_t

from fastlin._kernels.matrix.multiclass_products cimport multiclass_dot, prefetch_row_coef
from fastlin._kernels.matrix.prefetch cimport (
    RowPrefetcher, get_row_index, prefetch_dense_row_end, prefetch_next_chunk, prefetch_row_span,
)
from fastlin._kernels.matrix.row_ops cimport (
    MAX_PREFETCHED_DENSE_VALUES, prefetch_row, read_nonzeros, replace_row_columns, row_dot, row_squared_norm, scale_row,
)
from fastlin._kernels.matrix.simd_dispatch cimport (
    FLOAT64_EXPONENT_BIAS, FLOAT64_MANTISSA_BITS, WeightDecoder, double_to_bits, prefetch, simd,
)
from fastlin._kernels.matrix.single_row cimport RowReader, RowWeights, read_number
from fastlin._kernels.matrix.storage cimport (
    MatrixLayout, MatrixStorage, Span, get_column, get_row_span, get_value, get_value_address, is_sparse,
)
from fastlin._kernels.online.model cimport (
    ACTIVATION_STEP_ROW, ADAPTIVE, ADDITIVE, GRADIENT_EMA_ROW, INTERCEPTS_ROW, INTERCEPT_ROOTS_ROW, INTERCEPT_SUMS_ROW,
    IS_ACTIVE_ROW, MULTIPLICATIVE, OnlineModel, ProgressiveCounts, StepCounters, compute_learning_rate,
    encode_adaptive_coef, get_decoder, has_nonlinear_storage,
)
from fastlin._kernels.online.preconditioner cimport (
    UNUSED_COLUMN, DeferredAverage, FeatureStatistics, Preconditioner, add_candidates, center_dense_row,
    center_sparse_row, compute_intercept_scale, count_candidates, dot_centers, finish_window, gather_coef,
    index_features, sample_row, schedule_next_sample, write_dense_centers,
)
from fastlin._kernels.online.row_loss cimport LossResult
from fastlin._kernels.online.update_rules cimport learn_row

cdef struct TrainingRows:  # the arguments of Learner.run; an optional array is NULL if absent
    MatrixLayout X
    Py_ssize_t start, stop
    Py_ssize_t prefetch_distance  # in chunks of sparse rows
    const int32_t* order
    const int32_t* codes
    const double* sample_weight
    const double* squared_norms
    double* deferred_average

cdef enum:
    N_SNAPSHOTS = 64  # of the progressive counts, one for each power of two; part of the model file format
    INITIAL_ROW_CAPACITY = 64  # of the row buffers, in entries
    MIN_PRIOR_STEPS = 1000  # assigned coefficients resist an adaptive rule's penalty as if learnt in this many steps

    # A row is an outlier if log2 of its squared norm exceeds the moving mean by this: its norm is 1e6 times larger.
    OUTLIER_LOG2_RATIO = 40
    FIRST_ROW_OUTLIER_LOG2_RATIO = 130  # the first row is compared with a norm of 1
    LARGE_UPDATE_LOG2_RATIO = 10  # the preconditioned perceptron limits the update of a row with 32 times the norm
    NORM_WINDOW = 64  # the effective number of rows in the moving mean

    # Prefetch distances, in rows. A wide dense row takes longer to process, so it needs a shorter distance.
    METADATA_PREFETCH_DISTANCE = 20  # for a row's class, weight, norm and span
    ROW_PREFETCH_DISTANCE = 12
    WIDE_ROW_PREFETCH_DISTANCE = 2
    MAX_NARROW_COLUMNS = 100
    VALUES_PER_CACHE_LINE = 8  # of float64

STEP_COUNTERS_SIZE = sizeof(StepCounters) // sizeof(double)
PROGRESSIVE_COUNTS_SHAPE = (1 + N_SNAPSHOTS, sizeof(ProgressiveCounts) // sizeof(double))
FEATURE_STATISTICS_SIZE = sizeof(FeatureStatistics) // sizeof(double)
MAX_ONLINE_VALUE = 1e50
MAX_ONLINE_WEIGHT = 1e30
cdef double max_value = MAX_ONLINE_VALUE
cdef double max_sample_weight = MAX_ONLINE_WEIGHT


cdef inline double approximate_log2(double x) noexcept nogil:
    """Read the bits of x as a fixed-point number. The result is exact at powers of two, and linear between them."""
    return <double> <int64_t> double_to_bits(x) / <double> (1LL << FLOAT64_MANTISSA_BITS) - FLOAT64_EXPONENT_BIAS


cdef inline double compute_clip_factor(StepCounters* counters, double squared_norm) noexcept nogil:
    """Update the moving mean of the row norms. Return the factor that scales an outlier row to that mean, or 1.

    No update rule would recover from an unclipped outlier.
    """
    if squared_norm == 0:
        return 1
    cdef double log_norm = approximate_log2(squared_norm)
    cdef double typical_log_norm = max(counters.mean_log_norm, 0)
    cdef double max_excess = OUTLIER_LOG2_RATIO if counters.n_norms else FIRST_ROW_OUTLIER_LOG2_RATIO
    cdef bint is_outlier = log_norm > typical_log_norm + max_excess
    counters.n_norms += 1
    cdef double rate = 1 / counters.n_norms if counters.n_norms < NORM_WINDOW else 1 / <double> NORM_WINDOW
    counters.mean_log_norm += (log_norm - counters.mean_log_norm) * rate
    return exp2((typical_log_norm - log_norm) / 2) if is_outlier else 1


cdef inline double compute_update_factor(const StepCounters* counters, double squared_norm) noexcept nogil:
    """Return the factor that reduces an additive update by a large row to the size of a typical one, or 1.

    Unlike clipping the row, this does not change which rows are mistakes.
    """
    if squared_norm <= 1 << LARGE_UPDATE_LOG2_RATIO:  # a typical norm is taken to be at least 1
        return 1
    cdef double excess = approximate_log2(squared_norm) - max(counters.mean_log_norm, 0)
    return exp2(-excess / 2) if excess > LARGE_UPDATE_LOG2_RATIO else 1


cdef inline void update_progressive_counts(
    ProgressiveCounts* counts, LossResult result, double sample_weight
) noexcept nogil:
    cdef int bit_length
    counts.n_samples += 1
    counts.total_weight += sample_weight
    counts.weighted_loss += sample_weight * result.loss
    counts.weighted_mistakes += sample_weight * result.is_mistake
    counts.n_mistakes += result.is_mistake
    cdef int64_t n_samples = <int64_t> counts.n_samples
    if n_samples & (n_samples - 1) == 0:  # a power of two
        frexp(counts.n_samples, &bit_length)
        counts[min(max(bit_length, 0), N_SNAPSHOTS)] = counts[0]


cdef inline void prefetch_dense_row(const MatrixLayout* X, Span row) noexcept nogil:
    """Prefetch a dense row without the SIMD call of prefetch_row, which takes a tenth of a step on a short row."""
    cdef Py_ssize_t k = 0
    while k < min(row.count, <int64_t> MAX_PREFETCHED_DENSE_VALUES):
        prefetch(get_value_address(X, row.start + k))
        k += VALUES_PER_CACHE_LINE


cdef inline Span prefetch_later_rows(
    const OnlineModel* model, const TrainingRows* rows, const MatrixLayout* X, const RowPrefetcher* prefetcher,
    Py_ssize_t position,
) noexcept nogil:
    """Prefetch the data of the rows after `position`. Return the row that a dense step should prefetch as it runs."""
    cdef Py_ssize_t i = get_row_index(prefetcher, position + METADATA_PREFETCH_DISTANCE)
    cdef bint is_wide = X.n_columns > MAX_NARROW_COLUMNS and not is_sparse(X)
    cdef Py_ssize_t distance = WIDE_ROW_PREFETCH_DISTANCE if is_wide else ROW_PREFETCH_DISTANCE
    cdef Span next_row = Span(0, 0)
    prefetch(rows.codes + i)
    prefetch(rows.squared_norms + i)
    if rows.sample_weight != NULL:
        prefetch(rows.sample_weight + i)
    if rows.deferred_average != NULL:
        prefetch(rows.deferred_average + i)
    if model.n_scores > 1 or not is_sparse(X):  # otherwise the step advances the prefetcher
        prefetch_row_span(X, i)
        next_row = get_row_span(X, get_row_index(prefetcher, position + distance))
        prefetch_dense_row_end(X, next_row)
    if model.n_scores > 1:
        prefetch_row(X, next_row)
        prefetch_row_coef(X, get_row_span(X, get_row_index(prefetcher, position + 1)), model.weights, model.n_scores)
    return next_row


cdef inline Py_ssize_t _learn_rows(
    OnlineModel* model, Preconditioner* preconditioner, const TrainingRows* rows
) noexcept nogil:
    cdef RowPrefetcher prefetcher = RowPrefetcher(
        X=rows.X, order=rows.order, stop=rows.stop, position=rows.start, entry=1, row_end=0
    )
    cdef MatrixLayout X = rows.X
    cdef Span row, next_row
    cdef Py_ssize_t position, i, code, label, _chunk
    cdef double sample_weight, update_weight, squared_norm, clip_factor
    cdef LossResult result
    if is_sparse(&X) and model.n_scores == 1:
        for _chunk in range(rows.prefetch_distance):
            prefetch_next_chunk(&prefetcher)
    for position in range(rows.start, rows.stop):
        X = rows.X  # centring or clipping may have changed it
        next_row = prefetch_later_rows(model, rows, &X, &prefetcher, position)
        i = get_row_index(&prefetcher, position)
        row = get_row_span(&X, i)
        code = rows.codes[i]
        squared_norm = rows.squared_norms[i]
        sample_weight = 1 if rows.sample_weight == NULL else rows.sample_weight[i]
        if model.n_scores > 1 and not model.is_active[code]:
            model.is_active[code] = 1
            model.activation_step[code] = model.counters.n_averaged
        if sample_weight == 0:
            continue

        if model.counters.n_steps >= preconditioner.next_sample_step:
            if model.counters.n_steps >= preconditioner.window_stop:
                return position
            sample_row(preconditioner, &X, row)
            schedule_next_sample(preconditioner, <int64_t> model.counters.n_steps + 1)
        if preconditioner.n_centered:
            if is_sparse(&X):
                row = center_sparse_row(preconditioner, &X, row, model.centered_columns, model.centered_values)
                squared_norm = row_squared_norm(&X, row)
            else:
                prefetch_dense_row(&X, next_row)  # the step cannot, since it sees only the centred row
                row = center_dense_row(preconditioner, &X, row, model.centered_values, &squared_norm)
            next_row = Span(0, 0)

        clip_factor = compute_clip_factor(model.counters, squared_norm)
        model.deferred_average = NULL  # the caller can add only the original row to the average
        if clip_factor != 1:
            row = scale_row(&X, row, clip_factor, model.clipped_values)
            squared_norm = squared_norm * clip_factor * clip_factor
        elif rows.deferred_average != NULL and not preconditioner.n_centered:
            model.deferred_average = rows.deferred_average + i

        update_weight = sample_weight
        if model.config.preconditioned and model.config.family == ADDITIVE:
            update_weight *= compute_update_factor(model.counters, squared_norm)

        label = code - 1 if model.n_scores == 1 else code
        result = learn_row(model, &X, row, label, update_weight, squared_norm, &prefetcher, next_row)
        update_progressive_counts(model.progressive_counts, result, sample_weight)
    return rows.stop


cdef Py_ssize_t learn_rows(OnlineModel model, Preconditioner* preconditioner, TrainingRows rows) noexcept nogil:
    """Take one step for each row up to the end of the preconditioner's window. Return the next row's position.

    The structs are passed by value, so that their fields can stay in registers.
    """
    # The branches are identical on purpose: in the first, the compiler removes the loops over scores.
    if model.n_scores == 1:
        return _learn_rows(&model, preconditioner, &rows)
    else:
        return _learn_rows(&model, preconditioner, &rows)


cdef class Learner(RowWeights):
    """Applies the update rule `config`, an UpdateConfig, to the arrays of `state`, an OnlineState.

    It keeps references to the arrays and updates them in place. It does not validate their shapes. It replaces
    `state.feature_statistics` when that needs more rows.
    """

    cdef OnlineModel model
    cdef list arrays  # own the memory that `model` points to
    cdef Preconditioner preconditioner
    cdef object state_reference  # weak, since the state owns this object
    cdef Py_ssize_t row_capacity  # the length of the model's row buffers

    # For learn_one.
    cdef RowReader reader
    cdef Py_ssize_t n_input_features
    cdef dict feature_indices, label_codes
    cdef double[::1] class_weights

    # For add_scores.
    cdef double[::1] row_coef
    cdef int64_t[::1] consecutive_columns

    def __init__(self, config, state):
        cdef OnlineModel* model = &self.model
        self.arrays = []
        model.config = config._asdict()
        model.log_promotion = log(model.config.promotion)
        model.n_features, model.n_scores = state.weight_storage.shape
        model.counters = <StepCounters*> self.borrow(state.step_counters)
        model.progressive_counts = <ProgressiveCounts*> self.borrow(state.progressive_counts)
        model.weights = self.borrow(state.weight_storage)
        model.average_sums = self.borrow(state.average_sums)
        model.last_update = self.borrow(state.last_update)

        cdef Py_ssize_t n_scores = model.n_scores
        cdef double* score_state = self.borrow(state.score_state)
        model.intercepts = score_state + INTERCEPTS_ROW * n_scores
        model.intercept_sums = score_state + INTERCEPT_SUMS_ROW * n_scores
        model.intercept_roots = score_state + INTERCEPT_ROOTS_ROW * n_scores
        model.gradient_ema = score_state + GRADIENT_EMA_ROW * n_scores
        model.activation_step = score_state + ACTIVATION_STEP_ROW * n_scores
        model.is_active = score_state + IS_ACTIVE_ROW * n_scores

        model.scores = self.borrow(np.zeros(6 * n_scores))
        model.sensitivities = model.scores + n_scores
        model.signs = model.scores + 2 * n_scores
        model.margins = model.scores + 3 * n_scores
        model.gradients = model.scores + 4 * n_scores
        model.steps = model.scores + 5 * n_scores

        self.state_reference = weakref.ref(state)
        self.preconditioner.window_stop = INFINITY
        self.preconditioner.next_sample_step = INFINITY
        if model.config.preconditioned:
            schedule_next_sample(&self.preconditioner, <int64_t> model.counters.n_steps)
        if state.feature_statistics is not None:
            self.set_feature_statistics(state.feature_statistics)
        model.intercept_scale = compute_intercept_scale(&self.preconditioner)
        self.reserve_row_buffers(INITIAL_ROW_CAPACITY)

        self.reader = RowReader()
        self.label_codes = {}
        self.row_coef = np.empty(n_scores)
        self.consecutive_columns = np.zeros(1, np.int64)

    cdef int reserve_row_buffers(self, Py_ssize_t nnz) except -1:
        """Grow the row buffers to at least `nnz` elements. Old ones are not freed: another thread may be using them."""
        cdef OnlineModel* model = &self.model
        cdef Py_ssize_t capacity
        if nnz > self.row_capacity:
            capacity = max(nnz, 2 * self.row_capacity)
            model.values = self.borrow(np.zeros(7 * capacity))
            model.gathered_weights = model.values + capacity
            model.row_buffer = model.values + 2 * capacity
            model.clipped_values = model.values + 3 * capacity
            model.centered_values = model.values + 4 * capacity
            model.columns = <int64_t*> (model.values + 5 * capacity)
            model.centered_columns = <int64_t*> (model.values + 6 * capacity)
            self.row_capacity = capacity
        return 0

    cdef double* borrow(self, array) except? NULL:
        """Keep a reference to a C-contiguous float64 array and return its data pointer, or NULL for None."""
        if array is None:
            return NULL
        cdef double[::1] flat = array.reshape(-1)
        self.arrays.append(array)
        return &flat[0]

    cdef int set_feature_statistics(self, feature_statistics) except -1:
        """Point the preconditioner at an array of shape (capacity, FEATURE_STATISTICS_SIZE), and index it."""
        cdef Preconditioner* preconditioner = &self.preconditioner
        cdef Py_ssize_t capacity = len(feature_statistics)
        cdef Py_ssize_t coef_size = capacity * self.model.n_scores
        cdef Py_ssize_t n_slots = 1
        while n_slots < 4 * capacity:  # most lookups miss, and a low load factor keeps those short
            n_slots *= 2
        cdef double* buffer = self.borrow(np.zeros(coef_size + capacity + n_slots // 2))
        preconditioner.features = <FeatureStatistics*> self.borrow(feature_statistics)
        preconditioner.capacity = capacity
        preconditioner.coef_buffer = buffer
        preconditioner.positions = <int64_t*> (buffer + coef_size)
        preconditioner.slots = <int32_t*> (buffer + coef_size + capacity)
        preconditioner.slot_mask = n_slots - 1
        index_features(preconditioner)
        return 0

    cdef inline int prepare_for_rows(self, const MatrixLayout* X, Py_ssize_t max_row_nnz) except -1:
        """Allocate what the steps on the rows of X need until the end of the preconditioner's window."""
        cdef Preconditioner* preconditioner = &self.preconditioner
        self.reserve_row_buffers(max_row_nnz + preconditioner.n_centered)
        if preconditioner.n_centered and preconditioner.dense_centers == NULL and not is_sparse(X):
            preconditioner.dense_centers = self.borrow(np.zeros(self.model.n_features))
            write_dense_centers(preconditioner)
        return 0

    cdef int start_window(self, const MatrixLayout* X, Span row, DeferredAverage deferred) except -1:
        """Evaluate the preconditioner's window, and start the next one with `row`, which must be learnt next."""
        cdef OnlineModel* model = &self.model
        cdef Preconditioner* preconditioner = &self.preconditioner
        if preconditioner.n_features and model.counters.n_steps > 0:  # a reset step count ends no window
            finish_window(model, preconditioner, deferred)
            model.intercept_scale = compute_intercept_scale(preconditioner)

        cdef Py_ssize_t n_kept = preconditioner.n_features
        cdef Py_ssize_t capacity = max(n_kept + count_candidates(X, row), 1)
        if min(capacity, model.n_features) > preconditioner.capacity:
            state = self.state_reference()
            capacity = min(capacity + capacity // 2, model.n_features)
            feature_statistics = np.empty((capacity, FEATURE_STATISTICS_SIZE))
            feature_statistics.fill(UNUSED_COLUMN)
            if n_kept:
                feature_statistics[:n_kept] = state.feature_statistics[:n_kept]
            self.set_feature_statistics(feature_statistics)
            state.feature_statistics = feature_statistics
        add_candidates(preconditioner, X, row, model.counters.n_steps == 0)
        preconditioner.window_stop = INFINITY  # until the row has been sampled
        return 0

    def run(
        self, MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, const int32_t[::1] order, const int32_t[::1] codes,
        const double[::1] sample_weight, const double[::1] squared_norms, double[::1] deferred_average,
    ):
        """Take one step for each row in order[start:stop], or in start:stop if `order` is None.

        Parameters
        ----------
        codes : array of shape (n_samples,)
            Each row's class index. With one score, 1 is the positive class.
        sample_weight : array of shape (n_samples,), or None
        squared_norms : array of shape (n_samples,)
        deferred_average : array of shape (n_samples,), or None
            For an averaged ADDITIVE rule with one score. The steps add to it in place of `average_sums`, and the caller
            must then add X.T @ deferred_average to `average_sums`.
        """
        if start >= stop:  # the prefetcher needs at least one row
            return
        cdef Py_ssize_t row_index
        cdef DeferredAverage deferred = DeferredAverage(X=&X.layout, factors=NULL, n_rows=0)
        cdef TrainingRows rows = TrainingRows(
            X=X.layout,
            start=start,
            stop=stop,
            prefetch_distance=min(12 + X.nnz // (3 * X.n_rows), 128),
            order=NULL,
            codes=&codes[0],
            sample_weight=NULL,
            squared_norms=&squared_norms[0],
            deferred_average=NULL,
        )
        if order is not None:
            rows.order = &order[0]
        if sample_weight is not None:
            rows.sample_weight = &sample_weight[0]
        if deferred_average is not None:
            rows.deferred_average = &deferred_average[0]
            deferred = DeferredAverage(X=&X.layout, factors=rows.deferred_average, n_rows=X.n_rows)
        while True:
            self.prepare_for_rows(&X.layout, X.max_row_nnz)
            with nogil:
                rows.start = learn_rows(self.model, &self.preconditioner, rows)
            if rows.start == stop:
                return
            row_index = rows.start if order is None else order[rows.start]
            self.start_window(&X.layout, get_row_span(&X.layout, row_index), deferred)

    def configure_row_input(self, Py_ssize_t n_features, dict feature_indices, dict label_codes, class_weights):
        """Describe the input of `learn_one`.

        `feature_indices` maps feature names to columns, or is None. `label_codes` maps labels to class indices, and
        `class_weights` is a float64 array with an element for each class index.
        """
        self.n_input_features = n_features
        self.feature_indices = feature_indices
        self.label_codes = label_codes
        self.class_weights = class_weights

    def learn_one(self, x, label, sample_weight):
        """Take one step on a sample in a form that RowReader supports.

        Return False, with the model unchanged, if the input does not match `configure_row_input` or is invalid.
        """
        cdef PyObject* code_object = PyDict_GetItem(self.label_codes, label)
        cdef double weight
        if code_object == NULL or not read_number(sample_weight, &weight) or not 0 <= weight <= max_sample_weight:
            return False
        cdef Py_ssize_t k
        cdef int32_t code = <object> code_object
        cdef RowReader reader = self.reader
        if not reader.read(x, self.n_input_features, self.feature_indices):
            return False
        cdef double squared_norm = row_squared_norm(&reader.X, reader.row)
        if self.model.config.family == MULTIPLICATIVE and not self.model.config.balanced:
            for k in range(reader.row.count):
                if get_value(&reader.X, k) < 0:
                    return False
        if not squared_norm < max_value:  # only then can a value be too large or NaN
            for k in range(reader.row.count):
                if not fabs(get_value(&reader.X, k)) <= max_value:
                    return False
        weight *= self.class_weights[code]
        if weight > 0 and self.model.counters.n_steps >= self.preconditioner.window_stop:
            self.start_window(&reader.X, reader.row, DeferredAverage(X=NULL, factors=NULL, n_rows=0))
        self.prepare_for_rows(&reader.X, reader.row.count)
        cdef TrainingRows rows = TrainingRows(
            X=reader.X,
            start=0,
            stop=1,
            prefetch_distance=0,
            order=NULL,
            codes=&code,
            sample_weight=&weight,
            squared_norms=&squared_norm,
            deferred_average=NULL,
        )
        learn_rows(self.model, &self.preconditioner, rows)
        return True

    cdef void write_coef(
        self, Py_ssize_t start, Py_ssize_t stop, bint averaged, const WeightDecoder* decoder, double* out
    ) noexcept:
        """Write the coefficients of features start:stop to `out`, of shape (stop - start, n_scores)."""
        cdef OnlineModel* model = &self.model
        cdef Py_ssize_t k
        cdef Py_ssize_t count = (stop - start) * model.n_scores
        cdef const double* weights = model.weights + start * model.n_scores
        cdef double weight_scale = model.counters.weight_scale
        if averaged and model.counters.n_averaged > 0:
            self.write_averaged_coef(start, stop, decoder, out)
        elif has_nonlinear_storage(model):
            simd.decode_weights(decoder, weights, count, out)
        else:
            for k in range(count):
                out[k] = weight_scale * weights[k]

    cdef inline void write_averaged_coef(
        self, Py_ssize_t start, Py_ssize_t stop, const WeightDecoder* decoder, double* out
    ) noexcept:
        cdef OnlineModel* model = &self.model
        cdef Py_ssize_t j, k, index
        cdef Py_ssize_t n_scores = model.n_scores
        cdef double n_averaged = model.counters.n_averaged
        cdef double weight_scale = model.counters.weight_scale
        cdef double scale_sum = model.counters.scale_sum
        cdef double current, total, n_active_steps
        cdef double initial_coef = 1 if model.config.family == MULTIPLICATIVE and not model.config.balanced else 0
        cdef bint is_encoded = has_nonlinear_storage(model)
        if n_scores == 1 and not is_encoded:
            for j in range(start, stop):
                out[j - start] = (scale_sum * model.weights[j] - model.average_sums[j]) / n_averaged
            return
        for j in range(start, stop):
            if is_encoded:
                simd.decode_weights(decoder, model.weights + j * n_scores, n_scores, model.scores)
            for k in range(n_scores):
                index = j * n_scores + k
                if is_encoded:
                    current = model.scores[k]
                    total = model.average_sums[index] + current * (n_averaged - model.last_update[j])
                else:
                    current = weight_scale * model.weights[index]
                    total = scale_sum * model.weights[index] - model.average_sums[index]
                # Exclude the steps before the class became active, during which it had its initial coefficients.
                total -= initial_coef * model.activation_step[k]
                n_active_steps = n_averaged - model.activation_step[k]
                out[index - start * n_scores] = total / n_active_steps if n_active_steps > 0 else current

    cdef void write_intercepts(self, bint averaged, double* out) noexcept:
        cdef OnlineModel* model = &self.model
        cdef Py_ssize_t k
        cdef double n_active_steps, intercept
        for k in range(model.n_scores):
            n_active_steps = model.counters.n_averaged - model.activation_step[k] if averaged else 0
            intercept = model.intercept_sums[k] / n_active_steps if n_active_steps > 0 else model.intercepts[k]
            out[k] = intercept - model.config.theta
        if self.preconditioner.n_centered:
            self.subtract_center_scores(averaged, out)

    cdef void subtract_center_scores(self, bint averaged, double* intercepts) noexcept:
        """Convert the intercepts for centred features to those for the original features."""
        cdef OnlineModel* model = &self.model
        cdef Preconditioner* preconditioner = &self.preconditioner
        cdef Py_ssize_t k
        cdef double n_active_steps
        cdef bint summed
        cdef int buffered = -1  # the value of `summed` with which coef_buffer was filled
        for k in range(model.n_scores):
            n_active_steps = model.counters.n_averaged - model.activation_step[k] if averaged else 0
            summed = n_active_steps > 0
            if summed != buffered:
                gather_coef(
                    model, preconditioner.features, preconditioner.n_centered, summed, preconditioner.coef_buffer
                )
                buffered = summed
            intercepts[k] -= dot_centers(preconditioner, model.n_scores, k) / (n_active_steps if summed else 1)

    cdef int add_scores(self, const MatrixLayout* X, Span row, double* out) except -1:
        cdef OnlineModel* model = &self.model
        cdef WeightDecoder decoder = get_decoder(model, compute_learning_rate(model))
        cdef MatrixLayout layout = X[0]
        cdef Py_ssize_t k, column, capacity
        cdef bint averaged = model.config.average_from > 0
        if len(self.consecutive_columns) < row.count:
            capacity = 2 * row.count
            # One statement: NumPy may release the GIL, and other threads must see buffers of matching sizes.
            self.row_coef, self.consecutive_columns = (
                np.empty(capacity * model.n_scores), np.arange(capacity, dtype=np.int64)
            )
        cdef double* coef = &self.row_coef[0]
        if is_sparse(X):
            for k in range(row.count):
                prefetch(model.weights + get_column(X, row.start + k) * model.n_scores)
            for k in range(row.count):
                column = get_column(X, row.start + k)
                self.write_coef(column, column + 1, averaged, &decoder, coef + k * model.n_scores)
            # The row stays sparse, so that its scores are bit-identical to those computed from `coef_`.
            row = replace_row_columns(&layout, row, &self.consecutive_columns[0])
        else:
            self.write_coef(0, row.count, averaged, &decoder, coef)
        if model.n_scores == 1:
            out[0] += row_dot(&layout, row, coef)
        else:
            multiclass_dot(&layout, row, coef, model.n_scores, out)
        return 0

    cdef void read_intercepts(self, double* out) noexcept:
        self.write_intercepts(self.model.config.average_from > 0, out)

    def compute_coef(self, bint averaged, double[:, ::1] out, MatrixStorage X=None):
        """Write the current or the averaged coefficients to `out`, of shape (n_features, n_scores).

        If X is not None, only the features that are nonzero in X are written.
        """
        cdef Py_ssize_t row, k, nnz
        cdef int64_t[::1] columns
        cdef double[::1] values
        cdef WeightDecoder decoder = get_decoder(&self.model, compute_learning_rate(&self.model))
        if X is None:
            self.write_coef(0, len(out), averaged, &decoder, &out[0, 0])
            return
        columns = np.empty(X.max_row_nnz + 1, np.int64)
        values = np.empty(X.max_row_nnz + 1)
        for row in range(X.n_rows):
            nnz = read_nonzeros(&X.layout, get_row_span(&X.layout, row), &columns[0], &values[0])
            for k in range(nnz):
                self.write_coef(columns[k], columns[k] + 1, averaged, &decoder, &out[columns[k], 0])

    def compute_intercepts(self, bint averaged):
        """Return the current or the averaged intercepts, of shape (n_scores,)."""
        result = np.empty(self.model.n_scores)
        cdef double[::1] intercepts = result
        self.write_intercepts(averaged, &intercepts[0])
        return result

    def set_coef(self, const double[:, ::1] coef, const double[::1] intercepts):
        """Set the current coefficients, of shape (n_features, n_scores), and intercepts. Learning rates are unchanged.

        Unless the rule is ADAPTIVE or has an L1 penalty, the caller must then call `restart_average`.
        """
        cdef OnlineModel* model = &self.model
        cdef StepCounters* counters = model.counters
        cdef Py_ssize_t k, index
        cdef const double* flat_coef = &coef[0, 0]
        cdef FeatureStatistics* features = self.preconditioner.features
        counters.weight_scale = 1
        counters.l1_threshold = 0
        counters.prior_steps = max(counters.prior_steps, MIN_PRIOR_STEPS - counters.n_steps)
        cdef WeightDecoder decoder = get_decoder(model, compute_learning_rate(model))
        for k in range(len(coef) * model.n_scores):
            if model.config.family == ADAPTIVE:
                encode_adaptive_coef(&decoder, flat_coef[k], model.weights + k)
            else:
                model.weights[k] = flat_coef[k]
        for k in range(model.n_scores):
            model.intercepts[k] = intercepts[k] + model.config.theta
            for index in range(self.preconditioner.n_centered):
                model.intercepts[k] += features[index].center * coef[<Py_ssize_t> features[index].column, k]

    def restart_average(self):
        """Discard the steps that have been averaged so far."""
        cdef OnlineModel* model = &self.model
        cdef Py_ssize_t k
        model.counters.n_averaged = 0
        model.counters.scale_sum = 0
        if model.average_sums != NULL:
            for k in range(model.n_features * model.n_scores):
                model.average_sums[k] = 0
        if model.last_update != NULL:
            for k in range(model.n_features):
                model.last_update[k] = 0
        for k in range(model.n_scores):
            model.intercept_sums[k] = 0
            model.activation_step[k] = 0
