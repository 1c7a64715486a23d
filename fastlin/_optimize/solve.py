"""The entry point of the batch solvers."""

import math

from fastlin._optimize.convergence import ConvergenceMonitor, Solution, WarmStart, compute_relative_gap
from fastlin._optimize.problem import Problem
from fastlin._optimize.solver import SolverOptions

# Iterations on a problem of at most this size are cheap enough to refine its probabilities.
MAX_REFINED_SAMPLES = 10_000
MAX_REFINED_PASS_NS = 6e5
# By Pinsker's inequality, an absolute gap of 2 * weight * d^2 limits the error of a row's probabilities to d. This
# factor times the default `tol` of 1e-4 gives d = 0.001 for a row of average weight.
REFINED_GAP_PER_TOL = 0.02


def solve(
    problem: Problem, options: SolverOptions, monitor: ConvergenceMonitor, warm_start: WarmStart | None = None
) -> Solution:
    """Minimise the objective with the solvers that `select_solvers` chooses for `options.name`.

    The caller limits BLAS to one thread. If intercepts are fitted, at least two classes must have non-zero weight.
    """
    from fastlin._optimize.selection import select_solvers

    if options.name == "auto" and _is_refinement_cheap(problem):
        mean_weight = problem.datafit.total_weight / problem.datafit.X.n_samples
        monitor.request_refinement(REFINED_GAP_PER_TOL * monitor.tol * mean_weight)
    solver, fallback = select_solvers(problem, options.name, warm_start)
    if fallback is None:
        solution = solver.solve(problem, warm_start, monitor, options)
    else:
        solution = solver.solve_with_fallback(problem, warm_start, monitor, options, fallback)
    monitor.request_refinement(math.inf)
    if solution.status != "separable" and compute_relative_gap(solution.value, solution.bound) <= monitor.tol:
        solution.status = "converged"  # only the refinement may be incomplete
    monitor.record_solution(solution)
    return solution


def _is_refinement_cheap(problem: Problem) -> bool:
    datafit = problem.datafit
    is_small = datafit.X.n_samples <= MAX_REFINED_SAMPLES and datafit.pass_ns <= MAX_REFINED_PASS_NS
    return is_small and problem.loss.logistic and problem.is_in_memory
