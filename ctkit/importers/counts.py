"""From raw counts to line integrals: -log((counts - dark) / (flat - dark))."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, UsageError
from ctkit.importers import defects
from ctkit.importers.air import air_at_ends, check_exposure
from ctkit.importers.defect_log import Defect

LEAST_TRANSMISSION = 1e-6
_SURELY_COUNTS = 100  # an open beam below this is taken for a normalised intensity
_SURELY_NORMALISED = 5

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
    checks_exposure: bool = True,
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
    tell(Defect.MENDED, bad)
    tell(Defect.STARVED, (transmission < least) & ~bad)
    tell(Defect.SATURATED, defects.saturated(counts, flat) & ~bad)
    integrals = defects.mended(-np.log(np.maximum(transmission, least)), stray | dead, blank)
    if air is None and checks_exposure:
        check_exposure(name, integrals)
    return integrals


def _air_level(
    relative: NDArray, alive: NDArray, lit: NDArray, air: int, name: str, tell: Tell
) -> NDArray:
    """The open beam of each view, as (view, 1)."""
    if 2 * air >= len(alive):
        raise UsageError(f"--air {air} leaves none of the {len(alive)} bins. Give fewer.")
    if (ends := air_at_ends(relative[lit], alive, air)) is None:
        raise CtkitError(
            f"{name} has views with no counts at the detector's ends, so they are not raw counts "
            "with air there. Give --flat in place of --air, or neither."
        )
    tell(Defect.ONE_END, ends.is_one_covered)
    tell(Defect.BOTH_ENDS, ends.are_both_covered)
    levels = np.full(len(lit), np.median(ends.level))
    levels[lit] = ends.level
    return levels[:, None]
