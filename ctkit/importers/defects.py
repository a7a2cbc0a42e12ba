"""A real detector's defects: finding them in raw counts, and mending them.

Each test asks for a gross fault, so that sound counts come through unchanged. Small errors of gain,
which draw faint rings, are left alone.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.ndimage import median_filter

_DEAD = 0.05  # of the neighbours' response
_FLANK = 4  # bins
_LEAST_VIEWS = 8
_ODD_FRAME = 0.2
_SURE_COUNTS = 200  # beside which a ray with none is no chance
_HOT = 1.5
_SIGMA_PER_MEDIAN_STEP = 1.048


def noise_of(series: NDArray) -> float:
    """The SD of white noise in it, which edges and slow changes do not raise."""
    steps = np.abs(np.diff(series))
    return _SIGMA_PER_MEDIAN_STEP * float(np.median(steps)) if steps.size else 0.0


def steady_mean(frames: NDArray, is_flat: bool) -> tuple[NDArray, NDArray]:
    """The mean of (frame, bin), and which frames it leaves out, as when the shutter was slow."""
    levels = (frames := frames.astype(np.float64)).mean(axis=1)
    if len(frames) < 2 or not np.isfinite(levels).all():
        return frames.mean(axis=0), np.zeros(len(frames), bool)
    # Faults mostly darken a flat frame and light up a dark one.
    usual = np.quantile(levels, 0.7 if is_flat else 0.3, method="nearest")
    typical = frames[np.abs(levels - usual).argmin()]
    if len(frames) > 4:  # enough for a median, which takes out the bins' fixed pattern
        typical = typical - np.median(frames, axis=0)
    noise = noise_of(typical)
    odd = np.abs(levels - usual) > _ODD_FRAME * abs(usual) + 6 * noise / frames.shape[1] ** 0.5
    kept = frames[~odd]
    if len(kept) > 2:  # a stray photon that hits the sensor itself lights up one pixel of one frame
        middle = np.median(kept, axis=0)
        spread = np.abs(kept - middle).mean(axis=0)
        hit = kept - middle > _ODD_FRAME * np.abs(middle) + 12 * np.median(spread) + 5
        kept = np.where(hit, middle, kept)
    return kept.mean(axis=0), odd


def dead_in_the_flat(beam: NDArray) -> NDArray:
    """Read-out noise puts half of the dead bins a hair above their dark level."""
    nearby = median_filter(beam, 15, mode="mirror")
    return beam <= np.maximum(_DEAD * nearby, _DEAD / 10 * np.median(beam)).clip(min=0)


def blank_views(relative: NDArray) -> NDArray:
    brightest = np.percentile(relative, 90, axis=1)
    if len(relative) < _LEAST_VIEWS:
        return np.zeros(len(relative), bool)
    return brightest < _DEAD / 2 * median_filter(brightest, 15, mode="mirror")


def dead_or_stuck(relative: NDArray, known: NDArray) -> NDArray:
    """Bins that stay dark, or do not change, while those on both sides see the object turn."""
    if len(relative) < _LEAST_VIEWS or relative.shape[1] < 4 * _FLANK:
        return np.zeros_like(known)
    steps = np.abs(np.diff(relative, axis=0))
    dark = np.percentile(relative, 90, axis=0) < _DEAD * _lower_flank(np.median(relative, axis=0))
    still = steps.mean(axis=0) < 2 * _DEAD * _lower_flank(np.median(steps, axis=0))
    if not (suspect := (dark | still) & ~known).any() or (suspect | known).all():
        return suspect
    # Without noise, a sound bin can be still too. It then agrees with its neighbours.
    guessed = mended(relative, suspect | known, np.zeros(len(relative), bool))
    return suspect & (np.abs(guessed - relative).mean(axis=0) > 0.01 * np.abs(guessed).mean(axis=0))


def _lower_flank(profile: NDArray) -> NDArray:
    """For each bin, the upper quartile of the next few on either side, whichever is lower."""
    windows = sliding_window_view(np.pad(profile, _FLANK, "reflect"), _FLANK)
    sides = np.sort(windows, axis=1)[:, -2]
    return np.minimum(sides[: len(profile)], sides[_FLANK + 1 :])


def stray_rays(transmission: NDArray, beam: NDArray | None) -> NDArray:
    """Rays with no counts amid many, and rays far brighter than the open beam."""
    counts = np.inf if beam is None else beam
    stray = (transmission * counts < 1) if beam is not None else transmission <= 0
    hot = transmission > _HOT + 8 / np.sqrt(counts)
    if not (stray.any() or hot.any()) or transmission.shape[1] < 4 * _FLANK:
        return np.zeros_like(stray)
    nearby = median_filter(transmission, (1, 7), mode="mirror")
    is_lit = nearby > _DEAD if beam is None else nearby * beam > _SURE_COUNTS
    return (stray & is_lit) | (hot & (transmission > _HOT * nearby))


def unreliable(stray: NDArray) -> NDArray:
    """A bin that fails in many views is wrong in the others too."""
    return stray.sum(axis=0) > max(_LEAST_VIEWS, 0.1 * len(stray))


def saturated(counts: NDArray, flat: NDArray | float | None) -> NDArray:
    """Converters end just below a power of two, and sound counts do not pile up there."""
    top = max(float(counts.max()), float(np.max(0 if flat is None else flat)))
    ceiling = 2.0 ** np.ceil(np.log2(max(top, 1) + 0.5))
    if top < 255 or top < 0.999 * ceiling - 1 or top % 1:
        return np.zeros(counts.shape, bool)
    at_top = (counts == top) | (isinstance(flat, np.ndarray) and flat == top)
    return at_top & (at_top.mean() > 0.002)


def mended(values: NDArray, bad: NDArray, blank: NDArray) -> NDArray:
    """Bad rays are interpolated along the detector, and blank views between views."""
    bad, values = np.broadcast_to(bad, values.shape), values.copy()
    for view in np.flatnonzero(bad.any(axis=1) & ~bad.all(axis=1)):
        _fill(values[view], bad[view])
    for column in values.T if blank.any() else ():
        _fill(column, blank)
    return values


def _fill(line: NDArray, gaps: NDArray) -> None:
    line[gaps] = np.interp(np.flatnonzero(gaps), np.flatnonzero(~gaps), line[~gaps])
