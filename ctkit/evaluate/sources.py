"""Opening a path as a `Source`."""

import contextlib
from dataclasses import replace
from pathlib import Path

import h5py

from ctkit.errors import CtkitError
from ctkit.evaluate.images_source import ImagesSource
from ctkit.evaluate.outside import OutsideSource
from ctkit.evaluate.submission import Source, stem_of
from ctkit.evaluate.vetting import checked_images, rehearse
from ctkit.files.container import File, plain
from ctkit.files.shards import read_shard
from ctkit.files.streams import Location, is_standard_stream
from ctkit.importers.paths import files_below, split_path


def is_outside_file(location: Location) -> bool:
    """Pipes, missing files and broken HDF5 are left to the reader of ctkit files."""
    if is_standard_stream(location):
        return False
    path, key = split_path(str(location))
    if key is not None or path.is_dir():
        return True
    try:
        if not path.is_file() or not h5py.is_hdf5(path):
            return path.is_file()
        with path.open("rb") as stream, h5py.File(stream) as h5:
            return plain(h5.attrs.get("format")) != "ctkit"
    except (OSError, ValueError, TypeError, OverflowError):
        return False


def open_source(location: Location, stack: contextlib.ExitStack) -> Source:
    if not is_outside_file(location):
        return _open_images(location, stack)
    folder = Path(str(location))
    source = OutsideSource(str(location), _files_in(folder) if folder.is_dir() else None)
    return stack.enter_context(contextlib.closing(source))


def open_sources(
    location: Location, stack: contextlib.ExitStack, rehearsed_sizes: set[int] | None = None
) -> list[Source]:
    """A folder of ctkit files, such as shards, keeps what they say of their measurements.

    Given the scans' image sizes, HDF5 files are rehearsed, so that none can end this process.
    """
    if is_standard_stream(location):
        return [open_source(location, stack)]
    if not (path := Path(str(location))).is_dir():
        if rehearsed_sizes:
            rehearse(path, rehearsed_sizes)
        return [open_source(location, stack)]
    files = [file for file in _files_in(path) if _is_ctkit_file(file, rehearsed_sizes)]
    own: list[Source] = []
    for file in files:
        with contextlib.closing(_open_images(file, stack)) as source:
            source.run = replace(source.run, name=stem_of(path))
            own.append(source)
    return own or [open_source(location, stack)]


def _is_ctkit_file(path: Path, rehearsed_sizes: set[int] | None) -> bool:
    with contextlib.suppress(CtkitError):
        if rehearsed_sizes:
            rehearse(path, rehearsed_sizes)
        with File(path) as file:
            return not (shard := read_shard(file)) or bool(shard.places)
    return False


def _files_in(folder: Path) -> list[Path]:
    files, top = [], folder.resolve()
    for file in files_below(folder):
        if not file.resolve().is_relative_to(top):
            raise CtkitError(
                f"{file} is a link that leads out of {folder}, and is never followed. Put the "
                "file itself in the folder."
            )
        hidden = any(p.startswith((".", "__MACOSX")) for p in file.relative_to(folder).parts)
        if file.is_file() and not hidden:
            files.append(file)
    return files


def _open_images(location: Location, stack: contextlib.ExitStack) -> ImagesSource:
    images = checked_images(stack.enter_context(File(location)))
    return stack.enter_context(contextlib.closing(ImagesSource(images)))
