"""The arrays that an online update reads and modifies."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.matrix import DesignMatrix
from fastlin._kernels.online.learner import PROGRESSIVE_COUNTS_SHAPE, STEP_COUNTERS_SIZE, Learner
from fastlin._optimize.online.update_config import ADAPTIVE, ADDITIVE, UpdateConfig
from fastlin._parallel.executor import SERIAL_EXECUTOR
from fastlin._utils.arrays import Codes, Floats, Indices
from fastlin._utils.caching import cached_property
from fastlin._utils.pickling import pickle_as

# The indices below are part of the model format, and match the structs in _kernels/online/model.pxd.

# Entries of `step_counters`. Only the kernel reads the others.
STEP_COUNT_INDEX = 0
WEIGHT_SCALE_INDEX = 1

# The row of `progressive_counts` with the running totals. Row k > 0 is their checkpoint after 2 ** (k - 1) samples.
CURRENT_COUNTS_ROW = 0
SAMPLE_COUNT_COLUMN = 0  # the columns are the fields of `ProgressiveCounts`

# Rows of `score_state`.
INTERCEPT_ROW = 0
INTERCEPT_SUM_ROW = 1  # the sum over the averaged steps
INTERCEPT_GRADIENT_NORM_ROW = 2  # the square root of the sum of the intercept's squared gradients
GRADIENT_EMA_ROW = 3  # the moving average of the squared loss derivative
ACTIVATION_STEP_ROW = 4  # the number of averaged steps before the score became active
IS_ACTIVE_ROW = 5  # 0 until the first sample of a class that was added during training, and then 1
N_SCORE_STATE_ROWS = 6

# The columns of `feature_statistics`. Only the kernel reads the others.
FEATURE_INDEX_COLUMN = 0  # -1 in the unused rows at the end

INITIAL_GRADIENT_EMA = 0.25  # the squared derivative of the log loss at a score of 0
MIN_HUGE_PAGE_SIZE = 2**19  # the number of float64 values from which NumPy requests huge pages

# Averaging is deferred only if the sums are too large for the CPU cache, and if the rows have enough non-zero values
# that updating the sums dominates a step.
MIN_DEFERRED_FEATURES = 2**16
MIN_DEFERRED_NNZ_PER_ROW = 50


class OnlineSamples(NamedTuple):
    """Samples whose labels are encoded for the scores of an `OnlineState`."""

    X: DesignMatrix
    codes: Codes  # the index of each sample's positive score; with one score, 1 is positive and 0 is negative
    sample_weight: Floats | None


@pickle_as("Tally")
class ProgressiveCounts(NamedTuple):
    """A row of `progressive_counts`: sums over samples that were each evaluated before the model learnt from it."""

    n_samples: float
    weight: float  # the sum of the sample weights
    loss: float  # the weighted sum of the losses
    error: float  # the sum of the weights of the mistakes
    n_mistakes: float


@pickle_as("OnlineState")
class OnlineState:
    """The coefficients, step sizes and averages of an online model, which the compiled `learner` updates in place.

    Attributes
    ----------
    config : UpdateConfig
    weight_storage : array of shape (feature_capacity, n_scores)
        The stored form of the coefficients, to which penalties are applied lazily. For ADAPTIVE updates, the upper 36
        bits of an entry hold the numerator of the coefficient, and the lower 28 bits the norm of its gradients. Only
        the kernel packs and unpacks them; use `compute_coef` and `set_coef`.
    average_sums : array of shape (feature_capacity, n_scores), or None without averaging
    last_update : array of shape (feature_capacity,), or None
        The step up to which each feature's `average_sums` are current, if `config.has_nonlinear_storage`.
    score_state : array of shape (N_SCORE_STATE_ROWS, n_scores)
    step_counters : array of shape (STEP_COUNTERS_SIZE,)
    progressive_counts : array of shape PROGRESSIVE_COUNTS_SHAPE
    feature_statistics : array of shape (capacity, FEATURE_STATISTICS_SIZE), or None
        The centres and sampled statistics of the features that preconditioning monitors. `learner` allocates it. The
        intercepts in `score_state` are those for the centred features.
    """

    feature_statistics: Floats | None = None
    _deferred_factors: Floats | None = None  # within `defer_averaging`, the multiple of each row to add to the sums

    def __init__(self, config: UpdateConfig, n_features: int, n_scores: int) -> None:
        self.config = config
        self.step_counters = np.zeros(STEP_COUNTERS_SIZE)
        self.progressive_counts = np.zeros(PROGRESSIVE_COUNTS_SHAPE)
        self.step_counters[WEIGHT_SCALE_INDEX] = 1
        self._allocate(n_features, n_scores)

    def _allocate(self, n_features: int, n_scores: int) -> None:
        config = self.config
        if config.positive_only:
            self.weight_storage = np.ones((n_features, n_scores))
        else:
            self.weight_storage = _allocate_zeros(n_features, n_scores)
        self.average_sums = _allocate_zeros(n_features, n_scores) if config.average_from else None
        self.last_update = np.zeros(n_features) if config.average_from and config.has_nonlinear_storage else None
        self.score_state = np.zeros((N_SCORE_STATE_ROWS, n_scores))
        self.score_state[GRADIENT_EMA_ROW] = INITIAL_GRADIENT_EMA
        self.activate_scores()
        self._discard_learner()

    @cached_property
    def learner(self) -> Learner:
        """The compiled update loop. It holds pointers to the arrays, so it is discarded when they are replaced."""
        self._make_arrays_writeable()
        return Learner(self.config, self)

    def _make_arrays_writeable(self) -> None:
        self.step_counters = _as_writeable(self.step_counters)
        self.progressive_counts = _as_writeable(self.progressive_counts)
        self.weight_storage = _as_writeable(self.weight_storage)
        self.score_state = _as_writeable(self.score_state)
        if self.average_sums is not None:
            self.average_sums = _as_writeable(self.average_sums)
        if self.last_update is not None:
            self.last_update = _as_writeable(self.last_update)
        if self.feature_statistics is not None:
            self.feature_statistics = _as_writeable(self.feature_statistics)

    def _discard_learner(self) -> None:
        vars(self).pop("learner", None)

    @property
    def feature_capacity(self) -> int:
        """The number of features for which the arrays are allocated."""
        return len(self.weight_storage)

    @property
    def n_scores(self) -> int:
        return int(self.weight_storage.shape[1])

    @property
    def current_counts(self) -> ProgressiveCounts:
        """The counts of the samples since the last `pop_counts`."""
        return ProgressiveCounts._make(self.progressive_counts[CURRENT_COUNTS_ROW].tolist())

    def pop_counts(self) -> ProgressiveCounts:
        """Return `current_counts`, and reset them and their checkpoints to zero."""
        counts = self.current_counts
        self.progressive_counts.fill(0)
        return counts

    def reset_step_count(self) -> None:
        """Make the next step the first one."""
        self.step_counters[STEP_COUNT_INDEX] = 0
        self._discard_learner()

    def activate_scores(self) -> None:
        """Make every score learn from the next sample, including those whose class has not occurred yet."""
        self.score_state[IS_ACTIVE_ROW] = 1

    def learn(
        self,
        samples: OnlineSamples,
        order: Codes | None = None,
        start: int = 0,
        stop: int | None = None,
        *,
        estimated_ns: float | None = None,
    ) -> None:
        """Make one update for each sample index in `order`, or in `range(start, stop)` if `order` is None.

        A caller that runs many epochs passes the result of `estimate_epoch_ns` as `estimated_ns`, to compute it once.
        """
        X, codes, sample_weight = samples
        learner = self.learner
        if stop is None:
            stop = X.n_samples
        if estimated_ns is None:
            estimated_ns = self.estimate_epoch_ns(X)
        n_steps = stop - start if order is None else len(order)
        row_arrays = (order, codes, sample_weight, X.squared_norms, self._deferred_factors)

        def run_chunk(_: int, chunk_start: int, chunk_stop: int) -> None:
            learner.run(X.storage, start + chunk_start, start + chunk_stop, *row_arrays)

        # The executor splits the work into calls that are short enough to keep Ctrl-C responsive.
        SERIAL_EXECUTOR.parallel_for(run_chunk, n_steps, estimated_ns, n_workers=1)

    def estimate_epoch_ns(self, X: DesignMatrix) -> float:
        """Estimate the time of the updates, plus that of rescaling all weights, which is frequent if `l2` is large."""
        decay_per_step = min(self.config.eta0 * self.config.l2, 1)
        rescaling_ns = X.n_samples * self.weight_storage.size * decay_per_step / 9
        return 3 * X.estimate_multiclass_pass_ns(self.n_scores) + rescaling_ns

    @contextmanager
    def defer_averaging(self, X: DesignMatrix) -> Iterator[None]:
        """Where it is faster, update `average_sums` once on exit, instead of at each step on a row of `X`.

        An unpenalised additive step adds a multiple of its row to the sums, so the multiples of each row can be
        accumulated over all epochs and applied in one product. Averaged coefficients are invalid inside the block.
        """
        config = self.config
        is_supported = config.family == ADDITIVE and not config.l1 and not config.l2 and self.n_scores == 1
        is_faster = X.n_features > MIN_DEFERRED_FEATURES and X.nnz > MIN_DEFERRED_NNZ_PER_ROW * X.n_samples
        if self.average_sums is None or not is_supported or not is_faster:
            yield
            return
        self._deferred_factors = np.zeros(X.n_samples)
        yield
        self.average_sums[:, 0] += X.rmatvec_with_intercept(self._deferred_factors)[:-1]
        del self._deferred_factors

    def compute_coef(self, n_features: int, *, averaged: bool = False) -> Floats:
        """Return the coefficients of the first `n_features` features, as an array of shape (n_features, n_scores)."""
        coef = np.empty((n_features, self.n_scores))
        self.learner.compute_coef(averaged, coef)
        return coef

    def set_coef(self, coef: Floats, intercept: Floats) -> None:
        """Set `coef`, of shape (n_features, n_scores), and `intercept`, and restart the average. Step sizes remain."""
        self.learner.set_coef(np.ascontiguousarray(coef), np.ascontiguousarray(intercept))
        self.learner.restart_average()

    def set_config(self, config: UpdateConfig) -> None:
        """Continue from the current coefficients with `config`. A different storage format restarts the average.

        Preconditioning is never enabled here, so a model that was saved without it continues without it.
        """
        if not self.config.preconditioned:
            config = config._replace(preconditioned=False)
        if config == self.config:
            return
        is_same_format = config.storage_format == self.config.storage_format
        old_learner = self.learner
        self.config = config
        self._discard_learner()
        # An adaptive coefficient depends on the hyperparameters as well as on its stored value, so it is re-encoded.
        if is_same_format and config.family != ADAPTIVE:
            return

        intercept = old_learner.compute_intercepts(False)
        coef = np.empty(self.weight_storage.shape)
        old_learner.compute_coef(False, coef)
        if is_same_format:
            self.learner.set_coef(coef, intercept)
            return
        is_active = self.score_state[IS_ACTIVE_ROW]
        self.feature_statistics = None
        self._allocate(self.feature_capacity, self.n_scores)
        self.score_state[IS_ACTIVE_ROW] = is_active
        self.set_coef(np.maximum(coef, 0) if config.positive_only else coef, intercept)

    def grow(self, n_features: int, n_scores: int, score_indices: Indices | slice) -> None:
        """Reallocate for more features or scores, and move the existing scores to `score_indices`.

        A new score is inactive until the first sample of its class.
        """
        old_capacity = self.feature_capacity
        weight_storage = self.weight_storage
        average_sums = self.average_sums
        last_update = self.last_update
        score_state = self.score_state

        self._allocate(n_features, n_scores)
        self.weight_storage[:old_capacity, score_indices] = weight_storage
        self.score_state[IS_ACTIVE_ROW] = 0
        self.score_state[:, score_indices] = score_state
        if self.average_sums is not None:
            self.average_sums[:old_capacity, score_indices] = average_sums
        if self.last_update is not None:
            self.last_update[:old_capacity] = last_update

    def copy_negated_score(self, source: int, target: int) -> None:
        """Make the score `target` the negative of the score `source`.

        Winnow1 and Winnow2 cannot have negative coefficients, so their `target` is reset to its initial state instead.
        """
        if self.config.positive_only:
            factor = 0
            self.weight_storage[:, target] = 1
        else:
            factor = -1
            # Negation flips only the sign bit, so it is also valid for packed entries.
            self.weight_storage[:, target] = -self.weight_storage[:, source]
        if self.average_sums is not None:
            self.average_sums[:, target] = factor * self.average_sums[:, source]
        self.score_state[:, target] = self.score_state[:, source]
        self.score_state[[INTERCEPT_ROW, INTERCEPT_SUM_ROW], target] *= factor

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))  # one atomic step, since a concurrent reader may add the learner
        state.pop("learner", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._make_arrays_writeable()  # now, since concurrent readers that create the learner would each make a copy


def _allocate_zeros(n_features: int, n_scores: int) -> Floats:
    """Return zeros. Without huge pages, `np.zeros` would fault twice per page: on the first read and first write."""
    if n_features * n_scores >= MIN_HUGE_PAGE_SIZE:
        return np.zeros((n_features, n_scores))
    zeros = np.empty((n_features, n_scores))
    zeros.fill(0)
    return zeros


def _as_writeable(array: Floats) -> Floats:
    """Copy `array` if it is read-only, as it is after loading from a memory-mapped file."""
    return array if array.flags.writeable else np.array(array)
