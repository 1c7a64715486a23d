/* Portable wrappers for 64-bit integer operations that each compile to one instruction, and related constants. */
#ifndef FASTLIN_BITS_H
#define FASTLIN_BITS_H

#include <stdint.h>
#include <string.h>

/* 2^64 divided by the golden ratio: the multiplier of Fibonacci hashing (Knuth, TAOCP vol. 3, section 6.4). */
#define FIBONACCI_MULTIPLIER 0x9e3779b97f4a7c15ULL

/* A product with this constant repeats a byte in all eight bytes of a word. */
#define ONE_IN_EACH_BYTE 0x0101010101010101ULL

/* multiply_high returns the upper 64 bits of the 128-bit product. The two counts are undefined for an argument of 0. */
#if defined(__GNUC__)
#define multiply_high(a, b) ((uint64_t)(((unsigned __int128)(a) * (b)) >> 64))
#define count_leading_zeros(value) __builtin_clzll(value)
#define count_trailing_zeros(value) __builtin_ctzll(value)
#else
#include <intrin.h>
#define multiply_high(a, b) __umulh(a, b)

static inline int count_leading_zeros(uint64_t value) {
    unsigned long bit_index;
    _BitScanReverse64(&bit_index, value);
    return 63 - (int)bit_index;
}

static inline int count_trailing_zeros(uint64_t value) {
    unsigned long bit_index;
    _BitScanForward64(&bit_index, value);
    return (int)bit_index;
}
#endif

/* An unaligned load. All supported processors are little-endian, so the first byte is the least significant. */
static inline uint64_t load_uint64(const void *address) {
    uint64_t value;
    memcpy(&value, address, sizeof value);
    return value;
}

#endif
