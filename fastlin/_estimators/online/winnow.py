"""Winnow1, Winnow2 and balanced Winnow."""

from collections.abc import Mapping
from typing import Any

from fastlin._estimators.online.base import OnlineClassifier
from fastlin._estimators.online.update_params import (
    MAX_PARAMETER_VALUE,
    apply_intercept_and_average,
    apply_precondition,
)
from fastlin._optimize.online.update_config import MULTIPLICATIVE, UpdateConfig
from fastlin._utils import validation

DEFAULT_PROMOTIONS = {"balanced": 1.1, "winnow1": 2.0, "winnow2": 2.0}


class Winnow(OnlineClassifier):
    """Winnow, whose multiplicative updates make its mistake bound logarithmic in the number of features.

    It predicts the positive class if `x @ w > theta`. Each `w[j]` is multiplied by `promotion ** x[j]` after a false
    negative, and divided by it after a false positive. If a sample has values greater than 1 in magnitude, the
    exponents are scaled down so that the largest magnitude is 1. Each `w[j]` stays between 1e-30 and 1e30.

    See `Perceptron` and `SGDClassifier` for the other parameters and for the attributes.

    Parameters
    ----------
    variant : "balanced", "winnow1" or "winnow2"
        "winnow2" has positive coefficients that start at 1, and requires non-negative features. "winnow1" differs in
        that it sets coefficients to 0 instead of dividing them. "balanced" uses the signed coefficients `w - 1 / w`,
        and accepts any features.
    promotion : float or None
        The update factor, greater than 1. The default is 1.1 for "balanced", and 2 otherwise.
    theta : float or None
        The threshold that Winnow uses during training; `intercept_` includes `-theta`. The default is 0 for
        "balanced", and `n_features` otherwise.
    margin : float
        A sample whose weighted sum is closer than `margin` to `theta` also counts as a mistake.
    average : "auto", bool or int
        As in `Perceptron`, except that "auto" averages only the balanced variant.
    fit_intercept : bool
        Whether the balanced variant learns a coefficient for a constant feature. The other variants ignore it.
    precondition : bool
        As in `SGDClassifier`. Only the balanced variant uses it.

    References
    ----------
    - Littlestone (1988), "Learning quickly when irrelevant attributes abound: a new linear-threshold algorithm".
    """

    __module__ = "fastlin"

    margin: float
    promotion: float | None
    theta: float | None
    variant: str

    def __init__(
        self,
        variant: str = "balanced",
        *,
        promotion: float | None = None,
        theta: float | None = None,
        margin: float = 0.0,
        average: str | bool | int = "auto",
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 0.001,
        shuffle: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        random_state: Any = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Mapping[Any, float] | str | None = None,
        warm_start: bool = False,
        threshold: float | None = None,
        probability_threshold: float | None = None,
        probability: bool = False,
        precondition: bool = True,
    ) -> None:
        self._store_params(locals())

    def _build_update_config(self, n_features: int | None) -> UpdateConfig:
        variant = validation.check_choice("variant", self.variant, DEFAULT_PROMOTIONS)
        is_balanced = variant == "balanced"
        theta = self.theta
        if theta is None:
            theta = 0 if is_balanced else n_features
        if theta is None:
            raise ValueError(
                "theta defaults to the number of features, which is unknown if samples are dicts or pairs. Set theta."
            )
        promotion = DEFAULT_PROMOTIONS[variant] if self.promotion is None else self.promotion
        promotion = validation.check_number("promotion", promotion, 1, MAX_PARAMETER_VALUE, exclude_low=True)
        config = UpdateConfig(
            family=MULTIPLICATIVE,
            hinge_margin=validation.check_number("margin", self.margin, 0, MAX_PARAMETER_VALUE),
            mistake_driven=True,
            promotion=promotion,
            demotion=0 if variant == "winnow1" else 1 / promotion,
            theta=validation.check_number("theta", theta, 0, MAX_PARAMETER_VALUE, exclude_low=not is_balanced),
            balanced=is_balanced,
        )
        config = apply_intercept_and_average(config, self.fit_intercept, self.average)
        config = apply_precondition(config, self.precondition, is_supported=is_balanced)
        if is_balanced:
            return config
        return config._replace(fit_intercept=False, average_from=0 if self.average == "auto" else config.average_from)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.variant != "balanced"
        tags.classifier_tags.poor_score = self.variant != "balanced"
        return tags
