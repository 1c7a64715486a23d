"""Minimisation of a convex function of one variable."""

import math
from collections.abc import Callable
from typing import TypeAlias

LineFunction: TypeAlias = Callable[[float], tuple[float, float, float]]  # t -> (value, slope, curvature)

OBJECTIVE_ROUNDING = 1e-13  # a smaller relative change of the objective may be a rounding error
ARMIJO_C1 = 1e-3
MAX_EVALUATIONS = 80
MAX_EXPANSION = 8  # the largest factor by which t grows while the bracket has no upper end
MIN_CONTRACTION = 0.7  # a Newton update that shrinks by less than this factor is replaced by bisection
MIN_STEP_LENGTH = 1e-200
DEFAULT_BRACKET_RTOL = 1e-10


def find_step_length(
    line: LineFunction,
    initial_value: float,
    initial_slope: float,
    wolfe_c2: float,
    bracket_rtol: float = DEFAULT_BRACKET_RTOL,
) -> float:
    """Return a step length t > 0 that meets the strong Wolfe conditions.

    This is Newton's method on the slope, safeguarded by a bracket. Bisection is geometric, because unscaled features
    can put the minimum many orders of magnitude away from t = 1.

    Parameters
    ----------
    line : callable
        Maps t to the function's value and its first two derivatives.
    initial_value, initial_slope : float
        The value and the (negative) slope at t = 0.
    wolfe_c2 : float
        The curvature condition is `|slope(t)| <= wolfe_c2 * |initial_slope|`.
    bracket_rtol : float
        The relative width of the bracket at which the search stops. It then returns the lower end, which may be 0.
    """
    t = 1.0
    lower = 0.0
    upper = math.inf
    last_update = math.inf
    for iteration in range(MAX_EVALUATIONS):
        value, slope, curvature = line(t)
        curvature_condition_met = abs(slope) <= -wolfe_c2 * initial_slope
        max_value = initial_value + ARMIJO_C1 * t * initial_slope + OBJECTIVE_ROUNDING * abs(initial_value)
        if curvature_condition_met and value <= max_value:
            return t
        if slope < 0 and not curvature_condition_met:
            lower = t
        else:  # this includes a flat region that is reached without sufficient decrease
            upper = t
        if upper - lower < bracket_rtol * lower or upper < MIN_STEP_LENGTH:
            break

        next_t = t - slope / curvature if curvature > 0 else math.nan
        if upper == math.inf:
            min_t = t * (1 + iteration / 4)
            next_t = max(next_t, min_t) if next_t < MAX_EXPANSION * t else MAX_EXPANSION * t
        elif not (lower < next_t < upper and abs(next_t - t) < MIN_CONTRACTION * last_update):
            next_t = math.sqrt(lower) * math.sqrt(upper) if lower > 0 else upper / 2 ** (1 + iteration)
        if lower == 0 and iteration > 2:  # backtrack at an increasing rate
            next_t = min(next_t, upper / 2**iteration)
        last_update = abs(next_t - t)
        t = next_t
    return lower
