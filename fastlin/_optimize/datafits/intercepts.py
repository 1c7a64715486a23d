"""Optimisation of the intercepts alone: before a fit in closed form, and after it by secant steps."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastlin._kernels.batch.losses import Loss, evaluate_on_line
from fastlin._optimize.convergence import Solution
from fastlin._optimize.datafits.base import Evaluation
from fastlin._optimize.penalty import Penalty
from fastlin._utils.arrays import Floats

SECANT_RTOL = 4e-3  # each secant step takes a pass over X, so the default tolerance is loose
MAX_SECANT_STEPS = 6
MIN_SECANT_FACTOR = 0.1
MAX_SECANT_FACTOR = 10


def compute_binary_intercept(loss: Loss, class_weight_totals: tuple[float, ...], fit_intercept: bool) -> float:
    """Return the optimal intercept of a binary model whose coefficients are zero."""
    return loss.compute_best_intercept(*class_weight_totals) if fit_intercept else 0.0


def compute_binary_intercept_loss(loss: Loss, class_weight_totals: tuple[float, ...], fit_intercept: bool) -> float:
    """Return the loss at `compute_binary_intercept`."""
    intercept = compute_binary_intercept(loss, class_weight_totals, fit_intercept)
    margins = np.array([intercept, -intercept])
    return evaluate_on_line(0, 2, loss, np.array(class_weight_totals), margins, margins, 0)[0]


def compute_softmax_intercepts(class_weight_totals: tuple[float, ...], fit_intercept: bool) -> Floats | float:
    """Return the optimal intercepts, which sum to zero, of a softmax model whose coefficients are zero."""
    if not fit_intercept:
        return 0.0
    log_totals = np.log(class_weight_totals)
    return np.asarray(log_totals - log_totals.mean())


def compute_softmax_intercept_loss(class_weight_totals: tuple[float, ...], fit_intercept: bool) -> float:
    """Return the loss at `compute_softmax_intercepts`."""
    total_weight = sum(class_weight_totals)
    if not fit_intercept:
        return total_weight * math.log(len(class_weight_totals))
    return sum(weight * math.log(total_weight / weight) for weight in class_weight_totals)


def refine_intercepts_by_secant(
    solution: Solution,
    evaluate_loss: Callable[[Floats], Evaluation],
    penalty: Penalty,
    scales: Floats,
    rtol: float,
    *,
    keeps_sum: bool = True,
) -> Solution:
    """Take secant steps on the intercepts until the derivative in each is at most `rtol * scales`.

    Parameters
    ----------
    solution : Solution
    evaluate_loss : callable
        Like `Datafit.evaluate`, but only the last `n_scores` entries of the gradient are read.
    penalty : Penalty
    scales : ndarray of shape (n_scores,)
        The total weight of the class that belongs to each intercept.
    rtol : float
    keeps_sum : bool
        Whether the sum of several intercepts stays constant, as it must for softmax.
    """
    if solution.intercept_gradient <= rtol * scales.min():
        return solution
    n_scores = len(scales)
    coef = solution.coef.copy()
    intercepts = coef[-n_scores:]  # a view
    penalty_value = penalty.compute_value(coef, n_scores)
    point = evaluate_loss(coef)
    step_size = 1.0
    for _ in range(MAX_SECANT_STEPS):
        gradient = point.gradient[-n_scores:]
        if np.abs(gradient / scales).max() <= rtol:
            break
        old_intercepts = intercepts.copy()
        step = -step_size * gradient / (scales + np.maximum(gradient, 0))
        intercepts += step - step.mean() if n_scores > 1 and keeps_sum else step
        trial = evaluate_loss(coef)
        gradient_change = gradient - trial.gradient[-n_scores:]
        secant_factor = float(gradient @ step / (gradient_change @ step - 1e-300))
        step_size *= min(max(secant_factor, MIN_SECANT_FACTOR), MAX_SECANT_FACTOR)
        if trial.value + penalty_value <= point.value + penalty_value:
            point = trial
        else:
            intercepts[:] = old_intercepts
    return replace(solution, coef=coef, value=point.value + penalty_value, row_state=point.row_state)
