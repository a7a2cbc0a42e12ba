"""An image as a sum of Gaussians, and its line integrals (Zha et al., NeurIPS 2024).

    x(p) = Σ aᵢ exp(−½ (p − pᵢ)ᵀ Σᵢ⁻¹ (p − pᵢ))

Lengths are in pixels, from the image's centre with y pointing up. Each Gaussian is evaluated only
in a window around its centre, so the cost does not grow with the image or the detector.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ctkit.geometry import Geometry
from ctkit.projector.detector_map import detector_map
from ctkit.solving.blocks import gaussians_cpu
from ctkit.solving.blocks.cpu_kernels import suits_kernels
from ctkit.solving.blocks.scatter import scattered_sum

_REACH = 3.0  # half a window, in standard deviations of the widest Gaussian
_LEAST_EXPONENT = -30.0  # below it lie subnormal numbers, which are slow


class Gaussians(NamedTuple):
    """The last axis counts the Gaussians."""

    position: Tensor
    """x and y."""
    sigma: Tensor
    """Standard deviations along `angle` and across it."""
    angle: Tensor
    log_amplitude: Tensor

    def covariance(self) -> tuple[Tensor, Tensor, Tensor]:
        """Its entries xx, xy and yy."""
        along, across = self.sigma.square()
        cos, sin = self.angle.cos(), self.angle.sin()
        excess = along - across
        return across + excess * cos * cos, excess * cos * sin, across + excess * sin * sin


def rasterize_gaussians(gaussians: Gaussians, size: int, widest: float) -> Tensor:
    """The sum at the pixels' centres. No standard deviation may exceed `widest`."""
    half = math.ceil(_REACH * widest - 0.5)
    xx, xy, yy = gaussians.covariance()
    scale = -0.5 / gaussians.sigma.prod(0).square()
    cc, cr, rr = scale * yy, 2 * scale * xy, scale * xx  # the exponent's form; rows run down
    column, c = _windows((size - 1) / 2 + gaussians.position[0], size, half)
    row, r = _windows((size - 1) / 2 - gaussians.position[1], size, half)
    constant = gaussians.log_amplitude + cc * c * c + cr * c * r + rr * r * r
    terms = constant, 2 * cc * c + cr * r, 2 * rr * r + cr * c, cc, cr, rr

    steps, side = torch.arange(-half, half + 1, device=c.device), size + 4 * half + 2
    i, j = torch.cartesian_prod(steps, steps).T
    powers = torch.stack([i * 0 + 1, j, i, j * j, i * j, i * i]).to(c.dtype)
    index = (row * side + column)[:, None] + (i * side + j)
    canvas = _Splat.apply(torch.stack(terms, 1), powers, index, side * side).view(side, side)
    inside = slice(2 * half + 1, 2 * half + 1 + size)
    return canvas[inside, inside]


def project_gaussians(
    gaussians: Gaussians, geometry: Geometry, angles: Tensor, widest: float, blur: float = 0.0
) -> Tensor:
    """Line integrals (view, bin) at `angles`, in mm times the amplitudes' unit.

    At the distance d from its centre, a Gaussian's integral along a line with the normal n is
    a √(2π) σ₁σ₂ / s · exp(−d² / 2s²), with s² = nᵀΣn + `blur`². As in the publication, the rays of
    a fan count as parallel within one Gaussian. No standard deviation may exceed `widest`.
    """
    half = math.ceil(_REACH * math.hypot(widest, blur) * _most_bins_a_pixel(geometry) - 0.5)
    mass = (gaussians.log_amplitude + gaussians.sigma.log().sum(0)).exp()
    mass = mass * (math.sqrt(2 * math.pi) * geometry.pixel_mm)
    cloud = torch.stack([*gaussians.position, *gaussians.covariance(), mass])
    project = _ProjectOnCpu.apply if suits_kernels(cloud) and not angles.requires_grad else _project
    rows = project(cloud, angles, geometry, half, blur)
    return rows[:, 2 * half + 1 : 2 * half + 1 + geometry.bins]


def _project(cloud: Tensor, angles: Tensor, geometry: Geometry, half: int, blur: float) -> Tensor:
    """Rows that are padded by 2 half + 1."""
    frame = detector_map(geometry)
    cos, sin = angles.cos()[:, None], angles.sin()[:, None]
    x, y, xx, xy, yy, mass = cloud
    across, along = frame.across * (x * cos + y * sin), 1 + frame.along * (y * cos - x * sin)
    if geometry.beam == "parallel":
        place, pixels_a_bin = across, torch.full_like(across, 1 / frame.across)
    else:
        distance = torch.hypot(across, along)
        place = torch.atan2(across, along) if frame.arc else across / along
        pixels_a_bin = distance if frame.arc else along * along / distance
        pixels_a_bin = pixels_a_bin / (frame.across * frame.scale)
        cos, sin = (along * cos + across * sin) / distance, (along * sin - across * cos) / distance
    variance = cos * (xx * cos + 2 * xy * sin) + yy * sin * sin + blur**2
    height = mass.clamp(min=math.exp(_LEAST_EXPONENT)).log() - 0.5 * variance.log()
    curvature = -0.5 * pixels_a_bin.square() / variance

    middle, offset = _windows(frame.centre + frame.scale * place, geometry.bins, half)
    slope = curvature * offset
    terms = torch.stack([height + slope * offset, 2 * slope, curvature], 2).flatten(0, 1)
    steps, length = torch.arange(-half, half + 1, device=x.device), geometry.bins + 4 * half + 2
    powers = torch.stack([steps * 0 + 1, steps, steps * steps]).to(x.dtype)
    middle = middle + length * torch.arange(len(angles), device=x.device)[:, None]
    rows = _Splat.apply(terms, powers, middle.view(-1, 1) + steps, len(angles) * length)
    return rows.view(-1, length)


class _ProjectOnCpu(torch.autograd.Function):
    """`_project`, with nothing stored for each pair of a Gaussian and a view."""

    @staticmethod
    def forward(
        ctx: Any, cloud: Tensor, angles: Tensor, geometry: Geometry, half: int, blur: float
    ) -> Tensor:
        frame = tuple(np.array([*detector_map(geometry), blur**2], np.float32))
        ctx.given = given = cloud.detach().numpy(), angles.detach().float().numpy(), frame, half
        length = geometry.bins + 4 * half + 2
        return torch.from_numpy(gaussians_cpu.forward(*given, length, torch.get_num_threads()))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        cloud, angles, frame, half = ctx.given
        threads = torch.get_num_threads()
        found = gaussians_cpu.backward(cloud, angles, frame, half, gradient.numpy(), threads)
        return torch.from_numpy(found), None, None, None, None


def split_gaussians(gaussians: Gaussians) -> tuple[Gaussians, Gaussians]:
    """Two halves of each, apart along its longer axis, with its mass, centre and covariance."""
    longest, axis = gaussians.sigma.max(0)
    direction = gaussians.angle + axis * (math.pi / 2)
    step = 0.5 * longest * torch.stack([direction.cos(), direction.sin()])
    shrink = math.sqrt(1 - 0.5**2)
    sigma = gaussians.sigma * shrink ** torch.stack([1 - axis, axis]).to(longest.dtype)
    log_amplitude = gaussians.log_amplitude - math.log(2 * shrink)
    half = gaussians._replace(sigma=sigma, log_amplitude=log_amplitude)
    one, other = (half._replace(position=half.position + sign * step) for sign in (1, -1))
    return one, other


def _most_bins_a_pixel(geometry: Geometry) -> float:
    """The largest magnification in the image's inscribed circle."""
    frame = detector_map(geometry)
    nearest = 1 - frame.along * geometry.image_size / 2
    slant = 1.0 if frame.arc else 1 - (1 - nearest) ** 2 / 2
    return frame.across * frame.scale / (nearest * slant)


def _windows(place: Tensor, count: int, half: int) -> tuple[Tensor, Tensor]:
    """Each window's middle in an axis padded by 2 half + 1, and how far it is past `place`.

    A window that misses the axis lands wholly in the padding.
    """
    nearest = place.detach().round()
    return nearest.long().clamp(-half - 1, count + half) + 2 * half + 1, nearest - place


class _Splat(torch.autograd.Function):
    """Adds exp(terms @ powers) into a vector at `index`, with few passes over the windows."""

    @staticmethod
    def forward(ctx: Any, terms: Tensor, powers: Tensor, index: Tensor, length: int) -> Tensor:
        values = (terms @ powers).clamp_(min=_LEAST_EXPONENT).exp_()
        ctx.save_for_backward(values, powers, index)
        return scattered_sum(index, values, length)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        values, powers, index = ctx.saved_tensors
        gathered = gradient.contiguous().index_select(0, index.flatten()).view_as(values)
        return gathered.mul_(values) @ powers.T, None, None, None
