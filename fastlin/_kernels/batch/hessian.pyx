"""The explicit Hessian of the Newton solvers: row sampling, the Gram matrix, its Cholesky factor, and solves.

A matrix is a flat float32 or float64 array of n * n elements. Only one triangle is used: the lower one in Fortran
order, which is the upper one in C order. A matrix to be factored is followed by n elements of workspace.
"""

import numpy as np

from cython cimport floating
from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t

from fastlin._kernels.matrix.batch_ops cimport batch_standardize, load_batch
from fastlin._kernels.matrix.blas cimport gemm, potrf, syrk, trsm, trsv
from fastlin._kernels.matrix.simd_dispatch cimport MAX_BATCH_SIZE
from fastlin._kernels.matrix.storage cimport MatrixStorage, RowBatch
from fastlin._kernels.online.random cimport random_uniform


cdef extern from *:
    double MIN_FLOAT32_WEIGHT "1e-24"  # a smaller relative weight would produce subnormal products, which are slow
    double MIN_FLOAT32_PIVOT "5e-3"  # with a unit diagonal, rounding error would be a large part of a smaller pivot

cdef enum:
    TILE_SIZE = 384  # rows for each BLAS call
    MAX_GEMM_FEATURES = 48  # up to this size gemm is faster than syrk


def sample_rows(const double[::1] hessian_weights, const double[::1] leverage_scores, double sample_size):
    """Draw about `sample_size` rows, with probabilities proportional to hessian_weights * leverage_scores.

    Both arrays have shape (n_samples,). The draw is deterministic. Return the indices of the rows, and their Hessian
    weights divided by their probabilities, which makes the sampled Hessian unbiased.
    """
    cdef Py_ssize_t i, row, count = 0
    cdef Py_ssize_t n_samples = len(hessian_weights)
    cdef double probability, rate, total_weight = 0, total_leverage = 0
    indices_array = np.empty(n_samples + 1, np.int64)
    weights_array = np.empty(n_samples + 1)
    cdef int64_t[::1] indices = indices_array
    cdef double[::1] weights = weights_array
    with nogil:
        for i in range(n_samples):
            total_weight += hessian_weights[i]
        for i in range(n_samples):
            # Relative to the total weight, no row's leverage exceeds 1.
            total_leverage += min(hessian_weights[i] * leverage_scores[i], total_weight)
        rate = sample_size / total_leverage
        for i in range(n_samples):
            probability = hessian_weights[i] * leverage_scores[i] * rate
            indices[count] = i  # branchless: a rejected row is overwritten by the next one
            count += random_uniform(i) < probability
        for i in range(count):
            row = indices[i]
            weights[i] = max(hessian_weights[row], 1 / (leverage_scores[row] * rate))
    return indices_array[:count], weights_array[:count]


cdef void add_gram(floating* tile, int n_rows, int n, floating* out) noexcept nogil:
    """Compute out += tile.T @ tile, for a C-contiguous tile of shape (n_rows, n)."""
    if n <= MAX_GEMM_FEATURES:
        gemm("N", "T", n, n, n_rows, <floating> 1, tile, n, tile, n, <floating> 1, out, n)
    else:
        syrk(n, n_rows, tile, out)


def accumulate_gram(
    MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, const double[::1] weights, double total_weight,
    const double[::1] center, const int32_t[::1] codes, const double[::1] scale, out,
):
    """Add Z.T @ diag(weights / total_weight) @ Z to the matrix `out`, where Z = (X[start:stop] - center) * scale.

    Parameters
    ----------
    weights : array of shape (n_samples,)
    center : array of shape (n_features,)
        With `codes`, the flattened array of shape (n_classes, n_features) of each class's centre.
    codes : array of shape (n_samples,), or None
        Each row's class.
    scale : array of shape (n_features,)
    """
    cdef RowBatch batch
    cdef double[MAX_BATCH_SIZE] factors
    cdef Py_ssize_t i, n_tile_rows = 0
    cdef Py_ssize_t n_features = X.n_columns
    cdef Py_ssize_t itemsize = out.itemsize
    cdef bint is_float32 = itemsize == 4
    cdef bint has_codes = codes is not None
    cdef double weight
    cdef double min_weight = MIN_FLOAT32_WEIGHT if is_float32 else 0
    cdef double[::1] workspace = np.empty(n_features + min(TILE_SIZE, stop - start) * n_features)
    cdef double* row_buffer = &workspace[0]
    cdef char* tile = <char*> &workspace[n_features]
    cdef char[::1] out_bytes = out.view(np.byte)
    with nogil:
        while load_batch(&X.layout, start, min(stop, start + TILE_SIZE - n_tile_rows), &batch):
            for i in range(batch.n_rows):
                if has_codes and codes[start + i] != codes[start]:  # a batch has one centre
                    batch.n_rows = i
                    break
                weight = weights[start + i] / total_weight
                factors[i] = sqrt(weight if weight > min_weight else 0)
            batch_standardize(
                &X.layout, &batch, factors, &center[codes[start] * n_features if has_codes else 0], &scale[0],
                tile + n_tile_rows * n_features * itemsize, is_float32, row_buffer,
            )
            start += batch.n_rows
            n_tile_rows += batch.n_rows
            if n_tile_rows == TILE_SIZE or start == stop:
                if is_float32:
                    add_gram(<float*> tile, n_tile_rows, n_features, <float*> &out_bytes[0])
                else:
                    add_gram(<double*> tile, n_tile_rows, n_features, <double*> &out_bytes[0])
                n_tile_rows = 0


def symmetrize(matrix):
    """Copy the upper triangle of a C-contiguous float64 array of shape (n, n) to the lower one. Return the array."""
    cdef double[:, ::1] values = matrix
    cdef Py_ssize_t first_column, i, j
    with nogil:
        for first_column in range(0, len(values), 16):  # blocks of columns keep the strided reads in cache
            for i in range(first_column, len(values)):
                for j in range(first_column, min(first_column + 16, i)):
                    values[i, j] = values[j, i]
    return matrix


cdef bint equilibrate(floating* matrix, int n, double* scale, double l2_strength, double jitter) noexcept nogil:
    """Add the L2 penalty, scale the diagonal to 1 + jitter, and multiply `scale` by the scaling factors.

    Return False if a diagonal element is outside the range in which float32 is reliable.
    """
    cdef Py_ssize_t i, j
    cdef double diagonal
    cdef floating* factors = matrix + <Py_ssize_t> n * n
    for j in range(n):
        diagonal = matrix[j * n + j] + l2_strength * scale[j] * scale[j]
        if floating is float:
            if scale[j] > 0 and not 1e-12 < diagonal < 1e30:
                return False
        factors[j] = 1 / sqrt(diagonal if diagonal > 0 else 1e-13)
        scale[j] *= factors[j]
    for j in range(n):
        for i in range(j + 1, n):
            matrix[j * n + i] *= factors[i] * factors[j]
        matrix[j * n + j] = 1 + jitter
    return True


cdef bint factor_panel(floating* matrix, int n, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """One step of a left-looking blocked Cholesky factorisation. Return False if a pivot is too small."""
    cdef floating* panel = matrix + start * n + start
    cdef floating* factored = matrix + start  # rows start:n of the columns that are already factored
    cdef int n_rows = n - start
    cdef int n_columns = stop - start
    cdef double min_pivot = MIN_FLOAT32_PIVOT if sizeof(floating) == 4 else 0
    cdef Py_ssize_t j
    if start > 0:
        gemm("N", "T", n_rows, n_columns, start, <floating> -1, factored, n, factored, n, <floating> 1, panel, n)
    if not potrf(n_columns, panel, n):
        return False
    trsm(n_rows - n_columns, n_columns, panel, panel + n_columns, n)
    for j in range(start, stop):
        if not matrix[j * n + j] > min_pivot:
            return False
    return True


def factor_cholesky_panel(
    Py_ssize_t start, Py_ssize_t stop, matrix, double[::1] scale, double l2_strength, double jitter
):
    """Replace columns start:stop of a Gram matrix by its Cholesky factor. Return False if its precision is too low.

    The caller passes consecutive panels, and can handle Ctrl-C between them. The call with start == 0 first adds
    l2_strength * scale^2 to the diagonal, and rescales the matrix to a diagonal of 1 + jitter. It multiplies `scale`,
    of shape (n,), by those factors in place.
    """
    cdef char[::1] matrix_bytes = matrix.view(np.byte)
    cdef float* matrix32 = <float*> &matrix_bytes[0]
    cdef double* matrix64 = <double*> &matrix_bytes[0]
    cdef bint is_float32 = matrix.itemsize == 4
    cdef bint succeeded = True
    cdef int n = len(scale)
    with nogil:
        if is_float32:
            if start == 0:
                succeeded = equilibrate(matrix32, n, &scale[0], l2_strength, jitter)
            succeeded = succeeded and factor_panel(matrix32, n, start, stop)
        else:
            if start == 0:
                succeeded = equilibrate(matrix64, n, &scale[0], l2_strength, jitter)
            succeeded = succeeded and factor_panel(matrix64, n, start, stop)
    return succeeded


cdef void solve_factored(floating* factor, int n, const double* scale, double* vector) noexcept nogil:
    """Compute vector = scale * inv(factor @ factor.T) @ (scale * vector)."""
    cdef floating* x = factor + <Py_ssize_t> n * n
    cdef int j
    cdef double max_magnitude = 1e-300  # dividing by it keeps x within the range of float32
    for j in range(n):
        vector[j] *= scale[j]
        max_magnitude = max(max_magnitude, vector[j], -vector[j])
    for j in range(n):
        x[j] = vector[j] / max_magnitude
    trsv("N", n, factor, x)
    trsv("T", n, factor, x)
    for j in range(n):
        vector[j] = x[j] * max_magnitude * scale[j]


def solve_centered(
    factor, const double[::1] scale, const double[::1] center, double total_weight, const double[::1] vector
):
    """Return inv(H) @ vector, for a Hessian H that was computed on centred features.

    Centring decouples the intercept, whose curvature is `total_weight`. The features' block is
    total_weight * (factor @ factor.T) / outer(scale, scale).

    Parameters
    ----------
    factor : matrix from `factor_cholesky_panel`, or None for the identity
    scale : array of shape (n,)
    center : array of shape (n,), or None
        With None there is no intercept, and the last element of the result is 0.
    vector : array of shape (n + 1,)
        The intercept is last.
    """
    cdef int j
    cdef int n = len(scale)
    cdef char[::1] factor_bytes
    cdef double intercept_shift = 0
    result = np.zeros(n + 1)
    cdef double[::1] out = result
    cdef bint has_intercept = center is not None
    for j in range(n):
        out[j] = (vector[j] - center[j] * vector[n] if has_intercept else vector[j]) / total_weight
    if factor is None:
        for j in range(n):
            out[j] *= scale[j] * scale[j]
    else:
        factor_bytes = factor.view(np.byte)
        if factor.itemsize == 4:
            solve_factored(<float*> &factor_bytes[0], n, &scale[0], &out[0])
        else:
            solve_factored(<double*> &factor_bytes[0], n, &scale[0], &out[0])
    if has_intercept:
        for j in range(n):
            intercept_shift += center[j] * out[j]
        out[n] = vector[n] / total_weight - intercept_shift
    return result
