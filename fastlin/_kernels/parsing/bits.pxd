# The declarations of bits.h, which documents them.

from libc.stdint cimport uint64_t


cdef extern from "bits.h" nogil:
    const uint64_t FIBONACCI_MULTIPLIER
    const uint64_t ONE_IN_EACH_BYTE
    uint64_t multiply_high(uint64_t a, uint64_t b)
    int count_leading_zeros(uint64_t value)
    int count_trailing_zeros(uint64_t value)
    uint64_t load_uint64(const void* address)
