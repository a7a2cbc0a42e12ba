"""One make at a time in an output folder. A second would take the first one's stamps and files.

The folder is in use while a process shares the lock on OUT/.settings/lock. Make cannot hold a lock,
so a small process does until make ends. So does each job, since jobs can outlive a killed make.
The file also names make's process, which still tells on one host where files cannot be locked.
"""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import psutil

from ctkit.errors import CtkitError
from ctkit.files.atomic import turn_in
from ctkit.supervisor import python_module, wait_for_end

if sys.platform != "win32":
    import fcntl

_POLL_SECONDS = 0.1
_SECONDS_TO_LET_GO = 5  # for the process that holds the lock of a make that has just ended


def claim(out: str, make: int) -> None:
    """For as long as the process `make` lives. A make that it starts may work there too."""
    (path := Path(out, ".settings", "lock")).parent.mkdir(parents=True, exist_ok=True)
    with turn_in(path.parent), path.open("a+") as lock:
        owner = path.read_text()
        process = _process(owner)
        if process and process in [each.pid for each in psutil.Process().parents()]:
            return
        if process or not _wait_until_free(lock):
            host, pid, *_ = [*owner.split(), "?", "?"]
            raise CtkitError(
                f"another make, or a job of it, is working in {out} (process {pid} on {host}). "
                "Wait until it has ended, or give another OUT."
            )
        _lock(lock, shared=True)
        lock.truncate(0)
        lock.write(_describe(make))
        subprocess.Popen(
            python_module(__name__, str(make)),
            stdin=lock,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )


@contextlib.contextmanager
def shared_with_make() -> Iterator[None]:
    """Keep other makes out of the folder that common.mk names, if this job is a study's."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(KeyError, OSError):
            path = Path(os.environ["CTKIT_STUDY_OUT"], ".settings", "lock")
            _lock(stack.enter_context(path.open()), shared=True)
        yield


def _lock(file: IO[str], shared: bool) -> bool:
    """True also where files cannot be locked."""
    try:
        if sys.platform != "win32":
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _wait_until_free(lock: IO[str]) -> bool:
    end = time.monotonic() + _SECONDS_TO_LET_GO
    while not _lock(lock, shared=False):
        if time.monotonic() > end:
            return False
        time.sleep(_POLL_SECONDS / 2)
    return True


def _describe(pid: int) -> str:
    """Empty once it has ended. Its start tells it from a later process with its number."""
    with contextlib.suppress(psutil.Error):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return f"{socket.gethostname()} {pid} {process.create_time() - psutil.boot_time():.1f}"
    return ""


def _process(owner: str) -> int:
    """The number of the process so described, if it still runs on this host; or else 0."""
    match owner.split():
        case [_, pid, _] if pid.isdecimal() and _describe(int(pid)) == owner:
            return int(pid)
    return 0


if __name__ == "__main__":  # standard input is the locked file
    wait_for_end(int(sys.argv[1]), _POLL_SECONDS)
