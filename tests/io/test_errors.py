"""Reader errors carry their location as data, and name a Python argument or a command's option as appropriate."""

import io
from pathlib import Path

import pandas as pd
import pytest

import fastlin as fl
from fastlin._parallel import executor
from fastlin.exceptions import Location
from fastlin.io import read_svmlight, read_table, scan
from fastlin.tables import TableEncoder

# The parameter that corrects each file, its command-line option, and the file's content.
INVALID_TABLES = [
    ("encoding", "--encoding", b"x,label\ncaf\xe9,a\n"),
    ("quotes", "--no-quotes", b'x,label\n1,"a\n2,b\n3,a\n'),
    ("decimal", "--decimal", b"x;label\n1.900;a\n2.100;b\n"),
    ("label", "--label", b"x,outcome\n1,a\n2,b\n"),
    ("categorical", "--categorical", b"x,label\n1,a\n2,b\nthree,a\n"),
    ("format", "--format", b"label\na\nb,c\nd\n"),
]


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_names_parameter(error, parameter):
    assert error.parameter == parameter
    assert f"`{parameter}`" in str(error)
    assert "--" not in str(error)


@pytest.mark.parametrize(("parameter", "option", "content"), INVALID_TABLES, ids=[case[0] for case in INVALID_TABLES])
def test_table_error_names_parameter_or_option(parameter, option, content, run_command):
    Path("data.csv").write_bytes(content)
    with pytest.raises(fl.InputError) as exc_info:
        fl.LinearSVC().fit(scan("data.csv"))
    assert_names_parameter(exc_info.value, parameter)
    message = run_command("fastlin train data.csv -o model", 1)
    assert option in message
    assert "`" not in message


def test_table_read_as_svmlight_names_format(run_command):
    Path("data").write_text("x,label\n1,a\n")
    with pytest.raises(fl.InputError) as exc_info:
        fl.LinearSVC().fit(scan("data"))
    assert_names_parameter(exc_info.value, "format")
    assert "set --format" in run_command("fastlin train data -o model", 1)
    with pytest.raises(fl.InputError, match=r"use read_table\.$"):
        read_svmlight("data")


@pytest.mark.parametrize("command_line", ["fastlin-train data.csv model", "fastlin-predict data.csv model output"])
def test_liblinear_command_does_not_suggest_format_for_a_table(command_line, run_command):
    Path("data.svm").write_text("1 1:1\n-1 2:1\n")
    run_command("fastlin-train -q data.svm model")
    Path("data.csv").write_text("x,label\n1,a\n")
    message = run_command(command_line, 1)
    assert "data.csv, line 1: " in message
    assert "reads only svmlight files" in message
    assert "--" not in message


def test_table_for_text_model_names_text(run_command):
    vectorizer = fl.text.CountVectorizer()
    model = fl.LinearSVC().fit(vectorizer.fit_transform(["good", "bad"]), [1, 0])
    fl.save(model, "model", preprocessor=vectorizer)
    Path("data.csv").write_text("review,label\ngood,1\n")
    with pytest.raises(fl.InputError, match="TableEncoder") as exc_info:
        fl.load("model").predict(scan("data.csv"))
    assert_names_parameter(exc_info.value, "text")
    assert "with --text" in run_command("fastlin predict model data.csv", 1)


def test_invalid_cell_has_location():
    frame = pd.DataFrame({"x": ["1", "2", "three"], "label": ["", "a", "b"]})
    frame.to_csv("data.csv", index=False)
    frame.to_parquet("data.parquet")
    for table, expected_location, expected_prefix in (
        (read_table("data.csv", "label")[0], Location("data.csv", 4, 2), "data.csv, line 4: "),
        (read_table("data.parquet", "label")[0], Location("data.parquet", row=2), "data.parquet: row 3: "),
        (frame, Location(row=2), "row 2: "),
    ):
        with pytest.raises(fl.InputError) as exc_info:
            TableEncoder().fit(table)
        assert exc_info.value.location == expected_location._replace(column_name="x")
        assert str(exc_info.value).startswith(f"{expected_prefix}column 'x' has 'three'")


def test_invalid_svmlight_line_has_location():
    with pytest.raises(fl.InputError) as exc_info:
        read_svmlight(io.BytesIO(b"1 1:1\n\n1 2:x\n"))
    assert exc_info.value.location == Location("<stream>", 3)


@pytest.mark.parametrize("has_text", [False, True])
def test_thread_limit_reaches_csv_reader_and_encoder(has_text, monkeypatch, run_command):
    def fail_if_submitted(*_):
        pytest.fail("a task was submitted to the thread pool")

    monkeypatch.setattr(executor, "_count_available_cores", lambda: 4)
    monkeypatch.setattr(executor._pool, "submit", fail_if_submitted)
    notes = ("the payments were always on time", "two of the payments were late") if has_text else ("good", "bad")
    rows = f"1,5,{notes[0]},a\n2,3,{notes[1]},b\n"
    Path("data.csv").write_text("x,z,note,label\n" + rows * 3000)
    model = fl.LinearSVC(n_jobs=1).fit(scan("data.csv"))
    model.predict(scan("data.csv"))
    model.predict(pd.read_csv("data.csv"))
    run_command("fastlin train data.csv -o model --jobs 1")
    run_command("fastlin predict model data.csv -o predictions.csv --jobs 1")
