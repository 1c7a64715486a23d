"""Pickling of the internal records that fitted objects contain, without the paths of their modules.

A record's pickle names only the function `fastlin._create_record` and the record's name in the model format, so its
class can be moved or renamed.
"""

import importlib
from collections.abc import Callable
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)
_record_classes: dict[str, Any] = {}


def pickle_as(record_name: str) -> Callable[[_Class], _Class]:
    """Return a class decorator that pickles instances under `record_name`, which must never change.

    A named tuple is pickled as its fields in order, so a new field must come last and have a default. Any other object
    is pickled as the result of its `__getstate__`.
    """

    def reduce_record(record: Any) -> tuple[Any, ...]:
        if isinstance(record, tuple):
            return _create_record, (record_name, *record)
        return _create_record, (record_name,), record.__getstate__()

    def register(cls: _Class) -> _Class:
        _record_classes[record_name] = cls
        cls.__reduce__ = reduce_record  # type: ignore[assignment, method-assign]
        return cls

    return register


def _create_record(record_name: str, *fields: Any) -> Any:
    """Return a named tuple of `fields`, or an uninitialised object whose state pickle then restores."""
    if record_name not in _record_classes:
        importlib.import_module("fastlin._persistence.model_file").import_record_class(record_name)
    cls = _record_classes[record_name]
    return cls.__new__(cls, *fields)


_create_record.__module__ = "fastlin"
