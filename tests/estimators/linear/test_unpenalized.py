"""Fits with C=inf whose optimum is infinite or not unique."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import fastlin as fl

N_SAMPLES = 3000


def make_data(n_classes=2):
    """Return two numeric features on different scales and four dummy variables, and the labels."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(N_SAMPLES, 2)), np.eye(4)[rng.integers(4, size=N_SAMPLES)]]
    y = (X @ rng.normal(size=(6, n_classes)) + rng.gumbel(size=(N_SAMPLES, n_classes))).argmax(axis=1)
    return X * [1e-6, 1e6, 1, 1, 1, 1], y


@pytest.fixture(params=["dense", "sparse", "scan"])
def fit_model(request, tmp_path):
    def fit(model, X, y):
        if request.param != "scan":
            return model.fit(sp.csr_array(X) if request.param == "sparse" else X, y)
        fl.io.write_svmlight(X, y, tmp_path / "data.svm")
        return model.fit(fl.io.scan(tmp_path / "data.svm"))

    return fit


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("loss", "n_classes"), [("log_loss", 2), ("log_loss", 3), ("squared_hinge", 3)])
def test_collinear_features_give_minimum_norm_optimum(fit_model, loss, n_classes, fit_intercept):
    X, y = make_data(n_classes)
    X_collinear = np.c_[X, 2 * X[:, 2], np.full(N_SAMPLES, 3)]
    model = fit_model(fl.LinearClassifier(loss, np.inf, fit_intercept=fit_intercept, tol=1e-9), X_collinear, y)
    reference = fl.LinearClassifier(loss, np.inf, tol=1e-9).fit(X[:, :-1], y)
    np.testing.assert_allclose(model.decision_function(X_collinear), reference.decision_function(X[:, :-1]), atol=2e-3)
    columns = X_collinear[:, 2:] - fit_intercept * X_collinear[:, 2:].mean(axis=0)
    expected = np.linalg.pinv(columns, 1e-10) @ columns @ model.coef_[:, 2:].T
    np.testing.assert_allclose(model.coef_[:, 2:], expected.T, atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("is_complement", [False, True])
def test_dummy_of_one_class_gives_moderate_coefficient_and_warning(fit_model, n_classes, is_complement):
    X, y = make_data(n_classes)
    is_rare = np.isin(np.arange(N_SAMPLES), np.flatnonzero(y == 0)[:3])
    X = np.c_[X, is_rare != is_complement]
    with pytest.warns(fl.ConvergenceWarning, match="Column 6 perfectly separates"):
        model = fit_model(fl.LogisticRegression(C=np.inf), X, y)
    assert np.abs(model.coef_[:, 6]).max() < 40
    assert model.converged_
    infimum = fl.LogisticRegression(C=np.inf, tol=1e-9).fit(X[~is_rare, :6], y[~is_rare]).objective_
    assert 0 <= model.objective_ / infimum - 1 <= model.gap_


def test_extreme_separating_coefficient_is_reduced_and_named():
    X, y = make_data()
    frame = pd.DataFrame(X).add_prefix("x").assign(rare=np.arange(N_SAMPLES) == y.argmin())
    model = fl.LogisticRegression(C=np.inf, warm_start=True)
    with pytest.warns(fl.ConvergenceWarning, match="Column 'rare'"):
        model.fit(frame, y)
    model.coef_[0, -1] = -4e7
    with pytest.warns(fl.ConvergenceWarning, match="Column 'rare'"):
        model.fit(frame, y)
    assert -40 < model.coef_[0, -1] < 0
