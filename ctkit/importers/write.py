"""Writing the imported cases, one at a time."""

import logging
from collections.abc import Collection, Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from ctkit.caveats import Check, warn
from ctkit.checks.angles import arc_in_words
from ctkit.checks.data import ImageChecks, ImageSample, ScanChecks, Steps, window_of_sinograms
from ctkit.checks.window import Window
from ctkit.errors import some
from ctkit.files.case_loop import CaseLoop
from ctkit.files.cases import ImageBatch, ScanBatch
from ctkit.files.history import Step
from ctkit.files.per_case import DEGRADATIONS, still_true
from ctkit.geometry import Geometry
from ctkit.importers.detector_change import DetectorChange
from ctkit.importers.grid import Regridder
from ctkit.importers.source import ImportedCase
from ctkit.importers.truth import Reprojection

log = logging.getLogger(__name__)


def save_images(
    loop: CaseLoop,
    step: Step,
    cases: Sequence[ImportedCase],
    on_grid: Regridder,
    window: Window | None,
    free_scale: bool,
    trained_on: Collection[str],
) -> None:
    places = loop.choose(len(cases))
    pixel_mm = None if free_scale else on_grid.pixel_mm
    checks = ImageChecks(_names(cases), pixel_mm, _shared_history(cases))
    sample = ImageSample(_names(cases), len(cases), lambda at: on_grid(cases[at]))

    def images() -> Iterator[ImageBatch]:
        for case, _, labels in _labelled(cases, [], all(map(on_grid.keeps, cases)), places):
            checks.add(case.case_id, image := on_grid(case))
            yield ImageBatch(image=image[None], **labels)
        checks.finish()
        on_grid.warn_of_losses()

    loop.write(
        step,
        images(),
        pixel_mm=on_grid.pixel_mm,
        window=window or sample.window(),
        attributes={"free_scale": True} if free_scale else {},
        texts={"trained_on": sorted(trained_on)} if trained_on else {},
    )
    scale = (
        "; without --pixel-mm they take the field of the geometry they are projected with"
        if free_scale
        else f" of {on_grid.pixel_mm:.5g} mm"
    )
    log.info(
        "%s: %d x %d pixels%s",
        _count([cases[i] for i in places], "image"),
        on_grid.size,
        on_grid.size,
        scale,
    )


class ScansPart(NamedTuple):
    """What goes into one file of scans."""

    cases: Sequence[ImportedCase]
    truths: Sequence[ImportedCase]
    on_grid: Regridder
    detector: DetectorChange


def save_scans(loop: CaseLoop, step: Step, part: ScansPart, window: Window) -> None:
    cases, truths, on_grid, detector = part
    places, geometry = loop.choose(len(cases)), detector.geometry
    # What was accepted of a truth elsewhere says nothing about its fit to these sinograms.
    history = [*_shared_history([*cases, *truths]), {"settings": step.settings}]
    checks = ScanChecks(_names(cases), geometry, history)
    check = Reprojection(geometry, step.settings)
    own = [case.geometry for case in cases if case.geometry and not case.is_published]
    same_grid = all(map(on_grid.keeps, truths)) and all(_grid(g) == _grid(geometry) for g in own)

    def scans() -> Iterator[ScanBatch]:
        for case, truth, labels in _labelled(
            cases, truths, same_grid, places, not detector.changes
        ):
            sinogram = detector(case.values())[None]
            image = None if truth is None else on_grid(truth)[None]
            if truth is not None and on_grid.keeps(truth):
                check(case, truth, sinogram, image)
            faults = {x: value for x, value in case.per_case().items() if x in DEGRADATIONS}
            checks.add(case.case_id, sinogram[0], None if image is None else image[0], faults)
            batch = ScanBatch(sinogram=sinogram, truth=image, **labels)
            if case.held_out and case.held_out.geometry:
                batch.held_out = detector(case.held_out.values())[None]
                batch.held_out_angles = case.held_out.geometry.angles
            yield batch
        checks.finish()
        on_grid.warn_of_losses()
        _warn_of_fbp_as_truth(truths)

    loop.write(step, scans(), geometry=geometry, window=window)
    check.report()
    count = _count([cases[i] for i in places], "scan")
    log.info(f"{count}: {geometry}; {arc_in_words(geometry.angles)}")


def usual_window(part: ScansPart) -> Window:
    """The window that the truths choose, or else the sinograms."""
    cases, truths, on_grid, detector = part
    if truths:
        return ImageSample(_names(truths), len(truths), lambda at: on_grid(truths[at])).window()
    geometry = detector.geometry
    return window_of_sinograms(geometry, len(cases), lambda at: detector(cases[at].values()))


def _shared_history(cases: Sequence[ImportedCase]) -> Steps:
    """The steps that all of the files went through. One file's caveat excuses no other."""
    first, *others = (source.history for source in dict.fromkeys(case.source for case in cases))
    return [step for step in first if all(step in history for history in others)]


def _warn_of_fbp_as_truth(truths: Sequence[ImportedCase]) -> None:
    for source in dict.fromkeys(truth.source for truth in truths):
        last = source.history[-1] if source.history else {}
        if last.get("operation") == "reconstruct" and last["settings"].get("solver") == "fbp":
            warn(
                Check.BASELINE,
                source.name,
                "the truth is an FBP, and so shares the baseline's blur and some of its noise. "
                "That favours solvers which resemble the FBP. Measured scans need no truth: "
                "'ctkit degrade' holds out views to score on.",
            )


def _names(cases: Sequence[ImportedCase]) -> str:
    return some(list(dict.fromkeys(case.source.name for case in cases)), 3)


def _grid(geometry: Geometry) -> tuple[int, float]:
    return geometry.image_size, geometry.pixel_mm


def _labelled(
    cases: Sequence[ImportedCase],
    truths: Sequence[ImportedCase],
    same_grid: bool,
    places: range,
    same_bins: bool = True,
) -> Iterator[tuple[ImportedCase, ImportedCase | None, dict[str, Any]]]:
    """Each case with its truth, and the labels of a batch that holds it alone."""
    # A truth may come from a file of other scans, whose dose and faults are not these scans'.
    of_truths = still_true(_shared_names(truths), same_sinogram=False)
    names = still_true(
        {*_shared_names(cases), *of_truths},
        same_sinogram=True,
        same_grid=same_grid,
        same_bins=same_bins,
    )
    for case, truth in islice(zip_longest(cases, truths), places.start, places.stop):
        group, values = case.group_id, case.per_case()
        if truth is not None:
            values = truth.per_case() | values
            if group == case.case_id and truth.group_id != truth.case_id:
                group = truth.group_id  # only the truth knows the patient
        per_case = {name: np.asarray(values[name])[None] for name in sorted(names)}
        yield case, truth, {"case_id": [case.case_id], "group_id": [group], "per_case": per_case}


def _shared_names(cases: Sequence[ImportedCase]) -> set[str]:
    """The per-case values that all of the files have."""
    names = [set(case.per_case()) for case in {case.source: case for case in cases}.values()]
    shared = set.intersection(*names) if names else set()
    if dropped := set().union(*names) - shared:
        left_out = ", ".join(sorted(dropped))
        warn(Check.INCOMPLETE, _names(cases), f"left out {left_out}, which only some inputs have.")
    return shared


def _count(cases: Sequence[ImportedCase], noun: str) -> str:
    text = f"1 {noun}" if len(cases) == 1 else f"{len(cases)} {noun}s"
    if all(case.group_id == case.case_id for case in cases):
        return text
    groups = len({case.group_id for case in cases})
    return f"{text} of 1 patient" if groups == 1 else f"{text} of {groups} patients"
