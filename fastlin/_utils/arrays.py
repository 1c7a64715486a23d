"""Array type aliases, fast reductions, and conversion to the memory layout that the kernels require."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Indices: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
Codes: TypeAlias = np.ndarray[Any, np.dtype[np.int32]]  # indices into an array of classes or categories
Mask: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]

NUMERIC_KINDS = "biuf"  # the `dtype.kind` of booleans, signed and unsigned integers, and floats


def as_aligned_contiguous(array: Array, dtype: Any = None) -> Array:
    """Return a C-contiguous, aligned array, copying only if needed. Arrays from sockets or files may be unaligned."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()


def find_max(vector: Array) -> float:
    """Return `vector.max()`, which is NaN if any entry is. For a short vector, `argmax` has much less overhead."""
    return float(vector.item(vector.argmax()))


def find_min(vector: Array) -> float:
    """Like `find_max`, for the minimum."""
    return float(vector.item(vector.argmin()))
