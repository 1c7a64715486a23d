"""The decomposition of a classification task into the optimisation problems that the solvers receive.

A binary, multinomial or Crammer-Singer model is one subproblem. A one-vs-rest or multilabel model has one binary
subproblem for each class or label.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastlin._data.adapters.matrices import as_training_matrix
from fastlin._data.dataset import Dataset, build_dataset
from fastlin._data.device.detection import is_device_array
from fastlin._data.labels import Labels
from fastlin._data.loss_weights import compute_loss_weights
from fastlin._data.matrix import DesignMatrix
from fastlin._data.multilabel import MultilabelTargets
from fastlin._data.sample_weights import apply_class_weight
from fastlin._estimators.linear.separation import compute_max_score, find_separating_columns
from fastlin._estimators.linear.settings import FitSettings
from fastlin._kernels.batch.losses import LOSSES, Loss
from fastlin._optimize.datafits.base import Datafit
from fastlin._optimize.datafits.binary import BinaryDatafit
from fastlin._optimize.datafits.multiclass import MulticlassDatafit
from fastlin._optimize.problem import Problem
from fastlin._parallel.executor import Executor
from fastlin._prediction.scheme import JOINT_SCHEMES, Scheme
from fastlin._utils.arrays import Codes, Floats, Indices, Mask
from fastlin._utils.memory import check_memory

if TYPE_CHECKING:
    from fastlin._estimators.linear.collinearity import NullSpace
    from fastlin._optimize.datafits.partitioned import MatrixMetadata

# The limits on C times the total weight of a class, within which its square neither underflows nor overflows.
MIN_CLASS_WEIGHT_TOTAL = 1e-100
MAX_CLASS_WEIGHT_TOTAL = 1e100

N_WORKING_COPIES = 12  # the number of arrays of the size of the coefficients that a solver is assumed to allocate

# With two classes, the Crammer-Singer optimum has the coefficient vectors w / 2 and -w / 2, so its objective is
# |w|^2 / 4 + C * loss(w). Multiplied by this factor, that is the objective of the binary SVM with 2 * C.
BINARY_CRAMMER_SINGER_FACTOR = 2


class BaseProblemBuilder(ABC):
    """Builds the problems of one data set. It holds everything that does not depend on C or `l1_ratio`.

    Attributes
    ----------
    scheme : Scheme
    classes : array of shape (n_classes,)
    n_features, n_scores : int
        The model's `coef_` has shape (n_scores, n_features).
    is_joint : bool
        Whether one subproblem fits the scores of all classes.
    n_subproblems : int
    objective_scale : int
        The ratio of the objective that the solvers minimise to the one that `objective_` reports.
    X : DesignMatrix or MatrixMetadata
        The matrix that the problems use, which may omit samples with zero weight and columns without entries.
    used_features : array of int, or slice
        The features of the model that the columns of `X` correspond to.
    is_class_present : array of shape (n_classes,)
        Whether each class has a sample with positive weight.
    has_sparse_targets : bool
        Whether the user's `y` was a sparse multilabel matrix.
    """

    X: "DesignMatrix | MatrixMetadata"
    used_features: Indices | slice
    is_class_present: Mask
    has_sparse_targets = False

    def __init__(self, targets: Labels | MultilabelTargets, n_features: int, settings: FitSettings) -> None:
        self.scheme = infer_scheme(targets, settings)
        self.classes = targets.classes
        self.n_features = n_features
        self.n_scores = 1 if self.scheme == "binary" else len(self.classes)
        self.is_joint = self.scheme in JOINT_SCHEMES
        self.n_subproblems = 1 if self.is_joint else self.n_scores
        is_binary_crammer_singer = self.scheme == "binary" and settings.multi_class == "crammer_singer"
        self.objective_scale = BINARY_CRAMMER_SINGER_FACTOR if is_binary_crammer_singer else 1

    @abstractmethod
    def build_problem(self, subproblem: int, settings: FitSettings) -> Problem:
        """Return the subproblem with this index, for the loss and the penalty in `settings`."""

    @abstractmethod
    def find_null_space(self, fit_intercept: bool) -> "NullSpace | None":
        """Return the null space of `X`, or None if it has full rank or too many features to compute it."""

    @abstractmethod
    def compute_max_score(self, coef: Floats) -> float:
        """Return the largest absolute score of `X`, for `coef` of shape (X.n_features + 1, any number of scores)."""

    @abstractmethod
    def find_separating_features(self, settings: FitSettings) -> Indices:
        """Return the features of the model that on their own separate some samples of a class from the others."""

    def build_combined_problem(self, settings: FitSettings) -> Problem | None:
        """Return the sum of the binary subproblems as one problem with all scores, if that is faster to solve."""
        return None

    def with_executor(self, executor: Executor) -> Self:
        """Return a builder whose problems run their kernels on `executor`, if the data is in memory."""
        return self

    def get_score_indices(self, subproblem: int, settings: FitSettings) -> Indices:
        """Return the indices of the model's scores that a subproblem fits.

        A joint problem with intercepts omits the classes that have no samples, whose optimal intercept is -inf.
        """
        if not self.is_joint:
            return np.array([subproblem])
        if settings.fit_intercept:
            return np.flatnonzero(self.is_class_present)
        return np.arange(self.n_scores)

    def get_positive_class(self, subproblem: int) -> int:
        """Return the class index for which the score of a binary subproblem is positive."""
        return subproblem if self.scheme == "ovr" else 1

    def get_loss_scale(self, settings: FitSettings) -> float:
        """Return the factor of the weighted sum of losses in the objectives. It is normally C, or 1 if C is inf."""
        return self.objective_scale * (settings.C if settings.is_penalized else 1.0)

    def select_coef(self, coef: Floats, score_indices: Indices | slice) -> Floats:
        """Return the part of a model's coefficients that one subproblem takes, as a flat array.

        `coef` has shape (n_features + 1, n_scores), with the intercepts in its last row.
        """
        selected = coef[:, score_indices]
        return np.append(selected[:-1][self.used_features], selected[-1])

    def _check_memory(self, n_working_coefficients: int) -> None:
        remedy = "fewer features or classes"
        if self.is_joint:
            remedy += ", or multi_class='ovr'"
        check_memory(
            self.n_scores * self.n_features + N_WORKING_COPIES * n_working_coefficients,
            f"A model of {self.n_scores:,} scores by {self.n_features:,} features",
            remedy,
            min_values=self.n_scores * self.n_features,
        )


class ProblemBuilder(BaseProblemBuilder):
    """Builds the problems of a data set in memory.

    Parameters
    ----------
    data : Dataset
    settings : FitSettings
    is_fold : bool
        Whether `data` is one fold of the user's data, which is allowed to have only one class.

    Attributes
    ----------
    targets : Labels or MultilabelTargets
        The targets of the rows of `X`.
    sample_weight : array of shape (X.n_samples,) or None
        The positive weights of the rows of `X`. They include `class_weight`, unless the targets are multilabel.
    """

    X: DesignMatrix

    def __init__(self, data: Dataset, settings: FitSettings, *, is_fold: bool = False) -> None:
        super().__init__(data.targets, data.X.n_features, settings)
        if isinstance(data.targets, Labels):
            sample_weight = apply_class_weight(data.targets, settings.class_weight, data.sample_weight)
            if sample_weight is not data.sample_weight:
                data = data._replace(sample_weight=sample_weight)
        else:
            self.has_sparse_targets = data.targets.was_sparse
        data = _drop_zero_weight_samples(data, is_fold)
        self.targets = data.targets
        self.sample_weight = data.sample_weight
        self.is_class_present = _find_present_classes(data, is_fold)
        self.X, self.used_features = data.X.drop_empty_columns()
        self._check_memory(self.n_scores * self.X.n_features if self.is_joint else 0)

    def with_executor(self, executor: Executor) -> Self:
        builder = copy.copy(self)
        builder.X = self.X.with_executor(executor)
        return builder

    def get_weighted_labels(self, subproblem: int, settings: FitSettings) -> tuple[Labels, Floats | None]:
        """Return the labels of a subproblem, and its sample weights multiplied by `class_weight`."""
        if isinstance(self.targets, Labels):
            return self.targets, self.sample_weight
        labels = self.targets.get_binary_labels(subproblem)
        return labels, apply_class_weight(labels, settings.class_weight, self.sample_weight)

    def build_problem(self, subproblem: int, settings: FitSettings, *, all_classes: bool = False) -> Problem:
        """Return a subproblem. With `all_classes`, a joint one includes classes without samples."""
        labels, sample_weight = self.get_weighted_labels(subproblem, settings)
        positive_class = None if self.is_joint else self.get_positive_class(subproblem)
        loss_weights = compute_loss_weights(labels.codes, self.get_loss_scale(settings), sample_weight, positive_class)
        loss = LOSSES[settings.loss]
        datafit: Datafit
        if self.is_joint:
            score_indices = np.arange(self.n_scores) if all_classes else self.get_score_indices(subproblem, settings)
            score_labels = np.searchsorted(score_indices, labels.codes).astype(np.int32)
            datafit = _build_multiclass_datafit(self.X, loss, loss_weights, score_labels, len(score_indices))
        else:
            datafit = _build_binary_datafit(self.X, loss, loss_weights)
        check_class_weight_totals(datafit.class_weight_totals)
        return Problem(datafit, settings.build_penalty().take_features(self.used_features), settings.fit_intercept)

    def find_null_space(self, fit_intercept: bool) -> "NullSpace | None":
        from fastlin._estimators.linear.collinearity import MAX_NULL_SPACE_FEATURES, find_matrix_null_space

        return find_matrix_null_space(self.X, fit_intercept) if self.X.n_features <= MAX_NULL_SPACE_FEATURES else None

    def compute_max_score(self, coef: Floats) -> float:
        return compute_max_score(self.X, coef)

    def find_separating_features(self, settings: FitSettings) -> Indices:
        is_separating = np.zeros(self.X.n_features, bool)
        n_label_sets = 1 if isinstance(self.targets, Labels) else self.n_subproblems
        for subproblem in range(n_label_sets):
            labels, _ = self.get_weighted_labels(subproblem, settings)
            is_separating |= find_separating_columns(self.X, labels.codes, len(labels.classes), settings.fit_intercept)
        return np.arange(self.n_features)[self.used_features][is_separating]

    def build_combined_problem(self, settings: FitSettings) -> Problem | None:
        """On a device, one product with all scores costs about as much as a product with one."""
        loss = LOSSES[settings.loss]
        is_smooth = loss.is_smooth and settings.l1_ratio == 0
        if not (self.X.is_on_device and is_smooth and settings.solver != "newton" and self.is_class_present.all()):
            return None
        from fastlin._estimators.linear import device

        labels, sample_weight = self.get_weighted_labels(0, settings)
        weights = compute_loss_weights(labels.codes, self.get_loss_scale(settings), sample_weight, None)
        datafit = device.build_multiclass_datafit(
            self.X, loss, weights, labels.codes, self.n_scores, is_one_vs_rest=True
        )
        check_class_weight_totals(datafit.class_weight_totals)
        return Problem(datafit, settings.build_penalty(), settings.fit_intercept)


def _build_binary_datafit(X: DesignMatrix, loss: Loss, signed_loss_weights: Floats) -> Datafit:
    if not X.is_on_device:
        return BinaryDatafit(X, loss, signed_loss_weights)
    from fastlin._estimators.linear import device

    return device.build_binary_datafit(X, loss, signed_loss_weights)


def _build_multiclass_datafit(
    X: DesignMatrix, loss: Loss, loss_weights: Floats, labels: Codes, n_scores: int
) -> Datafit:
    if not X.is_on_device:
        return MulticlassDatafit(X, loss, loss_weights, labels, n_scores)
    from fastlin._estimators.linear import device

    return device.build_multiclass_datafit(X, loss, loss_weights, labels, n_scores)


def validate_fit_data(
    X: Any,
    y: Any,
    sample_weight: Any,
    settings: FitSettings,
    Cs: Floats | int | None = None,
    *,
    requires_calibration: bool = False,
) -> Dataset:
    """Like `validate_training_data`, but X may be a device array, and `settings.device` moves it to a device.

    `Cs`, if it replaces `settings.C`, and `requires_calibration` are checked against what a device supports.
    """
    if settings.device is None and not is_device_array(X):
        return validate_training_data(X, y, sample_weight, settings)
    from fastlin._estimators.linear import device

    return device.validate_device_data(X, y, sample_weight, settings, Cs, requires_calibration)


def validate_training_data(X: Any, y: Any, sample_weight: Any, settings: FitSettings) -> Dataset:
    """Validate the in-memory arguments of `fit`, and convert them to a `Dataset`."""
    return build_dataset(as_training_matrix(X, settings.executor), y, sample_weight)


def infer_scheme(targets: Labels | MultilabelTargets, settings: FitSettings) -> Scheme:
    """Return `multi_class_` for these targets. Only their type and their classes are used."""
    if isinstance(targets, MultilabelTargets):
        if settings.multi_class not in ("auto", "ovr"):
            raise ValueError(
                f"multi_class={settings.multi_class!r} needs one label per row, but y is multilabel. Use"
                " multi_class='ovr'."
            )
        return "multilabel"
    if len(targets.classes) == 2:
        return "binary"
    if settings.multi_class == "auto":
        return "multinomial" if settings.loss == "log_loss" else "ovr"
    return settings.multi_class


def expand_binary_crammer_singer(coef: Floats) -> Floats:
    """Convert a binary model's coefficients, of shape (n, 1), to the two columns of its Crammer-Singer form."""
    return np.asarray(np.hstack([coef, -coef]) / BINARY_CRAMMER_SINGER_FACTOR)


def check_class_weight_totals(totals: Iterable[float]) -> None:
    """Raise `ValueError` if C times the total weight of a class is too small or too large for the solvers."""
    for total in totals:
        if total != 0 and not MIN_CLASS_WEIGHT_TOTAL <= total <= MAX_CLASS_WEIGHT_TOTAL:
            raise ValueError(
                f"C times the total weight of a class must be between {MIN_CLASS_WEIGHT_TOTAL:g} and"
                f" {MAX_CLASS_WEIGHT_TOTAL:g}, but is {total:g}. For no penalty, use C=inf."
            )


def _drop_zero_weight_samples(data: Dataset, is_fold: bool) -> Dataset:
    if data.sample_weight is None or data.sample_weight.min() != 0:
        return data
    if not data.sample_weight.any():
        samples = "Every training sample of one fold" if is_fold else "Every sample"
        raise ValueError(f"{samples} has zero weight. Check class_weight and sample_weight.")
    return data.take_rows(np.flatnonzero(data.sample_weight))


def _find_present_classes(data: Dataset, is_fold: bool) -> Mask:
    classes = data.targets.classes
    may_lack_classes = is_fold or data.sample_weight is not None
    if isinstance(data.targets, MultilabelTargets) or not may_lack_classes:
        return np.ones(len(classes), bool)
    return np.bincount(data.targets.codes, minlength=len(classes)) > 0
