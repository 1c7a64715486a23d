"""Invalid data raises `InputError`, with its position in `location`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import fastlin as fl
from fastlin._data.adapters.sparse import validate_csr
from fastlin._data.partitioned.partition import validate_partition
from fastlin.exceptions import Location

X = np.arange(1.0, 13).reshape(4, 3)
X_WITH_NAN = np.where(X == 8, np.nan, X)
Y = [0, 1, 0, 1]
NAMES = ["a", "b", "c"]


@pytest.mark.parametrize(
    ("fit_arguments", "expected_location"),
    [
        ((X_WITH_NAN, Y), Location(row=2, column=1)),
        ((sp.csr_array(X_WITH_NAN), Y), Location(row=2, column=1)),
        ((pd.DataFrame(X_WITH_NAN, columns=NAMES), Y), Location(row=2, column=1, column_name="b")),
        ((X, ["a", "b", None, "a"]), Location(row=2)),
        ((X, [[0, 1], [1, 0], [0, 0], [1, 2]]), Location(row=3, column=1)),
        ((X, Y, [1, -1, 1, 1]), Location(row=1)),
    ],
)
def test_fit_reports_location(fit_arguments, expected_location):
    with pytest.raises(fl.InputError) as exc_info:
        fl.LogisticRegression().fit(*fit_arguments)
    assert exc_info.value.location == expected_location


def test_invalid_record_reports_row_and_feature_name():
    model = fl.LogisticRegression().fit(pd.DataFrame(X, columns=NAMES), Y)
    with pytest.raises(TypeError, match="Row 1 of X: x must hold numbers") as exc_info:
        model.predict([{"a": 1}, {"b": "text"}])
    assert exc_info.value.location.row == 1
    assert exc_info.value.location.column_name == "b"


def test_partition_error_survives_pickling_and_suggests_no_other_model():
    with pytest.raises(fl.InputError) as exc_info:
        validate_partition(X_WITH_NAN, Y, None, "Partition 3")
    error = pickle.loads(pickle.dumps(exc_info.value))
    assert error.location == Location(source="Partition 3", row=2, column=1)
    assert str(error) == "Partition 3: X contains NaN at row 2, column 1. Fill in or drop missing values first."


def test_corrupt_sparse_matrix_error_names_the_argument():
    matrix = sp.csr_array(X)
    matrix.indices[4] = 3
    with pytest.raises(fl.InputError, match=r"^y is an inconsistent sparse matrix: row 1 "):
        validate_csr(matrix, "y")
