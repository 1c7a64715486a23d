"""A model owns a copy of its preprocessor, and keeps it when it is fitted again."""

import copy

import numpy as np
import pandas as pd
import pytest

import fastlin as fl

TEXTS = ["good film", "great plot", "good and great", "bad film", "awful plot", "bad and awful"] * 2
OTHER_TEXTS = ["zebra yak", "xenon wolf", "vole urchin", "tiger"]
y = np.array([1, 1, 1, 0, 0, 0] * 2)
TABLE = pd.DataFrame({"age": np.arange(12) + 30.0 * y, "city": ["Oslo", "Rome", "Bern"] * 4})

ESTIMATORS = [
    fl.LogisticRegression(),
    fl.LogisticRegressionCV(Cs=[1, 10], cv=2),
    fl.SGDClassifier(tol=None, max_iter=3),
    fl.MultinomialNB(),
    fl.LinearDiscriminantAnalysis(shrinkage=0.5),
    fl.FisherDiscriminant(shrinkage=0.5),
    fl.KernelClassifier(),
]


def fit_with_preprocessor(estimator, preprocessor, X):
    model = copy.deepcopy(estimator).fit(preprocessor.fit_transform(X), y)
    model.preprocessor_ = preprocessor
    return model


def test_model_is_unaffected_by_changes_to_assigned_vectorizer():
    vectorizer = fl.text.TfidfVectorizer(stop_words=["and"])
    model = fit_with_preprocessor(fl.LogisticRegression(), vectorizer, TEXTS)
    expected = model.decision_function(TEXTS)
    vectorizer.idf_[0] = 100
    vectorizer.stop_words.append("good")
    vectorizer.set_params(ngram_range=(2, 2)).fit(OTHER_TEXTS)
    np.testing.assert_array_equal(model.decision_function(TEXTS), expected)


def test_model_is_unaffected_by_refit_of_assigned_encoder():
    encoder = fl.tables.TableEncoder()
    model = fit_with_preprocessor(fl.LogisticRegression(), encoder, TABLE)
    expected = model.decision_function(TABLE)
    encoder.fit(TABLE.assign(age=-TABLE["age"], city=["Lima", "Oslo", "Kyiv"] * 4))
    np.testing.assert_array_equal(model.decision_function(TABLE), expected)


def test_tokenizer_that_cannot_be_copied_is_shared():
    class Tokenizer:
        def __call__(self, text):
            return text.split()

        def __reduce__(self):
            raise TypeError("cannot be copied")

    model = fit_with_preprocessor(fl.MultinomialNB(), fl.text.CountVectorizer(tokenizer=Tokenizer()), TEXTS)
    assert model.score(TEXTS, y) == 1
    del model.preprocessor_
    assert not hasattr(model, "preprocessor_")


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
@pytest.mark.parametrize("is_raw", [True, False])
@pytest.mark.parametrize(
    ("preprocessor", "X"),
    [(fl.text.TfidfVectorizer(), TEXTS), (fl.tables.TableEncoder(scale=False), TABLE)],
    ids=["text", "table"],
)
def test_refit_of_loaded_model_keeps_preprocessor(estimator, is_raw, preprocessor, X, tmp_path):
    fl.save(fit_with_preprocessor(estimator, preprocessor, X), tmp_path / "model")
    features = preprocessor.transform(X)
    fl.save(fl.load(tmp_path / "model").fit(X if is_raw else features, 1 - y), tmp_path / "model")
    expected = copy.deepcopy(estimator).fit(features, 1 - y).decision_function(features)
    np.testing.assert_allclose(fl.load(tmp_path / "model").decision_function(X), expected, atol=1e-12)


@pytest.mark.parametrize("method_name", ["fit", "partial_fit"])
@pytest.mark.parametrize("estimator_class", [fl.MultinomialNB, fl.Perceptron])
def test_preprocessor_can_be_assigned_before_training(estimator_class, method_name):
    model = estimator_class()
    model.preprocessor_ = fl.text.CountVectorizer().fit(TEXTS)
    assert getattr(model, method_name)(TEXTS, y).predict(["good great", "awful bad"]).tolist() == [1, 0]


def test_frame_keeps_preprocessor_only_if_its_columns_are_the_output():
    vectorizer = fl.text.CountVectorizer()
    model = fit_with_preprocessor(fl.LogisticRegression(), vectorizer, TEXTS)
    frame = pd.DataFrame(vectorizer.transform(TEXTS).toarray(), columns=vectorizer.get_feature_names_out())
    assert model.fit(frame, y).score(TEXTS, y) == 1
    assert not hasattr(model.fit(frame.add_prefix("other "), y), "preprocessor_")


@pytest.mark.parametrize("columns", [None, list("abcd")])
def test_numeric_frame_without_input_columns_replaces_encoder(columns):
    model = fit_with_preprocessor(fl.LogisticRegression(), fl.tables.TableEncoder(), TABLE)
    frame = pd.DataFrame(np.outer(y, np.ones(model.n_features_in_)), columns=columns)
    assert model.fit(frame, y).score(frame, y) == 1
    assert not hasattr(model, "preprocessor_")


def test_refit_on_another_svmlight_file_uses_its_columns(tmp_path):
    (tmp_path / "narrow").write_text("1 1:1\n-1 2:1\n")
    (tmp_path / "wide").write_text("1 0:1\n-1 4:1\n")
    model = fl.LinearSVC().fit(*fl.io.read_svmlight(tmp_path / "narrow"))
    X_wide, y_wide = fl.io.read_svmlight(tmp_path / "wide")
    assert model.fit(X_wide, y_wide).preprocessor_ == X_wide.fastlin_columns
    assert model.n_features_in_ == 5
