"""From raw counts to line integrals: -log((counts - dark) / (flat - dark))."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, UsageError
from ctkit.importers import defects
from ctkit.importers.defect_log import Defect

LEAST_TRANSMISSION = 1e-6
_SURELY_COUNTS = 100  # an open beam below this is taken for a normalised intensity
_SURELY_NORMALISED = 5
_UNEVEN_BEAM = 0.15  # the most by which air at one end may be darker, as a logarithm
_COVERED = 0.02

Tell = Callable[..., None]
"""Takes a `Defect`, and the places at which it was found."""


def line_integrals(
    counts: NDArray,
    name: str,
    tell: Tell,
    *,
    flat: NDArray | float | None = None,
    dark: NDArray | float = 0.0,
    air: int | None = None,
    least: float | None = None,
) -> NDArray:
    """With `air`, each view is also divided by its mean over that many bins at both ends.

    A ray counts at least one photon, as in `simulate-noise`, unless `least` sets a transmission.
    """
    signal = counts.astype(np.float64) - dark
    beam = np.broadcast_to(1.0 if flat is None else np.subtract(flat, dark), signal.shape[1:])
    if not (np.isfinite(beam).all() and np.isfinite(signal).all()):
        raise CtkitError(f"{name}: the counts, flat or dark field hold NaN or infinity.")
    if (beam > 0).mean() < 0.5:
        raise CtkitError(f"{name}: the flat field is not above the dark field. Are they swapped?")
    dead = defects.dead_in_the_flat(beam)
    beam = np.where(dead, np.median(beam), beam)
    blank = defects.blank_views(signal / beam)
    if not blank.all():
        dead |= defects.dead_or_stuck(signal[~blank] / beam, dead)
    if dead.all():
        raise CtkitError(f"{name}: no bin of the detector responds. Check --flat and --dark.")
    if air is not None:
        beam = beam * _air_level(signal / beam, ~dead, ~blank, air, name, tell)
    transmission, is_counts = signal / beam, np.median(beam) >= _SURELY_COUNTS
    stray = (
        defects.stray_rays(transmission, beam if np.median(beam) > _SURELY_NORMALISED else None)
        & ~blank[:, None]
    )
    dead |= defects.unreliable(stray)
    if least is None:
        least = 1 / beam if is_counts else LEAST_TRANSMISSION
    bad = stray | dead | blank[:, None]
    tell(Defect.BIN, dead)
    tell(Defect.VIEW, blank)
    tell(Defect.RAY, stray & ~dead)
    tell(Defect.STARVED, (transmission < least) & ~bad)
    tell(Defect.SATURATED, defects.saturated(counts, flat) & ~bad)
    return defects.mended(-np.log(np.maximum(transmission, least)), stray | dead, blank)


def _air_level(
    relative: NDArray, alive: NDArray, lit: NDArray, air: int, name: str, tell: Tell
) -> NDArray:
    """(view, 1): the mean of both ends, or the brighter one where the sample covers the other."""
    if 2 * air >= len(alive):
        raise UsageError(f"--air {air} leaves none of the {len(alive)} bins. Give fewer.")
    # Each runs from the detector's edge inwards.
    ends = [relative[lit][:, ::way][:, :air][:, alive[::way][:air]] for way in (1, -1)]
    ends = [end for end in ends if end.size]
    if not ends or not ((level := np.hstack(ends).mean(axis=1)) > 0).all():
        raise CtkitError(
            f"{name} has views with no counts at the detector's ends, so they are not raw counts "
            "with air there. Give --flat in place of --air, or neither."
        )
    left, right = (
        np.log(np.maximum(end.mean(axis=1), 1e-6 * level)) for end in (ends[0], ends[-1])
    )
    usual = float(np.median(tilt := left - right))
    usual *= abs(usual) < _UNEVEN_BEAM
    covered = np.abs(tilt - usual) > _COVERED + 6 * defects.noise_of(np.diff(tilt)) / 3**0.5
    level[covered] = np.exp(np.maximum(left - usual / 2, right + usual / 2))[covered]
    tell(Defect.ONE_END, covered)
    # Matter grows thicker inwards, whereas a beam grows brighter.
    fall = np.min([_fall(end) for end in ends], axis=0)
    tell(Defect.BOTH_ENDS, fall > _COVERED + 6 * defects.noise_of(fall))
    levels = np.full(len(lit), np.median(level))
    levels[lit] = level
    return levels[:, None]


def _fall(end: NDArray) -> NDArray:
    half = -(-end.shape[1] // 2)
    outer, inner = end[:, :half].mean(axis=1), end[:, -half:].mean(axis=1)
    return 1 - inner / np.maximum(outer, 1e-30)
