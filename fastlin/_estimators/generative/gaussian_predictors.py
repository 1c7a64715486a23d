"""The predictors of LDA and Fisher's discriminant, which treat missing values as Gaussian."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlin._data.adapters.matrices import check_values
from fastlin._data.matrix import DesignMatrix
from fastlin._data.matrix_ops import to_dense, wrap_dense
from fastlin._estimators.generative.base import reduce_binary_scores
from fastlin._estimators.generative.gaussians import MAX_COVARIANCE_FEATURES, GaussianModel
from fastlin._estimators.generative.missing_values import (
    chunk_by_missing_pattern,
    impute_in_place,
    impute_with_score_variances,
)
from fastlin._kernels.prediction.decision import PROBABILITIES, Decision
from fastlin._parallel.blas import single_threaded_blas
from fastlin._prediction.decision_rule import DecisionRule
from fastlin._prediction.input_pipeline import InputPipeline
from fastlin._prediction.marginalizing import MarginalizingPredictor
from fastlin._prediction.predictor import ScoreDecomposition
from fastlin._utils.arrays import Array, Floats
from fastlin.exceptions import InputError, Location


class GaussianMarginalizer:
    """Computes scores and projections of samples with missing values, from the class distributions in `model`."""

    def __init__(self, model: GaussianModel) -> None:
        self.model = model
        self._precision: Floats | None = None  # the inverse covariance, computed for the first incomplete sample

    def project(self, X: DesignMatrix, column_names: Array | None, directions: Floats, offsets: Floats) -> Floats:
        """Return `X @ directions + offsets`, with each missing value replaced by its expectation."""
        projected = X.matmul(directions) + offsets
        if np.isfinite(projected).all():
            return projected
        centered_offsets = offsets + self.model.center @ directions

        def project_centered(rows: Floats) -> Floats:
            return self.impute_expected_values(rows) @ directions + centered_offsets

        self.recompute_incomplete_rows(X, column_names, projected, project_centered)
        return projected

    def recompute_incomplete_rows(
        self, X: DesignMatrix, column_names: Array | None, out: Floats, compute_output: Callable[[Floats], Floats]
    ) -> None:
        """Overwrite the rows of `out` that contain NaN because of missing values in `X`.

        `compute_output` receives a dense chunk of those rows of `X`, minus the overall mean, and may overwrite it.
        """
        check_values(X, column_names, sys.float_info.max, allow_nan=True)
        incomplete_rows = np.flatnonzero(np.isnan(out).any(axis=1))
        if not len(incomplete_rows):
            return
        model = self.model
        if model.covariance is None:
            first_row = int(incomplete_rows[0])
            raise InputError(
                f"X contains NaN in row {first_row}, but the model has no covariance matrix, which missing values"
                " require, because it was fitted to wide data.",
                Location(row=first_row),
                hint=f"Fit with store_covariance=True, which supports up to {MAX_COVARIANCE_FEATURES:,} features.",
            )
        chunks = chunk_by_missing_pattern(X, incomplete_rows)

        def recompute_chunk(indices: Array) -> None:
            out[indices] = compute_output(to_dense(X.take_rows(indices), model.center))

        with single_threaded_blas:
            if self._precision is None:
                self._precision = model.build_whitening().compute_precision()
            X.executor.parallel_map(recompute_chunk, chunks)

    def compute_marginal_scores(self, rows: Floats) -> Floats:
        """Return each class's log posterior, up to a constant, given the observed values of the centred `rows`.

        The likelihood ratio `exp(x @ w)` is integrated over the missing values, which gives `E[x] @ w + Var[x @ w] / 2`
        for its logarithm. The missing values in `rows` are overwritten.
        """
        assert self._precision is not None
        model = self.model
        class_coef = model.discriminant.weights
        variances = impute_with_score_variances(rows, self._precision, class_coef)
        return rows @ class_coef + variances / 2 + model.compute_intercepts()

    def impute_expected_values(self, rows: Floats) -> Floats:
        """Replace each NaN in the centred `rows` by its conditional mean under the mixture of the classes."""
        assert self._precision is not None
        scores = self.compute_marginal_scores(rows.copy())
        softmax = Decision("multinomial", "log_loss", np.arange(scores.shape[1]))
        expected_class_means = softmax.apply(scores, PROBABILITIES) @ self.model.offsets
        rows -= expected_class_means
        impute_in_place(rows, self._precision)
        return rows + expected_class_means


class LDAPredictor(MarginalizingPredictor):
    """Scores a sample with missing values by Bayes' rule on its observed features.

    `fitted_coefficients` has shape (n_features + 1, n_classes), and its last row holds the intercepts.
    """

    def __init__(
        self,
        pipeline: InputPipeline,
        rule: DecisionRule,
        coef: Any,
        intercept: Any,
        marginalizer: GaussianMarginalizer,
        fitted_coefficients: Floats,
    ) -> None:
        super().__init__(pipeline, rule, coef, intercept)
        self.marginalizer = marginalizer
        self.fitted_coefficients = fitted_coefficients

    def _handle_non_finite_scores(self, X: DesignMatrix, scores: Floats, column_names: Array | None) -> Floats:
        if np.isnan(scores).any():
            self._check_coef_unchanged(reduce_binary_scores(self.fitted_coefficients[:-1]).T)
        intercept_change = self.get_intercept() - reduce_binary_scores(self.fitted_coefficients[-1])

        def score_centered(rows: Floats) -> Floats:
            return reduce_binary_scores(self.marginalizer.compute_marginal_scores(rows)) + intercept_change

        self.marginalizer.recompute_incomplete_rows(X, column_names, scores, score_centered)
        return scores


class FisherPredictor(MarginalizingPredictor):
    """Scores a sample after replacing each missing value by its conditional expectation."""

    def __init__(
        self, pipeline: InputPipeline, rule: DecisionRule, coef: Any, intercept: Any, marginalizer: GaussianMarginalizer
    ) -> None:
        super().__init__(pipeline, rule, coef, intercept)
        self.marginalizer = marginalizer

    def _handle_non_finite_scores(self, X: DesignMatrix, scores: Floats, column_names: Array | None) -> Floats:
        return self.marginalizer.project(X, column_names, self.get_dense_coef().T, self.intercept)

    def decompose_score(self, row: DesignMatrix, score_index: int) -> ScoreDecomposition:
        """Decompose the score after replacing each missing value by its expectation."""
        values = to_dense(row)
        is_missing = np.isnan(values)
        if is_missing.any():
            centered_imputed = values.copy()
            self.marginalizer.recompute_incomplete_rows(
                row, None, centered_imputed, self.marginalizer.impute_expected_values
            )
            values = np.where(is_missing, centered_imputed + self.marginalizer.model.center, values)
        return super().decompose_score(wrap_dense(values), score_index)
