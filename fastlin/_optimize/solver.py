"""The interface of a solver."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from fastlin._optimize.convergence import ConvergenceMonitor, Solution, WarmStart
from fastlin._optimize.problem import Problem, ProblemSpec

NEGLIGIBLE_FIT_NS = 2e6  # a fit this short does not justify a less robust solver
HINGE_COST_FACTOR = 4  # with any solver, the hinge takes about this many times the work of a smooth loss


class SolverOptions(NamedTuple):
    name: str = "auto"
    seed: int = 0
    step: float | None = None  # the step size of "gd" and "sgd"; None searches for one
    step_decays: bool = False  # whether epoch t of "gd" and "sgd" uses step / t


class Solver(ABC):
    """A stateless optimisation algorithm, which declares what it supports and what it costs.

    `selection.SOLVERS` holds one instance of each.
    """

    name: str  # the value of the `solver` parameter, and the label in the history
    aliases: tuple[str, ...] = ()  # other values of `solver` that this solver accepts
    supports_l1 = False
    requires_l1 = False
    supports_per_feature_penalty = True
    requires_in_memory = False  # whether it reads rows or columns through `Datafit.in_memory`

    def find_unsupported_reason(self, problem: ProblemSpec) -> str | None:
        """Return an error message if this solver cannot solve `problem`, and otherwise None."""
        penalty = problem.penalty
        if penalty.has_l1:
            if not problem.loss.is_smooth:
                return (
                    "An L1 penalty (l1_ratio, penalty='l1' or max_features) needs a smooth loss, and loss='hinge' and"
                    " multi_class='crammer_singer' are not smooth. Use loss='squared_hinge' with multi_class='ovr', or"
                    " the L2 penalty."
                )
            if not self.supports_l1:
                return f"solver={self.name!r} does not support an L1 penalty."
        elif self.requires_l1:
            return f"This variant of solver={self.name!r} requires an L1 penalty."
        if not (penalty.is_uniform or self.supports_per_feature_penalty):
            return f"solver={self.name!r} does not support per-feature penalty strengths. Use solver='auto'."
        if self.requires_in_memory and not problem.is_in_memory:
            return f"solver={self.name!r} requires in-memory X. Use solver='auto'."
        return None

    def is_auto_candidate(self, problem: Problem) -> bool:
        """Return whether `solver="auto"` compares this solver's cost with the others, if it supports `problem`."""
        return True

    @abstractmethod
    def estimate_ns(self, problem: Problem) -> float:
        """Return the expected time to solve an ill-conditioned problem of this shape."""

    @abstractmethod
    def solve(
        self, problem: Problem, warm_start: WarmStart | None, monitor: ConvergenceMonitor, options: SolverOptions
    ) -> Solution:
        """Minimise the objective until `monitor` ends the fit or progress stalls, and record at least one iteration."""

    def solve_with_fallback(
        self,
        problem: Problem,
        warm_start: WarmStart | None,
        monitor: ConvergenceMonitor,
        options: SolverOptions,
        fallback: "Solver",
    ) -> Solution:
        """Run `solve`, and continue with `fallback` if it stalls."""
        solution = self.solve(problem, warm_start, monitor, options)
        if solution.status != "stalled":
            return solution
        return fallback.solve(problem, solution.warm_start, monitor, options)
