"""Explanations sum to the score, margins match libsvm, and coefficient summaries match statsmodels."""

import html

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
import synthetic_data
from fitted_models import (
    COUNTS,
    COUNTS_WITH_NAN,
    MODEL_FACTORIES,
    NAMES,
    Y_BINARY,
    Y_MULTICLASS,
    get_fitted_model,
    make_frame,
)
from scipy.special import softmax
from sklearn.datasets import load_iris
from sklearn.svm import SVC

import fastlin as fl


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_contributions_and_intercept_sum_to_score(name):
    model = get_fitted_model(name)
    rows = [*COUNTS[:4], np.zeros(6)]
    if model.capabilities.allow_nan:
        rows.extend(COUNTS_WITH_NAN[:12])
    for x in rows:
        scores = np.atleast_1d(model.decision_function_one(x))
        class_scores = np.r_[-scores, scores] if len(scores) == 1 else scores
        for label, score in zip(model.classes_, class_scores, strict=True):
            explanation = model.explain(x, label)
            assert explanation.score == pytest.approx(score, abs=1e-9)
            assert sum(explanation.values()) + explanation.intercept == pytest.approx(score, abs=1e-8)
        assert (np.diff(np.abs(explanation.contribution)) <= 0).all()
    assert list(model.top_features(2)) == model.classes_.tolist()


def test_explain_and_top_features_report_feature_names():
    weights = {"awesome": 1.5, "awful": -2.0, "fine": 0.1}
    model = fl.LinearClassifier.from_weights(weights, 0.25, classes=["bad", "good"])
    explanation = model.explain({"awesome": 1, "awful": 1, "sushi": 4})
    assert list(explanation.items()) == [("awful", -2), ("awesome", 1.5)]
    assert explanation.intercept == 0.25
    assert explanation.score == -0.25
    assert explanation.label == "good"
    assert explanation.prediction == "bad"
    assert model.top_features(1) == {"bad": [("awful", -2)], "good": [("awesome", 1.5)]}
    assert str(explanation).splitlines() == [
        "Predicted: bad. A high score favours good.",
        "feature      value  weight  contribution",
        "awful            1      -2            -2",
        "awesome          1     1.5           1.5",
        "(intercept)                         0.25",
        "(score)                            -0.25",
    ]
    with pytest.raises(ValueError, match="label must be one of"):
        model.explain({}, "ugly")

    softmax_model = get_fitted_model("softmax")
    assert softmax_model.explain(COUNTS[0]).label == softmax_model.predict_one(COUNTS[0])
    class_coef = softmax_model.coef_[1]  # The class at index 1 has the label 5.
    assert softmax_model.top_features(1)[5] == [(f"x{class_coef.argmax()}", class_coef.max())]


def test_naive_bayes_top_features_are_discriminative_words():
    X = pd.DataFrame([[90, 9, 0, 0], [90, 0, 9, 0], [90, 0, 0, 9]], columns=["the", "goal", "court", "oil"])
    top_features = fl.MultinomialNB().fit(X, ["sport", "law", "art"]).top_features(1)
    top_word_by_label = {label: pairs[0][0] for label, pairs in top_features.items()}
    assert top_word_by_label == {"sport": "goal", "law": "court", "art": "oil"}


def test_reports_escape_html_and_control_characters():
    feature_names = ["<script>alert(1)</script>", "\x1b[2Jclear\nline", "\u202etxt"]
    values, class_indices = synthetic_data.make_dense(d=3)
    X = pd.DataFrame(values, columns=feature_names)
    y = np.array(["<i>", "<img src=x>\x07"])[class_indices]
    model = fl.LogisticRegression().fit(X, y)
    for report in model.explain(X.iloc[0]), model.top_features(), model.summary(X, y):
        markup = report._repr_html_()
        assert html.escape(feature_names[0]) in markup
        assert not any(tag in markup for tag in ("<script", "<img", "<i>"))
        assert all(line.isprintable() for line in str(report).split("\n"))
        assert r"\x1b[2Jclear\nline" in str(report)


def test_long_reports_are_truncated():
    model = fl.LinearClassifier.from_weights(np.arange(1.0, 5001))
    explanation_text = str(model.explain(np.ones(5000)))
    assert len(explanation_text.splitlines()) == 25
    assert "(4,980 more)" in explanation_text
    assert "And 4,500 more" in str(model.top_features(10**6))


@pytest.mark.parametrize("make_data", [synthetic_data.make_dense, synthetic_data.make_sparse])
@pytest.mark.parametrize("C", [0.1, 3])
def test_margin_and_support_vectors_match_libsvm(make_data, C):
    X, y = make_data(400)
    model = fl.LinearSVC(loss="hinge", C=C).fit(X, y)
    reference = SVC(kernel="linear", C=C, tol=1e-5).fit(X, y)
    reference_coef = reference.coef_.toarray() if sp.issparse(X) else reference.coef_
    assert model.margin_ == pytest.approx(2 / np.linalg.norm(reference_coef), rel=0.02)
    assert len(set(model.support_vectors(X, y)) ^ set(reference.support_)) <= 1


def test_margin_for_two_support_vectors_and_multiclass_models():
    X = np.array([[0, 0], [3, 4], [9, 9], [-5, 0]])
    y = [0, 1, 1, 0]
    for model in fl.LinearSVC(loss="hinge", C=100, tol=1e-8), fl.KernelClassifier(fl.LinearSVC(loss="hinge"), "linear"):
        assert model.fit(X, y).margin_ == pytest.approx(5, rel=1e-2)
        assert model.support_vectors(X, y).tolist() == [0, 1]

    assert get_fitted_model("svm-4").margin_.shape == (4,)
    crammer_singer = get_fitted_model("crammer-singer")
    coef_difference = crammer_singer.coef_[0] - crammer_singer.coef_[2]
    assert crammer_singer.margin_[0, 2] == pytest.approx(2 / np.linalg.norm(coef_difference))
    assert not hasattr(get_fitted_model("softmax"), "margin_")


@pytest.mark.parametrize("params", [{}, {"loss": "hinge"}, {"multi_class": "crammer_singer"}])
def test_refit_on_support_vectors_reaches_same_objective(params):
    X, _ = synthetic_data.make_dense(400)
    y = synthetic_data.make_multiclass_labels(X, 3, sharpness=8)
    model = fl.LinearSVC(tol=1e-8, **params).fit(X, y)
    support = model.support_vectors(X, y)
    expected_objective = model.objective_
    assert len(support) < 0.9 * len(y)
    assert model.fit(X[support], y[support]).objective_ == pytest.approx(expected_objective, rel=1e-6)


def test_kernel_margin_and_support_vectors_match_libsvm():
    X, y = synthetic_data.make_dense(500)
    model = fl.KernelClassifier(fl.LinearSVC(loss="hinge", tol=1e-8)).fit(X, y)
    reference = SVC(tol=1e-5).fit(X, y)
    support_scores = reference.decision_function(X[reference.support_]) - reference.intercept_
    squared_norm = reference.dual_coef_[0] @ support_scores
    assert model.margin_ == pytest.approx(2 / squared_norm**0.5, rel=1e-3)
    assert len(set(model.support_vectors(X, y)) ^ set(reference.support_)) <= 1


def assert_matches_statsmodels(summary, reference, level=0.95):
    interval = np.reshape(reference.conf_int(1 - level), (-1, 2))
    for actual, expected in (
        (summary.coef, reference.params.T),
        (summary.std_error, reference.bse.T),
        (summary.z, reference.tvalues.T),
        (summary.p_value, reference.pvalues.T),
        (summary.ci_low, interval[:, 0]),
        (summary.ci_high, interval[:, 1]),
        (summary.odds_ratio, np.exp(reference.params.T)),
        (summary.odds_ratio_high, np.exp(interval[:, 1])),
    ):
        np.testing.assert_allclose(actual, np.ravel(expected), rtol=1e-7)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, make_frame])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_binary_summary_matches_statsmodels(container, fit_intercept):
    model = fl.LogisticRegression(C=np.inf, tol=1e-2, fit_intercept=fit_intercept).fit(container(COUNTS), Y_BINARY)
    coef_before = model.coef_.copy()
    summary = model.summary(container(COUNTS), Y_BINARY, level=0.9)
    design_matrix = sm.add_constant(COUNTS) if fit_intercept else COUNTS
    reference = sm.Logit(Y_BINARY == "yes", design_matrix).fit(disp=0)
    assert_matches_statsmodels(summary, reference, level=0.9)
    assert (model.coef_ == coef_before).all()
    assert summary.notes == []
    expected_last_feature = NAMES[-1] if container is make_frame else "x5"
    assert pd.DataFrame(summary.to_dict())["feature"].iloc[-1] == expected_last_feature


def test_multiclass_and_sample_weighted_summaries_match_statsmodels():
    design_matrix = sm.add_constant(COUNTS)
    multinomial_model = fl.LogisticRegression(penalty=None).fit(COUNTS, Y_MULTICLASS)
    summary = multinomial_model.summary(COUNTS, Y_MULTICLASS)
    assert_matches_statsmodels(summary, sm.MNLogit(Y_MULTICLASS, design_matrix).fit(disp=0))
    assert summary.label.tolist() == [5] * 7 + [8] * 7 + [13] * 7

    ovr_model = fl.LogisticRegression(C=np.inf, multi_class="ovr").fit(COUNTS, Y_MULTICLASS)
    summary = ovr_model.summary(COUNTS, Y_MULTICLASS)
    reference = sm.Logit(Y_MULTICLASS == 8, design_matrix).fit(disp=0)
    np.testing.assert_allclose(summary.std_error[summary.label == 8], reference.bse)

    sample_weight = np.arange(90) % 3
    weighted_model = fl.LogisticRegression(C=np.inf).fit(COUNTS, Y_BINARY, sample_weight)
    summary = weighted_model.summary(COUNTS, Y_BINARY, sample_weight)
    y_repeated = (Y_BINARY == "yes").repeat(sample_weight)
    X_repeated = design_matrix.repeat(sample_weight, axis=0)
    assert_matches_statsmodels(summary, sm.Logit(y_repeated, X_repeated).fit(disp=0))


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_standard_errors_are_accurate_for_timestamps_and_nan_for_collinear_dummies(container):
    X, y = synthetic_data.make_unscaled_dense(3000)
    X[:, 2] = 1.7e9 + (X[:, 2] - 1.7e9) / 1e4
    summary = fl.LogisticRegression(C=np.inf).fit(container(X), y).summary(container(X), y)
    # The reference needs full rank, so it omits the last dummy column.
    X_standardized = (X - X.mean(axis=0))[:, :-1] / X.std(axis=0)[:-1]
    reference = sm.Logit(y, sm.add_constant(X_standardized)).fit(disp=0)
    np.testing.assert_allclose(summary.z[1:5], reference.tvalues[1:5], rtol=1e-6)
    assert np.isnan(summary.std_error[[0, 5, 6, 7, 8]]).all()
    assert "not identifiable" in str(summary)


def test_penalized_standard_errors_match_posterior_covariance():
    model = fl.LogisticRegression(C=0.1, tol=1e-14).fit(COUNTS, Y_MULTICLASS)
    summary = model.summary(COUNTS, Y_MULTICLASS)
    design_matrix = sm.add_constant(COUNTS)
    probabilities = softmax(model.decision_function(COUNTS), axis=1)
    loss_hessian = sum(
        np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for p, x in zip(probabilities, design_matrix, strict=True)
    )
    # Each of the 4 classes has an unpenalised intercept and 6 coefficients with penalty strength 1 / C.
    penalty_hessian = np.diag(np.tile([0] + [10] * 6, 4))
    covariance = np.linalg.pinv(loss_hessian + penalty_hessian, rcond=1e-12)
    contrasts = np.kron(np.c_[-np.ones(3), np.eye(3)], np.eye(7))
    np.testing.assert_allclose(summary.std_error**2, np.diag(contrasts @ covariance @ contrasts.T), rtol=1e-5)
    assert "not classical tests" in str(summary)


@pytest.mark.parametrize("params", [{"l1_ratio": 1, "C": 0.05}, {"max_features": 2}, {"l1_ratio": 1, "C": 1e-4}])
def test_coefficients_zeroed_by_l1_penalty_have_nan_standard_error(params):
    summary = fl.LogisticRegression(**params).fit(COUNTS, Y_BINARY).summary(COUNTS, Y_BINARY)
    n_zero_coefficients = (summary.coef == 0).sum()
    assert n_zero_coefficients > 0
    assert np.isnan(summary.std_error).sum() == n_zero_coefficients
    assert "ignore the feature selection" in str(summary)


def test_summary_rejects_unsupported_models_and_data():
    with pytest.raises(ValueError, match="not fitted to these rows"):
        get_fitted_model("softmax").summary(COUNTS[:60], Y_MULTICLASS[:60])
    for name in "svm-2", "from-weights":
        with pytest.raises(ValueError, match="requires a logistic regression"):
            get_fitted_model(name).summary(COUNTS, Y_BINARY)
    with pytest.warns(fl.ConvergenceWarning):
        separated_model = fl.LogisticRegression(C=np.inf).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="separable"):
        separated_model.summary([[0], [1]], [0, 1])
    X, y = synthetic_data.make_sparse(d=6000)
    with pytest.raises(ValueError, match="at most 5,000 jointly estimated"):
        fl.LogisticRegression().fit(X, y).summary(X, y)
    assert len(get_fitted_model("logistic-cv-2").summary(make_frame(), Y_BINARY)) == 7


def test_summary_reports_quasi_complete_separation():
    X, y = load_iris(return_X_y=True)
    with pytest.warns(fl.ConvergenceWarning, match="columns 2, 3 perfectly separates"):
        summary = fl.LogisticRegression(C=np.inf).fit(X, y).summary(X, y)
    assert np.isnan(summary.std_error).all()
    assert ["no finite estimate" in note for note in summary.notes] == [True]

    is_first_positive_row = np.arange(90) == np.argmax(Y_BINARY == "yes")
    X = np.c_[COUNTS, is_first_positive_row]
    with pytest.warns(fl.ConvergenceWarning, match="Column 6 perfectly separates"):
        summary = fl.LogisticRegression(C=np.inf).fit(X, Y_BINARY).summary(X, Y_BINARY)
    assert np.isnan(summary.std_error).tolist() == [False] * 7 + [True]
    assert ["no finite estimate" in note for note in summary.notes] == [True]


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("outlier", [1e6, 1e12])
def test_correctly_classified_outlier_does_not_change_standard_errors(outlier, container):
    rng = np.random.default_rng(0)
    X = rng.normal(50, 10, size=(500, 2))
    y = (X[:, 0] - X[:, 1]) / 10 + rng.logistic(size=500) > 0
    reference = sm.Logit(y[1:], sm.add_constant(X[1:])).fit(disp=0)
    X[0, 0] = outlier
    y[0] = True
    summary = fl.LogisticRegression(C=np.inf).fit(container(X), y).summary(container(X), y)
    np.testing.assert_allclose(summary.std_error, reference.bse, rtol=1e-6)
    assert summary.notes == []


def test_summary_requires_training_data_and_refitted_model():
    model = fl.LogisticRegression(C=np.inf).fit(COUNTS, Y_BINARY)
    # Reversing the columns changes the data without changing the optimal objective value.
    with pytest.raises(ValueError, match="not fitted to these rows"):
        model.summary(COUNTS[:, ::-1], Y_BINARY)
    with pytest.raises(ValueError, match="refit=True"):
        fl.LogisticRegressionCV(Cs=2, refit=False).fit(COUNTS, Y_BINARY).summary(COUNTS, Y_BINARY)
    records = make_frame().to_dict("records")
    assert len(get_fitted_model("logistic-2").summary(records, Y_BINARY)) == 7


def test_multilabel_explanation_lists_predicted_labels():
    model = get_fitted_model("multilabel")
    expected = [np.flatnonzero(row).tolist() for row in model.predict(COUNTS)]
    assert [model.explain(x).prediction for x in COUNTS] == expected
