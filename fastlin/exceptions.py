"""fastlin's exceptions and warnings.

Where scikit-learn is imported, an exception or warning that has a namesake there is an instance of both classes.
"""

import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple, Self, TypeVar, cast

_Exception = TypeVar("_Exception", bound=Exception)
_warnings_suppressed = ContextVar("warnings_suppressed", default=False)

# Dask rebuilds an exception whose message exceeds 10,000 characters, with arguments that `InputError` does not accept.
MAX_REASON_LENGTH = 4000


class Location(NamedTuple):
    """Where in the input an error was found. A field is None if it is unknown or does not apply.

    Attributes
    ----------
    source : str
        The name of the file, or a description such as "Partition 3".
    line : int
        The line of a text file, counted from 1.
    row, column : int
        Indices into the matrix or table, counted from 0.
    column_name : str
    """

    source: str | None = None
    line: int | None = None
    row: int | None = None
    column: int | None = None
    column_name: str | None = None

    def format_source(self) -> str:
        """Return text such as "train.csv, line 12", or "" if there is no source."""
        if self.source is None:
            return ""
        return self.source if self.line is None else f"{self.source}, line {self.line}"

    def format_cell(self) -> str:
        """Return text such as "row 3, column 2 ('age')"."""
        indices = {"row": self.row, "column": self.column}
        text = ", ".join(f"{axis} {index}" for axis, index in indices.items() if index is not None)
        return text if self.column_name is None else f"{text} ({self.column_name!r})"


class InputError(ValueError):
    """Invalid input data. The parts of the message are also available as attributes.

    The message is the source and line of `location`, then `reason`, then `hint`. Code that knows more about the context
    calls `add_location` or `set_hint`, and never edits the text.

    Attributes
    ----------
    reason : str
        What is wrong. It is truncated if it quotes a very long value.
    location : Location
    hint : str
        How to correct it. `{parameter}` in it stands for the name of `parameter`.
    parameter : str or None
        The Python name of the argument that would correct the error. A command prints its own option for it.
    """

    __module__ = "fastlin"

    def __init__(
        self, reason: str, location: Location | None = None, *, hint: str = "", parameter: str | None = None
    ) -> None:
        self.reason = reason if len(reason) <= MAX_REASON_LENGTH else reason[:MAX_REASON_LENGTH] + "..."
        self.location = location or Location()
        self.hint = hint
        self.parameter = parameter
        self._update_message()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason,), vars(self) | {"args": self.args}

    def format_message(self, format_parameter: Callable[[str], str]) -> str:
        """Return the message, with the name of `parameter` written by `format_parameter`."""
        hint = self.hint
        if self.parameter is not None:
            hint = hint.replace("{parameter}", format_parameter(self.parameter))
        message = f"{self.reason} {hint}" if hint else self.reason
        source = self.location.format_source()
        return f"{source}: {message}" if source else message

    def add_location(self, location: Location) -> Self:
        """Fill the unknown fields of `self.location` from `location`, and return `self`."""
        known_fields = {name: value for name, value in self.location._asdict().items() if value is not None}
        self.location = location._replace(**known_fields)
        self._update_message()
        return self

    def set_hint(self, hint: str, parameter: str | None = None) -> None:
        """Replace `hint`, and the `parameter` that it names."""
        self.hint = hint
        self.parameter = parameter
        self._update_message()

    def _update_message(self) -> None:
        """Store the complete message in `args`, which `str` and `repr` show."""
        self.args = (self.format_message(lambda parameter: f"`{parameter}`"),)


class InputTypeError(InputError, TypeError):
    """An `InputError` for a value of the wrong type."""


class NotFittedError(ValueError, AttributeError):
    """A method that needs a fitted model was called before `fit`."""

    __module__ = "fastlin"


class ModelFileError(ValueError):
    """A model file is corrupt, is not a fastlin model, or was written by a newer release."""

    __module__ = "fastlin"


class ConvergenceWarning(UserWarning):
    """A fit stopped before its objective was shown to be within `tol` of the optimum."""

    __module__ = "fastlin"


class DataConversionWarning(UserWarning):
    """An input had an unexpected shape and was reinterpreted."""

    __module__ = "fastlin"


@contextmanager
def locate_errors(location: Location) -> Iterator[None]:
    """Attach `location` to a `ValueError` or `TypeError` from the block, which is raised as an `InputError`."""
    try:
        yield
    except InputError as error:
        error.add_location(location)
        raise
    except ValueError as error:
        raise InputError(str(error), location) from None
    except TypeError as error:
        raise InputTypeError(str(error), location) from None


def make_exception(exception_class: type[_Exception], message: str) -> _Exception:
    """Return an instance of `exception_class` that is also one of its namesake in scikit-learn, if that is imported."""
    sklearn_class = getattr(sys.modules.get("sklearn.exceptions"), exception_class.__name__, None)
    if sklearn_class is None:
        return exception_class(message)
    return cast(_Exception, _combine_classes(cast(type, exception_class), sklearn_class)(message))


@functools.cache
def _combine_classes(fastlin_class: Any, sklearn_class: Any) -> type[Exception]:
    namespace = {
        "__module__": fastlin_class.__module__,
        "__reduce__": lambda self: (make_exception, (fastlin_class, *self.args)),
    }
    return type(fastlin_class.__name__, (fastlin_class, sklearn_class), namespace)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Make `warn` do nothing on the current thread. The filters of `warnings` would affect all threads."""
    token = _warnings_suppressed.set(True)
    try:
        yield
    finally:
        _warnings_suppressed.reset(token)


def warn(category: type[Warning], message: str) -> None:
    """Issue a warning that is attributed to the first caller outside fastlin."""
    if _warnings_suppressed.get():
        return
    package_directory = os.path.dirname(__file__) + os.sep
    stack_level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(package_directory):
        frame = frame.f_back
        stack_level += 1
    warnings.warn(make_exception(category, message), stacklevel=stack_level)


def escape_control_characters(text: str) -> str:
    """Replace unprintable characters by their escape sequences, so that a terminal does not interpret them."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
