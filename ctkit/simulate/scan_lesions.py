"""Putting a change of the image into scans, by adding its projection."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ctkit.caveats import Check, refuse
from ctkit.errors import CtkitError
from ctkit.files.cases import ScanBatch, Scans
from ctkit.files.history import recorded_settings
from ctkit.files.per_case import DEGRADATIONS, REPEAT_OF
from ctkit.projector import Projector
from ctkit.projector.coverage import scan_coverage
from ctkit.simulate.noise import has_noise
from ctkit.simulate.project import oversampled
from ctkit.simulate.strengths import oversampling_of

_LEAST_ARC = np.deg2rad(170)
_SMOOTHING = 1.5  # pixels
_DEEPEST = 0.2  # a line integral, which changes a ray's noise by a tenth


class LesionScanner:
    def __init__(self, source: Scans, threads: int | None) -> None:
        _check_order(source)
        self._name, self._projector = source.name, Projector(source.geometry, threads=threads)
        is_simulated = bool(recorded_settings([source])["project"])
        self._is_noisy = has_noise(source) or not is_simulated
        self._factor = oversampling_of(source) if is_simulated else 2
        self._deepest = 0.0
        if not source.has_truth and scan_coverage(source.geometry)[0].width.sum() < _LEAST_ARC:
            raise CtkitError(
                f"{source.name} has a limited arc and no truth, so it does not show where the "
                "tissue is. Insert the lesions into the full scans."
            )

    def anatomy(self, batch: ScanBatch) -> NDArray:
        """Images that show where a lesion can lie."""
        if batch.truth is not None:
            return batch.truth
        images = np.array([self._projector.fbp(sinogram) for sinogram in batch.sinogram])
        smooth = ndimage.gaussian_filter(images, _SMOOTHING, axes=(1, 2))
        return smooth * self._projector.geometry.field_of_view_mask()

    def add(self, batch: ScanBatch, changes: NDArray) -> None:
        # One case at a time, because sums round by the batch's size, and shards must agree.
        for case, change in enumerate(changes):
            shadow = oversampled(self._projector, self._factor)(change)
            self._deepest = max(self._deepest, float(np.abs(shadow).max()))
            batch.sinogram[case] += shadow
            if batch.held_out is not None:
                geometry = self._projector.geometry.replace(angles=batch.held_out_angles)
                project = oversampled(self._projector.for_geometry(geometry), self._factor)
                batch.held_out[case] += project(change)

    def check_noise(self) -> None:
        if self._is_noisy and self._deepest > _DEEPEST:
            cause = (
                "such lesions would change the noise of the rays through them by over a tenth, and "
                "its noise is fixed. Give a smaller --contrast or --diameter, or insert them "
                "before the noise."
            )
            refuse(Check.SIMULATION, self._name, cause)


def _check_order(source: Scans) -> None:
    """Gain errors only add to the line integrals, so their order does not matter."""
    names = source.per_case_names
    faults = [name for name in DEGRADATIONS if name in names and name != "gain_error"]
    faults = [name for name in faults if source.per_case(name).any()]
    if any("hardening_from" in step for step in recorded_settings([source])["degrade"]):
        faults.append("hardening_from")
    if faults:
        cause = (
            f"it had --{faults[0].replace('_', '-')} applied, which the lesions would escape. "
            "Insert them before 'ctkit degrade'."
        )
        refuse(Check.SIMULATION, source.name, cause)
    if REPEAT_OF in names:
        cause = (
            "its cases are repeats, which would each get other lesions. Insert them before "
            "'ctkit simulate-noise'."
        )
        refuse(Check.SIMULATION, source.name, cause)
