"""L1 and elastic net penalties, feature selection and regularisation paths."""

import functools
import pickle

import binary_reference
import multiclass_reference
import numpy as np
import pytest
import scipy.sparse as sp
import synthetic_data
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model
from sklearn.feature_selection import RFE, SelectFromModel
from solver_cases import SMALL_DATASETS, assert_converged_to_optimum, ill_conditioned_problems

import fastlin
from fastlin import LinearClassifier, LinearSVC, LogisticRegression, regularization_path
from fastlin._optimize.datafits.multiclass import MulticlassDatafit
from fastlin._optimize.primal import proximal_cd

SMOOTH_LOSSES = [*binary_reference.DERIVATIVES, "multinomial"]


def make_data(dataset, loss):
    X, y = SMALL_DATASETS[dataset]()
    if loss == "multinomial":
        y = synthetic_data.make_multiclass_labels(X, 3)
    return X, y


def make_model(loss, *args, **options):
    return LinearClassifier("log_loss" if loss == "multinomial" else loss, *args, **options)


@functools.cache
def compute_reference_optimum(dataset, loss, l1_ratio, fit_intercept):
    X, y = make_data(dataset, loss)
    return multiclass_reference.compute_optimum(X, y, loss, 0.7, l1_ratio, fit_intercept)


@pytest.mark.parametrize(("l1_ratio", "fit_intercept"), [(1, True), (1, False), (0.3, True)])
@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
@pytest.mark.parametrize("solver", ["auto", "newton", "cd"])
@pytest.mark.parametrize("dataset", SMALL_DATASETS)
def test_gap_bounds_suboptimality(dataset, solver, loss, l1_ratio, fit_intercept):
    X, y = make_data(dataset, loss)
    optimum = compute_reference_optimum(dataset, loss, l1_ratio, fit_intercept)
    tolerances = [1e-2, 1e-4]
    if (dataset, solver) != ("unscaled", "cd"):
        tolerances += [1e-6, 1e-8]
    for tol in tolerances:
        model = make_model(loss, 0.7, l1_ratio, solver, fit_intercept=fit_intercept, tol=tol).fit(X, y)
        assert_converged_to_optimum(model, X, y, optimum)
    assert model.objective_ > optimum * (1 - 1e-7), "the reference optimum is inaccurate"


@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
@pytest.mark.parametrize("dataset", SMALL_DATASETS)
def test_projected_dual_variables_bound_suboptimality(dataset, loss, monkeypatch):
    if dataset != "unscaled":  # there, the projection alone does not reach the smallest tol
        monkeypatch.setattr(proximal_cd.ProximalNewtonCD, "_is_explicit_proof_affordable", lambda _: False)
    X, y = make_data(dataset, loss)
    for tol in 1e-2, 1e-3, 1e-4, 1e-6:
        model = make_model(loss, C=0.7, l1_ratio=1, solver="cd", tol=tol).fit(X, y)
        assert_converged_to_optimum(model, X, y, compute_reference_optimum(dataset, loss, 1, True))


def test_multinomial_converges_when_hessian_exceeds_memory_budget(monkeypatch):
    monkeypatch.setattr(MulticlassDatafit, "fits_memory_budget", lambda *_: False)
    X, y = make_data("sparse", "multinomial")
    model = LinearClassifier(C=0.7, l1_ratio=1).fit(X, y)
    assert_converged_to_optimum(model, X, y, compute_reference_optimum("sparse", "multinomial", 1, True))


@given(
    ill_conditioned_problems(),
    st.sampled_from(SMOOTH_LOSSES),
    st.sampled_from([1e-2, 1, 100]),
    st.sampled_from([0.5, 1]),
)
def test_default_solver_converges_on_ill_conditioned_data(problem, loss, C, l1_ratio):
    X, y, sample_weight = problem
    if loss == "multinomial":
        y = synthetic_data.make_multiclass_labels(X, 3)
        X = X[:, :12]
    model = make_model(loss, C, l1_ratio).fit(X, y, sample_weight)
    optimum = multiclass_reference.compute_optimum(X, y, loss, C, l1_ratio, sample_weight=sample_weight)
    assert_converged_to_optimum(model, X, y, optimum, sample_weight)


@pytest.mark.parametrize("solver", ["newton", "cd"])
@pytest.mark.parametrize("loss", binary_reference.DERIVATIVES)
def test_outlier_does_not_cause_premature_convergence(loss, solver):
    X, y = synthetic_data.make_dense(200, 4)
    X[:, 0] += 2 * y
    X[7, 0] = 1e9 * (2 * y[7] - 1)
    optimum = multiclass_reference.compute_optimum(np.delete(X, 7, 0), np.delete(y, 7), loss, l1_ratio=1)
    model = LinearClassifier(loss, C=1, l1_ratio=1, solver=solver).fit(X, y)
    assert_converged_to_optimum(model, X, y, optimum)


@pytest.mark.parametrize("loss", ["multinomial", "modified_huber"])
@pytest.mark.parametrize("seed", range(12))
def test_gap_bounds_suboptimality_with_weak_l1_and_singular_hessian(seed, loss):
    """With few samples, duplicate columns and a timestamp, the Hessian is singular in many directions."""
    rng = np.random.default_rng(seed)
    y = np.arange(30) % 5
    X = rng.normal(size=(30, 5)) + rng.normal(size=(5, 5))[y]
    X = np.c_[X, X, 1.7e9 + 1e5 * rng.random(30)]
    model = make_model(loss, C=1e4, l1_ratio=1, tol=1e-4).fit(X, y)
    reference_model = make_model(loss, C=1e4, l1_ratio=1, tol=1e-7).fit(X, y)
    assert model.objective_ / reference_model.objective_ - 1 <= model.gap_ + 1e-9


@pytest.mark.parametrize("loss", ["log_loss", "squared_hinge"])
def test_converges_on_sparse_counts_with_unscaled_columns(loss):
    word_counts, y = synthetic_data.make_sparse(4000, 3000, 15, binary=True)
    rng = np.random.default_rng(0)
    word_counts.data *= rng.geometric(0.5, word_counts.nnz)
    amounts = rng.lognormal(8, 1, len(y)) * (1 + y)
    timestamps = 1.7e9 + 1e3 * np.arange(len(y))
    X = sp.hstack([word_counts, np.c_[amounts, timestamps]], format="csr")
    model = LinearClassifier(loss, C=0.2, l1_ratio=1, tol=1e-4).fit(X, y)
    reference_model = LinearClassifier(loss, C=0.2, l1_ratio=1, tol=1e-7).fit(X, y)
    assert model.solver_ == "cd"
    assert_converged_to_optimum(model, X, y, reference_model.objective_)


@pytest.mark.parametrize("solver", ["newton", "cd"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_sparsity_pattern_matches_sklearn(n_classes, solver):
    X, _ = synthetic_data.make_dense(200, 20)
    y = synthetic_data.make_multiclass_labels(X, n_classes)
    model = LogisticRegression(C=0.1, penalty="l1", solver=solver, tol=1e-10).fit(X, y)
    baseline = linear_model.LogisticRegression(
        C=0.1, l1_ratio=1, solver="saga", tol=1e-10, max_iter=10**5, random_state=0
    )
    np.testing.assert_allclose(model.coef_, baseline.fit(X, y).coef_, atol=1e-5)
    assert ((model.coef_ == 0) == (baseline.coef_ == 0)).all()
    assert (model.coef_ == 0).any()


@pytest.mark.parametrize("solver", ["newton", "cd"])
@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
def test_warm_start_at_optimum_takes_zero_iterations(loss, solver):
    X, y = make_data("sparse", loss)
    model = make_model(loss, 2, 1, solver, warm_start=True).fit(X, y)
    assert model.fit(X, y).n_iter_ == 0


@pytest.mark.parametrize(
    "model",
    [LinearSVC("l1", "hinge"), LinearSVC("l1", multi_class="crammer_singer"), LinearSVC(loss="hinge", max_features=2)],
)
def test_hinge_loss_with_l1_penalty_raises(model):
    with pytest.raises(ValueError, match="Use loss='squared_hinge'"):
        model.fit(*synthetic_data.make_dense())


def count_selected_features(model):
    return np.count_nonzero(model.coef_.any(axis=0))


@pytest.mark.parametrize("estimator_class", [LogisticRegression, LinearSVC])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("dataset", "max_features"), [("dense", 0), ("dense", 3), ("unscaled", 4), ("sparse", 12)])
def test_max_features_selects_largest_c_within_limit(dataset, max_features, n_classes, estimator_class):
    X, _ = SMALL_DATASETS[dataset]()
    y = synthetic_data.make_multiclass_labels(X, n_classes)
    model = estimator_class(max_features=max_features).fit(X, y)
    X_standardized = X @ sp.diags_array(1 / model.penalty_scales_)
    model_at_c = estimator_class(penalty="l1", C=model.C_, tol=1e-12).fit(X_standardized, y)
    model_above_c = estimator_class(penalty="l1", C=model.C_ * 1.01, tol=1e-12).fit(X_standardized, y)
    assert count_selected_features(model) == max_features < count_selected_features(model_above_c)
    assert model.objective_ == pytest.approx(model_at_c.objective_, rel=1e-6)


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_max_features_and_summary_are_invariant_to_feature_units(n_classes, l1_ratio, tmp_path):
    X, _ = synthetic_data.make_dense(300, 8)
    y = synthetic_data.make_multiclass_labels(X, n_classes)
    sample_weight = np.random.default_rng(0).integers(3, size=300)
    X /= np.sqrt(np.diag(np.cov(X.T, fweights=sample_weight, bias=True)))
    units = 10.0 ** np.arange(-3, 5)
    model = LogisticRegression(max_features=3, l1_ratio=l1_ratio).fit(X * units, y, sample_weight)
    np.testing.assert_allclose(model.penalty_scales_, units)
    reference = LogisticRegression(C=model.C_, l1_ratio=l1_ratio, tol=1e-12).fit(X, y, sample_weight)
    np.testing.assert_allclose(model.coef_ * units, reference.coef_, atol=2e-3)

    fastlin.save(model, tmp_path / "model")
    summary = fastlin.load(tmp_path / "model").summary(X * units, y, sample_weight)
    std_errors = summary.std_error.reshape(-1, 9) * np.append(1, units)
    np.testing.assert_allclose(std_errors.ravel(), reference.summary(X, y, sample_weight).std_error, rtol=1e-4)
    assert not hasattr(model.set_params(max_features=None).fit(X, y), "penalty_scales_")


def test_max_features_support_vectors_and_calibration_use_standardized_penalty():
    X, y = synthetic_data.make_dense(300, 8)
    X /= X.std(axis=0)
    X_unscaled = X * 10.0 ** np.arange(-3, 5)
    model = LinearSVC(max_features=3, probability=True).fit(X_unscaled, y)
    reference = LinearSVC(penalty="l1", C=model.C_, tol=1e-10, probability=True).fit(X, y)
    np.testing.assert_array_equal(model.support_vectors(X_unscaled, y), reference.support_vectors(X, y))
    np.testing.assert_allclose(model.predict_proba(X_unscaled), reference.predict_proba(X), atol=0.01)


@pytest.mark.parametrize("max_features", [1, 2])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (-2.54, 1)])
def test_max_features_selects_first_of_duplicated_columns(scale, offset, l1_ratio, max_features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    y = 3 * X[:, 0] + X[:, 1] + rng.logistic(size=300) > 0
    model = LogisticRegression(max_features=max_features, l1_ratio=l1_ratio).fit(np.c_[X, scale * X[:, 0] + offset], y)
    assert np.flatnonzero(model.coef_).tolist() == [0, 1][:max_features]


def test_max_features_breaks_tie_between_equally_informative_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = X.sum(axis=1) + rng.logistic(size=200) > 0
    model = LogisticRegression(max_features=1).fit(np.r_[X, X[:, ::-1]], np.r_[y, y])
    assert count_selected_features(model) == 1


def test_max_features_above_n_features_matches_unpenalized_fit():
    X, y = synthetic_data.make_dense()
    expected = LogisticRegression(C=np.inf).fit(X, y).coef_
    np.testing.assert_allclose(LogisticRegression(max_features=50).fit(X, y).coef_, expected, atol=0.01)


def test_sklearn_selectors_select_informative_features():
    X, _ = synthetic_data.make_dense(600, 12)
    y = (X[:, 3] - X[:, 8] > 0).astype(int)
    for selector in SelectFromModel(LogisticRegression(l1_ratio=1, C=0.03)), RFE(LinearSVC(), n_features_to_select=2):
        assert selector.fit(X, y).get_support(indices=True).tolist() == [3, 8]


@pytest.mark.parametrize("n_classes", [2, 5])
def test_sparsify_preserves_predictions_and_reduces_pickle_size(n_classes):
    X, _ = synthetic_data.make_sparse(500, 50_000)
    y = synthetic_data.make_multiclass_labels(X, n_classes)
    model = LogisticRegression(l1_ratio=1, C=3).fit(X, y)
    coef = model.coef_.copy()
    expected = model.predict_proba(X)
    assert sp.issparse(model.sparsify().coef_)
    assert model.intercept_.base is None
    assert len(pickle.dumps(model)) < 20 * np.count_nonzero(coef) + 4000
    for X_test in X[:40], X[:40].toarray(), X[:40].tocsc():
        np.testing.assert_allclose(model.predict_proba(X_test), expected[:40])
    X_test = X[:3].toarray()
    X_test[1, -1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 1"):
        model.predict(X_test)
    assert (model.densify().coef_ == coef).all()


@pytest.mark.parametrize(
    "model", [LogisticRegression(l1_ratio=0.7), LinearSVC("l1"), LinearSVC(loss="hinge")], ids=repr
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_regularization_path_matches_independent_fits_in_input_order(model, n_classes):
    X, _ = SMALL_DATASETS["sparse"]()
    y = synthetic_data.make_multiclass_labels(X, n_classes)
    Cs = [1, 0.1, 10, 3]
    path = regularization_path(model.set_params(tol=1e-9), X, y, Cs=Cs)
    assert path.Cs.tolist() == Cs
    assert not hasattr(model, "coef_")
    for index, C in enumerate(Cs):
        independent_fit = type(model)(**model.get_params() | {"C": C}).fit(X, y)
        assert path.objectives[index] == pytest.approx(independent_fit.objective_, rel=1e-8)
        assert path.support_sizes[index] == count_selected_features(independent_fit) or model.loss == "hinge"
        np.testing.assert_allclose(path.coefs[index], independent_fit.coef_, atol=5e-3)


@pytest.mark.parametrize(
    "model", [LogisticRegression(l1_ratio=0.5), LinearSVC("l1", class_weight="balanced")], ids=repr
)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("dataset", ["dense", "unscaled"])
def test_regularization_path_starts_at_largest_c_with_empty_support(dataset, n_classes, model):
    X, _ = SMALL_DATASETS[dataset]()
    y = synthetic_data.make_multiclass_labels(X, n_classes)
    path = regularization_path(model, X, y)
    assert path.support_sizes[0] == 0 < path.support_sizes[-1]
    params = model.get_params() | {"C": 1.02 * path.Cs[0], "tol": 1e-12}
    assert count_selected_features(type(model)(**params).fit(X, y)) > 0
