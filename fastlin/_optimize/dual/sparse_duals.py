"""Sparse storage of the Crammer-Singer dual variables, most of which are zero if there are many classes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastlin._utils.arrays import Codes, Floats, Indices

MAX_DENSE_CHUNK_SIZE = 2**19  # entries


class SparseDuals:
    """A CSR matrix of shape (n_samples, n_scores) whose rows are read as dense arrays. It starts as one-hot labels."""

    def __init__(self, labels: Codes, n_scores: int) -> None:
        from scipy.sparse import csr_array

        n_samples = len(labels)
        self.size = n_samples * n_scores
        self._matrix: Any = csr_array((np.ones(n_samples), labels, np.arange(n_samples + 1)), (n_samples, n_scores))

    def __len__(self) -> int:
        return int(self._matrix.shape[0])

    def __getitem__(self, rows: slice | Indices) -> Floats:
        return np.asarray(self._matrix[rows].toarray())

    def get_true_class_duals(self, labels: Codes) -> Floats:
        return np.asarray(self._matrix[np.arange(len(labels)), labels])

    def update_rows(self, rows: Indices, update_chunk: Callable[[slice, Floats], None]) -> None:
        """Call `update_chunk(positions, dense)` for chunks of `rows`. It modifies the duals of `rows[positions]`."""
        from scipy.sparse import csr_array, vstack

        other_rows = np.setdiff1d(np.arange(len(self)), rows)
        chunk_size = max(1, MAX_DENSE_CHUNK_SIZE // self._matrix.shape[1])
        chunks = []
        for start in range(0, len(rows), chunk_size):
            positions = slice(start, min(start + chunk_size, len(rows)))
            dense = self[rows[positions]]
            update_chunk(positions, dense)
            chunks.append(csr_array(dense))
        chunks.append(self._matrix[other_rows])
        self._matrix = vstack(chunks, format="csr")
        chunks.clear()  # frees them before the next copy
        self._matrix = self._matrix[np.argsort(np.concatenate([rows, other_rows]))]
