"""Fisher's linear discriminant, and Rao's extension to multiclass problems."""

from typing import Any, Self

import numpy as np

from fastlin._estimators.calibration import calibrate_by_refitting
from fastlin._estimators.generative.covariance import validate_covariance_options
from fastlin._estimators.generative.discriminant import DiscriminantAnalysis
from fastlin._estimators.generative.gaussian_predictors import FisherPredictor, GaussianMarginalizer
from fastlin._estimators.generative.gaussians import GaussianModel, fit_gaussian_model
from fastlin._estimators.generative.priors import IMPOSSIBLE_CLASS_INTERCEPT
from fastlin._estimators.generative.training_batch import TrainingBatch
from fastlin._estimators.thread_safety import fits_atomically
from fastlin._parallel.blas import single_threaded_blas
from fastlin._prediction.decision_rule import DecisionRule
from fastlin._prediction.input_pipeline import InputPipeline
from fastlin._prediction.threshold_curve import compute_threshold_curve
from fastlin._utils import validation
from fastlin._utils.arrays import Floats

TIE_TOL = 1e-9  # the projections of identical samples can differ by rounding, and must not be split by the threshold


class FisherDiscriminant(DiscriminantAnalysis):
    """The projection that maximises the ratio of between-class to within-class variance, and a classifier based on it.

    Each direction `w` maximises `(w @ S_between @ w) / (w @ S_within @ w)`. For binary problems, the threshold on the
    projection minimises the weighted training error. For multiclass problems, the prediction is the class whose
    projected mean is nearest.

    The model assumes no distribution, so it has probabilities only with `probability=True`. The classes are treated as
    Gaussian only to impute missing values (NaN).

    See `LinearClassifier` for `threshold` and `probability`, and `LinearDiscriminantAnalysis` for the other parameters.

    Attributes
    ----------
    scalings_ : array of shape (n_features, min(n_features, n_classes - 1))
        The directions, scaled to a within-class variance of 1.
    ratio_ : array of shape (n_components,)
        The ratio of between-class to within-class variance along each direction of `transform`.
    coef_, intercept_, means_, xbar_, explained_variance_ratio_, shrinkage_ : as in `LinearDiscriminantAnalysis`

    References
    ----------
    - Fisher (1936), "The use of multiple measurements in taxonomic problems".
    - Rao (1948), "The utilization of multiple measurements in problems of biological classification".
    """

    __module__ = "fastlin"

    ratio_: Floats

    def __init__(
        self,
        n_components: int | None = None,
        *,
        shrinkage: float | str | None = None,
        store_covariance: bool = False,
        tol: float = 0.0001,
        threshold: float | None = None,
        probability_threshold: float | None = None,
        probability: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store_params(locals())

    @fits_atomically
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Compute the directions and the decision rule. If an error is raised, the model is unchanged.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
        """
        batch = self._validate_fit_input(X, y, sample_weight)
        n_components = self._validate_n_components(batch)
        store_covariance = validation.check_bool("store_covariance", self.store_covariance)
        options = validate_covariance_options(self.shrinkage, self.tol)
        with single_threaded_blas:
            model = fit_gaussian_model(
                batch, options, None, requires_covariance=store_covariance, may_shrink=self.shrinkage is None
            )
            directions = model.discriminant.directions[:, :n_components]
            if len(batch.classes) == 2:
                coef = directions
                centered_intercepts = np.array([-_find_best_threshold(batch, model, directions)])
            else:
                coef, centered_intercepts = _compute_nearest_mean_coefficients(model, directions)
        # The folds have fewer samples, so the default could shrink only them, and change the scale of their scores.
        fold_shrinkage = self.shrinkage if self.shrinkage is not None or model.shrinkages.any() else 0
        calibration = calibrate_by_refitting(self, batch.dataset, shrinkage=fold_shrinkage)

        self._set_gaussian_model(model, n_components)
        self.ratio_ = model.discriminant.ratios[:n_components]
        self._set_calibration(calibration)
        self._set_coefficients(batch, coef, centered_intercepts - model.center @ coef)
        return self

    def _get_in_memory_options(self) -> dict[str, Any]:
        return {"FisherDiscriminant": True}

    def _build_marginalizing_predictor(self, pipeline: InputPipeline, rule: DecisionRule) -> FisherPredictor:
        return FisherPredictor(pipeline, rule, self.coef_, self.intercept_, self._get_marginalizer())


def _find_best_threshold(batch: TrainingBatch, model: GaussianModel, direction: Floats) -> float:
    """Return the threshold on the centred projection that maximises the weighted training accuracy."""
    marginalizer = GaussianMarginalizer(model)
    scores = marginalizer.project(batch.X, batch.feature_names, direction, -model.center @ direction)[:, 0]
    curve = compute_threshold_curve(scores, batch.dataset.labels.codes == 1, batch.dataset.sample_weight, TIE_TOL)
    return curve.select_threshold(curve.accuracy)


def _compute_nearest_mean_coefficients(model: GaussianModel, directions: Floats) -> tuple[Floats, Floats]:
    """Return the coefficients and intercepts, for centred samples, of the nearest projected class mean.

    For the projection `z` and a projected mean `m`, the score `z @ m - |m|^2 / 2` equals `-|z - m|^2 / 2` up to a term
    that all classes share.
    """
    projected_means = model.offsets @ directions
    intercepts = np.where(model.priors > 0, -(projected_means**2).sum(axis=1) / 2, IMPOSSIBLE_CLASS_INTERCEPT)
    return directions @ projected_means.T, intercepts
