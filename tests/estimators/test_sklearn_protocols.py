"""Metadata routing for `partial_fit`, `set_output` of the table encoder, and the display in notebooks."""

import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline

import fastlin as fl

X = np.random.default_rng(0).poisson(2, (30, 3))
Y = (X[:, 0] > X[:, 1]).astype(int)
TABLE = pd.DataFrame({"age": X[:, 0], "city": np.where(Y, "Oslo", "Rome")}, index=np.arange(100, 130))


@pytest.mark.parametrize("estimator_class", [fl.SGDClassifier, fl.Perceptron, fl.Winnow, fl.MultinomialNB])
def test_partial_fit_request_routes_sample_weight(estimator_class):
    sample_weight = 1.0 + X[:, 2]
    with sklearn.config_context(enable_metadata_routing=True):
        model = MultiOutputClassifier(estimator_class().set_partial_fit_request(sample_weight=True))
        model.partial_fit(X, np.c_[Y, Y], classes=[[0, 1], [0, 1]], sample_weight=sample_weight)
    expected = estimator_class().partial_fit(X, Y, classes=[0, 1], sample_weight=sample_weight)
    np.testing.assert_array_equal(model.estimators_[0].coef_, expected.coef_)


def test_partial_fit_request_exists_only_with_partial_fit():
    assert not hasattr(fl.LogisticRegression(), "set_partial_fit_request")
    with pytest.raises(TypeError, match="partial_fit takes no 'groups'"):
        fl.Perceptron().set_partial_fit_request(groups=True)


@pytest.mark.parametrize("container", ["pandas", "polars"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_table_encoder_set_output_returns_data_frames(container, is_sparse, tmp_path):
    encoder = fl.tables.TableEncoder(text=["city"] if is_sparse else [])
    matrix = encoder.fit_transform(TABLE)
    with sklearn.config_context(transform_output=container):
        assert sparse.issparse(encoder.transform(TABLE)) == is_sparse
        assert hasattr(encoder.transform(TABLE), "columns") != is_sparse

    pipeline = clone(make_pipeline(encoder, fl.LogisticRegression()).set_output(transform=container)).fit(TABLE, Y)
    encoder, model = pipeline[0], pipeline[1]
    frame = encoder.transform(TABLE)
    assert type(frame).__module__.startswith(container)
    assert list(frame.columns) == list(model.feature_names_in_) == list(encoder.get_feature_names_out())
    assert container == "polars" or frame.index.equals(TABLE.index)
    np.testing.assert_array_equal(frame, matrix.toarray() if is_sparse else matrix)

    fl.save(model, tmp_path / "model", preprocessor=encoder)
    loaded = fl.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.decision_function(TABLE), pipeline.decision_function(TABLE))
    assert type(loaded.preprocessor_.transform(TABLE)) is type(frame)


def test_estimators_display_as_diagrams(monkeypatch):
    for estimator, data in (
        (fl.LogisticRegression(C=2), X),
        (fl.LinearDiscriminantAnalysis(), X),
        (fl.KernelClassifier(fl.LinearSVC()), X),
        (fl.tables.TableEncoder(), TABLE),
        (fl.text.TfidfVectorizer(), TABLE.city),
    ):
        assert "<span>Not fitted</span>" in estimator._repr_html_()
        markup = estimator.fit(data, Y)._repr_html_()
        assert "<span>Fitted</span>" in markup
        assert repr(estimator) in markup
    assert "HashingVectorizer" in fl.text.HashingVectorizer()._repr_html_()
    with sklearn.config_context(display="text"):
        assert not hasattr(estimator, "_repr_html_")
    monkeypatch.setitem(sys.modules, "sklearn", None)
    assert not hasattr(estimator, "_repr_html_")
