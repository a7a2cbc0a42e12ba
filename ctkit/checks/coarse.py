"""A scan on a small grid, where an FBP takes milliseconds and most of the noise averages out."""

import numpy as np
from numpy.typing import NDArray

from ctkit.binning import Binning, shrunk
from ctkit.geometry import Geometry
from ctkit.projector import Projector

_SIZE = 48
_VIEWS = 96  # in each half


class CoarseScan:
    """The views are dealt into two halves, whose noise is independent."""

    def __init__(self, geometry: Geometry) -> None:
        size = min(_SIZE, geometry.image_size)
        pixel_mm = geometry.pixel_mm * geometry.image_size / size
        factor = min(int(pixel_mm / geometry.ray_spacing_mm), geometry.bins // 8)
        self._binning = Binning(geometry.bins, max(1, factor))
        grid = self._binning.of(geometry).replace(image_size=size, pixel_mm=pixel_mm)
        order, stride = np.argsort(geometry.angles), 2 * max(1, geometry.views // (2 * _VIEWS))
        self._views = [order[first % len(order) :: stride] for first in (0, stride // 2)]
        self._halves = [Projector(grid.with_views(views), threads=1) for views in self._views]
        self.mask = grid.field_of_view_mask()

    def measured(self, sinograms: NDArray) -> NDArray:
        """(half, case, pixel of the mask): the FBP of each half."""
        halves = zip(self._halves, self._views, strict=True)
        return np.array([self._fbp(A, self._binning(sinograms[:, views])) for A, views in halves])

    def expected(self, images: NDArray) -> NDArray:
        """What `measured` would give for scans of these images, with the same streaks."""
        small = shrunk(images, len(self.mask)).astype(np.float32)
        return np.array([self._fbp(A, A(small)) for A in self._halves])

    def _fbp(self, A: Projector, sinograms: NDArray) -> NDArray:
        return A.fbp(sinograms.astype(np.float32))[:, self.mask].astype(np.float64)
