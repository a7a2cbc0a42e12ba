"""Cores of one's own, so that jobs under a wall-clock budget do not slow each other."""

import contextlib
import getpass
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from ctkit.errors import CtkitError

_HELD = "CTKIT_HELD_CORES"
_POLL_SECONDS = 0.05
_CAN_PIN = hasattr(os, "sched_setaffinity")


def _usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if _CAN_PIN else list(range(os.cpu_count() or 1))


def _lock_folder() -> Path:
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    folder = Path(tempfile.gettempdir()) / f"ctkit-cores-{user}-{socket.gethostname()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


@contextlib.contextmanager
def reserved_cores(count: int) -> Iterator[list[int]]:
    """Wait for cores that no other job of this user holds, and keep this process on them.

    Children inherit them. The system drops the locks of a killed job. Where a process cannot be
    pinned, as on macOS, no more jobs run than there are cores for.
    """
    usable = _usable_cores()
    if count > len(usable):
        raise CtkitError(
            f"the job needs {count} cores to itself, but only {len(usable)} can be used here. "
            "Give it fewer threads."
        )
    if _HELD in os.environ:  # a parent reserved them, and would be waited for forever
        yield usable[:count]
        return
    with contextlib.ExitStack() as stack:
        cores = _wait_for(count, usable, stack)
        if _CAN_PIN:
            os.sched_setaffinity(0, cores)
            stack.callback(os.sched_setaffinity, 0, usable)
        os.environ[_HELD] = ",".join(map(str, cores))
        stack.callback(os.environ.pop, _HELD)
        yield cores


def _wait_for(count: int, usable: list[int], stack: contextlib.ExitStack) -> list[int]:
    folder = _lock_folder()
    while True:
        held: list[int] = []
        with contextlib.ExitStack() as attempt:
            for core in usable:
                with contextlib.suppress(Timeout):
                    attempt.enter_context(FileLock(folder / str(core)).acquire(blocking=False))
                    held.append(core)
                if len(held) == count:
                    stack.enter_context(attempt.pop_all())
                    return held
        # All or none, so two wide jobs cannot block each other; the jitter parts them.
        time.sleep(_POLL_SECONDS * (1 + os.urandom(1)[0] / 255))
