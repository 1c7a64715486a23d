"""Multinomial, one-vs-rest, Crammer-Singer and multilabel classification."""

import functools
import tracemalloc

import binary_reference
import multiclass_reference
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import synthetic_data
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import linear_model, svm
from solver_cases import (
    DATASET_SOLVER_PAIRS,
    PRIMAL_SOLVERS,
    SMALL_DATASETS,
    SOLVERS,
    assert_converged_to_optimum,
    ill_conditioned_problems,
)

from fastlin import ConvergenceWarning, LinearClassifier, LinearSVC, LogisticRegression
from fastlin._optimize.datafits.multiclass import MulticlassDatafit

JOINT_STRATEGY_LOSSES = {"multinomial": "log_loss", "crammer_singer": "hinge"}
STRATEGIES = [*JOINT_STRATEGY_LOSSES, "ovr"]


def make_model(strategy, *args, **options):
    return LinearClassifier(
        JOINT_STRATEGY_LOSSES.get(strategy, "squared_hinge"), *args, multi_class=strategy, **options
    )


def make_multiclass_data(dataset="dense", n_classes=4):
    X, _ = SMALL_DATASETS[dataset]()
    return X, synthetic_data.make_multiclass_labels(X, n_classes)


@functools.cache
def compute_reference_optimum(dataset, strategy, C, fit_intercept):
    loss = strategy if strategy in JOINT_STRATEGY_LOSSES else "squared_hinge"
    return multiclass_reference.compute_optimum(*make_multiclass_data(dataset), loss, C, fit_intercept=fit_intercept)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(("dataset", "solver"), DATASET_SOLVER_PAIRS)
def test_gap_bounds_suboptimality(dataset, solver, strategy, fit_intercept):
    X, y = make_multiclass_data(dataset)
    optimum = compute_reference_optimum(dataset, strategy, 0.5, fit_intercept)
    for tol in 1e-2, 1e-4, 1e-6, 1e-8:
        model = make_model(strategy, 0.5, solver=solver, fit_intercept=fit_intercept, tol=tol).fit(X, y)
        assert_converged_to_optimum(model, X, y, optimum)
    assert model.objective_ > optimum * (1 - 1e-7), "the reference optimum is inaccurate"


@pytest.mark.filterwarnings("ignore:Column 7 perfectly separates")  # a dummy of the unscaled data lacks a class
@pytest.mark.parametrize("C", [1e-6, 1e4, np.inf])
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("dataset", ["dense", "unscaled"])
def test_converges_for_extreme_c(dataset, strategy, C):
    X, y = make_multiclass_data(dataset)
    model = make_model(strategy, C).fit(X, y)
    assert_converged_to_optimum(model, X, y, compute_reference_optimum(dataset, strategy, C, True))


@given(
    ill_conditioned_problems(),
    st.sampled_from(list(JOINT_STRATEGY_LOSSES)),
    st.sampled_from([1e-3, 1, 100]),
    st.booleans(),
)
def test_default_solver_converges_on_ill_conditioned_data(problem, strategy, C, fit_intercept):
    X, _, sample_weight = problem
    X = X[:, :12]
    y = synthetic_data.make_multiclass_labels(X, 3)
    model = make_model(strategy, C, fit_intercept=fit_intercept).fit(X, y, sample_weight)
    optimum = multiclass_reference.compute_optimum(X, y, strategy, C, 0, fit_intercept, sample_weight)
    assert_converged_to_optimum(model, X, y, optimum, sample_weight)


@pytest.mark.parametrize("magnitude", [1e4, 1e9])
@pytest.mark.parametrize("solver", PRIMAL_SOLVERS)
@pytest.mark.parametrize("strategy", JOINT_STRATEGY_LOSSES)
def test_outlier_does_not_cause_premature_convergence(strategy, solver, magnitude):
    X, y = make_multiclass_data(n_classes=3)
    X[y == 2, 0] += 4
    X[2, 0] = magnitude
    optimum = multiclass_reference.compute_optimum(np.delete(X, 2, 0), np.delete(y, 2), strategy)
    assert_converged_to_optimum(make_model(strategy, solver=solver).fit(X, y), X, y, optimum)


@pytest.mark.parametrize(
    ("make_data", "n_classes", "strategy", "loss", "solver"),
    [
        (lambda: synthetic_data.make_unscaled_dense(40_000), 3, "multinomial", "log_loss", "newton"),
        (lambda: synthetic_data.make_dense(6000, 150), 12, "multinomial", "log_loss", "lbfgs"),
        (lambda: synthetic_data.make_sparse(30_000, 20_000, 12), 40, "multinomial", "log_loss", "cd"),
        (lambda: synthetic_data.make_sparse(10_000, 20_000, 12), 9, "crammer_singer", "hinge", "cd"),
        *(
            (lambda: synthetic_data.make_sparse(20_000, 20_000, 12), 21, "ovr", loss, "cd")
            for loss in binary_reference.LOSSES
        ),
    ],
)
def test_threaded_fit_on_large_data_converges_deterministically(make_data, n_classes, strategy, loss, solver):
    X, _ = make_data()
    y = synthetic_data.make_multiclass_labels(X, n_classes)
    reference_model = LinearClassifier(loss, 0.5, multi_class=strategy, tol=9e-7, n_jobs=1).fit(X, y)
    model = LinearClassifier(loss, 0.5, multi_class=strategy, n_jobs=2).fit(X, y)
    assert model.solver_ == solver
    assert_converged_to_optimum(model, X, y, multiclass_reference.compute_model_objective(reference_model, X, y))
    assert LinearClassifier(**model.get_params()).fit(X, y).coef_.tobytes() == model.coef_.tobytes()


@pytest.mark.parametrize("n_classes", [2, 4])
def test_decision_function_matches_sklearn_at_small_tol(n_classes):
    X, y = make_multiclass_data(n_classes=n_classes)
    options = {"multi_class": "crammer_singer", "fit_intercept": False, "C": 0.1}
    for model, baseline in [
        (LogisticRegression(), linear_model.LogisticRegression(solver="newton-cholesky")),
        (LinearSVC(fit_intercept=False), svm.LinearSVC(fit_intercept=False)),
        (LinearSVC(**options), svm.LinearSVC(**options, max_iter=10**6)),
    ]:
        model.set_params(tol=1e-11).fit(X, y)
        baseline.set_params(tol=1e-7).fit(X, y)
        np.testing.assert_allclose(model.decision_function(X), baseline.decision_function(X), atol=2e-4)


@pytest.mark.parametrize("C", [0.5, np.inf])
def test_binary_crammer_singer_objective_matches_definition(C):
    X, y = make_multiclass_data(n_classes=2)
    model = LinearSVC(multi_class="crammer_singer", C=C).fit(X, y)
    signs = np.where(y == model.classes_[1], 1, -1)
    total_loss = np.maximum(0, 1 - signs * model.decision_function(X)).sum()
    # The two classes have the coefficient vectors coef_ / 2 and -coef_ / 2.
    expected = total_loss if np.isinf(C) else (model.coef_**2).sum() / 4 + C * total_loss
    assert total_loss > 1
    assert model.objective_ == pytest.approx(expected)
    assert model.history_[-1]["objective"] == model.objective_


def test_support_vectors_accepts_unpenalized_crammer_singer_objective_of_first_release():
    X, y = make_multiclass_data(n_classes=2)
    model = LinearSVC(multi_class="crammer_singer", C=np.inf).fit(X, y)
    expected = model.support_vectors(X, y)
    model.objective_ *= 2  # the value in a model file from fastlin 0.1.0
    np.testing.assert_array_equal(model.support_vectors(X, y), expected)
    with pytest.raises(ValueError, match="not fitted to these rows"):
        model.support_vectors(X, y[::-1])


@pytest.mark.parametrize("loss", binary_reference.LOSSES)
def test_one_vs_rest_matches_binary_fit_per_class(loss):
    X, y = make_multiclass_data()
    model = LinearClassifier(loss, multi_class="ovr").fit(X, y)
    binary_models = [LinearClassifier(loss).fit(X, y == label) for label in range(4)]
    np.testing.assert_array_equal(model.coef_, np.vstack([binary_model.coef_ for binary_model in binary_models]))
    assert model.objective_ == pytest.approx(sum(binary_model.objective_ for binary_model in binary_models))


def test_predict_proba_is_normalized_and_numerically_stable():
    X, y = make_multiclass_data()
    multinomial_model = LogisticRegression().fit(X, y)
    scores = X @ multinomial_model.coef_.T + multinomial_model.intercept_
    np.testing.assert_allclose(multinomial_model.predict_proba(X), softmax(scores, axis=1))
    ovr_model = LogisticRegression(multi_class="ovr").fit(X, y)
    binary_proba = expit(ovr_model.decision_function(X))
    np.testing.assert_allclose(ovr_model.predict_proba(X), binary_proba / binary_proba.sum(axis=1, keepdims=True))
    for model in multinomial_model, ovr_model:
        model.intercept_ = model.intercept_ - 1000
        np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
        assert np.isfinite(model.predict_log_proba(300 * X)).all()
        assert (model.predict(X) == model.predict_proba(X).argmax(axis=1)).all()


@pytest.mark.parametrize("solver", SOLVERS)
def test_intercepts_are_not_penalized(solver):
    X, _ = synthetic_data.make_dense(10, 3)
    y = np.repeat([0, 1, 2], [5, 3, 2])
    proba = LogisticRegression(C=1e-7, solver=solver).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(proba, np.tile([0.5, 0.3, 0.2], (10, 1)), atol=1e-5)


@pytest.mark.parametrize(
    "make_data",
    [lambda: synthetic_data.make_dense(1000), lambda: synthetic_data.make_sparse(20_000, 3000)],
    ids=["dense", "sparse"],
)
@pytest.mark.parametrize("solver", ["auto", "lbfgs", "cd"])
def test_mean_probability_matches_rare_class_frequency(solver, make_data):
    X, y = make_data()
    y[::1000] = 2
    model = LogisticRegression(solver=solver).fit(X, y)
    assert model.predict_proba(X)[:, 2].mean() == pytest.approx(1e-3, rel=0.01)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_integer_sample_weight_is_equivalent_to_repeated_rows(strategy, class_weight):
    X, y = make_multiclass_data()
    repeats = np.random.default_rng(0).integers(4, size=len(y))
    weighted_model = make_model(strategy, class_weight=class_weight, tol=1e-11).fit(X, y, repeats)
    repeated_model = make_model(strategy, class_weight=class_weight, tol=1e-11).fit(
        X.repeat(repeats, 0), y.repeat(repeats)
    )
    np.testing.assert_allclose(weighted_model.coef_, repeated_model.coef_, atol=1e-4)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_zero_weight_class_is_never_predicted(strategy):
    X, y = make_multiclass_data()
    model = make_model(strategy, tol=1e-9, class_weight={1: 0}).fit(X, y)
    reference_model = make_model(strategy, tol=1e-9).fit(X[y != 1], y[y != 1])
    np.testing.assert_allclose(model.coef_[[0, 2, 3]], reference_model.coef_, atol=1e-3)
    assert model.classes_.tolist() == [0, 1, 2, 3]
    assert strategy == "ovr" or 1 not in model.predict(X)


@pytest.mark.parametrize("convert", [np.asfortranarray, sp.csc_array, pd.DataFrame, lambda X: X.astype(np.float32)])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_fit_is_invariant_to_input_format_and_label_type(strategy, convert):
    X, y = make_multiclass_data()
    X = X.round()
    class_names = np.array(["ant", "bee", "cat", "dog"])
    reference_model = make_model(strategy, tol=1e-9).fit(X, y)
    model = make_model(strategy, tol=1e-9).fit(convert(X), pd.Categorical(class_names[y]))
    np.testing.assert_allclose(model.decision_function(convert(X)), reference_model.decision_function(X), atol=1e-3)
    assert (model.predict(convert(X)) == class_names[model.decision_function(X).argmax(axis=1)]).all()


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_unpenalized_fit_on_separable_classes_warns(strategy):
    y = np.arange(60) % 3
    X = 9 * np.eye(3)[y] + synthetic_data.make_dense(60, 3)[0] / 2
    with pytest.warns(ConvergenceWarning, match="no finite optimum"):
        assert make_model(strategy, np.inf).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_warm_start_resumes_and_requires_same_n_classes(strategy, solver):
    X, y = make_multiclass_data()
    model = make_model(strategy, 0.1, solver=solver, warm_start=True).fit(X, y)
    assert model.fit(X, y).n_iter_ == 0
    model.set_params(C=0.5).fit(X, y)
    assert_converged_to_optimum(model, X, y, compute_reference_optimum("dense", strategy, 0.5, True))
    with pytest.raises(ValueError, match="4 scores"):
        model.fit(X, y % 3)


@pytest.mark.filterwarnings("ignore::fastlin.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(max_iter=3),
        LogisticRegression(l1_ratio=1, C=3, max_iter=1),
        LinearSVC(solver="cd", max_iter=1),
        LinearSVC(multi_class="crammer_singer", max_iter=2),
    ],
    ids=repr,
)
def test_peak_memory_is_below_size_of_score_matrix(model):
    y = np.arange(40_000) % 1000
    # Each row has two non-zero entries, which encode its label as two base-32 digits.
    indices = np.c_[y // 32, 32 + y % 32].ravel()
    indptr = 2 * np.arange(40_001)
    X = sp.csr_matrix((np.ones(80_000), indices, indptr))
    tracemalloc.start()
    model.set_params(n_jobs=2).fit(X, y).predict_top_k(X, 3)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    score_matrix_bytes = 8 * 40_000 * 1000
    assert peak_bytes < score_matrix_bytes / 2.5


@pytest.mark.parametrize("strategy", JOINT_STRATEGY_LOSSES)
def test_fallback_solver_converges_when_hessian_exceeds_memory_budget(strategy, monkeypatch):
    monkeypatch.setattr(MulticlassDatafit, "fits_memory_budget", lambda *_: False)
    X, y = make_multiclass_data("sparse")
    model = make_model(strategy, 0.5).fit(X, y)
    assert model.solver_ == {"multinomial": "lbfgs", "crammer_singer": "cd"}[strategy]
    assert_converged_to_optimum(model, X, y, compute_reference_optimum("sparse", strategy, 0.5, True))


def test_coefficients_exceeding_memory_raise_before_fitting():
    X = sp.csr_matrix((np.ones(5000), np.arange(5000), np.arange(5001)), (5000, 2**30))
    with pytest.raises(ValueError, match=r"5,000 scores by 1,073,741,824 features.*Use fewer"):
        LinearSVC().fit(X, np.arange(5000))


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_matrix, sp.coo_array, pd.DataFrame, lambda Y: Y.astype(bool)])
def test_multilabel_fit_matches_binary_fit_per_label(convert):
    X, y = make_multiclass_data()
    Y = np.c_[y == 0, y > 1, X[:, 0] > 0, np.zeros(len(y)), np.ones(len(y))].astype(int)
    model = LogisticRegression(class_weight="balanced").fit(X, convert(Y))
    for label in range(3):
        binary_model = LogisticRegression(class_weight="balanced").fit(X, Y[:, label])
        np.testing.assert_allclose(model.predict_proba(X)[:, label], binary_model.predict_proba(X)[:, 1])
    np.testing.assert_allclose(model.predict_proba(X)[:, 3:], Y[:, 3:], atol=1e-12)
    y_pred = model.predict(X)
    assert sp.issparse(y_pred) == sp.issparse(convert(Y))
    y_pred = sp.csr_array(y_pred).toarray()
    assert (y_pred == (model.decision_function(X) > 0)).all()
    assert model.score(X, convert(Y)) == (y_pred == Y).all(axis=1).mean()
    assert model.set_params(threshold=99).predict(X).sum() == 0


def test_invalid_multilabel_targets_and_multinomial_options_raise():
    X, y = make_multiclass_data()
    Y = np.eye(4)[y]
    with pytest.raises(ValueError, match="needs one label per row"):
        LogisticRegression(multi_class="multinomial").fit(X, Y)
    with pytest.raises(ValueError, match="needs 300 rows"):
        LinearSVC().fit(X, Y[1:])
    with pytest.raises(ValueError, match="rows of different lengths"):
        LinearSVC().fit(X[:2], [[0, 1], [2]])
    for value in 2, np.nan:
        Y[5, 2] = value
        for convert in np.asarray, sp.csr_array:
            with pytest.raises(ValueError, match="at row 5, column 2"):
                LinearSVC().fit(X, convert(Y))
    with pytest.raises(ValueError, match="needs loss='log_loss'"):
        LinearClassifier("hinge", multi_class="multinomial").fit(X, y)


@pytest.mark.parametrize("n_classes", [2, 6])
def test_predict_top_k_ranks_classes_by_probability(n_classes):
    X, y = make_multiclass_data(n_classes=n_classes)
    model = LogisticRegression().fit(X, y + 10)
    ranked_labels = 10 + np.argsort(-model.predict_log_proba(X), axis=1)
    for k in 1, 2, 4, 99:
        assert (model.predict_top_k(X, k) == ranked_labels[:, :k]).all()
    model.coef_[:] = 0
    model.intercept_[:] = 0
    assert (model.predict_top_k(X, 2) == [10, 11]).all()
    with pytest.raises(ValueError, match="k must be at least 1"):
        model.predict_top_k(X, 0)


def test_gap_bounds_suboptimality_on_nearly_separable_unscaled_data():
    rng = np.random.default_rng(7)
    y = np.arange(100) % 5
    for _ in range(40):
        noise = rng.normal(size=(100, 20))
        class_means = rng.normal(size=(5, 20)) / 2
        column_scales = 10.0 ** rng.integers(-3, 5, 20)
        X = (noise + class_means[y]) * column_scales
        model = LinearClassifier(C=1e4).fit(X, y)
        reference_model = LinearClassifier(C=1e4, tol=1e-10).fit(X, y)
        assert_converged_to_optimum(model, X, y, reference_model.objective_)


def test_large_dual_arrays_are_retained_only_with_warm_start(monkeypatch):
    monkeypatch.setattr("fastlin._estimators.linear.classifier.MAX_STORED_DUALS", 100)
    X, y = make_multiclass_data()
    cold_start_model = make_model("crammer_singer", warm_start=False).fit(X, y)
    warm_start_model = make_model("crammer_singer", warm_start=True).fit(X, y)
    assert len(cold_start_model._duals) == 0
    assert warm_start_model._duals[0][0].size == 4 * len(y)
