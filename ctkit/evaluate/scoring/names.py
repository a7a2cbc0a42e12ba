"""Which entries are one, which are repeated runs of a solver, and what each is called."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ctkit.errors import CtkitError, some
from ctkit.evaluate.scoring.entry import Entry, InvalidEntry
from ctkit.evaluate.scoring.image_files import stem_of
from ctkit.files.hdf5 import storable
from ctkit.files.runs import EQUAL_IN_PARTS, Run, parse_run_name

log = logging.getLogger(__name__)


def declare_seeds(
    entries: Sequence[Entry], methods: Sequence[str], invalid: Sequence[InvalidEntry] = ()
) -> None:
    """Make `unet-run1`, `unet_seed2` and `unet-fold3-seed2` runs of `unet`."""
    for method in methods:
        found = False
        for entry in entries:
            if not entry.is_declared and (seed := _seed_in_name(entry, method)) is not None:
                entry.name, entry.is_declared, found = method, True, True
                entry.run = replace(entry.run, recipe="", protocol="", seed=None, train_seed=seed)
        for each in invalid:
            if each.failed_seed is None and (seed := _seed_in_name(each, method)) is not None:
                each.name, each.failed_seed, found = method, seed, True
        if not found:
            raise CtkitError(
                f"no entry is named like a seed of {method}. Name them {method}-seed1, "
                f"{method}-seed2 and so on."
            )


def _seed_in_name(entry: Entry | InvalidEntry, method: str) -> int | None:
    for name in map(parse_run_name, (entry.name, stem_of(entry.path))):
        if name.seed is not None and method in (name.method, name.method + name.fold):
            return name.seed
    return None


def named_entries(
    entries: list[Entry], invalid: Sequence[InvalidEntry], public: Callable[[str], str] = str
) -> tuple[list[Entry], list[InvalidEntry]]:
    """With the shards and folds of a run as one entry, and names that tell all others apart.

    `public` takes out of a file's name what must not stand on a board.
    """
    failed = [each for each in invalid if each.failed_seed is not None]
    unread = [each for each in invalid if each.failed_seed is None]
    entries = _with_parts_joined(entries, {each.name for each in failed})
    _tell_apart(entries, unread, {each.name for each in failed}, public)
    for job in failed:
        runs = [entry for entry in entries if entry.name == job.name]
        if runs:
            log.warning(f"{job.reason.rstrip('.')}. The cases of that job fail.")
        elif all(each.name != job.name for each in unread):
            unread.append(job)
        seeds = {entry.run.train_seed if entry.is_declared else entry.run.seed for entry in runs}
        if runs and job.failed_seed not in seeds:
            # Leaving it out would rank a solver on its lucky seeds alone.
            trained = None if runs[0].run.train_seed is None else job.failed_seed
            seed = None if runs[0].is_declared else job.failed_seed
            run = replace(runs[0].run, seed=seed, train_seed=trained, finished=True)
            entries.append(Entry(job.name, job.path, run, {}, "not at all"))
    return entries, unread


def _with_parts_joined(entries: list[Entry], with_failures: set[str]) -> list[Entry]:
    for key in EQUAL_IN_PARTS:
        entries = _joined(entries, key)
    # What is left under one name becomes one entry too, which `check_pooled` then refuses.
    return _joined(entries, lambda run: run.name in with_failures and run.seeds)


def _joined(entries: list[Entry], key: Callable[[Run], object]) -> list[Entry]:
    kept: list[Entry] = []
    for entry in entries:
        hosts = [each for each in kept if key(each.run) == key(entry.run) and each.can_take(entry)]
        if hosts:
            hosts[0].take(entry)
        else:
            kept.append(entry)
    return kept


def _differ_only_in_seeds(runs: Sequence[Entry]) -> bool:
    recipes = {(case, entry.run_of(case).recipe) for entry in runs for case in entry.places}
    has_one_recipe_a_case = len(dict(recipes)) == len(recipes)
    has_one_protocol = len({entry.run.protocol for entry in runs}) == 1
    have_own_seeds = len({entry.run.seeds for entry in runs}) == len(runs)
    has_one_version = len({entry.version for entry in runs}) == 1
    return has_one_recipe_a_case and has_one_protocol and have_own_seeds and has_one_version


def _tell_apart(
    entries: Sequence[Entry],
    invalid: Sequence[InvalidEntry],
    reserved: set[str],
    public: Callable[[str], str],
) -> None:
    """Only runs of one solver with different seeds keep one name. Others go by their files."""
    by_name: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_name[entry.name].append(entry)
    renamed: list[Entry | InvalidEntry] = []
    for name, namesakes in by_name.items():
        if len(namesakes) > 1 and not _differ_only_in_seeds(namesakes):
            renamed += namesakes
            log.warning(
                f"{some([entry.path for entry in namesakes])} are all named '{name}', so each is "
                "listed under the name of its file. 'ctkit reconstruct --name' gives a run its "
                "own name."
            )
    taken = {*by_name, *reserved}
    stems = [*(storable(stem_of(each.path)) for each in renamed), *(each.name for each in invalid)]
    counts, paths = Counter(stems), [each.path for each in entries] + [x.path for x in invalid]
    for each, stem in zip((*renamed, *invalid), stems, strict=True):
        is_free = counts[stem] == 1 and stem not in taken
        each.name = public(stem if is_free else storable(_own_part(each.path, paths)))
        while each.name in taken:
            each.name += "'"
        taken.add(each.name)


def _own_part(path: str, paths: Sequence[str]) -> str:
    """Without the folders that all share, which tell none apart and may name a patient."""
    parts = Path(path).parts
    shared = set(parts[:-1]).intersection(*(Path(each).parts for each in paths))
    return str(Path(*(part for part in parts if part not in shared)))
