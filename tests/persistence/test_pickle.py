"""Pickles of fitted objects name only public modules, so that internal modules can move."""

import io
import pickle
import pickletools
import re

import fitted_models
import loan_table
import numpy as np
import pytest
from fitted_models import COUNTS, Y_BINARY
from sklearn.model_selection import StratifiedKFold

import fastlin as fl
from fastlin._persistence.v1 import RECORD_TYPES

PUBLIC_MODULES = {"fastlin", "fastlin.io", "fastlin.tables", "fastlin.text"}
VECTORIZER_TYPES = [fl.text.CountVectorizer, fl.text.TfidfVectorizer, fl.text.HashingVectorizer]
NESTED_RECORD_NAMES = [name for name, record_type in RECORD_TYPES.items() if not record_type.arguments]
TEXTS = ["a good film", "a bad film"]


def find_fastlin_modules(pickled):
    """Return the fastlin modules that the string arguments of the pickle's opcodes name."""
    strings = (argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str))
    matches = (re.match(r"fastlin\b[\w.]*", string) for string in strings)
    return {match[0] for match in matches if match}


def round_trip(value):
    """Assert that no pickle of `value` names an internal module, and return an unpickled copy."""
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        pickled = pickle.dumps(value, protocol)
        modules = find_fastlin_modules(pickled)
        assert modules and modules <= PUBLIC_MODULES
    return pickle.loads(pickled)


def read_svmlight_sample():
    return fl.io.read_svmlight(io.BytesIO(b"1 1:1 3:2\n-1 2:1\n"))


@pytest.mark.parametrize("name", fitted_models.MODEL_FACTORIES)
def test_used_model_names_only_public_modules(name):
    model = fitted_models.get_fitted_model(name)
    expected = fitted_models.compute_outputs(model, COUNTS)
    model.predict_one(COUNTS[0])
    np.testing.assert_equal(fitted_models.compute_outputs(round_trip(model), COUNTS), expected)


@pytest.mark.parametrize("vectorizer_type", VECTORIZER_TYPES)
def test_used_vectorizer_names_only_public_modules(vectorizer_type):
    vectorizer = vectorizer_type().fit(TEXTS)
    expected = vectorizer.transform(TEXTS)
    assert (round_trip(vectorizer).transform(TEXTS) != expected).nnz == 0


def test_encoder_and_model_with_preprocessor_name_only_public_modules(tmp_path):
    table = loan_table.make_loan_table()
    encoder = fl.tables.TableEncoder(ignore=["outcome"])
    X = encoder.fit_transform(table)
    assert str(round_trip(encoder).columns_) == str(encoder.columns_)
    # The splitter is replaced by a placeholder in the file, and so in the loaded model.
    model = fl.LogisticRegressionCV(Cs=[1], cv=StratifiedKFold(2)).fit(X, table.outcome)
    fl.save(model, tmp_path / "model", preprocessor=encoder)
    loaded = fl.load(tmp_path / "model")
    expected = loaded.decision_function(table)
    np.testing.assert_array_equal(round_trip(loaded).decision_function(table), expected)


def test_model_that_has_scored_texts_by_feature_names_names_only_public_modules():
    model = fl.LinearClassifier.from_weights({"good": 1.0, "bad film": -1.0})
    expected = model.decision_function(TEXTS)
    np.testing.assert_array_equal(round_trip(model).decision_function(TEXTS), expected)


def test_svmlight_matrix_and_its_model_name_only_public_modules():
    X, y = read_svmlight_sample()
    assert round_trip(X).fastlin_columns == X.fastlin_columns
    assert round_trip(fl.LinearSVC().fit(X, y)).preprocessor_ == X.fastlin_columns


def test_search_results_name_only_public_modules():
    round_trip(fl.regularization_path(fl.LogisticRegression(), COUNTS, Y_BINARY, [0.1, 1]))
    round_trip(fl.search_step_size(fl.LogisticRegression(), COUNTS, Y_BINARY, n_iter=2))


@pytest.mark.parametrize("name", NESTED_RECORD_NAMES)
def test_record_is_pickled_under_its_name_in_the_model_format(name):
    cls = RECORD_TYPES[name].cls
    record = cls._make([None] * len(cls._fields)) if issubclass(cls, tuple) else fl._create_record(name)
    assert type(record) is cls
    if issubclass(cls, tuple):
        assert record.__reduce__() == (fl._create_record, (name, *record))


def test_unpickling_imports_the_record_class_but_deepcopy_imports_nothing(tmp_path, run_python):
    X, _ = read_svmlight_sample()
    (tmp_path / "matrix").write_bytes(pickle.dumps(X))
    assert run_python("import pickle; print(pickle.load(open('matrix', 'rb')).fastlin_columns.n_features)") == "3"
    script = """
        import copy, sys, fastlin
        copy.deepcopy(fastlin.Perceptron().partial_fit([[0], [1]], [0, 1]))
        print("fastlin._persistence" in sys.modules)
    """
    assert run_python(script) == "False"
