from libc.stdint cimport uint64_t


cdef void sort_by_upper_32_bits(uint64_t* items, Py_ssize_t n_items, uint64_t* workspace) noexcept nogil
