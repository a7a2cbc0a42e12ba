"""SOAP, an optimiser (Vyas et al., arXiv 2409.11321)."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

_MOMENTUM, _MEMORY = 0.9, 0.97
# Beyond these, the eigenvectors cost more time than they save.
_LONGEST_AXIS, _MOST_WEIGHTS = 100, 30_000
_LONGEST_EXACT_SIDE = 1000
_LARGEST_GRADIENT = 1e15  # whose squares can still be summed in single precision

State = dict[str, Tensor]


class Soap(torch.optim.Optimizer):
    """Adam in the eigenvectors of each layer's gradient covariances, G Gᵀ and Gᵀ G.

    Neighbouring pixels are so correlated that plain Adam is badly conditioned. With an `interval`
    of 1, the eigenvectors are found anew in every step, which suits only layers of up to about a
    hundred inputs. A longer one selects a form for networks of any size: a wide convolution has a
    covariance for each of its outputs, its inputs and its taps, a very long axis has none, and
    vectors and very large layers get plain Adam. Layers of over a thousand inputs or outputs always
    get that form.
    """

    def __init__(self, weights: Iterable[Tensor], rate: float, interval: int = 1) -> None:
        super().__init__(weights, {"lr": rate, "interval": interval})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            plain = []
            for weight in (w for w in group["params"] if w.grad is not None and w.numel()):
                state = self.state[weight]
                if weight.is_complex() or weight.dtype == torch.float16:
                    plain.append(weight)
                elif group["interval"] == 1 and _longest_side(weight) <= _LONGEST_EXACT_SIDE:
                    gradient = _finite(weight.grad)
                    move = _exact_move(gradient.reshape(len(gradient), -1), state)
                    weight -= group["lr"] * move.reshape(weight.shape)
                elif weight.ndim > 1 and weight.numel() <= _MOST_WEIGHTS:
                    move = _move(_as_block(_finite(weight.grad)), state, group["interval"])
                    weight.sub_(move.view(weight.shape), alpha=group["lr"])
                else:
                    plain.append(weight)
            if plain:
                _adam_step(plain, [self.state[weight] for weight in plain], group["lr"])


def can_fuse(weights: Iterable[Tensor]) -> bool:
    """Whether Adam can make one pass over the weights instead of seven."""
    return all(
        w.is_floating_point()
        and (w.is_contiguous() or w.is_contiguous(memory_format=torch.channels_last))
        for w in weights
    )


def _adam_step(weights: list[Any], states: list[State], rate: float) -> None:
    for weight, state in zip(weights, states, strict=True):
        if "step" not in state:
            state.update(mean=torch.zeros_like(weight), power=torch.zeros_like(weight))
        state["step"] = state.get("step", torch.zeros(())).to(weight.device)
    means, powers, steps = ([state[key] for state in states] for key in ("mean", "power", "step"))
    adam(
        weights,
        [weight.grad.to_dense().nan_to_num(0, 0, 0) for weight in weights],
        means,
        powers,
        [],
        steps,
        fused=can_fuse(weights) or None,
        has_complex=any(weight.is_complex() for weight in weights),
        amsgrad=False,
        beta1=_MOMENTUM,
        beta2=_MEMORY,
        lr=rate,
        weight_decay=0,
        eps=1e-12,
        maximize=False,
    )


def _finite(gradient: Tensor) -> Tensor:
    """A single NaN or overflow would stay in the covariances for ever."""
    gradient = torch.atleast_1d(gradient.to_dense())
    return gradient.clamp(-_LARGEST_GRADIENT, _LARGEST_GRADIENT).nan_to_num_()


def _longest_side(weight: Tensor) -> int:
    """As a matrix of outputs and inputs."""
    return max(math.prod(weight.shape[:1]), math.prod(weight.shape[1:]))


def _as_block(gradient: Tensor) -> Tensor:
    """(outputs, inputs x taps) for a narrow layer, and else (outputs, inputs, taps)."""
    outputs, *rest = gradient.shape
    is_narrow = len(rest) < 2 or math.prod(rest) <= _LONGEST_AXIS
    return gradient.reshape(outputs, *(() if is_narrow else rest[:1]), -1).contiguous()


def _average(state: State, name: str, value: Tensor, keep: float) -> Tensor:
    if name not in state:
        state[name] = value.clone()
    return state[name].lerp_(value, 1 - keep)


def _exact_move(gradient: Tensor, state: State) -> Tensor:
    left = _eigenvectors(_average(state, "left", gradient @ gradient.T, _MEMORY))
    right = _eigenvectors(_average(state, "right", gradient.T @ gradient, _MEMORY))
    mean = left.T @ _average(state, "mean", gradient, _MOMENTUM) @ right
    power = _average(state, "power", (left.T @ gradient @ right).square(), _MEMORY)
    floor = 1e-6 * power.mean() + 1e-30
    return left @ (mean / (power + floor).sqrt()).clamp(-1, 1) @ right.T


def _move(gradient: Tensor, state: State, interval: int) -> Tensor:
    step = int(state.setdefault("step", torch.zeros(())).add_(1)) - 1
    bases = {}
    for axis, length in enumerate(gradient.shape):
        if 1 < length <= _LONGEST_AXIS:
            rows = gradient.movedim(axis, 0).reshape(length, -1)
            covariance = _average(state, f"covariance{axis}", rows @ rows.T, _MEMORY)
            if step % interval == 0:
                state[f"basis{axis}"] = _eigenvectors(covariance)
            bases[axis] = state[f"basis{axis}"]
    mean = _turned(_average(state, "mean", gradient, _MOMENTUM), bases)
    turned = _turned(gradient, bases)
    power = _average(state, "power", turned * turned, _MEMORY)
    move = (power + (1e-6 * power.mean() + 1e-30)).rsqrt_().mul_(mean).clamp_(-1, 1)
    return _turned(move, {axis: basis.T for axis, basis in bases.items()})


def _eigenvectors(covariance: Tensor) -> Tensor:
    """On the CPU, as Apple's GPU has no eigh, and in double precision, as single often fails.

    Any orthonormal basis gives a sound step. With the identity, it is Adam's.
    """
    try:
        basis = torch.linalg.eigh(covariance.cpu().double())[1]
    except torch.linalg.LinAlgError:
        basis = torch.eye(len(covariance))
    return basis.to(covariance).contiguous()


def _turned(block: Tensor, bases: dict[int, Tensor]) -> Tensor:
    for axis, basis in bases.items():
        if axis == block.ndim - 1:
            block = block @ basis
        elif axis == 0:
            block = (basis.T @ block.flatten(1)).view(block.shape)
        else:
            block = basis.T @ block
    return block
