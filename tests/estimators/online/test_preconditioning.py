"""The online estimators on features with an offset or an outlier, and the default `eta0`."""

import pickle

import numpy as np
import online_reference
import pandas as pd
import pytest
import scipy.sparse as sp
import synthetic_data
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastlin
from fastlin import ConvergenceWarning, LogisticRegression, Perceptron, SGDClassifier, Winnow

pytestmark = pytest.mark.filterwarnings("ignore:.*may not be separable")

DEFAULT_MODELS = [SGDClassifier(), SGDClassifier("log_loss"), Perceptron(), Winnow()]
STORAGE_MODELS = [
    *DEFAULT_MODELS,
    SGDClassifier("log_loss", penalty="l1", average=10),
    SGDClassifier("log_loss", learning_rate="ftrl"),
    Perceptron(penalty="l2"),
    Perceptron(penalty="elasticnet"),
]
OFFSETS = {"year": (2010, 6), "unix_time": (1.7e9, 1e7), "temperature": (37, 0.5), "height": (170, 10), "log": (-9, 1)}
parametrize_default_models = pytest.mark.parametrize("model", DEFAULT_MODELS, ids=repr)
parametrize_storage_models = pytest.mark.parametrize("model", STORAGE_MODELS, ids=repr)


def make_problem(mean, std, n_samples=3000):
    """Return X and y. Only column 0, which has this mean and std, is informative. The best accuracy is about 0.92."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_samples, 4))
    y = (X[:, 0] + 0.25 * rng.normal(size=n_samples) > 0.3).astype(int)
    X[:, 0] = mean + std * X[:, 0]
    return X, y


def make_changing_stream(n_classes):
    """Return X and y with an outlier, and with offset columns that drift, have gaps, appear and disappear."""
    X, y = make_problem(37, 0.5, 600)
    rng = np.random.default_rng(1)
    steps = np.arange(len(y))
    X[:, 1:] *= rng.random((len(y), 3)) < 0.5
    X[0, 1] = 9999
    offset_columns = 20 + rng.normal(size=(len(y), 4))
    offset_columns[:, 0] += steps / 20
    offset_columns[:, 1] *= steps % 97 != 50
    offset_columns[:, 2] *= steps > 100
    offset_columns[:, 3] *= steps < 100
    if n_classes == 3:
        y = np.where((X[:, 2] > 0.5) & (steps > 40), 2, y)
    return np.c_[X, offset_columns], y


def get_weights(model):
    return np.c_[model.coef_, model.intercept_]


def compute_baseline_accuracy(X, y):
    return LogisticRegression().fit(X, y).score(X, y)


@parametrize_default_models
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("offset", OFFSETS)
def test_default_model_learns_feature_with_offset(model, method, offset):
    X, y = make_problem(*OFFSETS[offset])
    fitted = getattr(clone(model), method)(X, y)
    assert fitted.score(X, y) > compute_baseline_accuracy(X, y) - 0.02


@parametrize_default_models
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(("mean", "std"), [(0, 1), (37, 0.5)])
@pytest.mark.parametrize("row_index", [0, 1, 16, 40])  # row 16 is the first after the feature is centred
def test_default_model_recovers_from_sentinel(model, method, mean, std, row_index):
    X, y = make_problem(mean, std)
    X_train = X.copy()
    X_train[row_index, 0] = 9999
    y[row_index] = 0
    fitted = getattr(clone(model), method)(X_train, y)
    assert fitted.score(X, y) > compute_baseline_accuracy(X, y) - 0.02


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_sparse_feature_recovers_from_sentinel_in_first_row(fit_intercept):
    X, _ = make_problem(0, 1)
    y = X[:, 0] > 0
    is_present = np.random.default_rng(1).random(len(y)) < 0.1
    X[:, 0] *= is_present
    X_train = X.copy()
    X_train[0, 0] = 9999
    model = SGDClassifier(fit_intercept=fit_intercept).partial_fit(sp.csr_array(X_train), y)
    assert model.score(X[is_present], y[is_present]) > 0.8


@parametrize_default_models
def test_feature_that_appears_later_is_centered(model):
    X, y = make_problem(2010, 6, 4000)
    model = clone(model)
    for step, (x, label) in enumerate(zip(X.tolist(), y.tolist(), strict=True)):
        model.learn_one({"noise": x[1], "year": x[0]} if step > 100 else {"noise": x[1]}, label)
    assert model.score(pd.DataFrame({"noise": X[:, 1], "year": X[:, 0]}), y) > 0.89


@parametrize_default_models
def test_uninformative_timestamp_and_constant_do_not_prevent_learning(model):
    X, y = make_problem(0, 1)
    X[:, 1] = 1.7e9 + np.arange(len(y)) / 1000
    X[:, 2] = 2024
    assert clone(model).partial_fit(X, y).score(X, y) > 0.89


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_preconditioned_updates_match_reference(layout):
    X, y = make_problem(37, 0.5, 300)
    X[:, 1] += 20 + np.arange(len(y)) / 20
    X[0, 2] = 60
    sample_weight = np.random.default_rng(1).uniform(0.5, 2, len(y))
    y_signed = 2 * y - 1

    model = Perceptron().partial_fit(layout(X), y, [0, 1], sample_weight)
    expected = online_reference.fit_perceptron(X, y_signed, sample_weight, average=True, precondition=True)
    assert_allclose(get_weights(model)[0], np.append(*expected), rtol=1e-9)
    model = SGDClassifier("log_loss", alpha=0.01).partial_fit(layout(X), y, [0, 1], sample_weight)
    expected = online_reference.fit_normalized_sgd(X, y_signed, sample_weight, l2_strength=0.01)
    assert_allclose(get_weights(model)[0], np.append(*expected), rtol=1e-3, atol=1e-4)


@parametrize_storage_models
@pytest.mark.parametrize("n_classes", [2, 3])
def test_model_is_independent_of_batches_checkpoints_and_row_format(model, n_classes, tmp_path):
    X, y = make_changing_stream(n_classes)
    sample_weight = (np.arange(len(y)) % 17 != 16).astype(float)  # some windows end at a row of weight 0
    expected = get_weights(clone(model).partial_fit(X, y, sample_weight=sample_weight))

    batched = clone(model)
    for index, rows in enumerate(np.split(np.arange(len(y)), [1, 16, 17, 18, 33, 34, 70, 71, 136, 300])):
        batched.partial_fit(X[rows], y[rows], sample_weight=sample_weight[rows])
        if index % 3 == 2:
            fastlin.save(batched, tmp_path / f"{index}.fastlin")
            batched = fastlin.load(tmp_path / f"{index}.fastlin", mmap=True)
        else:
            batched = pickle.loads(pickle.dumps(batched))
    assert_array_equal(get_weights(batched), expected)

    from_vectors = clone(model)
    from_dicts = clone(model)
    for x, label, weight in zip(X, y.tolist(), sample_weight, strict=True):
        from_vectors.learn_one(x, label, weight)
        from_dicts.learn_one({int(column): x[column] for column in np.flatnonzero(x)[::-1]}, label, weight)
    assert_array_equal(get_weights(from_vectors), expected)
    assert_allclose(get_weights(from_dicts), expected, rtol=1e-8, atol=1e-8)
    from_csr = clone(model).partial_fit(sp.csr_array(X), y, sample_weight=sample_weight)
    assert_allclose(get_weights(from_csr), expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("average", [False, True])
def test_moving_a_center_keeps_the_scores(average):
    X, y = make_changing_stream(3)
    model = SGDClassifier("log_loss", penalty=None, average=average)
    for start, stop in (0, 128), (128, 256), (256, 512):
        before = model.partial_fit(X[start:stop], y[start:stop]).decision_function(X)
        after = pickle.loads(pickle.dumps(model)).learn_one(X[stop], y[stop], 1e-30).decision_function(X)
        assert_allclose(after, before, atol=0.02 * np.abs(before).max())  # the step also changes the learning rate


def test_year_beside_sparse_text_is_learnt():
    X_dense, y = make_problem(2010, 6)
    X = sp.hstack([synthetic_data.make_sparse(len(y), 2000, 100)[0], X_dense[:, :1]], format="csr")
    assert Perceptron().partial_fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.88
    assert SGDClassifier().partial_fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.8


def test_deferred_average_includes_centered_features():
    X_text, y = synthetic_data.make_sparse(300, 70_000, 120)
    X = sp.hstack([X_text, make_problem(170, 10, 300)[0]], format="csr")
    incremental = Perceptron().partial_fit(X, y).partial_fit(X, y)
    fitted = Perceptron(shuffle=False, max_iter=2, tol=None, average=True).fit(X, y)
    assert_allclose(get_weights(fitted), get_weights(incremental), atol=1e-9)


@parametrize_default_models
def test_ordinary_data_is_unaffected(model):
    X_dense, y_dense = synthetic_data.make_dense(500, 10)
    X_standardized = (X_dense - X_dense.mean(axis=0)) / X_dense.std(axis=0)
    X_boolean = np.random.default_rng(0).random((500, 20)) < np.linspace(0.05, 1, 20)
    for X, y in (X_standardized, y_dense), (X_boolean, y_dense), synthetic_data.make_sparse(500, 2000, 100):
        expected = clone(model).set_params(precondition=False).partial_fit(X, y)
        assert_array_equal(get_weights(clone(model).partial_fit(X, y)), get_weights(expected))


@parametrize_default_models
def test_coefficients_refer_to_original_features(model):
    X, y = make_problem(2010, 6)
    model = clone(model).partial_fit(X, y)
    score = model.decision_function_one(X[0])
    assert_allclose(score, X[0] @ model.coef_[0] + model.intercept_[0])

    model.coef_ = np.array([[1.0, 0, 0, 0]])
    model.intercept_ = np.array([-2012.0])
    assert_allclose(model.learn_one(X[0], 1, 0).decision_function(X), X[:, 0] - 2012, atol=1e-4)
    model.set_params(precondition=False)
    assert_allclose(model.learn_one(X[0], 1, 0).decision_function(X), X[:, 0] - 2012, atol=1e-3)


@pytest.mark.parametrize("model", [Perceptron(), Winnow()], ids=repr)
def test_centering_keeps_initial_coefficients(model):
    X, _ = make_problem(170, 10)
    model = clone(model).fit(X, X[:, 0] > 175, coef_init=[1, 0, 0, 0], intercept_init=[-175])
    assert (model.mistakes_, model.t_) == ([0], len(X) + 1)
    assert_allclose(get_weights(model), [[1, 0, 0, 0, -175]])


def test_model_trained_without_preconditioning_continues_without_it():
    X, y = make_problem(2010, 6, 200)
    expected = SGDClassifier(precondition=False).partial_fit(X, y)
    model = SGDClassifier(precondition=False).partial_fit(X[:10], y[:10]).set_params(precondition=True)
    assert_array_equal(get_weights(model.partial_fit(X[10:], y[10:])), get_weights(expected))


@pytest.mark.parametrize("column", [4, -2, 0.5, np.nan, 1], ids=["large", "negative", "fraction", "nan", "duplicate"])
def test_load_rejects_invalid_feature_statistics(column, tmp_path, monkeypatch):
    model = SGDClassifier().partial_fit(*make_problem(2010, 6, 100))
    model._incremental_state.state.feature_statistics[0, 0] = column
    monkeypatch.setattr("fastlin._persistence.model_file.check_model", lambda model: None)
    fastlin.save(model, tmp_path / "model")
    monkeypatch.undo()
    with pytest.raises(ValueError, match="feature statistics"):
        fastlin.load(tmp_path / "model")


@pytest.mark.parametrize(
    "model", [Perceptron(average=False), Perceptron(fit_intercept=False), Winnow("winnow2")], ids=repr
)
def test_classic_variant_warns_about_offset(model):
    X, y = make_problem(170, 10)
    frame = pd.DataFrame({"noise": np.abs(X[:, 1]), "height": X[:, 0]})
    with pytest.warns(ConvergenceWarning, match="'height' has a mean of 1(69|70).* standard deviation of (10|9.9)"):
        clone(model).fit(frame, y)


@pytest.mark.parametrize("learning_rate", ["adagrad", "ftrl"])
def test_default_eta0_learns_click_fields(learning_rate):
    rng = np.random.default_rng(0)
    fields = rng.zipf(1.3, (20_000, 4)) % 30
    crosses = [30 * fields[:, first] + fields[:, second] for first in range(4) for second in range(first)]
    indices = np.column_stack([fields, *crosses]) + 900 * np.arange(10)
    X = sp.csr_array((np.ones(indices.size), indices.ravel(), np.arange(0, indices.size + 1, 10)))
    y = synthetic_data.make_binary_labels(X @ rng.normal(0, 0.4, X.shape[1]), rng)

    def compute_loss(**options):
        return SGDClassifier("log_loss", learning_rate=learning_rate, **options).partial_fit(X, y).progressive_loss_

    assert compute_loss() == compute_loss(eta0=0.1)
    assert compute_loss() < compute_loss(eta0=0.01) - 0.02
