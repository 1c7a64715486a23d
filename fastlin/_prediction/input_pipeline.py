"""Conversion of the raw input of a fitted model to a validated design matrix."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from fastlin._data.adapters import frames
from fastlin._data.adapters.frames import get_column_names
from fastlin._data.adapters.matrices import as_canonical_matrix, as_prediction_matrix
from fastlin._data.adapters.named_tuples import is_named_tuple
from fastlin._data.matrix import DesignMatrix
from fastlin._data.records import FeatureIndex, UnknownFeaturePolicy, as_records
from fastlin._parallel.executor import Executor
from fastlin._utils import validation
from fastlin._utils.arrays import Array, Indices
from fastlin._utils.caching import cached_property

MAX_LISTED_NAMES = 5  # of each kind, in the error message for mismatched feature names


class Preprocessor(Protocol):
    """A fitted transformation from raw input, such as texts or tables, to features. It is a model's `preprocessor_`."""

    @property
    def n_output_features(self) -> int:
        """The number of features that the transformation produces."""

    @property
    def is_identity(self) -> bool:
        """Whether the features equal the raw values, so that an exported model needs no preprocessing."""

    def has_input_columns(self, X: Any, /) -> bool:
        """Return False if `X` is a table that lacks a column that the transformation reads."""

    def transform_raw(self, X: Any, executor: Executor, /) -> Any:
        """Return a matrix of shape (n_samples, n_output_features), or None if `X` is not raw input."""

    def transform_raw_row(self, x: Any, /) -> Any:
        """Return a matrix of shape (1, n_output_features), or None if the sample `x` is not raw input."""

    def get_feature_names_at(self, indices: Indices, x: Any = None, /) -> list[str]:
        """Return the names of the features at `indices`. Hashed features are named after the raw sample `x`."""


class LabelSchema(NamedTuple):
    """The labels that a fitted model expects in a file. `column` is the name of a table's label column, if known."""

    classes: Array
    is_multilabel: bool
    column: str | None


class InputPipeline:
    """The input that a fitted model accepts, and its conversion to a `DesignMatrix`.

    Parameters
    ----------
    model_name : str
        The name of the estimator's class, for error messages.
    n_features : int
        The number of features after preprocessing.
    feature_names : array of shape (n_features,) or None
    preprocessor : Preprocessor or None
    n_jobs : int or None
    allow_nan : bool
        Whether NaN is accepted as a missing value.
    sum_duplicates : bool
        Whether duplicate indices within a sparse row are summed first. Scores that are not linear in X require this.
    """

    def __init__(
        self,
        model_name: str,
        n_features: int,
        feature_names: Array | None,
        preprocessor: Preprocessor | None,
        n_jobs: int | None,
        *,
        allow_nan: bool = False,
        sum_duplicates: bool = False,
    ) -> None:
        self.model_name = model_name
        self.n_features = n_features
        self._feature_names = feature_names
        self.preprocessor = preprocessor
        self.n_jobs = n_jobs
        self.allow_nan = allow_nan
        self.sum_duplicates = sum_duplicates

    @property
    def feature_names(self) -> Array | None:
        return self._feature_names

    @property
    def feature_indices(self) -> dict[str, int] | None:
        """The index of each feature by its name, or None if the features have no names."""
        return self._indices_by_name

    @cached_property
    def _indices_by_name(self) -> dict[str, int] | None:
        if self._feature_names is None:
            return None
        return {name: index for index, name in enumerate(self._feature_names)}

    @property
    def unknown_features(self) -> UnknownFeaturePolicy:
        """How a feature of a record is handled if the model does not have it."""
        return "raise"

    @property
    def accepts_raw_input(self) -> bool:
        """Whether `preprocess` can change the columns of its input."""
        return self.preprocessor is not None

    def is_equivalent(self, other: "InputPipeline") -> bool:
        """Return whether this pipeline, with the lookup tables that it has cached, can be used in place of `other`."""
        return (
            type(self) is type(other)
            and self.n_features == other.n_features
            and self._feature_names is other._feature_names
            and self.preprocessor is other.preprocessor
            and self.n_jobs is other.n_jobs
        )

    def create_executor(self) -> Executor:
        return Executor.from_n_jobs(validation.check_n_jobs(self.n_jobs))

    def transform(self, X: Any) -> DesignMatrix:
        """Convert a batch of raw input or of features to a matrix of shape (n_samples, n_features).

        The shape and the feature names are validated. The values are not, because an invalid one shows in the scores.
        """
        return self.validate_features(self.preprocess(X))

    def transform_row(self, x: Any) -> DesignMatrix:
        """Convert one sample, in any accepted format, to a matrix of shape (1, n_features). Dense input stays dense."""
        features = self.preprocess_row(x)
        if features is not None:
            return self.validate_features(features)
        shape: Any = getattr(x, "shape", ())
        if isinstance(x, DesignMatrix) or (len(shape) == 2 and shape[0] == 1):
            return self.transform(x)

        feature_index = self.build_feature_index()
        row = feature_index.validate_row(x)
        is_table_row = frames.is_pandas(x) or is_named_tuple(x)
        requires_all_features = is_table_row and self.unknown_features == "raise"  # a dict may omit some
        if requires_all_features and row.names is not None and len(row.names) < self.n_features:
            self.check_feature_names(np.array(row.names, object))
        if row.n_features is not None:
            self.check_n_features(row.n_features)
        if row.columns is None and row.names is None:
            return self.convert_matrix(row.values[None])
        return feature_index.stack_rows([feature_index.align_row(row)])

    def preprocess(self, X: Any) -> Any:
        """Return the features of `X` if it is raw input, and otherwise `X` itself."""
        return X if self.preprocessor is None else apply_preprocessor(self.preprocessor, X, self.create_executor())

    def preprocess_row(self, x: Any) -> Any:
        """Return a matrix with the features of the sample `x` if it is raw input, and otherwise None."""
        return None if self.preprocessor is None else self.preprocessor.transform_raw_row(x)

    def validate_features(self, X: Any) -> DesignMatrix:
        """Like `transform`, for a matrix or a list of records that is already preprocessed."""
        records = as_records(X)
        if records is not None:
            return self.build_feature_index().transform_records(records)
        self.check_feature_names(get_column_names(X))
        matrix = self.convert_matrix(X)
        self.check_n_features(matrix.n_features)
        return matrix

    def convert_matrix(self, X: Any) -> DesignMatrix:
        """Convert a numeric matrix without comparing it with the model's features."""
        if self.sum_duplicates:
            return as_canonical_matrix(X, self.create_executor())
        return as_prediction_matrix(X, self.create_executor())

    def build_feature_index(self) -> FeatureIndex:
        return FeatureIndex(self.n_features, self.feature_indices, self.unknown_features, self.allow_nan)

    def check_n_features(self, n_features: int) -> None:
        """Raise `ValueError` unless the model accepts input with `n_features` columns."""
        if n_features != self.n_features:
            raise ValueError(
                f"X has {n_features} features, but {self.model_name} is expecting {self.n_features} features as input."
            )

    def check_feature_names(self, column_names: Array | None) -> None:
        """Raise `ValueError` if the input and the model both have feature names, and they differ."""
        if column_names is not None:
            check_feature_names(column_names, self.feature_names)

    def get_feature_names(self, indices: Indices, x: Any = None) -> list[str]:
        """Return the names of the features at `indices`. Hashed features are named after the raw sample `x`."""
        if self.preprocessor is not None:
            return self.preprocessor.get_feature_names_at(indices, x)
        names = self.feature_names
        if names is None:
            return [f"x{index}" for index in indices.tolist()]
        # The policy "pool" adds one column after the named ones.
        return [str(names[index]) if index < len(names) else "(new features)" for index in indices.tolist()]


def apply_preprocessor(preprocessor: Preprocessor | None, X: Any, executor: Executor) -> Any:
    """Return the features of `X` if it is raw input for `preprocessor`, and otherwise `X` itself."""
    features = None if preprocessor is None else preprocessor.transform_raw(X, executor)
    return X if features is None else features


def check_feature_names(column_names: Array | None, fitted_names: Array | None) -> None:
    """Raise `ValueError`, with scikit-learn's message, if there are names on both sides and they differ."""
    if column_names is None or fitted_names is None or np.array_equal(column_names, fitted_names):
        return
    unseen_names = sorted(set(column_names) - set(fitted_names))
    missing_names = sorted(set(fitted_names) - set(column_names))
    message = "The feature names should match those that were passed during fit.\n"
    if unseen_names:
        message += "Feature names unseen at fit time:\n" + _format_name_list(unseen_names)
    if missing_names:
        message += "Feature names seen at fit time, yet now missing:\n" + _format_name_list(missing_names)
    if not unseen_names and not missing_names:
        message += "Feature names must be in the same order as they were in fit.\n"
    raise ValueError(message)


def _format_name_list(names: list[str]) -> str:
    if len(names) > MAX_LISTED_NAMES:
        names = [*names[:MAX_LISTED_NAMES], "..."]
    return "".join(f"- {name}\n" for name in names)
