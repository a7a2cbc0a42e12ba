"""Where a slice lies in the patient. As in DICOM, x runs to the left, y back, and z to the head."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctkit.importers.axes import Axes

Vector = tuple[float, ...]


class Plane(NamedTuple):
    """The centre of the first pixel, and the steps to the next row and column, all in mm."""

    corner: Vector
    down: Vector
    across: Vector

    @property
    def position_mm(self) -> float:
        """The position grows towards the head, whichever way the rows and columns run."""
        normal = np.cross(self.across, self.down)
        return float(normal @ self.corner / np.copysign(np.linalg.norm(normal), normal[2]))


def dicom_plane(
    corner: Sequence[float] | None, cosines: Sequence[float], spacing_mm: NDArray
) -> Plane | None:
    """From ImagePositionPatient, ImageOrientationPatient and PixelSpacing."""
    if not corner:
        return None
    across, down = np.array(cosines, np.float64).reshape(2, 3)
    return _plane(np.array(corner, np.float64), down * spacing_mm[0], across * spacing_mm[1])


def volume_planes(affine: NDArray | None, shape: tuple[int, ...], order: Axes) -> list[Plane]:
    """The planes of a stored array's slices, once they are read in `order`.

    `affine` has a column for each of the first three stored axes, and one for the origin.
    """
    if affine is None or max(order.case or 0, order.row, order.column) > 2:
        return []
    corner, steps = affine[:, 3], [affine[:, order.row], affine[:, order.column]]
    for side in order.backwards:
        corner = corner + steps[side] * (shape[(order.row, order.column)[side]] - 1)
        steps[side] = -steps[side]
    if order.case is None:
        corners = [corner]
    else:
        corners = [corner + at * affine[:, order.case] for at in range(shape[order.case])]
    planes = [_plane(each, *steps) for each in corners]
    return [plane for plane in planes if plane] if all(planes) else []


def _plane(corner: NDArray, down: NDArray, across: NDArray) -> Plane | None:
    if not (np.isfinite([corner, down, across]).all() and np.cross(across, down).any()):
        return None
    return Plane(tuple(corner.tolist()), tuple(down.tolist()), tuple(across.tolist()))
