"""Fast paths for CSV: splitting of lines without quotes into cells, and parsing of cells that are simple numbers.

Cells are in the layout of an Arrow large string array: cell k is `cells[offsets[k]:offsets[k + 1]]`. For other input,
both functions report failure, and the caller falls back to Arrow's general but slower routines.
"""

import numpy as np

from libc.math cimport NAN
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcpy, memset

from fastlin._kernels.parsing.bits cimport ONE_IN_EACH_BYTE, load_uint64
from fastlin._kernels.parsing.decimals cimport READ_PADDING, parse_float

cdef enum:
    FIXED_COPY_BYTES = 16  # a copy of this constant size is one SIMD move
    MAX_NUMBER_LENGTH = 40
    TILE_ROWS = 64  # the number of rows that stay in the cache while all their columns are processed


cdef inline void copy_cell(uint8_t* target, const uint8_t* cell, Py_ssize_t length, bint may_overrun) noexcept nogil:
    """`may_overrun` means that `FIXED_COPY_BYTES` can be read from `cell` and written to `target`."""
    if length <= FIXED_COPY_BYTES and may_overrun:
        memcpy(target, cell, FIXED_COPY_BYTES)
    else:
        memcpy(target, cell, length)


cdef inline Py_ssize_t get_cell_length(const uint8_t* text, const int32_t* bounds, bint is_last_column) noexcept nogil:
    """Return the length of the cell between the separators at `bounds[0]` and `bounds[1]`, without the CR of a CRLF."""
    cdef Py_ssize_t length = bounds[1] - bounds[0] - 1
    if is_last_column and length > 0 and text[bounds[1] - 1] == c"\r":
        length -= 1
    return length


cdef inline uint64_t match_bytes(uint64_t word, uint8_t byte) noexcept nogil:
    """Return a word with 1 in each byte in which `word` equals `byte`, and 0 in the others.

    This is the exact SWAR (SIMD within a register) test for zero bytes in Warren's Hacker's Delight, section 6-1.
    """
    cdef uint64_t low_seven_bits = 0x7f * ONE_IN_EACH_BYTE
    cdef uint64_t differences = word ^ (byte * ONE_IN_EACH_BYTE)
    # The sum carries into a byte's high bit if any of its low seven bits is set, and never carries into the next byte.
    cdef uint64_t high_bit_if_nonzero = ((differences & low_seven_bits) + low_seven_bits) | differences
    return (~high_bit_if_nonzero >> 7) & ONE_IN_EACH_BYTE


cdef Py_ssize_t count_byte(uint8_t byte, const uint8_t* text, Py_ssize_t n_bytes) noexcept nogil:
    cdef const uint8_t* match = <const uint8_t*> memchr(text, byte, n_bytes)
    cdef Py_ssize_t n_matches = 0
    while match != NULL:
        n_matches += 1
        match = <const uint8_t*> memchr(match + 1, byte, text + n_bytes - match - 1)
    return n_matches


cdef inline Py_ssize_t find_separators(
    const uint8_t* text, Py_ssize_t n_bytes, uint8_t delimiter, int32_t* positions
) noexcept nogil:
    """Write the position of each delimiter and LF, and return their number. `positions` needs `n_bytes + 1` entries.

    To avoid unpredictable branches, every position is stored, but is retained only if it holds a separator.
    """
    cdef Py_ssize_t n_separators = 0
    cdef Py_ssize_t position, k
    cdef uint64_t word, matches
    for position in range(0, n_bytes - 7, 8):
        word = load_uint64(text + position)
        matches = match_bytes(word, delimiter) | match_bytes(word, c"\n")
        for k in range(8):
            positions[n_separators] = position + k
            n_separators += (matches >> (8 * k)) & 1
    for position in range(n_bytes // 8 * 8, n_bytes):
        positions[n_separators] = position
        n_separators += text[position] == delimiter or text[position] == c"\n"
    return n_separators


def split_cells(const uint8_t[::1] block, uint8_t delimiter, Py_ssize_t n_columns):
    """Split lines of delimited text into cells. Quotes have no special meaning.

    Returns None unless `block` is shorter than 2 GiB, and consists of lines that end in LF or CRLF, contain no other
    CR, and have exactly `n_columns` >= 2 cells. Otherwise:

    Returns
    -------
    offsets : int64 array of shape (n_columns * n_rows + 1,)
        The cells are in column-major order.
    cells : uint8 array
    """
    cdef Py_ssize_t n_bytes = len(block)
    if not 0 < n_bytes < INT32_MAX or n_columns < 2 or block[n_bytes - 1] != c"\n":
        return None

    # Cell k, in row-major order, lies between the positions separators[k] and separators[k + 1].
    cdef const uint8_t* text = &block[0]
    cdef int32_t[::1] separator_array = np.empty(n_bytes + 2, np.int32)
    cdef int32_t* separators = &separator_array[0]
    cdef Py_ssize_t n_cells, n_rows, n_carriage_returns
    with nogil:
        separators[0] = -1
        n_cells = find_separators(text, n_bytes, delimiter, separators + 1)
        n_rows = count_byte(c"\n", text, n_bytes)
        n_carriage_returns = count_byte(c"\r", text, n_bytes)
    if n_cells % n_columns != 0 or n_cells // n_columns != n_rows:
        return None

    # Check the line endings, and add up the bytes of each column.
    cdef int64_t[::1] column_offsets = np.zeros(n_columns + 1, np.int64)
    cdef const int32_t* bounds
    cdef Py_ssize_t row, column
    cdef Py_ssize_t n_crlf_lines = 0
    cdef bint is_rectangular = True
    with nogil:
        for row in range(n_rows):
            bounds = separators + row * n_columns
            if text[bounds[n_columns]] != c"\n":
                is_rectangular = False
                break
            if text[bounds[n_columns] - 1] == c"\r":
                n_crlf_lines += 1
            for column in range(n_columns):
                column_offsets[column + 1] += get_cell_length(text, bounds + column, column == n_columns - 1)
    if not is_rectangular or n_crlf_lines != n_carriage_returns:
        return None

    # Transpose the cells, one tile of rows at a time. column_offsets[column] advances to the end of the column.
    offset_array = np.empty(n_cells + 1, np.int64)
    cell_array = np.empty(n_bytes, np.uint8)
    cdef int64_t[::1] offsets = offset_array
    cdef uint8_t[::1] cells = cell_array
    cdef int64_t[::1] column_ends = np.empty(n_columns, np.int64)
    cdef Py_ssize_t tile, source_offset, length
    cdef int64_t target_offset
    cdef bint may_overrun
    with nogil:
        for column in range(n_columns):
            column_offsets[column + 1] += column_offsets[column]
            column_ends[column] = column_offsets[column + 1]
        offsets[n_cells] = column_offsets[n_columns]
        for tile in range((n_rows + TILE_ROWS - 1) // TILE_ROWS):
            for column in range(n_columns):
                target_offset = column_offsets[column]
                for row in range(tile * TILE_ROWS, min((tile + 1) * TILE_ROWS, n_rows)):
                    bounds = separators + row * n_columns + column
                    source_offset = bounds[0] + 1
                    length = get_cell_length(text, bounds, column == n_columns - 1)
                    may_overrun = (
                        source_offset + FIXED_COPY_BYTES <= n_bytes
                        and target_offset + FIXED_COPY_BYTES <= column_ends[column]
                    )
                    copy_cell(&cells[target_offset], text + source_offset, length, may_overrun)
                    offsets[column * n_rows + row] = target_offset
                    target_offset += length
                column_offsets[column] = target_offset
    return offset_array, cell_array


def parse_numeric_cells(const int64_t[::1] offsets, const uint8_t[::1] cells, double[::1] out):
    """Parse each cell as a float64, with NaN for an empty cell.

    This replaces Arrow's `cast`, which is slower on small integers.

    Parameters
    ----------
    offsets : int64 array of shape (n_rows + 1,)
    cells : uint8 array
    out : output array of shape (n_rows,)

    Returns
    -------
    bool
        False if `offsets` is invalid, or if a cell is longer than `MAX_NUMBER_LENGTH` or contains anything other than
        one number. `out` is then incomplete.
    """
    cdef uint8_t[TILE_ROWS][MAX_NUMBER_LENGTH + READ_PADDING + 8] terminated_cells
    cdef Py_ssize_t n_rows = len(out)
    cdef Py_ssize_t n_bytes = len(cells)
    cdef Py_ssize_t tile_start = 0
    cdef Py_ssize_t tile_stop, row, length
    cdef uint8_t* cell
    cdef bint is_valid = len(offsets) == n_rows + 1
    with nogil:
        memset(terminated_cells, 0, sizeof(terminated_cells))
        while is_valid and tile_start < n_rows:
            tile_stop = min(tile_start + TILE_ROWS, n_rows)
            # `parse_float` needs NUL-terminated copies. All copies of a tile are made first, because loading a cell
            # directly after storing it would cause a store-forwarding stall.
            for row in range(tile_start, tile_stop):
                if not 0 <= offsets[row] <= offsets[row + 1] <= n_bytes:
                    is_valid = False
                    break
                length = offsets[row + 1] - offsets[row]
                if length > MAX_NUMBER_LENGTH:
                    is_valid = False
                    break
                cell = terminated_cells[row - tile_start]
                if length:
                    copy_cell(cell, &cells[offsets[row]], length, offsets[row] + FIXED_COPY_BYTES <= n_bytes)
                cell[length] = 0
            if not is_valid:
                break
            for row in range(tile_start, tile_stop):
                cell = terminated_cells[row - tile_start]
                length = offsets[row + 1] - offsets[row]
                out[row] = NAN
                if length and parse_float(<char*> cell, &out[row]) != <char*> cell + length:
                    is_valid = False
            tile_start = tile_stop
    return is_valid
