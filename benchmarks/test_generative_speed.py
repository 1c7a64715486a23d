"""Benchmarks of the generative models, with and without missing values, and of the kernel SVM."""

import numpy as np
import pytest
from synthetic_data import SHAPES, make_dataset

import fastlin


@pytest.mark.parametrize("n_classes", [2, 8])
@pytest.mark.parametrize("class_name", ["MultinomialNB", "BernoulliNB"])
@pytest.mark.parametrize("shape", ["tall", "text", "clicks"])
def test_naive_bayes(measure_throughput, shape, class_name, n_classes):
    X, y = make_dataset(shape, n_classes)
    fitted = measure_throughput(lambda: getattr(fastlin, class_name)().fit(X, y), X)
    assert fitted.class_count_.sum() == len(y)


@pytest.mark.parametrize("class_name", ["LinearDiscriminantAnalysis", "FisherDiscriminant"])
@pytest.mark.parametrize("shape", SHAPES)
def test_discriminant(measure_throughput, shape, class_name):
    X, y = make_dataset(shape)
    fitted = measure_throughput(lambda: getattr(fastlin, class_name)(shrinkage=0.5).fit(X, y), X)
    assert fitted.explained_variance_ratio_ == 1


@pytest.mark.parametrize("method", ["fit", "predict"])
@pytest.mark.parametrize("class_name", ["MultinomialNB", "LinearDiscriminantAnalysis"])
def test_missing_values(measure_throughput, class_name, method):
    X, y = make_dataset("tall")
    n_samples = 5000
    is_missing = np.random.default_rng(0).random((n_samples, X.shape[1])) < 0.1
    X = np.where(is_missing, np.nan, X[:n_samples])
    y = y[:n_samples]
    model = getattr(fastlin, class_name)().fit(X, y)
    if method == "fit":
        measure_throughput(lambda: model.fit(X, y), X)
    else:
        measure_throughput(lambda: model.predict(X), X)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian"])
@pytest.mark.parametrize("n_components", [None, 300], ids=["dual", "nystrom"])
@pytest.mark.parametrize("shape", ["wide", "text"])
def test_kernel_svm(measure_throughput, shape, n_components, kernel):
    X, y = make_dataset(shape)
    X = X[:1000]
    y = y[:1000]
    model = fastlin.KernelClassifier(fastlin.LinearSVC(), kernel, n_components=n_components)
    fitted = measure_throughput(lambda: model.fit(X, y), X)
    assert fitted.exact_ == (n_components is None)
