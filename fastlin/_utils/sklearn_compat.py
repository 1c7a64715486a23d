"""Translation of scikit-learn's parameter spellings, placeholder defaults and legacy attribute shapes.

While scikit-learn deprecates a parameter or changes its default, the default is the string "deprecated" or "warn".
These placeholders reach fastlin when a model is created from the `get_params()` of a scikit-learn estimator.
"""

import math
import numbers
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastlin._utils import validation
from fastlin._utils.arrays import Array, Floats

DEFAULT_GRID_SIZE = 10  # the default of both `Cs` and `alphas`
MAX_ALPHA = sys.float_info.max  # alpha=inf would mean C=0

# For each parameter, the value that each of its placeholders stands for.
PLACEHOLDER_VALUES: dict[str, dict[str, Any]] = {
    "C": {"deprecated": 1.0},
    "Cs": {"deprecated": DEFAULT_GRID_SIZE},
    "dual": {"deprecated": False},
    "intercept_scaling": {"deprecated": 1},
    "l1_ratios": {"warn": None},
    "scoring": {"warn": None},
    "use_legacy_attributes": {"deprecated": False, "warn": True},
}
UNSET_PENALTY = "deprecated"  # the default of `penalty` in logistic regression, which defers to `l1_ratio` and `C`
OUTPUT_CONTAINERS = ("default", "pandas", "polars")  # the values of `set_output(transform=...)`


def get_output_container(output_config: Mapping[str, str]) -> str:
    """Return the container that a transformer's `output_config` selects, or else scikit-learn's global setting."""
    sklearn = sys.modules.get("sklearn")
    global_container: str = sklearn.get_config()["transform_output"] if sklearn else "default"
    return output_config.get("transform", global_container)


def resolve_placeholder(name: str, value: Any) -> Any:
    """Return the value of the parameter `name`, with a placeholder replaced by the default that it stands for."""
    if isinstance(value, str):
        return PLACEHOLDER_VALUES[name].get(value, value)
    return value


def check_ignored_params(dual: Any, intercept_scaling: Any) -> None:
    """Validate the parameters that are accepted for compatibility and have no effect."""
    validation.check_choice("dual", resolve_placeholder("dual", dual), ("auto", True, False))
    intercept_scaling = resolve_placeholder("intercept_scaling", intercept_scaling)
    validation.check_number("intercept_scaling", intercept_scaling, 0, exclude_low=True)


def resolve_logistic_penalty(penalty: Any, l1_ratio: Any, C: Any, alpha: Any) -> tuple[Any, Any]:
    """Return the `(C, l1_ratio)` that the four regularisation parameters of `LogisticRegression` specify."""
    validation.check_choice("penalty", penalty, ("l2", "l1", "elasticnet", None, UNSET_PENALTY))
    if penalty in ("l1", "l2"):
        l1_ratio = 1.0 if penalty == "l1" else 0.0
    elif l1_ratio is None:
        if penalty == "elasticnet":
            raise ValueError("penalty='elasticnet' requires an l1_ratio between 0 and 1.")
        l1_ratio = 0.0

    alpha = validation.check_number("alpha", alpha, 0, MAX_ALPHA)
    if penalty is None:
        return math.inf, l1_ratio
    C = resolve_placeholder("C", C)
    if alpha == 1:
        return C, l1_ratio
    if validation.check_number("C", C) != 1:
        raise ValueError(f"Set alpha or C, not both: alpha is 1 / C, but alpha={alpha:g} and C={C:g}.")
    return _convert_alpha_to_c(alpha), l1_ratio


def resolve_logistic_grid_penalty(penalty: Any, l1_ratios: Any) -> float:
    """Validate `penalty` of `LogisticRegressionCV`, and return the `l1_ratio` to use if `l1_ratios` is None."""
    validation.check_choice("penalty", penalty, ("l2", "l1", "elasticnet", UNSET_PENALTY))
    return _resolve_grid_penalty(penalty, l1_ratios)


def resolve_svm_penalty(penalty: Any, l1_ratio: Any) -> Any:
    """Return the `l1_ratio` of `LinearSVC`, which takes precedence over `penalty` unless it is None."""
    validation.check_choice("penalty", penalty, ("l2", "l1", "elasticnet"))
    if l1_ratio is not None:
        return l1_ratio
    if penalty == "elasticnet":
        raise ValueError("penalty='elasticnet' requires an l1_ratio between 0 and 1.")
    return 1.0 if penalty == "l1" else 0.0


def resolve_svm_grid_penalty(penalty: Any, l1_ratios: Any) -> float:
    """Validate `penalty` of `LinearSVCCV`, and return the `l1_ratio` to use if `l1_ratios` is None."""
    validation.check_choice("penalty", penalty, ("l2", "l1", "elasticnet"))
    return _resolve_grid_penalty(penalty, l1_ratios)


def resolve_svm_loss(loss: str, multi_class: str) -> str:
    """Return the loss that an SVM minimises. As in scikit-learn, `multi_class="crammer_singer"` overrides `loss`."""
    validation.check_choice("loss", loss, ("squared_hinge", "hinge"))
    validation.check_choice("multi_class", multi_class, ("ovr", "crammer_singer"))
    return "hinge" if multi_class == "crammer_singer" else loss


def resolve_c_grid(Cs: Any, alphas: Any) -> Any:
    """Return the values of C, or their number, that `Cs` and `alphas` of `LogisticRegressionCV` specify."""
    Cs = resolve_placeholder("Cs", Cs)
    if _is_default_grid(alphas):
        return Cs
    if not _is_default_grid(Cs):
        raise ValueError("Set alphas or Cs, not both: each alpha is 1 / C.")
    if isinstance(alphas, numbers.Integral):
        return validation.check_integer("alphas", alphas, 1)
    return [_convert_alpha_to_c(alpha) for alpha in validation.check_numbers("alphas", alphas, 0, MAX_ALPHA)]


class SearchAttributes(NamedTuple):
    """The fitted attributes of a cross-validated estimator whose shapes depend on `use_legacy_attributes`."""

    C: Any
    l1_ratio: Any
    scores: Any
    n_iter: Array
    coefs_paths: Any


def convert_to_legacy_shapes(
    attributes: SearchAttributes, labels: list[Any], *, has_l1_ratios: bool
) -> SearchAttributes:
    """Return the attributes in the shapes of scikit-learn 1.9, which repeat them for each score.

    Parameters
    ----------
    attributes : SearchAttributes
        `scores` and `n_iter` have shape (n_folds, n_l1_ratios, n_Cs). `coefs_paths` is None or has two more axes, for
        the scores and the coefficients.
    labels : list
        The class of each score.
    has_l1_ratios : bool
        Whether the user set `l1_ratios`. If so, its axis follows that of C. Otherwise it is removed.
    """

    def reorder_axes(array: Array) -> Array:
        return np.swapaxes(array, 1, 2) if has_l1_ratios else array[:, 0]

    coefs_paths: dict[Any, Floats] | None = None
    if attributes.coefs_paths is not None:
        coefs_paths = {label: reorder_axes(attributes.coefs_paths[..., index, :]) for index, label in enumerate(labels)}
    return SearchAttributes(
        C=np.full(len(labels), attributes.C),
        l1_ratio=np.full(len(labels), attributes.l1_ratio),
        scores=dict.fromkeys(labels, reorder_axes(attributes.scores)),
        n_iter=reorder_axes(attributes.n_iter)[np.newaxis],
        coefs_paths=coefs_paths,
    )


def _resolve_grid_penalty(penalty: str, l1_ratios: Any) -> float:
    if penalty == "elasticnet" and resolve_placeholder("l1_ratios", l1_ratios) is None:
        raise ValueError("penalty='elasticnet' requires l1_ratios, such as [0.1, 0.5, 0.9].")
    return 1.0 if penalty == "l1" else 0.0


def _is_default_grid(grid: Any) -> bool:
    return isinstance(grid, numbers.Integral) and int(grid) == DEFAULT_GRID_SIZE


def _convert_alpha_to_c(alpha: float) -> float:
    return 1 / alpha if alpha > 0 else math.inf
