from collections.abc import Sequence
from typing import Any

from fastlin._kernels.matrix.single_row import RowWeights
from fastlin._kernels.matrix.storage import ColumnMajorStorage
from fastlin._kernels.prediction.decision import Decision
from fastlin._kernels.prediction.model_lock import ModelLock
from fastlin._utils.arrays import Array

class SparseWeights(RowWeights):
    """Coefficients as the arrays of a CSR matrix of shape (n_scores, n_features), with sorted int32 indices."""

    def __init__(self, values: Array, indices: Array, indptr: Array) -> None: ...

class CompiledScorer:
    lock: ModelLock | None
    """Predicts for one estimator, for as long as the attributes that it was built from are not reassigned."""

    def __init__(
        self,
        attributes: dict[str, Any],
        dependencies: Sequence[tuple[dict[str, Any], str, Any]],
        decision: Decision,
        coef: Any,
        intercepts: Any,
        n_features: int,
        binarize_threshold: float | None = None,
        ignore_unknown_features: bool = False,
    ) -> None: ...
    @property
    def decision(self) -> Decision: ...
    @property
    def n_features(self) -> int: ...
    @property
    def binarizes(self) -> bool: ...
    @property
    def has_batch_layout(self) -> bool:
        """Whether `coef` is a Fortran-contiguous array, which the batched products require."""

    def is_current(self, attributes: dict[str, Any]) -> bool:
        """Return whether `attributes` is the estimator's `__dict__` and no dependency has changed."""

    def set_feature_indices(self, feature_indices: dict[str, int] | None) -> None:
        """Set the mapping of feature names to columns."""

    def predict_row(self, attributes: dict[str, Any], x: Any, output_kind: int) -> Any:
        """Return the output for one sample in a form that RowReader supports, or None to request the fallback path."""

    def predict_small_batch(self, attributes: dict[str, Any], X: Any, output_kind: int) -> Array | None:
        """Return the output for a dense array that is too small for threads, and None for any other X."""

    def predict_into(
        self, X: Array | ColumnMajorStorage | tuple[Array, Array, Array], output_kind: int, out: Array
    ) -> bool:
        """Write the output for X to `out`."""
