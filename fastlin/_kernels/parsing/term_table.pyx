"""A vocabulary that needs no Python object for each term. term_table.pxd defines the hash table.

Terms are exchanged with Python in packed form, as a pair of arrays: term k is `packed[offsets[k]:offsets[k + 1]]` in
UTF-8, and eight bytes of padding follow the last term.
"""

import os

import numpy as np

from cpython.unicode cimport PyUnicode_DecodeUTF8
from cython cimport final
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fastlin._kernels.matrix.simd_dispatch cimport prefetch
from fastlin._kernels.parsing.buffers cimport free_buffer, reserve_buffer
from fastlin._kernels.parsing.sorting cimport sort_by_upper_32_bits

cdef enum:
    PREFETCH_DISTANCE = 16  # the number of terms between a prefetch and the use of its data
    MIN_SLOTS = 64
    MAX_SLOTS_TO_QUADRUPLE = 1 << 20  # a smaller table grows by 4, which saves rehashing, and a larger one by 2
    PACKED_PADDING = 8
    SORT_KEY_BYTES = 4

cdef struct SortRange:  # term_ids[start:stop], whose terms share their first `depth` bytes
    Py_ssize_t start
    Py_ssize_t stop
    Py_ssize_t depth

HASH_SEED = int.from_bytes(os.urandom(8))  # prevents hash flooding; no result depends on it


cdef inline bint exceeds_load_factor(Py_ssize_t n_terms, Py_ssize_t n_slots) noexcept nogil:
    """The maximum load factor is 2/3."""
    return 3 * n_terms > 2 * n_slots


cdef inline uint64_t attach_sort_key(const HashTable* table, uint32_t term_id, Py_ssize_t depth) noexcept nogil:
    """Return `term_id` with a key in the upper 32 bits: the four bytes of its term at `depth`, in big-endian order.

    Each byte is incremented, so that 0 can mark the end of the term. This cannot overflow, as UTF-8 has no byte 255.
    """
    cdef const int64_t* bounds = <const int64_t*> table.offsets.data + term_id
    cdef const uint8_t* text = <const uint8_t*> table.text.data
    cdef uint64_t sort_key = 0
    cdef Py_ssize_t offset
    for offset in range(bounds[0] + depth, bounds[0] + depth + SORT_KEY_BYTES):
        sort_key = (sort_key << 8) | (text[offset] + 1 if offset < bounds[1] else 0)
    return (sort_key << 32) | term_id


@final
cdef class TermTable:
    """A hash table from terms to IDs, which are assigned in the order of insertion.

    Several threads may look up terms concurrently, provided that none inserts.
    """

    def __cinit__(self):
        cdef int64_t* offsets = <int64_t*> reserve_buffer(&self.hash_table.offsets, sizeof(int64_t))
        offsets[0] = 0
        reserve_buffer(&self.hash_table.text, 0)
        self.reserve_slots(1)

    def __dealloc__(self):
        free_buffer(&self.hash_table.text)
        free_buffer(&self.hash_table.offsets)

    cdef void load_key(self, Py_ssize_t term_id, Key* key) noexcept nogil:
        """Fill `key` for a term of the table."""
        cdef const int64_t* bounds = <const int64_t*> self.hash_table.offsets.data + term_id
        init_key(self.hash_table.text.data + bounds[0], bounds[1] - bounds[0], key)

    cdef int reserve_slots(self, Py_ssize_t n_new_terms) except -1 nogil:
        """Rehash into a larger table if `n_new_terms` more terms would not fit. This invalidates slot pointers."""
        cdef Py_ssize_t n_required = self.n_terms + n_new_terms
        cdef Py_ssize_t n_slots = self.hash_table.slot_mask + 1
        cdef uint64_t[::1] slot_memory
        cdef Key[PREFETCH_DISTANCE] pending_keys  # a ring buffer of the keys whose slots are being prefetched
        cdef Key* key
        cdef Slot* slot
        cdef Py_ssize_t i
        if not exceeds_load_factor(n_required, n_slots):
            return 0
        while exceeds_load_factor(n_required, n_slots) or n_slots < MIN_SLOTS:
            n_slots *= 4 if n_slots < MAX_SLOTS_TO_QUADRUPLE else 2
        with gil:
            if n_required >= 1 << 31:
                raise ValueError("A vocabulary is limited to 2,147,483,647 terms. Use HashingVectorizer.")
            # NumPy, unlike calloc, requests huge pages for a large array.
            self.slot_array = np.zeros(n_slots * sizeof(Slot) // sizeof(uint64_t), np.uint64)
            slot_memory = self.slot_array
        self.hash_table.slots = <Slot*> &slot_memory[0]
        self.hash_table.slot_mask = n_slots - 1
        for i in range(self.n_terms + PREFETCH_DISTANCE):
            key = pending_keys + i % PREFETCH_DISTANCE
            if i >= PREFETCH_DISTANCE:
                slot = find_slot(&self.hash_table, key)
                slot[0] = Slot(key.prefix, compute_tag(key), i - PREFETCH_DISTANCE)
            if i < self.n_terms:
                self.load_key(i, key)
                prefetch(get_first_probe(&self.hash_table, key))
        return 0

    cdef int32_t insert_term(self, Slot* slot, const Key* key) except -1 nogil:
        """Store a term in the empty `slot` from `find_slot`, and return its ID. Call `reserve_slots` before both."""
        cdef int64_t* offsets = <int64_t*> reserve_buffer(
            &self.hash_table.offsets, (self.n_terms + 2) * sizeof(int64_t)
        )
        cdef int64_t start = offsets[self.n_terms]
        cdef char* text = reserve_buffer(&self.hash_table.text, start + key.length)
        memcpy(text + start, key.text, key.length)
        offsets[self.n_terms + 1] = start + key.length
        slot[0] = Slot(key.prefix, compute_tag(key), self.n_terms)
        self.n_terms += 1
        return slot.term_id

    def add_terms(self, const uint8_t[::1] packed, const int64_t[::1] offsets):
        """Insert the packed terms that are new. The caller must have validated `offsets`.

        Returns an int32 array with the ID of each of the `len(offsets) - 1` terms.
        """
        cdef Py_ssize_t n_input_terms = len(offsets) - 1
        cdef Key[PREFETCH_DISTANCE] pending_keys  # a ring buffer of the keys whose slots are being prefetched
        cdef Key* key
        cdef Slot* slot
        cdef Py_ssize_t i
        term_id_array = np.empty(n_input_terms, np.int32)
        cdef int32_t[::1] term_ids = term_id_array
        with nogil:
            self.reserve_slots(n_input_terms)
            for i in range(n_input_terms + PREFETCH_DISTANCE):
                key = pending_keys + i % PREFETCH_DISTANCE
                if i >= PREFETCH_DISTANCE:
                    slot = find_slot(&self.hash_table, key)
                    if slot.tag == EMPTY_TAG:
                        self.insert_term(slot, key)
                    term_ids[i - PREFETCH_DISTANCE] = slot.term_id
                if i < n_input_terms:
                    init_key(<const char*> &packed[offsets[i]], offsets[i + 1] - offsets[i], key)
                    prefetch(get_first_probe(&self.hash_table, key))
        return term_id_array

    def pack_terms(self, const int64_t[::1] term_ids):
        """Return the terms with the IDs `term_ids` in packed form, as `(packed, offsets)`."""
        cdef const char* text = self.hash_table.text.data
        cdef const int64_t* text_offsets = <const int64_t*> self.hash_table.offsets.data
        cdef Py_ssize_t n_selected = len(term_ids)
        cdef Py_ssize_t i
        cdef int64_t[::1] offsets = np.zeros(n_selected + 1, np.int64)
        with nogil:
            for i in range(n_selected):
                offsets[i + 1] = offsets[i] + text_offsets[term_ids[i] + 1] - text_offsets[term_ids[i]]
        cdef uint8_t[::1] packed = np.zeros(offsets[n_selected] + PACKED_PADDING, np.uint8)
        with nogil:
            for i in range(n_selected):
                prefetch(text + text_offsets[term_ids[min(i + PREFETCH_DISTANCE, n_selected - 1)]])
                memcpy(&packed[offsets[i]], text + text_offsets[term_ids[i]], offsets[i + 1] - offsets[i])
        return packed.base, offsets.base

    def sort_term_ids(self, int64_t[::1] term_ids):
        """Sort the distinct `term_ids` in place by the code points of their terms, which is the order of their bytes.

        This is a most-significant-digit radix sort with digits of four bytes: each range of terms that share a prefix
        is sorted by its next four bytes, which are stored temporarily in the upper half of each ID.
        """
        cdef Py_ssize_t n_ids = len(term_ids)
        cdef uint64_t* items = <uint64_t*> &term_ids[0]
        cdef uint64_t[::1] workspace = np.empty(n_ids + 1, np.uint64)
        # The ranges on the stack are disjoint, and each has at least two terms.
        cdef uint8_t[::1] stack_memory = np.empty((n_ids // 2 + 2) * sizeof(SortRange), np.uint8)
        cdef SortRange* stack = <SortRange*> &stack_memory[0]
        cdef Py_ssize_t stack_size = 1
        cdef SortRange current
        cdef Py_ssize_t i, group_start
        cdef uint64_t group_key
        stack[0] = SortRange(0, n_ids, 0)
        with nogil:
            while stack_size:
                stack_size -= 1
                current = stack[stack_size]
                for i in range(current.start, current.stop):
                    items[i] = attach_sort_key(&self.hash_table, <uint32_t> items[i], current.depth)
                sort_by_upper_32_bits(items + current.start, current.stop - current.start, &workspace[0])
                # Push each group of equal keys, unless the key is 0, which means that its terms have ended.
                group_start = current.start
                for i in range(current.start + 1, current.stop + 1):
                    group_key = items[group_start] >> 32
                    if i == current.stop or (items[i] >> 32) != group_key:
                        if i - group_start > 1 and group_key != 0:
                            stack[stack_size] = SortRange(group_start, i, current.depth + SORT_KEY_BYTES)
                            stack_size += 1
                        group_start = i
            for i in range(n_ids):
                items[i] = <uint32_t> items[i]  # removes the key


def unpack_terms(const uint8_t[::1] packed, const int64_t[::1] offsets, const int64_t[::1] term_ids):
    """Return the packed terms with the IDs `term_ids` as a list of strings."""
    cdef const char* text = <const char*> &packed[0]
    cdef Py_ssize_t i
    cdef int64_t start, stop
    cdef list terms = []
    for i in range(len(term_ids)):
        start = offsets[term_ids[i]]
        stop = offsets[term_ids[i] + 1]
        terms.append(PyUnicode_DecodeUTF8(text + start, stop - start, "surrogatepass"))
    return terms
