"""Validation of the user's arguments for a fit or a prediction on a device."""

from typing import Any

import numpy as np

from fastlin._data.adapters.dense import check_shape, to_dense_array
from fastlin._data.adapters.matrices import MAX_ABS_VALUE
from fastlin._data.device.backend import Backend, DeviceArray, get_backend, open_cuda_backend
from fastlin._data.device.detection import is_device_array, is_torch_tensor
from fastlin._data.device.matrix import DeviceMatrix
from fastlin._data.sources import is_out_of_core
from fastlin._parallel.executor import Executor
from fastlin._utils.arrays import Indices

MAX_RESIDENT_FRACTION = 0.6  # of the free device memory; the rest is for the temporary arrays of a fit
UPLOADED_DTYPES = (np.float16, np.float32, np.float64, np.uint8)  # are copied to the device without conversion


def as_device_matrix(X: DeviceArray) -> DeviceMatrix:
    """Validate the shape and the dtype of a device array, and wrap it without a copy. Values are not checked."""
    backend = get_backend(X)
    X = backend.detach(X)
    check_shape(tuple(X.shape))
    if backend.xp.isdtype(X.dtype, "complex floating"):
        raise ValueError("Complex data not supported: X must hold real numbers.")
    if not backend.supports_float64():
        raise TypeError(
            f"X is on {backend.device}, where float64 is not available. Enable float64, or copy the data to the CPU."
        )
    return DeviceMatrix(X, backend)


def as_device_training_matrix(X: Any, device: str | None, executor: Executor) -> DeviceMatrix:
    """Return a device array as a matrix, or move a dense X to `device`. Raise `InputError` for an invalid value."""
    if is_device_array(X):
        matrix = as_device_matrix(X)
    else:
        assert device is not None
        matrix = _move_to_device(X, device, executor)
    mean, squares = matrix.column_moments
    if not (np.abs(mean).max() < MAX_ABS_VALUE / 2 and squares.max() < (MAX_ABS_VALUE / 2) ** 2):
        matrix.check_values(MAX_ABS_VALUE)
    return matrix


def copy_to_host(name: str, array: Any, backend: Backend) -> Any:
    """Return an argument with one value for each row, such as y, in host memory.

    It may be on the device of X, or be anything that NumPy converts. An array on another device raises `ValueError`.
    """
    if not (is_device_array(array) or is_torch_tensor(array)):
        return array
    own_backend = get_backend(array)
    if own_backend.xp is backend.xp and own_backend.device != backend.device:
        raise ValueError(f"X is on {backend.device}, but {name} is on {array.device}. Move them to the same device.")
    return own_backend.to_host(array)


def take_array_rows(X: DeviceArray, row_indices: Indices) -> DeviceArray:
    """Return a copy of some rows of the user's device array."""
    backend = get_backend(X)
    with backend.activate():
        return backend.take_rows(backend.detach(X), backend.from_host(row_indices))


def _move_to_device(X: Any, device: str, executor: Executor) -> DeviceMatrix:
    if is_out_of_core(X) or hasattr(type(X), "tocsr"):
        raise ValueError(f"device={device!r} requires a dense X in memory; got {type(X).__name__}. Use device=None.")
    if isinstance(X, np.ndarray) and not np.ma.isMaskedArray(X) and X.dtype in UPLOADED_DTYPES:
        check_shape(X.shape)
        values = np.asarray(X)
    else:
        values = to_dense_array(X, executor)
    backend = open_cuda_backend(device)
    with backend.activate():
        if values.nbytes > MAX_RESIDENT_FRACTION * backend.get_free_bytes():
            return DeviceMatrix(values, backend)
        return DeviceMatrix(backend.from_host(values), backend)
