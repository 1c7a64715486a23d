"""A minimal CSR container for the matrices that fastlin builds, which avoids the slow import of `scipy.sparse`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastlin._utils.arrays import Array, Mask


class CSRArrays:
    """The arrays of a CSR matrix, with the attribute names of SciPy's."""

    format = "csr"

    def __init__(self, data: Array, indices: Array, indptr: Array, n_features: int) -> None:
        self.data = data
        self.indices = indices
        self.indptr = indptr
        self.shape = (len(indptr) - 1, n_features)

    @classmethod
    def from_mask(cls, mask: Mask, values: Array, column_indices: Array, n_features: int) -> "CSRArrays":
        """Build a matrix that has `values[i, k]` in row i and column `column_indices[i, k]` where `mask[i, k]` is true.

        The three arrays are broadcast to one shape (n_samples, n_candidates).
        """
        mask, values, column_indices = np.broadcast_arrays(mask, values, column_indices)
        indptr = np.append(0, np.cumsum(mask.sum(axis=1)))
        return cls(values[mask], column_indices[mask].astype(np.int32), indptr, n_features)

    def tocsr(self) -> Any:
        """Return a SciPy `csr_matrix`, the type that scikit-learn's transformers return, without copying the values."""
        from scipy.sparse import csr_matrix

        index_dtype = np.int32 if self.indptr[-1] < 2**31 else np.int64
        return csr_matrix((self.data, self.indices, self.indptr.astype(index_dtype)), self.shape)

    def toarray(self) -> Array:
        """Return a dense float64 array. The matrix must have no duplicate entries."""
        dense = np.zeros(self.shape)
        row_indices = np.repeat(np.arange(self.shape[0]), np.diff(self.indptr))
        dense[row_indices, self.indices] = self.data
        return dense

    def reindex_columns(self, new_indices: Array, n_features: int) -> "CSRArrays":
        """Replace `indices` by `new_indices`, and drop the entries whose new index is outside `range(n_features)`."""
        in_range = (new_indices >= 0) & (new_indices < n_features)
        if in_range.all():
            return CSRArrays(self.data, new_indices, self.indptr, n_features)
        n_dropped_before_row = np.searchsorted(np.flatnonzero(~in_range), self.indptr)
        return CSRArrays(self.data[in_range], new_indices[in_range], self.indptr - n_dropped_before_row, n_features)


def hstack_csr(matrices: Sequence[CSRArrays]) -> CSRArrays:
    """Concatenate matrices with the same number of rows horizontally."""
    if len(matrices) == 1:
        return matrices[0]
    indptr: Any = np.sum([matrix.indptr for matrix in matrices], axis=0, dtype=np.int64)
    data = np.empty(indptr[-1])
    indices = np.empty(indptr[-1], np.int32)
    write_offsets = indptr[:-1].copy()
    n_features = 0
    for matrix in matrices:
        row_lengths = np.diff(matrix.indptr)
        destinations = np.repeat(write_offsets - matrix.indptr[:-1], row_lengths) + np.arange(len(matrix.data))
        data[destinations] = matrix.data
        indices[destinations] = matrix.indices + n_features
        write_offsets += row_lengths
        n_features += matrix.shape[1]
    return CSRArrays(data, indices, indptr, n_features)
