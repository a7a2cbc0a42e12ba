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
_BLOCK_MM, _LEAST_BLOCK = 8, 8
_DOUBTFUL_HU, _SURELY_HU = 10, 25
_INDEPENDENT, _MOST_LAG = 0.15, 12


def check_independent(name: str, present: NDArray, absent: NDArray) -> None:
    """Copies, or one seed for both classes, would make every interval too narrow."""
    distinct = {image_hash(patch) for patch in (*present, *absent)}
    if 2 < len(distinct) < len(present) + len(absent):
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


def check_one_dose(repeats: Repeats, squares: NDArray, is_background: NDArray) -> None:
    """Arrays state no dose, but the steps between neighbouring pixels show it in each image."""
    is_pair = is_background[:, 1:] & is_background[:, :-1]
    if (count := int(is_pair.sum())) < 100:
        return
    steps = np.sort(np.abs(np.diff(squares, axis=2)[:, is_pair]), axis=1)
    roughness = np.sort(steps[:, : count * 9 // 10].mean(axis=1))  # the largest may be edges
    gaps = roughness[1:] / np.maximum(roughness[:-1], _LEAST_ROUGHNESS_HU)
    if not gaps.size:
        return
    noisy = len(gaps) - gaps.argmax()
    # Chance parts small squares more widely, and a single image from the rest more than many.
    by_chance = np.exp(12 * (1 + min(noisy, len(squares) - noisy) ** -0.5) / np.sqrt(count))
    if gaps.max() > max(_LEAST_GAP, by_chance):
        repeats.refuse(
            Check.REPEATS,
            f"{noisy} of {len(squares)} images are far noisier than the others, as from "
            "another dose, kernel or series. Give each kind as an entry of its own.",
        )


def check_one_object(repeats: Repeats, squares: NDArray, pixel_mm: float) -> None:
    """Noise averages out over a few millimetres, and has no outliers, unlike organs and vessels."""
    side = max(_LEAST_BLOCK, round(_BLOCK_MM / pixel_mm))
    squares = squares[spread_over(range(len(squares)), 32)]
    changes = squares - squares.mean(axis=0)
    coarse = scipy.ndimage.uniform_filter(changes, (0, side, side)).std()
    of_outliers = changes.std() - 1.3 * robust_sd(changes)
    change = max(of_outliers, coarse if coarse > 0.7 * changes.std() else 0)
    advice = (
        "in what they show, which would pass for noise. Give repeated scans, or the slices through "
        "a uniform part of a phantom, or name its rods with --inserts."
    )
    if change > _SURELY_HU:
        repeats.refuse(Check.REPEATS, f"the images differ {advice}")
    elif change > _DOUBTFUL_HU:
        repeats.warn(Check.REPEATS, f"the images may differ {advice}")


def independent_stride(squares: NDArray) -> int:
    """How many slices apart two must be to share no noise, from the variogram along them."""
    if len(squares) < 4:
        return 1
    noise = detrended(squares[: 4 * _MOST_LAG])
    lags = range(1, min(len(noise) * 2 // 3, _MOST_LAG) + 1)
    variogram = np.array([np.square(noise[lag:] - noise[:-lag]).mean() for lag in lags])
    sill = np.median(variogram[len(lags) // 2 :])
    return int(np.argmax(variogram >= (1 - _INDEPENDENT) * sill)) + 1
