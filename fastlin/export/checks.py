"""The checks that a model must pass for every export format."""

from fastlin._estimators.base import BaseLinearClassifier
from fastlin._prediction.predictor import Predictor


def get_exportable_predictor(model: object) -> Predictor:
    """Return the predictor of a fitted fastlin classifier. Raise if it has only one class, or has preprocessing."""
    if not isinstance(model, BaseLinearClassifier):
        raise TypeError(f"model must be one of fastlin's classifiers, not a {type(model).__name__}.")
    predictor = model.get_predictor()
    if len(predictor.classes) < 2:
        raise ValueError("The model has been trained on only one class, but an export requires at least two.")
    if has_preprocessing(model):
        raise ValueError(
            "The export format cannot represent the model's preprocessing of text or tables. To export only the"
            " coefficients, and compute the features elsewhere, set preprocessor_ to None."
        )
    return predictor


def has_preprocessing(model: BaseLinearClassifier) -> bool:
    """Return whether the model has a preprocessor that changes its input."""
    preprocessor = model.get_predictor().pipeline.preprocessor
    return preprocessor is not None and not preprocessor.is_identity
