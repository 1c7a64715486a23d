"""Validation of parameters.

Each function returns the value as a built-in Python type, or raises an error that names the parameter.
"""

import math
import numbers
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

SEED_MODULUS = 2**31
N_SEED_BYTES = 3  # drawn from a NumPy generator

# Building a union in each call would take longer than the `isinstance` test.
_BOOL_TYPES = (bool, np.bool_)
_OPTION_TYPES = (str, *_BOOL_TYPES)
_INTEGER_TYPES = (int, np.integer)
_NUMBER_TYPES = (float, int, numbers.Real)  # the built-in types are faster to test than the ABC


def check_choice(name: str, value: Any, options: Collection[Any]) -> Any:
    """Check that `value` is one of `options`, which are strings, booleans or None."""
    has_option_type = value is None or isinstance(value, _OPTION_TYPES)
    if not has_option_type or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return value


def check_bool(name: str, value: Any) -> bool:
    """Check for a Python or NumPy boolean."""
    if not isinstance(value, _BOOL_TYPES):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, exclude_low: bool = False
) -> float:
    """Check for a real number in [low, high], or in (low, high] with `exclude_low`. NaN is in no range."""
    if not isinstance(value, _NUMBER_TYPES):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    number = float(value)
    is_in_range = low < number <= high if exclude_low else low <= number <= high
    if not is_in_range:
        left_bracket = "(" if exclude_low else "["
        raise ValueError(f"{name} must be in the range {left_bracket}{low:g}, {high:g}], not {value!r}.")
    return number


def check_numbers(
    name: str, values: Any, low: float, high: float = math.inf, *, exclude_low: bool = False
) -> list[float]:
    """Check for a non-empty sequence whose elements pass `check_number`."""
    if isinstance(values, str) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0:
        raise TypeError(f"{name} must be a sequence of numbers, not {values!r}.")
    checked_values = [check_number(f"Each of {name}", value, low, high, exclude_low=exclude_low) for value in values]
    if not checked_values:
        raise ValueError(f"{name} is empty. Pass at least one value, or leave it at its default.")
    return checked_values


def check_integer(name: str, value: Any, low: float = -math.inf) -> int:
    """Check for an integer of at least `low`."""
    if not isinstance(value, _INTEGER_TYPES):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if value < low:
        raise ValueError(f"{name} must be at least {low}, not {value!r}.")
    return int(value)


def check_l1_ratio(value: Any) -> float:
    """Check the `l1_ratio` of an elastic-net penalty, for which None is not allowed."""
    if value is None:
        raise ValueError("penalty='elasticnet' needs an l1_ratio from 0 to 1.")
    return check_number("l1_ratio", value, 0, 1)


def check_threshold(value: Any) -> float | None:
    """Check for a number or None."""
    return None if value is None else check_number("threshold", value)


def check_n_jobs(value: Any) -> int | None:
    """Check for a non-zero integer or None."""
    if value is None:
        return None
    n_jobs = check_integer("n_jobs", value)
    if n_jobs == 0:
        raise ValueError("n_jobs must not be 0. Use None or -1 for all cores.")
    return n_jobs


def check_class_weight(value: Any) -> Any:
    """Check for None, "balanced" or a mapping. The mapping's entries are checked later, against the classes."""
    is_balanced = isinstance(value, str) and value == "balanced"
    if not (value is None or is_balanced or isinstance(value, Mapping)):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict from label to weight, not {value!r}.")
    return value


def check_verbose(value: Any) -> bool:
    """Check for a boolean or a non-negative integer."""
    if isinstance(value, np.bool_):
        return bool(value)
    return check_integer("verbose", value, 0) > 0


def derive_seed(random_state: Any) -> int:
    """Return a non-negative 31-bit seed. None gives a fixed seed, so that fits are reproducible by default."""
    if random_state is None:
        return 0
    if isinstance(random_state, _INTEGER_TYPES):
        return check_integer("random_state", random_state, 0) % SEED_MODULUS
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(N_SEED_BYTES))
    raise TypeError(f"random_state must be None, an integer or a NumPy generator, not {random_state!r}.")
