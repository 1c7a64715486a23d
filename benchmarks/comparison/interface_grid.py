"""Compare every model's fit, predict and partial_fit with scikit-learn's, through every input interface.

A case is labelled by its row count, shape, interface, model and method. Each argument is a comma-separated list of
labels, and a case runs if it has a label from every list: `interface_grid.py 10000 fit,partial_fit csc`.
Both libraries use their defaults, except that the online models run five epochs. On the largest size, the baseline is
stopped after `TIMEOUT_FACTOR` times fastlin's time. The summary lists the slow cases, lowest speedup first.
"""

import functools
import itertools
import multiprocessing
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse as sp
from sklearn import discriminant_analysis, kernel_approximation, linear_model, naive_bayes, pipeline, svm
from timing import THREAD_POOL_IDLE_SECONDS, time_and_discard

import fastlin

LARGEST_N_SAMPLES = 1_000_000
SAMPLE_COUNTS = (100, 10_000, LARGEST_N_SAMPLES)
SHAPES = ("narrow", "wide")
# A model whose `predict` is timed is first fitted on at most this many rows.
N_PREFIT_SAMPLES = 3000
N_NYSTROM_COMPONENTS = 100  # the default of scikit-learn's Nystroem
POSITIVE_QUANTILE = 0.7
BYTES_PER_NONZERO = 12  # a float64 value and an int32 index

# A call is repeated for MIN_TIMING_SECONDS, and up to MIN_REPEATS times while the total is under MAX_TIMING_SECONDS.
MIN_TIMING_SECONDS = 0.03
MAX_TIMING_SECONDS = 0.3
MIN_REPEATS = 3
# With fewer repeats than this, the minimum is reported instead of the median.
MIN_REPEATS_FOR_MEDIAN = 6
# A baseline call that takes longer than this may have started a thread pool.
THREADED_CALL_SECONDS = 1e-3
TIMEOUT_FACTOR = 3
TIMEOUT_MARGIN_SECONDS = 0.05

# A case is reported as slow if it is below both of these.
TARGET_SPEEDUP = 2
TARGET_BANDWIDTH_FRACTION = 0.8
# A case whose first speedup does not exceed this is measured a second time.
REMEASURE_SPEEDUP = 2.2

FIVE_EPOCH_OPTIONS = {"max_iter": 5, "tol": None}
# Maps the value of `fastlin train --model` to (fastlin class, scikit-learn class, constructor arguments).
MODELS: dict[str, tuple[Any, Any, dict[str, Any]]] = {
    "logistic": (fastlin.LogisticRegression, linear_model.LogisticRegression, {}),
    "svm": (fastlin.LinearSVC, svm.LinearSVC, {}),
    "perceptron": (fastlin.Perceptron, linear_model.Perceptron, FIVE_EPOCH_OPTIONS),
    "winnow": (fastlin.Winnow, linear_model.Perceptron, FIVE_EPOCH_OPTIONS),
    "sgd": (fastlin.SGDClassifier, linear_model.SGDClassifier, FIVE_EPOCH_OPTIONS),
    "multinomial-nb": (fastlin.MultinomialNB, naive_bayes.MultinomialNB, {}),
    "bernoulli-nb": (fastlin.BernoulliNB, naive_bayes.BernoulliNB, {}),
    "complement-nb": (fastlin.ComplementNB, naive_bayes.ComplementNB, {}),
    "lda": (fastlin.LinearDiscriminantAnalysis, discriminant_analysis.LinearDiscriminantAnalysis, {}),
    "fisher": (fastlin.FisherDiscriminant, discriminant_analysis.LinearDiscriminantAnalysis, {}),
    "kernel": (fastlin.KernelClassifier, svm.SVC, {}),
}
INPUT_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "c": np.asarray,
    "fortran": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "pandas": lambda X: pd.DataFrame(X, copy=True).add_prefix("x"),
    "polars": lambda X: pl.DataFrame({f"x{index}": column.copy() for index, column in enumerate(X.T)}),
    "csr": sp.csr_matrix,
    "csc": sp.csc_matrix,
}
BASELINE_SCRIPT = """
import pickle, sys, pandas
method = sys.argv[1]
table = pandas.read_csv("rows.csv")
labels = table.pop("label")
if method == "fit":
    model = pickle.load(open("unfitted.pickle", "rb"))
    pickle.dump(model.fit(table, labels), open("fitted.pickle", "wb"))
else:
    model = pickle.load(open("fitted.pickle", "rb"))
    pandas.Series(model.predict(table)).to_csv("out.csv", index=False)
"""


class Case(NamedTuple):
    n_samples: int
    shape: str
    interface: str  # a key of INPUT_CONVERTERS, or "command"
    model_name: str
    method: str

    @property
    def labels(self) -> list[str]:
        return [str(field) for field in self]

    @property
    def uses_nystrom(self) -> bool:
        """Whether the kernel is approximated, because the data set is too large for an exact SVC."""
        return self.model_name == "kernel" and self.n_samples == LARGEST_N_SAMPLES


class CallPair(NamedTuple):
    run_fastlin: Callable[[], object]
    run_baseline: Callable[[], object]


class CaseResult(NamedTuple):
    speedup: float
    bandwidth_fraction: float
    description: str


def make_sparse_counts(n_samples: int, shape: str, rng: np.random.Generator) -> sp.csr_matrix:
    n_features = 200 if shape == "narrow" else 50_000
    tokens_per_row = 8 if shape == "narrow" else 40
    tokens = (n_features * rng.random((n_samples, tokens_per_row)) ** 3).astype(np.int32)
    indices = np.sort(tokens).ravel()
    values = rng.geometric(0.7, n_samples * tokens_per_row) / 2
    indptr = np.arange(n_samples + 1) * tokens_per_row
    X = sp.csr_matrix((values, indices, indptr), shape=(n_samples, n_features))
    X.sum_duplicates()
    return X


def make_dense_features(n_samples: int, shape: str, rng: np.random.Generator) -> np.ndarray:
    """Return correlated Gaussian features with their negative values set to zero."""
    if shape == "narrow":
        n_features = 16
    elif n_samples < LARGEST_N_SAMPLES:
        n_features = 500
    else:
        n_features = 100
    X = rng.standard_normal((n_samples, n_features))
    factors = rng.standard_normal((n_samples, 3))
    X += factors @ rng.normal(0, 0.5, (3, n_features))
    return np.maximum(X, 0)


@functools.lru_cache(1)
def make_dataset(n_samples: int, shape: str, is_sparse: bool) -> tuple[Any, np.ndarray]:
    """Return (X, y) with noisy binary labels, 30% of which are positive."""
    rng = np.random.default_rng(n_samples)
    make_matrix = make_sparse_counts if is_sparse else make_dense_features
    X = make_matrix(n_samples, shape, rng)
    scores = X @ rng.normal(size=X.shape[1])
    scores = 3 * scores / scores.std() + rng.logistic(size=n_samples)
    y = (scores > np.quantile(scores, POSITIVE_QUANTILE)).astype(int)
    return X, y


def measure_seconds(function: Callable[[], object]) -> float:
    durations: list[float] = []
    while sum(durations) < MIN_TIMING_SECONDS or (len(durations) < MIN_REPEATS and sum(durations) < MAX_TIMING_SECONDS):
        durations.append(time_and_discard(function))
    if len(durations) >= MIN_REPEATS_FOR_MEDIAN:
        return float(np.median(durations))
    return min(durations)


def measure_seconds_with_timeout(function: Callable[[], object], timeout: float) -> float:
    """Return the minimum time of the calls that a forked process completes within `timeout`, or else `timeout`."""
    context = multiprocessing.get_context("fork")
    min_seconds = context.Value("d", timeout, lock=False)

    def repeat_call() -> None:
        for _ in range(MIN_REPEATS):
            min_seconds.value = min(min_seconds.value, time_and_discard(function))

    process = context.Process(target=repeat_call)
    process.start()
    process.join(timeout)
    process.kill()
    process.join()
    return float(min_seconds.value)


def measure_memory_bandwidth() -> float:
    """Return the bytes per second that two threads read together."""
    arrays = np.ones((2, 2**25))
    with ThreadPoolExecutor(2) as pool:
        seconds = min(measure_seconds(lambda: list(pool.map(np.max, arrays))) for _ in range(5))
    return arrays.nbytes / seconds


def make_models(case: Case) -> tuple[Any, Any]:
    """Return the unfitted fastlin model and scikit-learn baseline."""
    fastlin_class, baseline_class, options = MODELS[case.model_name]
    if case.uses_nystrom:
        baseline = pipeline.make_pipeline(kernel_approximation.Nystroem(), svm.LinearSVC())
        return fastlin_class(n_components=N_NYSTROM_COMPONENTS), baseline
    return fastlin_class(**options), baseline_class(**options)


def prepare_python_calls(case: Case, X: Any, y: np.ndarray, X_prefit: Any) -> CallPair | None:
    """Return the calls to time, or None if either library does not support the case."""
    models = make_models(case)
    if not all(hasattr(model, case.method) for model in models):
        return None
    if sp.issparse(X) and case.model_name in ("lda", "fisher"):
        return None  # scikit-learn's LDA requires dense X

    def prepare_call(model: Any) -> Callable[[], object]:
        if case.method == "fit":
            return functools.partial(model.fit, X, y)
        if case.method == "partial_fit":
            return functools.partial(model.partial_fit, X, y, [0, 1])
        model.fit(X_prefit, y[:N_PREFIT_SAMPLES])
        return functools.partial(model.predict, X)

    return CallPair(*map(prepare_call, models))


def prepare_command_calls(case: Case, X: np.ndarray, y: np.ndarray, directory: Path) -> CallPair:
    """Return calls that run `fastlin` and a pandas and scikit-learn script on rows.csv in `directory`."""
    model, baseline = make_models(case)
    if case.method == "fit":
        pd.to_pickle(baseline, directory / "unfitted.pickle")
        _, _, options = MODELS[case.model_name]
        fastlin_arguments = ["train", "rows.csv", "-o", "model", "--model", case.model_name, "-q"]
        fastlin_arguments += [f"--set={name}={value}" for name, value in options.items()]
        if case.uses_nystrom:
            fastlin_arguments.append(f"--set=n_components={N_NYSTROM_COMPONENTS}")
    else:
        X_prefit = INPUT_CONVERTERS["pandas"](X[:N_PREFIT_SAMPLES])
        y_prefit = y[:N_PREFIT_SAMPLES]
        fastlin.save(model.fit(X_prefit, y_prefit), directory / "model")
        pd.to_pickle(baseline.fit(X_prefit, y_prefit), directory / "fitted.pickle")
        fastlin_arguments = ["predict", "model", "rows.csv", "-o", "out.csv"]

    def run_python(*arguments: str) -> None:
        subprocess.run([sys.executable, *arguments], cwd=directory, check=True, capture_output=True)

    return CallPair(
        functools.partial(run_python, "-m", "fastlin", *fastlin_arguments),
        functools.partial(run_python, "-c", BASELINE_SCRIPT, case.method),
    )


def select_cases(n_samples: int, shape: str, interface: str, filters: list[set[str]]) -> list[Case]:
    methods = ("fit", "predict") if interface == "command" else ("fit", "predict", "partial_fit")
    cases = [Case(n_samples, shape, interface, model_name, method) for model_name in MODELS for method in methods]
    return [case for case in cases if all(labels.intersection(case.labels) for labels in filters)]


def iter_prepared_cases(filters: list[set[str]], directory: Path) -> Iterator[tuple[Case, CallPair, int]]:
    """Yield each selected case, its calls, and the bytes that one pass over its input reads (0 for commands)."""
    for n_samples, shape, interface in itertools.product(SAMPLE_COUNTS, SHAPES, [*INPUT_CONVERTERS, "command"]):
        cases = select_cases(n_samples, shape, interface, filters)
        if not cases:
            continue
        is_sparse = interface in ("csr", "csc")
        X, y = make_dataset(n_samples, shape, is_sparse)
        if interface == "command":
            table = INPUT_CONVERTERS["polars"](X).with_columns(label=y)
            table.write_csv(directory / "rows.csv", float_precision=4)
            del table  # frees its memory before the commands run
            for case in cases:
                yield case, prepare_command_calls(case, X, y, directory), 0
            continue

        convert = INPUT_CONVERTERS[interface]
        X_converted = convert(X)
        X_prefit = convert(X[:N_PREFIT_SAMPLES])
        if is_sparse:
            input_bytes = BYTES_PER_NONZERO * X_converted.nnz
        else:
            itemsize = 4 if interface == "float32" else 8
            input_bytes = itemsize * X.size
        for case in cases:
            calls = prepare_python_calls(case, X_converted, y, X_prefit)
            if calls is not None:
                yield case, calls, input_bytes


def measure_case(case: Case, calls: CallPair) -> tuple[float, float, bool]:
    """Return (fastlin's seconds, the baseline's seconds, whether the baseline timed out)."""
    has_timeout = case.n_samples == LARGEST_N_SAMPLES and case.interface != "command"
    fastlin_seconds = np.inf
    baseline_seconds = np.inf
    timeout = np.inf
    for _ in range(2):
        fastlin_seconds = min(fastlin_seconds, measure_seconds(calls.run_fastlin))
        if has_timeout:
            timeout = TIMEOUT_FACTOR * fastlin_seconds + TIMEOUT_MARGIN_SECONDS
            baseline_seconds = min(baseline_seconds, measure_seconds_with_timeout(calls.run_baseline, timeout))
        else:
            baseline_seconds = min(baseline_seconds, measure_seconds(calls.run_baseline))
            if baseline_seconds > THREADED_CALL_SECONDS:
                time.sleep(THREAD_POOL_IDLE_SECONDS)
        if baseline_seconds > REMEASURE_SPEEDUP * fastlin_seconds:
            break
    return fastlin_seconds, baseline_seconds, baseline_seconds == timeout


def print_summary(results: list[CaseResult], bandwidth: float) -> None:
    slow_results = [
        result
        for result in sorted(results)
        if result.speedup < TARGET_SPEEDUP and result.bandwidth_fraction < TARGET_BANDWIDTH_FRACTION
    ]
    for result in slow_results:
        print(result.description)
    print(
        f"{len(slow_results)} of {len(results)} cases are under {TARGET_SPEEDUP}x"
        f" and under {TARGET_BANDWIDTH_FRACTION:.0%} of {bandwidth / 1e9:.0f} GB/s."
    )
    print(f"The median speedup is {np.median([result.speedup for result in results]):.1f}x.")


def main() -> None:
    warnings.simplefilter("ignore")
    filters = [set(argument.split(",")) for argument in sys.argv[1:]]
    bandwidth = measure_memory_bandwidth()
    results = []
    with tempfile.TemporaryDirectory() as directory:
        for case, calls, input_bytes in iter_prepared_cases(filters, Path(directory)):
            fastlin_seconds, baseline_seconds, timed_out = measure_case(case, calls)
            speedup = baseline_seconds / fastlin_seconds
            bandwidth_fraction = input_bytes / fastlin_seconds / bandwidth
            lower_bound_marker = ">" if timed_out else " "
            description = (
                f"{' '.join(case.labels):50}{lower_bound_marker}{speedup:6.1f}x {1e3 * fastlin_seconds:9.3f} ms"
                f"{bandwidth_fraction:6.0%} of the memory bandwidth"
            )
            results.append(CaseResult(speedup, bandwidth_fraction, description))
            print(description, file=sys.stderr, flush=True)
    print_summary(results, bandwidth)


if __name__ == "__main__":
    main()
