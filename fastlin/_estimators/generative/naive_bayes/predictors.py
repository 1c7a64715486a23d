"""The predictors of naive Bayes, which omit the likelihood of missing features."""

import sys
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlin._data.adapters.matrices import check_values
from fastlin._data.matrix import DesignMatrix
from fastlin._data.matrix_ops import get_values, iter_chunks, replace_values, to_dense
from fastlin._estimators.generative.base import reduce_binary_scores
from fastlin._estimators.generative.naive_bayes.count_likelihood import compute_row_sums, iter_observed_chunks
from fastlin._prediction.decision_rule import DecisionRule
from fastlin._prediction.input_pipeline import InputPipeline
from fastlin._prediction.marginalizing import MarginalizingPredictor, check_binarize_threshold
from fastlin._prediction.predictor import ScoreDecomposition
from fastlin._utils.arrays import Array, Floats

ScoreFunction = Callable[[DesignMatrix], Floats]


class NaiveBayesPredictor(MarginalizingPredictor):
    """The base class of the predictors of naive Bayes.

    Attributes
    ----------
    feature_log_prob : array of shape (n_classes, n_features)
    class_intercepts : array of shape (n_classes,)
        One intercept for each class, even for a binary problem.
    """

    def __init__(
        self,
        pipeline: InputPipeline,
        rule: DecisionRule,
        coef: Any,
        intercept: Any,
        feature_log_prob: Floats,
        class_intercepts: Floats,
    ) -> None:
        super().__init__(pipeline, rule, coef, intercept)
        self.feature_log_prob = feature_log_prob
        self.class_intercepts = class_intercepts

    @abstractmethod
    def compute_joint_log_proba(self, X: DesignMatrix, column_names: Array | None) -> Floats:
        """Return `log P(y) + log P(x | y)`, of shape (n_samples, n_classes), where x is the observed features."""


class MultinomialNBPredictor(NaiveBayesPredictor):
    """Scores a sample with missing values by the multinomial distribution over its observed features."""

    def compute_joint_log_proba(self, X: DesignMatrix, column_names: Array | None) -> Floats:
        check_values(X, column_names, sys.float_info.max, allow_nan=True)
        return self._compute_observed_scores(X) + self.class_intercepts

    def _handle_non_finite_scores(self, X: DesignMatrix, scores: Floats, column_names: Array | None) -> Floats:
        check_values(X, column_names, sys.float_info.max, allow_nan=True)
        incomplete_rows = np.flatnonzero(np.isnan(scores).any(axis=1))
        if len(incomplete_rows):
            self._check_coef_unchanged(reduce_binary_scores(self.feature_log_prob.T).T)
            class_scores = self._compute_observed_scores(X.take_rows(incomplete_rows))
            scores[incomplete_rows] = reduce_binary_scores(class_scores) + self.intercept
        return scores

    def _compute_observed_scores(self, X: DesignMatrix) -> Floats:
        """Return each class's log-likelihood of the observed features, with shape (n_samples, n_classes)."""
        log_probabilities = np.ascontiguousarray(self.feature_log_prob.T)
        scores = np.empty((X.n_samples, len(self.classes)))
        for chunk in iter_observed_chunks(X, log_probabilities):
            normalization = chunk.total_counts * chunk.log_observed_mass
            scores[chunk.row_slice] = chunk.observed.matmul(log_probabilities) - normalization
        return scores


class ComplementNBPredictor(MultinomialNBPredictor):
    """Scores a sample with missing values by the complement probabilities, renormalised over its observed features.

    With `norm=True`, `divisors` holds the sum of each class's log-probabilities. Otherwise it is None.
    """

    def __init__(
        self,
        pipeline: InputPipeline,
        rule: DecisionRule,
        coef: Any,
        intercept: Any,
        feature_log_prob: Floats,
        class_intercepts: Floats,
        *,
        divisors: Floats | None,
    ) -> None:
        super().__init__(pipeline, rule, coef, intercept, feature_log_prob, class_intercepts)
        self.divisors = divisors

    def _compute_observed_scores(self, X: DesignMatrix) -> Floats:
        """Return the scores, of shape (n_samples, n_classes), of the model restricted to the observed features."""
        divisors = self.divisors
        coef = np.ascontiguousarray(self.feature_log_prob.T)
        log_probabilities = -coef if divisors is None else coef * divisors
        scores = np.empty((X.n_samples, len(self.classes)))
        for chunk in iter_observed_chunks(X, log_probabilities):
            chunk_scores = chunk.observed.matmul(coef)
            normalization = chunk.total_counts * chunk.log_observed_mass
            if divisors is None:
                scores[chunk.row_slice] = chunk_scores + normalization
                continue
            # Divide by the sum of the renormalised log-probabilities of the observed features. It is 0 for one feature.
            n_observed = X.n_features - compute_row_sums(chunk.missing_indicator)[:, None]
            observed_divisors = (
                divisors - chunk.missing_indicator.matmul(log_probabilities) - n_observed * chunk.log_observed_mass
            )
            observed_divisors = np.where(n_observed > 1, observed_divisors, np.inf)
            scores[chunk.row_slice] = (chunk_scores * divisors - normalization) / observed_divisors
        return scores


class BernoulliNBPredictor(NaiveBayesPredictor):
    """Binarises the features, and scores a missing one as neither present nor absent.

    `absent_log_prob` has shape (n_features, n_classes).
    """

    def __init__(
        self,
        pipeline: InputPipeline,
        rule: DecisionRule,
        coef: Any,
        intercept: Any,
        feature_log_prob: Floats,
        class_intercepts: Floats,
        *,
        absent_log_prob: Floats,
        binarize_threshold: float | None,
    ) -> None:
        super().__init__(pipeline, rule, coef, intercept, feature_log_prob, class_intercepts)
        self.absent_log_prob = absent_log_prob
        self.binarize_threshold = binarize_threshold

    def compute_scores(self, X: DesignMatrix, column_names: Array | None = None) -> Floats:
        def score_absence(missing_indicator: DesignMatrix) -> Floats:
            return reduce_binary_scores(missing_indicator.matmul(self.absent_log_prob))

        if np.isnan(X.squared_norms).any():
            self._check_coef_unchanged(reduce_binary_scores(self.feature_log_prob.T - self.absent_log_prob).T)
        return self._score_binarized(X, column_names, super().compute_scores, score_absence)

    def compute_joint_log_proba(self, X: DesignMatrix, column_names: Array | None) -> Floats:
        class_coef = self.feature_log_prob.T - self.absent_log_prob
        return self._score_binarized(
            X,
            column_names,
            lambda binarized: binarized.matmul(class_coef) + self.class_intercepts,
            lambda missing_indicator: missing_indicator.matmul(self.absent_log_prob),
        )

    def decompose_score(self, row: DesignMatrix, score_index: int) -> ScoreDecomposition:
        """Decompose the score over the binarised features. The intercept excludes the absence of missing features."""
        values = to_dense(row)[0]
        threshold = self.binarize_threshold
        check_binarize_threshold(threshold, row)
        is_missing = np.isnan(values)
        values = np.nan_to_num(values) if threshold is None else (values > threshold).astype(np.float64)
        missing_contribution = reduce_binary_scores(self.absent_log_prob[is_missing])[:, score_index].sum()
        indices = np.flatnonzero(values)
        coef = self._get_coef_entries(row, score_index, indices)
        return ScoreDecomposition(
            indices, values[indices], coef, self.get_intercept()[score_index] - missing_contribution
        )

    def _score_binarized(
        self, X: DesignMatrix, column_names: Array | None, score_features: ScoreFunction, score_absence: ScoreFunction
    ) -> Floats:
        """Binarise and score `X`, one chunk at a time.

        `score_features` gets the binarised chunk, in which a missing feature is absent. `score_absence` gets the
        indicator matrix of the missing values, and returns the contribution of that absence, which is subtracted.
        """
        threshold = self.binarize_threshold
        check_binarize_threshold(threshold, X)
        if X.has_implicit_ones and (threshold is None or threshold < 1):
            return score_features(X)
        chunk_scores = []
        for _, chunk in iter_chunks(X, len(self.classes)):
            values = get_values(chunk)
            is_finite = np.isfinite(values).all()
            if not is_finite and np.isinf(values).any():
                check_values(X, column_names, sys.float_info.max, allow_nan=True)
            binarized = np.nan_to_num(values) if threshold is None else values > np.float64(threshold)
            scores = score_features(replace_values(chunk, binarized))
            if not is_finite:
                scores -= score_absence(replace_values(chunk, np.isnan(values)))
            chunk_scores.append(scores)
        return np.concatenate(chunk_scores)
