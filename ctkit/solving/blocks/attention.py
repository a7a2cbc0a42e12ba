"""Attention within windows: the Swin transformer's layer (Liu et al., ICCV 2021)."""

import math

import torch
from torch import Tensor, nn

_MOST_WINDOWS = 32_768  # at once: before torch 2.8, CUDA's kernels fail beyond 65,535


class WindowAttention(nn.Module):
    """z += attention(norm z), then z += MLP(norm z), on (case, width, rows, columns) of any size.

    A pixel attends to those of its window by softmax(QKᵀ/√d + B)V. B is learned for each offset
    between two pixels, if `position_bias`. With `shifted`, the windows move by half their side.
    A window that the border cuts holds only its real pixels. The heads are the largest number up
    to `heads` that divides `width`.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        window: int = 8,
        shifted: bool = False,
        position_bias: bool = True,
    ) -> None:
        super().__init__()
        self.heads = max(count for count in range(1, heads + 1) if width % count == 0)
        self.window, self.shift = window, window // 2 if shifted else 0
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        table = (self.heads, 2 * window - 1, 2 * window - 1)
        self.offsets = nn.Parameter(0.02 * torch.randn(table)) if position_bias else None

    def forward(self, image: Tensor) -> Tensor:
        z = image.permute(0, 2, 3, 1)
        z = z + self.merge(self._attend(self.qkv(z)))
        return (z + self.mlp(z)).permute(0, 3, 1, 2)

    def _attend(self, qkv: Tensor) -> Tensor:
        cases, rows, columns, _ = qkv.shape
        side, shift = self.window, self.shift
        margins = (0, 0, shift, -(columns + shift) % side, shift, -(rows + shift) % side)
        down, across = math.ceil((rows + shift) / side), math.ceil((columns + shift) / side)

        def windows(x: Tensor) -> Tensor:
            x = nn.functional.pad(x, margins) if any(margins) else x
            x = x.reshape(cases, down, side, across, side, -1).transpose(2, 3)
            return x.reshape(cases * down * across, side * side, -1)

        bias = None
        if self.offsets is not None:
            place = torch.arange(side, device=qkv.device)
            apart = place[:, None] - place + side - 1
            bias = self.offsets[:, apart[:, None, :, None], apart[None, :, None, :]]
            bias = bias.reshape(1, self.heads, side * side, side * side)
        if any(margins):
            absent = windows(qkv.new_ones(cases, rows, columns, 1)).log().transpose(1, 2)[:, None]
            bias = absent if bias is None else bias + absent
        q, k, v = windows(qkv).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        learns_bias = bias is not None and bias.requires_grad
        # The CPU's fused kernel has no gradient for B, and CUDA's gradient does not repeat.
        if (learns_bias and q.is_cpu) or (q.requires_grad and q.is_cuda):
            scores = (q / math.sqrt(q.shape[-1])) @ k.transpose(2, 3)
            z = (scores if bias is None else scores.add_(bias)).softmax(3) @ v
        else:
            z = _attention_in_parts(q, k, v, bias)
        z = z.transpose(1, 2).reshape(cases, down, across, side, side, -1).transpose(2, 3)
        z = z.reshape(cases, down * side, across * side, -1)
        return z[:, shift : shift + rows, shift : shift + columns]


def _attention_in_parts(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
    parts = []
    for first in range(0, len(q), _MOST_WINDOWS):
        some = slice(first, first + _MOST_WINDOWS)
        own = bias if bias is None or len(bias) == 1 else bias[some]
        parts.append(nn.functional.scaled_dot_product_attention(q[some], k[some], v[some], own))
    return torch.cat(parts) if len(parts) > 1 else parts[0]
