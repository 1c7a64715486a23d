"""Data sets and assertions shared by the tests of the batch solvers."""

import itertools

import multiclass_reference
import numpy as np
import pytest
import scipy.sparse as sp
import synthetic_data
from hypothesis import strategies as st

PRIMAL_SOLVERS = ["auto", "newton", "newton-cg", "lbfgs"]
SOLVERS = [*PRIMAL_SOLVERS, "cd"]
DATASETS = {
    "dense": synthetic_data.make_dense,
    "sparse": synthetic_data.make_sparse,
    "wide": lambda: synthetic_data.make_dense(40, 90),
    "unscaled": synthetic_data.make_unscaled_dense,
}
SMALL_DATASETS = DATASETS | {
    "sparse": lambda: synthetic_data.make_sparse(200, 40, 6),
    "wide": lambda: synthetic_data.make_dense(25, 40),
}
DATASET_SOLVER_PAIRS = [pair for pair in itertools.product(DATASETS, SOLVERS) if pair != ("unscaled", "cd")]


def assert_gap_bounds_suboptimality(model, objective, optimum, rounding_tol):
    """Assert that `model` converged, reports `objective`, and has relative suboptimality <= gap_ <= tol."""
    assert model.converged_
    assert model.objective_ == pytest.approx(objective, rel=100 * rounding_tol)
    assert objective / optimum - 1 <= model.gap_ + rounding_tol
    assert model.gap_ <= model.tol


def assert_converged_to_optimum(model, X, y, optimum, sample_weight=1.0):
    objective = multiclass_reference.compute_model_objective(model, X, y, sample_weight)
    assert_gap_bounds_suboptimality(model, objective, optimum, rounding_tol=1e-10)


@st.composite
def ill_conditioned_problems(draw):
    """Draw (X, y, sample_weight) with heavy tails, correlated columns, large offsets and unequal scales."""
    rng = np.random.default_rng(draw(st.integers(0, 2**31)))
    n_samples = draw(st.sampled_from([5, 30, 200]))
    n_features = draw(st.sampled_from([1, 3, 12, 40]))
    degrees_of_freedom = draw(st.sampled_from([1.5, 30]))
    common_factor_scale = draw(st.sampled_from([0, 3]))
    density = draw(st.sampled_from([0.3, 1]))
    label_sharpness = draw(st.sampled_from([0, 2, 50]))
    column_offset = draw(st.sampled_from([0, 100]))
    max_log_scale = draw(st.sampled_from([0, 4]))
    weight_exponent = draw(st.sampled_from([0, 2]))

    X = rng.standard_t(degrees_of_freedom, (n_samples, n_features))
    X += common_factor_scale * rng.normal(size=(n_samples, 1))
    X *= rng.random((n_samples, n_features)) < density
    scores = X @ rng.normal(size=n_features) + 1e-6 * rng.random(n_samples)
    y = synthetic_data.make_binary_labels(scores, rng, label_sharpness)
    y[:2] = 0, 1
    X += column_offset * rng.integers(2, size=n_features)
    X *= 10.0 ** (max_log_scale * rng.uniform(-1, 1, n_features))
    sample_weight = rng.exponential(size=n_samples) ** weight_exponent
    if draw(st.booleans()):
        X = sp.csr_matrix(X)
    return X, y, sample_weight
