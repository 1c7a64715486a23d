"""A validated data set in memory."""

from typing import Any, NamedTuple

from fastlin._data.labels import Labels, check_multiple_classes
from fastlin._data.matrix import DesignMatrix
from fastlin._data.multilabel import MultilabelTargets, encode_targets
from fastlin._data.sample_weights import validate_sample_weight
from fastlin._utils.arrays import Floats, Indices


class Dataset(NamedTuple):
    """A design matrix with its encoded targets. `sample_weight` is None if every sample has weight 1."""

    X: DesignMatrix
    targets: Labels | MultilabelTargets
    sample_weight: Floats | None

    @property
    def labels(self) -> Labels:
        """The targets of a binary or multiclass problem."""
        assert isinstance(self.targets, Labels)
        return self.targets

    def take_rows(self, indices: Indices) -> "Dataset":
        """Return the samples at `indices`. The new matrix is a view of `X`, and the targets keep all classes."""
        X = self.X.take_rows(indices)
        if X.is_sparse:
            X.squared_norms = self.X.squared_norms[indices]
        sample_weight = None if self.sample_weight is None else self.sample_weight[indices]
        return Dataset(X, self.targets.take_rows(indices), sample_weight)


def build_dataset(X: DesignMatrix, y: Any, sample_weight: Any) -> Dataset:
    """Validate the user's `y` and `sample_weight` for training on `X`. Raise `ValueError` if `y` has only one class."""
    targets = encode_targets(y, X.n_samples)
    if isinstance(targets, Labels):
        check_multiple_classes(targets)
    return Dataset(X, targets, validate_sample_weight(sample_weight, X.n_samples))
