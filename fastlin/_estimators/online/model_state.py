"""The state of an online classifier: its `OnlineState`, and the mapping of labels and feature names to indices."""

import copy
import itertools
from typing import Any

import numpy as np

from fastlin._data.incremental_classes import merge_classes
from fastlin._data.labels import Labels
from fastlin._data.matrix import DesignMatrix
from fastlin._data.single_row import Row
from fastlin._optimize.online.epochs import IntervalMetrics, compute_interval_metrics
from fastlin._optimize.online.state import OnlineSamples, OnlineState, ProgressiveCounts
from fastlin._optimize.online.update_config import UpdateConfig
from fastlin._utils.arrays import Array, Floats
from fastlin._utils.memory import check_memory
from fastlin._utils.pickling import pickle_as
from fastlin.exceptions import InputError, Location

# Computing a coefficient for each non-zero value is faster than computing all of them if the model has at least this
# many features for each non-zero value.
MIN_FEATURES_PER_NONZERO = 8
NEGATIVE_LABELS = (0, -1)  # a first label among these is assumed to be the negative class


@pickle_as("Stream")
class IncrementalModelState:
    """An `OnlineState` with the classes and features that have been seen so far.

    A model with one or two classes has one score. A multiclass model has one score for each class.

    Attributes
    ----------
    classes : array of shape (n_classes,)
        The sorted labels.
    codes : dict
        The class code of each label. With one score, the code 1 is the positive class.
    n_features : int
        The number of features in use. `state` may have capacity for more.
    feature_indices : dict or None
        The index of each feature name.
    accepts_new_features, accepts_new_classes : bool
        Whether later samples may add features or classes.
    epochs : list of IntervalMetrics
        The metrics of each epoch of `fit`.
    first_epoch : ProgressiveCounts
        The counts of the first epoch, the only one that evaluates unseen samples.
    """

    _coef_buffer: Floats | None = None

    def __init__(self, config: UpdateConfig, classes: Array, n_features: int, feature_names: Array | None) -> None:
        self.n_features = n_features
        self.feature_indices: dict[str, int] | None = None
        if feature_names is not None:
            self.feature_indices = {name: index for index, name in enumerate(feature_names.tolist())}
        self.accepts_new_features = n_features == 0
        self.accepts_new_classes = True
        self.epochs: list[IntervalMetrics] = []
        self.first_epoch = ProgressiveCounts(0, 0, 0, 0, 0)
        self.set_classes(classes)
        check_model_size(config, n_features, len(classes))
        self.state = OnlineState(config, max(n_features, 1), get_score_count(len(classes)))

    def set_classes(self, classes: Array) -> None:
        """Set `classes` and derive `codes`, without changing `state`."""
        labels = classes.tolist()
        self.classes = classes
        self.codes = {label: code for code, label in enumerate(labels)}
        if len(labels) == 1 and labels[0] not in NEGATIVE_LABELS:
            # If this turns out to be the negative class, `add_classes` negates the score.
            self.codes[labels[0]] = 1

    def has_class(self, label: Any) -> bool:
        """Return whether `label`, which may be any object, is one of the classes."""
        try:
            return label in self.codes
        except TypeError:
            return False

    def get_merged_classes(self, labels: Array) -> Array:
        """Return the classes that `add_classes(labels)` would give, or raise an error if it cannot add them."""
        if all(label in self.codes for label in labels.tolist()):
            return self.classes
        return merge_classes(self.classes, labels, fixed=not self.accepts_new_classes)

    def freeze_classes(self, declared_classes: Array) -> None:
        """Add and activate all of `declared_classes`, and reject any other label from now on."""
        # A model with one class must become binary before it can become multiclass.
        for index in range(2):
            self.add_classes(declared_classes[index : index + 1])
        self.add_classes(declared_classes)
        self.accepts_new_classes = False
        self.state.activate_scores()

    def add_classes(self, labels: Array) -> None:
        """Add the new ones among `labels`, and move the existing scores to their indices among the sorted classes."""
        classes = self.get_merged_classes(labels)
        if classes is self.classes:
            return
        old_codes = self.codes
        self.set_classes(classes)
        new_codes = [self.codes[label] for label in old_codes]
        state = self.state
        if len(old_codes) == 1:
            if new_codes != list(old_codes.values()):
                state.copy_negated_score(0, 0)
        elif len(old_codes) == 2:
            negative_code, positive_code = new_codes
            state.grow(state.feature_capacity, len(classes), np.array([positive_code]))
            state.copy_negated_score(positive_code, negative_code)
        else:
            state.grow(state.feature_capacity, len(classes), np.array(new_codes))

    def can_grow_to(self, n_features: int) -> bool:
        """Return whether `n_features` exceeds the current count, and unnamed features can be added to reach it."""
        return self.accepts_new_features and self.feature_indices is None and n_features > self.n_features

    def get_required_feature_count(self, row: Row) -> int:
        """Return the number of features that the model needs for `row`, or raise an error if it cannot add them."""
        if row.n_features is not None:
            return row.n_features
        if row.names is not None:
            if self.feature_indices is None and self.n_features:
                raise ValueError(
                    f"x has feature names, such as {row.names[0]!r}, but the model's features have no names."
                )
            known_names = self.feature_indices or {}
            new_names = [name for name in row.names if name not in known_names]
            if new_names and not self.accepts_new_features:
                raise InputError(
                    f"x has the feature {new_names[0]!r}, which is not among the model's {self.n_features} features.",
                    Location(column_name=new_names[0]),
                )
            return self.n_features + len(new_names)
        assert row.columns is not None
        max_index = int(row.columns.max(initial=-1))
        if max_index >= self.n_features and not self.can_grow_to(max_index + 1):
            raise InputError(
                f"x has the index {max_index}, but the model has {self.n_features} features.",
                Location(column=max_index),
            )
        return max(max_index + 1, self.n_features)

    def freeze_features(self, n_features: int) -> None:
        """Grow to the length of a vector or matrix row. After that, only named features can be added."""
        self._grow_features(n_features)
        if self.feature_indices is None:
            self.accepts_new_features = False

    def _grow_features(self, n_features: int) -> None:
        capacity = self.state.feature_capacity
        if n_features > capacity:
            self.state.grow(max(n_features, capacity + capacity // 2), self.state.n_scores, slice(None))
        self.n_features = max(self.n_features, n_features)

    def learn_batch(self, X: DesignMatrix, labels: Labels, sample_weight: Floats | None) -> None:
        """Make one update for each row of `X`, in order.

        A new class takes effect at its first sample, so the result does not depend on how the stream is split.
        """
        start = 0
        while self.accepts_new_classes:
            is_known = [label in self.codes for label in labels.classes.tolist()]
            if all(is_known):
                break
            if len(self.classes) > 2:  # a new one-vs-rest score is inactive until its first sample
                self.add_classes(labels.classes)
                break
            first_new_row = int(np.array(is_known)[labels.codes].argmin())
            self.state.learn(self._encode_samples(X, labels, sample_weight), None, start, first_new_row)
            self.add_classes(labels.classes[[labels.codes[first_new_row]]])
            start = first_new_row
        self.state.learn(self._encode_samples(X, labels, sample_weight), None, start)

    def _encode_samples(self, X: DesignMatrix, labels: Labels, sample_weight: Floats | None) -> OnlineSamples:
        """Return the samples with this model's class codes. A label that is not yet a class gets the code 0."""
        codes = np.array([self.codes.get(label, 0) for label in labels.classes.tolist()], np.int32)
        return OnlineSamples(X, codes.take(labels.codes), sample_weight)

    def learn_row(self, sample: Any, row: Row, label: Any, sample_weight: float, class_weights: Floats) -> None:
        """Make one update for `sample`, whose validated form is `row`, and configure the learner for later samples."""
        if row.n_features is not None:
            self.freeze_features(row.n_features)
        self._grow_features(self.get_required_feature_count(row))
        x: Any = row.values if row.columns is None else (row.columns, row.values)
        if row.names is not None:
            self.feature_indices = self.feature_indices or {}
            for name in row.names:
                self.feature_indices.setdefault(name, len(self.feature_indices))
            x = dict(zip(row.names, row.values.tolist(), strict=True))
        if len(class_weights) == 1:  # the only class may have the code 0 or 1
            class_weights = class_weights.repeat(2)
        learner = self.state.learner
        learner.configure_row_input(self.n_features, self.feature_indices, self.codes, class_weights)
        # The fast path reads `sample` itself. `row` may have another order, which would change the rounding errors.
        was_accepted = learner.learn_one(sample, label, sample_weight) or learner.learn_one(x, label, sample_weight)
        assert was_accepted

    def build_feature_names(self) -> Array:
        """Return the feature names as an object array of shape (n_features,)."""
        feature_names = np.empty(self.n_features, object)
        for name, index in (self.feature_indices or {}).items():
            feature_names[index] = name
        return feature_names

    def compute_coef(self) -> Floats:
        """Return the coefficients, averaged if that is enabled, as an array of shape (n_features, n_scores)."""
        return self.state.compute_coef(self.n_features, averaged=self.state.config.is_averaged)

    def compute_intercepts(self) -> Floats:
        """Return the intercepts, averaged if that is enabled, as an array of shape (n_scores,)."""
        return self.state.learner.compute_intercepts(self.state.config.is_averaged)

    def compute_coef_for_rows(self, X: DesignMatrix) -> Floats:
        """Return an array of shape (X.n_features, n_scores) that holds the coefficients of the features that `X` uses.

        For a few sparse rows, the cost is proportional to their non-zero values and not to the size of the model. The
        array is then a buffer that the next call overwrites, and its other entries are stale.
        """
        if X.n_features > self.n_features or MIN_FEATURES_PER_NONZERO * X.nnz > self.n_features:
            return self.pad_coef(self.compute_coef(), X.n_features)
        shape = (self.n_features, self.state.n_scores)
        buffer = self._coef_buffer
        if buffer is None or buffer.shape != shape:
            buffer = np.zeros(shape)
            self._coef_buffer = buffer
        self.state.learner.compute_coef(self.state.config.is_averaged, buffer, X.storage)
        return buffer

    def pad_coef(self, coef: Floats, n_features: int) -> Floats:
        """Extend `coef` to `n_features` rows with the initial value of a coefficient."""
        n_unseen = n_features - len(coef)
        if not n_unseen:
            return coef
        initial_value = 1.0 if self.state.config.positive_only else 0.0
        return np.pad(coef, ((0, n_unseen), (0, 0)), constant_values=initial_value)

    def compute_history(self) -> list[IntervalMetrics]:
        """Return the metrics of each epoch, and of the later samples in intervals that end at powers of two."""
        checkpoints = self.state.progressive_counts
        origin = np.zeros(checkpoints.shape[1])
        checkpoints = np.unique(np.vstack([checkpoints, origin]), axis=0)  # sorted by the number of samples
        intervals = [ProgressiveCounts(*(end - start).tolist()) for start, end in itertools.pairwise(checkpoints)]
        return self.epochs + [compute_interval_metrics(counts) for counts in intervals]

    def compute_progressive_metrics(self) -> IntervalMetrics:
        """Return the metrics of all samples that were evaluated before the model first learnt from them."""
        totals = np.add(self.first_epoch, self.state.current_counts)
        return compute_interval_metrics(ProgressiveCounts(*totals.tolist()))

    def get_scorer_dependencies(self) -> list[tuple[dict[str, Any], str]]:
        """Return the instance dictionary and name of each attribute whose replacement invalidates a compiled scorer."""
        self.state.learner  # noqa: B018 (the learner is created lazily, and must exist for its identity to be recorded)
        return [(vars(self.state), "learner"), (vars(self), "n_features"), (vars(self), "accepts_new_features")]

    def copy(self) -> "IncrementalModelState":
        """Return a copy that later updates do not affect."""
        # The memo saves `deepcopy` from visiting each label and each feature name.
        memo: dict[int, Any] = {id(self.classes): self.classes, id(self.codes): self.codes}
        if self.feature_indices is not None:
            memo[id(self.feature_indices)] = dict(self.feature_indices)
        return copy.deepcopy(self, memo)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))  # one atomic step, since a concurrent reader may add the buffer
        state.pop("_coef_buffer", None)
        return state


def get_score_count(n_classes: int) -> int:
    """Return the number of scores of an online model: `n_classes` if it is multiclass, and otherwise 1."""
    return n_classes if n_classes > 2 else 1


def check_model_size(config: UpdateConfig, n_features: int, n_classes: int) -> None:
    """Raise an error if the stored weights, their average and one copy for `coef_` would not fit in memory."""
    n_scores = get_score_count(n_classes)
    n_copies = 3 if config.average_from else 2
    description = f"A model of {n_scores:,} scores by {n_features:,} features"
    model_size = n_scores * n_features
    check_memory(n_copies * model_size, description, "fewer classes, or hash the features", min_values=model_size)
