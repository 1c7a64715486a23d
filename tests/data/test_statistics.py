"""Merged moments, compared with the moments of all rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastlin._data.partitioned.base import merge_results
from fastlin._data.statistics import Moments


def compute_moments(X):
    mean = X.sum(axis=0) / max(len(X), 1)
    return Moments(len(X), mean, ((X - mean) ** 2).sum(axis=0))


@pytest.mark.parametrize("split_row", [0, 1, 30, 100])
def test_merged_moments_equal_moments_of_all_rows(split_row):
    X = 1e6 + np.random.default_rng(0).normal(size=(100, 3))
    merged = merge_results(compute_moments(X[:split_row]), compute_moments(X[split_row:]))
    for actual, expected in zip(merged, compute_moments(X), strict=True):
        assert_allclose(actual, expected, rtol=1e-8)
