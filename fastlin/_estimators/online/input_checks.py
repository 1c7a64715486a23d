"""Validation of the samples, weights and coefficients that are passed to an online classifier."""

from typing import Any, NamedTuple

import numpy as np

from fastlin._data.single_row import Row
from fastlin._estimators.online.model_state import IncrementalModelState
from fastlin._kernels.online.learner import MAX_ONLINE_WEIGHT
from fastlin._utils.arrays import Floats
from fastlin.exceptions import InputError

MAX_ABS_COEF = 1e100  # keeps the product with any accepted feature value finite
NEGATIVE_VALUES_HINT = "Winnow1 and Winnow2 require non-negative values. Use variant='balanced'."


class Coefficients(NamedTuple):
    """Coefficients in the layout of `OnlineState`."""

    coef: Floats  # shape (n_features, n_scores)
    intercept: Floats  # shape (n_scores,)


def check_weight_limit(weights: Floats | None) -> None:
    """Raise `ValueError` if a sample weight, a class weight or their product exceeds `MAX_ONLINE_WEIGHT`."""
    if weights is not None and weights.max() > MAX_ONLINE_WEIGHT:
        raise ValueError(
            f"The product of sample_weight and class_weight is {weights.max():g}, which exceeds the limit of"
            f" {MAX_ONLINE_WEIGHT:g}."
        )


def check_row_non_negative(row: Row) -> None:
    """Raise `InputError` if `row` has a negative value."""
    if row.values.min(initial=0) >= 0:
        return
    entry = int(row.values.argmin())
    reason = f"x has {row.values[entry]:g} at {row.describe_entry(entry)}."
    raise InputError(reason, row.locate_entry(entry), hint=NEGATIVE_VALUES_HINT)


def validate_new_coefficients(
    model_state: IncrementalModelState, coef: Any, intercept: Any, names: tuple[str, str]
) -> Coefficients | None:
    """Validate coefficients from the user. Return None if they equal those of `model_state`.

    Parameters
    ----------
    coef : array or sparse matrix of shape (n_scores, n_features), or None for the current values
    intercept : array of shape (n_scores,), or None for the current values
    names : tuple of str
        The names of `coef` and `intercept` in error messages.
    """
    coef_name, intercept_name = names
    current_intercept = model_state.compute_intercepts()
    if intercept is None:
        intercept = current_intercept
    else:
        intercept = _validate_array(intercept, current_intercept.shape, intercept_name)
    is_same_intercept = np.array_equal(intercept, current_intercept)
    if coef is None and is_same_intercept:
        return None

    current_coef = model_state.compute_coef()
    coef = current_coef if coef is None else _validate_array(coef, current_coef.T.shape, coef_name).T
    if is_same_intercept and np.array_equal(coef, current_coef):
        return None
    if model_state.state.config.positive_only and coef.min() < 0:
        raise ValueError(f"{coef_name} has negative values, which requires variant='balanced'.")
    return Coefficients(coef, intercept)


def _validate_array(values: Any, shape: tuple[int, ...], name: str) -> Floats:
    """Return `values` as a float64 array of `shape`. A leading axis of length 1 may be omitted."""
    array = np.asarray(values.toarray() if hasattr(values, "toarray") else values, dtype=np.float64)
    if array.shape != shape and not (shape[0] == 1 and array.shape == shape[1:]):
        raise ValueError(f"{name} has shape {array.shape}, but the features and classes require shape {shape}.")
    if not np.abs(array).max(initial=0) < MAX_ABS_COEF:
        raise ValueError(f"{name} must be finite, with absolute values below {MAX_ABS_COEF:g}.")
    return array.reshape(shape)
