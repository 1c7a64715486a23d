"""One column of a table: its cells as strings, its missing values, and errors that locate a cell."""

from typing import Any, NamedTuple

import numpy as np

from fastlin._utils.arrays import Codes, Mask
from fastlin.exceptions import InputError
from fastlin.tables.table_view import TableView, import_pyarrow

MISSING_MARKERS = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?", "-")  # case-insensitive
MAX_MARKER_BYTES = 64  # with whitespace; longer cells are not copied to be compared with the markers


class Column(NamedTuple):
    """A column of `table`. `name` is stripped of whitespace, and `cells` is an Arrow ChunkedArray of any type."""

    table: TableView
    name: str
    cells: Any

    @classmethod
    def from_index(cls, table: TableView, index: int) -> "Column":
        return cls(table, table.names[index].strip(), table.get_cells(index))

    @classmethod
    def from_name(cls, table: TableView, name: str) -> "Column":
        return cls.from_index(table, table.get_column_index(name))

    @property
    def has_numeric_type(self) -> bool:
        """Whether the Arrow type is an integer, a float, a decimal or a duration."""
        types = import_pyarrow().types
        type_tests = types.is_integer, types.is_floating, types.is_decimal, types.is_duration
        return any(is_type(self.cells.type) for is_type in type_tests)

    @property
    def has_date_type(self) -> bool:
        """Whether the Arrow type is a date or a timestamp."""
        types = import_pyarrow().types
        return bool(types.is_timestamp(self.cells.type) or types.is_date(self.cells.type))

    @property
    def has_boolean_type(self) -> bool:
        return bool(import_pyarrow().types.is_boolean(self.cells.type))

    @property
    def has_dictionary_type(self) -> bool:
        return bool(import_pyarrow().types.is_dictionary(self.cells.type))

    def to_strings(self) -> Any:
        """Return the cells as a ChunkedArray of large strings, with "" for null."""
        pa = import_pyarrow()
        try:
            strings = self.cells if self.cells.type == pa.large_string() else self.cells.cast(pa.large_string())
            return strings.fill_null("") if strings.null_count else strings
        except pa.ArrowException:
            raise self.table.make_error(
                f"column {self.name!r} has the type {self.cells.type}, which is not a number, date, category or text."
                " Ignore the column.",
                self.name,
            ) from None

    def to_texts(self) -> list[str]:
        """Return the cells as Python strings, with "" for null."""
        texts: list[str] = self.to_strings().to_pylist()
        return texts

    def factorize(self) -> tuple[list[str], Codes]:
        """Return the distinct cells in order of appearance, each then stripped, and each row's index into them."""
        encoded = self.to_strings().combine_chunks().dictionary_encode()
        return [cell.strip() for cell in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()

    def make_error(self, row: int, problem: str, *, hint: str = "", parameter: str | None = None) -> InputError:
        """Return the error "column <name> has <cell>, <problem>" for the cell at the index `row`."""
        location = self.table.locate_row(row)._replace(column_name=self.name)
        reason = f"column {self.name!r} has {self.cells[row].as_py()!r:.60}, {problem}"
        if location.line is None and location.row is not None:
            # Messages count the rows of a file from 1, like its lines, and those of a data frame from 0.
            row_number = location.row if location.source is None else location.row + 1
            reason = f"row {row_number}: {reason}"
        return InputError(reason, location, hint=hint, parameter=parameter)


def find_missing(strings: Any) -> Mask:
    """Return which of the Arrow strings are one of `MISSING_MARKERS`, ignoring case and surrounding whitespace."""
    pa = import_pyarrow()
    is_short = pa.compute.binary_length(strings).to_numpy() < MAX_MARKER_BYTES
    normalized = pa.compute.ascii_lower(pa.compute.utf8_trim_whitespace(strings.filter(is_short)))
    is_marker = pa.compute.is_in(normalized, pa.array(MISSING_MARKERS, pa.large_string()))
    is_missing = np.zeros(len(strings), bool)
    is_missing[is_short] = is_marker.to_numpy(zero_copy_only=False)
    return is_missing
