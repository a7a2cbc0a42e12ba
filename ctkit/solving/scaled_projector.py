"""The projector in the units that networks like."""

import copy
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ctkit.projector import Array, Projector


class ScaledProjector:
    """A projector of norm 1, between images in units of `attenuation` and their sinograms.

    Weights and step sizes that suit it suit any geometry and any unit.
    """

    filter = "hann"
    """That of `fbp`, unless one is named. A learned solver's projector has the solver's."""

    def __init__(self, projector: Projector, attenuation: float, norm: float | None = None) -> None:
        self.projector, self.geometry = projector, projector.geometry
        self.attenuation = attenuation
        self._norm = norm or projector.norm
        self.line_integral = attenuation * self._norm
        """The line integral for which a sinogram's value 1 stands."""

    def __call__(self, image: Array) -> Array:
        return self.projector(image) / self._norm

    def T(self, sinogram: Array) -> Array:
        return self.projector.T(sinogram) / self._norm

    def fbp(self, sinogram: Array, filter: str | None = None) -> Array:
        return self.projector.fbp(sinogram, filter or self.filter) * self._norm

    def with_views(self, views: slice | ArrayLike) -> Self:
        """For `sinogram[..., views, :]`. It keeps this one's units, so its norm is below 1."""
        subset = copy.copy(self)
        subset.projector = view_subset(self.projector, views)
        subset.geometry = subset.projector.geometry
        return subset


def view_subset(A: Projector, views: slice | ArrayLike) -> Projector:
    """The projector of `sinogram[..., views, :]`."""
    return _subset(A, tuple(np.arange(A.geometry.views)[views].tolist()))  # type: ignore[index]


@lru_cache(maxsize=32)
def _subset(projector: Projector, views: tuple[int, ...]) -> Projector:
    """Kept, since its ray tables cost more than a training step."""
    return projector.with_views(list(views))
