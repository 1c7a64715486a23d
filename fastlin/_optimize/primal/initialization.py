"""Initial points for the primal solvers."""

import numpy as np

from fastlin._optimize.convergence import ConvergenceMonitor
from fastlin._optimize.datafits.base import Evaluation
from fastlin._optimize.datafits.in_memory import InMemoryDatafit
from fastlin._optimize.penalty import Penalty
from fastlin._optimize.primal.augmented_lagrangian import INITIAL_SMOOTHING
from fastlin._optimize.primal.driver import DescentMethod, run_descent
from fastlin._optimize.problem import Problem
from fastlin._optimize.solve import solve
from fastlin._optimize.solver import SolverOptions
from fastlin._utils.arrays import Floats

WARM_START_RTOL = 1e-9

# A sample's optimum approximates the true one only if it has enough rows for each coefficient.
MIN_ROWS_PER_COEFFICIENT = 9
SAMPLE_TOL = 1e-3
SAMPLE_MAX_ITER = 12
SAMPLE_GAP_DIVISOR = 20

# An in-memory sample has one row in every `stride`. It saves time only if the stride and a pass are long enough.
MIN_STRIDE = 4
MAX_STRIDE = 16
MIN_SUBSAMPLED_PASS_NS = 3e5

MAX_SAMPLED_PARTITIONS = 8
PARTITION_ROWS_PER_COEFFICIENT = 30
MIN_PARTITION_SAMPLE_FRACTION = 1 / 8
PARTITION_AUTO_MAX_ITER = 8
MIN_CLASS_FRACTION_RATIO = 0.5  # of a class's fraction of a partition's weight to its fraction overall


def choose_initial_point(problem: Problem, coef: Floats) -> Evaluation:
    """Return the evaluation at `coef`, or at the intercept-only model if that has a lower objective."""
    point = problem.evaluate(coef)
    if point.value <= problem.initial_value * (1 + WARM_START_RTOL):
        return point
    return problem.evaluate(problem.make_initial_coef())


def compute_subsample_start(problem: Problem, method_class: type[DescentMethod]) -> Evaluation:
    """Return the evaluation at the approximate optimum of a sample of the rows, which starts from its own sample.

    If X, which must be in memory, has too few rows, the result is the intercept-only model.
    """
    datafit = problem.get_in_memory_datafit()
    n_samples = datafit.X.n_samples
    min_rows = MIN_ROWS_PER_COEFFICIENT * (problem.n_features + 1) * problem.n_scores
    stride = min(MAX_STRIDE, n_samples // min_rows)
    if stride < MIN_STRIDE or datafit.pass_ns < MIN_SUBSAMPLED_PASS_NS:
        return problem.evaluate(problem.make_initial_coef())
    rows = np.arange(0, n_samples - stride, stride)
    rows += np.random.default_rng(0).integers(stride, size=len(rows))
    sample = datafit.take_rows(rows).scale_weights(stride)
    if min(sample.class_weight_totals) == 0:
        return problem.evaluate(problem.make_initial_coef())

    sample_problem = problem.with_datafit(sample)
    point = compute_subsample_start(sample_problem, method_class)
    half_sampling_error = problem.n_coefficients * sample.total_weight / len(rows) / 4
    absolute_tol = min(half_sampling_error, point.value / SAMPLE_GAP_DIVISOR)
    return choose_initial_point(problem, _solve_sample(method_class(sample_problem), point, absolute_tol))


def average_partition_optima(problem: Problem, method_class: type[DescentMethod] | None) -> Floats:
    """Return the mean of the approximate optima of some partitions (Zhang, Duchi and Wainwright 2013).

    That saves most of the rounds of a fit. `method_class` runs on a sample of each partition. With None, the automatic
    solver runs on all its rows, which is worthwhile only for tall binary problems.
    """
    datafit = problem.datafit
    min_rows = MIN_ROWS_PER_COEFFICIENT * problem.n_features * datafit.n_partitions
    if method_class is None and (problem.n_scores > 1 or datafit.X.n_samples < min_rows):
        return problem.make_initial_coef()
    if not problem.loss.is_smooth:
        datafit = datafit.smooth_hinge(INITIAL_SMOOTHING)
    result = datafit.map_reduce(
        _solve_partition,
        problem.penalty,
        problem.fit_intercept,
        np.array(datafit.class_weight_totals),
        method_class,
        stride=1 + (datafit.n_partitions - 1) // MAX_SAMPLED_PARTITIONS,
    )
    if result is None:
        return problem.make_initial_coef()
    n_rows, coef_sum = result
    return np.asarray(coef_sum / n_rows)


def _solve_partition(
    datafit: InMemoryDatafit,
    penalty: Penalty,
    fit_intercept: bool,
    class_weight_totals: Floats,
    method_class: type[DescentMethod] | None,
) -> tuple[int, Floats] | None:
    """Return the number of rows used and that times their optimum, or None if they are not representative."""
    n_samples = datafit.X.n_samples
    n_parameters = (datafit.X.n_features + 1) * datafit.n_scores
    is_selected = datafit.sample_weight != 0
    if method_class is not None:
        sample_size = max(PARTITION_ROWS_PER_COEFFICIENT * n_parameters, MIN_PARTITION_SAMPLE_FRACTION * n_samples)
        is_selected &= np.random.default_rng(0).random(n_samples) < sample_size / n_samples
    sample = datafit.take_rows(np.flatnonzero(is_selected))
    n_rows = sample.X.n_samples
    if n_rows < MIN_ROWS_PER_COEFFICIENT * n_parameters:
        return None
    sample_totals = np.array(sample.class_weight_totals)
    total_weight = class_weight_totals.sum()
    if (sample_totals / sample_totals.sum() < MIN_CLASS_FRACTION_RATIO * class_weight_totals / total_weight).any():
        return None

    problem = Problem(sample.scale_weights(total_weight / sample_totals.sum()), penalty, fit_intercept)
    if method_class is None:
        coef = solve(problem, SolverOptions(), ConvergenceMonitor(SAMPLE_TOL, PARTITION_AUTO_MAX_ITER)).coef
    else:
        point = problem.evaluate(problem.make_initial_coef())
        absolute_tol = point.value * n_parameters / n_rows / SAMPLE_GAP_DIVISOR
        coef = _solve_sample(method_class(problem), point, absolute_tol)
    return n_rows, n_rows * coef


def _solve_sample(method: DescentMethod, point: Evaluation, absolute_tol: float) -> Floats:
    method.certifies = False
    return run_descent(method, point, ConvergenceMonitor(SAMPLE_TOL, SAMPLE_MAX_ITER), absolute_tol).coef
