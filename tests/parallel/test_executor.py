"""The executor divides work deterministically, keeps results in order and cancels tasks after an error."""

import os
import threading

import numpy as np
import pytest

from fastlin._parallel.executor import MAX_CALL_NS, MAX_PREFETCHED_ITEMS, MIN_TASK_NS, Executor, raise_if_cancelled

THREAD_COUNTS = [1, 2, 3, 16]


def test_parallel_loop_bounds_work_per_kernel_call():
    """Interrupts are handled between kernel calls, so the duration of each call must be bounded."""
    chunks = Executor(2).parallel_for(lambda worker_index, start, stop: (start, stop), 10**6, 10**10)
    assert [start for start, _ in chunks] == [0] + [stop for _, stop in chunks[:-1]]
    assert chunks[-1][1] == 10**6
    assert max(stop - start for start, stop in chunks) * 10**4 <= MAX_CALL_NS + 10**4


def test_thread_count_follows_cpu_affinity_and_omp_num_threads(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 4, 6}, raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [Executor.from_n_jobs(n_jobs).n_threads for n_jobs in (None, -1, -2, -9, 7)] == [4, 4, 3, 1, 7]
    for setting, expected in {"1": 1, "3,2": 3, "16": 4, "": 4, "many": 4}.items():
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert Executor.from_n_jobs(None).n_threads == expected


@pytest.mark.parametrize("n_threads", THREAD_COUNTS)
@pytest.mark.parametrize("n_useful_threads", [1, 2, 5])
def test_parallel_for_uses_only_as_many_workers_as_the_work_justifies(n_threads, n_useful_threads):
    worker_indices = Executor(n_threads).parallel_for(lambda index, *_: index, 100, n_useful_threads * MIN_TASK_NS)
    assert worker_indices == list(range(min(n_threads, n_useful_threads)))


@pytest.mark.parametrize("n_threads", THREAD_COUNTS)
def test_map_reduce_sums_the_accumulators_in_worker_order(n_threads):
    values = np.random.default_rng(0).normal(size=(960, 3))

    def add_rows(start, stop, accumulator):
        accumulator += values[start:stop].sum(axis=0)
        return start

    total, starts = Executor(n_threads).map_reduce(add_rows, len(values), MAX_CALL_NS / 2, 3, lambda: np.zeros(3))
    assert starts == list(range(0, len(values), len(values) // n_threads))
    np.testing.assert_array_equal(total, sum(chunk.sum(axis=0) for chunk in np.split(values, n_threads)))


def test_map_reduce_uses_one_worker_for_a_large_output():
    _, starts = Executor(4).map_reduce(lambda start, *_: start, 100, 4 * MIN_TASK_NS, 10**9, lambda: np.zeros(1))
    assert starts == [0]


@pytest.mark.parametrize("n_threads", THREAD_COUNTS)
def test_maps_keep_the_order_of_the_items(n_threads):
    executor = Executor(n_threads)
    expected = [str(item) for item in range(50)]
    assert executor.parallel_map(str, range(50)) == expected
    assert list(executor.prefetch_map(str, iter(range(50)))) == expected


def test_prefetch_map_reads_a_bounded_number_of_items_ahead():
    items = iter(range(1000))
    results = Executor(64).prefetch_map(str, items)
    assert next(results) == "0"
    assert next(items) == MAX_PREFETCHED_ITEMS + 1


def test_parallel_map_cancels_running_tasks_after_an_error():
    both_started = threading.Barrier(2, timeout=60)

    def run_task(should_fail):
        both_started.wait()
        if should_fail:
            raise KeyError("task failed")
        while True:
            raise_if_cancelled()

    with pytest.raises(KeyError, match="task failed"):
        Executor(2).parallel_map(run_task, [False, True])
    raise_if_cancelled()  # the cancellation does not outlast the call


def test_derived_executors_stay_within_the_budget():
    assert [Executor(16).divide_among(n_tasks).n_threads for n_tasks in (1, 5, 16, 40)] == [16, 3, 1, 1]
    assert [Executor(4).limit_threads(max_threads).n_threads for max_threads in (2, 8)] == [2, 4]
