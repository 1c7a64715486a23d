from typing import Any

def parse_floats(text: bytes) -> memoryview[float]:
    """Parse whitespace-separated finite numbers, or raise `ValueError`."""

def format_lines(labels: list[bytes] | None, codes: Any, values: Any, separator: bytes, precision: int = 0) -> bytes:
    """Return a line for each code, with `labels[code]` and the corresponding row of the flattened matrix `values`."""
