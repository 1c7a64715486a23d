"""Reading CSV, TSV and Parquet files as table views, at once or in batches."""

import functools
import itertools
import os
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from fastlin._parallel.executor import Executor
from fastlin._utils import validation
from fastlin._utils.arrays import Array
from fastlin.exceptions import InputError, Location
from fastlin.io.atomic import Path
from fastlin.io.csv.detection import detect_layout
from fastlin.io.csv.layout import Dialect
from fastlin.io.csv.reader import iter_csv_tables
from fastlin.io.parquet import iter_parquet_tables
from fastlin.io.streams import COMPRESSION_MODULES, get_source_name
from fastlin.tables.column import Column
from fastlin.tables.labels import DEFAULT_LABEL_COLUMNS, ParsedLabels, parse_labels
from fastlin.tables.parsing import infer_number_format, parse_numbers
from fastlin.tables.table_view import NumberFormat, TableView, import_pyarrow

TABLE_FORMATS = ("csv", "tsv", "parquet")


def read_table(
    path: Path,
    label: str,
    *,
    format: str | None = None,
    encoding: str = "utf-8-sig",
    delimiter: str | None = None,
    decimal: str | None = None,
    quotes: bool = True,
) -> tuple[TableView, Array]:
    """Read a CSV, TSV or Parquet file into a table and its labels. Rows without a label are dropped.

    Parameters
    ----------
    path : path
        A path with the extension .gz, .bz2 or .xz is decompressed.
    label : str
        The name of the label column.
    format : {"csv", "tsv", "parquet"} or None
        By default, it is inferred from the file's extension.
    encoding : str
    delimiter : str or None
        By default, it is inferred from the file's content.
    decimal : {".", ","} or None
        The decimal separator. By default, it is inferred from the file's content.
    quotes : bool
        Whether double quotes can enclose a cell. If False, they are literal characters.

    Returns
    -------
    table : table
        The other columns, as input for a `TableEncoder` or for a model that was saved with one.
    y : array of shape (n_samples,)
    """
    file_format = validation.check_choice("format", format or infer_format(path), TABLE_FORMATS)
    dialect = Dialect(encoding, delimiter, validation.check_choice("decimal", decimal, (None, ".", ",")), quotes)
    table = read_table_view(path, get_source_name(path), file_format, dialect, [label], Executor.from_n_jobs(None))
    table, labels = split_labels(table, label)
    return table, labels.values


def infer_format(path: Path) -> str | None:
    """Return the table format that the extension indicates, ignoring one for compression, or None."""
    stem, extension = os.path.splitext(os.fspath(path).lower())
    if extension in COMPRESSION_MODULES:
        _, extension = os.path.splitext(stem)
    file_format = extension.removeprefix(".")
    return file_format if file_format in TABLE_FORMATS else None


def infer_label_column(table: TableView) -> str:
    """Return the one name of `DEFAULT_LABEL_COLUMNS` that the table has, or raise `InputError`."""
    names = [name for name in DEFAULT_LABEL_COLUMNS if table.find_column_index(name) is not None]
    if len(names) != 1:
        raise InputError(
            f"the label column cannot be inferred from the columns {table.names!r:.500}.",
            Location(table.source),
            hint="Name it with {parameter}.",
            parameter="label",
        )
    return names[0]


def split_labels(table: TableView, label: str, classes: Array | None = None) -> tuple[TableView, ParsedLabels]:
    """Return the labelled rows without the column `label`, and their labels. `classes` is as in `parse_labels`."""
    labels = parse_labels(Column.from_name(table, label), classes)
    return table.drop_column(label).filter_rows(labels.is_labelled), labels


def split_weights(table: TableView, name: str | None) -> tuple[TableView, Array | None]:
    """Return the table without the column `name`, and that column as sample weights. None selects no column."""
    if name is None:
        return table, None
    column = Column.from_name(table, name)
    sample_weight = parse_numbers(column)
    is_valid = sample_weight >= 0
    if not is_valid.all():
        raise column.make_error(int(is_valid.argmin()), "but a weight must be a non-negative number.")
    return table.drop_column(name), sample_weight


def read_table_view(
    path: Path,
    source_name: str,
    file_format: str,
    dialect: Dialect,
    expected_columns: Collection[str],
    executor: Executor,
) -> TableView:
    """Read a complete file. The parameters are as in `iter_table_batches`."""
    file = _open_table_file(path, source_name, file_format, dialect, expected_columns, executor)
    return file.view_table(import_pyarrow().concat_tables(list(file.arrow_tables)), 0)


def iter_table_batches(
    path: Path,
    source_name: str,
    file_format: str,
    dialect: Dialect,
    expected_columns: Collection[str],
    executor: Executor,
) -> Iterator[TableView]:
    """Yield a file's rows in batches, in bounded memory. There is at least one batch, which may have no rows.

    Parameters
    ----------
    path : path
    source_name : str
        The file's name in messages.
    file_format : {"csv", "tsv", "parquet"}
    dialect : Dialect
    expected_columns : collection of str
        Column names by which the header of a CSV file can be recognised.
    executor : Executor
        Parses the chunks of a CSV file.
    """
    file = _open_table_file(path, source_name, file_format, dialect, expected_columns, executor)
    first_row = 0
    for arrow_table in file.arrow_tables:
        yield file.view_table(arrow_table, first_row)
        first_row += arrow_table.num_rows


class _TableFile(NamedTuple):
    source_name: str
    arrow_tables: Iterator[Any]
    locate_row: Callable[[int], Location]
    number_format: NumberFormat

    def view_table(self, arrow_table: Any, first_row: int) -> TableView:
        """Return a view of the rows of this file that start at the index `first_row`."""
        table = TableView.from_columns(arrow_table.column_names, arrow_table.column, arrow_table.num_rows)
        return table._replace(
            source=self.source_name,
            locate_row=lambda row: self.locate_row(first_row + row),
            number_format=self.number_format,
        )


def _open_table_file(
    path: Path,
    source_name: str,
    file_format: str,
    dialect: Dialect,
    expected_columns: Collection[str],
    executor: Executor,
) -> _TableFile:
    dialect.validate()
    if file_format == "parquet":
        locate_row = functools.partial(Location, source_name, None)
        number_format = infer_number_format((), "", dialect.decimal)
        return _TableFile(source_name, iter_parquet_tables(path, source_name), locate_row, number_format)
    layout = detect_layout(path, source_name, "\t" if file_format == "tsv" else ",", dialect, expected_columns)
    sample_cells = itertools.chain.from_iterable(layout.sample_rows)
    number_format = infer_number_format(sample_cells, layout.delimiter, dialect.decimal)
    return _TableFile(source_name, iter_csv_tables(layout, executor), layout.locate_row, number_format)
