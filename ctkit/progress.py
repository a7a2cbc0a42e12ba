"""Progress on long work: a bar in a terminal, and elsewhere a line now and then."""

import logging
import os
import sys
from typing import Any

from tqdm import tqdm

log = logging.getLogger(__name__)
"""The commands print this logger's notes even without --verbose."""

_SECONDS_BETWEEN_LINES = 30


class _Lines:
    """The file that a bar draws on when nobody is watching."""

    def write(self, text: str) -> None:
        if line := text.strip():
            log.info(line)

    def flush(self) -> None:
        pass


def progress(label: str, total: float | None, unit: str = "case", **options: Any) -> tqdm:
    is_a_job = "CTKIT_HELD_CORES" in os.environ  # of which several may share the terminal
    if sys.stderr is not None and sys.stderr.isatty() and not is_a_job:
        # The delay keeps the quick stages of a pipeline from drawing over each other.
        return tqdm(desc=label, total=total, unit=unit, leave=False, delay=1, **options)
    layout = "{desc} at {percentage:.0f}% after {elapsed}{postfix}" if total else "{desc}: {n_fmt}"
    return tqdm(
        desc=label,
        total=total,
        leave=False,
        file=_Lines(),
        bar_format=layout,
        position=0,  # or a bar within another would write the codes that move a cursor
        delay=_SECONDS_BETWEEN_LINES,
        mininterval=_SECONDS_BETWEEN_LINES,
        miniters=0,
    )


def announce(milestone: str) -> None:
    """Progress that is worth a line of its own, such as the end of a search's iteration."""
    log.info(milestone)
