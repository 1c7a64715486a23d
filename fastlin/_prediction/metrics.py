"""Accuracy and log loss of a predictor."""

import sys

import numpy as np

from fastlin._data.labels import Labels
from fastlin._data.matrix import DesignMatrix
from fastlin._data.multilabel import MultilabelTargets
from fastlin._kernels.prediction.decision import LOG_PROBABILITIES
from fastlin._prediction.predictor import Predictor
from fastlin._prediction.targets import align_targets
from fastlin._utils.arrays import Array, Floats

MIN_PROBABILITY = sys.float_info.epsilon  # the value at which scikit-learn's log_loss clips


def compute_accuracy(
    predictor: Predictor, X: DesignMatrix, targets: Labels | MultilabelTargets, sample_weight: Floats | None
) -> float:
    """Return the weighted fraction of correct predictions. A multilabel sample is correct if all its labels are."""
    targets = align_targets(predictor, targets, allow_unknown=True)
    if isinstance(targets, MultilabelTargets):
        is_correct = (predictor.predict_indicator(X) != targets.indicator).sum(axis=1) == 0
    else:
        is_correct = predictor.predict_class_indices(X) == targets.codes
    return float(np.average(is_correct, weights=sample_weight))


def compute_log_loss(
    predictor: Predictor, X: DesignMatrix, targets: Labels | MultilabelTargets, sample_weight: Floats | None
) -> float:
    """Return the weighted mean log loss. The codes of `targets` must index `predictor.classes`."""
    if X.is_on_device and isinstance(targets, Labels):
        from fastlin._prediction.device import DeviceScorer

        log_likelihoods = DeviceScorer(predictor, X).compute_log_likelihoods(targets.codes)
        return -float(np.average(np.maximum(log_likelihoods, np.log(MIN_PROBABILITY)), weights=sample_weight))
    losses = np.empty(X.n_samples)
    for row_slice, scores in predictor.iter_score_chunks(X):
        y_true = targets.codes[row_slice] if isinstance(targets, Labels) else targets.indicator[row_slice].toarray()
        log_proba = predictor.decision.apply(scores, LOG_PROBABILITIES)
        losses[row_slice] = -compute_log_likelihoods(log_proba, y_true).sum(axis=1)
    return float(np.average(losses, weights=sample_weight))


def compute_log_likelihoods(log_proba: Floats, y_true: Array) -> Floats:
    """Return the log-probabilities of the true outcomes, clipped at `log(MIN_PROBABILITY)`.

    Parameters
    ----------
    log_proba : array of shape (n_samples, n_classes)
    y_true : array of shape (n_samples,), or (n_samples, n_classes) for multilabel targets
        Class indices, or an indicator matrix. An index of n_classes or more is a class whose probability is 0.

    Returns
    -------
    array of shape (n_samples, 1), or (n_samples, n_classes) for multilabel targets
    """
    if y_true.ndim == 2:
        log_complement = np.log(np.maximum(-np.expm1(log_proba), MIN_PROBABILITY))
        log_likelihoods = np.where(y_true, log_proba, log_complement)
    else:
        class_indices = y_true[:, None]
        is_known = class_indices < log_proba.shape[1]
        known_log_proba = np.take_along_axis(log_proba, np.where(is_known, class_indices, 0), axis=1)
        log_likelihoods = np.where(is_known, known_log_proba, -np.inf)
    return np.asarray(np.maximum(log_likelihoods, np.log(MIN_PROBABILITY)))
