"""scikit-learn's estimator protocol. scikit-learn is imported only by the methods that return its own types."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any, Self, TypeVar

from fastlin.exceptions import NotFittedError, make_exception


def _read_default_params(estimator_class: type) -> dict[str, Any]:
    parameters = inspect.signature(estimator_class).parameters
    return {name: parameters[name].default for name in sorted(parameters)}


get_default_params: Callable[[type], dict[str, Any]] = functools.cache(_read_default_params)


class BaseEstimator:
    """The base class of estimators. A constructor only stores each parameter in an attribute of the same name."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor parameters. With `deep`, add those of nested estimators as `name__parameter`."""
        params = {name: getattr(self, name) for name in get_default_params(type(self))}
        if deep:
            for name, value in list(params.items()):
                if hasattr(value, "get_params") and not isinstance(value, type):
                    for nested_name, nested_value in value.get_params().items():
                        params[f"{name}__{nested_name}"] = nested_value
        return params

    def set_params(self, **params: Any) -> Self:
        """Set constructor parameters and return the estimator. The values are validated by the next `fit`."""
        self._check_param_names(params)
        for key in sorted(params):  # so that a nested estimator is set before its parameters
            name, separator, nested_name = key.partition("__")
            if separator:
                getattr(self, name).set_params(**{nested_name: params[key]})
            else:
                setattr(self, name, params[key])
        return self

    def __repr__(self) -> str:
        defaults = get_default_params(type(self))
        non_default_params = (
            f"{name}={value!r}"
            for name, value in self.get_params(deep=False).items()
            if repr(value) != repr(defaults[name])
        )
        return f"{type(self).__name__}({', '.join(non_default_params)})"

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """scikit-learn's diagram for notebooks. As in scikit-learn, the attribute is absent if that is disabled."""
        try:
            from sklearn import get_config
            from sklearn.utils import estimator_html_repr
        except ImportError:
            raise AttributeError("_repr_html_ requires scikit-learn.") from None
        if get_config()["display"] != "diagram":
            raise AttributeError("_repr_html_ requires sklearn.set_config(display='diagram').")
        return functools.partial(estimator_html_repr, self)

    def __sklearn_is_fitted__(self) -> bool:
        raise NotImplementedError

    def _check_param_names(self, params: dict[str, Any]) -> None:
        valid_names = get_default_params(type(self))
        for key in params:
            name, separator, _ = key.partition("__")
            if name not in valid_names:
                raise ValueError(
                    f"Invalid parameter {key!r} for {type(self).__name__}. Valid parameters are"
                    f" {', '.join(valid_names)}."
                )
            if separator and not hasattr(params.get(name, getattr(self, name)), "set_params"):
                raise ValueError(f"Invalid parameter {key!r}: {name} must first be set to an estimator.")

    def _store_params(self, constructor_locals: dict[str, Any]) -> None:
        """Store a constructor's `locals()` as attributes, which `get_params` reads."""
        vars(self).update(constructor_locals)
        del vars(self)["self"]

    def _check_is_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise make_exception(NotFittedError, f"This {type(self).__name__} is not fitted yet. Call `fit` first.")


class ClassifierMixin:
    """The estimator tags and the metadata routing of a classifier."""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags(),
            input_tags=InputTags(sparse=True),
        )

    def get_metadata_routing(self) -> Any:
        """Return the `MetadataRequest` that tells scikit-learn's meta-estimators which arguments to route."""
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        if hasattr(self, "_metadata_request"):
            return get_routing_for_object(self._metadata_request)
        request = MetadataRequest(owner=type(self).__name__)
        for method_name in ("fit", "score", "partial_fit"):
            method = getattr(self, method_name, None)
            if method is not None:
                metadata_names = list(inspect.signature(method).parameters)[2:]  # those after X and y
                for name in metadata_names:
                    getattr(request, method_name).add_request(param=name, alias=None)
        return request

    def set_fit_request(self, **aliases: bool | str | None) -> Self:
        """Request that scikit-learn's metadata routing pass these arguments, such as `sample_weight=True`, to `fit`."""
        return self._set_metadata_request("fit", aliases)

    @property
    def set_partial_fit_request(self) -> Callable[..., Self]:
        """set_partial_fit_request(**aliases): request arguments for `partial_fit`, if the class has that method."""
        if not hasattr(self, "partial_fit"):
            raise AttributeError(f"{type(self).__name__} has no partial_fit, and so no set_partial_fit_request.")
        return lambda **aliases: self._set_metadata_request("partial_fit", aliases)

    def set_score_request(self, **aliases: bool | str | None) -> Self:
        """Request that scikit-learn's metadata routing pass these arguments to `score`."""
        return self._set_metadata_request("score", aliases)

    def _set_metadata_request(self, method_name: str, aliases: dict[str, bool | str | None]) -> Self:
        request = self.get_metadata_routing()
        method_request = getattr(request, method_name)
        for name, alias in aliases.items():
            if name not in method_request.requests:
                raise TypeError(f"{type(self).__name__}.{method_name} takes no {name!r}.")
            method_request.add_request(param=name, alias=alias)
        self._metadata_request: Any = request  # scikit-learn's `clone` copies the attribute of this name
        return self


_Estimator = TypeVar("_Estimator", bound=BaseEstimator)


def clone(estimator: _Estimator) -> _Estimator:
    """Return an unfitted estimator with deep copies of the same parameters."""
    return type(estimator)(**copy.deepcopy(estimator.get_params(deep=False)))


def check_is_fitted(estimator: BaseEstimator) -> None:
    """Raise `NotFittedError` unless `estimator` is fitted."""
    estimator._check_is_fitted()
