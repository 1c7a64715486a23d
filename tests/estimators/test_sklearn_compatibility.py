"""Compatibility with scikit-learn, and operation when scikit-learn is not installed."""

import inspect
import pickle

import numpy as np
import pytest
import sklearn
import synthetic_data
from sklearn import discriminant_analysis, exceptions, linear_model, naive_bayes, svm
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import fastlin
from fastlin import (
    LinearClassifier,
    LinearSVC,
    LinearSVCCV,
    LogisticRegression,
    LogisticRegressionCV,
    Perceptron,
    SGDClassifier,
    Winnow,
)

X, y = synthetic_data.make_dense()
MODELS = [
    LogisticRegression(),
    LinearSVC(),
    LinearSVC(loss="hinge"),
    LinearClassifier("modified_huber"),
    LogisticRegression(l1_ratio=0.5),
    LinearSVC("l1"),
    LinearSVC(multi_class="crammer_singer"),
    LogisticRegressionCV(Cs=3, cv=3),
    LinearSVCCV(Cs=3, cv=3),
    Perceptron(tol=None, max_iter=20),
    SGDClassifier(),
    SGDClassifier("log_loss", penalty="elasticnet", average=True),
    Winnow(tol=None, max_iter=20),
    Winnow("winnow2", tol=None, max_iter=20),
    fastlin.MultinomialNB(),
    fastlin.BernoulliNB(),
    fastlin.ComplementNB(),
    fastlin.LinearDiscriminantAnalysis(),
    fastlin.LinearDiscriminantAnalysis("lsqr", "auto"),
    fastlin.FisherDiscriminant(),
    fastlin.KernelClassifier(),
    fastlin.KernelClassifier(LogisticRegression(), "poly", coef0=1),
    fastlin.KernelClassifier(fastlin.FisherDiscriminant(shrinkage=0.1)),
]
POSITIVE_ONLY_REASON = "The check passes negative values to an estimator that has the positive_only tag."
ROW_ORDER_REASON = "Online updates depend on row order, so a weighted row is not equivalent to repeated rows."


def get_expected_failures(model):
    """Map the name of each check that `model` is expected to fail to the reason."""
    reasons = {}
    if hasattr(model, "learn_one"):
        reasons["check_sample_weight_equivalence_on_dense_data"] = ROW_ORDER_REASON
        reasons["check_sample_weight_equivalence_on_sparse_data"] = ROW_ORDER_REASON
    if model.__sklearn_tags__().input_tags.positive_only:
        reasons["check_sparsify_coefficients"] = POSITIVE_ONLY_REASON
        reasons["check_class_weight_classifiers"] = POSITIVE_ONLY_REASON
        reasons["check_decision_proba_consistency"] = POSITIVE_ONLY_REASON
    return reasons


@pytest.mark.filterwarnings("ignore:.*does not inherit from", "ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_estimator_passes_sklearn_checks(model):
    results = check_estimator(model, on_fail=None, expected_failed_checks=get_expected_failures(model))
    failures = [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"]
    assert failures == []
    assert sum(result["status"] == "passed" for result in results) > 50
    check_dataframe_column_names_consistency(type(model).__name__, model)


@pytest.mark.parametrize(
    ("estimator_class", "baseline_class"),
    [
        (LogisticRegression, linear_model.LogisticRegression),
        (LinearSVC, svm.LinearSVC),
        (SGDClassifier, linear_model.SGDClassifier),
        (Perceptron, linear_model.Perceptron),
        (fastlin.BernoulliNB, naive_bayes.BernoulliNB),
        (fastlin.LinearDiscriminantAnalysis, discriminant_analysis.LinearDiscriminantAnalysis),
    ],
)
@pytest.mark.filterwarnings("ignore:.*may not be separable")
def test_parameters_and_fitted_attributes_match_sklearn(estimator_class, baseline_class):
    for name, parameter in inspect.signature(baseline_class).parameters.items():
        actual = inspect.signature(estimator_class).parameters[name]
        assert actual.kind == parameter.kind
        if actual.default is None and name == "eta0":  # it depends on learning_rate
            options = {"learning_rate": "constant", "max_iter": 1, "tol": None}
            expected_coef = estimator_class(eta0=parameter.default, **options).fit(X, y).coef_
            assert (estimator_class(**options).fit(X, y).coef_ == expected_coef).all()
            continue
        assert parameter.default in (actual.default, "deprecated") or name in ("solver", "max_iter", "learning_rate")
    model = estimator_class(**baseline_class().get_params()).fit(X, y)
    for name, value in vars(baseline_class().fit(X, y)).items():
        if name.endswith("_") and not name.startswith("_"):
            assert np.shape(getattr(model, name)) == np.shape(value)


def test_compatibility_parameters_do_not_change_coef():
    expected = LogisticRegression().fit(X, y).coef_
    for options in {"dual": True, "solver": "liblinear"}, {"intercept_scaling": 9, "solver": "saga"}, {"penalty": "l2"}:
        assert (LogisticRegression(**options).fit(X, y).coef_ == expected).all()
    assert (LogisticRegression(penalty=None).fit(X, y).coef_ == LogisticRegression(C=np.inf).fit(X, y).coef_).all()


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc"])
def test_pipeline_grid_search_scores_match_sklearn(scoring):
    def run_grid_search(model, n_jobs):
        grid = {"logisticregression__C": [1e-3, 0.1, 10]}
        return GridSearchCV(make_pipeline(StandardScaler(), model), grid, scoring=scoring, n_jobs=n_jobs).fit(X, y)

    search = run_grid_search(LogisticRegression(tol=1e-12), n_jobs=2)
    baseline = run_grid_search(linear_model.LogisticRegression(tol=1e-10), n_jobs=1)
    np.testing.assert_allclose(
        search.cv_results_["mean_test_score"], baseline.cv_results_["mean_test_score"], rtol=1e-5
    )


def test_linear_svc_supports_calibrated_classifier_cv():
    assert not hasattr(LinearSVC(), "predict_proba")
    assert CalibratedClassifierCV(LinearSVC()).fit(X, y).score(X, y) > 0.75


def test_metadata_routing_passes_sample_weight_to_fit_and_score():
    def cross_validate_weighted(model):
        model = model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        return cross_val_score(model, X, y, params={"sample_weight": 1.0 + 9 * y})

    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_validate_weighted(LogisticRegression(tol=1e-10))
        expected = cross_validate_weighted(linear_model.LogisticRegression(tol=1e-10))
    np.testing.assert_allclose(scores, expected)


def test_estimator_supports_clone_repr_and_pickle():
    model = LinearSVC(loss="hinge", C=3, class_weight={1: 2}).fit(X, y)
    assert is_classifier(model)
    assert repr(clone(model)) == "LinearSVC(C=3, class_weight={1: 2}, loss='hinge')"
    restored = pickle.loads(pickle.dumps(model))
    assert (restored.decision_function(X) == model.decision_function(X)).all()
    assert len(pickle.dumps(model)) < 8 * len(y), "the pickle must not contain per-sample data"
    with pytest.raises(ValueError, match="Invalid parameter 'gamma'"):
        model.set_params(C=1, gamma=2)
    assert model.C == 3


def test_errors_and_warnings_subclass_sklearn_types():
    with pytest.raises(exceptions.NotFittedError) as exc_info:
        LinearSVC().predict(X)
    assert isinstance(pickle.loads(pickle.dumps(exc_info.value)), fastlin.NotFittedError)
    with pytest.warns(exceptions.ConvergenceWarning):
        LinearSVC(max_iter=0).fit(X, y)


def test_estimators_work_without_sklearn(run_python):
    script = """
        import pickle, sys
        sys.modules["sklearn"] = None
        import fastlin
        print(sorted({"scipy.sparse", "tqdm", "pandas"} & set(sys.modules)))
        try:
            fastlin.LinearSVC().predict([[1]])
        except fastlin.NotFittedError:
            model = fastlin.LogisticRegression().set_params(C=5).fit([[0], [1], [2], [3]], list("aabb"))
            print(model, pickle.loads(pickle.dumps(model)).score([[0], [3]], ["a", "b"]))
    """
    assert run_python(script) == "[]\nLogisticRegression(C=5) 1.0"


def test_grid_search_workers_do_not_oversubscribe_cores(run_python):
    script = """
        import os
        os.environ.pop("OMP_NUM_THREADS", None)
        import joblib, threading, numpy as np, fastlin
        from sklearn.model_selection import GridSearchCV
        X = np.random.default_rng(0).normal(size=(60_000, 30))
        def count_threads(*_):
            return 1 + sum(thread.name.startswith("fastlin") for thread in threading.enumerate())
        search = GridSearchCV(fastlin.LogisticRegression(), {"C": [1, 2]}, scoring=count_threads, n_jobs=2, refit=False)
        print(search.fit(X, X[:, 0] > 0).cv_results_["mean_test_score"].max() <= max(joblib.cpu_count() // 2, 1))
    """
    assert run_python(script) == "True"


@pytest.mark.parametrize(("alpha", "C"), [(4, 0.25), (0.5, 2), (0, np.inf)])
def test_alpha_is_reciprocal_of_c(alpha, C):
    X_train, y_train = synthetic_data.make_dense(200, 4)
    expected = LogisticRegression(C=C).fit(X_train, y_train)
    for deprecated_params in {}, dict.fromkeys(("C", "dual", "intercept_scaling"), "deprecated"):
        model = LogisticRegression(alpha=alpha, **deprecated_params).fit(X_train, y_train)
        assert (model.C_, model.coef_.tolist()) == (C, expected.coef_.tolist())


@pytest.mark.parametrize(("alphas", "Cs"), [(3, 3), (np.array([100, 0.5, 0]), [0.01, 2, np.inf])])
def test_alphas_are_reciprocals_of_cs(alphas, Cs):
    X_train, y_train = synthetic_data.make_dense(200, 4)
    model = fastlin.LogisticRegressionCV(alphas=alphas, Cs="deprecated", use_legacy_attributes="deprecated")
    assert not hasattr(model, "alpha_")
    model = model.fit(X_train, y_train)
    expected = fastlin.LogisticRegressionCV(Cs=Cs).fit(X_train, y_train)
    assert (model.alphas_.tolist(), model.alpha_) == ((1 / expected.Cs_).tolist(), 1 / expected.C_[0])
    assert model.coef_.tolist() == expected.coef_.tolist()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LogisticRegression(alpha=2, C=2), "not both"),
        (LogisticRegression(alpha=-1), "alpha must be"),
        (LogisticRegression(alpha=np.inf), "alpha must be"),
        (fastlin.LogisticRegressionCV(alphas=[1, 2], Cs=np.array([1, 2])), "not both"),
        (fastlin.LogisticRegressionCV(alphas=[1, -2]), "alphas must be"),
    ],
)
def test_fit_rejects_invalid_alpha(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
