"""Whether images are repeats: of one object, at one dose, and each with noise of its own."""

import numpy as np
import scipy
from numpy.typing import NDArray

from ctkit.binning import spread_over
from ctkit.caveats import Check
from ctkit.errors import CtkitError
from ctkit.evaluate.quality.noise import detrended, robust_sd
from ctkit.evaluate.quality.repeats import Repeats
from ctkit.files.hashes import image_hash

_MOST_SHARED_NOISE = 0.5
_LEAST_GAP, _LEAST_ROUGHNESS_HU = 1.25, 2
_LEAST_PAIRS, _BANDS, _CHANCE = 100, 8, 1e-6
_BLOCK_MM, _LEAST_BLOCK = 8, 8
_WARN_ABOVE_HU, _REFUSE_ABOVE_HU, _MOST_DRIFT_HU = 10, 25, 200
_INDEPENDENT, _MOST_LAG, _LEAST_FOR_A_STRIDE = 0.15, 12, 4
_MOST_LOST_ROUGHNESS = 0.1


def check_independent(name: str, present: NDArray, absent: NDArray) -> None:
    """Copies, or one seed for both classes, would make every interval too narrow."""
    hashes = [image_hash(patch) for patch in (*present, *absent) if _is_noisy(patch)]
    if 2 < len(set(hashes)) < len(hashes):
        raise CtkitError(f"{name} holds some images more than once. Give each repeat once.")
    if (count := min(len(present), len(absent))) > 2:
        a, b = (
            each[:count] - each[:count].mean(axis=0, dtype=np.float64) for each in (present, absent)
        )
        if np.vdot(a, b) > _MOST_SHARED_NOISE * np.linalg.norm(a) * np.linalg.norm(b) > 0:
            raise CtkitError(
                f"the images of {name} with and without inserts have the same noise. Simulate them "
                "with different values of --seed."
            )


def _is_noisy(patch: NDArray) -> bool:
    """Only noisy patches count as copies: a solver may flatten two scans to the same values."""
    return bool(np.count_nonzero(np.diff(patch)) > patch.size / 2)


def check_one_dose(repeats: Repeats, squares: NDArray, is_background: NDArray) -> None:
    """Arrays state no dose, but the steps between neighbouring pixels show it in each image."""
    is_pair = is_background[:, 1:] & is_background[:, :-1]
    if is_pair.sum() < _LEAST_PAIRS or (count := len(squares)) < 2:
        return
    bands = np.array_split(np.abs(np.diff(squares, axis=2)[:, is_pair]), _BANDS, axis=1)
    # The largest steps may be edges.
    steps = [np.sort(band)[:, : band.shape[1] * 9 // 10].mean(axis=1) for band in bands]
    of_bands = np.log(np.maximum(steps, _LEAST_ROUGHNESS_HU))
    roughness = of_bands.mean(axis=0)
    # The bands of an image share its dose, so their scatter shows what chance does.
    scatter = of_bands - roughness - of_bands.mean(axis=1, keepdims=True) + roughness.mean()
    freedom = (count - 1) * (_BANDS - 1)
    error = np.sqrt(2 * np.square(scatter).sum() / freedom / _BANDS)  # of a difference of two
    by_chance = error * scipy.special.stdtrit(freedom, 1 - _CHANCE)
    noisy, gap = _two_groups(roughness)
    if gap > max(np.log(_LEAST_GAP), by_chance):
        repeats.refuse(
            Check.REPEATS,
            f"{noisy} of {count} images are far noisier than the others, as from another dose, "
            "kernel or series. Give each kind as an entry of its own.",
        )


def _two_groups(values: NDArray) -> tuple[int, float]:
    """The size of the higher group and the gap between their means, where they part best."""
    count, higher = len(values), np.arange(1, len(values))
    sums = np.cumsum(np.sort(values)[::-1])[:-1]
    gaps = sums / higher - (values.sum() - sums) / (count - higher)
    best = np.argmax(gaps**2 * higher * (count - higher))
    return int(higher[best]), float(gaps[best])


def check_one_object(repeats: Repeats, squares: NDArray, pixel_mm: float) -> None:
    """Noise averages out over a few millimetres, and has no outliers, unlike organs and vessels."""
    side = max(_LEAST_BLOCK, round(_BLOCK_MM / pixel_mm))
    is_other_matter = np.ptp(squares.mean(axis=(1, 2))) > _MOST_DRIFT_HU
    squares = squares[spread_over(range(len(squares)), 32)]
    changes = squares - squares.mean(axis=0)
    changes -= changes.mean(axis=(1, 2), keepdims=True)  # the level may drift
    coarse = scipy.ndimage.uniform_filter(changes, (0, side, side)).std()
    of_outliers = changes.std() - 1.3 * robust_sd(changes)
    change = max(of_outliers, coarse if coarse > 0.7 * changes.std() else 0)
    advice = (
        "in what they show, which would pass for noise. Give repeated scans, or the slices through "
        "a uniform part of a phantom, or name its rods with --inserts."
    )
    if is_other_matter or change > _REFUSE_ABOVE_HU:
        repeats.refuse(Check.REPEATS, f"the images differ {advice}")
    elif change > _WARN_ABOVE_HU:
        repeats.warn(Check.REPEATS, f"the images may differ {advice}")


def check_few_slices(repeats: Repeats, squares: NDArray) -> None:
    """Warn if slices that are too few for `independent_stride` share noise.

    They then differ from each other by less than the noise within each would make them.
    """
    if not repeats.are_from_a_scanner or not 1 < (count := len(squares)) < _LEAST_FOR_A_STRIDE:
        return
    steps = np.diff(squares, axis=2)
    is_flat = np.abs(steps.mean(axis=0)) < 4 * robust_sd(steps)  # no edge of a rod
    if not is_flat.any():
        return
    steps = steps[:, is_flat]
    if steps.var(axis=0, ddof=1).mean() < (1 - _MOST_LOST_ROUGHNESS) ** 2 * steps.var():
        repeats.warn(
            Check.REPEATS,
            f"its {count} slices share noise, so the noise is too low. Give more slices, or "
            "slices that are further apart.",
        )


def independent_stride(squares: NDArray) -> int:
    """How many slices apart two must be to share no noise, from the variogram along them."""
    if len(squares) < _LEAST_FOR_A_STRIDE:
        return 1
    noise = detrended(squares[: 4 * _MOST_LAG])
    lags = range(1, min(len(noise) * 2 // 3, _MOST_LAG) + 1)
    variogram = np.array([np.square(noise[lag:] - noise[:-lag]).mean() for lag in lags])
    sill = np.median(variogram[len(lags) // 2 :])
    return int(np.argmax(variogram >= (1 - _INDEPENDENT) * sill)) + 1
