"""Files and pipes as seekable streams, and the checks on an output's name."""

import contextlib
import hashlib
import io
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, TextIO

from ctkit.errors import CtkitError, UsageError
from ctkit.files.atomic import blamed_on, staged_file
from ctkit.files.kinds import check_name, check_replaceable

Location = str | os.PathLike[str] | None
"""A path. None and "-" mean standard input or standard output."""
Locations = Location | Sequence[Location]

_BLOCK = 1 << 20
_ELSEWHERE = " Free space there, or set TMPDIR to another folder."


_NAMES_OF_STANDARD_OUTPUT = ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")
_diverted: list[TextIO] = []


def prepare_standard_streams() -> None:
    """After this, a write to standard output is either whole or an error."""
    # A closed stream's number would go to the next file that is opened, with all that is printed.
    for descriptor, mode in enumerate((os.O_RDONLY, os.O_RDONLY, os.O_WRONLY)):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, mode), True)
    if sys.stderr is None:
        sys.stderr = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)
    # Without a buffer, as under PYTHONUNBUFFERED, Python drops the rest of a short write.
    if sys.stdout is None or isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase):
        sys.stdout = os.fdopen(1, "w", 1, closefd=False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def standard_output() -> TextIO:
    """Where results go."""
    return _diverted[0] if _diverted else sys.stdout


def divert_standard_output() -> None:
    """For the rest of the process, all that is printed, from C too, goes to standard error."""
    if _diverted or sys.stdout is None:
        return
    sys.stdout.flush()
    _diverted.append(os.fdopen(os.dup(1), "w", encoding="utf-8", errors="backslashreplace"))
    os.dup2(2, 1)
    sys.stdout = sys.stderr


def is_standard_stream(location: Location) -> bool:
    aliases = _NAMES_OF_STANDARD_OUTPUT if _diverted else ()
    return location is None or os.fspath(location) in ("-", *aliases)


def as_list(locations: Locations) -> list[Location]:
    if locations is None or isinstance(locations, str | os.PathLike):
        return [locations]
    return list(locations)


def check_one_pipe(locations: Sequence[Location]) -> None:
    if sum(map(is_standard_stream, locations)) > 1:
        raise UsageError("only one input can come from standard input. Name the others.")


def display_name(location: Location, stream: str = "standard input") -> str:
    return stream if is_standard_stream(location) else str(location)


def open_input(location: Location) -> IO[bytes]:
    """A seekable stream. HDF5 must seek, so a pipe is first copied to a nameless temporary file."""
    if is_standard_stream(location):
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("no input. Name a file, or pipe one in.")
        return _spooled(sys.stdin.buffer)
    path = Path(str(location))
    try:
        stream = path.open("rb")
    except FileNotFoundError:
        raise CtkitError(f"{path}: no such file. Check the path.") from None
    except IsADirectoryError:
        raise CtkitError(f"{path} is a folder. Name a file in it.") from None
    except OSError as error:
        raise CtkitError(f"{path} cannot be read: {error.strerror}.") from None
    if stream.seekable():
        return stream
    with stream:
        return _spooled(stream)


def _spooled(pipe: IO[bytes]) -> IO[bytes]:
    with _blamed_on_tmpdir("the copy of a piped input"), contextlib.ExitStack() as on_failure:
        copy = on_failure.enter_context(tempfile.TemporaryFile())
        shutil.copyfileobj(pipe, copy, _BLOCK)
        copy.seek(0)
        on_failure.pop_all()
    return copy


def _blamed_on_tmpdir(what: str) -> contextlib.AbstractContextManager[None]:
    folder = Path(tempfile.gettempdir())
    return blamed_on(f"{what}, in {folder},", folder, _ELSEWHERE)


def sha256_of(stream: IO[bytes]) -> str:
    stream.seek(0)
    return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]


def check_output(location: Location, inputs: Iterable[Location] = (), *kinds: str) -> None:
    """Refuse, before any work is done, an output that could not or must not be written.

    It is of one of the `kinds` of files/kinds.py, and may replace only a file of that kind.
    Without any, it is a file that ctkit names and keeps for itself.
    """
    if is_standard_stream(location):
        if standard_output().isatty():
            raise UsageError("the output is not text. Give -o FILE, or pipe it to another command.")
        if same := [other for other in inputs if _is_same_file(None, other)]:
            raise CtkitError(f"{display_name(same[0])} is also the output. Give -o a new file.")
        return
    path = Path(str(location))
    if kinds:
        check_name(path, kinds[0])
    if path.is_dir():
        raise CtkitError(f"{path} is a folder. Give -o the name of a file.")
    if any(_is_same_file(path, other) for other in inputs):
        raise CtkitError(f"{path} is also an input, and inputs never change. Give -o another name.")
    if not _is_device_or_pipe(path):
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise CtkitError(f"{path} cannot be written: {folder} is not a writable folder.")
    if kinds:
        check_replaceable(path, kinds)


def _is_same_file(output: Location, other: Location) -> bool:
    with contextlib.suppress(OSError, ValueError):
        first, second = (
            os.fstat(descriptor) if is_standard_stream(at) else Path(str(at)).stat()
            for at, descriptor in ((output, _diverted[0].fileno() if _diverted else 1), (other, 0))
        )
        return stat.S_ISREG(first.st_mode) and os.path.samestat(first, second)
    return False


def _is_device_or_pipe(path: Path) -> bool:
    return path.exists() and not stat.S_ISREG(path.stat().st_mode)


@contextlib.contextmanager
def whole_output(
    location: Location, inputs: Iterable[Location] = (), *kinds: str
) -> Iterator[IO[bytes]]:
    """A seekable stream whose content reaches `location` only if the block succeeds."""
    check_output(location, inputs, *kinds)
    if not is_standard_stream(location) and not _is_device_or_pipe(Path(str(location))):
        with staged_file(str(location)) as path, path.open("x+b") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        return
    name = display_name(location, "standard output")
    with _blamed_on_tmpdir(f"the copy of {name}"), tempfile.TemporaryFile() as stream:
        yield stream
        stream.seek(0)
        with blamed_on(name), contextlib.ExitStack() as stack:
            target: IO[bytes] = (
                standard_output().buffer
                if is_standard_stream(location)
                else stack.enter_context(Path(str(location)).open("wb"))
            )
            shutil.copyfileobj(stream, target, _BLOCK)
            target.flush()
