"""One adapter for each library and solver.

An adapter has the signature `(X, y, problem, tol) -> (coef, intercept)` and uses up to two threads. It raises
`UnsupportedProblemError` if its solver does not support `problem`. Each adapter imports its library on first use, so
that a worker process loads only the library that it measures.
"""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from problems import Problem
from workloads import CACHE_DIRECTORY

N_THREADS = 2
# High enough that `tol`, and not the iteration limit, stops a solver.
MAX_ITER = 100_000
# Solvers that build a dense Hessian are run only on problems with fewer coefficients than this.
MAX_DENSE_HESSIAN_SIZE = 10_000
LOGISTIC_LOSSES = ("logistic", "multinomial")

# Maps (loss, penalty, formulation) to the value of LIBLINEAR's -s option.
LIBLINEAR_SOLVER_TYPES = {
    ("logistic", "l2", "primal"): 0,
    ("squared_hinge", "l2", "dual"): 1,
    ("squared_hinge", "l2", "primal"): 2,
    ("hinge", "l2", "dual"): 3,
    ("squared_hinge", "l1", "primal"): 5,
    ("logistic", "l1", "primal"): 6,
    ("logistic", "l2", "dual"): 7,
}
CYANURE_LOSSES = {"logistic": "logistic", "multinomial": "multiclass-logistic", "squared_hinge": "sqhinge"}


class UnsupportedProblemError(Exception):
    """The adapter's solver does not support the problem."""


def require(condition: bool) -> None:
    if not condition:
        raise UnsupportedProblemError


def get_coefficients(model: Any) -> tuple:
    return model.coef_, getattr(model, "intercept_", 0.0)


def fit_fastlin(X: Any, y: np.ndarray, problem: Problem, tol: float | None) -> tuple:
    """Fit with fastlin. `tol=None` selects its default tolerance."""
    import fastlin

    options = {"C": problem.C, "fit_intercept": problem.fit_intercept}
    if tol is not None:
        options["tol"] = tol
    if problem.loss in LOGISTIC_LOSSES:
        model = fastlin.LogisticRegression(l1_ratio=problem.l1_ratio, **options)
    else:
        model = fastlin.LinearSVC(loss=problem.loss, penalty=problem.penalty, **options)
    return get_coefficients(model.fit(X, y))


def fit_sklearn_logistic(solver: str, dual: bool, X: Any, y: np.ndarray, problem: Problem, tol: float) -> tuple:
    from sklearn.linear_model import LogisticRegression

    require(problem.loss in LOGISTIC_LOSSES)
    if problem.penalty != "l2":
        require(solver in ("saga", "liblinear") and not dual)
    if solver == "newton-cholesky":
        n_free_scores = max(y.max(), 1)  # n_classes - 1
        require(X.shape[1] * n_free_scores < MAX_DENSE_HESSIAN_SIZE)
    if solver == "liblinear":
        require(problem.loss == "logistic" and not problem.fit_intercept)
    model = LogisticRegression(
        C=problem.C,
        l1_ratio=problem.l1_ratio,
        fit_intercept=problem.fit_intercept,
        solver=solver,
        dual=dual,
        tol=tol,
        max_iter=MAX_ITER,
        random_state=0,
    )
    return get_coefficients(model.fit(X, y))


def fit_sklearn_svc(dual: bool, X: Any, y: np.ndarray, problem: Problem, tol: float) -> tuple:
    from sklearn.svm import LinearSVC

    require(problem.loss in ("hinge", "squared_hinge") and not problem.fit_intercept)
    require(dual or problem.loss == "squared_hinge")
    model = LinearSVC(
        C=problem.C, loss=problem.loss, dual=dual, fit_intercept=False, tol=tol, max_iter=MAX_ITER, random_state=0
    )
    return get_coefficients(model.fit(X, y))


def fit_intelex(solver: str, X: Any, y: np.ndarray, problem: Problem, tol: float) -> tuple:
    from sklearnex.linear_model import LogisticRegression

    require(problem.loss in LOGISTIC_LOSSES and problem.penalty == "l2" and not sp.issparse(X))
    model = LogisticRegression(
        C=problem.C, fit_intercept=problem.fit_intercept, solver=solver, tol=tol, max_iter=MAX_ITER
    )
    return get_coefficients(model.fit(X, y))


def select_official_liblinear() -> None:
    """Put the official LIBLINEAR first on `sys.path`. It has the same import name as the multi-core build."""
    install_directory = CACHE_DIRECTORY / "liblinear-official"
    if not install_directory.exists():
        pip_install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", str(install_directory)]
        subprocess.run([*pip_install, "liblinear-official==2.50.0"], check=True)
    sys.path.insert(0, str(install_directory))


def get_liblinear_coefficients(model: Any, n_features: int, fit_intercept: bool) -> tuple:
    """Return (coef, intercept) in sorted class order. LIBLINEAR has its own order, given by `get_labels`."""
    labels = model.get_labels()
    is_multiclass = len(labels) > 2
    n_scores = len(labels) if is_multiclass else 1
    n_columns = n_features + 1 if fit_intercept else n_features
    weights = np.ctypeslib.as_array(model.w, (n_columns, n_scores)).T
    # Both branches copy the weights, whose buffer is freed with `model`.
    if is_multiclass:
        weights = weights[np.argsort(labels)]
    else:
        sign = 1 if labels[0] == 1 else -1
        weights = sign * weights
    intercept = weights[:, n_features] if fit_intercept else 0.0
    return weights[:, :n_features], intercept


def fit_liblinear(formulation: str, n_threads: int, X: Any, y: np.ndarray, problem: Problem, tol: float) -> tuple:
    """Fit with the official LIBLINEAR if `n_threads` is 1, and with its multi-core build otherwise."""
    if n_threads == 1:
        select_official_liblinear()
    from liblinear.liblinearutil import train

    solver_type = LIBLINEAR_SOLVER_TYPES.get((problem.loss, problem.penalty, formulation))
    require(solver_type is not None)
    if formulation == "dual":
        require(not problem.fit_intercept)
        require(problem.loss != "logistic" or n_threads == 1)
    flags = f"-q -s {solver_type} -c {problem.C} -e {tol}"
    if problem.fit_intercept:
        flags += " -B 1 -R"  # an unpenalised intercept
    if n_threads > 1:
        flags += f" -m {n_threads}"
    model = train(y.astype(float), sp.csr_matrix(X), flags)
    return get_liblinear_coefficients(model, X.shape[1], problem.fit_intercept)


def fit_snapml(dual: bool, n_threads: int, X: Any, y: np.ndarray, problem: Problem, tol: float) -> tuple:
    import snapml

    require(problem.loss != "multinomial")
    if dual:
        require(problem.penalty == "l2")
    else:
        require(problem.loss == "logistic")
    options = {
        "regularizer": 1 / problem.C,
        "fit_intercept": problem.fit_intercept,
        "tol": tol,
        "max_iter": MAX_ITER,
        "n_jobs": n_threads,
    }
    if problem.loss == "logistic":
        model = snapml.LogisticRegression(dual=dual, penalty=problem.penalty, **options)
    else:
        model = snapml.SupportVectorMachine(loss=problem.loss, **options)
    model.fit(X, y)
    intercept = model.intercept_ if problem.fit_intercept else 0.0
    return model.coef_, intercept


def fit_cyanure(X: Any, y: np.ndarray, problem: Problem, tol: float) -> tuple:
    from cyanure.estimators import Classifier

    require(problem.loss != "hinge")
    loss_scale = 2 if problem.loss == "squared_hinge" else 1  # Cyanure's squared hinge has a factor of 1/2
    model = Classifier(
        loss=CYANURE_LOSSES[problem.loss],
        penalty=problem.penalty,
        lambda_1=1 / (loss_scale * problem.C * len(y)),
        fit_intercept=problem.fit_intercept,
        tol=tol,
        max_iter=MAX_ITER,
        n_threads=N_THREADS,
        verbose=False,
        safe=False,
    )
    model.fit(X, y)
    intercept = np.ravel(model.intercept_) if problem.fit_intercept else 0.0
    return model.coef_.T, intercept


def fit_skglm(X: Any, y: np.ndarray, problem: Problem, tol: float) -> tuple:
    from skglm import SparseLogisticRegression

    require(problem.loss == "logistic" and problem.penalty == "l1")
    objective_scale = problem.C * len(y)  # skglm minimises the mean loss plus alpha times the penalty
    model = SparseLogisticRegression(
        alpha=1 / objective_scale, fit_intercept=problem.fit_intercept, tol=tol / objective_scale, max_iter=200
    )
    return get_coefficients(model.fit(X, y))


def fit_celer(X: Any, y: np.ndarray, problem: Problem, tol: float) -> tuple:
    from celer import celer_path

    require(problem.loss == "logistic" and problem.penalty == "l1" and not problem.fit_intercept)
    if sp.issparse(X):
        X = X.tocsc()
    y_signed = 2.0 * y - 1
    _, coefs, *_ = celer_path(X, y_signed, "logreg", alphas=[1 / problem.C], tol=tol, max_iter=200, use_PN=True)
    return coefs.T, 0.0


def fit_glum(X: Any, y: np.ndarray, problem: Problem, tol: float) -> tuple:
    from glum import GeneralizedLinearRegressor

    require(problem.loss == "logistic" and X.shape[1] < MAX_DENSE_HESSIAN_SIZE)
    model = GeneralizedLinearRegressor(
        family="binomial",
        alpha=1 / (problem.C * len(y)),
        l1_ratio=problem.l1_ratio,
        fit_intercept=problem.fit_intercept,
        gradient_tol=tol,
        max_iter=1000,
    )
    return get_coefficients(model.fit(X, y))


def fit_rehline(X: Any, y: np.ndarray, problem: Problem, tol: float) -> tuple:
    from rehline import ReHLine

    require(problem.loss == "hinge" and not sp.issparse(X) and not problem.fit_intercept and y.max() == 1)
    y_signed = 2.0 * y[None, :] - 1
    model = ReHLine(U=-problem.C * y_signed, V=np.full((1, len(y)), problem.C), tol=tol, max_iter=MAX_ITER)
    model.fit(X)
    return model.coef_, 0.0


# The suffixes x1 and x2 are thread counts. The baselines that are usually fastest come first, because the fastest time
# so far sets the timeout for the rest.
BASELINES: dict[str, Callable[..., tuple]] = {
    "sklearn newton-cholesky": partial(fit_sklearn_logistic, "newton-cholesky", False),
    "liblinear dual x2": partial(fit_liblinear, "dual", N_THREADS),
    "liblinear dual x1": partial(fit_liblinear, "dual", 1),
    "liblinear primal x2": partial(fit_liblinear, "primal", N_THREADS),
    "liblinear primal x1": partial(fit_liblinear, "primal", 1),
    "cyanure": fit_cyanure,
    "snapml dual x2": partial(fit_snapml, True, N_THREADS),
    "snapml dual x1": partial(fit_snapml, True, 1),
    "snapml primal x2": partial(fit_snapml, False, N_THREADS),
    "snapml primal x1": partial(fit_snapml, False, 1),
    "sklearn newton-cg": partial(fit_sklearn_logistic, "newton-cg", False),
    "sklearn lbfgs": partial(fit_sklearn_logistic, "lbfgs", False),
    "sklearn liblinear": partial(fit_sklearn_logistic, "liblinear", False),
    "sklearn liblinear+dual": partial(fit_sklearn_logistic, "liblinear", True),
    "sklearn saga": partial(fit_sklearn_logistic, "saga", False),
    "sklearn LinearSVC dual": partial(fit_sklearn_svc, True),
    "sklearn LinearSVC primal": partial(fit_sklearn_svc, False),
    "intelex lbfgs": partial(fit_intelex, "lbfgs"),
    "intelex newton-cg": partial(fit_intelex, "newton-cg"),
    "skglm": fit_skglm,
    "celer": fit_celer,
    "glum": fit_glum,
    "rehline": fit_rehline,
}
ADAPTERS = BASELINES | {"fastlin": fit_fastlin}


def is_open_source(baseline_name: str) -> bool:
    return not baseline_name.startswith("snapml")
