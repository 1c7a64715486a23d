# Online preconditioning: centre the features that have a large offset, and undo the effect of an initial outlier.
#
# The steps are divided into windows, which double in length up to a limit. About 32 evenly spaced rows of each window
# are sampled. The schedule depends only on the step count, and the statistics only on nonzero values, so neither the
# batch boundaries nor the storage format affect the result.
#
# A feature whose mean is several times its standard deviation is nonzero in almost every row. So only the features of
# a window's first row are candidates, the state is proportional to the nonzeros of one row, and a centred sparse row
# is hardly longer than the original. The model is score = coef . (x - centers) + intercept.

from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from fastlin._kernels.matrix.row_ops cimport get_row_values, replace_row_columns, row_axpy, scale_row
from fastlin._kernels.matrix.simd_dispatch cimport (
    PACKED_ROOT_SHIFT, WeightDecoder, bits_to_double, double_to_bits, get_packed_root, simd,
)
from fastlin._kernels.matrix.storage cimport (
    MatrixLayout, Span, get_column, get_row_column, get_row_span, get_value, is_sparse,
)
from fastlin._kernels.online.model cimport (
    ADAPTIVE, OnlineModel, compute_learning_rate, encode_adaptive_coef, get_decoder, has_nonlinear_storage,
)
from fastlin._kernels.online.random cimport fibonacci_hash


# Saved models continue training with these values, so changing the rule needs a new field in UpdateConfig.
cdef enum:
    FIRST_WINDOW_LENGTH = 16
    MAX_WINDOW_LENGTH = 65536  # bounds the delay until a new or drifting feature is centred
    SAMPLES_PER_WINDOW = 32  # more would give better centres, and slow down short fits
    MIN_VALUE_COUNT = 6  # a feature with fewer sampled values is not evaluated

    # A feature is centred if |mean| / std > MIN_OFFSET_RATIO + OFFSET_RATIO_MARGIN / count. The margin keeps sampling
    # noise from centring features that do not need it, which would only cost time. Once any feature is centred, that
    # time is spent anyway, and a distance of one standard deviation from the current centre suffices.
    MIN_OFFSET_RATIO = 2
    OFFSET_RATIO_MARGIN = 48
    MIN_TEXT_NNZ = 32  # a row with this many nonzeros in sparse features may be text
    MIN_OUTLIER_RATIO = 30  # of a value's distance from the centre to the root mean square of the others' distances
    MAX_OUTLIER_CHECK_STEP = 1024  # a feature of the first row that is too rare to be evaluated by then is dropped

    # After this many steps, a coefficient that was learnt with an offset ratio below this limit is worth keeping.
    MIN_TRUSTED_STEPS = 64
    MAX_TRUSTED_OFFSET_RATIO = 10

    UNUSED_COLUMN = -1
    N_PARTIAL_SUMS = 4  # of a squared norm

cdef struct FeatureStatistics:  # overlays one row of OnlineState.feature_statistics; the order is part of the format
    double column  # UNUSED_COLUMN in the spare rows at the end
    double center  # 0 unless the feature is centred
    double variance  # around the centre, when that was set
    double needs_outlier_check  # 1 if the coefficient is new, so that an outlier has no margin that would reveal it

    # The nonzero values that were sampled since the last evaluation. The sums omit the minimum and the maximum.
    double count
    double minimum
    double maximum
    double origin  # one of the values, which the sums subtract to avoid cancellation
    double total
    double squares

cdef struct Preconditioner:  # everything except `features` is derived from it and from the step count
    FeatureStatistics* features  # the centred ones come first
    Py_ssize_t capacity, n_features, n_centered
    int32_t* slots  # an open-addressing hash table from a column to its index in `features`; -1 marks an empty slot
    int64_t slot_mask  # the number of slots minus 1
    int64_t* positions  # shape (capacity,); the entry of each centred feature in the last sparse row, or -1
    int64_t last_row_length
    double* dense_centers  # an element for each column; NULL until a dense row is centred
    double* coef_buffer  # shape (capacity, n_scores)
    double window_stop  # the step before which the current window is evaluated
    double next_sample_step  # infinite without preconditioning

cdef struct SampleSummary:  # of a feature's sampled nonzero values, without the minimum and the maximum
    double mean
    double variance
    double offset_ratio  # the distance from the centre to the mean in standard deviations; 0 unless is_dense
    bint is_dense  # the feature is zero in at most one sampled row
    bint has_large_offset

cdef struct Adjustment:  # the result of evaluating a feature's statistics
    double center
    double variance
    bint should_restart  # the feature's step size and coefficient were distorted by an offset or by an outlier
    bint should_keep_coef

cdef struct DeferredAverage:  # average_sums lacks X.T @ factors; see Learner.run
    const MatrixLayout* X
    double* factors
    Py_ssize_t n_rows  # 0 if nothing is deferred


# ---- The sampling schedule ----

cdef inline int64_t get_window_start(int64_t step) noexcept nogil:
    cdef int64_t start = FIRST_WINDOW_LENGTH
    if step < FIRST_WINDOW_LENGTH:
        return 0
    if step >= MAX_WINDOW_LENGTH:
        return step - step % MAX_WINDOW_LENGTH
    while 2 * start <= step:
        start *= 2
    return start


cdef inline int64_t get_window_length(int64_t start) noexcept nogil:
    return min(max(start, <int64_t> FIRST_WINDOW_LENGTH), <int64_t> MAX_WINDOW_LENGTH)


cdef inline int64_t get_sample_stride(int64_t start) noexcept nogil:
    """Return the number of steps between samples. It is odd, so that it does not alias with alternating rows."""
    return (get_window_length(start) // SAMPLES_PER_WINDOW) | 1


cdef inline void schedule_next_sample(Preconditioner* preconditioner, int64_t n_steps) noexcept nogil:
    """Set window_stop and next_sample_step for a model that has completed `n_steps` steps."""
    if n_steps == 0:
        preconditioner.window_stop = 0
        preconditioner.next_sample_step = 0
        return
    cdef int64_t start = get_window_start(n_steps - 1)
    cdef int64_t stop = start + get_window_length(start)
    cdef int64_t stride = get_sample_stride(start)
    preconditioner.window_stop = stop
    preconditioner.next_sample_step = min(start + (n_steps - start + stride - 1) // stride * stride, stop)


# ---- The table of features ----

cdef inline int64_t find_slot(const Preconditioner* preconditioner, int64_t column) noexcept nogil:
    """Return the slot that holds `column`, or the empty slot for it."""
    cdef int64_t slot = <int64_t> (fibonacci_hash(column) >> 32) & preconditioner.slot_mask
    while preconditioner.slots[slot] >= 0 and preconditioner.features[preconditioner.slots[slot]].column != column:
        slot = (slot + 1) & preconditioner.slot_mask
    return slot


cdef inline void index_features(Preconditioner* preconditioner) noexcept nogil:
    """Rebuild n_features, n_centered and the hash table from `features`."""
    cdef Py_ssize_t index
    cdef FeatureStatistics* feature
    for index in range(preconditioner.slot_mask + 1):
        preconditioner.slots[index] = -1
    preconditioner.n_features = 0
    preconditioner.n_centered = 0
    for index in range(preconditioner.capacity):
        feature = preconditioner.features + index
        if feature.column == UNUSED_COLUMN:
            break
        preconditioner.slots[find_slot(preconditioner, <int64_t> feature.column)] = <int32_t> index
        preconditioner.n_features += 1
        preconditioner.n_centered += feature.center != 0


cdef inline void write_dense_centers(Preconditioner* preconditioner) noexcept nogil:
    """Copy the centres of the features in the table to dense_centers, if that is allocated."""
    cdef Py_ssize_t index
    cdef const FeatureStatistics* features = preconditioner.features
    if preconditioner.dense_centers != NULL:
        for index in range(preconditioner.n_features):
            preconditioner.dense_centers[<Py_ssize_t> features[index].column] = features[index].center


cdef inline void clear_sampled_values(FeatureStatistics* feature) noexcept nogil:
    feature.count = 0
    feature.minimum = 0
    feature.maximum = 0
    feature.origin = 0
    feature.total = 0
    feature.squares = 0


cdef inline Py_ssize_t count_candidates(const MatrixLayout* X, Span row) noexcept nogil:
    """Return an upper bound of the number of features that add_candidates adds."""
    cdef Py_ssize_t k, count = 0
    for k in range(row.count):
        count += get_value(X, row.start + k) != 0
    return count


cdef inline void add_candidates(
    Preconditioner* preconditioner, const MatrixLayout* X, Span row, bint is_first_row
) noexcept nogil:
    """Start to sample the features that are nonzero in `row`. The table must have room for them."""
    cdef Py_ssize_t k
    cdef int64_t column, slot
    cdef FeatureStatistics* feature
    for k in range(row.count):
        if get_value(X, row.start + k) == 0:
            continue
        column = get_row_column(X, row, k)
        slot = find_slot(preconditioner, column)
        if preconditioner.slots[slot] < 0:
            feature = preconditioner.features + preconditioner.n_features
            feature.column = column
            feature.center = 0
            feature.variance = 0
            feature.needs_outlier_check = is_first_row
            clear_sampled_values(feature)
            preconditioner.slots[slot] = <int32_t> preconditioner.n_features
            preconditioner.n_features += 1


cdef inline void remove_finished_features(Preconditioner* preconditioner) noexcept nogil:
    """Keep only the features that are centred or need an outlier check, and move the centred ones to the front."""
    cdef FeatureStatistics* features = preconditioner.features
    cdef FeatureStatistics feature
    cdef Py_ssize_t index, n_kept = 0, n_centered = 0
    for index in range(preconditioner.n_features):
        feature = features[index]
        features[index].column = UNUSED_COLUMN
        if feature.center != 0:
            features[n_kept] = features[n_centered]
            features[n_centered] = feature
            n_centered += 1
            n_kept += 1
        elif feature.needs_outlier_check:
            features[n_kept] = feature
            n_kept += 1
    index_features(preconditioner)


# ---- Rows ----

cdef inline void add_sampled_value(FeatureStatistics* feature, double value) noexcept nogil:
    if value == 0:
        return
    cdef double count = feature.count + 1
    cdef double minimum = feature.minimum
    cdef double maximum = feature.maximum
    cdef double interior_value = min(max(value, minimum), maximum)  # an extreme displaces the old one
    cdef double deviation = interior_value - feature.origin
    feature.count = count
    feature.minimum = min(minimum, value)
    feature.maximum = max(maximum, value)
    if count > 3:
        feature.total += deviation
        feature.squares += deviation * deviation
    elif count == 3:
        feature.origin = interior_value
    elif count == 1:
        feature.minimum = value
        feature.maximum = value


cdef inline void sample_row(Preconditioner* preconditioner, const MatrixLayout* X, Span row) noexcept nogil:
    """Add the values of `row` to the statistics of the features in the table."""
    cdef Py_ssize_t k, index
    cdef FeatureStatistics* features = preconditioner.features
    if not is_sparse(X):
        for index in range(preconditioner.n_features):
            add_sampled_value(features + index, get_value(X, row.start + <int64_t> features[index].column))
        return
    for k in range(row.count):
        index = preconditioner.slots[find_slot(preconditioner, get_column(X, row.start + k))]
        if index >= 0:
            add_sampled_value(features + index, get_value(X, row.start + k))


cdef inline bint confirm_positions(Preconditioner* preconditioner, const MatrixLayout* X, Span row) noexcept nogil:
    """Update `positions` for a sparse row. Return False if a centred feature is not where it was in the last row.

    Dense features usually precede or follow all sparse ones, so a position is tried from both ends of the row.
    """
    cdef Py_ssize_t index
    cdef int64_t column, position
    for index in range(preconditioner.n_centered):
        column = <int64_t> preconditioner.features[index].column
        position = preconditioner.positions[index]
        if not (0 <= position < row.count and get_column(X, row.start + position) == column):
            position += row.count - preconditioner.last_row_length
            if not (0 <= position < row.count and get_column(X, row.start + position) == column):
                return False
            preconditioner.positions[index] = position
    return True


cdef inline void find_positions(Preconditioner* preconditioner, const MatrixLayout* X, Span row) noexcept nogil:
    """Set `positions` for a sparse row, whose indices need not be sorted."""
    cdef Py_ssize_t k, index
    for index in range(preconditioner.n_centered):
        preconditioner.positions[index] = -1
    for k in range(row.count):
        index = preconditioner.slots[find_slot(preconditioner, get_column(X, row.start + k))]
        if 0 <= index < preconditioner.n_centered:
            preconditioner.positions[index] = k


cdef inline void use_row_values(MatrixLayout* X, Span row, double* values) noexcept nogil:
    """Make X a view of `row`, from entry 0, with `values` in place of its stored values."""
    scale_row(X, Span(row.start, 0), 1, values)


cdef inline double _subtract_centers(
    const double* row, const double* centers, Py_ssize_t count, double* out
) noexcept nogil:
    """Write row - centers to `out`, and return its squared norm.

    The masked stores of the simd.c routines would stall the loads that follow, which is slower for short rows.
    """
    cdef double[N_PARTIAL_SUMS] sums
    cdef double value, total = 0
    cdef Py_ssize_t j, k
    cdef Py_ssize_t n_blocks = count // N_PARTIAL_SUMS
    for j in range(count):
        out[j] = row[j] - centers[j]
    for k in range(N_PARTIAL_SUMS):
        sums[k] = 0
    for j in range(n_blocks):
        for k in range(N_PARTIAL_SUMS):
            value = out[j * N_PARTIAL_SUMS + k]
            sums[k] += value * value
    for j in range(n_blocks * N_PARTIAL_SUMS, count):
        total += out[j] * out[j]
    for k in range(N_PARTIAL_SUMS):
        total += sums[k]
    return total


cdef inline Span center_dense_row(
    const Preconditioner* preconditioner, MatrixLayout* X, Span row, double* values, double* squared_norm
) noexcept nogil:
    """Make X a view of row - centers, and return the new span. It requires dense_centers."""
    squared_norm[0] = _subtract_centers(get_row_values(X, row, values), preconditioner.dense_centers, row.count, values)
    use_row_values(X, row, values)
    return Span(0, row.count)


cdef inline Span center_sparse_row(
    Preconditioner* preconditioner, MatrixLayout* X, Span row, int64_t* columns, double* values
) noexcept nogil:
    """Make X a view of row - centers, and return the new span. The buffers need row.count + n_centered elements."""
    cdef const FeatureStatistics* features = preconditioner.features
    cdef Py_ssize_t k, index
    cdef Py_ssize_t length = row.count
    if not confirm_positions(preconditioner, X, row):
        find_positions(preconditioner, X, row)
    preconditioner.last_row_length = row.count

    cdef const double* original_values = get_row_values(X, row, values)
    if original_values != values:
        memcpy(values, original_values, row.count * sizeof(double))
    for index in range(preconditioner.n_centered):
        if preconditioner.positions[index] >= 0:
            values[preconditioner.positions[index]] -= features[index].center
        else:
            columns[length] = <int64_t> features[index].column
            values[length] = -features[index].center
            length += 1
    use_row_values(X, row, values)
    if length > row.count:
        for k in range(row.count):
            columns[k] = get_column(X, k)
        replace_row_columns(X, Span(0, length), columns)
    return Span(0, length)


# ---- Coefficients and intercepts ----

cdef inline void gather_coef(
    const OnlineModel* model, const FeatureStatistics* features, Py_ssize_t count, bint summed, double* out
) noexcept nogil:
    """Write the coefficients of `count` features to `out`, of shape (count, n_scores).

    If `summed`, write their sums over the averaged steps instead.
    """
    cdef Py_ssize_t index, k, column
    cdef Py_ssize_t n_scores = model.n_scores
    cdef double factor = model.counters.scale_sum if summed else model.counters.weight_scale
    cdef double n_pending_steps
    cdef WeightDecoder decoder
    cdef bint is_encoded = has_nonlinear_storage(model)
    for k in range(n_scores):
        for index in range(count):
            out[index * n_scores + k] = model.weights[<Py_ssize_t> features[index].column * n_scores + k]
    if is_encoded:
        decoder = get_decoder(model, compute_learning_rate(model))
        simd.decode_weights(&decoder, out, count * n_scores, out)
    else:
        for k in range(count * n_scores):
            out[k] *= factor
    if not summed:
        return
    for index in range(count):
        column = <Py_ssize_t> features[index].column
        for k in range(n_scores):
            if is_encoded:
                n_pending_steps = model.counters.n_averaged - model.last_update[column]
                out[index * n_scores + k] *= n_pending_steps
                out[index * n_scores + k] += model.average_sums[column * n_scores + k]
            else:
                out[index * n_scores + k] -= model.average_sums[column * n_scores + k]


cdef inline double dot_centers(
    const Preconditioner* preconditioner, Py_ssize_t n_scores, Py_ssize_t score
) noexcept nogil:
    """Return centers . coef for one score, after gather_coef has written the centred features to coef_buffer."""
    cdef Py_ssize_t index
    cdef double total = 0
    for index in range(preconditioner.n_centered):
        total += preconditioner.features[index].center * preconditioner.coef_buffer[index * n_scores + score]
    return total


cdef inline double compute_intercept_scale(const Preconditioner* preconditioner) noexcept nogil:
    """Return the value of the intercept's constant feature for the rules that depend on the scale of the features.

    A centre is only an estimate, and the decision boundary need not pass through it. So the intercept must be able to
    change the score as fast as the centred features do.
    """
    cdef Py_ssize_t index
    cdef double max_variance = 1
    for index in range(preconditioner.n_centered):
        max_variance = max(max_variance, preconditioner.features[index].variance)
    return sqrt(max_variance)


# ---- The end of a window ----

cdef inline SampleSummary summarize_feature(
    const OnlineModel* model, const FeatureStatistics* feature, double n_sampled_rows
) noexcept nogil:
    """Summarise the statistics of a feature that has at least MIN_VALUE_COUNT values."""
    cdef double mean_deviation = feature.total / (feature.count - 2)
    cdef double mean = feature.origin + mean_deviation
    cdef double variance = max(feature.squares / (feature.count - 2) - mean_deviation * mean_deviation, 0)
    cdef double spread = sqrt(variance)
    if variance == 0:
        # A constant feature acts as a second intercept. That harms only a rule that depends on the features' scale.
        spread = INFINITY if model.config.normalized else 1
    cdef bint is_dense = feature.count >= n_sampled_rows - 1
    cdef double offset_ratio = fabs(mean - feature.center) / spread if is_dense else 0
    return SampleSummary(
        mean=mean,
        variance=variance,
        offset_ratio=offset_ratio,
        is_dense=is_dense,
        has_large_offset=offset_ratio > MIN_OFFSET_RATIO + OFFSET_RATIO_MARGIN / feature.count,
    )


cdef inline bint should_center_features(
    const OnlineModel* model, const Preconditioner* preconditioner, double n_sampled_rows
) noexcept nogil:
    """Return whether centring is worth its cost, which is a copy of each row."""
    if preconditioner.n_centered or not model.config.fit_intercept:
        return model.config.fit_intercept
    cdef SampleSummary summary
    cdef Py_ssize_t index
    cdef Py_ssize_t n_sparse = preconditioner.n_features
    cdef double max_offset = 0
    for index in range(preconditioner.n_features):
        if preconditioner.features[index].count >= MIN_VALUE_COUNT:
            summary = summarize_feature(model, preconditioner.features + index, n_sampled_rows)
            n_sparse -= summary.is_dense
            if summary.has_large_offset:
                max_offset = max(max_offset, fabs(summary.mean))
    # In normalised text, a word that occurs in every document has an uninformative, nearly constant value below 1.
    return max_offset > (1 if n_sparse >= MIN_TEXT_NNZ else 0)


cdef inline Adjustment plan_adjustment(
    const OnlineModel* model, const FeatureStatistics* feature, SampleSummary summary, bint is_centering
) noexcept nogil:
    """Return the new centre of a feature, and whether to restart its learning."""
    cdef double offset_ratio = summary.offset_ratio
    cdef bint has_offset = summary.has_large_offset
    if feature.center != 0 or summary.variance > 0:
        has_offset = offset_ratio > 1
    cdef bint should_move = is_centering and has_offset
    cdef double center = summary.mean if should_move else feature.center
    cdef double variance = summary.variance + (summary.mean - center) * (summary.mean - center)
    cdef double max_distance = max(feature.maximum - center, center - feature.minimum)
    cdef bint has_outlier = feature.needs_outlier_check and max_distance > MIN_OUTLIER_RATIO * sqrt(variance)
    cdef bint is_trusted = (
        not has_outlier and model.counters.n_steps > MIN_TRUSTED_STEPS and offset_ratio < MAX_TRUSTED_OFFSET_RATIO
    )
    return Adjustment(
        center=center,
        variance=variance,
        should_restart=has_outlier or (should_move and feature.center == 0),
        should_keep_coef=model.config.normalized or is_trusted,  # a normalised update never overshoots
    )


cdef inline void clear_coef(OnlineModel* model, Py_ssize_t column) noexcept nogil:
    """Remove all updates of a feature from its coefficients, step sizes and averages."""
    cdef Py_ssize_t index
    for index in range(column * model.n_scores, (column + 1) * model.n_scores):
        model.weights[index] = 0
        if model.average_sums != NULL:
            model.average_sums[index] = 0


cdef inline void limit_roots(
    OnlineModel* model, const FeatureStatistics* feature, double variance, double* coef
) noexcept nogil:
    """Raise a feature's adaptive step sizes to those of a feature with this variance. The coefficients are kept."""
    cdef WeightDecoder decoder = get_decoder(model, compute_learning_rate(model))
    cdef double* weights = model.weights + <Py_ssize_t> feature.column * model.n_scores
    cdef double multiplier = variance if model.config.normalized else sqrt(variance)
    cdef double root
    cdef Py_ssize_t k
    gather_coef(model, feature, 1, False, coef)
    for k in range(model.n_scores):
        root = min(get_packed_root(weights + k), multiplier * model.intercept_roots[k])
        weights[k] = bits_to_double(double_to_bits(root) >> PACKED_ROOT_SHIFT)
        encode_adaptive_coef(&decoder, coef[k], weights + k)


cdef inline void move_center(
    OnlineModel* model, FeatureStatistics* feature, double center, double* coef
) noexcept nogil:
    """Set the centre of a feature, and change the intercepts so that the current and averaged scores are kept."""
    cdef Py_ssize_t k
    gather_coef(model, feature, 1, False, coef)
    for k in range(model.n_scores):
        model.intercepts[k] += coef[k] * (center - feature.center)
    if model.average_sums != NULL:
        gather_coef(model, feature, 1, True, coef)
        for k in range(model.n_scores):
            model.intercept_sums[k] += coef[k] * (center - feature.center)
    feature.center = center


cdef inline void flush_deferred_average(OnlineModel* model, DeferredAverage* deferred) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(deferred.n_rows):
        if deferred.factors[i] != 0:
            row_axpy(deferred.X, get_row_span(deferred.X, i), deferred.factors[i], model.average_sums)
            deferred.factors[i] = 0
    deferred.n_rows = 0


cdef inline void finish_window(
    OnlineModel* model, Preconditioner* preconditioner, DeferredAverage deferred
) noexcept nogil:
    """Evaluate the window that has just ended, and adjust the centres and the coefficients."""
    cdef int64_t start = get_window_start(<int64_t> model.counters.n_steps - 1)
    cdef double n_sampled_rows = (get_window_length(start) - 1) // get_sample_stride(start) + 1
    cdef FeatureStatistics* feature
    cdef Adjustment adjustment
    cdef Py_ssize_t index
    cdef bint is_centering = should_center_features(model, preconditioner, n_sampled_rows)
    for index in range(preconditioner.n_features):
        feature = preconditioner.features + index
        if feature.center != 0 and feature.count < n_sampled_rows / 2:  # it would make sparse rows longer
            adjustment = Adjustment(center=0, variance=0, should_restart=False, should_keep_coef=True)
        elif feature.count >= MIN_VALUE_COUNT:
            adjustment = plan_adjustment(
                model, feature, summarize_feature(model, feature, n_sampled_rows), is_centering
            )
        else:
            if model.counters.n_steps >= MAX_OUTLIER_CHECK_STEP:
                feature.needs_outlier_check = False
            continue

        if adjustment.should_restart or adjustment.center != feature.center:
            flush_deferred_average(model, &deferred)
            if adjustment.should_restart and not adjustment.should_keep_coef:
                clear_coef(model, <Py_ssize_t> feature.column)
            elif adjustment.should_restart and model.config.family == ADAPTIVE:
                limit_roots(model, feature, adjustment.variance, preconditioner.coef_buffer)
            move_center(model, feature, adjustment.center, preconditioner.coef_buffer)
            feature.variance = adjustment.variance
        feature.needs_outlier_check = adjustment.should_restart
        clear_sampled_values(feature)
    write_dense_centers(preconditioner)
    remove_finished_features(preconditioner)
