"""Containers from other libraries are converted, and raw input gets an error that names its preprocessor."""

from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastlin as fl

ESTIMATOR_CLASSES = [fl.LogisticRegression, fl.MultinomialNB, fl.LinearDiscriminantAnalysis, fl.KernelClassifier]


def make_counts(n_samples):
    X = np.random.default_rng(0).poisson(3, (n_samples, 2))
    return X, (X[:, 0] > X[:, 1]).astype(int)


class DataArray:
    """The relevant interface of `xarray.DataArray`, which has Dask's methods even if its data is in memory."""

    dims = ("sample", "feature")

    def __init__(self, array):
        self._array = array
        self.shape = array.shape
        self.ndim = array.ndim
        self.chunks = getattr(array, "chunks", None)

    @property
    def data(self):
        return self._array

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self._array, dtype)

    def __dask_graph__(self):
        return None if self.chunks is None else self._array.__dask_graph__()


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_xarray_is_out_of_core_only_if_it_wraps_a_dask_array(estimator_class):
    X, y = make_counts(50)
    expected = estimator_class().fit(X, y).decision_function(X)
    model = estimator_class().fit(DataArray(X), DataArray(y))
    np.testing.assert_array_equal(model.decision_function(DataArray(X)), expected)
    lazy_scores = model.decision_function(DataArray(da.from_array(X, 20)))
    np.testing.assert_allclose(lazy_scores.compute(scheduler="synchronous"), expected, atol=1e-12)


@pytest.mark.parametrize("n_samples", [50, 2500])  # a large frame is read column by column
@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES[:3])
def test_polars_128_bit_integers_are_converted(estimator_class, n_samples):
    X, y = make_counts(n_samples)
    frame = pl.DataFrame(X, schema={"a": pl.Int128, "b": pl.Int64})
    labels = pl.Series(y, dtype=pl.Int128)
    expected = estimator_class().fit(X, y, sample_weight=y + 1).decision_function(X)
    model = estimator_class().fit(frame, labels, sample_weight=pl.Series(y + 1, dtype=pl.Int128))
    assert model.classes_.dtype == np.int64
    np.testing.assert_allclose(model.decision_function(frame), expected, atol=1e-9)
    assert model.decision_function_one(frame[:1]) == pytest.approx(expected[0])


def test_polars_integers_beyond_64_bits_become_floats():
    frame = pl.DataFrame({"a": [2**70, 3, 3]}, schema={"a": pl.Int128})
    expected = [2.0**70, 3, 3]
    assert fl.LinearClassifier.from_weights([1.0]).decision_function(frame).tolist() == expected
    assert fl.tables.TableEncoder(numeric=["a"]).fit_transform(frame).ravel().tolist() == expected


def test_lazy_frame_error_says_to_collect_it():
    X, y = make_counts(20)
    model = fl.LogisticRegression().fit(X, y)
    lazy_frame = pl.LazyFrame(X)
    for call in (
        *(lambda cls=cls: cls().fit(lazy_frame, y) for cls in ESTIMATOR_CLASSES),
        lambda: fl.Perceptron().partial_fit(lazy_frame, y),
        lambda: fl.LogisticRegression().fit(X, lazy_frame),
        lambda: model.predict(lazy_frame),
        lambda: model.predict_one(lazy_frame),
        lambda: fl.tables.TableEncoder().fit(lazy_frame),
    ):
        with pytest.raises(fl.InputError, match=r"LazyFrame .* collect\(\)"):
            call()


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (["good film", "bad film"], "texts.*TfidfVectorizer"),
        (np.array(["good film", "bad film"]), "texts.*TfidfVectorizer"),
        (pd.Series([None, "bad film"]), "texts.*TfidfVectorizer"),
        (pl.Series(["good film", "bad film"]), "texts.*TfidfVectorizer"),
        ([{"age": 1}, {"age": 2}], "dicts.*TableEncoder.*learn_one"),
        ({"age": [1, 2]}, "mapping.*TableEncoder"),
        (pd.DataFrame({"age": [1, None], "city": [None, "Rome"]}), "'city'.*TableEncoder"),
        (pl.DataFrame({"age": [1, None], "city": [None, "Rome"]}), "'city'.*TableEncoder"),
        (Path("train.csv"), "train.csv.*read_table"),
    ],
)
def test_raw_input_error_names_the_class_that_takes_it(X, message):
    for estimator_class in *ESTIMATOR_CLASSES, fl.Perceptron:
        with pytest.raises(fl.InputError, match=message):
            estimator_class().fit(X, [0, 1])
