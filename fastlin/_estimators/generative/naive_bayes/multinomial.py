"""Multinomial naive Bayes."""

from typing import Any

import numpy as np

from fastlin._estimators.generative.naive_bayes.base import NaiveBayes
from fastlin._estimators.generative.naive_bayes.count_likelihood import count_features
from fastlin._estimators.generative.naive_bayes.counts import compute_smoothed_log_probabilities, sum_over_features
from fastlin._estimators.generative.naive_bayes.predictors import MultinomialNBPredictor
from fastlin._estimators.generative.training_batch import TrainingBatch
from fastlin._prediction.decision_rule import DecisionRule
from fastlin._prediction.input_pipeline import InputPipeline
from fastlin._utils.arrays import Floats


class MultinomialNB(NaiveBayes):
    """Naive Bayes for count features, such as word counts.

    If `N[k, j]` is the total count of feature j in class k, the probability of the feature in that class is
    `(N[k, j] + alpha[j]) / sum(N[k] + alpha)`. NaN marks a missing value: the probabilities are then renormalised over
    the observed features of the sample.

    Parameters
    ----------
    alpha : float or array of shape (n_features,)
        The additive smoothing parameter.
    force_alpha : bool
        If False, an `alpha` below 1e-10 is raised to that value.
    fit_prior : bool
        Whether the priors are the weighted class frequencies. If False, they are uniform.
    class_prior : array of shape (n_classes,) or None
        The prior probabilities, which take precedence over `fit_prior`.
    threshold : float
        For binary problems, `predict` returns `classes_[1]` if its log-odds exceed `threshold`.
    probability_threshold : float or None
        The decision threshold as a probability, as in `LinearClassifier`.
    n_jobs : int or None
        The number of threads. None means all cores that the process may use.

    Attributes
    ----------
    coef_ : array of shape (n_scores, n_features)
        One row for each class. For binary problems, a single row: that of `classes_[1]` minus that of `classes_[0]`.
    intercept_ : array of shape (n_scores,)
    class_count_, class_log_prior_, feature_count_, feature_log_prob_ : as in scikit-learn
        `feature_count_` includes the expected counts of missing values.
    """

    __module__ = "fastlin"

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        threshold: float = 0.0,
        probability_threshold: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_params(locals())

    def _fit_likelihood(
        self, batch: TrainingBatch, class_count: Floats, alpha: Floats, *, is_incremental: bool
    ) -> tuple[Floats, Floats]:
        previous_counts = self._get_previous_counts(batch)
        counts = count_features(batch, previous_counts, alpha, type(self).__name__, is_incremental=is_incremental)
        class_totals = sum_over_features(counts) + alpha.sum()
        log_probabilities = compute_smoothed_log_probabilities(counts, 1, alpha, 0, class_totals, batch.X.executor)
        self.feature_count_ = counts.T
        self.feature_log_prob_ = log_probabilities.T
        return log_probabilities, np.zeros(len(class_count))

    def _build_marginalizing_predictor(self, pipeline: InputPipeline, rule: DecisionRule) -> MultinomialNBPredictor:
        return MultinomialNBPredictor(
            pipeline, rule, self.coef_, self.intercept_, self.feature_log_prob_, self._class_intercepts
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags
