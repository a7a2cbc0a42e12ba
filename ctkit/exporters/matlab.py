"""MATLAB files, as (row, column, case), so that `imagesc(image(:, :, k))` shows a case upright."""

import math
import struct
from typing import IO

import h5py
import numpy as np
import scipy.io

from ctkit.exporters.contents import Contents, ExportedStack

_MOST_V5_BYTES = 2**31 - 1024
_INT8, _INT32, _UINT32, _SINGLE, _MATRIX, _SINGLE_CLASS = 1, 5, 6, 7, 14, 7


def write_mat(stream: IO[bytes], contents: Contents) -> None:
    """Version 5, which every program reads, unless an array outgrows its 2 GB."""
    if any(4 * math.prod(array.shape) > _MOST_V5_BYTES for array in contents.arrays):
        write_mat73(stream, contents)
        return
    stream.write(_header("5.0", 1))
    for array in contents.arrays:
        _write_matrix(stream, array)
    labels = {
        name: np.array(value, object) if isinstance(value, list) else value
        for name, value in contents.labels().items()
    }
    scipy.io.savemat(stream, labels, oned_as="column")  # it adds no header in mid-stream


def _header(version: str, number: int) -> bytes:
    text = f"MATLAB {version} MAT-file, Created by: ctkit".encode()
    return text.ljust(116) + bytes(8) + bytes([0, number]) + b"IM"


def _write_matrix(stream: IO[bytes], array: ExportedStack) -> None:
    """Case by case, since `savemat` would hold the whole stack in memory, and a copy of it."""
    cases, rows, columns = array.shape
    size = 4 * cases * rows * columns
    head = (
        _element(_UINT32, struct.pack("<II", _SINGLE_CLASS, 0))
        + _element(_INT32, struct.pack("<3i", rows, columns, cases))
        + _element(_INT8, array.name.encode())
        + struct.pack("<II", _SINGLE, size)
    )
    stream.write(struct.pack("<II", _MATRIX, len(head) + size + -size % 8) + head)
    for case in array:
        stream.write(case.tobytes("F"))
    stream.write(bytes(-size % 8))


def _element(kind: int, data: bytes) -> bytes:
    return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)


def write_mat73(stream: IO[bytes], contents: Contents) -> None:
    with h5py.File(stream, "w", userblock_size=512) as h5:
        for array in contents.arrays:
            cases, rows, columns = array.shape
            stack = _of_class(
                h5.create_dataset(array.name, (cases, columns, rows), "<f4"), "single"
            )
            for index, case in enumerate(array):
                stack[index] = case.T
        for name, value in contents.labels().items():
            if isinstance(value, list):
                cells = [_text(h5, f"#refs#/{name}{n}", text).ref for n, text in enumerate(value)]
                _of_class(h5.create_dataset(name, data=[cells], dtype=h5py.ref_dtype), "cell")
            elif isinstance(value, str):
                _text(h5, name, value)
            else:
                _of_class(h5.create_dataset(name, data=[[value]]), "double")
    stream.seek(0)
    stream.write(_header("7.3", 2))


def _text(h5: h5py.File, name: str, text: str) -> h5py.Dataset:
    units = np.frombuffer(text.encode("utf-16-le"), "<u2")[:, None]
    dataset = _of_class(h5.create_dataset(name, data=units), "char")
    dataset.attrs["MATLAB_int_decode"] = np.int32(2)
    return dataset


def _of_class(dataset: h5py.Dataset, name: str) -> h5py.Dataset:
    # MATLAB's own string type. With h5py's, the matio library loses the last letter.
    kind = h5py.h5t.C_S1.copy()
    kind.set_size(len(name))
    space = h5py.h5s.create(h5py.h5s.SCALAR)
    h5py.h5a.create(dataset.id, b"MATLAB_class", kind, space).write(np.array(name, "S"), kind)
    return dataset
