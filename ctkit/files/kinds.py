"""What kind of output a file is, so that -o replaces only an earlier output of its own kind."""

import re
import zlib
from pathlib import Path
from typing import NamedTuple

from ctkit.errors import CtkitError, UsageError

FAILURE = "failure"
"""The kind of the record that stands in for the output of a study's job."""

_END_BYTES = 1 << 16
_HDF5 = b"\x89HDF\r\n\x1a\n"
_HDF5_WITHOUT_DATA_BYTES = 1024
# ctkit writes the attributes `format` and `kind` first, so they open HDF5's first heap of texts.
_FIRST_TEXTS = re.compile(rb"GCOL.{28}ctkit\0{3}.{16}([a-z]+)", re.S)
_CHECKSUMS_MARK = b"ctkitCRC"
_DAMAGED = "damaged"
_OTHER_FORMATS = (
    *(".csv", ".tsv", ".xlsx", ".xls", ".ods", ".json", ".toml", ".yaml", ".yml", ".xml"),
    *(".md", ".tex", ".txt", ".html", ".htm", ".pdf", ".svg", ".png", ".jpg", ".jpeg", ".py"),
    *(".npy", ".npz", ".mat", ".tif", ".tiff", ".nii", ".dcm", ".gz", ".zip", ".pt", ".pth"),
)


class _Format(NamedTuple):
    title: str
    mark: bytes
    """A pattern for the two ends of a file that ctkit wrote, and not of any file of this format."""
    suffixes: tuple[str, ...] = ()
    """If there are any, a name with another suffix is refused."""


_NPY = _Format("NumPy array", rb"\x93NUMPY.{4}\{'descr': '<f4', [^(]*False[^(]*\(\d+, \d+, \d+\)")
_MAT = _Format("MATLAB file", rb"MATLAB \S+ MAT-file, Created by: ctkit")
_NIFTI = _Format("NIfTI file", rb".{344,600}\{\"ctkit\": ")
_FORMATS = {
    "html": _Format(
        "web page", rb"\s*<!doctype html>.*?name=\"generator\" content=\"ctkit", (".html", ".htm")
    ),
    # Matplotlib's marks, since the pictures of ctkit 0.1 have no others.
    "png": _Format("PNG", rb"\x89PNG.*?Software\0Matplotlib", (".png",)),
    "pdf": _Format("PDF", rb"%PDF-1\.\d\n%\xac\xdc \xab\xba", (".pdf",)),
    "svg": _Format("SVG", rb"<\?xml.*?<g id=\"figure_1\"", (".svg",)),
    "npy": _NPY,
    "npy.gz": _NPY,
    "npz": _Format("NumPy archive", rb"PK.*ctkit\.npy"),
    "mat": _MAT,
    "mat73": _MAT,
    "tiff": _Format("TIFF", rb"(II|MM).*?c\0t\0k\0i\0t\0"),
    "nii": _NIFTI,
    "nii.gz": _NIFTI,
    "dicom": _Format("DICOM file", rb".{128}DICM.*?ctkit"),
    "toml": _Format("geometry file", rb"(\w+ = [^\n]*\n)*bins = "),
}
"""Any other kind is that of an HDF5 file of ctkit's. See docs/files.md."""


def check_name(path: Path, kind: str) -> None:
    """Refuse a name that suggests another format than that of `kind`."""
    suffix = path.suffix.lower()
    if kind not in _FORMATS:
        if suffix in _OTHER_FORMATS:
            raise UsageError(
                f"-o writes HDF5, but the name {path} suggests another format. End it in .h5. To "
                "save a printed table, use --format and '>'."
            )
    elif suffix and (own := _FORMATS[kind].suffixes) and suffix not in own:
        raise UsageError(
            f"-o writes a {_FORMATS[kind].title}, but the name {path} suggests another format. "
            f"End it in {own[0]}."
        )


def check_replaceable(path: Path, kinds: tuple[str, ...]) -> None:
    """Refuse a file that is neither empty nor an earlier output of one of these kinds."""
    if not path.is_file() or not path.stat().st_size:
        return
    way_out = "Give -o another name, or remove that file first."
    try:
        ends = _ends(path)
    except OSError as error:
        raise CtkitError(
            f"{path} exists, and cannot be read: {error.strerror}. {way_out}"
        ) from None
    known = _FORMATS.get(kinds[0])
    if known and re.match(known.mark, ends, re.S):
        return
    found = _hdf5_kind(path, ends)
    if found and not known and (found in (*kinds, FAILURE, _DAMAGED) or FAILURE in kinds):
        return
    wanted = f"a {known.title} from ctkit" if known else f"a ctkit file of kind '{kinds[0]}'"
    state = f"is of kind '{found}'" if found not in (None, _DAMAGED) else "is another kind of file"
    raise CtkitError(f"{path} {state}, and would be lost: -o replaces only {wanted}. {way_out}")


def holds_cases(path: Path) -> bool:
    """Whether it is one of ctkit's files of scans or images, and so may hold a truth."""
    return path.is_file() and _hdf5_kind(path, _ends(path)) in ("scans", "images")


def _ends(path: Path) -> bytes:
    """The first and the last bytes; of a compressed file, the first that it holds."""
    with path.open("rb") as file:
        head = file.read(_END_BYTES)
        file.seek(max(len(head), path.stat().st_size - _END_BYTES))
        ends = head + file.read()
    if not head.startswith(b"\x1f\x8b"):
        return ends
    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(head, _END_BYTES)
    except zlib.error:
        return ends


def _hdf5_kind(path: Path, ends: bytes) -> str | None:
    """None unless the file is ctkit's. Its bytes tell even if it is cut short or damaged."""
    has_checksums = ends.endswith(_CHECKSUMS_MARK)
    if not has_checksums and not ends.startswith(_HDF5):
        return None
    if found := _FIRST_TEXTS.search(ends[: 1 << 12]):
        return found[1].decode()
    from ctkit.files.untrusted import isolated  # h5py is slow to import

    try:
        return isolated(str(path), _stored_kind, path.resolve())
    except CtkitError:
        return _DAMAGED if has_checksums or len(ends) < _HDF5_WITHOUT_DATA_BYTES else None


def _stored_kind(path: Path) -> str | None:
    """For a file that another program wrote or repacked in ctkit's format."""
    import h5py
    import numpy as np

    with h5py.File(path, "r") as h5:
        maker, kind = (np.ravel(h5.attrs.get(key, "")).astype(str) for key in ("format", "kind"))
    return str(kind[0]) if list(maker) == ["ctkit"] else None
