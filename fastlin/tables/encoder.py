"""`TableEncoder`, which converts tables with mixed column types to feature matrices."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from fastlin._data.adapters.column_major import ColumnMajorView
from fastlin._data.adapters.documents import as_documents
from fastlin._data.adapters.frames import build_frame, is_frame, is_pandas_series
from fastlin._data.adapters.named_tuples import is_named_tuple
from fastlin._data.csr import CSRArrays, hstack_csr
from fastlin._data.single_row import convert_named_values
from fastlin._parallel.executor import SERIAL_EXECUTOR, Executor
from fastlin._utils import validation
from fastlin._utils.arrays import Array, Indices
from fastlin._utils.base_estimator import BaseEstimator
from fastlin._utils.display import Report, TextTable
from fastlin._utils.memory import check_memory
from fastlin._utils.sklearn_compat import OUTPUT_CONTAINERS, get_output_container
from fastlin.tables.column import Column
from fastlin.tables.column_encoding import ColumnEncoding, ColumnLearner, map_columns, read_columns
from fastlin.tables.table_view import TableView, as_table_view
from fastlin.tables.type_inference import ColumnType
from fastlin.text.analysis import Vectorizer
from fastlin.text.counting import TfidfVectorizer

MAX_DENSE_FEATURES_PER_COLUMN = 4  # on average; with more, most features are zero and the output is sparse


class ColumnReport(Report, list[ColumnEncoding]):
    """The encoding of each column, as a list that prints as a table."""

    def _build_table(self) -> TextTable:
        columns: dict[str, Any] = {
            "column": [encoding.name for encoding in self],
            "read as": [_describe_type(encoding) for encoding in self],
            "features": [encoding.n_features for encoding in self],
            "empty cells": [_describe_missing_values(encoding) for encoding in self],
        }
        return TextTable("How the columns are read", columns)


def _describe_type(encoding: ColumnEncoding) -> str:
    if encoding.reason:
        return f"ignored: {encoding.reason}"
    if encoding.kind == "numbers" and encoding.span:
        return "numbers, scaled"
    return encoding.kind


def _describe_missing_values(encoding: ColumnEncoding) -> str:
    if not encoding.n_empty:
        return ""
    if encoding.kind == "categories":
        treatment = "a category of their own"
    elif encoding.kind == "text":
        treatment = "no words"
    elif encoding.fill is None:
        treatment = "left as NaN"
    elif encoding.kind == "numbers":
        treatment = f"filled with the mean, {encoding.fill:.6g}, and flagged"
    else:
        treatment = "filled with the mean and flagged"
    return f"{encoding.n_empty:,}: {treatment}"


class TableEncoder(BaseEstimator):
    """Convert a table to a feature matrix, inferring the type of each column.

    Numbers pass through, dates become numbers, categories are one-hot encoded, and free text is vectorised. The input
    is a pandas, Polars or Arrow table, a dict of columns, or a list of row dicts. After fitting, columns are matched by
    name, and extra columns are ignored.

    Parameters
    ----------
    numeric, categorical, text, ignore : list of str
        The names of columns whose type is specified instead of inferred.
    vectorizer : vectoriser from `fastlin.text`, or None
        Each text column is encoded by a clone of it. The default is `TfidfVectorizer(sublinear_tf=True)`. In `fit` and
        `transform`, its `n_jobs` also limits the threads that parse the other columns.
    keep_gaps : bool
        Leave missing numbers as NaN, which the generative models support. Otherwise they are replaced by the column's
        mean, and an indicator feature is added.
    scale : bool
        Map each numeric column from its range in the training table to [0, 1], as is always done for dates. Kernels
        need this if the columns have different units.

    Attributes
    ----------
    columns_ : list
        The encoding of each column. It prints as a table.
    """

    __module__ = "fastlin.tables"

    _encodings: list[ColumnEncoding]
    _sklearn_output_config: dict[str, str | None]  # scikit-learn's `clone` copies the attribute of this name

    def __init__(
        self,
        *,
        numeric: Sequence[str] = (),
        categorical: Sequence[str] = (),
        text: Sequence[str] = (),
        ignore: Sequence[str] = (),
        vectorizer: Any = None,
        keep_gaps: bool = False,
        scale: bool = False,
    ) -> None:
        self.numeric = numeric
        self.categorical = categorical
        self.text = text
        self.ignore = ignore
        self.vectorizer = vectorizer
        self.keep_gaps = keep_gaps
        self.scale = scale

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the encoding of each column of X. If this raises, the result of an earlier fit is unchanged."""
        self.fit_encode(_validate_table(X), self._create_executor())
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Equivalent to `fit(X).transform(X)`, but parses the table only once."""
        return self._wrap_output(self.fit_encode(_validate_table(X), self._create_executor()), X)

    def transform(self, X: Any) -> Any:
        """Return the features of X as an array, or as a CSR matrix if most features are zero.

        A category that did not occur during `fit` is encoded as all zeros.
        """
        return self._wrap_output(self.encode(_validate_table(X), self._create_executor()), X)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the result type of `transform`: "pandas", "polars", or "default" for a matrix. None changes nothing.

        A data frame is dense, even if the matrix would be sparse.
        """
        if validation.check_choice("transform", transform, (*OUTPUT_CONTAINERS, None)) is not None:
            self._sklearn_output_config = {"transform": transform}
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the features, such as `age`, `age is empty`, `city=Oslo` and `review: awful`."""
        return np.array(self.get_feature_names_at(np.arange(self.n_output_features)), object)

    @property
    def columns_(self) -> ColumnReport:
        self._check_is_fitted()
        return ColumnReport(self._encodings)

    # The interface for the file readers and the commands. It returns `CSRArrays`, which avoids importing SciPy.

    @property
    def used_encodings(self) -> list[ColumnEncoding]:
        """The encodings of the columns that are not ignored."""
        self._check_is_fitted()
        return [encoding for encoding in self._encodings if encoding.kind != "ignored"]

    def fit_encode(self, table: TableView, executor: Executor) -> Any:
        """Fit to `table` and return its features, as an array or `CSRArrays`."""
        if table.n_rows == 0:
            raise table.make_error("there are no rows.")
        learners = self.create_learners(table)
        column_arrays = read_columns(learners, table, executor)
        self.set_encodings(learners, table.source)
        return self.build_features(learners, column_arrays, table.n_rows, executor)

    def encode(self, table: TableView, executor: Executor) -> Any:
        """Return the features of `table`, as an array or `CSRArrays`."""
        encodings = self.used_encodings
        absent_names = [encoding.name for encoding in encodings if table.find_column_index(encoding.name) is None]
        if absent_names:
            raise ValueError(f"{table.source} lacks the columns {absent_names!r:.300}. It has {table.names!r:.300}.")

        def encode_column(encoding: ColumnEncoding) -> Any:
            return encoding.encode(Column.from_name(table, encoding.name), executor)

        has_text = any(encoding.kind == "text" for encoding in encodings)
        column_executor = SERIAL_EXECUTOR if has_text else executor  # A vectoriser is parallel already.
        return self._concatenate(map_columns(encode_column, encodings, table.n_rows, column_executor), executor)

    def create_learners(self, table: TableView) -> list[ColumnLearner]:
        """Validate the constructor arguments, and return a learner for each column of `table`."""
        column_types = self._resolve_specified_types(table)
        keep_missing = validation.check_bool("keep_gaps", self.keep_gaps)
        if not isinstance(self.vectorizer, Vectorizer | None):
            raise TypeError(f"vectorizer must be a vectoriser from fastlin.text, not {self.vectorizer!r:.80}.")
        vectorizer = self.vectorizer or TfidfVectorizer(sublinear_tf=True)
        scale = validation.check_bool("scale", self.scale)
        return [
            ColumnLearner(name, index, column_types.get(index), vectorizer, keep_missing=keep_missing, scale=scale)
            for index, name in enumerate(table.names)
        ]

    def set_encodings(self, learners: list[ColumnLearner], source: str) -> None:
        """Complete the fit from learners that have read all batches of the table that is named `source`."""
        encodings = [learner.encoding for learner in learners]
        if all(encoding.kind == "ignored" for encoding in encodings):
            raise ValueError(f"{source} has no column to learn from.\n{ColumnReport(encodings)}")
        self._encodings = encodings

    def build_features(
        self, learners: list[ColumnLearner], column_arrays: list[list[Array]], n_rows: int, executor: Executor
    ) -> Any:
        """Return the features of a training batch from the result of `read_columns`, after `set_encodings`."""
        blocks = [
            learner.build_features(arrays, n_rows)
            for learner, arrays in zip(learners, column_arrays, strict=True)
            if learner.encoding.kind != "ignored"
        ]
        return self._concatenate(blocks, executor)

    # The Preprocessor protocol

    @property
    def n_output_features(self) -> int:
        return sum(encoding.n_features for encoding in self.used_encodings)

    @property
    def is_identity(self) -> bool:
        return all(
            encoding.kind == "numbers" and encoding.n_features == 1 and not encoding.span
            for encoding in self.used_encodings
        )

    def has_input_columns(self, X: Any) -> bool:
        """Return False if `X` is a data frame that lacks one of the columns that are used."""
        table = as_table_view(X) if is_frame(X) else None
        if table is None:
            return True
        return all(table.find_column_index(encoding.name) is not None for encoding in self.used_encodings)

    def transform_raw(self, X: Any, executor: Executor) -> Any:
        """Encode a table, or a list of texts if only one column is used. Return None for other input."""
        table = as_table_view(X)
        if table is None:
            documents = as_documents(X)
            if documents is None:
                return None
            names = [encoding.name for encoding in self.used_encodings]
            if len(names) > 1:
                raise ValueError(f"The model needs a table with the columns {names!r:.300}.")
            table = _validate_table({names[0]: documents})
        return self.encode(table, executor)

    def transform_raw_row(self, x: Any) -> Any:
        """Encode a dict, a Series, a named tuple, a text or a data frame of one row. Return None for other input."""
        if is_pandas_series(x):
            x = x.to_dict()
        elif is_named_tuple(x):
            x = convert_named_values(x, [encoding.name for encoding in self._encodings])
        if isinstance(x, Mapping | str):
            features = self.transform_raw([x], SERIAL_EXECUTOR)
        elif is_frame(x):
            features = self.transform_raw(x, SERIAL_EXECUTOR)
        else:
            return None
        if features is not None and features.shape[0] != 1:
            raise ValueError(f"x must be one row, but it has {features.shape[0]}.")
        return features

    def get_feature_names_at(self, indices: Indices, x: Any = None) -> list[str]:
        """Return the names of the features at `indices`. Hashed features are named after the raw sample `x`."""
        encodings = self.used_encodings
        x = convert_named_values(x, [encoding.name for encoding in self._encodings])
        names = np.empty(len(indices), object)
        start = 0
        for encoding in encodings:
            stop = start + encoding.n_features
            is_in_column = (indices >= start) & (indices < stop)
            local_indices = indices[is_in_column] - start
            if encoding.kind == "text":
                text = x.get(encoding.name) if isinstance(x, Mapping) else x
                terms = encoding.vectorizer.get_feature_names_at(local_indices, text)
                prefix = f"{encoding.name}: " if len(encodings) > 1 else ""
                names[is_in_column] = [prefix + term for term in terms]
            else:
                names[is_in_column] = np.array(encoding.get_feature_names(), object)[local_indices]
            start = stop
        return list(names)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_encodings")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        input_tags = InputTags(categorical=True, string=True, allow_nan=True)
        return Tags(None, TargetTags(required=False), TransformerTags(preserves_dtype=[]), input_tags=input_tags)

    def _wrap_output(self, features: Any, X: Any) -> Any:
        """Return the `features` of `X` in the container that `set_output` or scikit-learn's configuration selects."""
        output_config = getattr(self, "_sklearn_output_config", {})
        container = get_output_container(output_config)
        if isinstance(features, CSRArrays):
            # The global setting does not make sparse output dense, which could exhaust the memory.
            if container == "default" or not output_config:
                return features.tocsr()
            n_samples, n_features = features.shape
            description = f"A data frame of {n_samples:,} rows and {n_features:,} features"
            check_memory(n_samples * n_features, description, "set_output(transform='default')")
            features = features.toarray()
        if container == "default":
            return features
        return build_frame(container, features, self.get_feature_names_out(), index_source=X)

    def _create_executor(self) -> Executor:
        return Executor.from_n_jobs(self.vectorizer.n_jobs if isinstance(self.vectorizer, Vectorizer) else None)

    def _resolve_specified_types(self, table: TableView) -> dict[int, ColumnType]:
        """Return the types that the constructor arguments specify, by column index."""
        names_by_type: dict[ColumnType, Sequence[str]] = {
            "numbers": self.numeric,
            "categories": self.categorical,
            "text": self.text,
            "ignored": self.ignore,
        }
        column_types: dict[int, ColumnType] = {}
        for column_type, names in names_by_type.items():
            for name in [names] if isinstance(names, str) else names:
                if column_types.setdefault(table.get_column_index(name), column_type) != column_type:
                    raise ValueError(
                        f"The column {name!r} is in more than one of numeric, categorical, text and ignore."
                    )
        return column_types

    def _concatenate(self, blocks: list[Any], executor: Executor) -> Any:
        """Join the columns' features. Whether the result is sparse depends only on the encodings, not on the values."""
        encodings = self.used_encodings
        has_text = any(encoding.kind == "text" for encoding in encodings)
        if has_text or self.n_output_features > MAX_DENSE_FEATURES_PER_COLUMN * len(encodings):
            return hstack_csr([_to_csr_arrays(block) for block in blocks])
        dense_blocks = (block.toarray() if isinstance(block, CSRArrays) else block for block in blocks)
        features = [np.ascontiguousarray(feature) for block in dense_blocks for feature in block.T]
        return ColumnMajorView(features, np.float64, True).to_row_major(executor)


def _validate_table(X: Any) -> TableView:
    table = as_table_view(X)
    if table is None:
        raise TypeError(f"X must be a table with named columns, or a list of dicts, not a {type(X).__name__}.")
    return table


def _to_csr_arrays(block: Any) -> CSRArrays:
    if isinstance(block, CSRArrays):
        return block
    n_features = block.shape[1]
    return CSRArrays.from_mask(block != 0, block, np.arange(n_features), n_features)
