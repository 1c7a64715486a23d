"""The operations that the array API standard lacks, or for which a library has a faster fused kernel."""

import contextlib
import functools
import importlib.util
import threading
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar

import numpy as np

from fastlin._data.device.detection import is_torch_tensor
from fastlin._utils.arrays import Array
from fastlin._utils.imports import import_optional

DeviceArray: TypeAlias = Any

# With fewer columns, a float32 matrix product is limited by memory bandwidth, so TF32 does not make it faster.
MIN_TF32_COLUMNS = 64
TF32_SPLIT_FACTOR = 2**13 + 1  # Veltkamp's splitting, which leaves the 11 significant bits of TF32

_TORCH_PRECISION_LOCK = threading.RLock()  # the setting is global, so concurrent fits must not interleave its changes


class Backend:
    """One device of an array library. This class uses only the array API standard.

    Attributes
    ----------
    xp : module
        The array API namespace.
    device : object
    """

    def __init__(self, xp: Any, device: Any) -> None:
        self.xp = xp
        self.device = device

    def from_host(self, array: Array, dtype: Any = None) -> DeviceArray:
        """Copy a NumPy array to the device, and convert it there to `dtype`, which is a dtype of `xp`."""
        result = self._upload(np.ascontiguousarray(array))
        return result if dtype is None else self.xp.astype(result, dtype, copy=False)

    def _upload(self, array: Array) -> DeviceArray:
        return self.xp.asarray(array, device=self.device, copy=True)

    def to_host(self, array: DeviceArray) -> Array:
        """Return a writable NumPy array with the same values. This waits for the device."""
        return np.array(np.from_dlpack(array, device="cpu"))

    def detach(self, array: DeviceArray) -> DeviceArray:
        """Return a view of the user's array on which operations are not recorded for differentiation."""
        return array

    def supports_float64(self) -> bool:
        return "float64" in self.xp.__array_namespace_info__().dtypes(device=self.device, kind="real floating")

    def get_free_bytes(self) -> float:
        """Return the device memory that can be allocated, or infinity if it is unknown."""
        return float("inf")

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        """Run operations on this device, and raise `MemoryError` if it runs out of memory."""
        try:
            with self._select_device():
                yield
        except self._get_memory_error_class() as error:
            raise MemoryError(
                f"The device {self.device} ran out of memory. Free some of it, use float16 for X, or pass X as a NumPy"
                " array, which device='cuda' reads in chunks if it does not fit."
            ) from error

    def _select_device(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def _get_memory_error_class(self) -> type[Exception]:
        return MemoryError

    def use_fast_products(self, n_columns: int) -> contextlib.AbstractContextManager[Any]:
        """Return a context in which float32 products with `n_columns` columns may round their factors to TF32."""
        return contextlib.nullcontext()

    def build_affine_map(self, coef: DeviceArray, dtype: Any) -> Callable[[DeviceArray], DeviceArray]:
        """Return `X -> X @ coef[:-1] + coef[-1]` for X of `dtype`. `coef` has shape (n_features + 1, n_scores)."""
        coef = self.xp.astype(coef, dtype, copy=False)
        weights = coef[:-1, :]
        intercepts = coef[-1, :]
        return lambda X: X @ weights + intercepts

    def take_rows(self, array: DeviceArray, row_indices: DeviceArray) -> DeviceArray:
        return self.xp.take(array, row_indices, axis=0)

    def take_columns(self, array: DeviceArray, column_indices: DeviceArray) -> DeviceArray:
        """Return `array[i, column_indices[i, j]]` for all i and j."""
        return self.xp.take_along_axis(array, column_indices, axis=1)

    def clip(self, array: DeviceArray, low: float | None, high: float | None = None) -> DeviceArray:
        return self.xp.clip(array, low, high)

    def compute_log_softmax(self, scores: DeviceArray) -> DeviceArray:
        """Return the logarithms of the softmax of each row."""
        xp = self.xp
        shifted = scores - xp.max(scores, axis=1, keepdims=True)
        shifted -= xp.log(xp.sum(xp.exp(shifted), axis=1, keepdims=True))
        return shifted

    def compute_softmax(self, scores: DeviceArray) -> DeviceArray:
        xp = self.xp
        proba = xp.exp(scores - xp.max(scores, axis=1, keepdims=True))
        proba /= xp.sum(proba, axis=1, keepdims=True)
        return proba

    def compute_softmax_residuals(self, log_proba: DeviceArray, labels: DeviceArray) -> DeviceArray:
        """Return `exp(log_proba)` minus 1 at each row's label. `labels` has one column. `log_proba` is overwritten."""
        xp = self.xp
        proba = xp.exp(log_proba)
        proba -= xp.astype(labels == xp.arange(proba.shape[1], device=self.device), proba.dtype)
        return proba

    def compute_cholesky(self, matrices: DeviceArray) -> DeviceArray:
        """Return the lower Cholesky factor of each positive definite matrix of a stack."""
        return self.xp.linalg.cholesky(matrices)

    def invert_lower_triangular(self, matrices: DeviceArray) -> DeviceArray:
        return self.xp.linalg.inv(matrices)


class CupyBackend(Backend):
    def _upload(self, array: Array) -> DeviceArray:
        return self.xp.asarray(array, device=self.device)

    def to_host(self, array: DeviceArray) -> Array:
        result: Array = array.get()
        return result

    def supports_float64(self) -> bool:
        return True

    def get_free_bytes(self) -> float:
        import cupy

        return float(self.device.mem_info[0] + cupy.get_default_memory_pool().free_bytes())

    def _select_device(self) -> contextlib.AbstractContextManager[Any]:
        import cupy

        return cupy.cuda.Device(self.device.id)  # type: ignore[no-any-return]

    def clip(self, array: DeviceArray, low: float | None, high: float | None = None) -> DeviceArray:
        return array.clip(low, high)


class TorchBackend(Backend):
    def __init__(self, xp: Any, device: Any) -> None:
        import torch

        super().__init__(xp, device)
        self._torch = torch
        # Before PyTorch 2.9, the setting cannot be read and restored exactly, so it is left as it is.
        self._controls_tf32 = device.type == "cuda" and hasattr(torch.backends, "fp32_precision")

    def _upload(self, array: Array) -> DeviceArray:
        if array.flags.writeable and self.device.type != "cpu":
            return self._torch.from_numpy(array).to(self.device)
        return self._torch.tensor(array, device=self.device)

    def to_host(self, array: DeviceArray) -> Array:
        if array.dtype == self._torch.bfloat16:
            array = array.float()
        result: Array = array.detach().to("cpu", copy=True).numpy()
        return result

    def detach(self, array: DeviceArray) -> DeviceArray:
        if array.layout != self._torch.strided:
            raise TypeError(f"A tensor on a device must be dense; got the layout {array.layout}.")
        return array.detach()

    def supports_float64(self) -> bool:
        return bool(self.device.type != "mps")

    def get_free_bytes(self) -> float:
        if self.device.type != "cuda":
            return super().get_free_bytes()
        cuda = self._torch.cuda
        cached_bytes = cuda.memory_reserved(self.device) - cuda.memory_allocated(self.device)
        return float(cuda.mem_get_info(self.device)[0] + cached_bytes)

    def _select_device(self) -> contextlib.AbstractContextManager[Any]:
        # A tensor carries its device, but the caller's autocast region would lower the precision of the products.
        return self._torch.autocast(self.device.type, enabled=False)  # type: ignore[no-any-return]

    def _get_memory_error_class(self) -> type[Exception]:
        return self._torch.cuda.OutOfMemoryError  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def use_fast_products(self, n_columns: int) -> Iterator[None]:
        if not self._controls_tf32:
            yield
            return
        settings = self._torch.backends.cuda.matmul
        with _TORCH_PRECISION_LOCK:
            previous = settings.fp32_precision
            settings.fp32_precision = "tf32" if n_columns >= MIN_TF32_COLUMNS else "ieee"
            try:
                yield
            finally:
                settings.fp32_precision = previous

    def build_affine_map(self, coef: DeviceArray, dtype: Any) -> Callable[[DeviceArray], DeviceArray]:
        addmm = self._torch.addmm
        coef = coef.to(dtype)
        weights = coef[:-1]
        intercepts = coef[-1]
        if not (self._controls_tf32 and dtype == self._torch.float32 and coef.shape[1] >= MIN_TF32_COLUMNS):
            return lambda X: addmm(intercepts, X, weights)
        # The rounding errors of X average out over the rows, but those of the weights do not. A second product adds
        # the part of the weights that TF32 drops.
        scaled = weights * TF32_SPLIT_FACTOR
        high_part = scaled - (scaled - weights)
        low_part = weights - high_part
        return lambda X: addmm(intercepts, X, high_part).addmm_(X, low_part)

    def take_rows(self, array: DeviceArray, row_indices: DeviceArray) -> DeviceArray:
        return array.index_select(0, row_indices)

    def take_columns(self, array: DeviceArray, column_indices: DeviceArray) -> DeviceArray:
        return array.gather(1, column_indices)

    def clip(self, array: DeviceArray, low: float | None, high: float | None = None) -> DeviceArray:
        return array.clamp(low, high)

    def compute_log_softmax(self, scores: DeviceArray) -> DeviceArray:
        return scores.log_softmax(dim=1)

    def compute_softmax(self, scores: DeviceArray) -> DeviceArray:
        return scores.softmax(dim=1)

    def compute_softmax_residuals(self, log_proba: DeviceArray, labels: DeviceArray) -> DeviceArray:
        true_class_residuals = log_proba.gather(1, labels).expm1_()
        return log_proba.exp_().scatter_(1, labels, true_class_residuals)

    def compute_cholesky(self, matrices: DeviceArray) -> DeviceArray:
        return self._torch.linalg.cholesky_ex(matrices).L

    def invert_lower_triangular(self, matrices: DeviceArray) -> DeviceArray:
        identity = self._torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=self.device)
        return self._torch.linalg.solve_triangular(matrices, identity, upper=False)


def get_backend(array: DeviceArray) -> Backend:
    """Return the backend of the library and the device of `array`."""
    compat = import_optional("array_api_compat", "gpu")
    xp = compat.array_namespace(array)
    if is_torch_tensor(array):
        return TorchBackend(xp, array.device)
    backend_class = CupyBackend if compat.is_cupy_array(array) else Backend
    return backend_class(xp, compat.device(array))


def open_cuda_backend(device: str) -> Backend:
    """Return the backend of `device`, which is "cuda" or "cuda:N", from PyTorch or else from CuPy."""
    if importlib.util.find_spec("torch") is not None:
        import torch

        if (torch.device(device).index or 0) < torch.cuda.device_count():
            return get_backend(torch.empty(0, device=device))
    if importlib.util.find_spec("cupy") is not None:
        import cupy

        index = device.partition(":")[2]
        if cupy.cuda.is_available() and int(index or 0) < cupy.cuda.runtime.getDeviceCount():
            with cupy.cuda.Device(int(index) if index else None):
                return get_backend(cupy.empty(0))
    raise ValueError(f"device={device!r} is not available. It requires that GPU, and PyTorch or CuPy built for CUDA.")


class _HasBackend(Protocol):
    @property
    def backend(self) -> Backend: ...


_Owner = TypeVar("_Owner", bound=_HasBackend)
_Params = ParamSpec("_Params")
_Result = TypeVar("_Result")


def on_device(
    function: Callable[Concatenate[_Owner, _Params], _Result],
) -> Callable[Concatenate[_Owner, _Params], _Result]:
    """Decorate a function so that it runs inside `Backend.activate` of its first argument's `backend`."""

    @functools.wraps(function)
    def run_on_device(owner: _Owner, /, *args: _Params.args, **kwargs: _Params.kwargs) -> _Result:
        with owner.backend.activate():
            return function(owner, *args, **kwargs)

    return run_on_device
