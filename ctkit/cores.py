"""Cores and a GPU of one's own, so that jobs under a budget do not slow each other."""

import contextlib
import getpass
import os
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from ctkit.errors import CtkitError

_HELD, _HELD_GPU = "CTKIT_HELD_CORES", "CTKIT_HELD_GPU"
_POLL_SECONDS = 0.05
_CAN_PIN = hasattr(os, "sched_setaffinity")


def _usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if _CAN_PIN else list(range(os.cpu_count() or 1))


def _lock_folder() -> Path:
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    folder = Path(tempfile.gettempdir()) / f"ctkit-cores-{user}-{socket.gethostname()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


class Gpus(NamedTuple):
    """A job needs one of these. They are named as in CUDA_VISIBLE_DEVICES."""

    names: Sequence[str] = ()
    hides_others: bool = True


def holds_a_gpu() -> bool:
    """Whether this process, or a parent, has reserved one."""
    return _HELD_GPU in os.environ


@contextlib.contextmanager
def reserved_cores(count: int, gpus: Gpus | None = None) -> Iterator[list[int]]:
    """Wait for cores, and a GPU, that no other job of this user holds, and keep to them.

    Children inherit them. The system drops the locks of a killed job. Where a process cannot be
    pinned, as on macOS, no more jobs run than there are cores for.
    """
    usable, gpus = _usable_cores(), gpus or Gpus()
    if count > len(usable):
        raise CtkitError(
            f"the job needs {count} cores to itself, but only {len(usable)} can be used here. "
            "Give it fewer threads."
        )
    # What a parent has reserved would be waited for forever.
    cores = [] if _HELD in os.environ else list(map(str, usable))
    names = [] if _HELD_GPU in os.environ else gpus.names
    # Slurm shows each allocation its own GPUs, numbered from 0.
    allocation = "-".join(os.environ.get(f"SLURM_{part}_ID", "") for part in ("JOB", "STEP"))
    locks = {f"gpu-{allocation}-{name.replace('/', '-')}": name for name in names}
    with contextlib.ExitStack() as stack:
        own, gpu = _wait_for([(cores, count), (list(locks), 1)], stack)
        if own:
            _set_variable(_HELD, ",".join(own), stack)
            if _CAN_PIN:
                os.sched_setaffinity(0, map(int, own))
                stack.callback(os.sched_setaffinity, 0, usable)
        if gpu:
            _set_variable(_HELD_GPU, locks[gpu[0]], stack)
            if gpus.hides_others:
                _set_variable("CUDA_VISIBLE_DEVICES", locks[gpu[0]], stack)
        yield list(map(int, own)) or usable[:count]


def _set_variable(name: str, value: str, stack: contextlib.ExitStack) -> None:
    if name in os.environ:
        stack.callback(os.environ.__setitem__, name, os.environ[name])
    else:
        stack.callback(os.environ.pop, name)
    os.environ[name] = value


def _wait_for(needs: list[tuple[list[str], int]], stack: contextlib.ExitStack) -> list[list[str]]:
    """For each need, that many of its locks. One without locks is met at once."""
    while True:
        with contextlib.ExitStack() as attempt:
            held = [_free_ones(names, count, attempt) for names, count in needs]
            pairs = zip(held, needs, strict=True)
            if all(len(got) == count or not names for got, (names, count) in pairs):
                stack.enter_context(attempt.pop_all())
                return held
        # All or none, so two wide jobs cannot block each other; the jitter parts them.
        time.sleep(_POLL_SECONDS * (1 + os.urandom(1)[0] / 255))


def _free_ones(names: list[str], count: int, attempt: contextlib.ExitStack) -> list[str]:
    held: list[str] = []
    for name in names:
        if len(held) < count:
            with contextlib.suppress(Timeout):
                attempt.enter_context(FileLock(_lock_folder() / name).acquire(blocking=False))
                held.append(name)
    return held
