"""PNG files of grey values, in 8 or 16 bits."""

import contextlib
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ctkit.files.untrusted import isolated
from ctkit.importers.formats.container import Container, StoredArray, along

NAME = "grey PNG"

SIGNATURE = b"\x89PNG\r\n\x1a\n"


def recognises(head: bytes) -> bool:
    """A picture in colour is a preview, not data."""
    return head.startswith(SIGNATURE) and head[25:26] == b"\0"


def load(path: Path, name: str, closing: contextlib.ExitStack) -> Container:
    with path.open("rb") as stream:
        columns, rows, bits = struct.unpack_from(">IIB", stream.read(25), 16)

    def read(axis: int, start: int, stop: int) -> NDArray:
        return isolated(name, _decoded, path)[along(axis, start, stop)]

    shape, dtype = (rows, columns), np.dtype("u2" if bits > 8 else "u1")
    return Container({"": StoredArray(shape=shape, dtype=dtype, read=read, runs=shape)})


def _decoded(path: Path) -> NDArray:
    from PIL import Image

    with Image.open(path, formats=["PNG"]) as image:
        image.verify()  # reading alone skips the checksums
    with Image.open(path, formats=["PNG"]) as image:
        return np.asarray(image)
