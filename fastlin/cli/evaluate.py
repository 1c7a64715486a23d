"""The command `fastlin eval`."""

import argparse
import json
import math
import os
from typing import Any

import numpy as np

from fastlin._data.labels import encode_labels
from fastlin._estimators.base import BaseLinearClassifier
from fastlin._prediction.evaluation import ClassificationMetrics
from fastlin._prediction.predictor import Predictor
from fastlin._utils.arrays import Array
from fastlin._utils.display import TextTable
from fastlin._utils.imports import import_optional
from fastlin.cli.inputs import format_class_labels, format_label, iter_input_batches, load_model
from fastlin.cli.paths import resolve_output
from fastlin.cli.progress import count_rows
from fastlin.cli.thresholds import format_threshold, get_threshold_fields
from fastlin.exceptions import escape_control_characters, warn
from fastlin.io.atomic import write_atomically
from fastlin.tables.labels import normalize_label

MAX_UNKNOWN_LABELS = 1000  # bounds the size of the confusion matrix if the wrong column is read as the labels
MAX_PRINTED_CONFUSION_CLASSES = 30
IMAGE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")


class _LabelIndex:
    """The index of each label. The model's classes come first, followed by the labels that only the data has."""

    def __init__(self, class_labels: list[str]) -> None:
        self.labels = class_labels
        self.n_classes = len(class_labels)
        self._indices = {normalize_label(label): index for index, label in enumerate(class_labels)}
        self._indices |= {label: index for index, label in enumerate(class_labels)}

    @property
    def unknown_labels(self) -> list[str]:
        return self.labels[self.n_classes :]

    def get_index(self, label: Any) -> int | None:
        """Return the index of `label`, or None. An exact match takes precedence over a normalised one."""
        return self._indices.get(label, self._indices.get(normalize_label(label)))

    def encode(self, y: Array) -> Array:
        """Return the index of each label in `y`, after appending the labels that are new."""
        unique_labels, inverse = encode_labels(y, len(y))
        for label in unique_labels.tolist():
            if self.get_index(label) is None:
                self._indices[normalize_label(label)] = len(self.labels)
                self.labels.append(format_label(label))
        if len(self.unknown_labels) > MAX_UNKNOWN_LABELS:
            raise self.make_mismatch_error()
        return np.array([self.get_index(label) for label in unique_labels.tolist()])[inverse]

    def make_mismatch_error(self) -> ValueError:
        class_labels = self.labels[: self.n_classes]
        return ValueError(
            f"The data has the labels {self.unknown_labels!r:.100}, but the model's are {class_labels!r:.100}."
        )


def main(options: argparse.Namespace) -> None:
    """Print the metrics of MODEL on DATA, and plot them if `--plot` is specified."""
    model = load_model(options)
    figure = _create_figure(options.plot) if options.plot else None  # fails before any data is read
    label_index = _LabelIndex(format_class_labels(model))
    metrics = _compute_metrics(model, label_index, options)
    if label_index.unknown_labels:
        if not metrics.class_metrics["support"][: label_index.n_classes].any():
            raise label_index.make_mismatch_error()
        warn(
            UserWarning,
            f"The labels {label_index.unknown_labels!r:.200} are unknown to the model, and count as misclassified.",
        )
    if figure is not None:
        from fastlin.plot.metrics import draw_evaluation

        draw_evaluation(figure, metrics, label_index.labels)
        with write_atomically(resolve_output(options.plot, (options.data, options.model))) as file:
            figure.savefig(file, format=_infer_image_format(options.plot))
    format_metrics = _format_as_json if options.json else _format_as_text
    print(format_metrics(metrics, label_index.labels))


def _compute_metrics(
    model: BaseLinearClassifier, label_index: _LabelIndex, options: argparse.Namespace
) -> ClassificationMetrics:
    predictor = model.get_predictor()
    metrics = ClassificationMetrics(predictor, _get_positive_index(predictor, label_index, options.positive))
    n_scores = predictor.n_scores
    with count_rows("evaluating", options.quiet) as add_progress:
        for batch in iter_input_batches(model, options, with_labels=True):
            scores = model.decision_function(batch.features).reshape(-1, n_scores)
            if not metrics.is_multilabel:
                y_true = label_index.encode(batch.labels)
            elif batch.labels.shape[1:] == (n_scores,):
                y_true = batch.labels.toarray() == 1
            else:
                raise ValueError(f"The model is multilabel, so each row needs a set of labels in 0 to {n_scores - 1}.")
            metrics.add(scores, y_true)
            add_progress(len(scores))
    return metrics


def _get_positive_index(predictor: Predictor, label_index: _LabelIndex, positive_label: str | None) -> int:
    if positive_label is None:
        return 1
    positive_index = label_index.get_index(positive_label)
    if positive_index is None or predictor.scheme != "binary":
        raise ValueError(
            f"--positive must be a class of a binary model; got {positive_label!r} for a model with the classes"
            f" {label_index.labels!r:.200}."
        )
    return positive_index


def _infer_image_format(path: str) -> str:
    _, extension = os.path.splitext(path)
    return extension.removeprefix(".").lower() or "png"


def _create_figure(path: str) -> Any:
    figure = import_optional("matplotlib.figure", "plot").Figure(figsize=(14, 4.4), layout="constrained")
    if _infer_image_format(path) not in IMAGE_FORMATS:
        raise ValueError(f"--plot writes .png, .svg, .pdf or .jpg files, not {path}.")
    return figure


def _format_as_json(metrics: ClassificationMetrics, labels: list[str]) -> str:
    by_class: dict[str, dict[str, float | None]] = {label: {} for label in labels}
    for name, values in metrics.class_metrics.items():
        for label, value in zip(labels, values.tolist(), strict=True):
            by_class[label][name] = None if math.isnan(value) else value
    details = {
        "positive": labels[metrics.positive_index] if metrics.is_binary else None,
        "labels": labels,
        "confusion_matrix": metrics.confusion.tolist(),
        "by_class": by_class,
    }
    return json.dumps(metrics.compute_summary() | details | get_threshold_fields(metrics.predictor))


def _format_as_text(metrics: ClassificationMetrics, labels: list[str]) -> str:
    summary = metrics.compute_summary()
    n_samples = summary.pop("rows")
    averaging = f"for the class {labels[metrics.positive_index]}" if metrics.is_binary else "macro averages"
    summary_lines = [escape_control_characters(f"{n_samples:,} rows. Precision, recall, F1 and AUC are {averaging}.")]
    if metrics.is_binary or metrics.is_multilabel:
        summary_lines.append(format_threshold(metrics.predictor, labels))
    for name, value in summary.items():
        formatted_value = "none" if value is None else f"{value:.4f}"
        summary_lines.append(f"{name.replace('_', '-'):10}{formatted_value}")

    class_columns = {name: values.tolist() for name, values in metrics.class_metrics.items()}
    sections = ["\n".join(summary_lines), str(TextTable("By class", {"class": labels} | class_columns))]
    if not metrics.is_multilabel and len(labels) <= MAX_PRINTED_CONFUSION_CLASSES:
        count_columns = {f"as {label}": metrics.confusion[:, index].tolist() for index, label in enumerate(labels)}
        sections.append(str(TextTable("Confusion matrix", {"true class": labels} | count_columns)))
    return "\n\n".join(sections)
