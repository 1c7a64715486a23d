"""The limit on BLAS threads, for libraries whose limit applies to the process or to one thread."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from fastlin._parallel import blas, executor

DEFAULT_THREAD_COUNT = 8


class FakeLibrary:
    """Has the interface of threadpoolctl's controller for an OpenMP build of OpenBLAS."""

    internal_api = "openblas"
    threading_layer = "openmp"

    def __init__(self, has_per_thread_limit):
        self.state = threading.local() if has_per_thread_limit else SimpleNamespace()

    def get_num_threads(self):
        return getattr(self.state, "n_threads", DEFAULT_THREAD_COUNT)

    def set_num_threads(self, n_threads):
        self.state.n_threads = n_threads


@pytest.fixture(params=[True, False], ids=["per-thread", "per-process"])
def library(request, monkeypatch):
    library = FakeLibrary(request.param)
    monkeypatch.setattr(blas, "_find_blas_libraries", lambda: [library])
    return library


@pytest.fixture
def limit(library, monkeypatch):
    monkeypatch.setattr(blas, "is_blas_serial", lambda: False)
    limit = blas.SingleThreadedBlas()
    monkeypatch.setattr(executor, "single_threaded_blas", limit)
    return limit


@pytest.mark.parametrize("initial_count", [1, 4])
def test_overlapping_limits_hold_on_both_threads_and_are_restored(library, limit, initial_count):
    library.set_num_threads(initial_count)
    with ThreadPoolExecutor(1) as other_thread:
        other_initial_count = other_thread.submit(library.get_num_threads).result()
        with limit:
            other_thread.submit(limit.__enter__).result()
            with limit:
                pass
            assert library.get_num_threads() == 1
        assert other_thread.submit(library.get_num_threads).result() == 1
        other_thread.submit(limit.__exit__).result()
        assert other_thread.submit(library.get_num_threads).result() == other_initial_count
    assert library.get_num_threads() == initial_count


def test_limit_holds_in_workers(library, limit):
    barrier = threading.Barrier(3)  # forces each task onto its own thread

    def get_thread_count(*_):
        barrier.wait(60)
        return library.get_num_threads()

    with limit:
        assert executor.Executor(3).parallel_for(get_thread_count, 3, 0, n_workers=3) == [1, 1, 1]
        assert executor.Executor(3).parallel_map(get_thread_count, range(3)) == [1, 1, 1]
        assert list(executor.Executor(3).prefetch_map(get_thread_count, range(3))) == [1, 1, 1]
    assert library.get_num_threads() == DEFAULT_THREAD_COUNT
