"""Locale-independent conversion between float64 and decimal text.

Parsing is correctly rounded. It uses the Eisel-Lemire algorithm (Lemire 2021, "Number parsing at a gigabyte per
second"), which multiplies the digits by a 128-bit approximation of a power of ten. The rare inputs for which that
approximation cannot decide the rounding go to CPython's exact routine. Formatting uses the same table of powers.

This module must not import NumPy, because `fastlin-predict` uses it.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.conversion cimport PyOS_double_to_string, PyOS_string_to_double
from cpython.mem cimport PyMem_Free
from libc.math cimport INFINITY, NAN, fabs, signbit
from libc.stdint cimport UINT64_MAX, int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset, strlen

from fastlin._kernels.parsing.bits cimport count_leading_zeros, multiply_high


cdef enum:
    MAX_DECIMAL_EXPONENT = 330  # of the table of powers
    # A normal float64 is m * 2^(biased_exponent - EXPONENT_BIAS - FRACTION_BITS), for an integer m of 53 bits.
    FRACTION_BITS = 52
    EXPONENT_BIAS = 1023
    MAX_BIASED_EXPONENT = 2046
    # Every decimal with 15 digits survives a round trip through float64, and every float64 one through 17 digits.
    MIN_ROUND_TRIP_DIGITS = 15
    MAX_ROUND_TRIP_DIGITS = 17
    MAX_FIXED_NOTATION_DIGITS = 16  # `repr` uses scientific notation for more digits before the decimal point
    MAX_QUOTED_BYTES = 40  # of an invalid token in an error message

cdef struct WidePower:  # the value (high + low / 2^64) * 2^binary_exponent, rounded down; the top bit of `high` is set
    uint64_t high
    uint64_t low
    int64_t binary_exponent

cdef WidePower[2 * MAX_DECIMAL_EXPONENT + 1] WIDE_POWERS  # 10^k is at the index MAX_DECIMAL_EXPONENT + k


cdef int fill_power_tables() except -1:
    # These are Python integers, which have arbitrary precision.
    cdef object one = 1
    cdef object power = 1
    cdef int exponent
    for exponent in range(MAX_DECIMAL_EXPONENT + 1):
        n_bits = power.bit_length()
        high, low = divmod((power << 128) >> n_bits, one << 64)
        WIDE_POWERS[MAX_DECIMAL_EXPONENT + exponent] = WidePower(high, low, n_bits - 64)
        if exponent > 0:
            high, low = divmod((one << (127 + n_bits)) // power, one << 64)
            WIDE_POWERS[MAX_DECIMAL_EXPONENT - exponent] = WidePower(high, low, -63 - n_bits)
        if exponent <= MAX_EXACT_DIGITS:
            POWERS_OF_TEN[exponent] = power
        power *= 10
    return 0


fill_power_tables()


cdef inline uint64_t multiply_by_power(uint64_t value, const WidePower* power, uint64_t* middle_word) noexcept nogil:
    """Return the top word of the 192-bit product of `value` and the 128 bits of `power`, and store the next word."""
    cdef uint64_t low_product = multiply_high(value, power.low)
    middle_word[0] = value * power.high + low_product
    cdef bint carry = middle_word[0] < low_product
    return multiply_high(value, power.high) + carry


cdef bint convert_decimal(uint64_t significand, int64_t exponent, double* out) noexcept nogil:
    """Store the float64 nearest to `significand * 10^exponent`, by the Eisel-Lemire algorithm.

    Returns False, without a result, if the value is too close to a tie between two floats or outside the normal range.
    """
    if significand == 0 or (exponent == 0 and significand < (1ULL << (FRACTION_BITS + 1))):
        out[0] = <int64_t> significand
        return True
    if not -MAX_DECIMAL_EXPONENT <= exponent <= MAX_DECIMAL_EXPONENT:
        return False

    # Both factors have their top bit set, so the top word of the product has 63 or 64 bits, of which 53 are retained.
    cdef const WidePower* power = &WIDE_POWERS[MAX_DECIMAL_EXPONENT + exponent]
    cdef int normalization_shift = count_leading_zeros(significand)
    cdef uint64_t middle_word
    cdef uint64_t top_word = multiply_by_power(significand << normalization_shift, power, &middle_word)
    cdef int n_discarded_bits = 10 + (top_word >> 63)
    cdef int64_t biased_exponent = (
        power.binary_exponent - normalization_shift + 64 + n_discarded_bits + EXPONENT_BIAS + FRACTION_BITS
    )
    if not 0 < biased_exponent < MAX_BIASED_EXPONENT:
        return False

    # The product was rounded down, so the rounding is undecided at a tie and just below one.
    cdef uint64_t half = 1ULL << (n_discarded_bits - 1)
    cdef uint64_t remainder = top_word & (2 * half - 1)
    if (remainder == half and middle_word == 0) or (remainder == half - 1 and middle_word >= UINT64_MAX - 2):
        return False

    # The mantissa's leading bit adds 1 to the exponent field. So does a carry out of the rounding, as it should.
    cdef bint rounds_up = remainder >= half
    cdef uint64_t mantissa = (top_word >> n_discarded_bits) + rounds_up
    cdef uint64_t bits = (<uint64_t> (biased_exponent - 1) << FRACTION_BITS) + mantissa
    memcpy(out, &bits, sizeof(double))
    return True


cdef inline bint starts_with_word(const char* text, const char* lowercase_word) noexcept nogil:
    """Compare without regard to case."""
    while lowercase_word[0] and matches_letter(text[0], lowercase_word[0]):
        text += 1
        lowercase_word += 1
    return lowercase_word[0] == 0


cdef inline const char* skip_sign(const char* text) noexcept nogil:
    return text + 1 if text[0] == c"-" or text[0] == c"+" else text


cdef const char* parse_float_general(const char* text, double* out) noexcept nogil:
    """The general case of `parse_float`: a plus sign, any number of digits, an exponent, infinity and NaN."""
    cdef const char* cursor = skip_sign(text)
    cdef double sign = -1 if text[0] == c"-" else 1
    if starts_with_word(cursor, "nan"):
        out[0] = NAN
        return cursor + 3
    if starts_with_word(cursor, "inf"):
        out[0] = sign * INFINITY
        return cursor + (8 if starts_with_word(cursor, "infinity") else 3)

    # Read the first MAX_EXACT_DIGITS significant digits as `significand * 10^exponent`.
    cdef uint64_t significand = 0
    cdef int64_t exponent = 0
    cdef bint has_digits = False
    cdef bint is_after_point = False
    cdef bint is_truncated = False
    while is_digit(cursor[0]) or (cursor[0] == c"." and not is_after_point):
        if cursor[0] == c".":
            is_after_point = True
        elif significand < POWERS_OF_TEN[MAX_EXACT_DIGITS - 1]:
            significand = 10 * significand + (cursor[0] - c"0")
            has_digits = True
            if is_after_point:
                exponent -= 1
        else:
            is_truncated = is_truncated or cursor[0] != c"0"
            if not is_after_point:
                exponent += 1
        cursor += 1
    if not has_digits:
        return NULL

    cdef int64_t explicit_exponent = 0
    cdef bint is_exponent_negative
    if matches_letter(cursor[0], c"e") and is_digit(skip_sign(cursor + 1)[0]):
        is_exponent_negative = cursor[1] == c"-"
        cursor = skip_sign(cursor + 1)
        while is_digit(cursor[0]):
            explicit_exponent = min(10 * explicit_exponent + (cursor[0] - c"0"), 1LL << 40)  # saturates
            cursor += 1
        exponent += -explicit_exponent if is_exponent_negative else explicit_exponent

    if not convert_decimal(significand, exponent, out):
        return parse_float_with_cpython(text, out)
    # A truncated value lies between `significand` and `significand + 1`, so both must round to the same float.
    cdef double upper_bound
    if is_truncated and not (convert_decimal(significand + 1, exponent, &upper_bound) and upper_bound == out[0]):
        return parse_float_with_cpython(text, out)
    out[0] *= sign
    return cursor


cdef const char* parse_float_with_cpython(const char* text, double* out) noexcept with gil:
    cdef char* end
    try:
        out[0] = PyOS_string_to_double(text, &end, NULL)
    except (ValueError, MemoryError):
        return NULL
    return end


cdef char* write_integer(uint64_t value, char* out) noexcept nogil:
    """Write the decimal digits of `value`, and return a pointer past them."""
    cdef int n_digits = 1
    cdef int i
    while n_digits <= MAX_EXACT_DIGITS and value >= POWERS_OF_TEN[n_digits]:
        n_digits += 1
    for i in range(n_digits - 1, -1, -1):
        out[i] = c"0" + value % 10
        value //= 10
    return out + n_digits


cdef inline uint64_t scale_to_integer(uint64_t bits, int64_t exponent) noexcept nogil:
    """Return `round(value * 10^exponent)` for the positive normal float64 with these bits. It must be below 10^18."""
    cdef const WidePower* power = &WIDE_POWERS[MAX_DECIMAL_EXPONENT + exponent]
    # The value is `mantissa * 2^binary_exponent`, where the mantissa is left-aligned and has its implicit bit restored.
    cdef int alignment_shift = 63 - FRACTION_BITS
    cdef uint64_t mantissa = (bits << alignment_shift) | (1ULL << 63)
    cdef int64_t binary_exponent = <int64_t> (bits >> FRACTION_BITS) - EXPONENT_BIAS - 63
    cdef uint64_t middle_word
    cdef uint64_t top_word = multiply_by_power(mantissa, power, &middle_word)
    cdef int64_t n_fractional_bits = -(binary_exponent + power.binary_exponent + 64)
    return ((top_word >> (n_fractional_bits - 1)) + 1) >> 1  # rounds half up


cdef char* write_float(double value, int precision, char* out) noexcept nogil:
    """Write `value` in the style of printf's "%g", and return a pointer past it.

    `precision` is the number of significant digits. If it is 0, the smallest of 15, 16 and 17 is used with which the
    text parses back to `value`. Trailing zeros are omitted.
    """
    cdef double magnitude = fabs(value)
    if not (magnitude == 0 or 1e-290 < magnitude < 1e290):  # not finite, or near the limits of the table of powers
        return write_float_with_cpython(value, precision, out)
    out[0] = c"-"
    out += signbit(value) != 0  # branchless: a positive number overwrites the minus sign
    cdef int max_integer_digits = precision if 0 < precision < MIN_ROUND_TRIP_DIGITS else MIN_ROUND_TRIP_DIGITS
    if magnitude < POWERS_OF_TEN[max_integer_digits] and magnitude == <int64_t> magnitude:
        return write_integer(<int64_t> magnitude, out)

    # 78913 / 2^18 approximates log10(2), which gives floor(log10(magnitude)) or one less. The estimate is one too small
    # if scaling to 17 digits gives 18.
    cdef uint64_t bits
    memcpy(&bits, &magnitude, sizeof(double))
    cdef int64_t floor_log10 = ((<int64_t> (bits >> FRACTION_BITS) - EXPONENT_BIAS) * 78913) >> 18
    floor_log10 += (
        scale_to_integer(bits, MAX_ROUND_TRIP_DIGITS - 1 - floor_log10) >= POWERS_OF_TEN[MAX_ROUND_TRIP_DIGITS]
    )

    cdef uint64_t significand = 1
    cdef int64_t exponent = 0
    cdef int64_t n_digits
    cdef double parsed_value
    for n_digits in range(precision if precision else MIN_ROUND_TRIP_DIGITS, MAX_ROUND_TRIP_DIGITS + 1):
        exponent = floor_log10 + 1 - n_digits
        significand = scale_to_integer(bits, -exponent)
        if precision or n_digits == MAX_ROUND_TRIP_DIGITS:
            break
        if convert_decimal(significand, exponent, &parsed_value) and parsed_value == magnitude:
            break
    while significand % 10 == 0:
        significand //= 10
        exponent += 1
    return write_decimal(significand, exponent, precision if precision else MAX_FIXED_NOTATION_DIGITS, out)


cdef inline char* write_decimal(
    uint64_t significand, int64_t exponent, int max_integer_digits, char* out
) noexcept nogil:
    """Write `significand * 10^exponent`, and return a pointer past it.

    As with "%g", the notation is scientific for a value below 1e-4 or with more than `max_integer_digits` digits before
    the decimal point.
    """
    cdef char[24] digits
    cdef int64_t n_digits = write_integer(significand, digits) - &digits[0]
    cdef int64_t scientific_exponent = n_digits + exponent - 1
    cdef bint is_scientific = not -4 <= scientific_exponent < max_integer_digits
    cdef int64_t n_integer_digits = 1 if is_scientific else scientific_exponent + 1
    if n_integer_digits <= 0:  # such as 0.00123
        memcpy(out, "0.000", 5)
        out += 2 - n_integer_digits
        memcpy(out, digits, n_digits)
        return out + n_digits
    memcpy(out, digits, min(n_integer_digits, n_digits))
    if n_integer_digits < n_digits:  # such as 12.3
        out[n_integer_digits] = c"."
        memcpy(out + n_integer_digits + 1, digits + n_integer_digits, n_digits - n_integer_digits)
        out += n_digits + 1
    else:  # such as 12300
        memset(out + n_digits, c"0", n_integer_digits - n_digits)
        out += n_integer_digits
    if not is_scientific:
        return out

    # The exponent has at least two digits. If it has two or more of its own, they overwrite the leading zero.
    cdef int64_t absolute_exponent = scientific_exponent if scientific_exponent >= 0 else -scientific_exponent
    memcpy(out, b"e+0" if scientific_exponent >= 0 else b"e-0", 3)
    return write_integer(absolute_exponent, out + (3 if absolute_exponent < 10 else 2))


cdef char* write_float_with_cpython(double value, int precision, char* out) noexcept with gil:
    cdef char* text = PyOS_double_to_string(value, b"g" if precision else b"r", precision, 0, NULL)
    cdef size_t length = strlen(text)
    memcpy(out, text, length)
    PyMem_Free(text)
    return out + length


def parse_floats(bytes text):
    """Return the whitespace-separated numbers in `text` as a memoryview of float64.

    Raises `ValueError` for a token that is not a finite number.
    """
    cdef bytes padded_text = text + bytes(READ_PADDING + 1)
    cdef const char* cursor = padded_text
    cdef const char* end = cursor + len(text)
    cdef const char* token = cursor
    cdef Py_ssize_t max_values = len(text) // 2 + 1
    cdef Py_ssize_t n_values = 0
    cdef bint is_valid = True
    value_bytes = bytearray(max_values * sizeof(double))
    cdef double* values = <double*> <char*> value_bytes
    with nogil:
        while is_valid and cursor < end:
            if cursor[0] == c" " or c"\t" <= cursor[0] <= c"\r":  # ASCII whitespace
                cursor += 1
                continue
            token = cursor
            cursor = parse_float(token, values + n_values)
            is_valid = cursor != NULL and <unsigned char> cursor[0] <= c" " and fabs(values[n_values]) < INFINITY
            n_values += 1
    if not is_valid:
        invalid_token = token[:min(end - token, MAX_QUOTED_BYTES)].split()[0].decode(errors="replace")
        raise ValueError(f"{invalid_token!r} is not a finite number")
    del value_bytes[n_values * sizeof(double):]
    return memoryview(value_bytes).cast("d")


def format_lines(list labels, const int32_t[::1] codes, const double[::1] values, bytes separator, int precision=0):
    """Format rows of numbers as lines of text, and return them as bytes.

    Parameters
    ----------
    labels : list of bytes, or None
        Line i starts with `labels[codes[i]]`, and has the separator before each number. If `labels` is None, the
        separator follows each number instead, as in a LIBLINEAR model file.
    codes : int32 buffer of shape (n_rows,)
        A code that is not an index into `labels` raises `IndexError`. If `labels` is None, only the length is used.
    values : float64 buffer of shape (n_rows * n_columns,)
        The numbers in row-major order.
    separator : bytes of length 1
    precision : int
        The number of significant digits, or 0 for as many as a round trip requires.
    """
    cdef Py_ssize_t n_rows = len(codes)
    cdef Py_ssize_t n_columns = len(values) // max(n_rows, 1)
    cdef bint has_labels = bool(labels)
    cdef char separator_byte = separator[0]
    cdef Py_ssize_t row, k
    cdef Py_ssize_t n_label_bytes = 0
    if has_labels:
        for row in range(n_rows):
            if not 0 <= codes[row] < len(labels):
                raise IndexError(codes[row])
            n_label_bytes += len(<bytes?> labels[codes[row]])

    cdef Py_ssize_t max_line_bytes = n_columns * (MAX_FLOAT_BYTES + 1) + 1
    cdef bytes text = PyBytes_FromStringAndSize(NULL, n_label_bytes + n_rows * max_line_bytes + 1)
    cdef char* out = PyBytes_AS_STRING(text)
    cdef bytes label
    for row in range(n_rows):
        if has_labels:
            label = labels[codes[row]]
            memcpy(out, <char*> label, len(label))
            out += len(label)
        for k in range(row * n_columns, (row + 1) * n_columns):
            if has_labels:
                out[0] = separator_byte
                out = write_float(values[k], precision, out + 1)
            else:
                out = write_float(values[k], precision, out)
                out[0] = separator_byte
                out += 1
        out[0] = c"\n"
        out += 1
    return text[:out - PyBytes_AS_STRING(text)]
