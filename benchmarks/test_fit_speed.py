"""End-to-end benchmarks of fitting and prediction through the public API."""

import pytest
from synthetic_data import SHAPES, make_dataset

from fastlin import LinearClassifier, LogisticRegression, LogisticRegressionCV, regularization_path


@pytest.mark.parametrize("loss", ["log_loss", "hinge", "squared_hinge", "modified_huber"])
@pytest.mark.parametrize("shape", SHAPES)
def test_fit(measure_throughput, shape, loss):
    X, y = make_dataset(shape)
    fitted = measure_throughput(lambda: LinearClassifier(loss, C=0.3).fit(X, y), X)
    assert fitted.converged_


@pytest.mark.parametrize("solver", ["newton", "newton-cg", "lbfgs", "cd"])
def test_solver(measure_throughput, solver):
    X, y = make_dataset("wide")
    fitted = measure_throughput(lambda: LogisticRegression(solver=solver).fit(X, y), X)
    assert fitted.converged_


@pytest.mark.parametrize(
    ("multi_class", "loss"), [("multinomial", "log_loss"), ("ovr", "squared_hinge"), ("crammer_singer", "hinge")]
)
@pytest.mark.parametrize("shape", ["small", "wide", "clicks"])
def test_multiclass(measure_throughput, shape, multi_class, loss):
    X, y = make_dataset(shape, 8)
    fitted = measure_throughput(lambda: LinearClassifier(loss, C=0.02, multi_class=multi_class).fit(X, y), X)
    assert fitted.converged_


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("shape", SHAPES)
def test_l1_penalty(measure_throughput, shape, n_classes):
    X, y = make_dataset(shape, n_classes)
    fitted = measure_throughput(lambda: LogisticRegression(C=0.3, l1_ratio=1).fit(X, y), X)
    assert fitted.converged_


@pytest.mark.parametrize("shape", ["small", "tall", "text"])
def test_regularization_path(measure_throughput, shape):
    X, y = make_dataset(shape)
    path = measure_throughput(lambda: regularization_path(LogisticRegression(l1_ratio=1), X, y, 10), X)
    assert path.gaps.max() <= 1e-4


@pytest.mark.parametrize("shape", ["small", "tall", "text"])
def test_cross_validation(measure_throughput, shape):
    X, y = make_dataset(shape)
    fitted = measure_throughput(lambda: LogisticRegressionCV().fit(X, y), X)
    assert fitted.converged_


@pytest.mark.parametrize("n_classes", [2, 8])
@pytest.mark.parametrize("shape", SHAPES)
def test_predict_proba(measure_throughput, shape, n_classes):
    X, y = make_dataset(shape, n_classes)
    model = LogisticRegression().fit(X[:500], y[:500])
    measure_throughput(lambda: model.predict_proba(X), X)
