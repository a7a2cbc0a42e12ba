"""The bilateral filter and the radial-basis activation beside their naive forms, on one CPU thread.

    python benchmarks/blocks.py

Each number is for a forward and a backward pass. Time is the median CPU time. Memory is the peak
of what torch allocates plus the peak of what NumPy and numba do, which errs against ctkit.
"""

import itertools
import os
import statistics
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile

from ctkit.solving.blocks.bilateral import BilateralFilter
from ctkit.solving.blocks.radial_basis import RadialBasis

BILATERAL = [(128, 7), (512, 5), (512, 7)]  # pixels a side, window
RADIAL_BASIS = [(128, 24)]  # pixels a side, channels
REPEATS = 5


def unfolded_bilateral(block: BilateralFilter, image: Tensor) -> Tensor:
    sigma_x, sigma_y, sigma_range = block.log_sigmas.exp()
    radius = block.window // 2
    steps = torch.arange(-radius, radius + 1)
    spatial = ((steps[:, None] / sigma_y) ** 2 + (steps / sigma_x) ** 2).reshape(-1, 1)
    patches = nn.functional.unfold(nn.functional.pad(image, (radius,) * 4, "reflect"), block.window)
    weight = torch.exp(-0.5 * (spatial + ((patches - image.flatten(2)) / sigma_range) ** 2))
    return ((weight * patches).sum(1) / weight.sum(1)).view_as(image)


def summed_radial_basis(block: RadialBasis, z: Tensor) -> Tensor:
    centers = torch.linspace(-1, 1, block.weight.shape[1])
    bumps = torch.exp(-0.5 * ((z[..., None] - centers) / (centers[1] - centers[0])) ** 2)
    return (bumps * block.weight[:, None, None]).sum(-1)


def seconds(call: Callable[[], object]) -> float:
    began = time.process_time()
    call()
    return time.process_time() - began


def peak_bytes(call: Callable[[], object]) -> int:
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        tracemalloc.start()
        call()
        outside_torch = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return outside_torch + max(itertools.accumulate(event.nbytes() for event in events))


def compare(label: str, block: nn.Module, naive: Callable[..., Tensor], given: Tensor) -> None:
    inputs, pull = [given.requires_grad_(), *block.parameters()], torch.randn_like(given)

    def both_passes(function: Callable[[Tensor], Tensor]) -> Tensor:
        result = function(given)
        torch.autograd.grad(result, inputs, pull)
        return result.detach()

    calls = [partial(both_passes, function) for function in (block, partial(naive, block))]
    found, expected = (call() for call in calls)  # which also compiles the kernels
    error = (found - expected).norm() / expected.norm()
    fast, slow = (statistics.median(seconds(call) for _ in range(REPEATS)) for call in calls)
    lean, large = map(peak_bytes, calls)
    print(
        f"| {label} | {fast * 1e3:.1f} | {slow * 1e3:.1f} | {slow / fast:.0f}x "
        f"| {lean / 1e6:.1f} | {large / 1e6:.1f} | {large / lean:.0f}x | {error:.0e} |",
        flush=True,
    )


def main() -> None:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler writes between the rows
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # underflowing Gaussians would slow the naive forms unfairly
    torch.manual_seed(0)
    print("| block | ms | naive ms | faster | MB | naive MB | leaner | difference |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for size, window in BILATERAL:
        block, image = BilateralFilter(window, 1.5, 1.5, 0.3), torch.rand(1, 1, size, size)
        compare(f"bilateral, {size}², {window} x {window}", block, unfolded_bilateral, image)
    for size, channels in RADIAL_BASIS:
        activation = RadialBasis(channels)
        nn.init.normal_(activation.weight)
        z = (0.2 * torch.randn(1, size, size, channels)).permute(0, 3, 1, 2)
        compare(f"radial basis, {size}², {channels} channels", activation, summed_radial_basis, z)


if __name__ == "__main__":
    main()
