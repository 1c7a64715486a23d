"""The stopping criterion, the iteration history and the result of a solver."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict

from fastlin._utils.arrays import Array, Floats
from fastlin._utils.progress import ConvergenceBar

MIN_TOL = 1e-13  # smaller relative differences are rounding errors in the objective

# Refinement beyond `tol` is abandoned after this many iterations, or after as many as preceded it if that is more.
MAX_REFINEMENT_ITERATIONS = 25
MIN_REFINED_RELATIVE_GAP = 1e-11

TerminationStatus = Literal["converged", "max_iter", "stalled", "separable", "diverged"]


class IterationRecord(TypedDict):
    iteration: int
    solver: str
    objective: float
    gap: float


class WarmStart(NamedTuple):
    """The state from which a solver resumes. The fields are those of `Solution`."""

    coef: Floats
    duals: Array | None = None
    smoothing: float | None = None


@dataclass
class Solution:
    """The result of a solver.

    Attributes
    ----------
    coef : ndarray of shape ((n_features + 1) * n_scores,)
    value : float
        The objective at `coef`.
    row_state : object
        The datafit's `RowState` at `coef`.
    bound : float
        A lower bound on the optimum.
    status : str
        The reason for stopping.
    duals : ndarray or None
        The dual variables, if `coef` does not determine them.
    intercept_gradient : float
        The largest absolute derivative in an intercept, or infinity if it is unknown.
    smoothing : float or None
        The smoothing of the last augmented Lagrangian subproblem, whose multipliers were `duals`.
    step : float or None
        The initial step size of gradient descent.
    """

    coef: Floats
    value: float
    row_state: Any
    bound: float
    status: TerminationStatus
    duals: Array | None = None
    intercept_gradient: float = math.inf
    smoothing: float | None = None
    step: float | None = None

    @property
    def warm_start(self) -> WarmStart:
        return WarmStart(self.coef, self.duals, self.smoothing)


def compute_relative_gap(value: float, bound: float) -> float:
    """Return `(value - bound) / bound`, an upper bound on the relative suboptimality of `value`."""
    if bound > 0:
        return max(value - bound, MIN_TOL / 10 * bound) / bound
    return math.inf if value > 0 else 0.0


class ConvergenceMonitor:
    """Counts the iterations of one fit and records its history, across all the solvers that it uses.

    `iterations` is a float because an epoch over part of the rows counts as a fraction of an iteration.
    """

    def __init__(self, tol: float, max_iter: int, verbose: bool = False) -> None:
        self.tol = max(tol, MIN_TOL)
        self.max_iter = max_iter
        self.iterations = 0.0
        self.history: list[IterationRecord] = []
        self._refined_gap = math.inf
        self._refinement_end = math.inf  # in iterations
        self._progress_bar = ConvergenceBar(self.tol) if verbose else None

    def request_refinement(self, absolute_gap: float) -> None:
        """Ask the solvers to also reach `absolute_gap`, if that takes few further iterations. Infinity cancels this."""
        self._refined_gap = absolute_gap

    @property
    def is_refining(self) -> bool:
        return self._refined_gap < math.inf and self.iterations < self._refinement_end

    def compute_absolute_tol(self, value: float) -> float:
        """Return the largest `value - bound` whose relative gap is at most `tol`, or less during refinement."""
        if not value < math.inf:
            return 0.0
        absolute_tol = value * (self.tol / (1 + self.tol))
        if self.is_refining:
            return min(absolute_tol, max(self._refined_gap, MIN_REFINED_RELATIVE_GAP * value))
        return absolute_tol

    def has_converged(self, value: float, bound: float) -> bool:
        return value - bound <= self.compute_absolute_tol(value)

    @property
    def reached_max_iter(self) -> bool:
        return self.iterations >= self.max_iter

    @property
    def n_iter(self) -> int:
        return min(math.ceil(self.iterations), self.max_iter)

    def record(self, solver: str, value: float, bound: float) -> None:
        """Append the objective and its relative gap to the history."""
        gap = compute_relative_gap(value, bound)
        if gap <= self.tol and self._refinement_end == math.inf:
            self._refinement_end = self.iterations + max(self.iterations, MAX_REFINEMENT_ITERATIONS)
        self.history.append({"iteration": self.n_iter, "solver": solver, "objective": value, "gap": gap})
        if self._progress_bar is not None:
            self._progress_bar.update(solver, value, gap)

    def record_solution(self, solution: Solution) -> None:
        """Replace the last history entry if the objective has changed since it was recorded."""
        if solution.value != self.history[-1]["objective"]:
            solver = self.history.pop()["solver"]
            self.record(solver, solution.value, solution.bound)

    def close(self) -> None:
        if self._progress_bar is not None:
            self._progress_bar.close()
