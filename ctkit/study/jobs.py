"""One job of a study: on cores of its own, and with its failure recorded instead of fatal."""

import contextlib
import logging
import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from ctkit.caveats import is_refusal
from ctkit.cores import reserved_cores
from ctkit.errors import CtkitError
from ctkit.files.hdf5 import failure_reason, write_failure
from ctkit.files.searches import SETTINGS, SUMMARY, searches_below
from ctkit.projector.devices import gpus_to_reserve

log = logging.getLogger(__name__)

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_SECONDS_FOR_LAST_WORDS = 5
# Someone stopped the study: the job is not at fault, and runs again next time.
_STOPS = {signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)}


def run_job(
    command: Sequence[str], *, threads: int = 1, record: str | None = None, device: str = "cpu"
) -> int:
    """The command's exit status; or 0 after a failure, if that was written to `record`."""
    with reserved_cores(threads, gpus_to_reserve(device)):
        status, reason = run_command(command, dict.fromkeys(_THREAD_LIMITS, str(threads)))
    if not reason or record is None or is_refusal(reason):  # which is no fault of the solver's
        return status
    earlier = (failure_reason(word) for word in command if word != record and _is_h5_file(word))
    flags = dict(pairwise(command))
    seed = int(text) if (text := flags.get("--seed", "")).isdecimal() else 0
    write_failure(record, next(filter(None, earlier), reason), flags.get("--name", ""), seed)
    log.warning(f"{record} records the failure, and the study goes on.")
    return 0


def _is_h5_file(word: str) -> bool:
    return word.endswith(".h5") and Path(word).is_file()


def run_command(
    command: Sequence[str], variables: Mapping[str, str] = {}, quiet: bool = False
) -> tuple[int, str]:
    """Its exit status, and why it failed. There is no reason if it succeeded or was stopped."""
    status, last_line = _run(
        command, {**os.environ, **variables}, subprocess.DEVNULL if quiet else None
    )
    if not status or -status in _STOPS or status - 128 in _STOPS:
        return 128 - status if status < 0 else status, ""
    if status < 0:
        hint = ", perhaps for lack of memory" if -status == 9 else ""
        return 128 - status, f"killed by {signal.Signals(-status).name}{hint}."
    return status, last_line.partition("error: ")[2] or last_line or f"exit status {status}"


def _run(
    command: Sequence[str], environment: dict[str, str], stdout: int | None
) -> tuple[int, str]:
    try:
        child = subprocess.Popen(
            command, env=environment, stdout=stdout, stderr=subprocess.PIPE, bufsize=0
        )
    except OSError as error:
        raise CtkitError(f"{command[0]} cannot be run: {error.strerror}. Check PATH.") from None
    last_line = ""

    def pass_on() -> None:
        nonlocal last_line
        # Unbuffered, since a thread that holds a buffer's lock keeps Python from ending.
        for line in child.stderr or ():
            with contextlib.suppress(OSError):
                os.write(2, line)
            text = line.decode(errors="replace").strip()
            # What a solver prints on its way out must not hide the cause.
            if "error: " in text or (text and not _is_ctkits_error(last_line)):
                last_line = text

    reader = threading.Thread(target=pass_on, daemon=True)
    try:
        reader.start()
        child.wait()
    except BaseException:
        child.terminate()
        child.wait()  # its cores stay reserved until it has gone
        raise
    finally:
        reader.join(_SECONDS_FOR_LAST_WORDS)  # an orphan of the solver's may hold the pipe for ever
    return child.returncode, last_line


def _is_ctkits_error(line: str) -> bool:
    return line.startswith("ctkit ") and "error: " in line


def failures(folder: str | os.PathLike[str], *, remove: bool = False) -> list[dict[str, str]]:
    """The failed jobs under a folder. Once their records are removed, make runs them again."""
    if not Path(folder).is_dir():
        raise CtkitError(f"{folder} is not a folder. Name the study's output folder.")
    reasons = {path: failure_reason(path) for path in sorted(Path(folder).rglob("*.h5"))}
    failed = {path: reason for path, reason in reasons.items() if reason is not None}
    for path in failed if remove else ():
        path.unlink()
    for path, search in searches_below(folder).items():
        if search.failure:
            failed[path] = f"not tuned: {search.failure}"
        if search.failure and remove and not search.ledger:
            (path / SETTINGS).unlink()
            (path / SUMMARY).unlink()
    return [{"file": str(path), "reason": reason} for path, reason in failed.items()]
