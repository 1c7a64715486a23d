from fastlin._kernels.batch.losses import Loss
from fastlin._kernels.matrix.storage import MatrixStorage
from fastlin._utils.arrays import Array, Codes, Floats

def compute_scores(X: MatrixStorage, start: int, stop: int, coef: Floats, intercepts: Floats, out: Floats) -> None:
    """Compute out[start:stop] = X[start:stop] @ coef + intercepts."""

def evaluate(
    X: MatrixStorage,
    start: int,
    stop: int,
    loss: Loss,
    sample_weight: Floats,
    labels: Codes,
    dual_centers: Floats | None,
    coef: Floats,
    margins: Floats,
    duals: Floats | None,
    gradient: Floats | None,
) -> float:
    """Return the weighted sum of the losses at `coef`, reading each row once."""

def accumulate_primal_from_dual(
    X: MatrixStorage, start: int, stop: int, sample_weight: Floats, labels: Codes, duals: Array, out: Floats
) -> None:
    """Like `accumulate_rmatmul`, with the factors sample_weight * (one_hot(labels) - duals)."""

def accumulate_rmatmul(X: MatrixStorage, start: int, stop: int, factors: Floats, out: Floats) -> None:
    """Compute out += Z.T @ factors, where Z is X with a last column of ones."""

def accumulate_hessian_product(
    X: MatrixStorage, start: int, stop: int, hessian_weights: Floats, labels: Codes, vector: Floats, out: Floats
) -> None:
    """Add the product of the loss's Hessian and `vector` to `out`."""

def sum_conjugates(
    start: int, stop: int, loss: Loss, sample_weight: Floats, labels: Codes, dual_centers: Floats | None, duals: Array
) -> float:
    """Return sum(sample_weight * conjugate(duals)), the loss term of the dual objective."""
