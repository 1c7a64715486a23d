"""Compare prediction with scikit-learn and ONNX Runtime, and time model loading, calibration and `summary`."""

import tempfile
import warnings
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import scipy.sparse as sp
import statsmodels.api as sm
from sklearn import calibration, linear_model, metrics, svm
from timing import measure_peak_bytes, print_comparison, time_interleaved
from workloads import load_train_test_split, load_workload

import fastlin

# Only prediction is timed, so the model is fitted on every seventh row to save time.
TRAINING_ROW_STEP = 7


def compare_batch_prediction(workload: str) -> None:
    X, y = load_workload(workload)
    model = fastlin.LogisticRegression().fit(X[::TRAINING_ROW_STEP], y[::TRAINING_ROW_STEP])
    baseline = linear_model.LogisticRegression()
    baseline.coef_ = model.coef_
    baseline.intercept_ = model.intercept_
    baseline.classes_ = model.classes_
    inputs = {"float64": X, "float32": X.astype(np.float32)}
    if sp.issparse(X):
        inputs["CSC"] = X.tocsc()
    else:
        inputs["pandas"] = pd.DataFrame(X)
    for input_format, X_input in inputs.items():
        peak_bytes, probabilities = measure_peak_bytes(model.predict_proba, X_input)
        extra_bytes = peak_bytes - probabilities.nbytes
        del probabilities  # returns its memory to the allocator before the timed calls
        seconds = time_interleaved(
            partial(model.predict_proba, X_input), partial(baseline.predict_proba, X_input), n_rounds=3
        )
        note = f"{extra_bytes / 1e6:.1f} MB in addition to the output"
        print_comparison(f"predict_proba {workload} {input_format}", seconds, note)


def compare_single_row_prediction() -> None:
    X, y = load_workload("cancer")
    frame = pd.DataFrame(X).add_prefix("x")
    model = fastlin.LogisticRegression().fit(frame, y)
    onnx_bytes = fastlin.export.to_onnx(model).SerializeToString()
    session = onnxruntime.InferenceSession(onnx_bytes, providers=["CPUExecutionProvider"])
    vectors = list(X.astype(np.float32))
    one_row_matrices = [vector[None] for vector in vectors]

    def compare_method(label: str, predict: Callable[[Any], Any], rows: list[Any]) -> None:
        seconds = time_interleaved(
            lambda: [predict(row) for row in rows],
            lambda: [session.run(["label"], {"X": row}) for row in one_row_matrices],
        )
        microseconds_per_row = 1e6 * np.median(seconds[:, 0]) / len(rows)
        print_comparison(f"{label}, vs ONNX Runtime", seconds, f"{microseconds_per_row:.2f} us per row")

    compare_method("predict_one, vector", model.predict_one, vectors)
    compare_method("predict_one, dict", model.predict_one, frame.to_dict("records"))
    compare_method("predict_proba_one, vector", model.predict_proba_one, vectors)
    compare_method("predict, one row", model.predict, one_row_matrices)


def compare_model_loading() -> None:
    """Compare `load`, which verifies the file's checksum, with computing only that checksum."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model")
        fastlin.save(fastlin.LinearClassifier.from_weights(np.random.default_rng(0).normal(size=10**7)), path)
        content = path.read_bytes()
        for mmap in True, False:
            seconds = time_interleaved(partial(fastlin.load, path, mmap=mmap), partial(zlib.crc32, content))
            print_comparison(f"load 10M weights, mmap={mmap}, vs CRC-32", seconds)


def compare_calibration(workload: str) -> None:
    X, X_test, y, y_test = load_train_test_split(workload)
    model = fastlin.LinearSVC(probability=True)
    baseline = calibration.CalibratedClassifierCV(svm.LinearSVC(), ensemble=False)
    seconds = time_interleaved(lambda: model.fit(X, y), lambda: baseline.fit(X, y), n_rounds=2)
    loss = metrics.log_loss(y_test, model.predict_proba(X_test))
    baseline_loss = metrics.log_loss(y_test, baseline.predict_proba(X_test))
    print_comparison(f"probability=True {workload}", seconds, f"log-loss {loss:.4f} and {baseline_loss:.4f}")


def compare_summary() -> None:
    X, y = load_workload("credit")
    seconds = time_interleaved(
        lambda: fastlin.LogisticRegression(C=np.inf).fit(X, y).summary(X, y),
        lambda: sm.Logit(y, sm.add_constant(X)).fit(disp=0, method="newton").bse,
        n_rounds=2,
    )
    print_comparison("fit and summary credit, vs statsmodels", seconds)


def main() -> None:
    warnings.simplefilter("ignore")
    for workload in "imdb", "flights", "wordnet", "flights_table", "fashion":
        compare_batch_prediction(workload)
    compare_single_row_prediction()
    compare_model_loading()
    for workload in "imdb", "flights_table":
        compare_calibration(workload)
    compare_summary()


if __name__ == "__main__":
    main()
