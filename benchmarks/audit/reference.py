"""The objective in extended precision, and a NumPy minimiser that shares no code with fastlin."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))

import binary_reference
import multiclass_reference


def compute_objective(
    X: np.ndarray,
    y: np.ndarray,
    sample_weight: np.ndarray,
    coef: np.ndarray,
    intercept: np.ndarray,
    loss: str,
    C: float,
    l1_ratio: float,
) -> float:
    """Evaluate the objective in `np.longdouble`, which has 64 significant bits on x86-64.

    `loss` is "multinomial", "crammer_singer", or a binary loss, which is applied one-vs-rest.
    """
    coef = coef.astype(np.longdouble)
    scores = X.astype(np.longdouble) @ coef.T + intercept
    is_true_class = y[:, None] == (np.arange(len(coef)) if len(coef) > 1 else 1)
    if loss == "multinomial":
        losses = np.logaddexp.reduce(scores - scores[is_true_class][:, None], axis=1)
    elif loss == "crammer_singer":
        losses = (scores - scores[is_true_class][:, None] + np.where(is_true_class, 0, 1)).max(axis=1)
    else:
        losses = binary_reference.LOSSES[loss](np.where(is_true_class, scores, -scores)).sum(axis=1)
    total_loss = sample_weight @ losses
    if np.isinf(C):
        return float(total_loss)
    return float(l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) * np.square(coef).sum() / 2 + C * total_loss)


def compute_reference_objective(
    X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray, loss: str, C: float, l1_ratio: float
) -> float:
    """Return the objective at the reference solution of the tests, or infinity if that fails.

    It is an upper bound on the optimum even if the reference has not converged.
    """
    with np.errstate(all="ignore"):
        try:
            if loss in binary_reference.LOSSES and l1_ratio == 0:
                positive_classes = range(y.max() + 1) if y.max() > 1 else [1]
                solutions = [
                    binary_reference.minimize_objective(X, (y == positive).astype(int), loss, C, True, sample_weight)
                    for positive in positive_classes
                ]
                coef, intercept = map(np.array, zip(*solutions, strict=True))
            else:
                coef, intercept = multiclass_reference.minimize_objective(X, y, loss, C, l1_ratio, True, sample_weight)
        except np.linalg.LinAlgError:
            return np.inf
        objective = compute_objective(X, y, sample_weight, coef, intercept, loss, C, l1_ratio)
    return objective if np.isfinite(objective) else np.inf
