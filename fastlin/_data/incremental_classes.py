"""The classes of a model that is trained incrementally."""

import itertools
from typing import Any

import numpy as np

from fastlin._data.labels import Labels, encode_labels
from fastlin._utils.arrays import Array
from fastlin.exceptions import InputError, InputTypeError


def check_classes_sorted(classes: Array) -> None:
    """Raise `ValueError` unless `classes` is strictly increasing.

    Labels are encoded by binary search in `classes`, and the kernels do not check the resulting codes.
    """
    labels = classes.tolist()
    if not all(previous < following for previous, following in itertools.pairwise(labels)):
        raise ValueError(f"classes_ must be in sorted order to continue training, but is {labels!r:.200}.")


def validate_declared_classes(
    classes: Any, labels: Labels, known_classes: Array | None, *, fixed: bool
) -> Array | None:
    """Validate the `classes` argument of `partial_fit`.

    Parameters
    ----------
    classes : array-like or None
    labels : Labels
        The batch's labels, all of which must be in `classes`.
    known_classes : ndarray or None
        The model's current classes, all of which must be in `classes`.
    fixed : bool
        Whether an earlier call declared `known_classes`, in which case `classes` may not add any.

    Returns
    -------
    ndarray or None
        The sorted classes, or None if `classes` is None or repeats the earlier declaration.
    """
    if classes is None:
        return None
    declared = classes.tolist() if isinstance(classes, np.ndarray) else list(classes)
    if fixed and known_classes is not None and declared == known_classes.tolist():
        return None
    sorted_classes = np.empty(0)
    if declared:
        sorted_classes = encode_labels(classes if hasattr(classes, "shape") else declared, len(declared)).classes
    if len(sorted_classes) < 2:
        raise ValueError(f"classes must list at least two labels, not {classes!r}.")
    if known_classes is not None:
        known = known_classes.tolist()
        is_compatible = set(declared) == set(known) if fixed else set(declared) >= set(known)
        if not is_compatible:
            raise ValueError(f"classes={declared!r:.200} is not the same as on the last call: {known!r:.200}.")
    merge_classes(sorted_classes, labels.classes, fixed=True)  # raises for an undeclared label
    return sorted_classes


def merge_classes(known_classes: Array, batch_classes: Array, *, fixed: bool) -> Array:
    """Return the sorted union of both arrays, which is `known_classes` itself if the batch has no new class.

    If `fixed`, a new class raises `InputError`.
    """
    known = known_classes.tolist()
    known_set = set(known)
    new_indices = [index for index, label in enumerate(batch_classes.tolist()) if label not in known_set]
    if not new_indices:
        return known_classes
    new_classes = batch_classes[new_indices]
    if fixed:
        raise InputError(f"y has the label {new_classes.tolist()[0]!r}, which is not among the classes {known!r:.200}.")
    all_labels = known + new_classes.tolist()
    try:
        order = sorted(range(len(all_labels)), key=all_labels.__getitem__)
    except TypeError as error:
        raise InputTypeError(f"y mixes labels of different types with those seen before: {error}") from None
    merged = np.concatenate([known_classes, new_classes])
    if merged.tolist() != all_labels:  # promotion to float has rounded a large integer
        merged = np.array(all_labels, dtype=object)
    return merged[order]
