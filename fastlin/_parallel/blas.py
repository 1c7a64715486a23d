"""Limits BLAS to one thread while fastlin's own threads run."""

import os
import threading
from typing import Any, TypeAlias

from fastlin._kernels.matrix.simd_dispatch import is_blas_serial

ThreadCounts: TypeAlias = list[tuple[Any, int]]  # threadpoolctl's controller of each library, with a number of threads


class _ThreadState(threading.local):
    depth = 0  # the number of this thread's entries that have not exited
    previous_counts: ThreadCounts  # of the libraries with a limit for each thread, before the outermost entry
    is_limited_worker = False


class SingleThreadedBlas:
    """A reentrant context manager, shared by all threads, inside which every BLAS library uses one thread.

    Idle BLAS threads busy-wait, which takes cores from fastlin's workers.

    In most libraries, the limit applies to the process. The first entry on any thread then sets it, and the last exit
    restores it. In OpenMP builds of OpenBLAS and in MKL, it can apply to the calling thread only. Each thread then sets
    and restores its own limit, and the threads of the pool call `limit_worker_thread`.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._thread_state = _ThreadState()
        self._n_active_threads = 0
        self._has_found_libraries = is_blas_serial()
        self._process_libraries: list[Any] = []
        self._per_thread_libraries: list[Any] = []
        self._previous_counts: ThreadCounts = []  # of `_process_libraries`

    def __enter__(self) -> None:
        thread_state = self._thread_state
        if thread_state.depth == 0:
            with self._lock:
                if not self._has_found_libraries:
                    self._find_libraries()
                if self._n_active_threads == 0:
                    self._previous_counts = _limit_to_one_thread(self._process_libraries)
                self._n_active_threads += 1
                thread_state.previous_counts = _limit_to_one_thread(self._per_thread_libraries)
        thread_state.depth += 1

    def __exit__(self, *_: object) -> None:
        thread_state = self._thread_state
        thread_state.depth -= 1
        if thread_state.depth == 0:
            with self._lock:
                _set_thread_counts(thread_state.previous_counts)
                self._n_active_threads -= 1
                if self._n_active_threads == 0:
                    _set_thread_counts(self._previous_counts)

    def limit_worker_thread(self) -> None:
        """Set the per-thread limits of the calling thread, which must belong to the pool. They are never restored."""
        if self._per_thread_libraries and not self._thread_state.is_limited_worker:
            for library in self._per_thread_libraries:
                library.set_num_threads(1)
            self._thread_state.is_limited_worker = True

    def register_fork_handlers(self) -> None:
        """Make `fork` wait for a change of the limits to finish, and end the entries of other threads in the child."""
        os.register_at_fork(
            before=lambda: self._lock.acquire(),
            after_in_parent=lambda: self._lock.release(),
            after_in_child=self._reset_in_child,
        )

    def _reset_in_child(self) -> None:
        self._lock = threading.RLock()
        was_limited = self._n_active_threads > 0
        self._n_active_threads = 1 if self._thread_state.depth else 0
        if was_limited and self._n_active_threads == 0:
            _set_thread_counts(self._previous_counts)

    def _find_libraries(self) -> None:
        libraries = _find_blas_libraries()
        self._per_thread_libraries = [library for library in libraries if _has_per_thread_limit(library)]
        self._process_libraries = [library for library in libraries if library not in self._per_thread_libraries]
        self._has_found_libraries = True


def _find_blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401 (threadpoolctl finds only libraries that are loaded)
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _has_per_thread_limit(library: Any) -> bool:
    """Return whether a limit that another thread sets for `library` leaves this thread's limit unchanged.

    That depends on the library, its OpenMP runtime and the version of threadpoolctl, so it is determined by a trial.
    """
    if library.internal_api == "openblas" and library.threading_layer != "openmp":
        return False
    original_count = library.get_num_threads()
    trial_count = 2 if original_count == 1 else 1
    thread = threading.Thread(target=library.set_num_threads, args=(trial_count,))
    thread.start()
    thread.join()
    if library.get_num_threads() == original_count:
        return True
    library.set_num_threads(original_count)
    return False


def _limit_to_one_thread(libraries: list[Any]) -> ThreadCounts:
    """Limit `libraries` to one thread, and return their previous thread counts."""
    if not libraries:
        return []
    previous_counts = [(library, library.get_num_threads()) for library in libraries]
    _set_thread_counts([(library, 1) for library in libraries])
    return previous_counts


def _set_thread_counts(thread_counts: ThreadCounts) -> None:
    # Since 3.8, threadpoolctl ignores changes to OpenBLAS from all but the first Python thread that makes one. Fits
    # start and end on any thread, so that ownership is cleared before the change, and again after it for the
    # application's calls. `SingleThreadedBlas` already keeps concurrent fits from overwriting each other's limits.
    if not thread_counts:
        return
    _clear_controlling_thread(thread_counts)
    for library, n_threads in thread_counts:
        library.set_num_threads(n_threads)
    _clear_controlling_thread(thread_counts)


def _clear_controlling_thread(thread_counts: ThreadCounts) -> None:
    for library, _ in thread_counts:
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread(force=True)
            return  # all OpenBLAS libraries share the controlling thread


single_threaded_blas = SingleThreadedBlas()
if hasattr(os, "register_at_fork"):
    single_threaded_blas.register_fork_handlers()
