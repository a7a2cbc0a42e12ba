"""Scans without their scanner's rings and beam hardening."""

import logging
from dataclasses import asdict

import numpy as np

from ctkit.caveats import Accept, Check, checked, refuse
from ctkit.correction.cupping import Linearisation, deepest_shadow
from ctkit.correction.reference import HardeningFit
from ctkit.correction.rings import LEAST_BINS, LEAST_VIEWS, find_stripes
from ctkit.errors import CtkitError, UsageError
from ctkit.files.case_loop import case_loop
from ctkit.files.cases import ScanBatch, Scans
from ctkit.files.corrections import CORRECTED_FROM, correction_record, is_linearised, raw_hash
from ctkit.files.hashes import measurement_hash
from ctkit.files.history import Step
from ctkit.files.pseudonyms import public_id
from ctkit.files.scan_folders import also_for_folders
from ctkit.files.streams import Location
from ctkit.geometry import Geometry, nearest_views

log = logging.getLogger(__name__)

_FARTHEST = 1.25  # times the deepest shadow that the curve was fitted to


@checked
def correct(
    scans: Location,
    output: Location,
    *,
    rings: bool = False,
    hardening_from: Location = None,
    threads: int | None = None,
    shard: str | None = None,
    accept: Accept = (),
) -> None:
    """Write the scans without stripes, or linearised by a fit to full scans of one material.

    Held-out views get the correction that was found in the others. See docs/physics.md.
    """
    if not rings and hardening_from is None:
        raise UsageError("nothing to do. Give --rings, --hardening-from SCANS, or both.")
    hardening = None if hardening_from is None else HardeningFit(hardening_from, threads)
    _correct_file(scans, output, rings=rings, hardening=hardening, shard=shard)


@also_for_folders
def _correct_file(
    scans: Location,
    output: Location,
    *,
    rings: bool,
    hardening: HardeningFit | None,
    shard: str | None,
) -> None:
    with case_loop("scans", output, shard) as loop:
        source = loop.open(Scans, scans)
        geometry, curve = source.geometry, None
        if rings and (geometry.views < LEAST_VIEWS or geometry.bins < LEAST_BINS):
            raise CtkitError(
                f"{source.name} has {geometry.views} views of {geometry.bins} bins. To tell a ring "
                f"from the object takes {LEAST_VIEWS} views of {LEAST_BINS}. Correct the full scan."
            )
        step = Step("correct", [source], {"rings": rings})
        if hardening:
            if is_linearised(source):
                cause = (
                    "its beam hardening was corrected already, and a second curve would bend it "
                    "the other way. Correct the scans from before that step."
                )
                refuse(Check.VALUES, source.name, cause)
            curve = hardening.curve_for(source, output, step)
            step.settings["hardening"] = asdict(curve)

        def corrected(batch: ScanBatch) -> ScanBatch:
            records = batch.per_case.get(CORRECTED_FROM, [None] * len(batch))
            before = list(map(raw_hash, records, _hashes(batch, geometry)))
            if rings:
                _remove_stripes(batch, geometry)
            if curve:
                _linearise(batch, curve, source.name)
            after = _hashes(batch, geometry)
            batch.per_case[CORRECTED_FROM] = np.array(list(map(correction_record, before, after)))
            return batch

        loop.write(step, map(corrected, source.batches()), geometry=geometry, window=source.window)


def _hashes(batch: ScanBatch, geometry: Geometry) -> list[str]:
    return [measurement_hash(sinogram, geometry) for sinogram in batch.sinogram]


def _remove_stripes(batch: ScanBatch, geometry: Geometry) -> None:
    for case, sinogram in enumerate(batch.sinogram):
        stripes = find_stripes(sinogram, geometry)
        batch.sinogram[case] = stripes.removed(sinogram)
        if batch.held_out is not None and batch.held_out_angles is not None:
            nearest = nearest_views(batch.held_out_angles, geometry.angles)
            batch.held_out[case] = stripes.removed(batch.held_out[case], nearest)
        faulty = ", ".join(map(str, np.flatnonzero(stripes.faulty))) or "none"
        log.info(
            f"{public_id(batch.case_id[case])}: stripes of {stripes.errors.std():.2g} RMS were "
            f"removed. Interpolated bins: {faulty}."
        )


def _linearise(batch: ScanBatch, curve: Linearisation, name: str) -> None:
    if any(deepest_shadow(sinogram) > _FARTHEST * curve.reach for sinogram in batch.sinogram):
        cause = (
            f"its line integrals go far beyond {curve.reach:.3g}, up to which the beam hardening "
            "was fitted. Give --hardening-from scans of an object that is at least as thick."
        )
        refuse(Check.VALUES, name, cause)
    batch.sinogram = curve(batch.sinogram)
    if batch.held_out is not None:
        batch.held_out = curve(batch.held_out)
