"""The choice of solver, from what each solver declares that it supports and costs."""

from typing import NamedTuple

from fastlin._optimize.convergence import WarmStart
from fastlin._optimize.dual.driver import DualCDSolver
from fastlin._optimize.primal.gradient_descent import GradientDescentSolver, StochasticGradientSolver
from fastlin._optimize.primal.matrix_free import LBFGSSolver, NewtonCGSolver
from fastlin._optimize.primal.newton import NewtonSolver
from fastlin._optimize.primal.owlqn import OWLQNSolver
from fastlin._optimize.primal.proximal_cd import ProximalCDSolver
from fastlin._optimize.problem import Problem, ProblemSpec
from fastlin._optimize.solver import NEGLIGIBLE_FIT_NS, Solver

NEWTON = NewtonSolver()
PROXIMAL_CD = ProximalCDSolver()
DUAL_CD = DualCDSolver()

# Among solvers of equal estimated cost, the first is chosen.
SOLVERS: tuple[Solver, ...] = (
    NewtonCGSolver(),
    LBFGSSolver(),
    OWLQNSolver(),
    PROXIMAL_CD,
    NEWTON,
    DUAL_CD,
    GradientDescentSolver(),
    StochasticGradientSolver(),
)
SOLVER_NAMES = ("auto", *sorted({solver.name for solver in SOLVERS}))
AUTO_IF_L1_IS_UNSUPPORTED = ("newton-cg", "lbfgs")  # so that scikit-learn's default solver accepts an L1 penalty

MAX_NEWTON_FALLBACK_COEFFICIENTS = 3000  # for a larger model, a stalled proximal CD fit is not continued

_SOLVERS_BY_NAME = {
    name: [solver for solver in SOLVERS if name in ("auto", solver.name, *solver.aliases)] for name in SOLVER_NAMES
}


class SolverChoice(NamedTuple):
    first: Solver
    fallback: Solver | None = None  # continues if `first` stalls


def select_solvers(problem: Problem, name: str, warm_start: WarmStart | None = None) -> SolverChoice:
    """Return the solvers to run for `solver=name`, or raise `ValueError` if that does not support `problem`.

    For "auto", the candidate with the lowest estimated cost is chosen. Dual coordinate descent runs before it if that
    looks faster, since its speed depends on the conditioning and is only known after a few epochs.
    """
    requested = _resolve_name(problem, name)
    if requested is not None:
        return SolverChoice(requested)

    can_use_dual_cd = DUAL_CD.find_unsupported_reason(problem) is None
    if can_use_dual_cd and DUAL_CD.is_required_by_memory_budget(problem):
        return SolverChoice(DUAL_CD)
    if problem.is_in_memory and not problem.penalty.has_l1 and NEWTON.estimate_ns(problem) < NEGLIGIBLE_FIT_NS:
        return SolverChoice(NEWTON)  # no other solver is chosen for so short a fit, so their estimates are skipped

    estimates_ns = {
        solver: solver.estimate_ns(problem)
        for solver in SOLVERS
        if solver.is_auto_candidate(problem) and solver.find_unsupported_reason(problem) is None
    }
    fastest = min(estimates_ns, key=estimates_ns.__getitem__)
    if fastest is PROXIMAL_CD and problem.n_coefficients <= MAX_NEWTON_FALLBACK_COEFFICIENTS:
        return SolverChoice(PROXIMAL_CD, NEWTON)

    resumes_augmented_lagrangian = (
        warm_start is not None and warm_start.smoothing is not None and not problem.loss.is_smooth
    )
    if (
        can_use_dual_cd
        and not resumes_augmented_lagrangian
        and DUAL_CD.is_likely_faster(problem, estimates_ns[fastest], alternative_is_newton=fastest is NEWTON)
    ):
        return SolverChoice(DUAL_CD, fastest)
    return SolverChoice(fastest)


def check_solver_support(problem: ProblemSpec, name: str) -> None:
    """Raise the `ValueError` that `select_solvers` would raise, before any data is read."""
    _resolve_name(problem, name)


def requires_in_memory(name: str) -> bool:
    """Return whether `solver=name` supports only in-memory X, whatever the loss and the penalty."""
    return all(solver.requires_in_memory for solver in _SOLVERS_BY_NAME[name])


def _resolve_name(problem: ProblemSpec, name: str) -> Solver | None:
    """Return the solver called `name` that supports `problem`, or None if the choice is automatic."""
    solvers = _SOLVERS_BY_NAME[name]
    for solver in solvers:
        if solver.find_unsupported_reason(problem) is None:
            return None if name == "auto" else solver
    has_l1 = problem.penalty.has_l1
    if has_l1 and name in AUTO_IF_L1_IS_UNSUPPORTED:
        return _resolve_name(problem, "auto")
    # Two solvers may share a name. Report the reason of the one that is meant for this type of penalty.
    closest = next((solver for solver in solvers if solver.requires_l1 == has_l1), solvers[0])
    raise ValueError(closest.find_unsupported_reason(problem))
