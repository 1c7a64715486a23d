"""Validation of true labels against the classes of a fitted model."""

from typing import Any

import numpy as np

from fastlin._data.dataset import Dataset
from fastlin._data.device.detection import is_device_array
from fastlin._data.labels import Labels
from fastlin._data.multilabel import MultilabelTargets, encode_targets
from fastlin._data.sample_weights import validate_sample_weight
from fastlin._prediction.predictor import Predictor


def validate_targets(predictor: Predictor, y: Any, n_samples: int) -> Labels | MultilabelTargets:
    """Encode `y` by its own distinct values. Raise `ValueError` if it is not the kind of target that the model has."""
    targets = encode_targets(y, n_samples)
    classes = predictor.classes
    if predictor.scheme == "multilabel":
        if isinstance(targets, Labels) or len(targets.classes) != len(classes):
            raise ValueError(f"y must be an indicator matrix of the model's {len(classes)} labels.")
    elif isinstance(targets, MultilabelTargets):
        raise ValueError(f"y is an indicator matrix, but the model's classes are {classes}.")
    elif isinstance(targets.classes[0], str) != isinstance(classes[0], str):
        raise ValueError(f"y has labels such as {targets.classes[0]}, but the model's classes are {classes}.")
    return targets


def validate_test_data(predictor: Predictor, X: Any, y: Any, sample_weight: Any) -> Dataset:
    """Validate the in-memory or device arguments of `score`. The targets and the weights are on the host."""
    if is_device_array(X):
        from fastlin._data.device.conversion import copy_to_host
        from fastlin._prediction.device import transform_device_array

        device_matrix = transform_device_array(predictor, X)
        y = copy_to_host("y", y, device_matrix.backend)
        sample_weight = copy_to_host("sample_weight", sample_weight, device_matrix.backend)
        X = device_matrix
    matrix = predictor.pipeline.transform(X)
    targets = validate_targets(predictor, y, matrix.n_samples)
    return Dataset(matrix, targets, validate_sample_weight(sample_weight, matrix.n_samples))


def align_targets(
    predictor: Predictor, targets: Labels | MultilabelTargets, *, allow_unknown: bool = False
) -> Labels | MultilabelTargets:
    """Return `targets` with codes that index `predictor.classes`.

    A label that the model does not have gets the code -1 if `allow_unknown`, and otherwise raises `ValueError`.
    """
    if isinstance(targets, MultilabelTargets) or targets.classes is predictor.classes:
        return targets
    class_indices = {label: index for index, label in enumerate(np.asarray(predictor.classes).tolist())}
    labels = targets.classes.tolist()
    codes = np.array([class_indices.get(label, -1) for label in labels], np.int32)
    if not allow_unknown and codes.min() < 0:
        raise ValueError(f"y has the label {labels[codes.argmin()]!r}, which the model has not seen.")
    return Labels(predictor.classes, codes[targets.codes])


def encode_known_targets(predictor: Predictor, y: Any, n_samples: int) -> Labels | MultilabelTargets:
    """Encode `y` by `predictor.classes`. Raise `ValueError` if it has any other label."""
    return align_targets(predictor, validate_targets(predictor, y, n_samples))
