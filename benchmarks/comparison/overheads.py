"""Measure the cost of an intercept, more rows and other input formats, the peak memory of a fit, and import time."""

import argparse
import dataclasses
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from adapters import fit_fastlin
from problems import PROBLEMS, Problem, filter_names
from timing import measure_peak_bytes, time_interleaved_medians
from workloads import count_matrix_bytes, load_workload

N_IMPORT_ROUNDS = 9


def make_fit_call(X: Any, y: np.ndarray, problem: Problem, **overrides: Any) -> Callable[[], object]:
    """Return a function that fits `problem`, with `overrides` applied to its fields, at the default tolerance."""
    return partial(fit_fastlin, X, y, dataclasses.replace(problem, **overrides), None)


def report_fit_overheads(name: str, problem: Problem) -> None:
    X, y = load_workload(problem.workload)
    n_samples = len(y)
    subset = np.sort(np.random.default_rng(0).permutation(n_samples)[: n_samples // 10])
    if sp.issparse(X):
        column_format = "CSC"
        X_by_column = X.tocsc()
    else:
        column_format = "pandas"
        X_by_column = pd.DataFrame(X)
    calls = {
        "no_intercept": make_fit_call(X, y, problem, fit_intercept=False),
        "intercept": make_fit_call(X, y, problem, fit_intercept=True),
        "subset": make_fit_call(X[subset], y[subset], problem),
        "float32": make_fit_call(X.astype(np.float32), y, problem),
        "by_column": make_fit_call(X_by_column, y, problem),
    }
    seconds = dict(zip(calls, time_interleaved_medians(*calls.values()), strict=True))
    reference_seconds = seconds["intercept"] if problem.fit_intercept else seconds["no_intercept"]
    peak_bytes, _ = measure_peak_bytes(make_fit_call(X, y, problem))
    print(
        f"{name:24}intercept {seconds['intercept'] / seconds['no_intercept']:.2f}x,"
        f" ten times the rows {reference_seconds / seconds['subset']:.1f}x,"
        f" float32 {seconds['float32'] / reference_seconds:.2f}x,"
        f" {column_format} {seconds['by_column'] / reference_seconds:.2f}x,"
        f" peak {peak_bytes / 1e6:.1f} MB = {peak_bytes / count_matrix_bytes(X):.2f} of X",
        flush=True,
    )


def measure_import_seconds(module_name: str) -> float:
    """Time the import in a new interpreter, outside the repository so that the installed package is imported."""
    script = f"import time; start = time.perf_counter(); import {module_name}; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", script], cwd=tempfile.gettempdir()))


def report_import_time() -> None:
    fastlin_durations = []
    sklearn_durations = []
    for _ in range(N_IMPORT_ROUNDS):
        fastlin_durations.append(measure_import_seconds("fastlin"))
        sklearn_durations.append(measure_import_seconds("sklearn.linear_model"))
    fastlin_seconds = statistics.median(fastlin_durations)
    sklearn_seconds = statistics.median(sklearn_durations)
    print(
        f"import fastlin {fastlin_seconds:.3f} s, sklearn.linear_model {sklearn_seconds:.3f} s:"
        f" ratio {fastlin_seconds / sklearn_seconds:.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run the problems whose name contains one of these")
    args = parser.parse_args()
    for name in filter_names(PROBLEMS, args.names):
        report_fit_overheads(name, PROBLEMS[name])
    report_import_time()


if __name__ == "__main__":
    main()
