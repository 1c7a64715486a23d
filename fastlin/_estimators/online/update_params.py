"""Validation of the parameters that several online classifiers share, as fields of an `UpdateConfig`."""

from typing import Any

import numpy as np

from fastlin._optimize.online.update_config import UpdateConfig
from fastlin._utils import validation

# These limits keep the products in an update within the range of float64.
MAX_PARAMETER_VALUE = 1e30
MIN_ETA0 = 1e-100


def apply_intercept_and_average(config: UpdateConfig, fit_intercept: Any, average: Any) -> UpdateConfig:
    """Return `config` with the `fit_intercept` and `average` parameters. Only mistake-driven updates accept "auto"."""
    is_auto = config.mistake_driven and isinstance(average, str) and average == "auto"
    if is_auto or isinstance(average, np.bool_):
        average = bool(average)
    return config._replace(
        fit_intercept=validation.check_bool("fit_intercept", fit_intercept),
        average_from=validation.check_integer("average", average, 0),
    )


def apply_precondition(config: UpdateConfig, precondition: Any, *, is_supported: bool) -> UpdateConfig:
    """Return `config` with the `precondition` parameter, which a classic update rule validates and ignores."""
    return config._replace(preconditioned=validation.check_bool("precondition", precondition) and is_supported)


def apply_penalty(config: UpdateConfig, penalty: Any, alpha: Any, l1_ratio: Any) -> UpdateConfig:
    """Return `config` with `l1 = alpha * ratio` and `l2 = alpha * (1 - ratio)`, for the L1 ratio of `penalty`."""
    penalty = validation.check_choice("penalty", penalty, ("l2", "l1", "elasticnet", None))
    alpha = validation.check_number("alpha", alpha, 0, MAX_PARAMETER_VALUE)
    if l1_ratio is not None or penalty == "elasticnet":
        l1_ratio = validation.check_l1_ratio(l1_ratio)
    if penalty is None:
        return config._replace(l1=0.0, l2=0.0)
    ratio = {"l2": 0.0, "l1": 1.0, "elasticnet": l1_ratio}[penalty]
    return config._replace(l1=alpha * ratio, l2=alpha * (1 - ratio))


def check_eta0(eta0: Any) -> float:
    """Return the initial step size as a float, or raise an error if it is not positive or is out of range."""
    return validation.check_number("eta0", eta0, MIN_ETA0, MAX_PARAMETER_VALUE)
