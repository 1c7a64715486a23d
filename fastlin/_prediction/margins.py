"""The geometry of a support vector machine: the width of its margin, and the functional margin of each sample."""

import numpy as np

from fastlin._data.labels import Labels
from fastlin._data.matrix import DesignMatrix
from fastlin._data.multilabel import MultilabelTargets
from fastlin._prediction.predictor import Predictor
from fastlin._utils.arrays import Floats


def compute_margin_width(predictor: Predictor) -> float | Floats:
    """Return `2 / |w|`: a float for a binary model, and otherwise an array of shape (n_scores,).

    For Crammer-Singer, return `2 / |w_i - w_j|` for each pair of classes, in shape (n_classes, n_classes).
    """
    left_factor, right_factor = predictor.get_margin_factors()
    if predictor.scheme == "crammer_singer":
        gram = left_factor @ right_factor.T
        diagonal = np.diag(gram)
        squared_norms = diagonal + diagonal[:, None] - 2 * gram
    else:
        squared_norms = np.einsum("ij,ij->i", left_factor, right_factor)
    with np.errstate(divide="ignore"):
        widths: Floats = 2 / np.sqrt(np.maximum(squared_norms, 0))
    return float(widths[0]) if predictor.scheme == "binary" else widths


def compute_functional_margins(predictor: Predictor, X: DesignMatrix, targets: Labels | MultilabelTargets) -> Floats:
    """Return the smallest `y * score` of each sample over its binary problems, where y is 1 or -1.

    For Crammer-Singer, return the score of the true class minus the highest other score. The codes of `targets` must
    index `predictor.classes`.
    """
    margins = np.empty(X.n_samples)
    for row_slice, scores in predictor.iter_score_chunks(X):
        if isinstance(targets, MultilabelTargets):
            is_positive = targets.indicator[row_slice].toarray() == 1
        elif predictor.scheme == "binary":
            is_positive = targets.codes[row_slice, None] == 1
        else:
            is_positive = targets.codes[row_slice, None] == np.arange(scores.shape[1])

        if predictor.scheme == "crammer_singer":
            margins[row_slice] = scores[is_positive] - np.where(is_positive, -np.inf, scores).max(axis=1)
        else:
            margins[row_slice] = np.where(is_positive, scores, -scores).min(axis=1)
    return margins
