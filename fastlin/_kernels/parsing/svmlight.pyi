from typing import Any

from fastlin._utils.arrays import Floats, Indices

TEXT_TERMINATOR: bytes

class Chunk:
    """Complete lines of svmlight text, followed by `TEXT_TERMINATOR`, and the CSR rows that were parsed from them."""

    text: bytes | bytearray
    n_rows: int
    nnz: int
    n_lines: int
    error_code: int
    error_offset: int
    min_index: int
    max_index: int
    is_sorted: bool
    is_multilabel: bool
    has_nan: bool
    values: memoryview[float]
    indices: memoryview[int]
    indptr: memoryview[int]
    labels: memoryview[float]
    text_offsets: memoryview[int]
    label_values: memoryview[float]
    label_indptr: memoryview[int]
    def __init__(self, text: bytes | bytearray) -> None: ...
    def predict_liblinear(
        self, weights: Any, n_scores: int, bias: float, classes: Any, with_probabilities: bool
    ) -> tuple[memoryview[int], memoryview[float], int]:
        """Apply a LIBLINEAR model. Return the class indices, the probabilities and the number of correct rows."""

def format_rows(values: Floats, indices: Indices, indptr: Indices, labels: list[bytes], index_base: int) -> bytes:
    """Return validated CSR rows as lines of svmlight text."""
