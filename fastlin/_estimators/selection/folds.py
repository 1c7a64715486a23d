"""The two ways to fit on a fold, neither of which copies X.

A convex problem is built on a view of the fold's rows, and solved along a warm-started path of C. Any other estimator
is cloned and fitted to all rows, with zero weight for those that are held out.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fastlin._data.dataset import Dataset
from fastlin._data.labels import Labels
from fastlin._data.sample_weights import apply_class_weight
from fastlin._estimators.linear.problem_builder import ProblemBuilder
from fastlin._estimators.linear.settings import FitSettings
from fastlin._estimators.linear.training import FitResult, train
from fastlin._estimators.selection.splitters import make_shuffled_folds
from fastlin._prediction.metrics import compute_accuracy
from fastlin._utils.arrays import Floats, Indices, Mask
from fastlin._utils.base_estimator import clone
from fastlin.exceptions import suppress_warnings


def build_fold_problem(data: Dataset, indices: Indices, settings: FitSettings) -> ProblemBuilder:
    """Return the problem builder for the samples at `indices`, which may lack some classes."""
    return ProblemBuilder(data.take_rows(indices), settings, is_fold=True)


def build_test_problem(
    data: Dataset, test_indices: Indices, train_builder: ProblemBuilder, settings: FitSettings
) -> ProblemBuilder | None:
    """Return the problem builder whose loss is the held-out loss of a fold, or None if no sample contributes to it."""
    sample_weight = data.sample_weight
    if isinstance(data.targets, Labels):
        # A class without training samples is never predicted, so its loss says nothing about C.
        test_indices = test_indices[train_builder.is_class_present[data.targets.codes[test_indices]]]
        sample_weight = apply_class_weight(data.targets, settings.class_weight, sample_weight)
    if sample_weight is not None:
        test_indices = test_indices[sample_weight[test_indices] > 0]
    return build_fold_problem(data, test_indices, settings) if len(test_indices) else None


def compute_total_loss(test_builder: ProblemBuilder, settings: FitSettings, fit: FitResult) -> float:
    """Return the weighted sum of the losses of `fit` on the samples of `test_builder`, without the penalty."""
    unpenalized_settings = settings._replace(C=math.inf)
    total = 0.0
    for subproblem in range(test_builder.n_subproblems):
        score_indices = slice(None) if test_builder.is_joint else test_builder.get_score_indices(subproblem, settings)
        problem = test_builder.build_problem(subproblem, unpenalized_settings, all_classes=True)
        value, _ = problem.compute_value(test_builder.select_coef(fit.solution.coef, score_indices))
        total += value
    return total / test_builder.objective_scale


def compute_mean_loss(test_builder: ProblemBuilder, settings: FitSettings, fit: FitResult) -> float:
    """Return `compute_total_loss` divided by the total weight of the samples."""
    sample_weight = test_builder.sample_weight
    total_weight = test_builder.X.n_samples if sample_weight is None else float(sample_weight.sum())
    return compute_total_loss(test_builder, settings, fit) / total_weight


def iter_path(builder: ProblemBuilder, settings: FitSettings, Cs: Floats) -> Iterator[tuple[int, FitResult]]:
    """Yield the index of each C with its fit, in ascending order of C. Each fit starts from the previous one."""
    warm_start = None
    for c_index in np.argsort(Cs, kind="stable").tolist():
        fit = train(builder, settings._replace(C=float(Cs[c_index]), verbose=False), warm_start)
        warm_start = fit.solution
        yield c_index, fit


def iter_paths(builders: Iterable[ProblemBuilder], settings: FitSettings, Cs: Floats) -> Iterator[Sequence[FitResult]]:
    """Yield the fits of all `builders` for each C in ascending order, so that the caller can stop at any C."""
    paths = [iter_path(builder, settings, Cs) for builder in builders]
    for _ in Cs:
        yield [next(path)[1] for path in paths]


def make_train_mask(n_samples: int, test_indices: Indices) -> Mask:
    """Return a mask that is False at `test_indices` and True elsewhere."""
    train_mask = np.ones(n_samples, bool)
    train_mask[test_indices] = False
    return train_mask


def fit_masked_clone(estimator: Any, data: Dataset, train_mask: Mask, /, **params: Any) -> Any:
    """Fit a clone of `estimator`, with the parameters `params`, to the samples that `train_mask` selects.

    Warnings are suppressed, because the caller also fits to all samples, which issues them once.
    """
    sample_weight = train_mask.astype(np.float64)
    if data.sample_weight is not None:
        sample_weight *= data.sample_weight
    model = clone(estimator).set_params(**params)
    with suppress_warnings():
        return model.fit(data.X, data.targets.decode(), sample_weight=sample_weight)


def compute_cross_validated_accuracy(estimator: Any, data: Dataset, n_folds: int) -> float:
    """Return the weighted accuracy of the held-out predictions of `n_folds` shuffled, stratified folds."""
    correct_weight = 0.0
    total_weight = 0.0
    for fold in make_shuffled_folds(data, n_folds, seed=0):
        model = fit_masked_clone(estimator, data, make_train_mask(data.X.n_samples, fold.test_indices))
        test = data.take_rows(fold.test_indices)
        test_weight = test.X.n_samples if test.sample_weight is None else test.sample_weight.sum()
        if test_weight > 0:
            accuracy = compute_accuracy(model.get_predictor(), test.X, test.targets, test.sample_weight)
            correct_weight += test_weight * accuracy
            total_weight += test_weight
    return correct_weight / total_weight
