"""The scanner's own images, and where they lie relative to the rotation axis."""

import logging
import math
import os
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, some
from ctkit.files.untrusted import parsing
from ctkit.helical.series import files_under
from ctkit.importers.dicom import series as dicom
from ctkit.importers.dicom.frames import PROJECTIONS, Frame, frame_value, read_dataset
from ctkit.importers.source import SourceFile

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
    skipped = []

    def skip(source: SourceFile, reason: str) -> None:
        if reason == PROJECTIONS:
            raise CtkitError(
                f"{source.name} is a projection, not an image. Give --truth the folder of the "
                "images alone, such as 'Full dose images'."
            )
        skipped.append(f"{source.name} ({reason})")

    sources = [SourceFile(Path(name), name, os.fspath(folder)) for name in files_under(folder)]
    frames = dicom.slices_of(dicom.among(sources, skip), skip)
    frames = [frame for frame in frames if frame.states_hu] or frames
    if skipped:
        log.info(f"skipped {some(skipped, 3)}")
    if not frames:
        raise CtkitError(f"{folder} holds no axial CT images. Give --truth the scanner's images.")
    return frames


def _layout(frame: Frame) -> tuple[str, float | None, NDArray, NDArray]:
    """The patient's position, the thickness, the cosines, and the axis, which may be NaN."""
    with parsing(frame.source.name):
        header = read_dataset(frame.source.path, defer_size=1024)

        def numbers(group: str, keyword: str, otherwise: list[float]) -> NDArray:
            value = frame_value(header, frame.index or 0, group, keyword)
            return np.array(value or otherwise, np.float64).reshape(len(otherwise))

        corner = numbers("PlanePositionSequence", "ImagePositionPatient", [math.nan] * 3)
        center = numbers("CTPositionSequence", "DataCollectionCenterPatient", [math.nan] * 3)
        upright = [1.0, 0, 0, 0, 1, 0]
        directions = numbers("PlaneOrientationSequence", "ImageOrientationPatient", upright)
        thickness = numbers("PixelMeasuresSequence", "SliceThickness", [0]).item()
        position = str(header.get("PatientPosition") or "").strip()
    if np.isnan(corner).any():
        raise CtkitError(f"{frame.source.name} does not state its position, so it cannot be truth.")
    if np.abs(directions[[2, 5]]).max() > 1e-3:
        raise CtkitError(f"{frame.source.name} is tilted. Give --truth images across the table.")
    cosines = directions.reshape(2, 3)[:, :2]
    half_field = (np.array(frame.shape) - 1) / 2 * frame.spacing_mm
    right, down = cosines @ (center - corner)[:2] - half_field[::-1]
    return position, thickness if thickness > 0 else None, cosines, np.array([right, -down])
