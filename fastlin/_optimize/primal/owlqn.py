"""Orthant-wise L-BFGS for the L1 penalty (OWL-QN; Andrew and Gao 2007). It needs no access to columns."""

import math

import numpy as np

from fastlin._optimize.datafits.base import Evaluation, center_gradient
from fastlin._optimize.duality import compute_duality_gap
from fastlin._optimize.primal.driver import DescentMethod
from fastlin._optimize.primal.gap_estimates import compute_coefficient_scales, estimate_first_order_gap
from fastlin._optimize.primal.lbfgs_history import CurvaturePair, LBFGSHistory
from fastlin._optimize.primal.matrix_free import LARGE_MODEL_COEFFICIENTS, MatrixFreeSolver
from fastlin._optimize.problem import Problem, ProblemSpec
from fastlin._utils.arrays import Floats, Indices

DUALITY_GAP_STEP_LIMIT = 100  # for this many steps, only the duality gap can end a fit
HISTORY_LENGTH = 20
LARGE_MODEL_HISTORY_LENGTH = 6
MAX_DIAGONAL_AGE = 40  # in iterations
DIAGONAL_REGULARIZATION = 1e-3  # times the curvature of one typical row
MIN_PAIR_COSINE = 1e-3  # between s and y, in the metric of the diagonal

# The projection onto the orthant must keep this fraction of a step's predicted decrease. Otherwise the step is halved,
# and eventually replaced by a scaled gradient step.
MIN_PROJECTED_DECREASE = 0.5
MAX_ACTIVE_SET_UPDATES = 3
GRADIENT_FALLBACK_ATTEMPT = 10
MAX_ATTEMPTS = 30


class OWLQN(DescentMethod):
    """Works in the coefficients of centred columns, and only on those that are non-zero or violate optimality."""

    name = "lbfgs"
    wolfe_c2 = 0.8

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._coefficient_scales = compute_coefficient_scales(problem.datafit.count_column_entries())
        is_large = problem.n_coefficients >= LARGE_MODEL_COEFFICIENTS
        self._history = LBFGSHistory(LARGE_MODEL_HISTORY_LENGTH if is_large else HISTORY_LENGTH)
        self._n_steps = 0
        self._next_diagonal_update = 0
        self._center = np.zeros(problem.n_features)
        self._diagonal: Floats

    def estimate_gap(self, point: Evaluation, absolute_tol: float) -> float:
        first_order_gap = estimate_first_order_gap(self.problem, point, self._center, self._coefficient_scales)
        if first_order_gap > absolute_tol:
            return first_order_gap
        duality_gap = compute_duality_gap(self.problem, point, None, absolute_tol)
        if self._n_steps < DUALITY_GAP_STEP_LIMIT and absolute_tol < math.inf:
            return duality_gap
        return min(duality_gap, first_order_gap)

    def compute_step(self, point: Evaluation) -> Floats:
        n_scores = self.problem.n_scores
        self._history.add_point(point)
        if self._n_steps >= self._next_diagonal_update:
            self._update_diagonal(point)
        self._n_steps += 1
        gradient = center_gradient(point.gradient, self._center, n_scores)
        free, signs, pseudo_gradient = self.problem.penalty.choose_orthant(point.coef, gradient, n_scores)
        step = self._compute_projected_step(point.coef, free, signs, pseudo_gradient)
        step[-n_scores:] -= self._center @ step[:-n_scores].reshape(-1, n_scores)
        self.problem.penalty.recenter_class_weights(point.coef, step, n_scores)
        return step

    def _compute_projected_step(self, coef: Floats, free: Indices, signs: Floats, pseudo_gradient: Floats) -> Floats:
        """Return a quasi-Newton step in which coefficients that would change sign stop at zero."""
        step = np.zeros_like(coef)
        for attempt in range(MAX_ATTEMPTS):
            if attempt <= MAX_ACTIVE_SET_UPDATES:
                free_step = self._compute_quasi_newton_step(free, pseudo_gradient)
            elif attempt == GRADIENT_FALLBACK_ATTEMPT:
                free_step = -pseudo_gradient / self._diagonal[free]
            else:
                free_step = free_step / 2
            leaves_orthant = (coef[free] + free_step) * signs < 0
            step[:] = 0
            step[free] = np.where(leaves_orthant, -coef[free], free_step)
            is_blocked = leaves_orthant & (coef[free] == 0)
            if attempt < MAX_ACTIVE_SET_UPDATES and is_blocked.any():
                # These cannot move at all, so solve for the others without them.
                free = free[~is_blocked]
                signs = signs[~is_blocked]
                pseudo_gradient = pseudo_gradient[~is_blocked]
            elif pseudo_gradient @ step[free] < MIN_PROJECTED_DECREASE * (pseudo_gradient @ free_step) < 0:
                break
        return step

    def _compute_quasi_newton_step(self, free: Indices, pseudo_gradient: Floats) -> Floats:
        """Return the L-BFGS step from the curvature pairs restricted to the free coefficients."""
        n_scores = self.problem.n_scores
        inverse_diagonal = 1 / self._diagonal[free]
        history = LBFGSHistory(len(self._history.pairs))
        for pair in self._history.pairs:
            s = pair.s[free]
            s[-n_scores:] += self._center @ pair.s[:-n_scores].reshape(-1, n_scores)
            y = self._take_centered_gradient(pair.y, free)
            curvature = float(s @ y)
            norm_product = math.sqrt((s / inverse_diagonal) @ s * ((y * inverse_diagonal) @ y))
            if curvature > MIN_PAIR_COSINE * norm_product:
                history.pairs.append(CurvaturePair(s, y, curvature))
        if history.pairs:
            _, y, curvature = history.pairs[-1]
            inverse_diagonal = inverse_diagonal * (curvature / ((y * inverse_diagonal) @ y))
        return history.compute_step(pseudo_gradient, lambda vector: vector * inverse_diagonal)

    def _update_diagonal(self, point: Evaluation) -> None:
        hessian = self.problem.build_matrix_free_hessian(point)
        min_curvature = DIAGONAL_REGULARIZATION * hessian.total_weight / self.problem.datafit.X.n_samples
        feature_diagonal = hessian.diagonal + min_curvature / self._coefficient_scales[:-1] ** 2
        self._diagonal = np.outer(np.append(feature_diagonal, hessian.total_weight), hessian.class_fractions).ravel()
        self._center = hessian.center
        self._next_diagonal_update = self._n_steps + min(2 + self._n_steps, MAX_DIAGONAL_AGE)

    def _take_centered_gradient(self, gradient: Floats, indices: Indices) -> Floats:
        """Return the entries at `indices` of the gradient in the coefficients of the centred columns."""
        n_scores = self.problem.n_scores
        features, classes = np.divmod(indices, n_scores)
        return np.asarray(gradient[indices] - np.append(self._center, 0)[features] * gradient[-n_scores:][classes])


class OWLQNSolver(MatrixFreeSolver):
    name = OWLQN.name
    aliases = ("newton-cg",)
    supports_l1 = True
    requires_l1 = True

    def find_unsupported_reason(self, problem: ProblemSpec) -> str | None:
        reason = super().find_unsupported_reason(problem)
        if reason is None and problem.is_in_memory:
            return "OWL-QN is used only for out-of-core X. In memory, the proximal Newton solvers replace it."
        return reason

    def create_method(self, problem: Problem) -> OWLQN:
        return OWLQN(problem)
