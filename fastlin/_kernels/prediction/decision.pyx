"""Conversion of scores to labels and probabilities."""

import numpy as np

cimport numpy as cnp
from cython cimport final
from libc.math cimport fabs, log
from libc.string cimport memcpy

from fastlin._kernels.batch.multiclass_losses cimport vector_max, vector_sum
from fastlin._kernels.matrix.simd_dispatch cimport MAX_BATCH_SIZE, simd

cnp.import_array()

SCORES = OUTPUT_SCORES
LABELS = OUTPUT_LABELS
PROBABILITIES = OUTPUT_PROBABILITIES
LOG_PROBABILITIES = OUTPUT_LOG_PROBABILITIES


# The two links write the probabilities of the negative and the positive class for up to MAX_BATCH_SIZE scores.

cdef inline void apply_logistic_link(
    const double* scores, Py_ssize_t count, bint as_logs, double* negative, double* positive
) noexcept nogil:
    """Both results have full relative precision, because they are computed from the smaller probability."""
    cdef double[MAX_BATCH_SIZE] magnitudes, log_losses, smaller_probabilities, unused
    cdef Py_ssize_t i
    cdef double score, smaller
    for i in range(count):
        magnitudes[i] = fabs(scores[i])
    simd.compute_log_loss(magnitudes, count, &log_losses[0] if as_logs else NULL, smaller_probabilities, unused)
    if as_logs:
        for i in range(count):
            score = scores[i]
            negative[i] = min(-score, 0.0) - log_losses[i]
            positive[i] = min(score, 0.0) - log_losses[i]
    else:
        for i in range(count):
            score = scores[i]
            smaller = smaller_probabilities[i]
            negative[i] = smaller if score > 0 else 1 - smaller
            positive[i] = 1 - smaller if score > 0 else smaller


cdef inline double clip_probability(double probability) noexcept nogil:
    """Exclude 0 and 1, so that the logarithms of both classes are finite."""
    return min(max(probability, 1e-300), 0.9999999999999999)


cdef inline void apply_modified_huber_link(
    const double* scores, Py_ssize_t count, bint as_logs, double* negative, double* positive
) noexcept nogil:
    """The score estimates 2 * p - 1 (Zhang 2004)."""
    cdef Py_ssize_t i
    cdef double score
    for i in range(count):
        score = scores[i]
        negative[i] = clip_probability((1 - score) / 2)
        positive[i] = clip_probability((1 + score) / 2)
        if as_logs:
            negative[i] = log(negative[i])
            positive[i] = log(positive[i])


cdef inline double sum_exponentials(const double* x, Py_ssize_t count) noexcept nogil:
    """Return sum(exp(x)), for x <= 0."""
    cdef double[MAX_BATCH_SIZE] buffer
    cdef Py_ssize_t size, start = 0
    cdef double total = 0
    while start < count:
        size = min(MAX_BATCH_SIZE, count - start)
        memcpy(buffer, x + start, size * sizeof(double))
        simd.exp_in_place(buffer, size)
        total += vector_sum(buffer, size)
        start += size
    return total


cdef inline void apply_softmax(double* scores, Py_ssize_t n_rows, Py_ssize_t n_scores, bint as_logs) noexcept nogil:
    """Replace each row of scores by its softmax, or by its log-softmax."""
    cdef Py_ssize_t i, k
    cdef double max_score, log_total, inverse_total
    cdef double* row
    for i in range(n_rows):
        row = scores + i * n_scores
        max_score = vector_max(row, n_scores)
        for k in range(n_scores):
            row[k] -= max_score
    if not as_logs:
        simd.exp_in_place(scores, n_rows * n_scores)
    for i in range(n_rows):
        row = scores + i * n_scores
        if as_logs:
            log_total = log(sum_exponentials(row, n_scores))
            for k in range(n_scores):
                row[k] -= log_total
        else:
            inverse_total = 1 / vector_sum(row, n_scores)
            for k in range(n_scores):
                row[k] *= inverse_total


@final
cdef class Decision:
    """The rule that converts a model's scores to labels and probabilities.

    An `output_kind` is one of SCORES, LABELS, PROBABILITIES and LOG_PROBABILITIES.

    Parameters
    ----------
    scheme : str
        "binary", "multilabel", "multinomial" or "crammer_singer". Any other value is one-vs-rest.
    link : {"log_loss", "modified_huber"} or None
        The loss that defines the probabilities. None supports no probabilities.
    classes : array of shape (n_classes,)
    threshold : float
        A binary model predicts classes[1] if its score exceeds this.
    sigmoid : array of shape (2, n_scores), or None
        Calibration: the link is applied to scores * sigmoid[0] + sigmoid[1].
    """

    def __init__(self, str scheme, link, classes, double threshold=0, sigmoid=None):
        self.is_binary = scheme == "binary"
        self.is_multilabel = scheme == "multilabel"
        self.is_softmax = scheme in ("multinomial", "crammer_singer")
        self.has_link = link is not None
        self.is_logistic = link == "log_loss"
        self.threshold = threshold
        self.classes = np.ascontiguousarray(classes)
        self.n_scores = 1 if self.is_binary else len(self.classes)
        if self.classes.ndim != 1 or len(self.classes) == 0 or (self.is_binary and len(self.classes) != 2):
            raise ValueError(f"classes_ has shape {self.classes.shape}, which is invalid for a {scheme} model.")
        self.is_calibrated = sigmoid is not None
        if self.is_calibrated:
            if np.shape(sigmoid) != (2, self.n_scores):
                raise ValueError(f"sigmoid_ must have shape (2, {self.n_scores}), not {np.shape(sigmoid)}.")
            self.sigmoid = np.ascontiguousarray(sigmoid, np.float64)
        if self.classes.dtype.kind in "biufUSmM":
            self.label_table = self.classes
        else:
            self.label_table = np.arange(len(self.classes))
        self.label_bytes = cnp.PyArray_BYTES(self.label_table)
        self.label_itemsize = self.label_table.itemsize

    cdef bint supports(self, int output_kind) noexcept:
        if output_kind == OUTPUT_LABELS:
            return not self.is_multilabel
        return output_kind == OUTPUT_SCORES or self.has_link

    cdef Py_ssize_t get_row_nbytes(self, int output_kind) noexcept nogil:
        if output_kind == OUTPUT_LABELS:
            return self.label_itemsize
        return sizeof(double) * (2 if self.is_binary and output_kind != OUTPUT_SCORES else self.n_scores)

    cdef void calibrate(self, double* scores, Py_ssize_t n_rows) noexcept nogil:
        cdef Py_ssize_t i, k
        cdef double* row
        if not self.is_calibrated:
            return
        for i in range(n_rows):
            row = scores + i * self.n_scores
            for k in range(self.n_scores):
                row[k] = row[k] * self.sigmoid[0, k] + self.sigmoid[1, k]

    cdef Py_ssize_t predict_class(self, double* scores) noexcept nogil:
        """Return the class index of one row, whose scores may be overwritten. A tie selects the first class."""
        cdef Py_ssize_t k, best = 0
        if self.is_binary:
            return scores[0] > self.threshold
        self.calibrate(scores, 1)
        cdef double max_score = scores[0]
        for k in range(1, self.n_scores):
            best = k if scores[k] > max_score else best
            max_score = max(max_score, scores[k])
        return best

    cdef void write_labels(self, double* scores, Py_ssize_t n_rows, char* out) noexcept nogil:
        cdef Py_ssize_t i, code
        cdef Py_ssize_t itemsize = self.label_itemsize
        for i in range(n_rows):
            code = self.predict_class(scores + i * self.n_scores)
            if itemsize == 8:  # a memcpy of constant size is inlined
                memcpy(out + 8 * i, self.label_bytes + 8 * code, 8)
            else:
                memcpy(out + itemsize * i, self.label_bytes + itemsize * code, itemsize)

    cdef void write_probabilities(self, double* scores, Py_ssize_t n_rows, bint as_logs, double* out) noexcept nogil:
        """Write the probabilities or their logarithms to `out`, which must equal `scores` unless `is_binary`."""
        cdef double[MAX_BATCH_SIZE] negative, positive
        cdef Py_ssize_t i, count, start = 0
        cdef Py_ssize_t n_values = n_rows * self.n_scores
        cdef bint is_multiclass = not (self.is_binary or self.is_multilabel)
        # One-vs-rest is normalised as a softmax of log-probabilities, which works even if they all underflow.
        cdef bint link_as_logs = as_logs or is_multiclass
        self.calibrate(scores, n_rows)
        while start < n_values and not self.is_softmax:
            count = min(MAX_BATCH_SIZE, n_values - start)
            if self.is_logistic:
                apply_logistic_link(scores + start, count, link_as_logs, negative, positive)
            else:
                apply_modified_huber_link(scores + start, count, link_as_logs, negative, positive)
            if self.is_binary:
                for i in range(count):
                    out[2 * (start + i)] = negative[i]
                    out[2 * (start + i) + 1] = positive[i]
            else:
                memcpy(out + start, positive, count * sizeof(double))
            start += count
        if is_multiclass:
            apply_softmax(out, n_rows, self.n_scores, as_logs)

    cdef void write_output(self, double* scores, Py_ssize_t n_rows, int output_kind, char* out) noexcept nogil:
        """Convert scores of shape (n_rows, n_scores), which are overwritten. They may be `out` if it has that shape."""
        cdef double* out_values = <double*> out
        if output_kind == OUTPUT_LABELS:
            self.write_labels(scores, n_rows, out)
            return
        if out_values != scores and (output_kind == OUTPUT_SCORES or not self.is_binary):
            memcpy(out_values, scores, n_rows * self.n_scores * sizeof(double))
            scores = out_values
        if output_kind != OUTPUT_SCORES:
            self.write_probabilities(scores, n_rows, output_kind == OUTPUT_LOG_PROBABILITIES, out_values)

    cdef get_label(self, Py_ssize_t code):
        """Return classes[code], as a Python scalar if the classes are numbers or strings."""
        if cnp.PyArray_ISNUMBER(self.classes) or cnp.PyArray_ISSTRING(self.classes):
            return cnp.PyArray_GETITEM(self.classes, cnp.PyArray_GETPTR1(self.classes, code))
        return self.classes[code]

    cdef allocate_row_output(self, int output_kind):
        cdef cnp.npy_intp size = self.get_row_nbytes(output_kind) // sizeof(double)
        return cnp.PyArray_SimpleNew(1, &size, cnp.NPY_DOUBLE)

    cpdef allocate_output(self, Py_ssize_t n_rows, int output_kind):
        """Return an uninitialised array for the output of `n_rows` rows. Pass it to `finalize_output` once filled.

        Labels and binary scores have shape (n_rows,), and the other outputs (n_rows, n_classes).
        """
        cdef cnp.npy_intp[2] shape = [n_rows, self.get_row_nbytes(output_kind) // sizeof(double)]
        cdef int ndim = 1 if self.is_binary and output_kind == OUTPUT_SCORES else 2
        if output_kind != OUTPUT_LABELS:
            return cnp.PyArray_SimpleNew(ndim, shape, cnp.NPY_DOUBLE)
        if cnp.PyArray_ISNUMBER(self.label_table) and cnp.PyArray_ISNOTSWAPPED(self.label_table):
            return cnp.PyArray_SimpleNew(1, shape, cnp.PyArray_TYPE(self.label_table))
        return np.empty(n_rows, self.label_table.dtype)

    cpdef finalize_output(self, out, int output_kind):
        """Return `out`, with class indices replaced by labels if the labels could not be written directly."""
        if output_kind == OUTPUT_LABELS and self.label_table is not self.classes:
            return self.classes.take(out)
        return out

    def apply(self, scores, int output_kind):
        """Return the output for finite scores of shape (n_samples, n_scores)."""
        cdef double[:, ::1] scores_copy = np.array(scores, np.float64, order="C")
        if scores_copy.shape[1] != self.n_scores or not self.supports(output_kind):
            raise ValueError(
                f"coef_ gives {scores_copy.shape[1]} scores, but the model's classes_ need {self.n_scores}."
            )
        out = self.allocate_output(len(scores_copy), output_kind)
        cdef char* out_bytes = cnp.PyArray_BYTES(out)
        with nogil:
            self.write_output(&scores_copy[0, 0], scores_copy.shape[0], output_kind, out_bytes)
        return self.finalize_output(out, output_kind)
