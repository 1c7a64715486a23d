"""Parsing an svmlight file in chunks of complete lines.

This module does not import NumPy, because `fastlin-predict` uses it.
"""

import codecs
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastlin._kernels.parsing.svmlight import TEXT_TERMINATOR, Chunk
from fastlin._parallel.executor import Executor
from fastlin.exceptions import InputError, Location

CHUNK_BYTES = 2**19  # The text and its parsed rows fit in one core's cache.
MAX_LINE_BYTES = 2**28
MAX_TOKEN_BYTES = 60  # of a token that a message quotes
# The message for each error code of the parser. The placeholder is the invalid token.
SYNTAX_ERRORS = {
    1: "{} is not a label: a line must start with a number, or with several that are separated by commas.",
    2: "{} is not of the form index:value.",
    3: "{} does not end in a finite number.",
    4: "the index of {} exceeds the limit of 2,147,483,646. Use feature hashing to map indices into fewer columns.",
}


class ParsedChunk(NamedTuple):
    """The parsed rows of a chunk, and its position in the file. `first_line` is counted from 1."""

    chunk: Chunk
    source_name: str
    first_line: int

    def locate_offset(self, offset: int) -> Location:
        """Return the file and line of a byte offset into the chunk's text."""
        text = self.chunk.text[:offset]
        n_line_breaks = text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")
        return Location(self.source_name, self.first_line + n_line_breaks)

    def locate_row(self, row: int) -> Location:
        """Return the file and line of a row of the chunk."""
        return self.locate_offset(self.chunk.text_offsets[row])

    def locate_feature_index(self, index: int) -> Location:
        """Return the file and line of the first row that contains this feature index."""
        return self._locate_entry(self.chunk.indices.tolist().index(index))

    def get_token(self, offset: int) -> str:
        """Return the token that starts at a byte offset into the chunk's text."""
        text = self.chunk.text[offset : offset + MAX_TOKEN_BYTES]
        return re.split(rb"[ \t\r\n#]", text)[0].decode(errors="replace")

    def check_index_base(self, base: int | None) -> None:
        """Raise `InputError` if `base` is 1 and the chunk contains the index 0."""
        if base == 1 and self.chunk.min_index == 0:
            raise InputError("there is an index 0, but indices must start at 1.", self.locate_feature_index(0))

    def check_no_nan(self, hint: str = "Only naive Bayes and the discriminants support missing values.") -> None:
        """Raise `InputError` if a feature value is NaN."""
        if self.chunk.has_nan:
            entry = next(entry for entry, value in enumerate(self.chunk.values) if value != value)
            raise InputError("a value is NaN.", self._locate_entry(entry), hint=hint)

    def _locate_entry(self, entry: int) -> Location:
        row = next(row for row, stop in enumerate(self.chunk.indptr[1:]) if stop > entry)
        return self.locate_row(row)


def iter_parsed_chunks(file: Any, source_name: str, executor: Executor) -> Iterator[ParsedChunk]:
    """Parse a binary file in parallel, and yield its non-empty chunks in order. A syntax error raises `InputError`."""
    first_line = 1
    for chunk in executor.prefetch_map(Chunk, _iter_chunk_texts(file, source_name)):
        parsed = ParsedChunk(chunk, source_name, first_line)
        if chunk.error_code:
            raise _make_syntax_error(parsed)
        first_line += chunk.n_lines
        if chunk.n_rows:
            yield parsed


def _make_syntax_error(parsed: ParsedChunk) -> InputError:
    chunk = parsed.chunk
    token = parsed.get_token(chunk.error_offset)
    reason = SYNTAX_ERRORS[chunk.error_code].format(repr(token))
    location = parsed.locate_offset(chunk.error_offset)
    if chunk.n_rows > 0 or parsed.first_line > 1:
        return InputError(reason, location)
    # An error in the first row suggests that the file has another format.
    if not token.isprintable() or "\N{REPLACEMENT CHARACTER}" in token:
        return InputError(reason, location, hint="The file is not plain text: it may be UTF-16, or compressed.")
    hint = "If the file is a table, give it the extension .csv, .tsv or .parquet, or set {parameter}."
    return InputError(reason, location, hint=hint, parameter="format")


def _iter_chunk_texts(file: Any, source_name: str) -> Iterator[bytearray]:
    """Yield the file's bytes in chunks of complete lines, each followed by the terminator that the parser requires."""
    remainder = bytearray(file.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8))
    while True:
        text = bytearray(len(remainder) + max(CHUNK_BYTES, len(remainder)))
        text[: len(remainder)] = remainder
        with memoryview(text) as view:
            n_bytes_read = file.readinto(view[len(remainder) :])
        size = len(remainder) + n_bytes_read
        is_at_end = n_bytes_read == 0
        chunk_size = size if is_at_end else _find_last_line_end(text, size)
        remainder = text[chunk_size:size]
        text[chunk_size:] = TEXT_TERMINATOR
        if chunk_size:
            yield text
        if is_at_end:
            return
        if len(remainder) > MAX_LINE_BYTES:
            raise InputError(f"a line exceeds the limit of {MAX_LINE_BYTES >> 20} MiB.", Location(source_name))


def _find_last_line_end(text: bytearray, size: int) -> int:
    """Return the offset after the last line break in `text[:size]`, or 0 if there is none."""
    offset = text.rfind(b"\n", 0, size)
    if offset < 0:
        offset = text.rfind(b"\r", 0, size - 1)  # A final "\r" may be the first half of "\r\n".
    return offset + 1
