"""The detector of imported scans: wider bins with `--bin`, and more of them with `--pad`."""

import numpy as np
from numpy.typing import NDArray

from ctkit.binning import Binning
from ctkit.errors import CtkitError, UsageError
from ctkit.geometry import Geometry

_EDGE_BINS = 3


class DetectorChange:
    """Pads first, so `pad` counts the file's own bins."""

    def __init__(self, geometry: Geometry, factor: int | None, pad: int | None) -> None:
        self._pad, self.changes = pad or 0, bool(pad) or (factor or 1) > 1
        if (factor or 1) > geometry.bins // 2 and (factor or 1) > 1:
            raise UsageError(f"--bin {factor} leaves too few of {geometry.bins} bins. Give less.")
        try:
            padded = geometry.replace(bins=geometry.bins + 2 * self._pad)
            self._binning = Binning(padded.bins, factor or 1)
            self.geometry = self._binning.of(padded) if self.changes else geometry
        except CtkitError as error:
            raise UsageError(f"with this --pad or --bin, {error}") from None

    def __call__(self, sinogram: NDArray) -> NDArray:
        if not self.changes:
            return sinogram
        left, right = (self._beyond(sinogram[:, ::way]) for way in (-1, 1))
        return self._binning(np.hstack([left[:, ::-1], sinogram, right])).astype(np.float32)

    def _beyond(self, views: NDArray) -> NDArray:
        """Each view falls to air as the shadow of a cylinder would that ends within the padding.

        After Hsieh et al., Med. Phys. 31(9), 2004: the square of a chord is a parabola, here
        through the last value with the last slope. A view that was falling ends sooner.
        """
        reach = max(_EDGE_BINS, views.shape[1] // 32)
        last = np.maximum(views[:, -_EDGE_BINS:].mean(axis=1, keepdims=True), 0) ** 2
        before = np.maximum(views[:, -2 * reach : -reach or None], 0).mean(axis=1, keepdims=True)
        slope = np.minimum((last - before**2) / (1.5 * reach - _EDGE_BINS / 2), 0)
        steps, end = np.arange(1, self._pad + 1), 0.9 * self._pad + 0.5
        bend = np.minimum(-(last + slope * end) / end**2, 0)
        return np.sqrt(np.maximum(last + slope * steps + bend * steps**2, 0))
