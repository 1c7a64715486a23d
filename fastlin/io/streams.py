"""Opening a source, which is a path, the path of a compressed file, or an open binary file."""

import importlib
import os
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from types import ModuleType
from typing import Any, BinaryIO, TypeAlias

from fastlin._utils.temporary import TemporaryDirectory
from fastlin.exceptions import InputError, Location
from fastlin.io.atomic import Path, write_atomically

Source: TypeAlias = Path | BinaryIO

COMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}


def get_source_name(source: Source) -> str:
    """Return the name of `source` for messages."""
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else "<stream>"


def get_compression_module(source: Source) -> ModuleType | None:
    """Return the module for the compression that the extension of a path indicates, or None."""
    if not isinstance(source, str | os.PathLike):
        return None
    extension = os.path.splitext(source)[1].lower()
    module_name = COMPRESSION_MODULES.get(extension)
    return None if module_name is None else importlib.import_module(module_name)


@contextmanager
def open_for_reading(source: Source) -> Iterator[Any]:
    """Yield a binary file of the decompressed content. A file that is passed open is not closed."""
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "readinto"):
            raise TypeError(f"path must be a path, or a file that is open in binary mode, not {source!r:.80}.")
        yield source
        return
    module = get_compression_module(source)
    if module is None:
        with open(source, "rb") as file:
            yield file
        return
    with module.open(source, "rb") as file:
        try:
            yield file
        except (EOFError, OSError, zlib.error, getattr(module, "LZMAError", EOFError)) as error:
            if getattr(error, "errno", None):  # from the operating system, and not from the decompressor
                raise
            reason = f"the file is corrupt, or not compressed as its extension indicates ({error})."
            raise InputError(reason, Location(get_source_name(source))) from None


@contextmanager
def open_for_writing(target: Source) -> Iterator[Any]:
    """Yield a binary file that is compressed as the extension indicates. A path is replaced atomically."""
    module = get_compression_module(target)
    with write_atomically(target) as file:
        if module is None:
            yield file
        else:
            with module.open(file, "wb") as compressed_file:
                yield compressed_file


@contextmanager
def as_seekable_path(source: Source) -> Iterator[tuple[Path, str]]:
    """Yield a path that can be read repeatedly, and the name of `source`. A pipe is copied to a temporary file."""
    if isinstance(source, str | os.PathLike) and (os.path.isfile(source) or not os.path.exists(source)):
        yield source, get_source_name(source)
        return
    import shutil

    with open_for_reading(source) as pipe, closing(TemporaryDirectory()) as directory:
        temporary_path = os.path.join(directory.path, "data")
        with open(temporary_path, "wb") as file:
            shutil.copyfileobj(pipe, file)
        yield temporary_path, get_source_name(source)
