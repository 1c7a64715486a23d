"""`InputError` carries its location and its hint as data."""

import pickle

import pytest

from fastlin import InputError
from fastlin.exceptions import InputTypeError, Location, locate_errors


def make_decoding_error():
    location = Location(source="{parameter}.csv", line=3)
    return InputError("{parameter} is not UTF-8.", location, hint="Set {parameter}.", parameter="encoding")


def test_parameter_is_substituted_only_in_the_hint():
    error = make_decoding_error()
    prefix = "{parameter}.csv, line 3: {parameter} is not UTF-8."
    assert str(error) == f"{prefix} Set `encoding`."
    assert error.format_message(lambda name: f"--{name}") == f"{prefix} Set --encoding."


def test_error_keeps_its_attributes_through_pickle():
    error = make_decoding_error()
    restored = pickle.loads(pickle.dumps(error))
    assert vars(restored) == vars(error)
    assert str(restored) == str(error)


def test_args_hold_the_complete_message():
    error = InputError("invalid.").add_location(Location("a.csv", 3))
    assert error.args == ("a.csv, line 3: invalid.",)
    error.set_hint("Set {parameter}.", parameter="encoding")
    assert error.args == ("a.csv, line 3: invalid. Set `encoding`.",)
    assert pickle.loads(pickle.dumps(error)).args == error.args


@pytest.mark.parametrize("reason_length", [10, 20_000])
@pytest.mark.parametrize("error_class", [InputError, InputTypeError])
def test_error_keeps_its_class_and_message_through_dask_serialization(error_class, reason_length):
    core = pytest.importorskip("distributed.core")
    error = error_class("x" * reason_length, Location("Partition 2"), hint="Correct it.")
    serialized_error = core.error_message(error)["exception"].data
    _, restored, _ = core.clean_exception(serialized_error)
    assert type(restored) is error_class
    assert restored.location == error.location
    assert str(restored) == str(error)


def test_outer_location_fills_only_unknown_fields():
    with pytest.raises(InputError, match=r"^Partition 2: invalid\.$") as exc_info:  # noqa: SIM117
        with locate_errors(Location(source="Partition 2", row=0)):
            raise InputError("invalid.", Location(row=7, column=1, column_name="age"))
    assert exc_info.value.location.format_cell() == "row 7, column 1 ('age')"


@pytest.mark.parametrize("error_class", [ValueError, TypeError])
def test_located_error_keeps_its_builtin_class(error_class):
    with pytest.raises(error_class, match=r"^a\.svm: invalid\.$") as exc_info, locate_errors(Location("a.svm")):
        raise error_class("invalid.")
    assert exc_info.value.location == Location("a.svm")
