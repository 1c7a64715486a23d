"""Exact minimisation of a small quadratic plus an L1 penalty.

Coordinate descent identifies the support, and Newton's method converges on it, where coordinate descent is slow.
"""

import numpy as np

from fastlin._kernels.batch.l1_descent import run_gram_epochs
from fastlin._utils import linalg
from fastlin._utils.arrays import Floats

INITIAL_EPOCHS = 10
EPOCHS_PER_SUPPORT_UPDATE = 2
MAX_INEXACT_ITERATIONS = 40
BASE_EXACT_ITERATIONS = 200
EXACT_ITERATIONS_PER_COEFFICIENT = 20  # an iteration may remove only one coefficient from the support
KKT_RTOL = 1e-9
JITTERS = (0, 1e-11, 1e-8, 1e-3)  # are added to the diagonal in turn, until the factorisation succeeds
CROSSING_QUANTILES = (0, 0.1, 0.3, 0.6)  # of the step lengths at which coefficients reach zero


def solve_l1_quadratic(
    matrix: Floats,
    scale: Floats,
    gradient: Floats,
    coef: Floats,
    l1_strengths: Floats,
    inexact: bool,
    root: Floats | None = None,
) -> Floats:
    """Return the step d that minimises `gradient' d + d' H d / 2 + l1_strengths' |coef + d|`.

    Parameters
    ----------
    matrix : ndarray of shape (n, n)
        `diag(scale) @ H @ diag(scale)`.
    scale, gradient, coef, l1_strengths : ndarray of shape (n,)
        A coefficient whose scale is zero is moved to zero.
    inexact : bool
        If true, an approximate step is returned after a few iterations. Otherwise non-convergence gives NaN.
    root : ndarray of shape (n, n), optional
        A matrix such that `root' root` is `matrix` with smaller rounding errors. The Newton steps then use it.
    """
    scaled_coef = coef / np.where(scale > 0, scale, np.inf)
    gradient = gradient * scale
    l1_strengths = l1_strengths * scale

    def run_epochs(n_epochs: int) -> float:
        if root is None:
            return run_gram_epochs(matrix, gradient, scaled_coef, l1_strengths, n_epochs)
        old_coef = scaled_coef.copy()
        result = run_gram_epochs(matrix, gradient.copy(), scaled_coef, l1_strengths, n_epochs)
        gradient[:] += (root @ (scaled_coef - old_coef)) @ root
        return result

    run_epochs(INITIAL_EPOCHS)
    max_exact_iterations = BASE_EXACT_ITERATIONS + EXACT_ITERATIONS_PER_COEFFICIENT * len(coef)
    max_iter = MAX_INEXACT_ITERATIONS if inexact else max_exact_iterations
    for _ in range(max_iter):
        # Epochs wait for a full Newton step, because they would restore each coefficient that a partial one drops.
        if not _take_newton_step_on_support(matrix, root, gradient, scaled_coef, l1_strengths):
            continue
        is_stationary = np.abs(gradient) <= l1_strengths * (1 + KKT_RTOL)
        if is_stationary[scaled_coef == 0].all():
            break
        if run_epochs(EPOCHS_PER_SUPPORT_UPDATE) == 0:
            break
    else:
        if not inexact:
            return np.full_like(coef, np.nan)
    return np.asarray(scaled_coef * scale - coef)


def _take_newton_step_on_support(
    matrix: Floats, root: Floats | None, gradient: Floats, coef: Floats, l1_strengths: Floats
) -> bool:
    """Move `coef` and `gradient` in place towards the minimum for the current signs. Return whether it is reached."""
    support = np.flatnonzero((coef != 0) | (l1_strengths == 0))
    if len(support) == 0:
        return True
    weights = coef[support]
    negative_gradient = -(gradient[support] + l1_strengths[support] * np.sign(weights))
    if root is None:
        support_rows = matrix[support]
        block = support_rows[:, support]
        step = _solve_with_jitter(block, negative_gradient)
    else:
        support_root = root[:, support]
        step, _ = linalg.lapack.dpotrs(linalg.lapack.dgeqrf(support_root)[0][: len(support)], negative_gradient)

    crosses_zero = (weights * step < 0) & (np.abs(step) > np.abs(weights)) & (l1_strengths[support] > 0)
    if crosses_zero.any():
        # Stopping at the first zero always gives a decrease. A longer step, clipped at the zeros, may give more.
        crossing_lengths = np.where(crosses_zero, np.abs(weights) / (np.abs(step) + 1e-300), np.inf)
        lengths = np.append(np.quantile(crossing_lengths[crosses_zero], CROSSING_QUANTILES), 1)[:, None]
        candidates = np.where(crossing_lengths <= lengths, -weights, lengths * step)
        if root is None:
            curvatures = np.einsum("ij,ij->i", candidates @ block, candidates)
        else:
            curvatures = np.square(candidates @ support_root.T).sum(axis=1)
        step = candidates[np.argmax(candidates @ negative_gradient - curvatures / 2)]
    coef[support] += step
    gradient += step @ support_rows if root is None else (support_root @ step) @ root
    return not crosses_zero.any()


def _solve_with_jitter(matrix: Floats, vector: Floats) -> Floats:
    for jitter in JITTERS:
        regularized_matrix = matrix + jitter * np.eye(len(matrix)) if jitter else matrix
        _, solution, info = linalg.lapack.dposv(regularized_matrix, vector)
        if info == 0:
            break
    return np.asarray(solution)
