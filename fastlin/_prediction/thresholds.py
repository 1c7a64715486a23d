"""Selection of the decision threshold that optimises a criterion on validation data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.adapters.frames import get_column_names
from fastlin._data.labels import Labels
from fastlin._data.multilabel import MultilabelTargets
from fastlin._data.sample_weights import validate_sample_weight
from fastlin._prediction.predictor import Predictor
from fastlin._prediction.scheme import THRESHOLD_SCHEMES
from fastlin._prediction.targets import encode_known_targets
from fastlin._prediction.threshold_curve import ThresholdCurve, compute_threshold_curve
from fastlin._utils import validation
from fastlin._utils.arrays import Floats

# A callable metric takes a pass over the data for each threshold. Up to this many thresholds, all are evaluated.
MAX_EXHAUSTIVE_THRESHOLDS = 1000
# With more, each round of a coarse-to-fine search evaluates about this many. Fewer could miss a narrow maximum.
THRESHOLDS_PER_ROUND = 100
MAX_COST = 1e100

METRICS: dict[str, Callable[[ThresholdCurve], Floats]] = {
    "f1": lambda curve: curve.compute_f_score(1),
    "f2": lambda curve: curve.compute_f_score(2),
    "f0.5": lambda curve: curve.compute_f_score(0.5),
    "accuracy": lambda curve: curve.accuracy,
    "balanced_accuracy": lambda curve: curve.balanced_accuracy,
    "mcc": lambda curve: curve.mcc,
    "matthews_corrcoef": lambda curve: curve.mcc,
}


class ThresholdCriterion(NamedTuple):
    """The arguments of `tune_threshold` that state what to optimise. Those that were not passed are None."""

    metric: Any
    min_precision: float | None
    min_recall: float | None
    false_positive_cost: float | None
    false_negative_cost: float | None

    @property
    def has_costs(self) -> bool:
        return self.false_positive_cost is not None or self.false_negative_cost is not None

    def check_unambiguous(self) -> None:
        """Raise `ValueError` if there is more than one criterion. The two costs together are one."""
        is_passed = [self.metric is not None, self.min_precision is not None, self.min_recall is not None]
        if sum([*is_passed, self.has_costs]) > 1:
            names = [name for name, value in self._asdict().items() if value is not None]
            raise ValueError(f"tune_threshold takes one criterion, but got {' and '.join(names)}.")


def find_best_threshold(
    predictor: Predictor, X: Any, y: Any, sample_weight: Any, criterion: ThresholdCriterion, pos_label: Any
) -> float:
    """Return the threshold that optimises `criterion` on the raw input `X` and its labels `y`.

    `pos_label` is the class that `criterion` treats as positive, or None for `classes[1]`.

    A multilabel model has one threshold for all labels, and each (sample, label) pair counts as one prediction.
    """
    matrix = predictor.pipeline.transform(X)
    if predictor.scheme not in THRESHOLD_SCHEMES:
        raise ValueError(f"A threshold requires a binary or multilabel model, but the classes are {predictor.classes}.")
    targets = encode_known_targets(predictor, y, matrix.n_samples)
    sample_weight = validate_sample_weight(sample_weight, matrix.n_samples)
    scores = predictor.compute_scores(matrix, get_column_names(X))
    criterion.check_unambiguous()
    positive_index = _find_positive_index(predictor, pos_label, criterion)

    y_true = targets.codes if isinstance(targets, Labels) else targets.indicator.toarray().ravel()
    pair_weight = None if sample_weight is None else sample_weight.repeat(scores.shape[1])
    _, sign = predictor.get_score_index_and_sign(positive_index)
    curve = compute_threshold_curve(sign * scores.ravel(), y_true == positive_index, pair_weight)
    if curve.total_positives == 0 or curve.total_negatives == 0:
        raise ValueError("y has only one class among the samples of nonzero weight, but tune_threshold requires both.")

    if callable(criterion.metric):
        evaluate = _bind_metric(criterion.metric, scores, targets, sample_weight)
        return curve.select_threshold(_search_thresholds(curve.thresholds, evaluate))
    threshold = curve.select_threshold(_evaluate_criterion(curve, criterion))
    if positive_index == 1:
        return threshold
    # The curve predicts classes[0] if `score < -threshold`, whereas the model does so if `score <= threshold_`.
    return float(np.nextafter(-threshold, -np.inf))


def _find_positive_index(predictor: Predictor, pos_label: Any, criterion: ThresholdCriterion) -> int:
    if pos_label is None:
        return 1
    if predictor.scheme != "binary":
        raise ValueError(f"pos_label={pos_label!r} requires a binary model, but this one is {predictor.scheme}.")
    if callable(criterion.metric):
        raise ValueError(
            "pos_label does not apply if metric is a function, which receives the original labels. Pass it to the"
            f" function instead, as in functools.partial(f1_score, pos_label={pos_label!r})."
        )
    classes = np.asarray(predictor.classes).tolist()
    if pos_label not in classes:
        raise ValueError(f"pos_label must be one of the classes {classes!r:.200}, not {pos_label!r}.")
    return int(classes.index(pos_label))


def _evaluate_criterion(curve: ThresholdCurve, criterion: ThresholdCriterion) -> Floats:
    """Return the value to maximise at each threshold."""
    if criterion.min_precision is not None:
        min_precision = validation.check_number("min_precision", criterion.min_precision, 0, 1)
        max_precision = curve.precision.max()
        if max_precision < min_precision:
            raise ValueError(
                f"No threshold reaches a precision of {min_precision:g}. The highest is {max_precision:g}."
            )
        return _apply_constraint(curve.recall, curve.precision, min_precision)
    if criterion.min_recall is not None:
        min_recall = validation.check_number("min_recall", criterion.min_recall, 0, 1)
        return _apply_constraint(curve.precision, curve.recall, min_recall)
    if criterion.has_costs:
        false_positive_cost = _validate_cost("false_positive_cost", criterion.false_positive_cost)
        false_negative_cost = _validate_cost("false_negative_cost", criterion.false_negative_cost)
        return -(false_positive_cost * curve.false_positives + false_negative_cost * curve.false_negatives)
    metric_name = validation.check_choice("metric, unless a function,", criterion.metric or "f1", METRICS)
    return METRICS[metric_name](curve)


def _apply_constraint(objective: Floats, constrained: Floats, minimum: float) -> Floats:
    """Return `constrained`, as the tie-break, where `objective` is highest subject to `constrained >= minimum`.

    All other thresholds get -1.
    """
    feasible_objective = np.where(constrained >= minimum, objective, -1)
    return np.where(feasible_objective == feasible_objective.max(), constrained, -1)


def _validate_cost(name: str, cost: float | None) -> float:
    return 1 if cost is None else validation.check_number(name, cost, 0, MAX_COST)


def _bind_metric(
    metric: Callable[..., float], scores: Floats, targets: Labels | MultilabelTargets, sample_weight: Floats | None
) -> Callable[[float], float]:
    """Return the function from a threshold to `metric(y_true, y_pred)`."""
    if hasattr(metric, "_score_func"):  # the result of scikit-learn's make_scorer
        raise TypeError("metric must be a function of (y_true, y_pred), such as f1_score, and not a scorer.")
    y_true = targets.decode()
    keyword_arguments = {} if sample_weight is None else {"sample_weight": sample_weight}

    def evaluate(threshold: float) -> float:
        indicator = (scores > threshold).astype(np.int64)
        y_pred = targets.classes[indicator[:, 0]] if isinstance(targets, Labels) else indicator
        return float(metric(y_true, y_pred, **keyword_arguments))

    return evaluate


def _search_thresholds(thresholds: Floats, evaluate: Callable[[float], float]) -> Floats:
    """Evaluate a grid of thresholds, and then finer grids around the best. Skipped thresholds get the value -inf."""
    n_thresholds = len(thresholds)
    grid_size = THRESHOLDS_PER_ROUND if n_thresholds > MAX_EXHAUSTIVE_THRESHOLDS else MAX_EXHAUSTIVE_THRESHOLDS
    values = np.full(n_thresholds, -np.inf)
    first_index = 0
    last_index = n_thresholds - 1
    while True:
        step = 1 + (last_index - first_index) // grid_size
        for index in [*range(first_index, last_index, step), last_index]:
            values[index] = np.nan_to_num(evaluate(thresholds[index]), nan=-np.inf, neginf=-np.inf)
        if values.max() == -np.inf:
            raise ValueError("metric returned NaN at every threshold.")
        if step == 1:
            return values
        best_index = int(values.argmax())
        first_index = max(best_index - step, 0)
        last_index = min(best_index + step, n_thresholds - 1)
