"""Parallel reading of a CSV file's cells into Arrow tables of strings, one chunk at a time."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastlin._kernels.parsing.csv_cells import split_cells
from fastlin._parallel.executor import Executor
from fastlin._utils.imports import import_optional
from fastlin.exceptions import InputError, Location
from fastlin.io.csv.layout import MAX_CELL_BYTES, CsvLayout
from fastlin.tables.table_view import import_pyarrow

# Each column of a chunk has a fixed cost, so a chunk grows by CHUNK_BYTES for every COLUMNS_PER_CHUNK_STEP columns.
CHUNK_BYTES = 2**21
COLUMNS_PER_CHUNK_STEP = 32
MAX_CHUNK_STEPS = 4
SEQUENTIAL_BATCH_ROWS = 2**13  # for files that only Python's reader can split
QUOTE = ord('"')


def iter_csv_tables(layout: CsvLayout, executor: Executor) -> Iterator[Any]:
    """Yield an empty table, and then the data rows in chunks. Blank rows and repeated headers are skipped."""
    yield _build_table([[] for _ in layout.header], layout.header)
    if layout.has_padded_quotes:
        layout.validate_records(check_quotes=True)
        rows = (cells for _, cells in layout.iter_records())
        while batch := list(itertools.islice(rows, SEQUENTIAL_BATCH_ROWS)):
            yield _build_table(list(zip(*batch, strict=True)), layout.header)
        return
    are_quotes_validated = False
    parse_chunk = functools.partial(_parse_chunk, layout=layout)
    for table, has_multiline_cell in executor.prefetch_map(parse_chunk, _iter_chunks(layout)):
        # Arrow accepts an unclosed quote, which merges the following rows into one cell.
        if has_multiline_cell and not are_quotes_validated:
            layout.validate_records(check_quotes=True)
            are_quotes_validated = True
        yield table


def _build_table(columns: Sequence[Sequence[str]], names: list[str]) -> Any:
    pa = import_pyarrow()
    return pa.Table.from_arrays([pa.array(cells, pa.large_string()) for cells in columns], names)


def _parse_chunk(chunk: bytes, layout: CsvLayout) -> tuple[Any, bool]:
    """Return the table of the chunk's data rows, and whether a quoted cell may span several lines."""
    pa = import_pyarrow()
    try:
        if not chunk.isascii():
            # Validate the UTF-8 first, because Arrow cannot pass invalid bytes to `invalid_row_handler`.
            pa.array([chunk], pa.large_binary()).cast(pa.large_string())
        table = _split_chunk(chunk, layout)
    except pa.ArrowInvalid as error:
        # Arrow reports no line number, so look for the cause with the sequential reader.
        layout.validate_records(check_quotes=False)
        layout.validate_records(check_quotes=True)
        raise InputError(f"the file cannot be parsed ({error}).", Location(layout.source_name)) from None
    has_multiline_cell = b'"' in chunk and _count_lines(chunk) > table.num_rows
    return _drop_non_data_rows(table, layout.header).rename_columns(layout.header), has_multiline_cell


def _count_lines(chunk: bytes) -> int:
    line_break = ord("\n" if b"\n" in chunk[:-1] else "\r")
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == line_break))


def _split_chunk(chunk: bytes, layout: CsvLayout) -> Any:
    """Return a table of the chunk's cells. Its column names are indices, because the header may have duplicates."""
    pa = import_pyarrow()
    n_columns = len(layout.header)
    names = [str(index) for index in range(n_columns)]
    has_quotes = layout.quotes and b'"' in chunk
    buffers = None if has_quotes else split_cells(chunk, ord(layout.delimiter), n_columns)
    if buffers is None:
        return _split_chunk_with_arrow(chunk, layout, names)
    offsets, cell_bytes = buffers  # in column-major order
    n_rows = len(offsets) // n_columns
    cells = pa.Array.from_buffers(
        pa.large_string(), n_rows * n_columns, [None, pa.py_buffer(offsets), pa.py_buffer(cell_bytes)]
    )
    return pa.Table.from_arrays([cells.slice(index * n_rows, n_rows) for index in range(n_columns)], names)


def _split_chunk_with_arrow(chunk: bytes, layout: CsvLayout, names: list[str]) -> Any:
    pa = import_pyarrow()
    arrow_csv = import_optional("pyarrow.csv", "tables")

    def handle_invalid_row(row: Any) -> str:
        has_content = row.text.replace(layout.delimiter, "").strip(' \t"')
        return "error" if has_content else "skip"

    read_options = arrow_csv.ReadOptions(column_names=names, block_size=len(chunk) + 1, use_threads=False)
    parse_options = arrow_csv.ParseOptions(
        delimiter=layout.delimiter,
        quote_char='"' if layout.quotes else False,
        newlines_in_values=True,
        invalid_row_handler=handle_invalid_row,
    )
    convert_options = arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False)
    return arrow_csv.read_csv(pa.BufferReader(chunk), read_options, parse_options, convert_options)


def _drop_non_data_rows(table: Any, header: list[str]) -> Any:
    """Drop the blank rows and the repeated headers."""
    compute = import_pyarrow().compute
    if len(header) == 1:  # An empty cell was written as "", and is data.
        return _drop_rows_where_all(table, lambda cells, _: compute.utf8_is_space(cells))
    table = _drop_rows_where_all(
        table, lambda cells, _: compute.or_(compute.utf8_is_space(cells), compute.equal(cells, ""))
    )
    return _drop_rows_where_all(table, lambda cells, index: compute.equal(cells, header[index]))


def _drop_rows_where_all(table: Any, predicate: Callable[[Any, int], Any]) -> Any:
    """Drop the rows for which `predicate(cells, column_index)` is true in every column."""
    matching_rows = np.arange(table.num_rows)
    for index in range(table.num_columns):
        if len(matching_rows) == 0:
            break
        cells = table.column(index)
        if len(matching_rows) < table.num_rows:
            cells = cells.take(matching_rows)
        matching_rows = matching_rows[predicate(cells, index).to_numpy()]
    if len(matching_rows) == 0:
        return table
    return table.take(np.delete(np.arange(table.num_rows), matching_rows))


def _iter_chunks(layout: CsvLayout) -> Iterator[bytes]:
    """Yield the bytes after the header in chunks that each end with a line break outside quotes."""
    chunk_size = CHUNK_BYTES * min(MAX_CHUNK_STEPS, 1 + len(layout.header) // COLUMNS_PER_CHUNK_STEP)
    with layout.open_body_as_utf8() as file:
        while text := file.read(chunk_size) + file.readline():
            parts = [text]
            if layout.quotes and _ends_inside_quotes(text, layout.delimiter, starts_inside=False):
                parts += _read_until_outside_quotes(file, layout)
            if not parts[-1].endswith((b"\r", b"\n")):
                parts.append(b"\n")
            yield b"".join(parts)


def _read_until_outside_quotes(file: Any, layout: CsvLayout) -> list[bytes]:
    """From inside a quoted cell, read lines up to one that ends outside quotes."""
    lines = []
    n_bytes = 0
    while n_bytes < MAX_CELL_BYTES and (line := file.readline()):
        lines.append(line)
        n_bytes += len(line)
        if not _ends_inside_quotes(line, layout.delimiter, starts_inside=True):
            return lines
    layout.validate_records(check_quotes=True)
    return lines


def _ends_inside_quotes(text: bytes, delimiter: str, *, starts_inside: bool) -> bool:
    """Return whether `text` ends inside a quoted cell, by searching its runs of quotes backwards.

    A run of even length changes nothing. One of odd length toggles the state if it follows a delimiter or a line break.
    Elsewhere it cannot open a cell, so the position after it is outside quotes and the search can stop.
    """
    separators = delimiter.encode() + b"\r\n"
    is_toggled = False
    run_stop = text.rfind(b'"') + 1
    while run_stop > 0:
        run_start = run_stop - 1
        while run_start > 0 and text[run_start - 1] == QUOTE:
            run_start -= 1
        if (run_stop - run_start) % 2 == 1:
            if run_start > 0 and text[run_start - 1] not in separators:
                return is_toggled
            is_toggled = not is_toggled
        run_stop = text.rfind(b'"', 0, run_start) + 1
    return starts_inside != is_toggled
