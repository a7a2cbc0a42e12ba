"""Ellipses on a grid of pixels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Ellipse(NamedTuple):
    """Lengths are in half-widths of the image."""

    value: float
    a: float
    b: float
    x: float
    y: float
    tilt_deg: float

    def shares(self, size: int) -> NDArray:
        """The share of each pixel that lies inside, judged by its distance to the edge."""
        x, y = grid(size)
        cos, sin = np.cos(np.deg2rad(self.tilt_deg)), np.sin(np.deg2rad(self.tilt_deg))
        u = ((x - self.x) * cos + (y - self.y) * sin) / self.a
        v = ((y - self.y) * cos - (x - self.x) * sin) / self.b
        radius = np.sqrt(u * u + v * v) + 1e-12
        slope = np.sqrt((u / self.a) ** 2 + (v / self.b) ** 2) / radius + 1e-12
        return np.clip(0.5 + (1 - radius) / slope * size / 2, 0, 1)


def grid(size: int) -> tuple[NDArray, NDArray]:
    """x as a row and y as a column, in half-widths of the image."""
    steps = (np.arange(size) - (size - 1) / 2) * 2 / size
    return steps[None, :], -steps[:, None]
