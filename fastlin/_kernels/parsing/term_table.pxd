# A hash table from UTF-8 terms to consecutive IDs, with open addressing and linear probing.
#
# Terms are read in 8-byte words, so the eight bytes after a term that is looked up must be readable.

from cython cimport final
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcmp

from fastlin._kernels.parsing.bits cimport FIBONACCI_MULTIPLIER, load_uint64, multiply_high
from fastlin._kernels.parsing.buffers cimport Buffer


cdef enum:
    PREFIX_BYTES = 8
    EMPTY_TAG = 0
    MAX_TAGGED_LENGTH = 254

cdef struct Slot:
    uint64_t prefix  # the first PREFIX_BYTES of the term; most lookups therefore never read the stored text
    uint32_t tag  # see compute_tag; EMPTY_TAG if the slot is unused
    int32_t term_id

cdef struct Key:  # a term to look up
    const char* text
    Py_ssize_t length
    uint64_t prefix
    uint64_t hash

cdef struct HashTable:
    Slot* slots
    uint64_t slot_mask  # the number of slots, which is a power of two, minus 1
    Buffer text  # the concatenated terms
    Buffer offsets  # int64; the term with ID k is text[offsets[k]:offsets[k + 1]]

cdef uint64_t HASH_SEED


cdef inline uint64_t mix_bits(uint64_t value) noexcept nogil:
    """Return the XOR of the two halves of a 128-bit product: the folded multiply of hash functions such as wyhash."""
    return multiply_high(value, FIBONACCI_MULTIPLIER) ^ (value * FIBONACCI_MULTIPLIER)


cdef inline void init_key(const char* text, Py_ssize_t length, Key* key) noexcept nogil:
    """Fill `key` for the term `text[:length]`, which it refers to without a copy."""
    cdef uint64_t prefix = 0
    if length:
        # The mask clears the bytes after the end of a short term.
        prefix = load_uint64(text) & (~0ULL >> (64 - 8 * min(length, PREFIX_BYTES)))
    cdef uint64_t hash = mix_bits(prefix ^ HASH_SEED) + length
    cdef Py_ssize_t offset = PREFIX_BYTES
    while offset < length:
        # The last word overlaps the previous one, so that it contains only bytes of the term.
        hash = mix_bits(hash ^ load_uint64(text + min(offset, length - 8)))
        offset += 8
    key.text = text
    key.length = length
    key.prefix = prefix
    key.hash = hash


cdef inline uint32_t compute_tag(const Key* key) noexcept nogil:
    """Return the upper 24 bits of the hash, followed by a byte that holds the clipped length plus 1 and is never 0."""
    return (<uint32_t> (key.hash >> 40) << 8) | <uint32_t> (min(key.length, MAX_TAGGED_LENGTH) + 1)


cdef inline Slot* get_first_probe(const HashTable* table, const Key* key) noexcept nogil:
    """Return the slot at which `find_slot` starts, for prefetching."""
    return table.slots + (key.hash & table.slot_mask)


cdef inline Slot* find_slot(const HashTable* table, const Key* key) noexcept nogil:
    """Return the slot that holds the term, or the empty slot in which to insert it."""
    cdef uint64_t slot_index = key.hash & table.slot_mask
    cdef uint32_t tag = compute_tag(key)
    cdef const int64_t* bounds
    cdef Slot* slot
    while True:
        slot = table.slots + slot_index
        if slot.tag == tag and slot.prefix == key.prefix:
            if key.length <= PREFIX_BYTES:
                return slot
            bounds = <const int64_t*> table.offsets.data + slot.term_id
            if bounds[1] - bounds[0] == key.length and memcmp(table.text.data + bounds[0], key.text, key.length) == 0:
                return slot
        elif slot.tag == EMPTY_TAG:
            return slot
        slot_index = (slot_index + 1) & table.slot_mask


@final
cdef class TermTable:
    cdef HashTable hash_table
    cdef object slot_array  # owns the memory of hash_table.slots
    cdef readonly Py_ssize_t n_terms

    cdef int reserve_slots(self, Py_ssize_t n_new_terms) except -1 nogil
    cdef int32_t insert_term(self, Slot* slot, const Key* key) except -1 nogil
    cdef void load_key(self, Py_ssize_t term_id, Key* key) noexcept nogil
