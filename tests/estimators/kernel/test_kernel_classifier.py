"""Compare `KernelClassifier` with reference implementations of kernel methods."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import synthetic_data
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.svm import SVC

import fastlin
from fastlin import KernelClassifier, LinearSVC, LogisticRegression
from fastlin._data.adapters.matrices import as_canonical_matrix
from fastlin._estimators.kernel.landmarks import Kernel, Landmarks
from fastlin._parallel.executor import SERIAL_EXECUTOR

ESTIMATORS = [
    LogisticRegression(),
    LogisticRegression(l1_ratio=1),
    fastlin.LogisticRegressionCV(Cs=3, cv=3),
    LinearSVC(),
    LinearSVC(loss="hinge"),
    fastlin.Perceptron(),
    fastlin.SGDClassifier(),
    fastlin.Winnow(),
    fastlin.Winnow("winnow2"),
    fastlin.MultinomialNB(),
    fastlin.BernoulliNB(),
    fastlin.ComplementNB(),
    fastlin.LinearDiscriminantAnalysis(),
    fastlin.FisherDiscriminant(),
]


def make_xor(n_samples, seed):
    rng = np.random.default_rng(seed)
    corners = rng.choice([-1, 1], (n_samples, 2))
    X = corners + 0.25 * rng.normal(size=(n_samples, 2))
    return X, corners[:, 0] == corners[:, 1]


def make_noisy_circles(n_samples, seed):
    return make_circles(n_samples, noise=0.06, factor=0.4, random_state=seed)


def make_nonlinear_data(n_samples, n_features=5, n_classes=2):
    """Return `(X_train, y_train, X_test)` with non-negative features, a non-linear boundary and 50 test rows."""
    X = np.abs(synthetic_data.make_dense(n_samples + 50, n_features)[0])
    X *= np.random.default_rng(0).random(X.shape) < 0.8
    y = synthetic_data.make_multiclass_labels(np.cos(2 * X), n_classes)
    return X[:n_samples], y[:n_samples], X[n_samples:]


@pytest.mark.filterwarnings("ignore:.*may not be separable")
@pytest.mark.parametrize(("n_samples", "n_components"), [(300, None), (1000, 60)])
@pytest.mark.parametrize("make_dataset", [make_xor, make_noisy_circles])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_every_estimator_solves_xor_and_circles(estimator, make_dataset, n_samples, n_components):
    model = KernelClassifier(estimator, n_components=n_components).fit(*make_dataset(n_samples, 0))
    assert model.score(*make_dataset(500, 1)) > 0.96
    assert model.exact_ == (n_components is None)
    assert hasattr(model, "predict_proba") == hasattr(estimator, "predict_proba")
    assert not hasattr(estimator, "coef_")


@given(
    st.sampled_from(["rbf", "poly", "laplacian", "chi2", "linear"]),
    st.sampled_from([(3, 0.8), (40, 0.5), (600, 0.02)]),
    st.sampled_from([1, 30, 1700]),
    st.lists(st.sampled_from([np.asarray, np.float32, sp.csr_array]), min_size=2, max_size=2),
)
def test_kernel_values_match_sklearn(kernel_name, shape, n_landmarks, layouts):
    n_features, density = shape
    n_samples = n_landmarks + 9
    rng = np.random.default_rng(0)
    min_value = 0 if kernel_name == "chi2" else -3
    X = rng.integers(min_value, 5, (n_samples, n_features)) * (rng.random((n_samples, n_features)) < density)
    X = X.astype(float)
    landmark_layout, query_layout = layouts
    landmark_rows = as_canonical_matrix(landmark_layout(X[9:]), SERIAL_EXECUTOR)
    query_rows = as_canonical_matrix(query_layout(X[:9]), SERIAL_EXECUTOR)
    landmarks = Landmarks.from_rows(Kernel(kernel_name, 0.02, 5, 0.7), landmark_rows, np.arange(n_landmarks))
    expected = pairwise_kernels(X[:20], X[9:], kernel_name, filter_params=True, gamma=0.02, degree=5, coef0=0.7)
    np.testing.assert_allclose(landmarks.compute_values(query_rows), expected[:9], atol=1e-12)
    gram = landmarks.compute_gram(landmark_rows)
    np.testing.assert_allclose(np.stack([gram[:11], gram.T[:11]]), [expected[9:]] * 2, atol=1e-12)


@pytest.mark.parametrize("n_samples", [150, 600], ids=["explicit_features", "dual_solver"])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "options",
    [{}, {"gamma": "auto"}, {"kernel": "poly", "coef0": 1, "gamma": 0.2}],
    ids=str,
)
def test_hinge_scores_match_libsvm(options, layout, n_samples):
    X, y, X_test = make_nonlinear_data(n_samples)
    model = KernelClassifier(LinearSVC(loss="hinge", C=2, tol=1e-10, class_weight={1: 2}), **options)
    baseline = SVC(C=2, tol=1e-5, class_weight={1: 2}, **options).fit(X, y)
    scores = model.fit(layout(X), y).decision_function(layout(X_test))
    np.testing.assert_allclose(scores, baseline.decision_function(X_test), atol=1e-3)
    assert model.exact_


@pytest.mark.parametrize("n_samples", [150, 600])
def test_callable_and_precomputed_kernels_match_named_kernel(n_samples):
    X, y, X_test = make_nonlinear_data(n_samples, n_classes=3)
    sample_weight = np.arange(n_samples) % 5
    svm = LinearSVC(tol=1e-11)
    expected = KernelClassifier(svm, gamma=0.2).fit(X, y, sample_weight).decision_function(X_test)
    callable_model = KernelClassifier(svm, rbf_kernel).fit(X, y, sample_weight)
    np.testing.assert_allclose(callable_model.decision_function(X_test), expected, atol=1e-4)
    for dtype in np.float64, np.float32:
        precomputed_model = KernelClassifier(svm, "precomputed").fit(rbf_kernel(X).astype(dtype), y, sample_weight)
        np.testing.assert_allclose(precomputed_model.decision_function(rbf_kernel(X_test, X)), expected, atol=5e-3)
    assert cross_val_score(KernelClassifier(kernel="precomputed"), rbf_kernel(X), y).mean() > 0.5


def test_logistic_regression_matches_reference_kernel_logistic_regression():
    X, y, X_test = make_nonlinear_data(120)
    kernel = rbf_kernel(X, gamma=0.5)
    dual_coef = np.zeros(120)
    intercept = 0.0
    for _ in range(20):  # Solve dual_coef = C (y - p) and sum(dual_coef) = 0 by Newton's method.
        p = expit(kernel @ dual_coef + intercept)
        hessian_weights = 3 * (p * (1 - p))[:, None]
        jacobian = np.block([[np.eye(120) + hessian_weights * kernel, hessian_weights], [np.ones(120), 0]])
        step = np.linalg.solve(jacobian, np.append(3 * (y - p) - dual_coef, -dual_coef.sum()))
        dual_coef += step[:-1]
        intercept += step[-1]
    model = KernelClassifier(LogisticRegression(C=3, tol=1e-12), gamma=0.5).fit(X, y)
    expected = expit(rbf_kernel(X_test, X, 0.5) @ dual_coef + intercept)
    np.testing.assert_allclose(model.predict_proba(X_test)[:, 1], expected, atol=1e-6)


def test_perceptron_matches_reference_kernel_perceptron():
    X, y, X_test = make_nonlinear_data(120)
    kernel = rbf_kernel(X, gamma=0.5)
    dual_coef = np.zeros(120)
    y_signed = 2 * y - 1
    for _ in range(3):
        for row in range(120):
            if y_signed[row] * (kernel[row] @ dual_coef) <= 0:
                dual_coef[row] += y_signed[row]
    perceptron = fastlin.Perceptron(average=False, shuffle=False, fit_intercept=False, max_iter=3, tol=None)
    scores = KernelClassifier(perceptron, gamma=0.5).fit(X, y).decision_function(X_test)
    np.testing.assert_allclose(scores, rbf_kernel(X_test, X, 0.5) @ dual_coef, atol=1e-7)


def test_fisher_projection_matches_reference_kernel_discriminant():
    X, y, X_test = make_nonlinear_data(100)
    kernel = rbf_kernel(X, gamma=1)
    centering = np.eye(100) - (y[:, None] == y) / np.bincount(y)[y]
    # Mika et al. (1999), with the norm in feature space as the regulariser.
    within = kernel @ centering @ kernel / 100
    l2_strength = 0.1 * np.trace(centering @ kernel) / 100 / 100
    mean_difference = kernel[y == 1].mean(0) - kernel[y == 0].mean(0)
    dual_coef = np.linalg.solve(0.9 * within + l2_strength * kernel, mean_difference)
    projected = KernelClassifier(fastlin.FisherDiscriminant(shrinkage=0.1), gamma=1).fit(X, y).transform(X_test)
    assert np.corrcoef(projected[:, 0], rbf_kernel(X_test, X, 1) @ dual_coef)[0, 1] > 1 - 1e-9


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "modified_huber"])
def test_working_set_solver_closes_duality_gap(loss, fit_intercept):
    X, y, _ = make_nonlinear_data(3200, n_features=4, n_classes=3)
    estimator = fastlin.LinearClassifier(loss, C=3, fit_intercept=fit_intercept)
    model = KernelClassifier(estimator, gamma=0.3).fit(X + 1e5, y)
    y_signed = 2 * np.eye(3)[y] - 1
    margins = model.decision_function(X + 1e5) * y_signed
    violations = np.maximum(1 - margins, 0)
    losses = {
        "hinge": violations,
        "squared_hinge": violations**2,
        "modified_huber": np.where(violations > 2, 4 * violations - 4, violations**2),
    }
    penalty = np.trace(model.coef_ @ rbf_kernel(X[model.support_], gamma=0.3) @ model.coef_.T) / 2
    primal_objective = 3 * losses[loss].sum() + penalty

    duals = model.coef_.T * y_signed[model.support_] / 3
    dual_terms = duals if loss == "hinge" else duals - duals**2 / 4
    dual_objective = 3 * dual_terms.sum() - penalty
    dual_upper_bound = {"hinge": 1, "squared_hinge": np.inf, "modified_huber": 4}[loss]

    assert 0 <= duals.min() <= duals.max() <= dual_upper_bound
    if fit_intercept:
        assert np.abs(model.coef_.sum(axis=1)).max() < 1e-4 * primal_objective
    assert primal_objective == pytest.approx(dual_objective, rel=1.2e-4)
    assert primal_objective == pytest.approx(model.estimator_.objective_, rel=2e-5)


@pytest.mark.parametrize("estimator", [LinearSVC(), LogisticRegression(), fastlin.MultinomialNB()], ids=repr)
def test_peak_memory_is_bounded_by_cache_size(estimator):
    X, y = make_circles(20_000, noise=0.25, factor=0.4, random_state=0)
    X = np.c_[X, 0.1 * np.random.default_rng(0).normal(size=(20_000, 8))]
    tracemalloc.start()
    model = KernelClassifier(estimator, cache_size=16).fit(X, y)
    accuracy = model.score(X, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not model.exact_
    assert accuracy > 0.8
    assert peak_bytes < 40e6


def test_sample_weight_equals_repeated_rows():
    X, y, X_test = make_nonlinear_data(100)
    sample_weight = np.arange(100) % 3
    model = KernelClassifier(LogisticRegression(tol=1e-12))
    repeated = model.fit(X.repeat(sample_weight, axis=0), y.repeat(sample_weight)).decision_function(X_test)
    np.testing.assert_allclose(model.fit(X, y, sample_weight).decision_function(X_test), repeated, atol=1e-5)


def test_supports_grid_search_pickle_threshold_and_multilabel():
    X, y = make_noisy_circles(200, 0)
    grid = {"estimator__C": [1e-6, 10], "gamma": [1e-6, 1]}
    model = GridSearchCV(KernelClassifier(LogisticRegression()), grid, scoring="neg_log_loss").fit(X, y)
    assert model.best_params_ == {"estimator__C": 10, "gamma": 1}
    restored = pickle.loads(pickle.dumps(model.best_estimator_))
    assert (restored.decision_function(X) == model.decision_function(X)).all()
    assert not restored.set_params(threshold=99).predict(X).any()
    y_multilabel = np.c_[y, X[:, 0] * X[:, 1] > 0]
    assert KernelClassifier(LinearSVC(C=100)).fit(X, y_multilabel).score(X, y_multilabel) > 0.95


X_SMALL, Y_SMALL, _ = make_nonlinear_data(60)


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"kernel": "precomputed"}, X_SMALL, "must be square, but X is 60 by 5"),
        ({"kernel": "precomputed"}, rbf_kernel(X_SMALL, X_SMALL + 1), "symmetric"),
        ({"kernel": "precomputed"}, 1.01 - rbf_kernel(X_SMALL), "not positive semi-definite"),
        ({"kernel": lambda a, b: a @ a.T[:, :7]}, X_SMALL, r"shape \(60, 60\), not \(60, 7\)"),
        ({"kernel": lambda a, b: np.nan * a @ b.T}, X_SMALL, "NaN"),
        ({"kernel": "chi2"}, X_SMALL - 1, "Negative values in data: X has .* at row 0"),
        ({"kernel": "poly", "gamma": 1e60}, X_SMALL, "overflows"),
        ({"kernel": "linear", "estimator": fastlin.MultinomialNB()}, X_SMALL - 1, "kernel values themselves"),
        ({"kernel": "gauss"}, X_SMALL, "kernel must be one of"),
        ({"gamma": -1}, X_SMALL, "gamma"),
        ({"n_components": 0}, X_SMALL, "n_components"),
        ({"estimator": SVC()}, X_SMALL, "one of fastlin's"),
        ({}, X_SMALL * np.nan, "NaN at row 0"),
    ],
)
def test_fit_rejects_invalid_input(options, X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KernelClassifier(**options).fit(X, Y_SMALL)


def test_predict_rejects_precomputed_kernel_with_wrong_column_count():
    with pytest.raises(ValueError, match="a column for each training row"):
        KernelClassifier(kernel="precomputed").fit(rbf_kernel(X_SMALL), Y_SMALL).predict(rbf_kernel(X_SMALL[:9]))


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_sparse_kernel_is_accurate_with_large_feature_offset(kernel):
    X, y = make_noisy_circles(500, 0)
    X_wide = sp.hstack([sp.csr_array(X + 1.7e9), sp.csr_array((500, 400))]).tocsr()
    model = KernelClassifier(LinearSVC(tol=1e-9), kernel, gamma=1)
    expected = model.fit(X, y).decision_function(X)
    for X_test in X_wide, X_wide.toarray():
        np.testing.assert_allclose(model.fit(X_wide, y).decision_function(X_test), expected, atol=1e-3)


@pytest.mark.parametrize(
    "estimator", [fastlin.LinearDiscriminantAnalysis(), fastlin.FisherDiscriminant(shrinkage="auto")]
)
def test_kernel_discriminants_are_regularized(estimator):
    X, y = make_moons(400, noise=0.3, random_state=0)
    assert KernelClassifier(estimator).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.85


def test_default_fit_is_exact_if_two_kernel_matrices_fit_in_cache_size(monkeypatch, tmp_path):
    monkeypatch.setattr("fastlin._estimators.kernel.fitting.MAX_DEFAULT_LANDMARKS", 100)
    X_train = np.random.default_rng(0).normal(size=(500, 8))
    y_train = X_train[:, 0] * X_train[:, 1] > 0
    estimator = LogisticRegression(C=10, tol=1e-12)
    model = KernelClassifier(estimator, gamma=0.3, cache_size=4).fit(X_train, y_train)  # two matrices take 3.8 MB
    assert model.exact_
    # By the representer theorem, the coefficient of each sample is C times its residual.
    residuals = y_train - model.predict_proba(X_train)[:, 1]
    np.testing.assert_allclose(model.coef_[0], 10 * residuals[model.support_], atol=1e-3)

    fastlin.save(model, tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 2**17
    np.testing.assert_array_equal(fastlin.load(tmp_path / "model").predict_proba(X_train), model.predict_proba(X_train))
    assert len(model.set_params(cache_size=3.7).fit(X_train, y_train).support_) == 100
