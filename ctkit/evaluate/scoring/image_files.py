"""From a file or a folder, of an entry or of the truth, to its stacks of images."""

import contextlib
import hashlib
import logging
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NoReturn

from ctkit.errors import CtkitError, NoSliceError, some
from ctkit.files.hdf5 import File, storable
from ctkit.files.history import Input, OutsideInput, hidden
from ctkit.files.shards import read_shard
from ctkit.files.streams import Location, is_standard_stream
from ctkit.files.untrusted import rehearse
from ctkit.importers.bare_units import AS_STORED, BareUnits
from ctkit.importers.folders import files_of, sort_out
from ctkit.importers.formats import png
from ctkit.importers.formats.detect import CONTAINERS, head_of
from ctkit.importers.paths import split_path
from ctkit.importers.source import OpenFiles, SourceFile
from ctkit.importers.stack import Stack, open_stack

log = logging.getLogger(__name__)


def stem_of(location: Location) -> str:
    if is_standard_stream(location):
        return "stdin"
    path = split_path(str(location))[0]
    if path.is_dir():
        return path.resolve().name if path.name in ("", "..") else path.name
    return (Path(path.stem) if path.suffix.lower() == ".gz" else path).stem


def reason_of(error: Exception, name: str) -> str:
    if isinstance(error, CtkitError):
        return storable(str(error))
    return storable(f"{name} cannot be read ({type(error).__name__}: {error}). Save it again.")


def open_stacks(
    source: SourceFile,
    files: OpenFiles,
    rehearsed_sizes: Collection[int] = (),
    *,
    bare: BareUnits = AS_STORED,
    is_own: bool = False,
) -> list[Stack]:
    """A stack for each file. Either all of them are ctkit's own files, or none is.

    `is_own` marks the user's own data, whose links may lead anywhere, unlike an entry's. With
    `rehearsed_sizes`, those of the scans' images, every file is first tried in a child process, so
    that one forged entry cannot end the scoring of the others.
    """
    return bare.applied(_stacks(source, files, rehearsed_sizes, is_own))


def _stacks(
    source: SourceFile, files: OpenFiles, rehearsed_sizes: Collection[int], is_own: bool
) -> list[Stack]:
    if not source.path.is_dir():
        if not is_own:
            _check_own_parts(source)
        if rehearsed_sizes:
            rehearse(source.path, source.name, rehearsed_sizes)
        return [open_images(source, files)]
    inside = _files_in(source, is_own)
    own = [each for each in inside if _is_ctkit_file(each, rehearsed_sizes)]
    if own and not is_own:
        return [open_images(each, files) for each in own]
    from ctkit.importers.dicom import series  # slow to load, and ctkit's own files do without it

    outside = [each for each in inside if each not in own]
    found = sort_out(outside, [series, *CONTAINERS], _format_of)
    # Beside other data of the user's, a ctkit file is most likely the output of an import.
    if own and found.format in (None, png):
        return [open_images(each, files) for each in own]
    if strays := [f"{each.name} ({reason})" for each, reason in found.strays.items()]:
        log.info(f"skipped {some(strays, 3)}")
    counted = {*found.data, *found.spoilt} or set(outside[:1])
    stacks = [_outside_stack(each, files, rehearsed_sizes) for each in outside if each in counted]
    if all(stack.fault for stack in stacks):
        empty = f"{source.name} is empty. Put the images in it."
        raise CtkitError(stacks[0].fault if stacks else empty)
    return stacks


def _format_of(source: SourceFile) -> Any:
    from ctkit.importers.dicom import series

    if source.layout:  # raw bytes may look like anything
        return source.container
    return series if series.recognises(source, head_of(source.path)) else source.container


def _check_own_parts(header: SourceFile) -> None:
    """A header may name only its own data file: other entries and the truth may lie beside it."""
    own = re.compile(rf"{re.escape(header.path.stem)}([_.-]\d+)?\.(z?raw|img|bin|dat)(\.gz)?", re.I)
    for part in header.parts:
        if part.parent != header.path.parent or part.is_symlink() or not own.fullmatch(part.name):
            raise CtkitError(
                f"{header.name} keeps its values in {part.name}, which may belong to something "
                "else. Put the two in a folder of their own, and give that."
            )


def open_images(source: SourceFile, files: OpenFiles) -> Stack:
    stack = open_stack(source, files)
    if stack.metadata.geometry is not None:
        raise CtkitError(f"{source.name} holds scans, not images. Give their reconstructions.")
    return stack


def _files_in(folder: SourceFile, is_own: bool) -> list[SourceFile]:
    files, top = files_of(folder), folder.path.resolve()
    for file in files:
        if not is_own and not file.path.resolve().is_relative_to(top):
            raise CtkitError(
                f"{file.name} is a link that leads out of {folder.name}, and is never followed. "
                "Put the file itself in the folder."
            )
    return [file for file in files if file.path.is_file()]


def _is_ctkit_file(source: SourceFile, rehearsed_sizes: Collection[int]) -> bool:
    """An empty shard does not count."""
    with contextlib.suppress(CtkitError):
        if rehearsed_sizes:
            rehearse(source.path, source.name, rehearsed_sizes)
        with File(source.path) as file:
            shard = read_shard(file)
            return shard is None or bool(shard.places)
    return False


def _outside_stack(source: SourceFile, files: OpenFiles, rehearsed_sizes: Collection[int]) -> Stack:
    """A file that cannot be read keeps the place of one case."""
    try:
        if rehearsed_sizes:  # a ctkit file that failed its rehearsal also ends up here
            rehearse(source.path, source.name, rehearsed_sizes)
        return open_images(source, files)
    except Exception as error:  # a stranger's file may break its reader in any way
        fault, is_no_slice = reason_of(error, source.name), isinstance(error, NoSliceError)

    def refuse(index: int) -> NoReturn:
        raise CtkitError(fault)

    return Stack(source=source, shape=(1, 0, 0), read=refuse, fault=fault, is_no_slice=is_no_slice)


def history_inputs(source: SourceFile, stacks: Sequence[Stack]) -> list[Input]:
    """Each of ctkit's own files stands in the history. A folder of others stands as one."""
    inputs: list[SourceFile] = [stack.source for stack in stacks]
    if source.path.is_dir() and not any(stack.run for stack in stacks):
        whole = hashlib.sha256(" ".join(filter(None, map(sha256_if_readable, inputs))).encode())
        history = [step for each in inputs for step in each.history]
        return [OutsideInput(source.location, source.name, whole.hexdigest(), history)]
    return [OutsideInput(each.location, each.name, each.sha256, each.history) for each in inputs]


def private_inputs(source: SourceFile, stacks: Sequence[Stack]) -> list[Input]:
    """As `history_inputs`, but with the paths of outside files hidden: they may name patients."""
    inputs = history_inputs(source, stacks)
    return inputs if any(stack.run for stack in stacks) else list(map(hidden, inputs))


def sha256_if_readable(source: SourceFile) -> str:
    with contextlib.suppress(CtkitError):
        return source.sha256
    return ""
