from fastlin._kernels.matrix.storage import MatrixStorage
from fastlin._utils.arrays import Array, Codes, Floats, Indices

def sample_rows(hessian_weights: Floats, leverage_scores: Floats, sample_size: float) -> tuple[Indices, Floats]:
    """Draw about `sample_size` rows, with probabilities proportional to hessian_weights * leverage_scores."""

def accumulate_gram(
    X: MatrixStorage,
    start: int,
    stop: int,
    weights: Floats,
    total_weight: float,
    center: Floats,
    codes: Codes | None,
    scale: Floats,
    out: Array,
) -> None:
    """Add Z.T @ diag(weights / total_weight) @ Z to the matrix `out`, where Z = (X[start:stop] - center) * scale."""

def symmetrize(matrix: Floats) -> Floats:
    """Copy the upper triangle of a C-contiguous float64 array of shape (n, n) to the lower one."""

def factor_cholesky_panel(
    start: int, stop: int, matrix: Array, scale: Floats, l2_strength: float, jitter: float
) -> bool:
    """Replace columns start:stop of a Gram matrix by its Cholesky factor."""

def solve_centered(
    factor: Array | None, scale: Floats, center: Floats | None, total_weight: float, vector: Floats
) -> Floats:
    """Return inv(H) @ vector, for a Hessian H that was computed on centred features."""
