"""Validation of the arguments of `LinearClassifier.from_weights`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.adapters import frames
from fastlin._data.adapters.frames import get_column_names
from fastlin._data.labels import encode_labels
from fastlin._utils.arrays import Array, Floats


class UserCoefficients(NamedTuple):
    coef: Floats  # shape (n_scores, n_features)
    intercept: Floats  # shape (n_scores,)
    classes: Array
    feature_names: Array | None


def validate_user_coefficients(weights: Any, intercept: Any, classes: Any) -> UserCoefficients:
    """Convert the arguments of `from_weights` to arrays. Two rows of coefficients become their difference."""
    feature_names = get_column_names(weights)
    if _is_series_indexed_by_name(weights):
        weights = dict(weights.items())
    if isinstance(weights, Mapping):
        class_dicts, classes = _split_by_class(weights, classes)
        feature_names = _collect_feature_names(class_dicts)
        weights = [[class_dict.get(name, 0.0) for name in feature_names] for class_dict in class_dicts]

    coef = np.atleast_2d(_convert_to_finite_array("weights", weights, feature_names))
    if coef.ndim != 2 or coef.size == 0:
        raise ValueError(
            f"weights must hold a weight for each feature, or a row for each class, but has shape {coef.shape}."
        )
    n_rows = len(coef)
    classes = _validate_classes(classes, max(n_rows, 2))
    intercept = _validate_intercept(intercept, classes, n_rows)
    if n_rows == 2:
        coef = np.diff(coef, axis=0)
        intercept = np.diff(intercept)
    return UserCoefficients(np.asfortranarray(coef), intercept, classes, feature_names)


def _is_series_indexed_by_name(weights: Any) -> bool:
    is_series = frames.is_pandas_series(weights)
    return is_series and weights.index.is_unique and all(isinstance(name, str) for name in weights.index)


def _split_by_class(weights: Mapping[Any, Any], classes: Any) -> tuple[list[Mapping[Any, Any]], Any]:
    """Return a dict from feature name to coefficient for each row of the model, and the classes."""
    is_nested = len(weights) > 0 and all(isinstance(value, Mapping) for value in weights.values())
    if not is_nested:
        return [weights], classes
    if classes is not None or len(weights) < 2:
        raise ValueError("If weights is a dict of dicts, it needs at least two classes as keys, and classes=None.")
    classes = encode_labels(list(weights), len(weights)).classes
    return [weights[label] for label in classes.tolist()], classes


def _collect_feature_names(class_dicts: list[Mapping[Any, Any]]) -> Array:
    """Return the distinct keys in the order of their first appearance."""
    names = dict.fromkeys(name for class_dict in class_dicts for name in class_dict)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"The keys of weights must be feature names, not {name!r}. To use indices, pass a list.")
    return np.fromiter(names, object)


def _validate_classes(classes: Any, n_classes: int) -> Array:
    if classes is None:
        return np.arange(n_classes)
    labels = encode_labels(classes, np.size(classes))
    if not len(labels.codes) == len(labels.classes) == n_classes:
        raise ValueError(f"classes must list {n_classes} different labels, not {classes!r}.")
    return labels.decode()


def _validate_intercept(intercept: Any, classes: Array, n_rows: int) -> Floats:
    if isinstance(intercept, Mapping):
        labels = classes.tolist()
        if n_rows == 1 or not set(intercept).issubset(labels):
            raise ValueError(
                f"intercept has the keys {list(intercept)}, but must be a number, or a dict whose keys are classes"
                " that have a row in weights."
            )
        intercept = [intercept.get(label, 0.0) for label in labels]
    values = _convert_to_finite_array("intercept", intercept, None)
    if values.shape not in ((), (n_rows,)):
        raise ValueError(f"intercept must be a number, or one number for each of the {n_rows} rows of weights.")
    return values + np.zeros(n_rows)


def _convert_to_finite_array(parameter: str, values: Any, feature_names: Array | None) -> Floats:
    try:
        array = np.array(values, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{parameter} must hold numbers: {error}") from None
    is_finite = np.isfinite(np.atleast_1d(array))
    if not is_finite.all():
        column = int(np.argwhere(~is_finite)[0, -1])
        position = column if feature_names is None else feature_names[column]
        raise ValueError(f"{parameter} must be finite, and is not at {position!r}.")
    return array
