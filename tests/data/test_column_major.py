"""Column-major input (CSC, Fortran order and Polars) gives the same results as row-major input."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import synthetic_data
from hypothesis import given, settings
from hypothesis import strategies as st

import fastlin as fl
from fastlin._data.adapters.dense import to_dense_array
from fastlin._data.adapters.sparse import convert_csc_to_csr
from fastlin._parallel.executor import Executor


def make_csc(rng, n_samples, n_features, nnz, dtype, index_dtype, canonical):
    """Return a CSC array with mostly short or empty columns. Unless `canonical`, indices are unsorted and repeat."""
    columns = np.sort((n_features * rng.random(nnz) ** 4).astype(int))
    data = rng.integers(1, 4, nnz).astype(dtype)
    indices = rng.integers(n_samples, size=nnz)
    indptr = np.searchsorted(columns, range(n_features + 1))
    X = sp.csc_array((data, indices, indptr), (n_samples, n_features))
    if canonical:
        X.sum_duplicates()
    X.indices = X.indices.astype(index_dtype)
    X.indptr = X.indptr.astype(index_dtype)
    return X


@settings(max_examples=60)
@given(
    st.integers(0, 10**6),
    st.sampled_from([(6, 1, 0), (7, 900, 40), (300, 5, 1500), (40, 2000, 3000), (3000, 700, 400_000)]),
    st.sampled_from([np.float64, np.float32, np.int8]),
    st.sampled_from([np.int32, np.int64]),
    st.booleans(),
    st.integers(2, 3),
)
def test_csc_conversion_counts_and_scores_match_dense(seed, dimensions, dtype, index_dtype, canonical, n_classes):
    rng = np.random.default_rng(seed)
    n_samples, n_features, nnz = dimensions
    if nnz > 10**5:
        dtype = np.float64
    X = make_csc(rng, n_samples, n_features, nnz, dtype, index_dtype, canonical)
    X_dense = X.astype(float).toarray()
    y = np.arange(n_samples) % n_classes
    sample_weight = rng.random(n_samples)
    np.testing.assert_array_equal(convert_csc_to_csr(X, Executor(3)).tocsr().toarray(), X_dense)
    weighted_indicators = np.eye(n_classes)[y].T * sample_weight
    cases = [(fl.MultinomialNB(n_jobs=3), X_dense), (fl.BernoulliNB(binarize=1.5, n_jobs=3), X_dense > 1.5)]
    for model, counts in cases:
        model.fit(X, y, sample_weight)
        np.testing.assert_allclose(model.feature_count_, weighted_indicators @ counts, atol=1e-9)
        expected = counts @ model.coef_.T + model.intercept_
        np.testing.assert_allclose(model.decision_function(X).reshape(expected.shape), expected, atol=1e-8)


@pytest.mark.parametrize("index", [-1, 300, 2**31 - 1])
def test_out_of_range_csc_row_index_raises(index):
    X, y = synthetic_data.make_sparse()
    model = fl.MultinomialNB().fit(X, y)
    X = X.tocsc()
    X.indices[-3] = index
    for call in lambda: model.predict(X), lambda: model.fit(X, y), lambda: fl.LinearSVC().fit(X, y):
        with pytest.raises(ValueError, match=r"inconsistent sparse matrix: column \d+ has an index outside"):
            call()


def make_column_major_inputs(X):
    frame = pl.DataFrame(X.T.tolist())
    return {
        "fortran": np.asfortranarray(X),
        "float32": np.asfortranarray(X, np.float32),
        "reversed columns": np.asfortranarray(X[:, ::-1])[:, ::-1],
        "row slice": np.asfortranarray(np.vstack([X, X]))[: len(X)],
        "polars": frame,
        "polars float32": frame.cast(pl.Float32),
        "polars mixed": frame.cast({"column_0": pl.Int8, "column_1": pl.Boolean, "column_2": pl.Float32}),
        "polars chunks": pl.concat([frame[:5], frame[5:]], rechunk=False),
    }


COUNTS = np.random.default_rng(0).poisson(1, (20_003, 43)).astype(float)
COUNTS[:, 1] = COUNTS[:, 1] > 0
COLUMN_MAJOR_INPUTS = make_column_major_inputs(COUNTS)


@pytest.mark.parametrize("input_format", COLUMN_MAJOR_INPUTS)
@pytest.mark.parametrize("n_classes", [2, 5, 20])
def test_column_major_conversion_counts_and_scores_match_row_major(input_format, n_classes):
    X = COLUMN_MAJOR_INPUTS[input_format]
    y = np.arange(len(COUNTS)) % n_classes
    sample_weight = 1 + COUNTS[:, 0]
    np.testing.assert_array_equal(to_dense_array(X, Executor(3)), COUNTS)
    weighted_indicators = np.eye(n_classes)[y].T * sample_weight
    for model, counts in (fl.MultinomialNB(n_jobs=3), COUNTS), (fl.BernoulliNB(n_jobs=3), COUNTS > 0):
        model.fit(X, y, sample_weight)
        np.testing.assert_array_equal(model.feature_count_, weighted_indicators @ counts)
        expected = counts @ model.coef_.T + model.intercept_
        np.testing.assert_allclose(model.decision_function(X).reshape(expected.shape), expected, atol=1e-10)


@pytest.mark.parametrize("convert", [np.asfortranarray, sp.csc_array, pl.DataFrame])
def test_missing_values_are_skipped_and_invalid_values_report_location(convert):
    X = COUNTS[:3000].copy()
    y = np.arange(3000) % 2
    X[2500, 40] = np.nan
    model = fl.MultinomialNB().fit(convert(X), y)
    np.testing.assert_allclose(model.predict_proba(convert(X)), fl.MultinomialNB().fit(X, y).predict_proba(X))
    for value in -1, np.inf:
        X[2500, 40] = value
        with pytest.raises(ValueError, match="row 2500, column 40"):
            model.fit(convert(X), y)
    with pytest.raises(ValueError, match="infinity at row 2500, column 40"):
        model.predict(convert(X))


def test_error_names_polars_string_column():
    frame = pl.DataFrame({"x": COUNTS[:, 0], "city": ["Oslo"] * len(COUNTS)})
    with pytest.raises(ValueError, match="'city'"):
        fl.MultinomialNB().fit(frame, COUNTS[:, 1])


def test_pandas_subclass_with_get_columns_method_is_not_read_as_polars():
    class CustomFrame(pd.DataFrame):
        def get_columns(self):
            return list(self.columns)

    X, y = synthetic_data.make_dense(3000, 4)
    model = fl.LogisticRegression().fit(CustomFrame(X), y)
    np.testing.assert_array_equal(model.predict(CustomFrame(X)), fl.LogisticRegression().fit(X, y).predict(X))
