"""The options `--threshold` and `--probability-threshold`, and the report of the decision threshold."""

import argparse
import math

import numpy as np

from fastlin._estimators.base import BaseLinearClassifier
from fastlin._prediction.predictor import Predictor
from fastlin._prediction.scheme import THRESHOLD_SCHEMES
from fastlin._utils.arrays import Floats
from fastlin.exceptions import escape_control_characters


def get_threshold_option(options: argparse.Namespace) -> str | None:
    """Return the name of the threshold option that was passed, if any."""
    if options.threshold is not None:
        return "--threshold"
    return None if options.probability_threshold is None else "--probability-threshold"


def apply_threshold_options(model: BaseLinearClassifier, options: argparse.Namespace) -> None:
    """Replace the saved threshold of the fitted `model`, if a threshold option was passed."""
    option = get_threshold_option(options)
    if option is None:
        return
    predictor = model.get_predictor()
    if predictor.scheme not in THRESHOLD_SCHEMES:
        raise ValueError(
            f"{option} requires a binary or multilabel model, but the model has {len(predictor.classes)} classes."
        )
    if options.probability_threshold is not None and predictor.link is None:
        raise ValueError(f"{option} requires a model with probabilities. Train with --probability, or use --threshold.")
    model.threshold = None if options.threshold is None else options.threshold - predictor.threshold_offset
    model.probability_threshold = options.probability_threshold


def format_threshold(predictor: Predictor, class_labels: list[str]) -> str:
    """Return a sentence that states the threshold of a binary or multilabel model as a score and as a probability."""
    subject = f"The class {class_labels[1]}" if predictor.scheme == "binary" else "A label"
    condition = f"its score exceeds {_format_range(predictor.threshold)}"
    if predictor.link is not None:
        condition += f", which is a probability of {_format_range(predictor.compute_probability_threshold())}"
    return escape_control_characters(f"{subject} is predicted if {condition}.")


def get_threshold_fields(predictor: Predictor) -> dict[str, object]:
    """Return the threshold as a score and as a probability for JSON output, with None where there is no finite one."""
    has_threshold = predictor.scheme in THRESHOLD_SCHEMES
    has_probability = has_threshold and predictor.link is not None
    return {
        "threshold": _to_json_numbers(predictor.threshold) if has_threshold else None,
        "probability_threshold": _to_json_numbers(predictor.compute_probability_threshold())
        if has_probability
        else None,
    }


def _format_range(values: float | Floats) -> str:
    if np.ndim(values) == 0:
        return f"{values + 0.0:.4g}"  # adding 0.0 turns -0.0 into 0.0
    return f"{np.min(values):.4g} to {np.max(values):.4g} (by label)"


def _to_json_numbers(values: float | Floats) -> object:
    if isinstance(values, np.ndarray):
        return [_to_json_numbers(value) for value in values.tolist()]
    return values if math.isfinite(values) else None
