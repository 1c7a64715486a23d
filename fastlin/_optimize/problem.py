"""The objective function: a datafit plus a penalty."""

from fastlin._kernels.batch.losses import Loss
from fastlin._optimize.convergence import Solution
from fastlin._optimize.datafits.base import Datafit, DualVariables, Evaluation, HessianWeights, RowState
from fastlin._optimize.datafits.in_memory import InMemoryDatafit
from fastlin._optimize.hessians.cholesky import CholeskyBuilder
from fastlin._optimize.hessians.matrix_free import MatrixFreeHessian
from fastlin._optimize.penalty import Penalty
from fastlin._utils.arrays import Floats


class ProblemSpec:
    """The properties that decide which solvers support a problem. They are known before any data is read.

    `n_coefficients` is `n_features * n_scores`, or 0 if the shape of X is not known yet.
    """

    def __init__(self, loss: Loss, penalty: Penalty, is_in_memory: bool = True, n_coefficients: int = 0) -> None:
        self.loss = loss
        self.penalty = penalty
        self.is_in_memory = is_in_memory
        self.n_coefficients = n_coefficients


class Problem(ProblemSpec):
    """Minimise `datafit(coef) + penalty(coef)`, with the intercepts fixed at zero unless `fit_intercept` is true."""

    def __init__(self, datafit: Datafit, penalty: Penalty, fit_intercept: bool) -> None:
        self.datafit = datafit
        self.fit_intercept = fit_intercept
        self.n_features = datafit.X.n_features
        self.n_scores = datafit.n_scores
        self._initial_value: float | None = None
        super().__init__(datafit.loss, penalty, datafit.in_memory is not None, self.n_features * self.n_scores)
        if not penalty.is_uniform:
            penalty.check_n_features(self.n_features)

    def get_in_memory_datafit(self) -> InMemoryDatafit:
        """Return the datafit's row and column access, for a solver that declares `requires_in_memory`."""
        datafit = self.datafit.in_memory
        assert datafit is not None
        return datafit

    def with_datafit(self, datafit: Datafit) -> "Problem":
        return Problem(datafit, self.penalty, self.fit_intercept)

    def smooth_hinge(self, smoothing: float, multipliers: DualVariables = None) -> "Problem":
        """Return this problem with the loss of `Datafit.smooth_hinge`."""
        return self.with_datafit(self.datafit.smooth_hinge(smoothing, multipliers))

    def make_zero_coef(self) -> Floats:
        return self.datafit.make_zero_coef()

    def make_initial_coef(self) -> Floats:
        """Return the coefficients of the intercept-only model."""
        coef = self.datafit.make_zero_coef()
        coef[-self.n_scores :] = self.compute_initial_intercepts()
        return coef

    def compute_initial_intercepts(self) -> Floats | float:
        """Return the intercepts of the intercept-only model."""
        return self.datafit.compute_initial_intercepts(self.fit_intercept)

    @property
    def initial_value(self) -> float:
        """The objective at `make_initial_coef()`."""
        if self._initial_value is None:
            self._initial_value = self.datafit.compute_initial_loss(self.fit_intercept)
        return self._initial_value

    def evaluate(self, coef: Floats) -> Evaluation:
        """Return the objective, and the gradient of all its terms except the L1 penalty. Takes one pass over X."""
        point = self.datafit.evaluate(coef)
        self.penalty.add_l2_gradient(coef, point.gradient, self.n_scores, self.fit_intercept)
        point.value += self.penalty.compute_value(coef, self.n_scores)
        return point

    def compute_value(self, coef: Floats) -> tuple[float, RowState]:
        """Return the objective and the row state, without the gradient."""
        loss_value, row_state = self.datafit.compute_value(coef)
        return loss_value + self.penalty.compute_value(coef, self.n_scores), row_state

    def compute_penalty(self, coef: Floats) -> float:
        return self.penalty.compute_value(coef, self.n_scores)

    def compute_predicted_decrease(self, point: Evaluation, step: Floats) -> float:
        """Return the decrease of the objective from `step` if the loss and the L2 term were linear."""
        decrease = -float(point.gradient.dot(step))
        if self.penalty.has_l1:
            decrease += self.penalty.compute_l1_decrease(point.coef, step, self.n_scores)
        return decrease

    def create_cholesky_builder(self) -> CholeskyBuilder:
        return self.datafit.create_cholesky_builder(self.penalty, self.fit_intercept)

    def build_matrix_free_hessian(self, point: Evaluation, hessian_weights: HessianWeights = None) -> MatrixFreeHessian:
        return self.datafit.build_matrix_free_hessian(self.penalty, self.fit_intercept, point, hessian_weights)

    def is_separated(self, value: float, row_state: RowState, tol: float) -> bool:
        """Return whether an unpenalised model classifies every row correctly and its loss is negligible."""
        if not (self.penalty.is_zero and value <= tol * self.initial_value):
            return False
        return self.datafit.get_min_margin(row_state) > 0

    def refine_intercepts(self, solution: Solution) -> Solution:
        """Optimise the intercepts of a converged solution for a smooth loss. Other solutions are returned unchanged.

        A rare class contributes little to the objective, so `tol` alone would leave its predicted rate inaccurate.
        """
        if self.fit_intercept and self.loss.is_smooth and solution.status == "converged":
            return self.datafit.refine_intercepts(solution, self.penalty)
        return solution
