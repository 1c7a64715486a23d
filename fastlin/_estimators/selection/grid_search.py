"""Cross-validation over a grid of C and `l1_ratio`, with one warm-started path for each fold and `l1_ratio`."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from fastlin._data.dataset import Dataset
from fastlin._estimators.linear.classifier import LinearClassifier
from fastlin._estimators.linear.problem_builder import ProblemBuilder
from fastlin._estimators.linear.settings import FitSettings
from fastlin._estimators.linear.training import FitResult, ModelWarmStart
from fastlin._estimators.selection.folds import build_fold_problem, build_test_problem, compute_mean_loss, iter_path
from fastlin._estimators.selection.scorers import Scorer, take_user_rows
from fastlin._estimators.selection.splitters import Fold
from fastlin._parallel.blas import single_threaded_blas
from fastlin._parallel.executor import MIN_TASK_NS, SERIAL_EXECUTOR
from fastlin._utils.arrays import Array, Floats, Indices
from fastlin._utils.progress import count_progress

MAX_STORED_COEFFICIENTS = 10**7  # the size above which `coefs_paths_` is None


@dataclasses.dataclass
class GridSearchResult:
    """The results of all fits. The first three axes of each array are (n_folds, n_l1_ratios, n_Cs)."""

    scores: Floats
    n_iter: Array
    coefs: Floats | None  # the further axes are (n_scores, n_features + 1), with the intercept last
    best_fits: dict[tuple[int, int], FitResult]  # by the indices of fold and `l1_ratio`; empty unless requested
    unconverged_fit: FitResult | None = None  # one of the fits that did not converge

    def get_scored_folds(self) -> Indices:
        """Return the folds that have a score other than NaN. For example, a fold that lacks a class has no ROC AUC."""
        return np.flatnonzero(~np.isnan(self.scores).all(axis=(1, 2)))

    def find_best_point(self) -> tuple[int, int]:
        """Return the indices of the `l1_ratio` and the C with the best mean score. A tie goes to the first C."""
        mean_scores = self._get_comparable_scores().mean(axis=0)
        c_index, ratio_index = divmod(int(mean_scores.T.argmax()), len(mean_scores))
        return ratio_index, c_index

    def average_best_fits(self, l1_ratios: Sequence[float]) -> tuple[FitResult, float]:
        """Return the mean of the best fits of the folds, and their mean `l1_ratio`.

        The mean is not the optimum of any problem, so its objective is NaN and its gap is inf.
        """
        ratio_indices = self._get_comparable_scores().max(axis=2).argmax(axis=1)
        keys = zip(self.get_scored_folds().tolist(), ratio_indices.tolist(), strict=True)
        fits = [self.best_fits[key] for key in keys]
        mean_fit = dataclasses.replace(
            fits[-1],
            solution=ModelWarmStart(np.mean([fit.solution.coef for fit in fits], axis=0), []),
            C=float(np.mean([fit.C for fit in fits])),
            objective=np.nan,
            gap=np.inf,
        )
        return mean_fit, float(np.mean(np.array(l1_ratios)[ratio_indices]))

    def _get_comparable_scores(self) -> Floats:
        """Return the scores of `get_scored_folds`, with NaN replaced by -inf."""
        scores = self.scores[self.get_scored_folds()]
        return np.where(np.isnan(scores), -np.inf, scores)


def search_grid(
    data: Dataset,
    user_X: object,
    folds: Sequence[Fold],
    path_settings: Sequence[FitSettings],
    Cs: Floats,
    *,
    scorer: Scorer | None,
    build_model: Callable[[FitResult], LinearClassifier],
    n_scores: int,
    keep_best_fits: bool,
) -> GridSearchResult:
    """Fit and score every combination of fold, `l1_ratio` and C.

    Parameters
    ----------
    data : Dataset
    user_X : object
        X as the user passed it. A callable `scoring` receives its test rows.
    folds : sequence of Fold
    path_settings : sequence of FitSettings
        The settings for each `l1_ratio`.
    Cs : array of shape (n_Cs,)
    scorer : Scorer or None
        None scores a fit by the negative of its mean held-out loss.
    build_model : callable
        Converts a fit to the model that `scorer` receives.
    n_scores : int
        The number of scores of each model.
    keep_best_fits : bool
        Whether to fill `best_fits` in the result.
    """
    grid_shape = (len(folds), len(path_settings), len(Cs))
    coefs_shape = (*grid_shape, n_scores, data.X.n_features + 1)
    result = GridSearchResult(
        scores=np.empty(grid_shape),
        n_iter=np.empty(grid_shape, np.int32),
        coefs=np.empty(coefs_shape) if math.prod(coefs_shape) <= MAX_STORED_COEFFICIENTS else None,
        best_fits={},
    )
    path_keys = list(itertools.product(range(len(folds)), range(len(path_settings))))

    # The paths run concurrently if there are enough of them, and if they are too large to be limited by the GIL.
    executor = SERIAL_EXECUTOR
    if data.X.pass_ns * n_scores > MIN_TASK_NS and len(path_keys) >= data.X.executor.n_threads:
        executor = data.X.executor
        data = data._replace(X=data.X.with_executor(executor.divide_among(len(path_keys))))

    def build_fold_scorer(
        test_indices: Indices, train_builder: ProblemBuilder, settings: FitSettings
    ) -> Callable[[FitResult], float] | None:
        """Return the function that scores the fits of one fold, or None if its test samples have no weight."""
        if scorer is None:
            test_builder = build_test_problem(data, test_indices, train_builder, settings)
            if test_builder is None:
                return None
            return lambda fit: -compute_mean_loss(test_builder, settings, fit)
        test = data.take_rows(test_indices)
        if test.sample_weight is not None and not test.sample_weight.any():
            return None
        get_user_rows = functools.cache(functools.partial(take_user_rows, user_X, test_indices))
        return lambda fit: scorer(build_model(fit), test, get_user_rows)

    def fit_path(path_key: tuple[int, int]) -> FitResult | None:
        """Store the results of one path, and return its last fit that did not converge."""
        fold_index, ratio_index = path_key
        fold = folds[fold_index]
        settings = path_settings[ratio_index]
        builder = build_fold_problem(data, fold.train_indices, settings)
        score_fit = build_fold_scorer(fold.test_indices, builder, settings)
        best_score = -math.inf
        unconverged_fit = None
        for c_index, fit in iter_path(builder, settings, Cs):
            score = math.nan if score_fit is None else score_fit(fit)
            grid_index = (fold_index, ratio_index, c_index)
            result.scores[grid_index] = score
            result.n_iter[grid_index] = fit.n_iter
            if result.coefs is not None:
                result.coefs[grid_index] = fit.solution.coef.T
            if keep_best_fits and (path_key not in result.best_fits or score > best_score):
                result.best_fits[path_key] = fit
                best_score = score
            if fit.status != "converged":
                unconverged_fit = fit
            advance_progress()
        return unconverged_fit

    show_progress = path_settings[0].verbose or None  # None shows it only on a terminal, and for a long search
    with single_threaded_blas, count_progress(math.prod(grid_shape), "fit", shown=show_progress) as advance_progress:
        unconverged_fits = executor.parallel_map(fit_path, path_keys)
    result.unconverged_fit = next((fit for fit in unconverged_fits if fit is not None), None)
    return result
