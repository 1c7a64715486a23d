"""The matrix that `read_svmlight` returns."""

from collections.abc import Iterator
from typing import Any

from scipy.sparse import csr_matrix

from fastlin.io.svmlight.columns import SvmlightColumns


class SvmlightMatrix(csr_matrix):
    """A SciPy `csr_matrix` that records the index base and the number of features of its svmlight file.

    The record is preserved by selecting rows or leading columns, by copying, and by scalar and elementwise functions.
    A model uses it to align the matrix with the columns of its training file.
    """

    __module__ = "fastlin.io"

    fastlin_columns: SvmlightColumns | None = None

    def __getitem__(self, key: Any) -> Any:
        selection = super().__getitem__(key)
        column_key = key[1] if isinstance(key, tuple) and len(key) == 2 else ...
        is_prefix = isinstance(column_key, slice) and not column_key.start and column_key.step in (None, 1)
        if column_key is ... or is_prefix:
            return self._copy_columns_to(selection)
        return selection

    def __iter__(self) -> Iterator[Any]:
        return (self._copy_columns_to(SvmlightMatrix(row)) for row in super().__iter__())

    def getrow(self, i: Any) -> Any:
        return self[i]

    def _with_data(self, *args: Any, **kwargs: Any) -> Any:
        """SciPy calls this to build each result that has the same sparsity pattern, as in `copy` and `astype`."""
        return self._copy_columns_to(super()._with_data(*args, **kwargs))  # type: ignore[misc]

    def _copy_columns_to(self, result: Any) -> Any:
        """Attach the record to `result`, whose columns are the leading columns of this matrix, and return it."""
        columns = self.fastlin_columns
        if columns is not None and columns.n_features == self.shape[1] and isinstance(result, SvmlightMatrix):
            result.fastlin_columns = columns._replace(n_features=result.shape[1])
        return result
