"""The options with which a scan reads its files."""

from collections.abc import Callable
from typing import NamedTuple

from fastlin.io.csv.layout import Dialect
from fastlin.tables.encoder import TableEncoder


def _ignore_count(n_rows: int) -> None:
    pass


class ReaderOptions(NamedTuple):
    """The validated arguments of `scan`, and the commands' additions to them.

    Attributes
    ----------
    file_format : str or None
        None infers the format of each file from its extension.
    dialect : Dialect
    label, weight : str or None
        The names of a table's columns.
    encoder : TableEncoder or None
        An unfitted encoder with a hashing vectoriser. None means that the files are svmlight.
    base : {0, 1} or None
        The first svmlight index. None infers it.
    on_rows_read : callable
        Called with the number of rows of each batch.
    on_unlabelled_rows : callable
        Called once, with the number of rows of the tables that were dropped because they have no label.
    source_name : str or None
        The name in messages, if the only path is a temporary copy of a pipe.
    """

    file_format: str | None
    dialect: Dialect
    label: str | None
    weight: str | None
    encoder: TableEncoder | None
    base: int | None
    on_rows_read: Callable[[int], object] = _ignore_count
    on_unlabelled_rows: Callable[[int], object] = _ignore_count
    source_name: str | None = None
