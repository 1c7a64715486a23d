# Prefetching of rows that will be read in a known order.
#
# RowPrefetcher stays a constant number of entries ahead of the reader and advances one chunk at a time. Prefetching
# whole rows would stall on long rows and leave memory idle on short ones.

from libc.stdint cimport int32_t, int64_t

from fastlin._kernels.matrix.simd_dispatch cimport prefetch
from fastlin._kernels.matrix.storage cimport MatrixLayout, Span, get_row_span, get_value_address


cdef enum:
    PREFETCH_CHUNK_SIZE = 16  # in entries: one cache line of 32-bit indices, or two of 64-bit values

cdef struct RowPrefetcher:
    MatrixLayout X
    const int32_t* order  # the row indices in reading order; NULL for the stored order
    Py_ssize_t stop  # the end of the range of `order` that will be read
    Py_ssize_t position  # in `order`, of the row that is being prefetched
    int64_t entry  # the next entry to prefetch; above row_end when the row is complete
    int64_t row_end


cdef inline void prefetch_row_span(const MatrixLayout* X, Py_ssize_t row) noexcept nogil:
    """Prefetch the first address that get_row_span will read."""
    if X.row_indices != NULL:
        prefetch(X.row_indices + row)
    elif X.indptr != NULL:
        prefetch(X.indptr + row)


cdef inline void prefetch_dense_row_end(const MatrixLayout* X, Span row) noexcept nogil:
    """Prefetch the last cache line of a dense row, which the SIMD kernels miss if the row is not aligned to a line."""
    if X.indices == NULL:
        prefetch(get_value_address(X, row.start + row.count - 1))


cdef inline void _prefetch_entry(const MatrixLayout* X, int64_t entry) noexcept nogil:
    prefetch(X.indices + entry * (8 if X.has_int64_indices else 4))
    if X.values != NULL:
        prefetch(get_value_address(X, entry))


cdef inline void _prefetch_chunk(const MatrixLayout* X, int64_t entry) noexcept nogil:
    cdef int64_t second_half = entry + PREFETCH_CHUNK_SIZE // 2
    _prefetch_entry(X, entry)
    if X.has_int64_indices:
        prefetch(X.indices + 8 * second_half)
    if X.values != NULL:
        prefetch(get_value_address(X, second_half))


cdef inline Py_ssize_t get_row_index(const RowPrefetcher* prefetcher, Py_ssize_t position) noexcept nogil:
    """Return the row at `position` in the reading order, or the last row if `position` is beyond it."""
    position = min(position, prefetcher.stop - 1)
    return position if prefetcher.order == NULL else prefetcher.order[position]


cdef inline void prefetch_next_chunk(RowPrefetcher* prefetcher) noexcept nogil:
    """To keep a constant distance, a reader calls this nnz // PREFETCH_CHUNK_SIZE + 1 times for each sparse row."""
    cdef Span row
    if prefetcher.entry > prefetcher.row_end:
        prefetcher.position += 1
        prefetch_row_span(&prefetcher.X, get_row_index(prefetcher, prefetcher.position + 8))
        row = get_row_span(&prefetcher.X, get_row_index(prefetcher, prefetcher.position))
        prefetcher.entry = row.start
        prefetcher.row_end = row.start + row.count
        _prefetch_entry(&prefetcher.X, prefetcher.row_end - 1)
    _prefetch_chunk(&prefetcher.X, prefetcher.entry)
    prefetcher.entry += PREFETCH_CHUNK_SIZE
