"""The amount of memory that this process may use."""

import math
import os
import sys

from fastlin._utils import cgroups

BYTES_PER_GIB = 2**30
BYTES_PER_FLOAT64 = 8
MAX_UNCHECKED_VALUES = 2**25  # 256 MiB; smaller allocations skip the system calls and file reads of the check


def get_physical_memory() -> float:
    """Return the machine's memory in bytes, or infinity if it is unknown."""
    if sys.platform == "win32":
        return math.inf
    n_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return n_bytes if n_bytes > 0 else math.inf


def get_memory_limit() -> float:
    """Return the minimum, in bytes, of physical memory, the cgroup limit and the rlimits; infinity if none is known."""
    limits = [get_physical_memory(), cgroups.read_memory_limit()]
    if sys.platform != "win32":
        import resource

        for resource_id in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
            soft_limit, _ = resource.getrlimit(resource_id)
            limits.append(soft_limit)
    return min(limit for limit in limits if limit > 0)  # RLIM_INFINITY may be -1


def check_memory(n_values: int, description: str, remedy: str, *, min_values: int | None = None) -> None:
    """Raise `ValueError` if a fit would run out of memory, so that it fails before it starts.

    Parameters
    ----------
    n_values : int
        The estimated peak number of float64 values, including working copies. It is compared with physical memory.
    description : str
        What needs the memory, as the subject of the message, such as "A path of 100 models".
    remedy : str
        The end of the sentence "Use ...", such as "fewer Cs".
    min_values : int, optional
        A lower bound on the peak, such as the size of the result; by default `n_values`. Only this is compared with the
        cgroup limit and the rlimits, because the estimate can be several times what a fit allocates.
    """
    if n_values <= MAX_UNCHECKED_VALUES:
        return
    _check_limit(n_values, get_physical_memory(), description, remedy)
    _check_limit(n_values if min_values is None else min_values, get_memory_limit(), description, remedy)


def _check_limit(n_values: int, limit_bytes: float, description: str, remedy: str) -> None:
    required_gib = BYTES_PER_FLOAT64 * n_values / BYTES_PER_GIB
    limit_gib = limit_bytes / BYTES_PER_GIB
    if required_gib > limit_gib:
        raise ValueError(
            f"{description} needs {required_gib:,.1f} GiB of memory, but the limit is {limit_gib:,.1f} GiB."
            f" Use {remedy}."
        )
