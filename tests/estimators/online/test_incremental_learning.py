"""Behaviour that all online estimators share across `fit`, `partial_fit` and `learn_one`."""

import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import synthetic_data
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.metrics import log_loss

from fastlin import ConvergenceWarning, NotFittedError, Perceptron, SGDClassifier, Winnow

X = np.abs(synthetic_data.make_dense(240, 19)[0]) * (np.random.default_rng(0).random((240, 19)) < 0.5)
y = (X[:, 0] + X[:, 1] > 0.6).astype(int)
Y_MULTICLASS = synthetic_data.make_multiclass_labels(X, 11)[::-1]
MODELS = [
    Perceptron(),
    Perceptron(penalty="elasticnet", margin=1, eta0=0.1),
    Winnow(),
    Winnow("winnow2", theta=3, average=True),
    SGDClassifier(),
    SGDClassifier("log_loss", penalty="l1", average=30),
    SGDClassifier("modified_huber", learning_rate="ftrl", eta0=0.3),
    SGDClassifier("log_loss", learning_rate="optimal", alpha=0.003, average=True),
    SGDClassifier(learning_rate="pa2", eta0=0.3),
]
parametrize_targets = pytest.mark.parametrize("y_train", [y, Y_MULTICLASS], ids=["binary", "multiclass"])


@pytest.fixture(params=MODELS, ids=repr)
def model(request):
    return clone(request.param)


def get_weights(model):
    return np.c_[model.coef_, model.intercept_]


def assert_same_model(actual, expected, tolerance=0):
    np.testing.assert_allclose(get_weights(actual), get_weights(expected), rtol=tolerance, atol=tolerance)
    assert actual.classes_.tolist() == expected.classes_.tolist()
    assert (actual.mistakes_, actual.t_) == (expected.mistakes_, expected.t_)


def learn_each_row(model, rows, labels):
    for x, label in zip(rows, labels, strict=True):
        model.learn_one(x, label)
    return model


@parametrize_targets
@pytest.mark.parametrize("pass_classes", [False, True])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_partial_fit_is_bitwise_independent_of_batch_size(model, y_train, pass_classes, layout):
    X_train = layout(X)
    classes = np.unique(y_train) if pass_classes else None
    expected = clone(model).partial_fit(X_train, y_train, classes)
    for batch_size in 1, 7:
        batched = clone(model)
        for start in range(0, len(y), batch_size):
            batched.partial_fit(X_train[start : start + batch_size], y_train[start : start + batch_size], classes)
        assert_same_model(batched, expected)
        assert batched.history_ == expected.history_


@parametrize_targets
def test_unshuffled_epoch_equals_partial_fit(model, y_train):
    fitted = clone(model).set_params(shuffle=False, max_iter=1, tol=None).fit(X, y_train)
    assert_same_model(fitted, model.partial_fit(X, y_train, np.unique(y_train)))
    assert fitted.progressive_loss_ == model.progressive_loss_


@parametrize_targets
@pytest.mark.parametrize(
    "X_train", [X.astype(np.float32), X > 0.5, (X > 0.5) * 0.1], ids=["float32", "boolean", "ties"]
)
def test_fit_is_independent_of_input_layout(model, y_train, X_train):
    expected = model.set_params(max_iter=4, tol=None).fit(X_train.astype(float), y_train)
    X_int64_indices = sp.csr_array(X_train)
    X_int64_indices.indices = X_int64_indices.indices.astype(np.int64)
    X_int64_indices.indptr = X_int64_indices.indptr.astype(np.int64)
    variants = [
        X_train,
        np.asfortranarray(X_train),
        sp.csr_matrix(X_train),
        sp.csc_array(X_train),
        X_int64_indices,
        pd.DataFrame(X_train),
    ]
    for X_converted in variants:
        assert_same_model(clone(model).fit(X_converted, y_train), expected, 1e-9)


@parametrize_targets
def test_learn_one_is_independent_of_row_format(model, y_train):
    expected = clone(model).partial_fit(X, y_train)
    feature_names = [f"f{j}" for j in range(19)]
    assert_same_model(learn_each_row(clone(model), X, y_train), expected)
    row_converters = [
        list,
        lambda x: x[None],
        lambda x: np.repeat(x, 2)[::2],
        lambda x: sp.csr_array(x[None]),
        lambda x: (np.flatnonzero(x).astype(np.int32), x[x != 0]),
        # Unsorted, duplicate indices: each value is split between two entries.
        lambda x: ([*range(18, -1, -1), *range(19)], [*x[::-1] / 2, *x / 2]),
        lambda x: {j: value for j, value in enumerate(x.tolist()) if value},
        lambda x: dict(zip(feature_names, x, strict=True)),
        lambda x: pd.Series(x, feature_names),
    ]
    for convert_row in row_converters:
        assert_same_model(learn_each_row(clone(model), map(convert_row, X), y_train.tolist()), expected, 1e-9)


def test_learn_one_adds_named_features_in_order_of_appearance():
    model = SGDClassifier("log_loss")
    for _ in range(20):
        model.learn_one({}, "ham")
        model.learn_one({"cheap": 2, "pills": True}, "spam")
        model.learn_one({"hello": 1.0}, "ham")
    assert model.feature_names_in_.tolist() == ["cheap", "pills", "hello"]
    assert model.learn_one({"lunch": np.float32(1)}, "ham").feature_names_in_[-1] == "lunch"
    X_test = pd.DataFrame([[2, 1, 0, 0], [0, 0, 1, 1]], columns=model.feature_names_in_)
    assert model.predict(X_test).tolist() == ["spam", "ham"]


def test_model_trained_on_sparse_indices_accepts_more_features():
    model = Perceptron(average=False).learn_one(([0], [1.0]), 0).learn_one({2: 2.0}, 1)
    assert model.decision_function(np.eye(5)).tolist() == [-1, 0, 2, 0, 0]
    assert model.partial_fit(np.eye(5)[4:], [1]).coef_.tolist() == [[-1, 0, 2, 0, 1]]
    with pytest.raises(ValueError, match="index 5, but the model has 5"):
        model.learn_one({5: 1.0}, 1)


@parametrize_targets
def test_training_resumes_bitwise_after_pickle_and_deepcopy(model, y_train):
    checkpoint = learn_each_row(clone(model), X[:101], y_train[:101])
    for resumed in pickle.loads(pickle.dumps(checkpoint)), copy.deepcopy(checkpoint):
        assert_same_model(learn_each_row(resumed, X[101:], y_train[101:]), clone(model).partial_fit(X, y_train))
    assert checkpoint.t_ == 102


def test_reading_scores_and_coef_does_not_modify_model(model):
    expected = clone(model)
    X_wide = sp.hstack([X, sp.csr_array((len(y), 500))]).tocsr()
    for row in range(len(y)):
        score_before = model.partial_fit(X_wide[[row]], y[[row]], [0, 1]).decision_function(X_wide[[row]])
        snapshot = model.coef_
        assert model.decision_function(X_wide[[row]]) == score_before, "reading coef_ must not change the scores"
    assert_same_model(model, expected.partial_fit(X_wide, y, [0, 1]))
    assert model.partial_fit(X_wide, 1 - y).coef_ is not snapshot
    assert (snapshot == expected.coef_).all()


@pytest.mark.parametrize("first_class", [0, 1])
@pytest.mark.parametrize("classes", [[0, 1], ["a", "b"], [1, 2]])
def test_binary_partial_fit_does_not_require_classes(first_class, classes):
    y_train = np.array(classes)[np.r_[[first_class] * 9, y[9:]]]
    for model in MODELS[0], MODELS[4], MODELS[5], MODELS[7]:
        incremental = clone(model).partial_fit(X[:9], y_train[:9])
        assert incremental.predict(X[:2]).tolist() == [classes[first_class]] * 2
        assert_same_model(incremental.partial_fit(X[9:], y_train[9:]), clone(model).partial_fit(X, y_train, classes))


def test_partial_fit_adds_new_class_unless_classes_are_fixed(model):
    # Classes 0 and 3 first occur after 50 batches of 10 rows.
    class_indices = np.r_[np.arange(500) % 2 + 1, np.arange(1500) % 4]
    X_train = np.eye(4)[class_indices]
    classes = np.array(["0new", "a", "b", "longer"])
    for batch in X_train.reshape(-1, 10, 4):
        model.partial_fit(batch, classes[batch.argmax(axis=1)].tolist())
    assert model.predict(np.eye(4)).tolist() == classes.tolist()
    fixed_model = clone(model).partial_fit(X_train[:2], ["a", "b"], classes=["b", "a"])
    with pytest.raises(ValueError, match=r"label 'c', which is not among the classes \['a', 'b'\]"):
        fixed_model.partial_fit(X_train[:2], ["a", "c"])
    with pytest.raises(ValueError, match=r"label 'c', which is not among the classes \['a', 'b'\]"):
        fixed_model.learn_one(X_train[0], "c")


def test_multiclass_model_equals_one_vs_rest_models(model):
    multiclass_model = model.partial_fit(X, Y_MULTICLASS, np.arange(11))
    for label in 0, 7, 10:
        binary_model = clone(model).partial_fit(X, label == Y_MULTICLASS, [False, True])
        np.testing.assert_allclose(get_weights(multiclass_model)[label], get_weights(binary_model)[0], atol=1e-9)


@pytest.mark.parametrize("row_index", [0, 1, 100])
@pytest.mark.parametrize("outlier", [1e30, 1e12 * 1e12])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_accuracy_recovers_after_extreme_outlier(model, row_index, outlier, layout):
    X_train = np.tile(X, (8, 1))
    y_train = np.tile(y, 8)
    clean_accuracy = clone(model).partial_fit(X_train, y_train).score(X, y)
    X_train[row_index, 0] = outlier
    y_train[row_index] = 0
    assert model.partial_fit(layout(X_train), y_train).score(X, y) > clean_accuracy - 0.05
    assert model.progressive_loss_ < 100


@parametrize_targets
def test_class_weight_equals_sample_weight_and_zero_weight_drops_row(model, y_train):
    class_weight = {0: 2.5, 1: 0.5}
    mask = np.arange(len(y)) % 3 != 1
    weighted = clone(model).set_params(class_weight=class_weight)
    weighted.partial_fit(X, y_train, np.unique(y_train), mask.astype(float))
    sample_weight = np.array([class_weight.get(label, 1) for label in y_train])
    expected = clone(model).partial_fit(X[mask], y_train[mask], np.unique(y_train), sample_weight[mask])
    assert_same_model(weighted, expected)
    model.set_params(class_weight=class_weight)
    assert_same_model(learn_each_row(clone(model), X, y_train), model.partial_fit(X, y_train))


def test_balanced_class_weight_improves_minority_recall():
    X_all, y_all = synthetic_data.make_dense(4000)
    mask = (y_all == 0) | (np.arange(4000) % 25 == 0)
    unweighted = SGDClassifier("log_loss", class_weight=None).fit(X_all[mask], y_all[mask])
    balanced = SGDClassifier("log_loss", class_weight="balanced").fit(X_all[mask], y_all[mask])
    X_minority = X_all[y_all == 1]
    assert balanced.predict(X_minority).mean() > 0.65
    assert unweighted.predict(X_minority).mean() < 0.3


def test_progressive_validation_scores_each_row_before_update():
    model = SGDClassifier("log_loss").partial_fit(X[:1], y[:1], [0, 1])
    probabilities = [0.5]
    for row in range(1, len(y)):
        probabilities.append(model.predict_proba(X[[row]])[0, 1])
        model.learn_one(X[row], y[row])
    assert model.progressive_loss_ == pytest.approx(log_loss(y, probabilities), rel=1e-12)
    margins = (2 * y - 1) * (np.array(probabilities) - 0.5)
    assert model.mistakes_ == [np.count_nonzero(margins <= 0)]
    assert model.progressive_error_ == model.mistakes_[0] / len(y)
    assert [interval["rows"] for interval in model.history_] == [1, 1, 2, 4, 8, 16, 32, 64, 112]
    assert model.history_[-1]["loss"] == pytest.approx(log_loss(y[128:], probabilities[128:]))


def test_early_stopping_holds_out_validation_rows():
    X_train, y_train = synthetic_data.make_dense(1000, 40)
    model = SGDClassifier(early_stopping=True, validation_fraction=0.2, n_iter_no_change=3).fit(X_train, y_train)
    scores = [epoch["validation_score"] for epoch in model.history_]
    assert {epoch["rows"] for epoch in model.history_} == {800}
    assert max(scores[-3:]) < max(scores[:-3]) + 1e-3
    assert 0.65 < scores[-1] < 0.9
    assert SGDClassifier(early_stopping=True).fit(X, Y_MULTICLASS).history_[-1]["rows"] >= 216
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        SGDClassifier(max_iter=2).fit(X_train, y_train)


def test_training_continues_from_user_assigned_coef(model):
    initial_coef = np.abs(np.random.default_rng(0).normal(size=(1, 19)))
    model.partial_fit(X, y)
    for assignment in "new_array", "in_place":
        if assignment == "new_array":
            model.coef_ = initial_coef.copy()
        else:
            initial_coef = 2 * initial_coef
            model.coef_[:] = initial_coef
        model.intercept_ = np.array([-3.0])
        np.testing.assert_allclose(model.decision_function(X), X @ initial_coef[0] - 3, atol=1e-12)
        np.testing.assert_allclose(get_weights(model.learn_one(X[0], 1, 0.0)), np.c_[initial_coef, -3], rtol=1e-6)


@pytest.mark.parametrize("learning_rate", ["auto", "constant"])
def test_warm_start_and_coef_init_reduce_progressive_loss(learning_rate):
    model = SGDClassifier("log_loss", learning_rate=learning_rate, eta0=0.1, max_iter=30, tol=None).fit(X, y)
    cold_start_loss = model.progressive_loss_
    initialized = clone(model).fit(X, y, model.coef_[0], model.intercept_)
    assert_same_model(initialized, model.set_params(warm_start=True).fit(X, y))
    assert initialized.progressive_loss_ < cold_start_loss / 2


def test_changed_parameters_apply_to_next_update():
    model = learn_each_row(SGDClassifier("log_loss"), X, y)
    before = get_weights(copy.deepcopy(model))
    model.learning_rate = "constant"
    model.eta0 = 1e-12
    np.testing.assert_allclose(get_weights(learn_each_row(model, X, 1 - y)), before, atol=1e-8)


INVALID_ROWS = [
    ([np.nan] * 19, "NaN at column 0"),
    (np.r_[X[0, 1:], np.inf], "infinity at column 18"),
    (np.r_[1e60, X[0, 1:]], "beyond the limit"),
    (X[0, 1:], "18 features, but Winnow is expecting 19"),
    (X[:2], "one row"),
    (-np.ones(19), "-1 at column 0"),
    (([3, 19], [1, 1]), "index 19"),
    (([-1], [1]), "index -1"),
    (([2**40], [1]), "Hash"),
    (([1.5], [1]), "integer indices"),
    (([1, 2], [1]), "2 indices and 1 values"),
    (([4], [np.nan]), "NaN at column 4"),
    ({"f3": None}, "None at 'f3'"),
    ({"f3": "1"}, "'1' at 'f3'"),
    ({"f3": np.nan}, "NaN at feature 'f3'"),
    ({"f3": -2}, "-2 at feature 'f3'"),
    ({"f3": 10**400}, "fit a float"),
    ({"typo": 1}, "'typo'"),
    ({"f3": 1, 4: 1}, "only strings"),
    ("some text", "one row"),
    (None, "one row"),
    (np.ones(19, complex), "Complex"),
    (np.ones(19, "datetime64[D]"), "numbers"),
]


@pytest.mark.parametrize(("x", "message"), INVALID_ROWS)
def test_learn_one_rejects_invalid_row_without_modifying_model(x, message):
    frame = pd.DataFrame(X, columns=[f"f{j}" for j in range(19)])
    model = Winnow("winnow2").partial_fit(frame, y).learn_one(X[0], 0)
    before = pickle.dumps(model)
    for label in 1, 5:
        with pytest.raises((ValueError, TypeError), match=message):
            model.learn_one(x, label)
    assert pickle.dumps(model) == before


def copy_x_with_entry(value):
    X_modified = X.copy()
    X_modified[200, 3] = value
    return X_modified


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": copy_x_with_entry(np.nan)}, "NaN at row 200, column 3"),
        ({"X": sp.csr_array(copy_x_with_entry(np.inf))}, "infinity at row 200, column 3"),
        ({"X": sp.csr_array(copy_x_with_entry(-1))}, "-1 at row 200, column 3"),
        ({"y": np.r_[Y_MULTICLASS[1:], np.nan]}, "missing label at row 239"),
        ({"y": Y_MULTICLASS[1:]}, "240 rows and 239 labels"),
        ({"sample_weight": np.r_[y[1:], -1]}, "row 239"),
        ({"sample_weight": 1e31}, "exceeds the limit"),
    ],
)
def test_invalid_batch_raises_without_modifying_model(method, arguments, message):
    model = Winnow("winnow2").partial_fit(X, y)
    unfitted = Winnow("winnow2")
    before = pickle.dumps(model)
    for estimator in model, unfitted:
        with pytest.raises(ValueError, match=message):
            getattr(estimator, method)(**{"X": X, "y": Y_MULTICLASS} | arguments)
    assert pickle.dumps(model) == before
    with pytest.raises(NotFittedError):
        unfitted.predict(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.partial_fit(X[:, 1:], y), "18 features"),
        (lambda model: model.partial_fit(X, y.astype(str)), "mixes labels"),
        (lambda model: model.partial_fit(X, y, classes=[1, 2]), "not the same as on the last call"),
        (lambda model: model.partial_fit(X, Y_MULTICLASS, classes=[0, 1, 2]), "label 3"),
        (lambda model: model.learn_one(X[0], None), "missing label"),
        (lambda model: model.learn_one(X[0], 0.5), "continuous"),
        (lambda model: model.learn_one(X[0], 1, -1), "sample_weight"),
        (lambda model: model.learn_one({"word": 1}, 1), "have no names"),
        (lambda model: model.fit(X, y, np.ones(3)), r"coef_init has shape \(3,\)"),
        (lambda model: clone(model).set_params(class_weight="balanced").partial_fit(X, y), "all labels at once"),
        (lambda model: clone(model).set_params(learning_rate="pa1", loss="log").fit(X, y), "requires loss='hinge'"),
        (lambda model: clone(model).set_params(learning_rate="optimal", alpha=0).fit(X, y), "alpha"),
        (lambda model: clone(model).set_params(average="auto").fit(X, y), "average"),
        (lambda model: Winnow("winnow1").learn_one({"word": 1}, 1), "theta"),
        (lambda model: Winnow(promotion=1).fit(X, y), "promotion"),
    ],
)
def test_invalid_arguments_raise_without_modifying_model(call, message):
    model = SGDClassifier().partial_fit(X, y)
    before = pickle.dumps(model)
    with pytest.raises((ValueError, TypeError), match=message):
        call(model)
    assert pickle.dumps(model) == before


@given(st.sampled_from(MODELS), st.integers(0, 10**6), st.integers(1, 5), st.integers(-60, 49), st.integers(-30, 29))
def test_model_stays_finite_for_any_value_and_weight_scale(model, seed, n_classes, value_exponent, weight_exponent):
    rng = np.random.default_rng(seed)
    min_exponent = value_exponent - rng.integers(1, 120)
    X_train = 10.0 ** rng.uniform(min_exponent, value_exponent, (40, 3))
    X_train *= rng.random((40, 3)) < 0.7
    sample_weight = 10.0 ** rng.uniform(-30, weight_exponent + 1, 40)
    model = clone(model).partial_fit(X_train, rng.integers(n_classes, size=40), sample_weight=sample_weight)
    assert np.isfinite(get_weights(model)).all()
    assert np.isfinite(model.progressive_loss_)


def test_memory_usage_does_not_grow_during_training(model):
    def train_and_measure(n_epochs):
        for _ in range(n_epochs):
            model.partial_fit(X, Y_MULTICLASS)
            learn_each_row(model, X[:20], Y_MULTICLASS[:20])
            model.predict(X[:1])
        return tracemalloc.get_traced_memory()[0], len(pickle.dumps(model))

    tracemalloc.start()
    try:
        early_memory, early_pickle_size = train_and_measure(20)
        late_memory, late_pickle_size = train_and_measure(200)
    finally:
        tracemalloc.stop()
    assert late_memory < early_memory + 10_000
    assert late_pickle_size == early_pickle_size


X_GAUSSIAN = np.random.default_rng(0).normal(size=(4000, 5))
TRUE_COEF = np.array([[3, 1, -1, 0.5, 0]])
Y_SEPARABLE = (X_GAUSSIAN @ TRUE_COEF[0] > 0).astype(int)
Y_THREE_CLASSES = X_GAUSSIAN[:, :3].argmax(axis=1)


@pytest.mark.parametrize("loss", ["hinge", "log_loss", "squared_hinge"])
@pytest.mark.parametrize("row_index", [10, 2000])
@pytest.mark.parametrize("sentinel", [999, 99999])
def test_sentinel_value_does_not_stall_learning_of_its_feature(loss, row_index, sentinel):
    X_train = X_GAUSSIAN.copy()
    y_train = Y_SEPARABLE.copy()
    X_train[row_index, 0] = sentinel
    y_train[row_index] = 0
    min_accuracy = 0.88 if loss == "squared_hinge" else 0.96
    assert SGDClassifier(loss).partial_fit(X_train, y_train).score(X_GAUSSIAN, Y_SEPARABLE) > min_accuracy


@pytest.mark.parametrize("new_params", [{"eta0": 0.003}, {"alpha": 0.1}, {"beta": 50}, {"penalty": "l1"}], ids=str)
@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("learning_rate", ["auto", "adagrad", "ftrl"])
def test_changing_parameters_preserves_weights(learning_rate, average, new_params):
    model = SGDClassifier("log_loss", learning_rate=learning_rate, eta0=0.3, average=average).partial_fit(
        X_GAUSSIAN + 1, Y_SEPARABLE
    )
    before = get_weights(model)
    model.set_params(**new_params).learn_one(X_GAUSSIAN[0], 1, 0)
    np.testing.assert_allclose(get_weights(model), before, atol=1e-5)


@pytest.mark.parametrize("weight", [0, 1])
@pytest.mark.parametrize("model", [Perceptron(), Winnow(), SGDClassifier(), SGDClassifier(average=True)], ids=repr)
def test_late_single_row_class_does_not_dominate_predictions(model, weight):
    model = clone(model).partial_fit(np.tile(X_GAUSSIAN, (25, 1)), np.tile(Y_THREE_CLASSES, 25))
    model.learn_one(X_GAUSSIAN[0], 9, weight)
    model.partial_fit(X_GAUSSIAN, Y_THREE_CLASSES)
    max_fraction = 0.2 if isinstance(model, Winnow) else 0.1
    assert (model.predict(X_GAUSSIAN) == 9).mean() < max_fraction

    binary_model = clone(model).partial_fit(X_GAUSSIAN[:1], [True], [False, True], weight)
    binary_model.partial_fit(X_GAUSSIAN, np.zeros(len(X_GAUSSIAN), dtype=bool))
    if isinstance(model, Perceptron | Winnow):
        np.testing.assert_allclose(get_weights(model)[3], get_weights(binary_model)[0], atol=1e-9)


def test_training_continues_from_manually_set_attributes():
    def make_manual_model(classes=(0, 1)):
        model = SGDClassifier("log_loss")
        model.classes_ = np.array(classes)
        model.coef_ = 3 * TRUE_COEF
        model.intercept_ = np.zeros(1)
        return model

    assert (
        make_manual_model().learn_one(dict(enumerate(X_GAUSSIAN[0])), Y_SEPARABLE[0]).score(X_GAUSSIAN, Y_SEPARABLE)
        > 0.97
    )
    expected = make_manual_model().partial_fit(X_GAUSSIAN[:50], Y_SEPARABLE[:50])
    assert expected.score(X_GAUSSIAN, Y_SEPARABLE) > 0.9
    assert_same_model(learn_each_row(make_manual_model(), X_GAUSSIAN[:50], Y_SEPARABLE[:50]), expected)
    with pytest.raises(ValueError, match="classes_ was modified"):
        make_manual_model((1, 0)).partial_fit(X_GAUSSIAN, Y_SEPARABLE, classes=[0, 1])


def test_mixed_int_and_float_labels_keep_precision():
    model = SGDClassifier().learn_one(X[0], 2**53 + 1).learn_one(X[1], 3.0).learn_one(X[0], 2**53 + 1)
    assert model.classes_.tolist() == [3, 2**53 + 1]


def test_converged_perceptron_is_unchanged_by_correctly_classified_rows():
    model = Perceptron(n_iter_no_change=1000).fit(X_GAUSSIAN[:300], Y_SEPARABLE[:300])
    before = get_weights(model)
    np.testing.assert_allclose(get_weights(model.partial_fit(X_GAUSSIAN[:300], Y_SEPARABLE[:300])), before, rtol=1e-12)


def test_wide_perceptron_averages_identically_in_fit_and_partial_fit():
    X_train, y_train = synthetic_data.make_sparse(300, 70_000, 120)
    X_train.data[5000] = 1e30
    incremental = Perceptron().partial_fit(X_train, y_train).partial_fit(X_train, y_train)
    fitted = Perceptron(shuffle=False, max_iter=2, tol=None, average=True).fit(X_train, y_train)
    np.testing.assert_allclose(get_weights(fitted), get_weights(incremental), atol=1e-12)
