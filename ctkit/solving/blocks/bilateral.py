"""The trainable bilateral filter (Wagner et al., Med. Phys. 49(8), 2022)."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from ctkit.errors import CtkitError
from ctkit.solving.blocks import bilateral_cpu
from ctkit.solving.blocks.cpu_kernels import suits_kernels


class BilateralFilter(nn.Module):
    """yᵢ = Σⱼ wᵢⱼ xⱼ / Σⱼ wᵢⱼ, with wᵢⱼ = exp(−½[(Δx/σx)² + (Δy/σy)² + ((xⱼ − xᵢ)/σr)²]).

    It filters the last two axes over an odd `window`, with mirrored edges; x is the last axis. The
    three widths are learned, as logarithms. No neighbourhood is kept for the backward pass, so the
    memory is that of a few images. It has first derivatives only.
    """

    def __init__(
        self, window: int = 5, sigma_x: float = 1.0, sigma_y: float = 1.0, sigma_range: float = 0.1
    ) -> None:
        super().__init__()
        if window < 1 or window % 2 == 0:
            raise CtkitError(f"a bilateral filter's window must be odd and positive, not {window}.")
        sigmas = [float(sigma_x), float(sigma_y), float(sigma_range)]
        if not all(sigma > 0 for sigma in sigmas):
            raise CtkitError(f"a bilateral filter's widths must be above 0, not {sigmas}.")
        self.window = window
        self.log_sigmas = nn.Parameter(torch.tensor(sigmas).log())

    def forward(self, image: Tensor) -> Tensor:
        along_x, along_y, sharpness = (-2 * self.log_sigmas.to(image.dtype)).exp() / 2
        squares = (torch.arange(self.window, device=image.device) - self.window // 2).square()
        spatial = along_y * squares[:, None] + along_x * squares
        padded = pad_mirrored(image.reshape(-1, *image.shape[-2:]), self.window // 2)
        return _Bilateral.apply(padded, spatial, sharpness).reshape(image.shape)


def pad_mirrored(image: Tensor, radius: int) -> Tensor:
    """Pad all four sides by reflection, or by repetition if the image is too small for that."""
    mode = "reflect" if radius < min(image.shape[-2:]) else "replicate"
    return nn.functional.pad(image, (radius,) * 4, mode)


class _Bilateral(torch.autograd.Function):
    """With d = xⱼ − xᵢ and w = exp(−spatial − sharpness·d²): total = Σw, change = Σwd / total.

    Since wᵢⱼ = wⱼᵢ, a pixel can gather its gradient from its neighbours' pull = gradient / total.
    That is 0 in the padding, which makes it harmless that shifts wrap around rows and images.
    """

    @staticmethod
    def forward(ctx: Any, padded: Tensor, spatial: Tensor, sharpness: Tensor) -> Tensor:
        radius, row = len(spatial) // 2, padded.shape[-1]
        values = nn.functional.pad(padded.flatten(), (radius * (row + 1),) * 2)
        sums = _forward_on_cpu if suits_kernels(values) else _forward_anywhere
        change, total = sums(values, row, spatial, sharpness)
        ctx.save_for_backward(values, spatial, sharpness, change, total)
        ctx.shape = padded.shape
        return _inner(values, ctx.shape, radius) + _inner(change, ctx.shape, radius)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        values, spatial, sharpness, change, total = ctx.saved_tensors
        radius, pull = len(spatial) // 2, torch.zeros_like(values)
        torch.div(gradient, _inner(total, ctx.shape, radius), out=_inner(pull, ctx.shape, radius))
        sums = _backward_on_cpu if suits_kernels(values) else _backward_anywhere
        by_value, by_exponent = sums(values, ctx.shape[-1], spatial, sharpness, change, pull)
        return _images(by_value, ctx.shape), by_exponent[:-1].view_as(spatial), by_exponent[-1]


def _images(flat: Tensor, shape: torch.Size) -> Tensor:
    return flat.narrow(0, (len(flat) - shape.numel()) // 2, shape.numel()).view(shape)


def _inner(flat: Tensor, shape: torch.Size, radius: int) -> Tensor:
    return _images(flat, shape)[:, radius : shape[1] - radius, radius : shape[2] - radius]


def _forward_on_cpu(values: Tensor, row: int, spatial: Tensor, sharpness: Tensor) -> list[Tensor]:
    given = values.numpy(), row, spatial.detach().numpy(), sharpness.item()
    return list(map(torch.from_numpy, bilateral_cpu.forward(*given, torch.get_num_threads())))


def _backward_on_cpu(
    values: Tensor, row: int, spatial: Tensor, sharpness: Tensor, change: Tensor, pull: Tensor
) -> list[Tensor]:
    given = values.numpy(), row, spatial.detach().numpy(), sharpness.item()
    found = bilateral_cpu.backward(*given, change.numpy(), pull.numpy(), torch.get_num_threads())
    return list(map(torch.from_numpy, found))


def _window_rows(flat: Tensor, row: int, window: int) -> Iterator[Tensor]:
    """Views (window, pixel) of the neighbours. A row at once balances launches and memory."""
    pixels = len(flat) - (window - 1) * (row + 1)
    return (flat[y * row :].unfold(0, pixels, 1)[:window] for y in range(window))


def _without_margin(flat: Tensor, row: int, window: int) -> Tensor:
    margin = window // 2 * (row + 1)
    return flat[margin : len(flat) - margin]


def _forward_anywhere(values: Tensor, row: int, spatial: Tensor, sharpness: Tensor) -> list[Tensor]:
    layout = row, len(spatial)
    change, total = torch.zeros_like(values), torch.zeros_like(values)
    own, moved, weight_sum = (_without_margin(flat, *layout) for flat in (values, change, total))
    for base, other in zip(spatial, _window_rows(values, *layout), strict=True):
        d = other - own
        weight = d.square().mul_(-sharpness).sub_(base[:, None]).exp_()
        weight_sum += weight.sum(0)
        moved += weight.mul_(d).sum(0)
    moved /= weight_sum
    return [change, total]


def _backward_anywhere(
    values: Tensor, row: int, spatial: Tensor, sharpness: Tensor, change: Tensor, pull: Tensor
) -> list[Tensor]:
    layout, flats = (row, len(spatial)), (values, change, pull)
    by_value, by_spatial, by_sharpness = torch.zeros_like(values), [], values.new_zeros(1)
    own, own_change, own_pull, result = (_without_margin(f, *layout) for f in (*flats, by_value))
    rows = (_window_rows(flat, *layout) for flat in flats)
    for base, other, other_change, other_pull in zip(spatial, *rows, strict=True):
        d = other - own
        weight = d.square().mul_(-sharpness).sub_(base[:, None]).exp_()
        mine = (own_change - d).mul_(own_pull).mul_(weight)
        by_spatial.append(mine.sum(1))
        theirs = weight.mul_(other_pull)
        result += theirs.sum(0)
        result -= 2 * sharpness * theirs.mul_(other_change + d).add_(mine).mul_(d).sum(0)
        by_sharpness += mine.mul_(d).mul_(d).sum()
    return [by_value, torch.cat([*by_spatial, by_sharpness])]
