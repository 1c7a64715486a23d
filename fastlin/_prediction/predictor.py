"""The interface through which a fitted model is scored, explained, plotted and exported."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from fastlin._data.adapters.frames import get_column_names
from fastlin._data.matrix import DesignMatrix
from fastlin._data.matrix_ops import get_row_nonzeros
from fastlin._kernels.prediction.decision import LABELS, PROBABILITIES, Decision
from fastlin._kernels.prediction.scoring import CompiledScorer
from fastlin._prediction.decision_rule import DecisionRule
from fastlin._prediction.input_pipeline import InputPipeline, LabelSchema
from fastlin._utils.arrays import Array, Floats, Indices

MAX_FINITE_SCORE = 1e100  # replaces an infinite threshold, whose product with a calibration slope of 0 would be NaN

# An object's `__dict__`, a key, and the value that the key had when the predictor was built (`...` if it was absent).
Dependency: TypeAlias = tuple[dict[str, Any], str, Any]


class ScoreDecomposition(NamedTuple):
    """One score of one sample, as `values @ coef + intercept`. The arrays have an entry for each nonzero term."""

    indices: Indices
    values: Floats
    coef: Floats
    intercept: float


class Predictor(ABC):
    """A fitted model as a function: `decision(φ(pipeline(X)) @ coef.T + intercept)`.

    An estimator builds its predictor from its attributes, and builds a new one when any of them is replaced. The
    predictor shares the estimator's arrays, so it sees in-place changes. It holds no reference to the estimator.

    In all methods, `output_kind` is `SCORES`, `LABELS`, `PROBABILITIES` or `LOG_PROBABILITIES`. `column_names` is used
    only in error messages.

    Attributes
    ----------
    pipeline : InputPipeline
    coef : array-like or sparse matrix of shape (n_scores, n_terms)
        The estimator's `coef_`, which a user may have set. `get_dense_coef` returns it as an array.
    intercept : array-like of shape (n_scores,)
        The estimator's `intercept_`. `get_intercept` returns it as an array.
    classes, scheme, link, calibration, explicit_threshold, probability_threshold, threshold_offset, sparse_labels
        See `DecisionRule`.
    threshold : float or array of shape (n_scores,)
        The decision threshold in effect.
    decision : Decision
        The compiled mapping from scores to each kind of output.
    binarize_threshold : float or None
        If set, φ maps values above it to 1 and all others to 0.
    uses_kernel : bool
        Whether the terms are kernel values with landmarks, and not features.
    scorer : CompiledScorer
        The fast path. It is set by `compile`.
    """

    uses_kernel: ClassVar[bool] = False
    binarize_threshold: float | None = None
    scorer: CompiledScorer

    def __init__(self, pipeline: InputPipeline, rule: DecisionRule, coef: Any, intercept: Any) -> None:
        self.pipeline = pipeline
        self.coef = coef
        self.intercept = intercept
        self.classes = rule.classes
        self.scheme = rule.scheme
        self.link = rule.link
        self.calibration = rule.calibration
        self.explicit_threshold = rule.explicit_threshold
        self.probability_threshold = rule.probability_threshold
        self.threshold_offset = rule.threshold_offset
        self.sparse_labels = rule.sparse_labels
        self.threshold = rule.compute_threshold()
        self.decision = self._build_decision(rule.classes)

    @property
    def allow_nan(self) -> bool:
        return self.pipeline.allow_nan

    @property
    def n_scores(self) -> int:
        return self.decision.n_scores

    @property
    def n_terms(self) -> int:
        """The number of coefficients of each score."""
        return self.pipeline.n_features

    @property
    def is_linear(self) -> bool:
        """Whether the scores of samples without missing values are `X @ coef.T + intercept`."""
        return not self.uses_kernel and self.binarize_threshold is None

    # Consistency with the estimator

    def compile(
        self,
        attributes: dict[str, Any],
        scorer_dependencies: Sequence[Dependency],
        other_dependencies: Sequence[Dependency],
    ) -> None:
        """Build `scorer` for the estimator whose `__dict__` is `attributes`.

        The scorer compares `scorer_dependencies` by identity at each call, and declines the call if one has changed.
        `other_dependencies` affect only the Python code paths, so the scorer does not spend time on them.
        """
        self._attributes = attributes
        self._other_dependencies = other_dependencies
        self._coef_shape = getattr(self.coef, "shape", None)
        self.scorer = self._build_scorer(scorer_dependencies)

    def is_current(self, attributes: dict[str, Any]) -> bool:
        """Return whether nothing that this predictor was built from has been replaced or reshaped."""
        for owner, key, value in self._other_dependencies:
            if owner.get(key, ...) is not value:
                return False
        return self.scorer.is_current(attributes) and getattr(self.coef, "shape", None) == self._coef_shape

    def _build_scorer(self, dependencies: Sequence[Dependency]) -> CompiledScorer:
        """Return a scorer without coefficients, which checks `dependencies` but declines every input."""
        return CompiledScorer(self._attributes, dependencies, self.decision, None, None, self.pipeline.n_features)

    # Predictions from raw input

    def predict(self, X: Any, output_kind: int) -> Any:
        """Return the output for each sample of the in-memory batch `X`."""
        features = self.pipeline.preprocess(X)
        column_names = get_column_names(features)
        self.pipeline.check_feature_names(column_names)
        if output_kind == LABELS and self.scheme == "multilabel":
            indicator = self.predict_indicator(self.pipeline.validate_features(features), column_names)
            return indicator if self.sparse_labels else indicator.toarray()
        return self._predict_features(features, output_kind, column_names)

    def predict_row(self, x: Any, output_kind: int) -> Any:
        """Return the output for the single sample `x`."""
        if type(x) is dict and self.pipeline.preprocessor is None:
            # Deferred until the first dict arrives, because the index of a wide model is expensive to build.
            self.scorer.set_feature_indices(self.pipeline.feature_indices)
        output = self.scorer.predict_row(self._attributes, x, output_kind)
        if output is not None:
            return output
        row = self.pipeline.transform_row(x)
        if output_kind == LABELS and self.scheme == "multilabel":
            return self.predict_indicator(row).toarray()[0]
        output = self._apply_decision(self.decision, row, output_kind)[0]
        has_python_equivalent = isinstance(output, np.generic) and output.dtype.kind in "biufUS"
        return output.item() if has_python_equivalent else output

    def _predict_features(self, features: Any, output_kind: int, column_names: Array | None) -> Array:
        """Predict from preprocessed input that is not yet validated. A subclass may try a fast path first."""
        return self._apply_decision(self.decision, self.pipeline.validate_features(features), output_kind, column_names)

    # Predictions from a design matrix

    @abstractmethod
    def compute_scores(self, X: DesignMatrix, column_names: Array | None = None) -> Floats:
        """Return the decision scores, of shape (n_samples, n_scores). Raise `ValueError` for an invalid value in X."""

    def iter_score_chunks(self, X: DesignMatrix, column_names: Array | None = None) -> Iterator[tuple[slice, Floats]]:
        """Yield (row slice, scores) for consecutive chunks of `X`, which bounds the memory for many classes."""
        for row_slice, chunk in X.iter_score_chunks(self.n_scores):
            yield row_slice, self.compute_scores(chunk, column_names)

    def predict_class_indices(self, X: DesignMatrix) -> Array:
        """Return the index in `classes` of each sample's predicted class."""
        return self._apply_decision(self.build_index_decision(), X, LABELS)

    def predict_indicator(self, X: DesignMatrix, column_names: Array | None = None) -> Any:
        """Return the multilabel predictions, as a 0/1 CSR array of shape (n_samples, n_classes)."""
        from scipy.sparse import csr_array, vstack

        chunks = [csr_array(scores > self.threshold) for _, scores in self.iter_score_chunks(X, column_names)]
        return vstack(chunks, format="csr", dtype=np.int64)

    def calibrate_scores(self, scores: Floats) -> Floats:
        """Apply the calibration's slopes and offsets, if there are any, to scores of shape (n_samples, n_scores)."""
        if self.calibration is None:
            return scores
        slopes, offsets = self.calibration
        return np.asarray(scores * slopes + offsets)

    def compute_probability_threshold(self) -> float | Floats:
        """Return the probability at `threshold`, for a model with a link function.

        The result has shape (n_scores,) if one explicit threshold applies to several calibrated scores.
        """
        if self.probability_threshold is not None:
            return self.probability_threshold
        if self.explicit_threshold is None:
            return 0.5
        n_distinct = 1 if self.calibration is None else self.n_scores
        finite_threshold = np.nan_to_num(self.explicit_threshold, posinf=MAX_FINITE_SCORE, neginf=-MAX_FINITE_SCORE)
        scores = self.calibrate_scores(np.full((1, n_distinct), finite_threshold)).reshape(-1, 1)
        probabilities: Floats = Decision("binary", self.link, np.arange(2)).apply(scores, PROBABILITIES)[:, 1]
        return float(probabilities[0]) if n_distinct == 1 else probabilities

    def build_index_decision(self, dtype: type = np.int64) -> Decision:
        """Return a variant of `decision` whose labels are indices into `classes`."""
        return self._build_decision(np.arange(len(self.classes), dtype=dtype))

    def build_label_schema(self, label_column: str | None) -> LabelSchema:
        """Describe the model's labels to a file reader. `label_column` is the estimator's `label_column_`, if any."""
        return LabelSchema(np.asarray(self.classes), self.scheme == "multilabel", label_column)

    def _build_decision(self, labels: Array) -> Decision:
        # Only a binary decision uses the threshold, and then it is a scalar.
        threshold = 0.0 if isinstance(self.threshold, np.ndarray) else self.threshold
        return Decision(self.scheme, self.link, labels, threshold, self.calibration)

    def _apply_decision(
        self, decision: Decision, X: DesignMatrix, output_kind: int, column_names: Array | None = None
    ) -> Array:
        chunks = (decision.apply(scores, output_kind) for _, scores in self.iter_score_chunks(X, column_names))
        first_chunk = next(chunks)
        if len(first_chunk) == X.n_samples:
            return first_chunk
        output = np.empty((X.n_samples, *first_chunk.shape[1:]), first_chunk.dtype)
        start = 0
        for chunk in itertools.chain([first_chunk], chunks):
            output[start : start + len(chunk)] = chunk
            start += len(chunk)
        return output

    # Coefficients and explanations

    def get_dense_coef(self) -> Array:
        """Return the coefficients as an array of shape (n_scores, n_terms)."""
        return as_dense_coef(self.coef)

    def get_intercept(self) -> Floats:
        """Return a copy of the intercept, of shape (n_scores,)."""
        return np.array(self.intercept, dtype=np.float64, ndmin=1)

    def get_class_contrasts(self) -> Any:
        """Return coefficients, dense or sparse, whose values rank the terms by their evidence for each class."""
        return self.coef

    def get_term_names(self, indices: Indices, x: Any = None) -> list[str]:
        """Return the names of the terms at `indices`. Hashed features are named after the raw sample `x`."""
        return self.pipeline.get_feature_names(indices, x)

    def get_margin_factors(self) -> tuple[Floats, Floats]:
        """Return (A, B) such that `A @ B.T` holds the inner products of the weight vectors of the scores."""
        coef = self.get_dense_coef()
        return coef, coef

    def get_score_index_and_sign(self, class_index: int) -> tuple[int, int]:
        """Return the index of the score of a class, and the sign (1 or -1) of the scores that favour that class."""
        if self.scheme == "binary":
            return 0, 1 if class_index == 1 else -1
        return class_index, 1

    def decompose_score(self, row: DesignMatrix, score_index: int) -> ScoreDecomposition:
        """Return the additive terms of one score of the single sample in `row`."""
        indices, values = get_row_nonzeros(row)
        coef = self._get_coef_entries(row, score_index, indices)
        return ScoreDecomposition(indices, values, coef, float(self.get_intercept()[score_index]))

    def _get_coef_for(self, X: DesignMatrix) -> Any:
        """Return a matrix that equals the coefficients in at least the columns that `X` uses."""
        return self.coef

    def _get_coef_entries(self, row: DesignMatrix, score_index: int, indices: Indices) -> Floats:
        coef = self._get_coef_for(row)
        if is_sparse_coef(coef):
            entries = coef[[score_index]][:, indices].toarray()[0]
        else:
            entries = np.atleast_2d(coef)[score_index, indices]
        return np.asarray(entries, np.float64)


def is_sparse_coef(coef: Any) -> bool:
    """Return whether `coef` is a SciPy sparse matrix, without importing SciPy."""
    return hasattr(coef, "toarray")


def as_dense_coef(coef: Any) -> Array:
    """Return an array-like or sparse `coef_` as a two-dimensional array."""
    return np.atleast_2d(coef.toarray() if is_sparse_coef(coef) else coef)
