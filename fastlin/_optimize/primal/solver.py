"""The base class of the solvers that run a `DescentMethod`."""

from abc import abstractmethod

from fastlin._optimize.convergence import ConvergenceMonitor, Solution, WarmStart
from fastlin._optimize.datafits.base import Evaluation, center_across_classes
from fastlin._optimize.primal.augmented_lagrangian import INITIAL_SMOOTHING, solve_hinge
from fastlin._optimize.primal.driver import DescentMethod, run_descent
from fastlin._optimize.primal.initialization import (
    average_partition_optima,
    choose_initial_point,
    compute_subsample_start,
)
from fastlin._optimize.primal.low_precision import descend_in_low_precision
from fastlin._optimize.problem import Problem
from fastlin._optimize.solver import Solver, SolverOptions


class DescentSolver(Solver):
    """Runs a `DescentMethod` directly on a smooth loss, and inside an augmented Lagrangian on the hinge."""

    @abstractmethod
    def create_method(self, problem: Problem) -> DescentMethod:
        """Return the state of a new run on a problem with a smooth loss."""

    def get_subsample_method(self) -> type[DescentMethod] | None:
        """Return the method that finds an initial point on a sample of the rows, or None if that is not worthwhile."""
        return None

    def solve(
        self, problem: Problem, warm_start: WarmStart | None, monitor: ConvergenceMonitor, options: SolverOptions
    ) -> Solution:
        warm_start = self._prepare_warm_start(problem, warm_start)
        if problem.loss.is_smooth:
            method = self.create_method(problem)  # first, since it may ask `evaluate` to prefetch a Hessian
            if warm_start is None:
                point = self._compute_cold_start(problem)
            else:
                point = choose_initial_point(problem, descend_in_low_precision(method, warm_start.coef, monitor))
            return problem.refine_intercepts(run_descent(method, point, monitor))

        if warm_start is None:
            warm_start = WarmStart(self._compute_cold_start(problem.smooth_hinge(INITIAL_SMOOTHING)).coef)
        solution = solve_hinge(problem, self.create_method, warm_start, monitor)
        if not problem.is_in_memory:  # the dual variables are stored with the partitions, and end with the fit
            solution.duals = None
            solution.smoothing = None
        return solution

    def _prepare_warm_start(self, problem: Problem, warm_start: WarmStart | None) -> WarmStart | None:
        if not problem.is_in_memory:
            if warm_start is None:
                warm_start = WarmStart(average_partition_optima(problem, self.get_subsample_method()))
            else:
                warm_start = WarmStart(warm_start.coef)
        if warm_start is not None and problem.datafit.is_shift_invariant and not problem.penalty.has_l1:
            return warm_start._replace(coef=center_across_classes(warm_start.coef, problem.n_scores))
        return warm_start

    def _compute_cold_start(self, problem: Problem) -> Evaluation:
        subsample_method = self.get_subsample_method()
        if subsample_method is None:
            return problem.evaluate(problem.make_initial_coef())
        return compute_subsample_start(problem, subsample_method)
