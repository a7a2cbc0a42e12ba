"""Start-up that is no solver's doing, and so happens before its clock starts."""

import sys
from collections.abc import Iterable

import numpy as np

from ctkit.projector import Projector

_ANY_BATCHES = 1, 2, 4, 8, 16, 32, 64


def warm_up(A: Projector, batches: Iterable[int] = _ANY_BATCHES, optimizes: bool = False) -> None:
    """Load or compile the kernels for batches of these sizes. None of it draws random numbers."""
    if optimizes:
        import torch

        torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()  # imports for seconds
    if A.device.startswith("cuda"):
        _warm_up_gpu(A, {1, *batches} - {0})
    elif A.device == "cpu" and "torch" in sys.modules:
        _warm_up_blocks()
    if A.backend == "cpu":
        _warm_up_cpu(A)


def _warm_up_cpu(A: Projector) -> None:
    from ctkit.iterative import fused  # numba is slow to load
    from ctkit.projector.cpu import backend

    backend.load_kernels()
    fused.load_kernels()
    A = A.for_geometry(A.geometry.replace(angles=[0.1], image_size=2))
    for cases in (1, 8, 16):
        sinogram = A(np.ones((cases, *A.geometry.image_shape), np.float32))
        A.T(sinogram)
        A.fbp(sinogram)


def _warm_up_blocks() -> None:
    """All that have CPU kernels, as the lab loads its solver later."""
    import torch

    from ctkit.solving.blocks import gaussians_cpu
    from ctkit.solving.blocks.bilateral import BilateralFilter
    from ctkit.solving.blocks.radial_basis import RadialBasis

    with torch.enable_grad():
        for block in (BilateralFilter(), RadialBasis(2)):
            block(torch.ones(1, 2, 4, 4)).sum().backward()
    gaussians_cpu.load_kernels()


def _warm_up_gpu(A: Projector, batches: set[int]) -> None:
    """All four maps, and the libraries for convolutions and matrix products."""
    import torch

    def ones(*shape: int) -> torch.Tensor:
        return torch.ones(shape, device=A.device, requires_grad=True)

    with torch.enable_grad():
        for cases in sorted(batches):
            try:
                A.fbp(A(ones(cases, *A.geometry.image_shape))).sum().backward()
            except torch.OutOfMemoryError:  # the run will take smaller batches too
                break
        features = torch.nn.functional.conv2d(ones(1, 16, 8, 8), ones(16, 16, 3, 3))
        (features @ features).sum().backward()
