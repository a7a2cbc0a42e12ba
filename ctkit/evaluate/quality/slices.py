"""Which images hold a rod. A scan goes on past the rods' ends, and those slices would dilute it."""

from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from ctkit.binning import spread_over
from ctkit.caveats import Check
from ctkit.evaluate.quality.check_inserts import NEVER_ERASED_HU
from ctkit.evaluate.quality.noise import robust_sd
from ctkit.evaluate.quality.repeats import Patches, Repeats

_PLAIN_SDS = 10  # by which a rod must stand out in a single image
_FULL_SDS, _FULL_SHARE = 5, 0.03  # by which a full rod's contrast may differ from the usual one
_CHANCE, _LEAST_IN_A_PART, _CUTS = 1e-5, 3, 40


def images_with_rods(repeats: Repeats, rods: Sequence[Patches]) -> NDArray:
    """bool (rod, image). Rods too faint to be seen in one image go by the others."""
    plain = [_with_the_rod(repeats, number, rod) for number, rod in enumerate(rods, 1)]
    usual = np.ones(len(repeats.present), bool)
    if known := [each for each in plain if each is not None]:
        usual = with_most_rods(np.array(known))
    return np.array([usual if each is None else each for each in plain])


def with_most_rods(has_rod: NDArray) -> NDArray:
    counts = has_rod.sum(axis=0)
    return counts > counts.max() / 2


def _contrasts(rod: Patches, images: NDArray) -> NDArray:
    """The rod's contrast in each image, positive where it has the stated sign."""
    found = images[:, rod.core].mean(axis=1) - images[:, rod.ring].mean(axis=1)
    return found * np.copysign(1, rod.insert.contrast_hu or rod.contrast)


def _with_the_rod(repeats: Repeats, number: int, rod: Patches) -> NDArray | None:
    """For each image, whether the rod fills it. None if the rod is too faint to tell."""
    if len(rod.present) < 2:
        return None
    without = _contrasts(rod, rod.absent) if len(rod.absent) else np.zeros(1)
    base = np.quantile(without, 0.25)
    contrasts = _contrasts(rod, rod.present) - base
    least = min(0.4 * abs(rod.insert.contrast_hu or rod.contrast), contrasts.max() / 2)
    if least <= 0:
        return None
    clear = contrasts[contrasts > np.median(contrasts[contrasts > least]) / 2]
    level, spread = np.median(clear), max(robust_sd(clear), _noise_of_a_core(rod))
    if level < _PLAIN_SDS * spread:
        return None
    shows_the_rod = without - base > max(_PLAIN_SDS * spread * 0.8, _FULL_SHARE * level)
    if count := int(shows_the_rod.sum()):
        repeats.refuse(
            Check.REPEATS,
            f"insert {number}, or its end, shows in {count} of the {len(without)} images of "
            "--absent. Take those out.",
        )
    is_full = np.abs(contrasts - level) <= max(_FULL_SDS * spread, _FULL_SHARE * level)
    has_it = np.abs(contrasts - level) < level / 2
    if not is_full.any():
        return None
    if has_it.all():  # the first and last slices may still cut the rod's ends
        return is_full.cumsum().astype(bool) & is_full[::-1].cumsum().astype(bool)[::-1]
    if level >= NEVER_ERASED_HU or scipy.ndimage.label(has_it)[1] == 1:
        return is_full
    # To leave out the images in which a solver lost the rod would flatter it.
    repeats.refuse(
        Check.REPEATS,
        f"{np.sum(~has_it)} of {len(has_it)} images lack the insert {number}, in no order. Take "
        "them out, unless it was the solver that erased it.",
    )
    return None


def _noise_of_a_core(rod: Patches) -> float:
    """The SD of a core's mean, from all places in the squares, since the images may be few."""
    images = rod.present[spread_over(range(len(rod.present)), 12)]
    side = max(1, round(np.sqrt(rod.core.sum())))
    steps = np.diff(images - np.median(images, axis=(1, 2), keepdims=True), axis=0)
    return robust_sd(scipy.ndimage.uniform_filter(steps, (0, side, side))[:, ::2, ::2]) / np.sqrt(2)


def check_whole_rods(repeats: Repeats, rods: Sequence[Patches]) -> None:
    """Two slices that agree show a rod to fill them. One alone may cut its end."""
    for number, rod in enumerate(rods, 1):
        is_alone = len(rod.present) == 1 < len(repeats.present)
        if is_alone and abs(rod.contrast) < 0.9 * abs(rod.insert.contrast_hu):
            return repeats.refuse(
                Check.INSERTS,
                f"all images but one lack the insert {number}, and that one may hold only its end. "
                "Give the slices through the rods.",
            )


def check_faint_rods(repeats: Repeats, rods: Sequence[Patches], stride: int) -> None:
    """Together, faint rods can show that only one run of the images holds them.

    Where it ends cannot be told surely. `rods` have the same images, of which only those that are
    `stride` apart have independent noise.
    """
    weights = [abs(rod.insert.contrast_hu) * rod.insert.diameter_mm**2 for rod in rods]
    values = np.array(weights) @ [_contrasts(rod, rod.present) for rod in rods]
    if (count := len(values)) < 3 * _LEAST_IN_A_PART or not np.ptp(values):
        return
    cuts = np.array(spread_over(range(count + 1), _CUTS))
    start, stop = (each.ravel() for each in np.meshgrid(cuts, cuts))
    is_run = (stop - start >= _LEAST_IN_A_PART) & (stop - start <= count - _LEAST_IN_A_PART)
    start, stop, sums = start[is_run], stop[is_run], np.append(0, values.cumsum())
    length = stop - start
    inside = (sums[stop] - sums[start]) / length
    outside = (sums[-1] - inside * length) / (count - length)
    explained = (inside - outside) ** 2 * length * (count - length) / count
    variance = (count * values.var() - explained) / (count - 2)
    limit = scipy.special.stdtrit(count - 2, _CHANCE / len(start)) ** 2 * stride
    if np.any((explained > limit * variance) & (inside > 2 * np.abs(outside))):
        best = np.argmax(explained * (inside > outside))
        repeats.refuse(
            Check.REPEATS,
            f"some images lack the inserts, which show in about numbers {start[best] + 1} to "
            f"{stop[best]} of {count} alone. Put the others into a file or folder of their own, "
            "and give that as --absent.",
        )
