"""Check for slowdowns outside the main comparison: at 0.01 and 100 times each problem's C, and on other data shapes.

These optima are not recorded, so the reference is fastlin's objective at a tight tolerance. fastlin is timed with its
defaults. Each baseline is timed at its loosest tolerance that reaches the target, subject to a timeout.
"""

import argparse
import dataclasses

from adapters import is_open_source
from problems import PROBLEMS, Problem, filter_names
from time_to_solution import WorkerProcess, clear_blas_overrides, load_records, rank_baselines
from workloads import load_workload

REFERENCE_TOL = 1e-5
C_FACTORS = (0.01, 100)
MAX_RECORDED_BASELINES = 3
TIMEOUT_MARGIN_SECONDS = 0.5

L1_BASELINES = ["liblinear primal x2", "sklearn liblinear", "skglm", "cyanure"]
HESSIAN_FREE_BASELINES = ["sklearn lbfgs", "sklearn newton-cg", "cyanure"]
SOFTMAX_BASELINES = ["sklearn newton-cholesky", *HESSIAN_FREE_BASELINES]
# Maps a name to (problem, baseline names in the order to try them).
SHAPE_PROBLEMS = {
    "shape-credit-l1": (Problem("credit", "logistic", "l1", C=0.1, fit_intercept=True), ["glum", *L1_BASELINES]),
    "shape-shirts-l1": (Problem("shirts", "logistic", "l1", C=0.1, fit_intercept=True), L1_BASELINES[::-1]),
    "shape-counts-l1": (Problem("imdb_counts", "logistic", "l1", C=0.3), L1_BASELINES),
    "shape-counts-l2": (Problem("imdb_counts", "logistic", C=0.1), ["liblinear primal x2", "liblinear dual x1"]),
    "shape-imbalanced-softmax": (
        Problem("fashion_imbalanced", "multinomial", C=0.1, fit_intercept=True),
        HESSIAN_FREE_BASELINES,
    ),
    "shape-letter-softmax": (Problem("letter", "multinomial", fit_intercept=True), SOFTMAX_BASELINES),
    "shape-digits-softmax": (Problem("digits", "multinomial", fit_intercept=True), SOFTMAX_BASELINES),
    "shape-wine-softmax": (Problem("wine", "multinomial", fit_intercept=True), SOFTMAX_BASELINES),
}


def compare_with_baselines(name: str, problem: Problem, baseline_names: list[str], timeout_factor: float) -> None:
    load_workload(problem.workload)  # fills the cache before the workers read it
    with WorkerProcess("fastlin", problem) as worker:
        optimum = worker.measure_fit(REFERENCE_TOL).objective
        seconds = worker.measure_fit(None).seconds
    timeout = timeout_factor * seconds + TIMEOUT_MARGIN_SECONDS
    ranking = rank_baselines(problem, optimum, timeout, baseline_names)
    if ranking:
        fastest = ranking[0]
        speedup_text = f"{fastest['seconds'] / seconds:.1f}x {fastest['name']}"
    else:
        speedup_text = f"over {timeout_factor:g}x"
    print(f"{name:26}C={problem.C:<8g}defaults {seconds:.4f} s, {speedup_text}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help="run the problems whose name contains one of these")
    parser.add_argument(
        "--timeout-factor", type=float, default=4, help="stop a baseline after this multiple of fastlin's time"
    )
    args = parser.parse_args()
    clear_blas_overrides()
    records = load_records()
    for name in filter_names(PROBLEMS, args.names):
        problem = PROBLEMS[name]
        recorded_names = [baseline["name"] for baseline in records[name]["baselines"]]
        baseline_names = list(filter(is_open_source, recorded_names))[:MAX_RECORDED_BASELINES]
        for factor in C_FACTORS:
            scaled_problem = dataclasses.replace(problem, C=problem.C * factor)
            compare_with_baselines(name, scaled_problem, baseline_names, args.timeout_factor)
    for name in filter_names(SHAPE_PROBLEMS, args.names):
        problem, baseline_names = SHAPE_PROBLEMS[name]
        compare_with_baselines(name, problem, baseline_names, args.timeout_factor)


if __name__ == "__main__":
    main()
