"""A cached property without a lock."""

from collections.abc import Callable
from types import GenericAlias
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property:
        """`functools.cached_property`, for concurrent use. If threads race, all get the value that was stored first.

        On Python 3.11, the standard class holds one lock for all instances while it computes a value. That serialises
        unrelated fits, and blocks the child forever if another thread holds the lock during `fork`.
        """

        __class_getitem__ = classmethod(GenericAlias)

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute = compute
            self.__doc__ = compute.__doc__

        def __set_name__(self, owner: type, name: str) -> None:
            self._name = name

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return instance.__dict__.setdefault(self._name, self._compute(instance))
