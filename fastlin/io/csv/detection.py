"""Detection of a CSV file's delimiter and header row from its first lines."""

import csv
import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from fastlin.exceptions import InputError, Location
from fastlin.io.atomic import Path
from fastlin.io.csv.layout import CsvLayout, Dialect, create_reader, is_blank, make_encoding_error, open_text
from fastlin.tables.labels import DEFAULT_LABEL_COLUMNS
from fastlin.tables.table_view import normalize_name

DELIMITERS = ",;\t|"  # in order of preference
SAMPLE_CHARACTERS = 2**17  # trades the evidence for the layout against the time to parse it once per delimiter
EXTRA_SAMPLE_LINES = 20  # so that the sample of a very wide table has several rows
MAX_TITLE_ROWS = 100  # before the header


class _Record(NamedTuple):
    last_line: int
    cells: list[str]


class _HeaderCandidate(NamedTuple):
    """The record `records[record_index]` of the sample as split by `delimiter`. The highest score wins."""

    score: tuple[int, ...]
    delimiter: str
    records: list[_Record]
    record_index: int


def detect_layout(
    path: Path, source_name: str, default_delimiter: str, dialect: Dialect, expected_columns: Collection[str]
) -> CsvLayout:
    """Find the delimiter and the header, skipping any title rows.

    The header is the row that contains the most names of `expected_columns`. If no row contains any, it is the first
    row that has as many cells as most later rows. `default_delimiter` wins a tie between delimiters.
    """
    with open_text(path, source_name, dialect.encoding) as text:
        lines = text.readlines(SAMPLE_CHARACTERS)
        lines += itertools.islice(text, EXTRA_SAMPLE_LINES)
    if "\0" in "".join(lines[:2]):
        raise make_encoding_error(path, source_name, dialect.encoding)

    expected_names = set(map(normalize_name, expected_columns))
    delimiters = [dialect.delimiter] if dialect.delimiter else dict.fromkeys(default_delimiter + DELIMITERS)
    candidates = [
        candidate
        for delimiter in delimiters
        for candidate in _iter_header_candidates(lines, delimiter, dialect.quotes, expected_names)
    ]
    if not candidates:
        raise InputError("the file is empty.", Location(source_name))
    best = max(candidates, key=lambda candidate: candidate.score)  # the first of equal scores
    header = best.records[best.record_index]
    return CsvLayout(
        path=path,
        source_name=source_name,
        encoding=dialect.encoding,
        delimiter=best.delimiter,
        quotes=dialect.quotes,
        header=header.cells,
        header_line=header.last_line,
        sample_rows=[record.cells for record in best.records[best.record_index + 1 :]],
        has_padded_quotes=_has_padded_quotes(lines, best.delimiter),
    )


def _iter_header_candidates(
    lines: list[str], delimiter: str, quotes: bool, expected_names: set[str]
) -> Iterator[_HeaderCandidate]:
    reader = create_reader(lines, delimiter, quotes)
    try:
        records = [_Record(reader.line_num, cells) for cells in reader if not is_blank(cells)]
    except csv.Error:
        return
    cell_count_frequencies = Counter(len(record.cells) for record in records)
    filled_row_cell_counts: set[int] = set()
    for index, (_, cells) in enumerate(records[:MAX_TITLE_ROWS]):
        # Below a filled row of the same length, "y" or "class" is more likely a value than a column name.
        is_below_filled_row = len(cells) in filled_row_cell_counts
        names = expected_names if is_below_filled_row else expected_names | set(DEFAULT_LABEL_COLUMNS)
        n_matches = _count_matching_names(cells, names, records)

        n_filled_cells = sum(1 for cell in cells if cell.strip())
        is_mostly_filled = 2 * n_filled_cells > len(cells)
        if is_mostly_filled:
            filled_row_cell_counts.add(len(cells))
        has_majority_length = 2 * cell_count_frequencies[len(cells)] > len(records) - index
        resembles_header = has_majority_length and is_mostly_filled and (len(cells) > 1 or n_matches > 0)
        yield _HeaderCandidate((n_matches, resembles_header, -index), delimiter, records, index)


def _count_matching_names(cells: list[str], names: set[str], records: list[_Record]) -> int:
    """Count the `names` among `cells`. A single match that other rows have in the same column is a value instead."""
    matching_columns = [column for column, cell in enumerate(cells) if normalize_name(cell) in names]
    if len(matching_columns) == 1:
        column = matching_columns[0]
        for _, other_cells in records:
            if column < len(other_cells) and other_cells[column] == cells[column] and other_cells != cells:
                return 0
    return len({normalize_name(cells[column]) for column in matching_columns})


def _has_padded_quotes(lines: list[str], delimiter: str) -> bool:
    if delimiter == " " or f'{delimiter} "' not in "".join(lines):
        return False
    return any(cell.startswith(' "') for cells in csv.reader(lines, delimiter=delimiter) for cell in cells[1:])
