"""Fitting a scan's encoder one batch at a time, with the same result as from reading the tables into memory.

The categories, the fill values and the classes are known only after the last batch. So each batch is first spilled to
disk column by column, and is encoded as a partition afterwards.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.partitioned.disk import SpillDirectory, SpilledArrays
from fastlin._data.partitioned.partition import Partition, validate_partition
from fastlin._parallel.executor import Executor
from fastlin._utils.arrays import Array, Codes
from fastlin._utils.base_estimator import clone
from fastlin.exceptions import warn
from fastlin.io.scan_options import ReaderOptions
from fastlin.io.table_files import infer_format, infer_label_column, iter_table_batches, split_weights
from fastlin.tables.column import Column
from fastlin.tables.column_encoding import ColumnLearner, read_columns
from fastlin.tables.labels import LabelLearner
from fastlin.tables.table_view import TableView, normalize_name
from fastlin.tables.type_inference import ColumnTypeSampler, IgnoreReason


class _LabelledBatch(NamedTuple):
    """The labelled rows of a batch. `table` lacks the label and weight columns."""

    table: TableView
    provisional_codes: Codes
    sample_weight: Array | None


class _SpilledBatch(NamedTuple):
    arrays: SpilledArrays  # the provisional label codes, the sample weights, and then the arrays of each column
    array_counts: list[int]  # for each column
    source: str
    first_row: int  # among the labelled rows of its file
    n_rows: int


class TableScanner:
    """Reads tables into spilled batches with `read_files`, and encodes them with `finish`.

    The files are read more than once only if a label such as NA is ambiguous, or if later rows change the inferred type
    of a column.
    """

    def __init__(self, paths: list[str], options: ReaderOptions, directory: SpillDirectory, executor: Executor) -> None:
        assert options.encoder is not None
        self.batches: list[_SpilledBatch] = []
        self._paths = paths
        self._options = options
        self._directory = directory
        self._executor = executor
        self._encoder = clone(options.encoder)
        self._label_column = options.label
        self._column_learners: list[ColumnLearner] = []
        self._label_learner = LabelLearner(lambda: map(self._get_label_column, self._iter_tables()))
        self._samplers: dict[int, ColumnTypeSampler] = {}  # by column index
        self._n_unlabelled = 0

    def read_files(self) -> None:
        """Read all rows into `batches`."""
        if not self._read_with_initial_types():
            while self.batches:
                self.batches.pop().arrays.remove()
            self._read_with_sampled_types()
        self._options.on_unlabelled_rows(self._n_unlabelled)

    def finish(self) -> tuple[Iterator[Partition], dict[str, Any]]:
        """Return the encoded partitions, and the fitted attributes that record how the files were read."""
        self._encoder.set_encodings(self._column_learners, self._options.source_name or self._paths[0])
        classes, final_codes, label_strings = self._label_learner.finish()
        partitions = (self._encode_batch(batch, classes, final_codes) for batch in self.batches)
        model_attributes = {
            "preprocessor_": self._encoder,
            "label_spellings_": label_strings,
            "label_column_": self._label_column,
        }
        return partitions, model_attributes

    def _read_with_initial_types(self) -> bool:
        """Read the files with the column types of the first batch, and return whether all rows confirm those types."""
        seen_sources = set()
        n_rows = 0
        next_check_row = 0
        has_wrong_type = False
        for batch in self._iter_labelled_batches():
            table = batch.table
            if not self._column_learners:
                self._column_learners = self._encoder.create_learners(table)
            if not has_wrong_type:
                self._spill_batch(batch)
            if table.source not in seen_sources:
                seen_sources.add(table.source)
                self._warn_about_extra_columns(table)
            self._sample_columns(table)
            n_rows += table.n_rows
            self._options.on_rows_read(table.n_rows)
            # Check whenever the row count doubles, before identifiers mistaken for categories fill the memory.
            if len(self.batches) > 1 and n_rows > next_check_row:
                next_check_row = 2 * n_rows
                has_wrong_type = has_wrong_type or self._has_wrong_type()
        return len(self.batches) < 2 or not (has_wrong_type or self._has_wrong_type())

    def _read_with_sampled_types(self) -> None:
        for batch in self._iter_labelled_batches():
            if not self.batches:
                self._column_learners = self._encoder.create_learners(batch.table)
                for index, sampler in self._samplers.items():
                    self._column_learners[index].set_type(sampler.infer_type())
            self._spill_batch(batch)

    def _sample_columns(self, table: TableView) -> None:
        """Sample the columns whose inferred type depends on how often their values repeat."""
        for learner in self._column_learners:
            if not learner.is_type_inferred:
                continue
            is_identifier = learner.ignore_reason is IgnoreReason.IDENTIFIERS
            if learner.column_type in ("categories", "text") or (
                is_identifier and table.find_column_index(learner.name) is not None
            ):
                self._samplers.setdefault(learner.index, ColumnTypeSampler()).update(learner.get_column(table))

    def _has_wrong_type(self) -> bool:
        return any(
            sampler.infer_type().column_type != self._column_learners[index].column_type
            for index, sampler in self._samplers.items()
        )

    def _iter_tables(self) -> Iterator[TableView]:
        options = self._options
        expected_columns = [options.label] if options.label else []
        for path in self._paths:
            file_format = options.file_format or infer_format(path) or "csv"
            source_name = options.source_name or path
            yield from iter_table_batches(
                path, source_name, file_format, options.dialect, expected_columns, self._executor
            )

    def _get_label_column(self, table: TableView) -> Column:
        return Column.from_name(table, self._label_column or infer_label_column(table))

    def _iter_labelled_batches(self) -> Iterator[_LabelledBatch]:
        self._n_unlabelled = 0
        for table in self._iter_tables():
            label_column = self._get_label_column(table)
            if not self.batches:
                self._label_column = label_column.name
            provisional_codes, is_labelled = self._label_learner.read(label_column)
            labelled_table = table.drop_column(label_column.name).filter_rows(is_labelled)
            labelled_table, sample_weight = split_weights(labelled_table, self._options.weight)
            self._n_unlabelled += table.n_rows - labelled_table.n_rows
            if labelled_table.n_rows:
                yield _LabelledBatch(labelled_table, provisional_codes, sample_weight)

    def _warn_about_extra_columns(self, table: TableView) -> None:
        known_names = {normalize_name(learner.name) for learner in self._column_learners}
        extra_names = [name for name in table.names if normalize_name(name) not in known_names]
        if extra_names:
            message = f"The columns {extra_names!r:.200} of {table.source} are ignored: the first file lacks them."
            warn(UserWarning, message)

    def _spill_batch(self, batch: _LabelledBatch) -> None:
        table = batch.table
        column_arrays = read_columns(self._column_learners, table, self._executor)
        arrays = self._directory.write(
            [batch.provisional_codes, batch.sample_weight, *itertools.chain.from_iterable(column_arrays)]
        )
        first_row = 0
        if self.batches and self.batches[-1].source == table.source:
            first_row = self.batches[-1].first_row + self.batches[-1].n_rows
        self.batches.append(_SpilledBatch(arrays, list(map(len, column_arrays)), table.source, first_row, table.n_rows))

    def _encode_batch(self, batch: _SpilledBatch, classes: Array, final_codes: Codes) -> Partition:
        provisional_codes, sample_weight, *arrays = batch.arrays.load()
        boundaries = itertools.accumulate(batch.array_counts, initial=0)
        column_arrays = [arrays[start:stop] for start, stop in itertools.pairwise(boundaries)]
        X = self._encoder.build_features(self._column_learners, column_arrays, batch.n_rows, self._executor)
        description = f"the labelled rows of {batch.source}"
        if batch.first_row:
            description += f" after the first {batch.first_row:,}"
        partition = validate_partition(X, np.zeros_like(provisional_codes), sample_weight, description)
        assert partition is not None
        batch.arrays.remove()
        return partition._replace(classes=classes, codes=final_codes[provisional_codes])
