"""The losses as Python objects, and kernels that evaluate them on precomputed margins.

With y in {-1, 1}, `signed_sample_weight` is y * C * sample_weight and `margins` is y * score. These and the other
per-sample arrays have shape (n_samples,). A kernel with `start` and `stop` processes only that range of samples.
"""

import numpy as np

from libc.math cimport INFINITY, copysign, fabs, log
from libc.stdint cimport int32_t

from fastlin._kernels.matrix.simd_dispatch cimport MAX_BATCH_SIZE, vector_dot


cdef class Loss:
    """The log loss, or a member of the hinge family. losses.pxd defines the parameters."""

    def __init__(self, *, bint logistic=False, double dual_upper_bound=1, double smoothing=0):
        self.params = LossParams(logistic, dual_upper_bound, smoothing)

    @property
    def logistic(self):
        return self.params.is_logistic

    @property
    def dual_upper_bound(self):
        return self.params.dual_upper_bound

    @property
    def smoothing(self):
        return self.params.smoothing

    @property
    def is_smooth(self):
        return self.params.is_logistic or self.params.smoothing > 0

    def compute_best_intercept(self, double positive_weight, double negative_weight):
        """Return the constant score that minimises the loss, given the total weight of each class."""
        if self.params.is_logistic:
            return log(positive_weight) - log(negative_weight)
        cdef double ratio = min(positive_weight, negative_weight) / max(positive_weight, negative_weight)
        # The optimum if both classes are in the quadratic region, and if the lighter one is in the linear region.
        cdef double quadratic_optimum = (1 - ratio) / (1 + ratio)
        cdef double linear_optimum = 1 - self.params.smoothing * self.params.dual_upper_bound * ratio
        return copysign(max(quadratic_optimum, linear_optimum), positive_weight - negative_weight)


LOSSES = {
    "log_loss": Loss(logistic=True),
    "hinge": Loss(),
    "squared_hinge": Loss(dual_upper_bound=INFINITY, smoothing=0.5),
    "modified_huber": Loss(dual_upper_bound=4, smoothing=0.5),
}


def compute_signed_weights(const int32_t[::1] codes, int32_t positive_code, double weight):
    """Return `weight` where codes == positive_code, and -weight elsewhere."""
    cdef Py_ssize_t i
    result = np.empty(len(codes))
    cdef double[::1] out = result
    for i in range(len(codes)):
        out[i] = weight * (2 * (codes[i] == positive_code) - 1)  # branchless: labels are unpredictable
    return result


def sum_class_weights(const double[::1] signed_sample_weight):
    """Return the total weights of the positive class and of the negative class, both non-negative."""
    cdef double[MAX_BATCH_SIZE] positive_parts, negative_parts, ones
    cdef double positive_total = 0, negative_total = 0
    cdef Py_ssize_t i, count, start = 0
    for i in range(MAX_BATCH_SIZE):
        ones[i] = 1
    while start < len(signed_sample_weight):
        count = min(MAX_BATCH_SIZE, len(signed_sample_weight) - start)
        for i in range(count):
            positive_parts[i] = clip(signed_sample_weight[start + i], 0, INFINITY)
            negative_parts[i] = positive_parts[i] - signed_sample_weight[start + i]
        positive_total += vector_dot(positive_parts, ones, count)
        negative_total += vector_dot(negative_parts, ones, count)
        start += count
    return positive_total, negative_total


def evaluate_on_line(
    Py_ssize_t start, Py_ssize_t stop, Loss loss, const double[::1] signed_sample_weight,
    const double[::1] margins, const double[::1] direction, double step_size,
):
    """Return the weighted loss at margins + step_size * direction, and its first two derivatives in `step_size`."""
    cdef LossDerivatives derivatives
    cdef double[MAX_BATCH_SIZE] trial_margins, weights, slope_weights, curvature_weights
    cdef double value = 0, slope = 0, curvature = 0
    cdef Py_ssize_t i, count
    with nogil:
        while start < stop:
            count = min(MAX_BATCH_SIZE, stop - start)
            for i in range(count):
                trial_margins[i] = margins[start + i] + step_size * direction[start + i]
                weights[i] = fabs(signed_sample_weight[start + i])
                slope_weights[i] = weights[i] * direction[start + i]
                curvature_weights[i] = slope_weights[i] * direction[start + i]
            evaluate_loss(loss.params, trial_margins, count, &derivatives, True)
            value += vector_dot(weights, derivatives.value, count)
            slope -= vector_dot(slope_weights, derivatives.dual, count)
            curvature += vector_dot(curvature_weights, derivatives.curvature, count)
            start += count
    return value, slope, curvature


def compute_derivatives(
    Py_ssize_t start, Py_ssize_t stop, Loss loss, const double[::1] signed_sample_weight, const double[::1] margins,
    double[::1] duals, double[::1] hessian_weights,
):
    """Compute duals = -loss'(margins) and hessian_weights = |signed_sample_weight| * loss''(margins).

    Either output may be None.
    """
    cdef LossDerivatives derivatives
    cdef Py_ssize_t i, count
    cdef bint has_duals = duals is not None
    cdef bint has_hessian_weights = hessian_weights is not None
    with nogil:
        while start < stop:
            count = min(MAX_BATCH_SIZE, stop - start)
            evaluate_loss(loss.params, &margins[start], count, &derivatives, False)
            if has_duals:
                for i in range(count):
                    duals[start + i] = derivatives.dual[i]
            if has_hessian_weights:
                for i in range(count):
                    hessian_weights[start + i] = derivatives.curvature[i] * fabs(signed_sample_weight[start + i])
            start += count


def sum_conjugates(
    Py_ssize_t start, Py_ssize_t stop, Loss loss, const double[::1] signed_sample_weight, const double[:] duals
):
    """Return sum(|signed_sample_weight| * conjugate(duals)), the loss term of the dual objective."""
    cdef double[MAX_BATCH_SIZE] contiguous_duals, conjugates, weights
    cdef double total = 0
    cdef Py_ssize_t i, count
    with nogil:
        while start < stop:
            count = min(MAX_BATCH_SIZE, stop - start)
            for i in range(count):
                contiguous_duals[i] = duals[start + i]
                weights[i] = fabs(signed_sample_weight[start + i])
            compute_conjugates(loss.params, contiguous_duals, count, conjugates)
            total += vector_dot(weights, conjugates, count)
            start += count
    return total
