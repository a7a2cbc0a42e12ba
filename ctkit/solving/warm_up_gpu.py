"""A GPU loads each library and each operation on first use. A small rehearsal gets most of them."""

from functools import cache

import torch

from ctkit.iterative.penalized import minimize_tv, transmission_weights
from ctkit.presets import preset
from ctkit.projector import Projector
from ctkit.projector.devices import is_out_of_memory
from ctkit.solving.blocks.soap import Soap
from ctkit.solving.blocks.unet import UNet
from ctkit.solving.training.precision import Precision

_SIDE = 128
_BATCHES = 1, 2, 4, 8, 16, 32, 64
_STEPS = 3  # the last one records SOAP's step


def warm_up_gpu(A: Projector, uses_torch: bool) -> None:
    """Once in a process, as a lab job's clock runs at later calls. It draws no random numbers."""
    _rehearse_iteration(A.device, "auto" if A.backend == "triton" else A.backend)
    if uses_torch:
        _rehearse_network(A.device)


@cache
def _rehearse_iteration(device: str, backend: str) -> None:
    A = Projector(preset("breast", _SIDE), device=device, backend=backend)
    sinogram = A(torch.ones(1, _SIDE, _SIDE, device=A.device))
    minimize_tv(sinogram, A, range(1), ray_weights=transmission_weights(sinogram))


@torch.enable_grad()
def load_gpu_kernels(A: Projector) -> None:
    """All four maps, for batches of any size."""
    for cases in _BATCHES:
        try:
            image = torch.ones(cases, *A.geometry.image_shape, device=A.device, requires_grad=True)
            A.fbp(A(image)).sum().backward()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            return  # the solver will take smaller batches too


@cache
@torch.enable_grad()
def _rehearse_network(device: str) -> None:
    with torch.random.fork_rng([]):
        network = UNet(16, 2).to(device)
    image = torch.ones(1, 1, _SIDE, _SIDE, device=device)
    network(image)
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = Soap(network.parameters(), 1e-3, interval=_STEPS)
    for step in range(_STEPS):
        with Precision(network, "auto" if step else "float32", device).applied():
            torch.nn.functional.mse_loss(network(image), image).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
