"""Missing values in Gaussian classes: conditional means, and expectation-maximisation (EM) for the scatter.

Dempster, Laird and Rubin (1977), "Maximum likelihood from incomplete data via the EM algorithm".
"""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastlin._data.dataset import Dataset
from fastlin._data.matrix import DesignMatrix, split_row_ranges
from fastlin._data.matrix_ops import to_dense, wrap_dense
from fastlin._estimators.generative.covariance import CovarianceOptions, Whitening, build_whitening, compute_covariance
from fastlin._estimators.generative.scatter import (
    SamplesByClass,
    Scatter,
    add_fourth_moments,
    compute_class_moments,
    compute_scatter_matrices,
)
from fastlin._kernels.prediction import gaussian
from fastlin._parallel.executor import raise_if_cancelled
from fastlin._utils.arrays import Floats, Indices

MAX_EM_ITERATIONS = 500
EM_TOL = 1e-7  # on the largest change of a mean or covariance entry, in units of the features' standard deviations

# Imputing a row takes time that is cubic in the number of features. Beyond this many, chunks shrink accordingly, so
# that each remains a short, interruptible call.
CUBIC_COST_FEATURES = 300

# A feature is constant if its total variance is at most (CONSTANT_RTOL * mean) ** 2 + CONSTANT_VARIANCE_ATOL.
CONSTANT_RTOL = 1e-12
CONSTANT_VARIANCE_ATOL = 1e-190


def chunk_by_missing_pattern(X: DesignMatrix, row_indices: Indices) -> list[Indices]:
    """Split `row_indices` into chunks in which the rows that miss the same features are adjacent.

    The imputation kernel reuses its factorisation for adjacent rows with the same pattern.
    """
    n_features = X.n_features
    hash_coef = np.random.default_rng(0).random(n_features)
    pattern_hashes = [
        np.isnan(to_dense(X.take_rows(row_indices[row_slice]))) @ hash_coef
        for row_slice in split_row_ranges(len(row_indices), n_features)
    ]
    # Rounding to float32 removes differences that arise from the order of summation.
    order = np.argsort(np.concatenate(pattern_hashes).astype(np.float32), kind="stable")
    sorted_indices = row_indices[order]
    cost_per_row = n_features * (1 + (n_features / CUBIC_COST_FEATURES) ** 2)
    return [sorted_indices[row_slice] for row_slice in split_row_ranges(len(sorted_indices), cost_per_row)]


def impute_in_place(rows: Floats, precision: Floats) -> None:
    """Replace each NaN in `rows` by its conditional mean under a zero-mean Gaussian with this inverse covariance."""
    _check_imputation(gaussian.impute_conditional_means(rows, precision, None, None, None, None))


def impute_with_score_variances(rows: Floats, precision: Floats, coef: Floats) -> Floats:
    """Impute as `impute_in_place` does, and return the conditional variance of each entry of `rows @ coef`."""
    variances = np.zeros((len(rows), coef.shape[1]))
    coef_rows = np.ascontiguousarray(coef.T)
    _check_imputation(gaussian.impute_conditional_means(rows, precision, None, None, coef_rows, variances))
    return variances


def _check_imputation(succeeded: bool) -> None:
    if not succeeded:
        raise ValueError("The covariance is too close to singular to impute missing values. Increase shrinkage or tol.")


class EMEstimate(NamedTuple):
    """The parameters after an iteration of EM."""

    scatter: Scatter
    covariance: Floats
    precision: Floats  # of the regularised covariance with which the next iteration imputes


def estimate_scatter_by_em(
    complete_scatter: Scatter,
    dataset: Dataset,
    incomplete_rows: Indices,
    initial_means: Floats,
    options: CovarianceOptions,
) -> tuple[Scatter, float]:
    """Estimate the scatter of the complete and the incomplete samples together.

    Parameters
    ----------
    complete_scatter : Scatter
        The scatter of the earlier batches and of the complete samples. It is not modified.
    incomplete_rows : array
        The indices of the samples of `dataset` that have missing values and a positive weight.
    initial_means : array of shape (n_classes, n_features)
        The values that the first iteration imputes.

    Returns
    -------
    scatter : Scatter
    change : float
        The change in the last iteration, in the units of `EM_TOL`.
    """
    n_matrices = len(complete_scatter.products)
    chunks = _split_incomplete_rows(dataset, incomplete_rows, by_class=n_matrices > 1)
    executor = dataset.X.executor.limit_threads(len(chunks))
    prior_shrinkage = _compute_prior_shrinkage(complete_scatter, dataset, incomplete_rows)
    estimate: EMEstimate | None = None
    change = np.inf

    def compute_chunk_scatter(indices: Indices) -> Scatter:
        raise_if_cancelled()
        means = initial_means if estimate is None else estimate.scatter.means
        return _compute_expected_scatter(dataset, indices, means, estimate, n_matrices, options)

    def run_e_step(worker_index: int) -> Scatter:
        first_chunk, *other_chunks = chunks[worker_index :: executor.n_threads]
        worker_scatter = compute_chunk_scatter(first_chunk)
        for indices in other_chunks:
            worker_scatter.add(compute_chunk_scatter(indices))
        return worker_scatter

    for _ in range(MAX_EM_ITERATIONS):
        scatter = copy.deepcopy(complete_scatter)
        for worker_scatter in executor.parallel_map(run_e_step, range(executor.n_threads)):
            scatter.add(worker_scatter)
        _zero_constant_features(scatter)
        covariance, _ = compute_covariance(scatter, options)
        regularized = (1 - prior_shrinkage) * covariance + prior_shrinkage * np.diag(np.diagonal(covariance))
        whitening = build_whitening(scatter, options, regularized)
        if estimate is not None:
            change = _measure_change(estimate, scatter, covariance, whitening)
        estimate = EMEstimate(scatter, covariance, whitening.compute_precision())
        if change <= EM_TOL:
            break
    return scatter, change


def _split_incomplete_rows(dataset: Dataset, incomplete_rows: Indices, *, by_class: bool) -> list[Indices]:
    """Return the chunks of the E-step. If `by_class`, each has samples of one class only."""
    groups = [incomplete_rows]
    if by_class:
        codes = dataset.labels.codes[incomplete_rows]
        groups = [incomplete_rows[codes == code] for code in np.unique(codes)]
    return [chunk for group in groups for chunk in chunk_by_missing_pattern(dataset.X, group)]


def _measure_change(previous: EMEstimate, scatter: Scatter, covariance: Floats, whitening: Whitening) -> float:
    """Return the largest change of a class mean or a covariance entry, for features scaled to unit variance."""
    features = whitening.used_features
    scales = whitening.scales
    mean_changes = np.abs(scatter.means - previous.scatter.means)[scatter.totals > 0][:, features] * scales
    covariance_changes = np.abs(covariance - previous.covariance)[np.ix_(features, features)] * scales * scales[:, None]
    return float(max(mean_changes.max(initial=0), covariance_changes.max(initial=0)))


def _compute_prior_shrinkage(complete_scatter: Scatter, dataset: Dataset, incomplete_rows: Indices) -> float:
    """Return the fraction by which the correlations used for imputation are shrunk towards zero.

    With too few complete samples the likelihood has no maximum, and EM would approach a singular covariance. The
    shrinkage acts like the ridge prior in Schafer (1997), "Analysis of incomplete multivariate data". It is 0 from
    `2 * (n_features + n_classes)` complete samples on, and at most `n_features / (n_samples + n_features)`.
    """
    n_classes, n_features = complete_scatter.means.shape
    complete_weight = float(complete_scatter.totals.sum())
    incomplete_weight: float = len(incomplete_rows)
    if dataset.sample_weight is not None:
        incomplete_weight = float(dataset.sample_weight[incomplete_rows].sum())
    samples_per_weight = max(1, len(incomplete_rows) / incomplete_weight)  # undoes weights that were scaled down
    deficit = max(0, 1 - complete_weight * samples_per_weight / (2 * (n_features + n_classes)))
    n_samples = (complete_weight + incomplete_weight) * samples_per_weight
    return float(deficit * n_features / (n_samples + n_features))


def _zero_constant_features(scatter: Scatter) -> None:
    """Remove the variance that rounding in the imputation gives a constant feature, which EM would shrink forever."""
    means = scatter.means[scatter.totals > 0]
    total_variances = scatter.squares.sum(axis=0) / scatter.totals.sum() + np.ptp(means, axis=0) ** 2
    is_constant = total_variances <= (CONSTANT_RTOL * means[0]) ** 2 + CONSTANT_VARIANCE_ATOL
    scatter.means[:, is_constant] = means[0, is_constant]
    scatter.squares[:, is_constant] = 0
    scatter.products[:, is_constant, :] = 0
    scatter.products[:, :, is_constant] = 0


def _compute_expected_scatter(
    dataset: Dataset,
    indices: Indices,
    means: Floats,
    estimate: EMEstimate | None,
    n_matrices: int,
    options: CovarianceOptions,
) -> Scatter:
    """Return the expected scatter of the samples at `indices`: that of the imputed rows plus their uncertainty.

    In the first iteration, `estimate` is None and each missing value is replaced by its class's entry of `means`.
    """
    n_features = dataset.X.n_features
    labels = dataset.labels.take_rows(indices)
    sample_weight = np.ones(len(indices)) if dataset.sample_weight is None else dataset.sample_weight[indices]
    deviations = to_dense(dataset.X.take_rows(indices))
    deviations -= means[labels.codes]
    conditional_covariance = np.zeros((n_features, n_features))  # the weighted sum over the samples
    if estimate is None:
        np.nan_to_num(deviations, copy=False)
    else:
        succeeded = gaussian.impute_conditional_means(
            deviations, estimate.precision, sample_weight, conditional_covariance, None, None
        )
        _check_imputation(succeeded)

    samples = SamplesByClass(Dataset(wrap_dense(deviations), labels, sample_weight))
    scatter = compute_class_moments(samples)
    scatter.products = compute_scatter_matrices(scatter, samples, n_matrices)
    if options.shrinkage is None and estimate is not None:
        add_fourth_moments(scatter.fourth_moments, samples, replace(estimate.scatter, means=np.zeros_like(means)))
    matrix_index = labels.codes[0] if n_matrices > 1 else 0
    scatter.products[matrix_index] += conditional_covariance
    scatter.squares += np.outer(scatter.compute_class_frequencies(), np.diagonal(conditional_covariance))
    scatter.means += means
    return scatter
