"""Which slices a rebinning makes, on which grid, and which way up.

Slices run from the feet to the head, and each needs a whole turn around every one of its planes.
Without a truth, the patient's front is at the top and their left is on the right. With one, the
orientation is that of the stored images. Images that are not centred on the rotation axis keep
their grid; the fan is centred on them instead, and grows to keep the field.
"""

import logging
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Check, refuse, warn
from ctkit.errors import CtkitError
from ctkit.helical.helix import Helix
from ctkit.helical.orientation import Orientation, orient
from ctkit.helical.series import Series
from ctkit.helical.vendor_images import VendorImages
from ctkit.importers.dicom.frames import Frame
from ctkit.importers.grid import keeping_field

log = logging.getLogger(__name__)

_SLICE_MM = 3.0
_SIZE = 512


@dataclass(frozen=True, kw_only=True)
class Layout:
    """`positions_mm` grow towards the head. `axis_mm` is right of and above the image's centre."""

    position: str
    cosines: NDArray
    orientation: Orientation
    axis_mm: NDArray
    size: int
    pixel_mm: float
    slice_mm: float
    positions_mm: list[float]
    scanner_z: NDArray
    frames: list[Frame]


def choose_layout(
    series: Series,
    helix: Helix,
    images: VendorImages | None,
    *,
    position: str | None,
    reverse_z: bool = False,
    slice_mm: float | None,
    step_mm: float | None,
    size: int | None,
    pixel_mm: float | None,
    shift_mm: tuple[float, float, float],
) -> Layout:
    position = position or (images and images.position) or series.position
    if not position and not images:  # the match with images would show a wrong one
        cause = "no file says how the patient lay, so HFS is assumed. Give --position."
        warn(Check.ORIENTATION, series.name, cause)
    position = (position or "HFS").upper()
    cosines = images.cosines if images else np.eye(2)
    orientation = orient(position, cosines, reverse_z)
    axis_mm = np.array([shift_mm[0], -shift_mm[1]], float) + (images.axis_mm if images else 0)
    if images:
        first = images.frames[0]
        if not (slice_mm := slice_mm or images.slice_mm):
            raise CtkitError(f"{first.source.name} does not state its thickness. Give --slice-mm.")
        if images.slice_mm and not math.isclose(slice_mm, images.slice_mm, rel_tol=0.01):
            refuse(
                Check.HELIX,
                series.name,
                f"the truth is {images.slice_mm:g} mm thick and the scans {slice_mm:g} mm, so no "
                "solver can match it. Without --slice-mm they agree.",
            )
        field_mm, own_size = max(np.multiply(first.shape, first.spacing_mm)), max(first.shape)
    else:
        slice_mm = slice_mm or _SLICE_MM
        field_mm = 2 * series.detector.radius_mm * math.sin(series.detector.half_fans()[0])
        own_size = _SIZE
    size, pixel_mm = keeping_field(
        float(field_mm), size or (None if pixel_mm else own_size), pixel_mm
    )

    lowest, highest = helix.planes()
    if highest - lowest < slice_mm:
        raise CtkitError(
            f"{series.name} has a whole turn of views for only {max(highest - lowest, 0):.1f} mm "
            f"along the table, which is too little for a slice of {slice_mm:g} mm. Fetch the whole "
            "series, or lower --slice-mm."
        )
    middles = np.array([lowest + slice_mm / 2, highest - slice_mm / 2])
    low, high = sorted(orientation.z_sign * middles + shift_mm[2])
    frames = []
    if images:
        frames = _frames_within(images, low, high, position, shift_mm[2])
        _tell_left_out(series, images, frames, helix.feed_mm + slice_mm)
        positions = [frame.position_mm for frame in frames]
    else:
        step_mm = step_mm or slice_mm
        steps = range(math.ceil(low / step_mm), math.floor(high / step_mm) + 1)
        positions = [step * step_mm for step in steps] or [(low + high) / 2]
    return Layout(
        position=position,
        cosines=cosines,
        orientation=orientation,
        axis_mm=axis_mm,
        size=size,
        pixel_mm=pixel_mm,
        slice_mm=slice_mm,
        positions_mm=positions,
        scanner_z=orientation.z_sign * (np.array(positions) - shift_mm[2]),
        frames=frames,
    )


def _frames_within(
    images: VendorImages, low: float, high: float, position: str, shift_mm: float
) -> list[Frame]:
    places = np.array([frame.position_mm for frame in images.frames])
    is_within = (low <= places) & (places <= high)
    span = f"whole turns from {low:.1f} to {high:.1f} mm"
    if not is_within.any():
        turned = 2 * shift_mm - places
        other = {"HF": "FF", "FF": "HF"}[position[:2]] + position[2:]
        remedy = f"Try --position {other}, or --reverse-z if that mirrors the images."
        fits_turned = ((low <= turned) & (turned <= high)).any()
        raise CtkitError(
            f"the images in {images.frames[0].source.argument} lie from {places[0]:.1f} to "
            f"{places[-1]:.1f} mm, but as {position} the projections have {span}. "
            + (remedy if fits_turned else "Check that both are of one scan.")
        )
    return [frame for frame, keep in zip(images.frames, is_within, strict=True) if keep]


def _tell_left_out(
    series: Series, images: VendorImages, kept: list[Frame], usual_mm: float
) -> None:
    """Scanners reconstruct up to `usual_mm` beyond the slices that have whole turns."""
    every = images.frames
    cause = f"{len(every) - len(kept)} of {len(every)} images are left out, for lack of views."
    ends_mm = (kept[end].position_mm - every[end].position_mm for end in (0, -1))
    if max(map(abs, ends_mm)) > usual_mm:
        warn(Check.INCOMPLETE, series.name, f"{cause} Check that the series is whole.")
    elif len(kept) < len(every):
        log.info(cause)
