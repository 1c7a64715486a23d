"""Conversion of any supported X to a `DesignMatrix`. C-contiguous float arrays and float CSR values are not copied."""

import sys
from typing import Any

import numpy as np

from fastlin._data.adapters import frames
from fastlin._data.adapters.column_major import ColumnMajorView, as_column_major
from fastlin._data.adapters.dense import check_shape, to_dense_array
from fastlin._data.adapters.frames import get_column_names
from fastlin._data.adapters.sparse import convert_sparse, view_csc_transposed
from fastlin._data.csr import CSRArrays
from fastlin._data.matrix import DEFAULT_CHUNK_VALUES, DesignMatrix, iter_row_ranges
from fastlin._data.sources import is_out_of_core
from fastlin._kernels.matrix.storage import MatrixStorage
from fastlin._parallel.executor import Executor
from fastlin._utils.arrays import Array, find_max
from fastlin._utils.caching import cached_property
from fastlin.exceptions import InputError, Location

MAX_ABS_VALUE = 1e30  # of the training data
NAN_HINT = (
    "Fill in or drop missing values first, or use a linear model that supports them:"
    " LinearDiscriminantAnalysis, FisherDiscriminant or naive Bayes. fastlin.tables.TableEncoder fills them in a table."
)


def as_prediction_matrix(X: Any, executor: Executor) -> DesignMatrix:
    """Convert X and validate its structure. Values are not checked, since a non-finite one appears in the scores."""
    return _convert_matrix(X, executor, canonical=False)


def as_canonical_matrix(X: Any, executor: Executor) -> DesignMatrix:
    """Convert X and sum its duplicate entries. Values are not checked, since the model may support missing values."""
    return _convert_matrix(X, executor, canonical=True)


def as_training_matrix(X: Any, executor: Executor) -> DesignMatrix:
    """Like `as_canonical_matrix`, but raise `InputError` for NaN or a magnitude above `MAX_ABS_VALUE`."""
    matrix = _convert_matrix(X, executor, canonical=True)
    # The solvers need these sums anyway, and an invalid value makes them large or NaN.
    limit = MAX_ABS_VALUE / 2
    if matrix.is_sparse:
        is_in_range = find_max(matrix.squared_norms) < limit**2
    else:
        mean, squares = matrix.column_moments
        is_in_range = find_max(np.abs(mean)) < limit and find_max(squares) < limit**2
    if not is_in_range:
        check_values(matrix, get_column_names(X), MAX_ABS_VALUE)
    return matrix


def as_online_matrix(X: Any, executor: Executor, max_abs_value: float) -> DesignMatrix:
    """Like `as_training_matrix`, for a learner that needs the row norms and not the column moments."""
    matrix = as_canonical_matrix(X, executor)
    check_values_by_norm(matrix, get_column_names(X), max_abs_value)
    return matrix


class LazyRowMajorMatrix(DesignMatrix):
    """A column-major X, which is copied to row-major order on the first access to `storage`.

    Attributes
    ----------
    columns : ColumnMajorView or DesignMatrix
        A view of the dense columns, or the transpose of a CSC matrix.
    """

    def __init__(self, X: Any, columns: ColumnMajorView | DesignMatrix, executor: Executor) -> None:
        self._source = X
        self.columns = columns
        n_samples, n_features = X.shape
        if isinstance(columns, DesignMatrix):
            self._initialize(n_samples, n_features, columns.nnz, is_sparse=True, executor=executor)
        else:
            self._initialize(n_samples, n_features, n_samples * n_features, is_sparse=False, executor=executor)

    @cached_property
    def storage(self) -> MatrixStorage:  # type: ignore[override]
        return as_canonical_matrix(self._source, self.executor).storage


def as_lazy_matrix(X: Any, executor: Executor) -> DesignMatrix:
    """Like `as_canonical_matrix`, but return a `LazyRowMajorMatrix` for column-major X."""
    if hasattr(type(X), "tocsc") and X.format == "csc" and min(X.shape) > 0:
        check_shape(X.shape)
        return LazyRowMajorMatrix(X, view_csc_transposed(X, executor), executor)
    if frames.is_pandas_frame(X) and not frames.has_only_sparse_columns(X):
        frame_values = frames.convert_numeric_pandas_frame(X)
        if frame_values is not None:
            X = frame_values
    columns = as_column_major(X)
    return as_canonical_matrix(X, executor) if columns is None else LazyRowMajorMatrix(X, columns, executor)


def check_values(
    X: DesignMatrix,
    feature_names: Array | None,
    max_abs_value: float,
    *,
    allow_nan: bool = False,
    nan_hint: str = NAN_HINT,
) -> None:
    """Raise `InputError` for the first value whose magnitude exceeds `max_abs_value`, or NaN unless `allow_nan`."""
    values = X.stored_values
    for entries in iter_row_ranges(0, len(values), DEFAULT_CHUNK_VALUES):
        magnitudes = np.abs(values[entries], dtype=np.float64)
        is_invalid = magnitudes > max_abs_value if allow_nan else ~(magnitudes <= max_abs_value)
        if is_invalid.any():
            entry_index = entries.start + int(is_invalid.argmax())
            location = _locate_entry(X, entry_index, feature_names)
            raise make_value_error(values[entry_index], location, location.format_cell(), max_abs_value, nan_hint)


def check_values_by_norm(
    X: DesignMatrix, feature_names: Array | None, max_abs_value: float, *, nan_hint: str = NAN_HINT
) -> None:
    """Like `check_values`, but skip the search if the row norms show that every value is valid."""
    if not X.squared_norms.max() <= max_abs_value * max_abs_value:
        check_values(X, feature_names, max_abs_value, nan_hint=nan_hint)


def check_non_negative(X: DesignMatrix, feature_names: Array | None, hint: str) -> None:
    """Raise `InputError`, with this hint, for the first negative value. NaN is ignored."""
    values = X.stored_values
    if np.fmin.reduce(values, initial=0) < 0:
        entry_index = int((values < 0).argmax())
        location = _locate_entry(X, entry_index, feature_names)
        reason = f"Negative values in data: X has {values[entry_index]:g} at {location.format_cell()}."
        raise InputError(reason, location, hint=hint)


def make_value_error(
    value: float, location: Location, position: str, max_abs_value: float, nan_hint: str = NAN_HINT
) -> InputError:
    """Return the error for a value that is NaN, infinite or too large. `position` describes `location` in words."""
    if np.isnan(value):
        return InputError(f"X contains NaN at {position}.", location, hint=nan_hint)
    if np.isinf(value):
        return InputError(f"X contains infinity at {position}.", location)
    reason = f"X contains {value:g} at {position}, beyond the limit of {max_abs_value:g}."
    return InputError(reason, location, hint="Rescale the column.")


def _locate_entry(X: DesignMatrix, entry_index: int, feature_names: Array | None) -> Location:
    """Return the location of `X.stored_values[entry_index]`."""
    storage = X.storage
    if storage.indices is None or storage.indptr is None:
        row, column = divmod(entry_index, X.n_features)
    else:
        row = int(np.searchsorted(storage.indptr, entry_index, "right")) - 1
        column = int(storage.indices[entry_index])
    return Location(row=row, column=column, column_name=None if feature_names is None else feature_names[column])


def _canonicalize(X: DesignMatrix) -> DesignMatrix:
    """Sum the duplicate entries that a matrix from `as_prediction_matrix` may have."""
    storage = X.storage
    if storage.indices is None or storage.indptr is None:
        return X
    if X.is_canonical or X.has_implicit_ones or storage.row_indices is not None:
        return X
    arrays = CSRArrays(X.stored_values, storage.indices[: storage.nnz], storage.indptr, X.n_features)
    return convert_sparse(arrays, X.executor, canonical=True)


def _convert_matrix(X: Any, executor: Executor, *, canonical: bool) -> DesignMatrix:
    if type(X) is not np.ndarray:
        if isinstance(X, DesignMatrix):
            return _canonicalize(X) if canonical else X
        if is_out_of_core(X):
            raise ValueError(
                f"This operation is supported only for rows in memory; got an out-of-core {type(X).__name__}. Scans and"
                " Dask collections are supported for prediction, and by `fit` of logistic regression, the SVM, naive"
                " Bayes and LDA. The online models also support scans."
            )
        sparse_values = frames.convert_sparse_pandas_frame(X)
        if sparse_values is not None:
            X = sparse_values
        scipy_sparse = sys.modules.get("scipy.sparse")  # slow to import, and already imported if X is a SciPy matrix
        if isinstance(X, CSRArrays) or (scipy_sparse is not None and scipy_sparse.issparse(X)):
            return convert_sparse(X, executor, canonical=canonical)
    values = to_dense_array(X, executor)
    return DesignMatrix(MatrixStorage(values.shape[1], values), executor)
