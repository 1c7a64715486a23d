"""Bernoulli naive Bayes."""

from typing import Any

import numpy as np

from fastlin._data.adapters.matrices import check_non_negative
from fastlin._estimators.capabilities import Capabilities
from fastlin._estimators.generative.class_sums import SUM_ABOVE_THRESHOLD, SUM_VALUES
from fastlin._estimators.generative.naive_bayes.base import NaiveBayes
from fastlin._estimators.generative.naive_bayes.counts import (
    add_previous_counts,
    compute_smoothed_log_probabilities,
    sum_over_features,
)
from fastlin._estimators.generative.naive_bayes.predictors import BernoulliNBPredictor
from fastlin._estimators.generative.training_batch import TrainingBatch
from fastlin._prediction.decision_rule import DecisionRule
from fastlin._prediction.input_pipeline import InputPipeline
from fastlin._prediction.marginalizing import check_binarize_threshold
from fastlin._utils import validation
from fastlin._utils.arrays import Floats


class BernoulliNB(NaiveBayes):
    """Naive Bayes for binary features, each of which is present or absent.

    If feature j is present in `N[k, j]` of the `n[k, j]` samples of class k in which it is observed, its probability in
    that class is `(N[k, j] + alpha[j]) / (n[k, j] + 2 * alpha[j])`. NaN marks a missing value, whose factor is omitted
    from the likelihood.

    See `MultinomialNB` for the other parameters and for the attributes.

    Parameters
    ----------
    binarize : float or None
        A feature is present if its value exceeds `binarize`, and `coef_` applies to the resulting ones and zeros. With
        None, `X` is used unchanged and must be between 0 and 1.
    """

    __module__ = "fastlin"

    capabilities = Capabilities(allow_nan=True, expects_counts=True)

    binarize: float | None

    _absent_log_prob: Floats  # shape (n_features, n_classes)
    _missing_count: Floats | None = None  # shape (n_classes, n_features); None until a missing value occurs

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        binarize: float | None = 0.0,
        fit_prior: bool = True,
        class_prior: Any = None,
        threshold: float = 0.0,
        probability_threshold: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_params(locals())

    def _validate_binarize(self) -> float | None:
        return None if self.binarize is None else validation.check_number("binarize", self.binarize)

    def _fit_likelihood(
        self, batch: TrainingBatch, class_count: Floats, alpha: Floats, *, is_incremental: bool
    ) -> tuple[Floats, Floats]:
        present_count, missing_count = self._count_features(batch, is_incremental=is_incremental)
        # If all features of a class have the same denominator, the kernel divides by it. Otherwise, the two
        # probabilities of each feature are normalised afterwards.
        has_common_denominator = missing_count is None and alpha.min() == alpha.max()
        denominators = class_count + 2 * alpha[0] if has_common_denominator else np.ones(len(class_count))
        present_or_missing = present_count if missing_count is None else present_count + missing_count
        executor = batch.X.executor
        log_present = compute_smoothed_log_probabilities(present_count, 1, alpha, 0, denominators, executor)
        log_absent = compute_smoothed_log_probabilities(
            present_or_missing, -1, alpha, class_count, denominators, executor
        )
        if not has_common_denominator:
            log_observed = np.logaddexp(log_present, log_absent)
            log_present = log_present - log_observed
            log_absent = log_absent - log_observed

        self.feature_count_ = present_count.T
        self.feature_log_prob_ = log_present.T
        self._missing_count = None if missing_count is None else missing_count.T
        self._absent_log_prob = log_absent
        return log_present - log_absent, sum_over_features(log_absent)

    def _count_features(self, batch: TrainingBatch, *, is_incremental: bool) -> tuple[Floats, Floats | None]:
        """Return the weight of the samples, including earlier ones, in which each feature is present and is missing.

        Both have shape (n_features, n_classes). The second is None if there have been no missing values.
        """
        threshold = self._validate_binarize()
        check_binarize_threshold(threshold, batch.X)
        summand = SUM_VALUES if threshold is None else SUM_ABOVE_THRESHOLD
        class_sums = batch.compute_class_sums(summand, threshold or 0.0)
        has_missing_values = batch.has_missing_values(class_sums)
        if threshold is None and (class_sums.has_negative or class_sums.has_above_one):
            check_non_negative(batch.X, batch.feature_names, "With binarize=None, X must be between 0 and 1.")
            raise ValueError("With binarize=None, X must be between 0 and 1, but it has values greater than 1.")
        present_count = class_sums.sums
        add_previous_counts(present_count, self._get_previous_counts(batch), batch)

        had_missing_values = batch.known_class_indices is not None and self._missing_count is not None
        if not has_missing_values and not had_missing_values:
            return present_count, None
        missing_count = batch.compute_missing_weights(require_all_features=not is_incremental)
        add_previous_counts(missing_count, self._missing_count, batch)
        return present_count, missing_count

    def _get_scorer_dependencies(self) -> list[tuple[dict[str, Any], str]]:
        return [*super()._get_scorer_dependencies(), (self.__dict__, "binarize")]

    def _build_input_pipeline(self) -> InputPipeline:
        pipeline = super()._build_input_pipeline()
        pipeline.sum_duplicates = True  # before they are binarised
        return pipeline

    def _get_binarize_threshold(self) -> float | None:
        return self._validate_binarize()

    def _build_marginalizing_predictor(self, pipeline: InputPipeline, rule: DecisionRule) -> BernoulliNBPredictor:
        return BernoulliNBPredictor(
            pipeline,
            rule,
            self.coef_,
            self.intercept_,
            self.feature_log_prob_,
            self._class_intercepts,
            absent_log_prob=self._absent_log_prob,
            binarize_threshold=self._validate_binarize(),
        )
