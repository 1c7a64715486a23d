"""The limits that Linux control groups, of version 1 or 2, set on this process.

A limit on any ancestor of the process's cgroup also applies to the process, so the lowest one is in effect.

This module does not import NumPy, because `fastlin-predict` uses it.
"""

import functools
import math
import os
from contextlib import suppress

PROCESS_DIRECTORY = "/proc/self"


def read_memory_limit() -> float:
    """Return the memory limit in bytes, or infinity if there is none."""
    limits = [math.inf]
    for directory in _find_cgroup_directories("memory"):
        limits += _read_limits(directory, "memory.max") or _read_limits(directory, "memory.limit_in_bytes")
    return min(limits)


@functools.cache
def get_cpu_quota() -> float:
    """Return the CPU quota in cores, or infinity. It is read only once, because small calls also need it."""
    quotas = [math.inf]
    for directory in _find_cgroup_directories("cpu"):
        quota_and_period = _read_limits(directory, "cpu.max") or _read_limits(directory, "cpu.cfs_quota_us")
        quota_and_period += _read_limits(directory, "cpu.cfs_period_us")  # version 1 has it in a separate file
        if len(quota_and_period) == 2:
            quota, period = quota_and_period
            quotas.append(quota / period)
    return min(quotas)


def _find_cgroup_directories(controller: str) -> list[str]:
    """Return the directories of the process's cgroup for `controller`, and of those ancestors that are mounted."""
    paths_by_type = {}
    for line in _read_lines(os.path.join(PROCESS_DIRECTORY, "cgroup")):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers:
            paths_by_type["cgroup2"] = path
        elif controller in controllers.split(","):
            paths_by_type["cgroup"] = path

    directories = []
    for line in _read_lines(os.path.join(PROCESS_DIRECTORY, "mountinfo")):
        mount_fields, _, file_system_fields = line.partition(" - ")
        file_system_type, _, options = file_system_fields.partition(" ")
        has_controller = file_system_type == "cgroup2" or controller in options.partition(" ")[2].split(",")
        if file_system_type in paths_by_type and has_controller:
            root, mount_point = map(_unescape_path, mount_fields.split(" ")[3:5])
            directories += _list_ancestors(paths_by_type[file_system_type], root, mount_point)
    return directories


def _list_ancestors(cgroup_path: str, root: str, mount_point: str) -> list[str]:
    """Return the directories from `mount_point`, which shows the cgroup `root`, down to that of `cgroup_path`."""
    root_names = [name for name in root.split("/") if name]
    names = [name for name in cgroup_path.split("/") if name]
    relative_names = names[len(root_names) :]
    if names[: len(root_names)] != root_names or ".." in relative_names:  # the mount shows an unrelated cgroup
        return []
    return [os.path.join(mount_point, *relative_names[:depth]) for depth in range(len(relative_names) + 1)]


def _unescape_path(field: str) -> str:
    """Decode a path in `mountinfo`, where a backslash and three octal digits stand for a character such as a space."""
    prefix, *escaped_parts = field.split("\\")
    return prefix + "".join(chr(int(part[:3], 8)) + part[3:] for part in escaped_parts)


def _read_limits(directory: str, file_name: str) -> list[int]:
    """Return the positive integers in a file. That omits "max" and -1, which mean that there is no limit."""
    words = " ".join(_read_lines(os.path.join(directory, file_name))).split()
    return [int(word) for word in words if word.isdecimal() and int(word) > 0]


def _read_lines(path: str) -> list[str]:
    """Return the lines of a file, or none if it cannot be read."""
    with suppress(OSError), open(path, "rb") as file:
        return os.fsdecode(file.read()).splitlines()
    return []
