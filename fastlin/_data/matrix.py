"""The validated feature matrix, which runs compiled kernels on chunks of its rows."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastlin._kernels.batch import multiclass_primal
from fastlin._kernels.matrix import statistics
from fastlin._kernels.matrix.storage import MatrixStorage, accumulate_rmatvec, compute_scores
from fastlin._parallel.executor import MIN_TASK_NS, Executor, Result
from fastlin._utils.arrays import Array, Floats, Indices, as_aligned_contiguous, find_min
from fastlin._utils.caching import cached_property

# The number of values in a chunk of rows. Larger chunks take fewer Python calls but more temporary memory.
DEFAULT_CHUNK_VALUES = 2**18
SCORE_CHUNK_VALUES = 2**19

MAX_MEAN_TO_TYPICAL_RATIO = 1e3  # a column mean that is further from the typical row is attributed to an outlier
N_SAMPLED_VALUES = 2000
INVERSE_GOLDEN_RATIO = 0.6180339887  # its multiples modulo 1 are a low-discrepancy sequence


def iter_row_ranges(start: int, stop: int, rows_per_chunk: int) -> Iterator[slice]:
    """Yield consecutive slices of at most `rows_per_chunk` rows that cover `range(start, stop)`."""
    for chunk_start in range(start, stop, rows_per_chunk):
        yield slice(chunk_start, min(chunk_start + rows_per_chunk, stop))


def split_row_ranges(n_samples: int, values_per_row: float, chunk_values: int = DEFAULT_CHUNK_VALUES) -> list[slice]:
    """Split `range(n_samples)` into slices of about `chunk_values` values, and at least one row, each."""
    rows_per_chunk = max(1, int(chunk_values / max(values_per_row, 1)))
    return list(iter_row_ranges(0, n_samples, rows_per_chunk))


def estimate_pass_ns(n_samples: int, nnz: int, is_sparse: bool) -> float:
    """Estimate the nanoseconds that one thread takes to read each row and add it to a vector."""
    ns_per_entry = 1.2 if is_sparse else 0.25
    ns_per_row = 4.0
    return nnz * ns_per_entry + ns_per_row * n_samples


def estimate_multiclass_pass_ns(n_samples: int, nnz: int, is_sparse: bool, *, n_scores: int) -> float:
    """Estimate the nanoseconds that one thread takes to read each row and add it to `n_scores` vectors."""
    ns_per_entry = 3 + 0.4 * n_scores if is_sparse else 0.25 + 0.06 * n_scores
    ns_per_row = 20 + 3.0 * n_scores
    return nnz * ns_per_entry + n_samples * ns_per_row


def compute_standardization(n_samples: float, mean: Floats, squares: Floats, with_mean: bool) -> tuple[Floats, Floats]:
    """Return `center` and `scale` such that each column of `(X - center) * scale` has a mean square of 1.

    `squares` are the sums of squared deviations from `mean`. Unless `with_mean`, `center` is zero. A column that is
    zero after centring gets a scale of 0.
    """
    variance = squares / n_samples
    mean_square = variance if with_mean else variance + mean**2
    center = mean * float(with_mean)
    if not (len(mean_square) and find_min(mean_square) > 0):
        mean_square = np.where(mean_square > 0, mean_square, np.inf)
    return center, np.reciprocal(np.sqrt(mean_square))


class DesignMatrix:
    """A dense or CSR matrix of shape (n_samples, n_features), or a view of some of its rows.

    Attributes
    ----------
    storage : MatrixStorage
        The arrays. Code outside `_data` passes it to kernels and does not read its fields.
    executor : Executor
    n_samples, n_features : int
    nnz : int
        The number of stored entries, which is `n_samples * n_features` for a dense matrix.
    is_sparse : bool
    pass_ns : float
        The estimated time of one pass over the rows on one thread.
    n_workers : int
        The number of threads that such a pass uses.
    is_canonical : bool
        Whether a sparse matrix is known to have no duplicate entries. Fitting requires that, and scoring does not.
    is_on_device : bool
        Whether it is a `DeviceMatrix`.
    """

    is_canonical = False
    is_on_device = False

    def __init__(self, storage: MatrixStorage, executor: Executor) -> None:
        self.storage = storage
        self._initialize(storage.n_rows, storage.n_columns, storage.nnz, storage.is_sparse, executor)

    def _initialize(self, n_samples: int, n_features: int, nnz: int, is_sparse: bool, executor: Executor) -> None:
        self.n_samples = n_samples
        self.n_features = n_features
        self.nnz = nnz
        self.is_sparse = is_sparse
        self.executor = executor
        self.pass_ns = estimate_pass_ns(n_samples, nnz, is_sparse)
        self.n_workers = 1 if self.pass_ns < MIN_TASK_NS else executor.choose_worker_count(self.pass_ns)
        self._leverage_scores: dict[bool, Floats] = {}

    def with_executor(self, executor: Executor) -> "DesignMatrix":
        """Return a matrix that shares this one's storage and cached statistics, and runs on `executor`."""
        matrix = copy.copy(self)
        matrix.storage = self.storage
        matrix.executor = executor
        matrix.n_workers = executor.choose_worker_count(self.pass_ns)
        return matrix

    def take_rows(self, row_indices: Indices) -> "DesignMatrix":
        """Return a view of these rows, without copying their values."""
        return DesignMatrix(self.storage.take_rows(row_indices), self.executor)

    def get_base_row_indices(self, row_indices: Indices) -> Indices:
        """Map row indices of this matrix to those of the matrix of which it is a `take_rows` view, if it is one."""
        view_indices = self.storage.row_indices
        return row_indices if view_indices is None else view_indices[row_indices]

    def iter_score_chunks(self, n_scores: int) -> Iterator[tuple[slice, "DesignMatrix"]]:
        """Yield the slice and a view of each chunk of rows, sized so that its scores take a few megabytes."""
        row_slices = split_row_ranges(self.n_samples, n_scores, SCORE_CHUNK_VALUES)
        if len(row_slices) == 1:
            yield row_slices[0], self
            return
        for row_slice in row_slices:
            yield row_slice, self.take_rows(np.arange(row_slice.start, row_slice.stop))

    def drop_empty_columns(self) -> tuple["DesignMatrix", Indices | slice]:
        """Return the matrix without its empty columns, and the indices of the remaining columns.

        Nothing is dropped, and the indices are `slice(None)`, unless there are more columns than stored entries.
        """
        storage = self.storage
        if storage.indices is None or storage.indptr is None or not 0 < storage.indptr[-1] < self.n_features:
            return self, slice(None)
        used_columns, indices = np.unique(storage.indices[: storage.indptr[-1]], return_inverse=True)
        compact_storage = MatrixStorage(
            len(used_columns),
            storage.values,
            indices.astype(storage.indices.dtype),
            storage.indptr,
            storage.row_indices,
        )
        return DesignMatrix(compact_storage, self.executor), used_columns.astype(np.int64)

    def estimate_multiclass_pass_ns(self, n_scores: int) -> float:
        """Estimate the time of one pass with `n_scores` scores for each row, on one thread."""
        return estimate_multiclass_pass_ns(self.n_samples, self.nnz, self.is_sparse, n_scores=n_scores)

    def map_chunks(self, kernel: Callable[..., Result], *args: Any, estimated_ns: float = 0) -> list[Result]:
        """Call `kernel(storage, start, stop, *args)` on chunks that cover the rows, and return the results in order.

        `estimated_ns` is the time for all rows on one thread, and defaults to `pass_ns`.
        """
        estimated_ns = estimated_ns or self.pass_ns
        if estimated_ns < MIN_TASK_NS:
            return [kernel(self.storage, 0, self.n_samples, *args)]
        return self.executor.parallel_for(
            lambda _, start, stop: kernel(self.storage, start, stop, *args), self.n_samples, estimated_ns
        )

    def map_reduce(
        self,
        kernel: Callable[..., Result],
        output_size: int,
        *args: Any,
        estimated_ns: float = 0,
        dtype: Any = np.float64,
    ) -> tuple[Array, list[Result]]:
        """Like `map_chunks`, for a kernel that adds to an accumulator of shape (output_size,), its last argument.

        Returns the sum of the accumulators, and the kernel's results.
        """
        estimated_ns = estimated_ns or self.pass_ns
        if estimated_ns < MIN_TASK_NS:
            out = np.zeros(output_size, dtype)
            return out, [kernel(self.storage, 0, self.n_samples, *args, out)]
        return self.executor.map_reduce(
            lambda start, stop, out: kernel(self.storage, start, stop, *args, out),
            self.n_samples,
            estimated_ns,
            output_size,
            lambda: np.full(output_size, 0, dtype),  # with np.zeros, each page faults twice: on read, then on write
        )

    def compute_scores(self, coef: Floats, intercept: float) -> Floats:
        """Return `X @ coef[:n_features] + intercept`, of shape (n_samples,)."""
        scores = np.empty(self.n_samples)
        self.map_chunks(compute_scores, coef, intercept, scores)
        return scores

    def compute_multiclass_scores(self, flat_coef: Floats, intercepts: Floats) -> Floats:
        """Return `X @ coef + intercepts`, where `flat_coef` is `coef` of shape (n_features, n_scores) in C order."""
        n_scores = len(intercepts)
        scores = np.empty((self.n_samples, n_scores))
        estimated_ns = self.estimate_multiclass_pass_ns(n_scores) / 2  # it reads the rows and updates no vector
        self.map_chunks(multiclass_primal.compute_scores, flat_coef, intercepts, scores, estimated_ns=estimated_ns)
        return scores

    def matmul(self, coef: Array, intercepts: Floats | float = 0.0) -> Floats:
        """Return `X @ coef + intercepts`, for `coef` of shape (n_features, n_scores)."""
        n_scores = coef.shape[1]
        if n_scores == 0:
            return np.empty((self.n_samples, 0))
        flat_coef = as_aligned_contiguous(coef, np.float64).reshape(-1)
        if n_scores == 1:
            return self.compute_scores(flat_coef, np.asarray(intercepts).item())[:, None]
        return self.compute_multiclass_scores(flat_coef, intercepts + np.zeros(n_scores))

    def rmatmul(self, factors: Floats) -> Floats:
        """Return `X.T @ factors`, for C-contiguous `factors` of shape (n_samples, n_scores)."""
        n_scores = factors.shape[1]
        if n_scores == 1:
            return self.rmatvec_with_intercept(factors[:, 0])[:-1, None]
        sums, _ = self.map_reduce(
            multiclass_primal.accumulate_rmatmul,
            (self.n_features + 1) * n_scores,
            factors,
            estimated_ns=self.estimate_multiclass_pass_ns(n_scores),
        )
        return sums.reshape(-1, n_scores)[:-1]

    def rmatvec_with_intercept(self, factors: Floats) -> Floats:
        """Return `X.T @ factors` followed by `factors.sum()`, of shape (n_features + 1,)."""
        return self.map_reduce(accumulate_rmatvec, self.n_features + 1, factors)[0]

    def compute_column_moments(self, sample_weight: Floats | None, origin: Floats) -> tuple[Floats, Floats]:
        """Return each column's weighted mean and sum of squared deviations from it.

        The sums are accumulated relative to `origin`, of shape (n_features,), which avoids cancellation if it is close
        to the data.
        """
        sums, _ = self.map_reduce(statistics.accumulate_moments, 3 * self.n_features + 1, sample_weight, origin)
        return statistics.finish_moments(self.storage, sums, origin)

    def compute_squared_distances(self, center: Floats, scale: Floats) -> Floats:
        """Return `||(row - center) * scale||^2` for each row."""
        squared_distances = np.empty(self.n_samples)
        self.map_chunks(statistics.compute_squared_distances, center, scale, squared_distances)
        return squared_distances

    def compute_standardization(self, with_mean: bool) -> tuple[Floats, Floats]:
        """Return `center` and `scale` such that each column of `(X - center) * scale` has a mean square of 1."""
        return compute_standardization(self.n_samples, *self.column_moments, with_mean)

    def get_leverage_scores(self, with_mean: bool) -> Floats:
        """Return an approximate, unnormalised leverage score for each row. The result is cached.

        It is the squared norm of the standardised row, which is exact for uncorrelated columns, plus a constant that
        mixes in the uniform distribution in case they are correlated.
        """
        if with_mean not in self._leverage_scores:
            scores = self.compute_squared_distances(*self.compute_standardization(with_mean))
            scores += 1 + self.n_features / 3
            self._leverage_scores[with_mean] = scores
        return self._leverage_scores[with_mean]

    @cached_property
    def typical_row(self) -> Floats:
        """A robust estimate of each column's location, from a few rows."""
        return statistics.compute_typical_row(self.storage)

    @cached_property
    def column_moments(self) -> tuple[Floats, Floats]:
        """Each column's unweighted mean and sum of squared deviations from it."""
        return self.compute_column_moments(None, self.typical_row)

    @cached_property
    def robust_centers(self) -> Floats:
        """The column means, with the value of `typical_row` for a column whose mean is dominated by an outlier."""
        mean = self.column_moments[0]
        typical_magnitude = np.where(self.typical_row == 0, 1, np.abs(self.typical_row))
        is_near = np.abs(mean - self.typical_row) < MAX_MEAN_TO_TYPICAL_RATIO * typical_magnitude
        return np.where(is_near, mean, self.typical_row)

    @cached_property
    def squared_norms(self) -> Floats:
        """The squared Euclidean norm of each row."""
        squared_norms = np.empty(self.n_samples)
        self.map_chunks(statistics.compute_squared_norms, squared_norms)
        return squared_norms

    @cached_property
    def mean_squared_norm(self) -> float:
        if self.is_sparse:
            return float(self.squared_norms.mean())
        mean, squares = self.column_moments
        return float(mean @ mean + squares.sum() / self.n_samples)

    @property
    def has_implicit_ones(self) -> bool:
        """Whether the matrix is sparse and stores only indices, because all its entries are 1."""
        return self.storage.values is None

    @property
    def stored_values(self) -> Array:
        """The values as a flat array: those of the entire base matrix for a view, and none if `has_implicit_ones`."""
        storage = self.storage
        if storage.values is None:
            return np.empty(0)
        values = storage.values.reshape(-1)
        return values if storage.indptr is None else values[: storage.indptr[-1]]

    @cached_property
    def sampled_squares(self) -> Floats:
        """The squares of the non-zeros among `N_SAMPLED_VALUES` stored values, or `[1.0]` if there are none."""
        values = self.stored_values
        if len(values):
            fractions = np.arange(N_SAMPLED_VALUES) * INVERSE_GOLDEN_RATIO % 1
            values = values[(fractions * len(values)).astype(np.intp)]
        return np.square(values[values != 0], dtype=np.float64) if values.any() else np.ones(1)
