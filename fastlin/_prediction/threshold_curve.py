"""The confusion counts of a binary problem at every decision threshold."""

from typing import Any, NamedTuple

import numpy as np

from fastlin._utils.arrays import Floats, Mask

# Metric values within this relative distance of the maximum are treated as tied, since they differ only by rounding.
TIE_TOLERANCE = 1e-12


class ThresholdCurve(NamedTuple):
    """The weighted confusion counts at descending thresholds, from no positive predictions to only positive ones.

    Each attribute has one entry for each threshold, and so has each metric except `auc`.

    Attributes
    ----------
    thresholds : array
        The midpoints between consecutive distinct scores, and one value beyond the scores at each end.
    interval_widths : array
        The distance between the two scores around each threshold. It is 0 at both ends.
    true_positives, false_positives : array
    """

    thresholds: Floats
    interval_widths: Floats
    true_positives: Floats
    false_positives: Floats

    @property
    def total_positives(self) -> float:
        return float(self.true_positives[-1])

    @property
    def total_negatives(self) -> float:
        return float(self.false_positives[-1])

    @property
    def false_negatives(self) -> Floats:
        return self.total_positives - self.true_positives

    @property
    def true_negatives(self) -> Floats:
        return self.total_negatives - self.false_positives

    @property
    def recall(self) -> Floats:
        return _divide_or_zero(self.true_positives, self.total_positives)

    @property
    def false_positive_rate(self) -> Floats:
        return _divide_or_zero(self.false_positives, self.total_negatives)

    @property
    def precision(self) -> Floats:
        return _divide_or_zero(self.true_positives, self.true_positives + self.false_positives)

    @property
    def accuracy(self) -> Floats:
        return _divide_or_zero(self.true_positives + self.true_negatives, self.total_positives + self.total_negatives)

    @property
    def balanced_accuracy(self) -> Floats:
        return (self.recall + 1 - self.false_positive_rate) / 2

    @property
    def mcc(self) -> Floats:
        """The Matthews correlation coefficient, `(recall - false_positive_rate) * std(y_true) / std(y_pred)`."""
        total_weight = self.true_positives[-1] + self.false_positives[-1]
        true_rate = self.true_positives[-1] / total_weight
        predicted_rate = (self.true_positives + self.false_positives) / total_weight
        variance_ratio = _divide_or_zero(true_rate * (1 - true_rate), predicted_rate * (1 - predicted_rate))
        return (self.recall - self.false_positive_rate) * np.sqrt(variance_ratio)

    @property
    def auc(self) -> float:
        """The area under the ROC curve."""
        return float(np.trapezoid(self.recall, self.false_positive_rate))

    def compute_f_score(self, beta: float) -> Floats:
        numerator = (1 + beta**2) * self.true_positives
        return _divide_or_zero(numerator, numerator + beta**2 * self.false_negatives + self.false_positives)

    def select_threshold(self, metric_values: Floats) -> float:
        """Return the threshold that maximises `metric_values`.

        Ties go to the widest interval. So a threshold that predicts a single class wins only if it is strictly better.
        """
        best_value = metric_values.max()
        is_best = metric_values >= best_value - TIE_TOLERANCE * abs(best_value)
        return float(self.thresholds[np.where(is_best, self.interval_widths, -1).argmax()])


def compute_threshold_curve(
    scores: Floats, is_positive: Mask, sample_weight: Floats | None, min_distance: float = 0
) -> ThresholdCurve:
    """Compute the curve from arrays of shape (n_samples,). Samples of weight 0 are ignored.

    No threshold separates consecutive scores that differ by `min_distance` or less.
    """
    order = np.argsort(-scores)
    if sample_weight is not None:
        order = order[sample_weight[order] > 0]
    scores = scores[order]
    is_positive = is_positive[order]
    weights = 1.0 if sample_weight is None else sample_weight[order]

    split_indices = np.flatnonzero(scores[:-1] - scores[1:] > min_distance)
    scores_above = scores[split_indices]
    scores_below = scores[split_indices + 1]
    midpoints = scores_above / 2 + scores_below / 2
    # The midpoint of adjacent floats can round up to the higher one, which would then not exceed the threshold.
    midpoints = np.where(midpoints < scores_above, midpoints, scores_below)
    highest_threshold = scores[0] + _compute_end_distance(scores[0])
    lowest_threshold = scores[-1] - _compute_end_distance(scores[-1])

    last_included_indices = np.append(split_indices, -1)
    true_positives = np.cumsum(is_positive * weights)[last_included_indices]
    false_positives = np.cumsum(~is_positive * weights)[last_included_indices]
    return ThresholdCurve(
        thresholds=np.r_[highest_threshold, midpoints, lowest_threshold],
        interval_widths=np.r_[0, scores_above - scores_below, 0],
        true_positives=np.append(0, true_positives),
        false_positives=np.append(0, false_positives),
    )


def _compute_end_distance(score: float) -> float:
    """Return a distance from `score` that is not lost to rounding: 1, or more for a very large score."""
    return max(1, abs(score) / 1e9)


def _divide_or_zero(numerator: Any, denominator: Any) -> Floats:
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.inf))
