"""The regularisation path: the solutions for a sequence of C."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlin._estimators.linear.classifier import LinearClassifier, get_fit_settings
from fastlin._estimators.linear.problem_builder import ProblemBuilder, validate_fit_data
from fastlin._estimators.linear.settings import FitSettings
from fastlin._estimators.linear.training import warn_if_not_converged
from fastlin._estimators.selection.c_bounds import compute_c_bounds
from fastlin._estimators.selection.c_grid import validate_c_grid
from fastlin._estimators.selection.folds import iter_path
from fastlin._utils.arrays import Array, Floats
from fastlin._utils.memory import check_memory
from fastlin._utils.progress import count_progress

DEFAULT_PATH_LENGTH = 20

# With fewer samples per feature than this, a weak penalty overfits and converges slowly. The ratio of the last C of an
# automatic grid to its first is then limited.
MIN_SAMPLES_PER_FEATURE = 10
MAX_C_RATIO_L1 = 1e3
MAX_C_RATIO_L2 = 1e6


@dataclass(frozen=True)
class RegularizationPath:
    """The result of `regularization_path`.

    Attributes
    ----------
    Cs : array of shape (n_Cs,)
        The values of C.
    coefs : array of shape (n_Cs, n_scores, n_features)
        The `coef_` of each fit.
    intercepts : array of shape (n_Cs, n_scores)
        The `intercept_` of each fit.
    objectives : array of shape (n_Cs,)
        The `objective_` of each fit.
    gaps : array of shape (n_Cs,)
        The relative optimality gap of each fit.
    support_sizes : array of shape (n_Cs,)
        The number of features that have a non-zero coefficient in each fit.
    classes : array of shape (n_classes,)
        The class labels.
    """

    __module__ = "fastlin"

    Cs: Floats
    coefs: Floats
    intercepts: Floats
    objectives: Floats
    gaps: Floats
    support_sizes: Array
    classes: Array


def regularization_path(
    estimator: LinearClassifier, X: Any, y: Any, Cs: Any = None, *, sample_weight: Any = None
) -> RegularizationPath:
    """Solve an estimator's problem for each C in a grid, starting each fit from the previous one.

    Parameters
    ----------
    estimator : LinearClassifier, LogisticRegression or LinearSVC
        It defines the loss, the penalty and the solver, and is not modified.
    X, y, sample_weight
        The training data, as for `fit`.
    Cs : sequence of float, int or None
        The values of C, or their number. None means 20. An automatic grid is logarithmically spaced. With an L1 penalty
        it starts at the C at which the first coefficient becomes non-zero, and otherwise at a C at which all
        coefficients are still close to zero.
    """
    settings = get_fit_settings(estimator, C=1.0)
    grid = validate_c_grid(DEFAULT_PATH_LENGTH if Cs is None else Cs, settings)
    builder = ProblemBuilder(validate_fit_data(X, y, sample_weight, settings, grid), settings)
    if isinstance(grid, int):
        grid = _build_path_grid(builder, settings, grid)
    n_fits = len(grid)
    check_memory(n_fits * builder.n_scores * builder.n_features, f"A path of {n_fits:,} models", "fewer Cs")

    coefs = np.empty((n_fits, builder.n_scores, builder.n_features + 1))
    objectives = np.empty(n_fits)
    gaps = np.empty(n_fits)
    support_sizes = np.empty(n_fits, int)
    with count_progress(n_fits, "C", shown=settings.verbose or None) as advance_progress:
        for c_index, fit in iter_path(builder, settings, grid):
            coefs[c_index] = fit.solution.coef.T
            objectives[c_index] = fit.objective
            gaps[c_index] = fit.gap
            support_sizes[c_index] = fit.count_selected_features()
            warn_if_not_converged(fit, settings, f"At C={fit.C:g}: ")
            advance_progress()
    return RegularizationPath(grid, coefs[..., :-1], coefs[..., -1], objectives, gaps, support_sizes, builder.classes)


def _build_path_grid(builder: ProblemBuilder, settings: FitSettings, size: int) -> Floats:
    bounds = compute_c_bounds(builder, settings)
    last_c = bounds.upper
    if builder.X.n_samples < MIN_SAMPLES_PER_FEATURE * builder.X.n_features:
        max_ratio = MAX_C_RATIO_L1 if settings.l1_ratio > 0 else MAX_C_RATIO_L2
        last_c = min(last_c, bounds.lower * max_ratio)
    return np.geomspace(bounds.lower, last_c, size)
