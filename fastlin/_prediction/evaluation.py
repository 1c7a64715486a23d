"""Classification metrics that are accumulated over batches of labelled samples."""

from typing import Any, NamedTuple

import numpy as np

from fastlin._kernels.prediction.decision import LABELS, LOG_PROBABILITIES
from fastlin._prediction.metrics import compute_log_likelihoods
from fastlin._prediction.predictor import Predictor
from fastlin._prediction.scheme import JOINT_SCHEMES
from fastlin._prediction.threshold_curve import ThresholdCurve, compute_threshold_curve
from fastlin._utils.arrays import Array, Floats, Mask
from fastlin._utils.caching import cached_property


class _Predictions(NamedTuple):
    y_true: Array
    y_pred: Array
    ranking_scores: Floats  # each column is comparable between samples


class ClassificationMetrics:
    """Accumulates batches with `add`, and then computes the metrics of all of them.

    Multiclass and multilabel metrics are macro averages over the classes that occur or are predicted. Binary metrics
    refer to the class with the index `positive_index`.
    """

    def __init__(self, predictor: Predictor, positive_index: int = 1) -> None:
        self.predictor = predictor
        self.positive_index = positive_index
        self.n_classes = len(predictor.classes)
        self.is_binary = predictor.scheme == "binary"
        self.is_multilabel = predictor.scheme == "multilabel"
        self._index_decision = predictor.build_index_decision()
        self._batches: list[_Predictions] = []
        self._total_log_loss = 0.0

    def add(self, scores: Floats, y_true: Array) -> None:
        """Add a batch.

        Parameters
        ----------
        scores : array of shape (n_samples, n_scores)
        y_true : array of shape (n_samples,), or (n_samples, n_classes) for a multilabel model
            Class indices, or a boolean indicator matrix. Indices from n_classes on are classes that the model lacks.
        """
        ranking_scores = scores
        if self.predictor.link is not None:
            log_proba = self._index_decision.apply(scores, LOG_PROBABILITIES)
            self._total_log_loss -= compute_log_likelihoods(log_proba, y_true).sum()
            if not self.is_binary:
                ranking_scores = log_proba
        elif self.predictor.scheme in JOINT_SCHEMES:
            ranking_scores = scores - scores.mean(axis=1, keepdims=True)
        self._batches.append(_Predictions(y_true, self._predict(scores), ranking_scores))

    def _predict(self, scores: Floats) -> Array:
        if self.is_multilabel:
            return scores > self.predictor.threshold
        return self._index_decision.apply(scores, LABELS)

    @cached_property
    def _predictions(self) -> _Predictions:
        batches = self._batches
        self._batches = []
        if not batches:
            raise ValueError("There are no rows with labels to evaluate.")
        return _Predictions(*(np.concatenate(arrays) for arrays in zip(*batches, strict=True)))

    @cached_property
    def confusion(self) -> Array:
        """The counts by true class (rows) and predicted class (columns), or (n_classes, 2, 2) counts if multilabel."""
        y_true, y_pred, _ = self._predictions
        if self.is_multilabel:
            return np.array([_count_pairs(y_true[:, label], y_pred[:, label], 2) for label in range(self.n_classes)])
        return _count_pairs(y_true, y_pred, max(self.n_classes, int(y_true.max()) + 1))

    def compute_threshold_curve(self, class_index: int) -> ThresholdCurve | None:
        """Return the curve of one class against the rest, or None unless there are samples of both."""
        y_true, _, ranking_scores = self._predictions
        is_positive: Mask = y_true[:, class_index] if self.is_multilabel else y_true == class_index
        if not 0 < is_positive.sum() < len(is_positive):
            return None
        score_index, sign = self.predictor.get_score_index_and_sign(class_index)
        return compute_threshold_curve(sign * ranking_scores[:, score_index], is_positive, None)

    @cached_property
    def class_metrics(self) -> dict[str, Array]:
        """The precision, recall, F1, AUC, support and number of predictions of each class. An undefined AUC is NaN."""
        confusion = self.confusion
        if self.is_multilabel:
            true_positives = confusion[:, 1, 1]
            support = confusion[:, 1].sum(axis=1)
            n_predicted = confusion[:, :, 1].sum(axis=1)
        else:
            true_positives = np.diag(confusion)
            support = confusion.sum(axis=1)
            n_predicted = confusion.sum(axis=0)

        auc = np.full(len(support), np.nan)
        for class_index in range(self.n_classes):
            curve = self.compute_threshold_curve(class_index)
            if curve is not None:
                auc[class_index] = curve.auc
        return {
            "precision": true_positives / np.maximum(n_predicted, 1),
            "recall": true_positives / np.maximum(support, 1),
            "f1": 2 * true_positives / np.maximum(support + n_predicted, 1),
            "auc": auc,
            "support": support,
            "predicted": n_predicted,
        }

    def compute_summary(self) -> dict[str, Any]:
        """Return the accuracy, precision, recall, F1, AUC, log loss and row count. An undefined metric is None."""
        y_true, y_pred, _ = self._predictions
        n_samples = len(y_true)
        if self.is_binary:
            averaged_classes = np.array([self.positive_index])
        else:
            averaged_classes = np.flatnonzero(self.class_metrics["support"] + self.class_metrics["predicted"])

        is_correct = (y_true == y_pred).reshape(n_samples, -1).all(axis=1)
        summary: dict[str, Any] = {"accuracy": float(is_correct.mean())}
        for name in "precision", "recall", "f1", "auc":
            values = self.class_metrics[name][averaged_classes]
            defined_values = values[~np.isnan(values)]
            summary[name] = float(defined_values.mean()) if len(defined_values) else None
        summary["log_loss"] = None if self.predictor.link is None else float(self._total_log_loss / n_samples)
        summary["rows"] = n_samples
        return summary


def _count_pairs(y_true: Array, y_pred: Array, n_classes: int) -> Array:
    """Return the confusion matrix of two vectors of class indices."""
    counts = np.bincount(y_true * n_classes + y_pred, minlength=n_classes * n_classes)
    return counts.reshape(n_classes, n_classes)
