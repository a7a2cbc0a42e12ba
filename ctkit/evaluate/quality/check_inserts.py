"""Whether images fit the inserts that a user named. A misplaced one would seem to be erased."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Check
from ctkit.evaluate.quality.inserts import Insert
from ctkit.evaluate.quality.locate_inserts import Found
from ctkit.evaluate.quality.repeats import Patches, Repeats

NEVER_ERASED_HU = 100
"""No scanner loses a rod of this contrast, and no solver loses it in some images only."""
_SCALES = np.geomspace(0.5, 2, 41)
_TURNS = {
    (False, 1, 1): "",
    (False, 1, -1): "y running down",
    (False, -1, 1): "x running to the left",
    (False, -1, -1): "x and y reversed",
    **{(True, x, y): "x and y exchanged" for x, y in itertools.product((1, -1), repeat=2)},
}
_FOUND = (0.25, 1.5)  # the shares of their contrast that inserts keep in a real image
_LEAST_GAIN, _LEAST_SDS, _LEAST_ERRORS = 1.25, 5, 3
_OTHER_SIZE, _OTHER_SPACING = 1.2, 1.04
_LEAST_RADIUS = 2  # pixels: blur takes most of a smaller rod's contrast


def check_placement(
    repeats: Repeats,
    signal: NDArray,
    stated: Sequence[Insert],
    found: Sequence[Found],
    rods: Sequence[Patches],
) -> None:
    """`signal` is the mean image in HU, less that without the inserts if there is one."""
    pixel_mm, inserts = rods[0].pixel_mm, [each.insert for each in found]
    shares = np.array([rod.contrast / (rod.insert.contrast_hu or np.inf) for rod in rods])
    sizes = np.array([a.diameter_mm / b.diameter_mm for a, b in zip(inserts, stated, strict=True)])
    is_resized = np.maximum(sizes, 1 / sizes) > _OTHER_SIZE
    if problem := _scale_problem(stated, found, pixel_mm):
        return repeats.refuse(Check.INSERTS, f"the inserts {problem}.")
    are_seen = all(each.is_sure for each in found) and shares.min() > 0.5
    if is_resized.any() or not are_seen:
        # Where every rod was seen, only the direction of the axes is still in question.
        scales = np.ones(1) if are_seen else _SCALES
        problem, gain = _placement_problem(signal, stated, inserts, pixel_mm, scales)
        # One rod alone is soon matched by a patch of noise.
        if gain > (_LEAST_ERRORS if len(rods) > 1 else _LEAST_SDS) * _error_of_the_share(rods):
            return repeats.refuse(Check.INSERTS, f"the inserts {problem}.")
        if problem:
            repeats.warn(Check.INSERTS, f"the inserts may {problem}.")
    _check_missing(repeats, found, rods, shares)
    if is_resized.any():
        at = int(is_resized.argmax())
        advice = "Check --inserts, unless it was the solver that changed it."
        if is_resized.all():
            advice = (
                f"If that is right, these are pixels of about {pixel_mm / sizes[at]:.2g} mm. Check "
                "--inserts and --pixel-mm."
            )
        repeats.warn(
            Check.INSERTS,
            f"insert {at + 1} is measured with the diameter that it shows, "
            f"{inserts[at].diameter_mm:g} mm, and not {stated[at].diameter_mm:g} mm. {advice}",
        )


def _check_missing(
    repeats: Repeats, found: Sequence[Found], rods: Sequence[Patches], shares: NDArray
) -> None:
    """A solver may have erased a rod, and must then get its metrics. A scanner does not."""
    may_be_erased = any(each.is_sure for each in found) and not repeats.are_from_a_scanner
    are_all_lost = shares.max() < _FOUND[0] and _LEAST_SDS * _error_of_the_share(rods) < 1
    for number, (rod, share) in enumerate(zip(rods, shares, strict=True), 1):
        wanted = abs(rod.insert.contrast_hu)
        is_missing = (_FOUND[0] - share) * wanted > _LEAST_ERRORS * rod.contrast_error
        if not is_missing or rod.radius < _LEAST_RADIUS:
            continue
        cause = (
            f"insert {number} is missing: at its place there are {round(rod.contrast)} HU of "
            f"contrast, and not {rod.insert.contrast_hu:g}. Unless a solver erased it, check "
            "--inserts, --pixel-mm, and that the slices go through it."
        )
        if wanted >= NEVER_ERASED_HU and not may_be_erased:
            return repeats.refuse(Check.INSERTS, cause)
        if wanted >= NEVER_ERASED_HU or are_all_lost:
            return repeats.warn(Check.INSERTS, cause)


def _error_of_the_share(rods: Sequence[Patches]) -> float:
    weights = np.array([rod.insert.contrast_hu * rod.insert.diameter_mm**2 for rod in rods])
    error = np.linalg.norm(weights * [rod.contrast_error for rod in rods])
    return float(error / (weights @ [rod.insert.contrast_hu for rod in rods] or 1))


def _scale_problem(stated: Sequence[Insert], found: Sequence[Found], pixel_mm: float) -> str:
    """A shift or a turn keeps the distances between rods, and a wrong pixel size does not.

    With few rods, their diameters and their distances from the centre must tell it together.
    """
    sure = [(a, b.insert) for a, b in zip(stated, found, strict=True) if b.is_sure]
    ratios = [
        math.dist(a[:2], b[:2]) / apart
        for (a, seen_a), (b, seen_b) in itertools.combinations(sure, 2)
        if (apart := math.dist(seen_a[:2], seen_b[:2])) > 2 * (a.diameter_mm + b.diameter_mm)
    ]
    least = _OTHER_SPACING
    if len(ratios) < 3:
        ratios, least = [], _OTHER_SIZE
        for a, seen in sure:
            ratios += [a.diameter_mm / seen.diameter_mm]
            ratios += [(math.hypot(*a[:2]) + pixel_mm) / (math.hypot(*seen[:2]) + pixel_mm)]
    if not ratios or (min(ratios) < least and max(ratios) > 1 / least):
        return ""
    size = pixel_mm * np.median(ratios)
    return f"fit better with pixels of about {size:.2g} mm. Check --inserts and --pixel-mm"


def _placement_problem(
    signal: NDArray,
    stated: Sequence[Insert],
    found: Sequence[Insert],
    pixel_mm: float,
    scales: NDArray,
) -> tuple[str, float]:
    """What would fit better, and by what share of the inserts' contrast."""

    def along_the_scales(turn: tuple[bool, int, int]) -> list[float]:
        placed = [_turned(insert, *turn) for insert in stated]
        return [_share_found(signal, placed, pixel_mm * scale) for scale in scales]

    shares = np.array([along_the_scales(turn) for turn in _TURNS])
    unscaled = shares[:, len(scales) // 2]
    # Most placements miss, and so show what noise alone gives.
    given = _share_found(signal, found, pixel_mm)
    if np.isnan(given) or np.isnan(shares).all():
        return "", 0
    clear = _LEAST_SDS * 1.5 * np.nanmedian(np.abs(shares))
    # A placement that grazes some stronger object is no peak.
    is_peak = (shares >= np.roll(shares, 1, axis=1)) & (shares >= np.roll(shares, -1, axis=1))
    fitting = np.where(is_peak & (shares > _FOUND[0]) & (shares < _FOUND[1]), shares, 0)
    turn, scale = np.unravel_index(fitting.argmax(), fitting.shape)
    best = fitting[turn, scale]
    if -given > max(_FOUND[0], clear, best):
        return "have the opposite contrast. Check its sign, and which images are --absent", -given
    if best <= max(_LEAST_GAIN * given, max(given, 0) + clear):
        return "", 0
    way = list(_TURNS.values())[turn]
    size = f"pixels of about {pixel_mm * scales[scale]:.2g} mm"
    fits_unscaled = unscaled[turn] * _LEAST_GAIN > best
    if not way:
        way = size
    elif not fits_unscaled:
        way += f" and {size}"
    return f"fit better with {way}. Check --inserts and --pixel-mm", best - given


def _turned(insert: Insert, exchanged: bool, across: int, up: int) -> Insert:
    x, y = (insert.y_mm, insert.x_mm) if exchanged else (insert.x_mm, insert.y_mm)
    return insert._replace(x_mm=across * x, y_mm=up * y)


def _share_found(signal: NDArray, inserts: Sequence[Insert], pixel_mm: float) -> float:
    """The share of the inserts' contrast that is there, or NaN if one is outside the phantom."""
    found = total = 0.0
    for insert in inserts:
        centre, radius = insert.centre(signal.shape, pixel_mm), insert.diameter_mm / 2 / pixel_mm
        if (centre < 0).any() or (centre > np.array(signal.shape) - 1).any():
            return np.nan
        reach = 2 * radius + 3
        box = [slice(max(0, int(at - reach)), int(at + reach) + 1) for at in centre]
        contrast = _disc_contrast(signal[*box], centre - [each.start for each in box], radius)
        weight = insert.contrast_hu * insert.diameter_mm**2
        found, total = found + weight * contrast, total + weight * insert.contrast_hu
    return found / total if total else 0.0


def _disc_contrast(image: NDArray, centre: NDArray, radius: float) -> float:
    """The disc's mean less the median around it, or NaN if it is not all in the phantom."""
    distance = np.hypot(*(np.indices(image.shape) - centre[:, None, None]))
    is_inside = distance <= max(radius, distance.min())
    around = image[~is_inside & np.isfinite(image)]
    return float(image[is_inside].mean() - np.median(around)) if around.size else np.nan
