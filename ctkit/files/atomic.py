"""Output that appears whole or not at all. What a killed run leaves, the next one removes.

A run that is killed outright leaves a hidden .ctkit-*.partial folder. If it is killed while a set
of files is being moved into place, some are missing, but old ones never stand beside new ones.
"""

import contextlib
import os
import re
import shutil
import signal
import socket
import sys
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from ctkit.errors import CtkitError
from ctkit.watchdog import STOPS

if sys.platform != "win32":
    import fcntl

_NAME = re.compile(r"\.ctkit-(?P<output>\w{8})-(?P<host>\w{8})-(?P<pid>\d{1,9})-\w{8}\.partial")
_LOCK = "lock"


@contextlib.contextmanager
def scratch_beside(output: Path, mode: int = 0o777) -> Iterator[Path]:
    """An empty folder from which a rename reaches `output`. It is gone after the block."""
    output.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(output)
    owner = f"{_tag(output.name)}-{_tag(socket.gethostname())}-{os.getpid()}"
    folder = output.with_name(f".ctkit-{owner}-{os.urandom(4).hex()}.partial")
    lock = None
    try:
        folder.mkdir(mode)
        (folder / "work").mkdir()
        lock = (folder / "unlocked").open("xb")
        if _take(lock.fileno()):  # only now does it get the name under which others try it
            (folder / "unlocked").rename(folder / _LOCK)
        yield folder / "work"
    finally:
        with uninterrupted():
            if lock is not None:
                lock.close()
            shutil.rmtree(folder, ignore_errors=True)


def temporary_folder() -> contextlib.AbstractContextManager[Path]:
    """A private folder under TMPDIR. Its tag names the host, since hosts may share TMPDIR."""
    return scratch_beside(Path(tempfile.gettempdir()) / socket.gethostname(), 0o700)


def remove_abandoned(output: Path) -> None:
    """Remove the folders that killed processes left.

    Locks may not reach other hosts, so another host's folder counts only for the same output.
    """
    names = []
    with contextlib.suppress(OSError):
        names = os.listdir(output.parent)  # noqa: PTH208 - far quicker in a large folder
    for found in filter(None, map(_NAME.fullmatch, names)):
        folder, is_local = output.with_name(found[0]), found["host"] == _tag(socket.gethostname())
        if not is_local and found["output"] != _tag(output.name):
            continue
        try:
            with (folder / _LOCK).open("r+b") as lock:
                is_abandoned = _take(lock.fileno())
        except FileNotFoundError:
            import psutil

            is_abandoned = is_local and not psutil.pid_exists(int(found["pid"]))
        except OSError:  # another user's
            continue
        if is_abandoned:
            shutil.rmtree(folder, ignore_errors=True)


def _tag(name: str) -> str:
    """A short hash of the name, which may itself have the greatest length that is allowed."""
    return f"{zlib.crc32(os.fsencode(name)):08x}"


def _take(descriptor: int, *, wait: bool = False) -> bool:
    """Try to lock. It also fails where there are no locks, as on many shared file systems."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            return True
    return False


@contextlib.contextmanager
def turn_in(folder: Path) -> Iterator[None]:
    """One process at a time, where folders can be locked."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            _take(descriptor, wait=True)
        yield


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C and a polite kill take effect after the block."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {n: own for n in STOPS if is_main and callable(own := signal.getsignal(n))}
    caught: list[int] = []
    try:
        for number in handlers:
            signal.signal(number, lambda number, _: caught.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


@dataclass
class _Set:
    closing: contextlib.ExitStack
    scratch: dict[Path, Path] = field(default_factory=dict)
    """By the folder that it is in."""
    ready: dict[Path, Path] = field(default_factory=dict)
    """By the place where it is to go."""


_current: ContextVar[_Set | None] = ContextVar("set of outputs", default=None)


@contextlib.contextmanager
def blamed_on(name: object, folder: Path | None = None, advice: str = "") -> Iterator[None]:
    """Name the output in a failure of the system, unless that concerns a file outside `folder`."""
    try:
        yield
    except OSError as error:
        other = Path(str(error.filename)) if error.filename else None
        if error.errno is None or (other and folder and not other.is_relative_to(folder)):
            raise
        cause = "its reader closed the pipe" if isinstance(error, BrokenPipeError) else None
        raise CtkitError(
            f"{name} could not be written: {cause or os.strerror(error.errno)}.{advice}"
        ) from None


@contextlib.contextmanager
def staged_file(output: str | os.PathLike[str]) -> Iterator[Path]:
    """Where to make a file that becomes `output` if the block, and any `together`, succeeds."""
    path = Path(output).resolve()
    with blamed_on(output, path.parent):
        if (pending := _current.get()) is None:
            with scratch_beside(path) as scratch:
                yield scratch / "new"
                (scratch / "new").replace(path)
            return
        if path.parent in pending.scratch:
            remove_abandoned(path)
        else:
            pending.scratch[path.parent] = pending.closing.enter_context(scratch_beside(path))
        yield (new := pending.scratch[path.parent] / os.urandom(8).hex())
        pending.ready[path] = new


@contextlib.contextmanager
def together() -> Iterator[None]:
    """The files written in the block appear at its end, and never stand beside older ones of the
    set: a new test set beside an old training set could share patients with it.
    """
    with contextlib.ExitStack() as closing:
        token = _current.set(pending := _Set(closing))
        try:
            yield
        finally:
            _current.reset(token)
        for folder in sorted(pending.scratch):
            closing.enter_context(turn_in(folder))
        _swap(pending.ready)


@contextlib.contextmanager
def whole_folder(output: str | os.PathLike[str], check: Callable[[Path], None]) -> Iterator[Path]:
    """A folder to fill, which then replaces `output`. `check` raises if what is there must stay."""
    path = Path(output).resolve()
    remove_abandoned(path)
    with turn_in(path.parent):
        check(path)
    if path == Path.cwd():
        raise CtkitError(f"{output} is the current folder. Give -o a new folder.")
    with blamed_on(output, path.parent), scratch_beside(path) as scratch:
        (new := scratch / "new").mkdir()
        yield new
        with turn_in(path.parent):
            check(path)
            _swap({path: new})


def _swap(ready: dict[Path, Path]) -> None:
    """Move all that is old away, and then all that is new in. A failure undoes both."""
    moves = [(path, new.with_suffix(".old")) for path, new in ready.items() if path.exists()]
    moves = [*reversed(moves), *((new, path) for path, new in ready.items())]
    with uninterrupted():
        for done, (source, target) in enumerate(moves):
            with blamed_on(source if source in ready else target):
                try:
                    source.replace(target)
                except OSError:
                    for earlier, later in reversed(moves[:done]):
                        later.replace(earlier)
                    raise
