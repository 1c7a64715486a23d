"""Validation of `sample_weight` and `class_weight`, and their combination into one weight for each sample."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastlin._data.adapters.frames import as_numpy_array
from fastlin._data.device.detection import require_host_array
from fastlin._data.labels import Labels
from fastlin._utils.arrays import Floats, as_aligned_contiguous
from fastlin.exceptions import InputError, Location


def validate_sample_weight(sample_weight: Any, n_samples: int, *, allow_all_zero: bool = False) -> Floats | None:
    """Return finite, non-negative weights of shape (n_samples,), or None for None. A scalar is broadcast."""
    if sample_weight is None:
        return None
    sample_weight = require_host_array("sample_weight", sample_weight)
    try:
        weights = as_numpy_array(sample_weight, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must hold numbers: {error}") from None
    if weights.ndim == 0:
        weights = np.full(n_samples, weights)
    if weights.shape != (n_samples,):
        raise InputError(f"sample_weight has shape {weights.shape}, but X has {n_samples} rows.")
    if not (weights.min() >= 0 and weights.max() < np.inf):
        is_valid = (weights >= 0) & (weights < np.inf)
        row = int(is_valid.argmin())
        raise InputError(
            f"sample_weight must be finite and not negative, but it is {weights[row]} at row {row}.", Location(row=row)
        )
    if not allow_all_zero and weights.max() == 0:
        raise InputError("Every sample_weight is zero: at least one weight must be above zero.")
    return as_aligned_contiguous(weights)


def apply_class_weight(labels: Labels, class_weight: Any, sample_weight: Floats | None) -> Floats | None:
    """Return each sample's weight times the weight of its class, or None if both arguments are None.

    `class_weight` is None, a dict from label to weight, or "balanced", which gives each class the same total weight.
    """
    if class_weight is None:
        return sample_weight
    if isinstance(class_weight, Mapping):
        class_factors = resolve_class_weight(class_weight, labels.classes.tolist())
    else:
        class_totals = np.bincount(labels.codes, sample_weight, len(labels.classes))
        balanced_total = class_totals.sum() / np.count_nonzero(class_totals)
        class_factors = balanced_total / np.where(class_totals > 0, class_totals, np.inf)
    sample_factors = class_factors[labels.codes]
    return sample_factors if sample_weight is None else sample_factors * sample_weight


def resolve_class_weight(
    class_weight: Mapping[Any, Any], classes: list[Any], *, allow_unknown_labels: bool = False
) -> Floats:
    """Validate a `class_weight` dict and return the weight of each class, which defaults to 1.

    `allow_unknown_labels` is for incremental training, in which a key may be a class that has not occurred yet.
    """
    for label, weight in class_weight.items():
        if not (isinstance(weight, numbers.Real) and 0 <= float(weight) < np.inf):
            raise ValueError(f"class_weight must be finite and not negative, but it is {weight!r} for {label!r}.")
    # A cross-validation fold may lack a class, so an unknown key is an error only if some class also has no key.
    unknown_labels = set(class_weight) - set(classes)
    if unknown_labels and not allow_unknown_labels and not all(label in class_weight for label in classes):
        raise ValueError(f"class_weight names {sorted(unknown_labels, key=repr)}, but the classes in y are {classes}.")
    return np.array([class_weight.get(label, 1.0) for label in classes], dtype=np.float64)
