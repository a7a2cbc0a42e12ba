"""Arrays whose values lie one after another in a file, which is mapped a piece at a time.

Compressed values are unpacked to a temporary file when the first of them is read.
"""

import contextlib
import gzip
import math
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError
from ctkit.importers.formats.container import StoredArray

GZIP = b"\x1f\x8b"
_MAPPED_BYTES = 8 << 20  # mapped pages count as the process's memory until the map is dropped
_PIECE_BYTES = 1 << 20
_PADDING_BYTES = 1 << 20

ByteSource = Path | Callable[[int], Iterator[bytes]]
"""A plain file, or what unpacks a compressed one from its start, in pieces up to a given size."""


def file_source(path: Path) -> ByteSource:
    with path.open("rb") as stream:
        return partial(pieces, partial(gzip.open, path)) if stream.read(2) == GZIP else path


def pieces(opener: Callable[[], Any], size: int) -> Iterator[bytes]:
    with opener() as stream:
        yield from iter(partial(stream.read, size), b"")


def first_bytes(source: ByteSource, count: int) -> bytes:
    if isinstance(source, Path):
        source = partial(pieces, partial(source.open, "rb"))
    return next(source(count), b"")


def packed_array(
    source: ByteSource,
    name: str,
    closing: contextlib.ExitStack,
    *,
    offset: int,
    shape: tuple[int, ...],
    dtype: np.dtype,
    fortran: bool,
) -> StoredArray:
    if any(count < 0 for count in shape):
        raise ValueError(f"it states the shape {shape}")
    end = offset + math.prod(shape) * dtype.itemsize
    if isinstance(source, Path) and (length := source.stat().st_size) < end:
        raise ValueError(f"it has {length:,} of {end:,} bytes")
    order = slice(None, None, -1 if fortran else 1)
    stored = shape[order]

    @cache
    def file() -> IO[bytes]:
        if isinstance(source, Path):
            return closing.enter_context(source.open("rb"))
        return closing.enter_context(_unpacked(source(_PIECE_BYTES), end, name))

    def read(axis: int, start: int, stop: int) -> NDArray:
        axis = range(len(shape))[order][axis]
        block = _copied(file(), offset, stored, dtype, axis, range(start, stop))
        return block.T if fortran else block

    runs = tuple(1 if math.prod(stored[:axis]) == 1 else n for axis, n in enumerate(stored))
    return StoredArray(shape=shape, dtype=dtype, read=read, runs=runs[order])


def _copied(
    file: IO[bytes], offset: int, shape: tuple[int, ...], dtype: np.dtype, axis: int, part: range
) -> NDArray:
    """A part of one axis of an array in C order: a stretch of bytes for each index before it."""
    block = np.empty((*shape[:axis], len(part), *shape[axis + 1 :]), dtype)
    if not block.nbytes:
        return block
    stretches = block.reshape(math.prod(shape[:axis]), -1).view(np.uint8)
    entry = math.prod(shape[axis + 1 :]) * dtype.itemsize
    stride = shape[axis] * entry
    step = max(1, _MAPPED_BYTES // stride)
    for first in range(0, len(stretches), step):
        wanted = stretches[first : first + step]
        start = offset + first * stride + part.start * entry
        mapped = np.memmap(file, np.uint8, "r", start, (len(wanted) - 1) * stride + wanted.shape[1])
        wanted[:] = np.ndarray(wanted.shape, np.uint8, mapped, strides=(stride, 1))
    return block


@contextlib.contextmanager
def _unpacked(content: Iterator[bytes], end: int, name: str) -> Iterator[IO[bytes]]:
    """The checksum stands at the end, and no value may be used before it is known to fit."""
    with tempfile.TemporaryFile(buffering=0) as file:
        for piece in content:
            try:
                while piece:  # a write may be short, as when the disk fills up
                    piece = piece[file.write(piece) :]
            except OSError as error:
                raise CtkitError(
                    f"{name} could not be unpacked in {tempfile.gettempdir()}: {error.strerror}. "
                    f"Set TMPDIR to a folder with room for {end:,} bytes."
                ) from None
            if file.tell() >= end + _PADDING_BYTES:
                break
        if not end <= file.tell() < end + _PADDING_BYTES:
            raise ValueError(f"it does not unpack to the {end:,} bytes that it states")
        yield file
