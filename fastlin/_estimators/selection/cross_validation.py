"""Classifiers that select C and `l1_ratio` by cross-validation."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastlin._data.adapters.frames import get_column_names
from fastlin._data.dataset import Dataset
from fastlin._estimators.capabilities import Capabilities
from fastlin._estimators.linear.classifier import LinearClassifier, build_fitted_model
from fastlin._estimators.linear.problem_builder import ProblemBuilder, validate_fit_data
from fastlin._estimators.linear.settings import FitSettings, validate_settings
from fastlin._estimators.linear.training import FitResult, train, warn_if_not_converged, warn_if_quasi_separated
from fastlin._estimators.selection.c_grid import build_c_grid, validate_c_grid
from fastlin._estimators.selection.grid_search import GridSearchResult, search_grid
from fastlin._estimators.selection.scorers import build_scorer
from fastlin._estimators.selection.splitters import validate_folds
from fastlin._estimators.thread_safety import fits_atomically, reads_model
from fastlin._prediction.targets import validate_test_data
from fastlin._utils import sklearn_compat, validation
from fastlin._utils.arrays import Floats

# The canonical parameters that a cross-validated estimator lacks. The search replaces C.
FIXED_PARAMS = {"C": 1.0, "warm_start": False, "max_features": None}

if TYPE_CHECKING:
    _MixinBase = LinearClassifier
else:
    _MixinBase = object


class CrossValidationMixin(_MixinBase):
    """Replaces the `fit` of a `LinearClassifier` by a grid search and a refit."""

    capabilities = Capabilities(is_cross_validated=True)

    Cs: Any
    l1_ratios: Any
    penalty: str
    dual: bool | str
    intercept_scaling: float
    cv: Any
    scoring: Any
    refit: bool
    use_legacy_attributes: bool | str

    Cs_: Floats
    l1_ratios_: Floats
    l1_ratio_: Any
    scores_: Any
    coefs_paths_: Any

    @fits_atomically
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Select the best point of the grid and fit the model. If an error is raised, the previous fit is unchanged.

        Parameters
        ----------
        X, y, sample_weight
            The training data, as for `LinearClassifier.fit`. It must be in memory or on a device.
        groups : array of shape (n_samples,) or None
            The group of each sample, which is passed to the splitter `cv`.
        """
        path_settings = self._validate_path_settings()
        settings = path_settings[0]
        probability_threshold = self._validate_probability_threshold()
        l1_ratios = [path.l1_ratio for path in path_settings]
        refit = validation.check_bool("refit", self.refit)
        use_legacy_attributes = self._validate_use_legacy_attributes()
        Cs = validate_c_grid(self._get_requested_cs(), settings)
        scoring = self._get_scoring()
        scorer = None if scoring is None else build_scorer(scoring, self)
        data = validate_fit_data(X, y, sample_weight, settings, Cs, requires_calibration=self._requires_calibration)
        feature_names = get_column_names(X)
        builder = ProblemBuilder(data, settings)
        folds = validate_folds(self.cv, data, X, groups, settings.seed)
        if isinstance(Cs, int):
            Cs = build_c_grid(builder, data, folds, path_settings, Cs)

        fold_params = {"threshold": self.threshold, "n_jobs": 1}
        if not self._requires_calibration:  # the models of the folds are not calibrated
            fold_params["probability_threshold"] = probability_threshold

        def build_fold_model(fit: FitResult) -> LinearClassifier:
            return build_fitted_model(fit, builder, settings, feature_names, **fold_params)

        search = search_grid(
            data,
            X,
            folds,
            path_settings,
            Cs,
            scorer=scorer,
            build_model=build_fold_model,
            n_scores=builder.n_scores,
            keep_best_fits=not refit,
        )
        if len(search.get_scored_folds()) == 0:
            raise ValueError(f"scoring={scoring!r} returned NaN on every fold. Use fewer folds or another scoring.")
        if refit:
            ratio_index, c_index = search.find_best_point()
            fit = train(builder, path_settings[ratio_index]._replace(C=float(Cs[c_index])), None)
            l1_ratio = l1_ratios[ratio_index]
        else:
            fit, l1_ratio = search.average_best_fits(l1_ratios)
        warn_if_not_converged(fit, settings)
        warn_if_quasi_separated(fit, builder, settings, feature_names)
        if search.unconverged_fit is not None:
            warn_if_not_converged(search.unconverged_fit, settings, f"On one fold, at C={search.unconverged_fit.C:g}: ")

        calibration = self._fit_calibration(data, settings._replace(l1_ratio=l1_ratio), fit)
        self._set_fitted_attributes(fit, builder, feature_names, calibration)
        self._set_source_attributes(X)
        self._measure_input_precision(data.X)
        self.converged_ = self.converged_ and refit
        self.Cs_ = Cs
        self.l1_ratios_ = np.array(l1_ratios)
        self._set_search_attributes(search, l1_ratio, use_legacy_attributes)
        return self

    @reads_model
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the score of the model on `X` and `y`, by the metric `scoring`, or the accuracy if that is None."""
        scoring = self._get_scoring()
        if scoring in (None, "accuracy"):
            return super().score(X, y, sample_weight)
        predictor = self.get_predictor()
        matrix, targets, sample_weight = validate_test_data(predictor, X, y, sample_weight)
        # As during the search, the scorer receives a `LinearClassifier`, so it can call `score` without recursion.
        model = LinearClassifier(self.loss, self._get_fitted_c())
        model.__dict__.update(self.__getstate__())
        return build_scorer(scoring, self)(model, Dataset(matrix, targets, sample_weight), lambda: X)

    def _get_requested_cs(self) -> Any:
        """Return the values of C, or their number."""
        return self.Cs

    def _get_scoring(self) -> Any:
        return sklearn_compat.resolve_placeholder("scoring", self.scoring)

    def _get_l1_ratios(self) -> Any:
        return sklearn_compat.resolve_placeholder("l1_ratios", self.l1_ratios)

    def _get_fitted_settings(self) -> FitSettings:
        return super()._get_fitted_settings()._replace(l1_ratio=float(np.ravel(self.l1_ratio_)[0]))

    def _validate_path_settings(self) -> list[FitSettings]:
        """Return the settings for each `l1_ratio` of the grid."""
        params = self._get_canonical_params()
        if self._get_l1_ratios() is None:
            return [validate_settings(params)]
        l1_ratios = validation.check_numbers("l1_ratios", self.l1_ratios, 0, 1)
        return [validate_settings(params | {"l1_ratio": l1_ratio}) for l1_ratio in l1_ratios]

    def _validate_use_legacy_attributes(self) -> bool:
        value = sklearn_compat.resolve_placeholder("use_legacy_attributes", self.use_legacy_attributes)
        return bool(validation.check_choice("use_legacy_attributes", value, (True, False)))

    def _set_search_attributes(self, search: GridSearchResult, l1_ratio: float, use_legacy_attributes: bool) -> None:
        coefs_paths = search.coefs
        if coefs_paths is not None and not self.fit_intercept:
            coefs_paths = coefs_paths[..., :-1]
        attributes = sklearn_compat.SearchAttributes(self.C_, l1_ratio, search.scores, search.n_iter, coefs_paths)
        if use_legacy_attributes:
            n_scores = len(self.intercept_)
            attributes = sklearn_compat.convert_to_legacy_shapes(
                attributes, self.classes_.tolist()[-n_scores:], has_l1_ratios=self._get_l1_ratios() is not None
            )
        self.C_ = attributes.C
        self.l1_ratio_ = attributes.l1_ratio
        self.scores_ = attributes.scores
        self.coefs_paths_ = attributes.coefs_paths
        self.n_iter_ = attributes.n_iter


class LogisticRegressionCV(CrossValidationMixin, LinearClassifier):
    """Logistic regression that selects C and `l1_ratio` by cross-validation.

    See `LogisticRegression` and `LinearClassifier` for the parameters and attributes that are not listed here. The
    shapes below are those of `use_legacy_attributes=False`.

    Parameters
    ----------
    Cs : int or sequence of float
        The values of C to try. An integer is the size of a logarithmic grid, whose range is estimated from the data.
    alphas : int or sequence of float
        scikit-learn's newer way to specify the grid, as `1 / C`. Set either `alphas` or `Cs`.
    l1_ratios : sequence of float or None
        The values of `l1_ratio` to try. If it is None, `penalty` selects the penalty.
    cv : int, splitter, iterable of (train, test) or None
        An integer is a number of stratified folds of the samples, which are shuffled with the seed `random_state`. None
        means 5.
    scoring : str, callable or None
        The name of a scikit-learn scorer, or a function of (estimator, X, y). `score` also uses it. None selects by
        the model's loss on the held-out samples, and `score` then returns the accuracy.
    refit : bool
        If True, the model is fitted to all samples at the best point of the grid. If False, it is the average of the
        best model of each fold.
    use_legacy_attributes : bool
        Whether `C_`, `l1_ratio_`, `scores_`, `coefs_paths_` and `n_iter_` have the shapes of scikit-learn 1.9.

    Attributes
    ----------
    Cs_ : array of shape (n_Cs,)
        The values of C that were tried.
    l1_ratios_ : array of shape (n_l1_ratios,)
        The values of `l1_ratio` that were tried.
    C_, l1_ratio_ : float
        The selected values. Of points with equal scores, the first in the grid is selected.
    scores_ : array of shape (n_folds, n_l1_ratios, n_Cs)
        The test score of each fit. With `scoring=None`, it is the negative of the weighted mean loss.
    n_iter_ : array of shape (n_folds, n_l1_ratios, n_Cs)
        The number of iterations of each fit.
    coefs_paths_ : array of shape (n_folds, n_l1_ratios, n_Cs, n_scores, n_features + 1) or None
        The coefficients of each fit, followed by its intercept if `fit_intercept=True`. It is None if it would have
        more than ten million values.
    """

    __module__ = "fastlin"

    loss = "log_loss"

    alphas: Any

    def __init__(
        self,
        *,
        alphas: Any = 10,
        Cs: Any = 10,
        l1_ratios: Any = None,
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: Any = None,
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 10_000,
        class_weight: Mapping[Any, float] | str | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool = True,
        multi_class: str = "auto",
        threshold: float = 0.0,
        device: str | None = None,
        probability_threshold: float | None = None,
    ) -> None:
        self._store_params(locals())

    @property
    def alphas_(self) -> Floats:
        """The regularisation strengths that were tried, `1 / Cs_`."""
        return 1 / self.Cs_

    @property
    def alpha_(self) -> Any:
        """The selected regularisation strength, `1 / C_`."""
        return 1 / self.C_

    def _get_canonical_params(self) -> dict[str, Any]:
        sklearn_compat.check_ignored_params(self.dual, self.intercept_scaling)
        l1_ratio = sklearn_compat.resolve_logistic_grid_penalty(self.penalty, self.l1_ratios)
        return self._get_common_params() | FIXED_PARAMS | {"loss": "log_loss", "l1_ratio": l1_ratio}

    def _get_requested_cs(self) -> Any:
        return sklearn_compat.resolve_c_grid(self.Cs, self.alphas)


class LinearSVCCV(CrossValidationMixin, LinearClassifier):
    """A linear support vector machine that selects C and `l1_ratio` by cross-validation.

    The parameters `Cs`, `l1_ratios`, `cv`, `scoring`, `refit` and `use_legacy_attributes` are those of
    `LogisticRegressionCV`, as are the attributes `Cs_`, `l1_ratios_`, `C_`, `l1_ratio_`, `scores_`, `n_iter_` and
    `coefs_paths_`. See `LinearSVC` and `LinearClassifier` for the other parameters and attributes.
    """

    __module__ = "fastlin"

    def __init__(
        self,
        *,
        Cs: Any = 10,
        l1_ratios: Any = None,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool | str = "auto",
        scoring: Any = None,
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 10_000,
        class_weight: Mapping[Any, float] | str | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool = True,
        threshold: float | None = None,
        probability_threshold: float | None = None,
        probability: bool = False,
        device: str | None = None,
    ) -> None:
        self._store_params(locals())

    def _get_canonical_params(self) -> dict[str, Any]:
        sklearn_compat.check_ignored_params(self.dual, self.intercept_scaling)
        loss = sklearn_compat.resolve_svm_loss(self.loss, self.multi_class)
        l1_ratio = sklearn_compat.resolve_svm_grid_penalty(self.penalty, self.l1_ratios)
        return self._get_common_params() | FIXED_PARAMS | {"loss": loss, "l1_ratio": l1_ratio}
