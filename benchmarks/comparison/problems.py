"""The optimisation problems of the comparison: minimise penalty(coef) + C * sum(loss), intercept unpenalised."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

# A fit has solved a problem if (objective - optimum) / optimum is at most this.
TARGET_SUBOPTIMALITY = 1e-4


@dataclass(frozen=True)
class Problem:
    workload: str
    loss: str  # logistic, multinomial, hinge or squared_hinge; the hinge losses are one-vs-rest if y is multiclass
    penalty: str = "l2"
    C: float = 1.0
    fit_intercept: bool = False

    @property
    def l1_ratio(self) -> float:
        return 1.0 if self.penalty == "l1" else 0.0

    def compute_objective(self, X: Any, y: np.ndarray, coef: Any, intercept: Any) -> float:
        """Evaluate the objective in float64, independently of the library that produced `coef` and `intercept`."""
        coef = np.atleast_2d(np.asarray(coef, dtype=np.float64))
        scores = X @ coef.T + np.asarray(intercept, dtype=np.float64)
        penalty = np.abs(coef).sum() if self.penalty == "l1" else (coef**2).sum() / 2
        return float(penalty + self.C * self.compute_losses(scores, y).sum())

    def compute_losses(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the loss terms for `scores` of shape (n_samples, n_scores)."""
        n_samples, n_scores = scores.shape
        if self.loss == "multinomial":
            return logsumexp(scores, axis=1) - scores[np.arange(n_samples), y]
        positive_classes = np.arange(n_scores) if n_scores > 1 else np.array([1])
        margins = np.where(y[:, None] == positive_classes, scores, -scores)
        if self.loss == "logistic":
            return np.logaddexp(0, -margins)
        hinge_losses = np.maximum(0, 1 - margins)
        return hinge_losses if self.loss == "hinge" else hinge_losses**2


PROBLEMS = {
    "imdb-logistic": Problem("imdb", "logistic", C=10),
    "imdb-hinge": Problem("imdb", "hinge"),
    "imdb-squared-hinge": Problem("imdb", "squared_hinge"),
    "imdb-l1-logistic": Problem("imdb", "logistic", "l1", C=10),
    "flights-logistic": Problem("flights", "logistic", C=0.3, fit_intercept=True),
    "flights-hinge": Problem("flights", "hinge", C=0.1),
    "flights-l1-logistic": Problem("flights", "logistic", "l1", C=0.3),
    "wordnet-multinomial": Problem("wordnet", "multinomial", C=10, fit_intercept=True),
    "wordnet-ovr-svm": Problem("wordnet", "squared_hinge"),
    "table-logistic": Problem("flights_table", "logistic", fit_intercept=True),
    "credit-logistic": Problem("credit", "logistic", fit_intercept=True),
    "credit-squared-hinge": Problem("credit", "squared_hinge", fit_intercept=True),
    "shirts-logistic": Problem("shirts", "logistic", fit_intercept=True),
    "shirts-hinge": Problem("shirts", "hinge", C=0.1),
    "fashion-multinomial": Problem("fashion", "multinomial", C=0.1, fit_intercept=True),
    "cancer-logistic": Problem("cancer", "logistic", fit_intercept=True),
}


def filter_names(names: Iterable[str], substrings: list[str]) -> list[str]:
    """Return the names that contain at least one of `substrings`."""
    return [name for name in names if any(substring in name for substring in substrings)]
