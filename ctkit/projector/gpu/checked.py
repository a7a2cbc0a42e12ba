"""The Triton back end, with each kernel held to the CPU's before its first result is used.

Triton builds a kernel on the user's machine for each map, detector, type and number of lanes. So a
test anywhere else says little about the one that is about to run.
"""

import numpy as np
import torch

from ctkit import clocks
from ctkit.geometry import Geometry
from ctkit.projector.backend import KernelError, Operation, last_line
from ctkit.projector.cpu.backend import CpuBackend
from ctkit.projector.devices import is_out_of_memory, wait_for_gpu
from ctkit.projector.gpu.backend import LANES, TritonBackend

_VIEWS = 5
_TOLERANCE = 1e-3
_TOLERANCE_PER_SAMPLE = 1e-6  # along a side: float32 places a ray less well in a larger image

_passed: set[tuple] = set()


class CheckedBackend:
    takes_numpy = False

    def __init__(self, geometry: Geometry, device: str) -> None:
        self.geometry, self.device = geometry, device
        self._kernels = TritonBackend(geometry, device)
        # Subsets of a scan's views, of which a solver may use hundreds, share one check.
        self._scanner = device, geometry.replace(angles=[0.0]).fingerprint

    def apply(self, operation: Operation, batch: torch.Tensor) -> torch.Tensor:
        kernel = self._scanner, operation, batch.dtype, self._kernels.lanes(operation, len(batch))
        try:
            if len(batch) and kernel not in _passed:
                wait_for_gpu()  # what is in its queue is still the solver's time
                with clocks.stopped():
                    self._check(operation, batch)
                _passed.add(kernel)
            return self._kernels.apply(operation, batch)
        except Exception as error:  # a compiler, its driver and a linker each fail in their own way
            if isinstance(error, KernelError) or is_out_of_memory(error):
                raise
            raise KernelError(f"Triton fails on {self.device} ({last_line(error)})") from error

    def _check(self, operation: Operation, like: torch.Tensor) -> None:
        """Every case is the same white noise times a factor of its own, so the CPU needs one."""
        random, views = np.random.default_rng(0), _spread_views(self.geometry)
        few = self.geometry.with_views(views)
        shape = few.image_shape if operation.gives_sinogram else few.sinogram_shape
        noise = random.standard_normal((1, *shape), np.float32)
        expected = CpuBackend(few, threads=1, batch_only=True).apply(operation, noise)

        cases = len(like)
        if cases > 4 * LANES:  # fewer, with the same lanes and the same last group
            cases = 2 * LANES + (cases - 1) % (2 * LANES) + 1
        factors = like.new_tensor(random.uniform(1, 2, (cases, 1, 1)))
        given = factors * like.new_tensor(noise)
        if operation.gives_sinogram:
            found = self._kernels.apply(operation, given)[:, views]
        else:
            sinograms = like.new_zeros(cases, *self.geometry.sinogram_shape)
            sinograms[:, views] = given
            found = self._kernels.apply(operation, sinograms)

        misses = (found / factors - like.new_tensor(expected)).square().sum((1, 2))
        miss, norm = float(misses.max().sqrt()), float(np.linalg.norm(expected))
        tolerance = max(_TOLERANCE, _TOLERANCE_PER_SAMPLE * max(few.image_size, few.bins))
        if not miss <= tolerance * norm:
            name = operation.name.lower().replace("_", " ")
            raise KernelError(
                f"on {self.device}, Triton's kernel '{name}' differs from the CPU's by "
                f"{miss / (norm or 1):.2g} of the result"
            )


def _spread_views(geometry: Geometry) -> list[int]:
    """From the first to the last, and those whose rays are the steepest and the flattest."""
    spread = np.linspace(0, geometry.views - 1, _VIEWS).round().astype(int).tolist()
    slant = np.abs(np.sin(geometry.angles))
    diagonal = np.abs(slant - np.sqrt(0.5)).argmin()
    return sorted({*spread, int(slant.argmin()), int(slant.argmax()), int(diagonal)})
