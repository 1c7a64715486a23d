"""Lower bounds on the optimum from Fenchel duality.

Dual variables `alpha` have the dual objective `loss_conjugate(alpha) - penalty_conjugate(dual_sum)`. The first term is
the sum of the rows' concave conjugates. `dual_sum`, with the layout of `coef`, is the sum of the rows of `[X, 1]`, each
multiplied by its weight and its dual variables. If intercepts are fitted, `alpha` is feasible only if their entries of
`dual_sum` are zero.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from fastlin._optimize.datafits.base import DualCorrection, DualSums, Evaluation, center_gradient
from fastlin._optimize.problem import Problem
from fastlin._utils.arrays import Floats

# Relative to a column's typical value times the loss conjugate, which is of the order of the weighted dual variables.
DUAL_SUM_ROUNDING = 1e-15


def compute_dual_objective(
    problem: Problem,
    loss_conjugate: float,
    dual_sum: Floats,
    restore_feasibility: Callable[[Floats], DualCorrection] | None,
) -> float:
    """Return the dual objective, which is a lower bound on the optimum. Requires a non-zero penalty.

    Parameters
    ----------
    problem : Problem
    loss_conjugate, dual_sum : float, ndarray
        The two sums over the dual variables.
    restore_feasibility : callable or None
        Maps `dual_sum` to the correction that satisfies the intercepts' constraints. With None, the constraints are
        ignored and the result is only an estimate.
    """
    penalty = problem.penalty
    n_scores = problem.n_scores
    if restore_feasibility is not None and problem.fit_intercept and any(dual_sum[-n_scores:].tolist()):
        conjugate_change, dual_sum = restore_feasibility(dual_sum)
        loss_conjugate += conjugate_change
    if not penalty.has_l1:
        return loss_conjugate - penalty.compute_conjugate(dual_sum, n_scores)

    tolerance: Floats | float = 0.0
    if problem.fit_intercept:
        # A column with a large offset has rounding errors in its sum. They are harmless, as its coefficient is tiny.
        tolerance = DUAL_SUM_ROUNDING * max(loss_conjugate, 0) * np.abs(problem.datafit.X.typical_row)
    # The loss conjugate is concave and zero at zero, so dividing alpha by s leaves at least 1 / s of it.
    scaled_bound = loss_conjugate / penalty.compute_dual_scaling(dual_sum, n_scores, tolerance)
    if not penalty.has_l2:
        return scaled_bound
    return max(scaled_bound, loss_conjugate - penalty.compute_conjugate(dual_sum, n_scores, tolerance))


def compute_scaled_bound(problem: Problem, duals: Floats, sums: DualSums) -> float:
    """Return a lower bound on the optimum from in-memory `duals`, which have these `sums`. Requires an L1 term.

    Without an L2 term, it evaluates the conjugate at the scaled dual variables, which `compute_dual_objective` only
    bounds. A violated constraint then costs a fraction of the penalty instead of the whole objective.
    """
    datafit = problem.get_in_memory_datafit()
    conjugate, dual_sum = sums
    if not problem.penalty.has_l2:
        scaling = problem.penalty.compute_dual_scaling(dual_sum, problem.n_scores)
        duals = datafit.shrink_duals(duals, 1 / scaling)
        conjugate = datafit.compute_conjugate(duals)
        dual_sum = dual_sum / scaling
    restore_feasibility = partial(datafit.rebalance_duals, duals.__getitem__)
    return compute_dual_objective(problem, conjugate, dual_sum, restore_feasibility)


def compute_implied_sums(problem: Problem, point: Evaluation) -> DualSums:
    """Return the sums of the dual variables that `point` implies, without a pass over X."""
    dual_sum = -point.gradient
    problem.penalty.add_l2_gradient(point.coef, dual_sum, problem.n_scores, problem.fit_intercept)
    loss_value = point.value - problem.compute_penalty(point.coef)
    return DualSums(loss_value + float(dual_sum.dot(point.coef)), dual_sum)  # the Fenchel-Young equality


def compute_duality_gap(problem: Problem, point: Evaluation, center: Floats | None, absolute_tol: float) -> float:
    """Return the duality gap at the dual variables that `point` implies, or infinity if there is no penalty.

    Restoring dual feasibility reads rows of X, so it is skipped if an estimate of the gap exceeds `absolute_tol`, and
    the estimate is returned. Column means in `center`, of shape (n_features,), improve that estimate for an L2 penalty.
    """
    penalty = problem.penalty
    n_scores = problem.n_scores
    if penalty.is_zero:
        return math.inf
    if not penalty.has_l1:
        gradient = point.gradient
        if problem.fit_intercept and center is not None:
            gradient = center_gradient(gradient, center, n_scores)
        gap = penalty.compute_conjugate(gradient, n_scores)  # exact without intercepts
        if gap > absolute_tol or not problem.fit_intercept:
            return gap

    loss_conjugate, dual_sum = compute_implied_sums(problem, point)
    if penalty.has_l1:
        gap = point.value - compute_dual_objective(problem, loss_conjugate, dual_sum, None)
        if gap > absolute_tol:
            return gap
    restore_feasibility = partial(problem.datafit.restore_dual_feasibility, point)
    return point.value - compute_dual_objective(problem, loss_conjugate, dual_sum, restore_feasibility)
