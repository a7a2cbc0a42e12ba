"""The data of a workspace: what the solver's process may read, and what only the scorer does."""

import contextlib
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ctkit.errors import CtkitError, UsageError, some
from ctkit.files.case_loop import case_loop, in_batches
from ctkit.files.cases import ScanBatch, Scans
from ctkit.files.hashes import any_among, image_hash, measurement_hash, patient_hashes
from ctkit.files.history import Step
from ctkit.files.pseudonyms import patient_group, patients_named, public_groups
from ctkit.files.streams import Location, Locations, as_list, is_standard_stream
from ctkit.files.writers import write_measurements
from ctkit.lab.workspace.ledger import file_hash
from ctkit.lab.workspace.records import FOLDER
from ctkit.seeds import derive_seed
from ctkit.solving.file_pairs import files_named

_MOST_HELD_OUT = 8


def _lasting_scans(location: Location) -> Scans:
    path = Path(str(location))
    if is_standard_stream(location) or path.is_fifo():
        raise UsageError("a workspace reads its data again later. Give files, not pipes.")
    return Scans(location)


def open_lasting(locations: Locations, stack: contextlib.ExitStack) -> list[Scans]:
    """Files, and the files of folders."""
    return [stack.enter_context(_lasting_scans(path)) for path in files_named(as_list(locations))]


def described(files: Sequence[Scans], workspace: Path) -> list[dict[str, Any]]:
    paths = [Path(file.name).resolve() for file in files]
    for index, file in enumerate(files):
        if twins := [other.name for other in files[:index] if other.sha256 == file.sha256]:
            raise CtkitError(f"{file.name} and {twins[0]} are the same data. Give it once.")
    stems = list(map(_public_stem, files))
    return [
        {
            "name": stem if stems.count(stem) == 1 else f"{stem}-{number}",
            "path": str(path),
            "relative": os.path.relpath(path, workspace) if path.drive == workspace.drive else "",
            "sha256": file.sha256,
            "cases": len(file),
        }
        for number, (file, path, stem) in enumerate(zip(files, paths, stems, strict=True), 1)
    ]


def with_folders(files: list[dict[str, Any]], locations: Locations) -> list[dict[str, Any]]:
    """Mark the described files of each folder, by a number, as its name may be a patient's."""
    marks: list[dict[str, str]] = []
    for number, location in enumerate(as_list(locations), 1):
        count = len(files_named([location]))
        marks += [{FOLDER: f"folder {number}"} if count > 1 else {}] * count
    return [file | mark for file, mark in zip(files, marks, strict=True)]


def _public_stem(file: Scans) -> str:
    """Pages and prompts show it, so a file that is named after a patient goes by their label."""
    stem = Path(file.name).stem
    labels = public_groups(file.case_ids, file.group_ids)
    # A short number may mean anything.
    named = [name for name in patients_named(stem, labels) if len(name) > 2]
    return labels[patient_group(min(named))] if named else stem


def places(file: dict[str, Any], workspace: Path) -> list[Path]:
    """Where a described file may be. It is still found if it moved along with the workspace."""
    both = [Path(file["path"]), (workspace / file["relative"]).resolve()]
    return [path for path in dict.fromkeys(both) if path.is_file()]


def located(file: dict[str, Any], workspace: Path) -> Path:
    found = places(file, workspace)
    for path in found:
        if file_hash(path) == file["sha256"]:
            return path
    fault = f"{found[0]} has changed" if found else f"{file['path']} is gone"
    raise CtkitError(f"{fault} since the workspace froze it. Restore it, or start a new workspace.")


def case_hashes(file: Scans) -> dict[str, set[str]]:
    """For each case, the hashes of its patient, its measurements and its truth."""
    return {
        case: {*patient_hashes(group), measurement_hash(file.sinograms([index])[0], file.geometry)}
        | ({image_hash(file.truths([index])[0])} if file.has_truth else set())
        for index, (case, group) in enumerate(zip(file.case_ids, file.group_ids, strict=True))
    }


def hashes_apart(
    files: Iterable[Scans],
    seen: Collection[str],
    seen_in: str,
    way_out: str = "'ctkit split' keeps them apart.",
) -> set[str]:
    """The hashes of files that share no patient, measurement or truth with those `seen`."""
    found: set[str] = set()
    for file in files:
        cases = case_hashes(file)
        if shared := [case for case, own in cases.items() if any_among(own, seen)]:
            raise CtkitError(
                f"{file.name} shares cases or patients with the {seen_in} data: {some(shared)}. "
                f"{way_out}"
            )
        found = found.union(*cases.values())
    return found


def held_out_groups(files: Sequence[Scans], count: int | None) -> list[str]:
    """Training patients that choose checkpoints. One held out of a file is held out of all.

    Files of one patient each count as one file.
    """
    singles = [file for file in files if len(set(file.group_ids)) == 1]
    pools = {file: set(file.group_ids) for file in files if file not in singles}
    pools |= {file: {single.group_ids[0] for single in singles} for file in singles[:1]}
    chosen: set[str] = set()
    for pool in pools.values():
        groups = sorted(pool, key=lambda group: derive_seed(0, "hold out", group))
        chosen.update(groups[: count or min(max(len(groups) // 10, 1), _MOST_HELD_OUT)])
    for file, pool in pools.items():
        if chosen >= pool:
            raise CtkitError(
                f"{file.name} has {len(set(file.group_ids))} patients, and none would be left to "
                "train on once some are held out to choose checkpoints. Give more patients, or a "
                "lower --holdout."
            )
    return sorted(chosen)


def copy_scans(file: Scans, output: Path, groups: Collection[str], *, judges: bool) -> None:
    """The cases of some groups. Only a copy that `judges` checkpoints keeps its held-out views."""
    cases = [index for index, group in enumerate(file.group_ids) if group in groups]

    def copy(places: range) -> ScanBatch:
        batch = file.read(cases[places.start : places.stop])
        return batch if judges else replace(batch, held_out=None, held_out_angles=None)

    with case_loop("scans", output) as loop:
        step, batches = Step("lab", [file]), in_batches(loop.choose(len(cases)))
        loop.write(step, map(copy, batches), geometry=file.geometry, window=file.window)


def copy_without_truth(files: Sequence[Scans], folder: Path, prefix: str) -> list[Path]:
    paths = [folder / f"{prefix}-{number}.h5" for number in range(1, len(files) + 1)]
    for file, path in zip(files, paths, strict=True):
        write_measurements(file, path)
    return paths
