"""Reading of DATA for `fastlin train`: into memory if it fits, and otherwise as an out-of-core scan."""

import argparse
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastlin._estimators.base import BaseLinearClassifier, get_in_memory_options
from fastlin._parallel.executor import Executor
from fastlin._utils.arrays import Floats
from fastlin._utils.imports import import_optional
from fastlin._utils.memory import get_memory_limit
from fastlin.cli.inputs import build_dialect, get_data_format
from fastlin.cli.paths import resolve_input
from fastlin.cli.progress import count_rows
from fastlin.exceptions import escape_control_characters
from fastlin.io.parquet import count_parquet_cells
from fastlin.io.streams import as_seekable_path, get_compression_module
from fastlin.io.svmlight.chunks import ParsedChunk
from fastlin.io.svmlight.conversion import record_label_strings
from fastlin.io.svmlight.reader import read_contents
from fastlin.io.table_files import infer_label_column, read_table_view, split_labels, split_weights
from fastlin.tables import TableEncoder
from fastlin.tables.column import Column
from fastlin.tables.parsing import parse_numbers
from fastlin.tables.table_view import TableView
from fastlin.text import CountVectorizer, HashingVectorizer, TfidfVectorizer

COLUMN_TYPE_OPTIONS = ("numeric", "categorical", "text", "ignore")
MAX_FEATURES_WITH_MISSING_VALUES = 300  # with more, a discriminant is too slow on NaN, so the values are imputed
MAX_UNSCALED_RANGE_RATIO = 10  # if the column ranges differ by more, the widest columns dominate a kernel
MAX_EXACT_INTEGER = 2**53  # in float64
N_HASHED_FEATURES = 2**18
DASK_CONNECT_TIMEOUT_SECONDS = 10

# Upper estimates of the peak memory of an in-memory fit
MEMORY_PER_FILE_BYTE = {"svmlight": 4, "csv": 12, "tsv": 12, "parquet": 40}
MEMORY_PER_PARQUET_CELL = 24
BASELINE_MEMORY_BYTES = 250e6  # the interpreter and the libraries
ASSUMED_COMPRESSION_RATIO = 8


class TrainingData(NamedTuple):
    """The arguments of `fit`, and a description of the file that they were read from."""

    X: Any
    y: Any  # None for a scan, which contains its labels
    sample_weight: Floats | None
    labels: Any  # an array in which every class occurs
    shape: tuple[int, ...]  # (n_samples, n_features)
    model_attributes: dict[str, Any]  # `preprocessor_` and the other attributes that record how the file was read
    report_lines: list[str]


@contextmanager
def open_training_data(
    options: argparse.Namespace, model: BaseLinearClassifier, executor: Executor
) -> Iterator[TrainingData]:
    """Read and encode DATA in the way that suits the unfitted `model`. A disk cache is removed on exit."""
    file_format = get_data_format(options)
    if file_format == "svmlight":
        _check_no_table_options(options)
    if options.scheduler or _exceeds_memory_limit(options, file_format):
        with ExitStack() as exit_stack:
            yield _scan_file(options, model, executor, exit_stack)
    elif file_format == "svmlight":
        yield _read_svmlight(options, model, executor)
    else:
        yield _read_table(options, model, executor)


def _check_no_table_options(options: argparse.Namespace) -> None:
    for name in ("label", "weight", *COLUMN_TYPE_OPTIONS):
        if getattr(options, name):
            raise ValueError(f"--{name} requires a table, but {options.data} is read as svmlight. Pass --format csv.")


def _exceeds_memory_limit(options: argparse.Namespace, file_format: str) -> bool:
    if not os.path.isfile(options.data):  # the size of a pipe is unknown
        return options.memory is not None
    required_bytes = os.path.getsize(options.data) * MEMORY_PER_FILE_BYTE[file_format]
    if get_compression_module(options.data):
        required_bytes *= ASSUMED_COMPRESSION_RATIO
    if file_format == "parquet":  # its compression ratio can reach 1000, so the file size is not enough
        required_bytes = max(required_bytes, MEMORY_PER_PARQUET_CELL * count_parquet_cells(options.data))
    memory_limit = get_memory_limit() if options.memory is None else options.memory
    return bool(required_bytes + BASELINE_MEMORY_BYTES > memory_limit)


def _format_report(model_attributes: dict[str, Any], n_unlabelled_rows: int = 0) -> list[str]:
    """Return the lines that describe how the file was interpreted."""
    preprocessor = model_attributes["preprocessor_"]
    if not isinstance(preprocessor, TableEncoder):
        last_index = preprocessor.base + preprocessor.n_features - 1
        return [f"Read an svmlight file with the feature indices {preprocessor.base} to {last_index}."]
    lines = [
        str(preprocessor.columns_),
        escape_control_characters(f"The label column is {model_attributes['label_column_']!r}."),
    ]
    if n_unlabelled_rows:
        lines.append(f"Skipped {n_unlabelled_rows:,} rows that have no label.")
    return lines


def _read_svmlight(options: argparse.Namespace, model: BaseLinearClassifier, executor: Executor) -> TrainingData:
    label_strings: dict[Any, str] = {}
    with count_rows("reading", options.quiet) as add_progress:

        def inspect_chunk(parsed: ParsedChunk) -> None:
            add_progress(parsed.chunk.n_rows)
            if not model.capabilities.allow_nan:
                parsed.check_no_nan()
            record_label_strings(parsed, label_strings)

        source = resolve_input(options.data)
        X, y, columns = read_contents(source, options.index_base, None, executor, on_chunk=inspect_chunk)
    is_multilabel = np.ndim(y) != 1
    if not is_multilabel:
        if np.isnan(y[0]):
            raise ValueError(f"{options.data} has no labels.")
        if np.abs(y).max() < MAX_EXACT_INTEGER:
            y = y.astype(np.int64)
    model_attributes = {"preprocessor_": columns, "label_spellings_": {} if is_multilabel else label_strings}
    return TrainingData(X, y, None, y, X.shape, model_attributes, _format_report(model_attributes))


def _build_encoder(options: argparse.Namespace, vectorizer: Any, *, keep_missing: bool) -> TableEncoder:
    vectorizer.set_params(
        analyzer=options.analyzer,
        ngram_range=options.ngrams,
        stop_words=options.stop_words,
        dtype=np.float64,
        n_jobs=options.jobs,
    )
    column_types = {name: getattr(options, name) for name in COLUMN_TYPE_OPTIONS}
    return TableEncoder(**column_types, vectorizer=vectorizer, keep_gaps=keep_missing, scale=bool(options.scale))


def _read_table(options: argparse.Namespace, model: BaseLinearClassifier, executor: Executor) -> TrainingData:
    required_columns = [options.label] if options.label else []
    with as_seekable_path(resolve_input(options.data)) as (path, source_name):
        table = read_table_view(
            path, source_name, get_data_format(options), build_dialect(options), required_columns, executor
        )
        label_index = table.get_column_index(options.label or infer_label_column(table))
        label_column = table.names[label_index].strip()
        features, labels = split_labels(table, label_column)
        features, sample_weight = split_weights(features, options.weight)
        encoder, X = _fit_encoder(options, model, features, executor)
    model_attributes = {
        "preprocessor_": encoder,
        "label_spellings_": labels.label_strings,
        "label_column_": label_column,
    }
    report_lines = _format_report(model_attributes, n_unlabelled_rows=table.n_rows - features.n_rows)
    return TrainingData(X, labels.values, sample_weight, labels.values, X.shape, model_attributes, report_lines)


def _fit_encoder(
    options: argparse.Namespace, model: BaseLinearClassifier, features: TableView, executor: Executor
) -> tuple[TableEncoder, Any]:
    """Return an encoder that is fitted to `features` with the settings that suit `model`, and the encoded matrix."""
    capabilities = model.capabilities
    vectorizer = CountVectorizer() if capabilities.expects_counts else TfidfVectorizer(sublinear_tf=True)
    encoder = _build_encoder(options, vectorizer.set_params(min_df=options.min_df), keep_missing=capabilities.allow_nan)
    X = encoder.fit_encode(features, executor)
    is_discriminant = capabilities.allow_nan and not capabilities.expects_counts
    if is_discriminant and X.shape[1] > MAX_FEATURES_WITH_MISSING_VALUES:
        X = encoder.set_params(keep_gaps=False).fit_encode(features, executor)
    if options.scale is None and capabilities.uses_kernel and _has_uneven_ranges(encoder, features):
        X = encoder.set_params(scale=True).fit_encode(features, executor)
    if capabilities.requires_non_negative:
        _check_non_negative(X, encoder)
    return encoder, X


def _has_uneven_ranges(encoder: TableEncoder, table: TableView) -> bool:
    """Return whether the non-zero column ranges differ by more than `MAX_UNSCALED_RANGE_RATIO`."""
    ranges: list[float] = []
    for encoding in encoder.used_encodings:
        if encoding.kind == "numbers":
            values = parse_numbers(Column.from_name(table, encoding.name))
            ranges.append(np.nanmax(values) - np.nanmin(values))
        else:
            ranges.append(1.0)
    min_range = min((column_range for column_range in ranges if column_range), default=0)
    return bool(max(ranges) > MAX_UNSCALED_RANGE_RATIO * min_range)


def _check_non_negative(X: Any, encoder: TableEncoder) -> None:
    negative_features = np.flatnonzero((X < 0).any(axis=0)) if isinstance(X, np.ndarray) else X.indices[X.data < 0]
    if len(negative_features):
        (name,) = encoder.get_feature_names_at(negative_features[:1].astype(np.int64))
        raise ValueError(f"Column {name!r} has negative values, but naive Bayes requires counts. Try --model lda.")


def _check_out_of_core_options(options: argparse.Namespace, model: BaseLinearClassifier) -> None:
    from fastlin._estimators.out_of_core_fitting import check_out_of_core_support

    class_name = type(model).__name__
    check_out_of_core_support({"--cv": options.cv, "--min-df": options.min_df > 1})
    if options.scheduler and model.capabilities.is_sequential:
        raise ValueError(f"{class_name} is trained sequentially, so it does not support --scheduler. Use --memory.")
    check_out_of_core_support(get_in_memory_options(model))


def _scan_file(
    options: argparse.Namespace, model: BaseLinearClassifier, executor: Executor, exit_stack: ExitStack
) -> TrainingData:
    """Parse DATA into a disk cache. The cache and the Dask client stay open until `exit_stack` is closed."""
    from fastlin.io.scan_options import ReaderOptions
    from fastlin.io.scanning import Scan

    _check_out_of_core_options(options, model)
    client = None
    if options.scheduler:
        distributed = import_optional("distributed", "dask")
        client = exit_stack.enter_context(distributed.Client(options.scheduler, timeout=DASK_CONNECT_TIMEOUT_SECONDS))
    path, source_name = exit_stack.enter_context(as_seekable_path(resolve_input(options.data)))
    file_format = get_data_format(options)
    encoder = None
    if file_format != "svmlight":
        norm = None if model.capabilities.expects_counts else "l2"
        vectorizer = HashingVectorizer(n_features=N_HASHED_FEATURES, alternate_sign=False, norm=norm)
        encoder = _build_encoder(options, vectorizer, keep_missing=False)

    unlabelled_row_counts: list[int] = []
    with count_rows("reading", options.quiet) as add_progress:
        reader_options = ReaderOptions(
            file_format,
            build_dialect(options),
            options.label,
            options.weight,
            encoder,
            options.index_base,
            add_progress,
            unlabelled_row_counts.append,
            source_name,
        )
        scan = exit_stack.enter_context(Scan([os.fspath(path)], reader_options, options.cache_dir))
        with scan.open_dataset(None, executor) as dataset:
            statistics = dataset.statistics
            model_attributes = dataset.model_attributes
    scan.client = client

    storage = f"the workers of {options.scheduler}" if client else "a cache on disk"
    report_lines = _format_report(model_attributes, sum(unlabelled_row_counts))
    report_lines.append(escape_control_characters(f"Fitting from {storage}, in {dataset.n_partitions:,} partitions."))
    shape = (statistics.n_samples, len(statistics.typical_row))
    return TrainingData(scan, None, None, statistics.classes, shape, model_attributes, report_lines)
