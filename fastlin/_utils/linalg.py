"""`scipy.linalg`, imported on first use, since importing it takes longer than many sparse fits, which do not need it.

`lazy_loader.load` is not used, because on Python 3.11 its module raises `AttributeError` in worker threads that access
it while another thread is importing it.
"""

from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_"):  # introspection, such as a test for `__path__`, must not trigger the import
        raise AttributeError(name)
    from scipy import linalg

    attribute = getattr(linalg, name)
    globals()[name] = attribute  # later lookups do not call this function
    return attribute
