"""The kernel values between samples and a fixed set of landmarks, computed in tiles that fit in the CPU cache."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.adapters.matrices import as_prediction_matrix
from fastlin._data.matrix import DesignMatrix, iter_row_ranges, split_row_ranges
from fastlin._data.matrix_ops import extract_rows, get_values, replace_values, to_dense, to_numpy_or_scipy, wrap_dense
from fastlin._kernels.batch.pairwise import compute_pairwise_sums
from fastlin._parallel.executor import SERIAL_EXECUTOR
from fastlin._utils.arrays import Array, Floats, Indices
from fastlin._utils.caching import cached_property
from fastlin._utils.pickling import pickle_as

DISTANCE_KERNELS = ("rbf", "laplacian", "chi2")  # of the form exp(-gamma * distance)

# The terms that `compute_pairwise_sums` can add up. These codes match the enum in _kernels/batch/pairwise.pyx.
PRODUCT_TERM = 0
MANHATTAN_TERM = 1
CHI_SQUARED_TERM = 2
ELEMENTWISE_TERMS = {"laplacian": MANHATTAN_TERM, "chi2": CHI_SQUARED_TERM}  # kernels that are not matrix products

# Larger tiles make the products more efficient, until they no longer fit in the cache.
TILE_ROWS = 384  # a chunk may have more rows if there are few landmarks
MAX_CHUNK_VALUES = 2**21
BLAS_TILE_LANDMARKS = 4 * TILE_ROWS
SPARSE_TILE_LANDMARKS = 8 * TILE_ROWS
ELEMENTWISE_DENSE_TILE_LANDMARKS = 512
MIN_PARALLEL_VALUES = 2e5  # fewer kernel values are computed on one thread

# Without BLAS, a feature is centred only if its mean is large compared with its standard deviation, and if some such
# mean is large enough for cancellation to affect the exponent.
MIN_CENTERED_VARIANCE_RATIO = 100  # mean ** 2 / variance
MIN_CENTERED_EXPONENT = 1e3  # gamma * mean ** 2

# Lower exponents would give subnormal numbers in later products, which are slow.
MIN_EXPONENTS: dict[type, int] = {np.float32: -60, np.float64: -300}
MAX_POLYNOMIAL_VALUE = 1e100


@pickle_as("Kernel")
class Kernel(NamedTuple):
    """A kernel function with its validated parameters. `dtype` is the precision of the kernel values."""

    name: str | Callable[[Any, Any], Any]
    gamma: float
    degree: int
    coef0: float
    dtype: type = np.float64


class LandmarkBlock(NamedTuple):
    """Consecutive landmarks in the layout of `compute_pairwise_sums`."""

    columns: slice  # their indices among all landmarks
    transposed: DesignMatrix  # shape (n_features, n_block_landmarks)
    norms: Floats  # the distance of each from zero


@pickle_as("Landmarks")
class Landmarks:
    """A kernel and the samples with which it compares other samples.

    Attributes
    ----------
    points : array or SciPy CSR array of shape (n_landmarks, n_features)
        For a precomputed kernel, an array of shape (n_landmarks,) with their column indices.
    """

    def __init__(self, kernel: Kernel, points: Any) -> None:
        self.kernel = kernel
        self.points = points
        self.n_landmarks: int = points.shape[0]

    @classmethod
    def from_rows(cls, kernel: Kernel, X: DesignMatrix, row_indices: Indices) -> "Landmarks":
        """Return the landmarks that are the rows of the training data `X` at `row_indices`."""
        if kernel.name == "precomputed":
            return cls(kernel, X.get_base_row_indices(row_indices))
        return cls(kernel, to_numpy_or_scipy(extract_rows(X, row_indices)))

    def matmul(self, X: DesignMatrix, coef: Floats, binarize_threshold: float | None = None) -> Floats:
        """Return `kernel(X, points) @ coef`, for `coef` of shape (n_landmarks, n_scores).

        With a `binarize_threshold`, each kernel value is replaced by 1 if it exceeds the threshold, and otherwise by 0.
        """
        scores = np.zeros((X.n_samples, coef.shape[1]))
        tile_coef: Array = np.ascontiguousarray(coef, self.kernel.dtype)

        def score_chunk(row_slice: slice) -> None:
            for columns, tile in self._iter_tiles(extract_rows(X, row_slice)):
                values = tile if binarize_threshold is None else tile > binarize_threshold
                scores[row_slice] += values @ tile_coef[columns]

        self.map_row_chunks(X, score_chunk)
        return scores

    def compute_values(self, chunk: DesignMatrix) -> Array:
        """Return `kernel(chunk, points)`, for a result of `extract_rows`."""
        return np.hstack([tile.copy() for _, tile in self._iter_tiles(chunk)])

    def compute_gram(self, X: DesignMatrix) -> Array:
        """Return `kernel(points, points)`, where `X` must hold the landmarks. Only one triangle is computed."""
        gram: Array = np.empty((self.n_landmarks, self.n_landmarks), self.kernel.dtype)

        def compute_chunk(row_slice: slice) -> None:
            for columns, tile in self._iter_tiles(extract_rows(X, row_slice), row_slice.start):
                gram[row_slice, columns] = tile
                mirror_start = max(columns.start, row_slice.stop)
                gram[mirror_start : columns.stop, row_slice] = tile[:, mirror_start - columns.start :].T

        self.map_row_chunks(X, compute_chunk)
        return gram

    def map_row_chunks(self, X: DesignMatrix, task: Callable[[slice], None]) -> None:
        """Call `task(row_slice)` for chunks of the rows of `X`, in parallel unless the kernel is a user's function."""
        input_values_per_row = X.n_features if self._is_dense else self.n_landmarks
        tile_values_per_row = min(MAX_CHUNK_VALUES / TILE_ROWS, 8 * self.n_landmarks)
        row_slices = split_row_ranges(X.n_samples, max(input_values_per_row, tile_values_per_row), MAX_CHUNK_VALUES)
        is_serial = callable(self.kernel.name) or X.n_samples * self.n_landmarks < MIN_PARALLEL_VALUES
        executor = SERIAL_EXECUTOR if is_serial else X.executor
        executor.parallel_map(task, row_slices)

    def _iter_tiles(self, chunk: DesignMatrix, first_landmark: int = 0) -> Iterator[tuple[slice, Array]]:
        """Yield ranges of the landmarks from `first_landmark` on, each with its kernel values with `chunk`.

        A tile may be overwritten by the next one.
        """
        name = self.kernel.name
        columns = slice(first_landmark, self.n_landmarks)
        if name == "precomputed":
            yield columns, to_dense(chunk)[:, self.points[columns]].astype(self.kernel.dtype, copy=False)
        elif callable(name):
            yield columns, _call_user_kernel(name, to_numpy_or_scipy(chunk), self.points[columns])
        elif self._uses_blas:
            yield from self._iter_blas_tiles(chunk, first_landmark)
        else:
            yield from self._iter_elementwise_tiles(chunk, first_landmark)

    @cached_property
    def _is_dense(self) -> bool:
        """Whether processing dense rows is estimated to be faster than processing only their non-zero values."""
        if isinstance(self.points, np.ndarray):
            return True
        # Converting a row to dense costs as much as its products with 40 landmarks.
        dense_cost = self.points.shape[1] * (1 + 40 / self.n_landmarks)
        sparse_cost = 100 + 15 * self.points.nnz / self.n_landmarks
        return bool(dense_cost < sparse_cost)

    @property
    def _uses_blas(self) -> bool:
        return self._is_dense and self.kernel.name not in ELEMENTWISE_TERMS

    @cached_property
    def _center(self) -> Floats | None:
        """The vector to subtract from samples and landmarks, if the kernel is translation-invariant.

        Distances are computed from the norms of the two points, which would cancel far from the origin. Without BLAS,
        only features that are far from zero are centred. They are dense already, so sparse rows gain few entries.
        """
        if self.kernel.name not in ("rbf", "laplacian"):
            return None
        if self._uses_blas:
            return np.asarray(self.points.mean(axis=0, dtype=np.float64))
        means, squares = _as_matrix(self.points).column_moments
        is_far = means**2 > MIN_CENTERED_VARIANCE_RATIO * squares / self.n_landmarks
        if not (is_far & (self.kernel.gamma * means**2 > MIN_CENTERED_EXPONENT)).any():
            return None
        return np.where(is_far, means, 0)

    def _iter_blas_tiles(self, chunk: DesignMatrix, first_landmark: int) -> Iterator[tuple[slice, Array]]:
        sample_factor = self._build_factor(chunk, is_landmarks=False)
        buffer: Array = np.empty(chunk.n_samples * min(BLAS_TILE_LANDMARKS, self.n_landmarks), self.kernel.dtype)
        for columns in iter_row_ranges(first_landmark, self.n_landmarks, BLAS_TILE_LANDMARKS):
            landmark_factor = self._landmark_factor[columns]
            tile = buffer[: chunk.n_samples * len(landmark_factor)].reshape(chunk.n_samples, -1)
            np.matmul(sample_factor, landmark_factor.T, out=tile)
            yield columns, self._apply_nonlinearity(tile)

    @cached_property
    def _landmark_factor(self) -> Array:
        points = _as_matrix(self.points)
        factors = [
            self._build_factor(extract_rows(points, row_slice), is_landmarks=True)
            for row_slice in split_row_ranges(self.n_landmarks, points.n_features)
        ]
        return np.vstack(factors) if len(factors) > 1 else factors[0]

    def _build_factor(self, chunk: DesignMatrix, *, is_landmarks: bool) -> Array:
        """Prepend two columns, so that the product of a sample and a landmark is the argument of the non-linearity.

        kernel   sample x                  landmark z
        rbf      [1, -gamma |x|^2, x]      [-gamma |z|^2, 1, 2 gamma z]
        poly     [coef0, 0, x]             [1, 1, gamma z]
        linear   [0, 0, x]                 [1, 1, z]
        """
        name, gamma, _, coef0, dtype = self.kernel
        rows = to_dense(chunk, self._center)
        factor: Array = np.empty((len(rows), rows.shape[1] + 2), dtype)
        scale = 1.0
        if is_landmarks and name != "linear":
            scale = 2 * gamma if name == "rbf" else gamma
        np.multiply(rows, scale, out=factor[:, 2:])
        factor[:, :2] = 1
        if name == "rbf":
            norm_column = 0 if is_landmarks else 1
            min_value = np.finfo(dtype).min / 4  # so that the sum of two does not overflow
            factor[:, norm_column] = np.maximum(-gamma * np.einsum("ij,ij->i", rows, rows), min_value)
        elif not is_landmarks:
            factor[:, 0] = coef0 if name == "poly" else 0
            factor[:, 1] = 0
        return factor

    def _iter_elementwise_tiles(self, chunk: DesignMatrix, first_landmark: int) -> Iterator[tuple[slice, Array]]:
        chunk = self._subtract_center(chunk)
        for block in self._landmark_blocks:
            if block.columns.stop > first_landmark:
                start = max(block.columns.start, first_landmark)
                tile = self._compute_elementwise_tile(chunk, block)
                yield slice(start, block.columns.stop), tile[:, start - block.columns.start :]

    @cached_property
    def _landmark_blocks(self) -> list[LandmarkBlock]:
        block_size = ELEMENTWISE_DENSE_TILE_LANDMARKS if self._is_dense else SPARSE_TILE_LANDMARKS
        blocks = []
        for columns in iter_row_ranges(0, self.n_landmarks, block_size):
            points = self._subtract_center(_as_matrix(self.points[columns]))
            blocks.append(LandmarkBlock(columns, _as_matrix(to_numpy_or_scipy(points).T), self._compute_norms(points)))
        return blocks

    def _subtract_center(self, chunk: DesignMatrix) -> DesignMatrix:
        """Return `chunk - _center`, which is sparse if `chunk` is."""
        if self._center is None:
            return chunk
        if not chunk.is_sparse:
            return wrap_dense(to_dense(chunk, self._center))
        from scipy.sparse import csr_array

        repeated_center = csr_array(np.ones((chunk.n_samples, 1))) @ csr_array(self._center[None])
        return _as_matrix(to_numpy_or_scipy(chunk) - repeated_center)

    def _compute_norms(self, chunk: DesignMatrix) -> Floats:
        """Return each row's distance from zero: the squared Euclidean norm for "rbf", and otherwise the L1 norm."""
        if self.kernel.name == "rbf":
            return chunk.squared_norms
        return replace_values(chunk, np.abs(get_values(chunk))).compute_scores(np.ones(chunk.n_features), 0)

    def _compute_elementwise_tile(self, chunk: DesignMatrix, block: LandmarkBlock) -> Array:
        """A distance is the sum of the two norms, plus a term for each feature that is non-zero in both points."""
        name, gamma, _, coef0, dtype = self.kernel
        tile = np.zeros((chunk.n_samples, len(block.norms)))
        term = ELEMENTWISE_TERMS.get(str(name), PRODUCT_TERM)
        compute_pairwise_sums(chunk.storage, block.transposed.storage, term, tile)
        if name == "poly":
            tile = tile * gamma + coef0
        elif name in DISTANCE_KERNELS:
            if name == "rbf":
                tile *= -2
            tile += block.norms
            tile += self._compute_norms(chunk)[:, None]
            tile *= -gamma
        return self._apply_nonlinearity(tile.astype(dtype, copy=False))

    def _apply_nonlinearity(self, tile: Array) -> Array:
        """Return the exponential or the power of `tile`, which may be overwritten."""
        name, _, degree, _, dtype = self.kernel
        if name in DISTANCE_KERNELS:
            np.clip(tile, MIN_EXPONENTS[dtype], 0, out=tile)
            return np.asarray(np.exp(tile, out=tile))
        if name == "linear":
            return tile
        with np.errstate(over="ignore"):
            powers = np.ones_like(tile)
            for bit in f"{degree:b}":  # exponentiation by squaring
                powers *= powers * tile if bit == "1" else powers
        if not np.abs(powers).max() < MAX_POLYNOMIAL_VALUE:
            raise ValueError(f"The polynomial kernel of degree {degree} overflows. Decrease gamma, or rescale X.")
        return powers

    def __getstate__(self) -> dict[str, Any]:
        return {"kernel": self.kernel, "points": self.points, "n_landmarks": self.n_landmarks}


def compute_gram_matrix(kernel: Kernel, X: DesignMatrix, row_indices: Indices) -> Array:
    """Return the kernel matrix of the rows of the training data `X` at `row_indices`."""
    return Landmarks.from_rows(kernel, X, row_indices).compute_gram(X.take_rows(row_indices))


def sample_landmark_indices(codes: Array, n_landmarks: int, seed: int) -> Indices:
    """Return the sorted indices of up to `n_landmarks` samples, drawn without replacement.

    A sample's weight in the draw is `1 / sqrt(size of its class)`, which favours small classes.
    """
    if n_landmarks >= len(codes):
        return np.arange(len(codes))
    keys = np.random.default_rng(seed).exponential(size=len(codes)) * np.sqrt(np.bincount(codes))[codes]
    return np.sort(np.argpartition(keys, n_landmarks)[:n_landmarks])


def _as_matrix(points: Any) -> DesignMatrix:
    return as_prediction_matrix(points, SERIAL_EXECUTOR)


def _call_user_kernel(function: Callable[[Any, Any], Any], samples: Any, points: Any) -> Floats:
    result = function(samples.astype(np.float64), points.astype(np.float64))
    tile = np.asarray(result.toarray() if hasattr(result, "toarray") else result, dtype=np.float64)
    expected_shape = (samples.shape[0], points.shape[0])
    if tile.shape != expected_shape:
        raise ValueError(
            "kernel(A, B) must return one value for each pair of a row of A and a row of B, which is shape"
            f" {expected_shape}, not {tile.shape}."
        )
    if not np.isfinite(tile).all():
        raise ValueError("kernel(A, B) returned NaN or infinity.")
    return tile
