"""The interface of an out-of-core data set, and the reduction of the results of its partitions."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

from fastlin._data.partitioned.partition import Partition
from fastlin._data.statistics import DatasetStatistics
from fastlin._utils.arrays import Array
from fastlin._utils.caching import cached_property
from fastlin.exceptions import InputError


@runtime_checkable
class Mergeable(Protocol):
    """A partition's result that defines its own reduction."""

    def merge(self, other: Any, /) -> Any:
        """Return the result for the partitions of both `self` and `other`."""


def merge_results(left: Any, right: Any) -> Any:
    """Combine the results of two partitions.

    None is the identity. A `Mergeable` uses its `merge`, other tuples are combined element by element, and numbers and
    arrays are added.
    """
    if left is None:
        return right
    if right is None:
        return left
    if isinstance(left, Mergeable):
        return left.merge(right)
    if isinstance(left, tuple):
        return tuple(map(merge_results, left, right))
    return left + right


class Maximum(float):
    """A number that `merge_results` reduces with `max` instead of a sum."""

    def merge(self, other: float) -> "Maximum":
        return Maximum(max(self, other))


class PartitionedDataset(ABC):
    """The partitions of the training data, for the duration of one fit.

    A task is called as `task(partition)`, or as `task(partition, array)` if `persisted`, a result of `map_persist`, is
    passed with it. A round is one call of a task on each partition.
    """

    n_partitions: int
    round_latency_ns: float = 0  # the overhead of a round, excluding the tasks
    feature_names: Array | None = None
    model_attributes: dict[str, Any] = {}  # noqa: RUF012 (fitted attributes that record how the files were read)
    n_rounds = 0

    @property
    @abstractmethod
    def n_threads(self) -> int:
        """The number of partitions that can be processed at the same time."""

    @abstractmethod
    def map_reduce(self, task: Any, persisted: Any = None, *, stride: int = 1) -> Any:
        """Run `task` on every `stride`-th partition, and combine the results with `merge_results` in a fixed order."""

    @abstractmethod
    def map_persist(self, task: Any, persisted: Any = None) -> Any:
        """Run `task` on each partition and store the array that it returns with that partition.

        Returns a handle to pass as `persisted`. The arrays are freed when the handle is garbage-collected.
        """

    def iter_partitions(self, seed: int | None) -> Iterator[Partition]:
        """Yield all rows to the calling thread. With a seed, each partition mixes chunks from the entire data set."""
        raise NotImplementedError

    @cached_property
    def statistics(self) -> DatasetStatistics:
        statistics: DatasetStatistics | None = self.map_reduce(DatasetStatistics.from_partition)
        if statistics is None:
            raise InputError("X has no rows.")
        return statistics
