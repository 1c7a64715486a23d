from typing import Any

from fastlin._utils.arrays import Array, Codes

def encode_small_integers(y: Array) -> tuple[list[int], Codes] | None:
    """Return a sample index for each sorted class, and the codes; None unless y has a small range of integers."""

def encode_objects(y: list[Any]) -> tuple[list[int], Codes]:
    """Return the index of the first sample of each class, and the codes, for hashable labels."""
