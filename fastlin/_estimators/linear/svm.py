"""The linear support vector machine with scikit-learn's parameters."""

from collections.abc import Mapping
from typing import Any

from fastlin._estimators.linear.classifier import LinearClassifier
from fastlin._utils.sklearn_compat import check_ignored_params, resolve_svm_loss, resolve_svm_penalty


class LinearSVC(LinearClassifier):
    """A linear support vector machine: a `LinearClassifier` with a hinge loss and scikit-learn's parameters.

    Unlike scikit-learn's `LinearSVC`, it does not penalise the intercept. See `LinearClassifier` for the attributes,
    and for the parameters that are not listed here.

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet"}
        The penalty. "elasticnet" requires `l1_ratio`.
    loss : {"squared_hinge", "hinge"}
        The loss function.
    multi_class : {"ovr", "crammer_singer"}
        The multiclass strategy. "crammer_singer" always uses the hinge loss, whatever the value of `loss`.
    l1_ratio : float or None
        The elastic-net mixing parameter. Unless it is None, it overrides `penalty`.
    dual : bool or "auto"
        Accepted for compatibility. It has no effect, because it does not change the optimum.
    intercept_scaling : float
        Accepted for compatibility. It has no effect, because the intercept is not penalised.
    """

    __module__ = "fastlin"

    penalty: str
    dual: bool | str
    intercept_scaling: float

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Mapping[Any, float] | str | None = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 10_000,
        l1_ratio: float | None = None,
        max_features: int | None = None,
        solver: str = "auto",
        warm_start: bool = False,
        n_jobs: int | None = None,
        threshold: float | None = None,
        probability_threshold: float | None = None,
        probability: bool = False,
        device: str | None = None,
    ) -> None:
        self._store_params(locals())

    def _get_canonical_params(self) -> dict[str, Any]:
        check_ignored_params(self.dual, self.intercept_scaling)
        return self._get_common_params() | {
            "loss": resolve_svm_loss(self.loss, self.multi_class),
            "C": self.C,
            "l1_ratio": resolve_svm_penalty(self.penalty, self.l1_ratio),
            "max_features": self.max_features,
            "warm_start": self.warm_start,
        }
