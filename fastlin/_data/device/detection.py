"""Detection of arrays that are not in host memory. This module imports no array library other than NumPy."""

import sys
from typing import Any

import numpy as np

from fastlin._utils.arrays import Array

DLPACK_CPU = 1  # the device type of host memory in `__dlpack_device__`


def is_torch_tensor(array: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def is_host_tensor(tensor: Any) -> bool:
    """Return whether a PyTorch tensor is in host memory."""
    return bool(tensor.is_cpu)


def is_device_array(array: Any) -> bool:
    """Return whether `array` is a PyTorch, CuPy or array API array whose memory NumPy cannot read."""
    if isinstance(array, np.ndarray) or not hasattr(type(array), "__dlpack_device__"):
        return False
    if is_torch_tensor(array):
        return not is_host_tensor(array)
    if isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return True
    if not hasattr(type(array), "__array_namespace__"):
        return False
    if array.__dlpack_device__()[0] != DLPACK_CPU:
        return True
    try:
        np.asarray(array)
    except (BufferError, RuntimeError, TypeError, ValueError):  # the standard does not specify the class
        return True
    return False


def view_host_tensor(tensor: Any) -> Array:
    """Return a NumPy view of a PyTorch tensor in host memory. bfloat16, which NumPy lacks, is copied to float32."""
    tensor = tensor.detach()
    if tensor.dtype == sys.modules["torch"].bfloat16:
        tensor = tensor.float()
    array: Array = tensor.numpy()
    return array


def require_host_array(name: str, array: Any) -> Any:
    """Return the argument `name`, which accompanies an X in host memory, in a form that NumPy converts."""
    if is_device_array(array):
        raise ValueError(f"X is on the CPU, but {name} is on {array.device}. Move them to the same device.")
    return view_host_tensor(array) if is_torch_tensor(array) else array


def make_cpu_required_error(operation: str, device: Any) -> TypeError:
    """Return the error for an operation that does not support an X on `device`."""
    return TypeError(
        f"{operation} needs the data on the CPU, but X is on {device}. Copy it to the CPU first, for example with"
        " X.cpu() in PyTorch or X.get() in CuPy."
    )
