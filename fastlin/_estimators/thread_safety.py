"""The decorators that make the methods of a classifier safe to call from several threads.

Each classifier has a `ModelLock`. Readers share it, and writers exclude each other for the whole call. A writer
excludes the readers only while it modifies the model: `fit` to store its result, and an online update for its batch.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from fastlin._estimators.refitting import prepare_training_input, restore_preprocessor
from fastlin._kernels.prediction.model_lock import get_model_lock
from fastlin._utils.base_estimator import ClassifierMixin

if TYPE_CHECKING:
    from fastlin._estimators.base import BaseLinearClassifier

_Function = TypeVar("_Function", bound=Callable[..., Any])


def reads_model(function: _Function) -> _Function:
    """Decorate a method, or a function whose first parameter is `model`, so that it holds the lock as a reader."""

    @functools.wraps(function)
    def call_with_read_lock(model: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(model, ClassifierMixin):  # `function` accepts another type, or raises the error
            return function(model, *args, **kwargs)
        with get_model_lock(model).reading():
            return function(model, *args, **kwargs)

    return cast(_Function, call_with_read_lock)


def writes_model(method: _Function) -> _Function:
    """Decorate a method so that it excludes other writers. It must hold `updating` for a non-atomic change."""

    @functools.wraps(method)
    def call_with_training_lock(self: Any, *args: Any, **kwargs: Any) -> Any:
        with get_model_lock(self).training():
            return method(self, *args, **kwargs)

    return cast(_Function, call_with_training_lock)


def fits_atomically(method: _Function) -> _Function:
    """Decorate `fit`, or a `partial_fit` that replaces its arrays, so that it runs on a shallow copy of the model.

    The attributes of that copy replace the model's in one step when the method returns. Until then readers see the
    previous fit, and an error leaves it unchanged. The method must not modify an existing attribute in place.

    If the model has a preprocessor, the method receives the features of raw input.
    """

    @functools.wraps(method)
    def fit_copy_and_commit(self: "BaseLinearClassifier", X: Any, *args: Any, **kwargs: Any) -> Any:
        lock = get_model_lock(self)
        with lock.training():
            working_copy = self._copy_shallow()
            previous_attributes = vars(working_copy).copy()
            training_input = prepare_training_input(working_copy, X)
            method(working_copy, training_input.X, *args, **kwargs)
            restore_preprocessor(working_copy, previous_attributes, training_input)
            with lock.updating():
                _apply_changes(vars(self), previous_attributes, vars(working_copy))
                self._discard_caches()
        return self

    return cast(_Function, fit_copy_and_commit)


def _apply_changes(attributes: dict[str, Any], before: dict[str, Any], after: dict[str, Any]) -> None:
    """Apply the difference between `before` and `after` to `attributes`.

    A parameter that another thread has assigned in the meantime is retained. A fitted attribute that a reader has
    cached in the meantime is not.
    """
    changed = {name: value for name, value in after.items() if name not in before or before[name] is not value}
    absent_names = attributes.keys() - after.keys()
    attributes.update(changed)
    for name in absent_names:
        if name in before or name.endswith("_"):
            attributes.pop(name, None)
