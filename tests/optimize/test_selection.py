"""`select_solvers`, and the support that each solver declares."""

import numpy as np
import pytest
import synthetic_data
from optimization_problems import build_datafit

from fastlin._kernels.batch.losses import LOSSES
from fastlin._optimize import selection
from fastlin._optimize.convergence import WarmStart
from fastlin._optimize.penalty import NO_PENALTY, Penalty
from fastlin._optimize.problem import Problem, ProblemSpec

L1 = Penalty(l1=1.0)
L2 = Penalty(l2=1.0)
DATASETS = {
    "small": synthetic_data.make_dense,
    "medium": lambda: synthetic_data.make_sparse(3000, 2000),
    "wide": lambda: synthetic_data.make_sparse(3000, 30_000),
}


def build_problem(dataset, loss="log_loss", penalty=L2, n_classes=2, partitioned=False):
    X, y = DATASETS[dataset]()
    if n_classes > 2:
        y = synthetic_data.make_multiclass_labels(X, n_classes)
    return Problem(build_datafit(X, y, loss, partitioned=partitioned), penalty, fit_intercept=True)


def get_choice(problem, name="auto", warm_start=None):
    """Return the class names of the chosen solvers, without their common suffix."""
    solvers = selection.select_solvers(problem, name, warm_start)
    return [type(solver).__name__.removesuffix("Solver") for solver in solvers if solver is not None]


@pytest.mark.parametrize(
    ("dataset", "options", "expected"),
    [
        ("small", {}, ["Newton"]),
        ("small", {"penalty": L1}, ["Newton"]),
        ("small", {"partitioned": True}, ["Newton"]),
        ("medium", {"penalty": L1}, ["ProximalCD", "Newton"]),
        ("wide", {"penalty": L1}, ["ProximalCD"]),
        ("wide", {}, ["DualCD", "NewtonCG"]),
        ("wide", {"n_classes": 3}, ["DualCD", "LBFGS"]),
        ("wide", {"penalty": NO_PENALTY}, ["NewtonCG"]),
        ("wide", {"penalty": Penalty(l2=2.0)}, ["NewtonCG"]),
        ("wide", {"penalty": Penalty(l2=np.ones(30_000))}, ["NewtonCG"]),
        ("wide", {"partitioned": True}, ["LBFGS"]),
        ("wide", {"partitioned": True, "loss": "hinge"}, ["NewtonCG"]),
        ("wide", {"partitioned": True, "penalty": L1}, ["OWLQN"]),
    ],
)
def test_automatic_choice(dataset, options, expected):
    assert get_choice(build_problem(dataset, **options)) == expected


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("cd", {}, ["DualCD"]),
        ("cd", {"penalty": L1}, ["ProximalCD"]),
        ("lbfgs", {}, ["LBFGS"]),
        ("lbfgs", {"penalty": L1}, ["Newton"]),
        ("lbfgs", {"penalty": L1, "partitioned": True}, ["OWLQN"]),
        ("newton-cg", {"penalty": L1, "partitioned": True}, ["OWLQN"]),
        ("sgd", {"penalty": L1}, ["StochasticGradient"]),
    ],
)
def test_named_choice(name, options, expected):
    assert get_choice(build_problem("small", **options), name) == expected


def test_augmented_lagrangian_warm_start_skips_dual_cd():
    problem = build_problem("wide", "hinge")
    assert get_choice(problem) == ["DualCD", "NewtonCG"]
    assert get_choice(problem, warm_start=WarmStart(problem.make_zero_coef(), smoothing=0.1)) == ["NewtonCG"]


@pytest.mark.parametrize("name", selection.SOLVER_NAMES)
@pytest.mark.parametrize("is_in_memory", [True, False])
def test_no_solver_supports_hinge_with_l1(name, is_in_memory):
    with pytest.raises(ValueError, match="needs a smooth loss"):
        selection.check_solver_support(ProblemSpec(LOSSES["hinge"], L1, is_in_memory), name)


@pytest.mark.parametrize(
    ("name", "penalty", "options", "message"),
    [
        ("cd", NO_PENALTY, {}, "needs a penalty"),
        ("cd", Penalty(l2=2.0), {}, "L2 strength of 1"),
        ("cd", Penalty(l2=np.ones(3)), {}, "does not support per-feature"),
        ("sgd", Penalty(l1=np.ones(3)), {}, "does not support per-feature"),
        ("cd", L1, {"is_in_memory": False}, "requires in-memory X"),
        ("gd", L2, {"is_in_memory": False}, "requires in-memory X"),
        ("newton", L2, {"n_coefficients": 20_001}, "at most 20,000 coefficients; got 20,001"),
    ],
)
def test_unsupported_combination_raises_without_data(name, penalty, options, message):
    with pytest.raises(ValueError, match=message):
        selection.check_solver_support(ProblemSpec(LOSSES["log_loss"], penalty, **options), name)


def test_solver_names_match_registered_solvers():
    assert selection.SOLVER_NAMES == ("auto", "cd", "gd", "lbfgs", "newton", "newton-cg", "sgd")
    assert [name for name in selection.SOLVER_NAMES if selection.requires_in_memory(name)] == ["cd", "gd", "sgd"]
