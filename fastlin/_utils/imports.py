"""Imports of optional dependencies."""

import importlib
from typing import Any


def import_optional(module_name: str, extra: str) -> Any:
    """Import and return a module, or raise an `ImportError` that names the fastlin extra that installs it."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        package = module_name.partition(".")[0]
        raise ImportError(
            f"This needs {package}, which fastlin's `{extra}` extra installs: pip install {package}"
        ) from error
