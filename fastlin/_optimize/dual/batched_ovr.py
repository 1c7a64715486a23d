"""The first dual coordinate descent epochs of several one-vs-rest problems, in shared passes over X.

The results are warm starts. Each problem's own solver then finishes the fit and computes its gap.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fastlin._data.matrix import DesignMatrix
from fastlin._kernels.batch import dual, multiclass_dual
from fastlin._optimize.convergence import WarmStart
from fastlin._optimize.dual.base import choose_intercept_scaling
from fastlin._optimize.problem import Problem
from fastlin._parallel.executor import SERIAL_EXECUTOR
from fastlin._utils.arrays import Floats

MIN_BATCH_SIZE = 4
MAX_BATCH_SIZE = 16
MIN_PROBLEMS_PER_THREAD = 3

# The batches of all threads may use the larger of a constant and about the size of X.
MIN_MEMORY_BUDGET_BYTES = 2**26
BUDGET_BYTES_PER_ENTRY = 4

# Shared epochs continue while enough of the problems converge quickly and are not yet close to the tolerance.
MIN_EPOCHS = 3
MAX_EPOCHS = 20
MAX_FAST_RATE = 0.6
TOL_FRACTION = 0.6
MIN_FAST_FRACTION = 0.25

CACHE_LINE_BYTES = 64
CACHE_LINE_FLOATS = 8


def choose_batch_size(X: DesignMatrix, n_problems: int, n_threads: int) -> int:
    """Return how many problems to batch, so that all threads get equally many batches. 1 disables batching."""
    budget_bytes = max(MIN_MEMORY_BUDGET_BYTES, BUDGET_BYTES_PER_ENTRY * X.nnz)
    bytes_per_problem = 8 * (2 * X.n_samples + X.n_features)
    max_size = min(MAX_BATCH_SIZE, budget_bytes // (n_threads * bytes_per_problem))
    if not X.is_sparse or max_size < MIN_BATCH_SIZE or n_problems < MIN_PROBLEMS_PER_THREAD * n_threads:
        return 1
    batches_per_thread = math.ceil(n_problems / max_size / n_threads)
    return math.ceil(n_problems / (n_threads * batches_per_thread))


def can_batch_warm_start(problem: Problem, solver_name: str) -> bool:
    """Return whether a binary problem has both classes and `select_solvers` starts it with dual coordinate descent."""
    from fastlin._optimize.selection import DUAL_CD, select_solvers

    return min(problem.datafit.class_weight_totals) > 0 and select_solvers(problem, solver_name).first is DUAL_CD


def compute_batched_warm_starts(
    problems: Sequence[Problem], tol: float, max_epochs: int, seed: int
) -> tuple[Iterator[WarmStart], int]:
    """Return the warm starts of binary problems that share X and the loss, and the number of epochs that were run."""
    if not problems:
        return iter(()), 0
    datafits = [problem.get_in_memory_datafit() for problem in problems]
    X = datafits[0].X
    loss = datafits[0].loss
    n_problems = len(problems)

    # For each row: its signed weights, divided by `weight_unit` to stay in float32's range, and its dual variables.
    weight_unit = max(datafit.total_weight for datafit in datafits) / X.n_samples
    row_state = np.zeros((X.n_samples, 2, n_problems), np.float32)
    for index, datafit in enumerate(datafits):
        row_state[:, 0, index] = datafit.sample_weight / weight_unit
    padded_dual_sums = _allocate_cache_aligned(X.n_features + 1, n_problems)
    dual_sums = padded_dual_sums[:, :n_problems]
    intercept_scalings = np.array(
        [choose_intercept_scaling(problem, min(problem.datafit.class_weight_totals)) for problem in problems]
    )
    intercepts = np.array([problem.compute_initial_intercepts() for problem in problems])
    order = np.arange(X.n_samples, dtype=np.int32)
    totals = np.zeros((2, n_problems))

    def update_chunk(_: int, start: int, stop: int) -> None:
        multiclass_dual.run_batched_ovr_epoch(
            X.storage,
            loss,
            weight_unit,
            row_state,
            X.squared_norms,
            order,
            start,
            stop,
            padded_dual_sums,
            intercepts,
            intercept_scalings,
            totals,
        )

    previous_gaps = np.full(n_problems, np.inf)
    n_epochs = 0
    while n_epochs < min(max_epochs, MAX_EPOCHS):
        n_epochs += 1
        dual.shuffle(order, len(order), seed + n_epochs)
        intercepts += intercept_scalings * dual_sums[-1]
        totals[:] = 0
        SERIAL_EXECUTOR.parallel_for(update_chunk, len(order), X.estimate_multiclass_pass_ns(n_problems) * 2)
        gaps, dual_masses = totals.copy()
        # The objective is between half the dual mass and all of it for a hinge, and a few times it for the log loss.
        estimated_values = dual_masses * (2 if loss.logistic else 0.5)
        rates = gaps / (previous_gaps + 1e-300)
        is_fast = (gaps * rates > TOL_FRACTION * tol * estimated_values) & (rates < MAX_FAST_RATE)
        if n_epochs >= MIN_EPOCHS and is_fast.mean() < MIN_FAST_FRACTION:
            break
        previous_gaps = gaps

    dual_sums[-1] = intercepts + intercept_scalings * dual_sums[-1]
    warm_starts = (
        WarmStart(dual_sums[:, index].copy(), row_state[:, 1, index].astype(np.float64)) for index in range(n_problems)
    )
    return warm_starts, n_epochs


def _allocate_cache_aligned(n_rows: int, min_columns: int) -> Floats:
    """Return a matrix of zeros whose rows each fill whole cache lines."""
    n_columns = CACHE_LINE_FLOATS * math.ceil(min_columns / CACHE_LINE_FLOATS)
    size = n_rows * n_columns
    buffer = np.full(size + CACHE_LINE_FLOATS, 0.0)
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + size].reshape(n_rows, n_columns)
