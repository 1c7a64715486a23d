from fastlin._kernels.matrix.storage import ColumnMajorStorage, MatrixStorage
from fastlin._utils.arrays import Array, Codes, Floats, Indices

def transpose(X: ColumnMajorStorage, out: Array) -> None:
    """Copy X to the row-major array `out`, of shape (n_rows, n_columns) and of X's dtype."""

def accumulate_class_sums(
    X: ColumnMajorStorage,
    offset: int,
    codes: Codes,
    sample_weight: Floats | None,
    count_mode: int,
    threshold: float,
    out: Floats,
) -> int:
    """Like `class_counts.accumulate_class_sums`, for all rows of a dense column-major X and at most 32 classes."""

def accumulate_sparse_class_sums(
    X_transposed: MatrixStorage,
    start: int,
    stop: int,
    codes: Codes,
    sample_weight: Floats | None,
    count_mode: int,
    threshold: float,
    out: Floats,
) -> int:
    """Like `class_counts.accumulate_class_sums`, for a CSC matrix."""

def add_products(X_transposed: MatrixStorage, start: int, stop: int, coef: Floats, out: Floats) -> bool:
    """Compute out += X @ coef for a CSC matrix."""

def count_row_entries(X_transposed: MatrixStorage, start: int, stop: int, counts: Indices) -> bool:
    """Add the number of entries in each row of a CSC matrix to `counts`."""

def compute_row_offsets(counts: Indices) -> Indices:
    """Replace `counts` by the offset at which each thread writes each row, and return the CSR indptr."""

def scatter_entries(
    X_transposed: MatrixStorage, start: int, stop: int, offsets: Indices, values: Array, indices: Codes
) -> None:
    """Write the entries that `count_row_entries` counted to the CSR arrays `values` and `indices`."""
