"""A uniform view of data frames, dicts and files: Arrow columns that are converted on demand and looked up by name."""

import functools
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.adapters.frames import get_column_reader
from fastlin._data.adapters.named_tuples import get_common_field_names
from fastlin._utils.arrays import Mask
from fastlin._utils.imports import import_optional
from fastlin.exceptions import InputError, Location

# The decimal separator that a delimiter implies for a number with the given separator, such as 1,234 or 1.234.
IMPLIED_DECIMAL_SEPARATORS = {(";", ","): ",", (",", "."): "."}


@functools.cache
def import_pyarrow() -> Any:
    """Return the module `pyarrow`, with `pyarrow.compute` imported."""
    import_optional("pyarrow.compute", "tables")
    return import_optional("pyarrow", "tables")


def normalize_name(name: str) -> str:
    """Return a key for comparing names that ignores case, extra whitespace and the Unicode form of accents."""
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


class NumberFormat(NamedTuple):
    """The evidence for a table's decimal separator, which resolves ambiguous numbers such as 1,234.

    Attributes
    ----------
    decimal : {".", ","} or None
        The separator that the user specified, or that the unambiguous numbers of the file use.
    is_explicit : bool
        Whether the user specified it.
    delimiter : str
        The delimiter of a CSV file, and otherwise "".
    training_decimal : {".", ","} or None
        The separator of the file that the encoder was fitted to.
    """

    decimal: str | None = None
    is_explicit: bool = False
    delimiter: str = ""
    training_decimal: str | None = None

    def resolve_decimal(self, ambiguous_separator: str) -> str | None:
        """Return the decimal separator for ambiguous numbers that contain `ambiguous_separator`.

        Returns None if the evidence is missing or contradictory.
        """
        if self.is_explicit:
            return self.decimal
        implied = IMPLIED_DECIMAL_SEPARATORS.get((self.delimiter, ambiguous_separator))
        if implied is not None and implied == self.training_decimal:
            return implied
        candidates = {self.decimal or self.training_decimal, implied} - {None}
        if not candidates and ambiguous_separator == "." and self.delimiter != ";":
            return "."
        return candidates.pop() if len(candidates) == 1 else None


class ColumnNames(list[str]):
    """A table's column names, with hash lookup because there may be many thousands. The list must not be modified."""

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__(names)
        self._lookup_tables: dict[Callable[[str], str], dict[str, list[int]]] = {}

    def find_indices(self, name: str, normalize: Callable[[str], str]) -> list[int]:
        """Return the indices of the names that equal `name` after `normalize` is applied to both."""
        if normalize not in self._lookup_tables:
            lookup_table: dict[str, list[int]] = {}
            for index, column_name in enumerate(self):
                lookup_table.setdefault(normalize(column_name), []).append(index)
            self._lookup_tables[normalize] = lookup_table
        return list(self._lookup_tables[normalize].get(normalize(name), ()))


def _locate_row_in_memory(row: int) -> Location:
    return Location(row=row)


class TableView(NamedTuple):
    """A table with named columns.

    Attributes
    ----------
    names : ColumnNames
    get_cells : callable
        Returns the column at an index, as an Arrow ChunkedArray.
    n_rows : int
    source : str
        The name of the table in messages.
    locate_row : callable
        Returns the original `Location` of the row at an index. It may read the file again.
    number_format : NumberFormat
    """

    names: ColumnNames
    get_cells: Callable[[int], Any]
    n_rows: int
    source: str = "the table"
    locate_row: Callable[[int], Location] = _locate_row_in_memory
    number_format: NumberFormat = NumberFormat()

    @classmethod
    def from_columns(cls, names: Iterable[Any], get_column: Callable[[int], Any], n_rows: int) -> "TableView":
        """Return a view of columns of any sequence type, which `get_column` returns by index."""
        return cls(ColumnNames(map(str, names)), lambda index: _as_chunked_array(get_column(index)), n_rows)

    def find_column_index(self, name: str) -> int | None:
        """Return the index of the column with exactly this name, or else with the same normalised name, or None."""
        for normalize in str, normalize_name:
            indices = self.names.find_indices(name, normalize)
            if len(indices) > 1:
                raise self.make_error(f"there are {len(indices)} columns named {name!r}. Rename all but one.", name)
            if indices:
                return indices[0]
        return None

    def get_column_index(self, name: str) -> int:
        """As `find_column_index`, but raise `InputError` if there is no such column."""
        index = self.find_column_index(name)
        if index is None:
            raise self.make_error(f"there is no column {name!r}. The columns are {self.names!r:.500}.", name)
        return index

    def drop_column(self, name: str) -> "TableView":
        dropped_index = self.get_column_index(name)
        indices = [index for index in range(len(self.names)) if index != dropped_index]
        return self._replace(
            names=ColumnNames(self.names[index] for index in indices),
            get_cells=lambda index: self.get_cells(indices[index]),
        )

    def filter_rows(self, mask: Mask) -> "TableView":
        """Return a view of the rows where `mask` is True. They keep their original locations."""
        if mask.all():
            return self
        row_indices = np.flatnonzero(mask)
        return self._replace(
            get_cells=lambda index: self.get_cells(index).filter(mask),
            n_rows=len(row_indices),
            locate_row=lambda row: self.locate_row(int(row_indices[row])),
        )

    def make_error(self, reason: str, column_name: str | None = None) -> InputError:
        """Return an error about the table, or about a column of it."""
        return InputError(reason, Location(self.source, column_name=column_name))


def as_table_view(X: Any) -> TableView | None:
    """Return a view of a data frame, an Arrow table, a dict of columns, row dicts or named tuples; else None."""
    if isinstance(X, TableView):
        return X
    if hasattr(X, "tocsr") or isinstance(X, np.ndarray):
        return None
    column_reader = get_column_reader(X)
    if column_reader is not None:
        return TableView.from_columns(*column_reader)
    if isinstance(X, Mapping):
        has_sequence = any(hasattr(value, "__len__") and not isinstance(value, str | bytes) for value in X.values())
        return _view_column_dict(X) if has_sequence else _view_row_dicts([X])
    if isinstance(X, Sequence) and len(X) and all(isinstance(row, Mapping) for row in X):
        return _view_row_dicts(X)
    field_names = get_common_field_names(X)
    if field_names is not None:
        return TableView.from_columns(field_names, lambda index: [row[index] for row in X], len(X))
    return None


def _view_column_dict(X: Mapping[Any, Any]) -> TableView:
    columns = list(X.values())
    lengths = {len(column) if hasattr(column, "__len__") else None for column in columns}
    if len(lengths) > 1:
        raise ValueError("All columns of a dict must have the same length.")
    return TableView.from_columns(X.keys(), columns.__getitem__, len(columns[0]))


def _view_row_dicts(rows: Sequence[Mapping[Any, Any]]) -> TableView:
    keys = list(dict.fromkeys(key for row in rows for key in row))
    return TableView.from_columns(keys, lambda index: [row.get(keys[index]) for row in rows], len(rows))


def _as_chunked_array(values: Any) -> Any:
    pa = import_pyarrow()
    if isinstance(values, pa.ChunkedArray):
        return values
    if not isinstance(values, pa.Array):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            # A mix of numbers and strings becomes strings, which are parsed like the cells of a CSV file.
            values = pa.array([None if value is None else str(value) for value in values], pa.large_string())
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
