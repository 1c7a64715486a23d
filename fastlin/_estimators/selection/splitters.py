"""Stratified splits of the samples, for cross-validation, calibration and early stopping."""

import numbers
from collections.abc import Iterable, Sized
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.dataset import Dataset
from fastlin._data.device.detection import is_device_array
from fastlin._data.labels import Labels
from fastlin._utils import validation
from fastlin._utils.arrays import Codes, Indices, Mask

DEFAULT_N_FOLDS = 5
CEILING_TOLERANCE = 1e-9  # prevents a rounding error in `count * fraction` from selecting one more sample


class Fold(NamedTuple):
    train_indices: Indices
    test_indices: Indices


def validate_folds(cv: Any, data: Dataset, X: Any, groups: Any, seed: int) -> list[Fold]:
    """Return the folds that the user's `cv` specifies.

    Parameters
    ----------
    cv : int, splitter, iterable of (train, test) or None
        An integer is a number of folds for `make_shuffled_folds`, and None is `DEFAULT_N_FOLDS`.
    data : Dataset
    X, groups
        The user's arguments, which are passed to a splitter.
    seed : int
        The seed of the shuffle, if `cv` is a number of folds.
    """
    if cv is None or isinstance(cv, numbers.Integral):
        n_folds = DEFAULT_N_FOLDS if cv is None else validation.check_integer("cv", cv, 2)
        if groups is not None:
            raise ValueError("groups needs a splitter that uses them. Pass cv=sklearn.model_selection.GroupKFold().")
        return make_shuffled_folds(data, n_folds, seed)

    if hasattr(cv, "split") and not isinstance(cv, str | type):
        cv = cv.split(X, data.targets.decode(), _copy_to_host(groups))
    is_iterable = isinstance(cv, Iterable) and not isinstance(cv, str)
    splits: list[Any] = list(cv) if is_iterable else []
    if not is_iterable or not all(isinstance(split, Sized) and len(split) == 2 for split in splits):
        raise TypeError(f"cv must be a number of folds, a splitter or pairs of (train, test) indices, not {cv!r:.80}.")
    if not splits:
        raise ValueError("cv yielded no folds. If it is a generator, it may be exhausted: pass a list.")
    n_samples = data.X.n_samples
    return [
        Fold(_validate_indices(train, n_samples, fold_index), _validate_indices(test, n_samples, fold_index))
        for fold_index, (train, test) in enumerate(splits)
    ]


def make_shuffled_folds(data: Dataset, n_folds: int, seed: int) -> list[Fold]:
    """Return the folds of `StratifiedKFold`, or of `KFold` for multilabel targets, for a permutation of the samples.

    Without the permutation, each fold of sorted data would test a range of values that its training set lacks. The
    indices of each fold are sorted.
    """
    n_samples = data.X.n_samples
    validation.check_integer("cv", n_folds, 2)
    if n_folds > n_samples:
        raise ValueError(f"cv={n_folds} needs at least as many samples, but n_samples={n_samples}. Use fewer folds.")
    permutation = np.random.default_rng(seed).permutation(n_samples)
    sample_folds = np.empty(n_samples, np.int64)
    if isinstance(data.targets, Labels):
        sample_folds[permutation] = assign_stratified_folds(data.targets.codes[permutation], n_folds)
    else:
        fold_sizes = np.bincount(np.arange(n_samples) % n_folds)
        sample_folds[permutation] = np.repeat(np.arange(n_folds), fold_sizes)
    return [
        Fold(np.flatnonzero(sample_folds != fold_index), np.flatnonzero(sample_folds == fold_index))
        for fold_index in range(n_folds)
    ]


def assign_stratified_folds(codes: Codes, n_folds: int) -> Indices:
    """Return the index of the fold that tests each sample, as in scikit-learn's `StratifiedKFold`.

    The samples are grouped by class, in the order of each class's first appearance, and assigned to the folds
    round-robin. That determines how many samples of each class a fold gets. Within a class, the folds then get
    consecutive samples.
    """
    n_samples = len(codes)
    first_indices = np.full(codes.max() + 1, n_samples)
    np.minimum.at(first_indices, codes, np.arange(n_samples))
    class_keys = first_indices[codes]
    order = np.argsort(class_keys, kind="stable")
    round_robin_folds = np.arange(n_samples) % n_folds
    # Sorting the combined key sorts the fold indices within each class.
    combined_keys = class_keys[order] * n_folds + round_robin_folds
    sample_folds = np.empty(n_samples, np.int64)
    sample_folds[order] = np.sort(combined_keys) % n_folds
    return sample_folds


def draw_stratified_test_sets(codes: Codes, n_folds: int, seed: int) -> list[Indices]:
    """Partition the samples at random into at most `n_folds` stratified, non-empty sets of sorted indices."""
    order = _shuffle_within_classes(codes, seed)
    return [np.sort(order[fold_index::n_folds]) for fold_index in range(min(n_folds, len(order)))]


def draw_stratified_validation_mask(codes: Codes, fraction: float, seed: int) -> Mask:
    """Select about `fraction` of the samples of each class at random, but never all samples of a class."""
    class_sizes = np.bincount(codes)
    class_ends = np.cumsum(class_sizes)
    class_starts = class_ends - class_sizes
    # Rounding the cumulative counts, and not the count of each class, keeps the total close to `fraction`.
    cumulative_counts = np.ceil(class_ends * fraction - CEILING_TOLERANCE)
    validation_counts = np.minimum(np.diff(cumulative_counts, prepend=0), class_sizes - 1)
    validation_ends = np.repeat(class_starts + validation_counts, class_sizes)
    mask = np.zeros(len(codes), bool)
    mask[_shuffle_within_classes(codes, seed)] = np.arange(len(codes)) < validation_ends
    return mask


def _shuffle_within_classes(codes: Codes, seed: int) -> Indices:
    """Return the sample indices sorted by class, in random order within each class."""
    permutation = np.random.default_rng(seed).permutation(len(codes))
    return permutation[np.argsort(codes[permutation], kind="stable")]


def _copy_to_host(array: Any) -> Any:
    if not is_device_array(array):
        return array
    from fastlin._data.device.backend import get_backend

    return get_backend(array).to_host(array)


def _validate_indices(indices_or_mask: Any, n_samples: int, fold_index: int) -> Indices:
    indices = np.asarray(_copy_to_host(indices_or_mask))
    if indices.dtype == bool and indices.shape == (n_samples,):
        indices = np.flatnonzero(indices)
    if indices.size == 0:
        raise ValueError(f"Fold {fold_index} of cv has no rows in its training set or its test set.")
    if indices.ndim != 1 or indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= n_samples:
        raise ValueError(f"Fold {fold_index} of cv must list row numbers from 0 to {n_samples - 1}.")
    return indices.astype(np.int64)
