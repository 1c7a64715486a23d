from typing import Any

from fastlin._kernels.matrix.single_row import RowWeights
from fastlin._kernels.matrix.storage import MatrixStorage
from fastlin._utils.arrays import Codes, Floats

STEP_COUNTERS_SIZE: int
PROGRESSIVE_COUNTS_SHAPE: tuple[int, int]
FEATURE_STATISTICS_SIZE: int
MAX_ONLINE_VALUE: float
MAX_ONLINE_WEIGHT: float

class Learner(RowWeights):
    """Applies the update rule `config`, an UpdateConfig, to the arrays of `state`, an OnlineState."""

    def __init__(self, config: Any, state: Any) -> None: ...
    def run(
        self,
        X: MatrixStorage,
        start: int,
        stop: int,
        order: Codes | None,
        codes: Codes,
        sample_weight: Floats | None,
        squared_norms: Floats,
        deferred_average: Floats | None,
    ) -> None:
        """Take one step for each row in order[start:stop], or in start:stop if `order` is None."""

    def configure_row_input(
        self,
        n_features: int,
        feature_indices: dict[str, int] | None,
        label_codes: dict[Any, int],
        class_weights: Floats,
    ) -> None:
        """Describe the input of `learn_one`."""

    def learn_one(self, x: Any, label: Any, sample_weight: Any) -> bool:
        """Take one step on a sample in a form that RowReader supports."""

    def compute_coef(self, averaged: bool, out: Floats, X: MatrixStorage | None = None) -> None:
        """Write the current or the averaged coefficients to `out`, of shape (n_features, n_scores)."""

    def compute_intercepts(self, averaged: bool) -> Floats:
        """Return the current or the averaged intercepts, of shape (n_scores,)."""

    def restart_average(self) -> None:
        """Discard the steps that have been averaged so far."""

    def set_coef(self, coef: Floats, intercepts: Floats) -> None:
        """Set the current coefficients, of shape (n_features, n_scores), and intercepts."""
