from fastlin._kernels.batch.losses import Loss
from fastlin._kernels.matrix.storage import MatrixStorage
from fastlin._utils.arrays import Floats

def compute_pairwise_sums(X: MatrixStorage, landmarks_transposed: MatrixStorage, term: int, out: Floats) -> None:
    """Add to out[i, k] the sum over features of a term of x = X[i, j] and z = landmarks[k, j]."""

def run_greedy_descent(
    kernel: MatrixStorage,
    diagonal: Floats,
    loss: Loss,
    signed_sample_weight: Floats,
    duals: Floats,
    scores: Floats,
    fixed_residual: float,
    multiplier_step: float,
    max_steps: int,
    seed: int,
) -> int:
    """Run dual coordinate descent on a working set, for a hinge loss."""
