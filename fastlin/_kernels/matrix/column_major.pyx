"""Kernels for column-major input: dense columns and CSC matrices.

A CSC matrix X is passed as `X_transposed`, the MatrixStorage of X.T, whose indices have not been validated. For those
kernels start:stop is a range of X's columns, but it only determines which fraction of the entries is processed. That
balances the work of threads however the entries are distributed.
"""

import numpy as np

from cython cimport floating
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from fastlin._kernels.matrix.column_ops cimport COLUMN_BLOCK_SIZE, get_column_block
from fastlin._kernels.matrix.index_checks cimport are_indices_in_range
from fastlin._kernels.matrix.row_ops cimport get_row_values
from fastlin._kernels.matrix.simd_dispatch cimport MAX_BATCH_SIZE, DenseRows, simd
from fastlin._kernels.matrix.storage cimport (
    ColumnMajorStorage, MatrixLayout, MatrixStorage, Span, get_column, get_value,
)

cdef enum:
    ROW_BLOCK_SIZE = 1024  # the number of rows of a dense column that are read at once
    TRANSPOSE_TILE_SIZE = 65536  # the number of elements that `transpose` aims to keep in cache

cdef struct EntryIterator:  # visits a range of a CSC matrix's entries in batches, across column boundaries
    int64_t start  # the first entry of the current batch
    int64_t end  # the end of the whole range
    int64_t column  # a column at or before that of the next batch's first entry
    Py_ssize_t count  # the number of entries in the current batch
    int32_t[MAX_BATCH_SIZE + 1] columns  # the column of each of them


cdef inline void init_entry_iterator(
    MatrixStorage X_transposed, Py_ssize_t start, Py_ssize_t stop, EntryIterator* entries
) noexcept nogil:
    """Select the same fraction of the entries as start:stop is of the columns."""
    cdef double entries_per_column = <double> X_transposed.nnz / X_transposed.n_rows
    cdef int64_t middle, low = 0, high = X_transposed.n_rows
    entries.start = <int64_t> (start * entries_per_column)
    entries.count = 0
    if stop == X_transposed.n_rows:
        entries.end = X_transposed.nnz
    else:
        entries.end = min(<int64_t> (stop * entries_per_column), X_transposed.nnz)
    while low + 1 < high:  # binary search for the column of the first entry
        middle = (low + high) // 2
        if X_transposed.layout.indptr[middle] <= entries.start:
            low = middle
        else:
            high = middle
    entries.column = low


cdef inline bint load_next_entries(const MatrixLayout* X_transposed, EntryIterator* entries) noexcept nogil:
    """Advance to the next batch. Return False at the end of the range."""
    cdef int64_t start = entries.start + entries.count
    cdef int64_t column = entries.column
    cdef Py_ssize_t k
    cdef Py_ssize_t count = min(MAX_BATCH_SIZE, entries.end - start)
    cdef int32_t running_max = 0
    entries.start = start
    entries.count = count
    if count <= 0:
        return False
    # Mark each column's first entry and take a running maximum. A loop over each column's entries would mispredict
    # its exit for every short column.
    memset(&entries.columns[0], 0, count * sizeof(int32_t))
    entries.columns[0] = column
    while X_transposed.indptr[column + 1] < start + count:
        column += 1
        entries.columns[X_transposed.indptr[column] - start] = column
    for k in range(count):
        running_max = max(running_max, entries.columns[k])
        entries.columns[k] = running_max
    entries.column = column
    return True


cdef inline int64_t get_row(const MatrixLayout* X_transposed, int64_t entry) noexcept nogil:
    """Return the row index in X of an entry, which is its column index in X.T."""
    return get_column(X_transposed, entry)


cdef inline bint are_entries_sorted(const MatrixLayout* X_transposed, const EntryIterator* entries) noexcept nogil:
    """Return whether row indices strictly increase within each column, including from the previous batch."""
    cdef Py_ssize_t k
    cdef int64_t entry = entries.start
    cdef MatrixLayout layout = X_transposed[0]
    cdef bint is_same_column = entry > layout.indptr[entries.columns[0]]
    cdef bint is_unsorted = is_same_column and get_row(&layout, entry) <= get_row(&layout, entry - 1)
    for k in range(1, entries.count):
        entry += 1
        is_same_column = entries.columns[k] == entries.columns[k - 1]
        is_unsorted |= is_same_column & (get_row(&layout, entry) <= get_row(&layout, entry - 1))
    return not is_unsorted


def transpose(ColumnMajorStorage X, floating[:, ::1] out):
    """Copy X to the row-major array `out`, of shape (n_rows, n_columns) and of X's dtype."""
    cdef const char* addresses[COLUMN_BLOCK_SIZE]
    cdef const floating** columns = <const floating**> &addresses[0]
    cdef Py_ssize_t tile_height = max(64, min(ROW_BLOCK_SIZE, TRANSPOSE_TILE_SIZE // X.layout.n_columns))
    cdef Py_ssize_t i, j, k, first_column, n_rows, n_columns, start = 0
    cdef floating* target
    with nogil:
        while start < X.n_rows:
            n_rows = min(tile_height, X.n_rows - start)
            first_column = 0
            while first_column < X.layout.n_columns:
                n_columns = get_column_block(&X.layout, first_column, start, n_rows, &addresses[0]).n_rows
                j = 0
                while j + 8 <= n_columns:  # eight columns at a time fill a cache line of `out`
                    for i in range(n_rows):
                        target = &out[start + i, first_column + j]
                        for k in range(8):
                            target[k] = columns[j + k][i]
                    j += 8
                if j < n_columns:
                    for i in range(n_rows):
                        for k in range(j, n_columns):
                            out[start + i, first_column + k] = columns[k][i]
                first_column += n_columns
            start += n_rows


def accumulate_class_sums(
    ColumnMajorStorage X, Py_ssize_t offset, const int32_t[::1] codes, const double[::1] sample_weight, int count_mode,
    double threshold, double[::1] out,
):
    """Like `class_counts.accumulate_class_sums`, for all rows of a dense column-major X and at most 32 classes.

    Row i of X has the class codes[offset + i] and the weight sample_weight[offset + i].
    """
    cdef Py_ssize_t n_columns = X.layout.n_columns
    cdef Py_ssize_t n_classes = len(out) // n_columns
    cdef Py_ssize_t i, j, k, row, n_rows, start = 0
    # For each class, the weights of its rows and 0 for the others. The last row is a buffer for float32 columns.
    cdef double[:, ::1] class_weights = np.empty((n_classes + 1, ROW_BLOCK_SIZE))
    cdef const char* class_weight_addresses[COLUMN_BLOCK_SIZE]
    cdef const char* column_addresses[COLUMN_BLOCK_SIZE]
    cdef double[ROW_BLOCK_SIZE] terms
    cdef double[COLUMN_BLOCK_SIZE] sums
    cdef const double* values
    cdef bint is_weighted = sample_weight is not None
    cdef int flags = 0
    assert n_classes <= COLUMN_BLOCK_SIZE
    with nogil:
        while start < X.n_rows:
            n_rows = min(ROW_BLOCK_SIZE, X.n_rows - start)
            for k in range(n_classes):
                class_weight_addresses[k] = <const char*> &class_weights[k, 0]
                for i in range(n_rows):
                    row = offset + start + i
                    class_weights[k, i] = (codes[row] == k) * (sample_weight[row] if is_weighted else 1)  # branchless
            for j in range(n_columns):
                if j % COLUMN_BLOCK_SIZE == 0:
                    get_column_block(&X.layout, j, start, n_rows, &column_addresses[0])
                values = <const double*> column_addresses[j % COLUMN_BLOCK_SIZE]
                if X.layout.is_float32:
                    values = &class_weights[n_classes, 0]
                    simd.copy_rows(
                        DenseRows(&column_addresses[j % COLUMN_BLOCK_SIZE], 1, n_rows, True), <double*> values
                    )
                flags |= simd.compute_count_terms(values, n_rows, count_mode, threshold, 1, terms)
                simd.dot_rows(DenseRows(&class_weight_addresses[0], n_classes, n_rows, False), terms, sums)
                for k in range(n_classes):
                    out[k * n_columns + j] += sums[k]
            start += n_rows
    return flags


def accumulate_sparse_class_sums(
    MatrixStorage X_transposed, Py_ssize_t start, Py_ssize_t stop, const int32_t[::1] codes,
    const double[::1] sample_weight, int count_mode, double threshold, double[::1] out,
):
    """Like `class_counts.accumulate_class_sums`, for a CSC matrix.

    Return -1 in place of the flags unless each column's indices are in range and strictly increasing.
    """
    cdef MatrixLayout layout = X_transposed.layout
    cdef EntryIterator entries
    cdef double[MAX_BATCH_SIZE] buffer, terms
    cdef const double* values
    cdef Py_ssize_t k, row
    cdef Py_ssize_t n_columns = X_transposed.n_rows
    cdef bint is_weighted = sample_weight is not None
    cdef int flags = 0
    with nogil:
        init_entry_iterator(X_transposed, start, stop, &entries)
        while load_next_entries(&layout, &entries):
            if not (
                are_indices_in_range(&layout, entries.start, entries.count) and are_entries_sorted(&layout, &entries)
            ):
                flags = -1
                break
            values = get_row_values(&layout, Span(entries.start, entries.count), buffer)
            flags |= simd.compute_count_terms(values, entries.count, count_mode, threshold, 1, terms)
            for k in range(entries.count):
                row = get_row(&layout, entries.start + k)
                out[codes[row] * n_columns + entries.columns[k]] += (
                    terms[k] * (sample_weight[row] if is_weighted else 1)
                )
    return flags


def add_products(
    MatrixStorage X_transposed, Py_ssize_t start, Py_ssize_t stop, const double[:, ::1] coef, double[::1] out
):
    """Compute out += X @ coef for a CSC matrix. Return False if an index is out of range.

    `coef` has shape (n_columns, n_scores), and `out` is the flattened array of shape (n_rows, n_scores).
    """
    cdef MatrixLayout layout = X_transposed.layout
    cdef EntryIterator entries
    cdef Py_ssize_t k, score_index
    cdef Py_ssize_t n_scores = coef.shape[1]
    cdef const double* flat_coef = &coef[0, 0]
    cdef const double* column_coef
    cdef double* scores
    cdef double value
    cdef bint is_valid = True
    with nogil:
        init_entry_iterator(X_transposed, start, stop, &entries)
        while load_next_entries(&layout, &entries):
            is_valid = are_indices_in_range(&layout, entries.start, entries.count)
            if not is_valid:
                break
            if n_scores == 1:
                for k in range(entries.count):
                    value = get_value(&layout, entries.start + k)
                    out[get_row(&layout, entries.start + k)] += value * flat_coef[entries.columns[k]]
                continue
            for k in range(entries.count):
                scores = &out[get_row(&layout, entries.start + k) * n_scores]
                column_coef = &coef[entries.columns[k], 0]
                value = get_value(&layout, entries.start + k)
                for score_index in range(n_scores):
                    scores[score_index] += value * column_coef[score_index]
    return is_valid


def count_row_entries(MatrixStorage X_transposed, Py_ssize_t start, Py_ssize_t stop, int64_t[::1] counts):
    """Add the number of entries in each row of a CSC matrix to `counts`. Return False if an index is out of range.

    This is the first of the three steps that convert CSC to CSR. Each thread has its own `counts`, of shape (n_rows,).
    """
    cdef MatrixLayout layout = X_transposed.layout
    cdef EntryIterator entries
    cdef Py_ssize_t k
    cdef bint is_valid = True
    with nogil:
        init_entry_iterator(X_transposed, start, stop, &entries)
        while entries.start < entries.end:  # load_next_entries would also find the columns, which are not needed
            entries.count = min(MAX_BATCH_SIZE, entries.end - entries.start)
            is_valid = are_indices_in_range(&layout, entries.start, entries.count)
            if not is_valid:
                break
            for k in range(entries.count):
                counts[get_row(&layout, entries.start + k)] += 1
            entries.start += entries.count
    return is_valid


def compute_row_offsets(int64_t[:, ::1] counts):
    """Replace `counts` by the offset at which each thread writes each row, and return the CSR indptr.

    `counts` has shape (n_threads, n_rows), and comes from `count_row_entries`.
    """
    result = np.empty(counts.shape[1] + 1, np.int64)
    cdef int64_t[::1] indptr = result
    cdef int64_t count, offset = 0
    cdef Py_ssize_t row, thread
    with nogil:
        for row in range(counts.shape[1]):
            indptr[row] = offset
            for thread in range(counts.shape[0]):
                count = counts[thread, row]
                counts[thread, row] = offset
                offset += count
        indptr[counts.shape[1]] = offset
    return result


def scatter_entries(
    MatrixStorage X_transposed, Py_ssize_t start, Py_ssize_t stop, int64_t[::1] offsets, floating[::1] values,
    int32_t[::1] indices,
):
    """Write the entries that `count_row_entries` counted to the CSR arrays `values` and `indices`.

    `offsets` is this thread's row of the array that `compute_row_offsets` filled in. It is advanced in place.
    """
    cdef MatrixLayout layout = X_transposed.layout
    cdef EntryIterator entries
    cdef Py_ssize_t k, row
    cdef int64_t offset
    with nogil:
        init_entry_iterator(X_transposed, start, stop, &entries)
        while load_next_entries(&layout, &entries):
            for k in range(entries.count):
                row = get_row(&layout, entries.start + k)
                offset = offsets[row]
                offsets[row] = offset + 1
                indices[offset] = entries.columns[k]
                values[offset] = <floating> get_value(&layout, entries.start + k)
