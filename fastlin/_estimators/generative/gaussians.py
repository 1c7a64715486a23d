"""Fitting Gaussian classes: from the covariance matrix, by EM for missing values, or matrix-free for wide data."""

import copy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastlin._data.adapters.matrices import MAX_ABS_VALUE, check_values
from fastlin._data.matrix import DesignMatrix
from fastlin._data.matrix_ops import to_dense
from fastlin._data.partitioned.base import PartitionedDataset
from fastlin._estimators.generative.covariance import (
    CovarianceOptions,
    Discriminant,
    ShrinkageCoefficients,
    Whitening,
    build_whitening,
    center_class_means,
    compute_covariance,
    compute_discriminant,
    is_low_rank,
    pool_covariance,
)
from fastlin._estimators.generative.few_samples import (
    calibrate_discriminant,
    compute_default_shrinkage,
    has_too_few_samples,
)
from fastlin._estimators.generative.missing_values import estimate_scatter_by_em
from fastlin._estimators.generative.partition_tasks import FourthMomentsTask, ScatterTask
from fastlin._estimators.generative.priors import compute_finite_log_priors
from fastlin._estimators.generative.scatter import (
    SamplesByClass,
    Scatter,
    add_fourth_moments,
    compute_class_moments,
    compute_scatter_matrices,
)
from fastlin._estimators.generative.training_batch import WEIGHT_SUM_TOL, TrainingBatch
from fastlin._estimators.generative.wide_lda import (
    compute_wide_shrinkage,
    estimate_effective_rank,
    estimate_squared_norm,
    solve_wide_discriminant,
)
from fastlin._utils.arrays import Floats
from fastlin._utils.memory import check_memory
from fastlin._utils.pickling import pickle_as
from fastlin.exceptions import ConvergenceWarning, warn

MAX_COVARIANCE_FEATURES = 10_000  # the covariance then takes 800 MB

# Unless the covariance is required, the matrix-free solver is used beyond any of these limits.
MAX_SPARSE_COVARIANCE_FEATURES = 3000
MAX_FEATURES_PER_SAMPLE = 2  # applies only to more than MIN_WIDE_FEATURES features
MIN_WIDE_FEATURES = 1000
MAX_SCATTER_SIZE = 2**27  # the number of values in all scatter matrices: 1 GB

# X is searched for invalid values only if a class mean or standard deviation is NaN or reaches this.
MAX_UNCHECKED_MOMENT = MAX_ABS_VALUE / 1e5

# A ConvergenceWarning is issued above these.
MIN_RESIDUAL_TOL = 1e-6  # the relative residual of the matrix-free solver, if `tol` is smaller
MAX_FINAL_EM_CHANGE = 1e-3


@pickle_as("Gaussians")
class GaussianModel(NamedTuple):
    """Gaussian classes with a shared covariance."""

    scatter: Scatter
    options: CovarianceOptions
    priors: Floats
    center: Floats  # the overall mean
    offsets: Floats  # the class means minus `center`, of shape (n_classes, n_features)
    covariance: Floats | None  # None if the matrix-free solver was used
    shrinkages: Floats
    discriminant: Discriminant

    def compute_intercepts(self) -> Floats:
        """Return the intercepts of the Bayes classifier for samples from which `center` has been subtracted."""
        return compute_finite_log_priors(self.priors) - self.discriminant.distances / 2

    def build_whitening(self) -> Whitening:
        """Factorise the covariance, which must not be None."""
        assert self.covariance is not None
        return build_whitening(self.scatter, self.options, self.covariance)


def fit_gaussian_model(
    batch: TrainingBatch,
    options: CovarianceOptions,
    previous: GaussianModel | None,
    *,
    requires_covariance: bool,
    may_shrink: bool,
) -> GaussianModel:
    """Fit Gaussian classes with a shared covariance.

    Parameters
    ----------
    previous : GaussianModel or None
        The model of the earlier batches of `partial_fit`. It is not modified.
    requires_covariance : bool
        Whether to compute the covariance matrix even for wide data.
    may_shrink : bool
        Whether to replace `options.shrinkage` by the default shrinkage if there are too few samples.
    """
    n_classes = len(batch.classes)
    n_features = batch.X.n_features
    n_matrices = n_classes if options.requires_class_matrices else 1
    if isinstance(batch.source, PartitionedDataset):
        return _fit_out_of_core(batch, options, n_matrices, may_shrink)

    samples = SamplesByClass(batch.dataset)
    moments = compute_class_moments(samples)
    has_missing_values = _check_for_missing_values(batch, moments)
    supports_matrix_free = not requires_covariance and not has_missing_values and len(samples.class_slices) > 1
    if supports_matrix_free and _is_wide(batch.X, n_matrices):
        return _fit_matrix_free(samples, moments, options, may_shrink)

    purpose = "Missing values" if has_missing_values else "partial_fit and store_covariance"
    _check_covariance_size(n_features, n_matrices, purpose)
    if previous is None or batch.known_class_indices is None:
        scatter = Scatter.zeros(n_classes, n_features, n_matrices)
    else:
        _check_previous_scatter(previous.scatter, len(batch.known_class_indices), options)
        per_class = options.requires_class_matrices
        scatter = previous.scatter.expand_classes(n_classes, batch.known_class_indices, per_class=per_class)
        if not previous.shrinkages.any() and has_too_few_samples(previous.scatter, n_rows=0):
            may_shrink = (
                False  # the earlier batches were fitted without shrinkage, although their total weight is small
            )
    n_rows = len(samples.order)
    is_first_batch = not scatter.totals.any()
    if has_missing_values:
        scatter = _add_incomplete_batch(scatter, batch, options)
    else:
        _add_complete_samples(scatter, samples, moments, options)
    if may_shrink and has_too_few_samples(scatter, n_rows):
        return _build_few_samples_model(scatter, options, n_rows)
    has_all_rows = is_first_batch and not has_missing_values
    use_low_rank = has_all_rows and options.shrinkage == 0 and is_low_rank(n_rows, n_features)
    return build_gaussian_model(scatter, options, low_rank_samples=samples if use_low_rank else None)


def build_gaussian_model(
    scatter: Scatter,
    options: CovarianceOptions,
    covariance: Floats | None = None,
    low_rank_samples: SamplesByClass | None = None,
) -> GaussianModel:
    """Derive the covariance and the discriminant from `scatter`.

    Parameters
    ----------
    covariance : array of shape (n_features, n_features), optional
        Replaces the covariance that `scatter` gives.
    low_rank_samples : SamplesByClass, optional
        All samples in `scatter`, if they are so few that decomposing them is faster than decomposing the covariance.
    """
    pooled_covariance, coefficients = compute_covariance(scatter, options)
    if covariance is None:
        covariance = pooled_covariance
    low_rank_factor = None
    if low_rank_samples is not None:
        codes = low_rank_samples.codes
        low_rank_factor = to_dense(low_rank_samples.X) - scatter.means[codes]
        low_rank_factor *= np.sqrt(coefficients.scatter_factors[codes] * low_rank_samples.sample_weight)[:, None]
    priors, center, offsets = _compute_priors_and_offsets(scatter, options)
    offsets[scatter.totals == 0] = 0
    whitening = build_whitening(scatter, options, covariance, low_rank_factor)
    discriminant = compute_discriminant(whitening, offsets, priors)
    return GaussianModel(scatter, options, priors, center, offsets, covariance, coefficients.shrinkages, discriminant)


def _build_few_samples_model(scatter: Scatter, options: CovarianceOptions, n_rows: int) -> GaussianModel:
    """Derive the model with the default shrinkage. Its covariance includes the factor that calibrates the scores."""

    def compute_squared_norm(pooled: ShrinkageCoefficients, scales: Floats) -> float:
        standardized = pool_covariance(scatter, pooled) * scales * scales[:, None]
        return float(np.vdot(standardized, standardized))

    coefficients = compute_default_shrinkage(scatter, options, n_rows, compute_squared_norm)
    covariance = pool_covariance(scatter, coefficients)
    priors, center, offsets = _compute_priors_and_offsets(scatter, options)
    offsets[scatter.totals == 0] = 0
    whitening = build_whitening(scatter, options, covariance)
    ridge = coefficients.diagonal
    whitened_ridge = whitening.whiten(np.diag(np.sqrt(ridge)))
    effective_rank = np.count_nonzero(ridge) - float((whitened_ridge**2).sum())
    discriminant, score_factor = calibrate_discriminant(
        compute_discriminant(whitening, offsets, priors), scatter, n_rows, priors, coefficients, effective_rank
    )
    covariance /= score_factor
    return GaussianModel(scatter, options, priors, center, offsets, covariance, coefficients.shrinkages, discriminant)


def _compute_priors_and_offsets(scatter: Scatter, options: CovarianceOptions) -> tuple[Floats, Floats, Floats]:
    """Return the `priors`, `center` and `offsets` of a `GaussianModel`."""
    priors = options.compute_priors(scatter)
    center, offsets = center_class_means(scatter.means, priors)
    return priors, center, offsets


def _fit_out_of_core(
    batch: TrainingBatch, options: CovarianceOptions, n_matrices: int, may_shrink: bool
) -> GaussianModel:
    source: PartitionedDataset = batch.source
    n_copies = 2 + source.n_threads  # each thread holds the matrices of its partition
    _check_covariance_size(batch.X.n_features, n_matrices * n_copies, "Scans and Dask collections")
    scatter = source.map_reduce(ScatterTask(batch.classes, n_matrices))
    assert scatter is not None
    n_rows = source.statistics.n_samples
    if may_shrink and has_too_few_samples(scatter, n_rows):
        return _build_few_samples_model(copy.deepcopy(scatter), options, n_rows)
    if options.shrinkage is None:
        reference = replace(scatter, products=np.empty(0))  # the matrices need not be sent to the workers
        scatter.fourth_moments = source.map_reduce(FourthMomentsTask(batch.classes, reference))
    return build_gaussian_model(copy.deepcopy(scatter), options)


def _fit_matrix_free(
    samples: SamplesByClass, moments: Scatter, options: CovarianceOptions, may_shrink: bool
) -> GaussianModel:
    if options.shrinkage is None:
        add_fourth_moments(moments.fourth_moments, samples, moments)
    priors, center, offsets = _compute_priors_and_offsets(moments, options)
    n_rows = len(samples.order)
    uses_default_shrinkage = may_shrink and has_too_few_samples(moments, n_rows)
    if uses_default_shrinkage:
        coefficients = compute_default_shrinkage(
            moments, options, n_rows, partial(estimate_squared_norm, samples, moments)
        )
    else:
        coefficients = compute_wide_shrinkage(samples, moments, options)
    discriminant, residual = solve_wide_discriminant(samples, moments, coefficients, options.tol, priors, offsets)
    if uses_default_shrinkage:
        rank = estimate_effective_rank(samples, moments, coefficients)
        discriminant, _ = calibrate_discriminant(discriminant, moments, n_rows, priors, coefficients, rank)
    if residual > max(options.tol, MIN_RESIDUAL_TOL):
        warn(
            ConvergenceWarning,
            f"Conjugate gradients for the discriminant stopped at a relative residual of {residual:.0e}. Increase"
            " shrinkage.",
        )
    return GaussianModel(moments, options, priors, center, offsets, None, coefficients.shrinkages, discriminant)


def _check_for_missing_values(batch: TrainingBatch, moments: Scatter) -> bool:
    """Return whether X contains NaN. Raise an error if it has a value that is too large."""
    largest_moment = np.maximum(np.abs(moments.means).max(), np.sqrt(moments.compute_variances().max()))
    if largest_moment < MAX_UNCHECKED_MOMENT:
        return False
    check_values(batch.X, batch.feature_names, MAX_ABS_VALUE, allow_nan=True)
    return bool(np.isnan(moments.squares).any())


def _is_wide(X: DesignMatrix, n_matrices: int) -> bool:
    max_features = MAX_SPARSE_COVARIANCE_FEATURES if X.is_sparse else MAX_COVARIANCE_FEATURES
    return (
        X.n_features > max_features
        or X.n_features > max(MIN_WIDE_FEATURES, MAX_FEATURES_PER_SAMPLE * X.n_samples)
        or n_matrices * X.n_features**2 > MAX_SCATTER_SIZE
    )


def _check_covariance_size(n_features: int, n_matrices: int, purpose: str) -> None:
    """Raise an error if the matrices are too large. `purpose` is the plural subject of the message."""
    if n_features > MAX_COVARIANCE_FEATURES:
        raise ValueError(
            f"{purpose} require the covariance matrix, which supports at most {MAX_COVARIANCE_FEATURES:,} columns, but"
            f" X has {n_features:,}."
        )
    n_values = (3 * n_matrices + 4) * n_features**2  # including the working copies for merging and factorising
    description = f"The scatter of {n_features:,} features"
    check_memory(n_values, description, "fewer features, or a fixed shrinkage", min_values=n_matrices * n_features**2)


def _check_previous_scatter(scatter: Scatter, n_known_classes: int, options: CovarianceOptions) -> None:
    n_required_matrices = n_known_classes if options.requires_class_matrices else 1
    if len(scatter.products) < n_required_matrices:
        raise ValueError(
            "The model lacks the scatter matrices that partial_fit requires, because it was fitted to wide data, or"
            " because priors or shrinkage='auto' was set after the fit. Start with a new model, and give every batch to"
            " partial_fit."
        )


def _add_complete_samples(
    scatter: Scatter, samples: SamplesByClass, moments: Scatter, options: CovarianceOptions
) -> None:
    """Add `samples`, whose class moments are `moments`, to `scatter` in place."""
    if not samples.class_slices:
        return
    moments.products = compute_scatter_matrices(moments, samples, len(scatter.products))
    scatter.add(moments)
    if options.shrinkage is None:
        add_fourth_moments(scatter.fourth_moments, samples, scatter)


def _add_incomplete_batch(scatter: Scatter, batch: TrainingBatch, options: CovarianceOptions) -> Scatter:
    """Return the scatter after adding a batch with missing values. `scatter` is overwritten."""
    dataset = batch.dataset
    initial_means = _compute_observed_means(scatter, batch)
    is_incomplete = np.isnan(dataset.X.squared_norms)
    sample_weight = np.ones(dataset.X.n_samples) if dataset.sample_weight is None else dataset.sample_weight
    complete_samples = SamplesByClass(dataset._replace(sample_weight=np.where(is_incomplete, 0, sample_weight)))
    _add_complete_samples(scatter, complete_samples, compute_class_moments(complete_samples), options)

    incomplete_rows = np.flatnonzero(is_incomplete & (sample_weight > 0))
    scatter, final_change = estimate_scatter_by_em(scatter, dataset, incomplete_rows, initial_means, options)
    if final_change > MAX_FINAL_EM_CHANGE:
        warn(
            ConvergenceWarning,
            f"EM for the missing values did not converge: the change in its last iteration was {final_change:.0e}."
            " Set or increase shrinkage.",
        )
    return scatter


def _compute_observed_means(previous: Scatter, batch: TrainingBatch) -> Floats:
    """Return the class means of the observed values of `previous` and `batch`, with shape (n_classes, n_features).

    A feature that has never been observed in a class gets its mean over all classes.
    """
    batch_totals = batch.compute_class_totals()
    missing_weights = batch.compute_missing_weights(require_all_features=not previous.totals.any())
    observed_weights = batch_totals - missing_weights + previous.totals
    sums = batch.compute_class_sums().sums + previous.means.T * previous.totals
    is_observed = observed_weights > WEIGHT_SUM_TOL * (batch_totals + previous.totals)
    class_means = sums / np.where(is_observed, observed_weights, 1)
    overall_means = sums.sum(axis=1, keepdims=True) / observed_weights.sum(axis=1, keepdims=True)
    return np.ascontiguousarray(np.where(is_observed, class_means, overall_means).T)
