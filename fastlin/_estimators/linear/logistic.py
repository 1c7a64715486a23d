"""Logistic regression with scikit-learn's parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastlin._estimators.linear.classifier import LinearClassifier
from fastlin._estimators.linear.problem_builder import BaseProblemBuilder
from fastlin._estimators.linear.training import FitResult
from fastlin._utils.arrays import Array, Floats
from fastlin._utils.sklearn_compat import check_ignored_params, resolve_logistic_penalty


class LogisticRegression(LinearClassifier):
    """Logistic regression: a `LinearClassifier` with the log loss and scikit-learn's parameters.

    See `LinearClassifier` for the parameters and attributes that are not listed here.

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet", None}
        scikit-learn's older way to select the penalty. "l2" and "l1" override `l1_ratio` with 0 and 1, and None means
        `C=inf`. By default, `l1_ratio` and `C` select the penalty.
    alpha : float
        scikit-learn's newer name for the regularisation strength `1 / C`. Set either `alpha` or `C`.
    dual : bool
        Accepted for compatibility. It has no effect, because it does not change the optimum.
    intercept_scaling : float
        Accepted for compatibility. It has no effect, because the intercept is not penalised.

    Attributes
    ----------
    n_iter_ : array of shape (1,)
        The number of iterations, as an array like scikit-learn's.
    """

    __module__ = "fastlin"

    loss = "log_loss"

    penalty: str | None
    alpha: float
    dual: bool
    intercept_scaling: float

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        alpha: float = 1.0,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Mapping[Any, float] | str | None = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = 10_000,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        multi_class: str = "auto",
        max_features: int | None = None,
        threshold: float = 0.0,
        device: str | None = None,
        probability_threshold: float | None = None,
    ) -> None:
        self._store_params(locals())

    def _get_canonical_params(self) -> dict[str, Any]:
        check_ignored_params(self.dual, self.intercept_scaling)
        C, l1_ratio = resolve_logistic_penalty(self.penalty, self.l1_ratio, self.C, self.alpha)
        return self._get_common_params() | {
            "loss": "log_loss",
            "C": C,
            "l1_ratio": l1_ratio,
            "max_features": self.max_features,
            "warm_start": self.warm_start,
        }

    def _set_fitted_attributes(
        self,
        fit: FitResult,
        builder: BaseProblemBuilder,
        feature_names: Array | None,
        calibration: Floats | None = None,
    ) -> None:
        super()._set_fitted_attributes(fit, builder, feature_names, calibration)
        self.n_iter_ = np.array([fit.n_iter], dtype=np.int32)
