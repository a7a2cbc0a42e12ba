"""Training the convolutions of a network in less than float32."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

TF32 = "tf32"
_LEAST_CHANNELS = 16


class Precision:
    """What the setting `precision` comes to for a network on its device."""

    def __init__(self, network: nn.Module, asked: str, device: str) -> None:
        self._layers: list[nn.Module] = []
        # On an H100 it is quicker than bfloat16, which needs casts and leaves out thin layers.
        if asked in ("auto", TF32) and has_tf32(device):
            self.name = TF32
        else:
            self._layers = reduced_layers(network, "float32" if asked == TF32 else asked)
            self.name = "bfloat16" if self._layers else "float32"

    def applied(self) -> contextlib.AbstractContextManager[None]:
        """For a training step, with its backward pass. Validation stays in float32."""
        return in_tf32() if self.name == TF32 else in_bfloat16(self._layers)


def has_tf32(device: str) -> bool:
    if not device.startswith("cuda") or torch.version.hip:
        return False
    return torch.cuda.get_device_capability(device)[0] >= 8


@contextlib.contextmanager
def in_tf32() -> Iterator[None]:
    torch.backends.cudnn.allow_tf32 = True
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = False


def has_native_bfloat16(device: torch.device) -> bool:
    """Of a CPU. Elsewhere torch emulates it, which is slower than float32."""
    probes = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return device.type == "cpu" and any(getattr(torch.cpu, probe, bool)() for probe in probes)


def reduced_layers(network: nn.Module, precision: str) -> list[nn.Module]:
    """The layers that train in bfloat16.

    Thin layers never do: they gain nothing, and they are the ones that read and write images,
    whose contrasts would not survive 8 bits.
    """
    return [
        layer
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d)
        and min(layer.in_channels, layer.out_channels) >= _LEAST_CHANNELS * layer.groups
        and precision != "float32"
        and (precision == "bfloat16" or _suits_bfloat16(layer))
    ]


def _suits_bfloat16(layer: nn.Conv2d | nn.ConvTranspose2d) -> bool:
    """On a CPU with AVX-512, the backward pass of a dilated layer in bfloat16 has crashed."""
    return max(layer.dilation) == 1 and has_native_bfloat16(layer.weight.device)


@contextlib.contextmanager
def in_bfloat16(layers: list[nn.Module]) -> Iterator[None]:
    """Autocast inside these layers alone: their weights, and all that is between them, stay."""
    for layer in layers:
        vars(layer)["forward"] = partial(_autocast, layer.forward)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def _autocast(forward: Callable[..., Tensor], input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    with torch.autocast(input.device.type, torch.bfloat16):
        return forward(input, *args, **kwargs).to(input.dtype)
