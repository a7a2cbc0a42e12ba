"""The usual mistakes in a truth, and how well it would fit without each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ctkit.binning import shrunk
from ctkit.checks.coarse import CoarseScan
from ctkit.checks.comparison import FbpMatch, Measurement, compare
from ctkit.geometry import Geometry
from ctkit.orientations import ORIENTATIONS, UPRIGHT

_PROMISING = 0.15  # the correlation of a change with the residual, from which it is tried
_WIDE_TURNS = np.deg2rad([turn for turn in range(-174, 181, 6) if turn])
_LEAST_FOR_A_WIDE_TURN = 0.005  # of the FBP's variance
_LEAST_ZOOM = 0.005  # hardening and blur move an outline too
_MATTER = 0.05  # of the maximum
_MOST_STEPS = 10
_LEAST_PROGRESS = 0.1
_TINY = 1e-300


@dataclass(frozen=True)
class Remedy:
    words: str
    left: float
    """The energy of the residual after it."""
    moved_mm: float = math.inf
    """How far it moves the object's rim, if that is all that it does."""
    reach: float = 1
    """The share of the misfit that it can remove at best."""


class Remedies:
    """Projecting is the costly part, so a change is tried only if it resembles the residual."""

    def __init__(
        self, scan: CoarseScan, measurement: Measurement, truth: NDArray, fit: FbpMatch
    ) -> None:
        self._scan, self._measurement, self._truth, self._fit = scan, measurement, truth, fit
        self._small = shrunk(truth, len(scan.mask))

    def all(self, rivals: NDArray) -> Iterator[Remedy]:
        """`rivals` are other cases' truths. The likeliest mistakes come first."""
        faults = [fault for fault in ORIENTATIONS if fault != UPRIGHT]
        likeness = self._likeness(np.array([ORIENTATIONS[x](self._small) for x in faults]))
        for place in np.argsort(-likeness)[:3]:
            if likeness[place] > _PROMISING:
                truth = ORIENTATIONS[faults[place]](self._truth)
                words = (
                    f"it is {faults[place]}. Import an array with other --truth-axes, or correct "
                    "the first angle and the sense of rotation."
                )
                yield Remedy(words, self._with_object(truth).left)
        likeness = self._likeness(shrunk(rivals, len(self._small)))
        for place in np.argsort(-likeness)[:2]:
            if likeness[place] > _PROMISING:
                yield Remedy(
                    "another case's truth fits better. Check their order, or give both sides the "
                    "same ids.",
                    self._with_object(rivals[place]).left,
                )
        yield from self._moves()
        yield from self._without_detail()

    def of_the_scan(self) -> Iterator[Remedy]:
        """Mistakes in the scan. With no cheap test, they are tried only on a known misfit."""
        truths = self._truth[None]
        yield Remedy(
            "they fit if the bins run the other way. Import them with --axes case,view,-bin.",
            self._with_views(self._scan.project(truths)[..., ::-1]).left,
        )
        yield Remedy(
            "they fit if the scan turns the other way. Reverse the sign of the arc.",
            self._with_views(self._scan.project(truths, backwards=True)).left,
        )

    def _likeness(self, images: NDArray) -> NDArray:
        return self._correlations((images - self._small)[:, self._scan.mask])

    def _correlations(self, changes: NDArray) -> NDArray:
        changes = self._fit.without_fitted(changes)
        energies = np.square(changes).sum(axis=1) * self._fit.left
        return changes @ self._fit.residual / np.sqrt(energies + _TINY)

    def _with_views(self, projections: NDArray) -> FbpMatch:
        return compare(self._scan, [self._measurement], projections)[0]

    def _with_object(self, image: NDArray) -> FbpMatch:
        return self._with_views(self._scan.project(image[None]))

    def _amounts(self, changes: NDArray, fit: FbpMatch) -> tuple[NDArray, float]:
        """How much of each change to the object fits best, and the energy that this leaves."""
        views = self._scan.project(changes) * self._measurement.weights
        images = self._scan.fbp(views).mean(axis=1)[:, self._scan.mask]
        columns = fit.without_fitted(images * fit.gain).T
        amounts = np.linalg.lstsq(columns, fit.residual, rcond=1e-3)[0]
        return amounts, float(np.square(fit.residual - columns @ amounts).sum())

    def _moves(self) -> Iterator[Remedy]:
        """Gauss-Newton steps on a shift, a turn and a zoom (Lucas and Kanade, IJCAI 1981)."""
        move, truth, fit = np.zeros(4), self._truth, self._fit
        if fit.left - fit.noise > _LEAST_FOR_A_WIDE_TURN * fit.measured:
            likeness = self._likeness(self._small.ravel()[_turned_places(len(self._small))])
            if likeness.max() > _PROMISING:
                start = np.array([0, 0, _WIDE_TURNS[likeness.argmax()], 0])
                turned = _moved(truth, start)
                if (better := self._with_object(turned)).left < 0.7 * fit.left:
                    move, truth, fit = start, turned, better
        likeness = self._correlations(_small_moves(self._small)[:, self._scan.mask])
        if not move.any() and np.linalg.norm(likeness) < _PROMISING:
            return
        for _ in range(_MOST_STEPS):
            step, left = self._amounts(_small_moves(truth), fit)
            if left > (1 - _LEAST_PROGRESS) * fit.left or np.abs(step).max() > 0.5:
                break
            moved = _moved(self._truth, move + step)
            if (better := self._with_object(moved)).left >= fit.left:
                break
            move, truth, fit = move + step, moved, better
        if move.any():
            grid = self._scan.geometry
            yield _remedy_by(move, grid, _furthest(self._small, move), fit.left)

    def _without_detail(self) -> Iterator[Remedy]:
        """Another object of the same outline has details that were never measured."""
        if self._correlations(_detail(self._small)[None, self._scan.mask])[0] > -_PROMISING:
            return
        (amount,), left = self._amounts(_detail(self._truth)[None], self._fit)
        if amount < -0.45:
            yield Remedy(
                "its inner detail is not in them, so it shows another object or lies another way. "
                "Check the pairing and the angles.",
                left,
                reach=0.5,  # the measured object's own details remain
            )


def _small_moves(image: NDArray) -> NDArray:
    """The derivatives of `_moved`."""
    half = len(image) / 2
    down, right = np.gradient(image, 1 / half)
    x = ((np.arange(len(image)) + 0.5) / half - 1).astype(np.float32)
    y = x[:, None]
    return np.array([down, right, x * down - y * right, y * down + x * right])


def _moved(image: NDArray, move: NDArray) -> NDArray:
    """`move` is the image's error: down and right in half-widths, clockwise, and log zoom."""
    from scipy import ndimage  # slow to load

    down, right, turn, zoom = move
    cos, sin = math.exp(zoom) * math.cos(turn), math.exp(zoom) * math.sin(turn)
    matrix, centre = np.array([[cos, sin], [-sin, cos]]), np.full(2, (len(image) - 1) / 2)
    offset = centre - matrix @ centre + np.array([down, right]) * len(image) / 2
    return ndimage.affine_transform(image, matrix, offset, order=1, mode="nearest")


@lru_cache(1)
def _turned_places(size: int) -> NDArray:
    """(turn, row, column): the nearest pixel to where `_moved` looks, in the flattened image."""
    row, column = np.indices((size, size)) - (size - 1) / 2
    cos, sin = np.cos(_WIDE_TURNS)[:, None, None], np.sin(_WIDE_TURNS)[:, None, None]
    places = np.array([cos * row + sin * column, cos * column - sin * row]) + (size - 1) / 2
    return np.ravel_multi_index(tuple(places.round().astype(int)), (size, size), mode="clip")


def _furthest(image: NDArray, move: NDArray) -> float:
    """How far any matter moves, in half-widths. A small object can grow much, and move little."""
    down, right, turn, zoom = move
    y, x = (np.array(np.nonzero(image >= _MATTER * image.max())) + 0.5) / (len(image) / 2) - 1
    moves = np.hypot(down + zoom * y + turn * x, right + zoom * x - turn * y)
    return float(moves.max(initial=0))


def _remedy_by(move: NDArray, grid: Geometry, furthest: float, left: float) -> Remedy:
    radius_mm = grid.image_size * grid.pixel_mm / 2
    rim = min(1, grid.field_of_view_mm / radius_mm)
    down, right, turn, zoom = move
    notable_zoom = abs(zoom) if abs(zoom) > _LEAST_ZOOM else 0
    distances = {
        f"it is shifted by about {math.hypot(down, right) * radius_mm:.2g} mm. Check the centre of "
        "its grid.": math.hypot(down, right),
        f"it is turned by about {abs(math.degrees(turn)):.2g} degrees. Check the first angle, "
        "which 'ctkit calibrate' fits.": abs(turn) * rim,
        f"it is about {abs(math.expm1(zoom)):.1%} too {'large' if zoom > 0 else 'small'}. Check "
        "its pixel size and the geometry's lengths.": notable_zoom * rim,
    }
    words = max(distances, key=distances.__getitem__)
    return Remedy(words, left, min(distances[words], furthest) * radius_mm)


def _detail(image: NDArray) -> NDArray:
    """How the image departs from its mean, well inside its outline."""
    positive = np.maximum(image, 0)
    inside = image > 0.25 * np.square(positive).sum() / (positive.sum() + 1e-30)
    for _ in range(1 + len(image) // 48):
        inside[1:-1, 1:-1] &= (
            inside[:-2, 1:-1] & inside[2:, 1:-1] & inside[1:-1, :-2] & inside[1:-1, 2:]
        )
    return (image - image[inside].mean()) * inside if inside.any() else np.zeros_like(image)
