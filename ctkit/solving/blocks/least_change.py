"""Aᵀ(AAᵀ + λI)⁻¹ for a few thousand rays of a scan, from a dense inverse.

Unlike an FBP, it also recovers what a limited arc measures only faintly.
"""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from ctkit.binning import Binning
from ctkit.geometry import Geometry
from ctkit.iterative.arrays import case_sum
from ctkit.projector import Projector
from ctkit.projector.coverage import coverage
from ctkit.simulate.views import evenly_spread_views
from ctkit.solving.blocks.cg import conjugate_gradient
from ctkit.solving.scaled_projector import ScaledProjector

_MOST_BINS = 160
_RAYS_AT_ONCE = 64


class LeastChange:
    """The smallest change of an image that makes it fit a scan, on some views and a coarse grid.

    `damping` is λ, as a share of the largest eigenvalue. With `is_round`, nothing changes outside
    the circle that fits in the grid. `dtype` is that of the inverse, which is kept for later calls.
    """

    def __init__(
        self,
        sinogram: Tensor,
        A: ScaledProjector,
        most_rays: int,
        damping: float,
        is_round: bool = False,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self._size, self._unit = A.geometry.image_size, A.line_integral / A.attenuation
        self._binning, self._views, self._A = _coarse(A.projector, most_rays)
        # Arcs that were turned differ in their angles only by rounding, and share an inverse.
        geometry = self._A.geometry.replace(angles=self._A.geometry.angles.round(6))
        device = self._A.device
        self._inverse = _inverse(geometry, damping, is_round, device, dtype)
        self._support = _support(geometry.image_size, is_round, device)
        self.support = _support(self._size, is_round, device)
        """1 for the pixels that may change, and 0 for the others."""
        self._measured = self._rays(sinogram)
        # A misfit is small, so it bears a rounding that the measurements would not.
        exact = _inverse(geometry, damping, is_round, device, torch.float32)
        self._whole = _SymmetricProduct.apply(exact, self._measured)

    def from_nothing(self) -> Tensor:
        """The change of an empty image."""
        return self._enlarged(self._back(self._whole))

    def __call__(self, projected: Tensor) -> Tensor:
        """The change of the image that has this sinogram."""
        return self._enlarged(self._back(self._weighed(self._measured - self._rays(projected))))

    def with_gain(self, projected: Tensor, freedom: Tensor) -> tuple[Tensor, Tensor]:
        """Also a gain for each case, by which its image explains the measurements best.

        The gain goes the share `freedom` of that way, and stays within 15 % of 1. The change is
        that for the measurements divided by it.
        """
        rays = self._rays(projected)
        misfit = self._weighed(self._measured - rays)
        excess = case_sum(rays * misfit) / case_sum(rays * (self._whole - misfit)).clamp_min(1e-6)
        gain = 1 + freedom * excess.clamp(-0.15, 0.15)
        return self._enlarged(self._back(misfit + (1 / gain - 1) * self._whole)), gain

    def reweighted(self, change: Tensor, variance: Tensor, ridge: Tensor, steps: int) -> Tensor:
        """The likeliest change that explains as much, if each pixel has this prior variance."""
        root = self._shrunk(variance).sqrt()

        def operator(x: Tensor) -> Tensor:
            return root * self._back(self._weighed(self._A(self._support * root * x))) + ridge * x

        found = conjugate_gradient(operator, root * self._shrunk(change), steps)
        return variance * self._enlarged(found / root)

    def _rays(self, sinogram: Any) -> Any:
        return self._binning(sinogram.index_select(-2, self._views)) * self._unit

    def _weighed(self, rays: Tensor) -> Tensor:
        return _SymmetricProduct.apply(self._inverse, rays)

    def _back(self, rays: Tensor) -> Tensor:
        return self._support * self._A.T(rays)

    def _shrunk(self, image: Tensor) -> Tensor:
        return _resized(image, self._A.geometry.image_size)

    def _enlarged(self, image: Tensor) -> Tensor:
        return _resized(image, self._size)


@lru_cache(maxsize=32)
def _coarse(A: Projector, most_rays: int) -> tuple[Binning, Tensor, Projector]:
    """Evenly spaced views with wider bins, on pixels that are no narrower than those."""
    geometry = A.geometry
    binning = Binning(geometry.bins, math.ceil(geometry.bins / _MOST_BINS))
    directions = len(coverage(geometry.angles, 2 * math.pi).position)
    views = evenly_spread_views(geometry, min(directions, max(2, most_rays // binning.bins)))
    coarse = binning.of(geometry.with_views(views))
    field_mm = geometry.image_size * geometry.pixel_mm
    size = min(geometry.image_size, max(1, round(field_mm / coarse.ray_spacing_mm)))
    coarse = coarse.replace(image_size=size, pixel_mm=field_mm / size)
    return binning, torch.as_tensor(views, device=A.device), A.for_geometry(coarse)


@lru_cache(maxsize=32)
def _support(size: int, is_round: bool, device: str) -> Tensor:
    axis = torch.arange(size) - (size - 1) / 2
    is_inside = torch.hypot(axis, axis[:, None]) <= (size / 2 if is_round else math.inf)
    return is_inside.float().to(device)


@lru_cache(maxsize=32)
def _inverse(
    geometry: Geometry, damping: float, is_round: bool, device: str, dtype: torch.dtype
) -> Tensor:
    if (device, dtype) != ("cpu", torch.float32):
        return _inverse(geometry, damping, is_round, "cpu", torch.float32).to(device, dtype)
    A = Projector(geometry, device="cpu", threads=torch.get_num_threads())
    support, rays = _support(geometry.image_size, is_round, "cpu"), geometry.views * geometry.bins
    units = torch.eye(rays).view(rays, *geometry.sinogram_shape).split(_RAYS_AT_ONCE)
    gram = torch.cat([A(support * A.T(some)) for some in units]).view(rays, rays) / A.norm**2
    gram.diagonal().add_(damping)
    return torch.cholesky_inverse(torch.linalg.cholesky(gram)).contiguous() / A.norm**2


def _resized(image: Tensor, size: int) -> Tensor:
    """By two products, since the gradient of torch's own resizing does not repeat on a GPU."""
    if image.shape[-1] == size:
        return image
    weights = _resizing(image.shape[-1], size, image.device)
    return weights.T @ image @ weights


@lru_cache(maxsize=32)
def _resizing(old: int, new: int, device: torch.device) -> Tensor:
    units = torch.eye(old)[None, None]
    resized = nn.functional.interpolate(units, (old, new), mode="bilinear", antialias=True)
    return resized[0, 0].to(device)


class _SymmetricProduct(torch.autograd.Function):
    """With the large matrix on the left in both passes, a CPU reads it without repacking it."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, rays: Tensor) -> Tensor:
        context.matrix = matrix
        product = matrix @ rays.flatten(1).T.to(matrix.dtype).contiguous()
        return product.T.to(rays.dtype).contiguous().view(rays.shape)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, _SymmetricProduct.apply(context.matrix, gradient)
