"""Complement naive Bayes."""

from typing import Any

import numpy as np

from fastlin._estimators.generative.constants import TINY
from fastlin._estimators.generative.naive_bayes.base import NaiveBayes
from fastlin._estimators.generative.naive_bayes.count_likelihood import count_features
from fastlin._estimators.generative.naive_bayes.counts import compute_smoothed_log_probabilities, sum_over_features
from fastlin._estimators.generative.naive_bayes.predictors import ComplementNBPredictor
from fastlin._estimators.generative.training_batch import TrainingBatch
from fastlin._prediction.decision_rule import DecisionRule
from fastlin._prediction.input_pipeline import InputPipeline
from fastlin._utils import validation
from fastlin._utils.arrays import Floats


class ComplementNB(NaiveBayes):
    """Naive Bayes for count features that estimates each class's coefficients from the counts of all other classes.

    It is suited to imbalanced classes. The coefficients of class k are `-log(p[k])`, where `p[k]` holds the smoothed
    feature probabilities of the samples that are not in class k. As in scikit-learn, the priors do not affect the
    scores.

    See `MultinomialNB` for missing values, the other parameters and the other attributes.

    Parameters
    ----------
    norm : bool
        Whether to divide each class's coefficients by their sum.

    Attributes
    ----------
    feature_all_ : array of shape (n_features,)
        The total count of each feature.

    References
    ----------
    - Rennie et al. (2003), "Tackling the poor assumptions of naive Bayes text classifiers".
    """

    __module__ = "fastlin"

    norm: bool

    feature_all_: Floats
    _divisors: Floats | None = None  # with `norm`, the sum of each class's `log(p)`

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        norm: bool = False,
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
        norm = validation.check_bool("norm", self.norm)
        class_totals = sum_over_features(counts)
        complement_totals = class_totals.sum() - class_totals + alpha.sum()
        self.feature_all_ = counts.sum(axis=1)
        coef = compute_smoothed_log_probabilities(
            counts, -1, self.feature_all_ + alpha, 0, complement_totals, batch.X.executor
        )
        self._divisors = np.minimum(sum_over_features(coef), -TINY) if norm else None
        coef *= -1 if self._divisors is None else 1 / self._divisors
        self.feature_count_ = counts.T
        self.feature_log_prob_ = coef.T
        return coef, np.zeros(len(class_count))

    def _compute_prior_intercepts(self, priors: Floats) -> Floats:
        return np.zeros(len(priors))

    def _build_marginalizing_predictor(self, pipeline: InputPipeline, rule: DecisionRule) -> ComplementNBPredictor:
        return ComplementNBPredictor(
            pipeline,
            rule,
            self.coef_,
            self.intercept_,
            self.feature_log_prob_,
            self._class_intercepts,
            divisors=self._divisors,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags
