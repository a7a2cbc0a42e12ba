"""The projector: one interface, for NumPy arrays and torch tensors."""

import math
import sys
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ctkit.errors import CtkitError
from ctkit.geometry import Geometry
from ctkit.projector.backend import Operation
from ctkit.projector.devices import resolve_device
from ctkit.projector.engine import engine_for
from ctkit.projector.filters import filter_name
from ctkit.threads import available_threads

Array = Any
"""A NumPy array or a torch tensor."""


def is_tensor(array: object) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


class Projector:
    """The X-ray transform of one geometry: `A(x)`, its exact transpose `A.T(y)`, and `A.fbp(y)`.

    Images are (..., row, column) in 1/mm, and sinograms (..., view, bin). The result is of the
    argument's kind, in float64 if that is, or else in float32. On tensors all three are
    differentiable to any order, and stay on their device.

    `device` is "auto" or a name of torch's. `backend` is auto, cpu, triton or pyronn; with auto,
    tensors that are on a GPU are projected there, whatever `device` says. See docs/projector.md.
    """

    def __init__(
        self,
        geometry: Geometry,
        *,
        device: str = "cpu",
        backend: str = "auto",
        threads: int | None = None,
    ) -> None:
        self.geometry = geometry
        self.device = resolve_device(device)
        self.threads = threads or available_threads()
        self._engine = engine_for(geometry, self.device, backend, self.threads)
        self._shapes = geometry.image_shape, geometry.sinogram_shape

    @property
    def backend(self) -> str:
        """The one in use. With auto, "triton" gives way to "cpu" if one of its kernels fails."""
        return self._engine.backend

    def __call__(self, image: Array) -> Array:
        """Line integrals."""
        return self._apply(Operation.FORWARD, "", image, *self._shapes)

    def T(self, sinogram: Array) -> Array:
        """The adjoint. It is not an inverse: see `fbp`."""
        return self._apply(Operation.ADJOINT, "", sinogram, *self._shapes[::-1])

    def fbp(self, sinogram: Array, filter: str = "hann", cutoff: float = 1.0) -> Array:
        """Filtered back-projection, in 1/mm. The filters are ram-lak, shepp-logan and hann.

        The filter's window ends at `cutoff` times the detector's Nyquist frequency.
        """
        name = filter_name(filter, cutoff)
        return self._apply(Operation.SMEAR, name, sinogram, *self._shapes[::-1])

    def asarray(self, array: ArrayLike) -> Array:
        """The array as a solver should work on it: NumPy on the CPU, else a tensor on the device.

        It is in float64 if it was and the device has that type, or else in float32.
        """
        real = _as_real(array)
        if self.device == "cpu":
            return real.numpy(force=True) if is_tensor(real) else real
        import torch

        tensor = real if is_tensor(real) else torch.from_numpy(real.copy())
        return (tensor.float() if self.device == "mps" else tensor).to(self.device)

    def with_views(self, views: slice | ArrayLike) -> "Projector":
        """The projector for `sinogram[..., views, :]`."""
        return self.for_geometry(self.geometry.with_views(views))

    def for_geometry(self, geometry: Geometry) -> "Projector":
        """A projector like this one for another geometry."""
        return Projector(geometry, **self._settings())

    @cached_property
    def norm(self) -> float:
        """The largest singular value, by power iteration."""
        image, square = np.ones(self.geometry.image_shape, np.float32), 0.0
        for _ in range(50):
            image = self.T(self(image / np.linalg.norm(image)))
            square, previous = float(np.linalg.norm(image.astype(np.float64))), square
            if abs(square - previous) <= 1e-5 * square:
                break
        return math.sqrt(square)

    def __reduce__(self) -> tuple:
        """Copies and pickles, as of a network that holds a projector, leave the tables behind."""
        return partial(Projector, **self._settings()), (self.geometry,)

    def _settings(self) -> dict[str, Any]:
        return {"device": self.device, "backend": self._engine.wanted, "threads": self.threads}

    def _apply(
        self, operation: Operation, filter: str, array: Array, given: tuple, made: tuple
    ) -> Array:
        array = _as_real(array)
        if tuple(array.shape[-2:]) != given:
            raise CtkitError(
                f"this geometry takes arrays of the shape (..., {given[0]}, {given[1]}), "
                f"not {tuple(array.shape)}."
            )
        batch = array.reshape(-1, *given)
        if is_tensor(batch):
            from ctkit.projector.autograd import linear_map

            result = linear_map(batch, self._engine, operation.value, filter)
        else:
            result = self._engine.run(operation, filter, batch)
        return result.reshape(*array.shape[:-2], *made)


def _as_real(array: Array) -> Array:
    """In float32 or float64."""
    if is_tensor(array):
        if not array.is_complex():
            return array if array.dtype == sys.modules["torch"].float64 else array.float()
    elif (array := np.asarray(array)).dtype.kind != "c":
        return array.astype("f8" if array.dtype.type is np.float64 else "f4", copy=False)
    raise CtkitError("the projector takes real numbers. Project each part on its own.")
