"""Probability calibration by cross-validation: refits a model on folds, and calibrates the held-out scores."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastlin._data.dataset import Dataset
from fastlin._data.labels import Labels
from fastlin._data.matrix import split_row_ranges
from fastlin._data.multilabel import MultilabelTargets
from fastlin._estimators.base import BaseLinearClassifier
from fastlin._estimators.selection.folds import fit_masked_clone, make_train_mask
from fastlin._estimators.selection.splitters import draw_stratified_test_sets
from fastlin._parallel.executor import MIN_TASK_NS, SERIAL_EXECUTOR
from fastlin._prediction.calibration import fit_platt_scaling, fit_temperature_scaling
from fastlin._prediction.predictor import Predictor
from fastlin._prediction.scheme import JOINT_SCHEMES
from fastlin._utils.arrays import Floats, Indices, Mask

N_CALIBRATION_FOLDS = 5
CALIBRATION_SEED = 0

# All held-out scores would be n_samples * n_scores values, so these constants limit how many are in memory.
MAX_TEMPERATURE_SCORES = 2**23  # temperature scaling needs all classes at once, and subsamples the rows
MAX_PLATT_SCORES = 2**24  # Platt scaling processes a few classes at a time

FoldPredictors = list[tuple[Predictor, Indices]]  # each fold's predictor, with the indices of its held-out samples


def calibrate_by_refitting(
    model: BaseLinearClassifier, data: Dataset, *, in_parallel: bool = False, **params: Any
) -> Floats | None:
    """Return `sigmoid_` from clones of `model` with the parameters `params`, or None if it requires no calibration."""
    if not model._requires_calibration:
        return None

    def fit_fold(train_mask: Mask) -> BaseLinearClassifier:
        fold_model: BaseLinearClassifier = fit_masked_clone(
            model, data, train_mask, probability=False, probability_threshold=None, **params
        )
        return fold_model

    return calibrate_by_cross_validation(data, fit_fold, in_parallel=in_parallel)


def calibrate_by_cross_validation(
    data: Dataset, fit_fold: Callable[[Mask], BaseLinearClassifier], *, in_parallel: bool = False
) -> Floats:
    """Return `sigmoid_`, of shape (2, n_scores), whose rows are the slopes and the offsets of the log-odds.

    Parameters
    ----------
    data : Dataset
    fit_fold : callable
        Returns a model that is fitted to the samples that a mask of shape (n_samples,) selects.
    in_parallel : bool
        Whether the folds may be fitted concurrently.
    """
    test_sets, is_singleton = _split_samples(data)

    def fit_without(test_indices: Indices) -> Predictor:
        return fit_fold(make_train_mask(data.X.n_samples, test_indices) | is_singleton).get_predictor()

    executor = data.X.executor if in_parallel and data.X.pass_ns > MIN_TASK_NS else SERIAL_EXECUTOR
    predictors = executor.parallel_map(fit_without, test_sets)
    folds = list(zip(predictors, test_sets, strict=True))
    n_scores = predictors[0].n_scores
    if isinstance(data.targets, Labels) and predictors[0].scheme in JOINT_SCHEMES:
        return _calibrate_jointly(data, data.targets, folds, n_scores)
    return _calibrate_each_score(data, folds, n_scores)


def _split_samples(data: Dataset) -> tuple[list[Indices], Mask]:
    """Return the test set of each fold, and a mask of the samples that are the only one of their class.

    Every fold trains on those samples, so that its model has all classes. Samples with zero weight are in no test set.
    """
    n_samples = data.X.n_samples
    codes = data.targets.codes if isinstance(data.targets, Labels) else np.zeros(n_samples, np.int32)
    weighted_indices = np.arange(n_samples) if data.sample_weight is None else np.flatnonzero(data.sample_weight)
    weighted_codes = codes[weighted_indices]
    test_sets = draw_stratified_test_sets(weighted_codes, N_CALIBRATION_FOLDS, CALIBRATION_SEED)
    class_sizes = np.bincount(weighted_codes, minlength=codes.max() + 1)
    return [weighted_indices[test_set] for test_set in test_sets], class_sizes[codes] == 1


def _calibrate_jointly(data: Dataset, labels: Labels, folds: FoldPredictors, n_scores: int) -> Floats:
    n_held_out = sum(len(test_indices) for _, test_indices in folds)
    stride = 1 + n_held_out * n_scores // MAX_TEMPERATURE_SCORES
    sampled_folds = [(predictor, test_indices[::stride].copy()) for predictor, test_indices in folds]
    scores = np.vstack([predictor.compute_scores(data.X.take_rows(indices)) for predictor, indices in sampled_folds])
    sample_indices = np.concatenate([indices for _, indices in sampled_folds])
    return fit_temperature_scaling(scores, labels.codes[sample_indices], _take_sample_weight(data, sample_indices))


def _calibrate_each_score(data: Dataset, folds: FoldPredictors, n_scores: int) -> Floats:
    sample_indices = np.concatenate([test_indices for _, test_indices in folds])
    sample_weight = _take_sample_weight(data, sample_indices)
    calibration = np.empty((2, n_scores))
    for score_slice in split_row_ranges(n_scores, len(sample_indices), MAX_PLATT_SCORES):
        score_chunks = [
            chunk_scores[:, score_slice].copy()  # a view would keep the other scores in memory
            for predictor, test_indices in folds
            for _, chunk_scores in predictor.iter_score_chunks(data.X.take_rows(test_indices))
        ]
        for score_index, scores in enumerate(np.vstack(score_chunks).T, score_slice.start):
            is_positive = _get_positive_mask(data.targets, score_index, n_scores)[sample_indices]
            calibration[:, score_index] = fit_platt_scaling(scores, is_positive, sample_weight)
    return calibration


def _get_positive_mask(targets: Labels | MultilabelTargets, score_index: int, n_scores: int) -> Mask:
    """Return whether each sample has the class or the label that a score predicts."""
    if isinstance(targets, MultilabelTargets):
        return np.equal(targets.get_binary_labels(score_index).codes, 1)
    return np.equal(targets.codes, 1 if n_scores == 1 else score_index)


def _take_sample_weight(data: Dataset, indices: Indices) -> Floats:
    return np.ones(len(indices)) if data.sample_weight is None else data.sample_weight[indices]
