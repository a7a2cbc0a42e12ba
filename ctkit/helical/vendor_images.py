"""The scanner's own images, and where they lie relative to the rotation axis."""

import logging
import math
import os
import warnings
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray

from ctkit.errors import CtkitError, some
from ctkit.helical.series import files_under
from ctkit.importers import dicom
from ctkit.importers.dicom_frames import Frame, frames_of
from ctkit.importers.source import Source

log = logging.getLogger(__name__)

_SAME_MM = 0.02


@dataclass(frozen=True, kw_only=True)
class VendorImages:
    """One series, from the feet to the head.

    `cosines` has the directions of the rows and columns, as (left, back) each. `axis_mm` is the
    rotation axis, right of and above the images' centre.
    """

    frames: list[Frame]
    position: str
    slice_mm: float | None
    cosines: NDArray
    axis_mm: NDArray


def read_vendor_images(folder: str | os.PathLike[str]) -> VendorImages:
    frames = sorted(_axial_frames(folder), key=lambda frame: frame.position_mm)
    first = frames[0]
    layouts = [_layout(frame) for frame in frames]
    position, slice_mm, cosines, axis = layouts[0]
    for frame, (_, thickness, directions, center) in zip(frames, layouts, strict=True):
        if not (
            (frame.series_uid, frame.shape, thickness) == (first.series_uid, first.shape, slice_mm)
            and np.allclose(frame.spacing_mm, first.spacing_mm, rtol=1e-5)
            and np.allclose(directions, cosines, atol=1e-4)
            and np.allclose(center, axis, atol=_SAME_MM, equal_nan=True)
        ):
            raise CtkitError(
                f"{frame.source.name} differs from {first.source.name} in series, thickness or "
                "grid. Give --truth a folder with one series."
            )
    for lower, upper in pairwise(frames):
        if upper.position_mm - lower.position_mm < _SAME_MM:
            raise CtkitError(
                f"{lower.source.name} and {upper.source.name} lie at the same position. Remove one."
            )
    if np.isnan(axis).any():
        log.info(
            f"{first.source.name} does not place the rotation axis (0018,9313), so it is taken to "
            "be at the image's centre."
        )
    axis = np.where(np.abs(axis) > _SAME_MM, axis, 0)  # headers round their positions
    return VendorImages(
        frames=frames, position=position, slice_mm=slice_mm, cosines=cosines, axis_mm=axis
    )


def _axial_frames(folder: str | os.PathLike[str]) -> list[Frame]:
    frames, skipped = [], []
    for name in files_under(folder):
        source = Source(Path(name), name, os.fspath(folder))
        with source.path.open("rb") as file:
            is_dicom = dicom.recognises(source, file.read(1024))
        for frame in frames_of(source) if is_dicom else ["no DICOM"]:
            if not isinstance(frame, str):
                frames.append(frame)
            elif frame.startswith("projections"):
                raise CtkitError(
                    f"{name} is a projection, not an image. Give --truth the folder of the images "
                    "alone, such as 'Full dose images'."
                )
            else:
                skipped.append(f"{name} ({frame})")
    if skipped:
        log.info(f"skipped {some(skipped, 3)}")
    if not frames:
        raise CtkitError(f"{folder} holds no axial CT images. Give --truth the scanner's images.")
    return frames


def _layout(frame: Frame) -> tuple[str, float | None, NDArray, NDArray]:
    """The patient's position, the thickness, the cosines, and the axis, which may be NaN."""
    wanted = ["ImagePositionPatient", "ImageOrientationPatient", "DataCollectionCenterPatient"]
    with warnings.catch_warnings(action="ignore"):
        header = pydicom.dcmread(frame.source.path, stop_before_pixels=True, force=True)
        holders = [header, *header.get("SharedFunctionalGroupsSequence", [])]
        holders += header.get("PerFrameFunctionalGroupsSequence", [])[frame.index or 0 :][:1]
        found: dict[str, Any] = {}
        for holder in holders:  # enhanced files keep each value one sequence further down
            nested = [e.value[0] for e in holder if holder is not header and e.VR == "SQ" and e.VM]
            for item in nested or [holder]:
                found |= {
                    key: item.get(key) for key in [*wanted, "SliceThickness"] if item.get(key)
                }
        position = str(header.get("PatientPosition") or "").strip()
    if wanted[0] not in found:
        raise CtkitError(f"{frame.source.name} does not state its position, so it cannot be truth.")
    directions = np.array(found.get(wanted[1], [1, 0, 0, 0, 1, 0]), np.float64).reshape(2, 3)
    if np.abs(directions[:, 2]).max() > 1e-3:
        raise CtkitError(f"{frame.source.name} is tilted. Give --truth images across the table.")
    cosines = directions[:, :2]
    from_corner = np.subtract(found.get(wanted[2], [math.nan] * 3), found[wanted[0]], dtype=float)
    right, down = (
        cosines @ from_corner[:2] - (np.array(frame.shape) - 1)[::-1] / 2 * frame.spacing_mm[::-1]
    )
    thickness = float(found.get("SliceThickness", 0))
    return position, thickness if thickness > 0 else None, cosines, np.array([right, -down])
