"""The base class of the naive Bayes classifiers."""

from typing import Any, Self, cast

import numpy as np

from fastlin._data.adapters.frames import get_column_names
from fastlin._estimators.base import BaseLinearClassifier
from fastlin._estimators.capabilities import Capabilities
from fastlin._estimators.generative.base import GenerativeMixin
from fastlin._estimators.generative.naive_bayes.predictors import NaiveBayesPredictor
from fastlin._estimators.generative.priors import compute_finite_log_priors, validate_priors
from fastlin._estimators.generative.training_batch import TrainingBatch
from fastlin._estimators.thread_safety import fits_atomically, reads_model
from fastlin._utils import validation
from fastlin._utils.arrays import Floats

MIN_UNFORCED_ALPHA = 1e-10  # as in scikit-learn
MAX_ALPHA = 1e100


class NaiveBayes(GenerativeMixin, BaseLinearClassifier):
    """A classifier that treats the features as independent within each class. A subclass supplies the likelihood."""

    capabilities = Capabilities(allow_nan=True, expects_counts=True, requires_non_negative=True)
    _PREDICTOR_ATTRIBUTES = (*BaseLinearClassifier._PREDICTOR_ATTRIBUTES, "feature_log_prob_")

    alpha: Any
    class_prior: Any
    fit_prior: bool
    force_alpha: bool

    class_count_: Floats
    class_log_prior_: Floats
    feature_count_: Floats
    feature_log_prob_: Floats
    _class_intercepts: Floats  # shape (n_classes,), even for a binary problem

    @fits_atomically
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Count the features in each class. If an error is raised, the model is unchanged.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features), a scan or a Dask collection
            In memory, NaN marks a missing value.
        y : array of shape (n_samples,)
            The labels. Omit it if `X` is a scan that contains them.
        sample_weight : array of shape (n_samples,), optional
        """
        with self._open_training_data(X, y, sample_weight) as batch:
            return self._fit_batch(batch, is_incremental=False)

    @fits_atomically
    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of samples to the counts.

        `classes` lists all labels that can occur. If it has never been passed, a new label adds a class.
        """
        batch = self._validate_partial_fit_input(X, y, classes, sample_weight)
        return self._fit_batch(batch, is_incremental=True)

    @reads_model
    def predict_joint_log_proba(self, X: Any) -> Floats:
        """Return `log P(y) + log P(x | y)`, of shape (n_samples, n_classes), where x is the observed features."""
        predictor = cast(NaiveBayesPredictor, self.get_predictor())
        return predictor.compute_joint_log_proba(predictor.pipeline.transform(X), get_column_names(X))

    def _fit_likelihood(
        self, batch: TrainingBatch, class_count: Floats, alpha: Floats, *, is_incremental: bool
    ) -> tuple[Floats, Floats]:
        """Set `feature_count_` and `feature_log_prob_`, and return the log-likelihood as a linear function.

        `class_count` includes the earlier batches. Returns coefficients of shape (n_features, n_classes), and
        intercepts of shape (n_classes,) that exclude the priors.
        """
        raise NotImplementedError

    def _compute_prior_intercepts(self, priors: Floats) -> Floats:
        """Return the contribution of the priors to each class's score."""
        return compute_finite_log_priors(priors)

    def _fit_batch(self, batch: TrainingBatch, *, is_incremental: bool) -> Self:
        class_count = batch.compute_class_totals()
        if batch.known_class_indices is not None:
            class_count[batch.known_class_indices] += self.class_count_
        priors = self._compute_priors(class_count)
        alpha = self._validate_alpha(batch.X.n_features)
        class_coef, intercepts = self._fit_likelihood(batch, class_count, alpha, is_incremental=is_incremental)
        self.class_count_ = class_count
        self._class_intercepts = intercepts + self._compute_prior_intercepts(priors)
        with np.errstate(divide="ignore"):
            self.class_log_prior_ = np.log(priors)
        self._set_coefficients(batch, class_coef, self._class_intercepts)
        return self

    def _compute_priors(self, class_count: Floats) -> Floats:
        n_classes = len(class_count)
        priors = validate_priors("class_prior", self.class_prior, n_classes)
        fit_prior = validation.check_bool("fit_prior", self.fit_prior)
        if priors is not None:
            return priors
        return class_count / class_count.sum() if fit_prior else np.full(n_classes, 1 / n_classes)

    def _validate_alpha(self, n_features: int) -> Floats:
        """Return the smoothing parameter of each feature."""
        min_alpha = 0 if validation.check_bool("force_alpha", self.force_alpha) else MIN_UNFORCED_ALPHA
        if np.ndim(self.alpha) == 0:
            scalar_alpha = validation.check_number("alpha", self.alpha, 0, MAX_ALPHA)
            return np.broadcast_to(max(scalar_alpha, min_alpha), n_features)
        alpha = np.asarray(self.alpha, dtype=np.float64)
        if alpha.shape != (n_features,) or not 0 <= alpha.min() <= alpha.max() <= MAX_ALPHA:
            raise ValueError(f"alpha must be a non-negative number, or one for each of the {n_features} features.")
        return np.maximum(alpha, min_alpha)

    def _get_previous_counts(self, batch: TrainingBatch) -> Floats | None:
        """Return `feature_count_` if `batch` continues an earlier fit."""
        return None if batch.known_class_indices is None else self.feature_count_

    @property
    def _has_distributions(self) -> bool:
        return hasattr(self, "_class_intercepts")

    def _get_native_link(self) -> str | None:
        return "log_loss"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags
