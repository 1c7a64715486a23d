"""`KernelClassifier`, which applies the kernel trick to any of fastlin's linear classifiers."""

import math
from collections.abc import Callable
from typing import Any, Self, cast

import numpy as np

from fastlin._data.adapters.frames import get_column_names
from fastlin._data.adapters.matrices import as_training_matrix
from fastlin._data.dataset import Dataset, build_dataset
from fastlin._estimators.base import BaseLinearClassifier
from fastlin._estimators.calibration import calibrate_by_refitting
from fastlin._estimators.capabilities import Capabilities
from fastlin._estimators.kernel.fitting import KernelFit, fit_kernel_model
from fastlin._estimators.kernel.params import validate_kernel
from fastlin._estimators.kernel.predictor import KernelPredictor, PrecomputedKernelPipeline
from fastlin._estimators.linear.svm import LinearSVC
from fastlin._estimators.margins import MarginMixin
from fastlin._estimators.thread_safety import fits_atomically, reads_model
from fastlin._estimators.transformer import TransformerMixin
from fastlin._parallel.blas import single_threaded_blas
from fastlin._prediction.decision_rule import DecisionRule
from fastlin._prediction.input_pipeline import InputPipeline
from fastlin._prediction.predictor import Predictor
from fastlin._utils import validation
from fastlin._utils.arrays import Indices
from fastlin._utils.base_estimator import clone

BYTES_PER_MEGABYTE = 2**20
MAX_CACHE_SIZE = 1e9


class KernelClassifier(TransformerMixin, MarginMixin, BaseLinearClassifier):
    """A non-linear classifier that fits a linear one in the feature space of a kernel.

    The score of a sample `x` is `sum(coef_[j] * kernel(x, landmarks_[j])) + intercept_`, where the landmarks are a
    subset of the training samples.

    Parameters
    ----------
    estimator : fastlin classifier or None
        The linear classifier, `LinearSVC()` by default. A copy is fitted to the Nystrom features. Naive Bayes, Winnow1
        and Winnow2 are fitted to the kernel values themselves.
    kernel : str or callable
        The kernel of two samples `x` and `z`:

        - "rbf": `exp(-gamma * |x - z|^2)`.
        - "poly": `(gamma * x @ z + coef0) ** degree`.
        - "laplacian": `exp(-gamma * |x - z|_1)`.
        - "chi2": `exp(-gamma * sum((x - z) ** 2 / (x + z)))`, for non-negative features.
        - "linear": `x @ z`.
        - "precomputed": each row of `X` holds the sample's kernel values with the training samples.
        - A callable takes two matrices of samples, and returns the matrix of their kernel values.
    gamma : float, "scale" or "auto"
        "scale" is `1 / (n_features * X.var())`, and "auto" is `1 / n_features`.
    degree : int
        The degree of the polynomial kernel.
    coef0 : float
        The constant term of the polynomial kernel.
    n_components : int or None
        The number of landmarks. The model is exact if every sample is a landmark. With None, an SVM is solved exactly
        if its support vectors fit in `cache_size`. Otherwise, None means all samples if two float64 kernel matrices
        fit in `cache_size`, and else 2,000 or as many as it allows.
    cache_size : float
        The memory for the features or the kernel matrices of a fit, in megabytes. An explicit `n_components` may
        exceed it.
    threshold : float or None
        As in `LinearClassifier`. It is added to the threshold of `estimator`.
    probability_threshold : float or None
        As in `LinearClassifier`. If both thresholds are None, that of `estimator` applies.
    probability : bool
        As in `LinearClassifier`. Setting it on `estimator` has the same effect.
    n_jobs : int or None
        The number of threads that compute kernel values. None means all cores that the process may use.
    random_state : int, NumPy generator or None
        The seed for the choice of landmarks. None is a fixed seed.

    Attributes
    ----------
    landmarks_ : array or sparse matrix of shape (n_landmarks, n_features)
        The training samples that the model stores. For a precomputed kernel, their column indices.
    support_ : array of shape (n_landmarks,)
        The indices of the landmarks in the training data.
    coef_ : array of shape (n_scores, n_landmarks)
        The coefficients of the kernel values. `n_scores` is 1 for binary problems and `n_classes` otherwise.
    intercept_ : array of shape (n_scores,)
    exact_ : bool
        Whether this is the exact kernel model of all training samples, and not an approximation.
    gamma_ : float
        The numeric value of `gamma`.
    estimator_ : fastlin classifier
        The fitted copy of `estimator`, which has attributes such as `converged_` and `history_`.

    References
    ----------
    - Williams and Seeger (2001), "Using the Nystrom method to speed up kernel machines".
    - Joachims (1999), "Making large-scale SVM learning practical".
    """

    __module__ = "fastlin"

    capabilities = Capabilities(uses_kernel=True)

    cache_size: float
    coef0: float
    degree: int
    estimator: Any
    gamma: float | str
    kernel: str | Callable[[Any, Any], Any]
    n_components: int | None
    random_state: Any

    support_: Indices
    landmarks_: Any
    exact_: bool
    gamma_: float
    _kernel_fit: KernelFit

    def __init__(
        self,
        estimator: Any = None,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        n_components: int | None = None,
        *,
        cache_size: float = 1024,
        threshold: float | None = None,
        probability_threshold: float | None = None,
        probability: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._store_params(locals())

    @fits_atomically
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Select the landmarks and fit a copy of `estimator`. If an error is raised, the model is unchanged.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            For a precomputed kernel, the symmetric kernel matrix of shape (n_samples, n_samples).
        y : array of shape (n_samples,), or a multilabel indicator matrix if `estimator` supports it
        sample_weight : array of shape (n_samples,), optional
        """
        template = self._get_estimator_template()
        if not isinstance(template, BaseLinearClassifier) or isinstance(template, KernelClassifier):
            raise TypeError(f"estimator must be one of fastlin's linear classifiers, not {template!r}.")
        n_components = self.n_components
        if n_components is not None:
            n_components = validation.check_integer("n_components", n_components, 1)
        memory_budget = BYTES_PER_MEGABYTE * validation.check_number("cache_size", self.cache_size, 1, MAX_CACHE_SIZE)
        matrix = as_training_matrix(X, self._create_executor())
        feature_names = get_column_names(X)
        dataset = build_dataset(matrix, y, sample_weight)
        kernel = validate_kernel(self.kernel, self.gamma, self.degree, self.coef0, dataset, feature_names)

        # Calibration refits this whole model, landmarks included, so the wrapped estimator is not calibrated.
        uncalibrated = clone(template).set_params(probability_threshold=None)
        if "probability" in uncalibrated.get_params(deep=False):
            uncalibrated.set_params(probability=False)
        seed = validation.derive_seed(self.random_state)
        with single_threaded_blas:
            kernel_fit = fit_kernel_model(clone(uncalibrated), kernel, dataset, n_components, memory_budget, seed)
        self._set_calibration(calibrate_by_refitting(self, dataset, estimator=uncalibrated, gamma=kernel.gamma))
        self._set_input_features(matrix.n_features, feature_names)
        self._set_source_attributes(X)
        self._set_kernel_fit(kernel_fit)
        return self

    def _set_kernel_fit(self, kernel_fit: KernelFit) -> None:
        estimator = kernel_fit.estimator
        self._kernel_fit = kernel_fit.drop_large_normalization()
        self.exact_ = kernel_fit.exact
        self.gamma_ = kernel_fit.landmarks.kernel.gamma
        self.support_ = kernel_fit.support
        self.landmarks_ = kernel_fit.landmarks.points
        self.classes_ = estimator.classes_
        self.coef_ = kernel_fit.compute_landmark_coef(estimator.coef_.T).T
        self.intercept_ = np.array(estimator.intercept_)
        self._sparse_labels = estimator._sparse_labels
        self._n_outputs = estimator._n_outputs if isinstance(estimator, TransformerMixin) else 0

    @property
    def estimator_(self) -> Any:
        """The fitted copy of `estimator`."""
        return self._kernel_fit.estimator

    @property
    def transform(self) -> Callable[[Any], Any]:
        """transform(X): project the samples. Available only if `estimator` is LDA or Fisher's discriminant."""
        self._check_supports_transform()
        return self._transform

    @reads_model
    def _transform(self, X: Any) -> Any:
        predictor = cast(KernelPredictor, self.get_predictor())
        matrix = predictor.pipeline.transform(X)
        estimator = self._kernel_fit.estimator
        directions = estimator.scalings_[:, : self._n_outputs]
        landmark_coef = self._kernel_fit.compute_landmark_coef(directions)
        projected = predictor.multiply_kernel(matrix, get_column_names(X), landmark_coef)
        return self._wrap_output(projected - estimator._projection_origin @ directions, X)

    _transform.__name__ = "transform"  # scikit-learn identifies a method by its name

    @property
    def fit_transform(self) -> Callable[..., Any]:
        """fit_transform(X, y): call `fit`, and then `transform` on the same samples."""
        self._check_supports_transform()
        return super().fit_transform

    def _check_supports_transform(self) -> None:
        """Raise `AttributeError`, which makes `hasattr(model, "transform")` false, unless `estimator` projects."""
        if not isinstance(self._get_estimator_template(), TransformerMixin):
            raise AttributeError("transform requires a LinearDiscriminantAnalysis or FisherDiscriminant as estimator.")

    def _get_estimator_template(self) -> Any:
        return LinearSVC() if self.estimator is None else self.estimator

    def _get_native_link(self) -> str | None:
        estimator = getattr(self, "estimator_", None) or self._get_estimator_template()
        return estimator._get_native_link()  # type: ignore[no-any-return]

    @property
    def _requires_calibration(self) -> bool:
        return super()._requires_calibration or self._get_estimator_template()._requires_calibration

    def _get_probability_threshold(self) -> Any:
        if self.probability_threshold is None and self.threshold is None:
            return self._get_estimator_template().probability_threshold
        return self.probability_threshold

    def _get_scorer_dependencies(self) -> list[tuple[dict[str, Any], str]]:
        template_attributes = vars(self._get_estimator_template())
        return [
            *super()._get_scorer_dependencies(),
            (vars(self), "estimator"),
            (template_attributes, "threshold"),
            (template_attributes, "probability_threshold"),
            (template_attributes, "probability"),
        ]

    def _build_input_pipeline(self) -> InputPipeline:
        is_precomputed = self._kernel_fit.landmarks.kernel.name == "precomputed"
        pipeline_class = PrecomputedKernelPipeline if is_precomputed else InputPipeline
        return pipeline_class(
            type(self).__name__,
            self.n_features_in_,
            getattr(self, "feature_names_in_", None),
            getattr(self, "preprocessor_", None),
            self.n_jobs,
            sum_duplicates=True,
        )

    def _build_decision_rule(self) -> DecisionRule:
        """Take the scheme from the wrapped estimator, and add its threshold."""
        rule = super()._build_decision_rule()._replace(scheme=self.estimator_._build_decision_rule().scheme)
        inner_threshold = validation.check_threshold(self._get_estimator_template().threshold)
        if inner_threshold is None:
            return rule
        total_threshold = inner_threshold + (rule.explicit_threshold or 0)
        return rule._replace(explicit_threshold=total_threshold, threshold_offset=inner_threshold)

    def _build_predictor(self, pipeline: InputPipeline, rule: DecisionRule) -> KernelPredictor:
        return KernelPredictor(pipeline, rule, self.coef_, self.intercept_, self._kernel_fit)

    def _get_typical_samples(self) -> Any:
        has_features = self._kernel_fit.landmarks.kernel.name != "precomputed"
        return self.landmarks_ if has_features and self.landmarks_.shape[0] else None

    def _get_loss_name(self) -> str | None:
        return self.estimator_._get_loss_name() if isinstance(self.estimator_, MarginMixin) else None

    def _refine_to_optimum(self, dataset: Dataset) -> tuple[Predictor, float]:
        if self._get_loss_name() != "hinge":
            return self.get_predictor(), 0
        return self.get_predictor(), math.sqrt(getattr(self.estimator_, "gap_", 0))  # SGDClassifier has no gap_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        estimator_tags = self._get_estimator_template().__sklearn_tags__()
        tags.classifier_tags = estimator_tags.classifier_tags
        tags.transformer_tags = estimator_tags.transformer_tags
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.positive_only = self.kernel == "chi2"
        return tags
