"""PNG files of grey values, in 8 or 16 bits, however many channels they were saved with."""

import contextlib
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError
from ctkit.files.untrusted import check_stack_size, isolated
from ctkit.importers.formats.container import Container, StoredArray, along
from ctkit.importers.formats.grey import grey_of, is_grey

NAME = "grey PNG"

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_ONE_CHANNEL = b"\0"


def recognises(head: bytes) -> bool:
    return head.startswith(SIGNATURE) and len(head) > 25


def is_in_colour(path: Path, head: bytes) -> bool:
    """Such a picture is a preview, not data."""
    try:
        return head[25:26] != _ONE_CHANNEL and isolated(path.name, _has_colour, path.absolute())
    except CtkitError:
        return False  # the damage is reported if it is read


def load(path: Path, name: str, closing: contextlib.ExitStack) -> Container:
    rows, columns, bits, _ = _header(path)

    def read(axis: int, start: int, stop: int) -> NDArray:
        return isolated(name, _grey, path, name)[along(axis, start, stop)]

    shape, dtype = (rows, columns), np.dtype("u2" if bits > 8 else "u1")
    return Container({"": StoredArray(shape=shape, dtype=dtype, read=read, runs=shape)})


def _header(path: Path) -> tuple[int, int, int, bytes]:
    with path.open("rb") as stream:
        columns, rows, bits, kind = struct.unpack_from(">IIBc", stream.read(26), 16)
    return rows, columns, bits, kind


def _has_colour(path: Path) -> bool:
    return not is_grey(_pixels(path))


def _grey(path: Path, name: str) -> NDArray:
    return grey_of(_pixels(path), name)


def _pixels(path: Path) -> NDArray:
    """(row, column, channel)."""
    from PIL import Image

    with Image.open(path, formats=["PNG"]) as image:
        image.verify()  # reading alone skips the checksums
    rows, columns, _, kind = _header(path)
    check_stack_size(path.name, 1, rows, columns)
    if kind != _ONE_CHANNEL:
        import imagecodecs  # Pillow would cut several channels of 16 bits down to 8

        return imagecodecs.png_decode(path.read_bytes())
    with Image.open(path, formats=["PNG"]) as image:
        return np.asarray(image)[..., None]
