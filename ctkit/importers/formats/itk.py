"""MetaImage and NRRD files, which SimpleITK reads.

Their headers may name other files, and the library opens whatever they name. So the names are found
here first, and must lie in the header's folder or below it.
"""

import contextlib
import math
import mmap
import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError
from ctkit.files.atomic import temporary_folder
from ctkit.files.untrusted import isolated, parsing
from ctkit.importers.formats.container import Container, StoredArray
from ctkit.importers.formats.packed import packed_array
from ctkit.limits import MOST_CASES, MOST_LABEL_BYTES
from ctkit.units import MM_IN

NAME = "MetaImage or NRRD"

_NRRD = b"NRRD000"
_NUMBERED = re.compile(r"([^%]*%0?\d?d[^%/\\\s]*)\s+(\d+)\s+(\d+)\s+(\d+)(\s+\d)?")
# ITK's axes run to the patient's left, back and head, like a DICOM slice's columns and rows.
_AXES = ("column", "row", "case")


@dataclass
class _Axes:
    shape: tuple[int, ...]
    dtype: np.dtype
    spacing: tuple[float, ...]
    directions: NDArray
    origin: tuple[float, ...]


def recognises(head: bytes) -> bool:
    is_meta = re.match(rb"\s*\w+ *=", head) and re.search(rb"(?m)^\s*NDims\s*=\s*\d", head)
    return bool(is_meta) or head.startswith(_NRRD)


def data_files(path: Path, name: str) -> list[Path]:
    """The other files that a header names."""
    with parsing(name):
        files = [_beside(path, name, each) for each in _names(_header(path))]
    return list(dict.fromkeys(files))


def _header(path: Path) -> str:
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[: len(_NRRD)] == _NRRD:
            end = found.start() if (found := re.search(rb"\n\r?\n", data)) else len(data)
        elif (key := data.find(b"ElementDataFile")) != data.rfind(b"ElementDataFile") or key < 0:
            raise ValueError("it must state ElementDataFile once")
        else:
            local = re.match(rb"\w+\s*=\s*(LOCAL|Local|local)[ \t\r]*\n", data[key : key + 80])
            end = key if local else len(data)
        if end > MOST_LABEL_BYTES:
            raise ValueError("its header has no end")
        return os.fsdecode(data[:end])


def _names(header: str) -> list[str]:
    if len(parts := re.split(r"(?i)ElementDataFile|data ?file(?=:)", header)) == 1:
        return []
    if len(parts) > 2 or not (found := re.match(r"[ \t]*[=:][ \t]*(\S.*)", parts[1], re.DOTALL)):
        raise ValueError("it does not say plainly where its values are")
    value, *rest = (line.strip() for line in found[1].splitlines())
    if value.startswith("LIST"):
        return list(filter(None, rest))
    if "%" not in value:
        return [value]
    if not (numbered := _NUMBERED.fullmatch(value)):
        raise ValueError(f"its files are not numbered like 'name%03d.raw 1 10 1', but '{value}'")
    first, last, step = map(int, numbered.groups()[1:4])
    return [numbered[1] % number for number in range(first, last + 1, step)[:MOST_CASES]]


def _beside(header: Path, name: str, named: str) -> Path:
    parts, path = PureWindowsPath(named), header.parent / named
    leaves = parts.anchor or ".." in parts.parts or named.startswith(("~", "-"))
    if leaves or not path.resolve().is_relative_to(header.parent.resolve()):
        raise CtkitError(
            f"{name} keeps its values in {named}, outside its own folder, and that is never read. "
            "Put the file beside it, or save it as one .mha or .nrrd file."
        )
    if not path.is_file():
        raise CtkitError(f"{name} keeps its values in {named}, which is missing. Put it beside it.")
    return path


def load(path: Path, name: str, closing: contextlib.ExitStack) -> Container:
    files, header = data_files(path, name), _header(path)
    layout = isolated(name, _describe, path, name)
    if not re.search(
        r"(?im)^(CompressedData\s*=\s*[t1]|encoding: *(?!raw))", header.replace(": ", ":")
    ):
        # In a numbered series, SimpleITK silently accepts files that are cut short.
        held = sum(file.stat().st_size for file in files or [path])
        if held < (needed := math.prod(layout.shape) * layout.dtype.itemsize):
            raise ValueError(f"it has {held:,} of {needed:,} bytes")

    @cache
    def unpacked() -> StoredArray:
        raw = closing.enter_context(temporary_folder()) / "values"
        isolated(name, _unpack, path, os.fspath(raw), *files)
        stored: dict[str, Any] = {"shape": layout.shape, "dtype": layout.dtype}
        return packed_array(raw, name, closing, offset=0, fortran=False, **stored)

    def read(axis: int, start: int, stop: int) -> NDArray:
        return unpacked().read(axis, start, stop)

    shape = layout.shape
    array = StoredArray(shape=shape, dtype=layout.dtype, read=read, runs=(1, *shape[1:]))
    array.axes, array.spacing_mm = _axes(layout), _spacing_mm(layout, header)
    if len(shape) == 3 and array.axes:
        steps = layout.directions[:, ::-1] * layout.spacing
        array.affine = np.column_stack([steps, layout.origin]) * (_unit_mm(header) or 1)
    return Container({"": array})


def _axes(layout: _Axes) -> str | None:
    along = np.abs(layout.directions).argmax(axis=0)
    if len(along) > 3 or len(set(along)) < len(along):
        return None
    words = []
    for axis, to in enumerate(along):
        is_backwards = to < 2 and layout.directions[to, axis] < 0
        words.append(f"-{_AXES[to]}" if is_backwards else _AXES[to])
    return ",".join(reversed(words))


def _spacing_mm(layout: _Axes, header: str) -> tuple[float | None, ...]:
    """A pixel size of exactly 1, without a unit, is ITK's default and so counts as unknown."""
    if not (unit := _unit_mm(header)) and layout.spacing[-2:] == (1, 1):
        return (*layout.spacing[:-2], None, None)
    return tuple(step * (unit or 1) for step in layout.spacing)


def _unit_mm(header: str) -> float | None:
    unit = re.search(r'(?im)^(?:(?:space )?units: *"|DistanceUnits *= *)([^"\s]+)', header)
    return MM_IN.get(unit[1].lower(), 1) if unit else None


def _reader(path: Path) -> Any:
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    with path.open("rb") as stream:
        reader.SetImageIO("NrrdImageIO" if stream.read(len(_NRRD)) == _NRRD else "MetaImageIO")
    reader.SetFileName(os.fspath(path))
    return reader


@contextlib.contextmanager
def _in_plain_words() -> Any:
    try:
        yield
    except RuntimeError as error:  # its message begins with a place in ITK's source
        raise ValueError(str(error).strip().splitlines()[-1].rpartition("): ")[2]) from None


def _describe(path: Path, name: str) -> _Axes:
    import SimpleITK

    with _in_plain_words():
        (reader := _reader(path)).ReadImageInformation()
    if reader.GetNumberOfComponents() != 1:
        raise CtkitError(f"{name} has several values in each pixel. Save it as plain grey.")
    one = SimpleITK.GetArrayFromImage(SimpleITK.Image([1, 1], reader.GetPixelID()))
    directions = np.reshape(reader.GetDirection(), (reader.GetDimension(),) * 2)
    shape, spacing = reader.GetSize()[::-1], reader.GetSpacing()[::-1]
    return _Axes(shape, one.dtype, spacing, directions, reader.GetOrigin())


def _unpack(path: Path, target: str, *files: Path) -> None:
    """`files` are passed only so that `isolated` allows time for their size."""
    import SimpleITK

    with _in_plain_words():
        image = _reader(path).Execute()
    SimpleITK.GetArrayViewFromImage(image).tofile(target)
