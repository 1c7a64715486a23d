"""One epoch of dual coordinate descent on two threads (CoCoA+; Ma et al. 2015).

Each thread updates half of the rows on its own replica of the coefficients, and the replicas are merged a few times.
Both threads correct the directions that all rows share, so each scales up its own updates to anticipate the other's. A
short serial tail removes the remaining error.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastlin._kernels.batch import dual
from fastlin._parallel.executor import Executor
from fastlin._utils.arrays import Array, Floats

# The two scales are specific to two replicas.
N_REPLICAS = 2
UPDATE_SCALE = 1.3  # multiplies a thread's updates in its own replica
NORM_SCALE = 1.1  # multiplies the rows' squared norms, which shortens the steps

SERIAL_TAIL_ROWS = 500
MIN_PARALLEL_ROWS = 4 * SERIAL_TAIL_ROWS

# A merge takes about 1 ns for each coefficient, plus an overhead. The ratio of an epoch's time to that decides whether
# to use two threads, and how often to merge.
MERGE_OVERHEAD_NS = 150_000
MIN_EPOCH_TO_MERGE_RATIO = 5
EPOCH_TO_MERGE_RATIO_PER_ROUND = 20
MIN_ROUNDS = 2
MAX_ROUNDS = 4
MAX_SERIAL_MERGE_SIZE = 200_000

# update_rows(first, last, replicas, update_scale, norm_scale) updates the rows `order[first:last]`, with one thread for
# each replica, and returns an array of sums over them.
RowUpdater: TypeAlias = Callable[[int, int, list[Array], float, float], Floats]


class ParallelDualEpoch:
    """Runs epochs on replicas of type `dtype`, and counts the updates that were rounded to float32."""

    def __init__(self, executor: Executor, dtype: type) -> None:
        self.is_enabled = executor.n_threads > 1
        self.n_float32_updates = 0
        self._executor = executor
        self._dtype = dtype
        self._replicas: Array | None = None

    def run(self, update_rows: RowUpdater, n_rows: int, row_ns: float, coef: Floats) -> Floats:
        """Update the first `n_rows` rows of the order, and return the total of the results of `update_rows`.

        `coef` is modified in place. One thread is used if the epoch, at `row_ns` for each row, is too short for two.
        """
        n_parallel = n_rows - SERIAL_TAIL_ROWS
        epoch_to_merge_ratio = n_parallel * row_ns / (len(coef) + MERGE_OVERHEAD_NS)
        if not (self.is_enabled and n_parallel > MIN_PARALLEL_ROWS and epoch_to_merge_ratio > MIN_EPOCH_TO_MERGE_RATIO):
            return update_rows(0, n_rows, [coef], 1, 1)

        if self._replicas is None:
            self._replicas = np.empty((N_REPLICAS, len(coef)), self._dtype)
        replicas = self._replicas
        replicas[0] = coef
        replicas[1] = replicas[0]

        def merge_chunk(_: int, start: int, stop: int) -> None:
            dual.merge_replicas(start, stop, coef, replicas, UPDATE_SCALE)

        n_rounds = min(MAX_ROUNDS, MIN_ROUNDS + int(epoch_to_merge_ratio / EPOCH_TO_MERGE_RATIO_PER_ROUND))
        n_merge_workers = N_REPLICAS if len(coef) > MAX_SERIAL_MERGE_SIZE else 1
        round_totals = []
        for round_index in range(n_rounds):
            first = n_parallel * round_index // n_rounds
            last = n_parallel * (round_index + 1) // n_rounds
            round_totals.append(update_rows(first, last, list(replicas), UPDATE_SCALE, NORM_SCALE))
            self._executor.parallel_for(merge_chunk, len(coef), len(coef), n_merge_workers)
        if self._dtype is np.float32:
            self.n_float32_updates += n_parallel
        tail_totals = update_rows(n_parallel, n_rows, [coef], 1, 1)
        return np.asarray(tail_totals + np.sum(round_totals, axis=0))
