"""Compare the time that fastlin and the fastest baseline take to reach the same objective. See docs/performance.md."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import adapters
import numpy as np
import scipy.sparse as sp
from problems import PROBLEMS, TARGET_SUBOPTIMALITY, Problem, filter_names
from timing import MIN_MEASUREMENT_SECONDS, THREAD_POOL_IDLE_SECONDS, time_call
from workloads import load_workload

RECORDS_PATH = Path(__file__).with_name("records.json")
TOLERANCES = [float(f"1e{exponent}") for exponent in range(0, -11, -1)]
HALF_DECADE_FACTOR = 3

STARTUP_TIMEOUT_SECONDS = 60
FIT_TIMEOUT_SECONDS = 600
# When baselines are ranked, one that finishes in t seconds limits the timeout of the rest to factor * t + margin.
TIMEOUT_FACTOR = 1.4
TIMEOUT_MARGIN_SECONDS = 0.4
# Below this timeout, fits are short enough to be timed three times instead of once.
SHORT_TIMEOUT_SECONDS = 2


class FitMeasurement(NamedTuple):
    seconds: float
    objective: float


@dataclass(frozen=True)
class Comparison:
    """Median times of fastlin and one baseline, and the result of one fastlin fit at its default tolerance."""

    baseline_name: str
    baseline_seconds: float
    fastlin_seconds: float
    speedup: float
    default_seconds: float
    default_suboptimality: float


def load_records(path: Path = RECORDS_PATH) -> dict:
    """Return, by problem name, the optimal objective and the baselines with their tolerances, fastest first."""
    return json.loads(path.read_text())


def clear_blas_overrides() -> None:
    """Unset the environment variables that could slow OpenBLAS in the processes started after this call."""
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)


def warm_up_adapter(fit: Any, X: Any, y: np.ndarray, problem: Problem) -> None:
    """Fit a tiny problem in the format of (X, y), so that imports and JIT compilation are not timed."""
    n_samples = 60
    X_tiny = np.random.default_rng(0).random((n_samples, 5))
    if sp.issparse(X):
        X_tiny = sp.csr_matrix(X_tiny)
    n_classes = min(3, y.max() + 1)
    fit(X_tiny, np.arange(n_samples) % n_classes, problem, 0.1)


def run_worker(connection: Any, adapter_name: str, problem: Problem) -> None:
    """Fit `problem` at each tolerance received on `connection`, and send back a `FitMeasurement` or the exception."""
    warnings.simplefilter("ignore")
    for file_descriptor in (1, 2):  # stdout and stderr, which compiled solvers write to directly
        os.dup2(os.open(os.devnull, os.O_WRONLY), file_descriptor)
    X, y = load_workload(problem.workload)
    fit = adapters.ADAPTERS[adapter_name]
    try:
        warm_up_adapter(fit, X, y, problem)
        connection.send("ready")
        while True:
            tol = connection.recv()
            durations: list[float] = []
            while sum(durations) < MIN_MEASUREMENT_SECONDS:
                seconds, (coef, intercept) = time_call(fit, X, y, problem, tol)
                durations.append(seconds)
            objective = problem.compute_objective(X, y, coef, intercept)
            connection.send(FitMeasurement(statistics.median(durations), objective))
    except Exception as error:
        connection.send(error)


class WorkerProcess:
    """Runs one adapter on one problem in a separate process, so that libraries do not share thread pools."""

    def __init__(self, adapter_name: str, problem: Problem) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, child_connection = context.Pipe()
        self.process = context.Process(target=run_worker, args=(child_connection, adapter_name, problem), daemon=True)
        self.process.start()
        child_connection.close()

    def __enter__(self) -> WorkerProcess:
        try:
            self.receive_reply(STARTUP_TIMEOUT_SECONDS)
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()

    def receive_reply(self, timeout: float) -> Any:
        if not self.connection.poll(timeout):
            raise TimeoutError(f"no reply within {timeout:g} s")
        reply = self.connection.recv()
        if isinstance(reply, Exception):
            raise reply
        return reply

    def measure_fit(self, tol: float | None, timeout: float = FIT_TIMEOUT_SECONDS) -> FitMeasurement:
        time.sleep(THREAD_POOL_IDLE_SECONDS)
        self.connection.send(tol)
        return self.receive_reply(timeout)

    def find_loosest_tolerance(self, optimum: float, timeout: float = FIT_TIMEOUT_SECONDS) -> float:
        """Return the largest tolerance, to half a decade, at which a fit reaches the target suboptimality."""

        def reaches_target(tol: float) -> bool:
            return self.measure_fit(tol, timeout).objective <= optimum * (1 + TARGET_SUBOPTIMALITY)

        for tol in TOLERANCES:
            if reaches_target(tol):
                looser_tol = HALF_DECADE_FACTOR * tol
                if reaches_target(looser_tol):
                    return float(f"{looser_tol:g}")  # removes the rounding error of the product
                return tol
        raise ArithmeticError(f"no tolerance down to {TOLERANCES[-1]:g} reaches the target")


def compare_with_baseline(problem: Problem, optimum: float, baseline: dict, n_rounds: int) -> Comparison:
    """Time fastlin and `baseline`, an entry of records.json, in interleaved rounds."""
    fastlin_seconds = []
    baseline_seconds = []
    with (
        WorkerProcess("fastlin", problem) as fastlin_worker,
        WorkerProcess(baseline["name"], problem) as baseline_worker,
    ):
        default_fit = fastlin_worker.measure_fit(None)
        tol = fastlin_worker.find_loosest_tolerance(optimum)
        for _ in range(n_rounds):
            fastlin_seconds.append(fastlin_worker.measure_fit(tol).seconds)
            baseline_seconds.append(baseline_worker.measure_fit(baseline["tol"]).seconds)
    return Comparison(
        baseline_name=baseline["name"],
        baseline_seconds=statistics.median(baseline_seconds),
        fastlin_seconds=statistics.median(fastlin_seconds),
        speedup=float(np.median(np.divide(baseline_seconds, fastlin_seconds))),
        default_seconds=default_fit.seconds,
        default_suboptimality=default_fit.objective / optimum - 1,
    )


def rank_baselines(problem: Problem, optimum: float, timeout: float, baseline_names: list[str]) -> list[dict]:
    """Time each baseline at its loosest sufficient tolerance, and return those that finish, fastest first.

    `timeout` applies to each fit. It decreases as baselines finish, which excludes those far slower than the fastest.
    """
    results = []
    for name in baseline_names:
        n_repeats = 3 if timeout < SHORT_TIMEOUT_SECONDS else 1
        try:
            with WorkerProcess(name, problem) as worker:
                tol = worker.find_loosest_tolerance(optimum, timeout)
                seconds = statistics.median(worker.measure_fit(tol).seconds for _ in range(n_repeats))
        except adapters.UnsupportedProblemError:
            continue
        except Exception as error:
            print(f"  {name}: did not finish ({type(error).__name__} {str(error)[:60]})", flush=True)
            continue
        print(f"  {name}: {seconds:.4f} s at tol {tol:g}", flush=True)
        results.append({"name": name, "tol": tol, "seconds": round(seconds, 5)})
        timeout = min(timeout, TIMEOUT_FACTOR * seconds + TIMEOUT_MARGIN_SECONDS)
    return sorted(results, key=lambda result: result["seconds"])


def summarize_comparisons(comparisons: dict[str, Comparison], min_speedup: float, min_mean_speedup: float) -> bool:
    """Print a summary, and return whether the results meet both thresholds. A threshold of 0 is not checked."""
    speedups = {name: comparison.speedup for name, comparison in comparisons.items()}
    worst_name = min(speedups, key=speedups.__getitem__)
    mean_speedup = statistics.geometric_mean(speedups.values())
    defaults_reach_target = all(
        comparison.default_suboptimality <= TARGET_SUBOPTIMALITY for comparison in comparisons.values()
    )
    print(
        f"geometric mean {mean_speedup:.2f}x, worst {speedups[worst_name]:.2f}x ({worst_name}),"
        f" default fits {'all reach' if defaults_reach_target else 'MISS'} the target"
    )
    if min_speedup and (speedups[worst_name] < min_speedup or not defaults_reach_target):
        return False
    return mean_speedup >= min_mean_speedup


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run the problems whose name contains one of these (default: all)")
    parser.add_argument("--rank-baselines", action="store_true", help="time every baseline and print new records")
    parser.add_argument(
        "--baselines", nargs="+", default=list(adapters.BASELINES), help="rank only these baselines, in this order"
    )
    parser.add_argument("--timeout", type=float, default=60, help="seconds allowed per fit when ranking baselines")
    parser.add_argument("--open-source", action="store_true", help="compare with the fastest open-source baseline")
    parser.add_argument("--rounds", type=int, default=3, help="number of interleaved timing rounds")
    parser.add_argument(
        "--min-speedup",
        type=float,
        default=0,
        help="exit with status 1 if any speedup is lower, or if a fit at the default tolerance misses the target",
    )
    parser.add_argument(
        "--min-mean-speedup", type=float, default=0, help="exit with status 1 if the geometric mean speedup is lower"
    )
    return parser.parse_args()


def main(problems: dict[str, Problem] = PROBLEMS, records_path: Path = RECORDS_PATH) -> None:
    args = parse_arguments()
    clear_blas_overrides()
    records = load_records(records_path)
    names = filter_names(problems, args.names) if args.names else list(problems)
    comparisons = {}
    for name in names:
        problem = problems[name]
        record = records[name]
        load_workload(problem.workload)  # fills the cache before the workers read it
        if args.rank_baselines:
            print(name, flush=True)
            record["baselines"] = rank_baselines(problem, record["optimum"], args.timeout, args.baselines)
            print(json.dumps({name: record}), flush=True)
            continue
        baselines = record["baselines"]
        if args.open_source:
            baselines = [baseline for baseline in baselines if adapters.is_open_source(baseline["name"])]
        comparison = compare_with_baseline(problem, record["optimum"], baselines[0], args.rounds)
        comparisons[name] = comparison
        print(
            f"{name:24}{comparison.speedup:6.2f}x  fastlin {comparison.fastlin_seconds:.4f} s,"
            f" {comparison.baseline_name} {comparison.baseline_seconds:.4f} s;"
            f" defaults {comparison.default_seconds:.4f} s, suboptimality {comparison.default_suboptimality:.0e}",
            flush=True,
        )
    if comparisons and not summarize_comparisons(comparisons, args.min_speedup, args.min_mean_speedup):
        sys.exit(1)


if __name__ == "__main__":
    main()
