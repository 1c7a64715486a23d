"""The public interface to the step size search of the solvers "gd" and "sgd"."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlin._estimators.linear.classifier import LinearClassifier, get_fit_settings
from fastlin._estimators.linear.problem_builder import ProblemBuilder, validate_training_data
from fastlin._estimators.linear.settings import MAX_STEP
from fastlin._optimize.primal.step_search import get_best_step, search_steps, try_step
from fastlin._parallel.blas import single_threaded_blas
from fastlin._utils import validation
from fastlin._utils.arrays import Floats, Mask


@dataclass(frozen=True)
class StepSearch:
    """The result of `search_step_size`.

    Attributes
    ----------
    best_step : float
        The best of `steps`.
    steps : array of shape (n_steps,)
        The step sizes that were tried, in ascending order.
    curves : array of shape (n_steps, n_iter + 1)
        The objective at the start and after each epoch. It is inf once the trial has been abandoned as divergent.
    diverged : array of shape (n_steps,)
        Whether the final objective is above the initial one.
    """

    __module__ = "fastlin"

    best_step: float
    steps: Floats
    curves: Floats
    diverged: Mask


def search_step_size(
    estimator: LinearClassifier, X: Any, y: Any, steps: Any = None, *, n_iter: int = 20, sample_weight: Any = None
) -> StepSearch:
    """Compare step sizes by running `n_iter` epochs of gradient descent from zero coefficients with each.

    Parameters
    ----------
    estimator : LinearClassifier, LogisticRegression or LinearSVC
        It defines the objective, and is not modified. The trials use "sgd" if that is its solver, and otherwise "gd".
    X, y, sample_weight
        The training data, as for `fit`.
    steps : sequence of float or None
        The step sizes to try. None tries powers of ten until the best one lies between two worse ones, and then refines
        it until its neighbours are within a third of it.
    n_iter : int
        The number of epochs of each trial.
    """
    settings = get_fit_settings(estimator)
    options = settings.solver_options._replace(name="sgd" if settings.solver == "sgd" else "gd")
    n_epochs = validation.check_integer("n_iter", n_iter, 1)
    if steps is not None:
        steps = sorted(validation.check_numbers("steps", steps, 0, MAX_STEP, exclude_low=True))
    builder = ProblemBuilder(validate_training_data(X, y, sample_weight, settings), settings)
    if builder.n_subproblems > 1:
        raise ValueError(
            f"One-vs-rest has {builder.n_subproblems} problems, each with a different best step size. Search for one"
            " class against the rest by passing y == label, or use the log loss with multi_class='multinomial'."
        )
    problem = builder.build_problem(0, settings)
    with single_threaded_blas:
        if steps is None:
            trials = search_steps(problem, options, problem.make_zero_coef(), n_epochs)
        else:
            trials = [try_step(problem, options, step, problem.make_zero_coef(), n_epochs) for step in steps]
    trial_steps, trial_curves = zip(*trials, strict=True)
    return StepSearch(
        best_step=get_best_step(trials),
        steps=np.array(trial_steps),
        curves=np.array(trial_curves),
        diverged=np.array([trial.diverged for trial in trials]),
    )
