"""Zero-copy access to dense columns: those of a Fortran-ordered array or of a Polars frame."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.adapters import frames
from fastlin._data.matrix import iter_row_ranges
from fastlin._kernels.matrix.column_major import transpose
from fastlin._kernels.matrix.storage import ColumnMajorStorage
from fastlin._parallel.executor import Executor
from fastlin._utils.arrays import NUMERIC_KINDS, Array

MIN_FRAME_ROWS = 2000  # for fewer rows, one call that copies the frame is faster than a call for each column
CONVERSION_CHUNK_ROWS = 8192  # bounds the temporary memory when columns must be converted to another dtype


class ColumnMajorView(NamedTuple):
    """The columns of X, each contiguous in memory."""

    arrays: Array | list[Array]  # X.T, or one array for each column
    dtype: type  # float32 or float64; the dtype of the chunks
    needs_conversion: bool  # whether any column has another dtype

    @property
    def max_chunk_values(self) -> int:
        """The maximum number of values to request in one call of `get_chunk`."""
        return CONVERSION_CHUNK_ROWS * len(self.arrays) if self.needs_conversion else sys.maxsize

    def get_chunk(self, start: int, stop: int) -> ColumnMajorStorage:
        """Return the rows from `start` to `stop`. Only the columns that need conversion are copied."""
        if isinstance(self.arrays, np.ndarray):
            return ColumnMajorStorage(self.arrays[:, start:stop])
        if self.needs_conversion:
            return ColumnMajorStorage([column[start:stop].astype(self.dtype, copy=False) for column in self.arrays])
        return ColumnMajorStorage([column[start:stop] for column in self.arrays])

    def iter_chunks(self, start: int, stop: int) -> Iterator[tuple[int, ColumnMajorStorage]]:
        """Yield the first row index and the storage of each chunk of the rows from `start` to `stop`."""
        for row_slice in iter_row_ranges(start, stop, self.max_chunk_values // len(self.arrays)):
            yield row_slice.start, self.get_chunk(row_slice.start, row_slice.stop)

    def to_row_major(self, executor: Executor) -> Array:
        """Return a C-contiguous copy of shape (n_samples, n_features)."""
        out: Array = np.empty((len(self.arrays[0]), len(self.arrays)), self.dtype)

        def copy_rows(_: int, start: int, stop: int) -> None:
            for first_row, chunk in self.iter_chunks(start, stop):
                transpose(chunk, out[first_row : first_row + chunk.n_rows])

        executor.parallel_for(copy_rows, len(out), estimated_ns=out.size)
        return out


def as_column_major(X: Any) -> ColumnMajorView | None:
    """Return a view of X if it is a column-major float array or a large numeric Polars frame, and else None."""
    if type(X) is np.ndarray:
        is_column_major = X.ndim == 2 and min(X.shape) > 1 and X.strides[0] == X.itemsize
        if is_column_major and X.flags.aligned and X.dtype in (np.float64, np.float32):
            return ColumnMajorView(X.T, X.dtype.type, needs_conversion=False)
        return None
    if not frames.is_polars_frame(X) or X.shape[0] < MIN_FRAME_ROWS or X.shape[1] == 0:
        return None
    columns = frames.view_polars_columns(X)
    if columns is None:
        return None
    column_dtypes = {column.dtype for column in columns}
    if any(column_dtype.kind not in NUMERIC_KINDS for column_dtype in column_dtypes):
        return None
    dtype = np.float32 if column_dtypes == {np.dtype(np.float32)} else np.float64
    return ColumnMajorView(columns, dtype, needs_conversion=column_dtypes != {np.dtype(dtype)})
