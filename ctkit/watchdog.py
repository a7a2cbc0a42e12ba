"""Going on in a child process, so that a solver's crash, exit or hang in C is still reported.

The two processes share a few numbers: when the child is overdue, and how it means to end.
"""

import contextlib
import math
import mmap
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterator

from ctkit.errors import CtkitError

_DUE, _ALLOWED, _STATUS, _STOPPING = range(4)
_TICK = 0.25
_GRACE_SECONDS = 20.0
"""A long call into C may pass a deadline, and still end as a mere dnf."""
_SECONDS_TO_END = 3.0
STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]

_shared = memoryview(bytearray(4 * 8)).cast("d")


def watch(solver: str) -> None:
    """Return in the child. The parent ends as the child does, or raises if that ends by accident.

    Call it before any thread is started, as NumPy and torch do.
    """
    global _shared
    if not hasattr(os, "fork"):
        return
    _shared = memoryview(mmap.mmap(-1, 4 * 8)).cast("d")
    _shared[_DUE], _shared[_STATUS] = math.inf, math.nan
    (parent_gone, parent_lives), (child_gone, child_lives) = os.pipe(), os.pipe()
    if (child := os.fork()) == 0:
        os.close(parent_lives)
        threading.Thread(target=_die_with_parent, args=[parent_gone], daemon=True).start()
        return
    os.close(child_lives)
    code, stop = _wait_for(child, child_gone)
    if not math.isnan(status := _shared[_STATUS]):
        os._exit(int(status))  # all is said, whatever a library did on its way out
    if stop := stop or (-code if code is not None and -code in STOPS else 0):
        raise SystemExit(128 + stop)
    if code is None:
        raise CtkitError(f"{solver} ran past its budget, and could not be interrupted. Mend it.")
    raise CtkitError(f"the process that ran {solver} {cause_of_exit(code)}. Mend the solver.")


def _wait_for(child: int, gone: int) -> tuple[int | None, int]:
    """The child's exit code, or None if it had to be killed; and the signal that asked for that."""
    stops: list[int] = []
    for number in STOPS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: stops.append(number))
    late, was_told = 0.0, False  # ticks are counted, so that being suspended costs nothing
    overrun = _Overrun(child)
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if select.select([gone], [], [], _TICK)[0]:
            time.sleep(_TICK / 100)
            continue
        if stops and not was_told:
            time.sleep(_TICK)  # a terminal signals both, and a second signal would cut clean-up
            was_told = True
            if not _shared[_STOPPING]:
                os.kill(child, stops[0])
        is_ending = not math.isnan(_shared[_STATUS])
        late = late + _TICK if stops or is_ending else 0
        if max(late, overrun.seconds()) > (_SECONDS_TO_END if is_ending else _GRACE_SECONDS):
            kill_descendants()
            os.waitpid(child, 0)
            return None, stops[0] if stops else 0
    return os.waitstatus_to_exitcode(ended[1]), stops[0] if stops else 0


class _Overrun:
    """How far the child is past its time. A busy machine, or being suspended, costs it nothing."""

    def __init__(self, child: int) -> None:
        self._child, self._due, self._began = child, math.inf, 0.0
        self._clock: Callable[[], float] | None = None

    def seconds(self) -> float:
        if math.isinf(due := _shared[_DUE]):
            return 0.0
        if self._clock is None:
            from ctkit.clocks import OwnClock  # psutil is slow to load

            self._clock = OwnClock(self._child)
        now = self._clock()
        if due != self._due:
            self._due, self._began = due, now
        return now - self._began - _shared[_ALLOWED]


def _die_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    kill_descendants()
    os._exit(1)


@contextlib.contextmanager
def due_in(seconds: float) -> Iterator[None]:
    """The block must have ended by then, unless it calls `postpone`."""
    postpone(seconds)
    try:
        yield
    finally:
        postpone(math.inf)


def postpone(seconds: float) -> None:
    _shared[_DUE], _shared[_ALLOWED] = time.monotonic() + seconds, seconds


def note_stopping() -> None:
    _shared[_STOPPING] = 1


def is_undisturbed() -> bool:
    """Whether this is a watched process that nobody has asked to stop."""
    return math.isnan(_shared[_STATUS]) and not _shared[_STOPPING]


def note_status(status: int) -> None:
    _shared[_STATUS] = status


def kill_descendants() -> None:
    import psutil

    for member in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            member.kill()


def cause_of_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    hint = ", as happens when memory runs out" if -code == 9 else ""
    return f"was ended by signal {-code} ({signal.strsignal(-code)}){hint}"
