"""The failures that a user can mend."""

import difflib
import errno
import os
from collections.abc import Iterable, Sequence
from typing import Any


class CtkitError(Exception):
    """Bad input. The message names the file, the cause and the way out; commands exit with 1."""


class UsageError(CtkitError):
    """Flags that are missing or do not go together; commands exit with 2."""


class BusyError(CtkitError):
    """Another process is at work there. The same command may succeed later."""


class NoSliceError(CtkitError):
    """A sound DICOM file that is no axial CT slice, such as a localiser."""


class UnmetError(CtkitError):
    """The work is done and written, but an entry falls short. `rows` is the result."""

    def __init__(self, message: str, rows: list[dict[str, Any]]) -> None:
        super().__init__(message)
        self.rows = rows


def full_disk_in(messages: str) -> int | None:
    """The error number, if another process's messages say that it had no room to write."""
    numbers = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return next((number for number in numbers if os.strerror(number) in messages), None)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known word, or else all of them."""
    choices = sorted(known)
    if near := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean '{near[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names of a list that may be long."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
