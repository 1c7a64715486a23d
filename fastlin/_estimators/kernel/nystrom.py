"""The Nystrom approximation: explicit features whose inner products equal the kernel within the landmarks' span.

Williams and Seeger (2001), "Using the Nystrom method to speed up kernel machines".
"""

import numpy as np

from fastlin._data.matrix import DesignMatrix, iter_row_ranges
from fastlin._data.matrix_ops import extract_rows
from fastlin._estimators.kernel.landmarks import Kernel, Landmarks, compute_gram_matrix
from fastlin._utils import linalg
from fastlin._utils.arrays import Array, Floats, Indices

N_GRAM_COPIES = 2  # the float64 matrices of shape (n_landmarks, n_landmarks) that the factorisation uses

# The factorisation is tried with each pivot tolerance in turn, since a user's kernel may have large rounding errors.
PIVOT_TOLERANCES = (1e-11, 1e-8, 1e-5, 1e-3)
MAX_RESIDUAL_RATIO = 10  # to the pivot tolerance; a larger residual shows that the kernel is indefinite
MAX_RESIDUAL_COLUMNS = 64  # the residual is computed for a sample of the columns

MIN_KERNEL_VALUE = 1e-30  # smaller ones are set to 0, to avoid slow subnormal numbers in float32
TRIANGULAR_BLOCK_SIZE = 384  # smaller blocks skip more of the zero triangle, and larger ones use BLAS more efficiently


def select_independent_landmarks(kernel: Kernel, X: DesignMatrix, row_indices: Indices) -> tuple[Indices, Floats]:
    """Select landmarks that span the others in feature space, by a pivoted Cholesky factorisation.

    The candidates are the rows of `X` at `row_indices`. At most `N_GRAM_COPIES` matrices of the size of their kernel
    matrix `gram` exist at a time. Raises `ValueError` if `gram` is zero or is not positive semi-definite.

    Returns
    -------
    indices : array of shape (rank,)
        Indices into `row_indices`.
    normalization : array of shape (rank, rank)
        The upper triangular matrix `N` with `N.T @ gram[indices][:, indices] @ N = I`. Multiplying a sample's kernel
        values by it gives the sample's features.
    """
    indices, factor, scales = _factorize_gram(compute_gram_matrix(kernel, X, row_indices))
    normalization: Floats = linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T
    for row_index, row in enumerate(normalization):
        row[:row_index] = 0  # in place, whereas `np.triu` would copy the matrix
    normalization *= scales[indices, None]
    return indices, normalization


def _factorize_gram(gram: Floats) -> tuple[Indices, Floats, Floats]:
    """Scale `gram` in place to a unit diagonal, and return the pivots, their Cholesky factor and the scales.

    The entries above the diagonal of the factor are undefined.
    """
    n_landmarks = len(gram)
    diagonal = np.diagonal(gram).copy()
    scales = 1 / np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    if not scales.any():
        raise ValueError("kernel(x, x) is zero or negative for every sample x, so there are no features to learn from.")
    gram *= scales
    gram *= scales[:, None]
    factor = np.empty(gram.shape, order="F")
    for tol in PIVOT_TOLERANCES:
        factor[:] = gram.T
        factor, pivots, rank, _ = linalg.lapack.dpstrf(factor, tol, lower=True, overwrite_a=True)
        order = pivots.astype(np.int64) - 1  # LAPACK counts from 1
        columns = np.arange(rank, n_landmarks, 1 + n_landmarks // MAX_RESIDUAL_COLUMNS)
        residual = gram[np.ix_(order[rank:], order[columns])] - factor[rank:, :rank] @ factor[columns, :rank].T
        if np.abs(residual).max(initial=0) <= MAX_RESIDUAL_RATIO * tol and diagonal.min() >= 0:
            return order[:rank], factor[:rank, :rank], scales
    raise ValueError(
        "The kernel is not positive semi-definite, so it has no feature space. It must be a similarity and not a"
        " distance, and a polynomial kernel requires coef0 >= 0."
    )


def compute_features(landmarks: Landmarks, X: DesignMatrix, normalization: Floats | None, dtype: type) -> Array:
    """Return `kernel(X, landmarks) @ normalization`, or the kernel values themselves if `normalization` is None."""
    features: Array = np.empty((X.n_samples, landmarks.n_landmarks), dtype)

    def compute_chunk(row_slice: slice) -> None:
        values = landmarks.compute_values(extract_rows(X, row_slice))
        if normalization is None:
            features[row_slice] = np.where(np.abs(values) < MIN_KERNEL_VALUE, 0, values)
            return
        for columns in iter_row_ranges(0, landmarks.n_landmarks, TRIANGULAR_BLOCK_SIZE):
            features[row_slice, columns] = values[:, : columns.stop] @ normalization[: columns.stop, columns]

    landmarks.map_row_chunks(X, compute_chunk)
    return features
