"""Estimates of the suboptimality, for problems whose duality gap closes much later than they converge.

They choose steps, and decide when to attempt a proof (certificate.py).
"""

import math
from collections.abc import Callable

import numpy as np

from fastlin._optimize.datafits.base import Evaluation, HessianWeights
from fastlin._optimize.hessians.base import HessianOperator
from fastlin._optimize.problem import Problem
from fastlin._utils.arrays import Array, Floats

# The suboptimality is close to half the squared Newton decrement. This factor allows a Hessian 2.5 times too large.
DECREMENT_FACTOR = 1.25
DECREMENT_ROUNDING = 1e-14  # relative to the objective
MAX_HESSIAN_REBUILDS = 6
MAX_UNSTABLE_FRACTION = 0.9  # of the Hessian in any direction

# In these cases the loss is nearly piecewise linear, so single rows determine whole directions of the Hessian.
PIECEWISE_LINEAR_REBUILDS = 3
MIN_ROWS_PER_FEATURE = 5
NEARLY_SEPARABLE_LOSS_FRACTION = 0.02

MIN_DISTANCE_DIVISOR = 3


def estimate_gap_by_decrement(
    problem: Problem,
    hessian: HessianOperator,
    build_hessian: Callable[[HessianWeights], HessianOperator],
    point: Evaluation,
    absolute_tol: float,
    step: Floats | None = None,
) -> tuple[float, Floats]:
    """Return a gap from the Newton decrement (Boyd and Vandenberghe 2004, section 9.5), and the step that it measures.

    The decrement alone is unreliable: an outlier, or a row that is about to leave the margin, can give a direction a
    curvature that vanishes after a short step. Such rows increase the gap. If they dominate a direction, the Hessian is
    rebuilt without them by `build_hessian`. `step` is the Newton step of `hessian`, if the caller already has it.
    """
    datafit = problem.datafit
    hessian_weights = None
    if step is None:
        step = hessian.compute_newton_step(point)
    for n_rebuilds in range(MAX_HESSIAN_REBUILDS):
        gap = DECREMENT_FACTOR * problem.compute_predicted_decrease(point, step)
        if not -DECREMENT_ROUNDING * abs(point.value) <= gap < math.inf:
            break
        if gap > absolute_tol:
            return gap, step
        unstable_quadratic_form, unstable_fraction = hessian.measure_instability(point, step)
        must_rebuild = unstable_fraction > 0 and n_rebuilds < _count_required_rebuilds(problem, hessian, point)
        if unstable_fraction < MAX_UNSTABLE_FRACTION and not must_rebuild:
            return max(gap + unstable_quadratic_form / (1 - unstable_fraction) / 2, 0), step
        if hessian_weights is None:
            hessian_weights = datafit.compute_hessian_weights(point)
        hessian_weights = datafit.mask_unstable_hessian_weights(point, step, hessian_weights)
        hessian = build_hessian(hessian_weights)
        step = hessian.compute_newton_step(point)
    return math.inf, step


def _count_required_rebuilds(problem: Problem, hessian: HessianOperator, point: Evaluation) -> int:
    """Return how often to rebuild despite a small unstable fraction, in the cases where its estimate is too low."""
    has_few_rows = hessian.n_rows < MIN_ROWS_PER_FEATURE * problem.n_features and not problem.loss.logistic
    is_nearly_separable = point.value < NEARLY_SEPARABLE_LOSS_FRACTION * problem.initial_value
    if problem.penalty.has_l1 or problem.datafit.multipliers is not None or has_few_rows or is_nearly_separable:
        return PIECEWISE_LINEAR_REBUILDS
    # The estimate is summed over the classes, so it misses a row that determines the difference between two of them.
    return 1 if problem.n_scores > 1 else 0


def compute_coefficient_scales(column_entries: Array) -> Floats:
    """Return, for each column and the intercept, the coefficient that typically changes a score by 1.

    It is the reciprocal of the geometric mean of the column's non-zero magnitudes. `column_entries` is the result of
    `Datafit.count_column_entries`.
    """
    counts, exponent_sums = column_entries.T
    return np.append(np.exp2(-exponent_sums / np.maximum(counts, 1)), 1)


def estimate_first_order_gap(problem: Problem, point: Evaluation, center: Floats, coefficient_scales: Floats) -> float:
    """Return `sum_j kkt_violation_j * distance_j` under an L1 penalty, for the columns of `X - center`.

    By convexity this bounds the suboptimality, if no coefficient is further from its optimum than its own magnitude or
    a third of its `coefficient_scales`. The duality gap instead multiplies the largest violation by the whole
    objective, so it closes many iterations later.
    """
    n_scores = problem.n_scores
    intercept_gradient = point.gradient[-n_scores:]
    is_nonzero = point.coef[:-n_scores] != 0
    indices = np.flatnonzero(is_nonzero | problem.penalty.find_large_gradients(point.gradient, n_scores))
    features, classes = np.divmod(indices, n_scores)
    weights = point.coef[indices]
    gradient = point.gradient[indices] - center[features] * intercept_gradient[classes]
    violations = problem.penalty.compute_kkt_violation(weights, gradient, features)
    distances = np.maximum(np.abs(weights), coefficient_scales[features] / MIN_DISTANCE_DIVISOR)
    return float(violations @ distances + np.abs(intercept_gradient).sum())
