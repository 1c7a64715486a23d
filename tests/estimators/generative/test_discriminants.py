"""Compare LDA and Fisher's discriminant with scikit-learn, closed-form solutions and a reference EM."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import synthetic_data
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats
from scipy.special import log_softmax
from sklearn import datasets, discriminant_analysis
from sklearn.base import clone
from sklearn.covariance import OAS
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

from fastlin import FisherDiscriminant
from fastlin import LinearDiscriminantAnalysis as LDA

RNG = np.random.default_rng(0)
Y_MULTICLASS = RNG.choice(4, 300, p=[0.4, 0.3, 0.2, 0.1])
X = (RNG.normal(size=(300, 6)) + RNG.normal(size=(4, 6))[Y_MULTICLASS]) @ RNG.normal(size=(6, 6)) + 2
SAMPLE_WEIGHT = RNG.integers(0, 4, 300)
X_MISSING = np.where(RNG.random(X.shape) < 0.3, np.nan, X)
MODELS = [LDA(), LDA(shrinkage=0.3), LDA(shrinkage="auto"), FisherDiscriminant()]
parametrize_layout = pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])


@pytest.fixture(params=MODELS, ids=repr)
def model(request):
    return clone(request.param)


@pytest.fixture(params=[Y_MULTICLASS % 2, Y_MULTICLASS], ids=["binary", "multiclass"])
def y(request):
    return request.param


def assert_same_scores(model, X_model, reference, X_reference, tolerance=1e-9):
    expected = reference.decision_function(X_reference)
    np.testing.assert_allclose(model.decision_function(X_model), expected, atol=tolerance * np.abs(expected).max())


def compute_pooled_covariance(X, y):
    means = np.array([X[y == k].mean(axis=0) for k in range(y.max() + 1)])
    residuals = X - means[y]
    return residuals.T @ residuals / len(X)


@parametrize_layout
@pytest.mark.parametrize("custom_priors", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"store_covariance": True},
        {"solver": "eigen"},
        {"solver": "lsqr", "shrinkage": 0.2},
        {"solver": "lsqr", "shrinkage": "auto"},
        {"solver": "lsqr", "covariance_estimator": OAS()},
    ],
    ids=str,
)
def test_lda_matches_sklearn(options, y, layout, custom_priors):
    class_ranks = np.arange(1, y.max() + 2)
    priors = class_ranks / class_ranks.sum() if custom_priors else None
    model = LDA(priors=priors, **options).fit(layout(X), y)
    baseline = discriminant_analysis.LinearDiscriminantAnalysis(priors=priors, **options).fit(X, y)
    for name in "coef_", "intercept_", "means_", "priors_":
        np.testing.assert_allclose(getattr(model, name), getattr(baseline, name), rtol=1e-8, atol=1e-9)
    np.testing.assert_allclose(model.predict_proba(layout(X)), baseline.predict_proba(X), atol=1e-9)
    if not custom_priors:
        np.testing.assert_allclose(model.covariance_, baseline.covariance_)
    if model.solver == "svd" or (model.solver == "eigen" and not custom_priors):
        np.testing.assert_allclose(np.abs(model.transform(layout(X))), np.abs(baseline.transform(X)), atol=1e-8)
        np.testing.assert_allclose(model.explained_variance_ratio_, baseline.explained_variance_ratio_)


def test_sample_weight_equals_repeated_rows(model, y):
    repeated = clone(model).fit(X.repeat(SAMPLE_WEIGHT, axis=0), y.repeat(SAMPLE_WEIGHT))
    assert_same_scores(model.fit(X, y, SAMPLE_WEIGHT), X, repeated, X)


@given(st.lists(st.integers(1, 299), max_size=6, unique=True), st.booleans(), st.sampled_from([None, 0.4]))
def test_partial_fit_on_batches_equals_fit(split_indices, sort_by_label, shrinkage):
    order = np.argsort(-Y_MULTICLASS) if sort_by_label else np.arange(300)
    model = LDA(shrinkage=shrinkage)
    for indices in np.split(order, sorted(split_indices)):
        model.partial_fit(X[indices] + 1e6, Y_MULTICLASS[indices], sample_weight=1 + SAMPLE_WEIGHT[indices])
    assert_same_scores(model, X + 1e6, clone(model).fit(X, Y_MULTICLASS, 1 + SAMPLE_WEIGHT), X, 1e-7)


def test_partial_fit_approximates_ledoit_wolf_shrinkage():
    model = LDA(shrinkage="auto")
    for indices in np.array_split(np.arange(300), 5):
        model.partial_fit(X[indices], Y_MULTICLASS[indices], classes=range(4))
    np.testing.assert_allclose(model.shrinkage_, clone(model).fit(X, Y_MULTICLASS).shrinkage_, rtol=0.3)


@parametrize_layout
@pytest.mark.parametrize("solver", ["svd", "lsqr"])
def test_lda_is_invariant_to_feature_offset_and_scale(solver, y, layout):
    X_unscaled = X * 10.0 ** np.array([-8, -3, 0, 0, 4, 9]) + [0, 0, 1.7e9, 0, 1e12, 0]
    probabilities = LDA(solver).fit(layout(X_unscaled), y).predict_proba(layout(X_unscaled))
    np.testing.assert_allclose(probabilities, LDA().fit(X, y).predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("priors", [None, [0.5, 0.3, 0.2]])
@pytest.mark.parametrize("duplicate_distance", [1, 1e-3, 0])
def test_rank_deficient_fit_inverts_covariance_with_floored_eigenvalues(priors, duplicate_distance):
    rng = np.random.default_rng(0)
    X_train = rng.normal(size=(20, 60))
    y_train = np.arange(20) % 3
    sample_weight = rng.random(20) + 0.5
    X_train[3] = X_train[0] + duplicate_distance * X_train[3]
    model = LDA("lsqr", shrinkage=0, priors=priors, store_covariance=True, tol=1e-3)
    model.fit(X_train, y_train, sample_weight=sample_weight)
    class_fractions = np.bincount(y_train, sample_weight) / sample_weight.sum()
    between_variance = class_fractions @ (model.means_ - class_fractions @ model.means_) ** 2
    scale = (np.diag(model.covariance_) + between_variance) ** -0.5
    eigenvalues, eigenvectors = np.linalg.eigh(model.covariance_ * scale * scale[:, None])
    inverse = (scale[:, None] * eigenvectors / np.maximum(eigenvalues, 1e-8)) @ (eigenvectors.T * scale)
    expected = (model.means_[1:] - model.means_[0]) @ inverse
    assert np.abs(model.coef_[1:] - model.coef_[0] - expected).max() < 1e-7 * np.abs(expected).max()


def test_sparse_covariance_is_accurate_with_large_offset_column():
    X_train, y_train = synthetic_data.make_sparse(3000, 600, 5)
    timestamps = 1.7e9 + y_train[:, None] + np.random.default_rng(0).normal(size=(3000, 1))
    X_train = sp.hstack([X_train, timestamps]).tocsr()
    sparse_model = LDA(shrinkage=0.01).fit(X_train, y_train)
    dense_model = LDA(shrinkage=0.01).fit(X_train.toarray(), y_train)
    np.testing.assert_allclose(sparse_model.covariance_, dense_model.covariance_, atol=1e-7)


@parametrize_layout
@pytest.mark.parametrize("model", [LDA(), LDA("lsqr"), LDA(shrinkage="auto"), FisherDiscriminant()], ids=repr)
def test_feature_with_zero_within_class_variance_separates_classes(model, y, layout):
    X_train = layout(np.c_[np.random.default_rng(0).normal(size=(300, 3)), 7 + 1e-3 * y])
    assert clone(model).fit(X_train, y).score(X_train, y) == 1


def test_indicator_feature_of_one_class_does_not_affect_other_classes():
    X_train = np.c_[X, Y_MULTICLASS == 3]
    y_pred = LDA().fit(X_train, Y_MULTICLASS).predict(X_train)
    is_other_class = Y_MULTICLASS < 3
    assert (y_pred[~is_other_class] == 3).all()
    expected = LDA().fit(X[is_other_class], Y_MULTICLASS[is_other_class]).predict(X[is_other_class])
    assert (y_pred[is_other_class] == expected).mean() > 0.97


def test_duplicate_and_constant_columns_do_not_change_scores(y):
    X_train = np.c_[X, X[:, 0], X[:, 1] - 3 * X[:, 2], np.full(300, 0.1), np.zeros(300)]
    for estimator_class in LDA, FisherDiscriminant:
        assert_same_scores(estimator_class().fit(X_train, y), X_train, estimator_class().fit(X, y), X, 1e-5)
    X_constant = X_train[:, -2:]
    np.testing.assert_allclose(LDA().fit(X_constant, y).predict_proba(X_constant[:1])[0], np.bincount(y) / 300)


def test_fit_supports_single_sample_classes(model):
    y_train = np.r_[4, Y_MULTICLASS[1:]]
    np.testing.assert_allclose(model.fit(X, y_train).means_[4], X[0])
    assert model.fit(X[:3], [0, 1, 2]).predict(X[:3]).tolist() == [0, 1, 2]


@parametrize_layout
@pytest.mark.parametrize("shrinkage", [None, 0, 0.2, "auto"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_wide_fit_does_not_form_covariance_matrix(layout, shrinkage, n_classes):
    X_train = layout(synthetic_data.make_sparse(150, 1200, 60)[0].toarray())
    y_train = np.arange(150) % n_classes
    sample_weight = 1 + SAMPLE_WEIGHT[:150]
    matrix_free = LDA(shrinkage=shrinkage, store_covariance=False).fit(X_train, y_train, sample_weight)
    full = LDA(shrinkage=shrinkage, store_covariance=True).fit(X_train, y_train, sample_weight)
    assert not hasattr(matrix_free, "covariance_")
    assert matrix_free.score(X_train, y_train) == 1
    if shrinkage:
        np.testing.assert_allclose(matrix_free.shrinkage_, full.shrinkage_)
        np.testing.assert_allclose(matrix_free.coef_, full.coef_, atol=1e-5 * np.abs(full.coef_).max())
        np.testing.assert_allclose(matrix_free.transform(X_train), full.transform(X_train), atol=1e-4)
    with pytest.raises(ValueError, match="give every batch to partial_fit"):
        matrix_free.partial_fit(X_train, y_train)


@pytest.mark.parametrize("shape", ["tall", "text"])
def test_fit_does_not_copy_or_densify_x(shape):
    if shape == "tall":
        X_train, y_train = synthetic_data.make_dense(100_000, 40)
    else:
        X_train, y_train = synthetic_data.make_sparse(4000, 50_000, 50)
    tracemalloc.start()
    model = LDA(shrinkage=0.5).fit(X_train, y_train)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 12e6
    assert model.score(X_train, y_train) > 0.75


@parametrize_layout
@pytest.mark.parametrize("n_features", [6, 90])
def test_prediction_marginalizes_missing_features(y, layout, n_features):
    rng = np.random.default_rng(0)
    X_train = np.c_[X, X @ rng.normal(size=(6, n_features - 6)) + rng.normal(size=(300, n_features - 6))]
    X_missing = np.where(rng.random(X_train.shape) < 0.3, np.nan, X_train)[:40]
    X_missing[0] = np.nan
    X_missing[1] = X_train[1]
    # Rows 2 to 9 share one pattern of missing values.
    X_missing[2:9] = np.where(np.isnan(X_missing[9]), np.nan, X_train[2:9])
    model = LDA().fit(X_train, y)
    log_proba = model.predict_log_proba(layout(X_missing))
    projected = model.transform(layout(X_missing))
    np.testing.assert_allclose(np.exp(log_proba[0]), model.priors_)
    for row in range(1, 40):
        observed = ~np.isnan(X_missing[row])
        covariance = model.covariance_[np.ix_(observed, observed)]
        offsets = X_missing[row, observed] - model.means_[:, observed]
        expected = log_softmax(stats.multivariate_normal(cov=covariance).logpdf(offsets) + np.log(model.priors_))
        np.testing.assert_allclose(log_proba[row], expected, atol=1e-7)
        conditional_means = model.means_ + offsets @ linalg.solve(covariance, model.covariance_[observed])
        imputed = np.exp(expected) @ conditional_means
        np.testing.assert_allclose(projected[row], model.transform(imputed[None])[0], atol=1e-7)


def fit_reference_em(X, y, sample_weight, n_iter):
    """Return the class means and the pooled covariance after `n_iter` EM iterations on `X` with missing values."""
    n_classes = y.max() + 1
    means = np.zeros((n_classes, X.shape[1]))
    covariance = np.eye(X.shape[1])
    for _ in range(n_iter):
        # E-step: impute the conditional means and accumulate the conditional covariances.
        X_imputed = X.copy()
        conditional_scatter = np.zeros_like(covariance)
        for row, mean, weight in zip(X_imputed, means[y], sample_weight, strict=True):
            missing = np.isnan(row)
            observed = ~missing
            coef = np.linalg.solve(covariance[observed][:, observed], covariance[observed][:, missing])
            row[missing] = mean[missing] + (row[observed] - mean[observed]) @ coef
            conditional_covariance = covariance[missing][:, missing] - covariance[missing][:, observed] @ coef
            conditional_scatter[np.ix_(missing, missing)] += weight * conditional_covariance

        # M-step.
        means = np.array([np.average(X_imputed[y == k], 0, sample_weight[y == k]) for k in range(n_classes)])
        residuals = X_imputed - means[y]
        covariance = (residuals.T * sample_weight @ residuals + conditional_scatter) / sample_weight.sum()
    return means, covariance


@pytest.mark.parametrize(("n_features", "missing_fraction", "n_iter"), [(4, 0.3, 80), (32, 0.02, 40)])
def test_em_reaches_maximum_likelihood_estimate(n_features, missing_fraction, n_iter):
    rng = np.random.default_rng(0)
    X_train = rng.normal(size=(300, n_features)) + rng.normal(size=(300, 1)) + Y_MULTICLASS[:, None]
    X_train[rng.random(X_train.shape) < missing_fraction] = np.nan
    X_train[:6, 2:] = np.nan
    means, covariance = fit_reference_em(X_train, Y_MULTICLASS, SAMPLE_WEIGHT, n_iter)
    for layout in np.asarray, sp.csr_array:
        model = LDA().fit(layout(X_train + 1e6), Y_MULTICLASS, SAMPLE_WEIGHT)
        np.testing.assert_allclose(model.means_ - 1e6, means, atol=1e-5)
        np.testing.assert_allclose(model.covariance_, covariance, atol=1e-5)


def test_native_missing_value_handling_beats_mean_imputation(model):
    X_complete, y_train = datasets.load_breast_cancer(return_X_y=True)
    X_complete = X_complete / X_complete.std(axis=0)
    X_missing = np.where(np.random.default_rng(0).random(X_complete.shape) < 0.3, np.nan, X_complete)
    X_imputed = np.where(np.isnan(X_missing), np.nanmean(X_missing, axis=0), X_missing)
    complete_scores = clone(model).fit(X_complete, y_train).decision_function(X_complete)

    def compute_score_error(X_train):
        scores = clone(model).fit(X_train, y_train).decision_function(X_train)
        return np.abs(scores - complete_scores).mean()

    assert compute_score_error(X_missing) < 0.9 * compute_score_error(X_imputed)


def test_partial_fit_with_missing_values_approximates_fit():
    model = LDA().partial_fit(X_MISSING[:150], Y_MULTICLASS[:150]).partial_fit(X_MISSING[150:], Y_MULTICLASS[150:])
    assert (model.predict(X_MISSING) == LDA().fit(X_MISSING, Y_MULTICLASS).predict(X_MISSING)).mean() > 0.95


def test_missing_separating_feature_falls_back_to_observed_features(y):
    X_train = np.c_[X, y, np.ones(300)]
    probabilities = LDA().fit(X_train, y).predict_proba(np.c_[X, np.full((300, 2), np.nan)])
    np.testing.assert_allclose(probabilities, LDA().fit(X, y).predict_proba(X), atol=1e-4)


def test_fisher_directions_solve_generalized_eigenproblem(y):
    model = FisherDiscriminant().fit(X, y)
    within = compute_pooled_covariance(X, y)
    between = np.cov(X.T, bias=True) - within
    np.testing.assert_allclose(model.ratio_, linalg.eigvalsh(between, within)[::-1][: y.max()])
    np.testing.assert_allclose(compute_pooled_covariance(model.transform(X), y), np.eye(y.max()), atol=1e-10)
    np.testing.assert_allclose(model.transform(X).var(axis=0) - 1, model.ratio_)
    assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize("n_components", [1, 3])
def test_fisher_predicts_nearest_projected_mean(n_components):
    model = FisherDiscriminant(n_components).fit(X, Y_MULTICLASS)
    distances = ((model.transform(X)[:, None] - model.transform(model.means_)) ** 2).sum(axis=2)
    assert (model.predict(X) == distances.argmin(axis=1)).all()


@given(st.integers(0, 10**6))
def test_fisher_threshold_maximizes_weighted_accuracy(seed):
    rng = np.random.default_rng(seed)
    y_train = np.arange(60) % 3 == 0
    X_train = np.round(rng.lognormal(y_train[:, None], 1, (60, 2)))
    sample_weight = rng.integers(1, 4, 60)
    model = FisherDiscriminant().fit(X_train, y_train, sample_weight)
    projected = model.transform(X_train)[:, 0].round(9)
    thresholds = [-np.inf, *projected]
    best_accuracy = max(
        np.average((projected > threshold) == y_train, weights=sample_weight) for threshold in thresholds
    )
    assert model.score(X_train, y_train, sample_weight) == pytest.approx(best_accuracy)


def test_set_output_returns_data_frames():
    frame = pd.DataFrame(X, index=np.arange(300) + 7).rename(columns=str)
    transformed = make_pipeline(LDA(n_components=2)).set_output(transform="pandas").fit_transform(frame, Y_MULTICLASS)
    assert transformed.columns.tolist() == ["lineardiscriminantanalysis0", "lineardiscriminantanalysis1"]
    assert transformed.index[0] == 7
    assert FisherDiscriminant().set_output(transform="polars").fit_transform(X, Y_MULTICLASS).shape == (300, 3)


@pytest.mark.parametrize(
    ("options", "X_train", "message"),
    [
        ({}, np.c_[X, np.full(300, np.nan)], "Column 6 of X is always missing"),
        ({}, np.c_[X_MISSING, np.full(300, np.inf)], "infinity at row 0, column 6"),
        ({}, np.c_[X, np.r_[1e100, X[1:, 0]]], "column 6, beyond the limit"),
        ({"priors": [0.3] * 4}, X, "priors must sum to 1, not 1.2"),
        ({"priors": [-0.5, 0.5, 0.5, 0.5]}, X, "priors"),
        ({"n_components": 4}, X, "n_components cannot be larger"),
        ({"shrinkage": 2}, X, "shrinkage"),
        ({"shrinkage": "best"}, X, "shrinkage"),
        ({"shrinkage": 0.1, "covariance_estimator": OAS()}, X, "cannot be combined with shrinkage"),
        ({}, sp.csr_array(([np.nan], ([0], [0])), shape=(300, 20_000)), "at most 10,000 columns"),
    ],
)
def test_invalid_input_raises_without_modifying_model(options, X_train, message):
    model = LDA().fit(X, Y_MULTICLASS).set_params(**options)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit(X_train, Y_MULTICLASS)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("value", [0, 0.1, 1.7e9 + 0.1])
def test_missing_values_in_constant_column_do_not_change_predictions(model, value):
    X_train = np.c_[X_MISSING, np.where(np.isnan(X_MISSING[:, 0]), np.nan, value)]
    y_pred = model.fit(X_train, Y_MULTICLASS).predict(X_train)
    expected = clone(model).fit(X_MISSING, Y_MULTICLASS).predict(X_MISSING)
    assert (y_pred == expected).mean() > 0.98
    assert not model.coef_[:, -1].any() or model.shrinkage


@pytest.mark.parametrize("batch_size", [50, 200])
def test_covariance_stays_nonsingular_with_few_rows_and_missing_values(batch_size):
    X_complete, y_train = datasets.load_breast_cancer(return_X_y=True)
    X_missing = np.where(np.random.default_rng(0).random(X_complete.shape) < 0.3, np.nan, X_complete)
    model = LDA()
    assert LDA().fit(X_missing[:200], y_train[:200]).score(X_complete, y_train) > 0.94
    for start in range(0, len(X_complete), batch_size):
        model.partial_fit(X_missing[start : start + batch_size], y_train[start : start + batch_size], [0, 1])
    assert model.score(X_complete, y_train) > 0.92


def make_few_samples(name):
    """Return `X` and `y` for training and for testing, with fewer training samples than features."""
    rng = np.random.default_rng(0)
    if name == "digits":
        X_all, y_all = datasets.load_digits(return_X_y=True)
        train = np.concatenate([rng.permutation(np.flatnonzero(y_all == digit))[:6] for digit in range(10)])
        return X_all[train], y_all[train], np.delete(X_all, train, axis=0), np.delete(y_all, train)
    n_features = 1200 if name == "matrix-free" else 200
    y_all = np.arange(1060) % (4 if name == "imbalanced" else 2) == 0
    X_all = rng.normal(size=(1060, n_features)) + rng.normal(size=(1060, 3)) @ rng.normal(0, 0.5, (3, n_features))
    X_all[y_all, : n_features // 20] += 0.7
    return X_all[:60], y_all[:60], X_all[60:], y_all[60:]


@pytest.mark.parametrize("name", ["digits", "balanced", "imbalanced", "matrix-free"])
def test_default_lda_with_few_samples_is_calibrated_and_beats_sklearn(name):
    X_train, y_train, X_test, y_test = make_few_samples(name)
    model = LDA().fit(X_train, y_train)
    baseline = discriminant_analysis.LinearDiscriminantAnalysis().fit(X_train, y_train)
    probabilities = model.predict_proba(X_test)
    assert log_loss(y_test, probabilities) < log_loss(y_test, baseline.predict_proba(X_test))
    assert model.score(X_test, y_test) > baseline.score(X_test, y_test)
    assert probabilities.max(axis=1).mean() == pytest.approx(model.score(X_test, y_test), abs=0.15)
    assert FisherDiscriminant().fit(X_train, y_train).shrinkage_.tolist() == model.shrinkage_.tolist()


def test_default_shrinkage_is_independent_of_units_batches_and_solver():
    X_train, y_train, X_test, _ = make_few_samples("matrix-free")
    X_train = X_train[:, :1001]
    X_test = X_test[:, :1001]
    model = LDA(store_covariance=True).fit(X_train, y_train)
    units = np.geomspace(1e-3, 1e3, 1001)
    incremental = LDA().partial_fit(X_train[:25] * units, y_train[:25]).partial_fit(X_train[25:] * units, y_train[25:])
    assert_same_scores(incremental, X_test * units, model, X_test, 1e-7)
    assert_same_scores(LDA().fit(X_train, y_train), X_test, model, X_test, 0.1)
    np.testing.assert_allclose(model.covariance_ @ model.coef_[0], model.means_[1] - model.means_[0], atol=1e-9)


def test_normalized_sample_weights_do_not_trigger_default_shrinkage():
    model = LDA().fit(X, Y_MULTICLASS, np.full(300, 1 / 300))
    assert_same_scores(model, X, LDA().fit(X, Y_MULTICLASS), X)
