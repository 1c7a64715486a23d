"""Parsing the files of a scan into partitions on disk, in one pass over their text.

The number of features, the index base and the classes are known only after the last file, so the partitions of svmlight
files are written with provisional indices and label codes, and corrected in place.
"""

from typing import Any

import numpy as np

from fastlin._data.adapters.matrices import MAX_ABS_VALUE
from fastlin._data.csr import CSRArrays
from fastlin._data.partitioned import disk
from fastlin._data.partitioned.disk import CachedPartition, SpillDirectory
from fastlin._data.partitioned.partition import Partition, concatenate_partitions
from fastlin._parallel.executor import Executor
from fastlin._utils.arrays import Floats
from fastlin.exceptions import InputError
from fastlin.io.scan_options import ReaderOptions
from fastlin.io.scan_tables import TableScanner
from fastlin.io.streams import open_for_reading
from fastlin.io.svmlight.chunks import ParsedChunk, iter_parsed_chunks
from fastlin.io.svmlight.columns import SvmlightColumns
from fastlin.io.svmlight.conversion import get_single_labels, record_label_strings, sum_duplicates, view_as_csr


def cache_partitions(
    paths: list[str], options: ReaderOptions, directory: SpillDirectory, executor: Executor
) -> tuple[list[CachedPartition], dict[str, Any]]:
    """Write the files' rows to `directory`.

    Returns the partitions, and the fitted attributes, such as `preprocessor_`, that record how the files were read.
    """
    cache_files = _cache_svmlight if options.encoder is None else _cache_tables
    partitions, model_attributes = cache_files(paths, options, directory, executor)
    if not partitions:
        others = " and the other files" if len(paths) > 1 else ""
        raise InputError(f"There are no rows in {options.source_name or paths[0]}{others}.")
    return partitions, model_attributes


def _cache_tables(
    paths: list[str], options: ReaderOptions, directory: SpillDirectory, executor: Executor
) -> tuple[list[CachedPartition], dict[str, Any]]:
    scanner = TableScanner(paths, options, directory, executor)
    scanner.read_files()
    if not scanner.batches:
        return [], {}
    partitions, model_attributes = scanner.finish()
    writer = _PartitionWriter(directory)
    for partition in partitions:
        writer.append(partition)
    return writer.finish(), model_attributes


def _cache_svmlight(
    paths: list[str], options: ReaderOptions, directory: SpillDirectory, executor: Executor
) -> tuple[list[CachedPartition], dict[str, Any]]:
    writer = _PartitionWriter(directory)
    provisional_base = 1 if options.base is None else options.base
    provisional_codes: dict[float, int] = {}  # in the order in which the labels first occur
    label_strings: dict[Any, str] = {}
    inferred_base = 1
    max_index = 0
    for path in paths:
        with open_for_reading(path) as file:
            for parsed in iter_parsed_chunks(file, options.source_name or path, executor):
                parsed.check_no_nan("A scan does not support missing values.")
                parsed.check_index_base(options.base)
                labels = get_single_labels(parsed)
                record_label_strings(parsed, label_strings)
                writer.append(_build_provisional_partition(parsed, labels, provisional_base, provisional_codes))
                inferred_base = min(inferred_base, parsed.chunk.min_index)
                max_index = max(max_index, parsed.chunk.max_index)
                options.on_rows_read(parsed.chunk.n_rows)

    base = inferred_base if options.base is None else options.base
    columns = SvmlightColumns(base, max(max_index + 1 - base, 1), is_base_inferred=options.base is None)
    classes, final_codes = np.unique(list(provisional_codes), return_inverse=True)
    partitions = []
    for partition in writer.finish():
        partition.update_codes(final_codes.astype(np.int32).take)
        if base != provisional_base:
            partition.update_indices(lambda indices: indices + 1)
        partitions.append(partition._replace(n_features=columns.n_features, classes=classes))
    return partitions, {"preprocessor_": columns, "label_spellings_": label_strings}


def _build_provisional_partition(
    parsed: ParsedChunk, labels: Floats, base: int, provisional_codes: dict[float, int]
) -> Partition:
    """Return the chunk as a partition without `n_features`. New labels are added to `provisional_codes`."""
    chunk_classes, class_indices = np.unique(labels, return_inverse=True)
    class_codes = [provisional_codes.setdefault(label, len(provisional_codes)) for label in chunk_classes.tolist()]
    rows = view_as_csr(parsed)
    if not parsed.chunk.is_sorted:
        rows = sum_duplicates(rows)
    _check_magnitudes(rows, parsed)
    return Partition(
        n_features=0,
        values=rows.data,
        indices=rows.indices - base,
        indptr=rows.indptr.astype(np.int64),
        classes=chunk_classes,
        codes=np.array(class_codes, np.int32)[class_indices],
        sample_weight=None,
        location=f"the rows starting at {parsed.locate_row(0).format_source()}",
    )


def _check_magnitudes(rows: CSRArrays, parsed: ParsedChunk) -> None:
    if len(rows.data) and not -MAX_ABS_VALUE <= rows.data.min() <= rows.data.max() <= MAX_ABS_VALUE:
        row = int(np.searchsorted(rows.indptr, np.abs(rows.data).argmax(), "right")) - 1
        raise InputError(f"the magnitude of a value exceeds the limit of {MAX_ABS_VALUE:g}.", parsed.locate_row(row))


class _PartitionWriter:
    """Concatenates small partitions until they reach `disk.PARTITION_BYTES`, and writes each result to a file."""

    def __init__(self, directory: SpillDirectory) -> None:
        self._directory = directory
        self._pending: list[Partition] = []
        self._pending_bytes = 0
        self._written: list[CachedPartition] = []

    def append(self, partition: Partition) -> None:
        partition = partition.compress_values()
        self._pending.append(partition)
        self._pending_bytes += partition.nbytes
        if self._pending_bytes >= disk.PARTITION_BYTES:
            self._flush()

    def finish(self) -> list[CachedPartition]:
        """Write the pending rows, and return all partitions."""
        if self._pending:
            self._flush()
        return self._written

    def _flush(self) -> None:
        merged = concatenate_partitions(self._pending)
        self._pending = []
        self._pending_bytes = 0
        self._written.append(self._directory.write_partition(merged))
