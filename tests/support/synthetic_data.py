"""Synthetic classification data with `n` samples and `d` features. Binary labels are 0 and 1."""

import numpy as np
import scipy.sparse as sp


def make_binary_labels(scores, rng, sharpness=2.0):
    """Sample labels from a logistic model whose slope on the standardised `scores` is `sharpness`."""
    scores = (scores - scores.mean()) / scores.std()
    return (sharpness * scores + rng.logistic(size=len(scores)) > 0.5).astype(int)


def make_multiclass_labels(X, n_classes, seed=0, sharpness=2.0):
    """Sample imbalanced labels from a softmax model. Every class occurs at least once."""
    rng = np.random.default_rng(seed)
    coef = rng.normal(size=(X.shape[1], n_classes))
    if sp.issparse(X):
        scores = X @ coef
        score_std = scores.std()
    else:
        scores = X @ (coef / (X.std(axis=0)[:, None] + 1e-9))
        score_std = scores.std(axis=0)
    scores = sharpness * (scores - scores.mean(axis=0)) / (score_std + 1e-9)
    intercept = np.linspace(0, 2, n_classes)
    y = (scores + intercept + rng.gumbel(size=scores.shape)).argmax(axis=1)
    y[:n_classes] = np.arange(n_classes)
    return y


def make_dense(n=300, d=8, seed=0):
    """Return correlated Gaussian features and binary labels."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) + 0.5 * rng.normal(size=(n, 1))
    return X, make_binary_labels(X @ rng.normal(size=d), rng)


def make_unscaled_dense(n=400, seed=0):
    """Return two correlated amounts, a timestamp, a small rate and one-hot columns collinear with the intercept."""
    rng = np.random.default_rng(seed)
    amount = rng.lognormal(8, 1.5, n)
    timestamp = 1.7e9 + 3e7 * rng.random(n)
    rate = 1e-3 * rng.random(n)
    one_hot = np.eye(4)[rng.choice(4, n, p=[0.6, 0.3, 0.08, 0.02])]
    y = make_binary_labels(np.log(amount) + timestamp / 2e7 + 2 * one_hot[:, 1], rng)
    correlated_amount = amount * rng.normal(1, 0.05, n)
    return np.c_[amount, correlated_amount, timestamp, rate, one_hot], y


def make_sparse(n=300, d=120, length=10, seed=0, binary=False):
    """Return a CSR matrix with at most `length` entries per row and Zipf-distributed columns, and binary labels.

    The entries are 1 if `binary` is true; otherwise each row has unit L2 norm.
    """
    rng = np.random.default_rng(seed)
    row_indices = np.repeat(np.arange(n), length)
    column_indices = (d ** rng.random(n * length)).astype(int) % d
    X = sp.csr_matrix((np.ones(n * length), (row_indices, column_indices)), shape=(n, d))
    if binary:
        X.data[:] = 1
    else:
        X.data[:] = np.log(2 + X.indices)
        row_norms = np.sqrt(np.ravel(X.multiply(X).sum(axis=1)))
        X = sp.csr_matrix(sp.diags(1 / row_norms) @ X)
    return X, make_binary_labels(X @ rng.normal(size=d), rng)
