"""From what the user typed to files, and to arrays within them."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from ctkit.errors import CtkitError
from ctkit.files.atomic import temporary_folder
from ctkit.files.streams import is_standard_stream, open_input
from ctkit.importers.formats.raw import is_layout


def split_path(argument: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file and the array that `file.h5:/path` names. A path that exists is never split.

    In place of an array, a file or a folder may be followed by the layout of raw values.
    """
    text = os.fspath(argument)
    if not os.path.lexists(text):
        for colon in re.finditer(":", text):
            file, rest = text[: colon.start()], text[colon.end() :].strip("/")
            # Unlike those of Path, these tests never raise.
            if os.path.isfile(file) or (is_layout(rest) and os.path.isdir(file)):  # noqa: PTH112, PTH113
                return Path(file), rest
    return Path(text), None


def as_file(path: Path, argument: str, closing: contextlib.ExitStack) -> Path:
    """Readers open a file more than once, which a pipe does not allow: it is copied."""
    if path.is_file() and not is_standard_stream(argument):
        return path
    copy = closing.enter_context(temporary_folder()) / "stdin"
    with open_input(argument) as pipe, copy.open("wb") as stream:
        shutil.copyfileobj(pipe, stream)
    return copy


def files_below(folder: Path) -> Iterator[Path]:
    return _walk(folder, set())


def _walk(folder: Path, visited: set[str]) -> Iterator[Path]:
    """The files below a folder, with 2 before 10. Links are followed, but never in a circle."""
    if (real := os.path.realpath(folder)) in visited:
        return
    visited.add(real)
    try:
        entries = sorted(folder.iterdir(), key=natural_order)
    except OSError as error:
        raise CtkitError(f"{folder} cannot be read: {error.strerror}.") from None
    for entry in entries:
        if entry.is_dir():
            yield from _walk(entry, visited)
        else:
            yield entry


def natural_order(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name
