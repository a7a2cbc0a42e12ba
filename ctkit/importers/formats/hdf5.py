"""Any HDF5 file, and MATLAB's v7.3 files, which are HDF5 with the axes reversed."""

import contextlib
import math
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ctkit.files.hdf5 import plain
from ctkit.files.untrusted import check_self_contained, isolated, outward_links, require_filters
from ctkit.importers.formats.container import LABELS, Container, StoredArray, along
from ctkit.limits import MOST_CASES, MOST_LABEL_BYTES

NAME = "HDF5"

_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def recognises(head: bytes) -> bool:
    return any(head.startswith(_SIGNATURE, start) for start in (0, 512, 1024, 2048))


def load(path: Path, name: str, closing: contextlib.ExitStack) -> Container:
    return isolated(name, _describe, path, name)


def _describe(path: Path, name: str) -> Container:
    with path.open("rb") as stream:
        is_matlab = stream.read(6) == b"MATLAB"
    with h5py.File(path, "r", locking=False) as h5:
        found = Container({}, is_matlab=is_matlab)
        if outward_links(h5, name, inner_links=True):
            # Only `nexus.py` follows links, and only for a scan.
            h5.visit_links(found.others.append)
            if not any(key.endswith("/image_key") for key in found.others):
                check_self_contained(h5, name, inner_links=True)
            return found
        found.labels = {key: plain(h5.attrs[key]) for key in LABELS if key in h5.attrs}
        found.is_ctkit = plain(h5.attrs.get("format")) == "ctkit"
        if h5.attrs.get("free_scale"):
            found.labels.pop("pixel_mm", None)

        def add(key: str, item: h5py.HLObject) -> None:
            if not isinstance(item, h5py.Dataset) or item.shape is None or key.startswith("#"):
                return
            if key in LABELS:
                found.labels[key] = _label(item)
            elif plain(item.attrs.get("MATLAB_class")) != "char":
                found.arrays[key] = stored_array(path, name, item, is_matlab)

        h5.visititems(add)
        own = {h5[key].id: key for key in found.arrays}
        links: list[str] = []
        h5.visit_links(links.append)
        for link in set(links) - found.arrays.keys():
            if (item := h5.get(link)) is not None and item.id in own:
                found.aliases[link] = own[item.id]
        found.others = sorted(found.aliases)
    return found


def stored_array(path: Path, name: str, item: h5py.Dataset, is_matlab: bool = False) -> StoredArray:
    order = slice(None, None, -1 if is_matlab else 1)
    units, axes = (plain(item.attrs.get(key)) for key in ("units", "axes"))
    return StoredArray(
        shape=item.shape[order] or (1,),
        dtype=np.dtype("u1" if item.dtype == bool else item.dtype.str),
        read=partial(isolated, name, _read, path, name, item.name, is_matlab),
        runs=(item.chunks or (1, *item.shape[1:]))[order],
        units=units if isinstance(units, str) else None,
        stated_axes=axes if isinstance(axes, str) else None,
    )


def _read(
    path: Path, name: str, key: str, is_matlab: bool, axis: int, start: int, stop: int
) -> NDArray:
    with h5py.File(path, "r", locking=False) as h5:
        require_filters(item := h5[key], name)
        if not (item.is_virtual or item.id.get_storage_size()):
            raise ValueError(f"no values were written to {key}")
        if not item.shape:
            return np.atleast_1d(item[()])
        if is_matlab:
            return item[along(item.ndim - 1 - axis, start, stop)].T
        return item[along(axis, start, stop)]


def _label(item: h5py.Dataset) -> Any:
    is_list = item.dtype.kind == "O"
    if math.prod(item.shape) > (MOST_CASES if is_list else MOST_LABEL_BYTES // item.dtype.itemsize):
        raise ValueError(f"its {item.name} is too large")
    if h5py.check_ref_dtype(item.dtype):  # a cell array
        return [text for cell in item[()].ravel() for text in _matlab_texts(item.file[cell])]
    return _matlab_texts(item) if plain(item.attrs.get("MATLAB_class")) == "char" else item[()]


def _matlab_texts(item: h5py.Dataset) -> list[str]:
    rows = item[()].T.astype("<u2")
    padding = " " if len(rows) > 1 else ""
    return [row.tobytes().decode("utf-16-le").rstrip(padding) for row in rows]
