"""Guessing the convention that an entry broke. `diagnosis` then puts each guess to the test."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ctkit.binning import spread_over
from ctkit.errors import some
from ctkit.evaluate.scoring.case import Case
from ctkit.evaluate.scoring.thumbnails import Thumbnail, best_orientation, correlations
from ctkit.orientations import ORIENTATIONS, UPRIGHT
from ctkit.shifts import find_shift
from ctkit.units import AIR_HU, WATER_PER_MM, to_per_mm

# A misfit is 1 minus a correlation. A guess counts if it leaves less than this share of the misfit.
_LEFT_BY_ORDER = 0.25
_LEFT_IN_THUMBNAILS = 0.5
_LEFT_AT_FULL_SIZE = 0.64
_STANDING_OUT = 1.5
_ROUNDING = 1e-5
_REACH = 4  # pixels
_ROWS_AT_ONCE = 256
_PROBES = 512
_MOST_ASSIGNED = 3000  # cases; assigning them needs a square matrix of this side

_HU, _RAISED_HU, _PER_CM = "in Hounsfield units (HU)", "in HU + 1000", "in 1/cm"
_MOST_GAIN = 1.5  # [-1, 1] has twice the contrast of [0, 1]
_LEAST_LEVEL = 0.25  # times the mean that an entry of this contrast should have


@dataclass(frozen=True)
class Repair:
    """What is wrong with an entry. `undo` mends all but the order."""

    order: Mapping[Case, Case] = field(default_factory=dict)
    """For a case, the other case in whose place its image stands."""
    orientation: str = UPRIGHT
    shift: tuple[float, float] = (0, 0)
    """Down and right, in pixels."""
    units: str = ""
    is_negative: bool = False
    is_rescaled: bool = False

    def undo(self, image: NDArray) -> NDArray:
        image = ORIENTATIONS[self.orientation](np.where(np.isfinite(image), image, 0))
        if self.units == _PER_CM:
            image = to_per_mm(image, "1/cm", WATER_PER_MM)
        elif self.units == _RAISED_HU:
            image = to_per_mm(image + AIR_HU, "hu", WATER_PER_MM)
        elif self.units == _HU:
            image = to_per_mm(image, "hu", WATER_PER_MM)
        back = [-step for step in self.shift]
        if all(step % 1 == 0 for step in back):
            return np.roll(image, list(map(int, back)), (0, 1))
        from scipy import ndimage  # slow to load

        # Interpolating would smooth the noise, and so flatter an entry that is not shifted at all.
        spectrum = ndimage.fourier_shift(np.fft.rfft2(image.astype(float)), back, image.shape[1])
        return np.fft.irfft2(spectrum, image.shape)

    def words(self) -> str:
        parts, steps = [], []
        if self.units:
            parts.append(f"{self.units}, not 1/mm")
        if self.orientation != UPRIGHT:
            parts.append(self.orientation)
        for step, (back, on) in zip(self.shift, [("up", "down"), ("left", "right")], strict=True):
            if step:
                pixels = "pixels" if abs(step) > 1 else "pixel"
                steps.append(f"{abs(step):g} {pixels} {on if step > 0 else back}")
        if steps:
            parts.append(f"shifted {' and '.join(steps)}")
        if self.order:
            moved = some([case.id for case in self.order], 3)
            parts.append(f"shuffled, with {len(self.order)} cases out of order ({moved})")
        return "; ".join(parts)


def guess_order(cases: Sequence[Case], own: NDArray, true: NDArray) -> dict[Case, Case]:
    """From the thumbnail patterns of the entry and of the truth, one of each for each case."""
    undo = ORIENTATIONS[best_orientation(np.array(spread_over(list(own), 16)), true)]
    own = np.ascontiguousarray(undo(own))
    fit = np.einsum("nij,nij->n", own, true)
    # Comparing all with all takes quadratic time, so it waits for signs of a large shuffle.
    every, worst = range(len(cases)), np.argsort(fit)[:_PROBES].tolist()
    probes = sorted({*worst, *spread_over(every, _PROBES)})
    suspects = _misplaced(probes, own, true, fit)
    if len(probes) < len(cases) and 2 * len(suspects) > _PROBES:
        suspects = _misplaced(list(every), own, true, fit)
    if not suspects:
        return {}
    # Amid a shuffle, a swap of two similar slices is no longer in doubt.
    places = list(range(len(cases))) if 2 * len(suspects) > len(cases) else sorted(suspects)
    if len(places) > _MOST_ASSIGNED:
        found = [int(row.argmax()) for row in _likenesses(true[places], own)]
    else:
        from scipy.optimize import linear_sum_assignment  # slow to load, and seldom needed

        likeness = correlations(true[places], own[places]) + _ROUNDING / 10 * np.eye(len(places))
        found = [places[other] for other in linear_sum_assignment(likeness, maximize=True)[1]]
    moves = [(a, b) for a, b in zip(places, found, strict=True) if a != b]
    # One image may resemble another case by chance. In a shuffle, all that moved do.
    before = sum(1 - fit[a] for a, _ in moves)
    after = sum(1 - np.vdot(true[a], own[b]) for a, b in moves)
    return {cases[a]: cases[b] for a, b in moves} if after < _LEFT_BY_ORDER * before else {}


def _misplaced(places: list[int], own: NDArray, true: NDArray, fit: NDArray) -> set[int]:
    """Those of `places` whose image fits another case far better, and those other cases.

    Among thousands, some case fits a poor image by chance. But its own image then fits it too.
    """
    found: set[int] = set()
    for place, row in zip(places, _likenesses(own[places], true), strict=True):
        other = int(row.argmax())
        if 1 - row[other] + _ROUNDING < _LEFT_BY_ORDER * (1 - max(fit[place], fit[other])):
            found |= {place, other}
    return found


def _likenesses(patterns: NDArray, others: NDArray) -> Iterator[NDArray]:
    for start in range(0, len(patterns), _ROWS_AT_ONCE):
        yield from correlations(patterns[start : start + _ROWS_AT_ONCE], others)


def misfit(own: Sequence[NDArray], true: Sequence[NDArray], fault: str = UPRIGHT) -> float:
    undo = ORIENTATIONS[fault]
    return 1 - float(np.mean([np.vdot(undo(a), b) for a, b in zip(own, true, strict=True)]))


def guess_orientation(
    small: tuple[Sequence[NDArray], Sequence[NDArray]],
    full: tuple[Sequence[NDArray], Sequence[NDArray]],
) -> str:
    """Thumbnails see through noise, and only the full size tells a nearly symmetric object."""
    coarse = {fault: misfit(*small, fault) for fault in ORIENTATIONS}
    likely = [fault for fault in coarse if coarse[fault] <= 2 * abs(coarse[UPRIGHT]) + _ROUNDING]
    if likely == [UPRIGHT]:
        return UPRIGHT
    misfits = {fault: misfit(*full, fault) for fault in likely}
    best = min(misfits, key=misfits.__getitem__)
    clear = misfits[best] + _ROUNDING < _LEFT_AT_FULL_SIZE * misfits[UPRIGHT] or (
        coarse[best] + _ROUNDING < _LEFT_IN_THUMBNAILS * coarse[UPRIGHT]
    )
    # A shift or a blur of a round object adds the same misfit in every orientation.
    second, *_, last = sorted(coarse[fault] for fault in coarse if fault != best)
    stands_out = second - coarse[best] > _STANDING_OUT * (last - second) + _ROUNDING
    return best if clear or stands_out else UPRIGHT


def edges_of(true: NDArray, mask: NDArray) -> NDArray:
    """The truth's Laplacian, away from the mask's edge, which would pull every shift towards 0."""
    rim = _REACH + 1
    core = np.zeros_like(mask)
    core[rim:-rim, rim:-rim] = True
    for corner in ((rim, rim), (rim, -rim), (-rim, rim), (-rim, -rim)):
        core &= np.roll(mask, corner, (0, 1))
    neighbours = sum(np.roll(true, step, axis) for step in (1, -1) for axis in (0, 1))
    return (4 * true - neighbours) * core


def guess_shift(own: Iterable[NDArray], edges: Iterable[NDArray]) -> tuple[float, float]:
    """To the nearest half pixel."""
    down, right = find_shift(own, edges, _REACH)
    return round(2 * down) / 2, round(2 * right) / 2


def guess_units(own: Sequence[Thumbnail], true: Sequence[Thumbnail]) -> str:
    """From the contrast and the level of images that are known to show the same objects."""
    slope, level, true_level = _scale_of(own, true)
    # Blur and noise change the slope, but not the level. (HU + 1024) / 4096 has a factor of 12.2.
    if 7 < slope < 13 and 8.5 * true_level < level < 11.5 * true_level:
        return _PER_CM
    if 0.5 < slope * WATER_PER_MM / -AIR_HU < 2:
        return _HU if level - slope * true_level < AIR_HU / 2 else _RAISED_HU
    return ""


def lies_below_zero(own: Sequence[Thumbnail], true: Sequence[Thumbnail]) -> bool:
    """Whether the air is so far below 0 that the metric's floor takes much of the matter too."""
    slope, level, true_level = _scale_of(own, true)
    return level < _LEAST_LEVEL * slope * true_level


def has_the_truths_contrast(own: Sequence[Thumbnail], true: Sequence[Thumbnail]) -> bool:
    """An entry with about the truth's contrast is in the truth's units, however biased."""
    return 1 / _MOST_GAIN < _scale_of(own, true)[0] < _MOST_GAIN


def _scale_of(own: Sequence[Thumbnail], true: Sequence[Thumbnail]) -> tuple[float, float, float]:
    """The ratio of the contrasts, and the two mean levels."""
    slope = sum(each.spread for each in own) / sum(each.spread for each in true)
    level, true_level = (float(np.mean([each.mean for each in side])) for side in (own, true))
    return slope, level, true_level
