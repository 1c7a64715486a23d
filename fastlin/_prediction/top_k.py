"""The highest-ranked classes of each sample."""

import numpy as np

from fastlin._data.matrix import DesignMatrix
from fastlin._prediction.predictor import Predictor
from fastlin._utils.arrays import Array, Floats


def predict_top_k(predictor: Predictor, X: DesignMatrix, k: int, column_names: Array | None = None) -> Array:
    """Return the classes with the highest calibrated scores, best first, in shape (n_samples, min(k, n_classes))."""
    k = min(k, len(predictor.classes))
    class_indices = [
        _select_top_k(_compute_class_scores(predictor, scores), k)
        for _, scores in predictor.iter_score_chunks(X, column_names)
    ]
    return np.asarray(predictor.classes).take(np.concatenate(class_indices))


def _compute_class_scores(predictor: Predictor, scores: Floats) -> Floats:
    """Return one column for each class, such that the argmax of a row is the predicted class."""
    if predictor.scheme == "binary":
        return np.column_stack([np.full(len(scores), predictor.threshold), scores])
    return predictor.calibrate_scores(scores)


def _select_top_k(scores: Floats, k: int) -> Array:
    """Return the indices of the `k` highest scores of each row, in descending order. Ties go to the lower index."""
    indices = np.sort(np.argpartition(-scores, k - 1, axis=1)[:, :k], axis=1)
    order = np.argsort(-np.take_along_axis(scores, indices, axis=1), axis=1, kind="stable")
    indices = np.take_along_axis(indices, order, axis=1)

    # argpartition breaks a tie at the k-th score arbitrarily, so the rows that have one are sorted in full.
    kth_scores = np.take_along_axis(scores, indices[:, -1:], axis=1)
    tied_rows = np.flatnonzero((scores >= kth_scores).sum(axis=1) > k)
    indices[tied_rows] = np.argsort(-scores[tied_rows], axis=1, kind="stable")[:, :k]
    return indices
