"""`quality`: each entry's repeated images, and from them a row for each insert."""

import contextlib
import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ctkit.caveats import Accept, Check, caveats_in, checked, found, refuse
from ctkit.errors import CtkitError, UsageError, some, suggest
from ctkit.evaluate.boards.same_inserts import renumbered
from ctkit.evaluate.notes import cells_naming
from ctkit.evaluate.quality.cutting import named_patches, noise_squares, recorded_patches
from ctkit.evaluate.quality.dose import matching_doses
from ctkit.evaluate.quality.insert_metrics import InsertMetrics, NoiseMetrics, QualityMetrics
from ctkit.evaluate.quality.inserts import Insert, read_inserts, recorded_inserts
from ctkit.evaluate.quality.repeats import Repeats, UnfinishedError, pixel_of, sorted_images
from ctkit.evaluate.quality.series import ImageSeries, series_in
from ctkit.evaluate.scoring.hide_patients import without_patients
from ctkit.evaluate.scoring.image_files import open_stacks, private_inputs, stem_of
from ctkit.files.hdf5 import FailedJobError, storable
from ctkit.files.history import Step
from ctkit.files.per_case import LESION_MASK
from ctkit.files.quality import CONTEXT, INSERT_COLUMNS, write_quality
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
    """One file or folder, or once it is measured, one series in it."""

    name: str
    path: str
    stacks: list[Stack]
    absent: list[Stack] = field(default_factory=list)
    metrics: list[QualityMetrics] = field(default_factory=list)
    dose: float | None = None
    """That of `--dose`."""
    label: str = ""
    """What tells a series from the others in its folder."""

    @property
    def subject(self) -> str:
        return f"{self.path} ({self.label})" if self.label else self.path

    @property
    def history(self) -> list[dict[str, Any]]:
        return [step for stack in (*self.stacks, *self.absent) for step in stack.source.history]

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
    pool_series: bool = False,
    table: str = "inserts",
    against: str = "fbp",
    accept: Accept = (),
) -> list[Row]:
    """A row for each entry and insert. A metric that the images cannot support is None.

    Images that are not of ctkit's phantoms need the TOML file `inserts`, or else give their noise
    alone. `absent` are those without the inserts. Each DICOM series has rows of its own, unless
    `pool_series` says that those of the same settings are repeats. The `table` "dose" has the doses
    at which each solver matches `against`, for which such images also need `names` and `doses`, one
    for each entry. A `quality` file, with the curves, is written only if `output` is given.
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
    lacking = as_list(absent or ())
    _, pixel_mm = checked_grid(None, pixel_mm)
    bare = BareUnits(units, scale, offset, infers_hu=True)
    check_one_pipe([*locations, *lacking])
    if output is not None:
        check_output(output, [*locations, *lacking], "quality")
    settings = {"pixel_mm": pixel_mm, "units": units, "scale": scale, "offset": offset}
    step = Step("quality", settings=settings | {"pool_series": pool_series})
    named = [] if inserts is None else read_inserts(inserts, step.inputs)
    with OpenFiles() as files:
        entries, without = [], [_opened(each, files, bare, step) for each in lacking]
        may_fail = len(locations) > 1 and not lacking
        for location, name, dose in itertools.zip_longest(locations, names, doses):
            with _left_out_if_failed(may_fail):
                entry = _opened(location, files, bare, step)
                entries.append(replace(entry, name=storable(name or entry.name), dose=dose))
        _pair(entries, without)
        measured: list[_ImageSet] = []
        with progress("quality", len(entries), "entry") as bar:
            for entry in entries:
                with _left_out_if_failed(may_fail):
                    measured += _measured(entry, named, pixel_mm, pool_series)
                bar.update()
    if not measured:
        raise CtkitError("no entry could be measured. Reconstruct the phantom again.")
    _name_distinctly(measured)
    _check_one_solver_each(measured)
    metrics = [each for entry in measured for each in entry.metrics]
    (rows,) = renumbered([[row for entry in measured for row in _with_caveats(entry)]])
    _tell_of_needs(metrics, rows)
    matched = matching_doses(rows, against) if table == "dose" else None
    if output is not None:
        write_quality(output, step, rows)
    if matched:
        return matched
    varied = [name for name in ("i0", "object") if len({row[name] for row in rows}) > 1]
    if "i0" in varied:
        log.info("--table dose gives the dose at which each solver matches the FBP.")
    of_inserts = [each for each in metrics if isinstance(each, InsertMetrics)]
    if errors := [each.chance_error for each in of_inserts if each.row["d_npwe"] is not None]:
        log.info(f"at 95 %, d_npwe is uncertain by at least ±{1.96 * max(errors):.2g}.")
    return [{name: row[name] for name in (*INSERT_COLUMNS, *varied, *CONTEXT)} for row in rows]


@contextlib.contextmanager
def _left_out_if_failed(may_fail: bool) -> Iterator[None]:
    """One solver's failure must not cost a study the metrics of the others."""
    try:
        yield
    except (FailedJobError, UnfinishedError) as error:
        if not may_fail:
            raise
        log.warning(f"{error} That entry is left out.")


def _opened(location: Location, files: OpenFiles, bare: BareUnits, step: Step) -> _ImageSet:
    source = files.source(location)
    stacks = open_stacks(source, files, bare=bare, is_own=True)
    step.inputs += private_inputs(source, stacks)
    if not all(stack.is_no_slice for stack in stacks):  # a localiser or a dose report is no image
        stacks = [stack for stack in stacks if not stack.is_no_slice]
    for stack in stacks:
        if stack.fault:
            raise CtkitError(stack.fault)
    names = {stack.run.name if stack.run else "" for stack in stacks}
    if len(names) > 1 or len(set(map(_made_by, stacks))) > 1:
        raise CtkitError(
            f"{source.name} holds the images of several solvers or settings, and a folder is one "
            f"entry. Name its files: {source.name.rstrip('/')}/*"
        )
    return _ImageSet(names.pop() or _public_name(stem_of(location), stacks), source.name, stacks)


def _pair(entries: Sequence[_ImageSet], without: Sequence[_ImageSet]) -> None:
    """Give each entry its images without inserts: in order, or else by what made them.

    Both must be made alike, or the difference would pass for the inserts.
    """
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


def _measured(
    entry: _ImageSet, named: Sequence[Insert], pixel_mm: float | None, pool_series: bool
) -> list[_ImageSet]:
    """The entry's series, each with its metrics."""
    parts = series_in(entry.path, entry.stacks, entry.absent, pool_series, entry.history)
    doses = {(each.acquisition.current_ma, each.acquisition.exposure_mas) for each in parts}
    if entry.dose and len(doses) > 1:
        raise UsageError(
            f"{entry.path} holds several doses ({some([each.label for each in parts])}), and has "
            "one --dose. Give each series as an entry of its own."
        )
    measured = [replace(entry, label=storable(each.label)) for each in parts]
    for own, series in zip(measured, parts, strict=True):
        own.metrics = _metrics(own, series, named, pixel_mm)
    return measured


def _metrics(
    entry: _ImageSet, series: ImageSeries, named: Sequence[Insert], pixel_mm: float | None
) -> list[QualityMetrics]:
    objects = sorted_images(
        entry.subject, series.present, series.absent, entry.history, bool(named)
    )
    stacks = [stack for stack, _ in (*series.present, *series.absent)]
    pixel_mm = pixel_of(entry.subject, stacks, pixel_mm)
    inserts = [named or _own_inserts(repeats, pixel_mm) for repeats in objects]
    is_alone = len(series.present) < 2 and not entry.label
    if not any(inserts) and (is_alone or any(each.absent for each in objects)):
        raise UsageError(
            f"{entry.subject} does not say where its inserts are. Give --inserts, or start from "
            "'ctkit phantom low-contrast' or 'ctkit insert-lesions'. For the noise alone, give two "
            "images or more, and no --absent."
        )
    metrics: list[QualityMetrics] = []
    for repeats, listed in zip(objects, inserts, strict=True):
        repeats.check_values(pixel_mm)
        own: list[QualityMetrics] = []
        if listed:
            cut = named_patches if named else recorded_patches
            own += map(InsertMetrics, cut(repeats, listed, pixel_mm))
            for each, insert in zip(own, listed, strict=True):
                each.row["stated_diameter_mm"] = insert.diameter_mm
        elif not any(inserts):
            own.append(NoiseMetrics(noise_squares(repeats, pixel_mm), pixel_mm))
        repeats.forget()
        for each in own:
            each.row |= {
                "i0": entry.dose or repeats.i0,
                "object": repeats.name,
                "group": repeats.group,
            }
        metrics += own
    return metrics


def _own_inserts(repeats: Repeats, pixel_mm: float) -> list[Insert]:
    """A lesion that the images of `absent` have too is a part of the anatomy."""
    inserts = recorded_inserts(repeats.entry, *repeats.present[0], pixel_mm)
    if repeats.name and repeats.absent:
        stack, at = repeats.absent[0]
        if np.shape(mask := stack.per_case(LESION_MASK, at)) == stack.shape[1:]:
            pixels = [x.centre(mask.shape, pixel_mm).round().astype(int) for x in inserts]
            return [x for x, pixel in zip(inserts, pixels, strict=True) if not mask[*pixel]]
    return inserts


def _name_distinctly(entries: Sequence[_ImageSet]) -> None:
    """Files of one solver share its name if they differ in dose or object, and else go by path."""

    def keys(entry: _ImageSet) -> set[tuple]:
        columns = ("i0", "object", "diameter_mm", "contrast_hu")
        return {(entry.label, *(each.row[name] for name in columns)) for each in entry.metrics}

    uses = Counter((entry.name, key) for entry in entries for key in keys(entry))
    shared = {name for (name, _), count in uses.items() if count > 1}
    paths = list(dict.fromkeys(entry.path for entry in entries if entry.name in shared))
    for entry in entries:
        if entry.name in shared:
            entry.name = _public_name(_distinct_part(entry.path, paths), entry.stacks)
        if entry.label:
            entry.name = f"{entry.name} {entry.label}"


def _distinct_part(path: str, paths: Sequence[str]) -> str:
    """The path less the folders that its namesakes share, which may name a patient."""
    alike = [set(Path(each).parts) for each in paths if stem_of(each) == stem_of(path)]
    own = [part for part in Path(path).parts if not all(part in each for each in alike)]
    return "/".join(own) or stem_of(path)


def _public_name(name: str, stacks: Sequence[Stack]) -> str:
    """A folder that is named after its patient alone goes by the pseudonym of its series."""
    name = storable(without_patients(name, stacks))
    return name or stacks[0].slices[0].case_id.rsplit("-", 1)[0]


def _check_one_solver_each(entries: Sequence[_ImageSet]) -> None:
    makers = defaultdict(set)
    for entry in entries:
        if entry.made_by:
            makers[entry.name].add(entry.made_by)
    for name, own in makers.items():
        if len(own) > 1:
            refuse(
                Check.MIXED_RUNS,
                name,
                "its files differ in settings, model or budget, and would count as one solver. To "
                "keep them apart, give each its own --name.",
            )


def _with_caveats(entry: _ImageSet) -> list[Row]:
    own = [each for each in found() if each.subject in (entry.subject, entry.path, entry.name)]
    labels = {"solver": entry.name, **cells_naming([*caveats_in(entry.history), *own])}
    return [each.row | labels for each in entry.metrics]


def _tell_of_needs(metrics: Sequence[QualityMetrics], rows: Sequence[Row]) -> None:
    """One note for each reason, with the most images that any of its rows needs."""
    reasons = defaultdict(list)
    for each, row in zip(metrics, rows, strict=True):
        for names, (reason, images) in each.needs.items():
            reasons[names, reason].append((row, images))
    for (names, reason), lacking in reasons.items():
        solvers = some(list(dict.fromkeys(row["solver"] for row, _ in lacking)), 3)
        inserts = some(sorted({str(row["insert"]) for row, _ in lacking}))
        needed = [float(f"{images:.2g}") for _, images in lacking]
        least, most = min(needed), max(needed)
        count = f"{least:,.0f}" + (f" to {most:,.0f}" if most > least else "")
        need = f" That takes about {count} images of each kind." if most else ""
        log.info(f"no {', '.join(names)} for insert {inserts} of {solvers}: {reason}.{need}")
