"""The directions in which the coefficients can change without changing any score of the training samples."""

from typing import NamedTuple

import numpy as np

from fastlin._data.dataset import Dataset
from fastlin._data.labels import Labels
from fastlin._data.matrix import DesignMatrix
from fastlin._estimators.generative.covariance import center_class_means
from fastlin._estimators.generative.scatter import (
    SamplesByClass,
    Scatter,
    compute_class_moments,
    compute_scatter_matrices,
)
from fastlin._utils import linalg
from fastlin._utils.arrays import Floats

MAX_NULL_SPACE_FEATURES = 2000  # the time of the factorisation grows with the cube of the number of features
SCREENING_ROWS_PER_FEATURE = 50  # if a sample of this size has full rank, the other rows are not read
PIVOT_TOLERANCE = 1e-12  # a column is dependent if the others explain all but this fraction of its variance
MIN_BASIS_ENTRY = 1e-8  # smaller entries of a standardised null vector are rounding errors


class NullSpace(NamedTuple):
    """The vectors v for which `(X - center) @ v` is zero."""

    basis: Floats  # shape (n_features, nullity), with orthonormal columns
    center: Floats  # shape (n_features,); it is zero without an intercept

    def remove_from(self, coef: Floats, n_scores: int) -> Floats:
        """Return the flat coefficients that give the same scores as `coef` and have the smallest L2 norm."""
        projected = coef.reshape(-1, n_scores).copy()
        component = self.basis @ (self.basis.T @ projected[:-1])
        projected[:-1] -= component
        projected[-1] += self.center @ component
        return projected.reshape(-1)


def find_matrix_null_space(X: DesignMatrix, fit_intercept: bool) -> NullSpace | None:
    """Return the null space of `X`, or None if it has full rank."""
    stride = X.n_samples // (SCREENING_ROWS_PER_FEATURE * X.n_features)
    if stride > 1:
        sample = X.take_rows(np.arange(0, X.n_samples, stride))
        if find_null_space(_compute_scatter(sample), fit_intercept) is None:
            return None
    return find_null_space(_compute_scatter(X), fit_intercept)


def find_null_space(scatter: Scatter, fit_intercept: bool) -> NullSpace | None:
    """Return the null space of the samples of `scatter`, which has a pooled matrix, or None at full rank."""
    frequencies = scatter.compute_class_frequencies()
    if fit_intercept:
        center, offsets = center_class_means(scatter.means, frequencies)
    else:
        center = np.zeros(scatter.n_features)
        offsets = scatter.means
    second_moments = scatter.products[0] / scatter.totals.sum() + (offsets.T * frequencies) @ offsets
    diagonal = np.diagonal(second_moments)
    scales = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    factor, pivots, rank, _ = linalg.lapack.dpstrf(second_moments * scales * scales[:, None], PIVOT_TOLERANCE)
    nullity = scatter.n_features - rank
    if nullity == 0:
        return None

    # Each dependent column gives one null vector, from its regression on the independent columns.
    order = pivots - 1  # LAPACK counts from 1
    basis = np.zeros((scatter.n_features, nullity))
    basis[order[rank:], np.arange(nullity)] = 1
    if rank > 0:
        basis[order[:rank]] = -linalg.lapack.dtrtrs(factor[:rank, :rank], factor[:rank, rank:])[0]
    basis[np.abs(basis) < MIN_BASIS_ENTRY] = 0
    # The rows of the other features stay exactly zero, so that rounding errors are not multiplied by their units.
    is_involved = basis.any(axis=1)
    basis[is_involved] = np.linalg.qr(basis[is_involved] * scales[is_involved, None]).Q
    return NullSpace(basis, center)


def _compute_scatter(X: DesignMatrix) -> Scatter:
    samples = SamplesByClass(Dataset(X, Labels(np.arange(1), np.zeros(X.n_samples, np.int32)), None))
    scatter = compute_class_moments(samples)
    scatter.products = compute_scatter_matrices(scatter, samples, 1)
    return scatter
