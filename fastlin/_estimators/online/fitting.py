"""The epochs of an online classifier's `fit`, in memory and out of core, and its convergence warnings."""

import itertools
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from fastlin._data.adapters.matrices import check_non_negative
from fastlin._data.labels import Labels
from fastlin._data.matrix import DesignMatrix
from fastlin._data.partitioned.base import PartitionedDataset
from fastlin._data.partitioned.partition import Partition
from fastlin._data.statistics import Moments
from fastlin._estimators.online.input_checks import NEGATIVE_VALUES_HINT, Coefficients, check_weight_limit
from fastlin._estimators.online.model_state import IncrementalModelState
from fastlin._estimators.selection.splitters import draw_stratified_validation_mask
from fastlin._optimize.online.epochs import EpochOptions, EpochTermination, iter_epoch_orders, run_epochs
from fastlin._optimize.online.state import OnlineSamples, OnlineState
from fastlin._optimize.online.update_config import ADAPTIVE
from fastlin._utils.arrays import Floats, Indices
from fastlin.exceptions import ConvergenceWarning, warn

DIVERGENCE_LOSS = 1e9  # a fit whose last epoch has a higher mean loss is reported as diverged
MIN_REPORTED_OFFSET_RATIO = 5  # a warning names a feature whose mean exceeds this many standard deviations
N_CENTERING_STEPS = 33  # the first two windows of the preconditioner, and the step that evaluates the second
SEED_STRIDE = 1000  # separates the seed sequences that consecutive values of `random_state` give out of core


def fit_in_memory(
    model_state: IncrementalModelState,
    X: DesignMatrix,
    labels: Labels,
    sample_weight: Floats | None,
    initial: Coefficients | None,
    options: EpochOptions,
) -> EpochTermination:
    """Train a new `model_state` on the samples of positive weight, and return why the epochs stopped.

    `sample_weight` includes the class weights. `initial` is None to start from the default coefficients.
    """
    state = model_state.state
    samples = OnlineSamples(X, labels.codes, sample_weight)
    if sample_weight is None:
        train_indices = np.arange(X.n_samples, dtype=np.int32)
    else:
        train_indices = np.flatnonzero(sample_weight).astype(np.int32)
    if not len(train_indices):
        raise ValueError("Every sample has zero weight. Check class_weight and sample_weight.")

    compute_validation_score = None
    if options.validation_fraction:
        codes = labels.codes[train_indices]
        is_validation = draw_stratified_validation_mask(codes, options.validation_fraction, options.seed)
        if not is_validation.any():
            raise ValueError(
                f"early_stopping needs a validation sample, but each class has only one of the {len(codes)} samples."
            )
        validation_indices = train_indices[is_validation].astype(np.int64)
        train_indices = train_indices[~is_validation]
        compute_validation_score = _build_accuracy_function(model_state, samples, validation_indices)

    if initial is not None:
        warm_up_indices = train_indices if state.config.family == ADAPTIVE else train_indices[:N_CENTERING_STEPS]
        _set_initial_coefficients(state, initial, lambda: state.learn(samples, warm_up_indices))
    epoch_orders = iter_epoch_orders(train_indices, options.seed, shuffled=options.shuffle)
    epoch_ns = state.estimate_epoch_ns(X)

    def learn_epoch() -> None:
        state.learn(samples, next(epoch_orders), estimated_ns=epoch_ns)

    # The validation score needs the averaged coefficients after every epoch, so their update cannot be deferred.
    with nullcontext() if options.validation_fraction else state.defer_averaging(X):
        return _run_and_record_epochs(model_state, learn_epoch, options, compute_validation_score)


def fit_out_of_core(
    model_state: IncrementalModelState,
    dataset: PartitionedDataset,
    class_weights: Floats,
    initial: Coefficients | None,
    options: EpochOptions,
) -> EpochTermination:
    """Train a new `model_state` one partition at a time, and return why the epochs stopped.

    Shuffling permutes the partitions, and the samples within each partition. `class_weights` has shape (n_classes,).
    """
    state = model_state.state
    seeds = itertools.count(options.seed * SEED_STRIDE)

    def validate_partition(partition: Partition) -> OnlineSamples:
        if state.config.positive_only:
            check_non_negative(partition.matrix, None, NEGATIVE_VALUES_HINT)
        sample_weight = partition.sample_weight
        if (class_weights != 1).any():
            label_weights = class_weights[partition.codes]
            sample_weight = label_weights if sample_weight is None else label_weights * sample_weight
        check_weight_limit(sample_weight)
        return OnlineSamples(partition.matrix, partition.codes, sample_weight)

    def learn_epoch() -> None:
        for partition in dataset.iter_partitions(next(seeds) if options.shuffle else None):
            indices = np.arange(len(partition.codes), dtype=np.int32)
            order = next(iter_epoch_orders(indices, next(seeds), shuffled=options.shuffle))
            state.learn(validate_partition(partition), order)

    if initial is not None:
        _set_initial_coefficients(state, initial, learn_epoch)
    return _run_and_record_epochs(model_state, learn_epoch, options, None)


def _build_accuracy_function(
    model_state: IncrementalModelState, samples: OnlineSamples, indices: Indices
) -> Callable[[], float]:
    """Return a function that computes the model's current weighted accuracy on the samples at `indices`."""
    X = samples.X.take_rows(indices)
    codes = samples.codes[indices]
    sample_weight = None if samples.sample_weight is None else samples.sample_weight[indices]

    def compute_accuracy() -> float:
        coef = model_state.compute_coef()
        intercept = model_state.compute_intercepts()
        n_scores = len(intercept)
        y_pred = []
        for _, chunk in X.iter_score_chunks(n_scores):
            scores = chunk.matmul(coef) + intercept
            y_pred.append(scores[:, 0] > 0 if n_scores == 1 else scores.argmax(axis=1))
        return float(np.average(np.concatenate(y_pred) == codes, weights=sample_weight))

    return compute_accuracy


def _set_initial_coefficients(state: OnlineState, initial: Coefficients, warm_up: Callable[[], None]) -> None:
    if state.config.family == ADAPTIVE:
        # The first adaptive steps are large and would destroy the initial coefficients. One unrecorded epoch
        # accumulates the squared gradients that reduce them.
        warm_up()
        state.pop_counts()
    elif state.config.centers_features:
        # Centring a feature for the first time would clear its initial coefficient.
        warm_up()
        state.pop_counts()
        state.reset_step_count()
    state.set_coef(initial.coef, initial.intercept)


def _run_and_record_epochs(
    model_state: IncrementalModelState,
    learn_epoch: Callable[[], None],
    options: EpochOptions,
    compute_validation_score: Callable[[], float] | None,
) -> EpochTermination:
    result = run_epochs(model_state.state, learn_epoch, options, compute_validation_score)
    model_state.epochs = result.history
    model_state.first_epoch = result.first_epoch_counts
    return result.termination


def warn_if_epochs_not_converged(
    model_state: IncrementalModelState,
    termination: EpochTermination,
    options: EpochOptions,
    get_moments: Callable[[], Moments],
) -> bool:
    """Return whether the fit has converged, and issue a `ConvergenceWarning` if it has not.

    `tol=None` requests a fixed number of epochs, so only divergence causes a warning then. `get_moments` returns the
    column moments of the training data.
    """
    mistake_driven = model_state.state.config.mistake_driven
    last_epoch = model_state.epochs[-1]
    n_epochs = len(model_state.epochs)
    if not mistake_driven and last_epoch["loss"] > DIVERGENCE_LOSS:
        warn(
            ConvergenceWarning,
            f"The updates diverged: the mean loss is {last_epoch['loss']:.1e}. Decrease eta0, or use"
            " learning_rate='auto'.",
        )
        return False

    stopped_early = options.validation_fraction > 0 and termination == "no_improvement"
    if mistake_driven and termination != "no_mistakes" and not stopped_early:
        message = f"The fit stopped after {n_epochs} epochs with {last_epoch['mistakes']} mistakes in the last epoch"
        offset_description = None
        if options.tol is not None and not model_state.state.config.centers_features:
            offset_description = _describe_largest_offset(model_state, get_moments())
        if offset_description is None:
            message += (
                ", so the classes may not be separable. If they are, pass tol=None and a larger max_iter, which also"
                " disables this warning."
            )
        else:
            message += (
                f". {offset_description} The classic updates learn slowly with such an offset. Subtract it, or use the"
                " default variant, average, fit_intercept and precondition, which centre the features."
            )
    elif termination == "max_iter":
        message = (
            f"The fit reached max_iter={n_epochs} while it was still improving by more than tol. Increase max_iter."
        )
    else:
        return True
    if options.tol is not None:
        warn(ConvergenceWarning, message)
    return False


def _describe_largest_offset(model_state: IncrementalModelState, moments: Moments) -> str | None:
    """Return a sentence on the feature whose mean is largest relative to its spread, or None if no offset is large."""
    std = np.sqrt(moments.squares / moments.total)
    offset_ratios = np.abs(moments.mean) / np.where(std > 0, std, np.inf)
    column = int(offset_ratios.argmax())
    if offset_ratios[column] <= MIN_REPORTED_OFFSET_RATIO:
        return None
    name = column if model_state.feature_indices is None else model_state.build_feature_names()[column]
    return f"Feature {name!r} has a mean of {moments.mean[column]:.4g} and a standard deviation of {std[column]:.2g}."
