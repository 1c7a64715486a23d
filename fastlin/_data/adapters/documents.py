"""Detection of text input."""

from typing import Any

from fastlin._data.adapters.frames import is_arrow_column
from fastlin._utils.arrays import NUMERIC_KINDS


def as_documents(X: Any) -> list[Any] | None:
    """Return X as a list if it is one string or a one-dimensional sequence that contains a string, and else None."""
    if isinstance(X, str | bytes):
        return [X]
    if isinstance(X, list | tuple):
        documents = list(X)
    elif hasattr(X, "shape"):
        is_numeric = getattr(getattr(X, "dtype", None), "kind", "O") in NUMERIC_KINDS
        if len(X.shape) != 1 or is_numeric or hasattr(X, "tocsr"):
            return None
        documents = X.tolist() if hasattr(X, "tolist") else list(X)
    elif is_arrow_column(X):
        documents = X.to_pylist()
    else:
        return None
    return documents if any(isinstance(document, str | bytes) for document in documents) else None
