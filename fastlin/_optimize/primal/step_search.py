"""The search for a gradient descent step size: over powers of ten, and then by bisection of the exponent."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from fastlin._optimize.primal.gradient_iterates import iter_iterates
from fastlin._optimize.problem import Problem
from fastlin._optimize.solver import SolverOptions
from fastlin._utils.arrays import Floats

MAX_COARSE_ITERATIONS = 40
N_BISECTIONS = 3


class StepTrial(NamedTuple):
    step: float
    curve: Floats  # the objective at the start and after each epoch; infinite after divergence

    @property
    def diverged(self) -> bool:
        return bool(self.curve[-1] > self.curve[0])

    @property
    def score(self) -> float:
        """The highest objective in the last quarter of the epochs, so that an oscillating run does not look good."""
        n_epochs = len(self.curve) - 1
        return float(self.curve[-1 - n_epochs // 4 :].max())


def try_step(problem: Problem, options: SolverOptions, step: float, coef: Floats, n_epochs: int) -> StepTrial:
    """Run `n_epochs` epochs of the solver `options.name` from `coef`, with step size `step`."""
    iterates = itertools.islice(iter_iterates(problem, options, step, coef), n_epochs + 1)
    values = [iterate.value for iterate in iterates]
    return StepTrial(step, np.array(values + [math.inf] * (n_epochs + 1 - len(values))))


def search_steps(problem: Problem, options: SolverOptions, coef: Floats, n_epochs: int) -> list[StepTrial]:
    """Search for the step size with the lowest `StepTrial.score`, and return all trials by increasing step size."""
    trials: dict[float, StepTrial] = {}

    def find_best_exponent(*exponents: float) -> float:
        for exponent in exponents:
            if exponent not in trials:
                trials[exponent] = try_step(problem, options, 10.0**exponent, coef, n_epochs)
        return min(exponents, key=lambda exponent: trials[exponent].score)  # ties go to the first

    # Start below the reciprocal of a bound on the curvature, where gradient descent is certain to converge.
    datafit = problem.get_in_memory_datafit()
    max_penalty_curvature = float(np.max(problem.penalty.get_hessian_diagonal()))
    max_curvature = datafit.total_weight * (datafit.X.mean_squared_norm + 1) + max_penalty_curvature
    best: float = math.floor(-math.log10(max_curvature))
    for _ in range(MAX_COARSE_ITERATIONS):
        previous_best = best
        best = find_best_exponent(best, best + 1, best - 1, best + 2)
        if best == previous_best:
            break
    for bisection in range(1, N_BISECTIONS + 1):
        best = find_best_exponent(best, best - 0.5**bisection, best + 0.5**bisection)
    return [trials[exponent] for exponent in sorted(trials)]


def get_best_step(trials: list[StepTrial]) -> float:
    return min(trials, key=lambda trial: trial.score).step
