"""One search of a study, from the making of its workspace to the export of what it found."""

import hashlib
import logging
import shlex
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from ctkit.caveats import is_refusal
from ctkit.errors import UsageError, full_disk_in
from ctkit.lab.export import export_failure, lab_export
from ctkit.lab.init import set_aside
from ctkit.lab.workspace.ledger import WORK, write_whole
from ctkit.lab.workspace.workspace import Workspace
from ctkit.study.jobs import run_command

log = logging.getLogger(__name__)

_CTKIT = [sys.executable, "-P", "-m", "ctkit"]


def tune(
    folder: Path, output: Path, init: Sequence[str], *, iterations: int, proposer: str
) -> None:
    """`init` are flags of `lab init`, and `proposer` those of `lab run`.

    A solver that cannot start is exported untuned. A proposer that fails is no fault of the
    solver's, and so is an error.
    """
    try:
        proposing = shlex.split(proposer)
    except ValueError as error:
        raise UsageError(f"--proposer is not a list of flags: {error}.") from None
    note, digest = (
        folder / WORK / "proposer",
        hashlib.sha256(shlex.join(proposing).encode()).hexdigest(),
    )
    if note.is_file() and note.read_text() != digest and len(Workspace(folder).records) > 1:
        set_aside(folder)  # or one solver would have had another proposer than the rest
    if reason := _failure(["lab", "init", str(folder), "--renew", *init]):
        if full_disk_in(reason) or is_refusal(reason):
            raise SystemExit(1)  # neither must leave a baseline untuned
        solver = dict(pairwise(init)).get("--solver", "").rpartition(":")[2]
        export_failure(output, solver, reason)
        log.warning(f"{solver} is not tuned. {output} records why, and the study goes on.")
        return
    write_whole(note, digest)
    if _failure(["lab", "run", str(folder), *proposing, "--iterations", str(iterations)]):
        log.warning(f"the search in {folder} stopped. Mend that, and run the study again.")
        raise SystemExit(1)  # 'lab run' has named the cause
    lab_export(folder, output, iterations=iterations)


def _failure(words: list[str]) -> str:
    status, reason = run_command([*_CTKIT, *words], quiet=True)
    if status and not reason:
        raise SystemExit(status)  # someone stopped it
    return reason
