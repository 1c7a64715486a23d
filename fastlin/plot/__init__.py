"""Plots of fitted models. This module requires the `plot` extra.

Each function draws on `ax`, or on a new figure if `ax` is None, and returns the Matplotlib axes.
"""

from fastlin.plot.bars import contributions, weights
from fastlin.plot.feature_space import boundary, projection
from fastlin.plot.metrics import precision_recall, roc
from fastlin.plot.training import convergence, path, step_sizes

__all__ = [
    "boundary",
    "contributions",
    "convergence",
    "path",
    "precision_recall",
    "projection",
    "roc",
    "step_sizes",
    "weights",
]
