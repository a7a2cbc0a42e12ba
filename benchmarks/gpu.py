"""Images a second on a GPU, beside ASTRA's CUDA projector where that is installed.

    python benchmarks/gpu.py               on a GPU; fails if there is none
    python benchmarks/gpu.py --interpret   a rehearsal on the CPU, at toy size

ctkit is timed through its public calls, on tensors that are on the GPU, with packing included.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
import torch

from ctkit.errors import CtkitError
from ctkit.geometry import Geometry, even_angles
from ctkit.projector import Projector
from ctkit.projector.convert import to_astra
from ctkit.projector.devices import describe_device

SIZES = [(256, 256, 256), (512, 128, 1024)]  # pixels a side, views, bins
BATCHES = [1, 16, 128]
TARGET = 60_000  # forward and adjoint on an H100, at the first size and the largest batch


def scan(size: int, views: int, bins: int) -> Geometry:
    """The breast preset's scanner, whose detector just sees the inscribed circle."""
    return Geometry(
        angles=even_angles(views),
        bins=bins,
        bin_mm=366 / bins,
        image_size=size,
        pixel_mm=180 / size,
        source_to_center_mm=500,
        source_to_detector_mm=1000,
    )


def seconds(call: Callable[[], object], wait: Callable[[], None], duration: float) -> float:
    """The median of five runs of calls, by the host's clock: Python's share counts too."""

    def run(calls: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return (time.perf_counter() - start) / calls

    first = run(1)  # compiles
    if not duration:
        return first
    calls = max(1, int(duration / 5 / run(3)))
    return statistics.median(run(calls) for _ in range(5))


def error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def load_astra(on_gpu: bool) -> ModuleType | None:
    try:
        import astra
    except (ImportError, OSError):
        print("ASTRA is not installed, so its columns are empty: pip install astra-toolbox")
        return None
    if on_gpu and not astra.use_cuda():
        print("ASTRA cannot use this GPU, so its columns are empty.")
        return None
    print(f"ASTRA {astra.__version__}: one image a call, from and to host memory.")
    return astra


def time_astra(
    astra: ModuleType, geometry: Geometry, image: np.ndarray, on_gpu: bool, duration: float
) -> dict[str, float]:
    """Its 2-D algorithms take no batch, and return when the result is on the host."""
    beam, volume = to_astra(geometry)
    projector = astra.create_projector("cuda" if on_gpu else "line_fanflat", beam, volume)
    pixels, rays = astra.data2d.create("-vol", volume, image), astra.data2d.create("-sino", beam)
    times = {}
    for name, kind, data in (
        ("forward", "FP", {"VolumeDataId": pixels}),
        ("adjoint", "BP", {"ReconstructionDataId": pixels}),
    ):
        settings = {"type": kind + "_CUDA" * on_gpu, "ProjectorId": projector}
        algorithm = astra.algorithm.create(settings | data | {"ProjectionDataId": rays})
        times[name] = seconds(partial(astra.algorithm.run, algorithm), lambda: None, duration)
        astra.algorithm.delete(algorithm)
    if not error(astra.data2d.get(rays), Projector(geometry)(image)) < 0.1:
        raise CtkitError("ASTRA projected another scan than ctkit, so their times do not compare.")
    astra.data2d.delete([pixels, rays])
    astra.projector.delete(projector)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--interpret", action="store_true")
    options = parser.parse_args()
    on_gpu = not options.interpret
    os.environ["TRITON_INTERPRET"] = str(int(options.interpret))  # Triton reads it on import
    sizes, batches, duration = (SIZES, BATCHES, 1.0) if on_gpu else ([(8, 3, 8)], [1, 2], 0.0)
    device = options.device if on_gpu else "cpu"
    projectors = [Projector(scan(*size), device=device, backend="triton") for size in sizes]
    wait = partial(torch.cuda.synchronize, device) if on_gpu else lambda: None
    where = describe_device(projectors[0].device) if on_gpu else "INTERPRETED: times mean nothing"
    print(f"{where}; torch {torch.__version__}, Triton {sys.modules['triton'].__version__}")
    astra = load_astra(on_gpu)
    print(
        f"The target on an H100 is {TARGET:,} forward and adjoint, for 128 images of 256 x 256.\n"
    )
    print("| image | rays | batch | map | images/s | ms a call | error | ASTRA images/s | ratio |")
    print("|---|---|--:|---|--:|--:|--:|--:|--:|")
    for A in projectors:
        geometry, reference = A.geometry, Projector(A.geometry)
        images = np.random.default_rng(0).random((max(batches), *geometry.image_shape), np.float32)
        sinograms = reference(images)
        theirs = time_astra(astra, geometry, images[0], on_gpu, duration) if astra else {}
        for batch in batches:
            for name, function, exact, given in (
                ("forward", A, reference, images),
                ("adjoint", A.T, reference.T, sinograms),
                ("fbp", A.fbp, reference.fbp, sinograms),
            ):
                call = partial(function, torch.tensor(given[:batch], device=A.device))
                miss = error(call()[-1].cpu().numpy(), exact(given[batch - 1]))
                if not miss < 1e-4:
                    raise CtkitError(f"{name} differs from the CPU's by {miss:.1e} for {geometry}.")
                taken = seconds(call, wait, duration)
                peer = (
                    f"{1 / theirs[name]:,.0f} | {theirs[name] * batch / taken:.1f}"
                    if name in theirs
                    else "- | -"
                )
                print(
                    f"| {geometry.image_size}² | {geometry.views} x {geometry.bins} | {batch} | "
                    f"{name} | {batch / taken:,.0f} | {taken * 1e3:.3f} | {miss:.0e} | {peer} |",
                    flush=True,
                )


if __name__ == "__main__":
    try:
        main()
    except CtkitError as failure:
        sys.exit(f"error: {failure}")
