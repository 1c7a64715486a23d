"""Conversion of models to and from LIBLINEAR's format."""

from typing import Any, BinaryIO

import numpy as np

from fastlin._estimators.base import BaseLinearClassifier
from fastlin._estimators.linear.classifier import LinearClassifier, get_loss_and_l1_ratio
from fastlin._estimators.thread_safety import reads_model
from fastlin._prediction.predictor import Predictor
from fastlin._prediction.scheme import JOINT_SCHEMES
from fastlin._utils.arrays import Array, Floats
from fastlin.exceptions import InputError
from fastlin.export.checks import get_exportable_predictor
from fastlin.io.atomic import Path
from fastlin.io.liblinear import SOLVERS, LiblinearModel, read_model, write_model
from fastlin.io.svmlight.columns import SvmlightColumns

# An offset of the intercepts that breaks ties between scores of exactly 0, such as those of an empty row. Rounding
# removes it from any other score.
TIE_BREAK = 1e-300


@reads_model
def to_liblinear(model: BaseLinearClassifier, path: Path | BinaryIO, *, labels_only: bool = False) -> None:
    """Write a model file from which LIBLINEAR predicts the same labels and probabilities as `model`.

    Column j of X is LIBLINEAR's feature j + 1.

    Parameters
    ----------
    model : fitted classifier
    path : path or binary file
    labels_only : bool
        Write the model as an SVM, without probabilities. This is required if LIBLINEAR cannot compute the model's
        probabilities, as with softmax.
    """
    predictor = get_exportable_predictor(model)
    _check_linear_single_label(predictor)
    labels = _convert_labels(predictor.classes)
    if predictor.scheme == "binary":
        labels.reverse()  # LIBLINEAR predicts its first label for a positive score
    link = None if labels_only else predictor.link
    weights, has_custom_threshold = _build_weights(predictor, link)
    if link:
        _check_probabilities(link, predictor.scheme in JOINT_SCHEMES, has_custom_threshold)
    if not np.isfinite(weights).all():
        raise ValueError("LIBLINEAR's format cannot represent an infinite threshold or coefficient.")

    if weights[-1].any():
        bias = 1
    else:
        bias = -1
        weights = weights[:-1]
    write_model(LiblinearModel(_choose_solver_name(model, link), labels, bias, weights.ravel()), path)


def from_liblinear(path: Path) -> LinearClassifier:
    """Read a LIBLINEAR model file as a classifier that makes the same predictions. Its `classes_` is sorted."""
    liblinear_model = read_model(path)
    labels = liblinear_model.labels
    weights = np.reshape(liblinear_model.weights, (-1, liblinear_model.n_scores))
    has_bias = liblinear_model.bias >= 0
    n_features = len(weights) - 1 if has_bias else len(weights)
    if len(labels) < 2:
        raise ValueError("The LIBLINEAR model has only one class.")
    if n_features < 1:
        raise ValueError("The LIBLINEAR model has no features.")

    coef = weights[:n_features]
    intercepts = liblinear_model.bias * weights[-1] if has_bias else np.zeros(weights.shape[1])
    params: dict[str, Any] = {"multi_class": "ovr", "fit_intercept": has_bias} | SOLVERS[liblinear_model.solver]
    if len(labels) > 2:
        # LIBLINEAR breaks a tie in favour of the first label in the file, and fastlin in favour of the smallest label.
        intercepts = intercepts - TIE_BREAK * np.arange(len(labels))
        order = np.argsort(labels)
        return LinearClassifier.from_weights(coef.T[order], intercepts[order], classes=sorted(labels), **params)
    sign = 1 if labels[0] > labels[1] else -1
    intercept = sign * (intercepts[0] - TIE_BREAK)  # LIBLINEAR predicts its second label for a score of 0
    return LinearClassifier.from_weights(sign * coef[:, 0], intercept, classes=sorted(labels), **params)


def _check_linear_single_label(predictor: Predictor) -> None:
    """Raise `ValueError` unless the model predicts one label from a linear function of one-based features."""
    unsupported = None
    if predictor.scheme == "multilabel":
        unsupported = "multilabel models"
    elif predictor.uses_kernel:
        unsupported = "kernels"
    elif predictor.binarize_threshold is not None:
        unsupported = "binarised features"
    if unsupported:
        raise ValueError(f"LIBLINEAR's format cannot represent {unsupported}. Use `save` or `export.to_onnx`.")
    preprocessor = predictor.pipeline.preprocessor
    if isinstance(preprocessor, SvmlightColumns) and preprocessor.base == 0:
        raise ValueError("LIBLINEAR's format cannot represent the zero-based indices of the model's training file.")


def _check_probabilities(link: str, is_softmax: bool, has_custom_threshold: bool) -> None:
    """Raise `ValueError` unless the probabilities are LIBLINEAR's: one-vs-rest sigmoids, with a threshold of 0.5."""
    if has_custom_threshold:
        unsupported = "a threshold together with probabilities"
    elif is_softmax:
        unsupported = "softmax probabilities"
    elif link == "modified_huber":
        unsupported = "modified_huber probabilities"
    else:
        return
    alternative = ", or fit with multi_class='ovr'" if is_softmax else ""
    raise InputError(
        f"LIBLINEAR's format cannot represent {unsupported}.",
        hint=f"Use {{parameter}} to export the model without probabilities{alternative}.",
        parameter="labels_only",
    )


def _convert_labels(classes: Array) -> list[int]:
    labels = np.asarray(classes).tolist()
    for label in labels:
        if not (isinstance(label, int | float) and -(2**31) <= label < 2**31 and label == int(label)):
            raise ValueError(f"LIBLINEAR's format supports only 32-bit integers as labels, not {label!r}.")
    return [int(label) for label in labels]


def _build_weights(predictor: Predictor, link: str | None) -> tuple[Floats, bool]:
    """Fold the calibration or the decision threshold into the coefficients, since LIBLINEAR has neither.

    Returns
    -------
    weights : array of shape (n_features + 1, n_scores)
        The last row holds the intercepts.
    has_custom_threshold : bool
        Whether the model's decision threshold differs from a probability of 0.5.
    """
    is_binary = predictor.scheme == "binary"
    weights = np.vstack([np.asarray(predictor.get_dense_coef(), np.float64).T, predictor.get_intercept()])
    if predictor.calibration is not None and (link or not is_binary):
        slopes, offsets = predictor.calibration
        weights *= slopes
        weights[-1] += offsets
        has_threshold = predictor.explicit_threshold is not None or predictor.probability_threshold not in (None, 0.5)
        return weights, is_binary and has_threshold
    threshold = predictor.threshold if is_binary else 0
    weights[-1] -= threshold
    return weights, bool(threshold != 0)


def _choose_solver_name(model: BaseLinearClassifier, link: str | None) -> str:
    """Return the closest `solver_type`. LIBLINEAR's `predict` uses it only to decide if there are probabilities."""
    if isinstance(model, LinearClassifier):
        loss, l1_ratio = get_loss_and_l1_ratio(model)
        is_l1 = l1_ratio == 1
    else:
        loss = model.get_params(deep=False).get("loss", "")
        is_l1 = False
    if link:
        return "L1R_LR" if is_l1 else "L2R_LR"
    if model.get_predictor().scheme in JOINT_SCHEMES:
        return "MCSVM_CS"
    if is_l1:
        return "L1R_L2LOSS_SVC"
    return "L2R_L1LOSS_SVC_DUAL" if loss == "hinge" else "L2R_L2LOSS_SVC"
