from fastlin._kernels.matrix.storage import MatrixStorage
from fastlin._utils.arrays import Codes, Floats

def accumulate_class_sums(
    X: MatrixStorage,
    start: int,
    stop: int,
    order: Codes | None,
    codes: Codes,
    sample_weight: Floats | None,
    count_mode: int,
    threshold: float,
    out: Floats,
) -> int:
    """Add sample_weight[i] * term(X[i]) to out[codes[i]], for each row i in order[start:stop]."""

def compute_smoothed_logs(
    start: int,
    stop: int,
    counts: Floats,
    sign: float,
    feature_offsets: Floats,
    class_offsets: Floats,
    log_normalizers: Floats,
    out: Floats,
) -> None:
    """Compute out = log(sign * counts + feature_offsets[:, None] + class_offsets) - log_normalizers."""
