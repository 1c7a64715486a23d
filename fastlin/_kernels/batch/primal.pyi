from fastlin._kernels.batch.losses import Loss
from fastlin._kernels.matrix.storage import MatrixStorage
from fastlin._utils.arrays import Floats

def evaluate(
    X: MatrixStorage,
    start: int,
    stop: int,
    loss: Loss | None,
    signed_sample_weight: Floats,
    margin_offsets: Floats | None,
    coef: Floats,
    margins: Floats,
    gradient: Floats | None,
) -> float:
    """Return sum(|signed_sample_weight| * loss(margins + margin_offsets)), reading each row once."""

def accumulate_hessian_product(
    X: MatrixStorage, start: int, stop: int, hessian_weights: Floats, vector: Floats, out: Floats
) -> None:
    """Compute out += Z.T @ (hessian_weights * (Z @ vector)), where Z is X with a last column of ones."""

def add_l2_gradient(l2_strength: float, fit_intercept: bool, n_scores: int, coef: Floats, out: Floats) -> None:
    """Add l2_strength * coef to `out`, except for the last `n_scores` elements, which are the intercepts."""

def compute_penalty(l2_strength: float, l1_strength: float, n_scores: int, coef: Floats) -> float:
    """Return l2_strength * |w|^2 / 2 + l1_strength * |w|_1, where w is `coef` without its `n_scores` intercepts."""

def compute_l2_line_terms(l2_strength: float, coef: Floats, direction: Floats) -> tuple[float, float]:
    """Return the first two derivatives of the L2 penalty at `coef` along `direction`."""
