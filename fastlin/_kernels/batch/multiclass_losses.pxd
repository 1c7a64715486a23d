# The multiclass losses of one row, which has a score for each class.
#
# The row's dual variables q are a probability distribution over the classes, and its loss is the maximum over q of
# conjugate(q) + q . scores - scores[label]. For the multinomial loss, the conjugate is the entropy of q. For the
# Crammer-Singer hinge it is 1 - q[label] - smoothing * |q - center|^2 / 2. A NULL `center` is the one-hot label.
#
# "Relative scores" are scores - scores[label]. Softmax is computed from them in three steps, so that one call can
# exponentiate many rows: prepare_softmax, simd.exp_in_place and finish_softmax.

from libc.math cimport INFINITY, log1p

from fastlin._kernels.batch.losses cimport LossParams, clip_dual
from fastlin._kernels.matrix.simd_dispatch cimport simd, vector_dot


cdef inline double vector_max(const double* x, Py_ssize_t count) noexcept nogil:
    cdef double even_max = -INFINITY  # two accumulators hide the latency of each operation
    cdef double odd_max = x[count - 1]
    cdef Py_ssize_t k
    for k in range(0, count - 1, 2):
        even_max = max(even_max, x[k])
        odd_max = max(odd_max, x[k + 1])
    return max(even_max, odd_max)


cdef inline double vector_sum(const double* x, Py_ssize_t count) noexcept nogil:
    cdef double even_sum = 0
    cdef double odd_sum = x[count - 1] if count % 2 else 0
    cdef Py_ssize_t k
    for k in range(0, count - 1, 2):
        even_sum += x[k]
        odd_sum += x[k + 1]
    return even_sum + odd_sum


cdef inline double subtract_label_score(double* scores, Py_ssize_t n_scores, Py_ssize_t label) noexcept nogil:
    """Make the scores relative. Return the margin: the label's score minus the highest score of another class."""
    cdef double label_score = scores[label]
    cdef double max_other_score
    cdef Py_ssize_t k
    scores[label] = -INFINITY
    max_other_score = vector_max(scores, n_scores)
    for k in range(n_scores):
        scores[k] -= label_score
    scores[label] = 0
    return label_score - max_other_score


cdef inline void prepare_softmax(double* scores, Py_ssize_t n_scores, double margin) noexcept nogil:
    """Shift relative scores so that their maximum is 0."""
    cdef Py_ssize_t k
    if margin < 0:
        for k in range(n_scores):
            scores[k] = min(scores[k] + margin, 0)


cdef inline double finish_softmax(double* q, Py_ssize_t n_scores, Py_ssize_t label, double margin) noexcept nogil:
    """Normalise the exponentiated scores q to probabilities. Return the loss, -log(q[label])."""
    cdef double label_term = q[label]
    cdef double other_terms, inverse_total
    cdef Py_ssize_t k
    q[label] = 0
    other_terms = vector_sum(q, n_scores)
    q[label] = label_term
    inverse_total = 1 / (label_term + other_terms)
    for k in range(n_scores):
        q[k] *= inverse_total
    return log1p(other_terms) if margin >= 0 else log1p(label_term + other_terms - 1) - margin


cdef inline double _get_weight(const double* weights, Py_ssize_t k) noexcept nogil:
    return 1 if weights == NULL else weights[k]


cdef inline void project_onto_simplex(double* z, const double* weights, Py_ssize_t n_scores) noexcept nogil:
    """Compute z = max(z - threshold * weights, 0), with the threshold at which it sums to 1 (Michelot 1986).

    NULL weights are all 1.
    """
    cdef double threshold = -INFINITY
    cdef double max_z = vector_max(z, n_scores)
    cdef double next_threshold, excess, active_weight
    cdef Py_ssize_t k
    for k in range(n_scores):  # start from a lower bound, since no element can exceed 1
        if weights == NULL:
            z[k] -= max_z
        threshold = max(threshold, z[k] - 1 if weights == NULL else (z[k] - 1) / weights[k])
    while True:
        excess = -1
        active_weight = 0
        for k in range(n_scores):
            if z[k] >= threshold * _get_weight(weights, k):
                excess += z[k]
                active_weight += _get_weight(weights, k)
        next_threshold = excess / active_weight
        if not next_threshold > threshold:
            break
        threshold = next_threshold
    for k in range(n_scores):
        z[k] = clip_dual(z[k] - threshold * _get_weight(weights, k), 1)


cdef inline double _get_center(const double* center, Py_ssize_t k, Py_ssize_t label) noexcept nogil:
    return <double> (k == label) if center == NULL else center[k]


cdef inline double compute_hinge_duals(
    LossParams loss, double* scores, const double* center, Py_ssize_t n_scores, Py_ssize_t label, double* violations
) noexcept nogil:
    """Replace relative scores by the dual variables of the smoothed Crammer-Singer hinge. Return the loss.

    `violations` is a buffer of n_scores elements.
    """
    cdef double deviation, value = 0
    cdef Py_ssize_t k
    for k in range(n_scores):
        violations[k] = scores[k] + (k != label)  # the label must lead each other class by 1
        scores[k] = violations[k] / loss.smoothing + _get_center(center, k, label)
    project_onto_simplex(scores, NULL, n_scores)
    for k in range(n_scores):
        deviation = scores[k] - _get_center(center, k, label)
        value += scores[k] * violations[k] - 0.5 * loss.smoothing * deviation * deviation
    return value


cdef inline double compute_multiclass_conjugate(
    LossParams loss, const double* q, const double* center, Py_ssize_t n_scores, Py_ssize_t label, double* buffer
) noexcept nogil:
    """Return conjugate(q), as defined at the top of this file. `buffer` has n_scores elements."""
    cdef Py_ssize_t k
    cdef double other_mass
    if loss.is_logistic:
        simd.compute_logs(q, n_scores, buffer)
        return -vector_dot(q, buffer, n_scores)
    for k in range(n_scores):
        buffer[k] = q[k] - _get_center(center, k, label)
    other_mass = vector_sum(q, label) + vector_sum(q + label + 1, n_scores - label - 1)
    return other_mass - loss.smoothing * vector_dot(buffer, buffer, n_scores) / 2


cdef inline void restore_label_dual(double* q, Py_ssize_t n_scores, Py_ssize_t label) noexcept nogil:
    """Set q[label] to 1 minus the other dual variables, which are more precise when it is close to 1."""
    q[label] = 0
    q[label] = max(1 - vector_sum(q, n_scores), 0)


cdef inline void convert_duals_to_gradient(
    double* q, Py_ssize_t n_scores, Py_ssize_t label, double weight
) noexcept nogil:
    """Compute q = weight * (q - one_hot(label)), such that it sums to 0 even when q[label] rounds to 1."""
    cdef Py_ssize_t k
    q[label] = 0
    for k in range(n_scores):
        q[k] *= weight
    q[label] = -vector_sum(q, n_scores)
