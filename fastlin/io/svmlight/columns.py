"""The mapping from an svmlight file's feature indices to the columns of a matrix."""

from typing import Any, NamedTuple

from fastlin._data.csr import CSRArrays
from fastlin._parallel.executor import SERIAL_EXECUTOR, Executor
from fastlin._utils.arrays import Indices
from fastlin._utils.pickling import pickle_as
from fastlin.exceptions import DataConversionWarning, warn


@pickle_as("SvmlightColumns")
class SvmlightColumns(NamedTuple):
    """How a file's indices map to columns. It is the preprocessor of a model that was fitted to that file.

    A matrix from `read_svmlight` carries it to the model in the attribute `fastlin_columns`.

    Attributes
    ----------
    base : {0, 1}
        The index of the first column.
    n_features : int
    is_base_inferred : bool
        Whether `base` was inferred from the indices in the file, and not specified.
    """

    base: int
    n_features: int
    is_base_inferred: bool = False

    @property
    def n_output_features(self) -> int:
        return self.n_features

    @property
    def is_identity(self) -> bool:
        return True

    def get_feature_names_at(self, indices: Indices, x: Any = None) -> list[str]:
        """Return the file's index for each of the column `indices`, as a string."""
        return [str(column + self.base) for column in indices.tolist()]

    def has_input_columns(self, X: Any) -> bool:
        """Return True, because the alignment reads no table columns."""
        return True

    def transform_raw(self, X: Any, executor: Executor) -> CSRArrays | None:
        """Align a matrix that was read from another svmlight file. Return None if X needs no alignment."""
        other: SvmlightColumns | None = getattr(X, "fastlin_columns", None)
        if other is None or other.n_features != X.shape[1]:
            return None
        if (other.base, other.n_features) == (self.base, self.n_features):
            return None
        rows = CSRArrays(X.data, X.indices, X.indptr, other.n_features)
        return self.align_columns(rows, other.base if other.is_base_inferred else self.base)

    def transform_raw_row(self, x: Any) -> CSRArrays | None:
        """As `transform_raw`, for a matrix of one row."""
        has_one_row = getattr(x, "shape", ())[:1] == (1,)
        return self.transform_raw(x, SERIAL_EXECUTOR) if has_one_row else None

    def align_columns(self, rows: CSRArrays, base: int) -> CSRArrays:
        """Map `rows`, whose column 0 is the index `base`, to these columns. Indices outside them are dropped."""
        if base < self.base and not rows.indices.all():
            warn(DataConversionWarning, "The index 0 is ignored: the model was fitted to indices that start at 1.")
        return rows.reindex_columns(rows.indices + (base - self.base), self.n_features)
