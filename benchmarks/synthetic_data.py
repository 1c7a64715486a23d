"""Reproducible synthetic data sets, one for each shape of X that takes a different code path in the solvers."""

import functools
from typing import Any

import numpy as np
import scipy.sparse as sp

N_LATENT_FACTORS = 4


def _make_dense_matrix(n_samples: int, n_features: int, *, unscaled: bool = False) -> np.ndarray:
    """Return correlated Gaussian features or, if `unscaled`, log-normal features with scales from 1e-2 to 1e5."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(n_samples, n_features))
    factors = rng.normal(size=(n_samples, N_LATENT_FACTORS))
    loadings = rng.normal(size=(N_LATENT_FACTORS, n_features))
    X = noise + factors @ loadings / 2
    if not unscaled:
        return X
    feature_scales = 10.0 ** rng.uniform(-2, 5, n_features)
    return np.exp(X / 2) * feature_scales


def _make_sparse_matrix(n_samples: int, n_features: int, tokens_per_row: int, *, binary: bool) -> sp.csr_matrix:
    """Return a matrix whose column frequencies follow Zipf's law. Its values are 1 if `binary`, else idf-like."""
    rng = np.random.default_rng(0)
    n_tokens = n_samples * tokens_per_row
    indices = (n_features ** rng.random(n_tokens)).astype(np.int32)
    indptr = np.arange(n_samples + 1) * tokens_per_row
    X = sp.csr_matrix((np.ones(n_tokens), indices, indptr), shape=(n_samples, n_features))
    X.sum_duplicates()
    if binary:
        X.data[:] = 1
    else:
        X.data[:] = np.log(2 + X.indices) / np.log(n_features) / np.sqrt(tokens_per_row / 3)
    return X


SHAPES = {
    "small": lambda: _make_dense_matrix(500, 20),
    "tall": lambda: _make_dense_matrix(200_000, 50, unscaled=True),
    "wide": lambda: _make_dense_matrix(20_000, 500).astype(np.float32) / 10,
    "text": lambda: _make_sparse_matrix(20_000, 300_000, 200, binary=False),
    "clicks": lambda: _make_sparse_matrix(200_000, 50_000, 15, binary=True),
}


@functools.cache
def make_dataset(shape: str, n_classes: int = 2) -> tuple[Any, np.ndarray]:
    """Return the matrix X named by `shape`, and labels y sampled from a random softmax model of X."""
    X = SHAPES[shape]()
    rng = np.random.default_rng(1)
    feature_scales = 1 if sp.issparse(X) else X.std(axis=0)[:, None]
    coef = rng.normal(size=(X.shape[1], n_classes)) / feature_scales
    scores = X @ coef
    scores = 2 * (scores - scores.mean(axis=0)) / scores.std()
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)  # the Gumbel-max trick
    return X, y
