"""The hyperparameters of an online update, which `_kernels/online/update_rules.pxd` implements."""

from typing import NamedTuple

from fastlin._kernels.batch.losses import Loss
from fastlin._utils.pickling import pickle_as

# The families of updates. These codes are written to model files, and match the enum in model.pxd.
ADDITIVE = 0  # w += step * x: the perceptron, SGD with a schedule, and passive-aggressive updates
ADAPTIVE = 1  # a step size for each coefficient: AdaGrad, FTRL-Proximal and normalised updates
MULTIPLICATIVE = 2  # w *= promotion ** x: Winnow
UPDATE_FAMILIES = (ADDITIVE, ADAPTIVE, MULTIPLICATIVE)


@pickle_as("Rule")
class UpdateConfig(NamedTuple):
    """The loss, penalty and step size of an online update. The compiled `Learner` reads the fields by name."""

    family: int = ADDITIVE

    # The loss. The first three fields are those of `Loss` in _kernels/batch/losses.pxd.
    logistic: bool = False
    dual_upper_bound: float = 1.0  # the maximum absolute derivative of the loss
    smoothing: float = 0.0
    hinge_margin: float = 1.0  # the margin at which a hinge loss reaches zero
    two_sided: bool = False  # the loss is symmetric around a margin of 1, as a regression loss is
    joint: bool = False  # one multiclass loss (softmax or Crammer-Singer) instead of one-vs-rest
    mistake_driven: bool = False  # every sample that causes an update counts as a mistake

    fit_intercept: bool = True
    l1: float = 0.0  # the penalty strengths for one step
    l2: float = 0.0
    average_from: float = 0  # the first step that is averaged; 0 disables averaging

    # The size of step t is eta0 / (t + delay) ** power.
    eta0: float = 1.0
    delay: float = 0.0
    power: float = 0.0
    pa_variant: int = 0  # 1 and 2 select the passive-aggressive updates PA-I and PA-II, with eta0 as their C

    # ADAPTIVE: the step of a coefficient is divided by beta + sqrt(sum of its squared gradients).
    normalized: bool = False  # also divide it by the scale of the feature
    beta: float = 0.0

    # MULTIPLICATIVE: the factors after a false negative and after a false positive, and the threshold.
    promotion: float = 1.0
    demotion: float = 1.0
    theta: float = 0.0
    balanced: bool = False

    # Centre the features that have a large offset, and recover from an outlier in the first rows. See
    # _kernels/online/preconditioner.pxd. Model files without this field rely on the default.
    preconditioned: bool = False

    @property
    def centers_features(self) -> bool:
        """Whether features with a large offset are centred, which requires an intercept."""
        return self.preconditioned and self.fit_intercept

    @property
    def positive_only(self) -> bool:
        """Whether this is Winnow1 or Winnow2, whose coefficients start at 1 and whose features must be non-negative."""
        return self.family == MULTIPLICATIVE and not self.balanced

    @property
    def is_averaged(self) -> bool:
        """Whether the model predicts with averaged coefficients."""
        return self.average_from > 0

    @property
    def has_nonlinear_storage(self) -> bool:
        """Whether a coefficient is a non-linear function of its stored value, and not that value times a scale."""
        return self.family == ADAPTIVE or self.l1 > 0

    @property
    def storage_format(self) -> tuple[object, ...]:
        """A key that is equal for two configurations if they can use the same state arrays."""
        weight_format = self.family, self.has_nonlinear_storage, self.normalized, self.balanced
        return *weight_format, self.is_averaged, self.preconditioned, self.centers_features


def build_update_config(loss: Loss) -> UpdateConfig:
    """Return the configuration of unpenalised SGD with a constant step on a loss of the batch solvers."""
    return UpdateConfig(logistic=loss.logistic, dual_upper_bound=loss.dual_upper_bound, smoothing=loss.smoothing)
