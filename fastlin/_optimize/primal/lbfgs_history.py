"""The limited-memory BFGS correction of an approximate inverse Hessian (Nocedal 1980; Liu and Nocedal 1989)."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from fastlin._optimize.datafits.base import Evaluation
from fastlin._utils import linalg
from fastlin._utils.arrays import Floats


class CurvaturePair(NamedTuple):
    s: Floats  # the change of the coefficients
    y: Floats  # the change of the gradient
    curvature: float  # s' y


class LBFGSHistory:
    """The last `max_length` curvature pairs, oldest first."""

    def __init__(self, max_length: int) -> None:
        self.pairs: deque[CurvaturePair] = deque(maxlen=max_length)
        self.last_point: Evaluation | None = None

    def add_point(self, point: Evaluation) -> None:
        """Append the pair of the step to `point`. A step without positive curvature clears the history."""
        if self.last_point is not None:
            s = point.coef - self.last_point.coef
            y = point.gradient - self.last_point.gradient
            curvature = float(s.dot(y))
            if curvature > 0:
                self.pairs.append(CurvaturePair(s, y, curvature))
            else:
                self.pairs.clear()
        self.last_point = point

    def reset(self, point: Evaluation) -> None:
        """Clear the history, and start the next pair at `point`."""
        self.pairs.clear()
        self.last_point = point

    def compute_step(self, gradient: Floats, apply_initial_inverse: Callable[[Floats], Floats]) -> Floats:
        """Return the quasi-Newton step `-inv(H) @ gradient` by the two-loop recursion."""
        step = -gradient
        alphas = []
        for s, y, curvature in reversed(self.pairs):
            alphas.append(s.dot(step) / curvature)
            linalg.blas.daxpy(y, step, a=-alphas[-1])
        step = apply_initial_inverse(step)
        for s, y, curvature in self.pairs:
            linalg.blas.daxpy(s, step, a=alphas.pop() - y.dot(step) / curvature)
        return step
