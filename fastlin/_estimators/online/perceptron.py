"""The perceptron, with an optional margin and averaging."""

from collections.abc import Mapping
from typing import Any

from fastlin._estimators.online.base import OnlineClassifier
from fastlin._estimators.online.update_params import (
    apply_intercept_and_average,
    apply_penalty,
    apply_precondition,
    check_eta0,
)
from fastlin._optimize.online.update_config import UpdateConfig
from fastlin._utils import validation

MAX_MARGIN = 1e100


class Perceptron(OnlineClassifier):
    """The perceptron, which updates its coefficients only after a mistake.

    A sample `x` with the label `y`, -1 or 1, is a mistake if `y * (x @ w + b) <= margin`. The update is then
    `w += eta0 * y * x`. Multiclass problems use one-vs-rest.

    See `SGDClassifier` for the other parameters and for the attributes.

    Parameters
    ----------
    tol : float or None
        As in `SGDClassifier`. Unless it is None, `fit` also stops after the first epoch without mistakes, and warns if
        it stops before such an epoch.
    eta0 : float
        The constant step size.
    margin : float
        A correctly classified sample whose absolute score is at most `margin` also counts as a mistake.
    average : "auto", bool or int
        With "auto", `coef_` is the average of the coefficients over all steps, unless the last epoch of `fit` had no
        mistakes. False gives the classic perceptron. True and integers are as in `SGDClassifier`.
    precondition : bool
        As in `SGDClassifier`. The classic perceptron, `average=False`, ignores it.

    References
    ----------
    - Rosenblatt (1958), "The perceptron: a probabilistic model for information storage and organization in the brain".
    - Freund and Schapire (1999), "Large margin classification using the perceptron algorithm".
    """

    __module__ = "fastlin"

    alpha: float
    eta0: float
    l1_ratio: float
    margin: float
    penalty: str | None

    def __init__(
        self,
        *,
        penalty: str | None = None,
        alpha: float = 0.0001,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 0.001,
        shuffle: bool = True,
        verbose: int = 0,
        eta0: float = 1.0,
        n_jobs: int | None = None,
        random_state: Any = 0,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Mapping[Any, float] | str | None = None,
        warm_start: bool = False,
        margin: float = 0.0,
        average: str | bool | int = "auto",
        threshold: float | None = None,
        probability_threshold: float | None = None,
        probability: bool = False,
        precondition: bool = True,
    ) -> None:
        self._store_params(locals())

    def _build_update_config(self, n_features: int | None) -> UpdateConfig:
        config = UpdateConfig(
            hinge_margin=validation.check_number("margin", self.margin, 0, MAX_MARGIN),
            eta0=check_eta0(self.eta0),
            mistake_driven=True,
        )
        config = apply_penalty(config, self.penalty, self.alpha, self.l1_ratio)
        config = apply_intercept_and_average(config, self.fit_intercept, self.average)
        return apply_precondition(config, self.precondition, is_supported=config.is_averaged)
