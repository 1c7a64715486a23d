"""Reading Parquet files in batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastlin._utils.imports import import_optional
from fastlin.exceptions import InputError, Location
from fastlin.io.atomic import Path
from fastlin.io.streams import get_source_name, open_for_reading
from fastlin.tables.table_view import import_pyarrow

BATCH_ROWS = 2**14  # trades memory against the fixed cost of each column of a batch
READ_BUFFER_BYTES = 2**20  # Without a buffer, Arrow reads a complete column chunk into memory.


def count_parquet_cells(path: Path) -> int:
    """Return the number of rows times the number of columns, from the file's metadata."""
    with _open_parquet(path, get_source_name(path)) as parquet_file:
        return int(parquet_file.metadata.num_rows * parquet_file.metadata.num_columns)


def iter_parquet_tables(path: Path, source_name: str) -> Iterator[Any]:
    """Yield the rows as Arrow tables. A file without rows yields one empty table."""
    pa = import_pyarrow()
    with _open_parquet(path, source_name) as parquet_file:
        if parquet_file.metadata.num_rows == 0:
            yield parquet_file.schema_arrow.empty_table()
        for batch in parquet_file.iter_batches(BATCH_ROWS):
            yield pa.Table.from_batches([batch])


@contextmanager
def _open_parquet(path: Path, source_name: str) -> Iterator[Any]:
    pa = import_pyarrow()
    parquet = import_optional("pyarrow.parquet", "tables")
    with open_for_reading(path) as file:
        try:
            yield parquet.ParquetFile(file, buffer_size=READ_BUFFER_BYTES, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"the file is corrupt, or not a Parquet file ({error}).", Location(source_name)) from None
