"""The error bound that lets a small fit skip the measurement of float32 rounding."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from fastlin._data.adapters.matrices import as_online_matrix
from fastlin._parallel.executor import SERIAL_EXECUTOR
from fastlin._prediction.input_precision import does_rounding_change_linear_scores, does_rounding_change_scores


@pytest.mark.parametrize("convert_matrix", [np.asarray, csr_array])
@pytest.mark.parametrize("n_scores", [1, 3])
def test_error_bound_agrees_with_measured_rounding(convert_matrix, n_scores):
    rng = np.random.default_rng(0)
    results = set()
    for offset in 0, *np.logspace(2, 7, 16), 1e39:
        X = as_online_matrix(convert_matrix(offset + rng.normal(size=(40, 2))), SERIAL_EXECUTOR, 1e50)
        coef = rng.normal(size=(n_scores, 2)) * (1e-45 if offset == 1e39 else 1)
        intercept = -offset * coef.sum(axis=1)
        expected = does_rounding_change_scores(X, lambda rows, w=coef, b=intercept: rows.matmul(w.T, b))
        assert does_rounding_change_linear_scores(X, coef, intercept) == expected
        results.add(expected)
    assert results == {False, True}
