"""Running the four linear maps of one geometry wherever the data are, without gradients."""

from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ctkit.geometry import Geometry
from ctkit.projector.backend import Backend, KernelError, Operation
from ctkit.projector.dispatch import distrust_triton, make_backend, resolve_backend
from ctkit.projector.filters import RampFilter, widened


class Engine:
    """Holds the back ends and filters, each made on first use."""

    def __init__(
        self, key: str, geometry: Geometry, device: str, wanted: str, threads: int
    ) -> None:
        self.key, self.geometry, self.device, self.threads = key, geometry, device, threads
        self.wanted = wanted
        self._backends: dict[tuple[str, str, bool], Backend] = {}
        self._filters: dict[str, RampFilter] = {}
        self._backend_for(device, True)  # refuses a geometry now, not in the middle of a run
        if self.backend == "triton":  # a missing compiler shows now, too
            self.run(Operation.FORWARD, "", np.zeros((1, *geometry.image_shape), np.float32))

    @property
    def backend(self) -> str:
        return resolve_backend(self.wanted, self.device)

    def run(self, operation: Operation, filter: str, batch: Any) -> Any:
        """The result is of the batch's kind, and on its device. SMEAR is the whole of FBP here."""
        is_array = isinstance(batch, np.ndarray)
        place = str(batch.device) if not is_array and batch.is_cuda else self.device
        try:
            return self._run_at(place, operation, filter, batch)
        except KernelError as fault:
            distrust_triton(place, str(fault))
        return self._run_at(place, operation, filter, batch)

    def _run_at(self, place: str, operation: Operation, filter: str, batch: Any) -> Any:
        is_array = isinstance(batch, np.ndarray)
        backend = self._backend_for(place, operation.follows_rays)
        if backend.takes_numpy and is_array:
            return self._compute(backend, operation, filter, batch)
        import torch

        if backend.takes_numpy:
            result = self._compute(backend, operation, filter, batch.numpy(force=True))
            return torch.from_numpy(result).to(batch.device)
        if is_array:  # copied, since torch takes neither reversed nor read-only arrays
            tensor = torch.from_numpy(batch.copy()).to(backend.device)
            return self._compute(backend, operation, filter, tensor).numpy(force=True)
        return self._compute(backend, operation, filter, batch.to(backend.device)).to(batch.device)

    def _compute(self, backend: Backend, operation: Operation, filter: str, batch: Any) -> Any:
        if operation.follows_rays:
            return backend.apply(operation, batch)
        if filter not in self._filters:
            bins = widened(self.geometry).bins
            self._filters[filter] = RampFilter(self.geometry, filter, bins, self.threads)
        ramp = self._filters[filter]
        if operation is Operation.SMEAR:
            return backend.apply(operation, ramp(batch))
        return ramp.transposed(backend.apply(operation, batch))

    def _backend_for(self, device: str, follows_rays: bool) -> Backend:
        name = resolve_backend(self.wanted, device)
        if (key := (name, device, follows_rays)) not in self._backends:
            geometry = self.geometry if follows_rays else widened(self.geometry)
            self._backends[key] = make_backend(name, geometry, device, self.threads)
        return self._backends[key]


# A compiled graph can hold a string but no object, so it finds its engine here.
ENGINES: WeakValueDictionary[str, Engine] = WeakValueDictionary()


def engine_for(geometry: Geometry, device: str, backend: str, threads: int) -> Engine:
    """Equal projectors share their tables, and the graphs compiled for them."""
    key = f"{geometry.fingerprint} {device} {backend} {threads}"
    return ENGINES.get(key) or ENGINES.setdefault(
        key, Engine(key, geometry, device, backend, threads)
    )
