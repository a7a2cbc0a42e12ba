"""`show`: truth, FBP, results and differences of a few cases, on one window."""

import contextlib
from collections.abc import Iterator, Sequence

import h5py
import numpy as np
from numpy.typing import NDArray

from ctkit.checks.data import ImageSample
from ctkit.checks.window import Window
from ctkit.errors import CtkitError, UsageError, some
from ctkit.evaluate.scoring.cases import Case, baselines, common_window, list_cases, open_scans
from ctkit.evaluate.scoring.entries import make_entry
from ctkit.evaluate.scoring.entry import Entry
from ctkit.evaluate.scoring.entry_files import open_stacks, stem_of
from ctkit.evaluate.scoring.names import named_entries
from ctkit.files.cases import Scans
from ctkit.files.hdf5 import File, NotCtkitError
from ctkit.files.shards import note_shard
from ctkit.files.streams import (
    Location,
    Locations,
    as_list,
    check_one_pipe,
    check_output_as,
    whole_output,
)
from ctkit.files.tables import Row
from ctkit.importers.source import OpenFiles, SourceFile
from ctkit.importers.stack import Stack
from ctkit.report.figures.panels import DIFFERENCE_COLORS, Line, Panel, Scale, draw

DEFAULT_CASES = 4
_ENTRIES_IN_A_LINE = 3
_DIFFERENCE_SHARE = 0.2


def show(
    files: Locations,
    output: Location,
    *,
    scans: Locations = (),
    cases: Sequence[str | int] = (),
    window: Window | None = None,
    threads: int | None = None,
) -> list[Row]:
    """Write a PNG, and return the `case` and `title` of each panel in it."""
    locations, scan_locations = as_list(files), as_list(scans)
    inputs = [*scan_locations, *locations]
    if not inputs:
        raise UsageError("there is nothing to show. Name a file of scans or images.")
    check_one_pipe(inputs)
    check_output_as("PNG", output, inputs)
    wanted = [cases] if isinstance(cases, str | int) else cases

    with OpenFiles() as opened:
        scan_files, images = open_scans(scan_locations, opened), {}
        for source in map(opened.source, locations):
            if (file := _as_scans(source)) is None:
                images[source] = open_stacks(source, opened)
            else:
                scan_files.append(opened.enter_context(file))
        if scan_files:
            lines = _comparison(scan_files, images, wanted, window, threads)
        else:
            lines = _gallery(images, wanted, window)
        with whole_output(output, inputs) as stream:
            draw(lines, stream)
    return [{"case": case, "title": p.title} for case, panels in lines for p in panels if p]


def _as_scans(source: SourceFile) -> Scans | None:
    if source.key is None and h5py.is_hdf5(source.path):
        with contextlib.suppress(NotCtkitError), contextlib.ExitStack() as closing:
            if (file := closing.enter_context(File(source.path, source.name))).kind == "scans":
                closing.pop_all()
                return Scans(file)
            note_shard(file)
    return None


def _choose(ids: Sequence[str], wanted: Sequence[str | int], name: str) -> list[int]:
    if not wanted:
        spread = np.linspace(0, len(ids) - 1, min(DEFAULT_CASES, len(ids)))
        return spread.round().astype(int).tolist()
    chosen = []
    for case in wanted:
        if case in ids:
            chosen.append(ids.index(case))
        elif str(case).isdecimal() and 1 <= int(case) <= len(ids):
            chosen.append(int(case) - 1)
        else:
            raise CtkitError(
                f"{name} has no case '{case}'. Give a place from 1 to {len(ids)}, or an id: "
                f"{some(ids, 3)}."
            )
    return list(dict.fromkeys(chosen))


def _image_scale(window: Window) -> Scale:
    return Scale("attenuation (1/mm)", *window)


def _gallery(
    images: dict[SourceFile, list[Stack]], wanted: Sequence[str | int], window: Window | None
) -> list[Line]:
    """Images without scans: a line for each case, and a column for each file."""
    columns, windows = [], {}
    for source, (stack, *_) in images.items():
        if source.path.is_dir() or not (stack.run and stack.ids):
            raise CtkitError(f"{source.name} has no ids or window. Add --scans, or import it.")
        columns.append((stack.run.name or stem_of(source.argument), stack.ids, stack.read))
        windows[source.name] = (
            stack.metadata.window or ImageSample("", stack.shape[0], stack.read).window()
        )
    scale = _image_scale(common_window(windows, window))
    ids = list(dict.fromkeys(case for _, own, _ in columns for case in own))

    def panels(case: str) -> Iterator[Panel]:
        for name, own, read in columns:
            yield Panel(name, read(own.index(case)) if case in own else None, scale)

    chosen = [ids[index] for index in _choose(ids, wanted, some(list(windows)))]
    return [(case, list(panels(case))) for case in chosen]


def _comparison(
    files: Sequence[Scans],
    images: dict[SourceFile, list[Stack]],
    wanted: Sequence[str | int],
    window: Window | None,
    threads: int | None,
) -> list[Line]:
    cases, scale = (
        list_cases(files),
        _image_scale(common_window({file.name: file.window for file in files}, window)),
    )
    entries, _ = named_entries([make_entry(*each, cases) for each in images.items()], [])
    names = some([file.name for file in files])
    chosen = [cases[index] for index in _choose([case.id for case in cases], wanted, names)]
    sinograms = [] if entries else [case.sinogram() for case in chosen]
    if sinograms:
        low, high = min(float(s.min()) for s in sinograms), max(float(s.max()) for s in sinograms)
        measured = Scale("line integral", low, high if high > low else low + 1, "viridis")

    lines: list[Line] = []
    for index, (case, baseline) in enumerate(zip(chosen, baselines(chosen, threads), strict=True)):
        truth = case.truth() if case.scans.has_truth else None
        start = [] if truth is None else [Panel("truth", truth, scale)]
        start.append(Panel("FBP", baseline, scale))
        if not entries:
            lines.append((case.id, [*start, Panel("sinogram", sinograms[index], measured)]))
        for first in range(0, len(entries), _ENTRIES_IN_A_LINE):
            some_entries = entries[first : first + _ENTRIES_IN_A_LINE]
            results = [p for entry in some_entries for p in _result(entry, case, truth, scale)]
            lines.append((case.id, [*([None] * len(start) if first else start), *results]))
    return lines


def _result(entry: Entry, case: Case, truth: NDArray | None, scale: Scale) -> Iterator[Panel]:
    image = place.image(case) if (place := entry.places.get(case.id)) else None
    yield Panel(entry.name, image, scale)
    if truth is not None:
        reach = _DIFFERENCE_SHARE * (scale.high - scale.low)
        difference = None if image is None else np.where(case.mask, image - truth, 0)
        signed = Scale("difference (1/mm)", -reach, reach, DIFFERENCE_COLORS)
        yield Panel(f"{entry.name} − truth", difference, signed)
