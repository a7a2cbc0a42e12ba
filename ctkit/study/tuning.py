"""One search of a study, from the making of its workspace to the export of what it found."""

import hashlib
import logging
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from filelock import FileLock

from ctkit.errors import UsageError
from ctkit.failures import Failure
from ctkit.lab.export import export_failure, lab_export
from ctkit.lab.init import set_aside
from ctkit.lab.workspace.ledger import WORK, write_whole
from ctkit.lab.workspace.workspace import Workspace
from ctkit.study.jobs import in_a_child, run_command
from ctkit.supervisor import python_module

log = logging.getLogger(__name__)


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
    folder.parent.mkdir(parents=True, exist_ok=True)
    # A second search of one workspace waits for the first, and then finds its work done.
    with FileLock(folder.resolve().with_name(f".{folder.resolve().name}.lock")):
        _search(folder, output, init, iterations, proposing)


def _search(
    folder: Path, output: Path, init: Sequence[str], iterations: int, proposing: list[str]
) -> None:
    note = folder / WORK / "proposer"
    digest = hashlib.sha256(shlex.join(proposing).encode()).hexdigest()
    if note.is_file() and note.read_text() != digest and len(Workspace(folder).records) > 1:
        set_aside(folder)  # or one solver would have had another proposer than the rest
    if failure := _lab("init", str(folder), "--renew", *init):
        if failure.stops_a_study:
            raise SystemExit(failure.status)  # 'lab init' has named the cause
        export_failure(output, output.name, failure.message)
        log.warning(f"{output.name} is not tuned. {output} records why, and the study goes on.")
        return
    write_whole(note, digest)
    if failure := _lab("run", str(folder), *proposing, "--iterations", str(iterations)):
        log.warning(f"the search in {folder} stopped. Mend that, and run the study again.")
        raise SystemExit(failure.status)
    lab_export(folder, output, iterations=iterations)


def _lab(*words: str) -> Failure | None:
    return run_command(python_module("ctkit", "lab", *words), partial(in_a_child, quiet=True))
