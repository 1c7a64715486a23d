"""`fastlin-train` and `fastlin-predict`, compared with LIBLINEAR's `train` and `predict`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import fitted_models
import numpy as np
import pytest

import fastlin as fl
from fastlin.io.liblinear import read_model

requires_liblinear = pytest.mark.skipif(not shutil.which("liblinear-train"), reason="liblinear-tools is not installed")

X = fitted_models.COUNTS / 4
Y_SIGNED = np.where(fitted_models.Y_BINARY == "yes", 1, -1)
Y_NEGATIVE_FIRST = Y_SIGNED * -Y_SIGNED[0]
LABELS = {
    "signed": Y_NEGATIVE_FIRST,
    "binary": 5 + Y_NEGATIVE_FIRST,
    "multiclass": fitted_models.Y_MULTICLASS[::-1],
}
LOGISTIC_SOLVER_TYPES = (0, 6, 7)


def run_liblinear(command_line):
    """Run `liblinear-<command_line>` and return its stdout."""
    return subprocess.run(f"liblinear-{command_line}".split(), check=True, capture_output=True, text=True).stdout


def read_model_header(path):
    return Path(path).read_text().split("\nw\n")[0]


@requires_liblinear
@pytest.mark.parametrize("solver_type", range(8))
@pytest.mark.parametrize("label_type", LABELS)
@pytest.mark.parametrize("options", ["", "-c 0.3 -B 2 -w1 3 -w-1 0.5 -w4 2 -w8 3"])
def test_model_and_predictions_match_liblinear(run_command, solver_type, label_type, options):
    fl.io.write_svmlight(X, LABELS[label_type], "data")
    fl.io.write_svmlight(np.c_[X[::-1], np.ones(90)], LABELS[label_type], "test")
    run_command(f"fastlin-train -s {solver_type} -e 1e-7 {options} data")
    run_liblinear(f"train -s {solver_type} -e 1e-7 {options} data liblinear.model")
    assert read_model_header("data.model") == read_model_header("liblinear.model")
    np.testing.assert_allclose(read_model("data.model").weights, read_model("liblinear.model").weights, atol=3e-3)
    predict_options = ["", "-b 1"] if solver_type in LOGISTIC_SOLVER_TYPES else [""]
    for model_path in "data.model", "liblinear.model":
        for option in predict_options:
            stdout = run_command(f"fastlin-predict {option} test {model_path} actual")
            assert stdout == run_liblinear(f"predict {option} test {model_path} expected")
            assert Path("actual").read_text() == Path("expected").read_text()


@pytest.mark.parametrize(("solver_type", "model"), [(0, fl.LogisticRegression()), (5, fl.LinearSVC("l1"))])
def test_unpenalized_intercept_matches_python_api(run_command, solver_type, model):
    fl.io.write_svmlight(X, Y_SIGNED, "data")
    stdout = run_command(f"fastlin-train -s {solver_type} -B 1 -R -e 1e-6 -m 1 data model")
    model.set_params(tol=1e-10).fit(X, Y_SIGNED)
    np.testing.assert_allclose(read_model("model").weights, np.r_[model.coef_[0], model.intercept_], atol=1e-4)
    assert stdout == f"Objective value = {model.objective_:f}\n"
    assert run_command("fastlin-train -q data model") == ""
    assert run_command("fastlin-predict -q data model out") == ""


@requires_liblinear
def test_cross_validation_and_c_search_match_liblinear(run_command):
    fl.io.write_svmlight(X, Y_SIGNED, "data")
    cv_arguments = "-s 0 -v 90 -e 1e-4 -q data"
    assert run_command(f"fastlin-train {cv_arguments}") == run_liblinear(f"train {cv_arguments}")
    search_arguments = "-s 0 -C -v 90 -e 1e-4 data"
    actual_lines = run_command(f"fastlin-train {search_arguments}").splitlines()
    expected_lines = run_liblinear(f"train {search_arguments}").splitlines()
    assert actual_lines[:14] == expected_lines[:14]
    assert re.fullmatch(r"Best C = [\d.]+  CV accuracy = [\d.]+%", actual_lines[-1])
    assert actual_lines[-1] == expected_lines[-1]
    assert not Path("data.model").exists()


def test_train_accepts_single_class(run_command):
    Path("data").write_text("7 1:1\n7 2:1\n")
    run_command("fastlin-train data")
    assert run_command("fastlin-predict data data.model out") == "Accuracy = 100% (2/2)\n"


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("train -s 11 data", "regression"),
        ("train -s 21 -n 0.5 data", "one-class"),
        ("train -s 9 data", "unknown"),
        ("train -R data", "-B 1"),
        ("train -c 0 data", "-c must"),
        ("train -v 1 data", "n must"),
        ("train zero_index", "zero_index, line 2: there is an index 0"),
        ("train float_label", "float_label, line 1: a class label must be a 32-bit integer"),
        ("train nan_value", "nan_value, line 1: a value is NaN"),
        ("predict -b 1 data model out", "only supported for logistic"),
        ("predict zero_index model out", "zero_index, line 2"),
        ("predict nan_value model out", "nan_value, line 1"),
        ("predict data data out", "not a LIBLINEAR model"),
    ],
)
def test_invalid_command_fails_without_creating_files(run_command, command_line, message):
    Path("data").write_text("1 1:1\n2 2:1")
    Path("zero_index").write_text("1 1:1\n2 0:1")
    Path("float_label").write_text("0.5 1:1")
    Path("nan_value").write_text("1 1:nan")
    run_command("fastlin-train data model")
    assert message in run_command(f"fastlin-{command_line}", expected_exit_code=1)
    assert len(list(Path().iterdir())) == 5


def test_entry_points_are_installed_and_predict_does_not_import_numpy(run_command, run_python):
    fl.io.write_svmlight(X, Y_SIGNED, "data")
    for program_name, arguments in ("fastlin-train", "-s 0 data model"), ("fastlin-predict", "-b 1 data model out"):
        executable = shutil.which(program_name, path=Path(sys.executable).parent)
        subprocess.run([executable, *arguments.split()], check=True)
    script = """
        import sys
        from fastlin.cli.program import run
        run("fastlin-predict", ["-q", "data", "model", "out"])
        print("numpy" in sys.modules)
    """
    assert run_python(script) == "False"
