"""The grid of C: validation of the user's values, and the coarse search for the range of an automatic grid."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.dataset import Dataset
from fastlin._estimators.linear.problem_builder import ProblemBuilder
from fastlin._estimators.linear.settings import FitSettings
from fastlin._estimators.selection.c_bounds import compute_c_bounds
from fastlin._estimators.selection.folds import build_fold_problem, build_test_problem, compute_total_loss, iter_paths
from fastlin._estimators.selection.splitters import DEFAULT_N_FOLDS, Fold, make_shuffled_folds
from fastlin._utils import validation
from fastlin._utils.arrays import Floats

# The coarse search uses only as many "pilot" folds as it needs to compare values of C that differ by a factor of 10.
MAX_PILOT_FOLDS = 10
SUFFICIENT_TEST_SAMPLES = 3000
SUFFICIENT_CLASS_COVERAGE = 0.7  # the fraction of the classes that the test sets must contain
PILOT_TOL = 1e-3

STOPPING_LOSS_RATIO = 1.01  # the search stops when the held-out loss exceeds its minimum by this factor
TIED_LOSS_RATIO = 1.0005  # of the Cs whose loss is within this factor of the minimum, the smallest is preferred
GRID_RADIUS = 100  # the grid extends by this factor to each side of the best C
MAX_EXTRAPOLATION = 3  # the grid ends at most this factor above the largest C that was tried


class PilotFold(NamedTuple):
    train: ProblemBuilder
    test: ProblemBuilder


def validate_c_grid(Cs: Any, settings: FitSettings) -> Floats | int:
    """Return `Cs` as an array, or as an integer if it is the size of an automatic grid."""
    if isinstance(Cs, numbers.Integral):
        return validation.check_integer("Cs", Cs, 1)
    grid = np.array(validation.check_numbers("Cs", Cs, 0, exclude_low=True))
    if np.isinf(grid).any():
        settings._replace(C=math.inf).check_solver_support()
    return grid


def build_c_grid(
    builder: ProblemBuilder, data: Dataset, folds: Sequence[Fold], path_settings: Sequence[FitSettings], size: int
) -> Floats:
    """Return `size` logarithmically spaced values of C around the minimum of the held-out loss.

    `builder` holds all samples of `data`. `path_settings` has one entry for each `l1_ratio`. The grid covers them all.
    """
    ranges = np.array([_estimate_c_range(builder, data, folds, settings) for settings in path_settings])
    if size == 1:
        return np.exp([np.log(ranges).mean()])
    return np.geomspace(ranges.min(), ranges.max(), size)


def _estimate_c_range(
    builder: ProblemBuilder, data: Dataset, folds: Sequence[Fold], settings: FitSettings
) -> tuple[float, float]:
    """Increase C by factors of 10 until the held-out loss rises, and return a range around the best value."""
    bounds = compute_c_bounds(builder, settings)
    n_candidates = max(2, math.ceil(math.log10(bounds.upper / bounds.lower)) + 1)
    candidates = bounds.lower * 10.0 ** np.arange(n_candidates)
    pilot_folds = _select_pilot_folds(data, folds, settings)
    pilot_settings = settings._replace(tol=max(settings.tol, PILOT_TOL))
    paths = iter_paths([fold.train for fold in pilot_folds], pilot_settings, candidates)

    losses: list[float] = []
    for C, fits in zip(candidates, paths, strict=True):
        fold_losses = [
            compute_total_loss(fold.test, settings, fit) for fold, fit in zip(pilot_folds, fits, strict=True)
        ]
        losses.append(sum(fold_losses))
        # An uninformative feature of large scale can increase the loss before informative ones of small scale have any
        # effect, so the search does not stop below `all_active`.
        if bounds.all_active <= C and losses[-1] > STOPPING_LOSS_RATIO * min(losses):
            break
    is_tied_with_best = np.array(losses) <= TIED_LOSS_RATIO * min(losses)
    best_c = float(candidates[np.argmax(is_tied_with_best)])
    last_c = float(candidates[len(losses) - 1])
    return max(bounds.lower, best_c / GRID_RADIUS), min(best_c * GRID_RADIUS, MAX_EXTRAPOLATION * last_c)


def _select_pilot_folds(data: Dataset, folds: Sequence[Fold], settings: FitSettings) -> list[PilotFold]:
    """Return the first folds that together test enough samples and classes."""
    if len(folds) > MAX_PILOT_FOLDS:
        max_test_samples = MAX_PILOT_FOLDS * len(folds[0].test_indices)
        if max_test_samples < min(data.X.n_samples / 2, SUFFICIENT_TEST_SAMPLES):
            # The user's test sets are too small, as in leave-one-out.
            folds = make_shuffled_folds(data, DEFAULT_N_FOLDS, settings.seed)

    pilot_folds = []
    n_test_samples = 0
    is_class_tested = np.zeros(len(data.targets.classes), bool)
    for train_indices, test_indices in folds[:MAX_PILOT_FOLDS]:
        train = build_fold_problem(data, train_indices, settings)
        test = build_test_problem(data, test_indices, train, settings)
        if test is None:
            continue
        pilot_folds.append(PilotFold(train, test))
        n_test_samples += test.X.n_samples
        is_class_tested |= test.is_class_present
        if n_test_samples >= SUFFICIENT_TEST_SAMPLES and is_class_tested.mean() > SUFFICIENT_CLASS_COVERAGE:
            break
    return pilot_folds
