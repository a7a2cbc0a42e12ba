"""Where the inserts that a user named really lie, and how wide they are.

A phantom is never set up exactly. Its shift and turn come from all rods together, and then each rod
that stands out is fitted alone. A faint rod follows the others, because to fit noise would raise
its contrast. Places are complex numbers, x + iy, in pixels from the image's centre.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from ctkit.evaluate.quality.inserts import REACH_MM, Insert
from ctkit.evaluate.quality.noise import robust_sd

MATTER_HU = -500
_EDGE_MM, _EDGE_PIXELS = 3, 4  # how far the phantom's edge may be blurred
_LEAST_PHANTOM = 5  # times the area of its rods
_MOST_TURN = math.radians(8)
_STEPS = 20  # at most, to either side
# In SDs of the noise: to be told from it at any place, and for a fit that noise hardly moves.
_SURE, _PRECISE = 6, 12
_LEAST_GAIN = 16  # of χ², which chance gives three free values once in a thousand times
_SMOOTHING, _PEAK = 0.6, 0.72  # in radii; and the share of a rod's contrast that is then left
_LIKE_ITS_CONTRAST = 2.5
_LEAST_RESIZING, _LEAST_RADIUS = 0.05, 2  # a share, and pixels


class Found(NamedTuple):
    insert: Insert
    is_sure: bool
    """Whether the rod was seen by itself."""


class _Disc(NamedTuple):
    place: complex
    radius: float
    error: float = math.inf
    """The standard error of both, if it was fitted."""
    has_own_radius: bool = False


def without_air(signal: NDArray, stated: Sequence[Insert], pixel_mm: float) -> NDArray:
    """The signal with NaN around the phantom, whose edge would outshine the rods."""
    is_matter = scipy.ndimage.uniform_filter(signal, 3) > MATTER_HU
    is_phantom = scipy.ndimage.binary_fill_holes(is_matter)
    if is_phantom.all():
        return signal
    depth = scipy.ndimage.distance_transform_edt(is_phantom) * pixel_mm
    depths = [depth[*x.centre(signal.shape, pixel_mm).round().astype(int)] for x in stated]
    margin = max(_EDGE_MM, _EDGE_PIXELS * pixel_mm)
    if any(own < x.diameter_mm / 2 + margin for own, x in zip(depths, stated, strict=True)):
        return signal
    rods = sum(math.pi * (x.diameter_mm / 2 / pixel_mm) ** 2 for x in stated)
    if is_phantom.sum() < _LEAST_PHANTOM * rods:  # they may stand in air themselves
        return signal
    return np.where(depth > margin, signal, np.nan)


def found_inserts(
    signal: NDArray, noise: NDArray, stated: Sequence[Insert], pixel_mm: float
) -> list[Found]:
    """`signal` is the mean image in HU, less that without the inserts if there is one.

    NaN is no part of the phantom. `noise` is an image of noise like that in the signal.
    """
    reach = min(REACH_MM / pixel_mm, min(signal.shape) / 5)
    rods = [_Rod(signal, noise, insert, pixel_mm, reach) for insert in stated]
    discs = _discs(rods, reach)
    # A rod is sought in its surroundings, which for too large a diameter hold other things.
    if any(rod.may_be_smaller(disc) for rod, disc in zip(rods, discs, strict=True)):
        halved = [insert._replace(diameter_mm=insert.diameter_mm / 2) for insert in stated]
        smaller = _discs([_Rod(signal, noise, each, pixel_mm, reach) for each in halved], reach)
        if sum(x.has_own_radius for x in smaller) >= max(1, sum(x.has_own_radius for x in discs)):
            discs = smaller
    found = []
    for insert, disc in zip(stated, discs, strict=True):
        insert = insert._replace(x_mm=disc.place.real * pixel_mm, y_mm=disc.place.imag * pixel_mm)
        change = abs(disc.radius - insert.diameter_mm / 2 / pixel_mm)
        if disc.has_own_radius and change > max(_LEAST_RESIZING * disc.radius, 4 * disc.error):
            insert = insert._replace(diameter_mm=float(f"{2 * disc.radius * pixel_mm:.3g}"))
        found.append(Found(insert, math.isfinite(disc.error)))
    return found


def _discs(rods: Sequence["_Rod"], reach: float) -> list[_Disc]:
    """Each rod lies where the phantom's pose puts it, unless its own fit surely differs."""
    posed, fits = _posed(rods, reach), []
    for at, rod in enumerate(rods):
        others = [_Disc(posed[x], each.radius) for x, each in enumerate(rods) if x != at]
        peak = rod.peak_near(posed[at], others, reach)
        fits.append(_Disc(posed[at], rod.radius) if peak is None else rod.fitted(peak, others))
    places, radii, errors, _ = (np.array(each) for each in zip(*fits, strict=True))
    is_precise = _PRECISE * errors < np.maximum(radii, _LEAST_RADIUS)
    if is_precise.any():
        posed = _following(posed, posed[is_precise], places[is_precise], errors[is_precise])
    places = np.where(np.abs(places - posed) ** 2 > _LEAST_GAIN * errors**2, places, posed)
    return [fit._replace(place=complex(place)) for fit, place in zip(fits, places, strict=True)]


class _Rod:
    """How far a rod of its size and sign stands out, at each place near the stated one."""

    def __init__(
        self, signal: NDArray, noise: NDArray, insert: Insert, pixel_mm: float, reach: float
    ) -> None:
        self.stated = complex(insert.x_mm, insert.y_mm) / pixel_mm
        self.radius = insert.diameter_mm / 2 / pixel_mm
        half = max(4 * reach, 8 * self.radius)
        box = tuple(
            slice(max(0, int(at - half)), int(at + half) + 1)
            for at in insert.centre(signal.shape, pixel_mm)
        )
        rows, columns = (
            np.arange(n)[x] - (n - 1) / 2 for n, x in zip(signal.shape, box, strict=True)
        )
        self._places = columns - 1j * rows[:, None]
        values = signal[box]
        self._is_phantom = np.isfinite(values)
        values = np.where(self._is_phantom, values, np.median(values[self._is_phantom]))
        contrast = insert.contrast_hu
        if not contrast:  # a user who does not know it may well write 0
            is_inside = np.abs(self._places - self.stated) < self.radius + 1
            contrast = float(values[is_inside].mean() - np.median(values))
        self.expected = _PEAK * abs(contrast)
        self._values = math.copysign(1, contrast) * values
        self._heights = _prominence(self._values, self.radius)
        # The spread includes streaks and rings, which mislead as noise does. Other rods would
        # inflate it, so it is capped.
        inside = self._heights[self._is_phantom]
        self.noise = max(min(_spread(inside), self._most_noise(noise[box])), 1e-3)
        self._heights -= np.median(inside)

    def _most_noise(self, noise: NDArray) -> float:
        """A bound on the noise: from the repeats, or from the steps between pixels 3 apart."""
        steps = (self._values[3:] - self._values[:-3])[self._is_phantom[3:]]
        of_pixels = _spread(steps) / max(_SMOOTHING * self.radius, 1)
        return max(2 * _spread(_smoothed(noise, self.radius)[self._is_phantom]), of_pixels)

    def at(self, places: NDArray) -> NDArray:
        within = places - self._places[0, 0]
        return scipy.ndimage.map_coordinates(self._heights, [-within.imag, within.real], order=3)

    def may_be_smaller(self, disc: _Disc) -> bool:
        if math.isfinite(disc.error):
            return disc.radius < 0.8 * self.radius
        return self.expected > _PRECISE * self.noise

    def peak_near(self, place: complex, others: Sequence[_Disc], reach: float) -> complex | None:
        """The nearest place where the rod is surely seen."""
        is_peak = _is_peak(self._heights) & (self._heights > _SURE * self.noise)
        peaks, heights = self._places[is_peak], self._heights[is_peak]
        distances = np.abs(peaks - place)
        # Further off, it must be as strong as stated, and too strong to have been overlooked.
        fits = (distances < reach) & (self.expected > _PRECISE * self.noise)
        fits &= (heights < _LIKE_ITS_CONTRAST * self.expected) & (
            self.expected < _LIKE_ITS_CONTRAST * heights
        )
        fits |= distances < self.radius + 1
        for other in others:
            fits &= distances <= np.abs(peaks - other.place)
        return complex(peaks[fits][distances[fits].argmin()]) if fits.any() else None

    def fitted(self, peak: complex, others: Sequence[_Disc]) -> _Disc:
        """A disc with a blurred edge, by least squares."""
        strength = self.at(np.array([peak]))[0] / self.noise
        may_resize = strength > _PRECISE
        is_free = self._is_phantom.copy()
        for other in others:
            is_free &= np.abs(self._places - other.place) > other.radius + 2
        is_free |= np.abs(self._places - peak) < self.radius + 2
        places, values = self._places[is_free] - peak, self._values[is_free]
        radius = self.radius
        if may_resize:
            radius = _steepest(np.abs(places), values, radius, self.expected / _PEAK)
        is_near = np.abs(places) < 1.6 * radius + 3
        places, values = places[is_near], values[is_near] - values[is_near].mean()

        def misfit(guess: NDArray) -> NDArray:
            x, y, half_height, blur = guess
            shape = scipy.special.ndtr((half_height - np.abs(places - complex(x, y))) / blur)
            shape -= shape.mean()
            return values - shape * (shape @ values) / (shape @ shape + 1e-12)

        most = [radius + 1, radius + 1, 1.6 * radius, radius + 2]
        least = [-most[0], -most[1], radius / 1.6, 0.25]
        fit = scipy.optimize.least_squares(
            misfit, [0, 0, radius, 1], bounds=(least, most), ftol=1e-5, max_nfev=30
        )
        x, y, half_height, blur = fit.x
        # A rod that is hardly wider than its blur could have any size.
        has_own_radius = bool(may_resize and half_height > max(_LEAST_RADIUS, 2.5 * blur))
        # Blur draws a round edge inwards.
        radius = half_height + blur**2 / (2 * half_height) if has_own_radius else self.radius
        # Coarse noise moves the whole peak, and fine noise the edge.
        of_the_edge = 3 * fit.fun.std() / (np.linalg.norm(fit.jac[:, :2]) + 1e-12)
        error = max(max(radius, _LEAST_RADIUS) / strength, of_the_edge)
        return _Disc(peak + complex(x, y), radius, float(error), has_own_radius)


def _spread(values: NDArray) -> float:
    """A robust SD. Padding has no noise, and does not count."""
    varying = values[np.abs(values) > 1e-6]
    return robust_sd(varying) if varying.size > values.size / 4 else 0


def _smoothed(values: NDArray, radius: float) -> NDArray:
    return scipy.ndimage.gaussian_filter(values, max(_SMOOTHING * radius, 0.7), truncate=3)


def _prominence(values: NDArray, radius: float) -> NDArray:
    """Each pixel's height above 7 of 8 places around it, so that a straight edge gives 0."""
    smooth = _smoothed(values, radius)
    gap, (rows, columns) = math.ceil(2 * radius + 1), values.shape
    padded = np.pad(smooth, gap, mode="reflect")
    corners = np.round(gap * (1 + 1j + np.exp(0.25j * np.pi * np.arange(8))))
    around = [padded[int(x.real) :, int(x.imag) :][:rows, :columns] for x in corners]
    return smooth - np.sort(around, axis=0)[-2]


def _is_peak(values: NDArray) -> NDArray:
    return values == scipy.ndimage.maximum_filter(values, 3)


def _steepest(distances: NDArray, values: NDArray, stated: float, contrast: float) -> float:
    """The radius at which the values fall most, within a factor of three of the stated one."""
    is_near = distances < 4.5 * stated + 2
    distances, values = distances[is_near], values[is_near]

    def fall(radius: float) -> float:
        inside = values[(distances > 0.5 * radius - 1) & (distances <= radius)]
        outside = values[(distances > radius) & (distances < 1.4 * radius + 1)]
        return np.median(inside) - np.median(outside) if inside.size and outside.size else -np.inf

    # If there is an edge as stated, a steeper one further off is that of the phantom itself.
    factor = 1.5 if fall(stated) > contrast / 2 else 3
    radii = np.geomspace(stated / factor, stated * factor, 25)
    falls = np.array([fall(radius) for radius in radii])
    # Medians fall alike over a range of radii around the edge.
    return float(np.median(radii[falls >= falls.max() - 0.1 * abs(falls.max())]))


def _posed(rods: Sequence[_Rod], reach: float) -> NDArray:
    """The rods' places after the phantom's shift and turn, as far as either is sure."""
    stated = np.array([rod.stated for rod in rods])
    step = max(min(rod.radius for rod in rods) / 6, reach / _STEPS)
    offsets = _around_zero(reach, step)
    shifts = offsets + 1j * offsets[:, None]
    turn_step = max(2 * step / max(np.abs(stated).max(), 1), _MOST_TURN / _STEPS)
    turns = _around_zero(_MOST_TURN if len(rods) > 1 else 0, turn_step)
    places = np.exp(1j * turns)[:, None, None] * stated[:, None, None, None] + shifts
    heights = np.array([rod.at(own) for rod, own in zip(rods, places, strict=True)])
    # No rod counts for more than a precise one, so that the fainter ones have a say.
    noise = np.maximum([rod.noise for rod in rods], heights.max(axis=(1, 2, 3)) / _PRECISE)
    expected = np.array([rod.expected for rod in rods])
    weights = np.clip(expected / noise, 1e-3, _PRECISE)
    scores = np.tensordot(weights / noise, heights, 1) / np.linalg.norm(weights)
    # Of two poses that fit alike, as in a row of rods, the nearer one is meant.
    liked = scores / (1 + np.mean(np.abs(places.T - stated).T ** 2, axis=0) / reach**2)
    unturned = len(turns) // 2
    shifted = np.zeros(scores.shape, bool)
    shifted[unturned] = _is_peak(scores[unturned])
    best: tuple[int, ...] = (unturned, len(offsets) // 2, len(offsets) // 2)
    for is_offered in (shifted, _is_peak(scores)):
        at = np.where(is_offered, liked, -np.inf).argmax()
        pose = tuple(map(int, np.unravel_index(at, scores.shape)))
        is_better = scores[pose] ** 2 > max(scores[best], 0) ** 2 + _LEAST_GAIN
        seen = heights.reshape(len(rods), -1)[:, at]
        is_another_object = np.median(seen - _LIKE_ITS_CONTRAST * expected) > 0
        if scores[pose] > _SURE - 1 and is_better and not is_another_object:
            best = pose
    return places[:, *best]


def _around_zero(most: float, step: float) -> NDArray:
    count = math.ceil(most / step)
    return step * np.arange(-count, count + 1)


def _following(places: NDArray, before: NDArray, after: NDArray, errors: NDArray) -> NDArray:
    """`places` after the rigid move from `before` to `after`, as far as that move is sure."""
    weights = errors**-2.0
    old, new = (np.average(each, weights=weights) for each in (before, after))
    turn = np.angle(weights @ ((after - new) * np.conj(before - old)))
    if turn**2 * (weights @ np.abs(before - old) ** 2) > _LEAST_GAIN:
        places = old + (places - old) * np.exp(1j * turn)
    return places + (new - old) if abs(new - old) ** 2 * weights.sum() > _LEAST_GAIN else places
