"""Linear discriminant analysis: the Bayes classifier for Gaussian classes with a shared covariance."""

import copy
from typing import Any, Self

import numpy as np

from fastlin._data.adapters.matrices import MAX_ABS_VALUE, check_values
from fastlin._data.matrix_ops import to_dense
from fastlin._estimators.generative.covariance import validate_covariance_options
from fastlin._estimators.generative.discriminant import DiscriminantAnalysis
from fastlin._estimators.generative.gaussian_predictors import LDAPredictor
from fastlin._estimators.generative.gaussians import GaussianModel, build_gaussian_model, fit_gaussian_model
from fastlin._estimators.generative.priors import validate_priors
from fastlin._estimators.generative.training_batch import TrainingBatch
from fastlin._estimators.thread_safety import fits_atomically
from fastlin._parallel.blas import single_threaded_blas
from fastlin._prediction.decision_rule import DecisionRule
from fastlin._prediction.input_pipeline import InputPipeline
from fastlin._utils import validation
from fastlin._utils.arrays import Floats

SOLVERS = ("svd", "lsqr", "eigen")

# If the squared Mahalanobis norm of the overall mean is larger, uncentred scores would lose precision by cancellation.
MAX_UNCENTERED_SQUARED_NORM = 1e6


class LinearDiscriminantAnalysis(DiscriminantAnalysis):
    """The Bayes classifier for Gaussian classes with a shared covariance, and the projection that separates them best.

    With the class means `m_k` and the covariance `S`, the score of class k is
    `x @ inv(S) @ m_k - m_k @ inv(S) @ m_k / 2 + log(priors[k])`, up to a term that all classes share.

    `X` may be sparse, may have more features than samples, and may contain NaN for missing values.

    Parameters
    ----------
    solver : "svd", "lsqr" or "eigen"
        All three use the same algorithm and support all parameters. They follow scikit-learn's conventions: "lsqr" and
        "eigen" weight the class covariances by `priors`, and "eigen" does not centre the output of `transform`.
    shrinkage : float, "auto" or None
        A number from 0 to 1 is the weight of a multiple of the identity in the covariance. "auto" shrinks each class's
        correlations towards zero by the Ledoit-Wolf estimate. None is 0, unless there are fewer than two samples for
        each feature. The covariance is then shrunk towards the total variances, and the scores are calibrated.
    priors : array of shape (n_classes,) or None
        The prior probabilities, which must sum to 1. By default, they are the weighted class frequencies.
    n_components : int or None
        The number of columns of `transform`. The maximum and default is `min(n_features, n_classes - 1)`.
    store_covariance : bool
        Whether to compute `covariance_` even for wide data. Prediction with missing values requires it.
    tol : float
        The tolerance for a singular covariance. A direction is treated as having no within-class variance if its
        standard deviation, relative to that of its features, is below `tol`.
    covariance_estimator : object or None
        A scikit-learn covariance estimator, which is fitted to a dense copy of each class's samples.
    threshold : float
        For binary problems, `predict` returns `classes_[1]` if its log-odds exceed `threshold`.
    probability_threshold : float or None
        The decision threshold as a probability, as in `LinearClassifier`.
    n_jobs : int or None
        The number of threads. None means all cores that the process may use.

    Attributes
    ----------
    coef_, intercept_, covariance_, explained_variance_ratio_, means_, priors_, scalings_, xbar_ : as in scikit-learn
    shrinkage_ : array of shape (n_classes,)
        The shrinkage that was applied to each class's covariance.

    References
    ----------
    - Ledoit and Wolf (2004), "A well-conditioned estimator for large-dimensional covariance matrices".
    - Dempster, Laird and Rubin (1977), "Maximum likelihood from incomplete data via the EM algorithm".
    """

    __module__ = "fastlin"

    covariance_estimator: Any
    priors: Any
    solver: str

    covariance_: Floats | None
    _center_output: bool
    _fitted_coefficients: Floats  # shape (n_features + 1, n_classes); the last row holds the intercepts

    def __init__(
        self,
        solver: str = "svd",
        shrinkage: float | str | None = None,
        priors: Any = None,
        n_components: int | None = None,
        store_covariance: bool = False,
        tol: float = 0.0001,
        covariance_estimator: Any = None,
        *,
        threshold: float = 0.0,
        probability_threshold: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_params(locals())

    @fits_atomically
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Estimate the class means and the covariance. If an error is raised, the model is unchanged.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features), a scan or a Dask collection
        y : array of shape (n_samples,)
            The labels. Omit it if `X` is a scan that contains them.
        sample_weight : array of shape (n_samples,), optional
        """
        with self._open_training_data(X, y, sample_weight) as batch:
            return self._fit_batch(batch, is_incremental=False)

    @fits_atomically
    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None) -> Self:
        """Update the class means and the covariance with a batch of samples.

        `classes` lists all labels that can occur. If it has never been passed, a new label adds a class.
        """
        batch = self._validate_partial_fit_input(X, y, classes, sample_weight)
        return self._fit_batch(batch, is_incremental=True)

    def _fit_batch(self, batch: TrainingBatch, *, is_incremental: bool) -> Self:
        n_components = self._validate_n_components(batch)
        solver = validation.check_choice("solver", self.solver, SOLVERS)
        priors = validate_priors("priors", self.priors, len(batch.classes))
        options = validate_covariance_options(self.shrinkage, self.tol, priors, pool_by_priors=solver != "svd")
        has_estimator = self.covariance_estimator is not None
        if has_estimator and (is_incremental or batch.dataset.sample_weight is not None or options.shrinkage != 0):
            raise ValueError("covariance_estimator cannot be combined with shrinkage, sample_weight or partial_fit.")
        store_covariance = validation.check_bool("store_covariance", self.store_covariance)
        requires_covariance = store_covariance or is_incremental or has_estimator
        previous = None if batch.known_class_indices is None else self._gaussian_model
        may_shrink = self.shrinkage is None and not has_estimator

        with single_threaded_blas:
            model = fit_gaussian_model(
                batch, options, previous, requires_covariance=requires_covariance, may_shrink=may_shrink
            )
            if has_estimator:
                covariance = _estimate_pooled_covariance(self.covariance_estimator, batch, model.priors)
                model = build_gaussian_model(model.scatter, options, covariance)
            class_coef, class_intercepts = _compute_coefficients(model, centered=solver == "svd")

        self._set_gaussian_model(model, n_components)
        self._center_output = solver != "eigen"
        self._fitted_coefficients = np.vstack([class_coef, class_intercepts])
        self._set_coefficients(batch, class_coef, class_intercepts)
        self.covariance_ = model.covariance
        if model.covariance is None:  # a model of wide data has no such attribute
            del self.covariance_
        return self

    def _get_in_memory_options(self) -> dict[str, Any]:
        return {"covariance_estimator": self.covariance_estimator is not None}

    @property
    def _projection_origin(self) -> Floats:
        center = self._gaussian_model.center
        return center if self._center_output else np.zeros_like(center)

    def _build_marginalizing_predictor(self, pipeline: InputPipeline, rule: DecisionRule) -> LDAPredictor:
        return LDAPredictor(
            pipeline, rule, self.coef_, self.intercept_, self._get_marginalizer(), self._fitted_coefficients
        )

    def _get_native_link(self) -> str | None:
        return "log_loss"


def _compute_coefficients(model: GaussianModel, *, centered: bool) -> tuple[Floats, Floats]:
    """Return the coefficients, of shape (n_features, n_classes), and the intercepts that apply to X.

    If `centered`, the coefficients are `inv(S) @ (m_k - center)`. Otherwise they are `inv(S) @ m_k`, provided that the
    problem is multiclass and the added term does not cost precision. Both give the same probabilities.
    """
    class_coef = model.discriminant.weights
    class_intercepts = model.compute_intercepts() - model.center @ class_coef
    if centered or model.covariance is None or len(class_intercepts) <= 2:
        return class_coef, class_intercepts
    whitening = model.build_whitening()
    whitened_center = whitening.whiten(model.center[:, None])
    squared_norm = float((whitened_center**2).sum())
    if squared_norm < MAX_UNCENTERED_SQUARED_NORM:
        return class_coef + whitening.compute_feature_coef(whitened_center), class_intercepts - squared_norm / 2
    return class_coef, class_intercepts


def _estimate_pooled_covariance(estimator: Any, batch: TrainingBatch, priors: Floats) -> Floats:
    """Fit a copy of `estimator` to each class, and return the mean of the covariances weighted by `priors`."""
    X = batch.X
    codes = batch.dataset.labels.codes
    check_values(X, batch.feature_names, MAX_ABS_VALUE)
    covariance = np.zeros((X.n_features, X.n_features))
    for class_index, prior in enumerate(priors):
        class_estimator = copy.deepcopy(estimator)
        class_estimator.fit(to_dense(X.take_rows(np.flatnonzero(codes == class_index))))
        if not hasattr(class_estimator, "covariance_"):
            raise ValueError(f"covariance_estimator must have a covariance_ once fitted, but {estimator!r} has none.")
        covariance += prior * class_estimator.covariance_
    return covariance
