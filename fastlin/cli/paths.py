"""The interpretation of path arguments, in which "-" means standard input or standard output."""

import os
import sys
from collections.abc import Iterable
from typing import BinaryIO, TextIO

STANDARD_STREAM = "-"


def resolve_input(path: str) -> str | BinaryIO:
    """Return `path`, or standard input for "-"."""
    return sys.stdin.buffer if path == STANDARD_STREAM else path


def resolve_output(path: str, input_paths: Iterable[str | None]) -> str | BinaryIO:
    """Return `path`, or standard output for "-". Raise `ValueError` if it is the same file as one of `input_paths`."""
    if path == STANDARD_STREAM:
        return sys.stdout.buffer
    if os.path.isfile(path):
        for input_path in input_paths:
            if input_path and os.path.isfile(input_path) and os.path.samefile(input_path, path):
                raise ValueError(f"The output {path} is also an input, and would be overwritten. Choose another path.")
    return path


def get_report_stream(output_path: str) -> TextIO:
    """Return the stream for a command's report: standard output, unless the command writes its output there."""
    return sys.stderr if output_path == STANDARD_STREAM else sys.stdout
