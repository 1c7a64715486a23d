"""The name table of the model format covers all fitted state, and decouples the file from the code's names."""

import copy
import sys

import fitted_models
import loan_table
import pytest

import fastlin as fl
from fastlin._parallel.executor import SERIAL_EXECUTOR
from fastlin._persistence import container
from fastlin._persistence.schema import Field, RecordSpec, UnregisteredAttributeError, get_declared_attributes
from fastlin._persistence.v1 import RECORD_TYPES, find_record_name

ESTIMATOR_RECORDS = [name for name, record_type in RECORD_TYPES.items() if record_type.arguments]


def iter_records(value):
    """Yield `value`, if it is a record, and every record that it contains."""
    if find_record_name(type(value)) is not None:
        yield value
        for field_value in RECORD_TYPES[find_record_name(type(value))].get_state(value).values():
            yield from iter_records(field_value)
    elif isinstance(value, list):
        for item in value:
            yield from iter_records(item)


def assert_all_attributes_registered(model):
    for record in iter_records(model):
        assert RECORD_TYPES[find_record_name(type(record))].find_unregistered_attributes(record) == []


def read_model_record(path):
    with open(path, "rb") as file:
        header, _ = container.read(file, SERIAL_EXECUTOR, mapped=False)
    return header["model"]["record"]


@pytest.mark.parametrize("name", fitted_models.MODEL_FACTORIES)
def test_table_registers_every_attribute_of_a_used_model(name):
    model = fitted_models.get_fitted_model(name)
    fitted_models.compute_outputs(model, fitted_models.COUNTS)
    assert_all_attributes_registered(model)


@pytest.mark.parametrize("vectorizer", [fl.text.CountVectorizer, fl.text.TfidfVectorizer, fl.text.HashingVectorizer])
def test_table_registers_every_attribute_of_a_used_preprocessor(vectorizer):
    table = loan_table.make_loan_table()
    encoder = fl.tables.TableEncoder(text=["note"], vectorizer=vectorizer()).fit(table)
    encoder.transform(table)
    assert_all_attributes_registered(encoder)


@pytest.mark.parametrize("name", RECORD_TYPES)
def test_entry_names_an_existing_class_and_existing_records(name):
    record_type = RECORD_TYPES[name]
    assert find_record_name(record_type.cls) == name
    for field in record_type.fields.values():
        if isinstance(field.spec, RecordSpec):
            assert set(field.spec.names.split()) <= set(RECORD_TYPES)


def test_subclass_with_the_same_import_path_has_no_entry():
    subclass = type("LinearSVC", (fl.LinearSVC,), {"__module__": "fastlin"})
    assert find_record_name(subclass) is None


@pytest.mark.parametrize("kind", ["fastlin.LinearSVC", "this.s"])
def test_load_does_not_accept_an_import_path_as_a_record_name(kind, tmp_path):
    with open(tmp_path / "model", "wb") as file:
        container.write(file, {"model": {"record": {"kind": kind, "state": {}}}}, [])
    with pytest.raises(fl.ModelFileError, match="only a newer fastlin supports"):
        fl.load(tmp_path / "model")
    assert "this" not in sys.modules


@pytest.mark.parametrize("name", ESTIMATOR_RECORDS)
def test_estimator_declares_every_field_and_accepts_every_argument(name):
    record_type = RECORD_TYPES[name]
    assert {field.attribute for field in record_type.fields.values()} <= get_declared_attributes(record_type.cls)
    assert set(record_type.arguments.split()) <= set(record_type.cls().get_params())


@pytest.mark.parametrize(
    ("model_name", "record_name", "field_name"), [("svm-2", "LinearSVC", "gap_"), ("sgd-2", "OnlineState", "sums")]
)
def test_save_raises_if_table_lacks_an_optional_field(model_name, record_name, field_name, tmp_path, monkeypatch):
    record_type = RECORD_TYPES[record_name]
    fields = dict(record_type.fields)
    attribute = fields.pop(field_name).attribute
    monkeypatch.setitem(RECORD_TYPES, record_name, record_type._replace(fields=fields))
    with pytest.raises(UnregisteredAttributeError, match=attribute):
        fl.save(fitted_models.get_fitted_model(model_name), tmp_path / "model")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("attribute", ["owner", "trained_on_", "_note", "step"])
def test_save_skips_user_attributes(attribute, tmp_path):
    model = copy.deepcopy(fitted_models.get_fitted_model("svm-2"))
    setattr(model, attribute, "value")
    fl.save(model, tmp_path / "model")
    assert attribute not in vars(fl.load(tmp_path / "model"))


def test_renamed_attribute_keeps_its_name_in_the_file(tmp_path, monkeypatch):
    model = fitted_models.get_fitted_model("svm-2")
    fl.save(model, tmp_path / "original")
    record_type = RECORD_TYPES["LinearSVC"]
    fields = record_type.fields | {"gap_": Field("relative_gap_", object, optional=True)}
    monkeypatch.setitem(RECORD_TYPES, "LinearSVC", record_type._replace(fields=fields))

    loaded = fl.load(tmp_path / "original")
    assert loaded.relative_gap_ == model.gap_
    fl.save(loaded, tmp_path / "renamed")
    assert (tmp_path / "renamed").read_bytes() == (tmp_path / "original").read_bytes()


@pytest.mark.parametrize(("max_iter", "is_written"), [(10_000, False), (50, True)])
def test_later_argument_is_written_only_if_set(max_iter, is_written, tmp_path, monkeypatch):
    record_type = RECORD_TYPES["LinearSVC"]
    earlier_arguments = record_type.arguments.replace("max_iter", "")
    monkeypatch.setitem(RECORD_TYPES, "LinearSVC", record_type._replace(arguments=earlier_arguments))
    model = fl.LinearSVC(max_iter=max_iter).fit(fitted_models.COUNTS, fitted_models.Y_BINARY)
    fl.save(model, tmp_path / "model")
    assert ("max_iter" in read_model_record(tmp_path / "model")["arguments"]) == is_written
    assert fl.load(tmp_path / "model").max_iter == max_iter


@pytest.mark.parametrize("module", [fl, fl.text, fl.tables], ids=lambda module: module.__name__)
def test_public_classes_report_the_public_module(module):
    members = [getattr(module, name) for name in module.__all__]
    assert {member.__module__ for member in members if isinstance(member, type)} == {module.__name__}
