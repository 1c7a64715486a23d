from fastlin._kernels.matrix.storage import MatrixStorage
from fastlin._utils.arrays import Codes, Floats

def accumulate_sparse_scatter(
    X: MatrixStorage, start: int, stop: int, sample_weight: Floats, codes: Codes, origins: Floats, out: Floats
) -> None:
    """Accumulate the sum over rows start:stop of sample_weight[i] * outer(d, d), where d = X[i] - origins[codes[i]]."""

def impute_conditional_means(
    rows: Floats,
    precision: Floats,
    sample_weight: Floats | None,
    covariance_sum: Floats | None,
    coef: Floats | None,
    score_variances: Floats | None,
) -> bool:
    """Replace each NaN in `rows` by its conditional mean under a zero-mean Gaussian, in place."""
