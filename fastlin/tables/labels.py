"""Parsing of a table's label column, at once or in batches."""

import functools
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from fastlin._utils.arrays import Array, Codes, Mask
from fastlin._utils.caching import cached_property
from fastlin.exceptions import InputError, Location
from fastlin.tables.column import MISSING_MARKERS, Column
from fastlin.tables.table_view import ColumnNames, TableView, import_pyarrow, normalize_name

DEFAULT_LABEL_COLUMNS = ("label", "target", "class", "y")
INTEGER = re.compile(r"([+-]?[0-9]{1,18})([.,]0{1,2}|\.0*)?")  # fits int64; "1,000" is not 1
FRACTION = re.compile(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?")
SIGN_OR_FRACTIONAL_PART = re.compile(r"^[+-]|[.,].*")
TWO_LETTER_CODE = re.compile("[A-Z]{2}")
MISSING_STRING_LABELS = set(MISSING_MARKERS) - {"none", "-"}  # Among strings, these two are often classes.
MAX_FRACTIONAL_CLASSES = 20  # A column with more distinct values, most of them fractions, is a regression target.


class ParsedLabels(NamedTuple):
    """The labels of a table.

    Attributes
    ----------
    values : array of shape (n_labelled_rows,)
        Integers if all labels are integers, booleans for a boolean column, and otherwise strings.
    is_labelled : boolean array of shape (n_rows,)
    label_strings : dict
        The text in which an integer label was first written, such as "+1", if that is not `str(label)`.
    """

    values: Array
    is_labelled: Mask
    label_strings: dict[Any, str]


def normalize_label(label: Any) -> int | str:
    """Return a key by which labels from files and from models are compared: an integer, or a normalised string."""
    match = INTEGER.fullmatch(str(label).strip())
    return int(match[1]) if match else normalize_name(str(label))


def parse_labels(column: Column, classes: Array | None = None) -> ParsedLabels:
    """Parse a label column, or raise `InputError` if its labels are continuous or ambiguous.

    If a model's `classes` are passed, they count as labels of the column when its type and its missing values are
    inferred, and a cell that matches a class is returned as that class.
    """
    cells, cell_indices = column.factorize()
    known_classes = [] if classes is None else classes.tolist()
    class_strings = [str(label) for label in known_classes]
    missing_cells, is_numeric = _find_missing_labels([*cells, *class_strings])
    missing_cells -= set(class_strings) - {""}
    if any(isinstance(label, str) for label in known_classes):
        is_numeric = False
    if not is_numeric:
        _check_not_continuous(column, cells)

    keys = [normalize_label(cell) for cell in cells]
    is_label = np.array([cell not in missing_cells for cell in cells], bool)
    first_cells: dict[int | str, str] = {}
    for index in np.flatnonzero(is_label).tolist():
        first_cell = first_cells.setdefault(keys[index], cells[index])
        if _is_ambiguous_pair(first_cell, cells[index], is_numeric=is_numeric):
            row = int((cell_indices == index).argmax())
            raise column.make_error(row, f"and earlier {first_cell!r}. If they are one class, spell them alike.")

    if is_numeric:
        values = np.array([key if isinstance(key, int) else 0 for key in keys])
        label_strings = {key: cell for key, cell in first_cells.items() if cell != str(key)}
    else:
        values = np.array(cells, object)
        label_strings = {}
    if column.has_boolean_type:
        values = values == "true"
    if classes is not None:
        values = _match_classes(values, cells, is_label, classes)
    is_labelled = is_label[cell_indices]
    return ParsedLabels(values[cell_indices[is_labelled]], is_labelled, label_strings)


def _find_missing_labels(cells: Collection[str]) -> tuple[set[str], bool]:
    """From all distinct cells of a column, return those that mean "no label", and whether all others are integers."""
    keys = {cell: normalize_label(cell) for cell in cells}
    string_keys = {key for key in keys.values() if not isinstance(key, int)}
    is_numeric = any(isinstance(key, int) for key in keys.values()) and string_keys <= set(MISSING_MARKERS)
    non_empty_cells = [cell for cell in keys if cell]
    if is_numeric:
        missing_keys = string_keys
    elif len(non_empty_cells) > 1 and all(TWO_LETTER_CODE.fullmatch(cell) for cell in non_empty_cells):
        missing_keys = {""}  # Among codes such as EU and AS, NA is a class.
    else:
        missing_keys = MISSING_STRING_LABELS
    return {cell for cell, key in keys.items() if key in missing_keys}, is_numeric


def _check_not_continuous(column: Column, cells: list[str]) -> None:
    if len(cells) <= MAX_FRACTIONAL_CLASSES:
        return
    n_fractions = sum(1 for cell in cells if FRACTION.fullmatch(cell))
    if 2 * n_fractions > len(cells):
        reason = f"The label column {column.name!r} holds continuous measurements such as {cells[0]}, and not classes."
        raise InputError(reason, Location(column_name=column.name))


def _is_ambiguous_pair(first_cell: str, second_cell: str, *, is_numeric: bool) -> bool:
    """Return whether two cells with the same key could be meant either as one class or as two.

    1, +1 and 1.0 are one class, and "a" and "A" are two. 01 and 001 are ambiguous, as are "yes" and "YES".
    """
    if is_numeric:
        return SIGN_OR_FRACTIONAL_PART.sub("", first_cell) != SIGN_OR_FRACTIONAL_PART.sub("", second_cell)
    return first_cell != second_cell and len(second_cell) > 1


def _match_classes(values: Array, cells: list[str], is_label: Mask, classes: Array) -> Array:
    """Return the value of each distinct cell, taken from `classes` where the cell matches a class."""
    class_list = classes.tolist()
    lookup_table = {normalize_label(label): index for index, label in enumerate(class_list)}
    lookup_table |= {str(label): index for index, label in enumerate(class_list)}  # An exact match has priority.
    indices = np.array([lookup_table.get(cell, lookup_table.get(normalize_label(cell), -1)) for cell in cells], int)
    if (indices[is_label] >= 0).all():
        return classes.take(indices)
    if isinstance(classes[0], str):
        return np.where(indices >= 0, classes[indices], np.array(cells, object))
    return values


class LabelLearner:
    """Parses a label column in batches, with the same result as `parse_labels` on the complete column.

    Whether a cell such as NA is a class depends on all other cells. When one first occurs, `iter_all_batches` is called
    to read the column of every batch.
    """

    def __init__(self, iter_all_batches: Callable[[], Iterable[Column]]) -> None:
        self._iter_all_batches = iter_all_batches
        self._column_name = ""
        self._is_boolean = True
        self._provisional_codes: dict[str, int] = {}  # of the distinct cells, in order of appearance
        self._locators: list[Callable[[], Location]] = []  # by provisional code: the cell's first occurrence

    def read(self, column: Column) -> tuple[Codes, Mask]:
        """Return the provisional codes of a batch's labelled rows, and the mask of those rows."""
        cells, cell_indices = self._register_cells(column)
        has_missing_marker = any(cell and normalize_label(cell) in MISSING_MARKERS for cell in cells)
        missing_cells = self._missing_cells if has_missing_marker else {""}
        is_labelled = np.array([cell not in missing_cells for cell in cells], bool)[cell_indices]
        codes = np.array([self._provisional_codes[cell] for cell in cells], np.int32)
        return codes[cell_indices[is_labelled]], is_labelled

    def finish(self) -> tuple[Array, Codes, dict[Any, str]]:
        """Return the sorted classes, the class index of each provisional code, and `ParsedLabels.label_strings`."""
        cells = import_pyarrow().chunked_array([list(self._provisional_codes)])
        table = TableView(
            ColumnNames([self._column_name]), lambda _: cells, len(cells), locate_row=lambda row: self._locators[row]()
        )
        labels = parse_labels(Column.from_index(table, 0))
        values = labels.values == "True" if self._is_boolean else labels.values
        classes, class_indices = np.unique(values, return_inverse=True)
        final_codes = np.zeros(len(cells), np.int32)
        final_codes[labels.is_labelled] = class_indices
        return classes, final_codes, labels.label_strings

    @cached_property
    def _missing_cells(self) -> set[str]:
        for column in self._iter_all_batches():
            self._register_cells(column)
        missing_cells, _ = _find_missing_labels(self._provisional_codes)
        return missing_cells

    def _register_cells(self, column: Column) -> tuple[list[str], Codes]:
        """Assign provisional codes to the batch's new cells, and return the result of `Column.factorize`."""
        cells, cell_indices = column.factorize()
        if column.has_boolean_type:
            cells = [cell.title() for cell in cells]  # as pandas writes them to CSV
        if not self._provisional_codes.keys() >= set(cells):
            parse_labels(column)  # raises for a continuous column, before its values fill the memory
            _, first_rows = np.unique(cell_indices, return_index=True)
            for cell, row in zip(cells, first_rows.tolist(), strict=True):
                if cell not in self._provisional_codes:
                    self._provisional_codes[cell] = len(self._provisional_codes)
                    self._locators.append(functools.partial(column.table.locate_row, row))
        self._column_name = column.name
        if any(cells) and not column.has_boolean_type:
            self._is_boolean = False
        return cells, cell_indices
