"""Running a child process that ends, with all that it started, when its time or its parent does."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil

from ctkit.clocks import CPU, WALL, CpuClock, IdleWatch
from ctkit.confinement import Confinement, start_confined
from ctkit.errors import CtkitError
from ctkit.files.atomic import temporary_folder

_PARENT = "CTKIT_PARENT"
# `die_with_parent` for a shell in a process group of its own.
_WATCH_THE_PARENT = "( (while kill -0 $PPID; do sleep 1; done; kill -9 0) >/dev/null 2>&1 & )\n"
_KEPT_BYTES = 1 << 16
_START_UP_SECONDS = 900
_POLL_SECONDS = 0.02
_CENSUS_SECONDS = 0.5
_SECONDS_TO_NOTICE_A_STOP = 0.5
_SECONDS_TO_CLEAN_UP = 20.0


@dataclass(frozen=True)
class Ended:
    code: int | None
    """None if it was killed for being overdue."""
    output: str = ""
    """The end of its standard output and error, if it ran in the background."""


class TimeLimit:
    """For `supervise`: so many seconds on a clock, from the moment when `has_started`."""

    def __init__(
        self,
        seconds: float,
        clock: str = WALL,
        threads: int = 1,
        has_started: Callable[[], bool] = lambda: True,
    ) -> None:
        self._seconds, self._clock, self._threads = seconds, clock, threads
        self._has_started, self._made = has_started, time.monotonic()
        self._idle = IdleWatch(seconds, _POLL_SECONDS)
        self._read: Callable[[], float] | None = None
        self._began = self.spent = 0.0

    def __call__(self, pid: int) -> bool:
        if self._read is None:
            if not self._has_started():
                return time.monotonic() - self._made > _START_UP_SECONDS
            self._read = self._clock_of(pid)
            self._began = self._read()
        self.spent = self._read() - self._began
        return self.spent > self._seconds or self._idle.hangs(self.spent)

    def _clock_of(self, pid: int) -> Callable[[], float]:
        if self._clock == WALL:
            return time.monotonic
        cpu = CpuClock(pid)
        if self._clock == CPU:
            return cpu
        # A lower bound on the child's own time, so that no child is killed early.
        return lambda: cpu() / self._threads


def supervise(
    command: Sequence[str] | str,
    *,
    environment: Mapping[str, str],
    folder: Path | None = None,
    confinement: Confinement | None = None,
    is_overdue: Callable[[int], bool] = lambda pid: False,
    in_background: bool = True,
    stdin: IO[bytes] | int | None = subprocess.DEVNULL,
    stdout: int | None = None,
) -> Ended:
    """A text is a shell's command line. `is_overdue` is asked many times a second.

    In the background, the child's output is kept, and an interruption kills it at once. Otherwise
    it shares this process's terminal, and is given time to clean up.
    """
    options: dict[str, Any] = {"shell": isinstance(command, str), "cwd": folder, "stdin": stdin}
    if in_background:
        options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        options |= {"start_new_session": True}
        if isinstance(command, str) and os.name == "posix":
            command = _WATCH_THE_PARENT + command
    else:
        options |= {"stdout": stdout, "close_fds": False}  # an input may be /dev/fd/63
    environment = {**environment, _PARENT: str(os.getpid())}
    with contextlib.ExitStack() as stack:
        try:
            if confinement:
                scratch = stack.enter_context(temporary_folder())
                child = start_confined(command, confinement, environment, scratch, **options)
                stack.callback(confinement.remove_links)
            else:
                child = subprocess.Popen(command, env=environment, **options)
        except (FileNotFoundError, PermissionError) as error:
            raise CtkitError(f"{command[0]} cannot be run: {error.strerror}. Check PATH.") from None
        return _watch(child, is_overdue, in_background)


def _watch(
    child: subprocess.Popen, is_overdue: Callable[[int], bool], in_background: bool
) -> Ended:
    tail, family, counted = bytearray(), set[psutil.Process](), time.monotonic()
    reader = threading.Thread(target=_keep_tail, args=(child.stdout, tail), daemon=True)
    try:
        reader.start()
        while (code := child.poll()) is None and not is_overdue(child.pid):
            # Processes that leave the group, or are orphaned, can later be found in no other way.
            if time.monotonic() - counted > _CENSUS_SECONDS:
                family = {member for member in family if member.is_running()} | _descendants(child)
                counted = time.monotonic()
            time.sleep(_POLL_SECONDS)
    except BaseException:
        if not in_background:
            _let_clean_up(child)
        raise
    finally:
        _kill(child, family, in_background)
    reader.join(1)
    return Ended(code, bytes(tail).decode(errors="replace"))


def _let_clean_up(child: subprocess.Popen) -> None:
    """A terminal signals the child too, and a second signal would cut its clean-up short."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_SECONDS_TO_NOTICE_A_STOP)
    child.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_SECONDS_TO_CLEAN_UP)


def _keep_tail(pipe: IO[bytes] | None, tail: bytearray) -> None:
    if pipe is None:
        return
    with pipe:
        while block := os.read(pipe.fileno(), _KEPT_BYTES):
            tail[:] = (tail + block)[-_KEPT_BYTES:]


def _descendants(child: subprocess.Popen) -> set[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        if child.returncode is None:  # afterwards, its id could be a stranger's
            return set(psutil.Process(child.pid).children(recursive=True))
    return set()


def _kill(child: subprocess.Popen, family: set[psutil.Process], has_own_group: bool) -> None:
    family = family | _descendants(child)
    if has_own_group and hasattr(os, "killpg"):
        with contextlib.suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()
    child.wait()


def python_module(name: str, *arguments: str) -> list[str]:
    """The command that runs a module. Give it `own_ctkit` too."""
    return [sys.executable, "-P", "-m", name, *arguments]


def own_ctkit() -> dict[str, str]:
    """The variable that makes a child import what this process does, from any folder."""
    return {"PYTHONPATH": os.pathsep.join(str(Path(path).resolve()) for path in sys.path)}


def wait_for_end(pid: int, poll_seconds: float) -> None:
    """Unlike psutil's own wait, this does not go on until the process's parent has collected it."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(poll_seconds)


def die_with_parent() -> None:
    """In a child: end, with all descendants, if the parent is killed outright."""
    pid = int(os.environ.pop(_PARENT))

    def watch() -> None:
        wait_for_end(pid, _CENSUS_SECONDS / 2)
        kill_descendants()
        if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
            os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def kill_descendants() -> None:
    for member in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            member.kill()


def cause_of_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    cause = f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"{cause}, as happens when memory runs out" if -code == 9 else cause
