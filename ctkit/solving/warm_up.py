"""Start-up that is no solver's doing, and so happens before its clock starts."""

import sys

from ctkit.projector import Projector
from ctkit.projector.filters import fft_for_arrays


def warm_up(A: Projector, uses_torch: bool, optimizes: bool = False) -> None:
    """Load libraries. Kernels wait for their first use, and stop the clocks then.

    None of it draws random numbers.
    """
    if optimizes:
        import torch

        torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()  # imports for seconds
    if A.device.startswith("cuda"):
        from ctkit.solving.warm_up_gpu import warm_up_gpu

        warm_up_gpu(A, uses_torch)


def load_kernels(A: Projector) -> None:
    """All that any solver can need, for a job that is timed from outside its process."""
    if A.device == "cpu" and "torch" in sys.modules:
        _load_blocks()
    if A.backend == "triton":
        from ctkit.solving.warm_up_gpu import load_gpu_kernels

        load_gpu_kernels(A)
    if A.backend == "cpu":
        from ctkit.iterative import fused  # numba is slow to load
        from ctkit.projector.cpu import backend

        backend.load_kernels(A.geometry)
        fused.load_kernels()
        fft_for_arrays()


def _load_blocks() -> None:
    import torch

    from ctkit.solving.blocks import gaussians_cpu
    from ctkit.solving.blocks.bilateral import BilateralFilter
    from ctkit.solving.blocks.radial_basis import RadialBasis

    with torch.enable_grad():
        for block in (BilateralFilter(), RadialBasis(2)):
            block(torch.ones(1, 2, 4, 4)).sum().backward()
    gaussians_cpu.load_kernels()
