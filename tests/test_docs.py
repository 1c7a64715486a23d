"""The documentation's snippets run, the API page is complete, and CI runs the README's test command."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastlin

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)\n```", page.read_text(encoding="utf-8"), re.DOTALL)


def extract_commands(page):
    """Return the argument list of each fastlin command in the shell blocks of `page`."""
    lines = [line for block in extract_code_blocks(page, "sh") for line in block.split("\n")]
    return [shlex.split(line) for line in lines if line.startswith("fastlin")]


PAGES_WITH_SNIPPETS = [page for page in PAGES if extract_code_blocks(page, "python")]
PAGES_WITH_COMMANDS = [page for page in PAGES if extract_commands(page)]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that contains the data files that the snippets read."""
    monkeypatch.chdir(tmp_path)
    review_by_label = {"good": "a great and moving film", "bad": "a dull and awful plot"}
    labels = ["good", "bad"] * 20
    lines = [f"{index},{review_by_label[label]} number {index},{label}\n" for index, label in enumerate(labels)]
    for file_name in "reviews.csv", "new.csv", "test.csv":
        Path(file_name).write_text("id,review,sentiment\n" + "".join(lines))
    X = np.random.default_rng(0).normal(size=(50, 3))
    for file_name in "train.svm", "test.svm":
        fastlin.io.write_svmlight(X, np.sign(X[:, 0]), file_name)
    return tmp_path


@pytest.mark.parametrize("page", PAGES_WITH_SNIPPETS, ids=lambda page: page.name)
def test_python_snippets_run_and_fit_model(page, working_directory):
    namespace = {}
    exec("\n".join(extract_code_blocks(page, "python")), namespace)
    assert getattr(namespace["model"], "converged_", True)
    assert namespace["model"].n_features_in_ == namespace["X"].shape[1]


@pytest.mark.parametrize("page", PAGES_WITH_COMMANDS, ids=lambda page: page.name)
def test_shell_commands_succeed_and_create_files(page, working_directory):
    files_before = set(working_directory.iterdir())
    for program, *arguments in extract_commands(page):
        executable = Path(sys.executable).with_name(program)
        result = subprocess.run([executable, *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    assert set(working_directory.iterdir()) > files_before


def test_api_page_lists_every_public_class_and_function():
    modules = [fastlin, fastlin.export, fastlin.io, fastlin.plot, fastlin.tables, fastlin.text]
    public_names = {
        f"{module.__name__}.{name}" for module in modules for name in module.__all__ if callable(getattr(module, name))
    }
    api_page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert set(re.findall(r"::: (\S+)", api_page)) == public_names


def test_ci_runs_readme_test_command():
    test_command = extract_code_blocks(ROOT / "README.md", "sh")[1]
    assert test_command in (ROOT / ".ci" / "run").read_text(encoding="utf-8")
