"""Opening a path as a `Source`, and the source that a ctkit file of images is."""

import contextlib
import hashlib
import logging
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
from ctkit.evaluate.vetting import PER_CASE, checked_images, rehearse
from ctkit.files.cases import Images
from ctkit.files.container import File, plain
from ctkit.files.history import Input, OutsideInput
from ctkit.files.shards import read_shard
from ctkit.files.streams import Location, is_standard_stream
from ctkit.importers.paths import files_below, split_path

log = logging.getLogger(__name__)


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
    own = [_open_images(file, stack) for file in files]
    for source in own:
        source.run = replace(source.run, name=stem_of(path))
    return [*own] or [open_source(location, stack)]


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


def _open_images(location: Location, stack: contextlib.ExitStack) -> "ImagesSource":
    return ImagesSource(checked_images(stack.enter_context(File(location))))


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
        hashes, statuses, seconds = map(self._column, PER_CASE, (str, str, float))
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
