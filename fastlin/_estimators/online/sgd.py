"""The classifier that is trained by stochastic gradient descent."""

import math
from collections.abc import Mapping
from typing import Any

from fastlin._estimators.linear.settings import LOSS_NAMES, get_link
from fastlin._estimators.margins import MarginMixin
from fastlin._estimators.online.base import OnlineClassifier
from fastlin._estimators.online.update_params import (
    MAX_PARAMETER_VALUE,
    apply_intercept_and_average,
    apply_penalty,
    apply_precondition,
    check_eta0,
)
from fastlin._kernels.batch.losses import LOSSES
from fastlin._optimize.online.update_config import ADAPTIVE, UpdateConfig, build_update_config
from fastlin._utils import validation

LEARNING_RATES = ("auto", "adagrad", "ftrl", "constant", "inverse", "invscaling", "optimal", "adaptive", "pa1", "pa2")
PASSIVE_AGGRESSIVE_VARIANTS = {"pa1": 1, "pa2": 2}
MAX_POWER_T = 10
MIN_OPTIMAL_ALPHA = 1e-30  # learning_rate="optimal" divides by alpha
DEFAULT_ETA0 = 0.01
DEFAULT_ADAPTIVE_ETA0 = 0.1  # larger, since the accumulated gradients soon divide it
ADAGRAD_EPSILON = 1e-10  # added to AdaGrad's denominator

# The step size of learning_rate="auto". Values from 0.7 to 2 performed about equally on text, one-hot features, pixels
# and unscaled tables.
AUTO_STEP_SIZE = 1.3
# The cap on the loss derivative for learning_rate="auto", so that one outlier cannot make all later steps tiny.
AUTO_MAX_DERIVATIVE = 16


class SGDClassifier(MarginMixin, OnlineClassifier):
    """A linear classifier that is trained by stochastic gradient descent, with one update per sample.

    It minimises `mean(sample_weight * loss(margin)) + alpha * R(w)`. Multiclass problems use one-vs-rest.

    Parameters
    ----------
    loss : str
        A classification loss: "hinge", "log_loss", "squared_hinge", "modified_huber" or "perceptron". Or a regression
        loss of the difference between the score and the label -1 or 1: "squared_error", "huber", "epsilon_insensitive"
        or "squared_epsilon_insensitive".
    penalty : "l2", "l1", "elasticnet" or None
        `R(w)` is `|w|^2 / 2`, `|w|_1`, or `l1_ratio * |w|_1 + (1 - l1_ratio) * |w|^2 / 2`.
    alpha : float
        The strength of the penalty.
    l1_ratio : float
        The proportion of L1 in the "elasticnet" penalty.
    fit_intercept : bool
        Whether to learn an intercept.
    max_iter : int
        The maximum number of epochs of `fit`.
    tol : float or None
        `fit` stops after `n_iter_no_change` consecutive epochs that did not lower the objective by `tol`. With None,
        it runs `max_iter` epochs.
    shuffle : bool
        Whether `fit` shuffles the samples before each epoch. `partial_fit` never shuffles.
    verbose : int
        If positive, `fit` shows a progress bar.
    epsilon : float
        The residual at which "huber" becomes linear, or below which the two epsilon-insensitive losses are zero.
    n_jobs : int or None
        The number of threads for validating and scoring samples. Updates are sequential, so the model does not depend
        on it.
    random_state : int, NumPy generator or None
        The seed of the shuffling and of the validation split. None is a fixed seed.
    learning_rate : str
        The schedule of the step size at step t:

        - "auto": normalised updates, which ignore `eta0` and need no feature scaling.
        - "adagrad": `eta0` divided by the square root of each coefficient's sum of squared gradients.
        - "ftrl": FTRL-Proximal. As "adagrad", with `beta` added to the square root.
        - "constant": `eta0`.
        - "inverse": `eta0 / t`.
        - "invscaling": `eta0 / t ** power_t`.
        - "optimal": `1 / (alpha * (t + t0))`.
        - "adaptive": `eta0`, divided by 5 whenever `fit` stops improving.
        - "pa1", "pa2": passive-aggressive updates for the hinge loss, with `eta0` as the aggressiveness parameter C.
    eta0 : float or None
        The initial step size. The default is 0.1 for "adagrad" and "ftrl", and otherwise 0.01, as in scikit-learn.
    power_t : float
        The exponent of the "invscaling" schedule.
    early_stopping : bool
        Whether `fit` applies `tol` to the accuracy on a validation set instead of the training objective.
    validation_fraction : float
        The fraction of each class's samples that `early_stopping` excludes from training.
    n_iter_no_change : int
        The number of consecutive epochs without improvement after which `fit` stops.
    class_weight : dict, "balanced" or None
        A factor for the sample weights of each class. Only `fit` supports "balanced".
    warm_start : bool
        Whether `fit` starts from the current coefficients.
    average : bool or int
        If True, `coef_` is the average of the coefficients over all steps. An integer is the first step to average.
    beta : float
        The constant in the denominator of the "ftrl" step size.
    threshold : float or None
        The decision threshold, as in `LinearClassifier`.
    probability_threshold : float or None
        The decision threshold as a probability, as in `LinearClassifier`.
    probability : bool
        Whether to calibrate probabilities, as in `LinearClassifier`. Only `fit` supports it.
    precondition : bool
        Whether to centre features with a large offset, such as a year, and to recover from an outlier in the first
        sample. `coef_` and `intercept_` always apply to the original features. Only the learning rates "auto",
        "adagrad" and "ftrl" use it.

    Attributes
    ----------
    coef_ : array of shape (n_scores, n_features)
        `n_scores` is 1 for binary problems and `n_classes` otherwise.
    intercept_ : array of shape (n_scores,)
    classes_, n_features_in_, feature_names_in_, n_iter_, t_ : as in scikit-learn
    converged_ : bool
        Whether the last `fit` met `tol`.
    progressive_loss_, progressive_error_ : float
        The mean loss and the error rate of all samples, each evaluated before the model first learnt from it.
    mistakes_ : list of int
        The number of mistakes in each epoch of `fit`, followed by the number in all later samples.
    history_ : list of dict
        The `rows`, `loss`, `error` and `mistakes` of each epoch of `fit`, followed by those of the later samples, in
        intervals that double in length.

    References
    ----------
    - Duchi, Hazan and Singer (2011), "Adaptive subgradient methods for online learning and stochastic optimization".
    - McMahan et al. (2013), "Ad click prediction: a view from the trenches".
    - Ross, Mineiro and Langford (2013), "Normalized online learning".
    - Crammer et al. (2006), "Online passive-aggressive algorithms".
    """

    __module__ = "fastlin"

    alpha: float
    beta: float
    epsilon: float
    eta0: float | None
    l1_ratio: float
    learning_rate: str
    loss: str
    penalty: str | None
    power_t: float

    def __init__(
        self,
        loss: str = "hinge",
        *,
        penalty: str | None = "l2",
        alpha: float = 0.0001,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 0.001,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        n_jobs: int | None = None,
        random_state: Any = None,
        learning_rate: str = "auto",
        eta0: float | None = None,
        power_t: float = 0.5,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Mapping[Any, float] | str | None = None,
        warm_start: bool = False,
        average: bool | int = False,
        beta: float = 1.0,
        threshold: float | None = None,
        probability_threshold: float | None = None,
        probability: bool = False,
        precondition: bool = True,
    ) -> None:
        self._store_params(locals())

    def _build_update_config(self, n_features: int | None) -> UpdateConfig:
        config = _build_loss_config(self.loss, self.epsilon)
        config = apply_penalty(config, self.penalty, self.alpha, self.l1_ratio)
        config = apply_intercept_and_average(config, self.fit_intercept, self.average)
        config = self._apply_learning_rate(config)
        return apply_precondition(config, self.precondition, is_supported=config.family == ADAPTIVE)

    def _apply_learning_rate(self, config: UpdateConfig) -> UpdateConfig:
        schedule = validation.check_choice("learning_rate", self.learning_rate, LEARNING_RATES)
        power_t = validation.check_number("power_t", self.power_t, 0, MAX_POWER_T)
        beta = validation.check_number("beta", self.beta, 0, MAX_PARAMETER_VALUE)
        eta0 = self.eta0
        if eta0 is None:
            eta0 = DEFAULT_ADAPTIVE_ETA0 if schedule in ("adagrad", "ftrl") else DEFAULT_ETA0
        validation.check_number("eta0", eta0, 0)
        if schedule == "auto":
            max_derivative = min(config.dual_upper_bound, AUTO_MAX_DERIVATIVE)
            return config._replace(
                family=ADAPTIVE, normalized=True, eta0=AUTO_STEP_SIZE, dual_upper_bound=max_derivative
            )
        if schedule == "optimal":
            # The delay makes the first step alpha ** -0.25, as in scikit-learn.
            alpha = validation.check_number("alpha with learning_rate='optimal'", self.alpha, MIN_OPTIMAL_ALPHA)
            return config._replace(eta0=1 / alpha, delay=alpha**-0.75 - 1, power=1)

        config = config._replace(eta0=check_eta0(eta0))
        if schedule == "adagrad":
            return config._replace(family=ADAPTIVE, beta=ADAGRAD_EPSILON)
        if schedule == "ftrl":
            return config._replace(family=ADAPTIVE, beta=beta)
        if schedule in PASSIVE_AGGRESSIVE_VARIANTS:
            if self.loss != "hinge":
                raise ValueError(f"learning_rate={schedule!r} requires loss='hinge', not {self.loss!r}.")
            return config._replace(pa_variant=PASSIVE_AGGRESSIVE_VARIANTS[schedule])
        powers = {"constant": 0, "adaptive": 0, "inverse": 1, "invscaling": power_t}
        return config._replace(power=powers[schedule])

    def _reduces_step_on_plateau(self) -> bool:
        return self.learning_rate == "adaptive"

    def _get_loss_name(self) -> str | None:
        return self.loss

    def _get_native_link(self) -> str | None:
        return get_link(self.loss)


def _build_loss_config(loss: Any, epsilon: Any) -> UpdateConfig:
    """Return a configuration in which only the fields of the loss are set."""
    epsilon = validation.check_number("epsilon", epsilon, 0, MAX_PARAMETER_VALUE)
    configs = {name: build_update_config(LOSSES[canonical_name]) for name, canonical_name in LOSS_NAMES.items()}
    configs |= {
        "perceptron": UpdateConfig(hinge_margin=0),
        "squared_error": UpdateConfig(dual_upper_bound=math.inf, smoothing=1, two_sided=True),
        "huber": UpdateConfig(dual_upper_bound=epsilon, smoothing=1, two_sided=True),
        "epsilon_insensitive": UpdateConfig(hinge_margin=1 - epsilon, two_sided=True),
        "squared_epsilon_insensitive": UpdateConfig(
            dual_upper_bound=math.inf, smoothing=0.5, hinge_margin=1 - epsilon, two_sided=True
        ),
    }
    return configs[validation.check_choice("loss", loss, configs)]
