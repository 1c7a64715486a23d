"""The `fastlin` command and its subcommands `train`, `predict`, `eval`, `explain` and `export`."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import fitted_models
import loan_table
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import fastlin as fl
from fastlin.cli.commands import MODELS

FASTLIN_COMMAND = [sys.executable, "-m", "fastlin"]


@pytest.fixture
def loan_training_report(run_command):
    """Write train.csv and test.csv, train `model` on train.csv, and return the printed report."""
    loan_table.make_loan_table(300).to_csv("train.csv", index=False)
    loan_table.make_loan_table(seed=1).to_csv("test.csv", index=False)
    return run_command("fastlin train train.csv --label outcome -o model")


def parse_csv(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def parse_predicted_labels(text):
    """Return the first column of the output of `fastlin predict`, without the header."""
    return [row[0] for row in parse_csv(text)[1:]]


def read_working_directory():
    return {path: path.read_bytes() for path in Path().iterdir()}


def test_row_with_default_label_name_is_not_detected_as_header(run_command):
    Path("votes.csv").write_text("vote,party\nn,a\nn,a\ny,b\nn,b\n")
    assert "['vote', 'party']" in run_command("fastlin train votes.csv -o model", expected_exit_code=1)


def test_predict_writes_one_line_per_row_of_single_column_file(run_command):
    Path("train.csv").write_text("x,label\n1,a\n,a\n3,b\n4,b\n")
    Path("new.csv").write_text('x\n1\n""\n\n9\n')
    run_command("fastlin train train.csv -o model")
    run_command("fastlin predict model new.csv -o out.tsv --keep x")
    assert [line.split("\t")[-1] for line in Path("out.tsv").read_text().splitlines()] == ["x", "1", "", "9"]
    assert "writes CSV or TSV" in run_command("fastlin predict model new.csv -o out.parquet", expected_exit_code=1)


def test_kernel_model_scales_numeric_columns_by_default(run_command):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"rate": rng.normal(size=300), "amount": rng.lognormal(9, 1, 300)})
    frame.assign(label=frame.rate.abs() > 0.7).to_csv("train.csv", index=False)
    assert "numbers, scaled" in run_command("fastlin train train.csv -o model --kernel rbf")
    assert json.loads(run_command("fastlin eval model train.csv --json"))["accuracy"] > 0.9
    assert "scaled" not in run_command("fastlin train train.csv -o model --kernel rbf --no-scale")


def test_train_reports_columns_and_predict_matches_python_api(run_command, loan_training_report):
    normalized_report = " ".join(loan_training_report.split())
    for line in "Income numbers 2 18: filled with the mean", "city categories 3", "since dates 1", "note text 20":
        assert line in normalized_report
    run_command("fastlin predict model test.csv -o out.csv --keep city")
    predictions = pd.read_csv("out.csv")
    test_table = loan_table.make_loan_table(seed=1)
    model = fl.load("model")
    assert list(predictions) == ["label", "p_default", "p_paid", "city"]
    assert (predictions.label == model.predict(test_table)).all()
    assert (predictions.city == test_table.city).all()
    np.testing.assert_allclose(predictions[["p_default", "p_paid"]], model.predict_proba(test_table), rtol=1e-12)
    assert (predictions.label == test_table.outcome).mean() > 0.75
    assert set(parse_predicted_labels(run_command("fastlin predict model test.csv --threshold -99"))) == {"paid"}


@pytest.mark.parametrize(
    "model_arguments", [*MODELS, "LinearSVC --probability", "lda --kernel rbf", "svm --cv", "sgd --cv 3"]
)
def test_each_model_supports_train_eval_and_explain(run_command, model_arguments):
    table = fitted_models.make_frame(fitted_models.COUNTS_WITH_NAN).assign(label=fitted_models.Y_BINARY)
    table.to_csv("data.tsv", sep="\t", index=False)
    report = run_command(f"fastlin train data.tsv --model {model_arguments} -o model")
    model = fl.load("model")
    assert ("Cross-validated" in report) == ("--cv" in model_arguments)
    assert ("left as NaN" in report) == model.capabilities.allow_nan
    accuracy = json.loads(run_command("fastlin eval model data.tsv --json"))["accuracy"]
    assert accuracy == model.score(table, fitted_models.Y_BINARY)
    assert accuracy > 0.6
    assert len(json.loads(run_command("fastlin explain model data.tsv --json"))) == 10


def test_train_options_set_model_and_encoder_parameters(run_command, loan_training_report):
    train_command = "fastlin train train.csv --label outcome -o model -q"
    options = "-C 3 --l1-ratio 1 --class-weight Default=4 --seed 2 --set fit_intercept=False --ngrams 2"
    assert run_command(f"{train_command} {options}") == ""
    model = fl.load("model")
    assert (model.C, model.l1_ratio, model.class_weight, model.random_state) == (3, 1, {"default": 4}, 2)
    assert model.intercept_ == 0
    assert "note: on time" in model.preprocessor_.get_feature_names_out()

    run_command(f"{train_command} --ignore note --ignore since --ignore income --weight children --model lda")
    model = fl.load("model")
    assert model.preprocessor_.get_feature_names_out().tolist() == ["city=Oslo", "city=Rome", "city=São Paulo"]
    table = loan_table.make_loan_table(300)
    assert model.priors_[0] == pytest.approx(np.average(table.outcome == "default", weights=table.children))


@pytest.mark.parametrize("y", [fitted_models.Y_BINARY, fitted_models.Y_MULTICLASS], ids=["binary", "multiclass"])
def test_eval_matches_sklearn_metrics(run_command, y):
    is_binary = y is fitted_models.Y_BINARY
    X = fitted_models.make_frame()
    X.assign(Target=y).to_parquet("data.parquet")
    run_command("fastlin train data.parquet -o model")
    result = json.loads(run_command("fastlin eval model data.parquet --json --plot curves.png"))

    model = fl.load("model")
    y_pred = model.predict(X)
    probabilities = model.predict_proba(X)
    averaging = {"pos_label": "yes", "average": "binary"} if is_binary else {"average": "macro"}
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(y, y_pred, **averaging)
    expected = {
        "accuracy": metrics.accuracy_score(y, y_pred),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "auc": metrics.roc_auc_score(y, probabilities[:, 1] if is_binary else probabilities, multi_class="ovr"),
        "log_loss": metrics.log_loss(y, probabilities),
    }
    assert {name: result[name] for name in expected} == pytest.approx(expected)
    assert result["confusion_matrix"] == metrics.confusion_matrix(y, y_pred).tolist()
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")
    assert f"accuracy  {expected['accuracy']:.4f}" in run_command("fastlin eval model data.parquet")
    if is_binary:
        inverted_result = json.loads(run_command("fastlin eval model data.parquet --json --positive no"))
        assert inverted_result["recall"] == pytest.approx(metrics.recall_score(y, y_pred, pos_label="no"))


def test_eval_reports_unknown_labels(run_command, loan_training_report):
    test_table = loan_table.make_loan_table(seed=1)
    labels = test_table.outcome.str.upper().where(test_table.index > 9, "late")
    test_table.assign(outcome=labels).to_csv("test.csv", index=False)
    result = json.loads(run_command("fastlin eval model test.csv --json"))
    assert result["labels"] == ["default", "paid", "late"]
    assert sum(result["confusion_matrix"][2]) == 10
    assert result["rows"] == 120
    assert "'late'" in run_command.stderr
    test_table.assign(outcome=1).to_csv("test.csv", index=False)
    assert "but the model's are" in run_command("fastlin eval model test.csv", expected_exit_code=1)


def test_svmlight_model_preserves_label_strings_index_base_and_feature_count(run_command):
    Path("train").write_text("+1 0:2 2:1\n-1 1:2\n+1 0:1\n-1 1:1 2:1\n")
    Path("test").write_text("-1 1:3 900:1\n1:1\n")
    run_command("fastlin train train -o model")
    header, *rows = parse_csv(run_command("fastlin predict model test"))
    assert header == ["label", "p_-1", "p_+1"]
    assert rows[0][0] == "-1"
    assert [float(cell) for cell in rows[0][1:]] == fl.load("model").predict_proba_one([0, 3, 0]).tolist()
    assert parse_predicted_labels(run_command("fastlin predict model train")) == ["+1", "-1", "+1", "-1"]
    assert list(json.loads(run_command("fastlin explain model --json"))["+1"]) == ["0"]
    stderr = run_command("fastlin eval model test", expected_exit_code=1)
    assert "test, line 2: the row must have one label" in stderr


def test_multilabel_predict_and_eval_match_python_api(run_command):
    fl.io.write_svmlight(fitted_models.COUNTS, fitted_models.Y_MULTILABEL, "multilabel.gz")
    run_command("fastlin train multilabel.gz -o model")
    y_pred = fl.load("model").predict(fitted_models.COUNTS).toarray()
    expected_labels = [",".join(map(str, np.flatnonzero(row))) for row in y_pred]
    assert parse_predicted_labels(run_command("fastlin predict model multilabel.gz")) == expected_labels
    result = json.loads(run_command("fastlin eval model multilabel.gz --json --plot multilabel.svg"))
    assert result["f1"] == pytest.approx(metrics.f1_score(fitted_models.Y_MULTILABEL, y_pred, average="macro"))


def test_text_model_accepts_csv_text_file_and_sentence(run_command):
    reviews = ["a truly great film", "an awful, awful bore", "great acting all round", "what an awful plot"] * 3
    pd.DataFrame({"review": reviews, "label": ["01", "00"] * 6}).to_csv("reviews.csv", index=False)
    run_command("fastlin train reviews.csv -o model")
    assert fl.load("model").predict(["Great!", "AWFUL"]).tolist() == [1, 0]
    Path("new.csv").write_text('REVIEW\n"great, just great"\nawful; truly\n')
    Path("new.txt").write_text("great, just great\nawful; truly\n")
    assert run_command("fastlin predict model new.csv") == run_command("fastlin predict model new.txt --format text")
    assert [row[0] for row in parse_csv(run_command("fastlin predict model new.csv"))] == ["label", "01", "00"]
    assert "awful" in run_command("fastlin explain model --sentence 'so awful'")
    assert "Row 2. Predicted: 00" in run_command("fastlin explain model new.csv --row 2")
    fl.save(fl.LinearClassifier.from_weights({"great": 1, "awful": -1}), "lexicon")
    assert json.loads(run_command("fastlin eval lexicon reviews.csv --text review --json"))["accuracy"] == 1


def test_predict_accepts_model_saved_from_python(run_command):
    model = fitted_models.get_fitted_model("svm-2")
    fl.save(model, "model")
    fitted_models.make_frame()[fitted_models.NAMES[::-1]].to_csv("data.csv", index=False)
    fl.io.write_svmlight(fitted_models.COUNTS, np.zeros(90), "data.svm")
    for file_name in "data.csv", "data.svm":
        header, *rows = parse_csv(run_command(f"fastlin predict model {file_name}"))
        assert header == ["label", "score"]
        np.testing.assert_allclose([float(row[1]) for row in rows], model.decision_function(fitted_models.COUNTS))


def test_predict_escapes_spreadsheet_formulas(run_command):
    labels = ["=1+1", "@SUM(A1)", "-2+3", "+cmd|x", "a;=b", 'say "hi", twice', "+1", "-1.5e3"]
    table = pd.DataFrame({"=x": [f"k{i}" for i in range(8)] * 3, "id": "\t=2", "label": labels * 3})
    table.to_csv("data.csv", index=False)
    run_command("fastlin train data.csv -o model -C 100 --ignore id")
    header, *rows = parse_csv(run_command("fastlin predict model data.csv --keep id --keep =x"))
    assert [row[0] for row in rows[:8]] == ["'=1+1", "'@SUM(A1)", "'-2+3", "'+cmd|x", "a;'=b", *labels[5:]]
    assert header[-1] == "'=x"
    assert rows[0][-2].startswith("'")


def test_exported_onnx_and_liblinear_models_match_predictions(run_command, loan_training_report):
    assert "--weights-only" in run_command("fastlin export model -o model.onnx", expected_exit_code=1)
    fitted_models.make_frame().assign(y=fitted_models.Y_BINARY == "yes").astype(int).to_csv("numbers.csv", index=False)
    run_command("fastlin train numbers.csv -o model")
    run_command("fastlin export model -o model.onnx")
    run_command("fastlin export model -o model.txt")
    expected = fl.load("model").predict(fitted_models.COUNTS)
    assert (fl.export.from_liblinear("model.txt").predict(fitted_models.COUNTS) == expected).all()
    session = pytest.importorskip("onnxruntime").InferenceSession("model.onnx")
    assert (session.run(None, {"X": fitted_models.COUNTS.astype("f4")})[0] == expected).all()


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("train train.csv -o model", 1, "--label"),
        ("train train.csv --label result -o model", 1, "no column 'result'"),
        ("train absent.csv -o model", 1, "absent.csv: No such file"),
        ("train train.csv --label outcome -o nowhere/model", 1, "nowhere/model: No such file"),
        ("train train.csv --label outcome -o train.csv", 1, "also an input"),
        ("train train.csv --label outcome -o model --model lda -C 1", 1, "has no parameter C"),
        ("train train.csv --label outcome -o model -C 0", 1, "C must be"),
        ("train train.csv --label outcome -o model --numeric city", 1, "line 2: column 'city'"),
        ("train train.csv --label outcome -o model --class-weight late=2", 1, "names 'late'"),
        ("train train.csv --format svmlight -o model", 1, "line 1"),
        ("train train.csv -o model --model forest", 2, "not one of"),
        ("predict model bad.csv -o out.csv", 1, "bad.csv, line"),
        ("predict train.csv model -o out.csv", 1, "not a fastlin model"),
        ("predict model model -o out.csv", 1, "--format"),
        ("predict model test.csv -o model", 1, "also an input"),
        ("eval model test.csv --positive late", 1, "--positive"),
        ("eval model test.csv --plot out.csv", 1, "--plot writes"),
        ("explain model test.csv --row 500", 1, "no row 500"),
        ("", 2, "COMMAND"),
    ],
)
def test_invalid_command_prints_one_line_and_modifies_no_file(
    run_command, loan_training_report, arguments, exit_code, message, monkeypatch
):
    monkeypatch.setattr("fastlin.io.csv.reader.CHUNK_BYTES", 1000)
    Path("out.csv").write_text("earlier")
    Path("bad.csv").write_text(Path("test.csv").read_text() + "much,1,Oslo,2020-01-01,hi,paid\n")
    original_files = read_working_directory()
    stderr = run_command(f"fastlin {arguments}", expected_exit_code=exit_code)
    assert message in stderr
    if exit_code != 2:  # With exit code 2, argparse also prints the usage.
        assert stderr.count("\n") == 1
    assert read_working_directory() == original_files


def test_help_lists_every_model_and_version_is_printed(run_command):
    assert "fastlin train" in run_command("fastlin --help")
    help_without_whitespace = "".join(run_command("fastlin train --help").split())
    assert all(model_name in help_without_whitespace for model_name in MODELS)
    assert run_command("fastlin --version") == f"fastlin {fl.__version__}\n"


def test_commands_support_pipes_and_write_nothing_to_stderr(run_command, loan_training_report):
    def run_with_stdin(arguments, input_path):
        command = [*FASTLIN_COMMAND, *arguments.split()]
        process = subprocess.run(command, input=Path(input_path).read_bytes(), capture_output=True)
        assert (process.returncode, process.stderr) == (0, b"")
        return process.stdout

    Path("piped").write_bytes(run_with_stdin("train - --format csv --label outcome -o - -q", "train.csv"))
    predictions = run_with_stdin("predict piped - --format csv", "test.csv").decode()
    assert predictions == run_command("fastlin predict model test.csv")


@pytest.mark.skipif(os.name == "nt", reason="requires a POSIX terminal and signals")
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
def test_predict_shows_progress_bar_on_terminal_and_cleans_up_after_signal(run_command, signal_name):
    fl.save(fl.LinearClassifier.from_weights([1.0]), "model")
    Path("out.csv").write_text("earlier")
    parent_fd, child_fd = os.openpty()
    pytest.importorskip("termios").tcsetwinsize(child_fd, (24, 80))
    process = subprocess.Popen(
        [*FASTLIN_COMMAND, "predict", "model", "-", "-o", "out.csv"],
        stdin=subprocess.PIPE,
        stderr=child_fd,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # The tests may run under nohup.
    )
    os.close(child_fd)
    with process, open(parent_fd, "rb", buffering=0) as terminal_output:
        assert b"predicting" in terminal_output.read(1000)
        time.sleep(0.2)
        process.send_signal(getattr(signal, signal_name))
        assert process.wait(20) == 130
    assert sorted(os.listdir()) == ["model", "out.csv"]
    assert Path("out.csv").read_text() == "earlier"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize(
    ("file_name", "header", "rows"),
    [("data.csv", "x,y\n", "0.125,1\n-3.5,2\n"), ("data", "", "1 1:1\n2 1:-1\n")],
    ids=["csv", "svmlight"],
)
@pytest.mark.peak_memory
def test_predict_peak_memory_is_independent_of_file_size(run_command, run_python, file_name, header, rows):
    Path(file_name).write_text(header + rows)
    run_command(f"fastlin train {file_name} -o model")
    script = f"""
        from fastlin.cli.program import run
        from fastlin.io.csv import reader
        reader.CHUNK_BYTES = 2**17  # The allocator's pools reach a steady size only after tens of chunks.
        assert run("fastlin", ["predict", "model", "{file_name}", "-o", "/dev/null"]) == 0
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    peak_kilobytes = []
    for n_repeats in 400_000, 4_000_000:
        Path(file_name).write_text(header + rows * n_repeats)
        peak_kilobytes.append(int(run_python(script)))
    assert peak_kilobytes[1] < peak_kilobytes[0] + 30_000
