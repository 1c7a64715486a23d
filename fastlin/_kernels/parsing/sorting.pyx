"""A stable sort of 64-bit items whose upper 32 bits are the key and whose lower 32 bits are a payload.

It sorts the columns of a CSR row and the terms of a vocabulary. A most-significant-digit radix sort runs until all
buckets are small, and one pass of insertion sort completes the order.
"""

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastlin._kernels.parsing.bits cimport count_leading_zeros

cdef enum:
    MAX_RADIX_BITS = 11  # more bits need fewer passes, but more stack space for the counters
    MAX_BUCKETS = 1 << MAX_RADIX_BITS
    MAX_INSERTION_SORT_ITEMS = 16


cdef inline uint64_t get_key(uint64_t item) noexcept nogil:
    return item >> 32


cdef void distribute_into_buckets(uint64_t* items, Py_ssize_t n_items, uint64_t* workspace) noexcept nogil:
    """Order `items` by buckets of consecutive keys, each of which is small or has only one distinct key."""
    cdef uint32_t[MAX_BUCKETS + 1] bucket_offsets
    cdef uint64_t min_key = get_key(items[0])
    cdef uint64_t max_key = min_key
    cdef Py_ssize_t i, bucket
    for i in range(n_items):
        min_key = min(min_key, get_key(items[i]))
        max_key = max(max_key, get_key(items[i]))
    if min_key == max_key:
        return

    # The bucket of a key is the leading bits of `key - min_key`, with a few times as many buckets as items.
    cdef int radix_bits = min(64 - count_leading_zeros(n_items) + 1, MAX_RADIX_BITS)
    cdef int key_range_bits = 64 - count_leading_zeros(max_key - min_key)
    cdef int shift = max(key_range_bits - radix_bits, 0)
    cdef Py_ssize_t n_buckets = ((max_key - min_key) >> shift) + 1

    # Counting sort. Afterwards, bucket_offsets[bucket] is the end of the bucket.
    cdef uint32_t max_bucket_size = 0
    memset(bucket_offsets, 0, (n_buckets + 1) * sizeof(uint32_t))
    for i in range(n_items):
        bucket = (get_key(items[i]) - min_key) >> shift
        bucket_offsets[bucket + 1] += 1
    for bucket in range(n_buckets):
        max_bucket_size = max(max_bucket_size, bucket_offsets[bucket + 1])
        bucket_offsets[bucket + 1] += bucket_offsets[bucket]
    memcpy(workspace, items, n_items * sizeof(uint64_t))
    for i in range(n_items):
        bucket = (get_key(workspace[i]) - min_key) >> shift
        items[bucket_offsets[bucket]] = workspace[i]
        bucket_offsets[bucket] += 1
    if max_bucket_size <= MAX_INSERTION_SORT_ITEMS:
        return

    cdef Py_ssize_t start = 0
    for bucket in range(n_buckets):
        if bucket_offsets[bucket] - start > MAX_INSERTION_SORT_ITEMS:
            distribute_into_buckets(items + start, bucket_offsets[bucket] - start, workspace)
        start = bucket_offsets[bucket]


cdef void sort_by_upper_32_bits(uint64_t* items, Py_ssize_t n_items, uint64_t* workspace) noexcept nogil:
    """Sort fewer than 2^32 `items` in place, in linear time. `workspace` must have a capacity of `n_items`."""
    cdef Py_ssize_t i, position
    cdef uint64_t item
    if n_items > MAX_INSERTION_SORT_ITEMS:
        distribute_into_buckets(items, n_items, workspace)
    for i in range(1, n_items):
        item = items[i]
        position = i
        while position and get_key(items[position - 1]) > get_key(item):
            items[position] = items[position - 1]
            position -= 1
        items[position] = item
