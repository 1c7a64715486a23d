"""Construction of the estimator that the options of `fastlin train` describe."""

import argparse
import ast
from typing import Any

import numpy as np

import fastlin
from fastlin._utils.base_estimator import BaseEstimator
from fastlin.tables.labels import normalize_label

# The options that set the estimator parameter of the same name
PARAMETER_OPTIONS = (
    "C",
    "l1_ratio",
    "max_features",
    "loss",
    "alpha",
    "class_weight",
    "probability",
    "threshold",
    "probability_threshold",
    "tol",
    "max_iter",
)
CV_CLASS_NAMES = {"LogisticRegression": "LogisticRegressionCV", "LinearSVC": "LinearSVCCV"}
PARAMETERS_THAT_FIX_C = {"C", "alpha", "max_features"}


def build_estimator(options: argparse.Namespace) -> Any:
    """Return the unfitted estimator for `--model`, `--kernel`, `--cv` and the parameter options."""
    params = _collect_params(options)
    class_name = options.model
    kernel = options.kernel
    if class_name == "KernelClassifier":
        class_name = "LinearSVC"
        kernel = kernel or "rbf"
    if options.cv is not None and options.cv < 2:
        raise ValueError(f"--cv requires at least 2 folds, not {options.cv}.")
    if options.cv and class_name in CV_CLASS_NAMES and not kernel and PARAMETERS_THAT_FIX_C.isdisjoint(params):
        class_name = CV_CLASS_NAMES[class_name]
        params |= {"cv": options.cv, "use_legacy_attributes": False}
        if "l1_ratio" in params:
            params["l1_ratios"] = [params.pop("l1_ratio")]

    linear_model = getattr(fastlin, class_name)(n_jobs=options.jobs)
    if hasattr(linear_model, "predict_proba") and not has_parameter(linear_model, "probability"):
        params.pop("probability", None)  # the model always has probabilities
    if "l1_ratio" in params and class_name in ("SGDClassifier", "Perceptron"):
        params.setdefault("penalty", "elasticnet")
    model = fastlin.KernelClassifier(linear_model, kernel, n_jobs=options.jobs) if kernel else linear_model
    _assign_params(model, linear_model, params)
    if options.random_state is not None:
        for estimator in linear_model, model:
            if has_parameter(estimator, "random_state"):
                estimator.set_params(random_state=options.random_state)
    return model


def has_parameter(estimator: BaseEstimator, name: str) -> bool:
    """Return whether `name` is a constructor parameter of `estimator` itself, as opposed to a nested estimator."""
    return name in estimator.get_params(deep=False)


def resolve_class_weight_labels(model: Any, labels: Any) -> None:
    """Replace the keys of `--class-weight`, which are strings, by the matching `labels`, which may be numbers."""
    linear_model = model.estimator if has_parameter(model, "estimator") else model
    class_weight = linear_model.get_params(deep=False).get("class_weight")
    if not isinstance(class_weight, dict) or np.ndim(labels) != 1:
        return
    classes = {normalize_label(label): label for label in set(labels.tolist())}
    for label in class_weight:
        if normalize_label(label) not in classes:
            raise ValueError(f"--class-weight names {label!r}, but the classes are {sorted(classes.values())!r:.200}.")
    linear_model.class_weight = {classes[normalize_label(label)]: weight for label, weight in class_weight.items()}


def _collect_params(options: argparse.Namespace) -> dict[str, Any]:
    """Return the estimator parameters from `PARAMETER_OPTIONS` and from `--set`, which takes precedence."""
    params = {name: getattr(options, name) for name in PARAMETER_OPTIONS if getattr(options, name) is not None}
    for assignment in options.set:
        name, separator, text = assignment.partition("=")
        if not separator:
            raise ValueError(f"--set requires NAME=VALUE, not {assignment!r}.")
        params[name.replace("-", "_")] = _parse_value(text)
    return params


def _parse_value(text: str) -> Any:
    """Return `text` as a Python literal or infinity if it is one, and otherwise as a string."""
    if text == "inf":
        return float(text)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _assign_params(model: BaseEstimator, linear_model: BaseEstimator, params: dict[str, Any]) -> None:
    """Set each parameter on `linear_model` if it has it, and otherwise on `model`, which may be its kernel wrapper."""
    for name, value in params.items():
        # A discriminant also has `n_components`, but with a kernel the name refers to the number of landmarks.
        if has_parameter(linear_model, name) and name != "n_components":
            linear_model.set_params(**{name: value})
        elif has_parameter(model, name):
            model.set_params(**{name: value})
        else:
            valid_names = ", ".join(model.get_params(deep=False) | linear_model.get_params())
            raise ValueError(f"{type(linear_model).__name__} has no parameter {name}. It has {valid_names}.")
