"""Handing one batch to a solver: what reconstruction and training share."""

import math
import os
import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, UsageError
from ctkit.files.cases import Scans
from ctkit.projector import Projector
from ctkit.seeds import derive_seed
from ctkit.solving.arrays import to_numpy, typical_attenuation
from ctkit.solving.solver import Context, Solver


def prepare_torch(A: Projector, seed: int) -> None:
    """Set torch's threads and seed, and on a card its repeatable kernels, if it is in use."""
    if seed >= 1 << 64:
        raise UsageError("a solver's --seed must fit in 64 bits. Choose a smaller one.")
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(A.threads)
        torch.manual_seed(seed)
        if A.device.startswith("cuda"):
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True, warn_only=True)
            # TF32 would make results differ between batch sizes by about 1e-3.
            torch.backends.cudnn.allow_tf32 = False


def case_seeds(seed: int, case_ids: Sequence[str]) -> list[int]:
    return [derive_seed(seed, "reconstruct", case) for case in case_ids]


def sampled_attenuations(scans: Scans, A: Projector, most: int) -> list[float]:
    """The typical attenuation of evenly spread cases, from their measurements alone."""
    sample = scans.sinograms(range(0, len(scans), math.ceil(len(scans) / most)))
    return typical_attenuation(A.fbp(sample)).ravel().tolist()


def cases_in_a_batch(solver: Solver, A: Projector, asked: int | None = None) -> int:
    """The same in `reconstruct` and in validation, so that both get the same images."""
    return 1 if solver.amplifies_rounding else asked or solver.cases_at_once(A)


def run_solver(solver: Solver, sinogram: NDArray, context: Context) -> NDArray:
    given = context.A.asarray(sinogram.copy())  # a solver may work in place
    if solver.uses_torch:
        import torch

        given = torch.as_tensor(given)
    image = to_numpy(solver.reconstruct(given, context))
    wanted = (len(sinogram), *context.A.geometry.image_shape)
    if image.shape != wanted or image.dtype.kind not in "fiu":
        raise CtkitError(
            f"the solver {solver.name} returned {image.dtype} of the shape {image.shape}. Its "
            f"reconstruct must return real numbers of the shape {wanted}."
        )
    return image.astype(np.float32, copy=False)
