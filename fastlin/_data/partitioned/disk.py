"""Partitions as files in a temporary directory.

A file is memory-mapped only while a task reads it, so memory use does not grow with the size of the data set.
"""

import functools
import itertools
import mmap
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.partitioned.base import PartitionedDataset, merge_results
from fastlin._data.partitioned.partition import Partition, concatenate_partitions
from fastlin._parallel.executor import SERIAL_EXECUTOR, Executor
from fastlin._utils.arrays import Array, Floats
from fastlin._utils.temporary import TemporaryDirectory

PARTITION_BYTES = 2**25  # larger partitions have less overhead, but each thread maps one at a time
SHUFFLE_CHUNKS_PER_PARTITION = 32  # more chunks shuffle better, but make the reads less sequential
MAX_TASK_THREADS = 8  # bounds the number of partitions that are mapped at once
MAX_PREFETCH_THREADS = 2  # for `iter_partitions`, whose consumer is sequential
ARRAY_ALIGNMENT_BYTES = 64

# Indices into `CachedPartition.arrays`.
INDICES_ARRAY_INDEX = 1
CODES_ARRAY_INDEX = 3


class ArrayLayout(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int  # in bytes from the start of the file


class SpilledArrays(NamedTuple):
    """A sequence of arrays, any of which may be None, in one file."""

    path: str
    layouts: list[ArrayLayout | None]

    def load(self, *, prefault: bool = True) -> list[Any]:
        """Return read-only, memory-mapped arrays. `prefault` maps all pages at once, for callers that read them all."""
        with open(self.path, "rb") as file:
            if prefault and hasattr(mmap, "MAP_POPULATE"):
                buffer = mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ)
            else:
                buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return [
            None if layout is None else np.ndarray(layout.shape, layout.dtype, buffer, layout.offset)
            for layout in self.layouts
        ]

    def update_array(self, array_index: int, transform: Callable[[Array], Array]) -> None:
        """Overwrite one array with `transform(array)`, which must have the same dtype and shape."""
        layout = self.layouts[array_index]
        assert layout is not None
        updated = transform(self.load(prefault=False)[array_index])
        assert updated.dtype == layout.dtype and updated.shape == layout.shape
        with open(self.path, "r+b") as file:
            file.seek(layout.offset)
            file.write(updated.data)

    def read_ahead(self) -> None:
        """Ask the operating system to load the file into the page cache in the background."""
        if hasattr(os, "posix_fadvise"):
            with open(self.path, "rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)

    def remove(self) -> None:
        with suppress(OSError):
            os.remove(self.path)


class SpillDirectory(TemporaryDirectory):
    """A temporary directory of numbered files of arrays."""

    def __init__(self, parent_directory: Any) -> None:
        if parent_directory is not None:
            os.makedirs(parent_directory, exist_ok=True)
        super().__init__(parent_directory)
        self._file_numbers = itertools.count()

    def write(self, arrays: Sequence[Array | None]) -> SpilledArrays:
        """Write the arrays to a new file."""
        path = os.path.join(self.path, str(next(self._file_numbers)))
        layouts: list[ArrayLayout | None] = []
        try:
            with open(path, "wb") as file:
                for array in arrays:
                    if array is None:
                        layouts.append(None)
                    else:
                        layouts.append(ArrayLayout(array.dtype, array.shape, file.tell()))
                        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
                    # The padding is never empty, because an empty file cannot be mapped.
                    file.write(bytes(ARRAY_ALIGNMENT_BYTES - file.tell() % ARRAY_ALIGNMENT_BYTES))
        except OSError as error:
            hint = "The partition cache could not be written. Free some space, or pass another cache_dir"
            raise type(error)(error.errno, f"{error.strerror}. {hint}", os.path.dirname(self.path)) from None
        return SpilledArrays(path, layouts)

    def write_partition(self, partition: Partition) -> "CachedPartition":
        """Write a partition to a new file."""
        arrays = self.write(
            [partition.values, partition.indices, partition.indptr, partition.codes, partition.sample_weight]
        )
        return CachedPartition(
            arrays, partition.n_features, partition.classes, len(partition.codes), partition.location
        )


class CachedPartition(NamedTuple):
    """A `Partition` whose arrays are in a file."""

    arrays: SpilledArrays  # values, indices, indptr, codes and sample_weight
    n_features: int
    classes: Array
    n_samples: int
    location: str

    def update_indices(self, transform: Callable[[Array], Array]) -> None:
        """Overwrite the column indices of a sparse partition with `transform(indices)`."""
        self.arrays.update_array(INDICES_ARRAY_INDEX, transform)

    def update_codes(self, transform: Callable[[Array], Array]) -> None:
        """Overwrite the class codes with `transform(codes)`."""
        self.arrays.update_array(CODES_ARRAY_INDEX, transform)


class _PersistedResults:
    """One file for each partition. The files are removed when this object is garbage-collected."""

    def __init__(self, files: list[SpilledArrays]) -> None:
        self.files = files
        weakref.finalize(self, _remove_files, files, os.getpid())


def _remove_files(files: list[SpilledArrays], creator_pid: int) -> None:
    if os.getpid() == creator_pid:  # a forked child must not remove its parent's files
        for file in files:
            file.remove()


class DiskDataset(PartitionedDataset):
    """Partitions in a `SpillDirectory`, processed by threads.

    `check_source` is called after each round, and raises if the source files have changed. The caller sets `executor`
    before each fit, and may set `sample_weight`, which multiplies the weights from the files.
    """

    executor: Executor

    def __init__(
        self, directory: SpillDirectory, partitions: list[CachedPartition], check_source: Callable[[], None]
    ) -> None:
        self.directory = directory
        self.partitions = partitions
        self.n_partitions = len(partitions)
        self.row_offsets = np.cumsum([0] + [partition.n_samples for partition in partitions])
        self.sample_weight: Floats | None = None
        self.check_source = check_source

    @property
    def n_threads(self) -> int:
        return self.executor.n_threads

    def load_partition(self, index: int, *, prefault: bool = True) -> Partition:
        """Return one partition, with memory-mapped arrays."""
        cached = self.partitions[index]
        values, indices, indptr, codes, sample_weight = cached.arrays.load(prefault=prefault)
        if self.sample_weight is not None:
            file_weight = 1 if sample_weight is None else sample_weight
            sample_weight = self.sample_weight[self.row_offsets[index] : self.row_offsets[index + 1]] * file_weight
        return Partition(
            cached.n_features, values, indices, indptr, cached.classes, codes, sample_weight, cached.location
        )

    def map_reduce(self, task: Any, persisted: Any = None, *, stride: int = 1) -> Any:
        return functools.reduce(merge_results, self._run_round(task, persisted, stride), None)

    def map_persist(self, task: Any, persisted: Any = None) -> Any:
        def run_and_write(*args: Any) -> SpilledArrays:
            return self.directory.write([task(*args)])

        return _PersistedResults(list(self._run_round(run_and_write, persisted)))

    def iter_partitions(self, seed: int | None) -> Iterator[Partition]:
        self.n_rounds += 1
        executor = self.executor.limit_threads(MAX_PREFETCH_THREADS)
        if seed is None:
            yield from executor.prefetch_map(self.load_partition, range(self.n_partitions))
        else:
            chunk_ids = np.random.default_rng(seed).permutation(self.n_partitions * SHUFFLE_CHUNKS_PER_PARTITION)
            chunk_id_groups = chunk_ids.reshape(-1, SHUFFLE_CHUNKS_PER_PARTITION)
            for partition in executor.prefetch_map(self._gather_chunks, chunk_id_groups):
                if partition is not None:
                    yield partition
        self.check_source()

    def _run_round(
        self, task: Callable[..., Any], persisted: _PersistedResults | None, stride: int = 1
    ) -> Iterator[Any]:
        """Yield the result of `task` for every `stride`-th partition, in order."""
        executor = self.executor.limit_threads(MAX_TASK_THREADS)
        read_ahead_distance = executor.n_threads * stride

        def run_task(index: int) -> Any:
            self.partitions[(index + read_ahead_distance) % self.n_partitions].arrays.read_ahead()
            partition = self.load_partition(index)
            if persisted is None:
                return task(partition)
            return task(partition, *persisted.files[index].load())

        self.n_rounds += 1
        if self.n_partitions == 1:
            executor = SERIAL_EXECUTOR
        yield from executor.prefetch_map(run_task, range(0, self.n_partitions, stride))
        self.check_source()

    def _gather_chunks(self, chunk_ids: Array) -> Partition | None:
        """Concatenate these chunks, or return None if all are empty. Chunks are numbered across all partitions."""
        chunks = []
        for chunk_id in np.sort(chunk_ids).tolist():
            partition_index, chunk_index = divmod(chunk_id, SHUFFLE_CHUNKS_PER_PARTITION)
            n_samples = self.partitions[partition_index].n_samples
            start = n_samples * chunk_index // SHUFFLE_CHUNKS_PER_PARTITION
            stop = n_samples * (chunk_index + 1) // SHUFFLE_CHUNKS_PER_PARTITION
            if start < stop:
                chunks.append(self.load_partition(partition_index, prefault=False).take_rows(slice(start, stop)))
        return concatenate_partitions(chunks) if chunks else None
