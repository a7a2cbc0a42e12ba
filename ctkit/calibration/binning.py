"""Coarser copies of sinograms and images, on which fits are quick and noise is low."""

import math

import numpy as np
from numpy.typing import NDArray

from ctkit.projector.coverage import coverage


class Binning:
    """Means of `factor` neighbouring bins. What is left over is dropped at the detector's ends."""

    def __init__(self, bins: int, factor: int) -> None:
        self.factor, self.bins = factor, bins // factor
        self._first = bins % factor // 2
        self._shift = self._first - bins % factor / 2

    def __call__(self, sinograms: NDArray) -> NDArray:
        kept = sinograms[..., self._first : self._first + self.bins * self.factor]
        return kept.reshape(*kept.shape[:-1], self.bins, self.factor).mean(axis=-1)

    def coarse_offset(self, offset: float) -> float:
        return (offset + self._shift) / self.factor

    def fine_offset(self, offset: float) -> float:
        return offset * self.factor - self._shift


def merged_views(sinograms: NDArray, angles: NDArray, most: int) -> tuple[NDArray, NDArray]:
    """The views in order along their arc, close ones averaged, and their angles from the first."""
    cover = coverage(angles, 2 * np.pi)
    order = np.argsort(cover.direction, kind="stable")
    position, group = cover.position[cover.direction[order]], cover.direction[order]
    if len(cover.position) > most:
        step = float(np.median(np.diff(cover.position)))
        group = (position / step + 0.5) // math.ceil(len(cover.position) / most)
    _, first, count = np.unique(group, return_index=True, return_counts=True)
    means = np.add.reduceat(sinograms[:, order], first, axis=1) / count[:, None].astype("f4")
    return means, np.add.reduceat(position, first) / count


def shrunk(images: NDArray, size: int) -> NDArray:
    """The same field on fewer pixels, each the mean of the area that it covers."""
    old = images.shape[-1]
    edges = np.clip(np.linspace(0, old, size + 1)[:, None] - np.arange(old), 0, 1)
    shares = (np.diff(edges, axis=0) * size / old).astype(np.float32)
    return shares @ images @ shares.T
