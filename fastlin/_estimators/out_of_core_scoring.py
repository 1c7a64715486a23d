"""Predictions and accuracy for data in files or in a Dask collection."""

import copy
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fastlin._data.adapters.frames import get_column_names
from fastlin._data.partitioned.dask_collections import align_partitions, map_partitions, predict_partitions
from fastlin._data.partitioned.dask_workers import compute_tasks
from fastlin._data.sample_weights import validate_sample_weight
from fastlin._data.sources import FileSource
from fastlin._kernels.prediction.decision import LABELS

if TYPE_CHECKING:
    from fastlin._estimators.base import BaseLinearClassifier


def predict_out_of_core(model: "BaseLinearClassifier", X: Any, output_kind: int) -> Any:
    """Return an array for files, or a lazy array for a Dask collection, which uses a copy of `model`."""
    predictor = model.get_predictor()
    if output_kind == LABELS and predictor.scheme == "multilabel":
        raise ValueError("Multilabel predict requires in-memory X. Compare decision_function with threshold_ instead.")
    decision = predictor.decision
    empty_output = decision.finalize_output(decision.allocate_output(0, output_kind), output_kind)
    if isinstance(X, FileSource):
        batches = iter_file_batches(model, X, with_labels=False)
        outputs = [model._predict_batch(features, output_kind) for features, _, _ in batches]
        return np.concatenate([empty_output, *outputs])

    pipeline = predictor.pipeline
    if not pipeline.accepts_raw_input:
        pipeline.check_feature_names(get_column_names(X))
        pipeline.check_n_features(X.shape[-1])
    worker_model = copy.deepcopy(model)
    worker_model.n_jobs = 1
    return predict_partitions(X, functools.partial(worker_model._predict_batch, output_kind=output_kind), empty_output)


def score_out_of_core(model: "BaseLinearClassifier", X: Any, y: Any, sample_weight: Any) -> float:
    """Return the weighted accuracy of `model` on files or on a Dask collection."""
    if isinstance(X, FileSource):
        if y is not None or sample_weight is not None:
            raise ValueError("A scan has its own labels and weights, so y and sample_weight must be None in score.")
        results = [_score_batch(model, *batch) for batch in iter_file_batches(model, X, with_labels=True)]
    else:
        worker_model = copy.copy(model)
        worker_model.n_jobs = 1
        partitions = align_partitions(X, y, sample_weight)
        tasks = map_partitions(functools.partial(_score_batch, worker_model), partitions, (0, 0))
        results = compute_tasks(tasks)
    correct_weight = sum(correct for correct, _ in results)
    total_weight = sum(total for _, total in results)
    if not total_weight:
        raise ValueError("X has no rows, or all its rows have a weight of 0.")
    return float(correct_weight / total_weight)


def iter_file_batches(
    model: "BaseLinearClassifier", source: FileSource, *, with_labels: bool
) -> Iterator[tuple[Any, Any, Any]]:
    """Yield (X, y, sample_weight) batches from `source`, read in the same way as the training data of `model`."""
    predictor = model.get_predictor()
    label_schema = predictor.build_label_schema(getattr(model, "label_column_", None))
    return source.iter_batches(predictor.pipeline, label_schema, with_labels=with_labels)


def _score_batch(model: "BaseLinearClassifier", X: Any, y: Any, sample_weight: Any) -> tuple[float, float]:
    """Return the weight of the correctly predicted samples, and the total weight."""
    sample_weight = validate_sample_weight(sample_weight, X.shape[0], allow_all_zero=True)
    total_weight = len(y) if sample_weight is None else float(sample_weight.sum())
    if total_weight == 0:
        return 0, 0
    return model.score(X, y, sample_weight) * total_weight, total_weight
