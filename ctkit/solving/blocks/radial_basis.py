"""Learned activation functions (Chen, Yu and Pock, CVPR 2015)."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from ctkit.projector.cpu.jit import inlined, kernel
from ctkit.solving.blocks.cpu_kernels import suits_kernels
from ctkit.solving.blocks.scatter import scattered_sum
from ctkit.threads import share

_KNOTS_PER_SPACING = 32
_TAIL = 6  # spacings beyond the last centre, where a Gaussian is below float32's precision


class RadialBasis(nn.Module):
    """φᵢ(z) = Σⱼ wᵢⱼ exp(−(z − cⱼ)² / 2s²) for channel i of (case, channel, height, width).

    The centres lie evenly on [−reach, reach], s apart, and the weights start at zero. φ is
    tabulated at each call and interpolated linearly, which is within 3e-4 of the largest weight and
    makes the cost independent of the number of centres. It has first derivatives only.
    """

    basis: Tensor

    def __init__(self, channels: int, reach: float = 1.0, centers: int = 31) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(channels, centers))
        knots = torch.arange((centers - 1 + 2 * _TAIL) * _KNOTS_PER_SPACING + 1)
        distance = knots / _KNOTS_PER_SPACING - _TAIL - torch.arange(centers)[:, None]
        basis = (-distance.square() / 2).exp() * (distance.abs() < _TAIL)
        self.register_buffer("basis", basis, persistent=False)
        self.knots_per_unit = _KNOTS_PER_SPACING * (centers - 1) / (2 * reach)

    def forward(self, z: Tensor) -> Tensor:
        table = self.weight @ self.basis
        if suits_kernels(z, table):
            return _Lookup.apply(z, table, self.knots_per_unit)
        last = table.shape[1] - 1
        position = (z * self.knots_per_unit + last / 2).clamp(0, last)
        knot = position.detach().nan_to_num().long().clamp(max=last - 1)
        index = knot + table.shape[1] * torch.arange(len(table), device=z.device)[:, None, None]
        left, right = (_Take.apply(table, index + side) for side in (0, 1))
        return torch.lerp(left, right, position - knot)


class _Take(torch.autograd.Function):
    """`table.take(index)`, whose own gradient would sort the indices on a GPU."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, index: Tensor) -> Tensor:
        ctx.save_for_backward(index)
        ctx.shape = table.shape
        return table.flatten()[index]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return scattered_sum(ctx.saved_tensors[0], gradient, ctx.shape.numel()).view(
            ctx.shape
        ), None


class _Lookup(torch.autograd.Function):
    """One pass each way, which keeps only its input. Channels are last, as convolutions like."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, table: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(z, table)
        ctx.scale, knots, given = scale, table.detach().numpy(), _pixels(z)
        found = torch.empty_like(z, memory_format=torch.channels_last)
        result = _pixels(found)
        share(
            lambda case: _look_up(given[case], knots, scale, result[case]),
            range(len(z)),
            torch.get_num_threads(),
        )
        return found

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        z, table = ctx.saved_tensors
        by_z = torch.empty_like(z, memory_format=torch.channels_last)
        by_table = table.new_zeros(len(z), *table.shape)
        cases = zip(_pixels(z), _pixels(gradient), _pixels(by_z), by_table.numpy(), strict=True)
        knots = table.detach().numpy()
        share(lambda case: _spread(knots, ctx.scale, *case), cases, torch.get_num_threads())
        return by_z, by_table.sum(0), None


def _pixels(tensor: Tensor) -> NDArray:
    """(case, pixel, channel); a view if the channels are last in memory."""
    return tensor.detach().permute(0, 2, 3, 1).contiguous().flatten(1, 2).numpy()


@inlined
def _locate(z: NDArray, scale: float, last: int, knot: NDArray, fraction: NDArray) -> None:
    """A loop of its own, since it vectorises and the look-ups do not."""
    middle, top = np.float32(last / 2), np.float32(last - 1)
    for i in range(len(z)):
        position = z[i] * np.float32(scale) + middle
        bounded = position if position > 0 else np.float32(0)  # NaN too stays inside the table
        whole = np.floor(bounded if bounded < top else top)
        knot[i] = np.int32(whole)
        rest = position - whole
        rest = np.float32(0) if rest < 0 else rest
        fraction[i] = np.float32(1) if rest > 1 else rest


@kernel
def _look_up(z: NDArray, table: NDArray, scale: float, result: NDArray) -> None:
    knot, fraction = np.empty(z.size, np.uint32), result.reshape(-1)
    _locate(z.reshape(-1), scale, table.shape[1] - 1, knot, fraction)
    knots = knot.reshape(z.shape)
    for pixel in range(len(z)):
        for channel in range(len(table)):
            at = knots[pixel, channel]
            left, right = table[channel, at], table[channel, at + np.uint32(1)]
            result[pixel, channel] = left + result[pixel, channel] * (right - left)


@kernel
def _spread(
    table: NDArray, scale: float, z: NDArray, gradient: NDArray, by_z: NDArray, by_table: NDArray
) -> None:
    knot, fraction = np.empty(z.size, np.uint32), by_z.reshape(-1)
    _locate(z.reshape(-1), scale, table.shape[1] - 1, knot, fraction)
    knots = knot.reshape(z.shape)
    for pixel in range(len(z)):
        for channel in range(len(table)):
            at, pull = knots[pixel, channel], gradient[pixel, channel]
            after, part = at + np.uint32(1), pull * by_z[pixel, channel]
            by_table[channel, at] += pull - part
            by_table[channel, after] += part
            rise = table[channel, after] - table[channel, at]
            by_z[pixel, channel] = pull * rise * np.float32(scale)
