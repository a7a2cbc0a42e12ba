"""`lab verify`: the chain, every file, every decision, and the scores that decide."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ctkit.errors import CtkitError, UsageError
from ctkit.lab import frozen
from ctkit.lab.finalize import FINAL
from ctkit.lab.goal import criterion_of
from ctkit.lab.iteration import geometries, is_same_score
from ctkit.lab.job.launch import recon_name
from ctkit.lab.job.score import metrics_of, scored
from ctkit.lab.luck import seed_noise
from ctkit.lab.verdict import judge
from ctkit.lab.workspace import data
from ctkit.lab.workspace.ledger import LedgerEntry, file_hash, files_under
from ctkit.lab.workspace.records import DISCARD, HEADROOM, KEEP, Record, value_of
from ctkit.lab.workspace.workspace import RECORDED_FOLDERS, Folder, Workspace, ledger_of

log = logging.getLogger(__name__)

_LEAST_HEAD = 8
_RESCORED = ("hr_raw", "hr", "ssim")


def lab_verify(folder: Folder, *, head: str | None = None) -> list[str]:
    """All that is wrong with a workspace. `head` is a ledger head that was noted elsewhere."""
    if head is not None and len(head := head.strip().lower()) < _LEAST_HEAD:
        raise UsageError(f"--head needs at least the first {_LEAST_HEAD} characters of a hash.")
    ledger = ledger_of(folder)
    with ledger.at_rest():
        entries, faults = ledger.read()
        present = [path for name in RECORDED_FOLDERS for path in files_under(ledger.folder / name)]
    faults += _file_faults(ledger.folder, entries, present)
    if head and not any(entry.hash.startswith(head) for entry in entries):
        faults.append(f"no entry has the hash {head}: the ledger was cut or written anew")
    if faults:
        return faults
    workspace = Workspace(folder)
    return [*_decision_faults(workspace), *_score_faults(workspace)]


def _file_faults(
    folder: Path, entries: Sequence[LedgerEntry], present: list[Path]
) -> Iterator[str]:
    recorded = {name: sha for entry in entries for name, sha in entry.files.items()}
    for name, sha in recorded.items():
        if not (folder / name).is_file():
            yield f"{name} is missing"
        elif file_hash(folder / name) != sha:
            yield f"{name} was edited"
    for path in present:
        name = path.relative_to(folder).as_posix()
        is_litter = path.name.startswith(".") or "__pycache__" in path.parts  # of viewers and tools
        if name not in recorded and not is_litter:
            yield f"{name} is not in the ledger"


def _decision_faults(workspace: Workspace) -> Iterator[str]:
    best, goal = None, workspace.manifest.goal
    for index, (record, entry) in enumerate(
        zip(workspace.records, workspace.of_kind("iteration"), strict=True)
    ):
        value = record.value
        if record.iteration != index:
            yield f"iteration {record.iteration} stands where {index} should"
        if record.goal != goal:
            yield f"iteration {record.iteration} went by another metric than the workspace"
        copies = [entry.data.get("value")]
        if goal.name == HEADROOM:
            copies = [entry.data.get("headroom"), record.headroom]
        if any(copy != value for copy in copies):
            yield f"the {goal.title} of iteration {record.iteration} is not that of its worst file"
        earlier = workspace.entries[: workspace.entries.index(entry)]
        seed_runs = workspace.seed_runs[: sum(each.kind == "seed" for each in earlier)]
        is_kept = _is_kept(workspace, record, best, seed_runs)
        if (record.status == KEEP) != is_kept:
            yield f"the status of iteration {record.iteration} does not follow from its score"
        if any(replace(record, val=run["val"]).value != run["value"] for run in record.reruns):
            yield f"a rerun of iteration {record.iteration} has not the score of its worst file"
        best = record if is_kept else best
    kinds = [entry.kind for entry in workspace.entries]
    if "seal" in kinds and {*kinds[kinds.index("seal") :]} - {"seal", "final"}:
        yield "the search went on after the seal"
    tested = [entry.data["iteration"] for entry in workspace.of_kind("seal")]
    if kinds.count("final") > min(len(tested), 1) or any(
        best is None or number != best.iteration for number in tested
    ):
        yield "the test was not one test of the validation-best"


def _is_kept(
    workspace: Workspace, record: Record, best: Record | None, seed_runs: Sequence[Record]
) -> bool:
    """The verdict again. In earlier releases, whose gains have no `against`, noise had no say."""
    noise = seed_noise(workspace.records, seed_runs) if "against" in record.gain else None
    again = replace(record, status=DISCARD)
    judge(again, best, noise, workspace.manifest.require)
    return again.status == KEEP


def _score_faults(workspace: Workspace) -> Iterator[str]:
    manifest = workspace.manifest
    changed = frozen.changed_parts(manifest.probes, geometries(workspace.frozen("val")))
    for part, sha in frozen.code_hashes(manifest.goal).items():
        if part in changed:
            yield f"the {part} gives other numbers than when the workspace was made"
        elif sha != manifest.code[part]:
            log.info(
                f"the {part}'s code has changed since 'ctkit lab init', but it gives the same "
                "numbers."
            )
    runs = [*workspace.records, *workspace.seed_runs]
    folders = [e.data["folder"] for kind in ("iteration", "seed") for e in workspace.of_kind(kind)]
    results = {folder: run.val for folder, run in zip(folders, runs, strict=True)}
    for record in workspace.records:
        results |= {record.rerun_folder(run["seed"]): run["val"] for run in record.reruns}
    for index, file in enumerate(manifest.val):
        claims = {folder: val[index] for folder, val in results.items() if val}
        yield from _rescored(workspace, file, index + 1, claims)
    for file in manifest.train:
        if data.places(file, workspace.folder):  # jobs read the copy in frozen/, so it may be gone
            yield from _rescored(workspace, file, 0, {})
    if workspace.of_kind("final"):
        for number, result in enumerate(
            json.loads(workspace.checked(FINAL).read_bytes())["test"], 1
        ):
            yield from _rescored(workspace, result, number, {"final": result})


def _rescored(
    workspace: Workspace, file: dict[str, Any], number: int, claims: dict[str, dict[str, Any]]
) -> Iterator[str]:
    if not data.places(file, workspace.folder):
        yield f"{file['path']} is gone, so the scores on it cannot be computed again"
        return
    try:
        scans = data.located(file, workspace.folder)
    except CtkitError as error:
        yield str(error).partition(". Restore")[0]
        return
    for folder, claim in claims.items():
        required = claim.get("required", {})
        recon = workspace.folder / folder / recon_name(number)
        again, rows = scored(recon, scans, criterion=criterion_of(workspace))
        again, claim = again | metrics_of(rows, required), claim | required
        compared = [(name, claim[name], again[name], 1.0) for name in (*_RESCORED, *required)]
        compared += [
            (workspace.manifest.goal.name, value_of(claim), again["value"], workspace.unit)
        ]
        for metric, stated, found, unit in compared:
            if not is_same_score(stated, found, unit):
                yield f"{folder} states {metric} {stated} on {file['name']}, but scores {found}"
                break
