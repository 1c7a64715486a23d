"""Counting of the terms in documents, and conversion of the counts to weighted CSR rows."""

import numpy as np

from cpython.object cimport PyObject
from cython cimport final
from libc.math cimport fabs, log, sqrt
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from fastlin._kernels.matrix.simd_dispatch cimport prefetch
from fastlin._kernels.parsing.bits cimport FIBONACCI_MULTIPLIER, load_uint64
from fastlin._kernels.parsing.buffers cimport Buffer, free_buffer, reserve_buffer
from fastlin._kernels.parsing.sorting cimport sort_by_upper_32_bits
from fastlin._kernels.parsing.term_table cimport EMPTY_TAG, Key, Slot, TermTable, find_slot, get_first_probe, init_key
from fastlin._kernels.parsing.tokenizer cimport Tokenizer


cdef extern from "Python.h" nogil:  # this macro only reads, so it needs no GIL while the caller holds the list
    PyObject* PyList_GET_ITEM(PyObject*, Py_ssize_t)

cdef enum:
    LOOKUP_BATCH_SIZE = 256  # terms whose slots are all prefetched before the first one is looked up
    UNKNOWN_COLUMN = -1

cdef struct Entry:  # read as a little-endian uint64, its upper half is the column, so `sort_by_upper_32_bits` applies
    int32_t count
    int32_t column

ctypedef fused output_t:
    double
    float
    int64_t


cdef inline uint32_t rotate_left(uint32_t value, int n_bits) noexcept nogil:
    return (value << n_bits) | (value >> (32 - n_bits))


cdef inline uint32_t scramble_block(uint32_t block) noexcept nogil:
    return rotate_left(block * 0xcc9e2d51U, 15) * 0x1b873593U


cdef inline int32_t murmurhash3_32(const char* text, Py_ssize_t length) noexcept nogil:
    """Return Austin Appleby's MurmurHash3_x86_32 with the seed 0, as scikit-learn's HashingVectorizer computes it.

    The eight bytes after the text must be readable.
    """
    cdef Py_ssize_t n_blocks = length >> 2
    cdef Py_ssize_t n_tail_bytes = length & 3
    cdef uint32_t hash = 0
    cdef Py_ssize_t i
    for i in range(n_blocks):
        hash ^= scramble_block(<uint32_t> load_uint64(text + 4 * i))
        hash = rotate_left(hash, 13) * 5 + 0xe6546b64U
    cdef uint32_t tail_mask = (1U << (8 * n_tail_bytes)) - 1
    hash ^= scramble_block((<uint32_t> load_uint64(text + 4 * n_blocks)) & tail_mask)
    # Finalisation
    hash ^= <uint32_t> length
    hash = (hash ^ (hash >> 16)) * 0x85ebca6bU
    hash = (hash ^ (hash >> 13)) * 0xc2b2ae35U
    return <int32_t> (hash ^ (hash >> 16))


cdef inline uint32_t* find_column_slot(
    uint32_t* slots, int n_slot_bits, const Entry* row_entries, int32_t column
) noexcept nogil:
    """Return the slot for `column` in a hash table with 2^n_slot_bits slots, by Fibonacci hashing and linear probing.

    A slot holds 1 plus an index into `row_entries`, or 0 if it is empty. `row_entries[0]` must be readable.
    """
    cdef uint64_t slot_index = (<uint64_t> column * FIBONACCI_MULTIPLIER) >> (64 - n_slot_bits)
    cdef uint64_t slot_mask = (1ULL << n_slot_bits) - 1
    cdef bint is_occupied
    while True:
        # Whether a slot is occupied is unpredictable, but a collision is rare. Both tests are therefore combined into
        # one branch, for which an empty slot reads entry 0.
        is_occupied = slots[slot_index] != 0
        if not (is_occupied & (row_entries[slots[slot_index] - is_occupied].column != column)):
            return slots + slot_index
        slot_index = (slot_index + 1) & slot_mask


@final
cdef class CountBuffer:
    """The term counts of consecutive documents. Row i is `entries[indptr[i]:indptr[i + 1]]`.

    `TermCounter` creates it, with the columns of each row in the order of their first occurrence.
    """

    cdef Buffer entries
    cdef readonly object indptr

    def __dealloc__(self):
        free_buffer(&self.entries)

    def accumulate_frequencies(
        self, const int32_t[::1] column_map, int64_t[::1] document_frequencies, int64_t[::1] term_frequencies
    ):
        """Add the frequencies of each term to the outputs.

        Parameters
        ----------
        column_map : int32 array, or None for the identity
            The index in the outputs for each column.
        document_frequencies : int64 array of shape (n_terms,)
            Is incremented by the number of documents that contain each term.
        term_frequencies : int64 array of shape (n_terms,), or None
            Is incremented by the number of occurrences of each term.
        """
        cdef const Entry* entries = <const Entry*> self.entries.data
        cdef Py_ssize_t nnz = self.indptr[len(self.indptr) - 1]
        cdef bint has_column_map = column_map is not None
        cdef bint has_term_frequencies = term_frequencies is not None
        cdef Py_ssize_t k, term_id
        with nogil:
            for k in range(nnz):
                term_id = column_map[entries[k].column] if has_column_map else entries[k].column
                document_frequencies[term_id] += 1
                if has_term_frequencies:
                    term_frequencies[term_id] += entries[k].count

    def remap_and_sort(self, const int32_t[::1] column_map):
        """Replace each column c by `column_map[c]`, drop the entries that map to -1, and sort each row by column.

        If `column_map` is None, the rows are only sorted.
        """
        cdef int64_t[::1] indptr = self.indptr
        cdef Entry* entries = <Entry*> self.entries.data
        cdef uint64_t[::1] workspace = np.empty(np.diff(self.indptr).max(initial=0) + 1, np.uint64)
        cdef bint has_column_map = column_map is not None
        cdef Py_ssize_t old_row_start = 0
        cdef Py_ssize_t nnz = 0
        cdef Py_ssize_t row, k
        with nogil:
            for row in range(len(indptr) - 1):
                if has_column_map:
                    for k in range(old_row_start, indptr[row + 1]):
                        # Branchless compaction: a dropped entry is overwritten by the next one.
                        entries[nnz] = Entry(entries[k].count, column_map[entries[k].column])
                        nnz += entries[nnz].column >= 0
                    old_row_start = indptr[row + 1]
                    indptr[row + 1] = nnz
                sort_by_upper_32_bits(<uint64_t*> entries + indptr[row], indptr[row + 1] - indptr[row], &workspace[0])

    def write_csr(
        self,
        output_t[::1] data,
        int32_t[::1] indices,
        bint binary,
        bint sublinear_tf,
        const double[::1] idf,
        int norm_order,
    ):
        """Write the weighted and normalised rows to CSR arrays. This frees the entries, so it must be the last call.

        Parameters
        ----------
        data, indices : output arrays of shape (indptr[-1],)
        binary : bool
            Replace each count by 1.
        sublinear_tf : bool
            Replace each count by `1 + log(count)`.
        idf : float64 array of shape (n_features,), or None
            A factor for each column.
        norm_order : int
            1 or 2 to scale each non-zero row to a unit L1 or L2 norm, and 0 for no scaling.
        """
        cdef const int64_t[::1] indptr = self.indptr
        cdef const Entry* entries = <const Entry*> self.entries.data
        cdef bint has_idf = idf is not None
        cdef Py_ssize_t row, k
        cdef double value, norm
        with nogil:
            for row in range(len(indptr) - 1):
                norm = 0
                for k in range(indptr[row], indptr[row + 1]):
                    value = 1 if binary else entries[k].count
                    if sublinear_tf and value != 1:
                        value = log(value) + 1
                    if has_idf:
                        value *= idf[entries[k].column]
                    indices[k] = entries[k].column
                    data[k] = <output_t> value
                    norm += fabs(data[k]) if norm_order == 1 else <double> data[k] * data[k]
                if norm_order == 2:
                    norm = sqrt(norm)
                if norm_order != 0 and norm != 0:
                    for k in range(indptr[row], indptr[row + 1]):
                        data[k] = <output_t> (data[k] / norm)
            free_buffer(&self.entries)


@final
cdef class TermCounter:
    """Counts the terms of documents. It is not thread-safe, so each thread needs its own instance.

    Parameters
    ----------
    tokenizer : Tokenizer
    table : TermTable or None
        The column of a term is its ID in this table. If it is None, the column is given by the term's hash.
    adds_terms : bool
        Insert unknown terms into `table`, instead of ignoring them.
    n_hash_features : int
        The number of columns, if `table` is None.
    alternate_sign : bool
        Count a term whose hash is negative as -1, if `table` is None.
    """

    cdef Tokenizer tokenizer
    cdef readonly TermTable table
    cdef bint adds_terms
    cdef bint alternate_sign
    cdef uint32_t n_hash_features
    cdef Buffer column_slots  # the hash table of `find_column_slot` for the current row

    def __init__(
        self,
        Tokenizer tokenizer not None,
        TermTable table,
        bint adds_terms,
        uint32_t n_hash_features,
        bint alternate_sign,
    ):
        assert table is not None or n_hash_features > 0
        self.tokenizer = tokenizer
        self.table = table
        self.adds_terms = adds_terms
        self.n_hash_features = n_hash_features
        self.alternate_sign = alternate_sign

    def __dealloc__(self):
        free_buffer(&self.column_slots)

    def count_terms(self, documents):
        """Return a `CountBuffer` with a row for each of `documents`, which are strings or lists of tokens."""
        cdef list prepared_documents = self.tokenizer.prepare_documents(documents)
        cdef Py_ssize_t n_documents = len(prepared_documents)
        cdef Py_ssize_t row
        cdef CountBuffer counts = CountBuffer()
        counts.indptr = np.zeros(n_documents + 1, np.int64)
        cdef int64_t[::1] indptr = counts.indptr
        with nogil:
            for row in range(n_documents):
                self.tokenizer.load_document(PyList_GET_ITEM(<PyObject*> prepared_documents, row))
                indptr[row + 1] = indptr[row] + self.count_row(&counts.entries, indptr[row])
        return counts

    cdef Py_ssize_t count_row(self, Buffer* entries, Py_ssize_t row_start) except -1 nogil:
        """Append an entry for each distinct column of the loaded document at `row_start`, and return their number."""
        cdef Entry[LOOKUP_BATCH_SIZE] occurrences
        cdef Entry* row_entries
        cdef uint32_t* slots = NULL
        cdef uint32_t* slot
        cdef int n_slot_bits = 0
        cdef Py_ssize_t n_entries = 0
        cdef Py_ssize_t i, n_occurrences, max_entries, n_slot_bytes
        cdef bint is_new
        while True:
            n_occurrences = self.look_up_next_terms(occurrences)
            if n_occurrences == 0:
                return n_entries
            max_entries = n_entries + n_occurrences
            row_entries = <Entry*> reserve_buffer(entries, (row_start + max_entries) * sizeof(Entry)) + row_start

            # If the load factor could exceed 1/2, rehash to a load factor of at most 1/8.
            if 2 * max_entries > (1LL << n_slot_bits):
                while (1LL << n_slot_bits) < 8 * max_entries:
                    n_slot_bits += 1
                n_slot_bytes = sizeof(uint32_t) << n_slot_bits
                slots = <uint32_t*> reserve_buffer(&self.column_slots, n_slot_bytes)
                memset(slots, 0, n_slot_bytes)
                for i in range(n_entries):
                    slot = find_column_slot(slots, n_slot_bits, row_entries, row_entries[i].column)
                    slot[0] = i + 1

            for i in range(n_occurrences):
                if occurrences[i].column >= 0:
                    # Branchless insertion: an entry is always written, but is retained only if its column is new.
                    row_entries[n_entries] = Entry(0, occurrences[i].column)
                    slot = find_column_slot(slots, n_slot_bits, row_entries, occurrences[i].column)
                    is_new = slot[0] == 0
                    n_entries += is_new
                    slot[0] += is_new * n_entries
                    row_entries[slot[0] - 1].count += occurrences[i].count

    cdef Py_ssize_t look_up_next_terms(self, Entry* occurrences) except -1 nogil:
        """Write an entry with a count of 1 or -1 for each of the tokenizer's next terms, and return their number.

        The number is at most `LOOKUP_BATCH_SIZE`, and is 0 at the end of the document.
        """
        cdef int64_t[LOOKUP_BATCH_SIZE] starts, stops
        cdef Key[LOOKUP_BATCH_SIZE] keys
        cdef Py_ssize_t n_terms = self.tokenizer.find_next_terms(starts, stops, LOOKUP_BATCH_SIZE)
        cdef const char* text = self.tokenizer.text.data
        cdef Py_ssize_t i
        cdef int32_t hash
        cdef uint32_t absolute_hash
        cdef Slot* slot
        if self.table is None:
            for i in range(n_terms):
                hash = murmurhash3_32(text + starts[i], stops[i] - starts[i])
                absolute_hash = <uint32_t> hash if hash >= 0 else 0U - <uint32_t> hash  # abs() overflows at INT32_MIN
                occurrences[i].count = 1 - 2 * (self.alternate_sign & (hash < 0))  # branchless, as the sign is random
                occurrences[i].column = absolute_hash % self.n_hash_features
            return n_terms

        if self.adds_terms:
            self.table.reserve_slots(n_terms)
        for i in range(n_terms):
            init_key(text + starts[i], stops[i] - starts[i], keys + i)
            prefetch(get_first_probe(&self.table.hash_table, keys + i))
        for i in range(n_terms):
            slot = find_slot(&self.table.hash_table, keys + i)
            if slot.tag != EMPTY_TAG:
                occurrences[i] = Entry(1, slot.term_id)
            elif self.adds_terms:
                occurrences[i] = Entry(1, self.table.insert_term(slot, keys + i))
            else:
                occurrences[i] = Entry(1, UNKNOWN_COLUMN)
        return n_terms
