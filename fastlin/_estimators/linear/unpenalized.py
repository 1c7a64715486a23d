"""The choice among the solutions of an unpenalised problem, whose optimum may be infinite or not unique.

The objective does not constrain some directions, so a solver can leave arbitrarily large coefficients in them. These
cancel or saturate on the training samples, but not on new ones.
"""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from fastlin._estimators.linear.problem_builder import BaseProblemBuilder
from fastlin._optimize.convergence import ConvergenceMonitor, Solution
from fastlin._optimize.penalty import Penalty
from fastlin._optimize.problem import Problem
from fastlin._optimize.solve import solve
from fastlin._optimize.solver import SolverOptions
from fastlin._utils.arrays import Floats

if TYPE_CHECKING:
    from fastlin._estimators.linear.collinearity import NullSpace

MAX_MODERATE_SCORE = 40  # beyond it, the log loss of a correctly classified sample is below the precision of float64

# The ridge strength and the tolerance of the second solve, as fractions of the tolerance of the fit.
RIDGE_FRACTION = 1e-3
RIDGE_TOL_FRACTION = 1e-2
RIDGE_MAX_ITER = 200

OBJECTIVE_ROUNDING = 1e-9  # the relative increase that is accepted if the solution had not converged


def select_small_solution(
    builder: BaseProblemBuilder,
    problem: Problem,
    solution: Solution,
    monitor: ConvergenceMonitor,
    options: SolverOptions,
    null_space: "NullSpace | None",
) -> Solution:
    """Replace `solution` by one with smaller coefficients that meets the same tolerance, and record it in `monitor`.

    Extreme coefficients are replaced by the solution with a negligible ridge penalty. The component in `null_space` is
    then removed, which gives the limit of the L2 solution as C grows. The lower bound of `solution` remains valid.
    """
    is_textbook_solver = solution.step is not None  # its result is defined by its update rule
    if is_textbook_solver or solution.status == "max_iter":
        return solution
    if null_space is not None:
        # This also keeps coefficients that only cancel each other from being taken for extreme ones.
        solution = _try_coef(problem, solution, monitor, null_space.remove_from(solution.coef, problem.n_scores))
    has_positive_loss = solution.status != "separable" and solution.value > 0
    if (
        has_positive_loss
        and builder.compute_max_score(solution.coef.reshape(-1, problem.n_scores)) > MAX_MODERATE_SCORE
    ):
        coef = _solve_with_ridge(problem, monitor, solution.value, options)
        if null_space is not None:
            coef = null_space.remove_from(coef, problem.n_scores)
        solution = _try_coef(problem, solution, monitor, coef)
    monitor.record_solution(solution)
    return solution


def _solve_with_ridge(problem: Problem, monitor: ConvergenceMonitor, value: float, options: SolverOptions) -> Floats:
    """Solve from zero with an L2 penalty on the standardised coefficients that is far below the tolerance."""
    _, inverse_scales = problem.datafit.X.compute_standardization(problem.fit_intercept)
    scales = 1 / np.where(inverse_scales > 0, inverse_scales, 1)
    penalty = Penalty(l2=RIDGE_FRACTION * monitor.compute_absolute_tol(value)).scale_features(scales)
    ridge_problem = Problem(problem.datafit, penalty, problem.fit_intercept)
    ridge_monitor = ConvergenceMonitor(RIDGE_TOL_FRACTION * monitor.tol, RIDGE_MAX_ITER)
    return solve(ridge_problem, options._replace(name="auto"), ridge_monitor).coef


def _try_coef(problem: Problem, solution: Solution, monitor: ConvergenceMonitor, coef: Floats) -> Solution:
    """Return `solution` with the coefficients `coef`, unless they would make it worse."""
    value, row_state = problem.compute_value(coef)
    if solution.status == "converged":
        is_acceptable = monitor.has_converged(value, solution.bound)
    else:
        is_acceptable = value <= solution.value * (1 + OBJECTIVE_ROUNDING)
    return dataclasses.replace(solution, coef=coef, value=value, row_state=row_state) if is_acceptable else solution
