"""`quality`: each entry's repeated images, and from them a row for each insert."""

import contextlib
import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ctkit.caveats import Accept, checked
from ctkit.errors import CtkitError, UsageError, some, suggest
from ctkit.evaluate.quality.dose import matching_doses
from ctkit.evaluate.quality.figures import InsertFigures
from ctkit.evaluate.quality.inserts import Insert, read_inserts
from ctkit.evaluate.quality.repeats import UnfinishedError, patches_of, pixel_of, sorted_images
from ctkit.evaluate.scoring.entry_files import history_inputs, open_stacks, stem_of
from ctkit.files.hdf5 import FailedJobError, storable
from ctkit.files.history import Step
from ctkit.files.quality import FIGURES, write_quality
from ctkit.files.streams import Location, Locations, as_list, check_one_pipe, check_output
from ctkit.files.tables import Row
from ctkit.geometry import checked_number
from ctkit.importers.bare_units import BareUnits
from ctkit.importers.flags import checked_grid
from ctkit.importers.source import OpenFiles
from ctkit.importers.stack import Stack
from ctkit.progress import progress

log = logging.getLogger(__name__)

TABLES = ("inserts", "dose")


@dataclass
class _ImageSet:
    """One file or folder."""

    name: str
    path: str
    stacks: list[Stack]
    absent: list[Stack] = field(default_factory=list)
    figures: list[InsertFigures] = field(default_factory=list)
    dose: float | None = None
    """If the user gave it."""

    @property
    def made_by(self) -> tuple[str, int | None] | None:
        return _made_by(self.stacks[0])


def _made_by(stack: Stack) -> tuple[str, int | None] | None:
    """What stands for the solver, its settings and its model, where ctkit made the images."""
    return (stack.run.recipe, stack.run.train_seed) if stack.run and stack.run.recipe else None


@checked
def quality(
    images: Locations,
    output: Location = None,
    *,
    absent: Locations = (),
    inserts: Location = None,
    pixel_mm: float | None = None,
    units: str | None = None,
    scale: float | None = None,
    offset: float | None = None,
    names: Sequence[str] = (),
    doses: Sequence[float] = (),
    table: str = "inserts",
    against: str = "fbp",
    accept: Accept = (),
) -> list[Row]:
    """A row for each entry and insert. A figure that the images cannot support is None.

    Images that are not of ctkit's phantoms need `absent`, those without the inserts, and the TOML
    file `inserts`. The `table` "dose" has the doses at which each solver matches `against`, for
    which such images also need `names` and `doses`, one for each entry. A `quality` file, with the
    curves, is written only if `output` is given.
    """
    if table not in TABLES:
        raise UsageError(f"there is no table '{table}'. {suggest(table, TABLES)}")
    if not (locations := as_list(images)):
        raise UsageError("there are no images. Name at least one file or folder.")
    for flag, values in {"--name": names, "--dose": doses}.items():
        if values and len(values) != len(locations):
            raise UsageError(
                f"give {flag} once for each of the {len(locations)} entries, in order."
            )
    doses = [checked_number("--dose", dose) for dose in doses]
    lacking, pixel_mm = as_list(absent or ()), checked_grid(None, pixel_mm)[1]
    bare = BareUnits(units, scale, offset, infers_hu=True)
    check_one_pipe([*locations, *lacking])
    if output is not None:
        check_output(output, [*locations, *lacking], "quality")
    step = Step(
        "quality", settings={"pixel_mm": pixel_mm, "units": units, "scale": scale, "offset": offset}
    )
    named = [] if inserts is None else read_inserts(inserts, step.inputs)
    with OpenFiles() as files:
        entries, without = [], [_opened(each, files, bare, step) for each in lacking]
        may_fail = len(locations) > 1 and not lacking
        for location, name, dose in itertools.zip_longest(locations, names, doses):
            with _left_out_if_failed(may_fail):
                entry = _opened(location, files, bare, step)
                entries.append(replace(entry, name=storable(name or entry.name), dose=dose))
        _pair(entries, without)
        with progress("quality", len(entries), "entry") as bar:
            for entry in entries:
                with _left_out_if_failed(may_fail):
                    entry.figures = _measure(entry, named, pixel_mm)
                bar.update()
    if not (figures := _with_distinct_names([entry for entry in entries if entry.figures])):
        raise CtkitError("no entry could be measured. Reconstruct the phantom again.")
    _warn_of_mixed_solvers(entries)
    _tell_of_needs(figures)
    rows = [each.row for each in figures]
    matched = matching_doses(rows, against) if table == "dose" else None
    if output is not None:
        write_quality(output, step, rows)
    varied = [name for name in ("i0", "object") if len({row[name] for row in rows}) > 1]
    if matched:
        return matched
    if "i0" in varied:
        log.info("--table dose gives the dose at which each solver matches the FBP.")
    if errors := [each.chance_error for each in figures if each.row["d_npwe"] is not None]:
        log.info(f"at 95 %, d_npwe is uncertain by at least ±{1.96 * max(errors):.2g}.")
    return [{name: row[name] for name in (*FIGURES, *varied)} for row in rows]


@contextlib.contextmanager
def _left_out_if_failed(may_fail: bool) -> Iterator[None]:
    """One solver's failure must not cost a study the figures of the others."""
    try:
        yield
    except (FailedJobError, UnfinishedError) as error:
        if not may_fail:
            raise
        log.warning(f"{error} That entry is left out.")


def _opened(location: Location, files: OpenFiles, bare: BareUnits, step: Step) -> _ImageSet:
    stacks = open_stacks(source := files.source(location), files, bare=bare, is_own=True)
    step.inputs += history_inputs(source, stacks)
    names = {stack.run.name if stack.run else "" for stack in stacks}
    if len(names) > 1 or len(set(map(_made_by, stacks))) > 1:
        raise CtkitError(
            f"{source.name} holds the images of several solvers or settings, and a folder is one "
            f"entry. Name its files: {source.name.rstrip('/')}/*"
        )
    return _ImageSet(names.pop() or storable(stem_of(location)), source.name, stacks)


def _pair(entries: Sequence[_ImageSet], without: Sequence[_ImageSet]) -> None:
    """In order, or else by what made them. Any other difference would pass for the inserts."""
    pairs = list(zip(entries, without, strict=False))
    is_one_each = len(without) == len(entries)
    if is_one_each and all(len({a.made_by, b.made_by} - {None}) < 2 for a, b in pairs):
        for entry, each in pairs:
            entry.absent = each.stacks
        return
    if without and not is_one_each and not all(each.made_by for each in (*entries, *without)):
        raise UsageError(
            f"give --absent once for each of the {len(entries)} entries, in their order."
        )
    for each in without:
        alike = [entry for entry in entries if each.made_by and entry.made_by == each.made_by]
        if not alike:
            raise CtkitError(
                f"no entry was made with the solver, settings, model and budget of {each.path}. "
                "Reconstruct the scans with and without inserts alike, and give them in one order."
            )
        for entry in [entry for entry in alike if entry.name == each.name] or alike:
            entry.absent = [*entry.absent, *each.stacks]


def _measure(
    entry: _ImageSet, named: Sequence[Insert], pixel_mm: float | None
) -> list[InsertFigures]:
    objects = sorted_images(entry.path, entry.stacks, entry.absent)
    pixel_mm, found = pixel_of(entry.path, [*entry.stacks, *entry.absent], pixel_mm), []
    for repeats in objects:
        for number, patches in enumerate(patches_of(entry.path, repeats, named, pixel_mm), 1):
            found.append(figures := InsertFigures(patches))
            figures.row |= {
                "insert": number,
                "i0": entry.dose or repeats.i0,
                "object": repeats.name,
                "group": repeats.group,
            }
    if not found:
        raise UsageError(
            f"{entry.path} does not say where its inserts are. Give --inserts, or start from "
            "'ctkit phantom low-contrast' or 'ctkit insert-lesions'."
        )
    return found


def _with_distinct_names(entries: Sequence[_ImageSet]) -> list[InsertFigures]:
    """Files of one solver share its name if they differ in dose or object, and else go by path."""

    def keys(own: list[InsertFigures]) -> set[tuple]:
        return {
            (x.row["i0"], x.row["object"], x.row["diameter_mm"], x.row["contrast_hu"]) for x in own
        }

    uses = Counter((entry.name, key) for entry in entries for key in keys(entry.figures))
    shared = {name for (name, _), count in uses.items() if count > 1}
    stems, numbers = Counter(stem_of(entry.path) for entry in entries), Counter[tuple]()
    for entry in entries:
        longer = stem_of(entry.path) if stems[stem_of(entry.path)] == 1 else entry.path
        for row in (each.row for each in entry.figures):
            row["solver"] = storable(longer) if entry.name in shared else entry.name
            # With two phantoms, the second's inserts count on from the first's.
            numbers[key := (row["solver"], row["i0"], row["object"])] += 1
            row["insert"] = numbers[key]
    return [each for entry in entries for each in entry.figures]


def _warn_of_mixed_solvers(entries: Sequence[_ImageSet]) -> None:
    """It may be meant, as with a model for each dose."""
    makers = defaultdict(set)
    for entry in entries:
        if entry.figures and entry.made_by:
            makers[entry.figures[0].row["solver"]].add(entry.made_by)
    if mixed := [name for name, own in makers.items() if len(own) > 1]:
        log.warning(
            f"the files of {some(mixed)} differ in settings, model or budget, and count as one "
            "solver. To keep them apart, give each its own --name."
        )


def _tell_of_needs(figures: Sequence[InsertFigures]) -> None:
    """One message for each reason, with the most images that any of its rows needs."""
    found = defaultdict(list)
    for each in figures:
        for names, (reason, images) in each.needs.items():
            found[names, reason].append((each.row, images))
    for (names, reason), lacking in found.items():
        solvers = some(list(dict.fromkeys(row["solver"] for row, _ in lacking)), 3)
        inserts = some(sorted({str(row["insert"]) for row, _ in lacking}))
        least, most = (float(f"{end(n for _, n in lacking):.2g}") for end in (min, max))
        count = f"{least:,.0f}" + (f" to {most:,.0f}" if most > least else "")
        need = f" That takes about {count} images of each kind." if most else ""
        log.warning(f"no {', '.join(names)} for insert {inserts} of {solvers}: {reason}.{need}")
