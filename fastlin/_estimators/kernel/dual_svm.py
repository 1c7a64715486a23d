"""The exact solver of the kernel SVM, for binary and one-vs-rest problems.

It is a decomposition method, as in Joachims (1999), "Making large-scale SVM learning practical". In each round, every
subproblem optimises its dual variables on a working set, whose kernel matrix is stored in full. One pass over all
samples then computes the scores of all subproblems, which give the duality gaps and the next working sets.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlin._data.matrix import DesignMatrix, iter_row_ranges
from fastlin._data.matrix_ops import wrap_dense
from fastlin._estimators.kernel.landmarks import Kernel, Landmarks, compute_gram_matrix, sample_landmark_indices
from fastlin._kernels.batch.losses import Loss, evaluate_on_line, sum_conjugates
from fastlin._kernels.batch.pairwise import run_greedy_descent
from fastlin._parallel.executor import SERIAL_EXECUTOR, Executor, raise_if_cancelled
from fastlin._utils.arrays import Array, Codes, Floats, Indices

# The first working set is all samples if there are at most MAX_FULL_KERNEL_SAMPLES. Otherwise, it is a random sample.
MAX_FULL_KERNEL_SAMPLES = 2500
INITIAL_SAMPLE_DIVISOR = 8
INITIAL_SAMPLE_RANGE = (1500, 6000)
INITIAL_SAMPLE_TOL = 0.02  # the sample only serves to find the next working sets

# The solver gives up beyond these limits, and the caller uses the Nystrom approximation.
MAX_ROUNDS = 30
MAX_STEPS_PER_VARIABLE = 600  # a kernel that needs more has nearly low rank, so it is approximated well
MAX_VIOLATOR_RATIO = 1.3  # the samples that violate the optimality conditions, relative to the largest working set
MAX_FREE_RATIO = 0.99  # the dual variables strictly between their bounds, relative to the same
BYTES_PER_DUAL_VARIABLE = 24

# A sample joins the working set if its margin is this close to violating the optimality conditions. A larger distance
# saves rounds, but enlarges the kernel matrices.
HINGE_SHRINKING_DISTANCE = 0.08
SMOOTH_SHRINKING_DISTANCE = 0.16

ACTIVE_GAP_FRACTION = 0.6  # of `tol`; a subproblem with a smaller relative gap is skipped in the next round

# The augmented Lagrangian penalty on the intercept's constraint, relative to the mean diagonal of the centred kernel.
RELATIVE_INTERCEPT_PENALTY = 0.03
MIN_KERNEL_VARIANCE = 1e-12
CENTERING_CHUNK_ROWS = 32  # bounds the temporary array

# The gap is evaluated between calls of the kernel. A call makes one step for every two variables, within these limits.
MIN_STEPS_PER_CALL = 100
MAX_KERNEL_VALUES_PER_CALL = 2 * 10**8  # keeps Ctrl-C responsive, since each step reads one row of the kernel matrix


class KernelSVMProblem(NamedTuple):
    """Minimise `|w|^2 / 2 + sum(weight * loss(margin))` in the kernel's feature space, once for each score."""

    kernel: Kernel
    X: DesignMatrix
    compute_signed_weights: Callable[[int], Floats]  # `C * sample_weight` times the label, -1 or 1, for a score index
    n_scores: int
    loss: Loss
    fit_intercept: bool
    tol: float  # on the relative duality gap
    memory_budget: float  # for kernel matrices, in bytes


class KernelSVMSolution(NamedTuple):
    support: Indices  # the samples that are support vectors of any score
    coef: Floats  # shape (n_support, n_scores)
    intercepts: Floats
    objective: float
    lower_bound: float  # on the optimal objective
    n_rounds: int


def solve_kernel_svm(problem: KernelSVMProblem, codes: Codes, seed: int) -> KernelSVMSolution | None:
    """Solve `problem`, given the class `codes` of its samples.

    Returns None if the support vectors exceed the memory budget, or if the kernel is too ill-conditioned.
    """
    n_samples = problem.X.n_samples
    if BYTES_PER_DUAL_VARIABLE * n_samples * problem.n_scores > problem.memory_budget:
        return None
    solver = WorkingSetSolver(problem)
    initial_indices = _select_initial_working_set(codes, solver.max_working_set_size, seed)
    initial_tol = problem.tol / 2 if len(initial_indices) == n_samples else INITIAL_SAMPLE_TOL
    if not solver.run_first_round(initial_indices, initial_tol):
        return None

    all_scores = list(range(problem.n_scores))
    active_scores = all_scores
    for n_rounds in range(1, MAX_ROUNDS):
        solver.update_scores_and_gaps(active_scores)
        objective = float(solver.objectives.sum())
        gap = float(solver.gaps.sum())
        if gap <= problem.tol * (objective - gap):
            support, coef = solver.get_support(all_scores)
            return KernelSVMSolution(support, coef, solver.intercepts, objective, objective - gap, n_rounds)
        active_scores = np.flatnonzero(solver.gaps > ACTIVE_GAP_FRACTION * problem.tol * solver.objectives).tolist()
        if not solver.run_round(active_scores, _choose_round_tol(problem, n_rounds, objective, gap)):
            return None
    return None


def _select_initial_working_set(codes: Codes, max_size: int, seed: int) -> Indices:
    """Return a random sample that includes at least one sample of each class."""
    size = len(codes)
    if size > MAX_FULL_KERNEL_SAMPLES:
        size = int(np.clip(size // INITIAL_SAMPLE_DIVISOR, *INITIAL_SAMPLE_RANGE))
    _, first_of_each_class = np.unique(codes, return_index=True)
    return np.union1d(sample_landmark_indices(codes, min(size, max_size), seed), first_of_each_class)


def _choose_round_tol(problem: KernelSVMProblem, n_rounds: int, objective: float, gap: float) -> float:
    """Return the tolerance on the next working sets. Precision is wasted on a working set that will still change."""
    if problem.loss.is_smooth:
        return max(problem.tol / 5, 1e-3 if n_rounds == 1 else 0.0)
    # The gap of the hinge loss decreases slowly, so each round only aims for a hundredth of the current one.
    return max(problem.tol / 2, 0.01 * min(gap / objective, 1))


class WorkingSet:
    """The kernel matrix of a subset of the samples.

    With an intercept, the matrix is centred in feature space. This does not change the solution, since the intercept
    absorbs the shift, and it makes coordinate descent converge faster. `intercept_penalty` is added to every entry.

    Attributes
    ----------
    indices : array of shape (size,)
    gram : DesignMatrix of shape (size, size)
    diagonal : array of shape (size,)
    row_means : array of shape (size,)
        The row means before centring, or zeros without an intercept.
    intercept_penalty : float
        The coefficient of the augmented Lagrangian of the constraint `signed_weights @ duals == 0`.
    """

    def __init__(self, problem: KernelSVMProblem, indices: Indices, executor: Executor) -> None:
        size = len(indices)
        gram = compute_gram_matrix(problem.kernel, problem.X.with_executor(executor), indices)
        self.indices = indices
        self.gram = wrap_dense(gram, executor)
        self.row_means = np.zeros(size)
        self.intercept_penalty = 0.0
        if problem.fit_intercept:
            self.row_means = self.gram.compute_scores(np.full(size, 1 / size), 0)
            overall_mean = self.row_means.mean()
            variance = max(float(np.diagonal(gram).mean() - overall_mean), MIN_KERNEL_VARIANCE)
            self.intercept_penalty = RELATIVE_INTERCEPT_PENALTY * variance
            shifts: Array = (self.row_means - (overall_mean + self.intercept_penalty) / 2).astype(gram.dtype)
            for rows in iter_row_ranges(0, size, CENTERING_CHUNK_ROWS):
                gram[rows] -= shifts + shifts[rows, None]
        self.diagonal = np.maximum(np.diagonal(gram), 0).astype(np.float64)


class WorkingSetSolver:
    """The dual variables of all subproblems, and the steps that update them.

    Attributes
    ----------
    duals, scores : arrays of shape (n_scores, n_samples)
    intercepts, objectives, gaps : arrays of shape (n_scores,)
    max_working_set_size : int
        The size of the largest kernel matrix that fits in the memory budget.
    """

    def __init__(self, problem: KernelSVMProblem) -> None:
        self.problem = problem
        self.duals = np.zeros((problem.n_scores, problem.X.n_samples))
        self.scores = np.zeros((problem.n_scores, problem.X.n_samples))
        self.intercepts = np.zeros(problem.n_scores)
        self.objectives = np.zeros(problem.n_scores)
        self.gaps = np.full(problem.n_scores, math.inf)
        self.max_working_set_size = int(math.sqrt(problem.memory_budget / np.dtype(problem.kernel.dtype).itemsize))
        # The indices and scores of each subproblem's last working set, until `update_scores_and_gaps` applies them.
        self._pending_scores: dict[int, tuple[Indices, Floats]] = {}

    def run_first_round(self, indices: Indices, tol: float) -> bool:
        """Solve all subproblems on one shared working set. Return whether all of them reached `tol`."""
        executor = self.problem.X.executor
        working_set = WorkingSet(self.problem, indices, executor)

        def solve(score_index: int) -> bool:
            return self._solve_working_set(score_index, working_set, tol)

        return all(executor.parallel_map(solve, range(self.problem.n_scores)))

    def run_round(self, score_indices: list[int], tol: float) -> bool:
        """Solve each of these subproblems on a new working set. Return whether all of them reached `tol`."""
        working_sets: dict[int, Indices] = {}
        for score_index in score_indices:
            indices = self._select_working_set(score_index)
            if indices is None or not len(indices):
                return False
            working_sets[score_index] = indices

        def solve(score_index: int, executor: Executor = SERIAL_EXECUTOR) -> bool:
            working_set = WorkingSet(self.problem, working_sets[score_index], executor)
            return self._solve_working_set(score_index, working_set, tol)

        # Subproblems run concurrently if each thread's kernel matrix fits in its part of the memory budget. The others
        # run one at a time, with all threads computing the matrix.
        executor = SERIAL_EXECUTOR if callable(self.problem.kernel.name) else self.problem.X.executor
        concurrent_scores = []
        for score_index in sorted(working_sets, key=lambda index: -len(working_sets[index])):
            fits_budget = len(working_sets[score_index]) ** 2 * executor.n_threads <= self.max_working_set_size**2
            if fits_budget and len(working_sets) > 1:
                concurrent_scores.append(score_index)
            elif not solve(score_index, executor):
                return False
        return all(executor.parallel_map(solve, concurrent_scores))

    def update_scores_and_gaps(self, score_indices: list[int]) -> None:
        """Compute the scores of all samples, the objective and the gap of the subproblems that were just solved."""
        problem = self.problem
        if any(len(self._pending_scores[score_index][0]) < problem.X.n_samples for score_index in score_indices):
            support, coef = self.get_support(score_indices)
            scores = Landmarks.from_rows(problem.kernel, problem.X, support).matmul(problem.X, coef)
            self.scores[score_indices] = (scores + self.intercepts[score_indices]).T
        for score_index in score_indices:
            # The solver's own scores take precedence, since they are consistent with the rounding of its kernel matrix.
            indices, working_set_scores = self._pending_scores.pop(score_index)
            self.scores[score_index, indices] = working_set_scores
            signed_weights = problem.compute_signed_weights(score_index)
            duals = self.duals[score_index]
            residual = float(signed_weights @ duals)
            objective, gap = self._compute_objective_and_gap(signed_weights, duals, self.scores[score_index], residual)
            self.objectives[score_index] = objective - self.intercepts[score_index] * residual / 2
            self.gaps[score_index] = gap

    def get_support(self, score_indices: list[int]) -> tuple[Indices, Floats]:
        """Return the support vectors of these subproblems, and their coefficients with a column for each subproblem."""
        support = np.flatnonzero(np.any([self.duals[score_index] > 0 for score_index in score_indices], axis=0))
        columns = [
            self.problem.compute_signed_weights(score_index)[support] * self.duals[score_index, support]
            for score_index in score_indices
        ]
        return support, np.column_stack(columns)

    def _select_working_set(self, score_index: int) -> Indices | None:
        """Return the samples whose dual variables may still change, or None if there are too many."""
        loss = self.problem.loss
        duals = self.duals[score_index]
        max_size = self.max_working_set_size
        margins = self.scores[score_index] * np.sign(self.problem.compute_signed_weights(score_index))
        dual_gradient = 1 - loss.smoothing * duals - margins
        # A variable at a bound has a positive violation if it should move. The others always belong to the working set.
        kkt_violations = np.where(duals == loss.dual_upper_bound, -dual_gradient, np.inf)
        kkt_violations = np.where(duals == 0, dual_gradient, kkt_violations)
        n_violators = np.count_nonzero(kkt_violations > 0)
        n_free = np.count_nonzero(np.isinf(kkt_violations))
        if n_violators > MAX_VIOLATOR_RATIO * max_size or n_free > MAX_FREE_RATIO * max_size:
            return None
        distance = SMOOTH_SHRINKING_DISTANCE if loss.is_smooth else HINGE_SHRINKING_DISTANCE
        candidates = np.flatnonzero(kkt_violations > -distance)
        if len(candidates) <= max_size:
            return candidates
        return np.sort(np.argpartition(-kkt_violations, max_size)[:max_size])

    def _solve_working_set(self, score_index: int, working_set: WorkingSet, tol: float) -> bool:
        """Run coordinate descent on the working set, with the other variables fixed. Return whether it met `tol`."""
        problem = self.problem
        indices = working_set.indices
        size = len(indices)
        all_signed_weights = problem.compute_signed_weights(score_index)
        signed_weights = all_signed_weights[indices]
        duals = self.duals[score_index, indices]
        initial_scores = self.scores[score_index, indices]
        initial_coef = signed_weights * duals
        lower_bound = self.objectives[score_index] - self.gaps[score_index]
        upper_bound = self.objectives[score_index] or math.inf

        # The residual is that of the intercept's constraint, `signed_weights @ duals == 0`. The scores of the centred
        # kernel differ from the true ones by `centering_offsets * residual`.
        residual = float(all_signed_weights @ self.duals[score_index])
        fixed_residual = residual - initial_coef.sum()
        centering_offsets = working_set.row_means - working_set.row_means.mean()
        centered_scores = initial_scores - centering_offsets * residual

        steps_per_call = max(MIN_STEPS_PER_CALL, min(size // 2, MAX_KERNEL_VALUES_PER_CALL // size))
        max_steps = MAX_STEPS_PER_VARIABLE * (size + MIN_STEPS_PER_CALL)
        n_steps = 0
        while n_steps < max_steps:
            raise_if_cancelled()
            seed = n_steps
            n_steps += run_greedy_descent(
                working_set.gram.storage,
                working_set.diagonal,
                problem.loss,
                signed_weights,
                duals,
                centered_scores,
                fixed_residual,
                working_set.intercept_penalty,
                steps_per_call,
                seed,
            )
            residual = fixed_residual + float(signed_weights @ duals)
            scores = centered_scores + centering_offsets * residual
            objective, gap = self._compute_objective_and_gap(signed_weights, duals, scores, residual)
            if gap <= tol * min(max(objective - gap, lower_bound), upper_bound):
                if problem.fit_intercept:
                    # The intercept accounts for the part of the mean change in score that the coefficients do not.
                    coef_contribution = working_set.row_means @ (signed_weights * duals - initial_coef)
                    self.intercepts[score_index] += (scores - initial_scores).mean() - coef_contribution
                self.duals[score_index, indices] = duals
                self._pending_scores[score_index] = (indices, scores)
                return True
        return False

    def _compute_objective_and_gap(
        self, signed_weights: Floats, duals: Floats, scores: Floats, residual: float
    ) -> tuple[float, float]:
        """Return the primal objective and the duality gap.

        The gap is exact for a fixed intercept. For a fitted one, `abs(residual)` is added, which assumes that the
        optimal intercept is within 1 of the current one.
        """
        loss = self.problem.loss
        n_samples = len(signed_weights)
        margins = scores * np.sign(signed_weights)
        squared_norm = float((signed_weights * duals) @ scores)
        total_loss = evaluate_on_line(0, n_samples, loss, signed_weights, margins, margins, 0)[0]
        total_conjugate = sum_conjugates(0, n_samples, loss, signed_weights, duals)
        gap = max(total_loss - total_conjugate + squared_norm, 0)
        if self.problem.fit_intercept:
            gap += abs(residual)
        return total_loss + squared_norm / 2, gap
