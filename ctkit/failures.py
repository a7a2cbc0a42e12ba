"""A command's failure as a value, so that another process need not read it from the messages."""

import contextlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from ctkit.caveats import RefusalError
from ctkit.errors import BusyError, CtkitError, UsageError, full_disk_in

FAILURE_FILE = "CTKIT_FAILURE_FILE"
"""The variable by which a study's job asks a command to write its failure to a file."""


@dataclass(frozen=True, kw_only=True)
class Failure:
    message: str
    status: int = 1
    stops_a_study: bool = False
    """It is no fault of a solver's, and so must not be held against one."""
    solver: str = ""
    seed: int = 0
    """These two are those of the run that failed, if it was one."""

    def to_json(self) -> str:
        return json.dumps(asdict(self))


class FailureError(CtkitError):
    """Raises a failure again, such as that of a child."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def failure_of(error: Exception) -> Failure:
    if isinstance(error, FailureError):
        return error.failure
    message = _message(error)
    return Failure(
        message=message,
        status=2 if isinstance(error, UsageError) else 1,
        stops_a_study=isinstance(error, RefusalError | BusyError) or bool(full_disk_in(message)),
    )


def _message(error: Exception) -> str:
    if isinstance(error, CtkitError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory. Use smaller images or a smaller batch."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"{type(error).__name__}: {error} (set CTKIT_DEBUG=1 for the traceback)"


def is_in_a_job() -> bool:
    """Whether `ctkit study job` runs this command, which then confines its solver."""
    return FAILURE_FILE in os.environ


def tell_the_job(failure: Failure) -> None:
    if is_in_a_job():
        with contextlib.suppress(OSError):  # the job then goes by the exit status
            Path(os.environ[FAILURE_FILE]).write_text(failure.to_json())
