# The fast paths of number parsing, which are inlined into their callers.
#
# A text to parse must end in a byte that is not a digit, and the READ_PADDING bytes after that must be readable.

from libc.stdint cimport int64_t, uint64_t

from fastlin._kernels.parsing.bits cimport ONE_IN_EACH_BYTE, count_trailing_zeros, load_uint64


cdef enum:
    READ_PADDING = 16
    MAX_FLOAT_BYTES = 32  # the number of bytes that `write_float` may write
    MAX_EXACT_DIGITS = 19  # a uint64 can hold every integer with this many decimal digits

cdef uint64_t[MAX_EXACT_DIGITS + 1] POWERS_OF_TEN

cdef const char* parse_float_general(const char* text, double* out) noexcept nogil
cdef bint convert_decimal(uint64_t significand, int64_t exponent, double* out) noexcept nogil
cdef char* write_integer(uint64_t value, char* out) noexcept nogil
cdef char* write_float(double value, int precision, char* out) noexcept nogil


cdef inline bint is_digit(char byte) noexcept nogil:
    return <unsigned char> (byte - c"0") < 10


cdef inline bint matches_letter(char byte, char lowercase_letter) noexcept nogil:
    """Compare without regard to case. The two cases of an ASCII letter differ only in the bit 0x20."""
    return (byte | 0x20) == lowercase_letter


cdef inline const char* parse_digits(const char* text, uint64_t* value) noexcept nogil:
    """Append the digits at `text` to `value`, modulo 2^64, and return a pointer to the first byte that is not a digit.

    Up to eight digits are converted at once by SWAR (SIMD within a register) arithmetic, as in Lemire (2021), "Number
    parsing at a gigabyte per second".
    """
    cdef uint64_t word, non_digit_flags
    cdef int n_digits = 8
    while n_digits == 8:
        # The XOR with "0" maps the digits to 0 to 9, and every other byte to a larger value. A byte is at least 10 if
        # its high bit is set either before or after the addition of 0x76 = 0x80 - 10.
        word = load_uint64(text) ^ (0x30 * ONE_IN_EACH_BYTE)
        non_digit_flags = ((word + 0x76 * ONE_IN_EACH_BYTE) | word) & (0x80 * ONE_IN_EACH_BYTE)
        n_digits = count_trailing_zeros(non_digit_flags) >> 3 if non_digit_flags else 8
        if n_digits == 0:
            break
        # The shift discards the other bytes and inserts leading zeros. Adjacent groups are then combined into numbers
        # of two, four and eight digits.
        word <<= 64 - 8 * n_digits
        word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ffULL
        word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffffULL
        word = (word * 10000 + (word >> 32)) & 0x00000000ffffffffULL
        value[0] = value[0] * POWERS_OF_TEN[n_digits] + word
        text += n_digits
    return text


cdef inline const char* parse_float(const char* text, double* out) noexcept nogil:
    """Store the float64 nearest to the number at `text`. Return a pointer past the number, or NULL if there is none.

    The form `-123.456`, with at most 19 digits, is handled here, and all others by `parse_float_general`.
    """
    if is_digit(text[0]) and <unsigned char> text[1] <= c" ":  # a single digit before whitespace or NUL
        out[0] = text[0] - c"0"
        return text + 1

    # Signs are unpredictable, so they are handled by arithmetic instead of branches.
    cdef bint is_negative = text[0] == c"-"
    cdef const char* integer_start = text + is_negative
    cdef uint64_t significand = 0
    cdef const char* integer_end = parse_digits(integer_start, &significand)
    cdef const char* end = integer_end
    cdef int64_t decimal_places = 0
    if integer_end[0] == c".":
        end = parse_digits(integer_end + 1, &significand)
        decimal_places = end - (integer_end + 1)
    cdef int64_t n_digits = integer_end - integer_start + decimal_places
    if integer_start[0] == c"0":
        n_digits -= 1  # a leading zero cannot cause overflow
    if integer_end == integer_start or n_digits > MAX_EXACT_DIGITS or matches_letter(end[0], c"e"):
        return parse_float_general(text, out)

    # If both operands are exact in float64, one division is correctly rounded: the fast path of Clinger (1990), "How to
    # read floating point numbers accurately". The conversions go through int64, for which x86 has an instruction.
    cdef double signed_divisor
    if significand < (1ULL << 49) and decimal_places < MAX_EXACT_DIGITS:
        signed_divisor = <double> <int64_t> POWERS_OF_TEN[decimal_places] * (1 - 2 * is_negative)
        out[0] = <double> <int64_t> significand / signed_divisor
        return end
    if not convert_decimal(significand, -decimal_places, out):
        return parse_float_general(text, out)
    out[0] = -out[0] if is_negative else out[0]
    return end
