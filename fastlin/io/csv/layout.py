"""The layout of a CSV file, and sequential reading of its records with their line numbers.

Python's `csv` module is slower than the parallel reader but counts lines, so it is used to locate errors.
"""

import codecs
import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TextIO

from fastlin.exceptions import InputError, Location
from fastlin.io.atomic import Path
from fastlin.io.streams import open_for_reading

MAX_CELL_BYTES = 2**26


class Dialect(NamedTuple):
    """The user's options for a CSV file, as in `read_table`. None means that the value is to be inferred."""

    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    decimal: str | None = None
    quotes: bool = True

    def validate(self) -> None:
        """Raise `InputError` if the encoding is unknown or the delimiter is unsupported."""
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise InputError(f"{self.encoding!r} is not the name of an encoding.") from None
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n'):
            raise InputError(
                f"The delimiter must be one ASCII character other than a quote or a line break, not {self.delimiter!r}."
            )


class CsvLayout(NamedTuple):
    """Where the table is in a CSV file, and how its cells are delimited.

    Attributes
    ----------
    path : path
    source_name : str
        The file's name in messages.
    encoding, delimiter : str
    quotes : bool
        Whether double quotes can enclose a cell.
    header : list of str
    header_line : int
        The number of lines up to and including the header.
    sample_rows : list of list of str
        The first rows after the header.
    has_padded_quotes : bool
        Whether a space separates delimiters from opening quotes, which Arrow then does not recognise.
    """

    path: Path
    source_name: str
    encoding: str
    delimiter: str
    quotes: bool
    header: list[str]
    header_line: int
    sample_rows: list[list[str]]
    has_padded_quotes: bool

    @contextmanager
    def open_body(self) -> Iterator[TextIO]:
        """Yield a text file that is positioned after the header."""
        with open_text(self.path, self.source_name, self.encoding) as text:
            for _ in range(self.header_line):
                text.readline()
            yield text

    @contextmanager
    def open_body_as_utf8(self) -> Iterator[Any]:
        """As `open_body`, but `read` and `readline` return UTF-8 bytes. Those of a UTF-8 file are not validated."""
        if codecs.lookup(self.encoding).name not in ("utf-8", "utf-8-sig"):
            with self.open_body() as text:
                yield _Utf8Transcoder(text)
            return
        with open_text(self.path, self.source_name, "utf-8") as text:
            body_offset = sum(len(text.readline().encode()) for _ in range(self.header_line))
        with open_for_reading(self.path) as file:
            file.read(body_offset)
            yield file

    def iter_records(self, *, check_quotes: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Yield the first line number and the cells of each record, skipping blank rows and repeated headers."""
        with self.open_body() as text:
            reader_lines, raw_lines = itertools.tee(text)
            reader = create_reader(reader_lines, self.delimiter, self.quotes, strict=check_quotes)
            line = self.header_line + 1
            try:
                for cells in reader:
                    next_line = self.header_line + reader.line_num + 1
                    record_lines = list(itertools.islice(raw_lines, next_line - line))
                    if check_quotes and self._are_merged_rows(record_lines):
                        raise self._make_quote_error(line)
                    if self._is_data_row(cells, record_lines[0]):
                        yield line, cells
                    line += len(record_lines)
            except csv.Error:
                raise self._make_quote_error(line) from None

    def locate_row(self, row: int) -> Location:
        """Return the location of the data row with this index, by reading the file up to it."""
        record = next(itertools.islice(self.iter_records(), row, None), None)
        line = None if record is None else record[0]
        return Location(self.source_name, line, row)

    def validate_records(self, *, check_quotes: bool) -> None:
        """Raise `InputError` for the first record with the wrong number of cells or, optionally, an unclosed quote."""
        for line, cells in self.iter_records(check_quotes=check_quotes):
            if len(cells) == len(self.header):
                continue
            error = InputError(
                f"there are {len(cells)} cells separated by {self.delimiter!r}, but the header on line"
                f" {self.header_line} has {len(self.header)}.",
                Location(self.source_name, line),
            )
            if len(self.header) == 1:
                error.set_hint(
                    "If the file has one text per line and no header, pass its lines as a list of texts or, in a"
                    " command, set {parameter} to text.",
                    parameter="format",
                )
            raise error

    def _is_data_row(self, cells: list[str], first_line: str) -> bool:
        if len(self.header) == 1:  # In a single column, "" distinguishes an empty cell from a blank line.
            return not is_blank(cells) or first_line.rstrip("\r\n") == '""'
        return not is_blank(cells) and cells != self.header

    def _are_merged_rows(self, record_lines: list[str]) -> bool:
        """Return whether the lines of one record are each a complete row, which two stray quotes have merged.

        Only tabs are evidence of that, because free text often contains the other delimiters.
        """
        n_tabs = len(self.header) - 1
        if self.delimiter != "\t" or n_tabs == 0 or len(record_lines) < 2:
            return False
        return all(line.count("\t") == n_tabs for line in record_lines)

    def _make_quote_error(self, line: int) -> InputError:
        return InputError(
            'a quote is not closed at the end of its cell. A quote inside a quoted cell must be doubled, as "".',
            Location(self.source_name, line),
            hint="If quotes are literal characters in this file, disable quoting with {parameter}.",
            parameter="quotes",
        )


class _Utf8Transcoder:
    """Reads a text file as UTF-8 bytes."""

    def __init__(self, text: TextIO) -> None:
        self._text = text

    def read(self, n_characters: int) -> bytes:
        return self._text.read(n_characters).encode()

    def readline(self) -> bytes:
        return self._text.readline().encode()


def is_blank(cells: list[str]) -> bool:
    """Return whether all cells are empty or whitespace."""
    return not any(map(str.strip, cells))


def create_reader(lines: Iterable[str], delimiter: str, quotes: bool, *, strict: bool = False) -> Any:
    """Return a `csv.reader` that accepts long cells, and spaces after a delimiter."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_BYTES))
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=delimiter != " ", strict=strict)


@contextmanager
def open_text(path: Path, source_name: str, encoding: str) -> Iterator[TextIO]:
    """Yield the file as text, with line breaks untranslated. A decoding error in the block raises `InputError`."""
    with open_for_reading(path) as file:
        try:
            yield io.TextIOWrapper(file, encoding, newline="")
        except UnicodeError:
            raise make_encoding_error(path, source_name, encoding) from None


def make_encoding_error(path: Path, source_name: str, encoding: str) -> InputError:
    """Return the error for the first line that cannot be decoded or that contains a null byte."""
    # The UTF-16 decoder raises for a missing byte order mark, even with errors="replace".
    search_encoding = "latin-1" if "16" in encoding else encoding
    with open_for_reading(path) as file:
        lines = enumerate(io.TextIOWrapper(file, search_encoding, "replace"), 1)
        line = next((number for number, text in lines if "\N{REPLACEMENT CHARACTER}" in text or "\0" in text), 1)
    return InputError(
        f"this is not {encoding.removesuffix('-sig')} text, or it contains a null byte.",
        Location(source_name, line),
        hint="Save the file as UTF-8, or set {parameter} to its encoding, such as cp1252 or utf-16.",
        parameter="encoding",
    )
