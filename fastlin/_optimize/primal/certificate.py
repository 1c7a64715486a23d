"""Dual-feasible points for problems on which the dual variables of a primal iterate give a poor bound, or none.

The gradient of an almost optimal iterate can be huge in a column with large values, and the duality gap squares it.
Without a penalty, any non-zero gradient makes the dual variables infeasible. Moving them to first order along the
Newton step removes that gradient at any column scale, and lowers the dual objective only by the Newton decrement.
Dual variables that leave the conjugate's domain are clipped, and further steps remove the resulting residual.

The steps only propose dual variables. The bound is always the dual objective at those variables.
"""

import math
from collections.abc import Callable

import numpy as np

from fastlin._optimize.datafits.base import NEGLIGIBLE_PASS_NS, DualPoint, DualSums, Evaluation, HessianWeights
from fastlin._optimize.duality import compute_dual_objective, compute_implied_sums
from fastlin._optimize.hessians.base import HessianOperator
from fastlin._optimize.hessians.cholesky import estimate_cholesky_ns
from fastlin._optimize.problem import Problem
from fastlin._utils.arrays import Floats

EPSILON = float(np.finfo(np.float64).eps)
# The rounding error of a sum of n terms, in units of EPSILON times the sum of their magnitudes. It grows linearly in n,
# because equal terms have equal errors. Longer sums are accumulated in chunks.
MIN_ROUNDING_FACTOR = 16
ROUNDING_FACTOR_PER_TERM = 0.125
MAX_ROUNDING_FACTOR = 1e4
CANCELLATION_FACTOR = 4  # the same for a sum of two terms
BOUND_ROUNDING = 1e-14  # relative to the objective; the bound can equal the optimum, so it is rounded down

# Steps with one Hessian continue while each multiplies the predicted decrease by less than MAX_RESIDUAL_RATE.
MAX_STEPS_PER_HESSIAN = 12
MAX_RESIDUAL_RATE = 0.1
MAX_EXACT_HESSIANS = 12

# A proximal step is a difference of coefficients, so their rounding errors would limit its precision. The constraints
# depend only on their signs, so they are scaled down after each move.
L1_COEF_SHRINKAGE = 1e-3
MIN_L1_COEF_FACTOR = 1e-9

# Without a penalty, a dual variable may have to be exactly zero although its curvature is lost in a Hessian's rounding
# errors. Those below the first limit that costs at most a fraction of the tolerance are therefore set to zero.
NEGLIGIBLE_DUAL_LIMITS = (1e-7, 1e-9, 1e-11, 1e-13)
NEGLIGIBLE_DUAL_TOL_FRACTION = 0.7

# If the decrement is below this fraction of the tolerance, times the sampled fraction of the rows, then further primal
# steps will not help a sample's dual variables.
NEGLIGIBLE_DECREMENT_FRACTION = 1e-3

# With an infinite tolerance, the search ends when the gap is within this factor of the best that it can reach.
FINAL_GAP_FACTOR = 2


class DualSearch:
    """Moves the dual variables of a primal `point`, and records the best lower bound that they give.

    Parameters
    ----------
    problem : Problem
    point : Evaluation
    dual_point : DualPoint
    absolute_tol : float
        The gap to prove. Infinity asks for the smallest gap that the dual variables can give.
    is_partial : bool
        Whether `dual_point` may cover only some rows. The others keep the dual variables that `point` implies.

    Attributes
    ----------
    dual_point : DualPoint
    bound : float
    is_finished : bool
        Whether `bound` meets the tolerance, or the dual objective has fallen too far to meet it.
    """

    def __init__(
        self, problem: Problem, point: Evaluation, dual_point: DualPoint, absolute_tol: float, is_partial: bool
    ) -> None:
        self._problem = problem
        self._point = point
        self.dual_point = dual_point
        self._absolute_tol = absolute_tol
        self._is_partial = is_partial
        self._coef = point.coef
        self._n_moves = 0
        self._initial_sums = compute_implied_sums(problem, point) if is_partial else self._compute_full_sums()
        self._sums = self._initial_sums
        self._term_norms: Floats | None = None
        self.bound = -math.inf
        self.is_finished = False

    def _build_model_point(self) -> Evaluation:
        """Return the point whose Newton step removes the current residual of the dual constraints."""
        problem = self._problem
        gradient = -self._sums.dual_sum
        problem.penalty.add_l2_gradient(self._coef, gradient, problem.n_scores, problem.fit_intercept)
        coef = self._coef
        if problem.penalty.has_l1:
            coef = coef * max(L1_COEF_SHRINKAGE**self._n_moves, MIN_L1_COEF_FACTOR)
        return Evaluation(coef, None, self._point.value, gradient)

    def compute_lagrangian(self) -> float:
        """Return the Lagrangian. The dual objective is its minimum over the coefficients, so it is no higher."""
        conjugate, dual_sum = self._sums
        return conjugate - float(dual_sum @ self._coef) + self._problem.compute_penalty(self._coef)

    def move(self, step: Floats) -> None:
        """Move the dual variables along `step`, and update `bound` and `is_finished`."""
        self.dual_point.move(step)
        self._coef = self._coef + step
        self._n_moves += 1
        cancellation: Floats | float = 0.0
        if self._is_partial:
            changes = self.dual_point.compute_changes()
            initial = self._initial_sums
            self._sums = DualSums(initial.conjugate + changes.conjugate, initial.dual_sum + changes.dual_sum)
            cancellation = CANCELLATION_FACTOR * EPSILON * np.abs(changes.dual_sum)
            self._ignore_unfitted_intercepts(self._sums)
        else:
            self._sums = self._compute_full_sums()
        self._update_bound(cancellation)

    def run_newton_steps(self, hessian: HessianOperator, first_step: Floats | None = None) -> None:
        """Take steps with `hessian`, which has the dual point's Hessian weights, while they converge quickly.

        `first_step` is the Newton step at the current point, if the caller already has it.
        """
        previous_decrease = math.inf
        for n_steps in range(MAX_STEPS_PER_HESSIAN):
            model_point = self._build_model_point()
            if n_steps == 0 and first_step is not None:
                step = first_step
            else:
                step = hessian.compute_newton_step(model_point, inexact=True)
            decrease = abs(self._problem.compute_predicted_decrease(model_point, step))
            if not decrease < MAX_RESIDUAL_RATE * previous_decrease:
                return
            previous_decrease = decrease
            self.move(step)
            if self.is_finished:
                return

    def _compute_full_sums(self) -> DualSums:
        sums = self.dual_point.compute_sums()
        sums = DualSums(sums.conjugate, sums.dual_sum.copy())
        self._ignore_unfitted_intercepts(sums)
        return sums

    def _ignore_unfitted_intercepts(self, sums: DualSums) -> None:
        if not self._problem.fit_intercept:
            sums.dual_sum[-self._problem.n_scores :] = 0

    def _update_bound(self, cancellation: Floats | float) -> None:
        problem = self._problem
        value = self._point.value
        sums = self._sums
        lagrangian = self.compute_lagrangian()
        if self._absolute_tol < math.inf:
            required_bound = value - self._absolute_tol
        else:
            required_bound = value - FINAL_GAP_FACTOR * (abs(value - lagrangian) + BOUND_ROUNDING * abs(value))
        if not lagrangian >= required_bound:
            self.is_finished = True
            return

        n_samples = problem.datafit.X.n_samples
        rounding_factor = min(MIN_ROUNDING_FACTOR + ROUNDING_FACTOR_PER_TERM * n_samples, MAX_ROUNDING_FACTOR)
        relative_error = rounding_factor * EPSILON
        intercept_error = relative_error * abs(sums.conjugate)  # the conjugate is of the order of the terms' total
        if problem.penalty.has_l2 and np.abs(sums.dual_sum[-problem.n_scores :]).max() > intercept_error:
            correction = self.dual_point.restore_feasibility(sums.dual_sum)
            if correction is not None:
                sums = DualSums(sums.conjugate + correction.conjugate_change, correction.dual_sum)

        def compute_bound(term_norms: Floats) -> float:
            # sqrt(n) times the 2-norm bounds the sum of the magnitudes.
            rounding_errors = relative_error * math.sqrt(n_samples) * term_norms
            rounding_errors[-problem.n_scores :] = intercept_error
            return self._compute_bound(sums, rounding_errors, cancellation)

        bound = compute_bound(np.zeros_like(sums.dual_sum))
        # The term norms take a pass, so earlier ones predict whether they can help.
        if not bound >= required_bound and (
            self._term_norms is None or compute_bound(2 * self._term_norms) >= required_bound
        ):
            self._term_norms = self.dual_point.compute_term_norms()
            bound = max(bound, compute_bound(self._term_norms))
        bound -= BOUND_ROUNDING * abs(value)
        if bound > self.bound:
            self.bound = bound
        self.is_finished = self.bound >= required_bound

    def _compute_bound(self, sums: DualSums, rounding_errors: Floats, cancellation: Floats | float) -> float:
        """Return the dual objective, after changing each entry of `dual_sum` by at most its rounding error.

        That change is equivalent to a relative change of the entries of X of the order of the rounding error. Its
        first-order effect is subtracted. `cancellation` is an additional error, which is assumed to be unfavourable.
        """
        problem = self._problem
        conjugate, dual_sum = sums
        subgradient = problem.penalty.project_onto_subdifferential(self._coef, dual_sum, problem.n_scores)
        residual = dual_sum - subgradient
        excess = np.maximum(np.abs(residual) + cancellation - rounding_errors, 0)
        if not problem.fit_intercept:
            excess[-problem.n_scores :] = 0
        constrained_excess = excess if problem.penalty.is_zero else excess[-problem.n_scores :]
        if constrained_excess.any():
            return -math.inf
        adjusted_sum = subgradient + np.copysign(excess, residual)
        conjugate -= float((dual_sum - adjusted_sum) @ self._point.coef)
        return conjugate if problem.penalty.is_zero else compute_dual_objective(problem, conjugate, adjusted_sum, None)


class GapCertifier:
    """Proves the gaps of one run of a descent method, and decides how much work each proof may take.

    Attributes
    ----------
    bound : float
        The best proved lower bound on the optimum.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.bound = -math.inf
        self._n_failures = 0  # since the last search on all rows

    def search_hessian_rows(
        self, point: Evaluation, hessian: HessianOperator, absolute_tol: float, step: Floats | None = None
    ) -> float:
        """Return a proved gap from moving only the dual variables of the rows in `hessian`.

        A sampled Hessian is exact for its own rows, so this needs neither a new Hessian nor a pass over all of X.
        """
        dual_point = hessian.rows.create_dual_point(point)
        if dual_point is not None:
            search = DualSearch(self._problem, point, dual_point, absolute_tol, is_partial=True)
            search.run_newton_steps(hessian, step)
            self.bound = max(self.bound, search.bound)
        self._n_failures += 1
        return point.value - self.bound

    def is_full_search_due(self, hessian: HessianOperator, decrement_gap: float, absolute_tol: float) -> bool:
        """Return whether `search_all_rows` is preferable to another primal step, after `search_hessian_rows` failed.

        That is the case once the steps since its last call have cost as much as it does, or if they cannot help.
        """
        problem = self._problem
        datafit = problem.datafit
        sampled_fraction = hessian.n_rows / datafit.X.n_samples
        if not decrement_gap > NEGLIGIBLE_DECREMENT_FRACTION * sampled_fraction * absolute_tol:
            return True
        hessian_ns = estimate_cholesky_ns(datafit, problem.n_scores, datafit.X.n_samples)
        return hessian_ns <= self._n_failures * (datafit.pass_ns + 2 * NEGLIGIBLE_PASS_NS)

    def search_all_rows(
        self, point: Evaluation, build_hessian: Callable[[HessianWeights], HessianOperator], absolute_tol: float
    ) -> float:
        """Return a proved gap from moving all dual variables. `build_hessian` must not sample the rows.

        Each new Hessian omits the dual variables that have reached a bound, such as those of outliers.
        """
        self._n_failures = 0
        if self._problem.penalty.is_zero:
            for min_dual in NEGLIGIBLE_DUAL_LIMITS:
                search = self._start_full_search(point, min_dual, absolute_tol)
                if search and point.value - search.compute_lagrangian() <= NEGLIGIBLE_DUAL_TOL_FRACTION * absolute_tol:
                    self._finish_full_search(search, build_hessian)
                    break
            if point.value - self.bound <= absolute_tol < math.inf:
                return point.value - self.bound
        search = self._start_full_search(point, 0.0, absolute_tol)
        if search is not None:
            self._finish_full_search(search, build_hessian)
        return point.value - self.bound

    def _start_full_search(self, point: Evaluation, min_dual: float, absolute_tol: float) -> DualSearch | None:
        dual_point = self._problem.datafit.create_dual_point(point, min_dual)
        if dual_point is None:
            return None
        return DualSearch(self._problem, point, dual_point, absolute_tol, is_partial=False)

    def _finish_full_search(
        self, search: DualSearch, build_hessian: Callable[[HessianWeights], HessianOperator]
    ) -> None:
        for _ in range(MAX_EXACT_HESSIANS):
            search.run_newton_steps(build_hessian(search.dual_point.update_hessian_weights()))
            if search.is_finished:
                break
        self.bound = max(self.bound, search.bound)
