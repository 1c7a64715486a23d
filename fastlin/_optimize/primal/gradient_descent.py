"""The solvers "gd" and "sgd": gradient descent without a line search, for teaching and comparison.

Their duality gaps close too slowly to be useful, so `solver="auto"` first computes a lower bound on the optimum.
"""

import math

from fastlin._optimize.convergence import ConvergenceMonitor, Solution, TerminationStatus, WarmStart
from fastlin._optimize.primal.gradient_iterates import Iterate, iter_iterates
from fastlin._optimize.primal.step_search import get_best_step, search_steps
from fastlin._optimize.problem import Problem
from fastlin._optimize.solve import solve
from fastlin._optimize.solver import Solver, SolverOptions
from fastlin._utils.arrays import Floats

REFERENCE_TOL_DIVISOR = 100
REFERENCE_MAX_ITER = 10_000
HINGE_STALL_FACTOR = 5  # subgradient steps are not monotone, so they may stall for longer
MIN_STEP_SIZE = math.ldexp(1, -1000)
MONOTONE_RTOL = 1e-9


class GradientDescentSolver(Solver):
    """A step size from `options.step` is never changed. One from a search is halved whenever progress stalls."""

    name = "gd"
    supports_l1 = True
    requires_in_memory = True
    search_epochs = 20  # for each trial of the step size search
    max_stalled_epochs = 3
    is_monotone = True  # on a smooth loss, if the step size is small enough

    def is_auto_candidate(self, problem: Problem) -> bool:
        return False

    def estimate_ns(self, problem: Problem) -> float:
        return math.inf  # the number of epochs grows with the condition number, without a useful bound

    def solve(
        self, problem: Problem, warm_start: WarmStart | None, monitor: ConvergenceMonitor, options: SolverOptions
    ) -> Solution:
        reference_monitor = ConvergenceMonitor(monitor.tol / REFERENCE_TOL_DIVISOR, REFERENCE_MAX_ITER)
        bound = solve(problem, SolverOptions(seed=options.seed), reference_monitor).bound
        coef = problem.make_zero_coef() if warm_start is None else warm_start.coef
        step_size = options.step or get_best_step(search_steps(problem, options, coef, self.search_epochs))
        result, status = self._run_epochs(problem, options, step_size, coef, bound, monitor)
        return Solution(result.coef, result.value, result.row_state, bound, status, step=step_size)

    def _run_epochs(
        self,
        problem: Problem,
        options: SolverOptions,
        step_size: float,
        coef: Floats,
        bound: float,
        monitor: ConvergenceMonitor,
    ) -> tuple[Iterate, TerminationStatus]:
        is_step_fixed = options.step is not None
        is_smooth = problem.loss.is_smooth
        max_stalled_epochs = self.max_stalled_epochs * (1 if is_smooth else HINGE_STALL_FACTOR)
        iterates = iter_iterates(problem, options, step_size, coef)
        initial = best = current = next(iterates)
        stalled_count = 0
        while True:
            monitor.record(self.name, current.value, bound)
            if problem.is_separated(current.value, current.row_state, monitor.tol):
                return current, "separable"
            result = current if is_step_fixed else best
            if monitor.has_converged(current.value, bound):
                return result, "converged"
            if monitor.reached_max_iter:
                max_value = best.value * (1 + MONOTONE_RTOL) if self.is_monotone and is_smooth else initial.value
                return (best, "diverged") if is_step_fixed and current.value > max_value else (result, "max_iter")

            next_iterate = next(iterates, None)
            monitor.iterations += 1
            if next_iterate is None and is_step_fixed:
                return best, "diverged"
            current = best if next_iterate is None else next_iterate
            if current.value < best.value:
                best = current
                stalled_count = 0
            else:
                stalled_count += 1

            if not is_step_fixed and (next_iterate is None or stalled_count >= max_stalled_epochs):
                step_size /= 2
                if step_size < MIN_STEP_SIZE:
                    return best, "stalled"
                stalled_count = 0
                reseeded_options = options._replace(seed=options.seed + monitor.n_iter)
                iterates = iter_iterates(problem, reseeded_options, step_size, best.coef)
                next(iterates)  # skips the initial point


class StochasticGradientSolver(GradientDescentSolver):
    name = "sgd"
    supports_per_feature_penalty = False  # the online kernel applies the penalty through one shared scale
    search_epochs = 3
    max_stalled_epochs = 4
    is_monotone = False
