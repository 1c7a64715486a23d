"""Inference of a column's type from a sample of its cells."""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fastlin._utils.arrays import Indices
from fastlin.tables.column import Column, find_missing
from fastlin.tables.parsing import THOUSANDS_SEPARATORS, parse_float_literals
from fastlin.tables.table_view import import_pyarrow

ColumnType: TypeAlias = Literal["numbers", "dates", "categories", "text", "ignored"]

SAMPLE_SIZE = 2000  # cells; trades the reliability of the inference against its time
MAX_SAMPLED_LENGTH = 500  # characters of each sampled cell
MAX_DATE_LENGTH = 50  # Longer cells are not matched against the patterns, which bounds the time of backtracking.
MAX_NUMBER_LENGTH = 400

# A column holds identifiers if more than this fraction of its cells are distinct, in a sample of at least this size.
IDENTIFIER_FRACTION = 0.95
MIN_IDENTIFIER_SAMPLE_SIZE = 20

# A column may hold categories that are phrases if it has at most this many, each repeated this often on average.
MAX_PHRASE_CATEGORIES = 50
MIN_PHRASE_REPEATS = 5
# The mean number of words per cell from which a column is text. The more its cells repeat, the more words are required.
MIN_WORDS_IF_REPEATED = 4
MIN_WORDS = 3
MIN_WORDS_IF_MOSTLY_DISTINCT = 1.5
MAX_WORD_SPLITS = 20  # limits the influence of a few long cells on the mean

UNNAMED_COLUMN = re.compile(r"Unnamed: \d+|__index_level_\d+__")  # pandas's names for an index in CSV and Parquet

# These patterns accept more than `parsing` does, so that a column of prices or ambiguous dates raises an error instead
# of being encoded as categories.
NUMBER_LIKE = re.compile(
    r"[(+\u2212-]?[$€£¥]? ?[+-]?"  # an opening parenthesis or a sign, and a currency symbol
    rf"[.,]?\d([\d.,]|{THOUSANDS_SEPARATORS})*([eE][+-]?\d+)?"
    r" ?[%$€£¥)-]?"  # a unit, a closing parenthesis or a trailing minus
    r"|[+-]?inf"
)
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_LIKE = re.compile(
    r"([a-z]+,? )?"  # a weekday
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?"  # 2024-03-31
    r"|\d\d?[-/]\d\d?[-/](\d\d){1,2}"  # 3/31/24
    r"|\d\d?\.\d\d?\.(\d\d){1,2}"  # 31.3.2024
    rf"|\d\d?[a-z.]{{0,2}}[ -]{MONTH}[ ,-]+\d{{2,4}}"  # 31st march 2024
    rf"|{MONTH} \d\d?[a-z]{{0,2}},? \d{{4}})"  # march 31st, 2024
    r"(,?[ t]\d\d?:\d\d.*)?"  # a time
)


class IgnoreReason(StrEnum):
    """Why a column is ignored. The values are shown to users and saved in model files, so they must not change."""

    REQUESTED = "as asked"
    UNNAMED = "it has no name"
    EMPTY = "it is empty"
    IDENTIFIERS = "nearly every cell differs, as identifiers do (or name it as text, by characters)"


class InferredType(NamedTuple):
    column_type: ColumnType
    ignore_reason: IgnoreReason | None = None


def infer_column_type(column: Column) -> InferredType:
    """Infer the type from the column's name, its Arrow type and, for strings, an evenly spaced sample of its cells."""
    if not column.name or UNNAMED_COLUMN.fullmatch(column.name):
        return InferredType("ignored", IgnoreReason.UNNAMED)
    if column.cells.null_count == len(column.cells):
        return InferredType("ignored", IgnoreReason.EMPTY)
    if column.has_boolean_type:
        return InferredType("categories")
    if column.has_numeric_type:
        return InferredType("numbers")
    if column.has_date_type:
        return InferredType("dates")

    strings = column.to_strings()
    sampled_strings = _sample_evenly(strings, np.arange(len(strings)))
    if not column.has_dictionary_type and _are_float_literals(sampled_strings):
        return InferredType("numbers")
    if len(strings) > SAMPLE_SIZE and find_missing(sampled_strings).mean() > 0.5:
        sampled_strings = _sample_evenly(strings, np.flatnonzero(~find_missing(strings)))
    present_cells = sampled_strings.filter(~find_missing(sampled_strings)).to_pylist()
    sample = [cell[:MAX_SAMPLED_LENGTH].strip().lower() for cell in present_cells]
    if not sample:
        return InferredType("ignored", IgnoreReason.EMPTY)
    if column.has_dictionary_type:
        is_text = _is_free_text(sample) and len(set(sample)) > MAX_PHRASE_CATEGORIES
        return InferredType("text" if is_text else "categories")
    return _infer_string_type(sample, strings)


def _infer_string_type(sample: list[str], strings: Any) -> InferredType:
    if 2 * _count_matches(sample, DATE_LIKE, MAX_DATE_LENGTH) > len(sample):
        return InferredType("dates")
    if 2 * _count_matches(sample, NUMBER_LIKE, MAX_NUMBER_LENGTH) >= len(sample):
        return InferredType("numbers")
    if _is_free_text(sample):
        return InferredType("text")
    if _are_identifiers(sample, strings):
        return InferredType("ignored", IgnoreReason.IDENTIFIERS)
    return InferredType("categories")


def _sample_evenly(cells: Any, row_indices: Indices) -> Any:
    """Return at most `SAMPLE_SIZE` of the cells at `row_indices`."""
    mask = np.zeros(len(cells), bool)
    mask[row_indices[:: 1 + len(row_indices) // SAMPLE_SIZE]] = True
    return cells.filter(mask)  # `take` would first concatenate the chunks


def _are_float_literals(strings: Any) -> bool:
    """Return whether most strings are finite float literals, and all others are empty or NaN."""
    values = parse_float_literals(strings)
    return values is not None and bool(2 * np.isfinite(values).sum() > len(values)) and not np.isinf(values).any()


def _count_matches(cells: Iterable[str], pattern: re.Pattern[str], max_length: int) -> int:
    return sum(1 for cell in cells if len(cell) < max_length and pattern.fullmatch(cell))


def _is_free_text(sample: list[str]) -> bool:
    mean_words = sum(len(cell.split(maxsplit=MAX_WORD_SPLITS)) for cell in sample) / len(sample)
    distinct_cells = set(sample)
    if len(distinct_cells) <= min(MAX_PHRASE_CATEGORIES, len(sample) / MIN_PHRASE_REPEATS):
        # Tokenisation must not merge two phrases, as it would "type 1 diabetes" and "type 2 diabetes".
        token_sets = {frozenset(re.findall(r"\w\w+", cell)) for cell in distinct_cells}
        return mean_words >= MIN_WORDS_IF_REPEATED and len(token_sets) == len(distinct_cells)
    is_mostly_distinct = 2 * len(distinct_cells) > len(sample)
    return mean_words >= (MIN_WORDS_IF_MOSTLY_DISTINCT if is_mostly_distinct else MIN_WORDS)


def _are_identifiers(sample: list[str], strings: Any) -> bool:
    """Return whether nearly all cells are distinct, first in the sample and then in the complete column."""
    if len(sample) < MIN_IDENTIFIER_SAMPLE_SIZE or len(set(sample)) <= IDENTIFIER_FRACTION * len(sample):
        return False
    return bool(len(strings.unique()) > IDENTIFIER_FRACTION * np.count_nonzero(~find_missing(strings)))


class ColumnTypeSampler:
    """Infers a column's type from all its batches, because the first batch may be small or sorted.

    It retains the non-missing cells of evenly spaced rows, and records which of their values occur again later.
    """

    _template: Column  # the last batch's column without its rows, for its name and Arrow type

    def __init__(self) -> None:
        self._cells: list[str] = []
        self._row_indices = np.empty(0, np.int64)
        self._is_repeated = np.empty(0, bool)
        self._n_rows = 0
        self._stride = 1

    def update(self, column: Column) -> None:
        """Add the next batch."""
        pa = import_pyarrow()
        strings = column.to_strings()
        first_row = self._n_rows
        self._n_rows += len(strings)
        self._template = column._replace(cells=column.cells[:0])

        batch_rows = np.arange(-first_row % self._stride, len(strings), self._stride)
        batch_rows = batch_rows[~find_missing(strings.take(batch_rows))]
        self._cells += pa.compute.utf8_slice_codeunits(strings.take(batch_rows), 0, MAX_SAMPLED_LENGTH).to_pylist()
        self._row_indices = np.append(self._row_indices, first_row + batch_rows)
        self._is_repeated = np.append(self._is_repeated, np.zeros(len(batch_rows), bool))
        while len(self._cells) > SAMPLE_SIZE:
            self._cells = self._cells[::2]
            self._row_indices = self._row_indices[::2]
            self._is_repeated = self._is_repeated[::2]
            self._stride *= 2

        may_be_identifiers = 2 * len(set(self._cells)) > len(self._cells)
        if may_be_identifiers:
            sample_indices = pa.compute.index_in(strings, pa.array(self._cells, strings.type)).fill_null(-1).to_numpy()
            last_rows = np.zeros(len(self._cells) + 1, np.int64)  # The extra element absorbs the index -1.
            last_rows[sample_indices] = np.arange(first_row, self._n_rows)
            self._is_repeated |= last_rows[:-1] > self._row_indices

    def infer_type(self) -> InferredType:
        """Return the type that the batches so far indicate."""
        pa = import_pyarrow()
        cells = pa.chunked_array([self._cells], pa.large_string())
        if self._template.has_dictionary_type:
            cells = cells.dictionary_encode()
        inferred = infer_column_type(self._template._replace(cells=cells))
        if inferred.ignore_reason is IgnoreReason.IDENTIFIERS:
            # Each distinct value has one last occurrence, so this estimates the fraction of distinct values.
            distinct_fraction = 1 - self._is_repeated.mean()
            if distinct_fraction <= IDENTIFIER_FRACTION:
                return InferredType("categories")
        return inferred
