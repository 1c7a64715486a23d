"""The subproblem of `ProximalNewtonCD`, solved by randomised coordinate descent with Nesterov's momentum."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastlin._kernels.batch.l1_descent import ColumnQuadraticKernel, ColumnStore
from fastlin._optimize.hessians.l1_quadratic import solve_l1_quadratic
from fastlin._parallel.executor import SERIAL_EXECUTOR, Result
from fastlin._utils.arrays import Floats, Indices

FORCING = 0.2  # the solver stops when an epoch's decrease is below this fraction of the mean decrease per epoch
MAX_EPOCHS = 999
MAX_MOMENTUM = 0.98
FULL_EPOCH_PERIOD = 3  # the other epochs visit only the support
EPOCH_NS_PER_ENTRY = 3

FIRST_BLOCK_EPOCH = 8
BLOCK_EPOCH_PERIOD = 24
MAX_BLOCK_COLUMNS = 512
BLOCK_SAMPLE_SIZE = 12 * MAX_BLOCK_COLUMNS
BLOCK_FLOPS_PER_ENTRY = 30  # limits the cube of the block size
BLOCK_JITTER = 2e-5  # keeps float32 rounding errors from making the matrix indefinite
BLOCK_CORRECTION_EPOCHS = 2  # remove the sampling error


@dataclass
class ColumnQuadratic:
    """The function `gradient' d + d' (H + diag(l2_strengths)) d / 2 + l1_strengths' (|origin + d| - |origin|)`.

    H is the loss's Hessian in n coefficients, and `coef = origin + d` is the current iterate.

    Parameters
    ----------
    store : ColumnStore
        Holds the transposed `columns`.
    columns, class_indices : ndarray of shape (n,)
        Each coefficient's column of X, and its column of `hessian_weights`.
    hessian_weights : ndarray of shape (n_samples, n_classes)
    entry_counts : ndarray of shape (n,)
        The number of stored entries in each coefficient's column.
    origin, gradient, l2_strengths, l1_strengths : ndarray of shape (n,)
    bounds : ndarray of shape (2, n)
        The lower and upper bounds on `coef`.
    """

    store: ColumnStore
    columns: Indices
    class_indices: Indices
    hessian_weights: Floats
    entry_counts: Indices
    origin: Floats
    gradient: Floats
    l2_strengths: Floats
    l1_strengths: Floats
    bounds: Floats

    def __post_init__(self) -> None:
        n_samples, n_classes = self.hessian_weights.shape
        self._is_multiclass = n_classes > 1
        # See `ColumnQuadraticKernel` for the layout.
        state = np.zeros((n_classes + 1 if self._is_multiclass else 1, n_samples, 2), np.float32)
        state[:n_classes, :, 0] = self.hessian_weights.T
        if self._is_multiclass:
            state[-1, :, 0] = 1 / self.hessian_weights.sum(axis=1)
        self._kernel = ColumnQuadraticKernel(self.store, self.columns, self.class_indices, state)
        self._n_score_changes = state.size // 2
        self.coef = self.origin.copy()
        self.n_entries = float(self.entry_counts.sum())
        self._rng = np.random.default_rng(len(self.coef))
        self._diagonal = np.empty(len(self.coef))
        self._map_chunks(lambda start, stop: self._kernel.compute_diagonal(start, stop, self._diagonal), len(self.coef))
        self._diagonal += self.l2_strengths + 1e-200

    def minimize(self, small_decrease: float, forcing: float = FORCING) -> int:
        """Move `coef` towards the minimum, and return the number of epochs.

        A total decrease below `small_decrease` indicates the slow final phase of a fit, in which block steps are tried.
        """
        coef = self.coef
        value = 0.0
        n_descending_epochs = 0
        previous_coef = coef.copy()
        previous_score_changes = np.zeros(self._n_score_changes, np.float32)
        for epoch in range(1, MAX_EPOCHS + 1):
            if epoch % FULL_EPOCH_PERIOD == 1:
                decrease = self._run_epoch(np.arange(len(coef)))
            else:
                decrease = self._run_epoch(np.flatnonzero((coef != 0) | (self.l1_strengths == 0)))
            previous_value = value
            value = self._compute_value()
            if decrease == 0 or (epoch >= 2 and epoch * decrease <= -forcing * value):
                break
            n_descending_epochs = n_descending_epochs + 1 if value < previous_value else 0

            is_block_epoch = epoch % BLOCK_EPOCH_PERIOD == FIRST_BLOCK_EPOCH and not self._is_multiclass
            if is_block_epoch and -value < small_decrease and self._try_block_step(value):
                value = self._compute_value()
                n_descending_epochs = 0

            momentum = min(MAX_MOMENTUM, max(n_descending_epochs - 1, 0) / (n_descending_epochs + 2))
            current_coef = coef.copy()
            self._kernel.extrapolate(previous_score_changes, momentum)
            if momentum:
                coef += momentum * (current_coef - previous_coef)
                changes_sign = (coef * current_coef <= 0) & (self.l1_strengths > 0)
                self._move_to(np.where(changes_sign, 0, np.clip(coef, *self.bounds)))
            previous_coef = current_coef
        return epoch

    def _try_block_step(self, value: float) -> bool:
        """Solve for the densest columns jointly on a sample of the rows. Return whether that lowered `value`.

        Such columns are often sums of one another, as a month's indicator is of its days'. Single coordinate steps move
        weight between them very slowly.
        """
        block_size = min(MAX_BLOCK_COLUMNS, int((BLOCK_FLOPS_PER_ENTRY * self.n_entries) ** (1 / 3)), len(self.coef))
        block = np.argsort(-self.entry_counts, kind="stable")[:block_size]
        matrix, scale, gradient = self._sample_block_quadratic(block)
        old_coef = self.coef.copy()
        new_coef = self.coef.copy()
        new_coef[block] += solve_l1_quadratic(
            matrix, scale, gradient, self.coef[block], self.l1_strengths[block], inexact=True
        )
        self._move_to(np.clip(new_coef, *self.bounds))
        for _ in range(BLOCK_CORRECTION_EPOCHS):
            self._run_epoch(np.arange(len(new_coef)))
        if self._compute_value() < value:
            return True
        self._move_to(old_coef)
        return False

    def _sample_block_quadratic(self, block: Indices) -> tuple[Floats, Floats, Floats]:
        """Return the first three arguments of `solve_l1_quadratic`: a sampled Hessian, its scale and the gradient."""
        n_samples = len(self.hessian_weights)
        rows = np.flatnonzero(self._rng.random(n_samples) * n_samples < BLOCK_SAMPLE_SIZE)
        row_positions = np.full(n_samples, -1, np.int32)
        row_positions[rows] = np.arange(len(rows))
        sampled_columns = np.zeros((len(block), len(rows)), np.float32)
        gradient = np.empty(len(block))
        self._kernel.sample_block(block, row_positions, sampled_columns, gradient)
        gradient += (self.gradient + self.l2_strengths * (self.coef - self.origin))[block]

        scale = 1 / np.sqrt(self._diagonal[block])
        sampled_columns *= scale[:, None].astype(np.float32)
        sampled_columns *= np.sqrt(self.hessian_weights[rows, 0] * (n_samples / len(rows))).astype(np.float32)
        matrix = sampled_columns @ sampled_columns.T + np.diag(self.l2_strengths[block] * scale**2 + BLOCK_JITTER)
        return matrix, scale, gradient

    def _run_epoch(self, indices: Indices) -> float:
        """Update each coefficient in `indices` once, in random order, and return the decrease."""
        order = self._rng.permutation(indices)
        args = (self.coef, self.origin, self.gradient, self._diagonal, self.l2_strengths, self.l1_strengths)

        def run_chunk(start: int, stop: int) -> float:
            return self._kernel.run_epoch(order[start:stop], *args, self.bounds)

        return sum(self._map_chunks(run_chunk, len(order)))

    def _move_to(self, new_coef: Floats) -> None:
        changes = new_coef - self.coef
        self._map_chunks(lambda start, stop: self._kernel.apply_changes(start, stop, changes), len(changes))
        self.coef[:] = new_coef

    def _compute_value(self) -> float:
        step = self.coef - self.origin
        magnitude_changes = np.abs(self.coef) - np.abs(self.origin)
        separable_terms = (self.gradient + self.l2_strengths * step / 2) @ step + self.l1_strengths @ magnitude_changes
        return float(separable_terms) + self._kernel.compute_quadratic_form() / 2

    def _map_chunks(self, task: Callable[[int, int], Result], count: int) -> list[Result]:
        """Run `task(start, stop)` on one thread, in chunks between which KeyboardInterrupt is handled."""
        estimated_ns = EPOCH_NS_PER_ENTRY * self.n_entries
        return SERIAL_EXECUTOR.parallel_for(lambda _, start, stop: task(start, stop), count, estimated_ns)
