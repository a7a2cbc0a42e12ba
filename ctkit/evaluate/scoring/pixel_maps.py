"""How the pixels of two slices in one plane correspond, by their headers. Nothing is resampled."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctkit.importers.planes import Plane

STEP_TOLERANCE = 1e-3  # headers round the pixel size and the cosines
_SHIFT_TOLERANCE = 0.1  # pixels

Shape = tuple[int, int]


class PixelMap(NamedTuple):
    """The truth's pixel (row, column) is the image's `turn @ (row, column) + shift`."""

    turn: NDArray
    shift: NDArray
    fault: str = ""
    """Why it does not take whole pixels to whole pixels."""

    def changes(self, own: Shape, true: Shape) -> bool:
        return own != true or bool(self.shift.any()) or not np.array_equal(self.turn, np.eye(2))

    def applied(self, image: NDArray, true: Shape) -> NDArray:
        """On the truth's grid, with 0 where the image does not reach."""
        rows, columns = np.tensordot(self.turn, np.indices(true), 1) + self.shift[:, None, None]
        inside = (rows >= 0) & (rows < len(image)) & (columns >= 0) & (columns < image.shape[1])
        placed = np.zeros(true, image.dtype)
        placed[inside] = image[rows[inside], columns[inside]]
        return placed


def pixel_map(own: Plane, true: Plane, shape: Shape) -> PixelMap:
    steps, true_steps = (np.array([each.down, each.across]).T for each in (own, true))
    in_pixels = np.linalg.pinv(steps)
    turn, shift = in_pixels @ true_steps, in_pixels @ np.subtract(true.corner, own.corner)
    whole_turn, whole_shift = np.rint(turn).astype(int), np.rint(shift).astype(int)
    sizes, true_sizes = (np.sort(np.linalg.norm(each, axis=0)) for each in (steps, true_steps))
    drift = np.abs(steps @ whole_turn - true_steps).max() / true_sizes[0]
    fault = ""
    if not np.allclose(sizes, true_sizes, rtol=STEP_TOLERANCE, atol=0):
        fault = other_pixels(sizes.tolist(), true_sizes.tolist())
    elif drift > STEP_TOLERANCE:
        fault = "its header turns or tilts its grid against the truth's (ImageOrientationPatient)"
    elif np.abs(shift - whole_shift).max() > _SHIFT_TOLERANCE + drift * max(shape):
        fault = (
            f"its header puts the corner of its grid {-shift[0] + 0:.2f} pixels down and "
            f"{-shift[1] + 0:.2f} right of the truth's (ImagePositionPatient, or the origin)"
        )
    return PixelMap(whole_turn, whole_shift, fault)


def other_pixels(own_mm: list[float], true_mm: list[float]) -> str:
    own, true = (" x ".join(dict.fromkeys(f"{x:.5g}" for x in each)) for each in (own_mm, true_mm))
    return f"it has pixels of {own} mm, and the truth of {true} mm"
