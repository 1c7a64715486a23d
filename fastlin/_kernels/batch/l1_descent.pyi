from fastlin._kernels.matrix.storage import MatrixStorage
from fastlin._utils.arrays import Array, Codes, Floats, Indices

def run_gram_epochs(hessian: Floats, gradient: Floats, coef: Floats, l1_strengths: Floats, n_epochs: int) -> float:
    """Run cyclic coordinate descent, updating `coef` and the quadratic model's `gradient` in place."""

def count_entries(X: MatrixStorage, start: int, stop: int, out: Indices) -> None:
    """Add each column's number of nonzeros and the sum of their binary exponents to `out`, over rows start:stop."""

class ColumnStore:
    """A float32 column-major cache of selected columns of X. Column n_features is the intercept's column of ones."""

    def __init__(self, X: MatrixStorage) -> None: ...
    def reserve(self, features: Indices, counts: Indices, centers: Floats) -> None:
        """Allocate the columns of new `features`, which `gather` then fills in."""

    def gather(self, start: int, stop: int, feature_mask: Array) -> None:
        """Copy rows start:stop of the columns just reserved."""

class ColumnQuadraticKernel:
    """The quadratic model of the loss in a working set of n_coefs coefficients."""

    def __init__(self, store: ColumnStore, features: Indices, class_indices: Indices, state: Array) -> None: ...
    def compute_diagonal(self, start: int, stop: int, out: Floats) -> None:
        """Write elements start:stop of the diagonal of the loss's Hessian to `out`, of shape (n_coefs,)."""

    def run_epoch(
        self,
        order: Indices,
        coef: Floats,
        initial_coef: Floats,
        initial_gradient: Floats,
        diagonal: Floats,
        l2_strengths: Floats,
        l1_strengths: Floats,
        bounds: Floats,
    ) -> float:
        """Minimise over each coefficient listed in `order`, in place."""

    def apply_changes(self, start: int, stop: int, coef_changes: Floats) -> None:
        """Update the score changes for elements start:stop of `coef_changes`, of shape (n_coefs,)."""

    def extrapolate(self, previous_changes: Array, momentum: float) -> None:
        """Add momentum * (changes - previous_changes) to the changes, which are state[..., 1] flattened."""

    def sample_block(
        self, coef_indices: Indices, sample_positions: Codes, block: Array, gradient_changes: Floats
    ) -> None:
        """Copy sampled rows of some coefficients' columns to `block`."""

    def compute_quadratic_form(self) -> float:
        """Return d @ H @ d, where H is the loss's Hessian and d the change of the coefficients so far."""
