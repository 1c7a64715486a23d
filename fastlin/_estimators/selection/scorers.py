"""The `scoring` parameter of the cross-validated estimators. A higher score is better."""

import inspect
import math
import threading
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np

from fastlin._data.adapters import frames
from fastlin._data.dataset import Dataset
from fastlin._data.device.detection import is_device_array
from fastlin._data.labels import Labels
from fastlin._estimators.linear.classifier import LinearClassifier
from fastlin._prediction.metrics import compute_accuracy, compute_log_loss
from fastlin._prediction.targets import align_targets
from fastlin._utils.arrays import Codes, Floats, Indices

# The arguments are the model, the test data, and a function that returns the test rows in the type of the user's X.
Scorer: TypeAlias = Callable[[LinearClassifier, Dataset, Callable[[], Any]], float]

# Prefixes of the names of scikit-learn's scorers.
PROBABILITY_SCORER_PREFIXES = ("neg_log_loss", "neg_brier", "d2_log_loss", "d2_brier", "roc_auc_ov")
RANKING_SCORER_PREFIXES = ("roc_auc", "average_precision")  # these do not accept a sparse y

# These scorers raise an error if a fold lacks a class, so their metrics are called directly with all labels.
METRICS_THAT_NEED_LABELS = {
    "neg_brier_score": "brier_score_loss",
    "d2_brier_score": "d2_brier_score",
    "d2_log_loss_score": "d2_log_loss_score",
}
# These scorers rank by one score for each class. They also raise an error, or return NaN, if a fold lacks a class.
CLASS_RANKING_SCORERS = (
    "top_k_accuracy",
    "average_precision",
    "roc_auc_ovo",
    "roc_auc_ovo_weighted",
    "roc_auc_ovr",
    "roc_auc_ovr_weighted",
)


def build_scorer(scoring: Any, estimator: LinearClassifier) -> Scorer:
    """Return the scorer for a name or a callable.

    Names other than "accuracy" and "neg_log_loss" require scikit-learn.
    """
    if isinstance(scoring, str):
        return _build_named_scorer(scoring, estimator)
    if not callable(scoring):
        raise TypeError(f"scoring must be a name or a callable of (estimator, X, y), not {scoring!r}.")
    return _adapt_sklearn_scorer(scoring, needs_user_rows=True, needs_dense_y=False)


def take_user_rows(X: Any, indices: Indices) -> Any:
    """Return the rows of the user's X at `indices`, in the type of X if that supports indexing."""
    if is_device_array(X):
        from fastlin._data.device.conversion import take_array_rows

        return take_array_rows(X, indices)
    if frames.is_pandas(X):
        return frames.take_frame_rows(X, indices)
    if hasattr(X, "tocsr"):
        return X.tocsr()[indices]
    return X[indices] if hasattr(X, "shape") else np.asarray(X)[indices]


def _build_named_scorer(name: str, estimator: LinearClassifier) -> Scorer:
    if name == "accuracy":
        return _score_accuracy
    if name.startswith(PROBABILITY_SCORER_PREFIXES) and estimator._get_native_link() is None:
        raise ValueError(
            f"scoring={name!r} needs probabilities, but the SVM of each fold is not calibrated. Use scoring='roc_auc',"
            " for example."
        )
    if name == "neg_log_loss":
        return _score_neg_log_loss
    try:
        from sklearn import metrics
    except ImportError:
        raise ValueError(
            f"scoring={name!r} needs scikit-learn. Use 'accuracy', 'neg_log_loss' or a callable."
        ) from None
    if name in METRICS_THAT_NEED_LABELS:
        sign = -1 if name.startswith("neg_") else 1
        return _adapt_probability_metric(getattr(metrics, METRICS_THAT_NEED_LABELS[name]), sign)
    # A named scorer only passes X on to the model, so it can take the design matrix, which avoids a copy.
    scorer = _adapt_sklearn_scorer(
        metrics.get_scorer(name), needs_user_rows=False, needs_dense_y=name.startswith(RANKING_SCORER_PREFIXES)
    )
    return _allow_absent_classes(name, scorer) if name in CLASS_RANKING_SCORERS else scorer


def _adapt_sklearn_scorer(scoring: Callable[..., float], *, needs_user_rows: bool, needs_dense_y: bool) -> Scorer:
    """Adapt a function of (estimator, X, y). It receives `sample_weight` if its signature allows that."""
    try:
        signature = inspect.signature(scoring)
        signature.bind(None, None, None)
    except TypeError:
        raise TypeError("scoring must take (estimator, X, y). Wrap a metric in sklearn's make_scorer.") from None
    accepts_sample_weight = "sample_weight" in signature.parameters or any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values()
    )
    lock = threading.Lock()  # the folds may run concurrently, and `scoring` may not be thread-safe

    def score(model: LinearClassifier, test: Dataset, get_user_rows: Callable[[], Any]) -> float:
        keywords = {}
        if accepts_sample_weight and test.sample_weight is not None:
            keywords["sample_weight"] = test.sample_weight
        y = test.targets.decode()
        if needs_dense_y and hasattr(y, "toarray"):
            y = y.toarray()
        with lock:
            X = get_user_rows() if needs_user_rows else test.X
            return float(scoring(model, X, y, **keywords))

    return score


def _adapt_probability_metric(metric: Callable[..., float], sign: int) -> Scorer:
    def score(model: LinearClassifier, test: Dataset, get_user_rows: Callable[[], Any]) -> float:
        if not isinstance(test.targets, Labels):
            raise ValueError("This scoring needs one label per row, but y is multilabel. Use scoring='neg_log_loss'.")
        labels = np.arange(len(model.classes_))
        probabilities = model.predict_proba(test.X)
        codes = _align_labels(model, test.targets).codes
        return sign * float(metric(codes, probabilities, sample_weight=test.sample_weight, labels=labels))

    return score


def _allow_absent_classes(name: str, scorer: Scorer) -> Scorer:
    """Extend `scorer`, which is one of `CLASS_RANKING_SCORERS`, to test samples that lack some of the classes."""

    def score(model: LinearClassifier, test: Dataset, get_user_rows: Callable[[], Any]) -> float:
        if not isinstance(test.targets, Labels):
            return scorer(model, test, get_user_rows)
        codes = _align_labels(model, test.targets).codes
        present_classes = np.flatnonzero(np.bincount(codes, test.sample_weight))
        if len(present_classes) == len(model.classes_):
            return scorer(model, test, get_user_rows)
        if len(present_classes) == 1 and name != "top_k_accuracy":
            return math.nan
        scores = model.predict_proba(test.X) if name.startswith("roc_auc") else model.decision_function(test.X)
        return _compute_ranking_metric(name, codes, scores, test.sample_weight, present_classes, len(model.classes_))

    return score


def _compute_ranking_metric(
    name: str, codes: Codes, scores: Floats, sample_weight: Floats | None, present_classes: Indices, n_classes: int
) -> float:
    """Compute a metric of `CLASS_RANKING_SCORERS`. An average over classes includes only `present_classes`."""
    from sklearn import metrics

    labels = np.arange(n_classes)
    if name == "top_k_accuracy":
        return float(metrics.top_k_accuracy_score(codes, scores, sample_weight=sample_weight, labels=labels))
    options = {"average": "weighted" if name.endswith("_weighted") else "macro", "sample_weight": sample_weight}
    if name.startswith("roc_auc_ovo"):
        return float(metrics.roc_auc_score(codes, scores, multi_class="ovo", labels=labels, **options))
    metric = metrics.average_precision_score if name == "average_precision" else metrics.roc_auc_score
    return float(metric(codes[:, None] == present_classes, scores[:, present_classes], **options))


def _align_labels(model: LinearClassifier, labels: Labels) -> Labels:
    """Return `labels` with codes that index `model.classes_`."""
    return cast(Labels, align_targets(model.get_predictor(), labels))


def _score_accuracy(model: LinearClassifier, test: Dataset, get_user_rows: Callable[[], Any]) -> float:
    return compute_accuracy(model.get_predictor(), test.X, test.targets, test.sample_weight)


def _score_neg_log_loss(model: LinearClassifier, test: Dataset, get_user_rows: Callable[[], Any]) -> float:
    predictor = model.get_predictor()
    return -compute_log_loss(predictor, test.X, align_targets(predictor, test.targets), test.sample_weight)
