"""The base class of the predictors that accept missing values."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastlin._data.adapters.matrices import check_values
from fastlin._data.matrix import DesignMatrix
from fastlin._data.matrix_ops import get_values, iter_chunks, replace_values
from fastlin._data.single_row import Row
from fastlin._prediction.decision_rule import DecisionRule
from fastlin._prediction.input_pipeline import InputPipeline
from fastlin._prediction.linear import LinearPredictor
from fastlin._prediction.predictor import ScoreDecomposition
from fastlin._utils.arrays import Array, Floats


class MarginalizingPredictor(LinearPredictor):
    """A generative model, which is linear for complete samples and marginalises out the features that are NaN.

    The linear scores are computed first, and a missing value makes them NaN. A subclass then recomputes only those
    samples from the class-conditional distributions, in `_handle_non_finite_scores`.
    """

    def _check_coef_unchanged(self, fitted_coef: Floats) -> None:
        """Raise `ValueError` unless the coefficients equal `fitted_coef`, which the distributions imply."""
        if not np.array_equal(self.get_dense_coef(), fitted_coef):
            raise ValueError(
                "X contains NaN, but missing features cannot be marginalised out because coef_ was modified after fit."
            )

    def get_class_contrasts(self) -> Any:
        """Return the coefficients minus their mean over the classes, because the mean does not affect predictions."""
        coef = self.get_dense_coef()
        return coef if len(coef) == 1 else coef - coef.mean(axis=0)

    def decompose_score(self, row: DesignMatrix, score_index: int) -> ScoreDecomposition:
        """Decompose the score over the observed features.

        For a fixed set of missing features, the score is linear in the others. Its intercept is the score of a sample
        that has only the missing values, and each coefficient follows from adding one observed value to that sample.
        """
        decomposition = super().decompose_score(row, score_index)
        is_missing = np.isnan(decomposition.values)
        if not is_missing.any():
            return decomposition
        missing_indices = decomposition.indices[is_missing]
        missing_values = decomposition.values[is_missing]
        observed_indices = decomposition.indices[~is_missing]
        observed_values = decomposition.values[~is_missing]

        rows = [Row(missing_values, missing_indices)]
        for index, value in zip(observed_indices, observed_values, strict=True):
            rows.append(Row(np.append(missing_values, value), np.append(missing_indices, index)))
        scores = self.compute_scores(self.pipeline.build_feature_index().stack_rows(rows))[:, score_index]
        coef = (scores[1:] - scores[0]) / observed_values
        return ScoreDecomposition(observed_indices, observed_values, coef, float(scores[0]))


class CoefOnlyPredictor(MarginalizingPredictor):
    """A generative model whose coefficients were assigned without a fit, so it has no distributions to marginalise.

    Unless `binarize_threshold` is None, each feature is replaced by whether it exceeds that.
    """

    def __init__(
        self, pipeline: InputPipeline, rule: DecisionRule, coef: Any, intercept: Any, binarize_threshold: float | None
    ) -> None:
        super().__init__(pipeline, rule, coef, intercept)
        self.binarize_threshold = binarize_threshold

    def compute_scores(self, X: DesignMatrix, column_names: Array | None = None) -> Floats:
        chunk_scores = []
        for chunk in self._iter_feature_chunks(X, column_names):
            chunk_scores.append(super().compute_scores(chunk))
        return np.concatenate(chunk_scores)

    def decompose_score(self, row: DesignMatrix, score_index: int) -> ScoreDecomposition:
        return super().decompose_score(next(self._iter_feature_chunks(row, None)), score_index)

    def _iter_feature_chunks(self, X: DesignMatrix, column_names: Array | None) -> Iterator[DesignMatrix]:
        """Validate the values of `X`, and yield the features that the coefficients apply to, in chunks of rows."""
        check_values(X, column_names, sys.float_info.max, allow_nan=True)
        if np.isnan(X.squared_norms).any():
            raise ValueError(
                "X contains NaN, but missing features cannot be marginalised out because coef_ was assigned without"
                " a fit."
            )
        threshold = self.binarize_threshold
        if threshold is None:
            yield X
            return
        check_binarize_threshold(threshold, X)
        for _, chunk in iter_chunks(X):
            yield replace_values(chunk, get_values(chunk) > np.float64(threshold))


def check_binarize_threshold(threshold: float | None, X: DesignMatrix) -> None:
    """Raise `ValueError` if binarising `X` at `threshold` would make a sparse matrix dense."""
    if threshold is not None and threshold < 0 and X.is_sparse:
        raise ValueError(f"binarize={threshold:g} would map every zero of a sparse X to 1. It must be at least 0.")
