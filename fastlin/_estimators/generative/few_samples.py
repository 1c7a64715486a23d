"""The default discriminant if there are too few samples to estimate the inverse of the covariance.

The covariance is shrunk towards the total variances, which do not depend on the labels or on the units. The errors of
the class means would still make the probabilities extreme and favour the large classes, so their expected effect is
then removed. The estimates of it follow from the random matrix limit of a ridge-regularised covariance.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlin._estimators.generative.covariance import (
    CovarianceOptions,
    Discriminant,
    ShrinkageCoefficients,
    center_class_means,
)
from fastlin._estimators.generative.scatter import Scatter
from fastlin._utils.arrays import Floats

# With fewer degrees of freedom for each feature, the inverse covariance is too large by a factor of over 2 on average.
MIN_SAMPLES_PER_FEATURE = 2
MIN_SHRINKAGE = 0.01  # bounds the condition number
MAX_SHRINKAGE = 0.9  # the calibration divides by 1 - shrinkage
MAX_SCORE_FACTOR = 10  # applies if the scores have almost no variance within the classes
MIN_RESIDUAL_FRACTION = 1e-6  # of the degrees of freedom; keeps a stochastic estimate of it positive


class CalibratedDiscriminant(NamedTuple):
    discriminant: Discriminant
    score_factor: float  # the discriminant is that of the shrunk covariance divided by this


def has_too_few_samples(scatter: Scatter, n_rows: int) -> bool:
    """Return whether the covariance has too few degrees of freedom for the number of non-constant features."""
    degrees_of_freedom = _count_samples(scatter, n_rows) - np.count_nonzero(scatter.totals)
    max_features = degrees_of_freedom / MIN_SAMPLES_PER_FEATURE
    return bool(scatter.n_features > max_features and np.count_nonzero(_compute_variances(scatter)) > max_features)


def compute_default_shrinkage(
    scatter: Scatter,
    options: CovarianceOptions,
    n_rows: int,
    compute_squared_norm: Callable[[ShrinkageCoefficients, Floats], float],
) -> ShrinkageCoefficients:
    """Return the coefficients of `(1 - shrinkage) * pooled covariance + shrinkage * diag(total variances)`.

    The shrinkage is the oracle approximating (OAS) estimate for the standardised features, as in scikit-learn's `OAS`.
    `compute_squared_norm(coefficients, scales)` returns the squared Frobenius norm of the covariance that
    `coefficients` define, after each feature has been multiplied by its scale.
    """
    variances = _compute_variances(scatter)
    scales = 1 / np.sqrt(np.where(variances > 0, variances, np.inf))
    scatter_factors = options.compute_class_weights(scatter) / np.where(scatter.totals > 0, scatter.totals, 1)
    pooled = ShrinkageCoefficients(scatter_factors, np.zeros(scatter.n_features), np.zeros(len(scatter_factors)))
    squared_norm = compute_squared_norm(pooled, scales)
    squared_trace = float(scatter_factors @ scatter.squares @ scales**2) ** 2
    target_distance = squared_norm - squared_trace / max(int(np.count_nonzero(variances)), 1)
    shrinkage = MAX_SHRINKAGE
    if target_distance > 0:
        degrees_of_freedom = _count_samples(scatter, n_rows) - np.count_nonzero(scatter.totals)
        estimate = (squared_norm + squared_trace) / ((degrees_of_freedom + 1) * target_distance)
        shrinkage = min(max(estimate, MIN_SHRINKAGE), MAX_SHRINKAGE)
    shrinkages = np.full(len(scatter_factors), shrinkage)
    return ShrinkageCoefficients((1 - shrinkage) * scatter_factors, shrinkage * variances, shrinkages)


def calibrate_discriminant(
    discriminant: Discriminant,
    scatter: Scatter,
    n_rows: int,
    priors: Floats,
    coefficients: ShrinkageCoefficients,
    effective_rank: float,
) -> CalibratedDiscriminant:
    """Correct the bias of the distances, and scale the scores so that they are log-probabilities for new samples.

    Gaussian scores are calibrated if their variance between the classes, for coefficients w, equals `w @ Sigma @ w`,
    where Sigma is the true covariance. The training samples overestimate the former and underestimate the latter.

    Parameters
    ----------
    discriminant : Discriminant
        That of the shrunk covariance `S = A + diag(ridge)`.
    scatter : Scatter
    n_rows : int
        The number of rows with a positive weight.
    priors : array of shape (n_classes,)
    coefficients : ShrinkageCoefficients
        The terms of S.
    effective_rank : float
        The trace of `A @ inv(S)`.
    """
    n_samples = _count_samples(scatter, n_rows)
    n_classes = np.count_nonzero(scatter.totals)
    degrees_of_freedom = n_samples - n_classes
    if degrees_of_freedom < 1 or effective_rank <= 0 or not priors @ discriminant.distances > 0:
        return CalibratedDiscriminant(discriminant, 1.0)
    ridge = coefficients.diagonal
    shrinkage = float(coefficients.shrinkages[0])
    unbiasing_factor = n_samples / degrees_of_freedom / (1 - shrinkage)  # converts A to an estimate of Sigma
    inflation = 1 / max(1 - effective_rank / degrees_of_freedom, MIN_RESIDUAL_FRACTION)

    # The mean of n samples has an error whose expected squared Mahalanobis norm is `noise_trace / n`.
    noise_trace = inflation * unbiasing_factor * effective_rank
    inverse_sizes = 1 / np.where(scatter.totals > 0, n_samples * scatter.compute_class_frequencies(), np.inf)
    noise = noise_trace * float((priors * (1 - priors)) @ inverse_sizes)
    noise_std = noise * math.sqrt(2 / (np.count_nonzero(ridge) * (n_classes - 1)))
    between_variance = max(float(priors @ discriminant.distances) - noise, noise_std)

    training_variances = discriminant.distances - ridge @ discriminant.weights**2  # `w @ A @ w` for each class
    within_variance = inflation**2 * unbiasing_factor * float(priors @ training_variances)
    score_factor = between_variance / max(within_variance, between_variance / MAX_SCORE_FACTOR)
    calibrated = Discriminant(
        weights=score_factor * discriminant.weights,
        distances=score_factor * (discriminant.distances - noise_trace * inverse_sizes),
        directions=math.sqrt(score_factor) * discriminant.directions,
        ratios=score_factor * discriminant.ratios,
    )
    return CalibratedDiscriminant(calibrated, score_factor)


def _count_samples(scatter: Scatter, n_rows: int) -> float:
    """Return the total weight, since weights are frequencies, or `n_rows` if they were normalised to a smaller sum."""
    return max(float(scatter.totals.sum()), float(n_rows))


def _compute_variances(scatter: Scatter) -> Floats:
    """Return the variance of each feature over all classes."""
    frequencies = scatter.compute_class_frequencies()
    _, offsets = center_class_means(scatter.means, frequencies)
    return np.asarray(frequencies @ (scatter.compute_variances() + offsets**2))
