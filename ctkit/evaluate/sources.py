"""Opening a path as a `Source`, and the source that a ctkit file of images is."""

import contextlib
import hashlib
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import h5py
from numpy.typing import NDArray

from ctkit.errors import CtkitError, some
from ctkit.evaluate.cases import Case
from ctkit.evaluate.joining import by_id
from ctkit.evaluate.outside import OutsideSource
from ctkit.evaluate.submission import (
    Run,
    Slot,
    check_shape,
    no_common_case,
    stem_of,
    storable,
    warn_of_pixels,
)
from ctkit.evaluate.submission import Source as Source
from ctkit.files.cases import Images
from ctkit.files.contained import check_self_contained
from ctkit.files.container import File, plain
from ctkit.files.history import Input, OutsideInput
from ctkit.files.streams import Location, is_standard_stream
from ctkit.importers.limits import MOST_CASES, MOST_LABEL_BYTES
from ctkit.importers.paths import files_below, split_path

log = logging.getLogger(__name__)

_READ_WHOLE = ("case_id", "group_id", "history", "trained_on")
_PER_CASE = ("measurement_hash", "status", "seconds")
_MOST_CHUNK_BYTES = 1 << 30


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


def open_sources(location: Location, stack: contextlib.ExitStack) -> list[Source]:
    """A folder of ctkit files, such as shards, keeps what they say of their measurements."""
    if is_standard_stream(location) or not (folder := Path(str(location))).is_dir():
        return [open_source(location, stack)]
    own = [_open_images(file, stack) for file in _files_in(folder) if _is_ctkit_file(file)]
    for source in own:
        source.run = replace(source.run, name=stem_of(folder))
    return [*own] or [open_source(location, stack)]


def _is_ctkit_file(path: Path) -> bool:
    with contextlib.suppress(CtkitError), File(path):
        return True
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


def _open_images(location: Location, stack: contextlib.ExitStack) -> "ImagesSource":
    file = stack.enter_context(File(location))
    with file.reading():
        check_self_contained(file.h5, file.name)
        _check_sizes(file)
    return ImagesSource(Images(file))


def _check_sizes(file: File) -> None:
    """A small file can claim any size. Images are checked later, against the scans."""
    for name in ("image", *_READ_WHOLE, *(f"per_case/{key}" for key in _PER_CASE)):
        if not isinstance(found := file.h5.get(name), h5py.Dataset):
            continue
        is_large = (found.size or 0) > MOST_CASES or found.nbytes > MOST_LABEL_BYTES
        chunk = math.prod(found.chunks or ()) * found.dtype.itemsize
        if (is_large and name != "image") or chunk > _MOST_CHUNK_BYTES:
            raise file.damaged(f"/{name} or its chunks are too large, at the shape {found.shape}")


class ImagesSource:
    """A ctkit file of images, joined by id."""

    def __init__(self, images: Images) -> None:
        self.images, self.name = images, images.name

        def text(name: str) -> str:
            return storable(str(images.attribute(name, "")))

        def number(name: str) -> int | None:
            if (value := images.attribute(name, None)) is not None and not 0 <= value < 2**64:
                raise images.damaged(f"its {name} is {value}")
            return None if value is None else int(value)

        with images.reading():
            recipe = hashlib.sha256(f"{text('solver')} {text('parameters')}".encode()).hexdigest()
            self.run = Run(
                name=text("name") or stem_of(images.location),
                method=text("solver"),
                recipe=recipe[:12] if text("solver") else "",
                family=text("family"),
                physics=text("physics"),
                prior=text("prior"),
                seed=number("seed"),
                train_seed=number("train_seed"),
                params=number("parameter_count"),
                finished=images.attribute("status", "ok") == "ok",
                trained_on=frozenset(
                    images.texts("trained_on") if "trained_on" in images.h5 else ()
                ),
            )

    def join(self, cases: Sequence[Case], order: str) -> tuple[dict[str, Slot], str]:
        ids = self.images.case_ids
        held, how = by_id(cases, lambda known: {c: at for at, c in enumerate(ids) if c in known})
        if not held:
            raise no_common_case(self.name, ids, cases)
        if extra := sorted(set(range(len(ids))) - set(held.values())):
            left = some([ids[index] for index in extra])
            log.warning(f"{self.name}: not in the scans, and so left out: {left}.")
        hashes, statuses, seconds = map(self._column, _PER_CASE, (str, str, float))
        if hashes[0] is None and not self.images.free_scale:
            warn_of_pixels(self.name, self.images.pixel_mm, (c for c in cases if c.id in held))
        return {
            case: Slot(index, hashes[index], statuses[index] != "dnf", seconds[index])
            for case, index in held.items()
        }, how

    def _column(self, name: str, convert: type) -> list:
        if name not in self.images.per_case_names:
            return [None] * len(self.images)
        with self.images.reading():
            return list(map(convert, self.images.per_case(name).tolist()))

    def check_size(self, index: int, case: Case) -> None:
        check_shape(self.name, (self.images.size, self.images.size), case)

    def image(self, index: int) -> NDArray:
        return self.images.images([index], finite=False)[0]

    def close(self) -> None:
        """The file stays open: it may be a pipe."""

    def record(self) -> Input:
        images = self.images
        if not all(isinstance(step, dict) for step in images.history):
            raise images.damaged("its history is not a list of steps")
        return OutsideInput(images.location, images.name, images.sha256, images.history)
