"""The coefficient table of a logistic regression: standard errors, Wald tests and confidence intervals."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from fastlin._data.matrix_ops import take_columns
from fastlin._estimators.linear.information import Estimates, LogitModel, compute_estimates
from fastlin._estimators.linear.problem_builder import ProblemBuilder
from fastlin._estimators.linear.settings import FitSettings
from fastlin._parallel.blas import single_threaded_blas
from fastlin._utils.arrays import Array, Floats
from fastlin._utils.display import Report, TextTable

MAX_SUMMARY_PARAMETERS = 5000  # the Hessian of this many parameters takes 200 MB
MAX_PRINTED_ROWS = 200


class Summary(Report):
    """The result of `summary`: a table with a row for the intercept and for each feature.

    A multiclass model has these rows for each class. Each column of the table is an array attribute.

    Attributes
    ----------
    label : array
        The class whose log-odds the row describes.
    feature : array
        The name of the feature, or "(intercept)".
    coef, std_error : array
        The coefficient and its standard error.
    z, p_value : array
        The Wald statistic, and the p-value of the two-sided test that the coefficient is zero.
    ci_low, ci_high : array
        The confidence interval of the coefficient.
    odds_ratio, odds_ratio_low, odds_ratio_high : array
        The factor by which the odds change if the feature increases by 1, and its confidence interval.
    notes : list of str
        How to interpret the values, and which assumptions do not hold.
    """

    def __init__(
        self, title: str, labels: Array, features: list[str], estimates: Estimates, level: float, notes: list[str]
    ) -> None:
        self.title = title
        self.level = level
        self.notes = notes
        self.label = labels.repeat(len(features))
        self.feature = np.tile(np.array(features, object), len(labels))
        self.coef = estimates.coef.ravel()
        self.std_error = estimates.std_error.ravel()
        self.z = self.coef / self.std_error
        self.p_value = np.array([math.erfc(abs(z) / math.sqrt(2)) for z in self.z.tolist()])
        half_width = -NormalDist().inv_cdf((1 - level) / 2) * self.std_error
        self.ci_low = self.coef - half_width
        self.ci_high = self.coef + half_width
        with np.errstate(over="ignore"):
            self.odds_ratio = np.exp(self.coef)
            self.odds_ratio_low = np.exp(self.ci_low)
            self.odds_ratio_high = np.exp(self.ci_high)

    def __len__(self) -> int:
        return len(self.coef)

    def to_dict(self) -> dict[str, Array]:
        """Return the columns by name, in a form that the constructor of a data frame accepts."""
        return {
            "label": self.label,
            "feature": self.feature,
            "coef": self.coef,
            "std_error": self.std_error,
            "z": self.z,
            "p_value": self.p_value,
            "ci_low": self.ci_low,
            "ci_high": self.ci_high,
            "odds_ratio": self.odds_ratio,
            "odds_ratio_low": self.odds_ratio_low,
            "odds_ratio_high": self.odds_ratio_high,
        }

    def _build_table(self) -> TextTable:
        columns: dict[str, Any] = {name: column[:MAX_PRINTED_ROWS].tolist() for name, column in self.to_dict().items()}
        if (self.label == self.label[0]).all():
            del columns["label"]
        else:
            columns["label"] = [str(label) for label in columns["label"]]
        notes = [f"Intervals are at {100 * self.level:g}%.", *self.notes]
        if len(self) > MAX_PRINTED_ROWS:
            notes.insert(0, f"And {len(self) - MAX_PRINTED_ROWS:,} more rows: see to_dict().")
        return TextTable(self.title, columns, notes)


def check_summary_size(coef: Array, is_multinomial: bool, settings: FitSettings) -> None:
    """Raise `ValueError` if a Hessian for this `coef_` would have more than `MAX_SUMMARY_PARAMETERS` parameters."""
    is_estimated = coef != 0 if settings.build_penalty().has_l1 else np.ones(coef.shape, bool)
    if is_multinomial:
        n_parameters = (len(coef) - 1) * (is_estimated.any(axis=0).sum() + 1)
    else:
        n_parameters = is_estimated.sum(axis=1).max() + 1
    if n_parameters > MAX_SUMMARY_PARAMETERS:
        raise ValueError(
            f"summary supports at most {MAX_SUMMARY_PARAMETERS:,} jointly estimated coefficients, but the model has"
            f" {n_parameters:,}. Fit fewer features, for example with max_features, or use top_features."
        )


def build_summary(
    builder: ProblemBuilder, settings: FitSettings, optimum: Floats, feature_names: list[str], level: float
) -> Summary:
    """Return the summary at the confidence level `level`.

    `optimum` is the solution of the problem. It has shape (n_features + 1, n_scores), with the intercepts last.
    """
    coef = np.roll(optimum.T, 1, axis=1)  # shape (n_scores, 1 + n_features), with the intercepts first
    with single_threaded_blas:
        results = [
            _estimate_subproblem(builder, settings, coef, subproblem) for subproblem in range(builder.n_subproblems)
        ]
    first_column = 0 if settings.fit_intercept else 1
    estimates = Estimates(*(np.vstack(arrays)[:, first_column:] for arrays in zip(*results, strict=True)))
    features = ["(intercept)", *feature_names][first_column:]

    labels = builder.classes[-len(estimates.coef) :]
    subject = labels[0] if len(labels) == 1 else "each class"
    reference = builder.classes[0] if builder.is_joint or builder.scheme == "binary" else "the rest"
    title = f"The log-odds of {subject} against {reference}"
    return Summary(title, labels, features, estimates, level, _build_notes(settings, estimates))


def _estimate_subproblem(
    builder: ProblemBuilder, settings: FitSettings, model_coef: Floats, subproblem: int
) -> Estimates:
    labels, sample_weight = builder.get_weighted_labels(subproblem, settings)
    if sample_weight is None:
        sample_weight = np.ones(builder.X.n_samples)
    if builder.is_joint:
        codes = labels.codes
        coef = model_coef[1:] - model_coef[0]
        # The penalty applies to the coefficients of all classes, which sum to zero at the optimum. This is its Hessian
        # with respect to their differences from the first class.
        penalty_structure = np.eye(len(coef)) - 1 / builder.n_scores
    else:
        codes = (labels.codes == builder.get_positive_class(subproblem)).astype(np.int32)
        coef = model_coef[[subproblem]]
        penalty_structure = np.eye(1)
    penalty = settings.build_penalty()
    l2_strengths = np.broadcast_to(penalty.get_hessian_diagonal(), builder.n_features)

    # With an L1 penalty, the coefficients that are zero are fixed, and features that have only zeros are omitted.
    has_l1 = penalty.has_l1
    X = builder.X
    feature_indices = np.arange(builder.n_features)[builder.used_features]
    if has_l1:
        selected_columns = np.flatnonzero(coef[:, 1 + feature_indices].any(axis=0))
        feature_indices = feature_indices[selected_columns]
    coef_indices = np.append(0, 1 + feature_indices)
    is_free = coef[:, coef_indices] != 0 if has_l1 else np.ones((len(coef), len(coef_indices)), bool)
    is_free[:, 0] = settings.fit_intercept

    std_error = np.full(coef.shape, np.nan)
    is_separated = np.zeros(coef.shape, bool)
    if is_free.any():
        if len(feature_indices) < X.n_features:
            X = take_columns(X, selected_columns)
        penalty_hessian = penalty_structure * l2_strengths[feature_indices, None, None] / settings.C
        model = LogitModel(X, codes, sample_weight, penalty_hessian, settings.fit_intercept)
        estimates = compute_estimates(model, coef[:, coef_indices], is_free, refine=not has_l1)
        coef[:, coef_indices] = estimates.coef
        std_error[:, coef_indices] = estimates.std_error
        is_separated[:, coef_indices] = estimates.is_separated
    return Estimates(coef, std_error, is_separated)


def _build_notes(settings: FitSettings, estimates: Estimates) -> list[str]:
    notes = []
    if settings.is_penalized:
        notes.append(
            f"The fit is penalised (C={settings.C:g}), which shrinks the coefficients towards zero. The standard errors"
            " are those of the posterior under the corresponding prior, so the p-values and intervals are not classical"
            " tests. For those, use C=inf."
        )
    if settings.build_penalty().has_l1:
        notes.append(
            "The standard errors ignore the feature selection by the L1 penalty. Zero coefficients have no standard"
            " error."
        )
    elif (np.isnan(estimates.std_error) & ~estimates.is_separated).any():
        notes.append(
            "NaN marks a coefficient that is not identifiable: its feature is constant or a linear combination of other"
            " features."
        )
    if estimates.is_separated.any():
        notes.append(
            "NaN marks a coefficient that has no finite estimate, because it perfectly separates a class or some"
            " samples. Its coef is only the value at which the fit stopped. Use a finite C."
        )
    if settings.class_weight is not None:
        notes.append("The standard errors treat class_weight as fixed frequency weights of the samples.")
    return notes
