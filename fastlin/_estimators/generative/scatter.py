"""The class means and the within-class scatter, in a form that can be merged across batches."""

from dataclasses import dataclass, replace

import numpy as np

from fastlin._data.dataset import Dataset
from fastlin._data.matrix import DesignMatrix
from fastlin._data.statistics import Moments
from fastlin._estimators.generative.class_sums import argsort_by_class
from fastlin._estimators.generative.constants import TINY
from fastlin._kernels.batch import hessian
from fastlin._kernels.prediction import gaussian
from fastlin._optimize.hessians.row_sample import estimate_gram_row_ns
from fastlin._utils.arrays import Floats, Indices
from fastlin._utils.caching import cached_property
from fastlin._utils.pickling import pickle_as


class SamplesByClass:
    """The samples of positive weight, ordered by class. X is indexed, not copied.

    Attributes
    ----------
    order : array of shape (n_used_samples,)
        The row indices into the original matrix.
    codes, sample_weight : arrays of shape (n_used_samples,)
    class_slices : dict
        The range of positions in `order` of each class that has samples.
    """

    def __init__(self, dataset: Dataset) -> None:
        labels = dataset.labels
        weights = dataset.sample_weight
        self.n_classes = len(labels.classes)
        self.n_features = dataset.X.n_features
        self._unsorted_X = dataset.X
        order = argsort_by_class(labels.codes, self.n_classes)
        self.order: Indices = order if weights is None else order[weights[order] > 0]
        self.codes = labels.codes[self.order]
        self.sample_weight = np.ones(len(self.order)) if weights is None else weights[self.order]
        boundaries = np.searchsorted(self.codes, np.arange(self.n_classes + 1)).tolist()
        self.class_slices = {
            class_index: slice(boundaries[class_index], boundaries[class_index + 1])
            for class_index in range(self.n_classes)
            if boundaries[class_index] < boundaries[class_index + 1]
        }

    @cached_property
    def X(self) -> DesignMatrix:
        """All rows, in `order`."""
        return self._unsorted_X.take_rows(self.order)

    def take_rows(self, row_slice: slice) -> DesignMatrix:
        """Return the rows at a range of positions in `order`."""
        return self._unsorted_X.take_rows(self.order[row_slice])


@pickle_as("Scatter")
@dataclass
class Scatter:
    """Weighted sums of deviations from the class means. Unlike raw moments, they do not suffer from cancellation.

    Attributes
    ----------
    totals : array of shape (n_classes,)
        The sum of the sample weights.
    means : array of shape (n_classes, n_features)
    squares : array of shape (n_classes, n_features)
        The sum of the squared deviations.
    products : array of shape (n_matrices, n_features, n_features)
        The scatter matrices, which sum the outer products of the deviations: one per class, one pooled, or none.
    fourth_moments : array of shape (n_classes,)
        The sum of `|z|^4` over the standardised samples `z`. It is computed only for Ledoit-Wolf shrinkage.
    """

    totals: Floats
    means: Floats
    squares: Floats
    products: Floats
    fourth_moments: Floats

    @classmethod
    def zeros(cls, n_classes: int, n_features: int, n_matrices: int) -> "Scatter":
        """Return the scatter of no samples."""
        return cls(
            totals=np.zeros(n_classes),
            means=np.zeros((n_classes, n_features)),
            squares=np.zeros((n_classes, n_features)),
            products=np.zeros((n_matrices, n_features, n_features)),
            fourth_moments=np.zeros(n_classes),
        )

    @property
    def n_features(self) -> int:
        return int(self.means.shape[1])

    def compute_class_frequencies(self) -> Floats:
        """Return each class's fraction of the total weight."""
        return np.asarray(self.totals / self.totals.sum())

    def compute_variances(self) -> Floats:
        """Return the variance of each feature in each class, with shape (n_classes, n_features)."""
        return self.squares / np.maximum(self.totals, TINY)[:, None]

    def compute_scales(self, class_index: int) -> Floats:
        """Return the reciprocal standard deviation of each feature in a class, or 0 where it is constant."""
        squares = self.squares[class_index]
        return np.asarray(np.sqrt(self.totals[class_index] / np.where(squares > 0, squares, np.inf)))

    def expand_classes(self, n_classes: int, class_indices: Indices, *, per_class: bool) -> "Scatter":
        """Return a copy with `n_classes` classes, in which the existing ones are at `class_indices`.

        The copy has one scatter matrix for each class if `per_class`, and otherwise the pooled one.
        """
        expanded = Scatter.zeros(n_classes, self.n_features, n_classes if per_class else 1)
        expanded.totals[class_indices] = self.totals
        expanded.means[class_indices] = self.means
        expanded.squares[class_indices] = self.squares
        expanded.fourth_moments[class_indices] = self.fourth_moments
        if per_class:
            expanded.products[class_indices] = self.products
        else:
            expanded.products[:] = self.products.sum(axis=0)
        return expanded

    def merge(self, other: "Scatter") -> "Scatter":
        """Return the scatter of the samples of both."""
        merged = replace(self, products=self.products.copy())
        merged.add(other)
        return merged

    def add(self, other: "Scatter") -> None:
        """Add the samples of `other` in place. If `self` is empty, it takes `other.products` without a copy."""
        was_empty = not self.totals.any()
        pooled = self._as_moments().pool_means(other._as_moments())
        # The outer product of each row with itself is the scatter between the two groups' means of that class.
        corrections = pooled.mean_shift * np.sqrt(pooled.shift_weight)
        self.totals = pooled.total[:, 0]
        self.means = pooled.mean
        self.squares = self.squares + other.squares + corrections**2
        self.fourth_moments = self.fourth_moments + other.fourth_moments
        if was_empty:
            self.products = other.products
            return
        self.products += other.products
        if len(self.products) == 1:
            self.products[0] += corrections.T @ corrections
        elif len(self.products) > 1:
            for class_index in np.flatnonzero(corrections.any(axis=1)):
                self.products[class_index] += np.outer(corrections[class_index], corrections[class_index])

    def _as_moments(self) -> Moments:
        return Moments(self.totals[:, None], self.means, self.squares)


def compute_class_moments(samples: SamplesByClass) -> Scatter:
    """Compute `totals`, `means` and `squares` in one pass. NaN or infinity in X makes `squares` non-finite."""
    scatter = Scatter.zeros(samples.n_classes, samples.n_features, 0)
    for class_index, row_slice in samples.class_slices.items():
        X = samples.take_rows(row_slice)
        sample_weight = samples.sample_weight[row_slice]
        means, squares = X.compute_column_moments(sample_weight, X.typical_row)
        scatter.totals[class_index] = sample_weight.sum()
        scatter.means[class_index] = means
        scatter.squares[class_index] = squares
    return scatter


def compute_scatter_matrices(moments: Scatter, samples: SamplesByClass, n_matrices: int) -> Floats:
    """Compute `Scatter.products` in a second pass, given the `moments` of the same samples.

    `n_matrices` is 1 for the pooled matrix, or `n_classes`.
    """
    if n_matrices == 1:
        return _compute_scatter_matrix(moments, samples, slice(None))[None]
    matrices = np.zeros((n_matrices, moments.n_features, moments.n_features))
    for class_index, row_slice in samples.class_slices.items():
        matrices[class_index] = _compute_scatter_matrix(moments, samples, row_slice)
    return matrices


def add_fourth_moments(out: Floats, samples: SamplesByClass, reference: Scatter) -> None:
    """Add each class's weighted sum of `|z|^4` to `out`, where `z` is a sample standardised by `reference`."""
    for class_index, row_slice in samples.class_slices.items():
        X = samples.take_rows(row_slice)
        squared_norms = X.compute_squared_distances(reference.means[class_index], reference.compute_scales(class_index))
        out[class_index] += samples.sample_weight[row_slice] @ squared_norms**2


def _compute_scatter_matrix(moments: Scatter, samples: SamplesByClass, row_slice: slice) -> Floats:
    """Return the pooled scatter matrix of the classes in `row_slice`, by the dense or the sparse kernel."""
    X = samples.take_rows(row_slice)
    sample_weight = samples.sample_weight[row_slice]
    codes = samples.codes[row_slice]
    n_features = X.n_features
    dense_row_ns = 1 + 2 * estimate_gram_row_ns(n_features, 1)
    sparse_row_ns = 20 + 2 * (X.nnz / X.n_samples) ** 2
    if not X.is_sparse or dense_row_ns <= sparse_row_ns:
        arguments = (sample_weight, 1.0, moments.means.reshape(-1), codes, np.ones(n_features))
        upper, _ = X.map_reduce(
            hessian.accumulate_gram, n_features**2, *arguments, estimated_ns=X.n_samples * dense_row_ns
        )
        return hessian.symmetrize(upper.reshape(n_features, -1))

    # Centring would make the rows dense. A feature whose mean exceeds its standard deviation is mostly non-zero
    # already, so only those are centred row by row. The other means are subtracted from the sum.
    origins = np.where(moments.means**2 > moments.compute_variances(), moments.means, 0)
    half, _ = X.map_reduce(
        gaussian.accumulate_sparse_scatter,
        n_features**2,
        sample_weight,
        codes,
        origins,
        estimated_ns=X.n_samples * sparse_row_ns,
    )
    half = half.reshape(n_features, -1)
    class_slice = slice(codes[0], codes[-1] + 1)
    remaining_means = (moments.means - origins)[class_slice] * np.sqrt(moments.totals[class_slice, None])
    return np.asarray(half + half.T - remaining_means.T @ remaining_means)
