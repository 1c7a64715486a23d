"""Partitions as futures on the workers of the user's `distributed` client. Results are merged by a tree reduction.

The functions that run on workers have the prefix `fastlin_`, because Dask shows their names in its dashboard.
"""

import copy
import functools
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastlin._data.adapters.frames import get_column_names
from fastlin._data.partitioned.base import PartitionedDataset, merge_results
from fastlin._data.partitioned.dask_collections import align_partitions, format_partition_name
from fastlin._data.partitioned.dask_workers import POLL_INTERVAL_SECONDS, poll_future, wait_for_workers
from fastlin._data.partitioned.partition import Partition, validate_partition
from fastlin._parallel.blas import single_threaded_blas
from fastlin._utils.arrays import Array
from fastlin._utils.imports import import_optional
from fastlin.exceptions import InputError

REDUCTION_FAN_IN = 8  # a larger fan-in needs fewer levels, but sends more results to one worker
MAX_INLINE_TASK_BYTES = 2**16  # a larger pickled task is sent once, instead of with each partition's call


def get_current_client() -> Any:
    """Return the default `distributed.Client`, or raise `ValueError` if there is none."""
    try:
        return import_optional("distributed", "dask").get_client()
    except ValueError:
        raise ValueError("A fit on Dask needs a client. Start one first, with distributed.Client().") from None


class DaskDataset(PartitionedDataset):
    """Partitions that stay on Dask workers. A round is repeated if a worker is lost during it.

    Parameters
    ----------
    client : distributed.Client
    partitions : list of Future
        The result of each is a `Partition`, or None if it has no rows.
    restore_partition : callable, optional
        Returns a new future for the index of a lost partition that has no task graph from which Dask can recompute it.
    """

    round_latency_ns = 2e7

    def __init__(
        self, client: Any, partitions: list[Any], restore_partition: Callable[[int], Any] | None = None
    ) -> None:
        self.client = client
        self.partitions = partitions
        self.n_partitions = len(partitions)
        self._restore_partition = restore_partition
        self.worker_addresses = self._wait_for_partitions()
        self._n_threads = max(sum(client.nthreads().values()), 1)

    @property
    def n_threads(self) -> int:
        return self._n_threads

    def map_reduce(self, task: Any, persisted: Any = None, *, stride: int = 1) -> Any:
        self.n_rounds += 1
        pickled_task = pickle.dumps(task)  # otherwise Dask would traverse it in search of futures
        # A small task has small results. The client merges the last level of those itself, which saves a round trip.
        max_gathered = REDUCTION_FAN_IN if len(pickled_task) <= MAX_INLINE_TASK_BYTES else 1
        while True:
            try:
                futures = self._submit(pickled_task, persisted, range(0, self.n_partitions, stride), pinned=True)
                while len(futures) > max_gathered:
                    futures = self._merge_groups(futures)
                if self._wait_unless_worker_lost(futures):
                    result = fastlin_merge(self.client.gather(futures))
                    return copy.deepcopy(result)  # received arrays may be unaligned
            except Exception:
                time.sleep(POLL_INTERVAL_SECONDS)  # gives the scheduler time to detect a lost worker
                if self._are_workers_alive():
                    raise
            self.worker_addresses = self._wait_for_partitions()

    def map_persist(self, task: Any, persisted: Any = None) -> Any:
        return self._submit(pickle.dumps(task), persisted, range(self.n_partitions), pinned=False)

    def _wait_for_partitions(self) -> list[str]:
        """Wait until every partition is computed, or recomputed after a loss, and return the worker that has each."""
        wait = import_optional("distributed", "dask").wait
        cancelled_error = import_optional("distributed.client", "dask").CancelledError
        while True:
            self._restore_lost_partitions()
            try:
                wait(self.partitions, POLL_INTERVAL_SECONDS)
            except (TimeoutError, cancelled_error):
                wait_for_workers(self.client)
                continue
            workers_by_key = self.client.who_has(self.partitions)
            if all(workers_by_key.get(future.key) for future in self.partitions):
                return [min(workers_by_key[future.key]) for future in self.partitions]

    def _restore_lost_partitions(self) -> None:
        for index, future in enumerate(self.partitions):
            if future.status == "error":
                future.result()  # raises the task's exception
            if future.status in ("lost", "cancelled") and self._restore_partition is not None:
                self.partitions[index] = self._restore_partition(index)
            elif future.status == "cancelled":
                raise ValueError(
                    f"{format_partition_name(index)} of X was lost with its worker, and Dask has no task graph from"
                    " which to recompute it."
                )

    def _submit(self, pickled_task: bytes, persisted: Any, indices: Sequence[int], *, pinned: bool) -> list[Any]:
        """Submit the task for each of these partitions to the worker that has it, and return the futures in order.

        Another worker cannot steal a `pinned` task, which would transfer its partition. Any other task may have to be
        recomputed on another worker, so its inputs must survive the loss of any worker.
        """
        task_argument = self._share_task(pickled_task, pinned=pinned)
        indices_by_worker: dict[str, list[int]] = {}
        for index in indices:
            indices_by_worker.setdefault(self.worker_addresses[index], []).append(index)
        futures_by_index: dict[int, Any] = {}
        for address, worker_indices in indices_by_worker.items():
            argument_lists = [[task_argument] * len(worker_indices), [self.partitions[i] for i in worker_indices]]
            if persisted:
                argument_lists.append([persisted[i] for i in worker_indices])
            futures = self.client.map(
                fastlin_run_task, *argument_lists, workers=[address], allow_other_workers=not pinned, pure=False
            )
            futures_by_index.update(zip(worker_indices, futures, strict=True))
        return [futures_by_index[index] for index in indices]

    def _share_task(self, pickled_task: bytes, *, pinned: bool) -> Any:
        """Return a small task unchanged, and a future for a large one."""
        import dask.config

        if len(pickled_task) <= MAX_INLINE_TASK_BYTES:
            return pickled_task
        if pinned:
            workers = list(set(self.worker_addresses))
            return self.client.scatter([pickled_task], workers, broadcast=True, hash=False, timeout=1)[0]
        # The graph contains one copy of the coefficients, so Dask's warning about large graphs does not apply.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return self.client.submit(bytes, pickled_task, pure=False)

    def _merge_groups(self, futures: list[Any]) -> Any:
        """Submit one level of the reduction tree."""
        groups = [futures[start : start + REDUCTION_FAN_IN] for start in range(0, len(futures), REDUCTION_FAN_IN)]
        return self.client.map(fastlin_merge, groups, pure=False)

    def _wait_unless_worker_lost(self, futures: list[Any]) -> bool:
        """Return True when all futures are done, or False as soon as a worker that has a partition is lost."""
        for future in futures:
            while not poll_future(future):
                if not self._are_workers_alive():
                    return False
        return True

    def _are_workers_alive(self) -> bool:
        return set(self.worker_addresses) <= set(self.client.nthreads())


@contextmanager
def open_dask_dataset(X: Any, y: Any, sample_weight: Any) -> Iterator[PartitionedDataset]:
    """Validate each partition of a Dask collection on its worker, and keep the results there during the context."""
    client = get_current_client()
    delayed = import_optional("dask", "dask").delayed
    feature_names = get_column_names(X)
    delayed_partitions = [
        delayed(fastlin_validate_partition, pure=False)(*inputs, format_partition_name(index), feature_names)
        for index, inputs in enumerate(align_partitions(X, y, sample_weight))
    ]
    futures = client.compute(delayed_partitions, optimize_graph=False)
    try:
        dataset = DaskDataset(client, futures)
        dataset.feature_names = feature_names
        yield dataset
    finally:
        futures.clear()  # otherwise a traceback would keep the partitions in the workers' memory


def fastlin_validate_partition(
    X: Any, y: Any, sample_weight: Any, location: str, feature_names: Array | None
) -> Partition | None:
    # If each partition is read from a separate file, its columns may be in a different order.
    partition_names = get_column_names(X)
    if feature_names is not None and partition_names is not None and not np.array_equal(partition_names, feature_names):
        if sorted(partition_names) != sorted(feature_names):
            raise InputError(
                f"{location} has the columns {partition_names.tolist()!r:.200}, but X has"
                f" {feature_names.tolist()!r:.200}."
            )
        X = X[feature_names.tolist()]
    return validate_partition(X, y, sample_weight, location)


def fastlin_run_task(pickled_task: bytes, partition: Partition | None, *persisted: Any) -> Any:
    with single_threaded_blas:
        return None if partition is None else pickle.loads(pickled_task)(partition, *persisted)


def fastlin_merge(results: list[Any]) -> Any:
    return functools.reduce(merge_results, results)
