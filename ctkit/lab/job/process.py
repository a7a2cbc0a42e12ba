"""Running a child that is killed, with all that it started, when its time is up."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from ctkit.clocks import CPU, WALL, CpuClock, IdleWatch
from ctkit.watchdog import kill_descendants

_KEPT_BYTES = 1 << 16
_START_UP_SECONDS = 900
_POLL_SECONDS = 0.02
_CENSUS_SECONDS = 0.5


@dataclass(frozen=True)
class Ended:
    code: int | None
    """None if it was killed at the limit."""
    seconds: float
    output: str
    """The end of its standard output and error."""


def supervise(
    command: Sequence[str] | str,
    *,
    folder: Path,
    environment: Mapping[str, str],
    seconds: float,
    clock: str = WALL,
    threads: int = 1,
    has_started: Callable[[], bool] = lambda: True,
    stdin: IO[bytes] | int = subprocess.PIPE,
) -> Ended:
    """The clock runs once `has_started`. A text is a shell's command line.

    Unless it is given another, the child's input is a pipe that closes when this process ends.
    """
    child = subprocess.Popen(
        command,
        shell=isinstance(command, str),
        cwd=folder,
        env=environment,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    tail, family = bytearray(), set[psutil.Process]()
    reader = threading.Thread(target=_keep_tail, args=(child.stdout, tail), daemon=True)
    read = _clock_of(child.pid, clock, threads)
    idle, launched = IdleWatch(seconds, _POLL_SECONDS), time.monotonic()
    began, started, counted = read(), False, 0.0
    try:
        reader.start()
        while (code := child.poll()) is None:
            now = time.monotonic()
            if not started and has_started():
                began, started = read(), True
            if started and ((spent := read() - began) > seconds or idle.hangs(spent)):
                break
            if not started and now - launched > _START_UP_SECONDS:
                break
            if now - counted > _CENSUS_SECONDS:  # to know those that leave the group, and orphans
                family, counted = {p for p in family if p.is_running()} | _descendants(child), now
            time.sleep(_POLL_SECONDS)
        spent = read() - began
    finally:
        _kill(child, family)
        if child.stdin:
            child.stdin.close()
    reader.join(1)
    return Ended(code, spent, bytes(tail).decode(errors="replace"))


def _clock_of(pid: int, clock: str, threads: int) -> Callable[[], float]:
    if clock == WALL:
        return time.monotonic
    cpu = CpuClock(pid)
    if clock == CPU:
        return cpu
    # A lower bound on the child's own time, so that no child is killed early.
    return lambda: cpu() / threads


def _keep_tail(pipe: IO[bytes], tail: bytearray) -> None:
    with pipe:
        while block := os.read(pipe.fileno(), _KEPT_BYTES):
            tail[:] = (tail + block)[-_KEPT_BYTES:]


def _descendants(child: subprocess.Popen) -> set[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        if child.returncode is None:  # afterwards, its id could be a stranger's
            return set(psutil.Process(child.pid).children(recursive=True))
    return set()


def _kill(child: subprocess.Popen, family: set[psutil.Process]) -> None:
    family = family | _descendants(child)
    if hasattr(os, "killpg"):
        with contextlib.suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()
    child.wait()


def die_with_parent() -> None:
    """In a supervised child: end, with all descendants, once the parent's pipe closes."""
    pipe = os.dup(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)

    def watch() -> None:
        os.read(pipe, 1)
        kill_descendants()
        if hasattr(os, "killpg"):
            os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
