"""Benchmarks of prediction, model files and post-fit analysis, on synthetic data."""

import numpy as np
import pytest

import fastlin

RNG = np.random.default_rng(0)
N_FEATURES = 30
FEATURE_NAMES = [f"feature {index}" for index in range(N_FEATURES)]
ROW = RNG.normal(size=N_FEATURES)
ROW_BY_FORMAT = {
    "vector": ROW,
    "pair": (np.arange(0, N_FEATURES, 3), ROW[::3]),
    "dict": dict(zip(FEATURE_NAMES, ROW.tolist(), strict=True)),
}


@pytest.mark.parametrize("row_format", ROW_BY_FORMAT)
@pytest.mark.parametrize("method", ["predict_one", "predict_proba_one"])
def test_single_row(benchmark, row_format, method):
    model = fastlin.LinearClassifier.from_weights(ROW_BY_FORMAT["dict"])
    prediction = benchmark(getattr(model, method), ROW_BY_FORMAT[row_format])
    assert np.size(prediction) in (1, 2)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_scores", [1, 10])
def test_batch(measure_throughput, order, dtype, n_scores):
    X = np.asarray(RNG.random((100_000, 50)), dtype, order)
    model = fastlin.LinearClassifier.from_weights(RNG.normal(size=(n_scores, 50)))
    probabilities = measure_throughput(lambda: model.predict_proba(X), X)
    assert len(probabilities) == len(X)


@pytest.mark.parametrize("operation", ["save", "load", "mmap"])
def test_model_file_with_ten_million_coefficients(benchmark, operation, tmp_path):
    model = fastlin.LinearClassifier.from_weights(np.ones(10**7))
    path = tmp_path / "model"
    fastlin.save(model, path)
    if operation == "save":
        benchmark(fastlin.save, model, path)
    else:
        benchmark(fastlin.load, path, mmap=operation == "mmap")
    assert path.stat().st_size > 8 * 10**7


@pytest.mark.parametrize("operation", ["platt", "threshold", "summary", "support"])
def test_post_fit_analysis(measure_throughput, operation):
    X = RNG.normal(size=(50_000, N_FEATURES))
    y = X @ ROW + 4 * RNG.logistic(size=len(X)) > 0
    logistic = fastlin.LogisticRegression().fit(X, y)
    svm = fastlin.LinearSVC().fit(X, y)
    operations = {
        "platt": lambda: fastlin.LinearSVC(probability=True).fit(X, y),
        "threshold": lambda: svm.tune_threshold(X, y),
        "summary": lambda: logistic.summary(X, y),
        "support": lambda: svm.support_vectors(X, y),
    }
    assert measure_throughput(operations[operation], X) is not None
