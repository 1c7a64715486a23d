"""Loading of MODEL and reading of DATA, for the commands that apply a fitted model."""

import argparse
from collections.abc import Iterator

import numpy as np

import fastlin
from fastlin._estimators.base import BaseLinearClassifier
from fastlin.cli.paths import resolve_input
from fastlin.cli.thresholds import apply_threshold_options
from fastlin.io.csv.layout import Dialect
from fastlin.io.model_input import InputBatch, iter_model_batches
from fastlin.io.table_files import infer_format


def get_data_format(options: argparse.Namespace) -> str:
    """Return the format of DATA: `--format`, or else the one that its extension implies, or else svmlight."""
    return options.format or infer_format(options.data) or "svmlight"


def build_dialect(options: argparse.Namespace) -> Dialect:
    """Return the CSV dialect that the input options specify."""
    return Dialect(options.encoding, options.delimiter, options.decimal, not options.no_quotes)


def load_model(options: argparse.Namespace) -> BaseLinearClassifier:
    """Load MODEL, and apply `--jobs` and the threshold options to it."""
    model: BaseLinearClassifier = fastlin.load(options.model)
    model.n_jobs = options.jobs
    apply_threshold_options(model, options)
    return model


def format_class_labels(model: BaseLinearClassifier) -> list[str]:
    """Return the text of each class label as it appeared in the training file, such as "+1" for the class 1."""
    label_strings = getattr(model, "label_spellings_", {})
    return [label_strings.get(label, format_label(label)) for label in np.asarray(model.classes_).tolist()]


def format_label(label: object) -> str:
    """Return `label` as text, without a decimal point if it is an integral float."""
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    return str(label)


def iter_input_batches(
    model: BaseLinearClassifier, options: argparse.Namespace, *, with_labels: bool = False
) -> Iterator[InputBatch]:
    """Read DATA as batches of features for `model`. `with_labels` requires a command that has `--label`."""
    predictor = model.get_predictor()
    return iter_model_batches(
        predictor.pipeline,
        predictor.build_label_schema(getattr(model, "label_column_", None)),
        resolve_input(options.data),
        get_data_format(options),
        build_dialect(options),
        label=options.label if with_labels else None,
        text=options.text,
        with_labels=with_labels,
    )
