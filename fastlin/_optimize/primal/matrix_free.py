"""The solvers that need no explicit Hessian: truncated Newton (Lin, Weng and Keerthi 2008) and L-BFGS."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial

from fastlin._optimize.datafits.base import NEGLIGIBLE_PASS_NS, Evaluation, HessianWeights
from fastlin._optimize.dual.binary import can_tighten_bound, tighten_bound
from fastlin._optimize.duality import compute_duality_gap
from fastlin._optimize.hessians.base import HessianOperator
from fastlin._optimize.hessians.cholesky import MAX_COEFFICIENTS, estimate_cholesky_ns
from fastlin._optimize.hessians.matrix_free import (
    MatrixFreeHessian,
    estimate_block_preconditioner_ns,
    supports_hessian_products,
)
from fastlin._optimize.primal.certificate import GapCertifier
from fastlin._optimize.primal.driver import DescentMethod
from fastlin._optimize.primal.gap_estimates import DECREMENT_FACTOR, estimate_gap_by_decrement
from fastlin._optimize.primal.lbfgs_history import LBFGSHistory
from fastlin._optimize.primal.solver import DescentSolver
from fastlin._optimize.problem import Problem
from fastlin._optimize.solver import HINGE_COST_FACTOR, NEGLIGIBLE_FIT_NS
from fastlin._utils.arrays import Floats

# The cost of an explicit Hessian, in passes, determines how the Newton decrement is used.
CHEAP_HESSIAN_PASSES = 20
MAX_EXPLICIT_HESSIAN_PASSES = 500  # above this, the decrement comes from conjugate gradients

# An expensive gap check waits until the predicted decrease is below these multiples of the tolerance.
EXPENSIVE_DECREMENT_THRESHOLD = 1e-6
INITIAL_DUAL_CD_THRESHOLD = 2.0
DUAL_CD_THRESHOLD_DECAY = 0.3
MIN_DECREMENT_THRESHOLD_DECAY = 0.1
FAILED_PROOF_THRESHOLD_DECAY = 0.3
WARM_START_GAP_FACTOR = 300  # a warm start whose duality gap is below this multiple of the tolerance may be optimal

CG_FORCING = 0.5

LONG_HISTORY = 30  # is used if its vector arithmetic is cheap compared with a pass
LONG_HISTORY_NS_PER_COEFFICIENT = 50
DEFAULT_HISTORY = 12
SHORT_HISTORY = 4  # limits the memory of large models
LARGE_MODEL_COEFFICIENTS = 10**6
MAX_PRECONDITIONER_AGE = 25  # in iterations

# The cost model of a whole fit
EXPECTED_PENALIZED_PASSES = 200
EXPECTED_UNPENALIZED_PASSES = 2000
HINGE_PASS_FACTOR = 12
BINARY_NS_PER_COEFFICIENT = 5
MULTICLASS_NS_PER_COEFFICIENT = 20
PASS_OVERHEAD_NS = 20_000
BLOCK_PRECONDITIONER_SPEEDUP = 3
EXPECTED_BLOCK_PRECONDITIONERS = 4
PARTITIONED_EXTRA_ROUNDS = 50  # on partitioned data, Newton is chosen if a Hessian costs fewer rounds than this


class MatrixFreeMethod(DescentMethod):
    """Uses the duality gap, and a `GapCertifier` where unscaled features or a weak penalty make that too loose."""

    suboptimality_ratio: float  # the expected ratio of the suboptimality to the predicted decrease of a step

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._hessian: MatrixFreeHessian | None = None
        self._predicted_decrease = math.inf  # of the last step
        self._hessian_passes = math.inf
        if problem.n_coefficients <= MAX_COEFFICIENTS and not problem.datafit.requires_duality_gap:
            hessian_ns = estimate_cholesky_ns(problem.datafit, problem.n_scores)
            self._hessian_passes = hessian_ns / (problem.datafit.pass_ns + NEGLIGIBLE_PASS_NS)
        self._is_hessian_cheap = self._hessian_passes < CHEAP_HESSIAN_PASSES
        self._decrement_threshold = EXPENSIVE_DECREMENT_THRESHOLD
        if self._is_hessian_cheap or problem.penalty.is_zero:
            self._decrement_threshold = 1.0
        self._dual_cd_threshold = INITIAL_DUAL_CD_THRESHOLD
        self._dual_cd_bound = -math.inf
        self._masked_step: Floats | None = None  # from `estimate_gap_by_decrement`; replaces the next step
        self._took_masked_step = False
        self._certifier = GapCertifier(problem)

    @abstractmethod
    def _compute_model_step(self, point: Evaluation) -> Floats:
        """Update `_hessian` if necessary, and return the step of the method's quadratic model."""

    def estimate_gap(self, point: Evaluation, absolute_tol: float) -> float:
        problem = self.problem
        center = None if self._hessian is None else self._hessian.center
        gap = compute_duality_gap(problem, point, center, absolute_tol)
        if not (self.certifies or self._is_hessian_cheap):
            return min(gap, self.suboptimality_ratio * self._predicted_decrease)
        if problem.penalty.is_zero:
            gap = max(self._predicted_decrease, 2 * absolute_tol, 1e-300)  # only the certifier can end the fit
        elif not self._is_hessian_cheap and can_tighten_bound(problem):
            gap = self._tighten_by_dual_cd(point, gap, absolute_tol)
        return self._tighten_by_newton_step(point, min(gap, point.value - self._certifier.bound), absolute_tol)

    def compute_step(self, point: Evaluation) -> Floats:
        step = self._compute_model_step(point) if self._masked_step is None else self._masked_step
        self._masked_step = None
        self._predicted_decrease = -float(point.gradient.dot(step))
        return step

    def _tighten_by_dual_cd(self, point: Evaluation, gap: float, absolute_tol: float) -> float:
        expected_gap = self.suboptimality_ratio * self._predicted_decrease
        if min(gap, point.value - self._dual_cd_bound) > absolute_tol > expected_gap / self._dual_cd_threshold:
            self._dual_cd_bound = max(self._dual_cd_bound, tighten_bound(self.problem, point, absolute_tol))
            self._dual_cd_threshold = DUAL_CD_THRESHOLD_DECAY * max(expected_gap / absolute_tol, 1e-30)
        return min(gap, point.value - self._dual_cd_bound)

    def _tighten_by_newton_step(self, point: Evaluation, gap: float, absolute_tol: float) -> float:
        problem = self.problem
        # Before the first step there is no predicted decrease, but a warm start may already be optimal.
        checks_warm_start = (
            self._predicted_decrease == math.inf
            and (self._is_hessian_cheap or gap < WARM_START_GAP_FACTOR * absolute_tol)
            and bool(point.coef[: -problem.n_scores].any())
        )
        may_have_converged = checks_warm_start or self._predicted_decrease <= self._decrement_threshold * absolute_tol
        if not ((gap > absolute_tol and may_have_converged) or absolute_tol == math.inf):
            return gap
        if not (problem.penalty.is_zero or supports_hessian_products(problem.datafit)):
            return gap

        proved_gap, decrement_gap, masked_step = self._check_newton_step(point, absolute_tol)
        if proved_gap > absolute_tol and not checks_warm_start:
            decay = absolute_tol / decrement_gap if decrement_gap > absolute_tol else FAILED_PROOF_THRESHOLD_DECAY
            self._decrement_threshold *= max(decay, MIN_DECREMENT_THRESHOLD_DECAY)
            self._took_masked_step = decrement_gap < math.inf and not self._took_masked_step
            self._masked_step = masked_step if self._took_masked_step else None
        return min(gap, proved_gap)

    def _check_newton_step(self, point: Evaluation, absolute_tol: float) -> tuple[float, float, Floats]:
        """Return a proved gap, the estimate from the Newton decrement, and the step that the estimate measures.

        If `certifies` is false, the estimate takes the place of the proved gap.
        """
        problem = self.problem
        certifier = self._certifier
        build_hessian: Callable[[HessianWeights], HessianOperator]
        build_exact_hessian: Callable[[HessianWeights], HessianOperator]
        if self._hessian_passes < MAX_EXPLICIT_HESSIAN_PASSES:
            builder = problem.create_cholesky_builder()
            build_hessian = builder.build
            build_exact_hessian = builder.build_exact
        else:
            build_hessian = build_exact_hessian = partial(problem.build_matrix_free_hessian, point)
        hessian = build_hessian(problem.datafit.compute_hessian_weights(point))
        step = hessian.compute_newton_step(point)
        decrement_gap = DECREMENT_FACTOR * problem.compute_predicted_decrease(point, step)
        proved_gap = math.inf
        if self.certifies and not decrement_gap > absolute_tol:
            proved_gap = certifier.search_hessian_rows(point, hessian, absolute_tol, step)
            if absolute_tol == math.inf or (
                proved_gap > absolute_tol and certifier.is_full_search_due(hessian, decrement_gap, absolute_tol)
            ):
                proved_gap = certifier.search_all_rows(point, build_exact_hessian, absolute_tol)
            if proved_gap <= absolute_tol:
                return proved_gap, decrement_gap, step
        decrement_gap, step = estimate_gap_by_decrement(problem, hessian, build_hessian, point, absolute_tol, step)
        return proved_gap if self.certifies else decrement_gap, decrement_gap, step


class NewtonCG(MatrixFreeMethod):
    name = "newton-cg"
    wolfe_c2 = 0.1
    suboptimality_ratio = 1.0

    def _compute_model_step(self, point: Evaluation) -> Floats:
        hessian_weights = self.problem.datafit.compute_hessian_weights(point)
        self._hessian = self.problem.build_matrix_free_hessian(point, hessian_weights)
        return self._hessian.solve(-point.gradient, forcing=CG_FORCING)


class LBFGS(MatrixFreeMethod):
    """L-BFGS whose initial inverse Hessian is a preconditioner, which is rebuilt at increasing intervals."""

    name = "lbfgs"
    wolfe_c2 = 0.8
    suboptimality_ratio = 30.0
    accepts_inexact_gradients = True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._history = LBFGSHistory(_choose_history_length(problem))
        self._n_steps = 0
        self._next_rebuild = 0

    def _compute_model_step(self, point: Evaluation) -> Floats:
        history = self._history
        history.add_point(point)
        self._n_steps += 1
        if self._hessian is None or self._n_steps >= self._next_rebuild or not history.pairs:
            interval_growth = 1 if self.problem.n_scores > 1 else 3
            interval = min(2 + self._n_steps // 3 * interval_growth, MAX_PRECONDITIONER_AGE)
            self._next_rebuild = self._n_steps + interval
            self._hessian = self.problem.build_matrix_free_hessian(point)
        precondition = self._hessian.precondition
        gamma = 1.0
        if history.pairs:
            _, y, curvature = history.pairs[-1]
            gamma = curvature / max(float(y.dot(precondition(y))), 1e-300)
        return history.compute_step(point.gradient, lambda vector: precondition(gamma * vector))


def _choose_history_length(problem: Problem) -> int:
    long_history_ns = LONG_HISTORY_NS_PER_COEFFICIENT * problem.n_coefficients
    if long_history_ns < problem.datafit.pass_ns + 2 * NEGLIGIBLE_PASS_NS:
        return LONG_HISTORY
    return DEFAULT_HISTORY if problem.n_coefficients < LARGE_MODEL_COEFFICIENTS else SHORT_HISTORY


class MatrixFreeSolver(DescentSolver):
    """Newton-CG and L-BFGS share a cost model. `_prefers_lbfgs` decides which of them `solver="auto"` considers."""

    def estimate_ns(self, problem: Problem) -> float:
        datafit = problem.datafit
        if not problem.is_in_memory:
            return PARTITIONED_EXTRA_ROUNDS * datafit.pass_ns
        n_passes = EXPECTED_PENALIZED_PASSES if problem.penalty.has_l2 else EXPECTED_UNPENALIZED_PASSES
        if not problem.loss.is_smooth:
            n_passes *= HINGE_PASS_FACTOR
        ns_per_coefficient = BINARY_NS_PER_COEFFICIENT if problem.n_scores == 1 else MULTICLASS_NS_PER_COEFFICIENT
        total_ns = n_passes * (datafit.pass_ns + ns_per_coefficient * problem.n_coefficients + PASS_OVERHEAD_NS)
        if problem.n_scores > 1:
            blocks_ns = estimate_block_preconditioner_ns(datafit)
            if blocks_ns < math.inf:
                total_ns = total_ns / BLOCK_PRECONDITIONER_SPEEDUP + EXPECTED_BLOCK_PRECONDITIONERS * blocks_ns
        total_ns = max(total_ns, NEGLIGIBLE_FIT_NS)
        return total_ns if problem.loss.is_smooth else HINGE_COST_FACTOR * total_ns


class NewtonCGSolver(MatrixFreeSolver):
    name = NewtonCG.name

    def is_auto_candidate(self, problem: Problem) -> bool:
        return not _prefers_lbfgs(problem)

    def create_method(self, problem: Problem) -> NewtonCG:
        return NewtonCG(problem)


class LBFGSSolver(MatrixFreeSolver):
    name = LBFGS.name

    def is_auto_candidate(self, problem: Problem) -> bool:
        return _prefers_lbfgs(problem)

    def create_method(self, problem: Problem) -> LBFGS:
        return LBFGS(problem)


def _prefers_lbfgs(problem: Problem) -> bool:
    if problem.is_in_memory:
        return problem.n_scores > 1 and problem.loss.is_smooth
    return problem.loss.logistic or (problem.datafit.requires_duality_gap and problem.loss.is_smooth)
