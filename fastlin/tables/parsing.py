"""Parsing of a column's cells as numbers, in any common locale, or as dates."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastlin._data.adapters.matrices import MAX_ABS_VALUE
from fastlin._kernels.parsing.csv_cells import parse_numeric_cells
from fastlin._utils.arrays import Floats, Mask, as_aligned_contiguous
from fastlin.tables.column import Column, find_missing
from fastlin.tables.table_view import NumberFormat, import_pyarrow

# The thousands separators other than the point and the comma: apostrophes, and ordinary and non-breaking spaces.
THOUSANDS_SEPARATORS = "[ '\u2019\u00a0\u202f]"
OTHER_SEPARATOR = {".": ",", ",": "."}
MAX_NUMBER_LENGTH = 40  # of a cell that counts as evidence for the decimal separator
MICROSECONDS_PER_SECOND = 1e6
MICROSECONDS_PER_DAY = 86_400e6
TIMESTAMP_TYPES = (("us", None), ("us", "UTC"), ("ns", None), ("ns", "UTC"))  # units and time zones, tried in order


def _build_number_pattern(decimal: str) -> str:
    """Return a regular expression for numbers with this decimal separator and optional thousands separators."""
    first_group = r"[1-9]\d{0,2}"
    grouped_by_punctuation = rf"{first_group}(\{OTHER_SEPARATOR[decimal]}\d{{3}})+"
    grouped_by_spaces = rf"{first_group}({THOUSANDS_SEPARATORS}\d{{3}})+"
    integer_part = rf"(\d+|{grouped_by_punctuation}|{grouped_by_spaces})"
    return rf"^[+-]?({integer_part}(\{decimal}\d*)?|\{decimal}\d+)([eE][+-]?\d+)?$"


NUMBER_PATTERNS = {decimal: _build_number_pattern(decimal) for decimal in ".,"}


def infer_number_format(cells: Iterable[str], delimiter: str, decimal: str | None) -> NumberFormat:
    """Return the format of a file from a sample of its cells, unless the user specified `decimal`.

    A separator is inferred only if all numbers that are valid with just one of the two agree on it.
    """
    if decimal is not None:
        return NumberFormat(decimal, is_explicit=True)
    patterns = {separator: re.compile(pattern) for separator, pattern in NUMBER_PATTERNS.items()}
    candidates = {cell.strip() for cell in cells if len(cell) < MAX_NUMBER_LENGTH and ("." in cell or "," in cell)}
    observed_separators = set()
    for cell in candidates:
        valid_separators = [separator for separator, pattern in patterns.items() if pattern.match(cell)]
        if len(valid_separators) == 1:
            observed_separators.add(valid_separators[0])
    inferred = observed_separators.pop() if len(observed_separators) == 1 else None
    return NumberFormat(inferred, is_explicit=False, delimiter=delimiter)


def parse_numbers(column: Column) -> Floats:
    """Return the column as float64, with NaN for missing values and durations in seconds.

    An invalid, ambiguous or too large number raises `InputError`.
    """
    pa = import_pyarrow()
    cells = column.cells
    if pa.types.is_duration(cells.type):
        microseconds = cells.cast(pa.duration("us"), safe=False).cast(pa.int64())
        values = microseconds.to_numpy(zero_copy_only=False) / MICROSECONDS_PER_SECOND
    elif cells.type != pa.large_string() and (column.has_numeric_type or column.has_boolean_type):
        values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    else:
        values = _parse_number_strings(column)
    is_too_large = np.abs(values) > MAX_ABS_VALUE
    if is_too_large.any():
        raise column.make_error(int(is_too_large.argmax()), f"whose magnitude exceeds the limit of {MAX_ABS_VALUE:g}.")
    return np.asarray(values, np.float64)


def parse_float_literals(strings: Any) -> Floats | None:
    """Parse chunked large strings without nulls, with NaN for "". Return None unless all are float literals."""
    values = np.empty(len(strings))
    start = 0
    for chunk in filter(len, strings.chunks):
        _, offset_buffer, data_buffer = chunk.buffers()
        offsets = as_aligned_contiguous(np.frombuffer(offset_buffer, np.int64, len(chunk) + 1, 8 * chunk.offset))
        stop = start + len(chunk)
        if not parse_numeric_cells(offsets, np.frombuffer(data_buffer or b"", np.uint8), values[start:stop]):
            return None
        start = stop
    return values


def _parse_number_strings(column: Column) -> Floats:
    compute = import_pyarrow().compute
    strings = column.to_strings()
    is_point_decimal = column.table.number_format.resolve_decimal(".") == "."
    supports_fast_path = is_point_decimal or not compute.any(compute.match_substring(strings, ".")).as_py()
    values = parse_float_literals(strings) if supports_fast_path else None
    if values is not None:
        return values
    strings = _trim_and_mask_missing(strings)
    values = parse_float_literals(strings.fill_null("")) if supports_fast_path else None
    if values is not None:
        return values

    strings = compute.replace_substring(strings, "\N{MINUS SIGN}", "-")
    decimal = _choose_decimal_separator(column, strings)
    strings = compute.replace_substring_regex(strings, f"{THOUSANDS_SEPARATORS}|[{OTHER_SEPARATOR[decimal]}]", "")
    strings = compute.replace_substring(strings, ",", ".")
    return np.asarray(strings.cast(import_pyarrow().float64()).to_numpy(zero_copy_only=False))


def _choose_decimal_separator(column: Column, strings: Any) -> str:
    """Return the separator with which all `strings` are numbers. The table's `NumberFormat` decides if both fit."""
    compute = import_pyarrow().compute
    number_format = column.table.number_format
    is_valid = {
        decimal: _to_mask(compute.match_substring_regex(strings, pattern), null_value=True)
        for decimal, pattern in NUMBER_PATTERNS.items()
        if decimal == number_format.decimal or not number_format.is_explicit
    }
    valid_separators = [decimal for decimal, mask in is_valid.items() if mask.all()]
    if not valid_separators:
        best_mask = max(is_valid.values(), key=np.count_nonzero)
        raise column.make_error(
            int(best_mask.argmin()),
            "which is not a number in the format of the other cells.",
            hint="Correct the cell, leave it empty, or fit the model with the column listed in {parameter}.",
            parameter="categorical",
        )
    if len(valid_separators) == 1:
        return valid_separators[0]

    decimal = "."
    for separator in ".,":
        is_ambiguous = _to_mask(compute.match_substring(strings, separator), null_value=False)
        if is_ambiguous.any():
            resolved = number_format.resolve_decimal(separator)
            if resolved is None:
                raise column.make_error(
                    int(is_ambiguous.argmax()),
                    f"whose {separator!r} may be a thousands separator or a decimal separator.",
                    hint="Set {parameter} to the decimal separator.",
                    parameter="decimal",
                )
            decimal = resolved
    return decimal


def parse_dates(column: Column) -> Floats:
    """Return the days since 1970-01-01, in UTC if the times have a zone, with NaN for missing values."""
    pa = import_pyarrow()
    times = column.cells if column.has_date_type else _parse_date_strings(column)
    time_zone = times.type.tz if pa.types.is_timestamp(times.type) else None
    microseconds = times.cast(pa.timestamp("us", time_zone), safe=False).cast(pa.int64())
    return np.asarray(microseconds.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / MICROSECONDS_PER_DAY)


def _parse_date_strings(column: Column) -> Any:
    strings = _trim_and_mask_missing(column.to_strings())
    # 2024/03/31 and 2024.03.31 become 2024-03-31.
    strings = import_pyarrow().compute.replace_substring_regex(strings, r"^(\d{4})[/.](\d\d)[/.]", r"\1-\2-")
    times = _cast_to_timestamps(strings)
    if times is None:
        raise column.make_error(
            _find_first_invalid_date(strings),
            "but dates must be written as 2024-03-31 or 2024-03-31 14:05, either all with a time zone or all without,"
            " because other formats are ambiguous.",
            hint="Alternatively, fit the model with the column ignored or listed in {parameter}.",
            parameter="categorical",
        )
    return times


def _cast_to_timestamps(strings: Any) -> Any:
    """Return the ISO 8601 `strings` as timestamps, or None if any is invalid."""
    pa = import_pyarrow()
    for unit, time_zone in TIMESTAMP_TYPES:
        try:
            return strings.cast(pa.timestamp(unit, time_zone))
        except pa.ArrowInvalid:
            continue
    return None


def _find_first_invalid_date(strings: Any) -> int:
    """Bisect for the longest prefix that can be cast, because Arrow does not report the row that failed."""
    valid_length = 0
    invalid_length = len(strings)
    while invalid_length - valid_length > 1:
        length = (valid_length + invalid_length) // 2
        if _cast_to_timestamps(strings[:length]) is None:
            invalid_length = length
        else:
            valid_length = length
    return valid_length


def _trim_and_mask_missing(strings: Any) -> Any:
    """Return `strings` without surrounding whitespace, and with null for missing values."""
    compute = import_pyarrow().compute
    return compute.if_else(find_missing(strings), None, compute.utf8_trim_whitespace(strings))


def _to_mask(booleans: Any, *, null_value: bool) -> Mask:
    mask: Mask = booleans.fill_null(null_value).to_numpy(zero_copy_only=False)
    return mask
