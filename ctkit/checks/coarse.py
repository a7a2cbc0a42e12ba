"""A scan on a small grid, where an FBP takes no time and most of the noise averages out."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctkit.binning import Binning, shrunk
from ctkit.geometry import Geometry
from ctkit.projector import Projector

_SIZE = 48
_MOST_VIEWS = 128


class CoarseScan:
    """The views are dealt into two halves, whose noise is independent.

    Objects are projected from a grid twice as fine, so that they give the coarse views closely.
    """

    def __init__(self, geometry: Geometry) -> None:
        stride = math.ceil(geometry.views / _MOST_VIEWS)
        self._views = np.argsort(geometry.angles)[::stride]
        self._first, self._fine = _on_smaller_grid(geometry.with_views(self._views), 2 * _SIZE)
        self._second, self.geometry = _on_smaller_grid(self._fine, _SIZE)
        self._parts = [slice(0, None, 2), slice(1 % len(self._views), None, 2)]
        self._halves = [Projector(self.geometry.with_views(p), threads=1) for p in self._parts]
        self.mask = self.geometry.field_of_view_mask()

    def picked(self, sinogram: NDArray) -> NDArray:
        """The views that are used."""
        return sinogram[self._views]

    def binned(self, picked: NDArray) -> NDArray:
        return self._second(self._first(picked))

    def object_of(self, image: NDArray) -> NDArray:
        """The image as `project` takes it."""
        size = self._fine.image_size
        return image.astype(np.float32) if len(image) == size else shrunk(image, size)

    def project(self, objects: NDArray, *, backwards: bool = False) -> NDArray:
        """The coarse views, or those of a scan that turns the other way."""
        return self._second((self._backwards if backwards else self._forwards)(objects))

    def fbp(self, views: NDArray) -> NDArray:
        """(image, half, row, column)."""
        halves = zip(self._halves, self._parts, strict=True)
        return np.stack([A.fbp(views[:, part].astype(np.float32)) for A, part in halves], axis=1)

    @cached_property
    def _forwards(self) -> Projector:
        return Projector(self._fine, threads=1)

    @cached_property
    def _backwards(self) -> Projector:
        first = self._fine.angles[np.argmin(self._views)]
        return Projector(self._fine.replace(angles=2 * first - self._fine.angles), threads=1)

    @cached_property
    def across(self) -> float:
        """How many pixels span the mask, or rays if those are fewer."""
        pixels = math.sqrt(self.mask.sum() * 4 / np.pi)
        return pixels * min(1, self.geometry.pixel_mm / self.geometry.ray_spacing_mm)

    @cached_property
    def freedom(self) -> float:
        """About how many independent values an FBP has. Few views or a short arc give fewer."""
        across = self.across
        directions = np.sort(self.geometry.angles % np.pi)
        gaps = np.diff(directions, append=directions[0] + np.pi)
        seen = np.minimum(gaps, 2 / across).sum() / np.pi
        return float(across**2 * np.pi / 4 * seen / 3)  # the Hann filter joins neighbours


def _on_smaller_grid(geometry: Geometry, most: int) -> tuple[Binning, Geometry]:
    size = min(most, geometry.image_size)
    pixel_mm = geometry.pixel_mm * geometry.image_size / size
    # The source must clear the corners of the larger pixels too.
    corner = (size + 2) * pixel_mm / math.sqrt(2)
    if corner >= geometry.source_to_center_mm:
        size, pixel_mm = geometry.image_size, geometry.pixel_mm
    factor = min(int(pixel_mm / geometry.ray_spacing_mm + 0.01), geometry.bins // 8)
    binning = Binning(geometry.bins, max(1, factor))
    return binning, binning.of(geometry).replace(image_size=size, pixel_mm=pixel_mm)
