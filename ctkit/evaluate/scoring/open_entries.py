"""From the files and folders that `score` is given to its entries."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from ctkit.caveats import Check, RefusalError, warn
from ctkit.errors import CtkitError, UsageError
from ctkit.evaluate.scoring.case import Case
from ctkit.evaluate.scoring.corrected import is_of_other_measurements, require_truth_for, version_of
from ctkit.evaluate.scoring.entry import Entry, InvalidEntry, invalid_for
from ctkit.evaluate.scoring.hide_patients import entry_name, without_patients
from ctkit.evaluate.scoring.image_files import history_inputs, open_stacks
from ctkit.evaluate.scoring.join import BY_BLIND_ID, join_cases
from ctkit.evaluate.scoring.names import declare_seeds, named_entries
from ctkit.evaluate.scoring.pooling import check_pooled
from ctkit.evaluate.scoring.scan_cases import are_scans, have_held_out_views, scanned
from ctkit.files.hdf5 import FailedJobError, storable
from ctkit.files.history import Input
from ctkit.files.runs import Run
from ctkit.files.shards import EmptyShardError
from ctkit.files.streams import Location, display_name
from ctkit.importers.bare_units import AS_STORED, BareUnits
from ctkit.importers.source import OpenFiles, SourceFile
from ctkit.importers.stack import Stack
from ctkit.units import WATER_PER_MM, water_in

log = logging.getLogger(__name__)


def open_entries(
    locations: Sequence[Location],
    cases: Sequence[Case],
    files: OpenFiles,
    order: str,
    seeds_of: Sequence[str] = (),
    bare: BareUnits = AS_STORED,
    truth: Location = None,
) -> tuple[list[Entry], list[InvalidEntry]]:
    """Whatever is wrong with one file or folder makes only that one invalid."""

    def public(name: str) -> str:
        stacks, groups = (case.stack for case in cases), (case.group for case in cases)
        return without_patients(name, stacks, groups) or "entry"

    entries, invalid = [], []
    # Entries are tried in a child process, so that a crash costs only one. A lone one need not be.
    sizes = {len(case.mask) for case in cases} if len(locations) > 1 else ()
    for path, location in {display_name(each): each for each in locations}.items():
        name, inputs = public(entry_name(location, truth)), list[Input]()
        try:
            source = files.source(location)
            stacks = open_stacks(source, files, sizes, bare=bare)
            inputs = history_inputs(source, stacks)
            entry = make_entry(source, stacks, cases, order, name)
            require_truth_for(source.name, entry.version, cases[0])
            entries.append(replace(entry, inputs=inputs))
        except EmptyShardError:
            continue
        except UsageError:
            raise
        except Exception as error:  # a stranger's file may break its reader in any way
            each = invalid_for(error, name, path, inputs)
            if isinstance(error, FailedJobError) and error.solver:
                each.name, each.failed_seed = storable(error.solver), error.seed
            invalid.append(each)
    declare_seeds(entries, seeds_of, invalid)
    entries, invalid = named_entries(entries, invalid, public)
    for name in dict.fromkeys(entry.name for entry in entries):
        runs = [entry for entry in entries if entry.name == name]
        try:
            check_pooled(runs)
        except RefusalError as error:
            inputs = [file for entry in runs for file in entry.inputs]
            invalid.append(invalid_for(error, name, runs[0].path, inputs))
            entries = [entry for entry in entries if entry.name != name]
    if have_held_out_views(cases) and not cases[0].has_truth:
        for entry in filter(_may_know_all_views, entries):
            warn(
                Check.HELD_OUT,
                entry.name,
                "nothing shows that it was made without the held-out views. An image of the whole "
                "scan, such as the scanner's own, would win unfairly. Give other programs the "
                "scans from 'ctkit export --blind', and keep the ids.",
            )
    return entries, invalid


def _may_know_all_views(entry: Entry) -> bool:
    """A hash names the views that an image came from, and a blind file has no others."""
    is_verified = all(place.record.measurement_hash for place in entry.places.values())
    return not is_verified and entry.joined != BY_BLIND_ID


def make_entry(
    source: SourceFile,
    stacks: Sequence[Stack],
    cases: Sequence[Case],
    order: str = "auto",
    name: str = "",
) -> Entry:
    """One entry from a file or a folder. ctkit's own files in a folder are its shards or folds."""
    name = name or entry_name(source.argument)
    if not source.path.is_dir() or not stacks[0].run:
        return _joined(name, source, stacks, cases, order)
    runs = {(each.run.name, each.run.method) for each in stacks if each.run}
    if len(runs) == 1 and stacks[0].run.name not in ("", stacks[0].run.method):
        name = stacks[0].run.name  # the user chose it
    if not cases[0].has_own_id:  # names are paired by what all of them share
        entry = _joined(name, source, stacks, cases, order)
        finished = all(each.run.finished for each in stacks if each.run)
        if len({each.run.name for each in stacks if each.run}) == 1:
            return replace(entry, name=name, run=replace(entry.run, finished=finished))
    entry, *others = (
        replace(_joined(name, each.source, [each], cases, order), name=name) for each in stacks
    )
    for other in others:
        if not entry.can_take(other):
            raise CtkitError(
                f"{other.path} repeats cases of another file in {source.name}, and a folder is one "
                f"entry. To score each file as its own, name them: {source.name.rstrip('/')}/*"
            )
        entry.take(other)
    return replace(entry, path=source.name)


def _joined(
    name: str, source: SourceFile, stacks: Sequence[Stack], cases: Sequence[Case], order: str
) -> Entry:
    places, how = join_cases(source, stacks, cases, order)
    if not are_scans(cases):
        log.info(f"{source.name} is joined to the truth {how}.")
    elif all(place.record.measurement_hash is None for place in places.values()):
        why = "" if how.endswith("id") else ", as it has no ids"
        log.info(
            f"{source.name} is an outside entry, joined {how}{why}. Its measurements cannot be "
            "verified."
        )
    if (water := water_in(stacks[0].source.history)) not in (WATER_PER_MM, cases[0].water):
        warn(
            Check.VALUES,
            source.name,
            f"it was imported with --water {water:g}, and the truth with {cases[0].water:g}. Its "
            "metrics in HU are off by that; import both alike.",
        )
    run = stacks[0].run or Run()
    held = ((places[case.id], case) for case in scanned(cases) if case.id in places)
    version = next((version_of(*pair) for pair in held if is_of_other_measurements(*pair)), "")
    name = run.name or name
    if version and name == run.method:  # a name that the user chose stays
        name = f"{name}-{version}"
    return Entry(name, source.name, run, places, how, version=version)
