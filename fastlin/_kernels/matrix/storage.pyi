from fastlin._utils.arrays import Array, Floats, Indices

class MatrixStorage:
    """A view of a dense or CSR matrix."""

    n_rows: int
    n_columns: int
    nnz: int
    is_sparse: bool
    values: Array | None
    indices: Array | None
    indptr: Indices | None
    row_indices: Indices | None

    def __init__(
        self,
        n_columns: int,
        values: Array | None,
        indices: Array | None = None,
        indptr: Indices | None = None,
        row_indices: Indices | None = None,
    ) -> None: ...
    @property
    def max_row_nnz(self) -> int:
        """The maximum number of stored values in a row."""

    def take_rows(self, rows: Indices) -> MatrixStorage:
        """Return a view of the rows whose indices are in the int64 array `rows`."""

class ColumnMajorStorage:
    """A view of a dense matrix whose columns are contiguous."""

    n_rows: int

    def __init__(self, arrays: Array | list[Array]) -> None: ...

def compute_scores(X: MatrixStorage, start: int, stop: int, coef: Floats, intercept: float, out: Floats) -> None:
    """Compute out[start:stop] = X[start:stop] @ coef + intercept."""

def standardize(X: MatrixStorage, center: Floats, scale: Floats) -> Floats:
    """Return (X - center) * scale as a dense float64 array."""

def accumulate_rmatvec(X: MatrixStorage, start: int, stop: int, factors: Floats, out: Floats) -> None:
    """Add X.T @ factors to out[:n_columns] and sum(factors) to out[n_columns], over rows start:stop."""
