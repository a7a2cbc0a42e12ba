"""Acrylic discs with holes, as in the Helsinki Tomography Challenge 2022.

The sizes and the simple shapes are those of its five teaching discs. Of its test discs, only what
the organisers announced is used: their holes are more numerous and more complex.
"""

import math

import numpy as np
from contourpy import contour_generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter1d

from ctkit.presets import PRESET_SIZE, PRESETS
from ctkit.simulate.shapes import Ellipse

DISC_FIELD_MM = PRESET_SIZE * PRESETS["htc2022"]["pixel_mm"]
_ACRYLIC_PER_MM = 0.0325, 0.0375  # the teaching scans show 0.034 to 0.0365
_RADIUS_MM = 34.875
_OFF_CENTRE_MM = 1.5
_MOST_HOLES = 24
_FINEST_GRID = 1024
_ANGLES = np.linspace(0, 2 * np.pi, 180, endpoint=False)
_CIRCLE = np.exp(1j * _ANGLES)  # points of the plane are complex numbers, in mm


def discs(size: int, random: np.random.Generator) -> NDArray:
    """The layout does not depend on the size."""
    centre = _in_a_circle(_OFF_CENTRE_MM, 1, random)[0]
    fine = size * max(2, math.ceil(_FINEST_GRID / size))
    canvas = Image.new("L", (fine, fine))
    for outline in (_winding_holes if random.random() < 0.15 else _holes)(random):
        points = np.conj(outline + centre) / DISC_FIELD_MM * fine + (1 + 1j) * fine / 2
        ImageDraw.Draw(canvas).polygon(list(zip(points.real, points.imag, strict=True)), fill=255)
    holes = np.asarray(canvas.reduce(fine // size)) / 255
    radius, place = _RADIUS_MM / (DISC_FIELD_MM / 2), centre / (DISC_FIELD_MM / 2)
    disc = Ellipse(1, radius, radius, place.real, place.imag, 0).shares(size)
    return random.uniform(*_ACRYLIC_PER_MM) * np.maximum(disc - holes, 0)


def _holes(random: np.random.Generator) -> list[NDArray]:
    """Each lies in a cell of its own, so that walls stay between them."""
    complexity = random.random() ** 0.6  # simple discs teach a solver little
    count = round(random.uniform(0.3, 1) * (6 + complexity * (_MOST_HOLES - 6)))
    if random.random() < 0.02:
        return []
    room, wall = _RADIUS_MM - random.uniform(3.5, 8), random.uniform(1.5, 4.5)
    seeds = _spread_points(room, count, random)
    shapes = [_ellipse, _quadrilateral, *[_jagged, _wavy] * (complexity > 0.3)]
    is_mixed, is_cellular = random.random() < complexity / 2, random.random() < 0.2
    shape = shapes[random.integers(len(shapes))]
    # The holes of a teaching disc are alike in size, in shape and in direction.
    extent = room / math.sqrt(count) * random.uniform(0.45, 1.2)
    stretch, direction = 1 + 2 * random.random() ** 2, random.uniform(0, 2 * np.pi)
    disorder, rounding = np.pi * random.random() ** 3, random.uniform(1, 4)
    outlines = []
    for index, seed in enumerate(seeds):
        normals, limits = _cell(seed, np.delete(seeds, index), room, wall)
        if limits.min() < 1:
            continue
        if is_cellular:
            outline = _CIRCLE / _reach(_CIRCLE, normals, limits)
        else:
            own = shapes[random.integers(len(shapes))] if is_mixed else shape
            outline = own(complexity, random)
            bend = complexity**2 * random.normal(0, 0.4) * (outline.real**2 - 0.3)
            outline = outline.real + 1j * (outline.imag / stretch + bend)
            outline *= np.exp(1j * (direction + disorder * random.normal()))
            wanted = extent * math.sqrt(stretch) * random.uniform(0.8, 1.2)
            outline *= min(wanted, (1 + complexity / 2) / _reach(outline, normals, limits).max())
            outline /= np.maximum(_reach(outline, normals, limits), 1)
        outlines.append(seed + gaussian_filter1d(outline, rounding, mode="wrap"))
    if random.random() < 0.6 * complexity:
        return _bent(outlines, room, random)
    return outlines


def _bent(outlines: list[NDArray], room: float, random: np.random.Generator) -> list[NDArray]:
    """By waves of shear. What they push beyond `room` is drawn back to it."""
    for _ in range(3):
        along, phase = np.exp(2j * np.pi * random.random()), random.uniform(0, 2 * np.pi)
        rate = 2 * np.pi / random.uniform(10, 35)
        across = 1j * along * random.uniform(0.2, 0.7) / rate
        outlines = [z + across * np.sin(rate * (z / along).real + phase) for z in outlines]
    return [z / np.maximum(np.abs(z) / room, 1) for z in outlines]


def _winding_holes(random: np.random.Generator) -> list[NDArray]:
    """The outlines of the hills of a random landscape, which sinks towards the rim."""
    room, length = _RADIUS_MM - random.uniform(3, 7), random.uniform(10, 22)
    waves = random.normal(1, 0.25, 40) * np.exp(2j * np.pi * random.random(40)) * 2 * np.pi / length
    mm = np.linspace(-_RADIUS_MM, _RADIUS_MM, 140)
    across, up = (np.exp(1j * np.outer(mm, part)) for part in (waves.real, waves.imag))
    height = (up * np.exp(2j * np.pi * random.random(40)) @ across.T).real / math.sqrt(20)
    # Valleys as well as hills give holes that lie close together, with walls between them.
    height = np.abs(height) - 0.15 if random.random() < 0.3 else height
    height -= 4 * np.clip((np.hypot(mm, mm[:, None]) - room) / 4 + 1, 0, None) ** 2
    lines = contour_generator(mm, mm, height).lines(random.uniform(0.2, 0.7))
    outlines = [np.asarray(line) @ [1, 1j] for line in lines]
    return [z for z in outlines if np.abs(z - z.mean()).max() > 1.5]


def _in_a_circle(radius: float, count: int, random: np.random.Generator) -> NDArray:
    return radius * np.sqrt(random.random(count)) * np.exp(2j * np.pi * random.random(count))


def _spread_points(radius: float, count: int, random: np.random.Generator) -> NDArray:
    """Random points, each moved a few times to the middle of its cell (Lloyd's relaxation)."""
    samples = _in_a_circle(radius, 1000, random)
    points = samples[:count]
    for _ in range(random.integers(2, 6)):
        owner = np.abs(samples[:, None] - points).argmin(axis=1)
        points = np.array([samples[owner == index].mean() for index in np.unique(owner)])
    return points


def _cell(seed: complex, others: NDArray, room: float, wall: float) -> tuple[NDArray, NDArray]:
    """The direction of each side of its Voronoi cell, and that side's distance from the seed."""
    away = others - seed
    to_the_rim = room - (seed * np.conj(_CIRCLE)).real
    return np.r_[away / np.abs(away), _CIRCLE], np.r_[(np.abs(away) - wall) / 2, to_the_rim]


def _reach(points: NDArray, normals: NDArray, limits: NDArray) -> NDArray:
    """How far each point lies towards the cell's edge, at which this is 1."""
    return ((points[:, None] * np.conj(normals)).real / limits).max(axis=1)


def _ellipse(_complexity: float, random: np.random.Generator) -> NDArray:
    return _with_waves(4, 0.03, random)


def _wavy(complexity: float, random: np.random.Generator) -> NDArray:
    return _with_waves(3 + round(4 * complexity), 0.28 * complexity, random)


def _with_waves(most: int, depth: float, random: np.random.Generator) -> NDArray:
    orders = np.arange(2, most + 1)[:, None]
    heights = random.normal(0, depth * math.sqrt(2 / len(orders)), orders.shape)
    waves = heights * np.cos(orders * _ANGLES + random.uniform(0, 2 * np.pi, orders.shape))
    return np.exp(waves.sum(axis=0)) * _CIRCLE


def _quadrilateral(_complexity: float, random: np.random.Generator) -> NDArray:
    return _polygon(4, 0.8, random)


def _jagged(complexity: float, random: np.random.Generator) -> NDArray:
    return _polygon(int(random.integers(3, 5 + int(10 * complexity))), 1 - 0.7 * complexity, random)


def _polygon(corners: int, shortest: float, random: np.random.Generator) -> NDArray:
    turns = (np.arange(corners) + 0.5 + random.uniform(-0.15, 0.15, corners)) / corners
    points = 1.2 * random.uniform(shortest, 1, corners) * np.exp(2j * np.pi * turns)
    return np.interp(_ANGLES, 2 * np.pi * turns, points, period=2 * np.pi)
