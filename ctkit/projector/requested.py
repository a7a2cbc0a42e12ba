"""The projector that a command's --device, --backend and --threads ask for."""

import logging
import os

from ctkit.caveats import Check, warn
from ctkit.geometry import Geometry
from ctkit.projector.devices import describe_device, resolve_device
from ctkit.projector.operator import Projector

log = logging.getLogger(__name__)


def requested_projector(
    geometry: Geometry, device: str, backend: str, threads: int | None, uses_torch: bool = False
) -> Projector:
    """Says which device "auto" turned out to be, but not "cpu" for each job of a study."""
    chosen = resolve_device(device, uses_torch=uses_torch)
    A = Projector(geometry, device=chosen, backend=backend, threads=threads)
    if device == "auto" and not (chosen == "cpu" and "CTKIT_HELD_CORES" in os.environ):
        log.info(f"device {describe_device(chosen)}, projector back end {A.backend}.")
    if A.backend == "pyronn":
        warn(
            Check.PROJECTOR,
            "--backend pyronn",
            "PYRO-NN's back-projector is not the adjoint of its projector. Gradients are "
            "approximate, and iterative solvers may converge elsewhere or not at all.",
        )
    return A
