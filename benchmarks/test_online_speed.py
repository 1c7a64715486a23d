"""Benchmarks of the online models through `fit`, `partial_fit` and `learn_one`."""

import pytest
from sklearn.base import clone
from synthetic_data import SHAPES, make_dataset

from fastlin import LinearClassifier, Perceptron, SGDClassifier, Winnow

MODELS = {
    "perceptron": Perceptron(),
    "winnow": Winnow(),
    "auto": SGDClassifier("log_loss"),
    "ftrl": SGDClassifier("log_loss", penalty="l1", learning_rate="ftrl", eta0=0.3),
    "optimal": SGDClassifier(learning_rate="optimal", average=True),
}


@pytest.mark.parametrize("n_classes", [2, 8])
@pytest.mark.parametrize("model_name", MODELS)
@pytest.mark.parametrize("shape", SHAPES)
def test_epoch(measure_throughput, shape, model_name, n_classes):
    X, y = make_dataset(shape, n_classes)
    model = clone(MODELS[model_name]).set_params(max_iter=1, tol=None)
    if shape == "tall" and model_name == "optimal":
        pytest.skip("learning_rate='optimal' diverges on unscaled features")
    fitted = measure_throughput(lambda: model.fit(X, y), X)
    assert fitted.t_ == len(y) + 1


@pytest.mark.parametrize("shape", ["small", "text"])
def test_partial_fit(measure_throughput, shape):
    X, y = make_dataset(shape)
    X = X[:32]
    y = y[:32]
    model = SGDClassifier("log_loss")
    measure_throughput(lambda: model.partial_fit(X, y), X)


@pytest.mark.parametrize("row_format", ["vector", "dict"])
def test_learn_one(measure_throughput, row_format):
    X, y = make_dataset("small")
    if row_format == "vector":
        rows = list(X)
    else:
        rows = [{f"x{index}": value for index, value in enumerate(row)} for row in X.tolist()]
    labels = y.tolist()
    model = SGDClassifier("log_loss")
    measure_throughput(lambda: list(map(model.learn_one, rows, labels)), X)


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_gradient_descent(measure_throughput, solver):
    X, y = make_dataset("small")
    fitted = measure_throughput(lambda: LinearClassifier(solver=solver).fit(X, y), X)
    assert fitted.converged_
