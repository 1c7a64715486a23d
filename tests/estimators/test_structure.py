"""The class hierarchy of the estimators, and the life cycle of their predictors."""

import copy
import gc
import weakref

import numpy as np
import pytest

import fastlin as fl
from fastlin._estimators.base import BaseLinearClassifier
from fastlin._utils.base_estimator import BaseEstimator

MAX_CLASS_DEPTH = 4  # BaseEstimator, BaseLinearClassifier, the family, and the public class
PUBLIC_OBJECTS = [getattr(fl, name) for name in fl.__all__]
ESTIMATOR_CLASSES = [cls for cls in PUBLIC_OBJECTS if isinstance(cls, type) and issubclass(cls, BaseLinearClassifier)]

X = np.random.default_rng(0).poisson(2, (60, 4)).astype(float)
y = (X[:, 0] > X[:, 1]).astype(int)


def fit_estimator(estimator_class):
    estimator = estimator_class()
    if "n_iter_no_change" in estimator.get_params():
        estimator.set_params(tol=None, max_iter=3)
    return estimator.fit(X, y)


def test_all_public_estimators_are_collected():
    assert {fl.LogisticRegressionCV, fl.ComplementNB, fl.Winnow, fl.KernelClassifier} <= set(ESTIMATOR_CLASSES)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_class_depth_is_bounded_and_mixins_have_no_bases(estimator_class):
    classes = estimator_class.__mro__[:-1]
    estimator_chain = [cls for cls in classes if issubclass(cls, BaseEstimator)]
    assert len(estimator_chain) <= MAX_CLASS_DEPTH
    for mixin in set(classes) - set(estimator_chain):
        assert mixin.__name__.endswith("Mixin")
        assert mixin.__bases__ == (object,)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_predictor_is_cached_outside_of_estimator_state(estimator_class):
    model = fit_estimator(estimator_class)
    attribute_names = set(vars(model))
    predictor = model.get_predictor()
    np.testing.assert_allclose(
        predictor.compute_scores(predictor.pipeline.transform(X))[:, 0], model.decision_function(X), atol=1e-12
    )
    assert model.get_predictor() is predictor
    assert copy.copy(model).get_predictor() is not predictor
    assert set(vars(model)) == attribute_names


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_predictor_reflects_replaced_attributes(estimator_class):
    model = fit_estimator(estimator_class)
    model.predict(X)
    model.n_jobs = 1
    assert model.get_predictor().pipeline.n_jobs == 1
    model.threshold = 0.25
    assert model.get_predictor().threshold == 0.25
    model.coef_ = np.zeros_like(model.coef_)
    assert model.get_predictor().coef is model.coef_


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_model_and_predictor_are_freed_without_garbage_collection(estimator_class):
    model = fit_estimator(estimator_class)
    gc.disable()
    try:
        model.predict_one({0: 1.0})
        model.explain(X[0])
        references = [weakref.ref(model), weakref.ref(model.get_predictor())]
        del model
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_replaced_preprocessor_applies_to_next_prediction():
    texts = ["good film", "bad film"]
    vectorizer = fl.text.CountVectorizer().fit(texts)
    model = fl.MultinomialNB().fit(vectorizer.transform(texts), [1, 0])
    model.predict(vectorizer.transform(texts))
    model.preprocessor_ = vectorizer
    assert model.predict(texts).tolist() == [1, 0]


def test_feature_name_index_is_reused_after_threshold_change():
    model = fl.LinearClassifier.from_weights({"good": 1.0, "bad": -1.0})
    feature_indices = model.get_predictor().pipeline.feature_indices
    model.threshold = 2.0
    assert model.predict_one({"good": 1}) == 0
    assert model.get_predictor().pipeline.feature_indices is feature_indices
