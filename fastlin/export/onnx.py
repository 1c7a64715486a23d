"""Conversion of a model to an ONNX graph, which computes its scores, labels and probabilities.

Each `_add_*` function appends nodes to the graph, and returns the name of the tensor that holds its result.
"""

from typing import Any

import numpy as np

import fastlin
from fastlin._estimators.base import BaseLinearClassifier, requires_float64_input
from fastlin._estimators.kernel.predictor import KernelPredictor
from fastlin._estimators.thread_safety import reads_model
from fastlin._prediction.predictor import Predictor
from fastlin._prediction.scheme import JOINT_SCHEMES
from fastlin._utils.arrays import Array
from fastlin.export.checks import get_exportable_predictor
from fastlin.export.onnx_graph import GraphBuilder

INPUT_NAME = "X"
BATCH_DIMENSION = "rows"
MAX_CONSTANT_BYTES = 2**31 - 2**20  # a protocol buffer is limited to 2 GiB, including the nodes
FLOAT64_BYTES = 8
LOG_OFFSET = 1e-300  # keeps the logarithm of a zero probability finite


@reads_model
def to_onnx(model: BaseLinearClassifier, *, input_dtype: Any = "auto") -> Any:
    """Convert a fitted model to an `onnx.ModelProto`.

    The graph has one input, "X", of shape (n_samples, n_features). Its first output is "label". The second is
    "probabilities", or "scores" if the model has no probabilities, and has the shape (n_samples, n_classes). X must be
    finite: a row that contains NaN gives NaN in the second output.

    Parameters
    ----------
    model : fitted fastlin classifier
    input_dtype : "auto", float32 or float64
        The dtype of the input. "auto" is float32, unless rounding the features to float32 would change the predictions,
        as it does if they depend on the difference between two Unix times.
    """
    predictor = get_exportable_predictor(model)
    graph = GraphBuilder()
    labels = _convert_labels(predictor.classes)
    class_shape: list[str | int] = [BATCH_DIMENSION, len(labels)]

    graph.add_input(
        INPUT_NAME, _resolve_input_dtype(model, input_dtype), [BATCH_DIMENSION, predictor.pipeline.n_features]
    )
    # The graph computes in float64. ONNX's LinearClassifier operator sums in float32, in which the difference of two
    # large features, such as timestamps, is lost to rounding.
    X = graph.cast(INPUT_NAME, np.float64)
    terms = _add_kernel(graph, predictor, X) if isinstance(predictor, KernelPredictor) else X
    scores = _add_scores(graph, predictor, terms)
    calibrated_scores = _add_calibration(graph, predictor, scores)

    y_pred = _add_prediction(graph, predictor, scores, calibrated_scores, labels)
    graph.add_output(
        "label", y_pred, labels.dtype, class_shape if predictor.scheme == "multilabel" else [BATCH_DIMENSION]
    )
    if predictor.link:
        probabilities = _add_probabilities(graph, predictor, calibrated_scores)
        graph.add_output("probabilities", graph.cast(probabilities, np.float32), np.float32, class_shape)
    else:
        graph.add_output("scores", graph.cast(scores, np.float32), np.float32, class_shape)
    return graph.build_model(type(model).__name__, fastlin.__version__)


def _resolve_input_dtype(model: BaseLinearClassifier, input_dtype: Any) -> type[np.floating[Any]]:
    if isinstance(input_dtype, str) and input_dtype == "auto":
        return np.float64 if requires_float64_input(model) else np.float32
    for dtype in np.float32, np.float64:
        if input_dtype in (dtype, dtype.__name__):
            return dtype
    raise ValueError(f"input_dtype must be 'auto', float32 or float64, not {input_dtype!r}.")


def _convert_labels(classes: Array) -> Array:
    """Return `classes` with a dtype that ONNX supports, or raise `ValueError` if that would change a value."""
    values = np.asarray(classes).tolist()
    if all(isinstance(label, str) for label in values):
        return np.array(values, object)
    labels = np.array(values)
    is_datetime = np.asarray(classes).dtype.kind in "mM"
    if labels.dtype.kind not in "bif" or labels.tolist() != values or is_datetime:
        raise ValueError(f"ONNX supports strings, booleans and 64-bit numbers as labels, not {classes!r:.80}.")
    return labels


def _check_constant_size(n_values: int) -> None:
    n_bytes = FLOAT64_BYTES * n_values
    if n_bytes > MAX_CONSTANT_BYTES:
        raise ValueError(
            f"An ONNX model is limited to 2 GiB, but this model requires {n_bytes / 2**30:.1f} GiB. Use `save`."
        )


def _get_class_coefficients(predictor: Predictor) -> tuple[Array, Array]:
    """Return a row of coefficients and an intercept for each class. The two rows of a binary model are -w and w."""
    _check_constant_size(len(predictor.classes) * predictor.n_terms)
    coef = np.asarray(predictor.get_dense_coef(), np.float64)
    intercepts = predictor.get_intercept()
    if not (np.isfinite(coef).all() and np.isfinite(intercepts).all()):
        raise ValueError("coef_ or intercept_ is not finite.")
    if predictor.scheme == "binary":
        return np.vstack([-coef, coef]), np.append(-intercepts, intercepts)
    return coef, intercepts


def _add_kernel(graph: GraphBuilder, predictor: KernelPredictor, X: str) -> str:
    """Compute the kernel between each sample and each landmark."""
    landmarks = predictor.kernel_fit.landmarks
    kernel = landmarks.kernel
    points = landmarks.points
    if kernel.name not in ("rbf", "poly", "linear", "precomputed"):
        raise ValueError(
            f"to_onnx supports the kernels 'rbf', 'poly', 'linear' and 'precomputed', not {kernel.name!r}."
        )
    if kernel.name == "precomputed":
        return graph.apply("Gather", X, points, axis=1)

    _check_constant_size(landmarks.n_landmarks * (points.shape[1] + len(predictor.classes) + 1))
    points = np.array(points.toarray() if hasattr(points, "toarray") else points, np.float64)
    if kernel.name == "rbf":
        return _add_rbf_kernel(graph, X, points, float(kernel.gamma))
    dot_products = graph.apply("MatMul", X, np.ascontiguousarray(points.T))
    if kernel.name == "linear":
        return dot_products
    scaled_products = graph.apply("Mul", dot_products, float(kernel.gamma))
    return graph.apply("Pow", graph.apply("Add", scaled_products, float(kernel.coef0)), float(kernel.degree))


def _add_rbf_kernel(graph: GraphBuilder, X: str, points: Array, gamma: float) -> str:
    """Compute `exp(gamma * (2 x.z - |x|^2 - |z|^2))` for each sample x and each landmark z."""
    # Centring avoids catastrophic cancellation if the features have large offsets.
    center = points.mean(axis=0)
    X = graph.apply("Sub", X, center)
    points = points - center
    dot_products = graph.apply("MatMul", X, np.ascontiguousarray(points.T))
    squared_norms = graph.apply("Add", graph.apply("ReduceSumSquare", X, axes=[1]), (points**2).sum(axis=1))
    negative_distances = graph.apply("Sub", graph.apply("Add", dot_products, dot_products), squared_norms)
    return graph.apply("Exp", graph.apply("Mul", negative_distances, gamma))


def _add_scores(graph: GraphBuilder, predictor: Predictor, features: str) -> str:
    """Compute the scores, of shape (n_samples, n_classes)."""
    coef, intercepts = _get_class_coefficients(predictor)
    if predictor.binarize_threshold is not None:
        indicators = graph.cast(graph.apply("Greater", features, float(predictor.binarize_threshold)), np.float64)
        zero_or_nan = graph.apply("Sub", features, features)  # propagates NaN, which the comparison turns into 0
        features = graph.apply("Add", indicators, zero_or_nan)
    return graph.apply("Add", graph.apply("MatMul", features, np.ascontiguousarray(coef.T)), intercepts)


def _add_calibration(graph: GraphBuilder, predictor: Predictor, scores: str) -> str:
    if predictor.calibration is None:
        return scores
    slopes, offsets = predictor.calibration
    if predictor.scheme == "binary":
        offsets = np.append(-offsets, offsets)
    return graph.apply("Add", graph.apply("Mul", scores, slopes), offsets)


def _add_prediction(
    graph: GraphBuilder, predictor: Predictor, scores: str, calibrated_scores: str, labels: Array
) -> str:
    """Compute the predicted labels, or the indicator matrix of a multilabel model."""
    if predictor.scheme not in ("binary", "multilabel"):
        return graph.apply("Gather", labels, graph.apply("ArgMax", calibrated_scores, axis=1, keepdims=0))
    is_binary = predictor.scheme == "binary"
    if is_binary:
        scores = graph.apply("Gather", scores, np.array(1), axis=1)  # the column of the positive class
    threshold = np.asarray(predictor.threshold, np.float64)
    is_positive = graph.cast(graph.apply("Greater", scores, threshold), np.int64)
    return graph.apply("Gather", labels, is_positive) if is_binary else is_positive


def _add_probabilities(graph: GraphBuilder, predictor: Predictor, scores: str) -> str:
    if predictor.scheme in JOINT_SCHEMES:
        return graph.apply("Softmax", scores, axis=1)
    # One-vs-rest probabilities are normalised as logarithms, which stay accurate even if all of them underflow.
    if predictor.link == "modified_huber":
        unclipped = graph.apply("Mul", graph.apply("Add", scores, 1.0), 0.5)
        clipped = graph.apply("Clip", unclipped, 0.0, 1.0)
        log_probabilities = graph.apply("Log", graph.apply("Add", clipped, LOG_OFFSET))
    else:
        log_probabilities = _add_log_sigmoid(graph, scores)
    if predictor.scheme in ("binary", "multilabel"):
        return graph.apply("Exp", log_probabilities)
    return graph.apply("Softmax", log_probabilities, axis=1)


def _add_log_sigmoid(graph: GraphBuilder, scores: str) -> str:
    """Compute `min(s, 0) - log(1 + exp(-|s|))`, which does not overflow."""
    magnitudes = graph.apply("Abs", scores)
    exponentials = graph.apply("Exp", graph.apply("Neg", magnitudes))
    log_terms = graph.apply("Log", graph.apply("Add", exponentials, 1.0))
    negative_parts = graph.apply("Mul", graph.apply("Sub", scores, magnitudes), 0.5)
    return graph.apply("Sub", negative_parts, log_terms)
