"""The validated parameters of a `LinearClassifier` fit."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from fastlin._kernels.batch.losses import LOSSES
from fastlin._optimize.penalty import NO_PENALTY, UNIT_L2_PENALTY, Penalty
from fastlin._optimize.problem import ProblemSpec
from fastlin._optimize.solver import SolverOptions
from fastlin._parallel.executor import Executor
from fastlin._utils import validation
from fastlin._utils.arrays import Floats

# Each accepted name of a loss, mapped to its canonical name.
LOSS_NAMES = {name: name for name in LOSSES} | {"log": "log_loss", "logistic": "log_loss"}
SKLEARN_SOLVER_NAMES = ("liblinear", "newton-cholesky", "sag", "saga")  # aliases of "auto"

# The loss that each value of `multi_class` requires, or None if it supports every loss.
REQUIRED_LOSSES = {"auto": None, "ovr": None, "multinomial": "log_loss", "crammer_singer": "hinge"}

MAX_TOL = 1e6  # a larger `tol` is clipped, so that `tol / (1 + tol)` is defined for `tol=inf`
MAX_STEP = 1e100


class FitSettings(NamedTuple):
    """The parameters of `LinearClassifier` after validation, with canonical names for the loss and the solver."""

    loss: str
    C: float
    l1_ratio: float
    solver: str
    multi_class: Literal["auto", "multinomial", "ovr", "crammer_singer"]
    max_features: int | None
    fit_intercept: bool
    class_weight: Mapping[Any, float] | str | None
    tol: float
    max_iter: int
    warm_start: bool
    executor: Executor
    seed: int
    verbose: bool
    step: float | None = None
    schedule: str = "constant"
    device: str | None = None
    penalty_scales: Floats | None = None  # of shape (n_features,); the penalty applies to `penalty_scales * w`

    @property
    def is_penalized(self) -> bool:
        return math.isfinite(self.C)

    @property
    def solver_options(self) -> SolverOptions:
        return SolverOptions(self.solver, self.seed, self.step, step_decays=self.schedule == "inverse")

    def build_penalty(self) -> Penalty:
        if not self.is_penalized:
            return NO_PENALTY
        penalty = Penalty(l1=self.l1_ratio, l2=1 - self.l1_ratio) if self.l1_ratio else UNIT_L2_PENALTY
        return penalty if self.penalty_scales is None else penalty.scale_features(self.penalty_scales)

    def check_solver_support(self) -> None:
        """Raise `ValueError` if the solver does not support the loss or the penalty."""
        if self.solver == "auto" and not self.l1_ratio:  # every loss is supported without an L1 term
            return
        from fastlin._optimize.selection import check_solver_support

        check_solver_support(ProblemSpec(LOSSES[self.loss], self.build_penalty()), self.solver)


def get_link(loss: object) -> str | None:
    """Return the canonical name of `loss` if it has a link function from scores to probabilities, and else None."""
    name = LOSS_NAMES.get(loss) if isinstance(loss, str) else None
    return name if name in ("log_loss", "modified_huber") else None


def _validate_solver(solver: object) -> str:
    """Return the canonical name of `solver`."""
    if isinstance(solver, str) and solver == "auto":
        return "auto"
    from fastlin._optimize.selection import SOLVER_NAMES

    name = validation.check_choice("solver", solver, SOLVER_NAMES + SKLEARN_SOLVER_NAMES)
    return "auto" if name in SKLEARN_SOLVER_NAMES else str(name)


def validate_settings(params: Mapping[str, Any]) -> FitSettings:
    """Validate parameters with the names of `LinearClassifier`'s. `step`, `schedule` and `device` are optional."""
    validation.check_threshold(params["threshold"])
    max_features = params["max_features"]
    step = params.get("step")
    settings = FitSettings(
        loss=LOSS_NAMES[validation.check_choice("loss", params["loss"], LOSS_NAMES)],
        C=validation.check_number("C", params["C"], 0, exclude_low=True),
        l1_ratio=validation.check_number("l1_ratio", params["l1_ratio"], 0, 1),
        solver=_validate_solver(params["solver"]),
        multi_class=validation.check_choice("multi_class", params["multi_class"], REQUIRED_LOSSES),
        max_features=None if max_features is None else validation.check_integer("max_features", max_features, 0),
        fit_intercept=validation.check_bool("fit_intercept", params["fit_intercept"]),
        class_weight=validation.check_class_weight(params["class_weight"]),
        tol=min(validation.check_number("tol", params["tol"], 0), MAX_TOL),
        max_iter=validation.check_integer("max_iter", params["max_iter"], 0),
        warm_start=validation.check_bool("warm_start", params["warm_start"]),
        executor=Executor.from_n_jobs(validation.check_n_jobs(params["n_jobs"])),
        seed=validation.derive_seed(params["random_state"]),
        verbose=validation.check_verbose(params["verbose"]),
        step=None if step is None else validation.check_number("step", step, 0, MAX_STEP, exclude_low=True),
        schedule=validation.check_choice("schedule", params.get("schedule", "constant"), ("constant", "inverse")),
        device=_validate_device(params.get("device")),
    )
    if max_features is not None:
        # The fit searches for C, and only a penalty with an L1 term selects features.
        settings = settings._replace(C=1.0, l1_ratio=settings.l1_ratio or 1.0)
    _check_compatibility(settings)
    return settings


def _validate_device(device: Any) -> str | None:
    if device is None:
        return None
    name = str(device)  # this accepts a `torch.device`
    device_type, separator, index = name.partition(":")
    if device_type != "cuda" or (separator and not index.isdecimal()):
        raise ValueError(f"device must be None, 'cuda' or 'cuda:N', not {device!r}.")
    return name


def _check_compatibility(settings: FitSettings) -> None:
    required_loss = REQUIRED_LOSSES[settings.multi_class]
    if required_loss not in (None, settings.loss):
        raise ValueError(f"multi_class={settings.multi_class!r} needs loss={required_loss!r}, not {settings.loss!r}.")
    settings.check_solver_support()
