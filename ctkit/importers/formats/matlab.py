"""MATLAB's v5 to v7 files. SciPy reads labels and structures; stacks of numbers are mapped.

SciPy cannot say where a stack lies, so the head of each variable is read here. Its `loadmat` holds
a whole variable, so the largest stacks from `export` would exceed the decoder's memory limit.
Its `whosmat` fails on a file with a MATLAB object, such as a string or a date.
"""

import contextlib
import io
import math
import struct
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from ctkit.files.untrusted import isolated
from ctkit.importers.formats.container import LABELS, Container, StoredArray, held_array
from ctkit.importers.formats.packed import ByteSource, first_bytes, packed_array

NAME = "MATLAB"

# From MathWorks' "MAT-File Format", tables 1-1 and 1-3.
_MATRIX, _COMPRESSED = 14, 15
_INTEGERS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 12: "i8", 13: "u8"}
_TYPES = _INTEGERS | {7: "f4", 9: "f8"}
_NUMERIC_CLASSES, _OBJECT_CLASS = range(6, 16), 17
_CELL_AND_STRUCTURE = (1, 2)
_COMPLEX = 0x800
_HEAD_BYTES = 1024


def recognises(head: bytes) -> bool:
    return head.startswith(b"MATLAB") and head[124:128] in (b"\0\x01IM", b"\x01\0MI")


def load(path: Path, name: str, closing: contextlib.ExitStack) -> Container:
    found, labels, structures = Container({}, is_matlab=True), [], []
    for order, source, start, head in _variables(path):
        head.seek(8)
        (flags,) = struct.unpack_from(order + "I", _element(head, order))
        matlab_class = flags & 0xFF
        if matlab_class == _OBJECT_CLASS:
            if (key := _element(head, order).decode()) in LABELS:
                raise ValueError(f"its {key} is a MATLAB object; convert it with cellstr")
            continue
        shape = tuple(np.frombuffer(_element(head, order), order + "i4").tolist())
        key = _element(head, order).decode()
        if key in LABELS:
            labels.append(key)
        elif key and matlab_class in _NUMERIC_CLASSES:
            kind, count, _ = _tag(head, order)
            dtype = np.dtype(order + _TYPES[kind])
            if count != math.prod(shape) * dtype.itemsize:
                raise ValueError(f"its {key} has {count} bytes for the shape {shape}")
            (length,) = struct.unpack_from(order + "I", head.getvalue(), 4)
            if source is path and head.tell() + count > 8 + length:
                raise ValueError(f"its {key} runs into the next variable")
            layout: dict[str, Any] = {"offset": start + head.tell(), "shape": shape, "dtype": dtype}
            found.arrays[key] = packed_array(source, name, closing, fortran=True, **layout)
            if flags & _COMPLEX:
                found.arrays[key].dtype = np.result_type(dtype, np.complex64)
        else:
            found.others.append(key)
            if key and matlab_class in _CELL_AND_STRUCTURE:
                structures.append(key)
    if labels:
        found.labels = whole_variables(path, name, labels)
    if structures:
        found.nested = partial(_fields, path, name, structures)
    return found


def _fields(path: Path, name: str, structures: list[str]) -> dict[str, StoredArray]:
    """The arrays in structures and cells, by their paths as in a v7.3 file. Cells count from 1."""

    def inside(key: str, value: Any) -> Iterator[tuple[str, StoredArray]]:
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiuc":
            yield key, held_array(value)
        elif isinstance(value, dict | list) or (np.ndim(value) and value.dtype.hasobject):
            for part, held in value.items() if isinstance(value, dict) else enumerate(value, 1):
                yield from inside(f"{key}/{part}", held)

    variables = whole_variables(path, name, structures)
    return dict(pair for key, value in variables.items() for pair in inside(key, value))


def whole_variables(path: Path, name: str, keys: list[str]) -> dict[str, Any]:
    """Small variables of any class."""
    return isolated(name, _loadmat, path.absolute(), keys)


def _loadmat(path: Path, keys: list[str]) -> dict[str, Any]:
    import scipy.io

    for _, source, _, _ in _variables(path):
        if not isinstance(source, Path):  # SciPy stops short of the checksum
            for _piece in source(1 << 20):
                pass
    values = scipy.io.loadmat(str(path), appendmat=False, variable_names=keys, simplify_cells=True)
    return {key: _unpadded(values[key]) for key in keys}


def _unpadded(value: Any) -> Any:
    """The rows of a char matrix are filled up with spaces."""
    is_matrix = isinstance(value, np.ndarray) and value.dtype.kind == "U"
    return np.char.rstrip(value, " ") if is_matrix else value


def _variables(path: Path) -> Iterator[tuple[str, ByteSource, int, io.BytesIO]]:
    """For each variable: the byte order, its source, its offset there, and its first bytes."""
    with path.open("rb") as stream:
        order = "<" if stream.read(128)[126:] == b"IM" else ">"
        while tag := stream.read(8):
            kind, count = struct.unpack(order + "II", tag)
            start = stream.tell()
            if start + count > path.stat().st_size or kind not in (_MATRIX, _COMPRESSED):
                raise ValueError("a variable is incomplete")
            if kind == _MATRIX:
                yield order, path, start - 8, io.BytesIO(tag + stream.read(_HEAD_BYTES))
            else:
                source = partial(_inflated, path, start)
                yield order, source, 0, io.BytesIO(first_bytes(source, _HEAD_BYTES))
            stream.seek(start + count)


def _tag(head: IO[bytes], order: str) -> tuple[int, int, int]:
    """An element's type, and its length without and with padding. Small ones have short tags."""
    (word,) = struct.unpack(order + "I", head.read(4))
    if word >> 16:
        return word & 0xFFFF, word >> 16, 4
    (count,) = struct.unpack(order + "I", head.read(4))
    return word, count, count + -count % 8


def _element(head: IO[bytes], order: str) -> bytes:
    _, count, padded = _tag(head, order)
    return head.read(padded)[:count]


def _inflated(path: Path, start: int, size: int) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    with path.open("rb") as stream:
        stream.seek(start)
        while not inflater.eof:
            packed = inflater.unconsumed_tail or stream.read(1 << 16)
            if piece := inflater.decompress(packed, size):
                yield piece
            elif not (packed or inflater.eof):
                raise EOFError("a variable ends early")
