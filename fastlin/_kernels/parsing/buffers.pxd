# A growable byte buffer that does not need the GIL. A zero-initialised Buffer is valid and empty.

from libc.stdlib cimport free, realloc


cdef enum:
    BUFFER_PADDING = 16  # lets callers load and store fixed-size blocks that extend past the end of their data

cdef struct Buffer:
    char* data
    Py_ssize_t capacity


cdef inline char* reserve_buffer(Buffer* buffer, Py_ssize_t n_bytes) except NULL nogil:
    """Ensure a capacity of `n_bytes + BUFFER_PADDING`, keeping the contents. Return `buffer.data`, which may move."""
    cdef Py_ssize_t new_capacity
    cdef char* new_data
    if n_bytes + BUFFER_PADDING > buffer.capacity:
        new_capacity = max(n_bytes + BUFFER_PADDING, buffer.capacity + buffer.capacity // 2)
        new_data = <char*> realloc(buffer.data, new_capacity)
        if new_data == NULL:
            with gil:
                raise MemoryError(f"Cannot allocate {new_capacity:,} bytes for text and terms.")
        buffer.data = new_data
        buffer.capacity = new_capacity
    return buffer.data


cdef inline void free_buffer(Buffer* buffer) noexcept nogil:
    free(buffer.data)
    buffer.data = NULL
    buffer.capacity = 0
