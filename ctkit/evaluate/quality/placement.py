"""Whether images fit the inserts that a user named. One that is misplaced would pass for lost."""

import itertools
from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from ctkit.evaluate.quality.inserts import Insert

_SCALES = np.geomspace(0.5, 2, 41)
_TURNS = {
    (False, 1, 1): "",
    (False, 1, -1): "y running down",
    (False, -1, 1): "x running to the left",
    (False, -1, -1): "x and y reversed",
    **{(True, x, y): "x and y exchanged" for x, y in itertools.product((1, -1), repeat=2)},
}
_FOUND = (0.25, 1.5)  # the shares of their contrast that inserts keep in a real image
_LEAST_GAIN, _LEAST_SDS = 1.25, 5
_CHANCE, _LEAST_IN_A_HALF = 1e-4, 5


def placement_doubt(signal: NDArray, inserts: Sequence[Insert], pixel_mm: float) -> str:
    """`signal` is the mean image in HU, less that without the inserts if there is one."""

    def along_the_scales(turn: tuple[bool, int, int]) -> list[float]:
        placed = [_turned(insert, *turn) for insert in inserts]
        return [_share_found(signal, placed, pixel_mm * scale) for scale in _SCALES]

    shares = np.array([along_the_scales(turn) for turn in _TURNS])
    unscaled = shares[:, len(_SCALES) // 2]
    # Most placements miss, and so show what noise alone gives.
    given, clear = unscaled[0], _LEAST_SDS * 1.5 * np.nanmedian(np.abs(shares))
    # A placement that grazes some stronger object is no peak.
    is_peak = (shares >= np.roll(shares, 1, axis=1)) & (shares >= np.roll(shares, -1, axis=1))
    fitting = np.where(is_peak & (shares > _FOUND[0]) & (shares < _FOUND[1]), shares, 0)
    turn, scale = np.unravel_index(fitting.argmax(), fitting.shape)
    best = fitting[turn, scale]
    if -given > max(_FOUND[0], clear, best):
        return "have the opposite contrast. Check its sign, and which images are --absent"
    if best <= max(_LEAST_GAIN * given, max(given, 0) + clear):
        return ""
    is_rescaled = not unscaled[turn] * _LEAST_GAIN > best
    size = f"pixels of about {pixel_mm * _SCALES[scale]:.2g} mm"
    ways = filter(None, [list(_TURNS.values())[turn], size * is_rescaled])
    return f"fit better with {' and '.join(ways) or size}. Check --inserts and --pixel-mm"


def _turned(insert: Insert, exchanged: bool, across: int, up: int) -> Insert:
    x, y = (insert.y_mm, insert.x_mm) if exchanged else (insert.x_mm, insert.y_mm)
    return insert._replace(x_mm=across * x, y_mm=up * y)


def _share_found(signal: NDArray, inserts: Sequence[Insert], pixel_mm: float) -> float:
    """Of the inserts' contrast, by least squares. It is NaN if one lies outside the image."""
    found = total = 0.0
    for insert in inserts:
        centre, radius = insert.centre(signal.shape, pixel_mm), insert.diameter_mm / 2 / pixel_mm
        if (centre < 0).any() or (centre > np.array(signal.shape) - 1).any():
            return np.nan
        reach = 2 * radius + 3
        box = [slice(max(0, int(at - reach)), int(at + reach) + 1) for at in centre]
        contrast = rod_contrast(signal[None, *box], centre - [each.start for each in box], radius)
        weight = insert.contrast_hu * insert.diameter_mm**2
        found, total = found + weight * contrast[0], total + weight * insert.contrast_hu
    return found / total if total else 0.0


def rod_contrast(images: NDArray, centre: NDArray, radius: float) -> NDArray:
    """In each image, of the whole disc against all else."""
    distance = np.hypot(*(np.indices(images.shape[1:]) - centre[:, None, None]))
    is_inside = distance <= max(radius, distance.min())
    return images[:, is_inside].mean(axis=1) - np.median(images[:, ~is_inside], axis=1)


def has_two_halves(contrasts: NDArray) -> bool:
    """Whether only one half of the images, in their order, shows the inserts."""
    first, second = np.array_split(contrasts, 2)
    if len(second) < _LEAST_IN_A_HALF or not np.ptp(contrasts):
        return False
    spread = np.sqrt(first.var(ddof=1) / len(first) + second.var(ddof=1) / len(second))
    limit = scipy.special.stdtrit(len(contrasts) - 2, 1 - _CHANCE / 2)
    return bool(abs(first.mean() - second.mean()) > limit * spread)
