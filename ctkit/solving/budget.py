"""Wall-clock budgets: reading them, keeping to them, and enforcing them."""

import contextlib
import math
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator

import numpy as np

from ctkit.errors import UsageError
from ctkit.projector import Projector

_SECONDS = {"ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "": 1}
_PART = r"(\d+\.?\d*(?:e-?\d+)?|\.\d+)\s*(ms|sec|s|min|m|h|$)\s*"
_LONGEST_ALARM = 1e8


def parse_budget(budget: str | float | None) -> float:
    """Seconds, from a number of them or from text such as 90s, 20m or 1h30m. None is no limit."""
    if budget is None:
        return math.inf
    text = str(budget).strip().lower()
    parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART})+", text) else []
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if seconds <= 0 or (len(parts) > 1 and not parts[-1][1]):
        raise UsageError(f"'{budget}' is not a budget. Write a time above 0, like 90s, 20m or 2h.")
    return seconds


class Deadline:
    def __init__(self, seconds: float = math.inf) -> None:
        self._end = time.monotonic() + seconds

    @property
    def remaining(self) -> float:
        """Seconds; infinite without a budget, and negative once it has passed."""
        return self._end - time.monotonic()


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
    armed = True

    def interrupt(*_: object) -> None:
        if armed:
            raise OutOfTime

    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, remaining, 0.5)  # again, should a callback swallow it
        yield
    finally:
        armed = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def warm_up(A: Projector) -> None:
    """Load or compile the kernels before the clock starts: that is not the solver's time."""
    if A.device == "cpu" and "torch" in sys.modules:
        _warm_up_blocks()
    if A.backend == "cpu":
        A = A.for_geometry(A.geometry.replace(angles=[0.1], image_size=2))
    for cases in (1, 8, 16):
        sinogram = A(np.ones((cases, *A.geometry.image_shape), np.float32))
        A.T(sinogram)
        A.fbp(sinogram)


def _warm_up_blocks() -> None:
    """All that have CPU kernels, as the lab loads its solver later. None draws random numbers."""
    import torch

    from ctkit.solving.blocks.bilateral import BilateralFilter
    from ctkit.solving.blocks.radial_basis import RadialBasis

    with torch.enable_grad():
        for block in (BilateralFilter(), RadialBasis(2)):
            block(torch.ones(1, 2, 4, 4)).sum().backward()
