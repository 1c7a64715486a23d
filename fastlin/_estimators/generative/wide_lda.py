"""The discriminant of data that has too many features for a covariance matrix.

The coefficients of LDA lie in the span of the least-squares fits to the class indicators: Hastie, Tibshirani and Buja
(1994), "Flexible discriminant analysis by optimal scoring". Conjugate gradients find these fits even if the
within-class scatter is singular. LDA is then solved within their span, which has at most `n_classes - 1` dimensions.
"""

import math

import numpy as np

from fastlin._data.matrix_ops import to_dense
from fastlin._estimators.generative.covariance import (
    CovarianceOptions,
    Discriminant,
    ShrinkageCoefficients,
    Whitening,
    compute_discriminant,
    compute_shrinkage_coefficients,
)
from fastlin._estimators.generative.scatter import SamplesByClass, Scatter
from fastlin._optimize.conjugate_gradient import solve_conjugate_gradient
from fastlin._utils.arrays import Floats

MAX_CG_ITERATIONS = 2000
MIN_CG_RTOL = 1e-12
MAX_PROBE_SAMPLES = 256  # per class, to estimate the norm of its correlation matrix; each adds a column to a product
N_NORM_PROBES = 64  # samples for the estimate of the default shrinkage
N_TRACE_PROBES = 4  # random vectors for the estimate of the effective rank; each adds a column to every product
TRACE_RTOL = 1e-4
PROBES_PER_PASS = 16  # bounds the memory of the dense copies


class WithinClassCovariance:
    """Products with the shrunk covariance `D.T @ diag(row_factors) @ D + diag(ridge)`, for `D = X - means[codes]`."""

    def __init__(self, samples: SamplesByClass, moments: Scatter, coefficients: ShrinkageCoefficients) -> None:
        self._samples = samples
        self._means = moments.means
        self._present_means = moments.means[list(samples.class_slices)]
        self._class_starts = [row_slice.start for row_slice in samples.class_slices.values()]
        self.row_factors = (coefficients.scatter_factors[samples.codes] * samples.sample_weight)[:, None]
        self.ridge = coefficients.diagonal[:, None]
        self.diagonal = coefficients.scatter_factors @ moments.squares + coefficients.diagonal

    def project_deviations(self, vectors: Floats) -> Floats:
        """Return `D @ vectors`."""
        products = self._samples.X.matmul(vectors)
        products -= (self._means @ vectors)[self._samples.codes]
        return products

    def sum_deviations(self, factors: Floats) -> Floats:
        """Return `D.T @ factors`."""
        products = self._samples.X.rmatmul(factors)
        products -= self._present_means.T @ np.add.reduceat(factors, self._class_starts)
        return products

    def multiply_scatter(self, vectors: Floats) -> Floats:
        """Multiply by the covariance without its ridge."""
        return self.sum_deviations(self.project_deviations(vectors) * self.row_factors)


def compute_wide_shrinkage(
    samples: SamplesByClass, moments: Scatter, options: CovarianceOptions
) -> ShrinkageCoefficients:
    """Return the coefficients of `options.shrinkage`, using only products with X."""
    return compute_shrinkage_coefficients(
        moments, options, lambda class_index: _estimate_correlation_norm(samples, moments, class_index)
    )


def estimate_squared_norm(
    samples: SamplesByClass, moments: Scatter, coefficients: ShrinkageCoefficients, scales: Floats
) -> float:
    """Estimate the squared Frobenius norm of the covariance of the features multiplied by `scales`, without its ridge.

    It is that of the Gram matrix of the scaled deviations, which is estimated from a random sample of its columns.
    """
    covariance = WithinClassCovariance(samples, moments, coefficients)
    n_rows = len(samples.codes)
    row_factors = covariance.row_factors[:, 0]
    probe_indices = np.random.default_rng(0).permutation(n_rows)[:N_NORM_PROBES]
    total = 0.0
    for indices in np.array_split(probe_indices, math.ceil(len(probe_indices) / PROBES_PER_PASS)):
        deviations = to_dense(samples.X.take_rows(indices)) - moments.means[samples.codes[indices]]
        products = covariance.project_deviations(np.ascontiguousarray((deviations * scales**2).T))
        total += float(row_factors @ products**2 @ row_factors[indices])
    return total * n_rows / len(probe_indices)


def estimate_effective_rank(samples: SamplesByClass, moments: Scatter, coefficients: ShrinkageCoefficients) -> float:
    """Estimate the trace of `A @ inv(A + diag(ridge))` for the covariance A, by Hutchinson's method.

    The probes are centred within each class, because that is the range of the equivalent matrix over the samples.
    """
    covariance = WithinClassCovariance(samples, moments, coefficients)
    degrees_of_freedom = len(samples.codes) - len(samples.class_slices)
    if degrees_of_freedom == 0:
        return 0.0
    probes = np.random.default_rng(0).normal(size=(len(samples.codes), N_TRACE_PROBES))
    root_weights = np.sqrt(samples.sample_weight)
    for row_slice in samples.class_slices.values():
        direction = root_weights[row_slice] / np.linalg.norm(root_weights[row_slice])
        probes[row_slice] -= np.outer(direction, direction @ probes[row_slice])
    right_sides = covariance.sum_deviations(probes * np.sqrt(covariance.row_factors))
    inverse_variances = (1 / np.where(covariance.diagonal > 0, covariance.diagonal, np.inf))[:, None]
    solutions, _, _, _ = solve_conjugate_gradient(
        lambda vectors: covariance.multiply_scatter(vectors) + covariance.ridge * vectors,
        lambda vectors: vectors * inverse_variances,
        right_sides.copy(),
        squared_rtol=TRACE_RTOL**2,
        max_iter=MAX_CG_ITERATIONS,
    )
    return degrees_of_freedom * float(np.vdot(right_sides, solutions) / np.vdot(probes, probes))


def solve_wide_discriminant(
    samples: SamplesByClass,
    moments: Scatter,
    coefficients: ShrinkageCoefficients,
    tol: float,
    priors: Floats,
    offsets: Floats,
) -> tuple[Discriminant, float]:
    """Compute the discriminant using only products with X.

    Parameters
    ----------
    moments : Scatter
        The class moments of `samples`, without scatter matrices.
    coefficients : ShrinkageCoefficients
    tol : float
    priors : array of shape (n_classes,)
    offsets : array of shape (n_classes, n_features)
        The class means minus the overall mean.

    Returns
    -------
    discriminant : Discriminant
    residual : float
        The largest relative residual of conjugate gradients.
    """
    within = WithinClassCovariance(samples, moments, coefficients)
    frequencies = moments.compute_class_frequencies()

    def multiply_total_covariance(vectors: Floats) -> Floats:
        """Multiply by the sum of the shrunk within-class covariance and the between-class covariance."""
        products = within.multiply_scatter(vectors)
        products += offsets.T @ (frequencies[:, None] * (offsets @ vectors))
        products += within.ridge * vectors
        return products

    # The offsets are linearly dependent, so that of the class with the largest prior is omitted.
    basis_classes = [class_index for class_index in samples.class_slices if class_index != priors.argmax()]
    total_variances = within.diagonal + frequencies @ offsets**2
    inverse_variances = (1 / np.where(total_variances > 0, total_variances, np.inf))[:, None]
    basis, _, _, residual = solve_conjugate_gradient(
        multiply_total_covariance,
        lambda vectors: vectors * inverse_variances,
        offsets[basis_classes].T.copy(),
        squared_rtol=max(tol**2, MIN_CG_RTOL) ** 2,
        max_iter=MAX_CG_ITERATIONS,
    )

    deviations = within.project_deviations(basis)
    projected_offsets = offsets @ basis
    covariance = deviations.T @ (deviations * within.row_factors) + basis.T @ (basis * within.ridge)
    whitening = Whitening(covariance, frequencies @ projected_offsets**2, tol)
    reduced = compute_discriminant(whitening, projected_offsets, priors)
    discriminant = reduced._replace(weights=basis @ reduced.weights, directions=basis @ reduced.directions)
    return discriminant, residual


def _estimate_correlation_norm(samples: SamplesByClass, moments: Scatter, class_index: int) -> float:
    """Estimate the squared Frobenius norm of a class's correlation matrix without forming the matrix.

    The norm is the weighted mean of `(z_i @ z_j) ** 2` over all pairs of standardised samples. The terms with `i == j`
    are computed exactly, and the others from a random sample of the `j`.
    """
    row_slice = samples.class_slices[class_index]
    X = samples.take_rows(row_slice)
    sample_weight = samples.sample_weight[row_slice]
    mean = moments.means[class_index]
    scales = moments.compute_scales(class_index)
    diagonal_sum = sample_weight**2 @ X.compute_squared_distances(mean, scales) ** 2

    probe_indices = np.random.default_rng(0).permutation(X.n_samples)[:MAX_PROBE_SAMPLES]
    off_diagonal_sum = 0.0
    for indices in np.array_split(probe_indices, math.ceil(len(probe_indices) / PROBES_PER_PASS)):
        probes = np.ascontiguousarray((to_dense(X.take_rows(indices), mean) * scales**2).T)
        products = X.matmul(probes) - mean @ probes
        products[indices, np.arange(len(indices))] = 0
        off_diagonal_sum += sample_weight @ products**2 @ sample_weight[indices]
    total = diagonal_sum + off_diagonal_sum * X.n_samples / len(probe_indices)
    return float(total / moments.totals[class_index] ** 2)
