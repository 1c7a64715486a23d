"""The features with the largest coefficients in favour of each class."""

from typing import Any

import numpy as np

from fastlin._prediction.predictor import Predictor, is_sparse_coef
from fastlin._utils.arrays import Floats, Indices
from fastlin._utils.display import Report, TextTable

MAX_DISPLAYED_ROWS = 500


class TopFeatures(Report, dict[Any, list[tuple[str, float]]]):
    """A dict from each class to its (name, weight) pairs. The first class of a binary model has negative weights."""

    def _build_table(self) -> TextTable:
        rows = [(str(label), name, weight) for label, pairs in self.items() for name, weight in pairs]
        displayed_rows = rows[:MAX_DISPLAYED_ROWS]
        columns: dict[str, list[Any]] = {
            "class": [label for label, _, _ in displayed_rows],
            "feature": [name for _, name, _ in displayed_rows],
            "weight": [weight for _, _, weight in displayed_rows],
        }
        n_hidden_rows = len(rows) - len(displayed_rows)
        notes = [f"And {n_hidden_rows:,} more."] if n_hidden_rows else []
        return TextTable("Top features of each class", columns, notes)


def find_top_features(predictor: Predictor, k: int) -> TopFeatures:
    """Return up to `k` features for each class, in descending order of their weight in favour of that class."""
    contrasts = predictor.get_class_contrasts()
    top_features = TopFeatures()
    for class_index, label in enumerate(np.asarray(predictor.classes).tolist()):
        score_index, sign = predictor.get_score_index_and_sign(class_index)
        if is_sparse_coef(contrasts):
            weights = contrasts[[score_index]].toarray()[0]
        else:
            weights = np.atleast_2d(contrasts)[score_index]
        indices = _select_largest_positive(sign * weights, k)
        top_features[label] = list(zip(predictor.get_term_names(indices), weights[indices].tolist(), strict=True))
    return top_features


def _select_largest_positive(values: Floats, k: int) -> Indices:
    """Return the indices of up to `k` positive values, in descending order of value. Ties go to the lower index."""
    kth_largest = np.partition(values, -k)[-k] if k < len(values) else 0
    candidates = np.flatnonzero((values >= kth_largest) & (values > 0))
    return candidates[np.argsort(-values[candidates], kind="stable")[:k]]
