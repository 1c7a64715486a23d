"""Proximal Newton with coordinate descent subproblems, for the L1 penalty on wide data (Yuan, Ho and Lin 2012).

Only a working set of columns is transposed (Johnson and Guestrin 2015).
"""

import math

import numpy as np

from fastlin._kernels.batch.l1_descent import ColumnStore
from fastlin._optimize.convergence import ConvergenceMonitor, Solution, WarmStart
from fastlin._optimize.datafits.base import Evaluation
from fastlin._optimize.datafits.dual_point import create_in_memory_dual_point
from fastlin._optimize.duality import compute_duality_gap, compute_implied_sums, compute_scaled_bound
from fastlin._optimize.hessians.cholesky import estimate_cholesky_ns
from fastlin._optimize.primal.certificate import GapCertifier
from fastlin._optimize.primal.column_quadratic import EPOCH_NS_PER_ENTRY, FORCING, ColumnQuadratic
from fastlin._optimize.primal.driver import DescentMethod
from fastlin._optimize.primal.gap_estimates import compute_coefficient_scales, estimate_first_order_gap
from fastlin._optimize.primal.solver import DescentSolver
from fastlin._optimize.problem import Problem
from fastlin._optimize.solver import NEGLIGIBLE_FIT_NS, Solver, SolverOptions
from fastlin._parallel.executor import SERIAL_EXECUTOR
from fastlin._utils.arrays import Floats, Indices

# The dual variables are projected onto their constraints once the first-order gap is below a multiple of the tolerance.
# Each round of a projection solves one subproblem, and must reduce the gap by a factor.
INITIAL_PROJECTION_THRESHOLD = 1.0
PROJECTION_THRESHOLD_DECAY = 0.5
MAX_PROJECTION_ROUNDS = 6
MIN_PROJECTION_GAP_REDUCTION = 0.7
PROJECTION_FORCING = 0.01

# If a projection fails, an explicit Hessian is tried: always for a small model, and otherwise once the fit has taken
# as long as that is expected to.
SMALL_MODEL_COEFFICIENTS = 200
MAX_EXPLICIT_PROOF_COEFFICIENTS = 3000
EXPLICIT_PROOF_NS_PER_CUBED_COEFFICIENT = 2

# A zero coefficient is a candidate for the working set if its gradient exceeds a fraction of its L1 strength. The
# number of candidates is limited to a multiple of the support size. Transposing takes a pass over X, so a larger set of
# columns is transposed ahead of time.
WORKING_SET_GRADIENT_FRACTION = 0.9
WORKING_SET_GROWTH = 2
PREFETCH_GRADIENT_FRACTION = 0.6
PREFETCH_GROWTH = 4
MIN_SUPPORT_SIZE = 1500

QUADRATIC_BYTES_PER_SCORE = 24
MIN_CURVATURE = 1e-30  # times the row's weight
SMALL_RELATIVE_DECREASE = 3e-4  # below this decrease of the objective, a subproblem may take block steps

# The trust region, in terms of a coefficient's scale and magnitude. Rows far beyond the margin have no curvature, so
# without a tight limit towards zero the quadratic model would remove the coefficients that separate them.
SHRINK_SCALE_FACTOR = 0.7
SHRINK_MAGNITUDE_FACTOR = 0.3
GROW_SCALE_FACTOR = 1e3
GROW_MAGNITUDE_FACTOR = 10
MAX_INTERCEPT_SHRINKAGE = 1e3

GATHER_NS_PER_ENTRY = 4.0
EPOCH_OVERHEAD_NS = 100_000
FALLBACK_TIME_FACTOR = 1.5  # the fallback solver takes over after this multiple of its own estimated time
FIT_NS_PER_ENTRY = 200
FIT_OVERHEAD_NS = 5 * NEGLIGIBLE_FIT_NS


class ProximalNewtonCD(DescentMethod):
    """Arrays with one entry for each column have a last entry for the intercept's column of ones."""

    name = "cd"
    wolfe_c2 = 0.5

    def __init__(self, problem: Problem, time_limit_ns: float = math.inf) -> None:
        super().__init__(problem)
        self._datafit = datafit = problem.get_in_memory_datafit()
        n_samples = datafit.X.n_samples
        self._store = ColumnStore(datafit.X.storage)
        column_entries = datafit.count_column_entries()
        self._coefficient_scales = compute_coefficient_scales(column_entries)
        # A column that is more than half full is stored densely, which allows it to be centred.
        column_nnz = column_entries[:, 0]
        self._stored_counts = np.append(np.where(2 * column_nnz > n_samples, n_samples, column_nnz), n_samples)
        self._center = np.zeros(problem.n_features + 1)
        self._is_stored = np.zeros(problem.n_features + 1, bool)
        self._is_stored[-1] = True
        self._mean_weight = datafit.total_weight / n_samples  # dividing by it keeps Hessian weights in float32's range
        self._time_limit_ns = time_limit_ns
        self._elapsed_ns = 0.0
        self._projection_threshold = INITIAL_PROJECTION_THRESHOLD
        self._bound = -math.inf

    def estimate_gap(self, point: Evaluation, absolute_tol: float) -> float:
        problem = self.problem
        gap = min(compute_duality_gap(problem, point, None, absolute_tol), point.value - self._bound)
        if gap <= absolute_tol < math.inf:
            return gap
        first_order_gap = estimate_first_order_gap(problem, point, self._center, self._coefficient_scales)
        if not self._datafit.fits_memory_budget(QUADRATIC_BYTES_PER_SCORE):
            return min(gap, first_order_gap)  # the dual variables cannot be stored, so this is only an estimate
        if not first_order_gap <= self._projection_threshold * absolute_tol:
            return gap

        self._bound = max(self._bound, self._project_duals(point, absolute_tol))
        if point.value - self._bound > absolute_tol and self._is_explicit_proof_affordable():
            certifier = GapCertifier(problem)
            certifier.search_all_rows(point, problem.create_cholesky_builder().build_exact, absolute_tol)
            self._bound = max(self._bound, certifier.bound)
        if absolute_tol > 0:
            self._projection_threshold = PROJECTION_THRESHOLD_DECAY * max(first_order_gap / absolute_tol, 1e-30)
        return min(gap, point.value - self._bound)

    def _is_explicit_proof_affordable(self) -> bool:
        size = self.problem.n_coefficients
        proof_ns = estimate_cholesky_ns(self._datafit, self.problem.n_scores, self._datafit.X.n_samples)
        proof_ns += EXPLICIT_PROOF_NS_PER_CUBED_COEFFICIENT * size**3
        is_amortized = size <= MAX_EXPLICIT_PROOF_COEFFICIENTS and proof_ns <= self._elapsed_ns
        return size <= SMALL_MODEL_COEFFICIENTS or is_amortized

    def _project_duals(self, point: Evaluation, absolute_tol: float) -> float:
        """Return a lower bound from projecting the dual variables of `point` onto the constraints of the L1 penalty.

        In the metric of the Hessian weights, the projection is a subproblem whose L1 term is centred on `point.coef`.
        Only the violated constraints enter its support, so it converges much faster than a primal step.
        """
        problem = self.problem
        hessian_weights = self._datafit.compute_hessian_weights(point)
        dual_point = create_in_memory_dual_point(self._datafit, point, hessian_weights)
        sums = compute_implied_sums(problem, point)
        gap = point.value - compute_scaled_bound(problem, dual_point.duals, sums)
        correction = Evaluation(problem.make_zero_coef(), None, point.value, point.gradient)
        for _ in range(MAX_PROJECTION_ROUNDS):
            if gap <= absolute_tol < math.inf:
                break
            step = self._compute_working_set_step(correction, hessian_weights, is_projection=True)
            dual_point.move(step)
            sums = dual_point.compute_sums()
            if not problem.penalty.has_l2 and point.value - sums.conjugate > absolute_tol:
                break  # further rounds would lower the conjugate, which is the dual objective of a feasible point
            correction.coef = correction.coef + step
            coef = point.coef + correction.coef
            correction.gradient = -sums.dual_sum
            problem.penalty.add_l2_gradient(coef, correction.gradient, problem.n_scores, problem.fit_intercept)
            previous_gap = gap
            gap = min(gap, point.value - compute_scaled_bound(problem, dual_point.duals, sums))
            if not gap < MIN_PROJECTION_GAP_REDUCTION * previous_gap:
                break
        return point.value - gap

    def compute_step(self, point: Evaluation) -> Floats:
        hessian_weights = None
        if self._datafit.fits_memory_budget(QUADRATIC_BYTES_PER_SCORE):
            hessian_weights = self._datafit.compute_hessian_weights(point)
        step = self._compute_working_set_step(point, hessian_weights, is_projection=False)
        self.problem.penalty.recenter_class_weights(point.coef, step, self.problem.n_scores)
        self.exceeds_time_limit = self._elapsed_ns > self._time_limit_ns
        return step

    def _compute_working_set_step(
        self, point: Evaluation, hessian_weights: Floats | None, is_projection: bool
    ) -> Floats:
        """Return the step of the subproblem. Without `hessian_weights`, each class is solved separately."""
        n_scores = self.problem.n_scores
        forcing = PROJECTION_FORCING if is_projection else FORCING
        # A projection starts with an empty support, and must meet every constraint.
        growth = self.problem.n_coefficients if is_projection else WORKING_SET_GROWTH
        working_set = self._select_working_set(point, WORKING_SET_GRADIENT_FRACTION, growth)
        columns, classes = np.divmod(working_set, n_scores)
        if not self._is_stored[columns].all():
            prefetched_set = self._select_working_set(point, PREFETCH_GRADIENT_FRACTION, max(growth, PREFETCH_GROWTH))
            self._transpose_columns(prefetched_set // n_scores)

        step = np.zeros_like(point.coef)
        if hessian_weights is not None:
            hessian_weights = hessian_weights.reshape(-1, n_scores)
            step[working_set] = self._solve_subproblem(point, working_set, classes, hessian_weights, forcing)
        else:
            self._solve_each_class(point, working_set, step)
        step[-n_scores:] -= np.bincount(classes, self._center[columns] * step[working_set], n_scores)
        return step

    def _select_working_set(self, point: Evaluation, gradient_fraction: float, growth: float) -> Indices:
        """Return the sorted indices of the support, the zeros with the largest gradients, and the intercepts."""
        problem = self.problem
        penalty = problem.penalty
        support = np.flatnonzero(point.coef[: problem.n_coefficients])
        is_candidate = penalty.find_large_gradients(point.gradient, problem.n_scores, gradient_fraction)
        is_candidate[support] = False
        candidates = np.flatnonzero(is_candidate)
        max_candidates = int(growth * max(MIN_SUPPORT_SIZE, len(support)))
        if len(candidates) > max_candidates:
            priorities = penalty.compute_gradient_priority(point.gradient, candidates, problem.n_scores)
            candidates = candidates[np.argpartition(priorities, -max_candidates)[-max_candidates:]]
        n_intercepts = problem.n_scores if problem.fit_intercept else 0
        intercepts = problem.n_coefficients + np.arange(n_intercepts)
        return np.sort(np.concatenate([support, candidates, intercepts]))

    def _transpose_columns(self, columns: Indices) -> None:
        """Copy the `columns` that are not stored yet from X, in one pass."""
        X = self._datafit.X
        new_columns = np.unique(columns[~self._is_stored[columns]])
        dense_columns = new_columns[self._stored_counts[new_columns] == X.n_samples]
        if self.problem.fit_intercept and len(dense_columns):
            self._center[dense_columns] = X.robust_centers[dense_columns]
        self._store.reserve(new_columns, self._stored_counts[new_columns], self._center[new_columns])
        self._is_stored[new_columns] = True
        column_mask = np.zeros(X.n_features, np.uint8)
        column_mask[new_columns] = 1
        SERIAL_EXECUTOR.parallel_for(
            lambda _, start, stop: self._store.gather(start, stop, column_mask),
            X.n_samples,
            GATHER_NS_PER_ENTRY * X.nnz,
        )

    def _solve_each_class(self, point: Evaluation, working_set: Indices, step: Floats) -> None:
        """Write the softmax step for a block-diagonal Hessian to `step`, without an (n_samples, n_scores) array."""
        X = self._datafit.X
        n_scores = self.problem.n_scores
        weights = point.coef[:-n_scores]
        intercepts = point.coef[-n_scores:]
        score_chunks = (
            chunk.compute_multiclass_scores(weights, intercepts) for _, chunk in X.iter_score_chunks(n_scores)
        )
        log_normalizers = np.concatenate([np.logaddexp.reduce(scores, axis=1) for scores in score_chunks])

        sorted_set = working_set[np.argsort(working_set % n_scores, kind="stable")]
        class_boundaries = np.flatnonzero(np.diff(sorted_set % n_scores)) + 1
        for indices in np.split(sorted_set, class_boundaries):
            class_coef = np.ascontiguousarray(point.coef[indices[0] % n_scores :: n_scores])
            probabilities = np.exp(np.minimum(X.compute_scores(class_coef, class_coef[-1]) - log_normalizers, 0))
            hessian_weights = self._datafit.sample_weight * probabilities * (1 - probabilities)
            step[indices] = self._solve_subproblem(point, indices, np.zeros_like(indices), hessian_weights[:, None])

    def _solve_subproblem(
        self,
        point: Evaluation,
        indices: Indices,
        class_indices: Indices,
        hessian_weights: Floats,
        forcing: float = FORCING,
    ) -> Floats:
        """Return the step in `coef[indices]` for the centred columns. `class_indices` index `hessian_weights.T`."""
        problem = self.problem
        columns, classes = np.divmod(indices, problem.n_scores)
        intercept_gradient = point.gradient[-problem.n_scores :]
        gradient = point.gradient[indices] - self._center[columns] * intercept_gradient[classes]
        l1_strengths, l2_strengths = problem.penalty.gather_strengths(columns, problem.n_features)
        min_hessian_weights = MIN_CURVATURE * np.abs(self._datafit.sample_weight)[:, None]
        origin = point.coef[indices]
        quadratic = ColumnQuadratic(
            store=self._store,
            columns=columns,
            class_indices=class_indices,
            hessian_weights=np.maximum(hessian_weights, min_hessian_weights) / self._mean_weight,
            entry_counts=self._stored_counts[columns],
            origin=origin,
            gradient=gradient / self._mean_weight,
            l2_strengths=l2_strengths / self._mean_weight,
            l1_strengths=l1_strengths / self._mean_weight,
            bounds=self._compute_trust_region(origin, columns),
        )
        n_epochs = quadratic.minimize(SMALL_RELATIVE_DECREASE * point.value / self._mean_weight, forcing)
        self._elapsed_ns += n_epochs * (EPOCH_NS_PER_ENTRY * quadratic.n_entries + EPOCH_OVERHEAD_NS)
        return quadratic.coef - origin

    def _compute_trust_region(self, origin: Floats, columns: Indices) -> Floats:
        """Return the lower and upper bounds on the coefficients, with shape (2, len(origin))."""
        scales = self._coefficient_scales[columns]
        magnitudes = np.abs(origin)
        max_shrinkage = np.maximum(SHRINK_SCALE_FACTOR * scales, SHRINK_MAGNITUDE_FACTOR * magnitudes)
        max_shrinkage[columns == self.problem.n_features] = MAX_INTERCEPT_SHRINKAGE
        max_growth = GROW_SCALE_FACTOR * scales + GROW_MAGNITUDE_FACTOR * magnitudes
        lower = origin - np.where(origin > 0, max_shrinkage, max_growth)
        upper = origin + np.where(origin < 0, max_shrinkage, max_growth)
        return np.array([lower, upper])


class ProximalCDSolver(DescentSolver):
    name = ProximalNewtonCD.name
    supports_l1 = True
    requires_l1 = True
    requires_in_memory = True

    def __init__(self, time_limit_ns: float = math.inf) -> None:
        self._time_limit_ns = time_limit_ns

    def estimate_ns(self, problem: Problem) -> float:
        return FIT_NS_PER_ENTRY * problem.get_in_memory_datafit().X.nnz * problem.n_scores + FIT_OVERHEAD_NS

    def create_method(self, problem: Problem) -> ProximalNewtonCD:
        return ProximalNewtonCD(problem, self._time_limit_ns)

    def solve_with_fallback(
        self,
        problem: Problem,
        warm_start: WarmStart | None,
        monitor: ConvergenceMonitor,
        options: SolverOptions,
        fallback: Solver,
    ) -> Solution:
        """Also switch to `fallback` if the fit is slow, as it is on strongly correlated columns."""
        limited_solver = ProximalCDSolver(FALLBACK_TIME_FACTOR * fallback.estimate_ns(problem))
        return Solver.solve_with_fallback(limited_solver, problem, warm_start, monitor, options, fallback)
