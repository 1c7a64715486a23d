"""Every prediction code path matches a NumPy reference, for every estimator and input format."""

import copy
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import synthetic_data
from fitted_models import COUNTS, COUNTS_WITH_NAN, MODEL_FACTORIES, NAMES, compute_outputs, get_fitted_model, make_frame
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, log_expit, log_softmax, softmax

import fastlin as fl


def to_csr_with_int64_indices(X):
    X = sp.csr_array(X)
    X.indices = X.indices.astype(np.int64)
    X.indptr = X.indptr.astype(np.int64)
    return X


LAYOUT_CONVERTERS = {
    "c": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "fortran-float32": lambda X: np.asfortranarray(X, np.float32),
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "negative-stride": lambda X: np.asfortranarray(X[:, ::-1])[:, ::-1],
    "big-endian": lambda X: X.astype(">f8"),
    "int64": lambda X: X.astype(np.int64),
    "fortran-uint8": lambda X: np.asfortranarray(X, np.uint8),
    "csr": sp.csr_matrix,
    "csr-float32": lambda X: sp.csr_array(X.astype(np.float32)),
    "csr-int64": lambda X: sp.csr_array(X.astype(np.int64)),
    "csr-int64-indices": to_csr_with_int64_indices,
    "csr-float32-int64-indices": lambda X: to_csr_with_int64_indices(X.astype(np.float32)),
    "csc": sp.csc_array,
    "pandas": lambda X: pd.DataFrame(X).astype({0: int, 1: np.float32}),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-11)


def compute_untied_mask(model, X):
    """Return a mask of the rows whose two highest scores are not tied. It is all True for a binary model."""
    scores = model.decision_function(X)
    if scores.ndim == 1:
        return np.ones(len(scores), bool)
    sorted_scores = np.sort(scores)
    return sorted_scores[:, -1] - sorted_scores[:, -2] > 1e-5


def make_row_variants(x, with_feature_names):
    """Return the row `x` in each format that the single-row methods accept."""
    indices = np.flatnonzero(x)
    reversed_indices = indices[::-1]
    variants = [
        x,
        x.astype(np.float32),
        x.astype(int),
        x.tolist(),
        x[None],
        sp.csr_array(x[None]),
        (indices, x[indices]),
        (reversed_indices.tolist(), x[reversed_indices]),
        dict(enumerate(x.tolist())),
        (np.tile(indices, 2), np.tile(x[indices] / 2, 2)),  # Values at duplicate indices are summed.
    ]
    if with_feature_names:
        variants += [
            {NAMES[index]: x[index] for index in reversed_indices},
            pd.Series(x, NAMES)[::-1],
            make_frame(x[None]),
        ]
    return variants


@pytest.mark.parametrize("layout", LAYOUT_CONVERTERS)
@pytest.mark.parametrize("n_scores", [1, 3, 70])
@pytest.mark.parametrize("shape", [(1, 5), (37, 300), (9000, 70)])
def test_batch_prediction_matches_numpy_for_each_layout(layout, n_scores, shape):
    rng = np.random.default_rng(0)
    X = rng.poisson(0.7, shape).astype(float)
    coef = rng.normal(size=(n_scores, shape[1]))
    intercept = rng.normal(size=n_scores)
    model = fl.LinearClassifier.from_weights(coef, intercept, n_jobs=3)
    X_converted = LAYOUT_CONVERTERS[layout](X)

    scores = X @ coef.T + intercept
    logits = np.c_[np.zeros_like(scores), scores] if n_scores == 1 else scores
    assert_close(model.decision_function(X_converted), scores[:, 0] if n_scores == 1 else scores)
    assert_close(model.predict_proba(X_converted), softmax(logits, axis=1))
    assert_close(model.predict_log_proba(X_converted), log_softmax(logits, axis=1))
    assert (model.predict(X_converted) == logits.argmax(axis=1)).all()


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_single_row_prediction_matches_batch_for_each_row_format(name):
    model = get_fitted_model(name)
    is_untied = compute_untied_mask(model, COUNTS)
    expected = compute_outputs(model, sp.coo_array(COUNTS))  # COO input takes the fallback path.
    for method, dense_output in compute_outputs(model, COUNTS).items():
        if method == "predict":
            assert (dense_output == expected[method])[is_untied].all()
        else:
            assert_close(dense_output, expected[method])
    for row_index in np.flatnonzero(is_untied)[:8]:
        for row in make_row_variants(COUNTS[row_index], with_feature_names=hasattr(model, "feature_names_in_")):
            assert np.array_equal(model.predict_one(row), expected["predict"][row_index])
            assert_close(model.decision_function_one(row), expected["decision_function"][row_index])
            if "predict_proba" in expected:
                assert_close(model.predict_proba_one(row), expected["predict_proba"][row_index])


@pytest.mark.parametrize("name", [name for name in MODEL_FACTORIES if not name.startswith(("kernel", "multilabel"))])
def test_common_row_formats_use_compiled_fast_path(name, monkeypatch):
    model = copy.deepcopy(get_fitted_model(name))
    dict_row = {"age": 1.5} if hasattr(model, "feature_names_in_") else {1: 2}
    rows = [COUNTS[0], ([0, 2], [1.0, 3.0]), dict_row]
    expected = [model.predict_one(row) for row in rows]
    monkeypatch.setattr(type(model), "get_predictor", None)  # which every fallback path calls
    assert [model.predict_one(row) for row in rows] == expected
    assert model.predict(COUNTS[:1]).tolist() == expected[:1]


@pytest.mark.parametrize("name", ["logistic-2", "perceptron-2", "stream-2", "multinomial-nb-2", "sparsified-2"])
def test_attribute_changes_apply_to_next_prediction(name):
    model = copy.deepcopy(get_fitted_model(name))
    x = np.eye(6)[0]

    def compute_score():
        """Return the score of `x`, after checking that the batch and single-row methods agree."""
        batch_scores = model.decision_function(np.tile(x, (50_000, 1)))
        score = model.decision_function_one({"age": 1})
        assert_close(batch_scores[-1], score)
        assert model.predict_one(x) == model.predict(x[None])[0] == model.classes_[int(score > model.threshold_)]
        return score

    initial_score = compute_score()
    coef_values = model.coef_.data if sp.issparse(model.coef_) else model.coef_[0]
    coef_values[0] += 5
    assert_close(compute_score(), initial_score + 5)
    model.intercept_[0] -= 1
    assert_close(compute_score(), initial_score + 4)

    for coef in np.full((1, 6), 2.0), np.full((1, 6), 2, np.float32), [[2] * 6], sp.csr_array(np.full((1, 6), 2.0)):
        model.coef_ = coef
        model.intercept_ = np.array([1.0])
        assert_close(compute_score(), 3)

    for threshold, expected_label in (3, "no"), (2.99, "yes"), (np.inf, "no"):
        model.set_params(threshold=threshold)
        assert model.predict_one(x) == expected_label
    model.classes_ = np.array(["ham", "spam"], object)
    assert model.predict_one(x) == "ham"
    model.threshold = "high"
    with pytest.raises(TypeError, match="threshold"):
        model.predict_one(x)


def test_coef_accepts_either_memory_order_and_rejects_wrong_shape():
    model = copy.deepcopy(get_fitted_model("softmax"))
    expected = model.predict_proba(COUNTS)
    model.coef_ = np.ascontiguousarray(model.coef_)
    assert_close(model.predict_proba_one(COUNTS[3]), expected[3])
    assert_close(model.predict_proba(np.asfortranarray(COUNTS)), expected)
    model.coef_.resize((3, 8))
    with pytest.raises(ValueError, match="expecting 8 features"):
        model.predict_one(COUNTS[0])
    with pytest.raises(ValueError, match=r"shapes|scores"):
        model.predict(np.ones((2, 8)))


@pytest.mark.parametrize("make_model", [fl.Perceptron, fl.SGDClassifier, lambda: fl.Winnow("winnow2", theta=3)])
def test_online_model_predicts_while_features_and_classes_are_added(make_model):
    model = make_model()
    rng = np.random.default_rng(0)
    initial_weight = 1 if getattr(model, "variant", "") == "winnow2" else 0
    for step in range(120):
        x = {f"word{index}": float(rng.integers(1, 3)) for index in rng.integers(0, 5 + step, 4)}
        if step > 3:
            snapshot = copy.deepcopy(model)
            coef_by_feature = dict(zip(snapshot.feature_names_in_, snapshot.coef_.T, strict=True))
            dot_product = sum(coef_by_feature.get(feature, initial_weight) * value for feature, value in x.items())
            assert_close(model.decision_function_one(x), dot_product + snapshot.intercept_)
            assert model.predict_one(x) == snapshot.predict([x])[0]
        n_classes = 2 if step < 60 else 3
        model.learn_one(x, step % n_classes)
    assert "coef_" not in vars(model), "single-row prediction must not materialise coef_"


@pytest.mark.parametrize("name", ["logistic-2", "stream-4", "bernoulli-nb-2", "sparsified-2", "kernel-svm-2"])
def test_prediction_is_thread_safe(name):
    model = copy.deepcopy(get_fitted_model(name))
    expected = get_fitted_model(name).decision_function(COUNTS)
    records = make_frame().to_dict("records")

    def check_scores(seed):
        for row_index in np.random.default_rng(seed).integers(0, len(COUNTS), 150):
            assert_close(model.decision_function_one(records[row_index]), expected[row_index])
        assert_close(model.decision_function(np.tile(COUNTS, (200, 1))), np.concatenate([expected] * 200))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(check_scores, range(6)))


@pytest.mark.parametrize("layout", ["c", "float32", "fortran-float32", "int64", "csr-float32", "csr-int64", "pandas"])
@pytest.mark.parametrize("method", ["predict", "predict_proba"])
@pytest.mark.parametrize("n_scores", [1, 5])
def test_batch_prediction_memory_overhead_is_bounded(layout, method, n_scores):
    X = LAYOUT_CONVERTERS[layout](np.tile(np.arange(1.0, 41), (200_000, 1)))
    model = fl.LinearClassifier.from_weights(np.ones((n_scores, 40)), n_jobs=2)
    predict = getattr(model, method)
    predict(X)  # The warm-up call excludes one-time allocations from the measurement.
    tracemalloc.start()
    output = predict(X)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    max_overhead_bytes = 10e6 if layout == "pandas" else 1.5e6
    assert peak_bytes - output.nbytes < max_overhead_bytes


def test_probabilities_are_numerically_stable_for_extreme_scores():
    scores = np.array([[1000, -1000, 0], [-1000, -1001, -1002], [1e150, 0, -1e150], [1e300, 1e300, 0]])
    for multi_class, logits in ("multinomial", scores), ("ovr", log_expit(scores)):
        model = fl.LinearClassifier.from_weights(np.eye(3), multi_class=multi_class)
        assert_close(model.predict_log_proba(scores), log_softmax(logits, axis=1))
        assert_close(model.predict_proba(scores), softmax(logits, axis=1))
        assert_close([model.predict_proba_one(row) for row in scores], softmax(logits, axis=1))


@pytest.mark.parametrize("name", ["logistic-2", "softmax", "stream-2", "sparsified-2", "kernel-svm-2", "from-weights"])
@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([1, 2, 3], "has 3 features.* expecting 6"),
        ([0, 0, 0, np.nan, 0, 0], "NaN at .*column 3"),
        ({3: np.inf}, "infinity at column 3"),
        (([6], [1.0]), "column 6, which is not among"),
        (([-1], [1.0]), "index -1"),
        ({0: "many"}, "must hold numbers"),
        (np.ones((2, 6)), "one row"),
        (None, "one row"),
    ],
)
def test_predict_one_rejects_invalid_row(name, x, message):
    with pytest.raises((ValueError, TypeError), match=message):
        get_fitted_model(name).predict_one(x)


def test_prediction_validates_feature_names_and_model_state():
    with pytest.raises(ValueError, match="feature 'agee', which is not among"):
        get_fitted_model("logistic-2").predict_one({"agee": 1})
    with pytest.raises(ValueError, match=r"Row 1 of X.*'agee'"):
        get_fitted_model("logistic-2").predict([{"age": 1}, {"agee": 1}])
    with pytest.raises(ValueError, match="have no names"):
        get_fitted_model("softmax").predict_one({"age": 1})
    with pytest.raises(ValueError, match="same order"):
        get_fitted_model("logistic-2").predict(make_frame()[NAMES[::-1]])

    # A model built by from_weights ignores unknown features, but still validates their values.
    assert get_fitted_model("from-weights").decision_function_one({"new": 7, "age": 2}) == 1.75
    with pytest.raises(ValueError, match="NaN at feature 'new'"):
        get_fitted_model("from-weights").predict_one({"new": np.nan})

    with pytest.raises(fl.NotFittedError):
        fl.LinearSVC().predict_one([1])
    with pytest.raises(AttributeError, match="probability=True"):
        get_fitted_model("svm-2").predict_proba_one(COUNTS[0])


@pytest.mark.parametrize("layout", ["c", "fortran", "float32", "csr", "csc", "pandas"])
@pytest.mark.parametrize("n_scores", [1, 3])
def test_nan_error_reports_row_and_column_in_large_batch(layout, n_scores):
    X = np.ones((40_000, 30))
    X[39_000, 7] = np.nan
    with pytest.raises(ValueError, match="NaN at row 39000, column 7"):
        fl.LinearClassifier.from_weights(np.zeros((n_scores, 30))).predict(LAYOUT_CONVERTERS[layout](X))


@given(st.data(), st.sampled_from(["svm-2", "softmax", "bernoulli-nb-4", "stream-2"]), st.booleans())
def test_predict_rejects_corrupt_sparse_matrix(data, name, use_int64_indices):
    X = to_csr_with_int64_indices(COUNTS) if use_int64_indices else sp.csr_array(COUNTS)
    index_array = data.draw(st.sampled_from([X.indices, X.indptr]))
    invalid_values = [-1, -(2**31), 2**31 - 1, 10_000]
    if use_int64_indices:
        invalid_values += [2**32, -(2**63), 2**63 - 1]
    invalid_value = data.draw(st.sampled_from(invalid_values))
    position = data.draw(st.integers(0, len(index_array) - 1))
    index_array[position] = invalid_value
    with pytest.raises(ValueError, match="inconsistent"):
        get_fitted_model(name).predict(X)


@pytest.mark.parametrize("name", ["multinomial-nb-4", "complement-nb-2", "bernoulli-nb-nan", "lda-4", "fisher-2"])
def test_single_row_with_missing_values_matches_batch(name):
    model = get_fitted_model(name)
    X = COUNTS_WITH_NAN[:20]
    assert_close([model.decision_function_one(x) for x in X], model.decision_function(X))


def test_predict_one_adds_no_attributes_and_model_remains_picklable():
    model = MODEL_FACTORIES["logistic-2"]()
    attributes_before = set(vars(model))
    label = model.predict_one({"age": 9})
    assert set(vars(model)) == attributes_before
    assert type(label) is str
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        restored = pickle.loads(pickle.dumps(model, protocol))
        assert restored.predict_one({"age": 9}) == label


def test_from_weights_scores_word_counts():
    model = fl.LinearClassifier.from_weights({"awesome": 1.5, "awful": -2.0}, intercept=0)
    review = {"awesome": 2, "awful": 1, "sushi": 3}
    assert model.decision_function_one(review) == 1.0
    assert model.decision_function([review, {}, {"awful": 1}]).tolist() == [1, 0, -2]
    assert_close(model.predict_proba(review), expit([[-1, 1]]))
    assert model.score([review, {"awful": 1}], [1, 1]) == 0.5
    assert fl.LinearSVC.from_weights([1.0], classes=["spam", "ham"]).predict_one([2]) == "ham"

    topic_model = fl.LinearClassifier.from_weights({"sport": {"goal": 2}, "law": {"court": 1}, "art": {}}, {"art": 0.5})
    assert topic_model.predict([{"goal": 1}, {"court": 1}, {}]).tolist() == ["sport", "law", "art"]

    # After fit, the model no longer ignores unknown features.
    X, y = synthetic_data.make_dense()
    with pytest.raises(ValueError, match="'new'"):
        model.fit(pd.DataFrame(X).add_prefix("x"), y).predict_one({"new": 1})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": {}}, "a weight for each feature"),
        ({"weights": {"a": np.nan}}, "finite, and is not at 'a'"),
        ({"weights": {"a": "big"}}, "must hold numbers"),
        ({"weights": {1: 2.0}}, "feature names"),
        ({"weights": [1], "intercept": [1, 2]}, "intercept must be"),
        ({"weights": [1], "classes": [1, 1]}, "2 different labels"),
        ({"weights": [1], "loss": "none"}, "loss must be"),
    ],
)
def test_from_weights_rejects_invalid_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fl.LinearClassifier.from_weights(**arguments)


@pytest.mark.parametrize("name", ["multinomial-nb-2", "complement-nb-4", "bernoulli-nb-2", "lda-2", "lda-4"])
def test_prediction_with_missing_values_never_uses_stale_coefficients(name):
    model = copy.deepcopy(get_fitted_model(name))
    initial_scores = model.decision_function(COUNTS_WITH_NAN)
    model.intercept_ = model.intercept_ + 10
    assert_close(model.sparsify().decision_function(COUNTS_WITH_NAN), initial_scores + 10)
    model.coef_ = 2 * model.coef_
    with pytest.raises(ValueError, match="coef_ was modified"):
        model.predict(COUNTS_WITH_NAN)


def test_dataframe_and_series_features_are_matched_by_name():
    incomplete_row = make_frame().iloc[0].drop("z")
    with pytest.raises(ValueError, match="missing:\n- z"):
        get_fitted_model("logistic-2").predict_one(incomplete_row)
    model = fl.LinearClassifier.from_weights(pd.DataFrame({"awesome": [1.5], "awful": [-2.0], "fine": [9.0]}))
    assert model.decision_function(pd.DataFrame({"awful": [1], "id": ["a"], "awesome": [2]})).tolist() == [1]
