"""Fitting a kernel model, by the exact dual SVM solver where it applies and by the Nystrom approximation otherwise."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.dataset import Dataset
from fastlin._data.labels import Labels
from fastlin._data.loss_weights import compute_loss_weights
from fastlin._data.matrix import DesignMatrix
from fastlin._data.sample_weights import apply_class_weight
from fastlin._estimators.generative.discriminant import DiscriminantAnalysis
from fastlin._estimators.generative.naive_bayes import BernoulliNB, NaiveBayes
from fastlin._estimators.kernel.dual_svm import (
    MAX_FULL_KERNEL_SAMPLES,
    KernelSVMProblem,
    KernelSVMSolution,
    solve_kernel_svm,
)
from fastlin._estimators.kernel.landmarks import DISTANCE_KERNELS, Kernel, Landmarks, sample_landmark_indices
from fastlin._estimators.kernel.nystrom import N_GRAM_COPIES, compute_features, select_independent_landmarks
from fastlin._estimators.linear.classifier import LinearClassifier, get_fit_settings
from fastlin._estimators.linear.settings import FitSettings
from fastlin._estimators.linear.training import FitResult, ModelWarmStart
from fastlin._estimators.online.winnow import Winnow
from fastlin._kernels.batch.losses import LOSSES
from fastlin._optimize.convergence import compute_relative_gap
from fastlin._utils.arrays import Array, Codes, Floats, Indices
from fastlin._utils.memory import check_memory
from fastlin._utils.pickling import pickle_as

# The default number of landmarks, if the exact model does not fit the memory budget. It is reduced to fit the budget,
# but the features alone never reduce it below MIN_DEFAULT_LANDMARKS.
MAX_DEFAULT_LANDMARKS = 2000
MIN_DEFAULT_LANDMARKS = 16
MAX_FLOAT64_FEATURE_BYTES = 2**24  # larger approximate features are stored in float32

# The scatter of kernel features is nearly singular, and the Ledoit-Wolf estimate would amplify its noise.
DISCRIMINANT_SHRINKAGE = 0.1

MIN_DUAL_SAMPLES = 60  # with fewer, Newton's method on exact features is about as fast, and much more precise
DUAL_C_RANGE = (1e-30, 1e30)
MIN_DUAL_TOL = 1e-12

# If the kernel matrix of a random sample has low rank, the Nystrom approximation is much faster than the dual solver.
MIN_DUAL_RANK_FRACTION = 0.7
RANK_TEST_SIZE = 200
LARGE_RANK_TEST_SIZE = 500  # for more than MAX_FULL_KERNEL_SAMPLES samples

# An RBF kernel is computed in float32 only if its rounding errors are small compared with `tol`, with the variation of
# the kernel values (which requires large enough exponents), and in the largest exponent.
MIN_FLOAT32_TOL = 1e-5
MIN_FLOAT32_MEAN_EXPONENT = 0.02
MAX_FLOAT32_EXPONENT = 1000


@pickle_as("KernelFit")
class KernelFit(NamedTuple):
    """A fitted linear estimator, and the map from samples to its features.

    Attributes
    ----------
    support : array of shape (n_landmarks,)
        The indices of the landmarks in the training data.
    exact : bool
        Whether the model is that of the full kernel matrix.
    normalization : array of shape (n_landmarks, n_landmarks), or None
        The features are the kernel values times this matrix. If it is None, they are the kernel values, or
        `drop_large_normalization` has removed it.
    binarize_threshold : float or None
        For Bernoulli naive Bayes, the threshold above which a kernel value becomes 1.
    """

    estimator: Any
    landmarks: Landmarks
    support: Indices
    exact: bool
    normalization: Floats | None = None
    binarize_threshold: float | None = None

    def compute_landmark_coef(self, feature_coef: Floats) -> Floats:
        """Convert coefficients of the features, with a column for each output, to those of the kernel values."""
        return np.array(feature_coef) if self.normalization is None else self.normalization @ feature_coef

    def drop_large_normalization(self) -> "KernelFit":
        """Return the fit to store once `coef_` is known. The normalisation would dominate the size of a large model.

        It is kept for a discriminant's `transform`, and for the margin of a precomputed kernel.
        """
        is_required = isinstance(self.estimator, DiscriminantAnalysis) or self.landmarks.kernel.name == "precomputed"
        if is_required or len(self.support) <= MAX_DEFAULT_LANDMARKS:
            return self
        return self._replace(normalization=None)


def fit_kernel_model(
    estimator: Any, kernel: Kernel, dataset: Dataset, n_landmarks: int | None, memory_budget: float, seed: int
) -> KernelFit:
    """Fit `estimator` in the feature space of `kernel`.

    Parameters
    ----------
    estimator : fastlin classifier
        An unfitted copy. It is fitted in place, and some of its parameters may be adjusted.
    n_landmarks : int or None
        None tries the exact SVM solver first, and then the default number of landmarks.
    memory_budget : float
        In bytes.
    """
    if n_landmarks is None:
        exact_fit = _fit_exact_svm(estimator, kernel, dataset, memory_budget, seed)
        if exact_fit is not None:
            return exact_fit
        n_landmarks = _choose_n_landmarks(estimator, kernel, dataset, memory_budget, seed)
    return _fit_on_landmarks(estimator, kernel, dataset, n_landmarks, memory_budget, seed)


def _choose_n_landmarks(estimator: Any, kernel: Kernel, dataset: Dataset, memory_budget: float, seed: int) -> int:
    """Return the number of samples if the exact model fits in `memory_budget`, and otherwise a smaller default."""
    n_samples = dataset.X.n_samples
    candidates, codes = _get_landmark_candidates(dataset)
    n_candidates = len(candidates)
    # The factorisation is followed by the normalisation matrix and the float64 features.
    exact_bytes = 8 * n_candidates * max(N_GRAM_COPIES * n_candidates, n_candidates + n_samples)
    if exact_bytes <= memory_budget:
        if n_candidates <= MAX_DEFAULT_LANDMARKS or _requires_non_negative_features(estimator):
            return n_candidates
        # If the rank is low, the default number of landmarks already spans the feature space.
        if not _has_low_rank(kernel, dataset.X.take_rows(candidates), codes, LARGE_RANK_TEST_SIZE, seed):
            return n_candidates
    max_for_features = max(int(memory_budget / 4 / n_samples), MIN_DEFAULT_LANDMARKS)  # in float32
    max_for_gram = int(math.sqrt(memory_budget / (8 * N_GRAM_COPIES)))
    return min(MAX_DEFAULT_LANDMARKS, max_for_features, max_for_gram)


def _get_landmark_candidates(dataset: Dataset) -> tuple[Indices, Codes]:
    """Return the indices of the samples with positive weight, and their classes, which are 0 for multilabel targets."""
    X, targets, sample_weight = dataset
    candidates = np.arange(X.n_samples) if sample_weight is None else np.flatnonzero(sample_weight)
    codes = targets.codes[candidates] if isinstance(targets, Labels) else np.zeros(len(candidates), np.int32)
    return candidates, codes


def _fit_on_landmarks(
    estimator: Any, kernel: Kernel, dataset: Dataset, n_landmarks: int, memory_budget: float, seed: int
) -> KernelFit:
    X, targets, sample_weight = dataset
    candidates, codes = _get_landmark_candidates(dataset)
    support = candidates[sample_landmark_indices(codes, n_landmarks, seed)]
    is_exact = len(support) == len(candidates)
    is_small = 8 * X.n_samples * len(support) < min(memory_budget, MAX_FLOAT64_FEATURE_BYTES)
    dtype = np.float64 if is_exact or is_small else np.float32
    _check_feature_memory(X.n_samples, len(support), dtype)

    normalization = None
    if not _requires_non_negative_features(estimator):
        independent_indices, normalization = select_independent_landmarks(kernel, X, support)
        support = support[independent_indices]
    landmarks = Landmarks.from_rows(kernel, X, support)
    features = compute_features(landmarks, X, normalization, dtype)
    _adapt_to_features(estimator, kernel, features, sample_weight)
    estimator.fit(features, targets.decode(), sample_weight=sample_weight)
    binarize_threshold = estimator.binarize if isinstance(estimator, BernoulliNB) else None
    return KernelFit(estimator, landmarks, support, is_exact, normalization, binarize_threshold)


def _check_feature_memory(n_samples: int, n_landmarks: int, dtype: type) -> None:
    float64_values_per_landmark = n_samples if dtype is np.float64 else n_samples // 2
    n_values = n_landmarks * (N_GRAM_COPIES * n_landmarks + float64_values_per_landmark)
    min_values = n_landmarks * min(n_landmarks, float64_values_per_landmark)  # the Gram matrix or the features
    description = f"A kernel of {n_samples:,} samples by {n_landmarks:,} landmarks"
    check_memory(n_values, description, "a smaller n_components", min_values=min_values)


def _requires_non_negative_features(estimator: Any) -> bool:
    """Return whether `estimator` gets the kernel values, because the Nystrom features can be negative."""
    return isinstance(estimator, NaiveBayes) or (isinstance(estimator, Winnow) and estimator.variant != "balanced")


def _adapt_to_features(estimator: Any, kernel: Kernel, features: Array, sample_weight: Floats | None) -> None:
    """Replace parameters of `estimator` that do not suit kernel features, and check that it accepts `features`."""
    if isinstance(estimator, BernoulliNB):
        # With a threshold of 0, positive kernel values would all become 1.
        if estimator.binarize == 0 and (kernel.name in DISTANCE_KERNELS or features.min() > 0):
            estimator.binarize = float(np.average(features.mean(axis=1), weights=sample_weight))
    elif _requires_non_negative_features(estimator) and features.min() < 0:
        raise ValueError(
            f"Negative values in data: {type(estimator).__name__} is fitted to the kernel values themselves, and some"
            " are negative. Use kernel='rbf', kernel='laplacian' or an even degree."
        )
    if (
        isinstance(estimator, DiscriminantAnalysis)
        and kernel.name != "linear"
        and estimator.shrinkage in (None, "auto")
    ):
        estimator.shrinkage = DISCRIMINANT_SHRINKAGE


def _fit_exact_svm(
    estimator: Any, kernel: Kernel, dataset: Dataset, memory_budget: float, seed: int
) -> KernelFit | None:
    """Return None if the dual solver does not support the problem, would be slower, or gives up."""
    labels = dataset.targets
    if (
        not isinstance(estimator, LinearClassifier)
        or estimator.capabilities.is_cross_validated
        or not isinstance(labels, Labels)
    ):
        return None
    settings = get_fit_settings(estimator)
    if not _is_l2_svm(settings) or estimator.max_features is not None:
        return None
    all_weights = apply_class_weight(labels, settings.class_weight, dataset.sample_weight)
    row_indices = np.arange(len(labels.codes)) if all_weights is None else np.flatnonzero(all_weights)
    codes = labels.codes[row_indices]
    sample_weight = None if all_weights is None else all_weights[row_indices]
    n_classes = len(labels.classes)
    if len(row_indices) < MIN_DUAL_SAMPLES or np.bincount(codes, minlength=n_classes).min() == 0:
        return None

    X = dataset.X.take_rows(row_indices)
    is_large = X.n_samples > MAX_FULL_KERNEL_SAMPLES
    if is_large or kernel.name not in DISTANCE_KERNELS:
        test_size = LARGE_RANK_TEST_SIZE if is_large else RANK_TEST_SIZE
        if _has_low_rank(kernel, X, codes, test_size, seed):
            return None
    if is_large and settings.tol >= MIN_FLOAT32_TOL and _is_float32_sufficient(kernel, X):
        kernel = kernel._replace(dtype=np.float32)

    n_scores = 1 if n_classes == 2 else n_classes

    def compute_signed_weights(score_index: int) -> Floats:
        positive_class = 1 if n_scores == 1 else score_index
        return compute_loss_weights(codes, settings.C, sample_weight, positive_class)

    problem = KernelSVMProblem(
        kernel=kernel,
        X=X,
        compute_signed_weights=compute_signed_weights,
        n_scores=n_scores,
        loss=LOSSES[settings.loss],
        fit_intercept=settings.fit_intercept,
        tol=max(settings.tol, MIN_DUAL_TOL),
        memory_budget=memory_budget,
    )
    solution = solve_kernel_svm(problem, codes, seed)
    if solution is None:
        return None
    estimator._set_solution(_as_fit_result(solution, settings.C), labels.classes, "binary" if n_scores == 1 else "ovr")
    landmarks = Landmarks.from_rows(kernel, X, solution.support)
    return KernelFit(estimator, landmarks, row_indices[solution.support], exact=True)


def _is_l2_svm(settings: FitSettings) -> bool:
    """Return whether `settings` describe a one-vs-rest SVM with an L2 penalty that coordinate descent may solve."""
    min_C, max_C = DUAL_C_RANGE
    return (
        settings.loss != "log_loss"
        and not settings.l1_ratio
        and settings.solver in ("auto", "cd")
        and settings.multi_class in ("auto", "ovr")
        and min_C < settings.C < max_C
    )


def _has_low_rank(kernel: Kernel, X: DesignMatrix, codes: Codes, test_size: int, seed: int) -> bool:
    """Test a random sample. This also raises an error for an indefinite kernel, which the dual solver would miss."""
    indices = sample_landmark_indices(codes, test_size, seed)
    independent_indices, _ = select_independent_landmarks(kernel, X, indices)
    return len(independent_indices) < MIN_DUAL_RANK_FRACTION * len(indices)


def _is_float32_sufficient(kernel: Kernel, X: DesignMatrix) -> bool:
    if kernel.name != "rbf":
        return False
    column_means, _ = X.column_moments
    exponents = kernel.gamma * X.compute_squared_distances(column_means, np.ones(X.n_features))
    return bool(exponents.mean() > MIN_FLOAT32_MEAN_EXPONENT and exponents.max() < MAX_FLOAT32_EXPONENT)


def _as_fit_result(solution: KernelSVMSolution, C: float) -> FitResult:
    """Describe `solution` as a linear model of the kernel values with the support vectors."""
    gap = compute_relative_gap(solution.objective, solution.lower_bound)
    return FitResult(
        solution=ModelWarmStart(np.vstack([solution.coef, solution.intercepts]), []),
        C=C,
        objective=solution.objective,
        gap=gap,
        status="converged",
        n_iter=solution.n_rounds,
        history=[{"iteration": solution.n_rounds, "solver": "cd", "objective": solution.objective, "gap": gap}],
        steps=[],
    )
