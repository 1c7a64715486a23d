"""Named tuples as samples whose fields are feature names, such as the rows of `DataFrame.itertuples`."""

from collections.abc import Collection
from typing import Any

from fastlin.exceptions import InputError, Location


def is_named_tuple(x: Any) -> bool:
    """Return whether `x` is a named tuple of scalars. An (indices, values) pair is never one."""
    if not (isinstance(x, tuple) and hasattr(x, "_fields") and x):
        return False
    return isinstance(x[0], str) or not hasattr(x[0], "__len__")


def get_field_names(x: Any, feature_names: Collection[str] | None = None) -> list[str] | None:
    """Return the feature name of each field of the named tuple `x`, or None if one of them is unknown.

    `itertuples` replaces a name that is not an identifier by its position, as in `_3`. Such a field stands for the
    name at that position in `feature_names`.
    """
    if not any(field.startswith("_") for field in x._fields):
        return list(x._fields)
    if feature_names is None or len(feature_names) != len(x):
        return None
    return [name if field.startswith("_") else field for field, name in zip(x._fields, feature_names, strict=True)]


def get_common_field_names(X: Any) -> list[str] | None:
    """Return the field names if `X` is a list of named tuples, and else None. Raise if they differ between rows."""
    if not (isinstance(X, list) and X and is_named_tuple(X[0])):
        return None
    for row_index, row in enumerate(X):
        if getattr(row, "_fields", X[0]._fields) != X[0]._fields:
            reason = f"Row {row_index} of X has the fields {row._fields!r:.200}, but row 0 has {X[0]._fields!r:.200}."
            raise InputError(reason, Location(row=row_index))
    return get_field_names(X[0])
