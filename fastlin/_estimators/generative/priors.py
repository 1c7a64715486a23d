"""The prior probabilities of the classes."""

from typing import Any

import numpy as np

from fastlin._estimators.generative.constants import TINY
from fastlin._utils import validation
from fastlin._utils.arrays import Floats

IMPOSSIBLE_CLASS_INTERCEPT = -1e30  # finite, but too low for the class ever to be predicted
PRIOR_SUM_TOL = 1e-5


def validate_priors(name: str, values: Any, n_classes: int) -> Floats | None:
    """Return the parameter `name` as an array of `n_classes` probabilities that sum to 1, or None if it is None."""
    if values is None:
        return None
    priors = np.array(validation.check_numbers(name, values, 0, 1))
    if len(priors) != n_classes:
        raise ValueError(
            f"Number of priors must match number of classes: {name} has {len(priors)} for {n_classes} classes."
        )
    if abs(priors.sum() - 1) > PRIOR_SUM_TOL:
        raise ValueError(f"{name} must sum to 1, not {priors.sum():g}.")
    return priors


def compute_finite_log_priors(priors: Floats) -> Floats:
    """Return `log(priors)`, with `IMPOSSIBLE_CLASS_INTERCEPT` instead of minus infinity."""
    return np.where(priors > 0, np.log(np.maximum(priors, TINY)), IMPOSSIBLE_CLASS_INTERCEPT)
