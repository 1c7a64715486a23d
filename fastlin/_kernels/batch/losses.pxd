# The binary losses, as functions of the margin m = y * score.
#
# Each loss is the maximum over 0 <= a <= dual_upper_bound of conjugate(a) - a * m. The maximiser is the dual variable
# a = -loss'(m). For the log loss, the conjugate is the binary entropy of a. For the hinge family it is
# a - smoothing * a^2 / 2:
#
#     loss             dual_upper_bound   smoothing
#     hinge            1                  0
#     squared hinge    infinity           1/2
#     modified Huber   4                  1/2
#     smoothed hinge   1                  any
#
# In the dual steps, `diagonal` is the change of a row's margin per unit of its dual variable (Q_ii in LIBLINEAR).

from libc.math cimport exp, fabs

from fastlin._kernels.matrix.simd_dispatch cimport MAX_BATCH_SIZE, simd


cdef extern from *:
    double TINY_DENOMINATOR "1e-200"  # added to a denominator that may be 0; the quotient stays finite

cdef enum:
    MAX_EXTRA_LOGISTIC_STEPS = 7  # of compute_dual_step; each costs an exponential, but reads no row

cdef struct LossParams:
    bint is_logistic
    double dual_upper_bound
    double smoothing

cdef struct LossDerivatives:  # for a batch of margins
    double[MAX_BATCH_SIZE] value
    double[MAX_BATCH_SIZE] dual  # minus the first derivative
    double[MAX_BATCH_SIZE] curvature  # the second derivative

cdef struct DualStep:
    double dual  # the new dual variable
    double gap  # approximately the row's duality gap before the step, loss - (conjugate - a * m)
    double gradient  # of the dual objective, conjugate'(a) - m; 0 for the log loss


cdef class Loss:
    cdef LossParams params


cdef inline double clip(double x, double low, double high) noexcept nogil:
    x = x if x > low else low
    return x if x < high else high


cdef inline double positive_part(double x) noexcept nogil:
    """Return max(x, 0), in a form that compilers do not turn into an unpredictable branch."""
    return 0.5 * (x + fabs(x))


cdef inline double clip_dual(double dual, double upper_bound) noexcept nogil:
    dual = positive_part(dual)
    return dual if dual < upper_bound else upper_bound


cdef inline double get_inverse_smoothing(LossParams loss) noexcept nogil:
    """A hinge's dual variable is (1 - margin) times this, clipped to its bounds."""
    return 1 / loss.smoothing if loss.smoothing > 0 else 1e200


cdef inline double compute_hinge_loss(LossParams loss, double dual, double margin_violation) noexcept nogil:
    """Return the loss, given margin_violation = 1 - margin and the dual variable that it implies."""
    return dual * (margin_violation - 0.5 * loss.smoothing * dual)


cdef inline void evaluate_loss(
    LossParams loss, const double* margins, Py_ssize_t count, LossDerivatives* out, bint with_values
) noexcept nogil:
    """Evaluate the loss at up to MAX_BATCH_SIZE margins. `out.value` is valid only if `with_values`."""
    cdef Py_ssize_t i
    cdef double dual, unclipped_dual
    cdef double inverse_smoothing = get_inverse_smoothing(loss)
    cdef double curvature = inverse_smoothing if loss.smoothing > 0 else 0
    if loss.is_logistic:
        simd.compute_log_loss(margins, count, &out.value[0] if with_values else NULL, out.dual, out.curvature)
        return
    for i in range(count):
        unclipped_dual = (1 - margins[i]) * inverse_smoothing
        dual = clip(unclipped_dual, 0, loss.dual_upper_bound)
        out.dual[i] = dual
        out.value[i] = compute_hinge_loss(loss, dual, 1 - margins[i])
        out.curvature[i] = curvature if dual == unclipped_dual else 0


cdef inline void compute_conjugates(LossParams loss, const double* duals, Py_ssize_t count, double* out) noexcept nogil:
    """Evaluate the conjugate at up to MAX_BATCH_SIZE dual variables."""
    cdef double[MAX_BATCH_SIZE] buffer
    cdef Py_ssize_t i
    if not loss.is_logistic:
        for i in range(count):
            out[i] = duals[i] * (1 - 0.5 * loss.smoothing * duals[i])
        return
    for i in range(count):
        buffer[i] = 1 - duals[i]
    simd.compute_logs(buffer, count, out)  # log(1 - a)
    simd.compute_logs(duals, count, buffer)  # log(a)
    for i in range(count):
        # The last term corrects for the rounding error of 1 - a, which is all of a when a is tiny.
        out[i] = -duals[i] * buffer[i] - (1 - duals[i]) * out[i] + (duals[i] - (1 - (1 - duals[i])))


cdef inline DualStep compute_hinge_step(LossParams loss, double dual, double margin, double diagonal) noexcept nogil:
    """Maximise the dual objective of a hinge loss exactly in one variable."""
    cdef DualStep step
    cdef double distance  # to the dual variable that the current margin implies
    step.gradient = 1 - margin - loss.smoothing * dual
    step.dual = clip_dual(
        dual + step.gradient * (1 / (diagonal + loss.smoothing + TINY_DENOMINATOR)), loss.dual_upper_bound
    )
    distance = clip_dual(dual + step.gradient * (1 / (loss.smoothing + TINY_DENOMINATOR)), loss.dual_upper_bound) - dual
    step.gap = distance * (step.gradient - 0.5 * loss.smoothing * distance)
    return step


cdef inline DualStep compute_logistic_step(double dual, double target, double diagonal) noexcept nogil:
    """Move a dual variable of the log loss towards `target`, which is sigmoid(-margin).

    An upper bound on the sigmoid's slope between the two gives a step that needs no logarithm and cannot overshoot.
    """
    cdef double max_slope = max(dual * (1 - dual), target * (1 - target))
    max_slope += clip_dual((0.5 - dual) * (target - 0.5), 0.25)  # the slope peaks at 1/2, if that is between them
    cdef double distance = target - dual
    return DualStep(
        dual=clip_dual(dual + distance / (1 + diagonal * max_slope), 1),
        gap=0.5 * distance * distance / (max_slope + TINY_DENOMINATOR),
        gradient=0,
    )


cdef inline DualStep compute_dual_step(LossParams loss, double dual, double margin, double diagonal) noexcept nogil:
    """Increase the dual objective of any loss in one variable."""
    if not loss.is_logistic:
        return compute_hinge_step(loss, dual, margin, diagonal)
    cdef DualStep step = compute_logistic_step(dual, 1 / (1 + exp(margin)), diagonal)
    cdef int _iteration
    for _iteration in range(MAX_EXTRA_LOGISTIC_STEPS):
        # A step that changes the margin by almost 1 was limited by the slope bound, so another one follows.
        if fabs(diagonal * (step.dual - dual)) < 0.9:
            break
        margin += diagonal * (step.dual - dual)
        dual = step.dual
        step.dual = compute_logistic_step(dual, 1 / (1 + exp(margin)), diagonal).dual
    return step
