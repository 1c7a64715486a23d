"""LogisticRegressionCV and LinearSVCCV."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
import synthetic_data
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut, ShuffleSplit, StratifiedKFold
from sklearn.pipeline import make_pipeline

from fastlin import LinearSVC, LinearSVCCV, LogisticRegression, LogisticRegressionCV
from fastlin._estimators.selection.splitters import assign_stratified_folds

C_GRID = [1.0, 0.003, 0.05, 30.0]
CV_OPTIONS = {"use_legacy_attributes": False, "tol": 1e-10}


def make_data(n_classes=3, n_samples=240):
    X, _ = synthetic_data.make_dense(n_samples, 15)
    return X, synthetic_data.make_multiclass_labels(X, n_classes)


def get_fold_scores(search):
    return np.array([search.cv_results_[f"split{fold}_test_score"] for fold in range(search.n_splits_)])


@pytest.mark.parametrize(
    ("n_classes", "scoring", "cv"),
    [
        (2, "accuracy", StratifiedKFold(5)),
        (2, "roc_auc", KFold(3, shuffle=True, random_state=0)),
        (2, "neg_log_loss", ShuffleSplit(2, random_state=0)),
        (3, "neg_log_loss", StratifiedKFold(4)),
        (2, "neg_brier_score", StratifiedKFold(3)),
        (3, "d2_log_loss_score", StratifiedKFold(3)),
        (3, "f1_macro", GroupKFold(3)),
    ],
)
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_logistic_regression_cv_matches_grid_search(n_classes, scoring, cv, class_weight):
    X, y = make_data(n_classes)
    fit_params = {"groups": np.arange(len(y)) // 7} if isinstance(cv, GroupKFold) else {}
    l1_ratios = [0, 0.5, 1]
    model = LogisticRegressionCV(
        Cs=C_GRID, l1_ratios=l1_ratios, class_weight=class_weight, cv=cv, scoring=scoring, **CV_OPTIONS
    )
    model.fit(X, y, **fit_params)
    estimator = LogisticRegression(tol=1e-10, class_weight=class_weight)
    baseline = GridSearchCV(estimator, {"C": C_GRID, "l1_ratio": l1_ratios}, cv=cv, scoring=scoring).fit(
        X, y, **fit_params
    )
    assert {"C": model.C_, "l1_ratio": model.l1_ratio_} == baseline.best_params_

    # With balanced classes, a model whose coefficients are all zero ties every class, so its score is arbitrary.
    first_candidate = 0 if class_weight is None else 6
    actual_scores = model.scores_.transpose(0, 2, 1).reshape(len(model.scores_), -1)
    expected_scores = get_fold_scores(baseline)
    np.testing.assert_allclose(actual_scores[:, first_candidate:], expected_scores[:, first_candidate:], atol=1e-5)
    np.testing.assert_array_equal(model.coef_, baseline.best_estimator_.coef_)
    assert model.score(X, y) == pytest.approx(baseline.score(X, y))


@pytest.mark.parametrize("options", [{}, {"loss": "hinge"}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}])
def test_linear_svc_cv_with_sample_weight_matches_grid_search(options):
    X, y = make_data()
    sample_weight = np.random.default_rng(0).random(len(y))
    model = LinearSVCCV(Cs=[0.02, 0.1, 2], cv=StratifiedKFold(3), scoring="accuracy", **options, **CV_OPTIONS)
    model.fit(X, y, sample_weight)
    baseline = GridSearchCV(LinearSVC(tol=1e-10, **options), {"C": [0.02, 0.1, 2]}, cv=3).fit(
        X, y, sample_weight=sample_weight
    )
    np.testing.assert_allclose(model.scores_[:, 0], get_fold_scores(baseline))
    assert baseline.best_params_["C"] == model.C_


@pytest.mark.parametrize("scoring", ["neg_log_loss", "neg_brier_score"])
def test_fold_with_missing_classes_is_scored_against_all_classes(scoring):
    X, y = make_data(3)
    # The training set has one sample of class 0; the test set is the rest of class 0.
    class_zero_indices = np.flatnonzero(y == 0)
    train = np.append(np.flatnonzero(y != 0), class_zero_indices[0])
    test = class_zero_indices[1:]
    model = LogisticRegressionCV(Cs=[1.0], cv=[(train, test)], scoring=scoring, **CV_OPTIONS).fit(X, y)
    proba = LogisticRegression(tol=1e-10).fit(X[train], y[train]).predict_proba(X[test])
    expected = np.log(proba[:, 0]) if scoring == "neg_log_loss" else -((proba - [1, 0, 0]) ** 2).sum(axis=1)
    assert model.scores_.item() == pytest.approx(expected.mean(), rel=1e-4)


def test_scores_are_independent_of_n_jobs_and_refit_is_deterministic():
    X, y = synthetic_data.make_sparse(20_000, 5000, 20)

    def fit_model(n_jobs):
        return LogisticRegressionCV(Cs=C_GRID, scoring="neg_log_loss", n_jobs=n_jobs).fit(X, y)

    serial_model = fit_model(n_jobs=1)
    parallel_model = fit_model(n_jobs=2)
    assert serial_model.scores_[1].tobytes() == parallel_model.scores_[1].tobytes()
    assert parallel_model.coef_.tobytes() == fit_model(n_jobs=2).coef_.tobytes()


@pytest.mark.filterwarnings("ignore:The least populated")
@given(st.lists(st.integers(0, 4), min_size=25, max_size=60), st.integers(2, 5))
def test_fold_assignment_matches_stratified_k_fold(labels, n_splits):
    _, label_codes = np.unique(labels, return_inverse=True)
    fold_indices = assign_stratified_folds(label_codes, n_splits)
    for fold, (_, test) in enumerate(StratifiedKFold(n_splits).split(labels, labels)):
        assert np.flatnonzero(fold_indices == fold).tolist() == test.tolist()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("use_legacy_attributes", [True, False])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "penalty_options",
    [{"l1_ratios": linear_model.LogisticRegressionCV().l1_ratios}, {"l1_ratios": [0.0, 0.5], "solver": "saga"}],
)
def test_fitted_attribute_shapes_match_sklearn(penalty_options, n_classes, use_legacy_attributes):
    X, y = make_data(n_classes)
    options = {
        "Cs": [0.01, 0.1, 0.02],
        "cv": 4,
        "use_legacy_attributes": use_legacy_attributes,
        "max_iter": 10_000,
        **penalty_options,
    }
    model = LogisticRegressionCV(**options).fit(X, y)
    baseline = linear_model.LogisticRegressionCV(**options).fit(X, y)

    def get_shape(value):
        if isinstance(value, dict):
            return {key: array.shape for key, array in value.items()}
        return np.shape(value)

    fitted_attributes = [name for name in vars(baseline) if name.endswith("_") and not name.startswith("_")]
    for name in fitted_attributes:
        assert get_shape(getattr(model, name)) == get_shape(getattr(baseline, name)), name


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("scale", [1e-5, 1, 1e6])
def test_automatic_c_grid_brackets_best_c_at_any_feature_scale(scale, l1_ratio):
    X, y = synthetic_data.make_dense(600, 150)
    options = {"l1_ratios": [l1_ratio], "scoring": "neg_log_loss"}
    fine_grid = np.geomspace(1e-3, 1e1, 25) / scale ** (2 - l1_ratio)
    model = LogisticRegressionCV(Cs=10, **options).fit(X * scale, y)
    fine_grid_model = LogisticRegressionCV(Cs=fine_grid, **options).fit(X * scale, y)
    assert model.Cs_[0] < model.C_[0] < model.Cs_[-1]
    assert model.scores_[1].mean(axis=0).max() > 1.02 * fine_grid_model.scores_[1].mean(axis=0).max()


@pytest.mark.parametrize("Cs", [[0.1, 1], 4])
@pytest.mark.parametrize(
    "model", [LogisticRegressionCV(scoring="neg_log_loss"), LinearSVCCV(scoring="accuracy")], ids=repr
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_with_fewer_samples_than_folds_is_supported(model, n_classes, Cs):
    y = 2 * (np.arange(60) % 2) if n_classes == 3 else np.zeros(60, int)
    y[0] = 1  # The only sample of class 1 is in the first test fold; with 3 classes, its label is the middle one.
    fold_indices = assign_stratified_folds(y, 5)
    folds = [(fold_indices != fold, fold_indices == fold) for fold in range(5)]
    X = 6 * np.eye(3)[y] + synthetic_data.make_dense(60, 3)[0]
    model = sklearn.clone(model).set_params(Cs=Cs, cv=folds, use_legacy_attributes=False).fit(X, y)
    assert model.classes_.tolist() == list(range(n_classes))
    assert np.isfinite(model.scores_).all()
    best_scores = model.scores_[:, 0].max(axis=1)
    if model.scoring == "accuracy":
        assert (best_scores[1:] > 0.99).all()
        assert best_scores[0] == pytest.approx(11 / 12)
    else:
        assert (best_scores[1:] > -0.1).all()
        # One of the 12 test samples has probability 0, which is clipped to eps; log(eps) is -36.04.
        assert best_scores[0] == pytest.approx(-36.04 / 12, abs=0.1)


def test_callable_scorer_receives_original_input_type_and_labels():
    X, y = make_data()
    frame = pd.DataFrame(X).add_prefix("x")
    scorer_calls = []

    def score_by_distance_from_target_c(model, X_test, y_test):
        predicts_original_labels = set(model.predict(X_test)) <= set("abc")
        scorer_calls.append((type(X_test), len(X_test), set(y_test), predicts_original_labels))
        return -abs(model.C - 0.1)

    model = LinearSVCCV(Cs=[1, 0.1, 10], cv=2, scoring=score_by_distance_from_target_c).fit(
        frame, np.array(list("abc"))[y]
    )
    assert model.C_.tolist() == [0.1] * 3
    assert scorer_calls == [(pd.DataFrame, 120, set("abc"), True)] * 6


def test_refit_false_averages_best_coefficients_of_each_fold():
    X, y = make_data(2)
    model = LogisticRegressionCV(Cs=C_GRID, refit=False, scoring="neg_log_loss", **CV_OPTIONS).fit(X, y)
    best_indices = model.scores_[:, 0].argmax(axis=1)
    np.testing.assert_allclose(model.coef_, model.coefs_paths_[np.arange(5), 0, best_indices].mean(axis=0)[:, :-1])
    assert pytest.approx(np.array(C_GRID)[best_indices].mean()) == model.C_


@pytest.mark.parametrize("scoring", ["accuracy", "f1_micro", "neg_log_loss"])
def test_multilabel_scores_match_grid_search(scoring):
    X, y = make_data()
    Y = np.c_[y == 0, y > 0, X[:, 0] > 0].astype(int)
    model = LogisticRegressionCV(Cs=C_GRID, scoring=scoring, cv=KFold(3), **CV_OPTIONS).fit(X, Y)

    def compute_total_neg_log_loss(model, X, Y):
        columns = zip(Y.T, model.predict_proba(X).T, strict=True)
        return -sum(log_loss(y_true, proba) for y_true, proba in columns)

    scoring = compute_total_neg_log_loss if scoring == "neg_log_loss" else scoring
    baseline = GridSearchCV(LogisticRegression(tol=1e-10), {"C": C_GRID}, scoring=scoring, cv=3).fit(X, Y)
    np.testing.assert_allclose(model.scores_[:, 0], get_fold_scores(baseline), atol=1e-5)


def test_metadata_routing_passes_groups_to_splitter():
    X, y = make_data()
    with sklearn.config_context(enable_metadata_routing=True):
        model = LinearSVCCV(Cs=2, cv=GroupKFold(3)).set_fit_request(groups=True)
        make_pipeline(model).fit(X, y, groups=np.arange(len(y)) % 6)
    assert model.scores_[0].shape == (3, 2)


def test_folds_do_not_copy_x():
    X, y = synthetic_data.make_dense(40_000, 100)
    tracemalloc.start()
    LogisticRegressionCV(Cs=3, scoring="roc_auc", n_jobs=2).fit(X, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 0.5 * X.nbytes


def test_progress_bar_counts_fits(capsys):
    LinearSVCCV(Cs=C_GRID, cv=3).fit(*make_data())
    assert capsys.readouterr().err == ""
    LinearSVCCV(Cs=C_GRID, cv=3, verbose=1).fit(*make_data())
    assert "12/12" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Cs": []}, "Cs is empty"),
        ({"Cs": 0}, "Cs must be at least 1"),
        ({"Cs": [1, -1]}, "Each of Cs"),
        ({"Cs": 0.5}, "Cs must be a sequence"),
        ({"l1_ratios": []}, "l1_ratios is empty"),
        ({"l1_ratios": [0, 1], "loss": "hinge"}, "needs a smooth loss"),
        ({"scoring": "acuracy"}, "not a valid scoring"),
        ({"scoring": "neg_log_loss"}, "needs probabilities"),
        ({"scoring": "neg_brier_score"}, "needs probabilities"),
        ({"scoring": lambda *_: np.nan}, "NaN on every fold"),
        ({"cv": 1}, "cv must be at least 2"),
        ({"cv": 500}, "Use fewer folds"),
        ({"cv": "five"}, "cv must be a number of folds"),
        ({"cv": [1, 2, 3]}, "cv must be a number of folds"),
        ({"cv": KFold}, "cv must be a number of folds"),
        ({"scoring": lambda y_true, y_pred: 0}, "make_scorer"),
        ({"cv": []}, "no folds"),
        ({"cv": [([0, 1], [240])]}, "Fold 0 of cv must list row numbers"),
        ({"cv": [([0, 1], [])]}, "Fold 0 of cv has no rows"),
    ],
)
def test_invalid_parameters_raise_and_preserve_previous_fit(options, message):
    X, y = make_data()
    model = LinearSVCCV(Cs=[1]).fit(X, y)
    previous_coef = model.coef_
    with pytest.raises((ValueError, TypeError), match=message):
        model.set_params(**options).fit(X, y)
    assert model.coef_ is previous_coef


def test_builtin_scoring_works_without_sklearn(run_python):
    script = """
        import sys
        sys.modules["sklearn"] = None
        import fastlin
        X, y = [[i] for i in range(30)], [i // 10 for i in range(30)]
        print(fastlin.LogisticRegressionCV(scoring="neg_log_loss").fit(X, y).predict([[15]]))
        try:
            fastlin.LogisticRegressionCV(scoring="f1").fit(X, y)
        except ValueError as error:
            print("needs scikit-learn" in str(error))
    """
    assert run_python(script) == "[1]\nTrue"


@pytest.mark.parametrize(
    "model", [LogisticRegressionCV(), LogisticRegressionCV(l1_ratios=[1]), LinearSVCCV()], ids=repr
)
@pytest.mark.parametrize(("offset", "scale"), [(0, 100), (0, 1e4), (1.7e9, 1e7)])
def test_automatic_c_grid_is_robust_to_large_noise_feature(model, offset, scale):
    X, y = load_iris(return_X_y=True)
    X = np.c_[X, offset + scale * np.random.default_rng(0).random(len(y))]
    assert sklearn.clone(model).fit(X, y).score(X, y) > 0.94


@pytest.mark.parametrize("cv", [LeaveOneOut(), KFold(5)], ids=repr)
def test_automatic_c_grid_is_robust_to_unrepresentative_first_fold(cv):
    X, y = load_wine(return_X_y=True)  # sorted by class
    assert LogisticRegressionCV(cv=cv, Cs=4).fit(X, y).score(X, y) > 0.95


def test_zero_weight_fold_and_scorer_without_sample_weight_are_supported():
    X, y = load_iris(return_X_y=True)
    assert LogisticRegressionCV(cv=KFold(5), class_weight={0: 0}).fit(X, y).score(X[50:], y[50:]) > 0.9
    model = LogisticRegressionCV(cv=KFold(5), scoring=lambda model, X, y: model.score(X, y))
    assert model.fit(X, y, y > 0).score(X[50:], y[50:]) > 0.9


@pytest.mark.parametrize("options", [{"loss": "hinge"}, {"multi_class": "crammer_singer"}])
@pytest.mark.parametrize("load_dataset", [load_iris, load_wine])
def test_hinge_losses_converge_for_every_c_in_grid(load_dataset, options):
    X, y = load_dataset(return_X_y=True)
    assert LinearSVCCV(**options).fit(sp.csr_array(X), y).score(X, y) > 0.95


def test_roc_auc_is_equal_for_sparse_and_dense_multilabel_targets():
    X, y = make_data()
    Y = np.eye(3)[y]
    dense_model = LogisticRegressionCV(Cs=C_GRID, scoring="roc_auc").fit(X, Y)
    sparse_model = LogisticRegressionCV(Cs=C_GRID, scoring="roc_auc").fit(X, sp.csr_array(Y))
    np.testing.assert_array_equal(sparse_model.scores_[0], dense_model.scores_[0])


@pytest.mark.parametrize("class_weight", [None, {0: 3}])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("search_class", "estimator_class"), [(LogisticRegressionCV, LogisticRegression), (LinearSVCCV, LinearSVC)]
)
def test_default_scoring_is_weighted_held_out_loss(search_class, estimator_class, n_classes, class_weight):
    X, y = make_data(n_classes)
    sample_weight = np.random.default_rng(0).random(len(y))
    train, test = np.arange(160), np.arange(160, 240)
    model = search_class(Cs=[0.1], cv=[(train, test)], class_weight=class_weight, **CV_OPTIONS)
    model.fit(X, y, sample_weight)
    fold_model = estimator_class(C=0.1, class_weight=class_weight, tol=1e-10)
    fold_model.fit(X[train], y[train], sample_weight[train])
    if estimator_class is LogisticRegression:
        losses = -fold_model.predict_log_proba(X)[np.arange(len(y)), y]
    else:
        scores = fold_model.decision_function(X).reshape(len(y), -1)
        signs = 2 * np.eye(n_classes)[y, -scores.shape[1] :] - 1
        losses = (np.maximum(1 - signs * scores, 0) ** 2).sum(axis=1)
    loss_weights = sample_weight * np.where(y == 0, 3 if class_weight else 1, 1)
    assert model.scores_.item() == pytest.approx(-np.average(losses[test], weights=loss_weights[test]), rel=1e-4)
    assert model.score(X, y) == (model.predict(X) == y).mean()


@pytest.mark.parametrize("search_class", [LogisticRegressionCV, LinearSVCCV])
def test_default_search_is_no_worse_than_untuned_model_for_rare_class(search_class):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 10)) * np.r_[0.3, 0.3, np.full(8, 10)]
    y = 1.5 * (X[:, 0] + X[:, 1]) + rng.logistic(size=6000) > 3
    model = search_class().fit(X[:2000], y[:2000])
    untuned_model = LogisticRegression().fit(X[:2000], y[:2000])
    expected = roc_auc_score(y[2000:], untuned_model.decision_function(X[2000:]))
    assert roc_auc_score(y[2000:], model.decision_function(X[2000:])) > expected - 0.01


def test_integer_cv_shuffles_sorted_samples_with_fixed_seed():
    rng = np.random.default_rng(0)
    X = np.sort(rng.normal(size=(1000, 1)), axis=0)
    y = X[:, 0] + rng.logistic(size=1000) > 0
    model = LogisticRegressionCV(Cs=[1], **CV_OPTIONS).fit(X, y)
    np.testing.assert_allclose(model.scores_, -log_loss(y, model.predict_proba(X)), atol=0.06)
    np.testing.assert_array_equal(sklearn.clone(model).fit(X, y).scores_, model.scores_)
    assert not np.array_equal(sklearn.clone(model).set_params(random_state=1).fit(X, y).scores_, model.scores_)


@pytest.mark.parametrize(
    "scoring",
    ["roc_auc_ovo", "roc_auc_ovo_weighted", "roc_auc_ovr", "top_k_accuracy", "average_precision", "neg_brier_score"],
)
def test_ranking_scorers_support_class_with_three_samples(scoring):
    X, y = make_data(3)
    y = 2 * y
    y[:3] = 1
    model = LogisticRegressionCV(Cs=[1], scoring=scoring, **CV_OPTIONS).fit(X, y)
    assert np.isfinite(model.scores_).all()

    X_test, y_test = X[3:], y[3:]
    proba = model.predict_proba(X_test)
    scores = model.decision_function(X_test)
    is_class = y_test[:, None] == model.classes_
    present = [0, 2, 3]
    if scoring.startswith("roc_auc_ovo"):
        average = "weighted" if scoring.endswith("weighted") else "macro"
        expected = roc_auc_score(y_test, proba, multi_class="ovo", average=average, labels=model.classes_)
    else:
        expected = {
            "roc_auc_ovr": np.mean([roc_auc_score(is_class[:, k], proba[:, k]) for k in present]),
            "average_precision": np.mean([average_precision_score(is_class[:, k], scores[:, k]) for k in present]),
            "top_k_accuracy": (model.predict_top_k(X_test, 2) == y_test[:, None]).any(axis=1).mean(),
            "neg_brier_score": -((proba - is_class) ** 2).sum(axis=1).mean(),
        }[scoring]
    assert model.score(X_test, y_test) == pytest.approx(expected)
