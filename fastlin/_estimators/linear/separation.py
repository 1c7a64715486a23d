"""Detection of quasi-complete separation, under which some unpenalised coefficients have no finite optimum."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastlin._data.matrix import DesignMatrix
from fastlin._data.matrix_ops import iter_chunks, to_numpy_or_scipy
from fastlin._utils.arrays import Array, Codes, Floats, Mask

if TYPE_CHECKING:
    from fastlin._data.partitioned.partition import Partition

N_SCREENING_ROWS = 1000  # if the classes overlap in every feature of a sample of this size, the other rows are not read


class ClassRanges(NamedTuple):
    """The extremes of each feature in each class, of shape (n_classes, n_features). An empty range is (inf, -inf)."""

    minima: Floats
    maxima: Floats

    def merge(self, other: "ClassRanges") -> "ClassRanges":
        return ClassRanges(np.minimum(self.minima, other.minima), np.maximum(self.maxima, other.maxima))

    def find_separating_features(self, fit_intercept: bool) -> Mask:
        """Return whether each feature is non-constant and has a threshold between one class and all the others.

        Values may equal the threshold. Without an intercept, the threshold must be zero.
        """
        is_present = np.isfinite(self.minima[:, 0])
        minima = self.minima[is_present]
        maxima = self.maxima[is_present]
        if len(minima) < 2:
            return np.zeros(self.minima.shape[1], bool)
        has_lowest_class = _has_lowest_class(minima, maxima, fit_intercept)
        has_highest_class = _has_lowest_class(-maxima, -minima, fit_intercept)
        return np.asarray((has_lowest_class | has_highest_class) & ~self.find_constant_features())

    def find_constant_features(self) -> Mask:
        return np.asarray(self.minima.min(axis=0) == self.maxima.max(axis=0))


class ClassRangesTask(NamedTuple):
    """Returns the `ClassRanges` of a partition's samples that have a positive weight."""

    classes: Array
    is_class_present: Mask

    def __call__(self, partition: "Partition") -> ClassRanges:
        codes = partition.get_codes(self.classes)
        is_used = self.is_class_present[codes]
        if partition.sample_weight is not None:
            is_used &= partition.sample_weight > 0
        return compute_class_ranges(partition.matrix, np.where(is_used, codes, -1), len(self.classes))


def compute_max_score(X: DesignMatrix, coef: Floats) -> float:
    """Return the largest absolute score for `coef`, of shape (n_features + 1, n_scores) with the intercepts last."""
    chunks = X.iter_score_chunks(coef.shape[1])
    return max(float(np.abs(chunk.matmul(coef[:-1], coef[-1])).max()) for _, chunk in chunks)


def find_separating_columns(X: DesignMatrix, codes: Codes, n_classes: int, fit_intercept: bool) -> Mask:
    """Return `ClassRanges.find_separating_features` for the rows of `X`."""
    stride = X.n_samples // N_SCREENING_ROWS
    if stride > 1:
        sample_indices = np.arange(0, X.n_samples, stride)
        ranges = compute_class_ranges(X.take_rows(sample_indices), codes[sample_indices], n_classes)
        is_candidate = ranges.find_separating_features(fit_intercept) | ranges.find_constant_features()
        if np.isfinite(ranges.minima).all() and not is_candidate.any():
            return is_candidate
    return compute_class_ranges(X, codes, n_classes).find_separating_features(fit_intercept)


def compute_class_ranges(X: DesignMatrix, codes: Codes, n_classes: int) -> ClassRanges:
    """Return the range of each feature in each class. Rows whose code is negative are ignored."""
    minima = np.full((n_classes, X.n_features), np.inf)
    maxima = np.full((n_classes, X.n_features), -np.inf)
    for class_index in np.unique(codes[codes >= 0]):
        for _, chunk in iter_chunks(X.take_rows(np.flatnonzero(codes == class_index))):
            values = to_numpy_or_scipy(chunk)
            minima[class_index] = np.minimum(minima[class_index], _as_vector(values.min(axis=0)))
            maxima[class_index] = np.maximum(maxima[class_index], _as_vector(values.max(axis=0)))
    return ClassRanges(minima, maxima)


def _as_vector(values: Any) -> Array:
    """Return the result of a NumPy or SciPy reduction as a dense vector."""
    return values if isinstance(values, np.ndarray) else np.ravel(values.toarray())


def _has_lowest_class(minima: Floats, maxima: Floats, fit_intercept: bool) -> Mask:
    """Return whether each feature has a class whose maximum is at most the minimum of every other class."""
    lowest, second_lowest = np.sort(minima, axis=0)[:2]
    minima_of_others = np.where(minima == lowest, second_lowest, lowest)
    is_lowest = maxima <= minima_of_others if fit_intercept else (maxima <= 0) & (minima_of_others >= 0)
    return np.asarray(is_lowest.any(axis=0))
