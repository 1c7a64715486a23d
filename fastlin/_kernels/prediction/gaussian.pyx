"""Kernels of discriminant analysis: the scatter matrix of sparse rows, and imputation of missing values."""

import numpy as np

from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcmp, memcpy

from fastlin._kernels.matrix.blas cimport potrf, potri, trsv
from fastlin._kernels.matrix.row_ops cimport read_nonzeros
from fastlin._kernels.matrix.simd_dispatch cimport vector_dot
from fastlin._kernels.matrix.storage cimport MatrixStorage, get_row_span

cdef enum:
    MAX_UNBLOCKED_SIZE = 24  # up to this size, the overhead of a LAPACK call exceeds the work


def accumulate_sparse_scatter(
    MatrixStorage X, Py_ssize_t start, Py_ssize_t stop, const double[::1] sample_weight, const int32_t[::1] codes,
    const double[:, ::1] origins, double[::1] out,
):
    """Accumulate the sum over rows start:stop of sample_weight[i] * outer(d, d), where d = X[i] - origins[codes[i]].

    Parameters
    ----------
    sample_weight, codes : arrays of shape (n_samples,)
    origins : array of shape (n_classes, n_features)
        Mostly zeros, so that d stays sparse.
    out : flattened array of shape (n_features, n_features)
        Each product is added on one side of the diagonal, and the diagonal is halved: the sum is out + out.T.
    """
    cdef Py_ssize_t row, j, a, b, column, row_nnz, nnz, n_shifted = 0, code = -1
    cdef Py_ssize_t n_features = X.n_columns
    cdef int64_t[::1] columns = np.empty(n_features + 1, np.int64)
    cdef double[::1] values = np.empty(n_features + 1)
    cdef int64_t[::1] shifted_columns = np.empty(n_features + 1, np.int64)  # where the origin is nonzero
    cdef double[::1] shifted_values = np.zeros(n_features)  # the row's values in those columns
    cdef double* out_row
    cdef double factor
    with nogil:
        for row in range(start, stop):
            if codes[row] != code:
                code = codes[row]
                n_shifted = 0
                for j in range(n_features):
                    shifted_columns[n_shifted] = j
                    n_shifted += origins[code, j] != 0

            # Store d in `columns` and `values`: first the nonzeros that are not shifted, then the shifted columns.
            row_nnz = read_nonzeros(&X.layout, get_row_span(&X.layout, row), &columns[0], &values[0])
            nnz = 0
            for a in range(row_nnz):
                if origins[code, columns[a]] != 0:
                    shifted_values[columns[a]] = values[a]
                else:
                    columns[nnz] = columns[a]
                    values[nnz] = values[a]
                    nnz += 1
            for a in range(n_shifted):
                column = shifted_columns[a]
                columns[nnz] = column
                values[nnz] = shifted_values[column] - origins[code, column]
                shifted_values[column] = 0
                nnz += 1

            for a in range(nnz):
                out_row = &out[columns[a] * n_features]
                factor = sample_weight[row] * values[a]
                out_row[columns[a]] += factor * values[a] / 2
                for b in range(a):
                    out_row[columns[b]] += factor * values[b]


cdef bint factor_cholesky(double* a, int n) noexcept nogil:
    """Like potrf, with a fast path for small matrices."""
    cdef int i, j, k
    if n > MAX_UNBLOCKED_SIZE:
        return potrf(n, a, n)
    for j in range(n):
        for k in range(j):
            for i in range(j, n):
                a[j * n + i] -= a[k * n + i] * a[k * n + j]
        if not a[j * n + j] > 0:
            return False
        a[j * n + j] = sqrt(a[j * n + j])
        for i in range(j + 1, n):
            a[j * n + i] /= a[j * n + j]
    return True


cdef void invert_factored(double* factor, int n, double* buffer) noexcept nogil:
    """Like potri, with a fast path for small matrices. `buffer` has n elements."""
    cdef int i, j, k
    cdef double total
    if n > MAX_UNBLOCKED_SIZE:
        potri(n, factor)
        return
    for j in range(n):  # replace the factor L by inv(L), one column at a time
        for i in range(j, n):
            buffer[i] = 1 if i == j else 0
        for k in range(j, n):
            buffer[k] /= factor[k * n + k]
            for i in range(k + 1, n):
                buffer[i] -= factor[k * n + i] * buffer[k]
        memcpy(factor + j * n + j, buffer + j, (n - j) * sizeof(double))
    for j in range(n):  # replace that by inv(L).T @ inv(L); each element is last read as it is written
        for i in range(j, n):
            total = 0
            for k in range(i, n):
                total += factor[j * n + k] * factor[i * n + k]
            factor[j * n + i] = total


cdef void add_inverse(
    double* factor, int n, const int64_t* indices, double weight, double* buffer, double[:, ::1] out
) noexcept nogil:
    """Compute out[ix_(indices, indices)] += weight * inv(factor @ factor.T). The factor is overwritten."""
    cdef int i, j
    cdef double term
    invert_factored(factor, n, buffer)
    for j in range(n):
        for i in range(j, n):
            term = weight * factor[j * n + i]
            out[indices[j], indices[i]] += term
            if i != j:
                out[indices[i], indices[j]] += term


def impute_conditional_means(
    double[:, ::1] rows, const double[:, ::1] precision, const double[::1] sample_weight,
    double[:, ::1] covariance_sum, const double[:, ::1] coef, double[:, ::1] score_variances,
):
    """Replace each NaN in `rows` by its conditional mean under a zero-mean Gaussian, in place.

    If m are a row's missing features and o its observed ones, the conditional covariance is S = inv(precision[m, m]),
    and the conditional mean is -S @ precision[m, o] @ row[o]. Consecutive rows with the same m share a factorisation.

    Parameters
    ----------
    rows : array of shape (n_samples, n_features)
    precision : array of shape (n_features, n_features)
    sample_weight : array of shape (n_samples,), or None if `covariance_sum` is None
    covariance_sum : array of shape (n_features, n_features), or None
        Each row's weight times S is added to covariance_sum[m, m].
    coef : array of shape (n_scores, n_features), or None if `score_variances` is None
    score_variances : array of shape (n_samples, n_scores), or None
        Receives coef[k, m] @ S @ coef[k, m]. Rows without missing values are not written.

    Returns
    -------
    succeeded : bool
        False if a block precision[m, m] is not positive definite.
    """
    cdef Py_ssize_t row, j, k, n_missing
    cdef Py_ssize_t n_features = rows.shape[1]
    cdef int max_missing = np.isnan(rows).sum(axis=1).max(initial=0)
    cdef int64_t[::1] missing = np.empty(n_features + 1, np.int64)
    cdef double[::1] vector = np.empty(max_missing + 1)
    # The current pattern of missing values, the Cholesky factor of its block, and the total weight of its rows.
    cdef int64_t[::1] pattern = np.empty(n_features + 1, np.int64)
    cdef int pattern_size = 0
    cdef double[::1] factor = np.empty(<Py_ssize_t> max_missing * max_missing + 1)
    cdef double pattern_weight = 0
    cdef bint has_covariance_sum = covariance_sum is not None
    cdef bint has_score_variances = score_variances is not None
    cdef bint is_new_pattern, succeeded = True
    with nogil:
        for row in range(rows.shape[0]):
            n_missing = 0
            for j in range(n_features):
                missing[n_missing] = j
                n_missing += rows[row, j] != rows[row, j]  # a branchless test for NaN
            is_new_pattern = (
                n_missing != pattern_size or memcmp(&missing[0], &pattern[0], n_missing * sizeof(int64_t)) != 0
            )
            if is_new_pattern:
                if has_covariance_sum:
                    add_inverse(&factor[0], pattern_size, &pattern[0], pattern_weight, &vector[0], covariance_sum)
                pattern_size = n_missing
                pattern_weight = 0
                memcpy(&pattern[0], &missing[0], n_missing * sizeof(int64_t))
                for j in range(n_missing):
                    for k in range(j, n_missing):
                        factor[j * n_missing + k] = precision[missing[j], missing[k]]
                succeeded = factor_cholesky(&factor[0], pattern_size)
                if not succeeded:
                    break
            if n_missing == 0:
                continue

            if has_score_variances:
                for k in range(coef.shape[0]):
                    if is_new_pattern:
                        for j in range(n_missing):
                            vector[j] = coef[k, missing[j]]
                        trsv("N", pattern_size, &factor[0], &vector[0])
                        score_variances[row, k] = vector_dot(&vector[0], &vector[0], n_missing)
                    else:
                        score_variances[row, k] = score_variances[row - 1, k]

            for j in range(n_missing):
                rows[row, missing[j]] = 0
            for j in range(n_missing):
                vector[j] = -vector_dot(&precision[missing[j], 0], &rows[row, 0], n_features)
            trsv("N", pattern_size, &factor[0], &vector[0])
            trsv("T", pattern_size, &factor[0], &vector[0])
            for j in range(n_missing):
                rows[row, missing[j]] = vector[j]
            if has_covariance_sum:
                pattern_weight += sample_weight[row]
        if has_covariance_sum and succeeded:
            add_inverse(&factor[0], pattern_size, &pattern[0], pattern_weight, &vector[0], covariance_sum)
    return succeeded
