"""Benchmarks of one single-threaded pass of each compiled kernel."""

import numpy as np
import pytest
from synthetic_data import SHAPES, make_dataset

from fastlin._data.adapters.matrices import as_training_matrix
from fastlin._data.labels import encode_labels
from fastlin._kernels.batch.losses import LOSSES
from fastlin._optimize.datafits.binary import BinaryDatafit
from fastlin._optimize.datafits.multiclass import MulticlassDatafit
from fastlin._optimize.dual.batched_ovr import compute_batched_warm_starts
from fastlin._optimize.dual.binary import BinaryDualState
from fastlin._optimize.dual.multiclass import MulticlassDualState
from fastlin._optimize.penalty import Penalty
from fastlin._optimize.primal.proximal_cd import ProximalNewtonCD
from fastlin._optimize.problem import Problem
from fastlin._parallel.blas import single_threaded_blas
from fastlin._parallel.executor import SERIAL_EXECUTOR

N_CLASSES = 16  # in the multiclass benchmarks

parametrize_shapes = pytest.mark.parametrize("shape", SHAPES)


def build_binary_problem(shape, loss="log_loss"):
    """Return X, a binary problem with an intercept, and its evaluation at coefficients close to zero."""
    X, y = make_dataset(shape)
    signed_sample_weight = 2.0 * y - 1
    datafit = BinaryDatafit(as_training_matrix(X, SERIAL_EXECUTOR), LOSSES[loss], signed_sample_weight)
    problem = Problem(datafit, Penalty(l2=1.0), fit_intercept=True)
    point = problem.evaluate(np.full(X.shape[1] + 1, 1e-7))
    return X, problem, point


@parametrize_shapes
def test_input_validation(measure_throughput, shape):
    X, y = make_dataset(shape)
    measure_throughput(lambda: (as_training_matrix(X, SERIAL_EXECUTOR), encode_labels(y, len(y))), X)


@parametrize_shapes
def test_scores(measure_throughput, shape):
    X, problem, point = build_binary_problem(shape)
    measure_throughput(lambda: problem.datafit.X.compute_scores(point.coef, 0.0), X)


@parametrize_shapes
def test_objective_and_gradient(measure_throughput, shape):
    X, problem, point = build_binary_problem(shape)
    measure_throughput(lambda: problem.evaluate(point.coef), X)


@parametrize_shapes
def test_column_moments(measure_throughput, shape):
    X, problem, _ = build_binary_problem(shape)
    measure_throughput(lambda: problem.datafit.X.compute_column_moments(None, problem.datafit.X.typical_row), X)


@parametrize_shapes
def test_hessian_vector_product(measure_throughput, shape):
    X, problem, point = build_binary_problem(shape)
    hessian = problem.build_matrix_free_hessian(point)
    measure_throughput(lambda: hessian.matvec(point.coef), X)


@pytest.mark.parametrize("shape", ["small", "tall", "wide"])
def test_explicit_hessian(measure_throughput, shape):
    X, problem, point = build_binary_problem(shape)
    build_hessian = problem.create_cholesky_builder().build
    hessian_weights = problem.datafit.compute_hessian_weights(point)
    with single_threaded_blas:
        measure_throughput(lambda: build_hessian(hessian_weights), X)


@pytest.mark.parametrize("loss", LOSSES)
def test_line_search_evaluation(measure_throughput, loss):
    _, problem, point = build_binary_problem("tall", loss)
    evaluate_step = problem.datafit.restrict_to_line(point, point.coef, problem.penalty)
    measure_throughput(lambda: evaluate_step(0.5), point.row_state)


@pytest.mark.parametrize("loss", ["log_loss", "hinge"])
@pytest.mark.parametrize("shape", ["wide", "text", "clicks"])
def test_first_dual_cd_epoch(measure_throughput, shape, loss):
    X, problem, _ = build_binary_problem(shape, loss)
    measure_throughput(lambda: BinaryDualState(problem, None, 0.0, 1e-4, 0).run_epoch(), X)


def build_softmax_problem(shape):
    X, y = make_dataset(shape, N_CLASSES)
    sample_weight = np.ones(len(y))
    labels = y.astype(np.int32)
    datafit = MulticlassDatafit(
        as_training_matrix(X, SERIAL_EXECUTOR), LOSSES["log_loss"], sample_weight, labels, N_CLASSES
    )
    return X, Problem(datafit, Penalty(l2=1.0), fit_intercept=False)


@parametrize_shapes
def test_softmax_objective_and_gradient(measure_throughput, shape):
    X, problem = build_softmax_problem(shape)
    with single_threaded_blas:
        measure_throughput(lambda: problem.evaluate(problem.make_initial_coef()), X)


def test_first_softmax_dual_cd_epoch(measure_throughput):
    X, problem = build_softmax_problem("clicks")
    measure_throughput(lambda: MulticlassDualState(problem, None, np.zeros(N_CLASSES), 1e-4, 0).run_epoch(), X)


def test_first_batched_ovr_epoch(measure_throughput):
    X, problem, _ = build_binary_problem("clicks", "squared_hinge")
    measure_throughput(lambda: compute_batched_warm_starts([problem] * N_CLASSES, 1e-4, 1, 0), X)


@pytest.mark.parametrize("shape", ["wide", "text", "clicks"])
def test_first_proximal_newton_direction(measure_throughput, shape):
    X, problem, point = build_binary_problem(shape)
    problem = Problem(problem.datafit, Penalty(l1=1.0), fit_intercept=True)
    point = problem.evaluate(problem.make_initial_coef())
    measure_throughput(lambda: ProximalNewtonCD(problem).compute_step(point), X)
