"""The feature matrix on a device, which is processed in chunks of rows so that no temporary array has its size."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastlin._data.adapters.matrices import make_value_error
from fastlin._data.device.backend import Backend, DeviceArray, on_device
from fastlin._data.device.detection import make_cpu_required_error
from fastlin._data.matrix import DesignMatrix, iter_row_ranges, split_row_ranges
from fastlin._kernels.matrix.storage import MatrixStorage
from fastlin._parallel.executor import SERIAL_EXECUTOR, Executor
from fastlin._utils.arrays import Array, Floats, Indices
from fastlin._utils.caching import cached_property
from fastlin.exceptions import Location

# The temporary arrays of a chunk take this fraction of the size of X, within the limits. Each chunk costs a fixed
# number of kernel launches, so smaller chunks are slower.
WORKSPACE_FRACTION = 0.3
MIN_WORKSPACE_BYTES = 2**24
MAX_WORKSPACE_BYTES = 2**30
HOST_SCORE_CHUNK_VALUES = 2**23  # the coefficients are copied to the device for each chunk of this many scores

# Float32 steers a fit only if X has enough values for it to save time, and if its columns are well scaled.
MIN_FLOAT32_VALUES = 2**22
MAX_FLOAT32_OFFSET_RATIO = 100  # of a column's mean to its standard deviation
FLOAT32_SCALE_RANGE = (1e-9, 1e9)  # of a column's root mean square

COVARIANCE_ROWS_PER_FEATURE = 100  # the size of the sample for the covariance matrix

ChunkFunction = Callable[[slice, DeviceArray], Sequence[DeviceArray]]


class DeviceMatrix(DesignMatrix):
    """A dense matrix that is computed with on a device, or a view of some of its rows.

    It has no `storage`, so an operation that runs a compiled kernel raises `TypeError`.

    Parameters
    ----------
    values : array of shape (n_base_rows, n_features)
        An array of any real dtype on the device, or a NumPy array, whose chunks are copied to the device in each pass.
    backend : Backend
    row_indices : int64 array or None
        The rows of `values` that the matrix consists of, in the same memory as `values`. None means all rows.
    base : DeviceMatrix or None
        The matrix that this one is a view of. Its statistics are used wherever approximate ones are sufficient.
    """

    is_on_device = True

    def __init__(
        self, values: Any, backend: Backend, row_indices: Any = None, base: "DeviceMatrix | None" = None
    ) -> None:
        self._values = values
        self.backend = backend
        self._row_indices = row_indices
        self._base = base
        self.is_streamed = isinstance(values, np.ndarray)
        n_base_rows, n_features = values.shape
        n_samples = n_base_rows if row_indices is None else row_indices.shape[0]
        self._initialize(n_samples, n_features, n_samples * n_features, is_sparse=False, executor=SERIAL_EXECUTOR)
        self._itemsize = values.itemsize if self.is_streamed else get_itemsize(backend.xp, values.dtype)
        self.base_nbytes = n_base_rows * n_features * self._itemsize
        self._eigensystems: dict[bool, tuple[DeviceArray, DeviceArray]] = {}

    @property
    def storage(self) -> MatrixStorage:  # type: ignore[override]
        raise make_cpu_required_error("This operation", self.backend.device)

    @property
    def is_float64(self) -> bool:
        return bool(self._values.dtype == (np.float64 if self.is_streamed else self.backend.xp.float64))

    def with_executor(self, executor: Executor) -> "DeviceMatrix":
        return self

    def drop_empty_columns(self) -> tuple["DeviceMatrix", slice]:
        return self, slice(None)

    @on_device
    def take_rows(self, row_indices: Indices) -> "DeviceMatrix":
        return self._take(row_indices if self.is_streamed else self.backend.from_host(row_indices))

    def take_device_rows(self, row_indices: DeviceArray) -> "DeviceMatrix":
        """Like `take_rows`, for indices that are on the device."""
        return self._take(self.backend.to_host(row_indices) if self.is_streamed else row_indices)

    def _take(self, row_indices: Any) -> "DeviceMatrix":
        if self._row_indices is not None:
            row_indices = self._row_indices[row_indices]
        return DeviceMatrix(self._values, self.backend, row_indices, self._base or self)

    # Passes over the rows

    def split_rows(self, dtype: Any, values_per_row: int) -> list[slice]:
        """Return the chunks of a pass that reads X as `dtype` and allocates `values_per_row` more for each row."""
        itemsize = get_itemsize(self.backend.xp, dtype)
        row_bytes = values_per_row * itemsize
        if self.is_streamed or self._row_indices is not None:
            row_bytes += self.n_features * self._itemsize
        if self.is_streamed or self._values.dtype != dtype:
            row_bytes += self.n_features * itemsize
        workspace_bytes = min(max(WORKSPACE_FRACTION * self.base_nbytes, MIN_WORKSPACE_BYTES), MAX_WORKSPACE_BYTES)
        n_chunks = max(1, math.ceil(self.n_samples * row_bytes / workspace_bytes))
        return list(iter_row_ranges(0, self.n_samples, math.ceil(self.n_samples / n_chunks)))

    def read_rows(self, rows: slice, dtype: Any) -> DeviceArray:
        """Return some rows as a device array of `dtype`. It may be a view of X, so it must not be modified."""
        xp = self.backend.xp
        if self.is_streamed:
            chunk = self._values[rows if self._row_indices is None else self._row_indices[rows]]
            return self.backend.from_host(chunk, dtype)
        if self._row_indices is None:
            return xp.astype(self._values[rows, :], dtype, copy=False)
        return xp.astype(self.backend.take_rows(self._values, self._row_indices[rows]), dtype, copy=False)

    def sum_chunks(self, function: ChunkFunction, dtype: Any, values_per_row: int) -> list[DeviceArray]:
        """Return the float64 sums, over the chunks, of the new arrays that `function(rows, chunk)` returns.

        See `split_rows` for the other parameters. This does not wait for the device.
        """
        xp = self.backend.xp
        totals: list[DeviceArray] = []
        for rows in self.split_rows(dtype, values_per_row):
            terms = function(rows, self.read_rows(rows, dtype))
            if totals:
                for index, term in enumerate(terms):
                    totals[index] += term
            else:
                totals = [xp.astype(term, xp.float64, copy=False) for term in terms]
        return totals

    def compute_gram(self, center: DeviceArray, dtype: Any, row_weights: DeviceArray = None) -> DeviceArray:
        """Return `(X - center).T @ diag(row_weights) @ (X - center)` in float64. The products are taken in `dtype`."""
        xp = self.backend.xp
        center = xp.astype(center, dtype, copy=False)

        def compute_chunk_gram(rows: slice, chunk: DeviceArray) -> list[DeviceArray]:
            centered = chunk - center
            if row_weights is not None:
                centered *= xp.astype(xp.sqrt(row_weights[rows, :]), dtype, copy=False)
            return [centered.T @ centered]

        with self.backend.use_fast_products(self.n_features):
            return self.sum_chunks(compute_chunk_gram, dtype, self.n_features)[0]

    @on_device
    def matmul(self, coef: Array, intercepts: Floats | float = 0.0) -> Floats:
        backend = self.backend
        float64 = backend.xp.float64
        stacked = np.vstack([coef, intercepts + np.zeros(coef.shape[1])])
        compute_scores = backend.build_affine_map(backend.from_host(stacked), float64)
        scores = np.empty((self.n_samples, coef.shape[1]))
        for rows in self.split_rows(float64, 2 * coef.shape[1]):
            scores[rows] = backend.to_host(compute_scores(self.read_rows(rows, float64)))
        return scores

    def iter_score_chunks(self, n_scores: int) -> Iterator[tuple[slice, DesignMatrix]]:
        for rows in split_row_ranges(self.n_samples, n_scores, HOST_SCORE_CHUNK_VALUES):
            yield rows, self.take_rows(np.arange(rows.start, rows.stop))

    # Statistics

    @on_device
    def compute_column_moments(self, sample_weight: Floats | None, origin: Floats) -> tuple[Floats, Floats]:
        backend = self.backend
        xp = backend.xp
        device_origin = backend.from_host(origin)
        weights = None if sample_weight is None else backend.from_host(sample_weight[:, None])

        def sum_chunk(rows: slice, chunk: DeviceArray) -> list[DeviceArray]:
            deviations = chunk - device_origin
            weighted = deviations if weights is None else deviations * weights[rows, :]
            sums = xp.sum(weighted, axis=0)
            weighted *= deviations
            return [sums, xp.sum(weighted, axis=0)]

        n_copies = 1 if weights is None else 2
        total_weight = self.n_samples if sample_weight is None else sample_weight.sum()
        with np.errstate(all="ignore"):  # the caller detects invalid values from the result
            sums, squares = backend.to_host(
                xp.stack(self.sum_chunks(sum_chunk, xp.float64, n_copies * self.n_features))
            )
            return origin + sums / total_weight, np.maximum(squares - sums**2 / total_weight, 0)

    @cached_property
    @on_device
    def column_moments(self) -> tuple[Floats, Floats]:
        first_row = self.backend.to_host(self.read_rows(slice(0, 1), self.backend.xp.float64))[0]
        return self.compute_column_moments(None, first_row)

    @cached_property
    def typical_row(self) -> Floats:
        """The column means of the base matrix."""
        return (self._base or self).column_moments[0]

    @cached_property
    def steering_dtype(self) -> Any:
        """The dtype of the passes that only steer a solver: float32 if that is accurate and saves time."""
        if self._base is not None:
            return self._base.steering_dtype
        mean, squares = self.column_moments
        is_varying = squares > 0
        std = np.sqrt(squares / self.n_samples)
        magnitudes = np.hypot(mean, std)
        min_scale, max_scale = FLOAT32_SCALE_RANGE
        is_well_scaled = (
            (np.abs(mean) <= MAX_FLOAT32_OFFSET_RATIO * std)[is_varying].all()
            and (magnitudes[is_varying] > min_scale).all()
            and (magnitudes < max_scale).all()
        )
        xp = self.backend.xp
        return xp.float32 if is_well_scaled and self.nnz >= MIN_FLOAT32_VALUES else xp.float64

    def get_covariance(self, with_mean: bool) -> DeviceArray:
        """Return the covariance matrix of a sample of the rows, or unless `with_mean` their second moments about 0."""
        covariance = (self._base or self)._covariance
        if with_mean:
            return covariance
        mean = self.backend.from_host(self.typical_row)
        return covariance + mean[:, None] * mean

    @cached_property
    def _covariance(self) -> DeviceArray:
        sample_size = COVARIANCE_ROWS_PER_FEATURE * self.n_features
        sample = self
        if self.n_samples > 2 * sample_size:
            sample = self.take_rows(np.random.default_rng(0).integers(self.n_samples, size=sample_size))
        return sample.compute_gram(self.backend.from_host(self.typical_row), self.steering_dtype) / sample.n_samples

    def get_eigensystem(self, with_mean: bool) -> tuple[DeviceArray, DeviceArray]:
        """Return the eigenvalues and the eigenvectors of `get_covariance(with_mean)`. They are cached."""
        eigensystems = (self._base or self)._eigensystems
        if with_mean not in eigensystems:
            eigenvalues, eigenvectors = self.backend.xp.linalg.eigh(self.get_covariance(with_mean))
            eigensystems[with_mean] = (self.backend.xp.abs(eigenvalues), eigenvectors)
        return eigensystems[with_mean]

    @on_device
    def check_values(self, max_abs_value: float) -> None:
        """Raise `InputError` for the first value that is NaN or whose magnitude exceeds `max_abs_value`."""
        xp = self.backend.xp
        for rows in self.split_rows(xp.float64, 2 * self.n_features):
            chunk = self.read_rows(rows, xp.float64)
            is_valid_row = self.backend.to_host(xp.all(xp.abs(chunk) <= max_abs_value, axis=1))
            if not is_valid_row.all():
                row = int(is_valid_row.argmin())
                values = self.backend.to_host(chunk[row, :])
                column = int((np.abs(values) <= max_abs_value).argmin())
                location = Location(row=rows.start + row, column=column)
                raise make_value_error(values[column], location, location.format_cell(), max_abs_value)


def get_itemsize(xp: Any, dtype: Any) -> int:
    """Return the bytes of one value of a real dtype of the namespace `xp`."""
    if dtype == xp.bool:
        return 1
    info = xp.iinfo(dtype) if xp.isdtype(dtype, "integral") else xp.finfo(dtype)
    return int(info.bits // 8)
