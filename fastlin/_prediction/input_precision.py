"""Whether a model's predictions depend on the digits of its input that float32 does not hold.

Rounding to float32 is usually harmless. It is not if the score is a small difference between large values, such as the
duration between two Unix times, each of which float32 rounds to a multiple of 128 seconds.
"""

import math
from collections.abc import Callable

import numpy as np

from fastlin._data.matrix import DesignMatrix
from fastlin._data.matrix_ops import extract_rows, get_values, replace_values
from fastlin._prediction.predictor import Predictor
from fastlin._utils.arrays import Floats, find_max

FLOAT32_UNIT_ROUNDOFF = 2.0**-24
MAX_FLOAT32 = np.finfo(np.float32).max
MAX_EXACT_FLOAT32_INTEGER = 2.0**24
# The acceptable change of a score: absolute, or relative if its magnitude exceeds 1. A lower value would select float64
# input for more models whose labels change only for samples that are practically on the decision boundary.
SCORE_TOLERANCE = 1e-3
MAX_SAMPLED_ROWS = 32  # more rows would detect sensitivity in rarer samples, and add time to every fit
MAX_BOUNDED_SIZE = 100_000  # for more values and coefficients, an error bound takes longer than sampling rows


def does_rounding_change_linear_scores(X: DesignMatrix, coef: Floats, intercept: Floats) -> bool:
    """Return `does_rounding_change_scores` for the scores `X @ coef.T + intercept`."""
    if X.nnz + coef.size <= MAX_BOUNDED_SIZE and _bound_rounding_error(X, coef) < SCORE_TOLERANCE:
        return False
    return does_rounding_change_scores(X, lambda rows: rows.matmul(coef.T, intercept))


def _bound_rounding_error(X: DesignMatrix, coef: Floats) -> float:
    """Return an upper bound of the change in a score, or in a difference of two scores, if `X` is rounded to float32.

    By the Cauchy-Schwarz inequality, a score changes by at most `FLOAT32_UNIT_ROUNDOFF * norm(row) * norm(coef)`.
    """
    max_row_norm = math.sqrt(max(find_max(X.squared_norms), 1))  # the minimum of 1 covers values that underflow
    if max_row_norm > float(MAX_FLOAT32):
        return math.inf
    return 2 * FLOAT32_UNIT_ROUNDOFF * max_row_norm * math.sqrt(np.vdot(coef, coef))


def does_rounding_change_scores(X: DesignMatrix, compute_scores: Callable[[DesignMatrix], Floats]) -> bool:
    """Return whether rounding evenly spaced rows of `X` to float32 changes a score by more than `SCORE_TOLERANCE`.

    `compute_scores` maps a matrix to its scores, of shape (n_samples, n_scores).
    """
    rows = extract_rows(X, np.arange(0, X.n_samples, 1 + X.n_samples // MAX_SAMPLED_ROWS))
    values = get_values(rows)
    if np.abs(values).max(initial=0) > MAX_FLOAT32:
        return True
    rounded_values = values.astype(np.float32)
    if np.array_equal(values, rounded_values):
        return False
    scores = compute_scores(rows)
    rounded_scores = compute_scores(replace_values(rows, rounded_values))
    if scores.shape[1] > 1:  # a large term that all classes share would hide a change in the ranking
        scores = scores - scores.max(axis=1, keepdims=True)
        rounded_scores = rounded_scores - rounded_scores.max(axis=1, keepdims=True)
    return bool((np.abs(rounded_scores - scores) > SCORE_TOLERANCE * np.maximum(np.abs(scores), 1)).any())


def has_large_offset(predictor: Predictor) -> bool:
    """Return whether the model subtracts a constant that is too large for float32 to resolve `SCORE_TOLERANCE`.

    The constant is the binarisation threshold, or the intercept, which cancels the offsets of the features. Scores that
    do not define probabilities have an arbitrary scale, so their intercept is not considered.
    """
    offset = abs(predictor.binarize_threshold or 0)
    if predictor.link is not None and predictor.calibration is None:
        offset = max(offset, float(np.abs(predictor.get_intercept()).max()))
    return offset * FLOAT32_UNIT_ROUNDOFF > SCORE_TOLERANCE
