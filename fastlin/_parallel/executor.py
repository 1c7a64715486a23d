"""The executor, which runs kernels that release the GIL on a pool of threads.

Work is divided by an estimate of its time in nanoseconds on one thread. The estimates come from formulas and never from
a clock, so the same input and thread count always give the same chunks, and so the same floating-point sums.

This module does not import NumPy, because `fastlin-predict` uses it.
"""

import itertools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from fastlin._parallel.blas import single_threaded_blas
from fastlin._utils import cgroups

Item = TypeVar("Item")
Result = TypeVar("Result")

MIN_TASK_NS = 200_000  # a shorter task takes less time than waking a thread for it saves
MAX_CALL_NS = 30_000_000  # KeyboardInterrupt is handled only between kernel calls
MAX_THREADS = 256
MAX_PREFETCHED_ITEMS = 8  # bounds the memory of `prefetch_map`
REDUCTION_NS_PER_ELEMENT = 4  # to initialise one element of a worker's accumulator and add it to the total


class Executor:
    """A budget of `n_threads` threads, including the calling thread.

    A public entry point creates one from its `n_jobs` and passes it down. All executors share one thread pool, which
    starts threads on demand and is replaced in the child after `fork`.
    """

    __slots__ = ("n_threads",)

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads

    @classmethod
    def from_n_jobs(cls, n_jobs: int | None) -> "Executor":
        """Interpret `n_jobs`: None and -1 mean all available cores, -2 all but one, and so on."""
        if n_jobs is not None and n_jobs > 0:
            n_threads = int(n_jobs)
        else:
            n_threads = _count_available_cores() + 1 + int(n_jobs or -1)
        return cls(max(1, min(n_threads, MAX_THREADS)))

    def limit_threads(self, max_threads: int) -> "Executor":
        """Return an executor with at most `max_threads` of this one's threads."""
        return Executor(min(self.n_threads, max_threads))

    def divide_among(self, n_tasks: int) -> "Executor":
        """Return the executor for the work inside each of `n_tasks` tasks that run concurrently on this one."""
        return Executor(max(1, self.n_threads // n_tasks))

    def choose_worker_count(self, estimated_ns: float) -> int:
        """Return the number of threads that work of this duration can use efficiently."""
        return max(1, min(self.n_threads, int(estimated_ns / MIN_TASK_NS)))

    def parallel_for(
        self, task: Callable[[int, int, int], Result], count: int, estimated_ns: float, n_workers: int | None = None
    ) -> list[Result]:
        """Call `task(worker_index, start, stop)` on consecutive chunks of `range(count)`.

        Each worker gets one contiguous range, which it processes in calls of at most `MAX_CALL_NS`. Calls with the same
        `worker_index` never overlap. `n_workers` defaults to `choose_worker_count(estimated_ns)`.

        Returns the results in the order of the chunks.
        """
        raise_if_cancelled()
        if n_workers is None:
            n_workers = self.choose_worker_count(estimated_ns)
        if n_workers == 1 and estimated_ns <= MAX_CALL_NS:
            return [task(0, 0, count)]
        chunks_per_worker = 1 + min(count, int(estimated_ns / n_workers / MAX_CALL_NS))
        return _run_chunks(task, count, n_workers, chunks_per_worker)

    def map_reduce(
        self,
        task: Callable[[int, int, Any], Result],
        count: int,
        estimated_ns: float,
        output_size: int,
        allocate_output: Callable[[], Any],
    ) -> tuple[Any, list[Result]]:
        """Call `task(start, stop, accumulator)` on chunks of `range(count)`, and sum the accumulators in a fixed order.

        Each worker gets its own accumulator of `output_size` zeros from `allocate_output`, so fewer workers are used if
        the output is large. Returns the sum, and the tasks' results in the order of the chunks.
        """
        max_workers = 1 + int(estimated_ns / REDUCTION_NS_PER_ELEMENT / output_size)
        n_workers = min(self.choose_worker_count(estimated_ns), max_workers)
        accumulators: dict[int, Any] = {}

        def accumulate(worker_index: int, start: int, stop: int) -> Result:
            if worker_index not in accumulators:
                accumulators[worker_index] = allocate_output()
            return task(start, stop, accumulators[worker_index])

        results = self.parallel_for(accumulate, count, estimated_ns, n_workers)
        total = accumulators[0]
        for worker_index in range(1, n_workers):
            total += accumulators[worker_index]
        return total, results

    def parallel_map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Return `[task(item) for item in items]`, with each thread taking the next item when it becomes free.

        An exception in one task, or KeyboardInterrupt, cancels the others at their next `raise_if_cancelled`.
        """
        results: dict[int, Result] = {}
        pending_indices = iter(range(len(items)))
        cancel_event = threading.Event()

        def process_items() -> None:
            outer_event = _thread_state.cancel_event
            if self.n_threads > 1:
                _thread_state.cancel_event = cancel_event
            try:
                for index in pending_indices:
                    results[index] = task(items[index])
                    raise_if_cancelled()
            except CancelledError:
                if not cancel_event.is_set():
                    raise
            except BaseException:
                cancel_event.set()
                raise
            finally:
                _thread_state.cancel_event = outer_event

        futures: list[Future[None]] = []
        try:
            futures.extend(_submit(process_items) for _ in range(1, min(self.n_threads, len(items))))
            process_items()
            for future in futures:
                if not future.cancel():
                    future.result()
        finally:
            cancel_event.set()
            _cancel_and_wait(futures)
        return [results[index] for index in range(len(items))]

    def prefetch_map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield `task(item)` for each item in order, while a bounded number of later items are processed."""
        if self.n_threads == 1:
            yield from map(task, items)
            return
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(_submit(task, item))
                if len(pending) > min(self.n_threads, MAX_PREFETCHED_ITEMS):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            _cancel_and_wait(pending)


SERIAL_EXECUTOR = Executor(1)


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if this thread runs a task of a `parallel_map` that has failed or was interrupted."""
    cancel_event = _thread_state.cancel_event
    if cancel_event is not None and cancel_event.is_set():
        raise CancelledError


def _count_available_cores() -> int:
    """Return the number of cores that the CPU affinity, the CPU quota (rounded up) and `OMP_NUM_THREADS` allow."""
    n_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cpu_quota = cgroups.get_cpu_quota()
    if cpu_quota < n_cores:
        n_cores = math.ceil(cpu_quota)
    omp_limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if omp_limit.isdecimal() and int(omp_limit) > 0:
        return min(n_cores, int(omp_limit))
    return n_cores


def _run_chunks(
    task: Callable[[int, int, int], Result], count: int, n_workers: int, chunks_per_worker: int
) -> list[Result]:
    n_chunks = n_workers * chunks_per_worker
    has_failed = False

    def run_worker(worker_index: int) -> list[Result]:
        first_chunk = worker_index * chunks_per_worker
        boundaries = [count * (first_chunk + offset) // n_chunks for offset in range(chunks_per_worker + 1)]
        results = []
        for start, stop in itertools.pairwise(boundaries):
            if has_failed:
                break
            raise_if_cancelled()
            results.append(task(worker_index, start, stop))
        return results

    futures: list[Future[list[Result]]] = []
    try:
        futures.extend(_submit(run_worker, worker_index) for worker_index in range(1, n_workers))
        results = run_worker(0)
        for worker_index, future in enumerate(futures, 1):
            # If the pool is busy and has not started this worker, the calling thread does its work.
            results += run_worker(worker_index) if future.cancel() else future.result()
    except BaseException:
        has_failed = True
        _cancel_and_wait(futures)
        raise
    return results


def _submit(task: Callable[..., Result], *args: Any) -> Future[Result]:
    return _pool.submit(_run_on_worker, task, *args)


def _run_on_worker(task: Callable[..., Result], *args: Any) -> Result:
    single_threaded_blas.limit_worker_thread()
    return task(*args)


def _cancel_and_wait(futures: Iterable[Future[Any]]) -> None:
    wait([future for future in futures if not future.cancel()])


class _ThreadState(threading.local):
    cancel_event: threading.Event | None = None


def _create_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="fastlin")


def _replace_pool() -> None:
    global _pool
    _pool = _create_pool()


_thread_state = _ThreadState()
_pool = _create_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_pool)
