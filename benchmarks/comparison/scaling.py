"""Measure out-of-core fits from files, and distributed fits on two Dask workers.

Arguments select the benchmarks to run (default: all): files, dask-ml, long, rounds.
`files` writes one 5 GiB file at a time to the temporary directory, and needs as much space again for fastlin's cache.
"""

import itertools
import logging
import multiprocessing
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import psutil
import scipy.sparse as sp
from distributed import Client, LocalCluster, wait
from problems import TARGET_SUBOPTIMALITY, Problem
from sklearn import datasets, linear_model, metrics
from timing import time_call
from workloads import load_workload

import fastlin

FILE_BYTES = 5 * 2**30
C = 1
ROWS_PER_GENERATED_CHUNK = 200_000
N_SPARSE_FEATURES = 200_000
TOKENS_PER_ROW = 50
N_DENSE_FEATURES = 30
# Batch sizes of scikit-learn's partial_fit loop.
CSV_BATCH_ROWS = 50_000
SVMLIGHT_BATCH_BYTES = 2**23

N_WORKERS = 2
N_PARTITIONS = 4
# The values of max_iter to try for each dask-ml solver, in order.
DASK_ML_ITERATION_LIMITS = {"newton": (6, 12), "lbfgs": (25, 100, 400), "admm": (5,)}


class OutOfCoreResult(NamedTuple):
    first_fit_seconds: float  # includes parsing the file and writing the cache
    cached_fit_seconds: float
    model: Any
    peak_mebibytes: float


def time_new_fit(make_model: Callable[[], Any], *fit_arguments: Any) -> tuple[float, Any]:
    """Construct and fit a model, and return (elapsed seconds, fitted model)."""
    return time_call(lambda: make_model().fit(*fit_arguments))


def read_peak_rss_mebibytes() -> float:
    status = Path("/proc/self/status").read_text()
    peak_kibibytes = int(status.split("VmHWM:")[1].split()[0])
    return peak_kibibytes / 1024


def fit_out_of_core(path: str, solver: str) -> OutOfCoreResult:
    """Fit three times from `path`. Call this in a new process, so that the peak RSS is that of the fits."""
    make_model = partial(fastlin.LogisticRegression, C=C, solver=solver)
    with fastlin.io.scan(path) as dataset:
        first_fit_seconds, _ = time_new_fit(make_model, dataset)
        cached_fits = [time_new_fit(make_model, dataset) for _ in range(2)]
    cached_fit_seconds, model = min(cached_fits, key=lambda timed_fit: timed_fit[0])
    return OutOfCoreResult(first_fit_seconds, cached_fit_seconds, model, read_peak_rss_mebibytes())


def iter_csv_batches(path: str) -> Iterator[tuple[Any, Any]]:
    for table in pd.read_csv(path, chunksize=CSV_BATCH_ROWS):
        yield table.to_numpy()[:, :-1], table.label


def iter_svmlight_batches(path: str, n_features: int) -> Iterator[tuple[Any, Any]]:
    for offset in range(0, FILE_BYTES, SVMLIGHT_BATCH_BYTES):
        X, y = datasets.load_svmlight_file(
            path, n_features=n_features, zero_based=False, offset=offset, length=SVMLIGHT_BATCH_BYTES
        )
        # The reader returns 64-bit indices, and SGDClassifier requires 32-bit ones.
        X.indices = X.indices.astype(np.int32)
        X.indptr = X.indptr.astype(np.int32)
        yield X, y


def fit_sklearn_incrementally(path: str, n_features: int, alpha: float, time_budget_seconds: float) -> Any:
    """Run scikit-learn's `partial_fit` on as many batches of `path` as it can read and learn within the budget."""
    # The learning rates are set here because the default schedule takes far too large steps on these data.
    if path.endswith(".csv"):
        batches = iter_csv_batches(path)
        eta0 = 0.01
    else:
        batches = iter_svmlight_batches(path, n_features)
        eta0 = 0.2
    model = linear_model.SGDClassifier("log_loss", alpha=alpha, learning_rate="constant", eta0=eta0, average=True)
    deadline = time.perf_counter() + time_budget_seconds
    for X, y in batches:
        model.partial_fit(X, y, classes=[0, 1])
        if time.perf_counter() > deadline:
            break
    return model


def generate_chunk(data_format: str, seed: int) -> tuple[Any, np.ndarray]:
    """Sample (X, y) from a logistic model that is the same for every `seed`.

    X has Zipf-distributed tokens if `data_format` is "sparse", and correlated Gaussian features if it is "dense".
    """
    n_samples = ROWS_PER_GENERATED_CHUNK
    model_rng = np.random.default_rng(0)
    rng = np.random.default_rng([1, seed])
    if data_format == "sparse":
        tokens = (N_SPARSE_FEATURES ** rng.random((n_samples, TOKENS_PER_ROW))).astype(np.int32) - 1
        indices = np.sort(tokens).ravel()
        values = rng.integers(1, 3000, TOKENS_PER_ROW * n_samples) / 1e4
        indptr = np.arange(n_samples + 1) * TOKENS_PER_ROW
        X = sp.csr_matrix((values, indices, indptr), shape=(n_samples, N_SPARSE_FEATURES))
        X.sum_duplicates()
        X.data = X.data.round(4)
        coef_std = 1.5
    else:
        mixing = np.eye(N_DENSE_FEATURES) + model_rng.normal(0, 0.2, (N_DENSE_FEATURES, N_DENSE_FEATURES))
        X = (rng.standard_normal((n_samples, N_DENSE_FEATURES)) @ mixing).round(4)
        coef_std = 0.3
    scores = X @ model_rng.normal(0, coef_std, X.shape[1])
    y = (scores + rng.logistic(size=n_samples) > 0).astype(int)
    return X, y


def write_training_file(data_format: str, path: str) -> list[tuple[Any, np.ndarray]]:
    """Write generated chunks to `path` until it has `FILE_BYTES` bytes, and return them. Seed 0 is the test set's."""
    chunks: list[tuple[Any, np.ndarray]] = []
    with open(path, "wb") as file:
        while file.tell() < FILE_BYTES:
            X, y = generate_chunk(data_format, seed=len(chunks) + 1)
            chunks.append((X, y))
            if sp.issparse(X):
                fastlin.io.write_svmlight(X, y, file)
            else:
                pl.DataFrame(X).with_columns(label=y).write_csv(file, include_header=file.tell() == 0)
    return chunks


def compare_out_of_core_fit(data_format: str, path: str, solver: str) -> None:
    """Compare an out-of-core fit with scikit-learn's `partial_fit` loop and with fastlin's in-memory fit."""
    chunks = write_training_file(data_format, path)
    X_test, y_test = generate_chunk(data_format, seed=0)
    n_samples = len(chunks) * ROWS_PER_GENERATED_CHUNK
    os.sync()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result = pool.apply(fit_out_of_core, (path, solver))
    baseline = fit_sklearn_incrementally(path, X_test.shape[1], 1 / (C * n_samples), result.first_fit_seconds)
    os.remove(path)
    loss = metrics.log_loss(y_test, result.model.predict_proba(X_test))
    baseline_loss = metrics.log_loss(y_test, baseline.predict_proba(X_test))

    stack_rows = sp.vstack if sp.issparse(X_test) else np.vstack
    X = stack_rows([X_chunk for X_chunk, _ in chunks])
    y = np.concatenate([y_chunk for _, y_chunk in chunks])
    chunks.clear()  # frees their memory before the in-memory fits
    in_memory_model = fastlin.LogisticRegression(C=C, solver=solver)
    in_memory_seconds = min(time_call(in_memory_model.fit, X, y)[0] for _ in range(2))
    objective_difference = result.model.objective_ / in_memory_model.objective_ - 1
    print(
        f"{data_format} {X.shape}, {solver}: first fit {result.first_fit_seconds:.1f} s,"
        f" peak {result.peak_mebibytes:.0f} MiB; from the cache {result.cached_fit_seconds:.2f} s in"
        f" {result.model.n_rounds_} rounds, {result.cached_fit_seconds / in_memory_seconds:.2f}x the in-memory"
        f" {in_memory_seconds:.2f} s, objective {objective_difference:+.0e};"
        f" test log-loss {loss:.5f}, baseline {baseline_loss:.5f}",
        flush=True,
    )


def benchmark_files() -> None:
    compare_out_of_core_fit("sparse", "rows.svm", "lbfgs")
    compare_out_of_core_fit("dense", "rows.csv", "newton")


def scatter_dataset(client: Client, X: Any, y: Any) -> tuple[Any, Any]:
    """Return X and y as persisted Dask arrays, with their partitions assigned to the workers in round-robin order."""
    row_offsets = np.linspace(0, len(y), N_PARTITIONS + 1).astype(int)
    workers = sorted(client.nthreads())

    def scatter_array(array: Any) -> Any:
        dask_partitions = []
        for index, (start, stop) in enumerate(itertools.pairwise(row_offsets)):
            partition = array[start:stop]
            [future] = client.scatter([partition], [workers[index % N_WORKERS]], hash=False)
            dask_partitions.append(da.from_delayed(future, partition.shape, meta=partition[:0]))
        return da.concatenate(dask_partitions).persist()

    X_dask = scatter_array(X)
    y_dask = scatter_array(y)
    wait([X_dask, y_dask])
    return X_dask, y_dask


def compare_with_dask_ml(client: Client, workload: str) -> None:
    """Time each dask-ml solver at increasing `max_iter`, until it reaches the target or the limits are exhausted."""
    from dask_ml.linear_model import LogisticRegression as DaskMLLogisticRegression

    X, y = load_workload(workload)
    X_dask, y_dask = scatter_dataset(client, X, y)
    problem = Problem(workload, "logistic", fit_intercept=True)
    optimum = fastlin.LogisticRegression(tol=1e-10).fit(X, y).objective_

    def compute_suboptimality(model: Any) -> float:
        return problem.compute_objective(X, y, model.coef_, model.intercept_) / optimum - 1

    timed_fits = [time_new_fit(fastlin.LogisticRegression, X_dask, y_dask) for _ in range(5)]
    fastlin_seconds = float(np.median([seconds for seconds, _ in timed_fits]))
    _, model = timed_fits[0]
    print(
        f"{workload}: fastlin {fastlin_seconds:.2f} s, {model.n_rounds_} rounds,"
        f" suboptimality {compute_suboptimality(model):.0e}",
        flush=True,
    )
    for solver, iteration_limits in DASK_ML_ITERATION_LIMITS.items():
        for max_iter in iteration_limits:
            baseline = DaskMLLogisticRegression(solver=solver, max_iter=max_iter, tol=1e-8)
            try:
                seconds, _ = time_call(baseline.fit, X_dask, y_dask)
            except Exception as error:
                print(f"  {solver}: {error!r:.100}")
                break
            suboptimality = compute_suboptimality(baseline)
            print(
                f"  {solver}, max_iter={max_iter}: {seconds:.2f} s, {seconds / fastlin_seconds:.1f}x,"
                f" suboptimality {suboptimality:.0e}",
                flush=True,
            )
            if suboptimality < TARGET_SUBOPTIMALITY:
                break


def benchmark_dask_ml(client: Client) -> None:
    for workload in "flights_table", "shirts":
        compare_with_dask_ml(client, workload)


def read_loopback_bytes_sent() -> int:
    """Return the bytes that all processes have sent on the loopback interface, including Dask's control messages."""
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def compare_with_in_memory_fit(client: Client, label: str, X: Any, y: Any, make_model: Callable[[], Any]) -> None:
    in_memory_seconds, in_memory_model = time_new_fit(make_model, X, y)
    X_dask, y_dask = scatter_dataset(client, X, y)
    initial_bytes_sent = read_loopback_bytes_sent()
    seconds, model = time_new_fit(make_model, X_dask, y_dask)
    megabytes_sent = (read_loopback_bytes_sent() - initial_bytes_sent) / 1e6
    message = (
        f"{label} {X.shape} {model}: {seconds:.2f} s, {seconds / in_memory_seconds:.2f}x the in-memory"
        f" {in_memory_seconds:.2f} s; {getattr(model, 'solver_', '')} {model.n_rounds_} rounds,"
        f" {megabytes_sent:.2f} MB sent"
    )
    if hasattr(in_memory_model, "objective_"):
        message += f", objective {model.objective_ / in_memory_model.objective_ - 1:+.0e}"
    print(message, flush=True)


def benchmark_rounds(client: Client) -> None:
    """Count the communication rounds and bytes of each type of model."""
    for workload, make_model in (
        ("flights_table", fastlin.LogisticRegression),
        ("flights_table", lambda: fastlin.LogisticRegression(l1_ratio=1)),
        ("flights_table", fastlin.LinearSVC),
        ("flights_table", lambda: fastlin.LinearSVC(loss="hinge")),
        ("flights_table", fastlin.LinearDiscriminantAnalysis),
        ("imdb", lambda: fastlin.LogisticRegression(C=10)),
        ("imdb", lambda: fastlin.LogisticRegression(C=10, l1_ratio=1)),
        ("imdb", fastlin.MultinomialNB),
    ):
        X, y = load_workload(workload)
        compare_with_in_memory_fit(client, workload, X, y, make_model)


def benchmark_long_fits(client: Client) -> None:
    """Repeat the rows of a workload, so that the in-memory fit takes ten seconds or more."""
    for workload, n_copies, make_model in (
        ("flights", 60, lambda: fastlin.LogisticRegression(C=0.05)),
        ("fashion", 6, fastlin.LogisticRegression),
    ):
        X, y = load_workload(workload)
        X = sp.vstack([X] * n_copies, format="csr") if sp.issparse(X) else np.tile(X, (n_copies, 1))
        y = np.tile(y, n_copies)
        compare_with_in_memory_fit(client, f"{workload} x{n_copies}", X, y, make_model)


DASK_BENCHMARKS = {"dask-ml": benchmark_dask_ml, "long": benchmark_long_fits, "rounds": benchmark_rounds}


def main() -> None:
    warnings.simplefilter("ignore")
    selected_names = sys.argv[1:] or ["files", *DASK_BENCHMARKS]
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        if "files" in selected_names:
            benchmark_files()
        cluster = LocalCluster(
            n_workers=N_WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
        )
        with cluster, Client(cluster) as client:
            for name, run_benchmark in DASK_BENCHMARKS.items():
                if name in selected_names:
                    run_benchmark(client)


if __name__ == "__main__":
    main()
