from fastlin._utils.arrays import Codes, Floats

class Loss:
    """The log loss, or a member of the hinge family. losses.pxd defines the parameters."""

    def __init__(self, *, logistic: bool = False, dual_upper_bound: float = 1, smoothing: float = 0) -> None: ...
    @property
    def logistic(self) -> bool: ...
    @property
    def dual_upper_bound(self) -> float: ...
    @property
    def smoothing(self) -> float: ...
    @property
    def is_smooth(self) -> bool: ...
    def compute_best_intercept(self, positive_weight: float, negative_weight: float) -> float:
        """Return the constant score that minimises the loss, given the total weight of each class."""

LOSSES: dict[str, Loss]

def compute_signed_weights(codes: Codes, positive_code: int, weight: float) -> Floats:
    """Return `weight` where codes == positive_code, and -weight elsewhere."""

def sum_class_weights(signed_sample_weight: Floats) -> tuple[float, float]:
    """Return the total weights of the positive class and of the negative class, both non-negative."""

def evaluate_on_line(
    start: int,
    stop: int,
    loss: Loss,
    signed_sample_weight: Floats,
    margins: Floats,
    direction: Floats,
    step_size: float,
) -> tuple[float, float, float]:
    """Return the weighted loss at margins + step_size * direction, and its first two derivatives in `step_size`."""

def compute_derivatives(
    start: int,
    stop: int,
    loss: Loss,
    signed_sample_weight: Floats,
    margins: Floats,
    duals: Floats | None,
    hessian_weights: Floats | None,
) -> None:
    """Compute duals = -loss'(margins) and hessian_weights = |signed_sample_weight| * loss''(margins)."""

def sum_conjugates(start: int, stop: int, loss: Loss, signed_sample_weight: Floats, duals: Floats) -> float:
    """Return sum(|signed_sample_weight| * conjugate(duals)), the loss term of the dual objective."""
