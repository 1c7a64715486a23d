"""The command `fastlin train`."""

import argparse
from typing import Any

import numpy as np

import fastlin
from fastlin._data.adapters.matrices import as_canonical_matrix
from fastlin._data.dataset import build_dataset
from fastlin._estimators.selection.folds import compute_cross_validated_accuracy
from fastlin._parallel.executor import Executor
from fastlin._prediction.scheme import THRESHOLD_SCHEMES
from fastlin.cli.estimator_options import build_estimator, has_parameter, resolve_class_weight_labels
from fastlin.cli.inputs import format_class_labels
from fastlin.cli.paths import get_report_stream, resolve_output
from fastlin.cli.progress import should_show_progress
from fastlin.cli.thresholds import format_threshold, get_threshold_option
from fastlin.cli.training_data import TrainingData, open_training_data
from fastlin.exceptions import escape_control_characters
from fastlin.io.atomic import write_atomically

MAX_PRINTED_CLASSES = 10


def main(options: argparse.Namespace) -> None:
    """Fit a model to DATA, save it with its preprocessor, and print a report."""

    def report(*lines: str) -> None:
        if not options.quiet:
            print(*lines, sep="\n", file=get_report_stream(options.output), flush=True)

    executor = Executor.from_n_jobs(options.jobs)
    model = build_estimator(options)
    selects_c = model.capabilities.is_cross_validated
    with (
        write_atomically(resolve_output(options.output, [options.data])) as model_file,
        open_training_data(options, model, executor) as data,
    ):
        report(*data.report_lines)
        resolve_class_weight_labels(model, data.labels)
        if options.cv and not selects_c:
            dataset = build_dataset(as_canonical_matrix(data.X, executor), data.y, data.sample_weight)
            accuracy = compute_cross_validated_accuracy(model, dataset, options.cv)
            report(f"Cross-validated accuracy, {options.cv} folds: {accuracy:.4f}")
        _fit_model(model, data, show_progress=should_show_progress(options.quiet))
        if selects_c:
            model.coefs_paths_ = None  # the coefficients of every fold and C would dominate the file size
            report(_format_selection(model))
        fastlin.save(model, model_file)
    report(_format_fit_summary(model, data))
    if get_threshold_option(options) and model.get_predictor().scheme in THRESHOLD_SCHEMES:
        report(format_threshold(model.get_predictor(), format_class_labels(model)))


def _fit_model(model: Any, data: TrainingData, *, show_progress: bool) -> None:
    """Fit `model`, and attach the attributes that let it read files like the training file."""
    has_verbose = has_parameter(model, "verbose")
    if has_verbose:
        model.set_params(verbose=int(show_progress))
    model.fit(data.X, data.y, sample_weight=data.sample_weight)
    if has_verbose:
        model.set_params(verbose=0)  # the saved model must not depend on the terminal
    for name, value in data.model_attributes.items():
        setattr(model, name, value)


def _format_selection(model: Any) -> str:
    best_score = np.nanmean(model.scores_, axis=0).max()
    if model.scoring is None:
        return f"Selected C={model.C_:.4g}. Cross-validated loss: {-best_score:.4f}"
    return f"Selected C={model.C_:.4g}. Cross-validated {model.scoring}: {best_score:.4f}"


def _format_fit_summary(model: Any, data: TrainingData) -> str:
    class_labels = format_class_labels(model)
    if len(class_labels) > MAX_PRINTED_CLASSES:
        class_labels = [*class_labels[:MAX_PRINTED_CLASSES], "..."]
    n_samples, n_features = data.shape
    return escape_control_characters(
        f"Fitted {type(model).__name__} to {n_samples:,} rows and {n_features:,} features."
        f" Classes: {', '.join(class_labels)}"
    )
