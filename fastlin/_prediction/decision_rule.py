"""The part of a fitted model that maps decision scores to labels and probabilities."""

import math
from typing import NamedTuple

import numpy as np

from fastlin._prediction.scheme import Scheme
from fastlin._utils.arrays import Array, Floats


class DecisionRule(NamedTuple):
    """How decision scores become labels and probabilities.

    Attributes
    ----------
    classes : array of shape (n_classes,)
    scheme : Scheme
    link : "log_loss", "modified_huber" or None
        The loss whose link function maps calibrated scores to probabilities. None if there are no probabilities.
    calibration : array of shape (2, n_scores) or None
        The slopes and the offsets that are applied to the scores before the link function.
    explicit_threshold : float or None
        The decision threshold that the user set.
    threshold_offset : float
        The part of `explicit_threshold` that a wrapped estimator contributes.
    sparse_labels : bool
        Whether multilabel predictions are returned as a sparse matrix.
    probability_threshold : float or None
        The decision threshold that the user set as a probability. It takes precedence over `explicit_threshold`.
    """

    classes: Array
    scheme: Scheme
    link: str | None
    calibration: Floats | None
    explicit_threshold: float | None
    threshold_offset: float = 0.0
    sparse_labels: bool = False
    probability_threshold: float | None = None

    def compute_threshold(self) -> float | Floats:
        """Return the threshold that the user set, as a score, or else the score at which the probability is 0.5.

        The result has shape (n_scores,) if it comes from the calibration of several scores.
        """
        if self.probability_threshold is not None:
            return self._invert_calibration(self._invert_link(self.probability_threshold))
        if self.explicit_threshold is not None:
            return self.explicit_threshold or 0.0
        return self._invert_calibration(0.0)

    def _invert_link(self, probability: float) -> float:
        if self.link == "modified_huber":
            return 2 * probability - 1
        return math.log(probability / (1 - probability))

    def _invert_calibration(self, calibrated_score: float) -> float | Floats:
        if self.calibration is None:
            return calibrated_score
        slopes, offsets = self.calibration
        offsets = offsets - calibrated_score
        is_informative = slopes > 0
        crossing_scores = -offsets / np.where(is_informative, slopes, 1)
        # With a slope of 0 the probability is constant, so the prediction is always positive or always negative.
        infinite_thresholds = np.where(offsets > 0, -np.inf, np.inf)
        thresholds = np.where(is_informative, crossing_scores, infinite_thresholds)
        return float(thresholds[0]) if len(thresholds) == 1 else thresholds
