"""Invalid input raises an error that names the cause and location, and preserves the previous fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import synthetic_data
from hypothesis import given
from hypothesis import strategies as st

from fastlin import ConvergenceWarning, LinearClassifier, LinearSVC, LogisticRegression, NotFittedError

X, y = synthetic_data.make_dense(20, 4)


def copy_with_value(array, index, value, dtype=None):
    array = np.array(array, dtype=dtype)
    array[index] = value
    return array


def make_corrupt_matrix(sparse_class=sp.csr_matrix, **transforms):
    """Convert X to `sparse_class`, then apply each of `transforms` to the attribute of the same name."""
    matrix = sparse_class(X)
    for attribute, transform in transforms.items():
        setattr(matrix, attribute, transform(getattr(matrix, attribute)))
    return matrix


INVALID_X_CASES = [
    *(
        (convert(copy_with_value(X, (row, 2), value)), f"{description} at row {row}, column 2")
        for value, description in [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity"), (1e100, r"1e\+100")]
        for convert in (np.asarray, np.asfortranarray, sp.csr_matrix, sp.csc_array)
        for row in (0, 5, 19)
    ),
    (copy_with_value(X, (5, 2), np.nan).astype(np.float32), "NaN at row 5, column 2"),
    (copy_with_value(X, (slice(None), 1), 1e200), "column 1, beyond the limit"),
    (pd.DataFrame(copy_with_value(X, (5, 2), np.nan), columns=list("abcd")), r"NaN at row 5, column 2 \('c'\)"),
    (pd.DataFrame(copy_with_value(X, (5, 2), np.nan)).astype("Float64"), "NaN at row 5, column 2"),
    (np.ma.masked_equal(copy_with_value(X, (5, 2), 99), 99), "row 5, column 2"),
    (copy_with_value(X, (5, 2), None, object), "NaN at row 5, column 2"),
    (pd.DataFrame(X, columns=list("abcd")).assign(c="red"), r"column 2 \('c'\).*'red'"),
    (pd.DataFrame(X, columns=list("abcd")).assign(b=pd.Timestamp(0)), r"column 1 \('b'\)"),
    (X + 0j, "Complex"),
    (sp.csr_matrix(X + 1j), "Complex"),
    (X[:0], "no rows"),
    (X[:, :0], "no columns"),
    (X[:, 0], "2D"),
    (None, "2D"),
    (sp.coo_array(X[:, 0]), "2D"),
    ([[1, 2], [3]], "rows of one length"),
    (X[:19], "19 rows and 20 labels"),
    (sp.csr_matrix((20, 2**40)), "limit"),
    (make_corrupt_matrix(indices=lambda array: copy_with_value(array, 9, 4)), "row 2 has an index outside 0 to 3"),
    (make_corrupt_matrix(indices=lambda array: copy_with_value(array, 8, -1)), "row 2 has an index outside"),
    (
        make_corrupt_matrix(indices=lambda array: copy_with_value(array, 11, 2**40, np.int64)),
        "row 2 has an index outside",
    ),
    (make_corrupt_matrix(indices=lambda array: array.astype(float)), "integers"),
    (make_corrupt_matrix(indices=lambda array: array[:-1]), "indices has 79"),
    (make_corrupt_matrix(data=lambda array: array[:-1]), "data has 79"),
    (make_corrupt_matrix(indptr=lambda array: array[:-1]), "indptr has 20 entries"),
    (make_corrupt_matrix(indptr=lambda array: copy_with_value(array, 3, 10**6)), "indptr decreases at row 3"),
    (make_corrupt_matrix(indptr=lambda array: copy_with_value(array, -1, 81)), "indptr runs from 0 to 81"),
    (make_corrupt_matrix(indptr=lambda array: copy_with_value(array, 0, -1)), "indptr runs from -1"),
    (
        make_corrupt_matrix(sp.csc_matrix, indices=lambda array: copy_with_value(array, 25, 10**6)),
        "column 1 has an index outside 0 to 19",
    ),
    (make_corrupt_matrix(sp.coo_matrix, row=lambda array: copy_with_value(array, 3, 10**6)), "exceeds"),
]
# The limit on magnitudes and the check of the label count apply only to fit.
FIT_ONLY_MESSAGE_PARTS = ("1e", "labels", "beyond")
INVALID_PREDICT_X_CASES = [
    (invalid_X, message)
    for invalid_X, message in INVALID_X_CASES
    if not any(part in message for part in FIT_ONLY_MESSAGE_PARTS)
]
INVALID_Y_CASES = [
    (np.zeros(20), "only one class"),
    (None, "y is None"),
    (copy_with_value(y, 3, np.nan, float), "missing label at row 3"),
    (copy_with_value(y, 3, None, object), "missing label at row 3"),
    (pd.Series(copy_with_value(y, 3, pd.NA, object)), "missing label at row 3"),
    (pd.Categorical(copy_with_value(y.astype(str), 3, None, object)), "missing label at row 3"),
    (copy_with_value(y.astype(str), 3, np.nan, object).tolist(), "missing label at row 3"),
    (np.ma.masked_equal(copy_with_value(y, 3, 9), 9), "missing label at row 3"),
    (copy_with_value(y, 3, 0.5, float), "continuous.*row 3"),
    (copy_with_value(y, 3, np.inf, float), "infinity.*row 3"),
    (copy_with_value(y, 3, "a", object).tolist(), "mixes"),
    (np.zeros((20, 2, 2)), "1d array"),
]
INVALID_SAMPLE_WEIGHT_CASES = [
    (copy_with_value(np.ones(20), 4, -1), "-1.0 at row 4"),
    (copy_with_value(np.ones(20), 4, np.nan), "nan at row 4"),
    (copy_with_value(np.ones(20), 4, np.inf), "inf at row 4"),
    (np.zeros(20), "zero"),
    (np.ones(19), r"shape \(19,\)"),
    (np.full(20, 1e300), "total weight"),
    (["a"] * 20, "sample_weight must hold numbers"),
]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((invalid_X, y), message) for invalid_X, message in INVALID_X_CASES]
    + [((X, invalid_y), message) for invalid_y, message in INVALID_Y_CASES]
    + [((X, y, invalid_weight), message) for invalid_weight, message in INVALID_SAMPLE_WEIGHT_CASES],
)
def test_fit_rejects_invalid_data_and_preserves_previous_fit(arguments, message):
    model = LogisticRegression().fit(pd.DataFrame(X[:, :3], columns=list("xyz")), y + 5)
    previous_state = pickle.dumps(model)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(*arguments)
    assert pickle.dumps(model) == previous_state


@pytest.mark.parametrize(("invalid_X", "message"), INVALID_PREDICT_X_CASES)
def test_predict_rejects_invalid_x(invalid_X, message):
    model = LogisticRegression().fit(X, y)
    model.coef_[0, 2] = 0
    with pytest.raises((ValueError, TypeError), match=message):
        model.predict(invalid_X)


@pytest.mark.parametrize(
    ("estimator_class", "name", "value"),
    [
        *((LinearClassifier, "C", value) for value in (0, -1, np.nan, "1", None, 1e300, 1e-300)),
        *((LinearClassifier, "tol", value) for value in (-1, np.nan, None)),
        *((LinearClassifier, "class_weight", value) for value in ("even", [1, 2], {0: -1}, {"a": 2}, {0: "x"})),
        (LinearClassifier, "loss", "cubic"),
        (LinearClassifier, "solver", "fast"),
        (LinearClassifier, "solver", []),
        (LinearClassifier, "l1_ratio", 2),
        (LinearClassifier, "max_iter", -1),
        (LinearClassifier, "max_iter", 2.5),
        (LinearClassifier, "n_jobs", 0),
        (LinearClassifier, "fit_intercept", "no"),
        (LinearClassifier, "threshold", np.nan),
        (LinearClassifier, "random_state", "seed"),
        (LogisticRegression, "penalty", "l3"),
        (LogisticRegression, "dual", "yes"),
        (LinearSVC, "loss", "log_loss"),
        (LinearSVC, "intercept_scaling", 0),
    ],
)
def test_invalid_parameter_error_names_parameter(estimator_class, name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        estimator_class(**{name: value}).fit(X, y)


def test_solvers_reject_unsupported_problems():
    with pytest.raises(ValueError, match="finite C"):
        LogisticRegression(C=np.inf, solver="cd").fit(X, y)
    with pytest.raises(ValueError, match="at most 20,000 coefficients"):
        LogisticRegression(solver="newton").fit(np.ones((2, 20_001)), [0, 1])


def test_feature_count_and_names_are_checked_against_fit():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = LogisticRegression(warm_start=True).fit(frame, y)
    with pytest.raises(ValueError, match=r"X has 3 features, but .* 4"):
        model.predict(X[:, :3])
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- e\n.*missing:\n- d"):
        model.predict(frame.rename(columns={"d": "e"}))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("badc")])
    with pytest.raises(ValueError, match="warm_start needs the 4 features"):
        model.fit(X[:, :3], y)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def test_predict_before_fit_raises_not_fitted_error():
    with pytest.raises(NotFittedError, match="LinearSVC is not fitted"):
        LinearSVC().predict(X)


def test_convergence_warning_raised_as_error_preserves_previous_fit():
    model = LogisticRegression().fit(X, y)
    previous_coef = model.coef_
    with pytest.raises(ConvergenceWarning):
        model.set_params(max_iter=1, tol=1e-12).fit(X, 1 - y)
    assert model.coef_ is previous_coef


@given(
    st.sampled_from(["indices", "indptr"]), st.integers(0, 20), st.integers(-(2**31), 2**31 - 1) | st.integers(-2, 90)
)
def test_corrupt_csr_matrix_raises_or_matches_scipy(name, index, value):
    matrix = make_corrupt_matrix(**{name: lambda array: copy_with_value(array, index, value)})
    model = LogisticRegression().fit(X, y)
    try:
        scores = model.decision_function(matrix)
    except ValueError as error:
        assert "inconsistent" in str(error)
    else:
        np.testing.assert_allclose(scores, matrix.toarray() @ model.coef_[0] + model.intercept_)
