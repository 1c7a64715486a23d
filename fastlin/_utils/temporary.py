"""Temporary files and directories that a later process removes if their owner is killed.

The owner holds an exclusive `flock` on the entry, which the kernel releases when the process ends in any way. An entry
is stale if it has a name that this module generates on this host, belongs to this user, and is not locked. The name
identifies the host because a network file system may not share locks between hosts.

Without `flock`, as on Windows, stale entries are not removed.

This module does not import NumPy, because `fastlin-predict` uses it.
"""

import binascii
import os
import re
import stat
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress

if sys.platform != "win32":
    import fcntl

DIRECTORY_PREFIX = "fastlin-cache-"
FILE_SUFFIX = ".partial"
MAX_STEM_LENGTH = 40  # keeps a temporary file's name within the file system's limit
N_RANDOM_BYTES = 6

_searched_directories: set[str] = set()


class TemporaryDirectory:
    """A private directory, which is removed by `close()`, on garbage collection or at interpreter exit.

    It is created in `parent_directory`, or in the system's temporary directory. Stale ones there are removed first.
    """

    def __init__(self, parent_directory: str | os.PathLike[str] | None = None) -> None:
        import tempfile

        parent_path = os.path.abspath(tempfile.gettempdir() if parent_directory is None else parent_directory)
        _remove_stale_entries(parent_path)
        self.path, descriptor = _create_locked(parent_path, DIRECTORY_PREFIX, "", _create_directory)
        self.close = weakref.finalize(self, _remove_directory, self.path, descriptor, os.getpid())


def create_partial_file(target_path: str, mode: int) -> tuple[str, int]:
    """Create a hidden file with the permissions `mode` beside `target_path`, and return its path and its descriptor.

    The file is protected from removal until the descriptor is closed. Stale files in the directory are removed first.
    """
    directory, file_name = os.path.split(target_path)
    if directory not in _searched_directories:  # only once, or writing n files would take quadratic time
        _searched_directories.add(directory)
        _remove_stale_entries(directory)

    def create_file(path: str) -> int:
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), mode)

    path, descriptor = _create_locked(directory, f".{file_name[:MAX_STEM_LENGTH]}.fastlin-", FILE_SUFFIX, create_file)
    assert descriptor is not None
    return path, descriptor


def _create_locked(
    directory: str, prefix: str, suffix: str, create: Callable[[str], int | None]
) -> tuple[str, int | None]:
    """Call `create` on a new path, and lock the descriptor that it returns. Return the path and the descriptor."""
    while True:
        path = os.path.join(directory, f"{prefix}{_get_host_tag()}-{os.urandom(N_RANDOM_BYTES).hex()}{suffix}")
        descriptor = create(path)
        if descriptor is not None and sys.platform != "win32":
            with suppress(OSError):  # if the file system has no locks, no other process can lock the entry either
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        # Until the entry was locked, another process could take it for a stale one.
        if os.path.exists(path):
            return path, descriptor
        if descriptor is not None:
            os.close(descriptor)


def _create_directory(path: str) -> int | None:
    """Create a private directory, and return its descriptor, or None if it cannot be opened."""
    os.mkdir(path, 0o700)
    try:
        return os.open(path, os.O_RDONLY)
    except (PermissionError, FileNotFoundError):  # on Windows, or if another process has removed it
        return None


def _remove_directory(path: str, descriptor: int | None, creator_pid: int) -> None:
    import shutil

    if os.getpid() == creator_pid:  # a forked child must not remove its parent's files
        shutil.rmtree(path, ignore_errors=True)
    if descriptor is not None:
        os.close(descriptor)


def _get_host_tag() -> str:
    host_name = "" if sys.platform == "win32" else os.uname().nodename
    return f"{binascii.crc32(os.fsencode(host_name)):08x}"


def _remove_stale_entries(directory: str) -> None:
    """Remove the temporary files and directories in `directory` whose owners have ended. Errors are ignored."""
    if sys.platform == "win32":
        return
    host_tag = _get_host_tag()
    try:
        names = [name for name in os.listdir(directory) if host_tag in name]
    except OSError:
        return
    identifier = f"{host_tag}-[0-9a-f]{{{2 * N_RANDOM_BYTES}}}"
    for name in names:
        with suppress(OSError):
            if re.fullmatch(DIRECTORY_PREFIX + identifier, name):
                _remove_if_unlocked(os.path.join(directory, name), is_directory=True)
            elif re.fullmatch(rf"\..*\.fastlin-{identifier}{re.escape(FILE_SUFFIX)}", name):
                _remove_if_unlocked(os.path.join(directory, name), is_directory=False)


def _remove_if_unlocked(path: str, *, is_directory: bool) -> None:
    """Remove `path` if it has the expected type and belongs to this user. Raise `OSError` if it is locked."""
    import shutil

    status = os.lstat(path)
    has_expected_type = stat.S_ISDIR(status.st_mode) if is_directory else stat.S_ISREG(status.st_mode)
    if not has_expected_type or status.st_uid != os.geteuid():
        return
    access_mode = os.O_RDONLY if is_directory else os.O_WRONLY  # NFS locks a file exclusively only for a writer
    descriptor = os.open(path, access_mode | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if is_directory:
            shutil.rmtree(path)
        else:
            os.remove(path)
    finally:
        os.close(descriptor)
