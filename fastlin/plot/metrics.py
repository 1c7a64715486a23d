"""ROC curves, precision-recall curves and confusion matrices."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastlin._data.labels import Labels
from fastlin._estimators.base import BaseLinearClassifier
from fastlin._estimators.thread_safety import reads_model
from fastlin._prediction.evaluation import ClassificationMetrics
from fastlin._prediction.targets import encode_known_targets
from fastlin._prediction.threshold_curve import ThresholdCurve
from fastlin.plot.common import add_legend, escape_label, get_class_color, get_or_create_axes

# With more classes than these, a confusion matrix has no room for its counts or its tick labels.
MAX_ANNOTATED_CLASSES = 12
MAX_LABELLED_CLASSES = 40
MAX_UNROTATED_CHARACTERS = 30  # of all tick labels together
UNIT_AXIS_LIMITS = (-0.02, 1.02)


@reads_model
def roc(model: BaseLinearClassifier, X: Any, y: Any, *, ax: Any = None) -> Any:
    """Plot the one-vs-rest ROC curve of each class, with a marker at the model's current operating point.

    For a binary model, only the curve of the positive class is drawn.
    """
    ax = get_or_create_axes(ax)
    _draw_roc_curves(ax, _evaluate_model(model, X, y), model.classes_.tolist())
    return ax


@reads_model
def precision_recall(model: BaseLinearClassifier, X: Any, y: Any, *, ax: Any = None) -> Any:
    """Plot the one-vs-rest precision-recall curve of each class, with a marker at the current operating point.

    For a binary model, only the curve of the positive class is drawn.
    """
    ax = get_or_create_axes(ax)
    _draw_precision_recall_curves(ax, _evaluate_model(model, X, y), model.classes_.tolist())
    return ax


def draw_evaluation(figure: Any, metrics: ClassificationMetrics, labels: Sequence[str]) -> None:
    """Fill an empty `figure` with the ROC and precision-recall curves and, unless multilabel, the confusion matrix."""
    if metrics.is_multilabel:
        roc_ax, precision_recall_ax = figure.subplots(1, 2)
    else:
        confusion_ax, roc_ax, precision_recall_ax = figure.subplots(1, 3)
        _draw_confusion_matrix(confusion_ax, metrics, labels)
    _draw_roc_curves(roc_ax, metrics, labels)
    roc_ax.set_title("ROC")
    _draw_precision_recall_curves(precision_recall_ax, metrics, labels)
    precision_recall_ax.set_title("Precision and recall")


def _evaluate_model(model: BaseLinearClassifier, X: Any, y: Any) -> ClassificationMetrics:
    predictor = model.get_predictor()
    matrix = predictor.pipeline.transform(X)
    targets = encode_known_targets(predictor, y, matrix.n_samples)
    y_true = targets.codes if isinstance(targets, Labels) else targets.indicator.toarray() == 1
    metrics = ClassificationMetrics(predictor)
    metrics.add(predictor.compute_scores(matrix), y_true)
    if np.isnan(metrics.class_metrics["auc"]).all():
        raise ValueError("y has only one class, but a curve requires both positive and negative samples.")
    return metrics


def _iter_curves(metrics: ClassificationMetrics) -> Iterator[tuple[int, ThresholdCurve]]:
    """Yield the index and the curve of each class to plot, skipping those without positive and negative samples."""
    class_indices = [metrics.positive_index] if metrics.is_binary else range(metrics.n_classes)
    for class_index in class_indices:
        curve = metrics.compute_threshold_curve(class_index)
        if curve is not None:
            yield class_index, curve


def _draw_roc_curves(ax: Any, metrics: ClassificationMetrics, labels: Sequence[Any]) -> None:
    class_metrics = metrics.class_metrics
    lines = []
    legend_labels = []
    for class_index, curve in _iter_curves(metrics):
        color = get_class_color(class_index)
        lines += ax.plot(curve.false_positive_rate, curve.recall, color=color)
        legend_labels.append(f"{escape_label(labels[class_index])}: AUC {curve.auc:.3f}")

        recall = class_metrics["recall"][class_index]
        n_true_positives = recall * class_metrics["support"][class_index]
        n_false_positives = class_metrics["predicted"][class_index] - n_true_positives
        ax.scatter(n_false_positives / curve.total_negatives, recall, color=color, zorder=3)
    ax.plot([0, 1], [0, 1], color="0.7", linestyle="--", linewidth=0.8)
    add_legend(ax, lines, legend_labels, loc="lower right")
    ax.set(xlabel="false positive rate", ylabel="recall", xlim=UNIT_AXIS_LIMITS, ylim=UNIT_AXIS_LIMITS)


def _draw_precision_recall_curves(ax: Any, metrics: ClassificationMetrics, labels: Sequence[Any]) -> None:
    class_metrics = metrics.class_metrics
    lines = []
    legend_labels = []
    for class_index, curve in _iter_curves(metrics):
        color = get_class_color(class_index)
        # Precision is undefined at the first threshold, where no sample is predicted positive. Repeat the next value.
        precisions = np.append(curve.precision[1], curve.precision[1:])
        lines += ax.plot(curve.recall, precisions, color=color, drawstyle="steps-pre")
        average_precision = np.diff(curve.recall) @ curve.precision[1:]
        legend_labels.append(f"{escape_label(labels[class_index])}: AP {average_precision:.3f}")

        recall = class_metrics["recall"][class_index]
        if recall > 0:
            ax.scatter(recall, class_metrics["precision"][class_index], color=color, zorder=3)
    add_legend(ax, lines, legend_labels, loc="lower left")
    ax.set(xlabel="recall", ylabel="precision", xlim=UNIT_AXIS_LIMITS, ylim=UNIT_AXIS_LIMITS)


def _draw_confusion_matrix(ax: Any, metrics: ClassificationMetrics, labels: Sequence[str]) -> None:
    n_classes = len(labels)
    counts = metrics.confusion
    row_fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ax.imshow(row_fractions, cmap="Blues", vmin=0, vmax=1)
    if n_classes <= MAX_LABELLED_CLASSES:
        tick_labels = [escape_label(label) for label in labels]
        n_characters = sum(map(len, tick_labels))
        ax.set_xticks(np.arange(n_classes), tick_labels, rotation=90 if n_characters > MAX_UNROTATED_CHARACTERS else 0)
        ax.set_yticks(np.arange(n_classes), tick_labels)
    if n_classes <= MAX_ANNOTATED_CLASSES:
        font_size = 11 - n_classes / 2.5
        for (row, column), count in np.ndenumerate(counts):
            text_color = "white" if row_fractions[row, column] > 0.5 else "black"
            ax.text(column, row, count, ha="center", va="center", color=text_color, fontsize=font_size)
    ax.set(xlabel="predicted", ylabel="true", title="Confusion matrix")
