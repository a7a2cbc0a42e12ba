"""Making files and folders out of sight, and moving them into place when they are whole."""

import contextlib
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from ctkit.errors import CtkitError
from ctkit.files.scratch import remove_abandoned, scratch_beside, turn_in, uninterrupted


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
