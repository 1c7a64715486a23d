"""Arithmetic on the counts of naive Bayes, which have shape (n_features, n_classes) unless stated otherwise."""

import numpy as np

from fastlin._data.matrix_ops import wrap_dense
from fastlin._estimators.generative.constants import TINY
from fastlin._estimators.generative.training_batch import TrainingBatch
from fastlin._kernels.prediction import class_counts
from fastlin._parallel.executor import Executor
from fastlin._utils.arrays import Floats

LOG_NS = 3.0  # the time to compute one smoothed logarithm


def add_previous_counts(counts: Floats, previous_counts: Floats | None, batch: TrainingBatch) -> None:
    """Add the counts of earlier batches, of shape (n_known_classes, n_features), to the `counts` of `batch`."""
    if batch.known_class_indices is None or previous_counts is None:
        return
    if len(previous_counts) < len(batch.classes):
        counts[:, batch.known_class_indices] += previous_counts.T
    else:
        counts += previous_counts.T


def sum_over_features(counts: Floats) -> Floats:
    """Return `counts.sum(axis=0)`."""
    if counts.flags.f_contiguous:
        return np.asarray(counts.sum(axis=0))
    # NumPy is slow at this for a row-major array with few columns.
    return wrap_dense(counts).rmatvec_with_intercept(np.ones(len(counts)))[:-1]


def compute_smoothed_log_probabilities(
    counts: Floats,
    sign: float,
    feature_offsets: Floats,
    class_offsets: Floats | float,
    class_totals: Floats,
    executor: Executor,
) -> Floats:
    """Return `log((sign * counts + feature_offsets[:, None] + class_offsets) / class_totals)`, row-major.

    The logarithm of 0 is finite, about -690.
    """
    log_probabilities = np.empty(counts.shape)
    log_totals = np.log(np.maximum(class_totals, TINY))
    class_offsets = class_offsets + np.zeros(len(class_totals))

    def compute_chunk(_: int, start: int, stop: int) -> None:
        class_counts.compute_smoothed_logs(
            start, stop, counts, sign, feature_offsets, class_offsets, log_totals, log_probabilities
        )

    executor.parallel_for(compute_chunk, len(counts), LOG_NS * counts.size)
    return log_probabilities
