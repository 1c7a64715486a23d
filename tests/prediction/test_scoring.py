"""Scores, labels and probabilities from a fitted model."""

import numpy as np
import pytest
import synthetic_data
from scipy.special import expit, log_expit

from fastlin import LinearClassifier, LinearSVC, LogisticRegression


def identity_model(model):
    model.fit([[-1.0], [1.0]], ["no", "yes"])
    model.coef_, model.intercept_ = np.array([[1.0]]), np.array([0.0])
    return model


def test_probabilities_keep_their_precision_at_any_score():
    scores = np.r_[-1000, np.linspace(-700, 700, 1001), 1000][:, None]
    model = identity_model(LogisticRegression())
    np.testing.assert_allclose(model.predict_proba(scores), expit(np.c_[-scores, scores]), rtol=1e-14)
    np.testing.assert_allclose(model.predict_log_proba(scores), log_expit(np.c_[-scores, scores]), rtol=1e-14)


def test_modified_huber_probabilities():
    model = identity_model(LinearClassifier("modified_huber"))
    np.testing.assert_allclose(model.predict_proba([[-3], [0.5], [9]]), [[1, 0], [0.25, 0.75], [0, 1]], atol=1e-300)
    assert np.isfinite(model.predict_log_proba([[-3], [9]])).all()


def test_the_threshold_moves_without_a_refit():
    model = identity_model(LinearSVC())
    assert model.predict([[0], [1], [2]]).tolist() == ["no", "yes", "yes"]
    model.threshold = 1
    assert model.predict([[0], [1], [2]]).tolist() == ["no", "no", "yes"]


def test_score_is_weighted_accuracy():
    model = identity_model(LinearSVC())
    assert model.score([[1], [1], [-1]], ["yes", "no", "maybe"], sample_weight=[6, 1, 1]) == 0.75
    with pytest.raises(ValueError, match="labels such as 0"):
        model.score([[1]], [0])


@pytest.mark.parametrize(
    "make", [lambda: synthetic_data.make_dense(60_000, 33), lambda: synthetic_data.make_sparse(60_000, 500)]
)
def test_threaded_scores_equal_the_plain_product(make):
    X, y = make()
    model = LogisticRegression(n_jobs=3).fit(X[:500], y[:500])
    np.testing.assert_allclose(model.decision_function(X), X @ model.coef_[0] + model.intercept_, atol=1e-12)
