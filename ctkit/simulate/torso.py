"""A made-up section through the lower chest, seen from the feet."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ctkit.simulate.shapes import Ellipse
from ctkit.units import WATER_PER_MM

TORSO_FIELD_MM = 360.0
_HU = {
    "lung": -800,
    "fat": -100,
    "canal": 15,
    "blood": 40,
    "muscle": 50,
    "liver": 65,
    "spongy bone": 250,
    "rib": 700,
    "compact bone": 1100,
}
_MU = {tissue: WATER_PER_MM * (1 + hu / 1000) for tissue, hu in _HU.items()}


def torso(size: int, random: np.random.Generator) -> NDArray:
    """Fat, muscle, lungs with vessels, heart, liver, spine and ribs. Build and pose vary."""
    tilt, (right, up) = random.uniform(-6, 6), random.uniform(-0.02, 0.02, 2)
    cos, sin = np.cos(np.deg2rad(tilt)), np.sin(np.deg2rad(tilt))
    image = np.zeros((size, size))
    for part in _parts(random):
        x, y = part.x * cos - part.y * sin + right, part.x * sin + part.y * cos + up
        posed = part._replace(x=x, y=y, tilt_deg=part.tilt_deg + tilt)
        image += (part.value - image) * posed.shares(size)
    return image


def _parts(random: np.random.Generator) -> Iterator[Ellipse]:
    """Each is painted over those before it. The rib cage has the half-axes a and b."""
    uniform = random.uniform
    a, b, fat = uniform(0.66, 0.76), uniform(0.46, 0.56), uniform(0.03, 0.11)
    yield Ellipse(_MU["fat"], a + 0.06 + fat, b + 0.08 + fat, 0, 0, 0)
    yield Ellipse(_MU["muscle"], a + 0.06, b + 0.08, 0, 0, 0)
    for side in (-1, 1):
        width, height = a * uniform(0.36, 0.4), b * uniform(0.72, 0.78)
        lung = Ellipse(_MU["lung"], width, height, side * 0.52 * a, -0.02 * b, 0)
        yield lung
        for _ in range(random.integers(8, 16)):
            reach, angle = 0.85 * np.sqrt(random.random()), uniform(0, 2 * np.pi)
            x, y = lung.x + reach * width * np.cos(angle), lung.y + reach * height * np.sin(angle)
            radius = uniform(0.005, 0.014)
            yield Ellipse(_MU["blood"], radius * uniform(1, 2.5), radius, x, y, uniform(0, 180))
    dome = uniform(0.55, 1)  # the lower the section, the more of the liver it cuts
    yield Ellipse(
        _MU["liver"], 0.4 * a * dome, 0.6 * b * dome, -0.44 * a, 0.08 * b, uniform(-20, 0)
    )
    heart = uniform(0.85, 1.1)
    yield Ellipse(
        _MU["blood"], 0.4 * a * heart, 0.4 * b * heart, 0.16 * a, 0.32 * b, uniform(20, 45)
    )
    yield Ellipse(_MU["blood"], 0.07, 0.07, 0.16, 0.37 - b, 0)  # the aorta
    yield from _bones(a, b, random)


def _bones(a: float, b: float, random: np.random.Generator) -> Iterator[Ellipse]:
    density = random.uniform(0.9, 1.1)
    compact, spongy, rib = (density * _MU[name] for name in ("compact bone", "spongy bone", "rib"))
    yield Ellipse(compact, 0.16, 0.022, 0, 0.07 - b, 0)
    yield Ellipse(compact, 0.02, 0.06, 0, 0.01 - b, 0)
    yield Ellipse(compact, 0.06, 0.055, 0, 0.1 - b, 0)
    yield Ellipse(compact, 0.105, 0.09, 0, 0.23 - b, 0)
    yield Ellipse(spongy, 0.088, 0.073, 0, 0.23 - b, 0)
    yield Ellipse(_MU["canal"], 0.04, 0.036, 0, 0.1 - b, 0)
    yield Ellipse(compact, 0.08, 0.032, 0, b, 0)  # the sternum
    yield Ellipse(spongy, 0.065, 0.018, 0, b, 0)
    for angle in np.deg2rad(np.linspace(-62, 55, 5) + random.uniform(-8, 8)):
        along = np.rad2deg(np.arctan2(b * np.cos(angle), -a * np.sin(angle)))
        for side in (-1, 1):
            x, y = side * a * np.cos(angle), b * np.sin(angle)
            yield Ellipse(rib, random.uniform(0.04, 0.06), 0.022, x, y, side * along)
