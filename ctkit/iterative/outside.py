"""Matter that the rays cross outside the image, such as a scanner's table or a patient's arms.

No image can explain its line integrals, so a solver that fits the measurements would smear them
over the picture. They are estimated on a grid that holds all that the detector sees, and taken away
(after Ziegler, Nielsen and Grass, Med. Phys. 35(4), 2008).
"""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctkit.iterative.arrays import to_numpy
from ctkit.iterative.penalized import minimize_tv, transmission_weights
from ctkit.projector import Projector

_LEAST_SHARE = 1e-3  # of a view's sum; less than this harms no solver
_LEAST_RAY = 1e-2  # of the largest line integral
_SIGMAS = 6
_SIGMA_PER_MEDIAN_STEP = 1.048  # of white noise, over the median step between two of its values
_STEPS, _STRENGTH, _GAMMA = 50, 0.3, 0.4
_VIEWS_A_PIXEL = 1.0  # of the wide grid's side


class Surroundings:
    """What lies outside the grid of `A`, or outside a `region` of it."""

    def __init__(self, A: Projector, region: NDArray | None = None) -> None:
        self.A = A
        self.region = np.ones(A.geometry.image_shape, bool) if region is None else region

    @cached_property
    def passing(self) -> NDArray:
        """(view, bin): the rays that pass the region by, and do not even graze it."""
        hit = self.A(self.region.astype(np.float32)) > 0
        padded = np.pad(hit, ((0, 0), (1, 1)))
        return ~(hit | padded[:, 2:] | padded[:, :-2])

    def hold_matter(self, sinogram: NDArray) -> bool:
        """Whether the passing rays see more than noise and a poor air scan give."""
        pairs = self.passing[:, 1:] & self.passing[:, :-1]
        if not pairs.any():
            return False
        sigma = _SIGMA_PER_MEDIAN_STEP * np.median(np.abs(np.diff(sinogram)[pairs]))
        doubt = _SIGMAS * sigma * np.sqrt(self.passing.sum(1))
        seen = (sinogram * self.passing).sum(1) - doubt
        # A patient who is barely wider than the grid shows in only one or two rays of a view.
        sliver = sinogram[self.passing].max() - _SIGMAS * sigma
        return bool(
            seen.max() > _LEAST_SHARE * np.abs(sinogram).sum(1).mean()
            or sliver > _LEAST_RAY * np.abs(sinogram).max()
        )

    def found_in(self, sinograms: NDArray) -> list[tuple[int, NDArray]]:
        """The index of each case that has matter outside, and that matter's line integrals."""
        cases = [index for index, sinogram in enumerate(sinograms) if self.hold_matter(sinogram)]
        return list(zip(cases, self.line_integrals(sinograms[cases]), strict=True)) if cases else []

    def line_integrals(self, sinograms: NDArray) -> NDArray:
        """Those of the matter outside, from a short total-variation fit of everything."""
        wide, outside = self._wide
        data = wide.asarray(np.ascontiguousarray(sinograms[:, self._fitted_views]))
        weights = transmission_weights(data, _GAMMA)
        whole = minimize_tv(data, self._fit, range(_STEPS), strength=_STRENGTH, ray_weights=weights)
        return wide(to_numpy(whole) * outside)

    @cached_property
    def _fitted_views(self) -> list[int]:
        """A clinical scan has several times more views than the fit needs."""
        geometry = self._wide[0].geometry
        stride = max(1, int(geometry.views / (_VIEWS_A_PIXEL * geometry.image_size)))
        return sorted(np.argsort(geometry.angles)[::stride].tolist())

    @cached_property
    def _fit(self) -> Projector:
        return self._wide[0].with_views(self._fitted_views)

    @cached_property
    def _wide(self) -> tuple[Projector, NDArray]:
        """The projector of the wide grid, and the share of each of its pixels that is outside."""
        geometry = self.A.geometry
        side_mm = geometry.image_size * geometry.pixel_mm
        # A zoomed grid has pixels that the detector cannot resolve, and too many of them.
        inner = min(geometry.image_size, math.ceil(side_mm / geometry.ray_spacing_mm))
        pixel_mm = side_mm / inner
        reach_mm = float(np.abs(geometry.rays()[1][0]).max())
        room_mm = geometry.source_to_center_mm / math.sqrt(2) - 3 * pixel_mm
        margin = max(0, math.ceil((min(reach_mm, room_mm) - side_mm / 2) / pixel_mm))
        nearest = ((np.arange(inner) + 0.5) * geometry.image_size / inner).astype(int)
        outside = ~np.pad(self.region[np.ix_(nearest, nearest)], margin)
        wide = geometry.replace(image_size=inner + 2 * margin, pixel_mm=pixel_mm)
        return self.A.for_geometry(wide), outside
