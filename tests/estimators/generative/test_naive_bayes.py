"""Compare naive Bayes with scikit-learn and, for missing values, with models of the observed features."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import synthetic_data
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn import naive_bayes
from sklearn.base import clone

import fastlin
from fastlin import BernoulliNB, ComplementNB, LogisticRegression, MultinomialNB

RNG = np.random.default_rng(0)
Y_MULTICLASS = RNG.integers(4, size=400)
X = RNG.poisson(RNG.gamma(1, 1, (4, 13))[Y_MULTICLASS]).astype(float)
SAMPLE_WEIGHT = RNG.integers(0, 4, 400)
X_MISSING = np.where(RNG.random(X.shape) < 0.3, np.nan, X)
MODELS = [
    MultinomialNB(),
    MultinomialNB(alpha=np.linspace(0.1, 2, 13), fit_prior=False),
    ComplementNB(alpha=0.3),
    ComplementNB(norm=True),
    BernoulliNB(),
    BernoulliNB(binarize=1.0, alpha=0.01),
]
parametrize_layout = pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])


@pytest.fixture(params=MODELS, ids=lambda model: repr(model)[:40])
def model(request):
    return clone(request.param)


@pytest.fixture(params=[Y_MULTICLASS % 2, Y_MULTICLASS], ids=["binary", "multiclass"])
def y(request):
    return request.param


def make_baseline(model, **overrides):
    """Return the scikit-learn estimator with the same name and parameters as `model`."""
    fastlin_params = ("threshold", "probability_threshold", "n_jobs")
    params = {name: value for name, value in model.get_params().items() if name not in fastlin_params}
    return getattr(naive_bayes, type(model).__name__)(**params | overrides)


@pytest.mark.parametrize("layout", [np.asarray, np.float32, sp.csr_array, sp.csc_matrix, pd.DataFrame])
def test_attributes_and_predictions_match_sklearn(model, y, layout):
    X_converted = layout(X)
    baseline = make_baseline(model).fit(X, y, SAMPLE_WEIGHT)
    model.fit(X_converted, y, SAMPLE_WEIGHT)
    for name, value in vars(baseline).items():
        if name.endswith("_"):
            np.testing.assert_allclose(getattr(model, name), value, rtol=1e-12, atol=1e-12)
    for method in "predict_proba", "predict_log_proba", "predict_joint_log_proba", "predict":
        np.testing.assert_allclose(
            getattr(model, method)(X_converted), getattr(baseline, method)(X), rtol=1e-10, atol=1e-10
        )
    X_model = model.binarize < X if isinstance(model, BernoulliNB) else X
    np.testing.assert_allclose(
        model.decision_function(X_converted), np.squeeze(X_model @ model.coef_.T + model.intercept_)
    )


@pytest.mark.parametrize("estimator_name", ["MultinomialNB", "BernoulliNB"])
@pytest.mark.parametrize(("n_classes", "binary"), [(2, False), (7, False), (7, True)])
def test_wide_sparse_fit_on_two_threads_matches_sklearn(estimator_name, n_classes, binary):
    X_train = synthetic_data.make_sparse(6000, 140_000, 80, binary=binary)[0]
    y_train = synthetic_data.make_multiclass_labels(X_train, n_classes)
    model = getattr(fastlin, estimator_name)(n_jobs=2).fit(X_train, y_train)
    baseline = getattr(naive_bayes, estimator_name)().fit(X_train, y_train)
    np.testing.assert_allclose(model.feature_log_prob_, baseline.feature_log_prob_, rtol=1e-12)
    np.testing.assert_allclose(model.predict_proba(X_train), baseline.predict_proba(X_train), atol=1e-7)


@given(st.sampled_from(MODELS), st.lists(st.integers(1, 399), max_size=6, unique=True), st.booleans())
def test_partial_fit_on_batches_equals_fit(model, split_indices, sort_by_label):
    order = np.argsort(-Y_MULTICLASS) if sort_by_label else np.arange(400)
    model = clone(model)
    for indices in np.split(order, sorted(split_indices)):
        model.partial_fit(X[indices], Y_MULTICLASS[indices], sample_weight=1 + SAMPLE_WEIGHT[indices])
    expected = clone(model).fit(X.repeat(1 + SAMPLE_WEIGHT, axis=0), Y_MULTICLASS.repeat(1 + SAMPLE_WEIGHT))
    np.testing.assert_allclose(model.predict_log_proba(X), expected.predict_log_proba(X), atol=1e-10)


@parametrize_layout
def test_prediction_with_missing_values_equals_model_of_observed_features(model, y, layout):
    log_proba = model.fit(X, y).predict_log_proba(layout(X_MISSING))
    for row in range(25):
        observed = ~np.isnan(X_MISSING[row])
        alpha = np.broadcast_to(model.alpha, 13)[observed] if np.ndim(model.alpha) else model.alpha
        baseline = make_baseline(model, alpha=alpha)
        expected = baseline.fit(X[:, observed], y).predict_log_proba(X[[row]][:, observed])[0]
        np.testing.assert_allclose(log_proba[row], expected, atol=1e-10)
    joint_log_proba = model.predict_joint_log_proba(layout(X_MISSING))
    np.testing.assert_allclose(log_softmax(joint_log_proba, axis=1), log_proba, atol=1e-10)
    priors = np.exp(model.class_log_prior_) if not isinstance(model, ComplementNB) else 1 / len(model.classes_)
    np.testing.assert_allclose(model.predict_proba(layout(np.full((1, 13), np.nan)))[0], priors)


@parametrize_layout
def test_bernoulli_counts_only_observed_values(layout):
    model = BernoulliNB(alpha=0.5).partial_fit(
        layout(X_MISSING[:99]), Y_MULTICLASS[:99], sample_weight=SAMPLE_WEIGHT[:99]
    )
    model.partial_fit(layout(X_MISSING[99:]), Y_MULTICLASS[99:], sample_weight=SAMPLE_WEIGHT[99:])
    weighted_indicators = np.eye(4)[Y_MULTICLASS].T * SAMPLE_WEIGHT
    expected = (weighted_indicators @ (X_MISSING > 0) + 0.5) / (weighted_indicators @ ~np.isnan(X_MISSING) + 1)
    np.testing.assert_allclose(np.exp(model.feature_log_prob_), expected)


@parametrize_layout
def test_multinomial_maximizes_likelihood_of_observed_features(layout):
    model = MultinomialNB(alpha=0.5).fit(layout(X_MISSING), Y_MULTICLASS, SAMPLE_WEIGHT)
    counts = np.nan_to_num(X_MISSING[Y_MULTICLASS == 2])
    observed = ~np.isnan(X_MISSING[Y_MULTICLASS == 2])
    sample_weight = SAMPLE_WEIGHT[Y_MULTICLASS == 2]

    def compute_negative_log_posterior(logits):
        log_proba = log_softmax(logits)
        log_likelihoods = counts @ log_proba - counts.sum(axis=1) * np.log(observed @ np.exp(log_proba))
        return -sample_weight @ log_likelihoods - 0.5 * log_proba.sum()

    optimum = minimize(compute_negative_log_posterior, np.zeros(13))
    np.testing.assert_allclose(model.feature_log_prob_[2], log_softmax(optimum.x), atol=1e-4)


def test_class_dependent_missingness_does_not_bias_predictions():
    rng = np.random.default_rng(0)
    y_train = np.arange(20_000) % 2
    X_train = rng.poisson(2, (20_000, 3)).astype(float)
    X_train[(y_train == 1) & (rng.random(20_000) < 0.9), 0] = np.nan
    for estimator_class in MultinomialNB, ComplementNB, BernoulliNB:
        assert np.abs(estimator_class().fit(X_train, y_train).predict_proba(X_train[:100]) - 0.5).max() < 0.06


def test_duplicate_sparse_entries_are_summed_before_binarization():
    X_duplicates = sp.csr_array(([0.6, 0.6, 0.6, 2.0], [0, 0, 1, 1], [0, 3, 4]), shape=(2, 2))
    model = BernoulliNB(binarize=1.0).fit(X_duplicates, [0, 1])
    assert model.feature_count_.tolist() == [[1, 0], [0, 1]]
    assert model.decision_function(X_duplicates).tolist() == model.decision_function(np.eye(2) * 2).tolist()


def test_log_proba_is_finite_with_zero_alpha_and_empty_class(model):
    X_train = np.eye(13)[:3] * 3
    model.set_params(alpha=0).partial_fit(X_train, [0, 1, 2], classes=[0, 1, 2, 3])
    assert np.isfinite(model.predict_log_proba(np.vstack([X_train, np.ones(13)]))).all()
    assert model.predict(X_train).tolist() == [0, 1, 2]


def test_fit_and_predict_do_not_copy_x(model):
    X_large = np.tile(X, (1000, 1))
    y_large = np.tile(Y_MULTICLASS % 2, 1000)
    tracemalloc.start()
    model.fit(X_large, y_large).predict(X_large)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 0.4 * X_large.nbytes


def make_frame_with_column_5(values):
    return pd.DataFrame(X).rename(columns=str).assign(**{"5": values})


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("model", "X_train", "message"),
    [
        (MultinomialNB(), make_frame_with_column_5(np.r_[np.nan, 1, -2, X[3:, 0]]), r"-2 at row 2, column 5 \('5'\)"),
        (ComplementNB(), -sp.csr_array(X), "Negative values in data"),
        (BernoulliNB(), make_frame_with_column_5(np.inf), "infinity at row 0, column 5"),
        (MultinomialNB(), make_frame_with_column_5(1e31), "beyond the limit"),
        (BernoulliNB(binarize=None), X, "between 0 and 1"),
        (BernoulliNB(binarize=-1), sp.csr_array(X), "every zero"),
        (MultinomialNB(class_prior=[0.5, 0.2, 0.1, 0.1]), X, "must sum to 1, not 0.9"),
        (MultinomialNB(class_prior=[0.5, 0.5]), X, "has 2 for 4"),
        (MultinomialNB(alpha=-1), X, "alpha"),
        (MultinomialNB(alpha=[1, 2]), X, "each of the 13 features"),
    ],
)
def test_invalid_input_raises_without_modifying_model(method, model, X_train, message):
    model = type(model)().fit(X, Y_MULTICLASS).set_params(**model.get_params())
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(X_train, Y_MULTICLASS)
    assert pickle.dumps(model) == before


def test_all_missing_column_and_infinite_value_raise(model):
    with pytest.raises(ValueError, match=r"Column 5 \('5'\) of X is always missing"):
        model.fit(make_frame_with_column_5(np.nan), Y_MULTICLASS)
    with pytest.raises(ValueError, match="infinity at row 0"):
        model.fit(X, Y_MULTICLASS).predict(np.r_[np.nan, np.inf, X[0, 2:]][None])


def test_nan_error_suggests_estimators_that_support_missing_values():
    with pytest.raises(ValueError, match=r"NaN at row 0.*LinearDiscriminantAnalysis.*naive Bayes"):
        LogisticRegression().fit(X_MISSING, Y_MULTICLASS)


@pytest.mark.parametrize("estimator_name", ["MultinomialNB", "BernoulliNB", "LinearDiscriminantAnalysis"])
def test_partial_fit_raises_if_classes_are_not_sorted(estimator_name):
    X = np.arange(12.0).reshape(6, 2) ** 2
    model = getattr(fastlin, estimator_name)().fit(X, [0, 1, 2, 0, 1, 2])
    model.classes_ = np.array([9, 1, 2])
    with pytest.raises(ValueError, match="sorted order"):
        model.partial_fit(X[:2], [9, 1])
