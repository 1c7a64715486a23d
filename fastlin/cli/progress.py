"""A progress bar that counts rows, which is displayed only on a terminal."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager

from fastlin._utils import progress


def should_show_progress(quiet: bool) -> bool:
    """Return whether standard error is a terminal and `--quiet` is not set."""
    return not quiet and sys.stderr.isatty()


def count_rows(description: str, quiet: bool) -> AbstractContextManager[Callable[[int], object]]:
    """Return a context manager that yields a function to advance the progress bar by a number of rows."""
    return progress.count_rows(description, shown=should_show_progress(quiet))
