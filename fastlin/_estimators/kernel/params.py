"""Validation of the kernel parameters of `KernelClassifier` against the training data."""

from typing import Any

import numpy as np

from fastlin._data.adapters.matrices import check_non_negative
from fastlin._data.dataset import Dataset
from fastlin._data.matrix import DesignMatrix
from fastlin._data.matrix_ops import to_dense
from fastlin._estimators.kernel.landmarks import Kernel
from fastlin._utils import validation
from fastlin._utils.arrays import Array

KERNEL_NAMES = ("rbf", "poly", "laplacian", "chi2", "linear", "precomputed", "polynomial")
CHI_SQUARED_HINT = "The chi-squared kernel requires non-negative features, such as counts or histograms."

MAX_DEGREE = 100
MAX_PARAMETER_VALUE = 1e100  # of gamma and coef0
MIN_VARIANCE = 1e-100  # gamma="scale" is 1 if X has less variance

# The symmetry of a precomputed kernel is tested on a submatrix, with a tolerance relative to its largest entry.
MAX_SYMMETRY_TEST_SIZE = 100
SYMMETRY_TOL = 1e-4


def validate_kernel(
    kernel: Any, gamma: Any, degree: Any, coef0: Any, dataset: Dataset, feature_names: Array | None
) -> Kernel:
    """Return the `Kernel` with a numeric `gamma`. Raise an error if a parameter is invalid or `X` is unsuitable."""
    if not callable(kernel) and validation.check_choice("kernel", kernel, KERNEL_NAMES) == "polynomial":
        kernel = "poly"
    name = kernel if callable(kernel) else str(kernel)
    gamma = _resolve_gamma(gamma, dataset)
    if name == "chi2":
        check_non_negative(dataset.X, feature_names, CHI_SQUARED_HINT)
    if name == "precomputed":
        _check_precomputed(dataset.X)
    degree = validation.check_integer("degree", degree)
    validation.check_number("degree", degree, 0, MAX_DEGREE)
    coef0 = validation.check_number("coef0", coef0, -MAX_PARAMETER_VALUE, MAX_PARAMETER_VALUE)
    return Kernel(name, gamma, degree, coef0)


def _resolve_gamma(gamma: Any, dataset: Dataset) -> float:
    X = dataset.X
    if not isinstance(gamma, str):
        return validation.check_number("gamma", gamma, 0, MAX_PARAMETER_VALUE)
    if validation.check_choice("gamma, unless a number,", gamma, ("scale", "auto")) == "auto":
        return 1 / X.n_features
    sample_weight = dataset.sample_weight
    total_weight = X.n_samples if sample_weight is None else sample_weight.sum()
    means, squares = X.compute_column_moments(sample_weight, X.typical_row)
    variance = float(squares.mean() / total_weight + means.var())  # of all entries of X
    return 1 / (X.n_features * variance) if variance > MIN_VARIANCE else 1.0


def _check_precomputed(X: DesignMatrix) -> None:
    if X.n_samples != X.n_features:
        raise ValueError(f"A precomputed kernel matrix must be square, but X is {X.n_samples} by {X.n_features}.")
    indices = np.arange(0, X.n_samples, 1 + X.n_samples // MAX_SYMMETRY_TEST_SIZE)
    submatrix = to_dense(X.take_rows(indices))[:, indices]
    if np.abs(submatrix - submatrix.T).max() > SYMMETRY_TOL * np.abs(submatrix).max():
        raise ValueError(
            "A precomputed kernel matrix must be symmetric, since it compares the training samples with each other."
        )
