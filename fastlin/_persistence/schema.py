"""The types that a name table is written in, and the extraction of an object's state by such a table."""

import importlib
import inspect
from typing import Any, NamedTuple

from fastlin._utils.base_estimator import BaseEstimator, get_default_params


class ArraySpec(NamedTuple):
    """The shape and dtype that an array must have.

    `shape` has one word for each axis: a number, `_` for any size, or a letter that has one value throughout a model.
    The letters are d (features), k (classes), s (scores), w (coefficients of one score), m (discriminant directions)
    and r (allocated features of an online model). `dtypes` lists the accepted dtype kinds or type characters.
    """

    shape: str
    dtypes: str = "d"
    allow_sparse: bool = False


class RecordSpec(NamedTuple):
    """A nested record. `names` lists the accepted keys of the name table, separated by spaces."""

    names: str


class Field(NamedTuple):
    """The attribute that holds one field of a record. An optional field may be absent or None.

    `spec` is an `ArraySpec`, a `RecordSpec`, a tuple of the valid values, or a type.
    """

    attribute: str
    spec: Any
    optional: bool = False


class UnregisteredAttributeError(RuntimeError):
    """An object has fitted state that the name table lacks. This is a bug in fastlin."""


class RecordType(NamedTuple):
    """How the instances of one class are stored.

    Attributes
    ----------
    class_path : str
        The `__module__` and the name of the class, joined by a dot.
    fields : dict
        The fields by their names in the file.
    arguments : str
        The constructor arguments, separated by spaces, that are always written. An argument that was added later is
        written only if it differs from its default, so that earlier releases can read files that do not use it.
    transient : tuple of str
        Attributes that are derived from the fields, and are not written.
    """

    class_path: str
    fields: dict[str, Field]
    arguments: str = ""
    transient: tuple[str, ...] = ()

    @property
    def cls(self) -> type:
        """The class, whose module is imported on first use."""
        module_name, _, class_name = self.class_path.rpartition(".")
        cls: type = getattr(importlib.import_module(module_name), class_name)
        return cls

    def get_arguments(self, estimator: BaseEstimator) -> dict[str, Any]:
        """Return the constructor arguments to write."""
        always_written = self.arguments.split()
        defaults = get_default_params(type(estimator))
        return {
            name: value
            for name, value in estimator.get_params(deep=False).items()
            if name in always_written or repr(value) != repr(defaults[name])
        }

    def get_state(self, record: Any) -> dict[str, Any]:
        """Return the values of the fields that `record` has, by their names in the file."""
        attributes = _get_attributes(record)
        return {
            name: attributes[field.attribute] for name, field in self.fields.items() if field.attribute in attributes
        }

    def find_unregistered_attributes(self, record: Any) -> list[str]:
        """Return the attributes of `record` that are not fields, constructor arguments or transient."""
        registered = {field.attribute for field in self.fields.values()} | set(self.transient)
        if isinstance(record, BaseEstimator):
            registered |= set(get_default_params(type(record)))
        return sorted(set(_get_attributes(record)) - registered)

    def check_attributes_registered(self, record: Any) -> None:
        """Raise `UnregisteredAttributeError` if writing `record` would drop some of its state.

        Users may set attributes of their own on an estimator, which are not saved. An attribute is fitted state if the
        class declares it with an annotation, and its name starts or ends with an underscore.
        """
        unregistered = self.find_unregistered_attributes(record)
        if unregistered and isinstance(record, BaseEstimator):
            declared = get_declared_attributes(self.cls)
            unregistered = [name for name in unregistered if name in declared and "_" in (name[0], name[-1])]
        if unregistered:
            raise UnregisteredAttributeError(
                f"Cannot save {self.cls.__name__}.{unregistered[0]}: the name table of the model format has no field"
                " for it. This is a bug in fastlin."
            )


def get_declared_attributes(cls: type) -> set[str]:
    """Return the names that `cls` or one of its base classes annotates."""
    return {name for base in cls.__mro__ for name in inspect.get_annotations(base)}


def _get_attributes(record: Any) -> dict[str, Any]:
    attributes: dict[str, Any] = record._asdict() if isinstance(record, tuple) else record.__getstate__() or {}  # type: ignore[attr-defined]
    return attributes
