"""The encoding of one column as features, and its fitting from one or more batches of cells."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.csr import CSRArrays
from fastlin._parallel.executor import SERIAL_EXECUTOR, Executor, Item, Result
from fastlin._utils.arrays import Array, Codes, Floats
from fastlin._utils.base_estimator import clone
from fastlin._utils.caching import cached_property
from fastlin._utils.pickling import pickle_as
from fastlin.exceptions import Location, locate_errors
from fastlin.tables.column import MISSING_MARKERS, Column, find_missing
from fastlin.tables.parsing import parse_dates, parse_numbers
from fastlin.tables.table_view import TableView, normalize_name
from fastlin.tables.type_inference import ColumnType, IgnoreReason, InferredType, infer_column_type

DECIMAL_LITERAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
INTEGRAL_FLOAT = re.compile(r"^(-?\d+)\.0+$")
MISSING_CODE = 0  # the provisional code of the category for missing values

# Columns are processed in tasks of about CELLS_PER_TASK cells, which amortise their overhead, unless that gives fewer
# than about MIN_TASKS tasks. Tables of up to MAX_SERIAL_ROWS rows are too small to benefit from threads.
CELLS_PER_TASK = 200_000
MIN_TASKS = 8
MAX_SERIAL_ROWS = 5000


@pickle_as("Encoding")
class ColumnEncoding(NamedTuple):
    """How one column is converted to features. `TableEncoder.columns_` has one for each column.

    Attributes
    ----------
    name : str
    kind : {"numbers", "dates", "categories", "text", "ignored"}
    n_empty : int
        The number of missing values in the training table.
    fill : float or None
        The value that replaces a missing number or date. None leaves NaN.
    categories : tuple of str
        The categories as they were first written. "" is the category of missing values.
    vectorizer : fitted vectoriser or None
    reason : str
        Why the column is ignored, as a value of `IgnoreReason`; otherwise "".
    decimal : {".", ","} or None
        The decimal separator of the training file.
    span : tuple of float
        The two values that are mapped to 0 and 1, or () if the column is not scaled.
    """

    name: str
    kind: ColumnType
    n_empty: int = 0
    fill: float | None = None
    categories: tuple[str, ...] = ()
    vectorizer: Any = None
    reason: str = ""
    decimal: str | None = None
    span: tuple[float, ...] = ()

    @property
    def has_missing_indicator(self) -> bool:
        """Whether a second feature indicates the values that were filled."""
        return self.n_empty > 0 and self.fill is not None

    @property
    def n_features(self) -> int:
        if self.kind == "text":
            return int(self.vectorizer.n_output_features)
        if self.kind == "ignored":
            return 0
        if self.categories:
            return len(self.categories)
        return 2 if self.has_missing_indicator else 1

    def encode(self, column: Column, executor: Executor) -> Any:
        """Return the features of `column`, as an array or CSR arrays of shape (n_rows, n_features)."""
        if self.kind == "text":
            return self.vectorizer.transform_to_arrays(column.to_texts(), executor)
        if self.kind == "categories":
            cells, codes = column.factorize()
            lookup_table = _build_category_lookup(self.categories)
            feature_indices = np.array([_find_category(cell, lookup_table) for cell in cells], np.int32)
            return self.encode_one_hot(feature_indices[codes])
        if self.kind != "numbers":
            return self.encode_values(parse_dates(column))
        number_format = column.table.number_format._replace(training_decimal=self.decimal)
        table = column.table._replace(number_format=number_format)
        return self.encode_values(parse_numbers(column._replace(table=table)))

    def encode_one_hot(self, feature_indices: Codes) -> CSRArrays:
        """Return rows with a 1 at each row's feature index. A row whose index is -1 has only zeros."""
        indices = feature_indices[:, None]
        return CSRArrays.from_mask(indices >= 0, np.ones(1), indices, self.n_features)

    def encode_values(self, values: Floats) -> Floats:
        """Fill and scale parsed numbers or dates, and return an array of shape (n_rows, n_features)."""
        is_missing = np.isnan(values)
        if self.fill is not None and is_missing.any():
            values = np.where(is_missing, self.fill, values)
        if self.span:
            minimum, maximum = self.span
            value_range = maximum - minimum
            values = (values - minimum) / (value_range or 1)
        return np.column_stack([values, is_missing]) if self.has_missing_indicator else values[:, None]

    def get_feature_names(self) -> list[str]:
        """Return the names of the features of a column that is not text."""
        missing_name = f"{self.name} is empty"
        if self.categories:
            return [f"{self.name}={category}" if category else missing_name for category in self.categories]
        return [self.name, missing_name] if self.has_missing_indicator else [self.name]


def _normalize_category(cell: str) -> str:
    """Return the key that identifies a cell's category: "" for a missing value, and "7" for "7.0".

    A single character keeps its case, because codes often depend on it.
    """
    key = normalize_name(cell)
    if key in MISSING_MARKERS:
        return ""
    composed = unicodedata.normalize("NFC", cell)
    return composed if len(composed) == 1 else INTEGRAL_FLOAT.sub(r"\1", key)


def _parse_decimal(cell: str) -> Decimal | None:
    """Return the numeric value of a category such as 01234 or 1.50, which a data frame may have made a number."""
    return Decimal(cell) if DECIMAL_LITERAL.fullmatch(cell) else None


@functools.lru_cache(256)
def _build_category_lookup(categories: tuple[str, ...]) -> dict[str | Decimal, int]:
    """Map the numeric value and the key of each category to its index."""
    lookup_table: dict[str | Decimal, int] = {}
    for index, category in enumerate(categories):
        lookup_table[_normalize_category(category)] = index
        value = _parse_decimal(category)
        if value is not None:
            lookup_table[value] = index
    return lookup_table


def _find_category(cell: str, lookup_table: dict[Any, int]) -> int:
    """Return the index of the category with the same key, or else the other case, or else the same value; or -1."""
    for get_key in _normalize_category, str.swapcase, _parse_decimal:
        key = get_key(cell)
        if key in lookup_table:
            return lookup_table[key]
    return -1


class ColumnLearner:
    """Fits the encoding of one column: call `read` for each batch, and then use `encoding` and `build_features`.

    Parameters
    ----------
    name : str
    index : int
        The column's index in the first batch.
    column_type : ColumnType or None
        None infers it from the first batch that has a non-missing value.
    vectorizer : vectoriser
        It is cloned for a text column. Only a hashing vectoriser supports several batches.
    keep_missing, scale : bool
        `keep_gaps` and `scale` of `TableEncoder`.
    """

    def __init__(
        self, name: str, index: int, column_type: ColumnType | None, vectorizer: Any, *, keep_missing: bool, scale: bool
    ) -> None:
        self.name = name
        self.index = index
        self.column_type = column_type
        self.is_type_inferred = column_type is None
        self.ignore_reason = IgnoreReason.REQUESTED if column_type == "ignored" else None
        self._vectorizer_template = vectorizer
        self._keep_missing = keep_missing
        self._scale = scale
        self._n_missing = 0

        # For numbers and dates
        self._n_values = 0
        self._sum = 0.0
        self._minimum = np.inf
        self._maximum = -np.inf
        self._decimal: str | None = None

        # For categories, which are coded in order of appearance until all are known
        self._provisional_codes = {"": MISSING_CODE}  # by key
        self._category_strings = [""]  # by provisional code

    def set_type(self, inferred: InferredType) -> None:
        self.column_type, self.ignore_reason = inferred

    def get_column(self, table: TableView) -> Column:
        """Return this learner's column of a batch, whose columns may be in another order than the first batch's."""
        if self.index < len(table.names) and table.names[self.index] == self.name:
            return Column.from_index(table, self.index)
        return Column.from_name(table, self.name)

    def read(self, table: TableView, executor: Executor) -> list[Array]:
        """Update the statistics from a batch, and return the parsed arrays to pass to `build_features` later.

        The result is one empty array if the column is ignored, or has had only missing values so far.
        """
        if self.column_type == "ignored":
            return [np.empty(0)]
        column = self.get_column(table)
        if self.column_type is None:
            inferred = infer_column_type(column)
            if inferred.ignore_reason is not IgnoreReason.EMPTY:
                self.set_type(inferred)
        if self.column_type in (None, "ignored"):
            self._n_missing += table.n_rows
            return [np.empty(0)]
        if len(table.names.find_indices(column.name, str.strip)) > 1:
            raise table.make_error(f"there are several columns named {column.name!r}. Rename all but one.", column.name)
        if self.column_type == "text":
            return self._read_text(column, executor)
        if self.column_type == "categories":
            return self._read_categories(column)
        return self._read_values(column)

    @cached_property
    def encoding(self) -> ColumnEncoding:
        """The fitted encoding. It must not be accessed before all batches are read."""
        name = self.name.strip()
        column_type = self.column_type
        has_no_values = column_type in ("numbers", "dates") and self._n_values == 0
        if column_type is None or column_type == "ignored" or has_no_values:
            return ColumnEncoding(name, "ignored", reason=(self.ignore_reason or IgnoreReason.EMPTY).value)
        if column_type == "text":
            return ColumnEncoding(name, column_type, self._n_missing, vectorizer=self._vectorizer)
        if column_type == "categories":
            codes = [code for code in self._sort_codes() if code != MISSING_CODE or self._n_missing]
            categories = tuple(self._category_strings[code] for code in codes)
            return ColumnEncoding(name, column_type, self._n_missing, categories=categories)
        fill = None if self._keep_missing else self._sum / self._n_values
        span = (self._minimum, self._maximum) if self._scale or column_type == "dates" else ()
        return ColumnEncoding(name, column_type, self._n_missing, fill, decimal=self._decimal, span=span)

    def build_features(self, arrays: Sequence[Array], n_rows: int) -> Any:
        """Return the features of a batch, of shape (n_rows, encoding.n_features), from the result of `read`."""
        encoding = self.encoding
        is_all_missing = len(arrays[0]) == 0
        if encoding.kind == "text":
            if is_all_missing:
                arrays = np.zeros(n_rows + 1, np.int64), np.empty(0), np.empty(0, np.int32)
            indptr, values, indices = arrays
            return CSRArrays(values, indices, indptr, encoding.n_features)
        if encoding.kind == "categories":
            codes = np.full(n_rows, MISSING_CODE) if is_all_missing else arrays[0]
            return encoding.encode_one_hot(self._feature_indices[codes])
        return encoding.encode_values(np.full(n_rows, np.nan) if is_all_missing else arrays[0])

    @cached_property
    def _vectorizer(self) -> Any:
        return clone(self._vectorizer_template)

    @cached_property
    def _feature_indices(self) -> Codes:
        """The feature index of each provisional code."""
        ranks = np.argsort(self._sort_codes()).astype(np.int32)
        return ranks if self._n_missing else ranks - 1  # The missing category sorts first, and may have no feature.

    def _sort_codes(self) -> list[int]:
        """Return the provisional codes in the order of their keys."""
        return [self._provisional_codes[key] for key in sorted(self._provisional_codes)]

    def _read_text(self, column: Column, executor: Executor) -> list[Array]:
        texts = column.to_texts()
        with locate_errors(Location(f"Column {column.name!r}", column_name=column.name)):
            rows = self._vectorizer.fit_transform_to_arrays(texts, executor)
        self._n_missing += int(find_missing(column.to_strings()).sum())
        return [rows.indptr, rows.data, rows.indices]

    def _read_categories(self, column: Column) -> list[Array]:
        cells, cell_indices = column.factorize()
        codes = np.array([self._register_category(cell) for cell in cells], np.int32)[cell_indices]
        self._n_missing += int((codes == MISSING_CODE).sum())
        return [codes]

    def _register_category(self, cell: str) -> int:
        code = self._provisional_codes.setdefault(_normalize_category(cell), len(self._provisional_codes))
        if code == len(self._category_strings):
            self._category_strings.append(cell)
        return code

    def _read_values(self, column: Column) -> list[Array]:
        values = parse_numbers(column) if self.column_type == "numbers" else parse_dates(column)
        is_missing = np.isnan(values)
        present_values = values[~is_missing] if is_missing.any() else values
        self._n_missing += len(values) - len(present_values)
        self._n_values += len(present_values)
        self._sum += float(present_values.sum())
        self._minimum = float(present_values.min(initial=self._minimum))
        self._maximum = float(present_values.max(initial=self._maximum))
        self._decimal = self._decimal or column.table.number_format.decimal
        return [values]


def map_columns(
    task: Callable[[Item], Result], columns: Sequence[Item], n_rows: int, executor: Executor
) -> list[Result]:
    """Return `task(column)` for each column, in parallel. If several fail, the first column's error is raised."""
    group_size = 1 + min(CELLS_PER_TASK // (n_rows + 1), len(columns) // MIN_TASKS)
    groups = (columns[start : start + group_size] for start in range(0, len(columns), group_size))
    if n_rows <= MAX_SERIAL_ROWS:
        executor = SERIAL_EXECUTOR
    results = executor.prefetch_map(lambda group: [task(column) for column in group], groups)
    return list(itertools.chain.from_iterable(results))


def read_columns(learners: list[ColumnLearner], table: TableView, executor: Executor) -> list[list[Array]]:
    """Pass a batch to each learner's `read`, and return the results."""
    return map_columns(lambda learner: learner.read(table, executor), learners, table.n_rows, executor)
