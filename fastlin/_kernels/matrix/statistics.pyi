from fastlin._kernels.matrix.storage import MatrixStorage
from fastlin._utils.arrays import Floats

def check_sparse_rows(X: MatrixStorage, start: int, stop: int, squared_norms: Floats | None) -> tuple[int, bool, bool]:
    """Validate the column indices of rows start:stop and write their squared norms."""

def accumulate_moments(
    X: MatrixStorage, start: int, stop: int, sample_weight: Floats | None, origin: Floats, out: Floats
) -> None:
    """Add the weighted column sums that `finish_moments` needs to `out`, over rows start:stop."""

def finish_moments(X: MatrixStorage, sums: Floats, origin: Floats) -> tuple[Floats, Floats]:
    """Return each column's weighted mean and weighted sum of squared deviations from it."""

def compute_typical_row(X: MatrixStorage) -> Floats:
    """Return the elementwise median of the first, middle and last row, an origin that is robust to one outlier."""

def compute_squared_norms(X: MatrixStorage, start: int, stop: int, out: Floats) -> None:
    """Compute out[i] = |X[i]|^2 for i in start:stop."""

def compute_squared_distances(
    X: MatrixStorage, start: int, stop: int, center: Floats, scale: Floats, out: Floats
) -> None:
    """Compute out[i] = |(X[i] - center) * scale|^2 for i in start:stop."""
