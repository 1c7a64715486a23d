"""Atomic file writes: a file is either replaced completely or left unchanged."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, TypeAlias

from fastlin._utils.temporary import create_partial_file

Path: TypeAlias = str | os.PathLike[str]


@contextmanager
def write_atomically(path: Path | BinaryIO) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path`, and takes its permissions, if the block does not raise.

    An open file, a device or a pipe cannot be replaced, and is written directly.
    """
    if hasattr(path, "write") and not isinstance(path, str | os.PathLike):
        yield path
        return
    existing_mode = os.stat(path).st_mode if os.path.exists(path) else None
    if existing_mode is not None and not stat.S_ISREG(existing_mode):
        with open(path, "wb") as file:
            yield file
        return

    target_path = os.path.realpath(path)
    # The existing file may be private, so its replacement is too until it gets the same permissions.
    creation_mode = 0o666 if existing_mode is None else 0o600
    try:
        temporary_path, descriptor = create_partial_file(target_path, creation_mode)
    except OSError as error:
        raise _replace_file_name(error, path) from None
    try:
        # The file stays open until it is renamed, or another process could remove it as stale.
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if existing_mode is not None:
                os.chmod(temporary_path, stat.S_IMODE(existing_mode))
            if sys.platform == "win32":  # which cannot rename an open file
                file.close()
            os.replace(temporary_path, target_path)
    except BaseException as error:
        with suppress(OSError):
            os.remove(temporary_path)
        if isinstance(error, OSError) and error.errno and error.filename in (None, temporary_path):
            raise _replace_file_name(error, path) from None
        raise


def _replace_file_name(error: OSError, path: Path) -> OSError:
    """Return an error like `error` that names the user's `path`, and not the temporary file."""
    return type(error)(error.errno, error.strerror, os.fspath(path))
