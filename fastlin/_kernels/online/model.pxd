# The state of an online model, as the kernels see it. The arrays belong to OnlineState in _optimize/online/state.py.
#
# Model files store those arrays as they are. So the family codes, the order of the fields of StepCounters and
# ProgressiveCounts, and the order of the rows of `score_state` must not change.

from libc.math cimport pow, sqrt
from libc.stdint cimport int64_t

from fastlin._kernels.batch.losses cimport LossParams
from fastlin._kernels.matrix.simd_dispatch cimport WeightDecoder, get_packed_root, set_packed_z


cdef enum:  # the values of UpdateConfig.family; see update_rules.pxd
    ADDITIVE = 0
    ADAPTIVE = 1
    MULTIPLICATIVE = 2

cdef enum:  # the rows of `score_state`, which has a column for each score; OnlineModel describes them
    INTERCEPTS_ROW = 0
    INTERCEPT_SUMS_ROW = 1
    INTERCEPT_ROOTS_ROW = 2
    GRADIENT_EMA_ROW = 3
    ACTIVATION_STEP_ROW = 4
    IS_ACTIVE_ROW = 5

cdef struct UpdateConfig:  # filled in by name from the class in _optimize/online/update_config.py, which documents it
    int family
    bint logistic
    double dual_upper_bound, smoothing, hinge_margin
    bint two_sided, joint, mistake_driven, fit_intercept
    double l1, l2, average_from
    double eta0, delay, power
    int pa_variant
    bint normalized
    double beta, promotion, demotion, theta
    bint balanced
    bint preconditioned

cdef struct StepCounters:  # overlays a float64 array
    double n_steps
    # The lazy penalties of the ADDITIVE family: coef = weight_scale * soft_threshold(stored weight, l1_threshold).
    double weight_scale
    double l1_threshold
    double n_averaged  # the number of steps in the average
    double scale_sum  # the sum of weight_scale over those steps
    double prior_steps  # added to n_steps in the ADAPTIVE family's penalties once coefficients have been assigned
    double total_nnz  # of all rows so far
    double mean_log_norm  # the moving mean of log2(squared norm) of the rows
    double n_norms  # the number of rows in that mean

cdef struct ProgressiveCounts:  # progressive validation; overlays one row of a float64 array
    double n_samples
    double total_weight
    double weighted_loss
    double weighted_mistakes
    double n_mistakes

cdef struct OnlineModel:
    UpdateConfig config
    double log_promotion
    double intercept_scale  # see compute_intercept_scale in preconditioner.pxd; the ADAPTIVE family ignores it
    StepCounters* counters
    ProgressiveCounts* progressive_counts  # element 0 is current, and element k a snapshot after 2^(k - 1) samples
    Py_ssize_t n_features, n_scores
    double* weights  # the stored weights, of shape (n_features, n_scores); get_decoder converts them to coefficients

    # Lazy averaging. If `last_update` is NULL, the sum of the coefficients over the averaged steps is
    # scale_sum * weights - average_sums (Xu 2011). Otherwise average_sums[j] is that sum up to step last_update[j].
    double* average_sums  # shape (n_features, n_scores); NULL without averaging
    double* last_update  # shape (n_features,)
    double* deferred_average  # if not NULL, receives the multiple of this row that the caller must add to average_sums

    # The rows of `score_state`.
    double* intercepts
    double* intercept_sums  # over the averaged steps
    double* intercept_roots  # the square root of the sum of squared gradients
    double* gradient_ema  # the moving mean of the squared gradient
    double* activation_step  # n_averaged when the class became active
    double* is_active  # 0 for a class that was added later, until its first sample

    # Buffers for one step, with an element for each score.
    double* scores
    double* sensitivities  # see score_stored_weights in simd.h
    double* signs  # 1 for the positive class, otherwise -1
    double* margins
    double* gradients  # minus the derivative of the loss in each score
    double* steps  # the multiple of the row that is added to each score's weights

    # Buffers for one step, with an element for each stored value of the row.
    double* values
    double* gathered_weights
    double* row_buffer
    double* clipped_values
    double* centered_values
    int64_t* columns
    int64_t* centered_columns


cdef inline LossParams get_loss_params(const UpdateConfig* config) noexcept nogil:
    return LossParams(config.logistic, config.dual_upper_bound, config.smoothing)


cdef inline bint has_nonlinear_storage(const OnlineModel* model) noexcept nogil:
    """Return whether the coefficients are not simply weight_scale times the stored weights."""
    return model.config.family == ADAPTIVE or model.config.l1 > 0


cdef inline double compute_learning_rate(const OnlineModel* model) noexcept nogil:
    """Return the learning rate of the next step."""
    cdef const UpdateConfig* config = &model.config
    cdef double t
    if config.normalized:
        t = max(model.counters.n_steps, 1)
        return config.eta0 * sqrt(t / (t + model.counters.total_nnz))
    if config.power == 0:
        return config.eta0
    t = model.counters.n_steps + 1 + config.delay
    if config.power == 1:
        return config.eta0 / t
    if config.power == 0.5:
        return config.eta0 / sqrt(t)
    return config.eta0 / pow(t, config.power)


cdef inline WeightDecoder get_decoder(const OnlineModel* model, double learning_rate) noexcept nogil:
    """Return the parameters that convert stored weights to coefficients. simd.h gives the formula."""
    if model.config.family != ADAPTIVE:
        return WeightDecoder(
            l1_threshold=model.counters.l1_threshold, offset=1 / model.counters.weight_scale, root_scale=0,
            is_packed=False,
        )
    cdef double n_steps = model.counters.n_steps + model.counters.prior_steps
    return WeightDecoder(
        l1_threshold=model.config.l1 * n_steps,
        offset=model.config.l2 * n_steps + model.config.beta / learning_rate + 1e-150,  # never 0
        root_scale=1 / learning_rate,
        is_packed=True,
    )


cdef inline void encode_adaptive_coef(const WeightDecoder* decoder, double coef, double* weight) noexcept nogil:
    """Make a packed weight decode to `coef`. Its root is unchanged."""
    cdef double denominator = decoder.offset + decoder.root_scale * get_packed_root(weight)
    cdef double sign = (coef > 0) - (coef < 0)
    set_packed_z(weight, coef * denominator + decoder.l1_threshold * sign)
