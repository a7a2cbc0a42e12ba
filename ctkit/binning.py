"""Less of the data, for what must be quick: wider bins, larger pixels and a few cases."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ctkit.geometry import Geometry

Item = TypeVar("Item")


class Binning:
    """Means of `factor` neighbouring bins. What is left over is dropped at the detector's ends."""

    def __init__(self, bins: int, factor: int) -> None:
        self.factor, self.bins = factor, bins // factor
        self._first = bins % factor // 2
        self._shift = self._first - bins % factor / 2

    def __call__(self, sinograms: NDArray) -> NDArray:
        kept = sinograms[..., self._first : self._first + self.bins * self.factor]
        return kept.reshape(*kept.shape[:-1], self.bins, self.factor).mean(axis=-1)

    def of(self, geometry: Geometry) -> Geometry:
        edge = (
            self.bins - 1e-3
        ) / 2  # the bins that are dropped may be all that lay beyond the axis
        offset = min(max(self.coarse_offset(geometry.bin_offset), -edge), edge)
        return geometry.replace(
            bins=self.bins, bin_mm=geometry.bin_mm * self.factor, bin_offset=offset
        )

    def coarse_offset(self, offset: float) -> float:
        return (offset + self._shift) / self.factor

    def fine_offset(self, offset: float) -> float:
        return offset * self.factor - self._shift


def shrunk(images: NDArray, size: int) -> NDArray:
    """The same field on fewer pixels, each the mean of the area that it covers."""
    old = images.shape[-1]
    edges = np.clip(np.linspace(0, old, size + 1)[:, None] - np.arange(old), 0, 1)
    shares = (np.diff(edges, axis=0) * size / old).astype(np.float32)
    return shares @ images @ shares.T


def spread_over(items: Sequence[Item], most: int) -> list[Item]:
    count = min(most, len(items))
    return [items[(2 * step + 1) * len(items) // (2 * count)] for step in range(count)]
