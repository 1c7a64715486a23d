"""The byte layout of a model file: a prefix, a JSON header, raw arrays and checksums. See docs/model-format.md."""

import json
import math
import mmap
import os
import re
import struct
import zlib
from collections.abc import Iterator
from io import BufferedReader
from typing import Any, BinaryIO

import numpy as np

from fastlin._parallel.executor import Executor
from fastlin._utils.arrays import Array
from fastlin.exceptions import ModelFileError

MAGIC = b"\x89FASTLIN"
VERSION = 1
PREFIX = struct.Struct("<8sIQQ")  # magic, version, header size, and content size (all bytes before the checksums)
CHECKSUM = struct.Struct("<I")  # CRC-32
HEADER_OFFSET = PREFIX.size + CHECKSUM.size
ALIGNMENT = 64  # of each array
CHECKSUM_BLOCK_BYTES = 2**22
MAX_NDIM = 8
MAX_AXIS_SIZE = 2**62
SUPPORTED_DTYPES = re.compile(r"\|[biu]1|<[iuf][248]|(<U|\|S)[1-9][0-9]{0,8}|<[mM]8\[[0-9A-Za-z]{1,12}\]")
# The first bytes of other model formats, and what to tell the user about each.
OTHER_FORMAT_HINTS = {
    b"\x80": " It is a pickle.",
    b"solver_type": " Read a LIBLINEAR model with export.from_liblinear.",
}


def write(file: BinaryIO, header: dict[str, Any], arrays: list[Array]) -> None:
    """Write `header`, with a description of the arrays added under the key "arrays", and then the arrays."""
    orders = [_choose_order(array) for array in arrays]
    descriptions = [
        {"dtype": array.dtype.str, "shape": array.shape, "order": order}
        for array, order in zip(arrays, orders, strict=True)
    ]
    header_json = json.dumps(header | {"arrays": descriptions}, allow_nan=False, separators=(",", ":"))
    header_bytes = header_json.encode("ascii")

    buffers = [memoryview(header_bytes)]
    content_size = HEADER_OFFSET + len(header_bytes)
    for array, order in zip(arrays, orders, strict=True):
        padding = bytes(-content_size % ALIGNMENT)
        array_bytes = np.ravel(array.T if order == "F" else array).view(np.uint8)
        buffers += [memoryview(padding), array_bytes.data]
        content_size += len(padding) + len(array_bytes)
    prefix = PREFIX.pack(MAGIC, VERSION, len(header_bytes), content_size)
    buffers.insert(0, memoryview(prefix + CHECKSUM.pack(zlib.crc32(prefix))))

    checksums: list[int] = []
    for offset, buffer in _split_at_block_boundaries(buffers):
        if offset % CHECKSUM_BLOCK_BYTES == 0:
            checksums.append(0)
        checksums[-1] = zlib.crc32(buffer, checksums[-1])
        file.write(buffer)
    file.write(np.array(checksums, "<u4").tobytes())


def _choose_order(array: Array) -> str:
    return "F" if array.ndim > 1 and array.strides[0] < array.strides[-1] else "C"


def _split_at_block_boundaries(buffers: list[memoryview]) -> Iterator[tuple[int, memoryview]]:
    """Yield the bytes of `buffers` in slices that each lie in one checksum block, with their offsets in the file."""
    offset = 0
    for remaining in buffers:
        while len(remaining):
            size = min(len(remaining), CHECKSUM_BLOCK_BYTES - offset % CHECKSUM_BLOCK_BYTES)
            yield offset, remaining[:size]
            remaining = remaining[size:]
            offset += size


def read(file: BufferedReader, executor: Executor, *, mapped: bool) -> tuple[Any, list[Array]]:
    """Return the header and the arrays of an open file, or raise `ModelFileError`.

    Nothing is allocated for a size that the file declares before that size is checked against the file's length. With
    `mapped`, the arrays are copy-on-write views of the file. `executor` verifies the checksums.
    """
    file_name = os.fsdecode(file.name)
    file_size = os.fstat(file.fileno()).st_size
    header_size, content_size = _parse_prefix(file.read(HEADER_OFFSET), file_size, file_name)
    file_bytes: Array
    if mapped:
        file_bytes = np.frombuffer(mmap.mmap(file.fileno(), file_size, access=mmap.ACCESS_COPY), np.uint8)
    else:
        file.seek(0)
        file_bytes = np.empty(file_size, np.uint8)
        if file.readinto(file_bytes.data) != file_size:
            raise make_corrupt_error(file_name, "it was truncated while it was read")
    content = file_bytes[:content_size]
    _verify_checksums(content, file_bytes[content_size:].view("<u4"), file_name, executor)
    header_end = HEADER_OFFSET + header_size
    try:
        header = json.loads(content[HEADER_OFFSET:header_end].tobytes())
        return header, _view_arrays(header["arrays"], content, header_end)
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError) as error:
        raise make_corrupt_error(file_name, f"its header is not valid ({error!s:.200})") from None


def make_corrupt_error(file_name: str, reason: str) -> ModelFileError:
    return ModelFileError(f"{file_name!r} is corrupt: {reason}.")


def _parse_prefix(prefix: bytes, file_size: int, file_name: str) -> tuple[int, int]:
    """Validate the prefix and its checksum, and return the header size and the content size."""
    if not prefix:
        raise make_corrupt_error(file_name, "it is empty")
    if not _resembles_magic(prefix):
        hint = next((hint for start, hint in OTHER_FORMAT_HINTS.items() if prefix.startswith(start)), "")
        raise ModelFileError(f"{file_name!r} is not a fastlin model file.{hint}")
    if len(prefix) < HEADER_OFFSET:
        raise make_corrupt_error(file_name, "it is truncated")
    magic, version, header_size, content_size = PREFIX.unpack_from(prefix)
    (checksum,) = CHECKSUM.unpack_from(prefix, PREFIX.size)
    if magic != MAGIC or version == 0 or zlib.crc32(prefix[: PREFIX.size]) != checksum:
        raise make_corrupt_error(file_name, "its first bytes do not match their checksum")
    if version > VERSION:
        raise ModelFileError(
            f"{file_name!r} has format version {version}, newer than the supported version {VERSION}. Upgrade fastlin."
        )
    n_blocks = (content_size + CHECKSUM_BLOCK_BYTES - 1) // CHECKSUM_BLOCK_BYTES
    expected_size = content_size + CHECKSUM.size * n_blocks
    if file_size != expected_size or HEADER_OFFSET + header_size > content_size:
        reason = "it is truncated" if file_size < expected_size else "its sizes are inconsistent"
        raise make_corrupt_error(file_name, f"{reason}. It has {file_size:,} bytes, and should have {expected_size:,}")
    return header_size, content_size


def _resembles_magic(prefix: bytes) -> bool:
    """Return whether `prefix` starts with `MAGIC`, allowing for either truncation or one corrupt byte."""
    n_mismatches = sum(actual != expected for actual, expected in zip(prefix, MAGIC, strict=False))
    max_mismatches = 1 if len(prefix) >= len(MAGIC) else 0
    return n_mismatches <= max_mismatches


def _verify_checksums(content: Array, checksums: Array, file_name: str, executor: Executor) -> None:
    def verify_blocks(_worker_index: int, start: int, stop: int) -> None:
        for block_index in range(start, stop):
            offset = block_index * CHECKSUM_BLOCK_BYTES
            if zlib.crc32(content[offset : offset + CHECKSUM_BLOCK_BYTES].data) != checksums[block_index]:
                raise make_corrupt_error(file_name, f"the block at byte {offset:,} does not match its checksum")

    estimated_ns = len(content)  # one nanosecond per byte
    n_workers = executor.choose_worker_count(estimated_ns - CHECKSUM_BLOCK_BYTES)  # One block cannot be divided.
    executor.parallel_for(verify_blocks, len(checksums), estimated_ns, n_workers)


def _view_arrays(descriptions: list[dict[str, Any]], content: Array, offset: int) -> list[Array]:
    """Return views of the arrays that start at `offset`. Their positions are implicit, so they cannot overlap."""
    arrays = []
    for description in descriptions:
        shape = description["shape"]
        order = description["order"]
        if not SUPPORTED_DTYPES.fullmatch(description["dtype"]) or order not in ("C", "F"):
            raise ValueError(f"an array is described as {description}")
        if len(shape) > MAX_NDIM or not all(type(size) is int and 0 <= size < MAX_AXIS_SIZE for size in shape):
            raise ValueError(f"an array has the shape {shape}")
        dtype = np.dtype(description["dtype"])
        start = offset + (-offset % ALIGNMENT)
        offset = start + math.prod(shape) * dtype.itemsize
        if offset > len(content):
            raise ValueError(f"an array of shape {shape} does not fit in the file")
        arrays.append(content[start:offset].view(dtype).reshape(shape, order=order))
    if offset != len(content):
        raise ValueError("its arrays do not fill the file")
    return arrays
