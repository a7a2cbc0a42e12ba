"""`load_solver`: any solver or model as a function from sinograms to images."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, UsageError
from ctkit.files.config import GeometrySource, load_geometry
from ctkit.files.history import OutsideInput, Step
from ctkit.files.models import ModelFile
from ctkit.files.streams import Location
from ctkit.geometry import Geometry, checked_limit
from ctkit.iterative.arrays import to_numpy
from ctkit.iterative.outside import RULE, Surroundings
from ctkit.projector import Array
from ctkit.projector.devices import is_out_of_memory
from ctkit.projector.operator import is_tensor
from ctkit.solving.loading import blaming
from ctkit.solving.model import check_geometry, turn_for
from ctkit.solving.prepare import LoadedRun, load_run, machine_for
from ctkit.solving.reconstruct import case_seeds, cases_in_a_batch, run_solver
from ctkit.solving.registry import SolverSource
from ctkit.solving.solver import Context
from ctkit.solving.spec import KEEP, RunSpec
from ctkit.solving.turning import ArcTurn, TurnedScan

if TYPE_CHECKING:
    from torch import Tensor

    from ctkit.solving.learned import LearnedSolver


class NoGradientError(CtkitError):
    pass


class SolverFunction:
    """A solver that is ready for the sinograms of one geometry."""

    def __init__(self, run: LoadedRun, geometry: Geometry, any_geometry: bool) -> None:
        run.require_weights()
        self.run, self.name, self._turn = run, run.found.name, ArcTurn()
        if run.model:
            learned = cast("LearnedSolver", run.method)
            check_geometry(learned, run.model, run.model_name, geometry, any_geometry)
            self._turn = turn_for(learned, run.model.geometries, geometry)
        self.machine = machine_for(run.spec, geometry, run.method.uses_torch)
        self.files = run.load(self.machine)
        self.A, self._scan = self.machine.A, TurnedScan(self.machine.A, self._turn)

    def __call__(self, sinogram: Array) -> Array:
        """Images (..., row, column) in 1/mm, from line integrals (..., view, bin).

        An array gives an array and a tensor a tensor, which has a gradient if the sinogram has.
        """
        geometry, given = self.A.geometry, to_numpy(sinogram).astype(np.float32)
        if given.shape[-2:] != geometry.sinogram_shape or not given.size:
            raise CtkitError(
                f"{self.name} was loaded for sinograms of the shape (..., {geometry.views}, "
                f"{geometry.bins}), not {given.shape}."
            )
        shape = *given.shape[:-2], *geometry.image_shape
        given = given.reshape(-1, *geometry.sinogram_shape)
        seeds = case_seeds(self.run.spec.seed, [str(at) for at in range(len(given))])
        outside, size = self._outside(given), cases_in_a_batch(self.run.method, self.A)
        batches = [slice(first, first + size) for first in range(0, len(given), size)]

        def untraced() -> NDArray:
            images = [self.solve(given[x] - outside[x], seeds[x]) for x in batches]
            return np.concatenate(images).reshape(shape)

        if not is_tensor(sinogram):
            return untraced()
        import torch

        if not (sinogram.requires_grad and torch.is_grad_enabled()):
            return torch.as_tensor(untraced(), device=sinogram.device)
        inside = sinogram.float().reshape(given.shape) - torch.as_tensor(outside).to(
            sinogram.device
        )
        return torch.cat([self.traced(inside[x], seeds[x]) for x in batches]).reshape(shape)

    @cached_property
    def _surroundings(self) -> Surroundings:
        return Surroundings(self.A, rule=self.run.spec.outside_rule or RULE)

    def _outside(self, sinograms: NDArray) -> NDArray:
        """The line integrals of matter outside the grid. A gradient takes them as constant."""
        outside = np.zeros_like(sinograms)
        if self.run.spec.outside != KEEP and self._surroundings.can_be_seen:
            for index, integrals in self._surroundings.found_in(sinograms):
                outside[index] = integrals
        return outside

    def _context(self, seeds: Sequence[int]) -> Context:
        return Context(A=self._scan.A, seeds=list(seeds), max_steps=self.run.spec.steps)

    def solve(self, sinograms: NDArray, seeds: Sequence[int]) -> NDArray:
        """One batch, from which any matter outside the grid has been taken."""
        with blaming(self.run.found.path):
            solve = partial(run_solver, self.run.method)
            return self._scan.solve(solve, sinograms, self._context(seeds))

    def traced(self, sinograms: "Tensor", seeds: Sequence[int]) -> "Tensor":
        """As `solve`, with a gradient. Every solver then gets tensors, as it does on a GPU."""
        if self._turn.rest:
            raise NoGradientError(
                f"{self.name} has no gradient here, because it interpolates these scans to the "
                "direction of its training arcs. Use scans from that direction."
            )
        import torch

        torch.set_num_threads(self.A.threads)  # a NumPy solver was set up without torch
        given = sinograms.to(self.A.device)
        given = given.flip(1) if self._turn.reverses else given.clone()  # it may work in place
        try:
            images = self.run.method.reconstruct(given, self._context(seeds))
        except Exception as error:
            self.solve(to_numpy(sinograms), seeds)  # which reports a fault that is not of gradients
            raise self.no_gradient(error) from error
        if not (is_tensor(images) and images.requires_grad):
            raise self.no_gradient("its images do not depend on the sinogram's tensor")
        return images.float().rot90(self._turn.quarters, (1, 2)).to(sinograms.device)

    def no_gradient(self, cause: Exception | str) -> Exception:
        if isinstance(cause, Exception) and is_out_of_memory(cause):
            return CtkitError(
                f"the gradient of {self.name} does not fit in the memory of {self.A.device}. Use "
                "smaller scans, or fewer iterations."
            )
        return NoGradientError(
            f"{self.name} has no gradient ({str(cause).partition('.')[0]}). A solver has one if it "
            "keeps to torch, and uses @traced_on_demand in place of torch.no_grad."
        )


def load_solver(
    solver: SolverSource | None = None,
    model: Location = None,
    geometry: GeometrySource | None = None,
    *,
    preset: str | None = None,
    config: Location = None,
    settings: Mapping[str, Any] | None = None,
    tuned: str | os.PathLike[str] | None = None,
    steps: int | None = None,
    any_geometry: bool = False,
    outside: str | None = None,
    seed: int = 0,
    device: str = "auto",
    backend: str = "auto",
    threads: int | None = None,
) -> SolverFunction:
    """A function from sinograms to the images that `reconstruct` would give with these flags.

    A model that was trained on one geometry needs no `geometry`. Random numbers come from `seed`
    and a case's place among the sinograms, since it has no id.
    """
    spec = RunSpec(
        solver=solver,
        preset=preset,
        config=config,
        settings=settings or {},
        tuned=tuned,
        steps=checked_limit("--steps", steps),
        seed=seed,
        outside=outside,
        device=device,
        backend=backend,
        threads=threads,
    )
    run = loaded_run(spec, model, Step("reconstruct"))
    if geometry is not None:
        return SolverFunction(run, load_geometry(geometry), any_geometry)
    if not run.model or run.method.serves_any_scan or len(run.model.geometries) != 1:
        raise UsageError(f"{run.found.name} needs a geometry, such as ctkit.Scans(FILE).geometry.")
    return SolverFunction(run, run.model.geometries[0], any_geometry)


def loaded_run(spec: RunSpec, model: Location, step: Step) -> LoadedRun:
    """The `step` gets the files that were read, but not a model's history of other scans."""
    with contextlib.nullcontext() if model is None else ModelFile(model) as file:
        run = load_run(spec, step, file)
        step.inputs = [OutsideInput(x.location, x.name, x.sha256) for x in step.inputs]
    return run
