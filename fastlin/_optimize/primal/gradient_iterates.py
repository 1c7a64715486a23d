"""The iterates of textbook gradient descent, with full gradients ("gd") or one row at a time ("sgd")."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastlin._optimize.datafits.base import RowState
from fastlin._optimize.problem import Problem
from fastlin._optimize.solver import SolverOptions
from fastlin._parallel.executor import raise_if_cancelled
from fastlin._utils.arrays import Floats

DIVERGENCE_FACTOR = 1e12  # times the initial objective
SUBGRADIENT_SMOOTHING = 1e-9  # the multiclass hinge's kernel computes a gradient only if it is smoothed


class Iterate(NamedTuple):
    coef: Floats
    value: float
    row_state: RowState


def iter_iterates(problem: Problem, options: SolverOptions, step_size: float, coef: Floats) -> Iterator[Iterate]:
    """Yield the initial point `coef` and then the result of each epoch, until the objective diverges."""
    iter_epochs = _iter_full_gradient_steps if options.name == "gd" else _iter_stochastic_epochs
    max_value = None
    for iterate in iter_epochs(problem, options, step_size, coef):
        raise_if_cancelled()
        if not max_value:
            max_value = DIVERGENCE_FACTOR * max(iterate.value, problem.initial_value)
        if not iterate.value <= max_value:
            return
        yield iterate


def _get_epoch_step_size(options: SolverOptions, step_size: float, epoch: int) -> float:
    return step_size / epoch if options.step_decays else step_size


def _iter_full_gradient_steps(
    problem: Problem, options: SolverOptions, step_size: float, coef: Floats
) -> Iterator[Iterate]:
    """Take proximal gradient steps: `coef = prox(coef - step_size * gradient)`."""
    needs_smoothing = problem.n_scores > 1 and not problem.loss.is_smooth
    differentiable = problem.smooth_hinge(SUBGRADIENT_SMOOTHING) if needs_smoothing else problem
    for epoch in itertools.count(1):
        point = differentiable.evaluate(coef)
        value = problem.compute_value(coef)[0] if needs_smoothing else point.value
        yield Iterate(coef, value, point.row_state)
        epoch_step_size = _get_epoch_step_size(options, step_size, epoch)
        coef = coef - epoch_step_size * point.gradient
        if problem.penalty.has_l1:
            problem.penalty.apply_l1_prox(coef, epoch_step_size, problem.n_scores)


def _iter_stochastic_epochs(
    problem: Problem, options: SolverOptions, step_size: float, coef: Floats
) -> Iterator[Iterate]:
    """Step on each row's loss plus `1 / n_samples` of the penalty, so an epoch moves about as far as a full step."""
    # No other batch solver needs the online kernels.
    from fastlin._optimize.online.epochs import iter_epoch_orders
    from fastlin._optimize.online.state import OnlineSamples, OnlineState
    from fastlin._optimize.online.update_config import build_update_config

    datafit = problem.get_in_memory_datafit()
    X = datafit.X
    n_scores = problem.n_scores
    l1, l2 = problem.penalty.get_uniform_strengths()
    config = build_update_config(problem.loss)._replace(
        joint=n_scores > 1, fit_intercept=problem.fit_intercept, l1=l1 / X.n_samples, l2=l2 / X.n_samples
    )
    state = OnlineState(config, X.n_features, n_scores)
    state.set_coef(coef[:-n_scores].reshape(-1, n_scores), coef[-n_scores:])
    samples = OnlineSamples(X, datafit.labels, np.abs(datafit.sample_weight))
    for epoch, order in enumerate(iter_epoch_orders(np.arange(X.n_samples, dtype=np.int32), options.seed), 1):
        yield Iterate(coef, *problem.compute_value(coef))
        state.set_config(config._replace(eta0=_get_epoch_step_size(options, step_size, epoch)))
        state.learn(samples, order)
        coef = np.append(state.compute_coef(X.n_features), state.learner.compute_intercepts(False))
