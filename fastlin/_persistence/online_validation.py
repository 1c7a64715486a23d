"""Validation of the values in an online model's state, after `check_model` has checked their types and shapes."""

import numpy as np

from fastlin._data.incremental_classes import check_classes_sorted
from fastlin._estimators.online.model_state import IncrementalModelState, get_score_count
from fastlin._optimize.online.state import FEATURE_INDEX_COLUMN, SAMPLE_COUNT_COLUMN, STEP_COUNT_INDEX, OnlineState
from fastlin._optimize.online.update_config import UPDATE_FAMILIES
from fastlin._utils.arrays import Floats

MAX_SAMPLE_COUNT = 2**62  # The online kernels convert the counts to 64-bit integers.


def check_incremental_state(incremental_state: IncrementalModelState, n_scores: int) -> None:
    """Raise `ValueError` unless the online kernels can safely use a state whose arrays have `n_scores` scores."""
    expected_n_scores = get_score_count(len(incremental_state.classes))
    if n_scores != expected_n_scores:
        raise ValueError(f"the online state has {n_scores} scores, but its classes need {expected_n_scores}")

    state = incremental_state.state
    config = state.config
    check_classes_sorted(incremental_state.classes)

    initial_state = OnlineState(config, 1, 1)
    has_expected_sums = (state.average_sums is None) == (initial_state.average_sums is None)
    has_expected_last_update = (state.last_update is None) == (initial_state.last_update is None)
    is_supported = config.family in UPDATE_FAMILIES and not config.joint
    if not (has_expected_sums and has_expected_last_update and is_supported):
        raise ValueError("the online state does not match its update rule")

    sample_counts = state.step_counters[STEP_COUNT_INDEX], *state.progressive_counts[:, SAMPLE_COUNT_COLUMN]
    if not all(0 <= count < MAX_SAMPLE_COUNT for count in sample_counts):
        raise ValueError("the online state's counts of rows are out of range")

    capacity = state.feature_capacity
    if capacity == 0 or not 0 <= incremental_state.n_features <= capacity:
        raise ValueError(f"the online state has {incremental_state.n_features} features but a capacity of {capacity}")

    indices = (incremental_state.feature_indices or {}).values()
    are_integers = set(map(type, indices)) <= {int}
    if not are_integers or min(indices, default=0) < 0 or max(indices, default=0) >= capacity:
        raise ValueError("a feature name of the online state maps to an invalid index")

    if state.feature_statistics is not None:
        _check_feature_statistics(state.feature_statistics, incremental_state.n_features)


def _check_feature_statistics(statistics: Floats, n_features: int) -> None:
    """Require distinct feature indices in the leading rows. The kernel uses them without bounds checks."""
    columns = statistics[:, FEATURE_INDEX_COLUMN]
    used_columns = columns[: np.count_nonzero(columns != -1)]
    is_valid_index = (used_columns >= 0) & (used_columns < n_features) & (used_columns == np.floor(used_columns))
    are_distinct = len(np.unique(used_columns)) == len(used_columns)
    if not (len(statistics) and np.isfinite(statistics).all() and is_valid_index.all() and are_distinct):
        raise ValueError("the feature statistics of the online state are not finite or have an invalid index")
