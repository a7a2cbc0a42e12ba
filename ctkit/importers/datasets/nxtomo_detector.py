"""How an NXtomo file places its detector, in the conventions of the ESRF's `nxtomo` and `nabu`."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from ctkit.caveats import Check, refuse, warn
from ctkit.importers.datasets.beamline import number
from ctkit.importers.formats.nexus import NexusFile
from ctkit.importers.source import SourceFile

_PERHAPS_TURNED_DEG, _SURELY_TURNED_DEG = 0.2, 5
_OPPOSITE_WITHIN = math.radians(10)
_LEAST_OVERLAP = 8  # bins


def is_flipped(source: SourceFile, file: NexusFile, entry: str, detector: str) -> bool:
    """Whether left and right are swapped. A vertical flip only changes the order of the cases."""
    stated, turn = file.attributes(entry), Rotation.identity()
    for key in [*source.contents.shapes, *source.contents.others]:
        if key.rpartition("/")[0] == f"{detector}/transformations":
            step, angle = file.attributes(key), number(file, key)
            if step.get("transformation_type") == "rotation" and angle:
                is_degrees = not str(step.get("units")).startswith("rad")
                turn *= Rotation.from_rotvec(angle * np.array(step["vector"]), is_degrees)
    # The rows run along x in NeXus's frame, and along y in that of the ESRF's earlier files.
    earlier = "ESRF" if str(stated.get("version")).startswith("1.") else None
    along = np.eye(3)[int(stated.get("NeXus_Coordinate_System", earlier) == "ESRF")]
    cosine = float(turn.apply(along) @ along)
    if (tilt := math.degrees(math.acos(min(abs(cosine), 1)))) > _PERHAPS_TURNED_DEG:
        (refuse if tilt > _SURELY_TURNED_DEG else warn)(
            Check.AXIS,
            source.name,
            f"its detector is turned by {tilt:.2g} degrees, so a row is no plane across the axis. "
            "Turn the frames back first.",
        )
    return cosine < 0 or bool(number(file, f"{detector}/x_flipped"))


def stated_offset(
    source: SourceFile,
    file: NexusFile,
    detector: str,
    flipped: bool,
    angles: NDArray,
    sinogram: Callable[[], NDArray],
) -> float:
    """The `bin_offset`, after the flip.

    `nxtomo` defines the axis as a column, but the ESRF's converter writes its distance from the
    middle, and `nabu` reads that. Where both lie on the detector, opposite views tell.
    """
    stated = number(file, f"{detector}/x_rotation_axis_pixel_position")
    if not (stated := stated or number(file, f"{detector}/estimated_cor_from_motor")):
        return 0.0
    middle = (file.arrays[f"{detector}/data"].shape[-1] - 1) / 2
    distances = [each for each in (stated, stated - middle) if abs(each) < middle]
    offsets = sorted((each if flipped else -each for each in distances), key=abs)
    if len(offsets) == 2 and (views := _opposite_views(angles)):
        pair = sinogram()[list(views)]
        return min(offsets, key=lambda offset: _disagreement(pair, middle - offset))
    if len(offsets) != 1:
        warn(
            Check.AXIS,
            source.name,
            f"it puts the rotation axis at {stated:g}, which names no one place on the detector. "
            "The axis is taken to be near the middle. Fit it with 'ctkit calibrate'.",
        )
    return offsets[0] if offsets else 0.0


def _opposite_views(angles: NDArray) -> tuple[int, int] | None:
    misses = np.abs((angles - angles[0]) % (2 * math.pi) - math.pi)
    return (0, int(misses.argmin())) if misses.min() < _OPPOSITE_WITHIN else None


def _disagreement(pair: NDArray, axis: float) -> float:
    """1 minus the correlation of one view with the other's mirror image. Air gives about 1."""
    bins = np.arange(pair.shape[1])
    mirrored = np.interp(2 * axis - bins, bins, pair[1], left=np.nan, right=np.nan)
    if (is_shared := np.isfinite(mirrored)).sum() < _LEAST_OVERLAP:
        return math.inf
    own, twin, air = pair[0][is_shared], mirrored[is_shared], 1e-4 * pair.var() + 1e-12
    return float((np.square(own - twin).mean() + air) / (own.var() + twin.var() + air))
