"""Noticing from outside that a solver hangs in C, where no signal handler can stop it.

The child writes how long it may take into a small file, which it shares with its parent.
"""

import contextlib
import math
import mmap
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path

STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
"""The signals by which someone asks a command to stop."""

_SINCE, _ALLOWED, _IS_ENDING = range(3)
_BYTES = 3 * 8
_SECONDS_BETWEEN_LOOKS = 0.25
_GRACE_SECONDS = 20.0
"""A long call into C may pass a deadline, and still end as a mere dnf."""
_SECONDS_TO_END = 3.0

_shared = memoryview(bytearray(_BYTES)).cast("d")
_is_undisturbed = False


def _mapped(path: Path) -> "memoryview[float]":
    with path.open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), _BYTES)).cast("d")


class Watchdog:
    """In the parent, for `supervise`. Neither a busy machine nor a suspension costs the child."""

    def __init__(self, path: Path) -> None:
        path.write_bytes(bytes(_BYTES))
        self._shared = _mapped(path)
        self._clock: Callable[[], float] | None = None
        self._since = self._began = self._looked = 0.0

    def __call__(self, pid: int) -> bool:
        since, allowed, is_ending = self._shared.tolist()
        if not since or math.isinf(allowed):
            return False
        if time.monotonic() - self._looked < _SECONDS_BETWEEN_LOOKS:
            return False
        if self._clock is None:
            from ctkit.clocks import OwnClock  # psutil is slow to load

            self._clock = OwnClock(pid)
        self._looked, now = time.monotonic(), self._clock()
        if since != self._since:
            self._since, self._began = since, now
        return now - self._began > allowed + (_SECONDS_TO_END if is_ending else _GRACE_SECONDS)


def be_watched(path: Path) -> None:
    """In the child, with the path that its parent's `Watchdog` has."""
    global _shared, _is_undisturbed
    _shared, _is_undisturbed = _mapped(path), True


@contextlib.contextmanager
def due_in(seconds: float) -> Iterator[None]:
    """The block must have ended by then, unless it calls `postpone`."""
    postpone(seconds)
    try:
        yield
    finally:
        postpone(math.inf)


def postpone(seconds: float) -> None:
    _shared[_SINCE], _shared[_ALLOWED] = time.monotonic(), seconds


def note_ending() -> None:
    """The work is done, and a thread that the solver left must not keep the process alive."""
    _shared[_IS_ENDING] = 1
    postpone(0)


def note_stopping() -> None:
    global _is_undisturbed
    _is_undisturbed = False


def is_undisturbed() -> bool:
    """Whether this is a watched process that nobody has asked to stop."""
    return _is_undisturbed
