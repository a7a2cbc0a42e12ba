"""`lab scores`: iterations, or the tests of several workspaces, as the entries of one board."""

import contextlib
import json
import logging
from collections.abc import Sequence

from ctkit.caveats import Accept, Check, checked, warn
from ctkit.errors import CtkitError, UsageError, some, suggest
from ctkit.files.history import Step
from ctkit.files.scores import Scores, write_scores
from ctkit.files.streams import Location, as_list
from ctkit.files.tables import Row
from ctkit.lab.finalize import FINAL
from ctkit.lab.workspace.records import Record
from ctkit.lab.workspace.workspace import Folder, Workspace

log = logging.getLogger(__name__)

_FLATTERED = "these are validation scores, which flatter the iterations that were kept."


@checked
def lab_scores(
    folders: Folder | Sequence[Folder],
    output: Location,
    *,
    iterations: Sequence[int] = (),
    scans: str | None = None,
    test: bool = False,
    accept: Accept = (),
) -> None:
    """Write a `scores` file with an entry for each iteration, or with `test` for each workspace.

    `scans` names one of several validation or test files.
    """
    if test and iterations:
        raise UsageError("only the best iteration is tested. Leave out --iteration or --test.")
    spaces = list({w.folder: w for w in (Workspace(str(f)) for f in as_list(folders))}.values())
    with contextlib.ExitStack() as stack:
        files, rows, hashes = list[Scores](), list[Row](), set[str]()
        for workspace in spaces:
            number, sha256 = _chosen_file(workspace, scans, test)
            hashes.add(sha256)
            entries = {workspace.name: "final"} if test else _entries(workspace, iterations)
            for name, folder in entries.items():
                path = workspace.checked(f"{folder}/scores-{number}.h5")
                files.append(stack.enter_context(Scores(path)))
                label = f"{workspace.name} {name}" if len(spaces) > 1 and not test else name
                rows += [row | {"solver": label} for row in files[-1].rows()]
        if len(hashes) > 1:
            raise CtkitError("these workspaces were scored on different scans. Rank them apart.")
        if not test:
            warn(Check.VALIDATION, some([each.name for each in spaces]), _FLATTERED)
            for row in rows:
                row["warnings"] = " ".join(sorted({*row["warnings"].split(), Check.VALIDATION}))
        step, first = Step("lab scores", list(files), {"test": test}), files[0]
        write_scores(output, step, rows, first.settings, first.data_range, first.per_case())


def _chosen_file(workspace: Workspace, name: str | None, test: bool) -> tuple[int, str]:
    """Its number and its hash."""
    if test and not workspace.of_kind("final"):
        raise CtkitError(f"{workspace.name} has not been tested. Run 'ctkit lab finalize' first.")
    files = (
        json.loads(workspace.checked(FINAL).read_bytes())["test"]
        if test
        else workspace.manifest.val
    )
    names = [file["name"] for file in files]
    if name is None and len(names) > 1:
        raise UsageError(
            f"{workspace.name} has scores on {', '.join(names)}. Pick one with --scans."
        )
    if (name := name or names[0]) not in names:
        raise CtkitError(f"{workspace.name} has no scores on '{name}'. {suggest(name, names)}")
    return names.index(name) + 1, files[names.index(name)]["sha256"]


def _entries(workspace: Workspace, iterations: Sequence[int]) -> dict[str, str]:
    """The folder of each iteration that has a score, by a name that says what it changed."""
    records = list(map(workspace.record, iterations)) or workspace.records
    for record in records:
        if not record.val:
            log.warning(f"iteration {record.iteration} has no score: {record.cause.rstrip('.')}.")
    if not (finished := [record for record in records if record.val]):
        raise CtkitError(f"none of these iterations of {workspace.name} has a score. Name others.")
    return {_name(record): record.folder for record in finished}


def _name(record: Record) -> str:
    origin = "" if record.parent is None else f" (from {record.parent})"
    return f"{record.iteration}: {record.change}{origin}"
