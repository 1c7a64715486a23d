"""The multinomial likelihood with missing values, which `MultinomialNB` and `ComplementNB` share.

A sample with missing values is a draw from the multinomial distribution restricted to its observed features.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastlin._data.adapters.matrices import check_non_negative
from fastlin._data.dataset import Dataset
from fastlin._data.matrix import DesignMatrix
from fastlin._data.matrix_ops import get_values, iter_chunks, locate_entries, replace_values, wrap_pattern
from fastlin._estimators.generative.constants import TINY
from fastlin._estimators.generative.naive_bayes.counts import add_previous_counts, sum_over_features
from fastlin._estimators.generative.training_batch import TrainingBatch
from fastlin._utils.arrays import Codes, Floats

MAX_MM_ITERATIONS = 2000
MM_TOL = 1e-11  # on the relative change of each feature probability

# These keep two differences that can cancel positive.
MAX_MISSING_PROBABILITY = 1 - 1e-12
MIN_RELATIVE_EXPOSURE = 1e-13


def count_features(
    batch: TrainingBatch, previous_counts: Floats | None, alpha: Floats, estimator_name: str, *, is_incremental: bool
) -> Floats:
    """Return the total count of each feature in each class, with shape (n_features, n_classes).

    The result includes `previous_counts`, the `feature_count_` of earlier batches, and the expected counts of the
    missing values of `batch`. Raises an error if X has a negative value.
    """
    class_sums = batch.compute_class_sums()
    has_missing_values = batch.has_missing_values(class_sums)
    if class_sums.has_negative:
        check_non_negative(batch.X, batch.feature_names, f"{estimator_name} requires non-negative counts.")
    counts = class_sums.sums
    add_previous_counts(counts, previous_counts, batch)
    if not has_missing_values:
        return counts
    if not is_incremental:
        batch.compute_missing_weights(require_all_features=True)  # raises an error for a feature that is never observed
    return _add_expected_counts(counts, batch.dataset, alpha)


class ObservedChunk(NamedTuple):
    """The terms from which the scores of a chunk of samples with missing values are computed."""

    row_slice: slice
    observed: DesignMatrix  # the chunk with 0 instead of NaN
    missing_indicator: DesignMatrix  # 1 where the chunk has NaN
    total_counts: Floats  # the sum of each sample's observed values, of shape (n_samples, 1)
    log_observed_mass: Floats  # the log of the total probability of its observed features, (n_samples, n_classes)


def iter_observed_chunks(X: DesignMatrix, log_probabilities: Floats) -> Iterator[ObservedChunk]:
    """Yield the chunks of `X`, for feature `log_probabilities` of shape (n_features, n_classes)."""
    probabilities = np.exp(log_probabilities)
    for row_slice, chunk in iter_chunks(X, log_probabilities.shape[1]):
        is_missing = np.isnan(get_values(chunk))
        observed = replace_values(chunk, np.where(is_missing, 0, get_values(chunk)))
        missing_indicator = replace_values(chunk, is_missing)
        if X.is_sparse:
            observed_mass = 1 - missing_indicator.matmul(probabilities)
        else:  # the direct sum avoids cancellation if the mass is small
            observed_mass = replace_values(chunk, ~is_missing).matmul(probabilities)
        total_counts = compute_row_sums(observed)[:, None]
        yield ObservedChunk(row_slice, observed, missing_indicator, total_counts, np.log(observed_mass.clip(TINY)))


def compute_row_sums(X: DesignMatrix) -> Floats:
    """Return the sum of each row of `X`."""
    return X.compute_scores(np.ones(X.n_features), 0)


class IncompleteSamples(NamedTuple):
    """The samples that have both missing values and a positive weighted count."""

    # Row i has a 1 in column `feature * n_classes + codes[i]` for each missing feature of sample i, so its product with
    # a flattened (n_features, n_classes) array sums the entries of the missing features in the sample's class.
    missing_indicator: DesignMatrix
    total_counts: Floats  # the sum of the observed values, times the sample weight
    codes: Codes


def _add_expected_counts(counts: Floats, dataset: Dataset, alpha: Floats) -> Floats:
    """Return the observed `counts` plus the expected counts of the missing values of `dataset`.

    The likelihood is that of Luce's choice model. It is maximised by the minorisation-maximisation (MM) algorithm of
    Hunter (2004), "MM algorithms for generalized Bradley-Terry models".
    """
    missing_indicator, observed_totals, codes = _find_incomplete_samples(dataset)
    if not len(codes):
        return counts
    smoothed_counts = counts + alpha[:, None]
    class_totals = sum_over_features(smoothed_counts)
    probabilities = smoothed_counts / np.maximum(class_totals, TINY)
    for _ in range(MAX_MM_ITERATIONS):
        missing_mass = np.minimum(
            missing_indicator.compute_scores(probabilities.reshape(-1), 0), MAX_MISSING_PROBABILITY
        )
        expected_totals = observed_totals / (1 - missing_mass)  # of each sample, if no feature were missing
        # The exposure is the expected number of draws in a class during which a feature was observable.
        unobservable_draws = missing_indicator.rmatvec_with_intercept(expected_totals)[:-1].reshape(counts.shape)
        all_draws = class_totals + np.bincount(codes, expected_totals * missing_mass, len(class_totals))
        exposure = np.maximum(all_draws - unobservable_draws, MIN_RELATIVE_EXPOSURE * class_totals + TINY)

        previous_probabilities = probabilities
        probabilities = smoothed_counts / exposure
        probabilities /= np.maximum(sum_over_features(probabilities), TINY)
        if (np.abs(probabilities - previous_probabilities) <= MM_TOL * probabilities).all():
            break
    return counts + probabilities * unobservable_draws


def _find_incomplete_samples(dataset: Dataset) -> IncompleteSamples:
    X = dataset.X
    n_classes = len(dataset.labels.classes)
    n_counts = X.n_features * n_classes
    index_dtype = np.int32 if n_counts < 2**31 else np.int64
    indices = []
    missing_per_sample = []
    total_counts = []
    codes = []
    for row_slice, chunk in iter_chunks(X):
        is_missing = np.isnan(get_values(chunk))
        chunk_codes = dataset.labels.codes[row_slice]
        chunk_totals = compute_row_sums(replace_values(chunk, np.where(is_missing, 0, get_values(chunk))))
        if dataset.sample_weight is not None:
            chunk_totals *= dataset.sample_weight[row_slice]
        rows, columns = locate_entries(chunk, is_missing)
        has_counts = chunk_totals[rows] > 0
        rows = rows[has_counts]
        columns = columns[has_counts]
        incomplete_rows, n_missing = np.unique(rows, return_counts=True)

        indices.append((columns.astype(np.int64) * n_classes + chunk_codes[rows]).astype(index_dtype))
        missing_per_sample.append(n_missing)
        total_counts.append(chunk_totals[incomplete_rows])
        codes.append(chunk_codes[incomplete_rows])
    missing_indicator = wrap_pattern(np.concatenate(indices), np.concatenate(missing_per_sample), n_counts, X.executor)
    return IncompleteSamples(missing_indicator, np.concatenate(total_counts), np.concatenate(codes))
