"""Fits in which only one class has a positive weight, as in a bootstrap sample of imbalanced data."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier

import fastlin as fl

MODELS = [
    fl.LogisticRegression(),
    fl.LogisticRegression(C=np.inf),
    fl.LogisticRegression(max_features=1),
    fl.LogisticRegression(class_weight="balanced", l1_ratio=1),
    fl.LogisticRegressionCV(Cs=2, cv=2),
    fl.LinearSVC(probability=True),
    fl.LinearSVC(multi_class="crammer_singer"),
    fl.SGDClassifier(),
    fl.Perceptron(),
    fl.MultinomialNB(),
    fl.BernoulliNB(),
    fl.LinearDiscriminantAnalysis(),
    fl.FisherDiscriminant(),
    fl.KernelClassifier(),
]
X = np.random.default_rng(0).random((90, 3))


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(("n_classes", "weighted_class"), [(2, 0), (2, 1), (3, 1)])
def test_model_predicts_only_class_with_positive_weight(model, n_classes, weighted_class):
    y = np.arange(90) % n_classes
    model = clone(model).fit(X, y, sample_weight=y == weighted_class)
    assert model.classes_.tolist() == list(range(n_classes))
    assert (model.predict(X) == weighted_class).all()


@pytest.mark.parametrize(
    "model", [fl.LogisticRegression(), fl.MultinomialNB(), fl.LinearDiscriminantAnalysis()], ids=repr
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_scan_fit_predicts_only_class_with_positive_weight(model, n_classes, tmp_path):
    y = np.arange(90) % n_classes
    fl.io.write_svmlight(X, y, tmp_path / "data.svm")
    model = clone(model).fit(fl.io.scan(tmp_path / "data.svm"), sample_weight=(y == 1).astype(float))
    assert (model.predict(X) == 1).all()


def test_bagging_supports_bootstrap_samples_without_rare_class():
    y = np.arange(1000) < 20
    X = np.random.default_rng(0).normal(size=(1000, 2)) + 2 * y[:, None]
    model = BaggingClassifier(fl.LogisticRegression(), n_estimators=20, max_samples=0.1, random_state=0).fit(X, y)
    assert any(not estimator.coef_.any() for estimator in model.estimators_)
    probabilities = model.predict_proba(X)[:, 1]
    assert probabilities[y].mean() > 10 * probabilities[~y].mean()
