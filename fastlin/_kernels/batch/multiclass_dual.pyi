from fastlin._kernels.batch.losses import Loss
from fastlin._kernels.matrix.storage import MatrixStorage
from fastlin._utils.arrays import Array, Codes, Floats

def run_epoch(
    X: MatrixStorage,
    loss: Loss,
    sample_weight: Floats,
    labels: Codes,
    squared_norms: Floats,
    duals: Array,
    order: Codes,
    start: int,
    stop: int,
    primal_from_dual: Floats,
    base_intercepts: Floats,
    bias_norms: Floats,
    shrinking_threshold: float,
    update_scale: float,
    norm_scale: float,
) -> float:
    """Take one step of the multinomial or Crammer-Singer dual for each row in order[start:stop]."""

def run_batched_ovr_epoch(
    X: MatrixStorage,
    loss: Loss,
    weight_scale: float,
    state: Array,
    squared_norms: Floats,
    order: Codes,
    start: int,
    stop: int,
    primal_from_dual: Floats,
    base_intercepts: Floats,
    bias_norms: Floats,
    totals: Floats,
) -> None:
    """Take one step in each of up to 16 independent binary problems, for each row in order[start:stop]."""
