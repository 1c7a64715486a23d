"""The epoch loop of the online classifiers, with the stopping criterion of scikit-learn's `SGDClassifier`."""

import math
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, NotRequired, TypedDict

import numpy as np

from fastlin._kernels.batch.dual import shuffle
from fastlin._optimize.online.state import OnlineState, ProgressiveCounts
from fastlin._optimize.online.update_config import MULTIPLICATIVE
from fastlin._utils.arrays import Codes
from fastlin._utils.progress import count_progress

EpochTermination = Literal["no_mistakes", "no_improvement", "max_iter"]

# learning_rate="adaptive" divides the step size by STEP_REDUCTION_FACTOR until it is at most MIN_STEP_SIZE.
STEP_REDUCTION_FACTOR = 5
MIN_STEP_SIZE = 1e-6

# A linear congruential generator with the constants of MINSTD derives each epoch's seed from the previous one.
SEED_MULTIPLIER = 48271
SEED_MODULUS = 2**31 - 1


class IntervalMetrics(TypedDict):
    """An entry of `history_`: the metrics of consecutive samples, each evaluated before the model learnt from it."""

    rows: int
    loss: float  # the weighted mean
    error: float  # the weighted error rate
    mistakes: int
    validation_score: NotRequired[float]


class EpochOptions(NamedTuple):
    """The validated parameters that control the order of the samples and the number of epochs."""

    max_iter: int
    tol: float | None
    n_iter_no_change: int
    reduce_step_on_plateau: bool  # learning_rate="adaptive"
    validation_fraction: float  # 0 without early stopping
    shuffle: bool
    seed: int
    verbose: bool


class EpochResult(NamedTuple):
    history: list[IntervalMetrics]  # one entry for each epoch
    first_epoch_counts: ProgressiveCounts
    termination: EpochTermination


def compute_interval_metrics(counts: ProgressiveCounts) -> IntervalMetrics:
    """Convert weighted sums to means, which are NaN if the total weight is 0."""
    total_weight = counts.weight or math.nan
    return {
        "rows": int(counts.n_samples),
        "loss": counts.loss / total_weight,
        "error": counts.error / total_weight,
        "mistakes": int(counts.n_mistakes),
    }


def iter_epoch_orders(order: Codes, seed: int, *, shuffled: bool = True) -> Iterator[Codes]:
    """Yield the array of sample indices `order` indefinitely. If `shuffled`, permute it in place before each yield."""
    while True:
        if shuffled:
            seed = (seed * SEED_MULTIPLIER + 1) % SEED_MODULUS
            shuffle(order, len(order), seed)
        yield order


def run_epochs(
    state: OnlineState,
    learn_epoch: Callable[[], None],
    options: EpochOptions,
    compute_validation_score: Callable[[], float] | None,
) -> EpochResult:
    """Run epochs until `options.n_iter_no_change` consecutive ones fail to improve on the best by `options.tol`.

    Mistake-driven updates also stop after an epoch without mistakes. With `tol=None`, all `max_iter` epochs run.

    Parameters
    ----------
    learn_epoch : callable
        Updates `state` once for each training sample.
    compute_validation_score : callable or None
        Returns a score to maximise, which replaces the training objective in the stopping criterion.
    """
    history: list[IntervalMetrics] = []
    best_value = math.inf
    n_stalled_epochs = 0
    termination: EpochTermination = "max_iter"
    with count_progress(options.max_iter, "epoch", shown=options.verbose) as advance_progress:
        for epoch in range(options.max_iter):
            learn_epoch()
            counts = state.pop_counts()
            if epoch == 0:
                first_epoch_counts = counts
            metrics = compute_interval_metrics(counts)
            if compute_validation_score is not None:
                metrics["validation_score"] = compute_validation_score()
            history.append(metrics)
            advance_progress()

            is_mistake_free = state.config.mistake_driven and counts.n_mistakes == 0
            termination = "no_mistakes" if is_mistake_free else "max_iter"
            if options.tol is None:
                continue
            if is_mistake_free:
                break

            if compute_validation_score is None:
                value = _compute_objective(state, counts)
            else:
                value = -metrics["validation_score"]
            n_stalled_epochs = n_stalled_epochs + 1 if value > best_value - options.tol else 0
            best_value = min(best_value, value)
            if n_stalled_epochs >= options.n_iter_no_change:
                if not options.reduce_step_on_plateau or state.config.eta0 <= MIN_STEP_SIZE:
                    termination = "no_improvement"
                    break
                state.set_config(state.config._replace(eta0=state.config.eta0 / STEP_REDUCTION_FACTOR))
                n_stalled_epochs = 0
    return EpochResult(history, first_epoch_counts, termination)


def _compute_objective(state: OnlineState, counts: ProgressiveCounts) -> float:
    """Return the epoch's mean loss plus the penalty of its final coefficients, averaged over the scores."""
    config = state.config
    if config.family == MULTIPLICATIVE:  # Winnow's scores have no fixed scale, so its error rate is used
        return counts.error / counts.weight
    objective = counts.loss / counts.n_samples
    if (config.l1 or config.l2) and not config.pa_variant:
        coef = state.compute_coef(state.feature_capacity)
        objective += config.l2 * float(np.einsum("jk,jk->", coef, coef)) / 2
        if config.l1:
            objective += config.l1 * float(np.abs(coef, out=coef).sum())
    return objective / state.n_scores
