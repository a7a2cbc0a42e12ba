"""NeXus files, whose arrays may lie in other files. Only those below the file's folder are read.

HDF5 would follow a link wherever it leads, so each step of a path is looked at before it is taken.
An array is looked for only when it is needed, and links to anything else do no harm.
"""

from pathlib import Path, PurePosixPath
from typing import Any

import h5py

from ctkit.errors import CtkitError
from ctkit.files.hdf5 import plain
from ctkit.files.untrusted import isolated
from ctkit.importers.formats.container import Container, StoredArray
from ctkit.importers.formats.hdf5 import stored_array

_MOST_LINKS = 16  # in a row, as in HDF5


class MissingFileError(CtkitError):
    """A link names a file that is not there."""


class NexusFile(Container):
    """`arrays` grows as they are asked for, and `parts` with the other files that hold them."""

    def __init__(self, path: Path, name: str) -> None:
        super().__init__({})
        self._path, self._name = path.absolute(), name
        self.parts: list[Path] = []

    def array(self, key: str) -> StoredArray | None:
        if key not in self.arrays and (found := isolated(self._name, _array, *self._of(key))):
            self.arrays[key], files = found
            self.parts += [file for file in files if file not in (self._path, *self.parts)]
        return self.arrays.get(key)

    def attributes(self, key: str) -> dict[str, Any]:
        return isolated(self._name, _attributes, *self._of(key))

    def _of(self, key: str) -> tuple[Path, str, str]:
        return self._path, self._name, key


def _array(path: Path, name: str, key: str) -> tuple[StoredArray, list[Path]] | None:
    links = _Links(path, name, key)
    if (place := links.follow(path, key)) is None:
        return None
    with h5py.File(place[0], "r", locking=False) as h5:
        if not isinstance(item := h5[place[1]], h5py.Dataset) or item.shape is None:
            return None
        links.check_storage(place[0], item)
        return stored_array(place[0], name, item), links.files


def _attributes(path: Path, name: str, key: str) -> dict[str, Any]:
    if (place := _Links(path, name, key).follow(path, key)) is None:
        return {}
    with h5py.File(place[0], "r", locking=False) as h5:
        return {label: plain(value) for label, value in h5[place[1]].attrs.items()}


class _Links:
    """The way to one object. `files` lists those that it passes."""

    def __init__(self, path: Path, name: str, key: str) -> None:
        self._folder, self._subject = path.parent.resolve(), f"{name}: /{key}"
        self.files: list[Path] = []

    def follow(self, file: Path, key: str, depth: int = 0) -> tuple[Path, str] | None:
        """The file that holds the object, and its path there, which has no link left."""
        if depth > _MOST_LINKS:
            raise ValueError("its links run in a circle")
        steps, here = PurePosixPath("/", key.lstrip("/")).parts[1:], PurePosixPath("/")
        with h5py.File(file, "r", locking=False) as h5:
            for count, step in enumerate(steps, 1):
                if (link := h5.get(str(here / step), getlink=True)) is None:
                    return None
                if isinstance(link, h5py.ExternalLink):
                    file, here = self._beside(file, link.filename), PurePosixPath("/")
                if not isinstance(link, h5py.HardLink):
                    return self.follow(
                        file, str(here.joinpath(link.path, *steps[count:])), depth + 1
                    )
                here /= step
        return file, str(here)

    def check_storage(self, file: Path, item: h5py.Dataset, depth: int = 0) -> None:
        """HDF5 itself reads the sources of a virtual data set, and gives zeros for missing ones."""
        if item.external:
            raise CtkitError(
                f"{self._subject} has external storage, which is never followed. Save the values "
                "themselves in the file."
            )
        sources = item.virtual_sources() if item.is_virtual else []
        for named, key in dict.fromkeys((one.file_name, one.dset_name) for one in sources):
            holder = file if named == "." else self._beside(file, named)
            if "%" in named + key or (place := self.follow(holder, key, depth + 1)) is None:
                raise CtkitError(f"{self._subject} is made of {named}:{key}, which is not there.")
            with h5py.File(place[0], "r", locking=False) as h5:
                self.check_storage(place[0], h5[place[1]], depth + 1)

    def _beside(self, file: Path, named: str) -> Path:
        if not (path := (file.parent / named).resolve()).is_relative_to(self._folder):
            raise CtkitError(
                f"{self._subject} is a link to {named}, outside the file's folder, which is never "
                "followed. Save the file with its frames, or in a folder above them."
            )
        if not path.is_file():
            raise MissingFileError(
                f"{self._subject} is a link to {named}, which is missing. Fetch it."
            )
        self.files.append(path)
        return path
