"""Newton's method with an exact gradient and a sub-sampled Hessian, which is reused while that saves time.

Under an L1 penalty it is proximal Newton (Lee, Sun and Saunders 2014).
"""

import math

import numpy as np

from fastlin._optimize.datafits.base import Evaluation
from fastlin._optimize.duality import compute_duality_gap
from fastlin._optimize.hessians.cholesky import MAX_COEFFICIENTS, CholeskyHessian, estimate_cholesky_ns
from fastlin._optimize.hessians.matrix_free import supports_hessian_products
from fastlin._optimize.primal.certificate import GapCertifier
from fastlin._optimize.primal.driver import DescentMethod
from fastlin._optimize.primal.gap_estimates import DECREMENT_FACTOR, estimate_gap_by_decrement
from fastlin._optimize.primal.lbfgs_history import LBFGSHistory
from fastlin._optimize.primal.solver import DescentSolver
from fastlin._optimize.problem import Problem, ProblemSpec
from fastlin._optimize.solver import HINGE_COST_FACTOR
from fastlin._utils.arrays import Floats

HISTORY_LENGTH = 10  # of the L-BFGS correction to a reused Hessian
NEW_HESSIAN_RATE = 0.1  # the factor by which a step with a new Hessian is expected to reduce the gap
ITERATION_OVERHEAD_NS = 40_000  # of the Python code

# The sample grows after several new Hessians have each failed to halve the gap.
SLOW_RATE = 0.5
MAX_SLOW_STEPS = 3
SAMPLE_GROWTH = 3

# Without an L2 term, a step is unbounded in directions where the rows have no curvature. Damping gives them some.
MIN_DAMPING = 1e-5
MAX_DAMPING = 0.1
NEGLIGIBLE_DAMPING = 1e-10
DAMPING_GROWTH = 5
DAMPING_DECAY = 4

MIN_GAP = 1e-300
LARGE_GAP_FACTOR = 100  # times the tolerance
MAX_FINAL_GAP_RATIO = 10  # if a fit ends early, a gap above this multiple of the estimate is worth an exact Hessian

# The cost model of a whole fit
EXPECTED_PASSES = 12
EXPECTED_BINARY_HESSIANS = 4
EXPECTED_MULTICLASS_HESSIANS = 7
BINARY_L1_NS_PER_CUBED_COEFFICIENT = 0.3
MULTICLASS_L1_NS_PER_CUBED_COEFFICIENT = 5
MAX_PARTITIONED_COEFFICIENTS = 3000  # each partition's contribution to the Hessian then takes 36 MB or more


class Newton(DescentMethod):
    """The step is also the source of the gap estimate, so `update_hessian` computes it along with the Hessian."""

    name = "newton"
    wolfe_c2 = 0.25

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._builder = problem.create_cholesky_builder()
        self._history = LBFGSHistory(HISTORY_LENGTH)
        self._hessian: CholeskyHessian | None = None
        self._step: Floats
        self._decrement_gap = math.inf  # the gap estimate that follows from `_step`
        self._duality_gap: float | None = None  # set only if it meets the tolerance
        self._slow_step_count = 0
        self._damping = 0.0
        self._took_masked_step = False
        self._certifier = GapCertifier(problem)

    def update_hessian(self, point: Evaluation, absolute_tol: float) -> None:
        """Solve for the step with the current Hessian, and rebuild that if a new one is expected to save time."""
        previous_gap = self._decrement_gap
        self._duality_gap = None
        last_point = self._history.last_point
        if self.problem.penalty.has_l1 and last_point is not None:
            self._update_damping(took_full_step=np.array_equal(point.coef, last_point.coef + self._step))
        if not self._try_current_hessian(point, absolute_tol):
            self._rebuild_hessian(point, previous_gap)

    def estimate_gap(self, point: Evaluation, absolute_tol: float) -> float:
        if self._duality_gap is not None:
            return self._duality_gap
        if self._decrement_gap > absolute_tol or not self.certifies:
            return self._decrement_gap
        return self._prove_gap(point, absolute_tol)

    def compute_step(self, point: Evaluation) -> Floats:
        return self._step

    def _try_current_hessian(self, point: Evaluation, absolute_tol: float) -> bool:
        """Solve for the step with the current Hessian if it is worth reusing. Return whether to keep it."""
        hessian = self._hessian
        if hessian is None or hessian.build_ns < ITERATION_OVERHEAD_NS or self._damping:
            return False
        previous_gap = self._decrement_gap
        self._history.add_point(point)
        if self.problem.penalty.has_l1:  # the L-BFGS correction does not account for the L1 term
            self._set_step(point, hessian.compute_newton_step(point, inexact=True))
        else:
            self._set_step(point, self._history.compute_step(point.gradient, hessian.solve))
        duality_gap = compute_duality_gap(self.problem, point, hessian.center, absolute_tol)
        if duality_gap <= absolute_tol < math.inf:
            self._duality_gap = duality_gap
            return True
        if not self._decrement_gap > absolute_tol:
            return True
        rate = self._decrement_gap / previous_gap
        return not self._estimate_rebuild_savings_ns(rate, absolute_tol / self._decrement_gap) > hessian.build_ns

    def _estimate_rebuild_savings_ns(self, rate: float, required_reduction: float) -> float:
        """Return the time that a new Hessian would save, if each step with the old one multiplies the gap by `rate`."""
        log_reduction = math.log(max(required_reduction, 1e-20))
        steps_with_old = log_reduction / math.log(min(max(rate, 1e-9), 0.99))
        steps_with_new = log_reduction / math.log(NEW_HESSIAN_RATE)
        return max(steps_with_old - steps_with_new, 1) * (self.problem.datafit.pass_ns + ITERATION_OVERHEAD_NS)

    def _rebuild_hessian(self, point: Evaluation, previous_gap: float) -> None:
        if self._slow_step_count >= MAX_SLOW_STEPS:
            self._builder.sample_size *= SAMPLE_GROWTH
            self._slow_step_count = 0
        self._hessian = None  # frees the old matrix before the new one is allocated
        datafit = self.problem.datafit
        hessian_weights = datafit.compute_hessian_weights(point)
        if self._damping:
            hessian_weights = datafit.damp_hessian_weights(hessian_weights, self._damping)
        self._hessian = self._builder.build(hessian_weights)
        self._history.reset(point)
        self._set_step(point, self._hessian.compute_newton_step(point, inexact=True))
        if self._hessian.is_subsampled and self._decrement_gap > SLOW_RATE * previous_gap:
            self._slow_step_count += 1

    def _set_step(self, point: Evaluation, step: Floats) -> None:
        self._step = step
        self._decrement_gap = max(DECREMENT_FACTOR * self.problem.compute_predicted_decrease(point, step), MIN_GAP)

    def _update_damping(self, took_full_step: bool) -> None:
        if not took_full_step:
            self._damping = min(max(DAMPING_GROWTH * self._damping, MIN_DAMPING), MAX_DAMPING)
        elif self._damping > NEGLIGIBLE_DAMPING:
            self._damping /= DAMPING_DECAY
        else:
            self._damping = 0.0

    def _prove_gap(self, point: Evaluation, absolute_tol: float) -> float:
        """Return a proved gap, or an estimate above `absolute_tol`. The cheapest proofs are tried first."""
        certifier = self._certifier
        hessian = self._hessian
        assert hessian is not None
        is_final = absolute_tol == math.inf
        gap = min(compute_duality_gap(self.problem, point, hessian.center, absolute_tol), point.value - certifier.bound)
        if gap > absolute_tol or is_final:
            gap = min(gap, certifier.search_hessian_rows(point, hessian, absolute_tol))
        if is_final:
            if gap > MAX_FINAL_GAP_RATIO * self._decrement_gap:
                gap = min(gap, certifier.search_all_rows(point, self._builder.build_exact, absolute_tol))
            return gap
        if gap <= absolute_tol:
            return gap
        if certifier.is_full_search_due(hessian, self._decrement_gap, absolute_tol):
            gap = min(gap, certifier.search_all_rows(point, self._builder.build_exact, absolute_tol))
            if gap > absolute_tol:
                self._consider_masked_step(point, hessian, absolute_tol)
        return min(gap, max(2 * absolute_tol, MIN_GAP))

    def _consider_masked_step(self, point: Evaluation, hessian: CholeskyHessian, absolute_tol: float) -> None:
        """Replace the step by one that ignores unstable Hessian weights, if they hide a large decrease."""
        has_l1 = self.problem.penalty.has_l1
        exact_step = None if has_l1 or self._history.pairs else self._step
        if self._damping:
            self._damping = 0.0
            hessian = self._builder.build(self.problem.datafit.compute_hessian_weights(point))
        gap, masked_step = estimate_gap_by_decrement(
            self.problem, hessian, self._builder.build, point, absolute_tol, exact_step
        )
        # The masked rows may be what blocks progress, or they may really constrain the optimum, so alternate.
        large_gap = absolute_tol * LARGE_GAP_FACTOR
        self._took_masked_step = large_gap < gap < math.inf and not self._took_masked_step
        if self._took_masked_step or (has_l1 and absolute_tol < gap <= large_gap):
            self._step = masked_step


class NewtonSolver(DescentSolver):
    name = Newton.name
    supports_l1 = True

    def find_unsupported_reason(self, problem: ProblemSpec) -> str | None:
        if problem.n_coefficients > MAX_COEFFICIENTS:
            return (
                f"solver='newton' supports at most {MAX_COEFFICIENTS:,} coefficients; got {problem.n_coefficients:,}."
                " Use solver='auto'."
            )
        return super().find_unsupported_reason(problem)

    def estimate_ns(self, problem: Problem) -> float:
        datafit = problem.datafit
        if datafit.requires_duality_gap:
            # On a device, L-BFGS is faster wherever its preconditioner applies, since no matrix is copied to the host.
            is_nonsmooth = problem.penalty.has_l1 or not problem.loss.is_smooth
            is_small = problem.n_scores == 1 and problem.n_coefficients <= MAX_PARTITIONED_COEFFICIENTS
            return 0.0 if is_nonsmooth and is_small else math.inf
        if not problem.is_in_memory:
            return self._estimate_partitioned_ns(problem)
        if not supports_hessian_products(datafit):
            return math.inf
        is_binary = problem.n_scores == 1
        n_hessians = EXPECTED_BINARY_HESSIANS if is_binary else EXPECTED_MULTICLASS_HESSIANS
        total_ns = n_hessians * estimate_cholesky_ns(datafit, problem.n_scores) + EXPECTED_PASSES * datafit.pass_ns
        if problem.penalty.has_l1:
            factor = BINARY_L1_NS_PER_CUBED_COEFFICIENT if is_binary else MULTICLASS_L1_NS_PER_CUBED_COEFFICIENT
            total_ns += factor * problem.n_coefficients**3
        return total_ns if problem.loss.is_smooth else HINGE_COST_FACTOR * total_ns

    def _estimate_partitioned_ns(self, problem: Problem) -> float:
        """Return the cost of one Hessian, on the scale of `matrix_free.PARTITIONED_EXTRA_ROUNDS`."""
        size = problem.n_coefficients
        if size > MAX_PARTITIONED_COEFFICIENTS:
            return math.inf
        transfer_ns = problem.datafit.n_partitions * size**2
        total_ns = estimate_cholesky_ns(problem.datafit, problem.n_scores) + transfer_ns
        return total_ns + size**3 if problem.penalty.has_l1 else total_ns

    def create_method(self, problem: Problem) -> Newton:
        return Newton(problem)

    def get_subsample_method(self) -> type[Newton]:
        return Newton
