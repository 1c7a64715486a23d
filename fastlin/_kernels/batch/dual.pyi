from fastlin._kernels.batch.losses import Loss
from fastlin._kernels.matrix.storage import MatrixStorage
from fastlin._utils.arrays import Array, Codes, Floats

class DualCDKernel:
    """The dual variables of one problem, which start at 0, and the kernels that update them."""

    duals: Floats

    def __init__(self, X: MatrixStorage, loss: Loss, signed_sample_weight: Floats, squared_norms: Floats) -> None: ...
    def run_epoch(
        self,
        order: Codes,
        start: int,
        stop: int,
        coef: Array,
        intercept: float,
        bias_norm: float,
        shrinking_threshold: float,
        update_scale: float,
        norm_scale: float,
        group_size: int,
        squared_gradients: Array,
    ) -> tuple[float, float, int, float]:
        """Take one coordinate step for each row in order[start:stop], updating `coef` in place."""

    def extrapolate(
        self, order: Codes, previous_duals: Floats, momentum: float, primal_from_dual: Floats
    ) -> tuple[float, float, float]:
        """Add momentum * (duals - previous_duals) to the dual variables of the rows in `order`, within their bounds."""

    def estimate_row_overlap(self, zeros: Floats) -> float:
        """Return the root mean square cosine similarity of random pairs of rows."""

    def update_active_set(self, margins: Floats, shrinking_threshold: float, order: Codes) -> int:
        """Write the rows that `run_epoch` would not shrink at these margins to the front of `order`."""

def shuffle(order: Codes, stop: int, seed: int) -> int:
    """Move the rows of order[:stop] that are not shrunk to the front, in random order."""

def merge_replicas(start: int, stop: int, coef: Floats, replicas: Array, update_scale: float) -> None:
    """Add two threads' updates to coef[start:stop], and copy the result to their replicas."""
