"""The window, and the one that data get by default. It sets the metric's foreground too."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Check
from ctkit.checks.problems import Problem
from ctkit.errors import UsageError

Window = tuple[float, float]
DEFAULT_WINDOW: Window = (0.0, 0.05)
CLINICAL_WINDOW: Window = (0.0, 0.09)

_MEDICAL_PER_MM = (0.005, 0.05)
_STEPS = (1, 1.5, 2, 3, 5, 7.5, 10)  # few, so that similar sets get the same window
_MOST_ABOVE = 2
_AIR = 0.05  # of the usual attenuation
_MOST_AIR = 0.1  # of the foreground


def checked_window(window: Sequence[float]) -> Window:
    if len(window) != 2:
        raise UsageError(f"the window {list(window)} must be two numbers, low and high.")
    low, high = map(float, window)
    if not (math.isfinite(low) and math.isfinite(high) and low < high):
        raise UsageError(f"the window [{low:g}, {high:g}] must run from low to high, in 1/mm.")
    return low, high


def usual_attenuation(values: NDArray) -> float:
    """Half of the attenuation lies in values below this. It ignores both air and a little metal."""
    ordered = np.sort(values[values > 0], axis=None)
    mass = np.cumsum(ordered, dtype=np.float64)
    return float(ordered[np.searchsorted(mass, mass[-1] / 2)]) if mass.size else 0.0


def window_for(attenuation: float) -> Window:
    """The medical window, unless the matter is quite unlike tissue."""
    if not 0 < attenuation < math.inf or _MEDICAL_PER_MM[0] <= attenuation <= _MEDICAL_PER_MM[1]:
        return DEFAULT_WINDOW
    power = math.floor(math.log10(2 * attenuation))
    step = next(step for step in _STEPS if step * 10.0**power >= 2 * attenuation * (1 - 1e-9))
    return 0.0, float(f"{step}e{power}")


def window_problem(window: Window, threshold: float, images: NDArray) -> Problem | None:
    """The metric takes the pixels above `threshold` for matter."""
    if (attenuation := usual_attenuation(images)) <= _MOST_ABOVE * window[1]:
        return None
    foreground = images[images > threshold]
    air = np.count_nonzero(foreground < _AIR * attenuation) / foreground.size
    harm = ", so noise in the air counts as foreground" if air > _MOST_AIR else ""
    return Problem(
        Check.WINDOW,
        f"the window ends at {window[1]:g} /mm, but the matter has about {attenuation:.2g} /mm"
        f"{harm}. Give --window 0 {window_for(attenuation)[1]:g}.",
        is_sure=bool(air > _MOST_AIR),
    )
