"""Scans with the geometry that their measurements ask for."""

import copy
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.calibration.arc import better_arc
from ctkit.calibration.findings import (
    ARC,
    DETECTOR,
    OFFSET,
    SENSE,
    Finding,
    Fit,
    Verdict,
    arc_deg,
    values_of,
)
from ctkit.calibration.sinogram_fit import fit_to_sinograms
from ctkit.calibration.truth_fit import ImpossibleFitError, TruthMismatchError, fit_to_truth
from ctkit.caveats import Accept, Check, accepting, caveats_in, checked, found, settled, warn
from ctkit.errors import CtkitError, UsageError, suggest
from ctkit.files.case_loop import case_loop
from ctkit.files.cases import Scans
from ctkit.files.history import OutsideInput, Step
from ctkit.files.streams import Location, check_output
from ctkit.files.tables import Row
from ctkit.geometry import Geometry, checked_count
from ctkit.projector.coverage import with_grid_for_offset

_LEAST_BINS = 16
_OF_THE_FIT = {Check.TRUTH, Check.AXIS}


@checked
def calibrate(
    scans: Location,
    output: Location,
    *,
    keep: str | Collection[str] = (),
    ignore_truth: bool = False,
    cases: int = 4,
    threads: int | None = None,
    accept: Accept = (),
) -> list[Row]:
    """Write the scans with a fitted geometry, and return a row for each parameter and the residual.

    The fit uses `cases` evenly spread cases, and leaves the parameters named in `keep` as they are.
    """
    keep, cases = [keep] if isinstance(keep, str) else list(keep), checked_count("cases", cases)
    check_output(output, [scans], "scans")
    with Scans(scans) as source:
        old = source.geometry
        known = {*values_of(old), ARC}
        if unknown := set(keep) - known:
            name = min(unknown)
            raise UsageError(f"{source.name} has no '{name}' to keep. {suggest(name, known)}")
        if old.bins < _LEAST_BINS:
            raise CtkitError(f"{source.name} has {old.bins} bins. A fit needs {_LEAST_BINS}.")
        use_truth = source.has_truth and not ignore_truth
        fit = _fit(source, min(cases, len(source)), keep, use_truth, threads)
        rows = _rows(old, fit, keep)
        settings = {"keep": keep, "ignore_truth": ignore_truth, "cases": cases, "fit": rows}
        step = Step("calibrate", [source], settings)
        if mended := _mended(source, fit.geometry):
            history = _without(source.history, mended)
            step.inputs = [OutsideInput(source.location, source.name, source.sha256, history)]
            step.settings["mended"] = mended
        if fit.findings[OFFSET].verdict is Verdict.UNKNOWN:
            warn(
                Check.AXIS,
                source.name,
                "the detector offset cannot be determined from its data, and is unchanged: "
                f"{fit.findings[OFFSET].note or 'see the table'}.",
            )
        with case_loop("scans", output) as loop:
            loop.choose(len(source))
            batches = source.batches()
            if held_out := source.held_out_geometry:
                angles = _moved(held_out.angles, source.geometry, fit.geometry)
                batches = (replace(batch, held_out_angles=angles) for batch in batches)
            loop.write(step, batches, geometry=fit.geometry, window=source.window)
    return rows


def _moved(angles: NDArray, old: Geometry, new: Geometry) -> NDArray:
    """Other angles of the same scan. A fit only shifts, reverses or stretches the angles."""
    far = int(np.abs(old.angles - old.angles[0]).argmax())
    stretch = (new.angles[far] - new.angles[0]) / (old.angles[far] - old.angles[0]) if far else 1
    return stretch * angles + (new.angles[0] - stretch * old.angles[0])


def _mended(source: Scans, geometry: Geometry) -> list[str]:
    """The checks that warned with the old geometry, and that every case passes with the new one."""
    warned = {caveat.check for caveat in caveats_in(source.history)} & _OF_THE_FIT
    if not (warned and source.has_truth) or geometry == source.geometry:
        return []
    fitted = copy.copy(source)
    fitted.geometry, fitted.history = geometry, _without(source.history, warned)
    with accepting(), settled():
        fitted.check(as_reference=True)
        is_mended = _OF_THE_FIT.isdisjoint(caveat.check for caveat in found())
    return sorted(warned) if is_mended else []


def _without(history: Sequence[dict[str, Any]], checks: Collection[str]) -> list[dict[str, Any]]:
    steps = [dict(step) for step in history]
    for step in steps:
        if caveats := caveats_in([step]):
            step["caveats"] = [each.stored() for each in caveats if each.check not in checks]
    return steps


def _fit(
    source: Scans, count: int, keep: Collection[str], use_truth: bool, threads: int | None
) -> Fit:
    # The ends of a series are often empty, so the cases come from the middles of equal parts.
    chosen = ((np.arange(count) + 0.5) * len(source) / count).astype(int).tolist()
    sinograms, old = source.sinograms(chosen), source.geometry
    blind = fit_to_sinograms(sinograms, old, keep)
    if ARC not in keep and (other := better_arc(sinograms, old, blind)):
        warn(
            Check.ANGLES,
            source.name,
            f"its angles span {abs(arc_deg(old)):.4g} degrees, but its data fit an arc of "
            f"{abs(arc_deg(other)):.4g}, which is taken instead. If the old arc is right, give "
            f"--keep {ARC}.",
        )
        old, blind = other, fit_to_sinograms(sinograms, other, keep)
    fit = blind
    try:
        if use_truth:
            fit = _with_truth(sinograms, source.truths(chosen), old, keep, blind, threads)
    except (TruthMismatchError, ImpossibleFitError) as error:
        warn(
            Check.TRUTH,
            source.name,
            f"the truth does not fit its scans: {str(error).rstrip('.')}. It was left out of the "
            "fit. Check the object, its orientation and its pixel size.",
            source.history,
        )
    if old != source.geometry:
        fit.findings[ARC] = Finding(Verdict.FITTED)
        fit = replace(fit, residuals=(math.nan, fit.residuals[1]))  # the first is of the new arc
    return fit if source.has_truth else replace(fit, geometry=with_grid_for_offset(fit.geometry))


def _with_truth(
    sinograms: NDArray,
    truths: NDArray,
    old: Geometry,
    keep: Collection[str],
    blind: Fit,
    threads: int | None,
) -> Fit:
    offset = blind.geometry.bin_offset
    try:
        fit = fit_to_truth(sinograms, truths, old, keep, offset, threads)
    except ImpossibleFitError:
        # This happens if a detector that is said to lie at the axis would have to come nearer.
        fit = fit_to_truth(sinograms, truths, old, [*keep, DETECTOR], offset, threads)
        fit.findings[DETECTOR] = Finding(Verdict.KEPT, note="a fit would put it before the axis")
    by_truth, alone = fit.findings[OFFSET], blind.findings[OFFSET]
    if by_truth.verdict is Verdict.UNKNOWN and alone.verdict is not Verdict.UNKNOWN:
        fit.findings[OFFSET] = replace(alone, note="from the sinograms alone")
        return replace(fit, geometry=fit.geometry.replace(bin_offset=offset))
    return fit


def _rows(old: Geometry, fit: Fit, keep: Collection[str]) -> list[Row]:
    def row(name: str, before: float, after: float, **rest: object) -> Row:
        numbers = {"old": before, "new": after}
        known = {key: None if math.isnan(value) else value for key, value in numbers.items()}
        return {"parameter": name, **known, "uncertainty": None, "verdict": None, **rest}

    rows, new = [], values_of(fit.geometry)
    for name, before in values_of(old).items():
        unfitted = Finding(Verdict.KEPT, note="" if name in keep else "a fit needs truth")
        finding = fit.findings.get(name, unfitted)
        spread = None if finding.uncertainty is None else float(finding.uncertainty)
        verdict, note = finding.verdict.value, finding.note
        if name == SENSE and finding.verdict is Verdict.FITTED:
            note = "the angles now run " + ("clockwise" if new[name] < 0 else "counter-clockwise")
        rows.append(row(name, before, new[name], uncertainty=spread, verdict=verdict, note=note))
    if ARC in fit.findings:
        rows.append(
            row(ARC, arc_deg(old), arc_deg(fit.geometry), verdict=Verdict.FITTED.value, note="")
        )
    if (size := fit.geometry.image_size) != old.image_size:
        note = "so that the grid holds all that the displaced detector saw"
        rows.append(row("image_size", old.image_size, size, note=note))
    return [*rows, row("residual", *fit.residuals, note=fit.compared)]
