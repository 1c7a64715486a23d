"""`scan`: files as an out-of-core data set. They are parsed once, into a cache of partitions on disk."""

import copy
import errno
import functools
import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from fastlin._data.partitioned.base import PartitionedDataset
from fastlin._data.partitioned.dask_workers import wait_for_workers
from fastlin._data.partitioned.disk import DiskDataset, SpillDirectory
from fastlin._data.sample_weights import validate_sample_weight
from fastlin._data.sources import FileSource
from fastlin._parallel.executor import Executor
from fastlin._prediction.input_pipeline import InputPipeline, LabelSchema
from fastlin._utils import validation
from fastlin.exceptions import InputError
from fastlin.io.atomic import Path
from fastlin.io.csv.layout import Dialect
from fastlin.io.model_input import iter_model_batches
from fastlin.io.scan_cache import cache_partitions
from fastlin.io.scan_options import ReaderOptions
from fastlin.io.svmlight.conversion import resolve_index_base
from fastlin.io.table_files import TABLE_FORMATS, infer_format, split_weights
from fastlin.tables.encoder import TableEncoder
from fastlin.text.hashing import HashingVectorizer

DEFAULT_HASHED_FEATURES = 2**18  # per text column; trades hash collisions against the size of the model


class _FileSignature(NamedTuple):
    """The metadata that changes when a file is modified or replaced."""

    inode: int
    size: int
    mtime_ns: int


class Scan(FileSource):
    """The files that `scan` found, and their cache. `close`, or the end of a `with` block, removes the cache."""

    def __init__(self, paths: list[str], options: ReaderOptions, cache_dir: Path | None) -> None:
        self.paths = paths
        self.options = options
        self.cache_dir = cache_dir
        self.client: Any = None  # a Dask client, if the partitions are to be processed on its workers
        self._cached_dataset: DiskDataset | None = None
        self._signatures: list[_FileSignature] = []

    def close(self) -> None:
        """Remove the cache. A later fit parses the files again."""
        dataset = self._cached_dataset
        self._cached_dataset = None
        if dataset is not None:
            dataset.directory.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if len(self.paths) == 1:
            return f"<scan of {self.paths[0]!r}>"
        return f"<scan of {self.paths[0]!r} and {len(self.paths) - 1} more>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cached_dataset": None, "client": None}

    @contextmanager
    def open_dataset(self, sample_weight: Any, executor: Executor) -> Iterator[PartitionedDataset]:
        """Yield the data set for one fit. An exception in the block removes the cache."""
        try:
            dataset = copy.copy(self._get_cached_dataset(executor))
            dataset.executor = executor
            dataset.n_rounds = 0
            dataset.model_attributes = copy.deepcopy(dataset.model_attributes)
            if sample_weight is not None:
                dataset.sample_weight = validate_sample_weight(sample_weight, int(dataset.row_offsets[-1]))
                del dataset.statistics
            if self.client is None:
                yield dataset
            else:
                yield _scatter_dataset(self.client, dataset)
                dataset.check_source()
        except BaseException:
            self.close()
            raise

    def iter_batches(
        self, pipeline: InputPipeline, label_schema: LabelSchema, *, with_labels: bool
    ) -> Iterator[tuple[Any, Any, Any]]:
        """Yield `(X, y, sample_weight)` for consecutive rows, encoded for a fitted model, without the cache."""
        options = self.options
        for path in self.paths:
            file_format = options.file_format or infer_format(path) or "svmlight"
            batches = iter_model_batches(
                pipeline,
                label_schema,
                path,
                file_format,
                options.dialect,
                label=options.label,
                base=options.base,
                with_labels=with_labels,
            )
            try:
                for batch in batches:
                    sample_weight = None
                    if with_labels and batch.table is not None:
                        _, sample_weight = split_weights(batch.table, options.weight)
                    yield batch.features, batch.labels, sample_weight
            except InputError as error:
                if error.parameter == "text":  # which `scan` does not have
                    hint = "To read them from a table, fit the model with a TableEncoder and its {parameter}."
                    error.set_hint(hint, parameter="text")
                raise

    def _get_cached_dataset(self, executor: Executor) -> DiskDataset:
        """Return the cached data set, after parsing the files if there is none or they have changed."""
        signatures = [_read_signature(path) for path in self.paths]
        if self._cached_dataset is None or signatures != self._signatures:
            self.close()
            self._cached_dataset = self._build_cache(signatures, executor)
            self._signatures = signatures
        return self._cached_dataset

    def _build_cache(self, signatures: list[_FileSignature], executor: Executor) -> DiskDataset:
        check_unchanged = functools.partial(_check_files_unchanged, self.paths, signatures)
        directory = SpillDirectory(self.cache_dir)
        try:
            partitions, model_attributes = cache_partitions(self.paths, self.options, directory, executor)
            dataset = DiskDataset(directory, partitions, check_unchanged)
            dataset.executor = executor
            dataset.model_attributes = model_attributes
            dataset.statistics  # noqa: B018 (a cached property, computed here so that every fit shares it)
        except BaseException as error:
            directory.close()
            if isinstance(error, ValueError):
                check_unchanged()  # A file that is still being written may end in an incomplete line.
            raise
        return dataset


def _read_signature(path: str) -> _FileSignature:
    status = os.stat(path)
    return _FileSignature(status.st_ino, status.st_size, status.st_mtime_ns)


def _check_files_unchanged(paths: list[str], signatures: list[_FileSignature]) -> None:
    for path, signature in zip(paths, signatures, strict=True):
        if not os.path.exists(path) or _read_signature(path) != signature:
            raise ValueError(f"{path} changed during the fit. Fit again when the file is no longer being modified.")


def _scatter_dataset(client: Any, dataset: DiskDataset) -> PartitionedDataset:
    """Distribute the partitions over the Dask workers. One that is lost with its worker is resent from the cache."""
    from fastlin._data.partitioned.dask_dataset import DaskDataset

    def send_partition(index: int) -> Any:
        workers = wait_for_workers(client)
        worker = workers[index % len(workers)]
        return client.scatter([dataset.load_partition(index)], [worker], hash=False)[0]

    if not client.nthreads():
        raise ValueError("The Dask cluster has no workers.")
    futures = [send_partition(index) for index in range(dataset.n_partitions)]
    remote_dataset = DaskDataset(client, futures, send_partition)
    remote_dataset.model_attributes = dataset.model_attributes
    remote_dataset.statistics = dataset.statistics
    return remote_dataset


def scan(
    paths: Path | Iterable[Path],
    label: str | None = None,
    cache_dir: Path | None = None,
    *,
    weight: str | None = None,
    encoder: TableEncoder | None = None,
    format: str | None = None,
    zero_based: bool | str = "auto",
    encoding: str = "utf-8-sig",
    delimiter: str | None = None,
    decimal: str | None = None,
    quotes: bool = True,
) -> Scan:
    """Open files that are too large for memory as an out-of-core data set.

    Pass the result to `fit`, `predict` or `score` instead of X and y.

    Parameters
    ----------
    paths : path, glob pattern, or list of these
        Either all svmlight files or all tables. The files that match a pattern are read in the order of their names.
    label : str or None
        The label column of a table. It defaults to the column named label, target, class or y.
    cache_dir : path or None
        The directory in which the first fit caches the parsed files; by default, the system's temporary directory. The
        cache is removed when the scan is closed or a fit fails.
    weight : str or None
        The column of a table that holds the sample weights.
    encoder : TableEncoder or None
        Specifies how a table's columns are encoded. Its vectoriser must be a `HashingVectorizer`, which is the default
        here.
    format, zero_based, encoding, delimiter, decimal, quotes
        As in `read_table` and `read_svmlight`.

    Returns
    -------
    Scan
        A context manager. Its `close` method removes the cache.
    """
    file_paths = _expand_paths(paths)
    file_format = validation.check_choice("format", format, (None, "svmlight", *TABLE_FORMATS))
    has_tables = _are_tables(file_paths, file_format)
    if not has_tables and (label, weight, encoder) != (None, None, None):
        raise InputError(
            f"label, weight and encoder are only for tables, but {file_paths[0]} is read as svmlight.",
            hint="If it is a table, set {parameter}.",
            parameter="format",
        )
    table_encoder = _build_hashing_encoder(encoder) if has_tables else None
    base = resolve_index_base(zero_based)
    dialect = Dialect(encoding, delimiter, validation.check_choice("decimal", decimal, (None, ".", ",")), quotes)
    options = ReaderOptions(file_format, dialect, label, weight, table_encoder, base)
    return Scan([os.path.abspath(path) for path in file_paths], options, cache_dir)


def _expand_paths(paths: Path | Iterable[Path]) -> list[str]:
    """Return the regular files that `paths` names or matches."""
    patterns = [paths] if isinstance(paths, str | os.PathLike) else paths
    file_paths: list[str] = []
    for pattern in map(str, patterns):
        matches = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
        if not matches:
            raise FileNotFoundError(errno.ENOENT, "No such file, and none that matches", pattern)
        file_paths += matches
    for path in file_paths:
        if not os.path.isfile(path):
            raise ValueError(f"{path} is not a regular file. To scan a directory, pass a pattern such as 'data/*.csv'.")
    return file_paths


def _are_tables(paths: list[str], file_format: str | None) -> bool:
    """Return True if all files are tables and False if all are svmlight. Otherwise raise `ValueError`."""
    if not paths:
        raise ValueError("paths must name at least one file.")
    example_paths = {(file_format or infer_format(path)) in TABLE_FORMATS: path for path in paths}
    if len(example_paths) > 1:
        raise ValueError(
            f"paths must be either all svmlight files or all tables. {example_paths[True]} is a table, but"
            f" {example_paths[False]} does not have the extension of one."
        )
    return True in example_paths


def _build_hashing_encoder(encoder: TableEncoder | None) -> TableEncoder:
    """Return an unfitted copy of `encoder` that can be fitted one batch at a time."""
    params = (encoder or TableEncoder()).get_params(deep=False)
    if not params["vectorizer"]:
        params["vectorizer"] = HashingVectorizer(
            n_features=DEFAULT_HASHED_FEATURES, alternate_sign=False, dtype=np.float64
        )
    if not isinstance(params["vectorizer"], HashingVectorizer) or params["keep_gaps"]:
        raise ValueError("The encoder of a scan must have a HashingVectorizer as its vectorizer, and keep_gaps=False.")
    return TableEncoder(**params)
