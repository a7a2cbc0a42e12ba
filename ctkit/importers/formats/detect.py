"""Which format a file of plain arrays is in, by its content."""

import contextlib
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ctkit.errors import CtkitError
from ctkit.files.hdf5 import HOW_TO_BRING_WEIGHTS, is_weights
from ctkit.files.streams import open_input
from ctkit.files.untrusted import parsing
from ctkit.importers.formats import hdf5, itk, matlab, nifti, npy, png, raw, tiff
from ctkit.importers.formats.container import Container
from ctkit.importers.formats.grey import colour_picture
from ctkit.importers.formats.packed import GZIP

CONTAINERS = [npy, matlab, hdf5, tiff, nifti, itk, raw, png]  # a PNG beside others is a preview
NAMES = ", ".join(known.NAME for known in CONTAINERS if known is not raw)

_HEAD_BYTES = 4096


def head_of(path: Path) -> bytes:
    with open_input(path) as stream:
        return stream.read(_HEAD_BYTES)


def format_of(path: Path) -> Any:
    """The module that reads this file, or None."""
    known = container_format(head := head_of(path))
    return None if known is png and png.is_in_colour(path, head) else known


def container_format(head: bytes) -> Any:
    candidates = CONTAINERS
    if head.startswith(GZIP):
        try:
            head = zlib.decompressobj(wbits=31).decompress(head, 512)
        except zlib.error:
            return npy  # which will report the damage
        candidates = [nifti] if head.startswith(b"PK") else [npy, nifti]
    return next((known for known in candidates if known.recognises(head)), None)


def refuse_near_misses(name: str, head: bytes) -> None:
    if head.startswith(png.SIGNATURE):
        raise colour_picture(name)
    if ".tar" in Path(name).suffixes or name.endswith((".tgz", ".7z", ".rar")):
        raise CtkitError(f"{name} is an archive, and ctkit opens only zip files. Unpack it first.")
    if is_weights(name):
        raise CtkitError(
            f"{name} is a file of PyTorch. If it holds images, save them with numpy.save. "
            f"{HOW_TO_BRING_WEIGHTS}"
        )


@contextlib.contextmanager
def open_container(
    path: Path, name: str, layout: raw.RawLayout | None = None
) -> Iterator[Container]:
    if not (head := head_of(path)):
        raise CtkitError(f"{name} is empty. Did the command or download that makes it fail?")
    if layout:
        load = partial(raw.load, layout=layout)
    elif known := container_format(head):
        load = known.load
    else:
        refuse_near_misses(name, head)
        raise CtkitError(
            f"{name} is in none of the known formats: {NAMES}, DICOM. Convert it to .npy. "
            f"{raw.HOW_TO_STATE}"
        )
    with contextlib.ExitStack() as closing:
        with parsing(name):
            container = load(path.absolute(), name, closing)
        for array in container.arrays.values():
            array.read = partial(_guarded, name, array.read)
        yield container


def _guarded(name: str, read: Any, axis: int, start: int, stop: int) -> NDArray:
    with parsing(name):
        return read(axis, start, stop)
