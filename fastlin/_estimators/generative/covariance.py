"""The shared covariance of the classes: pooling, shrinkage, whitening, and the resulting discriminant."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastlin._estimators.generative.constants import TINY
from fastlin._estimators.generative.scatter import Scatter
from fastlin._utils import linalg, validation
from fastlin._utils.arrays import Floats
from fastlin._utils.pickling import pickle_as

MEAN_ROUNDING_TOL = 4e-16  # class means that differ by no more than this relative amount are equal up to rounding
MIN_EIGENVALUE = 1e-13  # the lowest eigenvalue floor; rounding errors dominate below it
MIN_CHOLESKY_PIVOT_RATIO = 100  # the Cholesky factor is used only if its squared pivots exceed the floor by this factor
UNUSED_FEATURE_PRECISION = 1e200  # stands for a variance of zero
MAX_LOW_RANK_FRACTION = 0.6  # of n_features; a factor with fewer rows is faster to decompose than the covariance
MIN_GRAM_EIGENVALUE_RATIO = 1e-6  # to the largest; smaller ones would give eigenvectors that are not orthogonal


@pickle_as("Recipe")
class CovarianceOptions(NamedTuple):
    """The validated parameters of covariance estimation."""

    shrinkage: float | None  # None selects the Ledoit-Wolf estimate
    priors: Floats | None
    pool_by_priors: bool  # whether the class covariances are weighted by `priors` instead of the class frequencies
    tol: float

    @property
    def requires_class_matrices(self) -> bool:
        """Whether each class needs its own scatter matrix, instead of the pooled one."""
        return self.shrinkage is None or self.pool_by_priors

    def compute_priors(self, scatter: Scatter) -> Floats:
        """Return the priors, renormalised so that a class without samples has probability 0."""
        if self.priors is not None:
            priors = np.where(scatter.totals > 0, self.priors, 0)
            if priors.any():
                return np.asarray(priors / priors.sum())
        return scatter.compute_class_frequencies()

    def compute_class_weights(self, scatter: Scatter) -> Floats:
        """Return the weight of each class's covariance in the pooled one."""
        return self.compute_priors(scatter) if self.pool_by_priors else scatter.compute_class_frequencies()


def validate_covariance_options(
    shrinkage: Any, tol: Any, priors: Floats | None = None, *, pool_by_priors: bool = False
) -> CovarianceOptions:
    """Validate the `shrinkage` and `tol` parameters. `priors` must be valid already."""
    if isinstance(shrinkage, str):
        validation.check_choice("shrinkage, unless a number,", shrinkage, ("auto", None))
        fixed_shrinkage = None
    else:
        fixed_shrinkage = validation.check_number("shrinkage", shrinkage or 0, 0, 1)
    tol = validation.check_number("tol", tol, 0, 1)
    return CovarianceOptions(fixed_shrinkage, priors, pool_by_priors and priors is not None, tol)


class ShrinkageCoefficients(NamedTuple):
    """The terms of `covariance = sum(scatter_factors[k] * scatter_matrix[k]) + diag(diagonal)`."""

    scatter_factors: Floats  # shape (n_classes,)
    diagonal: Floats  # shape (n_features,)
    shrinkages: Floats  # shape (n_classes,)


def compute_shrinkage_coefficients(
    scatter: Scatter, options: CovarianceOptions, compute_correlation_norm: Callable[[int], float]
) -> ShrinkageCoefficients:
    """Return the coefficients that shrink each class's covariance towards a diagonal target, and pool the results.

    With a fixed shrinkage, the target is the mean variance times the identity. Otherwise, the estimate of Ledoit and
    Wolf (2004) is applied to each class's standardised features. It calls `compute_correlation_norm(class_index)`,
    which returns the squared Frobenius norm of the class's correlation matrix.
    """
    class_weights = options.compute_class_weights(scatter)
    variances = scatter.compute_variances()
    shrinkages = np.full(len(class_weights), options.shrinkage or 0.0)
    if options.shrinkage is not None:
        targets = np.broadcast_to(variances.mean(axis=1, keepdims=True), variances.shape)
    else:
        n_nonconstant = np.count_nonzero(variances, axis=1)
        targets = variances * (n_nonconstant / scatter.n_features)[:, None]
        for class_index in np.flatnonzero(n_nonconstant):
            squared_norm = compute_correlation_norm(int(class_index))
            n_samples = scatter.totals[class_index]
            estimation_variance = (scatter.fourth_moments[class_index] / n_samples - squared_norm) / n_samples
            target_distance = squared_norm - n_nonconstant[class_index] ** 2 / scatter.n_features
            shrinkages[class_index] = np.clip(estimation_variance / target_distance, 0, 1) if target_distance > 0 else 1
    scatter_factors = class_weights * (1 - shrinkages) / np.maximum(scatter.totals, TINY)
    return ShrinkageCoefficients(scatter_factors, (class_weights * shrinkages) @ targets, shrinkages)


def compute_covariance(scatter: Scatter, options: CovarianceOptions) -> tuple[Floats, ShrinkageCoefficients]:
    """Return the pooled and shrunk covariance, of shape (n_features, n_features), and its coefficients."""

    def compute_correlation_norm(class_index: int) -> float:
        scales = scatter.compute_scales(class_index)
        correlations = scatter.products[class_index] * scales * scales[:, None] / scatter.totals[class_index]
        return float(np.vdot(correlations, correlations))

    coefficients = compute_shrinkage_coefficients(scatter, options, compute_correlation_norm)
    return pool_covariance(scatter, coefficients), coefficients


def pool_covariance(scatter: Scatter, coefficients: ShrinkageCoefficients) -> Floats:
    """Return the covariance that `coefficients` define."""
    factors = coefficients.scatter_factors
    if len(scatter.products) == 1:  # the factors of all classes with samples are equal, and the others are 0
        factors = factors.max(keepdims=True)
    flat_products = scatter.products.reshape(len(factors), -1)
    covariance: Floats = np.dot(factors[None], flat_products).reshape(scatter.products.shape[1:])
    covariance.reshape(-1)[:: len(covariance) + 1] += coefficients.diagonal  # adds to the diagonal in place
    return covariance


def center_class_means(means: Floats, priors: Floats) -> tuple[Floats, Floats]:
    """Return the overall mean `priors @ means`, and `means` minus it, which is exactly 0 for a constant feature."""
    reference = means[priors.argmax()]
    offsets = means - reference
    shift = priors @ offsets
    offsets -= shift
    offsets[np.abs(offsets) <= MEAN_ROUNDING_TOL * np.abs(reference)] = 0
    return reference + shift, offsets


class Eigensystem(NamedTuple):
    """The eigenvalues of a symmetric matrix, in ascending order, and its eigenvectors. Small ones may be omitted."""

    values: Floats
    vectors: Floats


class Whitening:
    """A linear map `W` with `W @ covariance @ W.T = I`, from a Cholesky factorisation or an eigendecomposition.

    The features are first scaled to a total variance of 1. If the covariance is singular, its eigenvalues are raised to
    a small floor. A direction in which the class means differ without any within-class variance then dominates the
    prediction, and a direction without any variance gets no weight.

    Parameters
    ----------
    covariance : array of shape (n_features, n_features)
    between_variances : array of shape (n_features,)
        The variance of the class means.
    tol : float
        The eigenvalue floor is `tol ** 2 / 100`.
    low_rank_factor : array of shape (rank, n_features), optional
        A matrix `R` with `R.T @ R = covariance`.

    Attributes
    ----------
    used_features : array
        The indices of the features that are not constant.
    scales : array
        The reciprocal total standard deviation of each of `used_features`.
    """

    def __init__(
        self, covariance: Floats, between_variances: Floats, tol: float, low_rank_factor: Floats | None = None
    ) -> None:
        total_variances = np.maximum(np.diagonal(covariance), 0) + between_variances
        self.n_features = len(total_variances)
        self.used_features = np.flatnonzero(total_variances > 0)
        self.scales = 1 / np.sqrt(total_variances[self.used_features])
        self._floor = max(tol**2 / 100, MIN_EIGENVALUE)
        self._eigensystem: Eigensystem | None = None
        if low_rank_factor is not None:
            self._eigensystem = _decompose_low_rank(low_rank_factor[:, self.used_features] * self.scales, self._floor)
        if self._eigensystem is None:
            self._factorize(covariance)

    def _factorize(self, covariance: Floats) -> None:
        if len(self.used_features) < self.n_features:
            covariance = covariance[np.ix_(self.used_features, self.used_features)]
        standardized = covariance * self.scales
        standardized *= self.scales[:, None]
        self._cholesky_factor, status = linalg.lapack.dpotrf(standardized.T, lower=True, clean=False)
        min_squared_pivot = MIN_CHOLESKY_PIVOT_RATIO * self._floor
        if status != 0 or not (np.diagonal(self._cholesky_factor) ** 2 > min_squared_pivot).all():
            self._eigensystem = _decompose_singular(standardized, self._floor)

    def whiten(self, vectors: Floats) -> Floats:
        """Return `W @ vectors`, for `vectors` of shape (n_features, n_vectors)."""
        return self._apply_inverse_root(vectors[self.used_features] * self.scales[:, None], transpose=False)

    def compute_feature_coef(self, whitened_coef: Floats) -> Floats:
        """Return `W.T @ whitened_coef`: the coefficients that give the same scores on the original features."""
        coef = np.zeros((self.n_features, whitened_coef.shape[1]))
        coef[self.used_features] = self._apply_inverse_root(whitened_coef, transpose=True) * self.scales[:, None]
        return coef

    def compute_precision(self) -> Floats:
        """Return the inverse covariance. A constant feature is independent of the others, with almost no variance."""
        precision = np.diag(np.full(self.n_features, UNUSED_FEATURE_PRECISION))
        root = self.compute_feature_coef(np.eye(len(self.used_features)))[self.used_features]
        precision[np.ix_(self.used_features, self.used_features)] = root @ root.T
        return precision

    def _apply_inverse_root(self, vectors: Floats, *, transpose: bool) -> Floats:
        if self._eigensystem is None:
            if not vectors.size:
                return vectors
            return np.asarray(linalg.lapack.dtrtrs(self._cholesky_factor, vectors, lower=True, trans=int(transpose))[0])
        eigenvalues, eigenvectors = self._eigensystem
        inverse_roots = 1 / np.sqrt(np.maximum(eigenvalues, self._floor))[:, None]
        coordinates = eigenvectors.T @ vectors
        remainder: Floats | int = 0
        if len(coordinates) < len(vectors):  # the omitted eigenvalues are all at the floor
            remainder = (vectors - eigenvectors @ coordinates) / np.sqrt(self._floor)
        return np.asarray(eigenvectors @ (coordinates * inverse_roots) + remainder)


def build_whitening(
    scatter: Scatter, options: CovarianceOptions, covariance: Floats, low_rank_factor: Floats | None = None
) -> Whitening:
    """Return the `Whitening` of `covariance`, with the between-class variances of `scatter`."""
    frequencies = scatter.compute_class_frequencies()
    _, offsets = center_class_means(scatter.means, frequencies)
    return Whitening(covariance, frequencies @ offsets**2, options.tol, low_rank_factor)


def is_low_rank(rank: int, n_features: int) -> bool:
    """Return whether a factor with `rank` rows is faster to decompose than the covariance that it gives."""
    return 0 < rank < MAX_LOW_RANK_FRACTION * n_features


def _decompose_singular(matrix: Floats, floor: float) -> Eigensystem:
    """Decompose `matrix`. If most eigenvalues are below `floor`, as with few samples, those may be omitted."""
    factor, pivots, rank, _ = linalg.lapack.dpstrf(matrix.T, floor / len(matrix), lower=True)
    if is_low_rank(rank, len(matrix)):
        eigensystem = _decompose_low_rank(np.tril(factor[:, :rank])[np.argsort(pivots)].T, floor)
        if eigensystem is not None:
            return eigensystem
    return Eigensystem(*linalg.eigh(matrix, driver="evd"))


def _decompose_low_rank(factor: Floats, floor: float) -> Eigensystem | None:
    """Return the eigenpairs of `factor.T @ factor` above `floor`, computed from the smaller `factor @ factor.T`.

    Returns None if there are none, or if they would be inaccurate.
    """
    eigenvalues, left_vectors = linalg.eigh(factor @ factor.T, driver="evd", check_finite=False)
    is_above_floor = eigenvalues > floor
    eigenvalues = eigenvalues[is_above_floor]
    if not len(eigenvalues) or eigenvalues[0] < MIN_GRAM_EIGENVALUE_RATIO * eigenvalues[-1]:
        return None
    return Eigensystem(eigenvalues, factor.T @ (left_vectors[:, is_above_floor] / np.sqrt(eigenvalues)))


@pickle_as("Discriminant")
class Discriminant(NamedTuple):
    """The coefficients and directions for samples from which the overall mean has been subtracted.

    Attributes
    ----------
    weights : array of shape (n_features, n_classes)
        `inv(covariance) @ offsets.T`, where `offsets` are the centred class means.
    distances : array of shape (n_classes,)
        The squared Mahalanobis norm of each centred class mean.
    directions : array of shape (n_features, n_directions)
        The discriminant directions, scaled to a within-class variance of 1.
    ratios : array of shape (n_directions,)
        The between-class variance along each direction, in descending order.
    """

    weights: Floats
    distances: Floats
    directions: Floats
    ratios: Floats


def compute_discriminant(whitening: Whitening, offsets: Floats, priors: Floats) -> Discriminant:
    """Compute the discriminant for the centred class means `offsets`, of shape (n_classes, n_features).

    The `min(n_features, n_classes - 1)` directions are the principal components of the whitened class means.
    """
    whitened_means = whitening.whiten(offsets.T)
    n_directions = min(offsets.shape[1], len(priors) - 1)
    directions = np.zeros((len(whitened_means), n_directions))
    ratios = np.zeros(n_directions)
    if whitened_means.size:
        left_vectors, singular_values, _ = linalg.svd(whitened_means * np.sqrt(priors), full_matrices=False)
        directions[:, : len(singular_values)] = left_vectors[:, :n_directions]
        ratios[: len(singular_values)] = singular_values[:n_directions] ** 2
    # Choose the signs so that the last class has a higher projected mean than the first.
    directions *= np.where(directions.T @ (whitened_means[:, -1] - whitened_means[:, 0]) < 0, -1, 1)
    return Discriminant(
        weights=whitening.compute_feature_coef(whitened_means),
        distances=(whitened_means**2).sum(axis=0),
        directions=whitening.compute_feature_coef(directions),
        ratios=ratios,
    )
