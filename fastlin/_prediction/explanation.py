"""The contribution of each feature to the decision score of one sample."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastlin._prediction.predictor import Predictor
from fastlin._prediction.top_k import predict_top_k
from fastlin._utils.arrays import Floats
from fastlin._utils.display import Report, TextTable

MAX_DISPLAYED_FEATURES = 20


class Explanation(Report, Mapping[str, float]):
    """A mapping from feature names to contributions, in descending order of magnitude.

    Features whose value is 0 in the sample are omitted.

    Attributes
    ----------
    score, intercept : float
        The score is the intercept plus the sum of the contributions.
    label
        The class that a high score favours.
    prediction
        The predicted class, or the list of predicted labels for a multilabel model.
    contributions : dict
        The mapping itself. Features that share a name are summed.
    feature : list of str
    value, weight, contribution : array
        One entry for each item of `feature`, where `contribution = value * weight`.
    """

    def __init__(
        self,
        feature: list[str],
        value: Floats,
        weight: Floats,
        *,
        intercept: float,
        score: float,
        label: Any,
        prediction: Any,
    ) -> None:
        order = np.argsort(-np.abs(value * weight), kind="stable")
        self.feature = [feature[index] for index in order]
        self.value = value[order]
        self.weight = weight[order]
        self.contribution = self.value * self.weight + 0.0  # adding 0.0 turns -0.0 into 0.0
        self.intercept = intercept
        self.score = score
        self.label = label
        self.prediction = prediction
        self.contributions: dict[str, float] = {}
        for name, contribution in zip(self.feature, self.contribution.tolist(), strict=True):
            self.contributions[name] = self.contributions.get(name, 0.0) + contribution

    def __getitem__(self, name: str) -> float:
        return self.contributions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.contributions)

    def __len__(self) -> int:
        return len(self.contributions)

    def _build_table(self) -> TextTable:
        totals = {}
        hidden_contributions = self.contribution[MAX_DISPLAYED_FEATURES:]
        if len(hidden_contributions):
            totals[f"({len(hidden_contributions):,} more)"] = float(hidden_contributions.sum())
        totals["(intercept)"] = self.intercept
        totals["(score)"] = self.score
        empty_cells = [None] * len(totals)
        columns = {
            "feature": self.feature[:MAX_DISPLAYED_FEATURES] + list(totals),
            "value": self.value[:MAX_DISPLAYED_FEATURES].tolist() + empty_cells,
            "weight": self.weight[:MAX_DISPLAYED_FEATURES].tolist() + empty_cells,
            "contribution": self.contribution[:MAX_DISPLAYED_FEATURES].tolist() + list(totals.values()),
        }
        return TextTable(f"Predicted: {self.prediction}. A high score favours {self.label}.", columns)


def explain_sample(predictor: Predictor, x: Any, label: Any) -> Explanation:
    """Explain the score of the class `label` for the raw sample `x`.

    If `label` is None, it is the positive class of a binary model, and otherwise the highest-ranked class.
    """
    row = predictor.pipeline.transform_row(x)
    top_class = predict_top_k(predictor, row, 1).tolist()[0][0]
    classes = np.asarray(predictor.classes).tolist()
    if label is None:
        label = classes[1] if predictor.scheme == "binary" else top_class
    if label not in classes:
        raise ValueError(f"label must be one of the classes {classes!r:.200}, not {label!r}.")

    score_index, sign = predictor.get_score_index_and_sign(classes.index(label))
    score = float(predictor.compute_scores(row)[0, score_index])
    decomposition = predictor.decompose_score(row, score_index)
    is_multilabel = predictor.scheme == "multilabel"
    return Explanation(
        predictor.get_term_names(decomposition.indices, x),
        decomposition.values,
        sign * decomposition.coef,
        intercept=sign * decomposition.intercept,
        score=sign * score,
        label=label,
        prediction=predictor.predict_indicator(row).indices.tolist() if is_multilabel else top_class,
    )
