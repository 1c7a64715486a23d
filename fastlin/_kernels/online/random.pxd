# Counter-based random numbers: each is a hash of its counter. They are the same on every platform, and threads share
# no state.

from libc.stdint cimport uint32_t, uint64_t


cdef inline uint64_t fibonacci_hash(uint64_t value) noexcept nogil:
    """Multiply by 2^64 divided by the golden ratio, which spreads consecutive values evenly."""
    return value * 0x9E3779B97F4A7C15ULL


cdef inline uint32_t random_uint32(uint64_t counter) noexcept nogil:
    """Return an integer in [0, 2^32)."""
    cdef uint64_t bits = fibonacci_hash(counter + 1)
    bits = (bits ^ (bits >> 32)) * 0xD6E8FEB86659FD93ULL
    return <uint32_t> (bits >> 32)


cdef inline uint64_t random_below(uint64_t counter, uint64_t bound) noexcept nogil:
    """Return an integer in [0, bound), for bound <= 2^32. A multiplication and a shift replace the modulo."""
    return (random_uint32(counter) * bound) >> 32


cdef inline double random_uniform(uint64_t counter) noexcept nogil:
    """Return a number in [0, 1)."""
    return random_uint32(counter) * (1.0 / 4294967296.0)
