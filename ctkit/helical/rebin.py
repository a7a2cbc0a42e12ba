"""`rebin`: from a helical DICOM-CT-PD series to fan-beam scans."""

import logging
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Accept, Check, checked, warn
from ctkit.checks.window import CLINICAL_WINDOW, Window, checked_window
from ctkit.errors import CtkitError, UsageError, suggest
from ctkit.files.case_loop import case_loop
from ctkit.files.cases import ScanBatch
from ctkit.files.history import Step
from ctkit.files.pseudonyms import patient_group, pseudonym, study_label
from ctkit.files.streams import Location, check_output
from ctkit.helical.axis import settle_central_channel
from ctkit.helical.helix import fit_helix
from ctkit.helical.layout import Layout, choose_layout
from ctkit.helical.match import PROBES, check_match
from ctkit.helical.orientation import POSITIONS
from ctkit.helical.series import Series
from ctkit.helical.slicer import Slicer
from ctkit.helical.vendor_images import read_vendor_images
from ctkit.importers.flags import checked_grid, checked_water
from ctkit.importers.grid import resample
from ctkit.importers.outputs import record_by_hash
from ctkit.importers.source import SourceFile
from ctkit.units import WATER_PER_MM, to_per_mm

log = logging.getLogger(__name__)

_THINNEST_MM = 0.1
_DETECTORS = ("flat", "arc")


@checked
def rebin(
    projections: str | os.PathLike[str],
    output: Location,
    *,
    truth: str | os.PathLike[str] | None = None,
    strict: bool = False,
    slice_mm: float | None = None,
    step_mm: float | None = None,
    detector: str = "flat",
    extrapolate: bool = False,
    size: int | None = None,
    pixel_mm: float | None = None,
    patient: str | None = None,
    position: str | None = None,
    reverse_z: bool = False,
    shift_mm: tuple[float, float, float] = (0, 0, 0),
    central_channel: float | None = None,
    water: float | None = None,
    photons: bool = True,
    window: Window | None = None,
    shard: str | None = None,
    accept: Accept = (),
) -> None:
    """Write one fan-beam scan for each slice of the helix in the folder `projections`.

    With `truth`, a folder of the scanner's images, the slices and the grid are theirs. A poor
    match with them is refused, with or without `strict`. `central_channel`, counted from 1 in the
    order of the files, replaces the header's.
    """
    _check_flags(truth, strict, slice_mm, step_mm, detector, patient, position, shift_mm)
    size, pixel_mm = checked_grid(size, pixel_mm)
    water = None if water is None else checked_water(water)
    window = checked_window(window or CLINICAL_WINDOW)
    check_output(output, (), "scans")
    with case_loop("scans", output, shard) as loop:
        images = None if truth is None else read_vendor_images(truth)
        series = Series(projections, photons=photons)
        frames = images.frames if images else []
        if frames and len({frames[0].identity.known_as, series.identity.known_as} - {""}) > 1:
            raise CtkitError(
                f"{frames[0].source.name} is of another patient than {series.paths[0]}. Give "
                "--truth the images of this scan."
            )
        check_output(output, [*series.paths, *(frame.source.path for frame in frames)])
        helix = fit_helix(series)
        layout = choose_layout(
            series,
            helix,
            images,
            position=position,
            reverse_z=reverse_z,
            slice_mm=slice_mm,
            step_mm=step_mm,
            size=size,
            pixel_mm=pixel_mm,
            shift_mm=shift_mm,
        )
        settle_central_channel(series, helix, central_channel)
        if images and water is None and series.water <= 0:
            log.info(
                f"the projections state no attenuation of water, so 0 HU is {WATER_PER_MM} /mm."
            )
        water = water or (series.water if series.water > 0 else WATER_PER_MM)
        slicer = Slicer(series, helix, layout, detector, water, extrapolate)
        settings = {
            "slice_mm": layout.slice_mm,
            "position": layout.position,
            "reverse_z": reverse_z,
            "shift_mm": list(shift_mm),
            "central_channel": series.detector.central_channel + 1,
            "feed_mm": helix.feed_mm,
            "focal_spots": len(helix.spots),
            "extrapolate": extrapolate,
            "water": water,
        }
        step = Step("rebin", [], settings)

        def truth_of(index: int) -> NDArray:
            frame = layout.frames[index]
            image = to_per_mm(frame.hounsfield(), "hu", water)
            return resample(image, frame.spacing_mm, layout.size, layout.pixel_mm)[0].astype("f4")

        group, case_ids = _names(series, layout, patient)
        probes = {int((k + 0.5) * len(case_ids) / PROBES) for k in range(PROBES)}

        def slices(places: range) -> Iterator[ScanBatch]:
            probed = {}
            for index in places:
                sinogram, noise = slicer.at(layout.scanner_z[index])
                per_case = {"position_mm": np.array([layout.positions_mm[index]])}
                per_case |= {name: values[None] for name, values in noise.items()}
                yield ScanBatch(
                    case_id=[case_ids[index]],
                    group_id=[group],
                    sinogram=sinogram[None],
                    truth=truth_of(index)[None] if images else None,
                    per_case=per_case,
                )
                if images and index in probes:
                    probed[index] = sinogram
            slicer.warn_of_truncation()
            if images:
                # Every shard checks the slices that one run would, and so gives the same verdict.
                probed |= {
                    index: slicer.at(layout.scanner_z[index])[0] for index in probes - {*places}
                }
                step.settings["match"] = check_match(
                    probed, truth_of, layout, slicer.geometry, shift_mm
                )
            whole = SourceFile(Path(projections), series.name, series.name)
            whole.sha256 = series.sha256
            sources = [whole, *dict.fromkeys(frame.source for frame in layout.frames)]
            record_by_hash(step, sources)

        own = loop.choose(len(case_ids))
        loop.write(step, slices(own), geometry=slicer.geometry, window=window)
        log.info(f"{len(own)} slices of {layout.slice_mm:g} mm, group {group}: {slicer.geometry}.")


def _check_flags(
    truth: object,
    strict: bool,
    slice_mm: float | None,
    step_mm: float | None,
    detector: str,
    patient: str | None,
    position: str | None,
    shift_mm: tuple[float, float, float],
) -> None:
    for flag, length in (("--slice-mm", slice_mm), ("--step-mm", step_mm)):
        if length is not None and not _THINNEST_MM <= length < math.inf:
            raise UsageError(f"{flag} must be at least {_THINNEST_MM} mm, not {length:g}.")
    if truth is not None and step_mm is not None:
        raise UsageError("with --truth the slices lie where the images do. Leave out --step-mm.")
    if strict and truth is None:
        raise UsageError("--strict needs --truth.")
    if detector not in _DETECTORS:
        raise UsageError(f"--detector cannot be '{detector}'. {suggest(detector, _DETECTORS)}")
    if position is not None and position.upper() not in POSITIONS:
        raise UsageError(f"--position cannot be '{position}'. {suggest(position, POSITIONS)}")
    if patient is not None and not (patient.strip() and patient.isprintable()):
        raise UsageError("--patient needs a name, such as L014.")
    if len(shift_mm) != 3 or not np.isfinite(shift_mm).all():
        raise UsageError("--shift-mm needs three numbers, such as 0 2.5 0.")


def _names(series: Series, layout: Layout, patient: str | None) -> tuple[str, list[str]]:
    """The group, which by default is the pseudonym that `import` gives too, and the case ids."""
    who = series.identity
    if not (patient or who.known_as):
        warn(
            Check.PATIENTS,
            series.name,
            "it has no PatientID, or only a placeholder. Give 'ctkit rebin --patient', so that all "
            "scans of this patient stay together.",
        )
    group = patient or patient_group(who.known_as or who.person, who.study)
    # Case ids are published, and a pseudonym can be undone by trying.
    label = patient or study_label(who.study)
    scan = pseudonym(6, "rebinned", series.series_uid, layout.slice_mm)
    return group, [f"{label}-{scan}-z{round(z, 2) + 0:+.2f}" for z in layout.positions_mm]
