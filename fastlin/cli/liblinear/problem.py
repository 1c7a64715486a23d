"""The optimisation problem of LIBLINEAR's `train`, expressed for fastlin's solvers.

LIBLINEAR differs from fastlin's estimators in three ways: its bias is a penalised constant feature, its multiclass
models are one-vs-rest except for Crammer-Singer, and its classes are ordered by first occurrence.
"""

import argparse
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastlin._data.adapters.matrices import as_training_matrix
from fastlin._data.csr import CSRArrays
from fastlin._data.dataset import Dataset
from fastlin._data.labels import Labels, encode_labels
from fastlin._estimators.linear.classifier import LinearClassifier, get_fit_settings
from fastlin._estimators.linear.problem_builder import ProblemBuilder, expand_binary_crammer_singer
from fastlin._estimators.linear.training import FitResult, train, warn_if_not_converged
from fastlin._estimators.selection.folds import iter_paths
from fastlin._estimators.selection.splitters import make_shuffled_folds
from fastlin._parallel.executor import Executor
from fastlin._utils.arrays import Codes, Floats, Indices
from fastlin.exceptions import InputError, warn
from fastlin.io.liblinear import SOLVERS, LiblinearModel
from fastlin.io.streams import Source, get_source_name
from fastlin.io.svmlight.chunks import ParsedChunk
from fastlin.io.svmlight.reader import read_contents

DEFAULT_EPSILONS = (0.01, 0.1, 0.01, 0.1, 0.1, 0.01, 0.01, 0.1)  # LIBLINEAR's default -e for each solver type
DEFAULT_TOL = 1e-4
MIN_TOL = 1e-10
MAX_TOL = 1e-2

# The search for C ends at MAX_C, or once the relative change of the coefficients has been at most COEF_CHANGE_TOL for
# MAX_UNCHANGED_STEPS consecutive values.
MAX_C = 1024
COEF_CHANGE_TOL = 1e-3
MAX_UNCHANGED_STEPS = 3
MIN_SQUARED_NORM = 1e-30  # keeps the first C finite if all rows are zero


class LiblinearProblem:
    """The training data and the settings of one `fastlin-train` command.

    Attributes
    ----------
    solver_name : str
        The `solver_type` of the model file.
    bias : float
        The value of the constant feature, or a negative number if there is none.
    X : DesignMatrix
        Includes the constant feature, unless `-R` makes it an unpenalised intercept.
    labels : list of int
        The class labels in LIBLINEAR's order.
    codes : array of shape (n_samples,)
        The index of each sample's class in `labels`.
    class_weight : array of shape (n_classes,)
        The factors of C from the `-wi` options.
    """

    def __init__(self, source: Source, solver_type: int, options: argparse.Namespace, executor: Executor) -> None:
        self.solver_name = list(SOLVERS)[solver_type]
        self.bias = options.bias
        csr, y, _ = read_contents(source, 1, None, executor, multilabel=False, on_chunk=_check_chunk)
        params: dict[str, Any] = {"multi_class": "ovr"} | SOLVERS[self.solver_name]
        estimator = LinearClassifier(
            **params,
            fit_intercept=options.unpenalized_bias,
            tol=_convert_epsilon_to_tol(options.epsilon, solver_type),
            n_jobs=executor.n_threads,
        )
        self.settings = get_fit_settings(estimator)
        if self.bias >= 0 and not options.unpenalized_bias:
            csr = _append_constant_feature(csr, self.bias)
        self.X = as_training_matrix(csr, executor)
        self.labels, self.codes = _encode_labels_by_first_occurrence(y)
        self.class_weight = _build_class_weight(self.labels, options.class_weights, get_source_name(source))

    def solve(self, C: float) -> tuple[LiblinearModel, float]:
        """Fit all samples, and return the model and its objective value."""
        fits = [train(builder, self.settings._replace(C=C), None) for builder in self._build_subproblems(None)]
        weights = self._collect_weights(fits)
        if not self.settings.fit_intercept:
            weights = weights[:-1]
        if self.solver_name == "MCSVM_CS" and len(self.labels) == 2:
            weights = expand_binary_crammer_singer(weights)  # a Crammer-Singer file has a column for each class
        model = LiblinearModel(self.solver_name, self.labels, self.bias if self.bias >= 0 else -1, weights.ravel())
        return model, sum(fit.objective for fit in fits)

    def iter_cv_accuracies(self, Cs: Sequence[float], n_folds: int) -> Iterator[float]:
        """Yield the cross-validated accuracy for each C, with warm starts, until the coefficients stop changing."""
        dataset = Dataset(self.X, Labels(np.arange(len(self.labels)), self.codes), None)
        folds = make_shuffled_folds(dataset, min(n_folds, self.X.n_samples), seed=0)
        paths = [iter_paths(self._build_subproblems(fold.train_indices), self.settings, np.array(Cs)) for fold in folds]
        fold_weights: list[Floats | None] = [None] * len(folds)
        n_unchanged_steps = 0
        for _ in Cs:
            n_correct = 0
            has_changed = False
            for fold_index, fold in enumerate(folds):
                weights = self._collect_weights(next(paths[fold_index]))
                has_changed |= _have_weights_changed(fold_weights[fold_index], weights)
                fold_weights[fold_index] = weights
                n_correct += self._count_correct(weights, fold.test_indices)
            yield n_correct / self.X.n_samples
            # With an L1 penalty, the coefficients stay zero until C is large enough.
            n_unchanged_steps = 0 if has_changed or not weights.any() else n_unchanged_steps + 1
            if n_unchanged_steps == MAX_UNCHANGED_STEPS:
                return

    def build_c_grid(self, first_c: float | None) -> list[float]:
        """Return `first_c` and its doublings up to `MAX_C`.

        By default, the grid starts at a power of two that is so small that the loss is still nearly linear.
        """
        if not first_c:
            loss_factor = 1 if self.settings.loss == "log_loss" else 2
            max_squared_norm = max(self.X.squared_norms.max(), MIN_SQUARED_NORM)
            first_c = 2.0 ** math.floor(-math.log2(self.X.n_samples * max_squared_norm * loss_factor))
        n_doublings = max(math.floor(math.log2(MAX_C / first_c)), 0)
        return [first_c * 2**exponent for exponent in range(n_doublings + 1)]

    def _build_subproblems(self, train_indices: Indices | None) -> list[ProblemBuilder]:
        """Return the problems whose solutions are the model's columns, for the samples `train_indices` or for all."""
        n_classes = len(self.labels)
        is_unweighted = (self.class_weight == 1).all()
        sample_weight = None if is_unweighted else self.class_weight[self.codes]
        if n_classes <= 2:  # LIBLINEAR's first label is the positive class
            datasets = [Dataset(self.X, Labels(np.arange(2), 1 - self.codes), sample_weight)]
        elif is_unweighted or self.solver_name == "MCSVM_CS":
            datasets = [Dataset(self.X, Labels(np.arange(n_classes), self.codes), sample_weight)]
        else:
            datasets = [self._build_one_vs_rest_dataset(class_index) for class_index in range(n_classes)]
        if train_indices is not None:
            datasets = [dataset.take_rows(train_indices) for dataset in datasets]
        return [ProblemBuilder(dataset, self.settings, is_fold=True) for dataset in datasets]

    def _build_one_vs_rest_dataset(self, class_index: int) -> Dataset:
        """As in LIBLINEAR, only the positive class is weighted."""
        is_positive = self.codes == class_index
        sample_weight = np.where(is_positive, self.class_weight[class_index], 1)
        return Dataset(self.X, Labels(np.arange(2), is_positive.astype(np.int32)), sample_weight)

    def _collect_weights(self, fits: Sequence[FitResult]) -> Floats:
        """Warn about each fit that has not converged, and return the weights, with the intercepts in the last row."""
        for fit in fits:
            warn_if_not_converged(fit, self.settings)
        return np.hstack([fit.solution.coef for fit in fits])

    def _count_correct(self, weights: Floats, test_indices: Indices) -> int:
        scores = self.X.take_rows(test_indices).matmul(weights[:-1], weights[-1])
        y_pred = np.where(scores[:, 0] <= 0, 1, 0) if len(self.labels) == 2 else scores.argmax(axis=1)
        return int((y_pred == self.codes[test_indices]).sum())


def _convert_epsilon_to_tol(epsilon: float | None, solver_type: int) -> float:
    """LIBLINEAR's epsilon bounds a gradient norm, so the corresponding optimality gap scales with its square."""
    default_epsilon = DEFAULT_EPSILONS[solver_type]
    tol = DEFAULT_TOL * ((epsilon or default_epsilon) / default_epsilon) ** 2
    return min(max(tol, MIN_TOL), MAX_TOL)


def _check_chunk(parsed: ParsedChunk) -> None:
    labels = np.asarray(parsed.chunk.labels)
    is_valid = (np.abs(labels) < 2**31) & (labels == np.floor(labels))
    if not is_valid.all():
        raise InputError("a class label must be a 32-bit integer.", parsed.locate_row(int(is_valid.argmin())))
    parsed.check_no_nan()


def _append_constant_feature(csr: CSRArrays, value: float) -> CSRArrays:
    n_samples, n_features = csr.shape
    row_ends = csr.indptr[1:]
    data = np.insert(csr.data, row_ends, value)
    indices = np.insert(csr.indices, row_ends, n_features)
    indptr = csr.indptr + np.arange(n_samples + 1)
    return CSRArrays(data, indices, indptr, n_features + 1)


def _encode_labels_by_first_occurrence(y: Floats) -> tuple[list[int], Codes]:
    """Return the labels in LIBLINEAR's order, in which +1 always precedes -1, and the index of each sample's label."""
    n_samples = len(y)
    classes, codes = encode_labels(y.astype(np.int64), n_samples)
    if classes.tolist() == [-1, 1]:
        order = np.array([1, 0])
    else:
        first_occurrences = np.full(len(classes), n_samples)
        np.minimum.at(first_occurrences, codes, np.arange(n_samples))
        order = np.argsort(first_occurrences)
    new_codes = np.argsort(order).astype(np.int32)
    return classes[order].tolist(), new_codes[codes]


def _build_class_weight(labels: list[int], label_weight_pairs: list[list[Any]], source_name: str) -> Floats:
    class_weight = np.ones(len(labels))
    for label, weight in label_weight_pairs:
        if not 0 <= weight < math.inf:
            raise ValueError(f"The weight of -w{label:g} must be finite and non-negative, not {weight:g}.")
        if label in labels:
            class_weight[labels.index(label)] *= weight
        else:
            warn(UserWarning, f"class label {label:g} specified in weight is not found in {source_name}")
    return class_weight


def _have_weights_changed(previous_weights: Floats | None, weights: Floats) -> bool:
    if previous_weights is None:
        return True
    return bool(np.linalg.norm(weights - previous_weights) > COEF_CHANGE_TOL * np.linalg.norm(weights))
