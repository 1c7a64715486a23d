from cython cimport final


@final
cdef class ModelLock:
    cdef public object compiled_update
    cdef Py_ssize_t n_requests  # granted or waiting
    cdef Py_ssize_t n_granted_updates
    # The compiled calls in progress. Another thread sees one only if an allocation in it has released the GIL.
    cdef Py_ssize_t n_compiled_reads
    cdef bint is_in_compiled_update
    cdef Py_ssize_t fork_count  # of the process that made those calls
    cdef bint begin_compiled_read(self) noexcept
    cdef int end_compiled_read(self) except -1
    cdef void forget_calls_of_parent(self) noexcept
