# cython: binding=False
# (CPython calls a built-in method faster than a Cython function, which matters to `learn_one`.)
"""The readers-writer lock of a model.

The GIL protects the state of the lock, so an uncontended acquisition makes no system call. `KeyboardInterrupt` cannot
leave that state half changed, as it could in Python code.
"""

import concurrent.futures.thread  # no-cython-lint (its fork handler locks the thread pools, so it must run after ours)
import os
from threading import Lock

from cpython.object cimport PyObject_GenericSetAttr
from cpython.pythread cimport PyThread_get_thread_ident
from cython cimport final

cdef enum Mode:
    READ
    TRAIN
    UPDATE

cdef list requests = []  # for all locks, granted or waiting, in the order of their arrival
cdef Py_ssize_t fork_count = 0


@final
cdef class ModelLock:
    """A reentrant lock with three modes, which is granted in the order of the requests.

    - `reading` is shared. While it is held, the model does not change.
    - `training` serialises the writers, and does not block the readers.
    - `updating` excludes the readers. A writer holds it inside `training`, while it modifies the model.

    Attributes
    ----------
    compiled_update : callable or None
        The function that `try_compiled_update` calls. Each acquisition of `updating` resets it to None.
    """

    def reading(self):
        """Return a context manager that holds the lock in shared mode."""
        return create_request(self, READ)

    def training(self):
        """Return a context manager that excludes other writers."""
        return create_request(self, TRAIN)

    def updating(self):
        """Return a context manager that excludes readers. The thread must hold `training`."""
        return create_request(self, UPDATE)

    def try_compiled_update(self, x, label, sample_weight, /):
        """Return `compiled_update(x, label, sample_weight)`, or False if that is None or the lock is in use."""
        update = self.compiled_update
        if update is None or self.n_requests or self.n_compiled_reads or self.is_in_compiled_update:
            return False
        self.forget_calls_of_parent()
        self.is_in_compiled_update = True
        try:
            return update(x, label, sample_weight)
        finally:
            self.is_in_compiled_update = False
            if self.n_requests:
                grant_waiting_requests()

    cdef bint begin_compiled_read(self) noexcept:
        """Acquire the lock in shared mode, or return False if that would block."""
        self.forget_calls_of_parent()
        if self.n_granted_updates or self.is_in_compiled_update:
            return False
        self.n_compiled_reads += 1
        return True

    cdef int end_compiled_read(self) except -1:
        self.n_compiled_reads -= 1
        if self.n_requests:
            grant_waiting_requests()
        return 0

    cdef void forget_calls_of_parent(self) noexcept:
        """After `fork`, discard the compiled calls of threads that do not exist in this process."""
        if self.fork_count != fork_count:
            self.fork_count = fork_count
            self.n_compiled_reads = 0
            self.is_in_compiled_update = False


@final
cdef class LockRequest:
    """One acquisition of `lock` by one thread. If `lock` is None, the request is for the locks of all models."""

    cdef ModelLock lock
    cdef Mode mode
    cdef long thread_id
    cdef bint is_granted
    cdef object wakeup  # while the thread waits, the locked `Lock` that it waits for

    def __enter__(self):
        self.thread_id = PyThread_get_thread_ident()
        requests.append(self)
        if self.lock is not None:
            self.lock.n_requests += 1
        if self.can_be_granted():
            self.grant()
            return
        try:
            self.wait()
        except BaseException:
            self.withdraw()
            grant_waiting_requests()
            raise

    def __exit__(self, exception_type, exception, traceback):
        self.withdraw()
        grant_waiting_requests()

    cdef bint conflicts_with(self, LockRequest other) noexcept:
        if other.thread_id == self.thread_id or not self.has_same_lock(other):
            return False
        if self.mode == TRAIN or other.mode == TRAIN:
            return self.mode == other.mode
        return self.mode == UPDATE or other.mode == UPDATE

    cdef bint has_same_lock(self, LockRequest other) noexcept:
        return other.lock is self.lock or other.lock is None or self.lock is None

    cdef bint can_be_granted(self) noexcept:
        cdef LockRequest other
        cdef bint is_earlier = True
        cdef bint has_earlier_conflict = False
        cdef bint is_reentrant = False
        if self.lock is not None:
            self.lock.forget_calls_of_parent()
            if self.lock.is_in_compiled_update or (self.mode == UPDATE and self.lock.n_compiled_reads):
                return False
        for other in requests:
            if other is self:
                is_earlier = False
            elif self.conflicts_with(other):
                if other.is_granted:
                    return False
                has_earlier_conflict |= is_earlier
            elif other.thread_id == self.thread_id and other.is_granted and self.has_same_lock(other):
                # A writer that only holds `training` must not overtake a waiting `fork`, or it could starve it.
                is_reentrant |= other.mode != TRAIN or self.mode == TRAIN
        # A thread that holds the lock overtakes the waiting requests, because they may be waiting for that thread.
        return is_reentrant or not has_earlier_conflict

    cdef void grant(self) noexcept:
        self.is_granted = True
        if self.mode == UPDATE:
            self.lock.n_granted_updates += 1
            self.lock.compiled_update = None

    cdef int wait(self) except -1:
        wakeup = Lock()
        wakeup.acquire()
        if not self.is_granted:  # the allocation may have let another thread run
            self.wakeup = wakeup
            wakeup.acquire()
        return 0

    cdef int withdraw(self) except -1:
        if self not in requests:  # a request of another thread of the parent process
            return 0
        requests.remove(self)
        if self.lock is not None:
            self.lock.n_requests -= 1
            if self.mode == UPDATE and self.is_granted:
                self.lock.n_granted_updates -= 1
        return 0


cdef LockRequest create_request(ModelLock lock, Mode mode):
    cdef LockRequest request = LockRequest.__new__(LockRequest)
    request.lock = lock
    request.mode = mode
    return request


cdef int grant_waiting_requests() except -1:
    """Hand the locks over to the waiting threads, so that the releasing thread cannot starve them by reacquiring."""
    cdef LockRequest request
    for request in requests:
        if not request.is_granted and request.can_be_granted():
            request.grant()
            if request.wakeup is not None:
                request.wakeup.release()
    return 0


def get_model_lock(model):
    """Return the attribute `_model_lock` of `model`. It is created atomically on first use."""
    lock = getattr(model, "_model_lock", None)
    if lock is not None:
        return lock
    new_lock = ModelLock()
    lock = getattr(model, "_model_lock", None)  # the allocation may have let another thread run
    if lock is not None:
        return lock
    PyObject_GenericSetAttr(model, "_model_lock", new_lock)
    return new_lock


def _wait_for_updates():
    """Before `fork`, acquire all locks in shared mode, so that the child inherits no half-updated model."""
    create_request(None, READ).__enter__()


def _resume_updates():
    cdef LockRequest request
    for request in list(requests):
        if request.lock is None and request.thread_id == PyThread_get_thread_ident():
            request.withdraw()
    grant_waiting_requests()


def _reset_in_child():
    """After `fork`, withdraw the requests of the threads that do not exist in the child."""
    global fork_count
    cdef LockRequest request
    fork_count += 1
    for request in list(requests):
        if request.lock is None or request.thread_id != PyThread_get_thread_ident():
            request.withdraw()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_updates, after_in_parent=_resume_updates, after_in_child=_reset_in_child)
