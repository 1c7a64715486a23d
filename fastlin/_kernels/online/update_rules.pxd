# The online update rules. A step scores a row, evaluates its loss, and applies one of three families of updates:
#
#   ADDITIVE        coef += step * x: the perceptron, SGD with a learning rate schedule, and passive-aggressive updates
#                   (Crammer et al. 2006)
#   ADAPTIVE        a learning rate for each weight: AdaGrad (Duchi et al. 2011), FTRL-Proximal (McMahan et al. 2013),
#                   and normalised updates (Ross et al. 2013) that are importance-aware (Karampatziakis and Langford
#                   2011)
#   MULTIPLICATIVE  Winnow (Littlestone 1988)
#
# Penalties and averaging are lazy: a step accesses only the weights of the row's nonzeros. See model.pxd for the state.

from libc.math cimport exp, fabs, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from fastlin._kernels.batch.losses cimport clip, compute_hinge_step, compute_logistic_step
from fastlin._kernels.matrix.multiclass_products cimport multiclass_axpy
from fastlin._kernels.matrix.prefetch cimport RowPrefetcher
from fastlin._kernels.matrix.row_ops cimport gather_weights, get_row_values, read_nonzeros, row_axpy, scatter_weights
from fastlin._kernels.matrix.simd_dispatch cimport (
    PACKED_ROOT_SHIFT, ActiveWeights, AdaptiveUpdate, WeightDecoder, bits_to_double, double_to_bits, simd,
)
from fastlin._kernels.matrix.storage cimport MatrixLayout, Span
from fastlin._kernels.online.model cimport (
    ADAPTIVE, ADDITIVE, OnlineModel, StepCounters, compute_learning_rate, get_decoder, get_loss_params,
    has_nonlinear_storage,
)
from fastlin._kernels.online.random cimport fibonacci_hash, random_uniform
from fastlin._kernels.online.row_loss cimport (
    LossResult, compute_tie_tolerance, evaluate_joint_loss, evaluate_ovr_loss, load_active_weights,
    score_scaled_weights,
)


cdef extern from *:
    double MAX_GRADIENT "1e12"  # keeps the weights of a diverging fit finite
    double MIN_WEIGHT_SCALE "1e-6"  # a smaller weight_scale is multiplied into the stored weights
    double MAX_LOG_FACTOR "69.0"  # about log(1e30), the bound of Winnow's weights
    double OUTLIER_MARGIN "(-8.0)"  # a normalised update treats a row with a lower margin as an outlier

cdef enum:
    # A normalised update is subsampled only for a row with this many nonzeros, and after this many steps.
    MIN_SUBSAMPLING_NNZ = 100
    MIN_SUBSAMPLING_STEPS = 5000


cdef inline void update_lazy_averages(
    OnlineModel* model, const MatrixLayout* X, Span row, const WeightDecoder* decoder
) noexcept nogil:
    """Add the current coefficients of the row's features to average_sums, once for each step since last_update."""
    cdef Py_ssize_t k, entry, column
    cdef Py_ssize_t n_scores = model.n_scores
    cdef double* coef = model.scores  # no longer needed in this step
    for entry in range(read_nonzeros(X, row, model.columns, model.row_buffer)):
        column = model.columns[entry]
        simd.decode_weights(decoder, model.weights + column * n_scores, n_scores, coef)
        for k in range(n_scores):
            model.average_sums[column * n_scores + k] += (
                coef[k] * (model.counters.n_averaged - model.last_update[column])
            )
        model.last_update[column] = model.counters.n_averaged


cdef inline bint has_scaled_averages(const OnlineModel* model) noexcept nogil:
    """Return whether the model is averaged in the form scale_sum * weights - average_sums."""
    return model.average_sums != NULL and model.last_update == NULL


# ---- ADDITIVE ----

cdef inline void apply_l2_decay(OnlineModel* model, double learning_rate) noexcept nogil:
    """Multiply the coefficients by 1 - learning_rate * l2. Usually only weight_scale changes."""
    cdef StepCounters* counters = model.counters
    cdef Py_ssize_t j
    counters.weight_scale *= max(1 - learning_rate * model.config.l2, 0)
    if counters.weight_scale > MIN_WEIGHT_SCALE:
        return
    for j in range(model.n_features * model.n_scores):
        if has_scaled_averages(model):
            model.average_sums[j] -= counters.scale_sum * model.weights[j]
        model.weights[j] *= counters.weight_scale
    counters.l1_threshold *= counters.weight_scale
    counters.weight_scale = 1
    counters.scale_sum = 0


cdef inline void add_scaled_row(
    OnlineModel* model, const MatrixLayout* X, Span row, double factor, double* out
) noexcept nogil:
    """Compute out += factor * outer(row, model.steps)."""
    cdef Py_ssize_t k
    cdef double* factors = model.sensitivities  # unused by this family
    if model.n_scores == 1:
        row_axpy(X, row, factor * model.steps[0], out)
        return
    for k in range(model.n_scores):
        factors[k] = factor * model.steps[k]
    multiclass_axpy(X, row, factors, model.n_scores, out)


cdef inline double compute_passive_aggressive_step(
    int variant, double C, double margin, double squared_norm
) noexcept nogil:
    """Return the step size of PA-I or PA-II."""
    cdef double loss = max(1 - margin, 0)
    if variant == 2:
        return loss / (squared_norm + 0.5 / C)
    return min(loss / (squared_norm + 1e-300), C)


cdef inline void apply_additive_update(
    OnlineModel* model, const MatrixLayout* X, Span row, double learning_rate, double sample_weight, double squared_norm
) noexcept nogil:
    cdef Py_ssize_t k
    cdef StepCounters* counters = model.counters
    if model.config.pa_variant:
        for k in range(model.n_scores):
            model.steps[k] = sample_weight * model.gradients[k] * compute_passive_aggressive_step(
                model.config.pa_variant, learning_rate, model.margins[k], squared_norm
            )
    else:
        for k in range(model.n_scores):
            model.steps[k] = learning_rate * sample_weight * clip(model.gradients[k], -MAX_GRADIENT, MAX_GRADIENT)
    add_scaled_row(model, X, row, 1 / counters.weight_scale, model.weights)
    if model.deferred_average != NULL:
        model.deferred_average[0] += counters.scale_sum * model.steps[0]
    elif has_scaled_averages(model):
        add_scaled_row(model, X, row, counters.scale_sum / counters.weight_scale, model.average_sums)
    if model.config.fit_intercept:
        for k in range(model.n_scores):
            model.intercepts[k] += model.steps[k] * (model.intercept_scale * model.intercept_scale)


# ---- ADAPTIVE ----

cdef inline double quantize(double x) noexcept nogil:
    """Round x to the 18 significant bits of a packed root, so that packed weights do not depend on summation order.

    The offset is about 0.58 of the last retained bit, so no short binary fraction falls on a rounding boundary.
    """
    return bits_to_double((double_to_bits(x) + 0x4AAAAAAAAULL) >> PACKED_ROOT_SHIFT << PACKED_ROOT_SHIFT)


cdef inline double draw_importance_weight(OnlineModel* model, double nnz) noexcept nogil:
    """Subsample the updates of long rows with small gradients. Return 0 to skip one, and else 1 / its probability."""
    if nnz < MIN_SUBSAMPLING_NNZ or model.counters.n_steps < MIN_SUBSAMPLING_STEPS:
        return 1
    cdef double probability = fabs(model.gradients[0]) / sqrt(model.gradient_ema[0])
    if probability >= 1:
        return 1
    return 1 / probability if random_uniform(<uint64_t> model.counters.n_steps) < probability else 0


cdef inline void update_gradient_ema(OnlineModel* model) noexcept nogil:
    """Update the mean squared gradient: a running mean at first, then an exponential one over about 1000 steps."""
    cdef double rate = max(1 / (model.counters.n_steps + 2), 1e-3)
    cdef double squared_gradient
    cdef Py_ssize_t k
    for k in range(model.n_scores):
        squared_gradient = clip(model.gradients[k] * model.gradients[k], 1e-6, 1)
        model.gradient_ema[k] += model.is_active[k] * rate * (squared_gradient - model.gradient_ema[k])


cdef inline double compute_implicit_gradient(
    const OnlineModel* model, double gradient, double margin, double sensitivity
) noexcept nogil:
    """Reduce a gradient's magnitude so that the update does not overshoot, whatever the row's norm or weight.

    `sensitivity` is the change of the margin per unit of gradient. A hinge update stops at the hinge, or at a margin of
    1 if the hinge is at 0. The log loss uses its gradient at a quarter of the step.
    """
    if model.config.logistic:
        return compute_logistic_step(0, gradient, sensitivity / 4).dual
    margin += 1 - model.config.hinge_margin if model.config.hinge_margin > 0 else 0
    return min(compute_hinge_step(get_loss_params(&model.config), 0, margin, sensitivity).dual, gradient)


cdef inline void apply_adaptive_update(
    OnlineModel* model, const WeightDecoder* decoder, const ActiveWeights* active, double learning_rate,
    double sample_weight, double importance_weight,
) noexcept nogil:
    """Update the intercepts, and the packed weights that `active` points to. model.scores is overwritten."""
    cdef double update_weight = sample_weight * importance_weight
    cdef double min_root, gradient, step, sensitivity
    cdef double row_scale = 1
    cdef double* roots = model.intercept_roots
    cdef double* min_roots = model.scores  # no longer needed in this step
    cdef Py_ssize_t k
    for k in range(model.n_scores):
        gradient = update_weight * clip(model.gradients[k], -MAX_GRADIENT, MAX_GRADIENT)
        step = gradient
        min_root = 0
        if model.config.normalized:
            min_root = sample_weight / 4 * (gradient != 0)  # branchless
            # An extreme margin comes from an outlier value, which would leave its feature's learning rate tiny. The
            # row is scaled down until its margin is OUTLIER_MARGIN.
            row_scale = 1 if model.margins[k] > OUTLIER_MARGIN else quantize(OUTLIER_MARGIN / model.margins[k])
            sensitivity = model.sensitivities[k]
            if model.config.fit_intercept:
                sensitivity += learning_rate / max(roots[k], sample_weight / 4)
            step = compute_implicit_gradient(
                model, fabs(model.gradients[k]), row_scale * model.margins[k], update_weight * sensitivity
            )
            step *= update_weight * model.signs[k]
            gradient *= sqrt(model.gradient_ema[k])  # noisy labels grow the roots faster, which gives smaller steps
        gradient = quantize(gradient)
        step = quantize(step)
        model.gradients[k] = gradient * row_scale * row_scale
        model.steps[k] = step * row_scale
        min_roots[k] = min_root * row_scale * row_scale
        if model.config.fit_intercept:
            roots[k] = max(sqrt(roots[k] * roots[k] + gradient * gradient), min_root)
            model.intercepts[k] += learning_rate * step / (model.config.beta + roots[k] + 1e-150)
    cdef AdaptiveUpdate update = AdaptiveUpdate(
        gradients=model.gradients,
        steps=model.steps,
        min_roots=min_roots,
        is_normalized=model.config.normalized,
        dither=fibonacci_hash(<uint64_t> model.counters.n_steps),
    )
    simd.apply_adaptive_update(decoder, active, &update)


# ---- MULTIPLICATIVE ----

cdef inline void apply_multiplicative_update(
    OnlineModel* model, const MatrixLayout* X, Span row, double sample_weight
) noexcept nogil:
    cdef const double* values = get_row_values(X, row, model.values)
    cdef double factor, log_factor
    cdef double intercept_feature = 1
    cdef double* weights
    cdef double* sums
    cdef double* buffer = model.row_buffer  # the old weights, and then the changes of average_sums
    cdef Py_ssize_t j, k
    for k in range(model.n_scores):
        if model.gradients[k] == 0:
            continue
        factor = model.config.promotion if model.gradients[k] > 0 else model.config.demotion
        log_factor = clip(model.log_promotion * sample_weight, 0, MAX_LOG_FACTOR) * model.signs[k]
        if sample_weight != 1 and factor > 0:
            factor = exp(log_factor)
        weights = gather_weights(X, row, model.weights + k, model.n_scores, model.gathered_weights)
        if model.average_sums != NULL:
            memcpy(buffer, weights, row.count * sizeof(double))
        simd.apply_winnow_update(weights, values, row.count, factor, log_factor, model.config.balanced)
        scatter_weights(X, row, weights, model.weights + k, model.n_scores)
        if model.average_sums != NULL:
            for j in range(row.count):
                buffer[j] = model.counters.scale_sum * (weights[j] - buffer[j])
            sums = gather_weights(X, row, model.average_sums + k, model.n_scores, model.gathered_weights)
            for j in range(row.count):
                sums[j] += buffer[j]
            scatter_weights(X, row, sums, model.average_sums + k, model.n_scores)
        if model.config.fit_intercept:
            model.intercepts[k] /= model.intercept_scale
            simd.apply_winnow_update(model.intercepts + k, &intercept_feature, 1, factor, log_factor, True)
            model.intercepts[k] *= model.intercept_scale


# ---- One step ----

cdef inline void advance_counters(OnlineModel* model) noexcept nogil:
    cdef StepCounters* counters = model.counters
    cdef Py_ssize_t k
    counters.n_steps += 1
    if model.average_sums != NULL and counters.n_steps >= model.config.average_from:
        counters.n_averaged += 1
        counters.scale_sum += counters.weight_scale
        for k in range(model.n_scores):
            model.intercept_sums[k] += model.intercepts[k]


cdef inline LossResult learn_row(
    OnlineModel* model, const MatrixLayout* X, Span row, Py_ssize_t label, double sample_weight, double squared_norm,
    RowPrefetcher* prefetcher, Span next_row,
) noexcept nogil:
    """Take one step, and return the loss from before it. A model with one score also prefetches later rows."""
    cdef StepCounters* counters = model.counters
    cdef double learning_rate = compute_learning_rate(model)
    cdef double nnz = 0
    cdef double importance_weight = 1
    cdef WeightDecoder decoder
    cdef ActiveWeights active
    cdef LossResult result
    cdef Py_ssize_t k

    if has_nonlinear_storage(model):
        decoder = get_decoder(model, learning_rate)
        load_active_weights(model, X, row, prefetcher, next_row, &active)
        # After the update each root is at least sample_weight / 4 * x^2, which bounds each term of the sensitivity.
        nnz = simd.score_stored_weights(
            &decoder, &active, 4 * learning_rate / sample_weight, model.scores, model.sensitivities
        )
    else:
        score_scaled_weights(model, X, row, prefetcher, next_row)
    for k in range(model.n_scores):
        model.scores[k] += model.intercepts[k] - model.config.theta

    if model.config.joint:
        result = evaluate_joint_loss(model, label)
    else:
        result = evaluate_ovr_loss(model, label, compute_tie_tolerance(&model.config, learning_rate, squared_norm))

    if model.config.normalized:
        update_gradient_ema(model)
        counters.total_nnz += nnz
        if counters.n_steps == 0:  # the learning rate depends on total_nnz, which was 0
            learning_rate = compute_learning_rate(model)
            decoder = get_decoder(model, learning_rate)
        if model.n_scores == 1:
            importance_weight = draw_importance_weight(model, nnz)
    cdef bint should_update = result.has_gradient and importance_weight > 0

    if model.last_update != NULL:
        update_lazy_averages(model, X, row, &decoder)
    if model.config.family == ADDITIVE:
        if model.config.l2 > 0:
            apply_l2_decay(model, learning_rate)
        if should_update:
            apply_additive_update(model, X, row, learning_rate, sample_weight, squared_norm)
        if model.config.l1 > 0:  # the cumulative penalty of Tsuruoka et al. 2009
            counters.l1_threshold += learning_rate * model.config.l1 / counters.weight_scale
    elif should_update and model.config.family == ADAPTIVE:
        apply_adaptive_update(model, &decoder, &active, learning_rate, sample_weight, importance_weight)
        if model.n_scores == 1:
            scatter_weights(X, row, active.weights, model.weights, 1)
    elif should_update:
        apply_multiplicative_update(model, X, row, sample_weight)
    advance_counters(model)
    return result
