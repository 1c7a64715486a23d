"""The command `fastlin explain`."""

import argparse
import json
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastlin._data.matrix_ops import extract_rows
from fastlin._estimators.base import BaseLinearClassifier
from fastlin._prediction.explanation import Explanation
from fastlin._prediction.top_features import TopFeatures
from fastlin.cli.inputs import format_class_labels, iter_input_batches, load_model
from fastlin.io.model_input import vectorize_texts

DEFAULT_ROW_NUMBERS = range(1, 11)


def main(options: argparse.Namespace) -> None:
    """Explain the predictions for DATA or `--sentence`. If neither is specified, list the model's top features."""
    model = load_model(options)
    label_strings = dict(zip(np.asarray(model.classes_).tolist(), format_class_labels(model), strict=True))
    if options.data is not None or options.sentence is not None:
        _print_explanations(model, label_strings, options)
    elif options.row:
        raise ValueError("--row requires DATA.")
    else:
        _print_top_features(model, label_strings, options)


def _print_top_features(
    model: BaseLinearClassifier, label_strings: dict[Any, str], options: argparse.Namespace
) -> None:
    top_features = {label_strings[label]: pairs for label, pairs in model.top_features(options.top).items()}
    if options.json:
        print(json.dumps({label: dict(pairs) for label, pairs in top_features.items()}))
    else:
        print(TopFeatures(top_features))


def _print_explanations(
    model: BaseLinearClassifier, label_strings: dict[Any, str], options: argparse.Namespace
) -> None:
    records = []
    for position, (row_number, explanation) in enumerate(_iter_explanations(model, options)):
        explanation.label = label_strings[explanation.label]
        if not isinstance(explanation.prediction, list):  # a multilabel prediction is a list
            explanation.prediction = label_strings[explanation.prediction]
        if options.json:
            records.append(_to_json_record(row_number, explanation))
            continue
        if position > 0:
            print()
        print(f"Row {row_number}. {explanation}" if options.sentence is None else explanation)
    if options.json:
        print(json.dumps(records))


def _to_json_record(row_number: int, explanation: Explanation) -> dict[str, Any]:
    return {
        "row": row_number,
        "prediction": explanation.prediction,
        "label": explanation.label,
        "score": explanation.score,
        "intercept": explanation.intercept,
        "contributions": explanation.contributions,
    }


def _iter_explanations(model: BaseLinearClassifier, options: argparse.Namespace) -> Iterator[tuple[int, Explanation]]:
    """Yield the number, counted from 1, and the explanation of each selected row, in the order of the file."""
    pipeline = model.get_predictor().pipeline
    if options.sentence is not None:
        vectorize_texts(pipeline, [options.sentence])  # raises if the model does not accept text
        yield 1, model.explain(options.sentence)
        return
    pending_rows = deque(sorted(set(options.row or DEFAULT_ROW_NUMBERS)))
    n_rows_read = 0
    for batch in iter_input_batches(model, options):
        matrix = pipeline.transform(batch.features)
        while pending_rows and pending_rows[0] <= n_rows_read + matrix.n_samples:
            row_number = pending_rows.popleft()
            index = row_number - 1 - n_rows_read
            yield row_number, model.explain(extract_rows(matrix, slice(index, index + 1)))
        n_rows_read += matrix.n_samples
        if not pending_rows:
            return
    if options.row or n_rows_read == 0:
        raise ValueError(f"There is no row {pending_rows[0]}: {options.data} has {n_rows_read:,} rows.")
