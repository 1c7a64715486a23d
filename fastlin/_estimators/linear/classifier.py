"""The linear classifier that minimises a regularised convex loss."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastlin._data.adapters.frames import get_column_names
from fastlin._data.dataset import Dataset
from fastlin._data.labels import Labels
from fastlin._data.sources import is_out_of_core
from fastlin._estimators.base import BaseLinearClassifier
from fastlin._estimators.calibration import calibrate_by_cross_validation
from fastlin._estimators.linear.polish import polish_fit
from fastlin._estimators.linear.problem_builder import (
    BaseProblemBuilder,
    ProblemBuilder,
    infer_scheme,
    validate_fit_data,
    validate_training_data,
)
from fastlin._estimators.linear.settings import FitSettings, get_link, validate_settings
from fastlin._estimators.linear.training import (
    MAX_STORED_DUALS,
    DualState,
    FitResult,
    ModelWarmStart,
    train,
    warn_if_not_converged,
    warn_if_quasi_separated,
)
from fastlin._estimators.linear.user_coefficients import validate_user_coefficients
from fastlin._estimators.margins import MarginMixin
from fastlin._estimators.selection.folds import build_fold_problem
from fastlin._estimators.selection.max_features import train_with_max_features
from fastlin._estimators.thread_safety import fits_atomically, reads_model
from fastlin._optimize.convergence import IterationRecord
from fastlin._prediction.predictor import Predictor, as_dense_coef
from fastlin._prediction.scheme import Scheme
from fastlin._utils import validation
from fastlin._utils.arrays import Array, Floats, Mask

if TYPE_CHECKING:
    from fastlin._estimators.linear.summary import Summary

SUMMARY_TOL = 1e-12
MAX_CONFIDENCE_LEVEL = 1 - 1e-15  # at level=1 the intervals would be infinite
SUPPORT_VECTOR_TOL = 1e-10
# With the hinge loss, support vectors lie exactly on the margin, so rounding errors put some of them outside it.
HINGE_MARGIN_TOLERANCE = 1e-4
CALIBRATION_MAX_ITER = 10_000


class LinearClassifier(MarginMixin, BaseLinearClassifier):
    """A linear classifier that minimises a regularised convex loss.

    The objective is `R(w) + C * sum(sample_weight * loss(margin))`, with the penalty
    `R(w) = l1_ratio * |w|_1 + (1 - l1_ratio) * |w|^2 / 2`. The intercepts are not penalised.

    Parameters
    ----------
    loss : {"log_loss", "hinge", "squared_hinge", "modified_huber"}
        "log_loss" is logistic regression, and the others are support vector machines.
    C : float
        The inverse of the regularisation strength. `inf` means no penalty.
    l1_ratio : float
        The elastic-net mixing parameter: 0 is the L2 penalty, and 1 is the L1 penalty. A positive value makes some
        coefficients exactly zero. It is not supported with `loss="hinge"`.
    solver : {"auto", "newton", "newton-cg", "lbfgs", "cd", "gd", "sgd"}
        All solvers minimise the same objective. scikit-learn's other solver names are aliases of "auto". "gd" and "sgd"
        are textbook gradient descent and stochastic gradient descent from zero coefficients. They are slow, and need
        features of similar scale.
    step : float or None
        The step size of "gd" and "sgd", which multiplies the gradient of the objective. None searches for a step size,
        and halves it if the fit stalls.
    schedule : {"constant", "inverse"}
        Whether epoch t uses the step size `step` or `step / t`.
    multi_class : {"auto", "multinomial", "ovr", "crammer_singer"}
        The multiclass strategy: softmax, one-vs-rest, or the multiclass hinge loss of Crammer and Singer. "auto" is
        "multinomial" for the log loss, and "ovr" for the other losses.
    max_features : int or None
        If set, `C` is ignored, and the fit finds the least regularised L1 model that uses at most this many features.
        The penalty then applies to the standardised features, and `coef_` stays in the original units.
    fit_intercept : bool
        Whether to add an intercept to each score.
    class_weight : dict, "balanced" or None
        The weight of each class, which multiplies `sample_weight`. "balanced" gives every class the same total weight.
    tol : float
        The fit stops when its objective is shown to be within this fraction of the optimum.
    max_iter : int
        The maximum number of iterations of a primal solver, or of epochs of "cd".
    warm_start : bool
        Whether `fit` starts from the previous solution.
    threshold : float or None
        The score above which `predict` returns `classes_[1]`, or assigns a label in a multilabel model. It can be
        changed without refitting. None is the score whose probability is 0.5, or 0 if the model has no probabilities.
    probability_threshold : float or None
        The decision threshold as a probability, strictly between 0 and 1. It requires a model with probabilities, and
        `threshold` at its default. It can be changed without refitting.
    probability : bool
        Whether to calibrate probabilities for a hinge loss, by Platt scaling of five-fold cross-validated scores.
    n_jobs : int or None
        The number of threads. None uses every core that is available to the process.
    random_state : int, NumPy generator or None
        The seed for the order in which "cd" visits the samples. None is a fixed seed.
    verbose : int
        If positive, a progress bar shows the optimality gap.
    device : "cuda", "cuda:N" or None
        The GPU to which `fit` copies an X that is in host memory. An X that is already on a device is fitted there,
        whatever this value.

    Attributes
    ----------
    coef_ : array of shape (n_scores, n_features)
        The coefficients. `n_scores` is 1 for a binary problem, and otherwise the number of classes or labels.
    intercept_ : array of shape (n_scores,)
        The intercepts.
    classes_ : array of shape (n_classes,)
        The class labels.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : array of shape (n_features,)
        The names of the features. It is defined only if `X` has column names.
    multi_class_ : {"binary", "multinomial", "ovr", "crammer_singer", "multilabel"}
        The strategy that the fit used.
    C_ : float
        The C of the fit. With `max_features`, it is the result of the search.
    penalty_scales_ : array of shape (n_features,)
        With `max_features`, the penalty is `R(penalty_scales_ * w)`. A scale is the feature's standard deviation,
        multiplied by 1e6 if the feature duplicates another or lost a tie.
    sigmoid_ : array of shape (2, n_scores)
        With `probability=True`, the slopes (row 0) and the offsets (row 1) that convert each score to log-odds.
    objective_ : float
        The objective at the fitted coefficients. With `C=inf`, it is the weighted sum of the losses.
    gap_ : float
        The relative optimality gap: an upper bound on how far `objective_` exceeds the optimum, as a fraction of it.
    converged_ : bool
        Whether `gap_` is at most `tol`. If not, `fit` issues a `ConvergenceWarning`.
    n_iter_ : int
        The number of iterations.
    solver_ : str
        The solver that finished the fit.
    step_ : float or array
        The initial step size of "gd" or "sgd". For one-vs-rest, it has one entry for each class.
    history_ : list of dict
        The `iteration`, `solver`, `objective` and `gap` at each convergence check.
    """

    __module__ = "fastlin"

    loss: str
    C: float
    l1_ratio: float | None
    solver: str
    step: float | None
    schedule: str
    multi_class: str
    max_features: int | None
    fit_intercept: bool
    class_weight: Mapping[Any, float] | str | None
    tol: float
    max_iter: int
    warm_start: bool
    random_state: Any
    verbose: int
    device: str | None = None  # the default is for pickles that lack the parameter

    C_: Any
    penalty_scales_: Floats
    objective_: float
    gap_: float
    converged_: bool
    n_iter_: Any
    solver_: str
    history_: list[IterationRecord]
    step_: float | Floats
    _duals: Sequence[DualState] = ()

    def __init__(
        self,
        loss: str = "log_loss",
        C: float = 1.0,
        l1_ratio: float = 0.0,
        solver: str = "auto",
        *,
        step: float | None = None,
        schedule: str = "constant",
        multi_class: str = "auto",
        max_features: int | None = None,
        fit_intercept: bool = True,
        class_weight: Mapping[Any, float] | str | None = None,
        tol: float = 1e-4,
        max_iter: int = 10_000,
        warm_start: bool = False,
        threshold: float | None = None,
        probability_threshold: float | None = None,
        probability: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        device: str | None = None,
    ) -> None:
        self._store_params(locals())

    @fits_atomically
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. If an error is raised, the previous fit is unchanged.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The training data. For out-of-core training, it is the result of `fastlin.io.scan` or a Dask collection.
            A dense PyTorch, CuPy or other array API array is fitted on its device.
        y : array of shape (n_samples,) or (n_samples, n_labels)
            The class labels, or a 0/1 indicator matrix for a multilabel problem. It is None for a scan.
        sample_weight : array of shape (n_samples,) or None
            The non-negative weight of each sample.
        """
        settings = validate_settings(self._get_canonical_params())
        self._validate_probability_threshold()
        if is_out_of_core(X) and settings.device is None:
            return self._fit_out_of_core(X, y, sample_weight, settings)
        data = validate_fit_data(X, y, sample_weight, settings, requires_calibration=self._requires_calibration)
        builder = ProblemBuilder(data, settings)
        if settings.max_features is not None:
            fit, settings = train_with_max_features(builder, settings, settings.max_features)
        else:
            fit = train(builder, settings, self._get_warm_start(builder, settings))
        warn_if_not_converged(fit, settings)
        feature_names = get_column_names(X)
        warn_if_quasi_separated(fit, builder, settings, feature_names)
        calibration = self._fit_calibration(data, settings, fit)
        self._set_fitted_attributes(fit, builder, feature_names, calibration)
        if settings.penalty_scales is not None:
            self.penalty_scales_ = settings.penalty_scales
        self._set_source_attributes(X)
        self._measure_input_precision(data.X)
        return self

    @classmethod
    def from_weights(cls, weights: Any, intercept: Any = 0.0, *, classes: Any = None, **params: Any) -> Self:
        """Create a model from known coefficients. It can predict without being fitted.

        Parameters
        ----------
        weights : dict or array
            A dict from feature name to coefficient, or a vector. For a multiclass model, it is a dict from class to
            such a dict, or a matrix with one row for each class. A model with feature names ignores unknown features.
        intercept : float, array or dict
            One intercept for all classes, or one for each class.
        classes : array or None
            The class labels. None means 0, 1 and so on. With two classes, a positive score predicts the second.
        **params
            Constructor parameters, such as `threshold`.
        """
        model = cls(**params)
        coefficients = validate_user_coefficients(weights, intercept, classes)
        settings = validate_settings(model._get_canonical_params())
        if model._requires_calibration:
            raise ValueError(
                "probability=True requires training data for calibration, so from_weights does not support it. For"
                " probabilities, use loss='log_loss'."
            )
        model.multi_class_ = infer_scheme(Labels(coefficients.classes, np.empty(0, np.int32)), settings)
        model._set_input_features(coefficients.coef.shape[1], coefficients.feature_names)
        model.coef_ = coefficients.coef
        model.intercept_ = coefficients.intercept
        model.classes_ = coefficients.classes
        model._ignore_unknown_features = coefficients.feature_names is not None
        return model

    @reads_model
    def summary(self, X: Any, y: Any, sample_weight: Any = None, *, level: float = 0.95) -> "Summary":
        """Return each coefficient with its standard error, Wald test, confidence interval and odds ratio.

        It requires the log loss. The problem is solved again to full precision, and the model is not modified.

        Parameters
        ----------
        X, y, sample_weight
            The data that was passed to `fit`.
        level : float
            The confidence level of the intervals.
        """
        from fastlin._estimators.linear.summary import build_summary, check_summary_size

        level = validation.check_number("level", level, 0, MAX_CONFIDENCE_LEVEL, exclude_low=True)
        predictor = self.get_predictor()
        matrix = predictor.pipeline.transform(X)
        if self._get_native_link() != "log_loss" or not self._is_trained:
            raise ValueError("summary requires a logistic regression that was trained by fit.")
        settings = self._get_fitted_settings()
        check_summary_size(predictor.get_dense_coef(), predictor.scheme == "multinomial", settings)
        data = validate_training_data(matrix, y, sample_weight, settings)
        builder, fit = polish_fit(self, data, settings, SUMMARY_TOL)
        if fit.status == "separable":
            raise ValueError("The classes are separable, so the coefficients have no finite estimate. Use a finite C.")
        feature_names = predictor.get_term_names(np.arange(matrix.n_features))
        return build_summary(builder, settings, fit.solution.coef, feature_names, level)

    def _get_canonical_params(self) -> dict[str, Any]:
        """Return the parameters that `validate_settings` takes. A subclass translates its parameters into these."""
        return self._get_common_params() | {
            "loss": self.loss,
            "C": self.C,
            "l1_ratio": self.l1_ratio,
            "max_features": self.max_features,
            "warm_start": self.warm_start,
            "step": self.step,
            "schedule": self.schedule,
        }

    def _get_common_params(self) -> dict[str, Any]:
        """Return the parameters that every subclass has, with the same name and meaning."""
        return {
            "solver": self.solver,
            "multi_class": self.multi_class,
            "fit_intercept": self.fit_intercept,
            "class_weight": self.class_weight,
            "tol": self.tol,
            "max_iter": self.max_iter,
            "threshold": self.threshold,
            "n_jobs": self.n_jobs,
            "random_state": self.random_state,
            "verbose": self.verbose,
            "device": self.device,
        }

    def _get_fitted_settings(self) -> FitSettings:
        """Return the settings that define the problem of the last fit, with the C that it used."""
        settings = validate_settings(self._get_canonical_params())
        penalty_scales = getattr(self, "penalty_scales_", None)
        return settings._replace(
            C=self._get_fitted_c(), penalty_scales=penalty_scales, max_features=None, solver="auto", verbose=False
        )

    def _get_fitted_c(self) -> float:
        return float(np.ravel(self.C_)[0])  # with legacy attributes, `C_` repeats the value for each score

    def _get_in_memory_options(self) -> dict[str, Any]:
        """Return each option that requires in-memory data, and whether it is in use."""
        from fastlin._optimize.selection import requires_in_memory

        settings = validate_settings(self._get_canonical_params())
        return {
            "probability=True": self._requires_calibration,
            "max_features": settings.max_features is not None,
            "multi_class='crammer_singer'": settings.multi_class == "crammer_singer",
            f"solver={settings.solver!r}": requires_in_memory(settings.solver),
        }

    def _get_native_link(self) -> str | None:
        return get_link(self.loss)

    def _get_loss_name(self) -> str | None:
        return get_loss_and_l1_ratio(self)[0]

    @property
    def _is_trained(self) -> bool:
        """Whether the coefficients are the result of `fit`, and not of `from_weights`."""
        return hasattr(self, "C_")

    @property
    def _uses_warm_start(self) -> bool:
        return not self.capabilities.is_cross_validated and self.warm_start

    def _fit_out_of_core(self, X: Any, y: Any, sample_weight: Any, settings: FitSettings) -> Self:
        from fastlin._estimators.linear.out_of_core import PartitionedProblemBuilder
        from fastlin._estimators.out_of_core_fitting import check_out_of_core_support, open_dataset

        check_out_of_core_support(self._get_in_memory_options())
        with open_dataset(X, y, sample_weight, settings.executor) as dataset:
            builder = PartitionedProblemBuilder(dataset, settings)
            warm_start = self._get_warm_start(builder, settings)
            if warm_start is not None:
                warm_start = warm_start._replace(duals=[])  # those of an in-memory fit are not partitioned
            fit = train(builder, settings, warm_start)
            warn_if_quasi_separated(fit, builder, settings, dataset.feature_names)
        warn_if_not_converged(fit, settings)
        self._set_fitted_attributes(fit, builder, dataset.feature_names)
        self._set_source_attributes(dataset)
        self._record_input_magnitude(np.abs(dataset.statistics.typical_row).max())
        return self

    def _fit_calibration(self, data: Dataset, settings: FitSettings, fit: FitResult) -> Floats | None:
        """Return `sigmoid_` for the model that `fit` describes, or None if the model requires no calibration."""
        if not self._requires_calibration:
            return None
        settings = settings._replace(
            C=fit.C, max_features=None, solver="auto", verbose=False, max_iter=CALIBRATION_MAX_ITER
        )
        # Without a penalty the optimum may not be unique. A fold could then stay at the coefficients of the fit to all
        # samples, which depend on its held-out samples.
        warm_start = ModelWarmStart(fit.solution.coef, []) if math.isfinite(fit.C) else None

        def fit_fold(train_mask: Mask) -> LinearClassifier:
            builder = build_fold_problem(data, np.flatnonzero(train_mask), settings)
            return build_fitted_model(train(builder, settings, warm_start), builder, settings)

        return calibrate_by_cross_validation(data, fit_fold)

    def _refine_to_optimum(self, data: Dataset) -> tuple[Predictor, float]:
        if not self._is_trained:
            return super()._refine_to_optimum(data)
        settings = self._get_fitted_settings()
        training_data = validate_training_data(data.X, data.targets.decode(), data.sample_weight, settings)
        builder, fit = polish_fit(self, training_data, settings, SUPPORT_VECTOR_TOL)
        margin_tolerance = HINGE_MARGIN_TOLERANCE if settings.loss == "hinge" else 0
        return build_fitted_model(fit, builder, settings).get_predictor(), margin_tolerance

    def _get_warm_start(self, builder: BaseProblemBuilder, settings: FitSettings) -> ModelWarmStart | None:
        if settings.warm_start and self.__sklearn_is_fitted__():
            return self._build_warm_start(builder)
        return None

    def _build_warm_start(self, builder: BaseProblemBuilder) -> ModelWarmStart:
        """Return the current coefficients, which the user may have assigned, as a warm start for `builder`."""
        previous_coef = as_dense_coef(self.coef_)
        if previous_coef.shape != (builder.n_scores, builder.n_features):
            raise ValueError(
                f"warm_start needs the {previous_coef.shape[1]} features and {len(previous_coef)} scores of the"
                f" previous fit, but the data has {builder.n_features} features and {builder.n_scores} scores. Set"
                " warm_start=False."
            )
        coef = np.empty((builder.n_features + 1, builder.n_scores))
        coef[:-1] = previous_coef.T
        coef[-1] = getattr(self, "intercept_", 0.0)  # the user may have assigned only `coef_`
        if not np.isfinite(coef).all():
            raise ValueError("warm_start needs finite values in coef_ and intercept_.")
        return ModelWarmStart(coef, self._duals)

    def _set_fitted_attributes(
        self,
        fit: FitResult,
        builder: BaseProblemBuilder,
        feature_names: Array | None,
        calibration: Floats | None = None,
    ) -> None:
        self._sparse_labels = builder.has_sparse_targets
        self._set_solution(fit, builder.classes, builder.scheme, feature_names)
        self._set_calibration(calibration)
        self._delete_attributes("penalty_scales_")
        n_duals = sum(np.size(duals) for duals, _ in fit.solution.duals if duals is not None)
        self._duals = fit.solution.duals if n_duals <= MAX_STORED_DUALS or self._uses_warm_start else []
        if fit.steps:
            self.step_ = fit.steps[0] if builder.n_subproblems == 1 else np.array(fit.steps)
        else:
            self._delete_attributes("step_")

    def _set_solution(self, fit: FitResult, classes: Array, scheme: Scheme, feature_names: Array | None = None) -> None:
        """Set the coefficients and the convergence attributes. The kernel SVM calls this with its dual solution."""
        coef = fit.solution.coef
        self._set_input_features(len(coef) - 1, feature_names)
        self.classes_ = classes
        self.multi_class_ = scheme
        self.C_ = fit.C
        self.coef_ = coef[:-1].T
        self.intercept_ = coef[-1]
        self.objective_ = fit.objective
        self.gap_ = fit.gap
        self.converged_ = fit.status == "converged"
        self.n_iter_ = fit.n_iter
        self.solver_ = fit.history[-1]["solver"]
        self.history_ = fit.history

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.multi_class in ("auto", "ovr")
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        # The dual variables describe individual training samples, so they are saved only if a warm start will use them.
        if not self._uses_warm_start:
            state.pop("_duals", None)
        return state


def build_fitted_model(
    fit: FitResult, builder: ProblemBuilder, settings: FitSettings, feature_names: Array | None = None, **params: Any
) -> LinearClassifier:
    """Wrap an intermediate result, such as the fit of one fold, in a `LinearClassifier(**params)`."""
    model = LinearClassifier(settings.loss, fit.C, **params)
    model._set_fitted_attributes(fit, builder, feature_names)
    return model


def get_fit_settings(estimator: LinearClassifier, **overrides: Any) -> FitSettings:
    """Return the validated parameters of an estimator that a function receives as the definition of a problem.

    `max_features` is ignored, and `overrides` replace other parameters.
    """
    if not isinstance(estimator, LinearClassifier) or estimator.capabilities.is_cross_validated:
        raise TypeError(f"estimator must be a LinearClassifier, LogisticRegression or LinearSVC, not {estimator!r}.")
    return validate_settings(estimator._get_canonical_params() | {"max_features": None} | overrides)


def get_loss_and_l1_ratio(estimator: LinearClassifier) -> tuple[str, float]:
    """Return the loss and the `l1_ratio` that the parameters of `estimator` select, whatever their names."""
    params = estimator._get_canonical_params()
    return params["loss"], params["l1_ratio"]
