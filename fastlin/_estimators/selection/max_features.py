"""The search for the least regularised L1 model that uses at most `max_features` features."""

import math

import numpy as np

from fastlin._estimators.linear.problem_builder import ProblemBuilder
from fastlin._estimators.linear.settings import FitSettings
from fastlin._estimators.linear.training import FitResult, train
from fastlin._estimators.selection.c_bounds import compute_c_bounds, compute_column_squares
from fastlin._parallel.blas import single_threaded_blas
from fastlin._utils.arrays import Floats, Indices

SUPPORT_TOL = 1e-7  # a coefficient that has just become non-zero changes the objective very little
INITIAL_C_FACTOR = 1 - 1e-9  # the search starts just below the lower bound, where all coefficients are zero
MIN_GROWTH_FACTOR = 1.5  # the factor between successive Cs, which doubles while no feature is added
MAX_GROWTH_FACTOR = 10
FINAL_BRACKET_RATIO = 1.002  # bisection stops when the ends of the bracket are this close

EXCLUSION_FACTOR = 1e6  # multiplies the penalty scale of a feature whose coefficients must stay zero

# Two standardised columns are duplicates if their products with this many random unit vectors agree up to the sign.
N_PROJECTIONS = 4
DUPLICATE_TOLERANCE = 1e-6  # allows for columns that were rescaled in float32


def train_with_max_features(
    builder: ProblemBuilder, settings: FitSettings, max_features: int
) -> tuple[FitResult, FitSettings]:
    """Return the fit at the largest C, to within 0.2%, before the path first selects more than `max_features` features.

    The penalty applies to the coefficients of the standardised features. The returned settings have its
    `penalty_scales`, so they define the problem that the fit solves.
    """
    scales = _compute_feature_scales(builder, settings.fit_intercept)
    solver = "auto" if settings.solver == "sgd" else settings.solver  # "sgd" has one penalty strength for all features
    settings = settings._replace(penalty_scales=scales, solver=solver)
    search_settings = settings._replace(tol=min(settings.tol, SUPPORT_TOL), verbose=False)
    bounds = compute_c_bounds(builder, search_settings)

    # Both settings refer to `scales`, so excluding a feature in place changes their penalty.
    scales[_find_duplicate_features(builder, scales, settings.fit_intercept)] *= EXCLUSION_FACTOR
    fit = train(builder, search_settings._replace(C=bounds.lower * INITIAL_C_FACTOR), None)
    while True:
        fit, infeasible_fit = _bracket_support_size(builder, search_settings, fit, bounds.upper, max_features)
        if infeasible_fit is None or fit.count_selected_features() == max_features:
            return fit, settings
        scales[_find_surplus_features(fit, infeasible_fit, scales, max_features)] *= EXCLUSION_FACTOR


def _bracket_support_size(
    builder: ProblemBuilder, settings: FitSettings, feasible_fit: FitResult, max_c: float, max_features: int
) -> tuple[FitResult, FitResult | None]:
    """Return the last fit with at most `max_features` features, and the next fit, or None if C reached `max_c`.

    C grows geometrically from `feasible_fit` until a fit has too many features, and its logarithm is then bisected.
    """
    infeasible_fit = None
    infeasible_c = math.inf
    growth_factor = MIN_GROWTH_FACTOR
    while infeasible_c > FINAL_BRACKET_RATIO * feasible_fit.C and max_c > feasible_fit.C:
        if math.isfinite(infeasible_c):
            C = math.sqrt(feasible_fit.C * infeasible_c)
        else:
            C = min(growth_factor * feasible_fit.C, max_c)
        fit = train(builder, settings._replace(C=C), feasible_fit.solution)
        n_selected = fit.count_selected_features()
        if n_selected > max_features:
            infeasible_fit = fit
            infeasible_c = C
            continue
        if n_selected > feasible_fit.count_selected_features():
            growth_factor = MIN_GROWTH_FACTOR
        else:
            growth_factor = min(2 * growth_factor, MAX_GROWTH_FACTOR)
        feasible_fit = fit
    return feasible_fit, infeasible_fit


def _compute_feature_scales(builder: ProblemBuilder, fit_intercept: bool) -> Floats:
    """Return each feature's weighted standard deviation, or its root mean square without an intercept, or else 1."""
    sums_of_squares, total_weight = compute_column_squares(builder, fit_intercept)
    variances = sums_of_squares / total_weight
    scales = np.ones(builder.n_features)
    scales[builder.used_features] = np.sqrt(np.where(variances > 0, variances, 1))
    return scales


def _find_duplicate_features(builder: ProblemBuilder, scales: Floats, fit_intercept: bool) -> Indices:
    """Return the features that equal an earlier one after standardisation, up to the sign.

    An example is the second dummy variable of a binary category. The L1 penalty is indifferent to how such features
    share their coefficient, so both would count towards `max_features`.
    """
    X = builder.X
    vectors = np.random.default_rng(0).normal(size=(X.n_samples, N_PROJECTIONS))
    if fit_intercept:
        vectors -= vectors.mean(axis=0)  # this is equivalent to centring the columns
    with single_threaded_blas:
        products = X.rmatmul(vectors / math.sqrt(X.n_samples))
    projections = np.abs(products) / scales[builder.used_features, np.newaxis]
    order = np.argsort(projections[:, 0])
    differs_from_previous = (np.abs(np.diff(projections[order], axis=0)) > DUPLICATE_TOLERANCE).any(axis=1)
    group_starts = np.flatnonzero(np.append(True, differs_from_previous))
    first_columns = np.minimum.reduceat(order, group_starts)
    return np.delete(np.arange(builder.n_features)[builder.used_features], first_columns)


def _find_surplus_features(
    feasible_fit: FitResult, infeasible_fit: FitResult, scales: Floats, max_features: int
) -> Indices:
    """Break a tie between features that enter at the same C, and return those that exceed `max_features`.

    The features with the largest standardised coefficients are kept.
    """
    magnitudes = np.abs(infeasible_fit.solution.coef[:-1]).max(axis=1) * scales
    is_selected = feasible_fit.solution.coef[:-1].any(axis=1)
    entering_features = np.flatnonzero((magnitudes > 0) & ~is_selected)
    n_kept = max_features - np.count_nonzero(is_selected & (magnitudes > 0))
    return entering_features[np.argsort(-magnitudes[entering_features], kind="stable")[n_kept:]]
