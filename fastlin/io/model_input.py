"""Reading a file as input to a fitted model: batches of features in the model's columns, optionally with labels."""

import io
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastlin._parallel.executor import Executor
from fastlin._prediction.input_pipeline import InputPipeline, LabelSchema
from fastlin._utils.arrays import Floats
from fastlin.exceptions import InputError, Location
from fastlin.io.csv.layout import Dialect
from fastlin.io.streams import Source, as_seekable_path, get_source_name, open_for_reading
from fastlin.io.svmlight.chunks import iter_parsed_chunks
from fastlin.io.svmlight.columns import SvmlightColumns
from fastlin.io.svmlight.conversion import build_label_indicator, count_row_labels, get_single_labels, view_as_csr
from fastlin.io.table_files import infer_label_column, iter_table_batches, split_labels
from fastlin.tables.column import Column
from fastlin.tables.encoder import TableEncoder
from fastlin.tables.parsing import parse_numbers
from fastlin.tables.table_view import TableView

TEXTS_PER_BATCH = 2000  # trades memory against the fixed cost of a call to the vectoriser


class InputBatch(NamedTuple):
    """Consecutive rows of a file.

    Attributes
    ----------
    features : matrix of shape (n_samples, n_features)
    labels : array of shape (n_samples,), indicator matrix of shape (n_samples, n_classes), or None
    table : TableView or None
        The same rows before encoding, if the file is a table.
    """

    features: Any
    labels: Any = None
    table: TableView | None = None


def iter_model_batches(
    pipeline: InputPipeline,
    label_schema: LabelSchema,
    source: Source,
    file_format: str,
    dialect: Dialect,
    *,
    label: str | None = None,
    text: str | None = None,
    base: int | None = None,
    with_labels: bool = False,
) -> Iterator[InputBatch]:
    """Yield the rows of `source` in batches, encoded as the model's training data was.

    Parameters
    ----------
    pipeline : InputPipeline
        The features that the model expects. Its `n_jobs` sets the number of threads.
    label_schema : LabelSchema
        The labels that the model expects.
    source : path or binary file
    file_format : {"svmlight", "text", "csv", "tsv", "parquet"}
    dialect : Dialect
    label : str or None
        The label column of a table. It defaults to that of the training file.
    text : str or None
        The column of a table that is passed to a model that takes texts.
    base : int or None
        The first svmlight index, 1 by default. It is used only if the model does not record its own.
    with_labels : bool
        Whether to read the labels. The rows of a table that have no label are then skipped.
    """
    executor = pipeline.create_executor()
    if file_format == "svmlight":
        return _iter_svmlight_batches(
            pipeline, label_schema, source, 1 if base is None else base, with_labels, executor
        )
    if file_format == "text":
        if with_labels:
            reason = "The format text has no labels."
            raise InputError(reason, hint="Use a table, and set {parameter} to match it.", parameter="format")
        return _iter_text_batches(pipeline, source, dialect.encoding)
    return _iter_table_batches(pipeline, label_schema, source, file_format, dialect, label, text, with_labels, executor)


def vectorize_texts(pipeline: InputPipeline, texts: list[str]) -> Any:
    """Return the model's features for `texts`, or raise `ValueError` if the model does not take texts."""
    features = pipeline.preprocess(texts)
    if features is texts:
        raise ValueError("The model takes numeric features, not texts.")
    return features


def _iter_svmlight_batches(
    pipeline: InputPipeline, label_schema: LabelSchema, source: Source, base: int, with_labels: bool, executor: Executor
) -> Iterator[InputBatch]:
    source_name = get_source_name(source)
    preprocessor = pipeline.preprocessor
    columns = preprocessor or SvmlightColumns(base, pipeline.n_features)
    if not isinstance(columns, SvmlightColumns):
        raise InputError(
            "the file is read as svmlight, but the model takes tables or texts.",
            Location(source_name),
            hint="Set {parameter} to the file's format, such as csv.",
            parameter="format",
        )
    with open_for_reading(source) as file:
        for parsed in iter_parsed_chunks(file, source_name, executor):
            if not pipeline.allow_nan:
                parsed.check_no_nan()
            if preprocessor is None:
                parsed.check_index_base(base)
            if not with_labels:
                labels = None
            elif label_schema.is_multilabel:
                label_values = np.asarray(parsed.chunk.label_values)
                labels = build_label_indicator(
                    label_values, count_row_labels(parsed), source_name, len(label_schema.classes)
                )
            else:
                labels = get_single_labels(parsed)
            yield InputBatch(columns.align_columns(view_as_csr(parsed), 0), labels)


def _iter_text_batches(pipeline: InputPipeline, source: Source, encoding: str) -> Iterator[InputBatch]:
    with open_for_reading(source) as file:
        try:
            lines = io.TextIOWrapper(file, encoding)
            while texts := [line.rstrip("\n") for line in itertools.islice(lines, TEXTS_PER_BATCH)]:
                yield InputBatch(vectorize_texts(pipeline, texts))
            lines.detach()
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"the file cannot be decoded ({error}).",
                Location(get_source_name(source)),
                hint="Set {parameter} to its encoding.",
                parameter="encoding",
            ) from None


def _iter_table_batches(
    pipeline: InputPipeline,
    label_schema: LabelSchema,
    source: Source,
    file_format: str,
    dialect: Dialect,
    label: str | None,
    text: str | None,
    with_labels: bool,
    executor: Executor,
) -> Iterator[InputBatch]:
    preprocessor = pipeline.preprocessor
    label = label or label_schema.column
    input_columns = _get_input_columns(pipeline, text)
    expected_columns = [*input_columns, label] if label else input_columns
    with as_seekable_path(source) as (path, source_name):
        for table in iter_table_batches(path, source_name, file_format, dialect, expected_columns, executor):
            labels = None
            if with_labels:
                label_column = label or infer_label_column(table)
                table, parsed_labels = split_labels(table, label_column, label_schema.classes)
                labels = parsed_labels.values
            if isinstance(preprocessor, TableEncoder):
                features = preprocessor.encode(table, executor)
            elif text:
                texts = Column.from_name(table, text).to_texts()
                features = vectorize_texts(pipeline, texts) if texts else None
            else:
                features = _parse_numeric_columns(table, input_columns, allow_nan=pipeline.allow_nan)
            if table.n_rows:
                yield InputBatch(features, labels, table)


def _get_input_columns(pipeline: InputPipeline, text: str | None) -> list[str]:
    """Return the names of the table columns that the model needs."""
    preprocessor = pipeline.preprocessor
    if isinstance(preprocessor, TableEncoder):
        return [encoding.name for encoding in preprocessor.used_encodings]
    if text:
        return [text]
    if pipeline.feature_names is not None:
        return list(pipeline.feature_names)
    if isinstance(preprocessor, SvmlightColumns | None):
        raise ValueError("The model's features have no names, so it takes svmlight rows and not a table.")
    raise InputError("The model takes texts.", hint="Name their column with {parameter}.", parameter="text")


def _parse_numeric_columns(table: TableView, names: Sequence[str], *, allow_nan: bool) -> Floats:
    """Return the named columns as an array, for a model that was fitted to a numeric data frame."""
    X = np.empty((table.n_rows, len(names)), order="F")
    for index, name in enumerate(names):
        column = Column.from_name(table, name)
        values = parse_numbers(column)
        if not allow_nan and np.isnan(values).any():
            raise column.make_error(int(np.isnan(values).argmax()), "but the model does not support missing values.")
        X[:, index] = values
    return X
