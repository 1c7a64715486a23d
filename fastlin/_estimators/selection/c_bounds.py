"""The range of C over which the solution changes."""

import math
from typing import NamedTuple

import numpy as np

from fastlin._estimators.linear.problem_builder import ProblemBuilder
from fastlin._estimators.linear.settings import FitSettings
from fastlin._parallel.blas import single_threaded_blas
from fastlin._utils.arrays import Floats

# The bounds are clipped to this range, so that C times a typical total weight is within the solvers' limits.
MIN_C = 1e-70
MAX_C = 1e70

# With more features than this, a quantile replaces the smallest column scale, so that rare features do not set it.
MAX_FEATURES_FOR_EXACT_MINIMUM = 1000
SMALL_SCALE_QUANTILE = 0.1

# The L2 bounds are these multiples of 1 / (a column's sum of squares). At about that C, the loss and the penalty have
# the same curvature.
L2_LOWER_FACTOR = 0.1
L2_UPPER_FACTOR = 3e3
# The L1 bounds are these multiples of the C at which the gradient of a small-scale column matches the penalty.
L1_ALL_ACTIVE_FACTOR = 3
L1_UPPER_FACTOR = 1e3
MIN_RELATIVE_GRADIENT = 1e-12  # keeps the lower bound finite if no feature is correlated with the labels


class CBounds(NamedTuple):
    """Three values of C that describe the regularisation path of a data set."""

    lower: float  # below it the coefficients are negligible; with an L1 penalty they are exactly zero
    all_active: float  # above it, features of small scale also affect the scores
    upper: float  # above it the penalty has almost no effect


def compute_c_bounds(builder: ProblemBuilder, settings: FitSettings) -> CBounds:
    """Estimate the useful range of C from the scales of the features, without solving the problem."""
    sums_of_squares, total_weight = compute_column_squares(builder, settings.fit_intercept)
    sums_of_squares = sums_of_squares / _get_column_scales(builder, settings) ** 2
    sums_of_squares = sums_of_squares[sums_of_squares > 0]
    if len(sums_of_squares) == 0:
        return CBounds(1.0, 1.0, 10.0)  # every feature is constant, so C has no effect
    large_scale, small_scale = _find_extreme_scales(sums_of_squares)

    if settings.l1_ratio == 0:
        bounds = [L2_LOWER_FACTOR / large_scale, 1 / small_scale, L2_UPPER_FACTOR / small_scale]
    else:
        mean_weight = total_weight / builder.X.n_samples
        min_gradient = MIN_RELATIVE_GRADIENT * math.sqrt(large_scale * mean_weight)
        lower = settings.l1_ratio / max(_compute_max_initial_gradient(builder, settings), min_gradient)
        small_scale_c = max(lower, 1 / math.sqrt(small_scale * mean_weight))
        bounds = [lower, L1_ALL_ACTIVE_FACTOR * small_scale_c, L1_UPPER_FACTOR * small_scale_c]
    return CBounds(*np.clip(bounds, MIN_C, MAX_C).tolist())


def compute_column_squares(builder: ProblemBuilder, fit_intercept: bool) -> tuple[Floats, float]:
    """Return the weighted sum of squares of each column of `builder.X`, and the total weight.

    The squares are taken about the mean if `fit_intercept` is true, and otherwise about zero.
    """
    X = builder.X
    if builder.sample_weight is None:
        means, sums_of_squares = X.column_moments
        total_weight: float = X.n_samples
    else:
        means, sums_of_squares = X.compute_column_moments(builder.sample_weight, X.typical_row)
        total_weight = float(builder.sample_weight.sum())
    if not fit_intercept:
        sums_of_squares = sums_of_squares + total_weight * means**2
    return sums_of_squares, total_weight


def _get_column_scales(builder: ProblemBuilder, settings: FitSettings) -> Floats | float:
    """Return the factor of each column's coefficients in the penalty."""
    return 1.0 if settings.penalty_scales is None else settings.penalty_scales[builder.used_features]


def _find_extreme_scales(sums_of_squares: Floats) -> tuple[float, float]:
    quantile = SMALL_SCALE_QUANTILE if len(sums_of_squares) > MAX_FEATURES_FOR_EXACT_MINIMUM else 0
    return float(sums_of_squares.max()), float(np.quantile(sums_of_squares, quantile))


def _compute_max_initial_gradient(builder: ProblemBuilder, settings: FitSettings) -> float:
    """Return the largest absolute partial derivative of the loss, at zero coefficients and C=1."""
    max_gradient = 0.0
    column_scales = _get_column_scales(builder, settings)
    with single_threaded_blas:
        for subproblem in range(builder.n_subproblems):
            problem = builder.build_problem(subproblem, settings._replace(C=1.0))
            if settings.fit_intercept and np.count_nonzero(problem.datafit.class_weight_totals) <= 1:
                continue  # with one class, the intercept alone reduces the loss to zero
            gradient = problem.evaluate(problem.make_initial_coef()).gradient
            column_gradients = np.abs(gradient[: -problem.n_scores]).reshape(-1, problem.n_scores).max(axis=1)
            max_gradient = max(max_gradient, float((column_gradients / column_scales).max()))
    return max_gradient
