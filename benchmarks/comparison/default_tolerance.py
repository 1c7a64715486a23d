"""Measure the fit time at the default tolerance, relative to that at the loosest tolerance that reaches the target."""

import argparse
from functools import partial
from typing import Any

import numpy as np
from adapters import fit_fastlin
from problems import PROBLEMS, TARGET_SUBOPTIMALITY, Problem, filter_names
from time_to_solution import load_records
from timing import time_interleaved_medians
from workloads import load_workload

TOLERANCES = (3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4)


def find_loosest_tolerance(X: Any, y: np.ndarray, problem: Problem, optimum: float) -> float:
    for tol in TOLERANCES:
        coef, intercept = fit_fastlin(X, y, problem, tol)
        if problem.compute_objective(X, y, coef, intercept) <= optimum * (1 + TARGET_SUBOPTIMALITY):
            return tol
    raise ArithmeticError(f"no tolerance down to {TOLERANCES[-1]:g} reaches the target")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help="run the problems whose name contains one of these")
    args = parser.parse_args()
    records = load_records()
    for name in filter_names(PROBLEMS, args.names):
        problem = PROBLEMS[name]
        X, y = load_workload(problem.workload)
        tol = find_loosest_tolerance(X, y, problem, records[name]["optimum"])
        default_seconds, loosest_seconds = time_interleaved_medians(
            partial(fit_fastlin, X, y, problem, None), partial(fit_fastlin, X, y, problem, tol)
        )
        print(f"{name:24}{default_seconds / loosest_seconds:.2f}x the time at tol={tol:g}", flush=True)


if __name__ == "__main__":
    main()
