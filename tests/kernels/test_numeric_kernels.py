"""The compiled kernels compared with NumPy. `test_every_vector_level` reruns this file per SIMD level."""

import os
import subprocess
import sys
from pathlib import Path

import binary_reference
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import entr

import fastlin
from fastlin._data.adapters.matrices import as_training_matrix
from fastlin._kernels.batch import hessian, losses
from fastlin._kernels.matrix import simd_dispatch as vector
from fastlin._optimize.datafits.binary import BinaryDatafit
from fastlin._optimize.penalty import Penalty
from fastlin._optimize.problem import Problem
from fastlin._parallel.executor import SERIAL_EXECUTOR


@st.composite
def design_matrices(draw):
    """Draw (matrix, X, rng): a dense or CSR design matrix, possibly a row subset, and its values as a NumPy array."""
    rng = np.random.default_rng(draw(st.integers(0, 2**31)))
    n_samples = draw(st.sampled_from([1, 3, 9, 700]))
    n_features = draw(st.integers(1, 70))
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    is_binary = draw(st.booleans())
    is_sparse = draw(st.booleans())
    is_subset = draw(st.booleans())

    X = rng.normal(size=(n_samples, n_features)).astype(dtype)
    X *= rng.random((n_samples, n_features)) < 0.6
    if is_binary:
        X = np.abs(np.sign(X))
    X_input = X
    if is_sparse:
        X_input = sp.csr_array(X)
        X_input.indices = X_input.indices.astype(draw(st.sampled_from([np.int32, np.int64])))
    matrix = as_training_matrix(X_input, SERIAL_EXECUTOR)
    X = X.astype(float)
    if is_subset:
        row_indices = rng.integers(n_samples, size=n_samples + 1)
        matrix = matrix.take_rows(row_indices)
        X = X[row_indices]
    return matrix, X, rng


def assert_close(actual, expected, tolerance=1e-11):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@given(design_matrices())
def test_matrix_vector_products_distances_and_moments_match_numpy(case):
    matrix, X, rng = case
    coef = rng.normal(size=X.shape[1])
    scale = rng.random(X.shape[1])
    sample_weight = rng.random(len(X))
    assert_close(matrix.compute_scores(coef, 0.5), X @ coef + 0.5)
    assert_close(matrix.rmatvec_with_intercept(sample_weight), np.append(sample_weight @ X, sample_weight.sum()))
    assert_close(matrix.compute_squared_distances(coef, scale), (((X - coef) * scale) ** 2).sum(axis=1))
    mean = np.average(X, axis=0, weights=sample_weight)
    assert_close(matrix.compute_column_moments(sample_weight, coef), [mean, sample_weight @ (X - mean) ** 2])


@pytest.mark.parametrize("n_scores", [*range(1, 15), 25, 64, 65])
@settings(max_examples=15)
@given(case=design_matrices())
def test_matrix_matrix_products_match_numpy(n_scores, case):
    matrix, X, rng = case
    coef = rng.normal(size=(X.shape[1], n_scores))
    factors = rng.normal(size=(len(X), n_scores))
    assert_close(matrix.matmul(coef, factors[0]), X @ coef + factors[0])
    assert_close(matrix.rmatmul(factors), X.T @ factors)


@given(design_matrices(), st.sampled_from([np.float32, np.float64]))
def test_weighted_gram_matrix_matches_numpy(case, dtype):
    matrix, X, rng = case
    n_samples, n_features = X.shape
    center = rng.normal(size=n_features)
    scale = rng.random(n_features)
    sample_weight = rng.random(n_samples)
    gram, _ = matrix.map_reduce(
        hessian.accumulate_gram, n_features**2, sample_weight, n_samples, center, None, scale, dtype=dtype
    )
    X_scaled = (X - center) * scale
    expected = X_scaled.T * sample_weight @ X_scaled / n_samples
    assert_close(np.triu(gram.reshape(n_features, n_features)), np.triu(expected), 1e3 * np.finfo(dtype).eps)


@given(design_matrices(), st.sampled_from(list(binary_reference.DERIVATIVES)))
def test_objective_gradient_and_hessian_product_match_reference(case, loss):
    matrix, X, rng = case
    y = rng.integers(2, size=len(X))
    sample_weight = rng.random(len(X))
    params, direction = rng.normal(size=(2, X.shape[1] + 1)) / 3
    signs = 2 * y - 1
    datafit = BinaryDatafit(matrix, losses.LOSSES[loss], signs * sample_weight)
    problem = Problem(datafit, Penalty(l2=1.0), fit_intercept=True)
    signed_design = np.c_[X, np.ones(len(X))] * signs[:, None]
    l2_strength = np.append(np.ones(X.shape[1]), 0)
    first_derivative, second_derivative = binary_reference.DERIVATIVES[loss](signed_design @ params)

    point = problem.evaluate(params)
    assert_close(point.value, binary_reference.compute_objective(X, y, params[:-1], params[-1], loss, 1, sample_weight))
    assert_close(point.gradient, l2_strength * params + (sample_weight * first_derivative) @ signed_design)

    margin_direction = signed_design @ direction
    hessian_product = problem.build_matrix_free_hessian(point).matvec(direction)
    assert_close(
        hessian_product,
        l2_strength * direction + (sample_weight * second_derivative * margin_direction) @ signed_design,
    )

    evaluate_along_line = datafit.restrict_to_line(point, direction, problem.penalty)
    assert_close(evaluate_along_line(0), [point.value, point.gradient @ direction, direction @ hessian_product])


def compute_loss_and_derivatives(loss, margin):
    return losses.evaluate_on_line(0, 1, losses.LOSSES[loss], np.ones(1), np.array([margin]), np.ones(1), 0)


@given(st.floats(-30, 30), st.sampled_from(list(binary_reference.LOSSES)))
def test_losses_satisfy_finite_differences_and_fenchel_identity(margin, loss):
    value, first_derivative, second_derivative = compute_loss_and_derivatives(loss, margin)
    assert value == pytest.approx(binary_reference.LOSSES[loss](margin), rel=1e-14)
    conjugate = losses.sum_conjugates(0, 1, losses.LOSSES[loss], np.ones(1), np.array([-first_derivative]))
    assert conjugate + first_derivative * margin == pytest.approx(value, rel=1e-11)
    if abs(abs(margin) - 1) > 1e-4:
        forward = np.array(compute_loss_and_derivatives(loss, margin + 1e-5))
        backward = np.array(compute_loss_and_derivatives(loss, margin - 1e-5))
        assert_close((forward - backward)[:2] / 2e-5, [first_derivative, second_derivative], 1e-6)


@given(st.floats(0, 1, allow_subnormal=False))
def test_log_loss_conjugate_is_binary_entropy(dual):
    entropy = losses.sum_conjugates(0, 1, losses.LOSSES["log_loss"], np.ones(1), np.array([dual]))
    expected = entr(dual)
    if dual < 1:
        expected -= (1 - dual) * np.log1p(-dual)
    assert entropy == pytest.approx(expected, rel=1e-13, abs=0)


def test_simd_level_follows_environment_variable():
    assert fastlin.simd_level == os.environ.get("FASTLIN_SIMD", vector.SUPPORTED[-1])


@pytest.mark.parametrize("level", vector.SUPPORTED[:-1])
def test_every_vector_level(level):
    names = ("numeric_kernels", "scoring", "update_rules", "naive_bayes")
    tests_directory = Path(__file__).parents[1]
    files = [str(next(tests_directory.rglob(f"test_{name}.py"))) for name in names]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "not every_vector_level", *files]
    result = subprocess.run(command, env=os.environ | {"FASTLIN_SIMD": level}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_unknown_simd_level_raises_import_error(run_python):
    script = """
        try:
            import fastlin
        except ImportError as error:
            print(error)
    """
    assert "supports only baseline" in run_python(script, FASTLIN_SIMD="sse9")
