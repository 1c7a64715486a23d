"""`python -m fastlin` is the `fastlin` command."""

from fastlin.cli.program import run_fastlin

run_fastlin()
