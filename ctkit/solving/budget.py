"""Budgets: reading them, sharing them out, and enforcing them.

Whatever keeps to a budget reads the time from a `Deadline`. Work that is part of something larger,
such as the training in a lab job, is handed a deadline in place of a budget of its own.
"""

import contextlib
import math
import re
import signal
import threading
from collections.abc import Iterator

from ctkit import watchdog
from ctkit.clocks import CPU, TICK, WALL, IdleWatch, are_stopped, catch_up, now
from ctkit.errors import UsageError
from ctkit.projector.devices import wait_for_gpu

_SECONDS = {"ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "": 1}
_PART = r"(\d+\.?\d*(?:e-?\d+)?|\.\d+)\s*(ms|sec|s|min|m|h|$)\s*"
_LONGEST_ALARM = 1e8
_RINGS_AGAIN = 0.5  # seconds later, should a callback swallow the alarm
_LEAST_SECONDS = 1e-3
_TRAINING_OVERRUN = 1.05  # a last validation that runs slightly over is worth more than punctuality
_FIRST_BATCH_SHARE = 0.85  # later batches must fit its steps even if the machine slows a little
_SET_UP_SHARE = 0.3
_TRIAL_SHARE = 0.25  # of the time left, which is lost if the plan on trial does not fit
_LEAST_SHARE = 0.4  # of its fair time, kept for each case still to come


class Deadline:
    """`seconds` from now on a clock, less those that are `spent` already."""

    def __init__(self, seconds: float = math.inf, spent: float = 0.0, clock: str = WALL) -> None:
        wait_for_gpu()
        if clock != WALL:
            catch_up()
        self.seconds, self.clock, self._began = seconds, clock, now(clock) - spent

    def another(self, seconds: float, spent: float = 0.0) -> "Deadline":
        """On the same clock."""
        return Deadline(seconds, spent, self.clock)

    @property
    def elapsed(self) -> float:
        wait_for_gpu()
        return now(self.clock) - self._began

    def total(self) -> float:
        """`elapsed` for the record. It is dearer, since it looks for new child processes."""
        catch_up()
        return self.elapsed

    @property
    def remaining(self) -> float:
        """Seconds; infinite without a budget, and negative once it has passed."""
        return self.seconds - self.elapsed


Budget = str | float | Deadline | None


def parse_budget(budget: Budget, clock: str = WALL) -> float:
    """Seconds, from a number of them or from text such as 90s, 20m or 1h30m. None is no limit.

    4x20m is 20 minutes on each of 4 cores, and so 80 minutes of CPU time.
    """
    if budget is None:
        return math.inf
    if isinstance(budget, Deadline):
        return max(budget.remaining, _LEAST_SECONDS)
    cores, text = re.split(r"(?:^(\d+)x|^)", str(budget).strip().lower(), maxsplit=1)[1:]
    parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART})+", text) else []
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if seconds <= 0 or (len(parts) > 1 and not parts[-1][1]):
        raise UsageError(f"'{budget}' is not a budget. Write a time above 0, like 90s, 20m or 2h.")
    return seconds * (max(int(cores or 1), 1) if clock == CPU else 1)


class OutOfTime(BaseException):
    """Not an Exception, so that a solver's own handlers let it pass."""


@contextlib.contextmanager
def enforced(deadline: Deadline) -> Iterator[None]:
    """Raise OutOfTime in a block that outruns the deadline.

    A signal interrupts it at once. Off the main thread, and on Windows, the block ends first.
    """
    if (remaining := deadline.remaining) <= 0:
        raise OutOfTime
    can_signal = (
        hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    )
    if remaining > _LONGEST_ALARM or not can_signal:
        yield
        if deadline.remaining <= 0:
            raise OutOfTime
        return
    armed, ticks, idle = True, deadline.clock != WALL, IdleWatch(deadline.seconds)

    def interrupt(*_: object) -> None:
        if not armed:
            return
        left = deadline.remaining
        if not are_stopped() and (left <= 0 or (ticks and idle.hangs(deadline.elapsed))):
            raise OutOfTime
        watchdog.postpone(left)
        if not ticks:  # the clock has been stopped since the alarm was set
            signal.setitimer(signal.ITIMER_REAL, max(left, TICK * are_stopped()), _RINGS_AGAIN)

    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(
            signal.ITIMER_REAL, *((TICK, TICK) if ticks else (remaining, _RINGS_AGAIN))
        )
        with watchdog.due_in(remaining):
            yield
    finally:
        armed = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def training_deadlines(
    budget: Budget, spent: float, clock: str = WALL
) -> tuple[Deadline, Deadline]:
    """When training plans to end, and when it is stopped. A given deadline is never passed."""
    seconds = parse_budget(budget, clock) / (
        _TRAINING_OVERRUN if isinstance(budget, Deadline) else 1
    )
    return Deadline(seconds, spent, clock), Deadline(seconds * _TRAINING_OVERRUN, spent, clock)


class BatchBudget:
    """One deadline for all cases of a file.

    The first batch that takes steps gets its share of the time, and the others get the steps that
    it managed. So every case has the same work, and `--steps` repeats the run. If those steps
    followed a plan that they did not finish, the batch starts again with a plan that fits.
    """

    def __init__(self, deadline: Deadline, cases: int, max_steps: int | None) -> None:
        self.deadline, self.max_steps = deadline, max_steps
        self._cases, self._left, self._may_repeat = cases, cases, True
        self.allowed_steps: int | None = None
        self.has_cut_short = self._has_stepped = False

    def next_batch(self, cases: int) -> Deadline:
        self._left = max(self._left, cases)  # a folder's later files may fill up larger batches
        whole, allowed = self.deadline.seconds, self.deadline.remaining
        if math.isfinite(allowed) and not self._has_stepped:
            allowed *= _FIRST_BATCH_SHARE * cases / self._left
        elif math.isfinite(allowed):
            allowed -= whole * (_LEAST_SHARE * (self._left - cases) / self._cases + 0.02)
        return self.deadline.another(allowed)

    def trial(self, batch: Deadline) -> Deadline | None:
        if self._has_stepped:
            return None
        return batch.another(min(batch.seconds, _TRIAL_SHARE * self.deadline.remaining))

    def accepts(
        self,
        cases: int,
        batch: Deadline,
        steps: int,
        out_of_time: bool,
        set_up: float | None,
        planned: int = 0,
    ) -> bool:
        """False for a first batch that should run again, after a long set-up or too long a plan.

        `set_up` is the seconds that had passed when its first step ended.
        """
        if out_of_time and not self._has_stepped:
            if self._may_repeat and self._was_mostly_set_up(batch, set_up or 0):
                self._may_repeat = False
                return False
            if planned:
                self._shorten(planned, int(steps * self.next_batch(cases).seconds / batch.elapsed))
                return False
            self.max_steps = self.allowed_steps = steps
        self._left -= cases
        self._has_stepped |= steps > 0
        self.has_cut_short |= out_of_time
        return True

    def _was_mostly_set_up(self, batch: Deadline, set_up: float) -> bool:
        """And short enough to be worth running again."""
        return 4 * batch.elapsed < self.deadline.seconds and set_up > _SET_UP_SHARE * batch.elapsed

    def _shorten(self, planned: int, fitting: int) -> None:
        """The plan keeps at least one step. If even that does not fit, the case ends as a dnf."""
        self._has_stepped = True
        if fitting < planned:
            self.max_steps = self.allowed_steps = max(fitting, 1)
            self.has_cut_short = True
