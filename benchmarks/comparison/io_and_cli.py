"""Compare file I/O and text vectorisation with scikit-learn, and the commands with LIBLINEAR and a scikit-learn script.

The commands are timed as complete processes. Debian's liblinear-tools is required.
Arguments select the benchmarks to run (default: all): reading, liblinear, reviews, memory.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import workloads
from problems import TARGET_SUBOPTIMALITY
from sklearn import datasets
from sklearn.feature_extraction import text as sklearn_text
from timing import measure_peak_bytes, print_comparison, time_interleaved

import fastlin

BIN_DIRECTORY = Path(sys.executable).parent
SVMLIGHT_WORKLOADS = ("imdb", "flights")
N_TRAINING_REVIEWS = 20_000
LATIN_TO_CYRILLIC = {code: code - ord("a") + 0x430 for code in range(ord("a"), ord("z") + 1)}
# Maps LIBLINEAR's -s option to the default of its -e option. Solver 0 is logistic, and 1 and 2 are the squared hinge.
LIBLINEAR_DEFAULT_TOLERANCES = {0: 0.01, 1: 0.1, 2: 0.01}
SKLEARN_PIPELINE_SCRIPT = """
import pickle, sys
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
table = pd.read_csv("train.csv")
model = make_pipeline(TfidfVectorizer(ngram_range=(1, int(sys.argv[1]))), LogisticRegression())
with open("baseline.model", "wb") as file:
    pickle.dump(model.fit(table.text, table.label), file)
"""


def run_command(command: str) -> str:
    """Run `command`, taking fastlin and Python from the current environment, and return its standard output."""
    program, *arguments = command.split()
    if program.startswith(("fastlin", "python")):
        program = str(BIN_DIRECTORY / program)
    return subprocess.run([program, *arguments], check=True, capture_output=True, text=True).stdout


def time_commands(fastlin_command: str, baseline_command: str, n_rounds: int) -> np.ndarray:
    return time_interleaved(
        partial(run_command, fastlin_command), partial(run_command, baseline_command), n_rounds=n_rounds
    )


def cache_svmlight_file(workload: str) -> str:
    """Write the workload in svmlight format unless it is already cached, and return the file's path."""
    path = workloads.CACHE_DIRECTORY / f"{workload}.svm"
    if not path.exists():
        X, y = workloads.load_workload(workload)
        datasets.dump_svmlight_file(X, y, str(path), zero_based=False)
    return str(path)


def compare_svmlight_io(workload: str) -> None:
    path = cache_svmlight_file(workload)
    peak_bytes, (X, y) = measure_peak_bytes(fastlin.io.read_svmlight, path)
    peak_ratio = peak_bytes / workloads.count_matrix_bytes(X)
    seconds = time_interleaved(
        lambda: fastlin.io.read_svmlight(path), lambda: datasets.load_svmlight_file(path), n_rounds=3
    )
    print_comparison(f"read {Path(path).name}", seconds, f"peak {peak_ratio:.2f} of the matrix")
    seconds = time_interleaved(
        lambda: fastlin.io.write_svmlight(X, y, "out"), lambda: datasets.dump_svmlight_file(X, y, "out"), n_rounds=1
    )
    print_comparison(f"write {Path(path).name}", seconds)


def compare_vectorizer(label: str, class_name: str, texts: list[str], **options: Any) -> None:
    vectorizer = getattr(fastlin.text, class_name)(**options)
    baseline = getattr(sklearn_text, class_name)(**options)
    seconds = time_interleaved(
        lambda: vectorizer.fit_transform(texts), lambda: baseline.fit_transform(texts), n_rounds=3
    )
    print_comparison(label, seconds)


def benchmark_reading() -> None:
    for workload in SVMLIGHT_WORKLOADS:
        compare_svmlight_io(workload)
    reviews, _ = workloads.load_movie_reviews()
    cyrillic_reviews = [review.translate(LATIN_TO_CYRILLIC) for review in reviews]
    nucleotides = np.random.default_rng(0).choice(list("ACGT"), (10_000, 300))
    dna_sequences = ["".join(row) for row in nucleotides]
    compare_vectorizer("tf-idf, words", "TfidfVectorizer", reviews)
    compare_vectorizer("tf-idf, words and bigrams", "TfidfVectorizer", reviews, ngram_range=(1, 2))
    compare_vectorizer("hashing, words", "HashingVectorizer", reviews)
    compare_vectorizer("tf-idf, words in Cyrillic letters", "TfidfVectorizer", cyrillic_reviews)
    compare_vectorizer(
        "counts, character 3- to 5-grams", "CountVectorizer", reviews[:5000], analyzer="char_wb", ngram_range=(3, 5)
    )
    compare_vectorizer("counts, DNA 6-mers", "CountVectorizer", dna_sequences, analyzer="char", ngram_range=(6, 6))
    compare_vectorizer("counts, custom token_pattern", "CountVectorizer", reviews, token_pattern="[a-z']+")


def compute_liblinear_objective(model_path: str, solver_type: int, X: Any, y: np.ndarray) -> float:
    """Return the objective, at C=1, of a LIBLINEAR model file."""
    model = fastlin.export.from_liblinear(model_path)
    margins = (2 * y - 1) * model.decision_function(X)
    losses = np.logaddexp(0, -margins) if solver_type == 0 else np.maximum(1 - margins, 0) ** 2
    return (model.coef_**2).sum() / 2 + losses.sum()


def benchmark_liblinear() -> None:
    """Compare with LIBLINEAR, whose tolerance is tightened from its default until it reaches fastlin's objective."""
    for workload in SVMLIGHT_WORKLOADS:
        path = cache_svmlight_file(workload)
        X, y = fastlin.io.read_svmlight(path)
        for solver_type, default_tol in LIBLINEAR_DEFAULT_TOLERANCES.items():
            fastlin_command = f"fastlin-train -q -s {solver_type} {path} fastlin.model"
            run_command(fastlin_command)
            target = compute_liblinear_objective("fastlin.model", solver_type, X, y) * (1 + TARGET_SUBOPTIMALITY)
            for tol in default_tol * 10 ** -np.arange(0, 4, 0.5):
                baseline_command = f"liblinear-train -q -s {solver_type} -e {tol:.3g} {path} baseline.model"
                run_command(baseline_command)
                if compute_liblinear_objective("baseline.model", solver_type, X, y) < target:
                    break
            seconds = time_commands(fastlin_command, baseline_command, n_rounds=3)
            print_comparison(f"train -s {solver_type} {workload}", seconds, f"LIBLINEAR at -e {tol:.3g}")
        seconds = time_commands(
            f"fastlin-predict {path} baseline.model out", f"liblinear-predict {path} baseline.model out", n_rounds=5
        )
        print_comparison(f"predict {workload}", seconds)


def benchmark_reviews() -> None:
    """Time training from a CSV file of raw text to a saved model."""
    texts, labels = workloads.load_movie_reviews()
    table = pd.DataFrame({"text": texts, "label": labels})
    test_table = table[N_TRAINING_REVIEWS:]
    table[:N_TRAINING_REVIEWS].to_csv("train.csv", index=False)
    test_table.to_csv("test.csv", index=False)
    Path("pipeline.py").write_text(SKLEARN_PIPELINE_SCRIPT)
    for max_ngram in 1, 2:
        seconds = time_commands(
            f"fastlin train train.csv --ngrams {max_ngram} -o fastlin.model",
            f"python pipeline.py {max_ngram}",
            n_rounds=3,
        )
        accuracy = json.loads(run_command("fastlin eval fastlin.model test.csv --json"))["accuracy"]
        baseline_accuracy = pd.read_pickle("baseline.model").score(test_table.text, test_table.label)
        print_comparison(
            f"train on reviews, n-grams up to {max_ngram}",
            seconds,
            f"accuracy {accuracy:.4f} and {baseline_accuracy:.4f}",
        )


def benchmark_memory() -> None:
    """Measure the peak memory of `fastlin predict` at two input sizes that differ by a factor of ten."""
    flights = workloads.load_flight_records()
    table = flights[["month", "hour", "carrier", "origin", "dest", "distance", "dep_delay"]]
    table.assign(label=flights.arr_delay > workloads.LATE_ARRIVAL_MINUTES).to_csv("flights.csv", index=False)
    run_command("fastlin train flights.csv -o model")
    header, body = Path("flights.csv").read_text().split("\n", 1)
    time_prefix = ["/usr/bin/time", "-f", "%e s, peak %M kB"]
    predict_command = [str(BIN_DIRECTORY / "fastlin"), "predict", "model", "repeated.csv", "-o", "out"]
    for n_copies in 2, 20:
        Path("repeated.csv").write_text(f"{header}\n{body * n_copies}")
        process = subprocess.run([*time_prefix, *predict_command], capture_output=True, text=True)
        print(f"predict {n_copies * len(table):,} rows of CSV:", process.stderr.strip())


BENCHMARKS = {
    "reading": benchmark_reading,
    "liblinear": benchmark_liblinear,
    "reviews": benchmark_reviews,
    "memory": benchmark_memory,
}


def main() -> None:
    selected_names = sys.argv[1:] or list(BENCHMARKS)
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for name, run_benchmark in BENCHMARKS.items():
            if name in selected_names:
                run_benchmark()


if __name__ == "__main__":
    main()
