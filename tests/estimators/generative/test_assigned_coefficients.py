"""Generative models whose coefficients are assigned without a fit."""

import numpy as np
import pytest
import scipy.sparse as sp

import fastlin as fl


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "estimator_class",
    [fl.MultinomialNB, fl.ComplementNB, fl.BernoulliNB, fl.LinearDiscriminantAnalysis, fl.FisherDiscriminant],
)
def test_assigned_coefficients_predict_complete_samples_and_reject_nan(estimator_class, n_classes):
    X = np.random.default_rng(0).poisson(1, size=(60, 4)).astype(float)
    fitted = estimator_class().fit(X, np.arange(60) % n_classes)
    model = estimator_class()
    model.coef_ = fitted.coef_
    model.intercept_ = fitted.intercept_
    model.classes_ = fitted.classes_
    for X_test in X, sp.csr_array(X), sp.coo_array(X), X.tolist():
        np.testing.assert_allclose(model.decision_function(X_test), fitted.decision_function(X))
    assert model.score(X, fitted.predict(X)) == 1
    assert model.predict_one(X[0]) == fitted.predict_one(X[0])
    assert str(model.explain(X[0])) == str(fitted.explain(X[0]))

    X[0, 0] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*assigned without a fit"):
        model.predict(X)
    with pytest.raises(ValueError, match=r"NaN.*assigned without a fit"):
        model.predict_one(X[0])
