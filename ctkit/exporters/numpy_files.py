"""NumPy's .npy and .npz files, as (case, row, column)."""

import zipfile
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ctkit.exporters.cargo import Array, Cargo


def write_npy(stream: IO[bytes], cargo: Cargo) -> None:
    _write_array(stream, cargo.arrays[0])


def write_npz(stream: IO[bytes], cargo: Cargo) -> None:
    with zipfile.ZipFile(stream, "w") as archive:

        def member(name: str) -> IO[bytes]:
            return archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True)

        for array in cargo.arrays:
            with member(array.name) as part:
                _write_array(part, array)
        for name, value in cargo.labels().items():
            with member(name) as part:  # the notes are ASCII, and a quarter the size as bytes
                npy.write_array(part, np.array(value, "S" if name == "ctkit" else None))


def _write_array(stream: IO[bytes], array: Array) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": array.shape}
    npy.write_array_header_1_0(stream, header)
    for case in array:
        stream.write(case.tobytes())
