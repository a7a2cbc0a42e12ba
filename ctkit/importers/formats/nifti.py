"""NIfTI-1 and NIfTI-2 files, gzipped or not."""

import contextlib
import io
from pathlib import Path
from typing import Any

import numpy as np

from ctkit.importers.formats.container import Container, StoredArray
from ctkit.importers.formats.packed import file_source, first_bytes, packed_array
from ctkit.limits import MOST_LABEL_BYTES
from ctkit.units import MM_IN

NAME = "NIfTI"

# Like a DICOM slice: columns run to the patient's left, and rows to the back.
_AXES = {"L": "column", "R": "-column", "P": "row", "A": "-row", "S": "case", "I": "case"}


def recognises(head: bytes) -> bool:
    return head[344:348] == b"n+1\0" or head[4:8] == b"n+2\0"


def load(path: Path, name: str, closing: contextlib.ExitStack) -> Container:
    import nibabel

    # nibabel.load goes by the file's suffix, and would read extensions of any size.
    head = first_bytes(source := file_source(path), nibabel.Nifti2Header.sizeof_hdr)
    kind = nibabel.Nifti2Header if head[4:8] == b"n+2\0" else nibabel.Nifti1Header
    offset = kind(head[: kind.sizeof_hdr], check=False).get_data_offset()
    if not kind.sizeof_hdr < offset < MOST_LABEL_BYTES:
        raise ValueError(f"its values are said to start at byte {offset}")
    head = first_bytes(source, max(offset, len(head)))
    header = kind.from_fileobj(io.BytesIO(head), check=False)
    shape, dtype = tuple(map(int, header.get_data_shape())), header.get_data_dtype()
    if dtype.itemsize * 8 != header["bitpix"]:
        raise ValueError("its header states two different types")
    array = packed_array(
        source, name, closing, offset=offset, shape=shape, dtype=dtype, fortran=True
    )
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):
        array.convert(lambda stored: stored * slope + intercept)
    _orient(array, header)
    comments = [item.content for item in header.extensions if item.get_code() == 6]
    notes = [text.rstrip(b"\0") for text in comments if text.startswith(b'{"ctkit"')]
    return Container({"": array}, {"ctkit": notes[0]} if notes else {})


def _orient(array: StoredArray, header: Any) -> None:
    from nibabel import aff2axcodes

    affine, unit = header.get_best_affine(), header.get_xyzt_units()[0]
    shape = (*array.shape, 1, 1)[:3]
    is_placeholder = unit == "unknown" and np.array_equal(affine, np.eye(4))
    if not is_placeholder:
        lengths = np.linalg.norm(affine[:3, :3], axis=0) * MM_IN.get(unit, 1)
        array.spacing_mm = (*map(float, lengths), *[None] * len(array.shape))[: len(array.shape)]
    if is_placeholder or not (header["sform_code"] or header["qform_code"]):
        is_numpy_order = shape[0] != shape[1] == shape[2]
        words = ["case", "row", "column"] if is_numpy_order else ["column", "row", "case"]
        array.orientation_warning = "it states no orientation"
    else:
        words = [_AXES[code] for code in aff2axcodes(affine)]
        array.affine = np.diag([-1, -1, 1]) @ affine[:3] * MM_IN.get(unit, 1)
    if len(array.shape) > 3 and shape[words.index("case")] == 1:  # a series in time
        words = [*(word for word in words if word != "case"), "case"]
    array.axes = ",".join(words[: len(array.shape)])
