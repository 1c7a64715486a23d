"""Threshold tuning matches an exhaustive search, and Platt scaling matches scikit-learn's calibration."""

import copy
import json
import warnings

import numpy as np
import pytest
import synthetic_data
from fitted_models import COUNTS, MODEL_FACTORIES, Y_BINARY, Y_MULTICLASS, Y_MULTILABEL, get_fitted_model
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV, _sigmoid_calibration
from sklearn.datasets import make_blobs

import fastlin as fl
from fastlin._prediction.calibration import fit_platt_scaling

# Lists of (score, label, sample weight) tuples that contain both classes.
SCORED_ROW = st.tuples(st.integers(-4, 4), st.booleans(), st.integers(1, 3))
SCORED_ROWS = st.lists(SCORED_ROW, min_size=2, max_size=12).filter(
    lambda rows: len({label for _, label, _ in rows}) == 2
)
METRIC_CRITERIA = ["f1", "f2", "accuracy", "balanced_accuracy", "mcc"]
KEYWORD_CRITERIA = ["min_precision", "min_recall", "false_negative_cost"]
INFEASIBLE = -1


def make_identity_model():
    """Return a binary model whose score equals its single feature."""
    return fl.LinearClassifier.from_weights([1.0], classes=[False, True])


def evaluate_criterion(criterion, y, y_pred, sample_weight):
    """Return the value that `criterion` maximises, or INFEASIBLE if its constraint is violated."""
    tp = sample_weight[y & y_pred].sum()
    fp = sample_weight[~y & y_pred].sum()
    fn = sample_weight[y & ~y_pred].sum()
    tn = sample_weight[~y & ~y_pred].sum()
    precision = tp / max(tp + fp, 1)
    recall = tp / (tp + fn)
    return {
        "f1": 2 * tp / (2 * tp + fp + fn),
        "f2": 5 * tp / (5 * tp + fp + 4 * fn),
        "accuracy": tp + tn,
        "balanced_accuracy": recall + tn / (tn + fp),
        "mcc": (tp * tn - fp * fn) / max((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn), 1) ** 0.5,
        "min_precision": recall if precision >= 0.6 else INFEASIBLE,
        "min_recall": precision if recall >= 0.6 else INFEASIBLE,
        "false_negative_cost": -fp - 0.6 * fn,
    }[criterion]


@given(SCORED_ROWS, st.sampled_from(METRIC_CRITERIA + KEYWORD_CRITERIA))
def test_tuned_threshold_matches_exhaustive_search(rows, criterion):
    scores, y, sample_weight = map(np.array, zip(*rows, strict=True))
    X = scores[:, None]
    thresholds = np.arange(-4.5, 5)
    best_value = max(evaluate_criterion(criterion, y, scores > threshold, sample_weight) for threshold in thresholds)
    arguments = {criterion: 0.6} if criterion in KEYWORD_CRITERIA else {"metric": criterion}
    model = make_identity_model()
    if criterion == "min_precision" and best_value == INFEASIBLE:
        with pytest.raises(ValueError, match=r"No threshold reaches a precision of 0\.6"):
            model.tune_threshold(X, y, sample_weight=sample_weight, **arguments)
        assert model.threshold is None
    else:
        model.tune_threshold(X, y, sample_weight=sample_weight, **arguments)
        assert evaluate_criterion(criterion, y, model.predict(X), sample_weight) == pytest.approx(best_value)


def test_tune_threshold_handles_adjacent_floats_and_large_scores():
    for score in 1.0, -1e300, 1e-320:
        X = np.array([[score], [np.nextafter(score, np.inf)]])
        assert make_identity_model().tune_threshold(X, [False, True]).predict(X).tolist() == [False, True]
    assert make_identity_model().tune_threshold([[1e20], [2e20]], [True, False], min_recall=1).predict_one([1e20])


def test_callable_metric_receives_original_labels():
    X, class_indices = synthetic_data.make_dense(3000)
    y = np.array(["a", "b"])[class_indices]
    model = fl.LinearSVC().fit(X, y)

    def compute_f1(y_true, y_pred):
        is_positive = y_true == "b"
        is_predicted_positive = y_pred == "b"
        return 2 * (is_positive & is_predicted_positive).sum() / (is_positive.sum() + is_predicted_positive.sum())

    expected = compute_f1(y, model.tune_threshold(X, y).predict(X))
    assert compute_f1(y, model.tune_threshold(X, y, compute_f1).predict(X)) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("name", [name for name in MODEL_FACTORIES if name.endswith("-2")])
def test_tune_threshold_reaches_min_recall(name):
    model = copy.deepcopy(get_fitted_model(name)).tune_threshold(COUNTS, Y_BINARY, min_recall=0.95)
    assert metrics.recall_score(Y_BINARY, model.predict(COUNTS), pos_label="yes") >= 0.95


def test_tune_threshold_supports_multilabel_and_ignores_inner_estimator_threshold():
    model = copy.deepcopy(get_fitted_model("multilabel")).tune_threshold(COUNTS, Y_MULTILABEL, min_precision=0.95)
    assert metrics.precision_score(Y_MULTILABEL, model.predict(COUNTS), average="micro") >= 0.95

    def tune_kernel_threshold(inner_threshold):
        kernel_model = fl.KernelClassifier(fl.LinearSVC(threshold=inner_threshold)).fit(COUNTS, Y_BINARY)
        return kernel_model.tune_threshold(COUNTS, Y_BINARY).threshold_

    assert tune_kernel_threshold(None) == pytest.approx(tune_kernel_threshold(5))


@pytest.mark.parametrize(
    ("name", "y", "arguments", "message"),
    [
        ("softmax", Y_MULTICLASS, {}, "binary or multilabel"),
        ("svm-2", Y_BINARY, {"metric": "f1", "min_recall": 0.5}, "one criterion"),
        ("svm-2", Y_BINARY, {"metric": "auc"}, "metric"),
        ("svm-2", Y_BINARY, {"min_recall": 90}, "min_recall must be in the range"),
        ("svm-2", Y_BINARY, {"false_positive_cost": -1}, "false_positive_cost"),
        ("svm-2", ["no"] * 90, {}, "only one class"),
        ("svm-2", ["no", "maybe"] * 45, {}, "'maybe'"),
    ],
)
def test_tune_threshold_rejects_invalid_arguments(name, y, arguments, message):
    with pytest.raises(ValueError, match=message):
        get_fitted_model(name).tune_threshold(COUNTS, y, **arguments)


def test_platt_scaling_matches_sklearn():
    rng = np.random.default_rng(0)
    scores = 40 + rng.normal(size=500)
    y = rng.random(500) < expit(3 * scores - 121)
    sample_weight = np.ones(500)
    np.testing.assert_allclose(
        fit_platt_scaling(scores, y, sample_weight), -np.array(_sigmoid_calibration(scores, y)), rtol=1e-3
    )

    # Scores that are negatively correlated with y give a slope of 0 and the prior log-odds.
    prior_log_odds = np.log(y.mean() / (1 - y.mean()))
    assert fit_platt_scaling(-scores, y, sample_weight) == (0, pytest.approx(prior_log_odds, abs=0.01))


@pytest.mark.parametrize(
    "model",
    [
        fl.LinearSVC(),
        fl.LinearSVC(loss="hinge", class_weight="balanced"),
        fl.LinearSVC(max_features=5),
        fl.LinearSVC(multi_class="crammer_singer", C=0.1),
        fl.Perceptron(tol=None, max_iter=5),
        fl.SGDClassifier(),
        fl.Winnow(tol=None, max_iter=5),
        fl.FisherDiscriminant(),
        fl.KernelClassifier(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_are_calibrated_and_agree_with_predict(model, n_classes):
    X, _ = synthetic_data.make_dense(3000)
    y = synthetic_data.make_multiclass_labels(X, n_classes)
    X_train, X_test = np.split(X, [600])
    y_train, y_test = np.split(y, [600])
    assert not hasattr(model, "predict_proba")
    calibrated = copy.deepcopy(model).set_params(probability=True).fit(X_train, y_train)
    reference = CalibratedClassifierCV(model, ensemble=False).fit(X_train, y_train)

    probabilities = calibrated.predict_proba(X_test)
    assert metrics.log_loss(y_test, probabilities) < 1.03 * metrics.log_loss(y_test, reference.predict_proba(X_test))
    assert (calibrated.predict(X_test) == probabilities.argmax(axis=1)).all()
    assert (calibrated.predict_top_k(X_test, 1)[:, 0] == probabilities.argmax(axis=1)).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    uncalibrated = copy.deepcopy(model).fit(X_train, y_train)
    assert np.array_equal(calibrated.decision_function(X), uncalibrated.decision_function(X))


def test_calibration_uses_held_out_scores():
    """The features are separable noise, so calibration on training scores would give probabilities near 0 and 1."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 300))
    y = np.arange(100) % 2
    for C in 1, np.inf:
        with warnings.catch_warnings(action="ignore"):
            assert abs(fl.LinearSVC(C=C, probability=True).fit(X, y).predict_proba(X) - 0.5).max() < 0.4
    for model in fl.SGDClassifier(probability=True), fl.KernelClassifier(fl.LinearSVC(C=100, probability=True)):
        assert abs(model.fit(X, y).predict_proba(X) - 0.5).max() < 0.4, "probabilities are overconfident on noise"
    gram = X @ X.T
    precomputed_model = fl.KernelClassifier(kernel="precomputed", probability=True).fit(gram, y)
    assert abs(precomputed_model.predict_proba(gram) - 0.5).max() < 0.4


def test_calibrated_threshold_defaults_to_probability_half_and_can_be_overridden():
    model = copy.deepcopy(get_fitted_model("platt-2"))
    x_on_boundary = model.coef_[0] * (model.threshold_ - model.intercept_[0]) / (model.coef_**2).sum()
    np.testing.assert_allclose(model.predict_proba_one(x_on_boundary), 0.5)
    assert model.threshold_ != 0
    model.threshold = 0
    assert ((model.predict(COUNTS) == "yes") == (model.decision_function(COUNTS) > 0)).all()

    multilabel_model = get_fitted_model("multilabel-platt")
    assert (multilabel_model.predict(COUNTS) == (multilabel_model.predict_proba(COUNTS) > 0.5)).all()


@pytest.mark.parametrize(
    "estimator_class", [fl.LinearSVC, fl.SGDClassifier, fl.FisherDiscriminant, fl.KernelClassifier]
)
@pytest.mark.parametrize("y", [[0, 1], [0, 0, 0, 0, 0, 1], [0, 1, 2, 2, 1, 1, 1]])
def test_calibration_supports_classes_with_fewer_samples_than_folds(estimator_class, y):
    X = np.c_[y, np.arange(len(y))].astype(float)
    probabilities = estimator_class(probability=True).fit(X, y).predict_proba(X)
    assert probabilities.min() > 0
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_stale_calibration_is_never_used():
    model = fl.SGDClassifier(probability=True).fit(COUNTS, Y_BINARY)
    with pytest.raises(ValueError, match="log_loss"):
        model.partial_fit(COUNTS, Y_BINARY)
    model.set_params(probability=False).partial_fit(COUNTS, Y_BINARY)
    assert not hasattr(model, "sigmoid_")
    with pytest.raises(fl.NotFittedError, match="after the fit"):
        model.set_params(probability=True).predict_proba(COUNTS)

    svm = copy.deepcopy(get_fitted_model("platt-2")).set_params(probability=False)
    assert svm.threshold_ == 0
    assert not hasattr(svm.fit(COUNTS, Y_BINARY), "sigmoid_")


@pytest.mark.parametrize("model", [fl.LinearSVC(multi_class="crammer_singer"), fl.FisherDiscriminant()], ids=repr)
@pytest.mark.parametrize("seed", [1, 4, 5])
def test_calibration_preserves_accuracy_of_joint_multiclass_models(model, seed):
    """Only the differences between class scores are meaningful in these models."""
    X, y = make_blobs(400, centers=8, cluster_std=0.2, random_state=seed)
    uncalibrated = copy.deepcopy(model).fit(X, y)
    calibrated = copy.deepcopy(model).set_params(probability=True).fit(X, y)
    assert calibrated.score(X, y) >= uncalibrated.score(X, y) - 0.01


@pytest.mark.parametrize(
    "criterion", [{"false_negative_cost": 5}, {"metric": "f1"}, {"min_precision": 0.8}, {"min_recall": 0.9}], ids=str
)
def test_pos_label_is_equivalent_to_reversing_the_classes(criterion):
    rng = np.random.default_rng(0)
    is_bad = rng.random(200) < 0.3
    X = (rng.normal(size=200) - 2 * is_bad)[:, None]
    y = np.where(is_bad, "bad", "good")
    reversed_model = fl.LinearClassifier.from_weights([-1.0], classes=[False, True])
    expected = reversed_model.tune_threshold(X, is_bad, **criterion).predict(X)

    model = fl.LinearClassifier.from_weights([1.0], classes=["bad", "good"])
    np.testing.assert_array_equal(
        model.tune_threshold(X, y, pos_label="bad", **criterion).predict(X) == "bad", expected
    )
    threshold = model.tune_threshold(X, y, pos_label="good", **criterion).threshold
    assert threshold == model.tune_threshold(X, y, **criterion).threshold
    assert ((model.predict(X) == "bad") != expected).any()


def test_pos_label_separates_adjacent_floats():
    X = [[1.0], [np.nextafter(1.0, 2)]]
    model = fl.LinearClassifier.from_weights([1.0]).tune_threshold(X, [0, 1], pos_label=0)
    assert model.predict(X).tolist() == [0, 1]


def test_invalid_pos_label_raises():
    model = fl.LogisticRegression().fit(COUNTS, Y_BINARY)
    with pytest.raises(ValueError, match="pos_label must be one of the classes"):
        model.tune_threshold(COUNTS, Y_BINARY, pos_label="maybe")
    with pytest.raises(ValueError, match="metric is a function"):
        model.tune_threshold(COUNTS, Y_BINARY, metrics.f1_score, pos_label="yes")
    with pytest.raises(ValueError, match="requires a binary model"):
        model.fit(COUNTS, Y_MULTILABEL).tune_threshold(COUNTS, Y_MULTILABEL, pos_label=0)


PROBABILISTIC_ESTIMATORS = [
    fl.LinearClassifier(),
    fl.LogisticRegression(),
    fl.LogisticRegressionCV(Cs=2, cv=2),
    fl.LinearSVC(probability=True),
    fl.LinearSVCCV(Cs=2, cv=2, probability=True),
    fl.SGDClassifier(loss="modified_huber", tol=None, max_iter=5),
    fl.Perceptron(probability=True, tol=None, max_iter=5),
    fl.Winnow(probability=True, tol=None, max_iter=5),
    fl.MultinomialNB(),
    fl.BernoulliNB(),
    fl.ComplementNB(),
    fl.LinearDiscriminantAnalysis(),
    fl.FisherDiscriminant(probability=True),
    fl.KernelClassifier(fl.LinearSVC(threshold=0.5), probability=True),
]


@pytest.mark.parametrize("estimator", PROBABILISTIC_ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_probability_threshold_applies_to_predict_proba(estimator, tmp_path):
    fl.save(clone(estimator).set_params(probability_threshold=0.3).fit(COUNTS, Y_BINARY), tmp_path / "model")
    model = fl.load(tmp_path / "model")
    probabilities = model.predict_proba(COUNTS)[:, 1]
    for probability in 0.3, 0.6:
        assert model.probability_threshold_ == probability
        expected = model.classes_[(probabilities > probability).astype(int)].tolist()
        assert [model.predict_one(row) for row in COUNTS] == model.predict(COUNTS).tolist() == expected
        model.probability_threshold = 0.6

    model.tune_threshold(COUNTS, Y_BINARY)
    assert model.probability_threshold is None
    is_positive = model.predict(COUNTS) == model.classes_[1]
    assert (
        probabilities[~is_positive].max(initial=0) <= model.probability_threshold_ <= probabilities[is_positive].min()
    )


def test_probability_threshold_applies_to_each_calibrated_label():
    model = fl.LinearSVC(probability=True, probability_threshold=0.3).fit(COUNTS, Y_MULTILABEL)
    np.testing.assert_array_equal(model.predict(COUNTS), model.predict_proba(COUNTS) > 0.3)
    model.set_params(probability_threshold=None, threshold=0.25)
    np.testing.assert_allclose(model.probability_threshold_, expit(0.25 * model.sigmoid_[0] + model.sigmoid_[1]))


def test_kernel_classifier_uses_probability_threshold_of_its_estimator():
    model = fl.KernelClassifier(fl.LogisticRegression(probability_threshold=0.2)).fit(COUNTS, Y_BINARY)
    assert model.threshold_ == pytest.approx(np.log(0.25))
    assert model.set_params(threshold=1.0).threshold_ == 1


def test_cross_validation_scores_folds_at_the_probability_threshold():
    params = {"Cs": 2, "cv": 2, "scoring": "accuracy", "use_legacy_attributes": False}
    model = fl.LogisticRegressionCV(probability_threshold=0.1, **params).fit(COUNTS, Y_BINARY)
    expected = fl.LogisticRegressionCV(threshold=np.log(1 / 9), **params).fit(COUNTS, Y_BINARY)
    np.testing.assert_array_equal(model.scores_, expected.scores_)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (fl.LogisticRegression(probability_threshold=1), "range"),
        (fl.MultinomialNB(probability_threshold=0.2, threshold=1.0), "not both"),
        (fl.LinearSVC(probability_threshold=0.2), "requires probabilities"),
        (fl.Perceptron(probability_threshold=0.2), "requires probabilities"),
    ],
)
def test_invalid_probability_threshold_raises_in_fit(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(COUNTS, Y_BINARY)


def test_commands_take_and_report_the_threshold_in_both_units(run_command):
    fl.io.write_svmlight(COUNTS, Y_BINARY == "yes", "data.svm")
    report = run_command("fastlin train data.svm -o model --probability-threshold 0.2")
    assert "its score exceeds -1.386, which is a probability of 0.2." in report
    for option, probability in ("", 0.2), ("--threshold 0.2", expit(0.2)), ("--probability-threshold 0.7", 0.7):
        output = np.loadtxt(run_command(f"fastlin predict model data.svm {option}").splitlines()[1:], delimiter=",")
        np.testing.assert_array_equal(output[:, 0], output[:, 2] > probability)
        assert (f"a probability of {probability:.4g}." in run_command.stderr) == bool(option)
        assert f"a probability of {probability:.4g}." in run_command(f"fastlin eval model data.svm {option}")
        fields = json.loads(run_command(f"fastlin eval model data.svm --json {option}"))
        assert [fields["probability_threshold"], expit(fields["threshold"])] == pytest.approx([probability] * 2)

    assert "not allowed with" in run_command("fastlin eval model data.svm --threshold 1 --probability-threshold 0.2", 2)
    run_command("fastlin train data.svm -o model --model svm")
    assert "--probability" in run_command("fastlin predict model data.svm --probability-threshold 0.2", 1)
