"""`solve_conjugate_gradient` against a direct solver."""

import numpy as np
import pytest

from fastlin._optimize.conjugate_gradient import solve_conjugate_gradient


def run_solver(matrix, rhs, max_iter=100, **options):
    return solve_conjugate_gradient(matrix.dot, np.copy, rhs.copy(), squared_rtol=1e-24, max_iter=max_iter, **options)


def make_matrix():
    factor = np.random.default_rng(0).normal(size=(30, 12))
    return factor.T @ factor


@pytest.mark.parametrize("shape", [(12,), (12, 3)])
def test_solution_matches_direct_solver(shape):
    rhs = np.random.default_rng(1).normal(size=shape)
    rhs.T[0] = 0  # with several systems, one has converged from the start
    result = run_solver(make_matrix(), rhs)
    assert result.status == "converged"
    assert result.relative_residual <= 1e-12
    np.testing.assert_allclose(result.solution, np.linalg.solve(make_matrix(), rhs))


def test_status_reports_early_termination():
    rhs = np.ones(12)
    assert run_solver(make_matrix(), rhs, max_iter=2).status == "max_iter"
    assert run_solver(make_matrix(), rhs, forcing=0.5).status == "truncated"
    result = run_solver(np.zeros((12, 12)), rhs)
    assert result.status == "zero_curvature"
    np.testing.assert_array_equal(result.zero_curvature_direction, rhs)
