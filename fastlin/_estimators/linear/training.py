"""Solves the subproblems of a problem builder, and combines their solutions into one model."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastlin._data.matrix import DesignMatrix
from fastlin._estimators.linear.problem_builder import BaseProblemBuilder
from fastlin._estimators.linear.settings import FitSettings
from fastlin._estimators.linear.unpenalized import select_small_solution
from fastlin._optimize.convergence import (
    ConvergenceMonitor,
    IterationRecord,
    Solution,
    TerminationStatus,
    WarmStart,
    compute_relative_gap,
)
from fastlin._optimize.dual.batched_ovr import can_batch_warm_start, choose_batch_size, compute_batched_warm_starts
from fastlin._optimize.problem import Problem
from fastlin._optimize.solve import solve
from fastlin._parallel.blas import single_threaded_blas
from fastlin._parallel.executor import MIN_TASK_NS, SERIAL_EXECUTOR, Executor
from fastlin._utils.arrays import Array, Floats
from fastlin._utils.progress import count_progress
from fastlin.exceptions import ConvergenceWarning, warn

if TYPE_CHECKING:
    from fastlin._estimators.linear.collinearity import NullSpace

MAX_NAMED_COLUMNS = 5  # in a warning
# A class without samples scores this far below the others, so its probability is below the precision of float64.
ABSENT_CLASS_OFFSET = 40.0
# Dual variables speed up a warm start, but take n_samples * n_scores values. More than this many are discarded.
MAX_STORED_DUALS = 2**22
# With fewer subproblems for each thread, some threads would be idle while the last subproblems finish.
MIN_SUBPROBLEMS_PER_THREAD = 2

DualState = tuple[Array | None, float | None]  # the dual variables and the hinge smoothing of a `WarmStart`
SubproblemResult = tuple[Solution, ConvergenceMonitor]


class ModelWarmStart(NamedTuple):
    """The state of a fitted model from which another fit can start."""

    coef: Floats  # shape (n_features + 1, n_scores), with the intercepts in the last row
    duals: Sequence[DualState]  # one for each subproblem, or empty


@dataclass
class FitResult:
    """The solution of all subproblems. `objective` is their sum, and `n_iter` is their maximum."""

    solution: ModelWarmStart
    C: float
    objective: float
    gap: float
    status: TerminationStatus
    n_iter: int
    history: list[IterationRecord]
    steps: list[float]  # the step size of each subproblem for the solvers "gd" and "sgd", and otherwise empty

    def count_selected_features(self) -> int:
        """Return the number of features that have a non-zero coefficient for any score."""
        return int(np.count_nonzero(self.solution.coef[:-1].any(axis=1)))


def train(builder: BaseProblemBuilder, settings: FitSettings, warm_start: ModelWarmStart | None) -> FitResult:
    """Solve every subproblem of `builder`. The caller decides whether to warn if the result has not converged."""
    with single_threaded_blas:
        null_space = None if settings.is_penalized else builder.find_null_space(settings.fit_intercept)
        if builder.n_subproblems == 1:
            coef, results = _solve_single_problem(builder, settings, warm_start, null_space)
        elif (combined_problem := builder.build_combined_problem(settings)) is not None:
            coef, results = _solve_combined_problem(combined_problem, settings, warm_start)
        else:
            coef, results = _solve_binary_subproblems(builder, settings, warm_start, null_space)
    return _combine_results(coef, results, settings, builder.objective_scale)


def warn_if_not_converged(fit: FitResult, settings: FitSettings, prefix: str = "") -> None:
    """Issue a `ConvergenceWarning`, whose message starts with `prefix`, unless `fit` has converged."""
    if fit.status != "converged":
        warn(ConvergenceWarning, prefix + _describe_non_convergence(fit, settings))


def warn_if_quasi_separated(
    fit: FitResult, builder: BaseProblemBuilder, settings: FitSettings, feature_names: Array | None
) -> None:
    """Issue a `ConvergenceWarning` that names the features whose coefficients have no finite optimum."""
    if math.isfinite(fit.C) or settings.loss != "log_loss" or fit.status not in ("converged", "stalled"):
        return
    features = builder.find_separating_features(settings)
    if len(features) == 0:
        return
    names = features if feature_names is None else feature_names[features]
    description = ", ".join(repr(name) for name in names[:MAX_NAMED_COLUMNS].tolist())
    if len(names) > MAX_NAMED_COLUMNS:
        description += f" and {len(names) - MAX_NAMED_COLUMNS:,} more"
    subject = f"Column {description}" if len(names) == 1 else f"Each of the columns {description}"
    warn(
        ConvergenceWarning,
        f"{subject} perfectly separates some samples from a class, so with C=inf its coefficient has no finite optimum."
        " The fit stopped where a larger coefficient would change the objective by less than tol. Use a finite C.",
    )


def _solve_single_problem(
    builder: BaseProblemBuilder,
    settings: FitSettings,
    warm_start: ModelWarmStart | None,
    null_space: "NullSpace | None",
) -> tuple[Floats, list[SubproblemResult]]:
    problem = builder.build_problem(0, settings)
    monitor = ConvergenceMonitor(settings.tol, settings.max_iter, settings.verbose)
    try:
        start = _extract_warm_start(warm_start, builder, 0, problem, settings)
        solution = _solve_subproblem(builder, problem, settings, monitor, start, null_space)
    finally:
        monitor.close()

    solved_coef = solution.coef.reshape(-1, problem.n_scores)
    model_shape = (builder.n_features + 1, builder.n_scores)
    if solved_coef.shape == model_shape:
        return solved_coef, [(solution, monitor)]

    # The problem omitted empty columns, or classes without samples.
    feature_indices = np.arange(builder.n_features)[builder.used_features]
    score_indices = builder.get_score_indices(0, settings)
    coef = np.zeros(model_shape)
    coef[feature_indices[:, np.newaxis], score_indices] = solved_coef[:-1]
    coef[-1] = solved_coef[-1].min() - ABSENT_CLASS_OFFSET
    coef[-1, score_indices] = solved_coef[-1]
    return coef, [(solution, monitor)]


def _solve_combined_problem(
    problem: Problem, settings: FitSettings, warm_start: ModelWarmStart | None
) -> tuple[Floats, list[SubproblemResult]]:
    start = None
    if warm_start is not None:
        start = WarmStart(warm_start.coef.flatten())
        if not settings.fit_intercept:
            start.coef[-problem.n_scores :] = 0
    monitor = ConvergenceMonitor(settings.tol, settings.max_iter, settings.verbose)
    try:
        solution = solve(problem, settings.solver_options, monitor, start)
    finally:
        monitor.close()
    return solution.coef.reshape(-1, problem.n_scores), [(solution, monitor)]


def _solve_binary_subproblems(
    builder: BaseProblemBuilder,
    settings: FitSettings,
    warm_start: ModelWarmStart | None,
    null_space: "NullSpace | None",
) -> tuple[Floats, list[SubproblemResult]]:
    """Solve one subproblem for each class or label, in batches that may share their first dual CD epochs."""
    n_subproblems = builder.n_subproblems
    coef = np.zeros((builder.n_features + 1, builder.n_scores))
    stores_duals = n_subproblems * builder.X.n_samples <= MAX_STORED_DUALS
    executor = _choose_subproblem_executor(builder)
    if executor.n_threads > 1:
        builder = builder.with_executor(executor.divide_among(n_subproblems))
    batch_size = 1
    if warm_start is None and isinstance(builder.X, DesignMatrix):
        batch_size = choose_batch_size(builder.X, n_subproblems, executor.n_threads)

    def solve_batch(batch_start: int) -> list[SubproblemResult]:
        subproblems = range(batch_start, min(batch_start + batch_size, n_subproblems))
        problems = {subproblem: builder.build_problem(subproblem, settings) for subproblem in subproblems}
        dual_cd_problems = {
            subproblem: problem
            for subproblem, problem in problems.items()
            if batch_size > 1 and can_batch_warm_start(problem, settings.solver)
        }
        batched_starts, n_batched_epochs = compute_batched_warm_starts(
            list(dual_cd_problems.values()), settings.tol, settings.max_iter, settings.seed
        )
        results = []
        for subproblem, problem in problems.items():
            monitor = ConvergenceMonitor(settings.tol, settings.max_iter)
            start = _extract_warm_start(warm_start, builder, subproblem, problem, settings)
            if subproblem in dual_cd_problems:
                start = next(batched_starts)
                monitor.iterations = n_batched_epochs
            solution = _solve_subproblem(builder, problem, settings, monitor, start, null_space)
            coef[:-1][builder.used_features, subproblem] = solution.coef[:-1]
            coef[-1, subproblem] = solution.coef[-1]
            # Release the arrays, whose total size would grow with the number of subproblems.
            solution.coef = np.empty(0)
            solution.row_state = None
            if not stores_duals:
                solution.duals = None
            results.append((solution, monitor))
            advance_progress()
        return results

    with count_progress(n_subproblems, "class", shown=settings.verbose) as advance_progress:
        batch_results = executor.parallel_map(solve_batch, range(0, n_subproblems, batch_size))
    return coef, [result for results in batch_results for result in results]


def _choose_subproblem_executor(builder: BaseProblemBuilder) -> Executor:
    """Return the executor that runs the subproblems. If it is serial, each subproblem may use all threads.

    Concurrent subproblems need no synchronisation, but very small ones would spend their time waiting for the GIL.
    """
    executor = builder.X.executor
    has_enough_subproblems = builder.n_subproblems >= MIN_SUBPROBLEMS_PER_THREAD * executor.n_threads
    return executor if has_enough_subproblems and builder.X.pass_ns > MIN_TASK_NS else SERIAL_EXECUTOR


def _solve_subproblem(
    builder: BaseProblemBuilder,
    problem: Problem,
    settings: FitSettings,
    monitor: ConvergenceMonitor,
    start: WarmStart | None,
    null_space: "NullSpace | None",
) -> Solution:
    if settings.fit_intercept and _count_present_classes(problem) <= 1:
        monitor.record(settings.solver, 0.0, 0.0)
        return _solve_single_class(problem)
    solution = solve(problem, settings.solver_options, monitor, start)
    if settings.is_penalized:
        return solution
    return select_small_solution(builder, problem, solution, monitor, settings.solver_options, null_space)


def _count_present_classes(problem: Problem) -> int:
    return len([total for total in problem.datafit.class_weight_totals if total != 0])


def _solve_single_class(problem: Problem) -> Solution:
    """Solve a problem whose samples all have one class. The intercept alone reduces its loss to zero."""
    totals = problem.datafit.class_weight_totals
    sign = np.sign(totals[0] - sum(totals[1:]))
    margin = ABSENT_CLASS_OFFSET if problem.loss.logistic else 1
    coef = problem.make_zero_coef()
    coef[-1] = sign * margin
    return Solution(coef, 0.0, None, 0.0, "converged")


def _extract_warm_start(
    warm_start: ModelWarmStart | None,
    builder: BaseProblemBuilder,
    subproblem: int,
    problem: Problem,
    settings: FitSettings,
) -> WarmStart | None:
    """Return the part of a model's warm start that belongs to one subproblem."""
    if warm_start is None:
        return None
    coef = builder.select_coef(warm_start.coef, builder.get_score_indices(subproblem, settings))
    if not settings.fit_intercept:
        coef[-problem.n_scores :] *= 0
    if len(warm_start.duals) != builder.n_subproblems:
        return WarmStart(coef)

    duals, smoothing = warm_start.duals[subproblem]
    n_samples = builder.X.n_samples
    expected_shape = (n_samples, problem.n_scores) if builder.is_joint else (n_samples,)
    if duals is None or duals.shape != expected_shape:
        return WarmStart(coef, None, None if problem.loss.is_smooth else smoothing)
    if not builder.is_joint:
        duals = np.minimum(duals, problem.loss.dual_upper_bound)  # the previous fit may have had another loss
    return WarmStart(coef, duals, smoothing)


def _combine_results(
    coef: Floats, results: list[SubproblemResult], settings: FitSettings, objective_scale: int
) -> FitResult:
    solutions = [solution for solution, _ in results]
    objective = sum(solution.value for solution in solutions)
    lower_bound = sum(max(solution.bound, 0) for solution in solutions)
    gap = compute_relative_gap(objective, lower_bound)

    first_monitor = results[0][1]
    n_iter = first_monitor.n_iter
    history = first_monitor.history
    if len(results) > 1:
        monitors = [monitor for _, monitor in results]
        n_iter = max(monitor.n_iter for monitor in monitors)
        solver_counts = Counter(monitor.history[-1]["solver"] for monitor in monitors)
        most_common_solver = solver_counts.most_common(1)[0][0]
        history = [{"iteration": n_iter, "solver": most_common_solver, "objective": objective, "gap": gap}]
    if objective_scale != 1:
        history = [record | {"objective": record["objective"] / objective_scale} for record in history]

    status = _combine_statuses([solution.status for solution in solutions])
    if gap <= settings.tol and status != "separable":
        status = "converged"
    return FitResult(
        solution=ModelWarmStart(coef, [(solution.duals, solution.smoothing) for solution in solutions]),
        C=settings.C,
        objective=history[-1]["objective"],
        gap=gap,
        status=status,
        n_iter=n_iter,
        history=history,
        steps=[solution.step for solution in solutions if solution.step],
    )


def _combine_statuses(statuses: list[TerminationStatus]) -> TerminationStatus:
    if "diverged" in statuses:
        return "diverged"
    for status in statuses:
        if status != "converged":
            return status
    return "converged"


def _describe_non_convergence(fit: FitResult, settings: FitSettings) -> str:
    if fit.status == "separable":
        consequence = "no finite optimum exists" if settings.loss == "log_loss" else "no finite optimum is unique"
        return (
            f"The classes are separable, so with C=inf {consequence}. The model classifies every training sample"
            " correctly. Use a finite C."
        )
    if fit.status == "diverged":
        return (
            f"The fit diverged: step={settings.step:g} is too large, so the objective increased. The model has the"
            " coefficients of the best iteration. Use a smaller step, or step=None to search for one."
        )

    gap = f"a relative optimality gap of {fit.gap:.1e}" if fit.gap < math.inf else "no bound on its optimality gap"
    remedies = ""
    if fit.steps:
        remedies += ", standardise the features"
    if settings.solver != "auto":
        remedies += ", or use solver='auto'"
    if fit.status == "max_iter":
        return (
            f"The fit reached max_iter={settings.max_iter} with {gap} (tol={settings.tol:g})."
            f" Increase max_iter{remedies}."
        )
    return (
        f"The fit stalled with {gap} (tol={settings.tol:g}). Increase tol or decrease C, check X for extreme"
        f" values{remedies}."
    )
