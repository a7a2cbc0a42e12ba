"""SOAP, an optimiser for small networks (Vyas et al., arXiv 2409.11321)."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.9, 0.97


class Soap(torch.optim.Optimizer):
    """Adam in the eigenvectors of each layer's gradient covariances, G Gᵀ and Gᵀ G.

    Neighbouring pixels are so correlated that plain Adam is badly conditioned. The eigenvectors are
    found anew in every step, which suits only layers of up to about a hundred inputs.
    """

    def __init__(self, weights: Iterable[Tensor], rate: float) -> None:
        super().__init__(weights, {"lr": rate})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    gradient = torch.atleast_1d(weight.grad)
                    move = _move(gradient.reshape(len(gradient), -1), self.state[weight])
                    weight -= group["lr"] * move.reshape(weight.shape)


def _move(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    def average(name: str, value: Tensor, keep: float) -> Tensor:
        state[name] = state.get(name, value).lerp(value, 1 - keep)
        return state[name]

    left = torch.linalg.eigh(average("left", gradient @ gradient.T, _MEMORY))[1]
    right = torch.linalg.eigh(average("right", gradient.T @ gradient, _MEMORY))[1]
    mean = left.T @ average("mean", gradient, _MOMENTUM) @ right
    power = average("power", (left.T @ gradient @ right).square(), _MEMORY)
    floor = 1e-6 * power.mean() + 1e-30
    return left @ (mean / (power + floor).sqrt()).clamp(-1, 1) @ right.T
