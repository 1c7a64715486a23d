"""Polishing: solving a fitted model's problem again with a much smaller tolerance.

The default `tol` bounds the objective, but does not determine single coefficients or support vectors precisely.
"""

from typing import TYPE_CHECKING

import numpy as np

from fastlin._data.dataset import Dataset
from fastlin._estimators.linear.problem_builder import ProblemBuilder
from fastlin._estimators.linear.settings import FitSettings
from fastlin._estimators.linear.training import FitResult, train
from fastlin._parallel.blas import single_threaded_blas
from fastlin._utils.arrays import Floats

if TYPE_CHECKING:
    from fastlin._estimators.linear.classifier import LinearClassifier

POLISH_MAX_ITER = 2000
# Data is accepted as the model's training data if it reproduces `objective_` to these tolerances.
OBJECTIVE_RTOL = 1e-4
OBJECTIVE_ATOL = 1e-9


def polish_fit(
    model: "LinearClassifier", data: Dataset, settings: FitSettings, tol: float
) -> tuple[ProblemBuilder, FitResult]:
    """Solve the problem of `data` and `settings` to `tol`, starting from `model`, which is not modified.

    Raise `ValueError` if `data` is not the model's training data.
    """
    builder = ProblemBuilder(data, settings)
    if np.isnan(model.objective_):
        raise ValueError(
            "With refit=False the model is an average over the folds, which is not the optimum for any data. Use"
            " refit=True."
        )
    if np.array_equal(builder.classes, model.classes_):
        warm_start = model._build_warm_start(builder)
        if _reproduces_objective(model.objective_, warm_start.coef, builder, settings):
            return builder, train(builder, settings._replace(tol=tol, max_iter=POLISH_MAX_ITER), warm_start)
    raise ValueError(
        "The model was not fitted to these rows. Pass the X, y and sample_weight that were passed to fit, and do not"
        " change the model's coefficients or parameters after fit."
    )


def _reproduces_objective(expected: float, coef: Floats, builder: ProblemBuilder, settings: FitSettings) -> bool:
    """Return whether `expected` is the `objective_` of `coef` on the data of `builder`."""
    objective = compute_objective(coef, builder, settings)
    candidates = [objective]
    if not settings.is_penalized:
        # With C=inf, a model file from fastlin 0.1.0 has an `objective_` that is not divided by `objective_scale`.
        candidates.append(objective * builder.objective_scale)
    return bool(np.isclose(candidates, expected, rtol=OBJECTIVE_RTOL, atol=OBJECTIVE_ATOL).any())


def compute_objective(coef: Floats, builder: ProblemBuilder, settings: FitSettings) -> float:
    """Return `objective_` for `coef`, which has shape (n_features + 1, n_scores) with the intercepts last."""
    total = 0.0
    with single_threaded_blas:
        for subproblem in range(builder.n_subproblems):
            subproblem_coef = builder.select_coef(coef, builder.get_score_indices(subproblem, settings))
            value, _ = builder.build_problem(subproblem, settings).compute_value(subproblem_coef)
            total += value
    return total / builder.objective_scale
