"""Model files written by fastlin 0.1.0 load and reproduce the outputs that this release recorded.

The files in `saved_models/v1/extra` cover the optional fields, enumerated values and value tags of format version 1
that the other fixtures lack. Never regenerate them: a failure means that existing model files no longer load correctly.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import fastlin

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "saved_models" / "v1" / "extra"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text(encoding="utf-8"))
MODELS = EXPECTED["models"]

FLOAT64_TOLERANCE = 1e-11
# These models compute features or kernel values in float32, whose rounding depends on the SIMD level.
FLOAT32_MODELS = {"kernel-float32", "tfidf-char-wb"}
FLOAT32_TOLERANCE = 1e-5
# The adaptive step rules round weights stochastically to about five digits, so the last one depends on the platform.
ADAPTIVE_MODELS = {"scan-online", "sgd-adagrad", "sgd-fixed-classes", "sgd-ftrl", "sgd-named-features"}
ADAPTIVE_TOLERANCE = 1e-5


def load_model(name, *, mmap=False):
    return fastlin.load(FIXTURE_DIRECTORY / f"{name}.fastlin", mmap=mmap)


def build_input(name):
    """Return the X on which the outputs of model `name` were recorded. In a dense matrix, null is NaN."""
    spec = EXPECTED["inputs"][MODELS[name]["input"]]
    if spec["format"] == "dense":
        return np.array(spec["data"], dtype=float)
    if spec["format"] == "sparse":
        return sp.csr_array((spec["data"], (spec["rows"], spec["columns"])), shape=spec["shape"])
    return spec["data"]


def select_models_with(key):
    return [name for name, expected in MODELS.items() if key in expected]


def assert_recorded_outputs(model, name):
    expected = MODELS[name]
    X = build_input(name)
    assert type(model) is getattr(fastlin, expected["class"])

    y_pred = model.predict(X)
    if sp.issparse(y_pred):
        y_pred = y_pred.toarray()
    # Labels are recorded as strings because JSON has no dates, decimals or bytes.
    assert [str(label) for label in y_pred.tolist()] == expected["predict"]

    tolerance = FLOAT32_TOLERANCE if name in FLOAT32_MODELS else FLOAT64_TOLERANCE
    for method, expected_output in expected["outputs"].items():
        output = np.asarray(getattr(model, method)(X))
        assert_allclose(output, expected_output, rtol=tolerance, atol=tolerance, err_msg=method)


def test_every_fixture_has_recorded_outputs():
    assert {path.stem for path in FIXTURE_DIRECTORY.glob("*.fastlin")} == set(MODELS)


@pytest.mark.parametrize("mmap", [False, True], ids=["read", "mmap"])
@pytest.mark.parametrize("name", MODELS)
def test_loaded_model_reproduces_recorded_outputs(name, mmap):
    assert_recorded_outputs(load_model(name, mmap=mmap), name)


@pytest.mark.parametrize("name", MODELS)
def test_resaved_model_reproduces_recorded_outputs(name, tmp_path):
    path = tmp_path / "resaved.fastlin"
    fastlin.save(load_model(name), path)
    assert_recorded_outputs(fastlin.load(path), name)


@pytest.mark.parametrize("name", select_models_with("attributes"))
def test_loaded_model_has_recorded_attributes(name):
    model = load_model(name)
    for attribute, expected_value in MODELS[name]["attributes"].items():
        assert np.asarray(getattr(model, attribute)).tolist() == expected_value, attribute


@pytest.mark.parametrize("name", select_models_with("partial_fit"))
def test_partial_fit_resumes_from_saved_state(name):
    expected = MODELS[name]["partial_fit"]
    X = build_input(name)
    model = load_model(name).partial_fit(X, expected["y"])
    tolerance = ADAPTIVE_TOLERANCE if name in ADAPTIVE_MODELS else FLOAT64_TOLERANCE
    assert_allclose(model.decision_function(X), expected["decision_function"], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "expected_package"),
    [("output-default", "numpy"), ("output-pandas", "pandas"), ("output-polars", "polars")],
)
def test_transform_uses_saved_output_container(name, expected_package):
    output = load_model(name).transform(build_input(name))
    assert type(output).__module__.partition(".")[0] == expected_package


@pytest.mark.parametrize("name", ["sgd-fixed-classes", "multinomial-nb-fixed-classes"])
def test_partial_fit_rejects_label_outside_saved_classes(name):
    with pytest.raises(ValueError, match="77"):
        load_model(name).partial_fit(build_input(name), [0, 1, 2, 77])


def test_label_spellings_are_restored():
    assert load_model("scan-svmlight").label_spellings_ == {-1: "-1", 1: "+1"}


def test_column_kinds_and_reasons_are_restored():
    columns = load_model("table-ignored-columns").preprocessor_.columns_
    assert [(column.name, column.kind, column.reason) for column in columns] == [
        ("Unnamed: 0", "ignored", "it has no name"),
        ("id", "ignored", "nearly every cell differs, as identifiers do (or name it as text, by characters)"),
        ("blank", "ignored", "it is empty"),
        ("skipped", "ignored", "as asked"),
        ("amount", "numbers", ""),
        ("city", "categories", ""),
        ("since", "dates", ""),
        ("review", "text", ""),
    ]


def test_omitted_argument_names_the_original_object():
    assert "KFold" in repr(load_model("omitted-arguments").cv)
