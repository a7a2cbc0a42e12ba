"""The clocks that a budget can count, and telling a process that hangs from one that is slow."""

import contextlib
import math
import os
import signal
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from ctkit.errors import UsageError, suggest
from ctkit.threads import available_threads, extra_seconds

OWN, WALL, CPU = CLOCKS = "own", "wall", "cpu"
TICK = 0.1
"""The seconds between two looks at a clock that no alarm can wait for."""

_LEAST_IDLE_SECONDS = 10.0
_LEAST_BUSY_SHARE = 0.01
_CENSUS_SHARE = 0.005
_SHOWS_WAITS = Path("/proc/self/schedstat").exists()


def checked_clock(clock: str) -> str:
    if clock not in CLOCKS:
        raise UsageError(f"--clock cannot be '{clock}'. {suggest(str(clock), CLOCKS)}")
    return clock


def clock_on(device: str, asked: str) -> str:
    """CPU time says nothing of the work that a GPU does."""
    checked_clock(asked)
    return asked if device == "cpu" else WALL


class _Census:
    """Spaces out something dear, so that it takes a small share of the time."""

    def __init__(self) -> None:
        self.due, self._began = -math.inf, 0.0

    def is_due(self) -> bool:
        self._began = time.thread_time()
        return time.monotonic() >= self.due

    def done(self) -> None:
        self.due = time.monotonic() + (time.thread_time() - self._began) / _CENSUS_SHARE


class CpuClock:
    """The CPU seconds of a process: of all its threads, and of the processes that it starts."""

    def __init__(self, pid: int | None = None) -> None:
        self._pid, self._own, self._children = pid, 0.0, 0.0
        self.census, self.descendants = _Census(), list[psutil.Process]()
        self.reaped = 0.0
        """The seconds of the children that have ended."""

    def __call__(self) -> float:
        with contextlib.suppress(psutil.Error):
            if self.census.is_due():
                self.descendants = _descendants(self._pid)
                self.census.done()
            if self._pid is None:
                self._own, children = time.process_time(), sum(os.times()[2:4])
            else:
                times = psutil.Process(self._pid).cpu_times()
                self._own, children = sum(times[:2]), sum(times[2:4])
            self.reaped = children
            # Parents come first, so a child that ends meanwhile is missed once, not counted twice.
            for process in self.descendants:
                with contextlib.suppress(psutil.Error):
                    children += sum(process.cpu_times()[:4])
            self._children = max(self._children, children)
        return self._own + self._children


def _descendants(pid: int | None) -> list[psutil.Process]:
    if pid is None and hasattr(os, "waitid"):  # far quicker than psutil's walk over all processes
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return []
    return psutil.Process(pid).children(recursive=True)


class _Times(NamedTuple):
    cpu: float = 0.0
    waited: float = 0.0
    """For a core, which includes being throttled."""


def _thread_times(pid: int) -> dict[tuple[int, int], _Times]:
    """By the ids of the process and the thread. Those that end meanwhile are left out."""
    found = {}
    with contextlib.suppress(OSError, psutil.Error):
        if not _SHOWS_WAITS:
            threads = psutil.Process(pid).threads()
            return {(pid, each.id): _Times(each.user_time + each.system_time) for each in threads}
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError, ValueError):
                cpu, waited = (thread / "schedstat").read_bytes().split()[:2]
                found[pid, int(thread.name)] = _Times(int(cpu) / 1e9, int(waited) / 1e9)
    return found


class OwnClock:
    """The seconds that a process and its children would have taken on an idle machine.

    Each of these is a lower bound on that time, and the clock follows whichever is ahead:

    - the wall clock, less the time that threads waited for a core, which is exact if none did;
    - the CPU time of any one thread;
    - the CPU time of all threads, spread over the cores.

    A bound falls behind by a tick at most. So a thread that takes over the work counts from then
    on, while threads that only take turns on a core count once.
    """

    def __init__(self, pid: int | None = None) -> None:
        self._pid, self.cpu, self.census = pid, CpuClock(pid), _Census()
        self._seconds = self._shown = self._total = self._reaped = self._callers = 0.0
        self._wall, self._woken, self._caller = math.nan, -math.inf, 0
        self._threads: dict[tuple[int, int], _Times] = {}
        self._extra: dict[int, float] = {}
        self._behind: dict[object, float] = {}
        self._reading = threading.Lock()

    def __call__(self) -> float:
        if self._reading.locked():  # an alarm has interrupted a reading
            return self._shown
        with self._reading:
            if self.census.is_due() or self._caller != threading.get_ident():
                self._look()
                self.census.done()
            since = 0.0 if self._pid else _callers_seconds() - self._callers
            since = min(since, time.monotonic() - self._wall)
            self._shown = max(self._shown, self._seconds + since)
        return self._shown

    def _look(self) -> None:
        self._listen_for_waking()
        total, pid = self.cpu(), self._pid or os.getpid()
        threads = _thread_times(pid)
        for process in self.cpu.descendants:
            threads |= _thread_times(process.pid)
        wall = time.monotonic()
        if not math.isnan(self._wall):
            self._seconds += self._advance(wall - self._wall, total - self._total, threads)
        self._wall, self._total, self._threads = wall, total, threads
        self._extra, self._reaped = dict(extra_seconds), self.cpu.reaped
        self._caller, self._callers = threading.get_ident(), _callers_seconds()

    def _advance(self, wall: float, total: float, threads: dict[tuple[int, int], _Times]) -> float:
        gains: dict[object, float] = {}
        seen = waited = 0.0
        for key, times in threads.items():
            before = self._threads.get(key, _Times())
            extra = extra_seconds.get(key[1], 0.0) - self._extra.get(key[1], 0.0)
            gains[key] = times.cpu - before.cpu - extra
            seen += times.cpu - before.cpu
            waited += times.waited - before.waited
        # What has ended leaves only its CPU time, which is taken for that of one thread.
        has_ended = not self._threads.keys() <= threads.keys() or self.cpu.reaped != self._reaped
        ended = max(total - seen, 0.0) if has_ended else 0.0
        gains[CPU] = (total - ended) / available_threads()
        # Nothing records how long a process was stopped.
        knows_waits = _SHOWS_WAITS and self._woken < self._wall
        gains[WALL] = wall - waited - ended if knows_waits and not has_ended else 0.0
        ahead = {key: gain - self._behind.get(key, 0.0) for key, gain in gains.items()}
        step = max(0.0, *ahead.values())
        self._behind = {key: min(step - lead, TICK) for key, lead in ahead.items()}
        return min(step + ended, wall)

    def _listen_for_waking(self) -> None:
        if (
            _SHOWS_WAITS
            and threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGCONT) == signal.SIG_DFL
        ):
            signal.signal(signal.SIGCONT, self._note_waking)
            signal.siginterrupt(signal.SIGCONT, False)

    def _note_waking(self, *_: object) -> None:
        self._woken = time.monotonic()


def _callers_seconds() -> float:
    """What moves the clock between two looks: the CPU time of this thread and of ended children."""
    extra = extra_seconds.get(threading.get_native_id(), 0.0)
    return time.thread_time() - extra + sum(os.times()[2:4])


class IdleWatch:
    """A process that waits for ever would never use up its CPU time.

    It counts ticks and not seconds, so that a job which was suspended does not pass for idle.
    """

    def __init__(self, budget: float, tick: float = TICK) -> None:
        self._seconds, self._tick = max(budget, _LEAST_IDLE_SECONDS), tick
        self._since, self._ticks = 0.0, 0

    def hangs(self, cpu_seconds: float) -> bool:
        """Whether it has been all but idle for as long as its budget. Call it at each tick."""
        self._ticks += 1
        if cpu_seconds - self._since > _LEAST_BUSY_SHARE * self._seconds:
            self._since, self._ticks = cpu_seconds, 0
        return self._ticks * self._tick > self._seconds


_own_clock = OwnClock()


def now(clock: str) -> float:
    if clock == WALL:
        return time.monotonic()
    return _own_clock() if clock == OWN else _own_clock.cpu()


def catch_up() -> None:
    """Let the next reading miss no thread and no child, because it will be recorded."""
    _own_clock.census.due = _own_clock.cpu.census.due = -math.inf
