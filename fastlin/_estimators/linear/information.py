"""Standard errors of logistic regression, from the inverse of the observed information matrix (the Hessian).

Coefficient arrays have shape (n_classes - 1, 1 + n_features). Row k holds the log-odds of class k + 1 against class 0,
with the intercept first.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlin._data.matrix import DesignMatrix
from fastlin._data.matrix_ops import iter_chunks, to_dense, to_numpy_or_scipy
from fastlin._kernels.prediction.decision import PROBABILITIES, Decision
from fastlin._utils import linalg
from fastlin._utils.arrays import Codes, Floats, Mask

# An eigenvalue is treated as zero below this fraction of the largest one, multiplied by the number of parameters.
RANK_TOLERANCE = 1e-13
# A coefficient is not identifiable if its squared norm in the null space of the Hessian exceeds these fractions of its
# squared norms in the whole eigenbasis, before and after the centring is undone. Smaller values are rounding errors.
CENTERED_NULL_SPACE_TOLERANCE = 1e-10
UNCENTERED_NULL_SPACE_TOLERANCE = 1e-20
# A coefficient separates the data if its standard error is this many times larger than at zero coefficients, and if it
# is not identifiable once the probabilities below MIN_INFORMATIVE_PROBABILITY are set to zero.
SEPARATION_ERROR_RATIO = 3000
MIN_INFORMATIVE_PROBABILITY = 1e-6
# Centring makes sparse rows dense, so it is done only if a feature's squared mean is this many times its variance.
MAX_UNCENTERED_MEAN_RATIO = 1e3


class LogitModel(NamedTuple):
    """The data and the penalty of a binary or multinomial logistic regression."""

    X: DesignMatrix
    codes: Codes
    sample_weight: Floats
    penalty_hessian: Floats  # shape (n_features, n_classes - 1, n_classes - 1)
    fit_intercept: bool


class Estimates(NamedTuple):
    coef: Floats
    std_error: Floats  # NaN if the coefficient is fixed, is not identifiable, or separates the data
    is_separated: Mask  # whether the coefficient separates some samples perfectly, so that its optimum is infinite


class Eigenbasis(NamedTuple):
    """Directions in parameter space that diagonalise the Hessian, one for each free parameter."""

    eigenvalues: Floats
    is_nonzero: Mask  # whether each eigenvalue is above the rank tolerance
    centered_vectors: Floats  # shape (n_parameters, n_free), in the parameters of the centred features
    vectors: Floats  # shape (n_classes - 1, 1 + n_features, n_free), in the original parameters


def compute_estimates(model: LogitModel, coef: Floats, is_free: Mask, *, refine: bool) -> Estimates:
    """Return the coefficients with their standard errors.

    Parameters
    ----------
    model : LogitModel
    coef : array of shape (n_classes - 1, 1 + n_features)
        The optimum.
    is_free : array of the shape of `coef`
        The coefficients that are estimated. The others are treated as constants.
    refine : bool
        Whether to improve `coef` by one Newton step first. That is not valid with an L1 penalty.
    """
    column_offsets = _choose_column_offsets(model, is_free)
    is_separated = np.zeros(coef.shape, bool)
    if refine and not model.penalty_hessian.any():
        is_separated = _detect_separation(model, coef, is_free, column_offsets)
    if refine and not is_separated.any():
        coef = _take_newton_step(model, coef, is_free, column_offsets)
    std_error = _compute_std_errors(model, coef, is_free, column_offsets)
    return Estimates(coef, np.where(is_separated, np.nan, std_error), is_separated)


def _choose_column_offsets(model: LogitModel, is_free: Mask) -> Floats:
    """Return the value to subtract from each feature, which is its robust centre or zero.

    Without centring, a feature with a large mean, such as a timestamp, is numerically collinear with the intercept.
    """
    X = model.X
    means, sums_of_squares = X.column_moments
    should_center = model.fit_intercept
    if should_center and X.is_sparse:
        has_large_mean = means**2 > MAX_UNCENTERED_MEAN_RATIO * sums_of_squares / X.n_samples
        should_center = bool(has_large_mean[sums_of_squares > 0].any())
    return np.where(should_center & is_free[:, 1:].all(axis=0), X.robust_centers, 0.0)


def _detect_separation(model: LogitModel, coef: Floats, is_free: Mask, column_offsets: Floats) -> Mask:
    """Find the coefficients that separate some samples.

    Such a coefficient affects only samples whose probabilities are almost 0 or 1, which add almost nothing to the
    Hessian. Its standard error is therefore much larger than at zero coefficients, where all samples contribute. A
    correctly classified outlier has the same effect, but the other samples then still determine the coefficient.
    """
    baseline_errors = _compute_std_errors(model, np.zeros(coef.shape), is_free, column_offsets)
    errors = _compute_std_errors(model, coef, is_free, column_offsets)
    is_inflated = np.isnan(errors) | (errors >= SEPARATION_ERROR_RATIO * baseline_errors)
    is_candidate = is_inflated & ~np.isnan(baseline_errors)
    if not is_candidate.any():
        return np.asarray(is_candidate)
    truncated_errors = _compute_std_errors(model, coef, is_free, column_offsets, MIN_INFORMATIVE_PROBABILITY)
    return np.asarray(is_candidate & np.isnan(truncated_errors))


def _take_newton_step(model: LogitModel, coef: Floats, is_free: Mask, column_offsets: Floats) -> Floats:
    hessian, gradient = _compute_hessian_and_gradient(model, coef, column_offsets)
    basis = _diagonalize(hessian, is_free, column_offsets)
    step_in_basis = gradient @ basis.centered_vectors[:, basis.is_nonzero] / basis.eigenvalues[basis.is_nonzero]
    return np.asarray(coef - basis.vectors[..., basis.is_nonzero] @ step_in_basis)


def _compute_std_errors(
    model: LogitModel, coef: Floats, is_free: Mask, column_offsets: Floats, min_probability: float = 0.0
) -> Floats:
    """Return the square roots of the diagonal of the Hessian's pseudo-inverse, or NaN where they are undefined."""
    hessian, _ = _compute_hessian_and_gradient(model, coef, column_offsets, min_probability)
    basis = _diagonalize(hessian, is_free, column_offsets)
    variances = basis.vectors[..., basis.is_nonzero] ** 2 @ (1 / basis.eigenvalues[basis.is_nonzero])

    centered_norms = (basis.centered_vectors**2).sum(axis=1).reshape(coef.shape)
    uncentered_norms = (basis.vectors**2).sum(axis=2)
    rounding_error = CENTERED_NULL_SPACE_TOLERANCE * centered_norms + UNCENTERED_NULL_SPACE_TOLERANCE * uncentered_norms
    null_space_norms = (basis.vectors[..., ~basis.is_nonzero] ** 2).sum(axis=2)
    is_unidentifiable = null_space_norms > rounding_error
    return np.where(is_unidentifiable | ~is_free, np.nan, np.sqrt(variances))


def _diagonalize(hessian: Floats, is_free: Mask, column_offsets: Floats) -> Eigenbasis:
    """Compute the eigendecomposition of the free part of the Hessian, after scaling it to a unit diagonal."""
    is_free_flat = is_free.ravel()
    diagonal = np.diag(hessian)[is_free_flat]
    scales = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    eigenvalues, eigenvectors = linalg.eigh(hessian[np.ix_(is_free_flat, is_free_flat)] * scales * scales[:, None])
    n_free = len(eigenvalues)
    is_nonzero = eigenvalues > RANK_TOLERANCE * n_free * eigenvalues.max(initial=0)

    centered_vectors = np.zeros((is_free.size, n_free))
    centered_vectors[is_free_flat] = eigenvectors * scales[:, None]
    vectors = centered_vectors.reshape(*is_free.shape, n_free).copy()
    vectors[:, 0] -= column_offsets @ vectors[:, 1:]
    return Eigenbasis(eigenvalues, is_nonzero, centered_vectors, vectors)


def _compute_hessian_and_gradient(
    model: LogitModel, coef: Floats, column_offsets: Floats, min_probability: float = 0.0
) -> tuple[Floats, Floats]:
    """Differentiate the objective with respect to the flattened coefficients of the features `X - column_offsets`.

    Block (j, k) of the Hessian of the loss is `X.T @ diag(sample_weight * p_j * (delta_jk - p_k)) @ X`. Probabilities
    below `min_probability` are treated as zero.

    The Newton solver computes the same blocks in `RowSample`, but converts each row to a dense one. That takes time in
    proportion to n_features^2 for each row, which the solver limits by sampling the rows. Standard errors need all
    rows, so this function keeps sparse rows sparse, and a row takes time in proportion to the square of its nnz.
    """
    n_scores, n_columns = coef.shape
    hessian = np.zeros((n_scores, n_columns, n_scores, n_columns))
    gradient = np.zeros((n_scores, n_columns))
    softmax = Decision("multinomial", "log_loss", np.arange(n_scores + 1))
    centered_coef = np.column_stack([coef[:, 0] + coef[:, 1:] @ column_offsets, coef[:, 1:]])
    stays_sparse = model.X.is_sparse and not column_offsets.any()

    for row_slice, chunk in iter_chunks(model.X, n_scores if stays_sparse else n_columns):
        X = _prepend_ones(chunk, column_offsets, stays_sparse)
        scores = np.column_stack([np.zeros(chunk.n_samples), X @ centered_coef.T])
        probabilities = softmax.apply(scores, PROBABILITIES)
        probabilities[probabilities < min_probability] = 0
        sample_weight = model.sample_weight[row_slice]
        for j in range(n_scores):
            probability = probabilities[:, j + 1]
            complement = np.delete(probabilities, j + 1, axis=1).sum(axis=1)  # 1 - probability, without cancellation
            residuals = np.where(model.codes[row_slice] == j + 1, -complement, probability)
            gradient[j] += X.T @ (sample_weight * residuals)
            for k in range(j + 1):
                hessian_weights = sample_weight * probability * (complement if j == k else -probabilities[:, k + 1])
                block = X.T @ (X * hessian_weights[:, None])
                hessian[j, :, k] += block.toarray() if stays_sparse else block
                hessian[k, :, j] = hessian[j, :, k].T.copy()

    feature_indices = np.arange(1, n_columns)
    hessian[:, feature_indices, :, feature_indices] += model.penalty_hessian
    gradient[:, 1:] += np.einsum("fjk,kf->jf", model.penalty_hessian, coef[:, 1:])
    return hessian.reshape(coef.size, coef.size), gradient.ravel()


def _prepend_ones(chunk: DesignMatrix, column_offsets: Floats, stays_sparse: bool) -> Any:
    """Return `[1, chunk - column_offsets]` as a SciPy CSR array or a NumPy array."""
    ones = np.ones((chunk.n_samples, 1))
    if not stays_sparse:
        return np.column_stack([ones, to_dense(chunk, column_offsets)])
    from scipy.sparse import csr_array, hstack

    return hstack([csr_array(ones), to_numpy_or_scipy(chunk)], format="csr")
