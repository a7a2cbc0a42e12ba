"""What a stranger's ctkit file must pass before it is read like one's own."""

import contextlib
import math
from pathlib import Path

import h5py

from ctkit.errors import CtkitError
from ctkit.files.cases import Images
from ctkit.files.container import File
from ctkit.files.isolation import isolated
from ctkit.files.shards import LINEAGE
from ctkit.importers.limits import MOST_LABEL_BYTES
from ctkit.limits import MOST_CASES

PER_CASE = ("measurement_hash", "status", "seconds")
_READ_WHOLE = [
    "case_id",
    "group_id",
    "history",
    "trained_on",
    LINEAGE,
    *(f"per_case/{k}" for k in PER_CASE),
]
_MOST_CHUNK_BYTES = 1 << 30


def checked_images(file: File) -> Images:
    """A small file can claim any size. That of its images is checked later, against the scans."""
    with file.reading():
        for name in ("image", *_READ_WHOLE):
            if not isinstance(found := file.h5.get(name), h5py.Dataset):
                continue
            is_large = (found.size or 0) > MOST_CASES or found.nbytes > MOST_LABEL_BYTES
            chunk = math.prod(found.chunks or ()) * found.dtype.itemsize
            if (is_large and name != "image") or chunk > _MOST_CHUNK_BYTES:
                raise file.damaged(f"/{name} or its chunks are too large, at {found.shape}")
    return Images(file, may_be_shard=True)  # the cases that it lacks are reported as missing


def rehearse(path: Path, sizes: set[int]) -> None:
    """Read an HDF5 file in a child process first: damaged bytes can hang or crash the library."""
    if path.is_file() and h5py.is_hdf5(path):
        isolated(str(path), _read_through, path.absolute(), sizes)


def _read_through(path: Path, sizes: set[int]) -> None:
    # An orderly refusal is left to the real reading, which names the file as the user did.
    with contextlib.suppress(CtkitError), File(path) as file:
        images = checked_images(file)
        for value in (*file.h5.attrs.values(), *(file.h5.get(name) for name in _READ_WHOLE)):
            if isinstance(value, h5py.Dataset):
                value[()]
        for index in range(len(images) if images.size in sizes else 0):
            with contextlib.suppress(CtkitError):
                images.images([index], finite=False)
