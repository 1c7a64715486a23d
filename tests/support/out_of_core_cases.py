"""Models and data sets for comparing out-of-core fits, on disk and on Dask, with in-memory fits."""

import numpy as np
import scipy.sparse as sp
import synthetic_data

import fastlin as fl
from fastlin._estimators.linear.polish import compute_objective
from fastlin._estimators.linear.problem_builder import ProblemBuilder, validate_training_data

N_SAMPLES = 900
N_RARE_SAMPLES = 4

CONVEX_MODELS = {
    "logistic": lambda: fl.LogisticRegression(),
    "class-weighted": lambda: fl.LogisticRegression(C=10, class_weight="balanced", fit_intercept=False),
    "lasso": lambda: fl.LogisticRegression(l1_ratio=1),
    "elastic-net": lambda: fl.LogisticRegression(l1_ratio=0.5, C=3),
    "squared-hinge": lambda: fl.LinearSVC(),
    "squared-hinge-l1": lambda: fl.LinearSVC("l1", C=0.2),
    "hinge": lambda: fl.LinearSVC(loss="hinge"),
}
GENERATIVE_MODELS = {
    "multinomial": lambda: fl.MultinomialNB(),
    "complement": lambda: fl.ComplementNB(norm=True),
    "bernoulli": lambda: fl.BernoulliNB(binarize=0.3),
    "lda": lambda: fl.LinearDiscriminantAnalysis(),
    "lda-auto": lambda: fl.LinearDiscriminantAnalysis("lsqr", "auto"),
}


def make_sorted_dataset(data_type, n_classes):
    """Return X and y, sorted by label, for the `data_type` "dense", "unscaled" or "sparse".

    The last feature is non-zero only in the last `N_RARE_SAMPLES` rows. If `n_classes` > 2, those rows also form an
    additional class, which the other partitions therefore lack.
    """
    datasets = {
        "dense": synthetic_data.make_dense(N_SAMPLES),
        "unscaled": synthetic_data.make_unscaled_dense(N_SAMPLES),
        "sparse": synthetic_data.make_sparse(N_SAMPLES, 4000 // n_classes + 2000),
    }
    X = datasets[data_type][0]
    y = synthetic_data.make_multiclass_labels(X, n_classes)
    order = np.argsort(y, kind="stable")
    X = X[order]
    y = y[order]
    if n_classes > 2:
        y[-N_RARE_SAMPLES:] += 1
    rare_feature = np.arange(N_SAMPLES)[:, None] >= N_SAMPLES - N_RARE_SAMPLES
    if sp.issparse(X):
        return sp.hstack([X, rare_feature * 0.5], format="csr"), y
    return np.c_[X, rare_feature], y


def assert_same_optimum(model, X, y, sample_weight=None):
    """Assert that `model` reached the optimum of an in-memory fit, and that `objective_` matches its coefficients."""
    reference_params = model.get_params() | {"tol": 1e-7, "solver": "auto"}
    reference = type(model)(**reference_params).fit(X, y, sample_weight)
    assert model.converged_
    assert reference.objective_ * (1 - 1e-6) <= model.objective_ <= reference.objective_ * (1 + model.tol)
    assert model.gap_ <= model.tol

    # Evaluate the in-memory objective at the coefficients of `model`.
    reference.coef_ = model.coef_
    reference.intercept_ = model.intercept_
    reference.objective_ = model.objective_
    settings = reference._get_fitted_settings()
    problem_builder = ProblemBuilder(validate_training_data(X, y, sample_weight, settings), settings)
    objective = compute_objective(reference._build_warm_start(problem_builder).coef, problem_builder, settings)
    np.testing.assert_allclose(objective, model.objective_, rtol=1e-8)
