"""The Hypothesis profile and the fixtures that all tests share."""

import os
import shlex
import subprocess
import sys
import textwrap
import warnings

import pytest
from hypothesis import HealthCheck, settings

from fastlin.cli import program

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def run_command(tmp_path, monkeypatch, capfd):
    """Return a function that runs a command line in this process, in a temporary working directory.

    The function asserts that the exit code is `expected_exit_code`. It returns stdout if that is 0, and stderr
    otherwise. Its `stderr` attribute holds the stderr of the last command.
    """
    monkeypatch.chdir(tmp_path)

    def run_command_line(command_line, expected_exit_code=0):
        program_name, *arguments = shlex.split(command_line)
        with warnings.catch_warnings(action="always"):
            exit_code = program.run(program_name, arguments)
        stdout, stderr = capfd.readouterr()
        run_command_line.stderr = stderr
        assert exit_code == expected_exit_code, stderr
        return stdout if expected_exit_code == 0 else stderr

    return run_command_line


@pytest.fixture
def run_python(tmp_path):
    """Return a function that runs a script in a new interpreter, outside the source tree, and returns its stdout.

    Keyword arguments of the function are set as environment variables.
    """

    def run_script(script, **environment_variables):
        process = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script)],
            cwd=tmp_path,
            env=os.environ | environment_variables,
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert process.returncode == 0, process.stderr
        return process.stdout.strip()

    return run_script
