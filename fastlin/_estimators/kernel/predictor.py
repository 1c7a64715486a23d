"""The predictor of kernel models."""

from typing import Any

import numpy as np

from fastlin._data.adapters.matrices import MAX_ABS_VALUE, check_non_negative, check_values_by_norm
from fastlin._data.matrix import DesignMatrix
from fastlin._data.matrix_ops import extract_rows, wrap_dense
from fastlin._estimators.kernel.fitting import KernelFit
from fastlin._estimators.kernel.params import CHI_SQUARED_HINT
from fastlin._parallel.blas import single_threaded_blas
from fastlin._prediction.decision_rule import DecisionRule
from fastlin._prediction.input_pipeline import InputPipeline
from fastlin._prediction.predictor import Predictor, ScoreDecomposition
from fastlin._utils.arrays import Array, Floats, Indices


class KernelPredictor(Predictor):
    """Computes `kernel(X, landmarks) @ coef.T + intercept`. It has no compiled fast path."""

    uses_kernel = True

    def __init__(
        self, pipeline: InputPipeline, rule: DecisionRule, coef: Any, intercept: Any, kernel_fit: KernelFit
    ) -> None:
        super().__init__(pipeline, rule, coef, intercept)
        self.kernel_fit = kernel_fit
        self.binarize_threshold = kernel_fit.binarize_threshold

    @property
    def n_terms(self) -> int:
        return self.kernel_fit.landmarks.n_landmarks

    def compute_scores(self, X: DesignMatrix, column_names: Array | None = None) -> Floats:
        return self.multiply_kernel(X, column_names, self.get_dense_coef().T) + self.get_intercept()

    def multiply_kernel(self, X: DesignMatrix, column_names: Array | None, coef: Floats) -> Floats:
        """Validate the values of `X`, and return `kernel(X, landmarks) @ coef`."""
        landmarks = self.kernel_fit.landmarks
        check_values_by_norm(X, column_names, MAX_ABS_VALUE)
        if landmarks.kernel.name == "chi2":
            check_non_negative(X, column_names, CHI_SQUARED_HINT)
        with single_threaded_blas:
            return landmarks.matmul(X, coef, self.binarize_threshold)

    def decompose_score(self, row: DesignMatrix, score_index: int) -> ScoreDecomposition:
        """Decompose the score over the sample's kernel values with the landmarks."""
        values = self.kernel_fit.landmarks.compute_values(extract_rows(row, slice(0, 1)))
        if self.binarize_threshold is not None:
            values = values > self.binarize_threshold
        return super().decompose_score(wrap_dense(values.astype(np.float64)), score_index)

    def get_term_names(self, indices: Indices, x: Any = None) -> list[str]:
        return [f"row {row}" for row in self.kernel_fit.support[indices].tolist()]

    def get_margin_factors(self) -> tuple[Floats, Floats]:
        """Return the factors of the squared norm in feature space, `coef @ K @ coef.T` for the landmarks' kernel K."""
        if self.kernel_fit.normalization is not None:
            linear_predictor: Predictor = self.kernel_fit.estimator.get_predictor()
            return linear_predictor.get_margin_factors()
        if self.kernel_fit.landmarks.kernel.name == "precomputed":
            raise AttributeError("margin_ requires the kernel matrix, which is not stored for kernel='precomputed'.")
        coef = self.get_dense_coef()
        landmarks = self.pipeline.convert_matrix(self.kernel_fit.landmarks.points)
        return coef, self.multiply_kernel(landmarks, None, coef.T).T


class PrecomputedKernelPipeline(InputPipeline):
    """The input of `kernel="precomputed"`, whose columns are the kernel values with the training samples."""

    def check_n_features(self, n_features: int) -> None:
        if n_features != self.n_features:
            raise ValueError(
                f"X has {n_features} features, but {self.model_name} is expecting {self.n_features} features as"
                " input: a precomputed kernel has a column for each training row."
            )
