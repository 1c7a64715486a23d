"""Compare the online models with scikit-learn, River and Vowpal Wabbit."""

import tempfile
import tracemalloc
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import vowpalwabbit
from river import linear_model as river_linear_model
from sklearn import linear_model
from timing import print_comparison, time_interleaved
from workloads import load_train_test_split

import fastlin

FIVE_EPOCH_OPTIONS = {"max_iter": 5, "tol": None, "random_state": 0}
LOGISTIC_OPTIONS = {"loss": "log_loss", "alpha": 1e-5}
BATCH_SIZE = 32
N_BATCHES = 14  # the number of full batches in the smallest training set, "cancer"
N_HASH_BITS = 18


def time_fits(model: Any, baseline: Any, X: Any, y: np.ndarray) -> np.ndarray:
    return time_interleaved(lambda: model.fit(X, y), lambda: baseline.fit(X, y))


def compare_epochs(workload: str) -> None:
    X, X_test, y, y_test = load_train_test_split(workload)
    for class_name, options in ("Perceptron", {}), ("SGDClassifier", LOGISTIC_OPTIONS):
        model = getattr(fastlin, class_name)(**FIVE_EPOCH_OPTIONS, **options)
        baseline = getattr(linear_model, class_name)(**FIVE_EPOCH_OPTIONS, **options, n_jobs=2)
        seconds = time_fits(model, baseline, X, y)
        note = f"accuracy {model.score(X_test, y_test):.4f}, {baseline.score(X_test, y_test):.4f}"
        print_comparison(f"{class_name} {workload}", seconds, note)
    winnow = fastlin.Winnow(**FIVE_EPOCH_OPTIONS)
    seconds = time_fits(winnow, fastlin.Perceptron(**FIVE_EPOCH_OPTIONS), X, y)
    note = f"accuracy {winnow.score(X_test, y_test):.4f}"
    print_comparison(f"Winnow {workload}, vs fastlin's Perceptron", seconds, note)


def compare_learn_one(row_format: str) -> None:
    """Time `learn_one` on rows of type "dict" or "vector". River always receives dicts."""
    X, _, y, _ = load_train_test_split("cancer")
    feature_names = [f"x{index}" for index in range(X.shape[1])]
    labels = (y > 0).tolist()
    dict_rows = [dict(zip(feature_names, row, strict=True)) for row in X.tolist()]
    rows = dict_rows if row_format == "dict" else list(X)
    model = fastlin.SGDClassifier("log_loss")
    baseline = river_linear_model.LogisticRegression()
    seconds = time_interleaved(
        lambda: list(map(model.learn_one, rows, labels)), lambda: list(map(baseline.learn_one, dict_rows, labels))
    )
    print_comparison(f"learn_one {row_format}, vs River", seconds / len(X))


def compare_partial_fit(workload: str) -> None:
    X, _, y, _ = load_train_test_split(workload)
    classes = np.unique(y)
    batch_starts = range(0, N_BATCHES * BATCH_SIZE, BATCH_SIZE)
    batches = [(X[start : start + BATCH_SIZE], y[start : start + BATCH_SIZE]) for start in batch_starts]

    def fit_batches(estimator: Any) -> None:
        for X_batch, y_batch in batches:
            estimator.partial_fit(X_batch, y_batch, classes=classes)

    model = fastlin.SGDClassifier("log_loss")
    baseline = linear_model.SGDClassifier("log_loss")
    seconds = time_interleaved(lambda: fit_batches(model), lambda: fit_batches(baseline))
    print_comparison(f"partial_fit of {BATCH_SIZE} rows, {workload}", seconds / N_BATCHES)


def hash_features(X: sp.csr_matrix) -> sp.csr_matrix:
    """Map each column of X to a random one of 2**N_HASH_BITS float32 columns, summing collisions."""
    n_samples, n_features = X.shape
    n_buckets = 2**N_HASH_BITS
    buckets = np.random.default_rng(0).integers(n_buckets, size=n_features, dtype=np.int32)
    X_hashed = sp.csr_matrix((X.data.astype(np.float32), buckets[X.indices], X.indptr), shape=(n_samples, n_buckets))
    X_hashed.sum_duplicates()
    return X_hashed


def write_vowpal_wabbit_text(X: sp.csr_matrix, y: np.ndarray, path: Path) -> None:
    with path.open("w") as file:
        for label, start, stop in zip(y, X.indptr[:-1], X.indptr[1:], strict=True):
            entries = zip(X.indices[start:stop].tolist(), X.data[start:stop].tolist(), strict=True)
            features = [str(index) if value == 1 else f"{index}:{value:.7g}" for index, value in entries]
            print(2 * label - 1, "|", *features, file=file)


def compare_hashed_epoch(workload: str) -> None:
    """Time one epoch on the same hashed rows. Vowpal Wabbit reads its binary cache, and fastlin an .npz file."""
    X, _, y, _ = load_train_test_split(workload)
    X = hash_features(X)
    losses = {}
    with tempfile.TemporaryDirectory() as directory:
        text_path = Path(directory, "rows.vw")
        cache_path = Path(directory, "rows.cache")
        matrix_path = Path(directory, "rows.npz")
        sp.save_npz(matrix_path, X, compressed=False)
        write_vowpal_wabbit_text(X, y, text_path)

        def run_fastlin() -> None:
            model = fastlin.SGDClassifier(**LOGISTIC_OPTIONS).partial_fit(sp.load_npz(matrix_path), y)
            losses["fastlin"] = model.progressive_loss_

        def run_vowpal_wabbit(*input_arguments: str) -> None:
            options = ["--quiet", "-b", str(N_HASH_BITS), "--loss_function", "logistic"]
            workspace = vowpalwabbit.Workspace(arg_list=[*options, "--cache_file", str(cache_path), *input_arguments])
            if not workspace.parser_ran:
                workspace.run_parser()
            losses["baseline"] = workspace.get_sum_loss() / workspace.get_weighted_examples()
            workspace.finish()

        run_vowpal_wabbit("-d", str(text_path))  # builds the cache file
        seconds = time_interleaved(run_fastlin, run_vowpal_wabbit)
    note = f"progressive loss {losses['fastlin']:.4f}, {losses['baseline']:.4f}"
    print_comparison(f"hashed epoch {workload}, vs Vowpal Wabbit", seconds, note)


def report_retained_memory() -> None:
    """Print the memory that a model retains after 4 and after 400 calls of `partial_fit`."""
    X, _, y, _ = load_train_test_split("credit")
    model = fastlin.SGDClassifier("log_loss", average=True)
    tracemalloc.start()
    for n_additional_calls in 4, 396:
        for _ in range(n_additional_calls):
            model.partial_fit(X, y)
        retained_bytes, _ = tracemalloc.get_traced_memory()
        print(f"after {model.t_ - 1:,.0f} rows, {retained_bytes / 1e3:.0f} kB are retained")


def main() -> None:
    warnings.simplefilter("ignore")
    for workload in "imdb", "flights", "wordnet", "shirts", "credit":
        compare_epochs(workload)
    for row_format in "dict", "vector":
        compare_learn_one(row_format)
    for workload in "cancer", "flights", "imdb":
        compare_partial_fit(workload)
    for workload in "flights", "imdb":
        compare_hashed_epoch(workload)
    report_retained_memory()


if __name__ == "__main__":
    main()
