"""Trying a file without checksums in a child process, since damage can hang or crash HDF5."""

import contextlib
import shutil
from pathlib import Path
from typing import IO

import h5py

from ctkit.files.contained import check_self_contained
from ctkit.files.isolation import is_isolated, isolated
from ctkit.files.scratch import temporary_folder
from ctkit.files.streams import Location, is_standard_stream
from ctkit.limits import MOST_ROWS

_TEXTS_AT_ONCE = 1 << 16


def rehearse_unsealed(stream: IO[bytes], location: Location, name: str) -> None:
    if is_isolated():
        return
    with contextlib.ExitStack() as stack:
        if is_standard_stream(location) or not (path := Path(str(location)).resolve()).is_file():
            path = stack.enter_context(temporary_folder()) / "piped.h5"
            stream.seek(0)
            with path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        isolated(name, _read_structure, path, name)


def _read_structure(path: Path, name: str) -> None:
    """All but the numbers, whose bytes are never parsed."""
    with path.open("rb") as stream:
        try:
            h5 = h5py.File(stream, "r")
        except (OSError, ValueError, OverflowError):
            return  # the real reading says why
        with h5:
            _touch(h5, name)


def _touch(h5: h5py.File, name: str) -> None:
    if "format" not in h5.attrs:
        return
    check_self_contained(h5, name)
    paths = ["/"]
    h5.visit(paths.append)
    for item in map(h5.__getitem__, paths):
        list(item.attrs.values())
        if not isinstance(item, h5py.Dataset):
            continue
        item.id.get_storage_size()  # walks the index of its chunks
        if item.dtype.hasobject and item.ndim and item.size <= MOST_ROWS:
            for start in range(0, len(item), _TEXTS_AT_ONCE):
                item[start : start + _TEXTS_AT_ONCE]
