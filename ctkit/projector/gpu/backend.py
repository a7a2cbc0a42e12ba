"""The Triton back end: it packs a batch into lanes and launches a kernel, on the current stream.

No kernel uses atomics, so a call gives the same bits every time. The first call of each map uploads
its tables, so make one call before you capture a CUDA graph or compile with mode="reduce-overhead".
Triton compiles each kernel on first use, into TRITON_CACHE_DIR.

A call holds one packed copy of the sinograms, or two of the images. The batch is rounded up to a
power of two, and beyond 32 to a multiple of 32. Positions are in float32 unless the data are in
float64, so the error grows with the image's size.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ctkit.errors import CtkitError
from ctkit.geometry import Geometry
from ctkit.projector.backend import Operation
from ctkit.projector.gpu import kernels, tables
from ctkit.projector.joseph import lines

LANES = 32
_BORDER: int = kernels.BORDER.value
_OFFSET_LIMIT = 2**31  # of a 32-bit offset within one group

_TABLES: dict[str, Callable[[Geometry, str], NDArray]] = {
    "rays": tables.ray_table,
    "steps": lambda geometry, dtype: lines(geometry).step_mm.astype(dtype),
    "turns": lambda geometry, dtype: tables.view_table(geometry).astype(dtype),
    "bins_per_pixel": lambda geometry, _: tables.bins_per_pixel(geometry),
    "pixels_per_ray": lambda geometry, _: tables.pixels_per_ray(geometry),
}
# The kernel, the tables it takes, and the height of its tiles.
_PLANS = {
    Operation.FORWARD: (kernels.forward, ("rays", "steps"), 4),
    Operation.ADJOINT: (kernels.adjoint, ("rays", "turns", "bins_per_pixel"), 8),
    Operation.SMEAR: (kernels.smear, ("turns",), 8),
    Operation.SMEAR_TRANSPOSE: (kernels.smear_transpose, ("rays", "turns", "pixels_per_ray"), 1),
}


class TritonBackend:
    takes_numpy = False

    def __init__(self, geometry: Geometry, device: str) -> None:
        self.geometry, self.device = geometry, device
        self._tables: dict[tuple[str, torch.dtype], torch.Tensor] = {}
        per_lane = 2 * max(
            (rows + _BORDER) * (columns + _BORDER)
            for rows, columns in (geometry.image_shape, geometry.sinogram_shape)
        )
        if per_lane > _OFFSET_LIMIT:
            raise CtkitError(f"this scan is too large for Triton ({geometry}). Use --backend cpu.")
        self._most_lanes = 2 ** ((_OFFSET_LIMIT // per_lane).bit_length() - 1)

    def apply(self, operation: Operation, batch: torch.Tensor) -> torch.Tensor:
        geometry, cases = self.geometry, len(batch)
        shape = geometry.sinogram_shape if operation.gives_sinogram else geometry.image_shape
        result = batch.new_empty((cases, *shape))
        if cases == 0:
            return result
        lanes = self.lanes(operation, cases)
        kernel, names, height = _PLANS[operation]
        switches = {} if operation is Operation.FORWARD else {"ARC": geometry.detector == "arc"}
        # Triton launches on the current device, wherever the tensors are.
        with torch.cuda.device(batch.device) if batch.is_cuda else nullcontext():
            packed = self._pack(operation, batch.resolve_neg(), lanes)
            arguments = packed, result, *(self._table(name, batch.dtype) for name in names)
            counts = cases, geometry.image_size, geometry.views, geometry.bins
            _launch(kernel, (len(packed), *shape), lanes, height, *arguments, *counts, **switches)
        return result

    def lanes(self, operation: Operation, cases: int) -> int:
        """Each number of lanes is a kernel of its own."""
        in_pairs = operation is Operation.ADJOINT and -(-cases // LANES) % 2 == 0
        return min(LANES * (1 + in_pairs), 2 ** (cases - 1).bit_length(), self._most_lanes)

    def _pack(self, operation: Operation, batch: torch.Tensor, lanes: int) -> torch.Tensor:
        cases, rows, columns = batch.shape
        scaled, twice = operation is Operation.ADJOINT, operation.gives_sinogram
        extent = -(-cases // lanes), rows + _BORDER, columns + _BORDER
        packed = batch.new_empty((extent[0], 1 + twice, *extent[1:], lanes))
        factors = self._table("steps", batch.dtype) if scaled else packed
        arguments = batch, packed, factors, *batch.shape, *batch.stride()
        _launch(kernels.pack, extent, lanes, 2, *arguments, SCALED=scaled, TWICE=twice)
        return packed

    def _table(self, name: str, dtype: torch.dtype) -> torch.Tensor:
        if (name, dtype) not in self._tables:
            table = np.ascontiguousarray(_TABLES[name](self.geometry, f"f{dtype.itemsize}"))
            self._tables[name, dtype] = torch.from_numpy(table).to(self.device)
        return self._tables[name, dtype]


def _launch(
    kernel: Any, extent: tuple[int, ...], lanes: int, height: int, *arguments: Any, **switches: bool
) -> None:
    """One program of 128 threads for each tile of each group. A thread loads up to four lanes."""
    groups, rows, columns = extent
    width = (128 if lanes <= 4 else 64) // height
    programs = groups * -(-rows // height) * -(-columns // width)
    options = {"num_warps": 4, "enable_fp_fusion": True}  # Triton's default for fusion is changing
    kernel[(programs,)](*arguments, LANES=lanes, HEIGHT=height, WIDTH=width, **switches, **options)
