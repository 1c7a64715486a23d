"""Alignment of single samples (vectors, index-value pairs or dicts) with the columns of a model."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fastlin._data.matrix import DesignMatrix
from fastlin._data.single_row import Row, validate_row
from fastlin._kernels.matrix.storage import MatrixStorage
from fastlin._parallel.executor import SERIAL_EXECUTOR
from fastlin._utils.arrays import Indices
from fastlin.exceptions import InputError, Location, locate_errors

# How to treat features that the model does not have. "pool" sums them into one extra column, at index `n_features`.
UnknownFeaturePolicy: TypeAlias = Literal["raise", "ignore", "pool"]


class FeatureIndex(NamedTuple):
    """The features of a fitted model, and its rules for samples that do not match them."""

    n_features: int
    columns: Mapping[str, int] | None  # the column index of each feature name, if the model has names
    unknown: UnknownFeaturePolicy
    allow_nan: bool

    def validate_row(self, x: Any) -> Row:
        """Convert one sample in any supported form, without aligning it."""
        return validate_row(
            x,
            sys.float_info.max,
            by_name=self.columns is not None,
            feature_names=self.columns,
            allow_nan=self.allow_nan,
        )

    def align_row(self, row: Row) -> Row:
        """Return the row with sorted column indices of the model. The "pool" policy may add index `n_features`."""
        column_indices = self._look_up_columns(row)
        is_unknown = column_indices >= self.n_features
        has_unknown = is_unknown.any()
        indexes_named_model = row.names is None and self.columns is not None  # only a new name can extend that model
        if has_unknown and (self.unknown == "raise" or indexes_named_model):
            entry_index = int(is_unknown.argmax())
            raise InputError(
                f"x has {row.describe_entry(entry_index)}, which is not among the model's {self.n_features} features.",
                row.locate_entry(entry_index),
            )
        known_entries = np.flatnonzero(~is_unknown)
        order = known_entries[np.argsort(column_indices[known_entries])]
        if has_unknown and self.unknown == "pool":
            pooled_value = row.values[is_unknown].sum()
            return Row(np.append(row.values[order], pooled_value), np.append(column_indices[order], self.n_features))
        return Row(row.values[order], column_indices[order])

    def stack_rows(self, rows: Sequence[Row]) -> DesignMatrix:
        """Return results of `align_row` as one sparse matrix."""
        indptr = np.cumsum([0] + [len(row.values) for row in rows], dtype=np.int64)
        # One padding entry after the last row keeps the arrays from being empty.
        values = np.concatenate([row.values for row in rows] + [np.zeros(1)])
        indices = np.concatenate([row.columns for row in rows if row.columns is not None] + [np.zeros(1, np.int64)])
        n_columns = max(self.n_features, int(indices.max()) + 1)
        return DesignMatrix(MatrixStorage(n_columns, values, indices, indptr), SERIAL_EXECUTOR)

    def transform_records(self, records: Sequence[Any]) -> DesignMatrix:
        """Validate and align a sequence of dicts, and return them as one sparse matrix."""
        rows = []
        for row_index, record in enumerate(records):
            try:
                if not isinstance(record, Mapping):
                    raise TypeError(f"x must be a dict, as the first row is, not {record!r:.80}.")
                rows.append(self.align_row(self.validate_row(record)))
            except (TypeError, ValueError):
                # Entering the context manager for every record would slow down the loop.
                with locate_errors(Location(source=f"Row {row_index} of X", row=row_index)):
                    raise
        return self.stack_rows(rows)

    def _look_up_columns(self, row: Row) -> Indices:
        """Return the column index of each entry, which is `n_features` for an unknown name."""
        if row.names is None:
            return np.arange(len(row.values)) if row.columns is None else row.columns
        if self.columns is None and self.n_features:
            raise InputError(
                f"x names its features, such as {row.names[0]!r}, but the model's have no names.", row.locate_entry(0)
            )
        columns_by_name = self.columns or {}
        return np.array([columns_by_name.get(name, self.n_features) for name in row.names], np.int64)


def as_records(X: Any) -> Sequence[Any] | None:
    """Return X if it is a list or tuple that starts with a dict, `[X]` if it is one dict, and else None."""
    if isinstance(X, Mapping) and not hasattr(X, "tocsr"):  # SciPy's DOK matrices are dicts
        return [X]
    if isinstance(X, list | tuple) and len(X) and isinstance(X[0], Mapping):
        return X
    return None
