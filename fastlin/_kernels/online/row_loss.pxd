# The first half of an online step: score a row, and evaluate the loss and its gradient.

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fastlin._kernels.batch.losses cimport (
    LossDerivatives, LossParams, compute_hinge_loss, evaluate_loss, get_inverse_smoothing, positive_part,
)
from fastlin._kernels.batch.multiclass_losses cimport (
    compute_hinge_duals, convert_duals_to_gradient, finish_softmax, prepare_softmax, subtract_label_score,
)
from fastlin._kernels.matrix.multiclass_products cimport multiclass_dot
from fastlin._kernels.matrix.prefetch cimport PREFETCH_CHUNK_SIZE, RowPrefetcher, prefetch_next_chunk
from fastlin._kernels.matrix.row_ops cimport (
    dense_dot_and_prefetch, gather_weights, get_row_values, read_nonzeros, row_dot, set_row_to_prefetch,
)
from fastlin._kernels.matrix.simd_dispatch cimport MAX_BATCH_SIZE, ActiveWeights, simd
from fastlin._kernels.matrix.storage cimport MatrixLayout, Span, is_sparse
from fastlin._kernels.online.model cimport ADDITIVE, MULTIPLICATIVE, OnlineModel, UpdateConfig, get_loss_params


cdef extern from *:
    double CRAMMER_SINGER_SMOOTHING "1e-9"  # just enough to share the gradient between tied classes

cdef struct LossResult:
    double loss
    bint is_mistake
    bint has_gradient  # whether any score's gradient may be nonzero


cdef inline void load_active_weights(
    OnlineModel* model, const MatrixLayout* X, Span row, RowPrefetcher* prefetcher, Span next_row, ActiveWeights* active
) noexcept nogil:
    """Point `active` at the row's values and stored weights. The weights of a sparse row with one score are a copy."""
    cdef int64_t offset = 0
    cdef double* gathered = model.gathered_weights
    active.weights = model.weights
    active.columns = model.columns
    active.values = model.values
    active.nnz = row.count
    active.n_scores = model.n_scores
    set_row_to_prefetch(X, next_row, active)
    if model.n_scores > 1:
        active.nnz = read_nonzeros(X, row, model.columns, model.values)
        return
    if is_sparse(X):
        while offset + PREFETCH_CHUNK_SIZE <= row.count:
            prefetch_next_chunk(prefetcher)
            gather_weights(X, Span(row.start + offset, PREFETCH_CHUNK_SIZE), model.weights, 1, gathered + offset)
            offset += PREFETCH_CHUNK_SIZE
        prefetch_next_chunk(prefetcher)
        gather_weights(X, Span(row.start + offset, row.count - offset), model.weights, 1, gathered + offset)
        active.weights = gathered
    active.values = get_row_values(X, row, model.values)


cdef inline void score_scaled_weights(
    OnlineModel* model, const MatrixLayout* X, Span row, RowPrefetcher* prefetcher, Span next_row
) noexcept nogil:
    """Compute model.scores = weight_scale * (row @ weights), for stored weights that need no decoding."""
    cdef Py_ssize_t k
    cdef double total = 0
    if model.n_scores == 1:
        if is_sparse(X):
            while row.count >= PREFETCH_CHUNK_SIZE:
                prefetch_next_chunk(prefetcher)
                total += row_dot(X, Span(row.start, PREFETCH_CHUNK_SIZE), model.weights)
                row = Span(row.start + PREFETCH_CHUNK_SIZE, row.count - PREFETCH_CHUNK_SIZE)
            prefetch_next_chunk(prefetcher)
            total += row_dot(X, row, model.weights)
        else:
            total = dense_dot_and_prefetch(X, row, model.weights, next_row)
        model.scores[0] = model.counters.weight_scale * total
        return
    for k in range(model.n_scores):
        model.scores[k] = 0
    multiclass_dot(X, row, model.weights, model.n_scores, model.scores)
    for k in range(model.n_scores):
        model.scores[k] *= model.counters.weight_scale


cdef inline double compute_tie_tolerance(
    const UpdateConfig* config, double learning_rate, double squared_norm
) noexcept nogil:
    """Return the distance from the hinge within which a margin is a tie.

    It exceeds the rounding error of a score, so that updates do not depend on the order of summation.
    """
    cdef double score_magnitude
    if config.family == MULTIPLICATIVE:
        score_magnitude = config.theta
        if config.balanced:
            score_magnitude += sqrt(squared_norm) + config.fit_intercept
        return 1e-12 * score_magnitude + 1e-190
    score_magnitude = config.hinge_margin
    if config.family == ADDITIVE:
        score_magnitude += learning_rate * (squared_norm + config.fit_intercept)
    return 1e-11 * score_magnitude + 1e-190


cdef inline LossResult evaluate_joint_loss(OnlineModel* model, Py_ssize_t label) noexcept nogil:
    """Evaluate the multinomial or Crammer-Singer loss at model.scores, and write model.gradients."""
    cdef double* q = model.gradients
    cdef double loss
    memcpy(q, model.scores, model.n_scores * sizeof(double))
    cdef double margin = subtract_label_score(q, model.n_scores, label)
    if model.config.logistic:
        prepare_softmax(q, model.n_scores, margin)
        simd.exp_in_place(q, model.n_scores)
        loss = finish_softmax(q, model.n_scores, label, margin)
    else:
        loss = compute_hinge_duals(
            LossParams(False, 1, CRAMMER_SINGER_SMOOTHING), q, NULL, model.n_scores, label, model.margins
        )
    convert_duals_to_gradient(q, model.n_scores, label, -1)
    return LossResult(loss, margin <= 0, loss > 0)


cdef inline bint _is_misclassified(const OnlineModel* model, Py_ssize_t label) noexcept nogil:
    cdef Py_ssize_t k
    cdef double max_other_score = -INFINITY
    if model.n_scores == 1:
        return model.margins[0] <= 0
    for k in range(model.n_scores):
        max_other_score = max(max_other_score, model.scores[k] if k != label and model.is_active[k] else -INFINITY)
    return model.scores[label] <= max_other_score


cdef inline LossResult _evaluate_log_losses(OnlineModel* model) noexcept nogil:
    cdef LossDerivatives derivatives
    cdef Py_ssize_t k, count, start = 0
    cdef double total = 0
    while start < model.n_scores:
        count = min(MAX_BATCH_SIZE, model.n_scores - start)
        evaluate_loss(get_loss_params(&model.config), model.margins + start, count, &derivatives, True)
        for k in range(count):
            model.gradients[start + k] = derivatives.dual[k] * model.is_active[start + k] * model.signs[start + k]
            total += derivatives.value[k] * model.is_active[start + k]
        start += count
    return LossResult(positive_part(total), False, True)


cdef inline LossResult _evaluate_hinge_losses(OnlineModel* model, double tie_tolerance) noexcept nogil:
    cdef LossParams loss = get_loss_params(&model.config)
    cdef double inverse_smoothing = get_inverse_smoothing(loss)
    cdef double violation, tie_offset, dual, total = 0, dual_sum = 0
    cdef Py_ssize_t k
    # A tie is a violation for an unsmoothed hinge. Winnow predicts the negative class on a tie, so there it is a
    # violation only for the positive class.
    cdef double signed_offset = 0, unsigned_offset = 0
    if model.config.family == MULTIPLICATIVE:
        signed_offset = tie_tolerance
    elif not loss.smoothing > 0:
        unsigned_offset = tie_tolerance
    for k in range(model.n_scores):
        violation = model.config.hinge_margin - model.margins[k]
        tie_offset = unsigned_offset + signed_offset * model.signs[k]
        dual = min(positive_part(violation + tie_offset) * inverse_smoothing, loss.dual_upper_bound)
        dual *= model.is_active[k]
        model.gradients[k] = dual * model.signs[k]
        total += compute_hinge_loss(loss, dual, violation)
        dual_sum += dual
    return LossResult(positive_part(total), False, dual_sum > 0)


cdef inline LossResult evaluate_ovr_loss(OnlineModel* model, Py_ssize_t label, double tie_tolerance) noexcept nogil:
    """Evaluate the sum of the one-vs-rest losses at model.scores, and write model.signs, margins and gradients.

    `label` is the index of the positive score. With one score, it is -1 for the negative class.
    """
    cdef LossResult result
    cdef Py_ssize_t k
    for k in range(model.n_scores):
        model.signs[k] = 2 * label + 1 if model.n_scores == 1 else 2 * (k == label) - 1  # branchless
        model.margins[k] = model.signs[k] * model.scores[k]
    cdef bint is_misclassified = not model.config.mistake_driven and _is_misclassified(model, label)
    if model.config.two_sided:  # reflect about a margin of 1
        for k in range(model.n_scores):
            if model.margins[k] > 1:
                model.signs[k] = -model.signs[k]
                model.margins[k] = 2 - model.margins[k]
    if model.config.logistic:
        result = _evaluate_log_losses(model)
    else:
        result = _evaluate_hinge_losses(model, tie_tolerance)
    result.is_mistake = result.has_gradient if model.config.mistake_driven else is_misclassified
    return result
