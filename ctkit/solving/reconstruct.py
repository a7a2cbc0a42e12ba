"""`reconstruct`: a solver over a file of scans or a folder of them, a batch at a time."""

import contextlib
import json
import logging
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Accept, Check, accepting, checked, found, warn
from ctkit.clocks import OWN
from ctkit.errors import CtkitError, some
from ctkit.files.case_loop import CaseLoop, case_loop
from ctkit.files.cases import Batch, ImageBatch, Scans
from ctkit.files.hashes import measurement_hash
from ctkit.files.history import Step
from ctkit.files.models import Model, ModelFile
from ctkit.files.per_case import OF_EACH_RAY
from ctkit.files.runs import IDENTITY, identity_of
from ctkit.files.streams import Location
from ctkit.geometry import Geometry, checked_limit
from ctkit.iterative.arrays import case_sum, ratio, to_numpy, typical_attenuation
from ctkit.projector import Projector
from ctkit.projector.coverage import is_limited_arc
from ctkit.projector.devices import is_out_of_memory
from ctkit.seeds import derive_seed
from ctkit.solving.budget import (
    BatchBudget,
    Budget,
    Deadline,
    OutOfTime,
    enforced,
    parse_budget,
)
from ctkit.solving.counting import weight_count
from ctkit.solving.file_pairs import FilePair, file_pairs
from ctkit.solving.loading import blaming
from ctkit.solving.measurements import Measurements
from ctkit.solving.model import check_geometry, is_familiar, require_fit, turn_for
from ctkit.solving.prepare import LoadedRun, Machine, load_run, machine_for
from ctkit.solving.registry import SolverSource
from ctkit.solving.solver import Context, Solver
from ctkit.solving.spec import RunSpec
from ctkit.solving.turning import ArcTurn, TurnedScan
from ctkit.solving.warm_up import warm_up

if TYPE_CHECKING:
    from ctkit.solving.learned import LearnedSolver

log = logging.getLogger(__name__)


@checked
def reconstruct(
    scans: Location,
    output: Location,
    *,
    solver: SolverSource | None = None,
    model: Location = None,
    name: str | None = None,
    preset: str | None = None,
    config: Location = None,
    settings: Mapping[str, Any] | None = None,
    tuned: str | os.PathLike[str] | None = None,
    budget: Budget = None,
    clock: str = OWN,
    steps: int | None = None,
    batch_size: int | None = None,
    any_geometry: bool = False,
    outside: str | None = None,
    seed: int = 0,
    device: str = "auto",
    backend: str = "auto",
    threads: int | None = None,
    shard: str | None = None,
    accept: Accept = (),
) -> None:
    """Write a solver's images of the scans. Cases that miss the budget are NaN, with status dnf.

    A folder of scans files gives a folder of images files with the same names.
    """
    spec = RunSpec(
        solver=solver,
        name=name,
        preset=preset,
        config=config,
        settings=settings or {},
        tuned=tuned,
        budget=budget,
        clock=clock,
        steps=checked_limit("--steps", steps),
        seed=seed,
        outside=outside,
        device=device,
        backend=backend,
        threads=threads,
    )
    reconstruct_run(
        spec,
        scans,
        output,
        model=model,
        batch_size=checked_limit("--batch-size", batch_size),
        any_geometry=any_geometry,
        shard=shard,
    )


@checked
def reconstruct_run(
    spec: RunSpec,
    scans: Location,
    output: Location,
    *,
    model: Location = None,
    batch_size: int | None = None,
    any_geometry: bool = False,
    shard: str | None = None,
    original: tuple[str, float] | None = None,
) -> "Reconstruction":
    """If the scans are a copy, `original` has their own name, and their share of its cases."""
    with file_pairs(scans, output, shard) as pairs, contextlib.ExitStack() as files:
        step = Step("reconstruct", seed=spec.seed)
        model_file = None if model is None else files.enter_context(ModelFile(model))
        run = load_run(spec, step, model_file)
        run.require_weights()
        step.caveats += found()
        whole = _WholeRun(run, step, batch_size, any_geometry)
        whole.expect(pairs)
        for pair in pairs:
            # Each file keeps its own caveats.
            with accepting(), case_loop("images", pair.output, shard) as loop:
                source = loop.open(Scans, pair.scans)
                share = source.share_of_the_whole  # shards share one budget
                if original:
                    source.name, share = pair.name_in(original[0]), original[1]
                whole.write(source, loop, share)
    return whole.finish()


class _WholeRun:
    """One solver and one budget, for the files of scans that come one after the other."""

    def __init__(
        self, run: LoadedRun, step: Step, batch_size: int | None, any_geometry: bool
    ) -> None:
        self.run, self.step, self.model_name = run, step, run.model_name
        self.batch_size, self.any_geometry = batch_size, any_geometry
        self.result = Reconstruction()
        self._lengths: list[int] = []
        self._machine: Machine | None = None
        self._budget: BatchBudget | None = None
        self._spent, self._steps = 0.0, _StepsGiven()

    def expect(self, pairs: Sequence[FilePair]) -> None:
        """A model that cannot serve the last file of a folder says so before the first."""
        for pair in pairs:
            self._lengths.append(pair.cases)
            if self.run.model and pair.geometry and not self.any_geometry:
                subject = f"{self.model_name} on {pair.scans}"
                require_fit(self._learned, self.run.model, subject, pair.geometry)

    @property
    def cases(self) -> int:
        return sum(self._lengths)

    @property
    def _learned(self) -> "LearnedSolver":
        return cast("LearnedSolver", self.run.method)

    def write(self, source: Scans, loop: CaseLoop, share: float) -> None:
        run, model, result, turn = self.run, self.run.model, Reconstruction(), ArcTurn()
        if not self.cases:  # a lone file is not opened beforehand
            self._lengths = [len(source)]
        if model:
            check_geometry(
                self._learned, model, self.model_name, source.geometry, self.any_geometry
            )
            turn = turn_for(self._learned, model.geometries, source.geometry)
        machine = self._machine_for(source.geometry)
        with run.building(machine):
            size = cases_in_a_batch(run.method, machine.A, self.batch_size)
            stated_count = run.method.parameter_count(source.geometry)
        if model and not run.method.serves_any_scan:
            _warn_of_unfamiliar_values(source, machine.A, model)
        measured = Measurements(source, machine.A, run.spec.outside, run.spec.outside_rule)
        scan = TurnedScan(machine.A, turn)
        if math.isfinite(machine.seconds) or machine.A.device != "cpu":
            optimizes = run.method.uses_torch and run.method.physics == "per-scene"
            warm_up(machine.A, run.method.uses_torch, optimizes)

        step = replace(self.step, inputs=[source, *self.step.inputs])
        step.settings = run.record(machine) | step.settings
        seen = sorted(run.tuning.seen.union(model.trained_on if model else ()))
        attributes = _attributes(run, step, seen)
        budget = self._running_budget(machine, share, size)

        def batches() -> Iterator[ImageBatch]:
            with blaming(run.found.path):
                for batch in _solved(run, measured, scan, budget, size, self._steps):
                    result.add(batch)
                    self.result.add(batch)
                    yield batch
            self._spent = budget.deadline.elapsed
            self._steps.warn_if_unequal(source.name)
            result.parameter_count = weight_count(run.found, run.method, stated_count)
            self.result.parameter_count = result.parameter_count
            attributes.update(result.attributes())
            step.settings |= {"steps": result.steps, "cut_short": budget.has_cut_short}
            # A GPU's kernel may have failed its check meanwhile.
            attributes["backend"] = step.settings["backend"] = scan.A.backend

        loop.write(
            step,
            batches(),
            pixel_mm=source.geometry.pixel_mm,
            window=source.window,
            attributes=attributes,
            texts={"trained_on": seen} if model or seen else {},
        )

    def _machine_for(self, geometry: Geometry) -> Machine:
        """The first file's geometry chooses the device, to which the solver's files then go."""
        if self._machine:
            return replace(self._machine, A=self._machine.A.for_geometry(geometry))
        run, step = self.run, self.step
        self._machine = machine = machine_for(run.spec, geometry, run.method.uses_torch)
        loaded = run.load(machine)
        step.inputs += [file for file in loaded if file not in step.inputs]
        step.settings["name"] = run.spec.name or run.found.name
        step.settings["solver_sha256"] = run.found.sha256
        if run.stored and run.stored.is_shipped:
            step.settings["shipped_weights"] = run.model_name
        if loaded:
            step.settings["files_sha256"] = [file.sha256 for file in loaded]
        return machine

    def _running_budget(self, machine: Machine, share: float, size: int) -> BatchBudget:
        """The clock stands still between files, as it does before the first."""
        if self._budget is None:
            deadline = _start_clock(self.run, machine, share, self.model_name)
            cases = self.cases
            if self.run.method.amplifies_rounding:  # the copies that fill a batch take time too
                cases = sum(math.ceil(length / size) * size for length in self._lengths)
            self._budget = BatchBudget(deadline, cases, self.run.spec.steps)
        else:
            deadline = self._budget.deadline
            self._budget.deadline = deadline.another(deadline.seconds, self._spent)
        return self._budget

    def finish(self) -> "Reconstruction":
        if self._budget:  # an empty shard has none
            self.result.cut_short = self._budget.has_cut_short
            self.result.tell(self.run.found.name, self.cases)
            if self._budget.allowed_steps:
                log.info(f"the budget allowed {self._budget.allowed_steps} steps for each case.")
        return self.result


@dataclass
class _StepsGiven:
    """A solver that stops by itself takes different numbers of steps too, and that is no fault."""

    allowed: set[int] = field(default_factory=set)
    unhurried: int = 0

    def add(self, context: Context) -> None:
        if context.out_of_time or context.steps_done == context.max_steps:
            self.allowed.add(context.steps_done)
        elif context.max_steps is None:
            self.unhurried = max(self.unhurried, context.steps_done)

    def warn_if_unequal(self, name: str) -> None:
        if self.allowed and (most := max(*self.allowed, self.unhurried)) > min(self.allowed):
            warn(
                Check.BUDGET,
                name,
                f"cases got between {min(self.allowed)} and {most} steps: see /per_case/steps. "
                f"--steps {min(self.allowed)} gives all the same.",
            )


@dataclass
class Reconstruction:
    """How a reconstruction went."""

    seconds: float = 0.0
    steps: int = 0
    """The most that a finished case took."""
    cut_short: bool = False
    unfinished: int = 0
    not_finite: list[str] = field(default_factory=list)
    parameter_count: int | None = None

    def add(self, batch: ImageBatch) -> None:
        done = batch.per_case["status"] == "ok"
        finite = np.isfinite(batch.image).all(axis=(1, 2))
        self.not_finite += [batch.case_id[index] for index in np.flatnonzero(done & ~finite)]
        self.unfinished += int((~done).sum())
        self.seconds += float(batch.per_case["seconds"].sum())
        self.steps = max([self.steps, *batch.per_case["steps"][done].tolist()])

    def tell(self, solver: str, cases: int) -> None:
        if self.unfinished:
            log.warning(
                f"{solver} did not finish {self.unfinished} of {cases} cases: the status is dnf."
            )
        if self.not_finite:
            log.warning(
                f"{solver} gave NaN or infinity for {some(self.not_finite)}. Those cases will "
                "count as failed."
            )
        if self.parameter_count is None:
            log.info(
                f"the weights of {solver} could not be counted. Derive it from "
                "ctkit.PretrainedSolver, or give it a parameter_count method."
            )

    def attributes(self) -> dict[str, Any]:
        status = "dnf" if self.unfinished else "ok"
        found: dict[str, Any] = {"status": status, "seconds": self.seconds, "steps": self.steps}
        if self.parameter_count is not None:
            found["parameter_count"] = self.parameter_count
        return found


def _attributes(run: LoadedRun, step: Step, seen: list[str]) -> dict[str, Any]:
    """What the file says of the run before it has begun."""
    method, recorded = run.method, step.settings
    attributes = {key: recorded[key] for key in ("name", "solver", "threads", "device", "backend")}
    attributes |= {"seed": step.seed, "parameters": json.dumps(method.settings)}
    attributes |= {"family": method.family, "physics": method.physics, "prior": method.prior}
    if run.stored and run.stored.is_shipped:  # which are part of the solver, and not of a run
        attributes["shipped_weights"] = run.model_name
    elif run.model:
        attributes |= {"train_seed": run.model.seed, "train_seconds": run.model.seconds}
    attributes[IDENTITY] = identity_of(step, seen).stored()
    return attributes


def _start_clock(run: LoadedRun, machine: Machine, share: float, model: str) -> Deadline:
    if run.model and run.model.status == "dnf":
        log.warning(f"{model} has the status dnf: its training never began.")
        return Deadline(0, clock=machine.clock)
    # A budget that is itself a deadline has run on during the set-up.
    return Deadline(parse_budget(run.spec.budget, machine.clock) * share, clock=machine.clock)


def _warn_of_unfamiliar_values(source: Scans, A: Projector, trained: Model) -> None:
    typical = float(np.median(sampled_attenuations(source, A, 4)))
    if not is_familiar(typical, trained):
        warn(
            Check.MODEL,
            source.name,
            f"the typical attenuation in the scans is {typical:.3g}/mm, but the model learned "
            f"from {trained.attenuation:.3g}/mm. Check the units.",
        )


def _solved(
    run: LoadedRun,
    measured: Measurements,
    scan: TurnedScan,
    budget: BatchBudget,
    size: int,
    steps: _StepsGiven,
) -> Iterator[ImageBatch]:
    source, A, first = measured.scans, scan.A, 0
    while first < len(source):
        cases = range(first, min(first + size, len(source)))
        batch, sinograms = Batch(**source.labels(cases)), measured.sinograms(cases)
        seeds = case_seeds(run.spec.seed, batch.case_id)
        if run.method.amplifies_rounding:  # so copies of the last case fill up a short batch
            filled = np.minimum(np.arange(size), len(batch) - 1)
            sinograms, seeds = sinograms[filled], [seeds[index] for index in filled]
        own = budget.next_batch(len(sinograms))
        context = Context(A=A, seeds=seeds, deadline=own, max_steps=budget.max_steps)
        context.trial = budget.trial(own)
        try:
            with enforced(budget.deadline):
                image = scan.solve(partial(run_solver, run.method), sinograms, context)
            image, status = image[: len(batch)], "ok"
        except OutOfTime:
            image, status = np.full((len(batch), *A.geometry.image_shape), np.nan, "f4"), "dnf"
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if len(sinograms) == 1:
                raise CtkitError(
                    f"one case of {source.name} does not fit in the memory of {A.device}. Choose "
                    "another --device, or a smaller solver with --set."
                ) from None
            size = len(sinograms) // 2
            log.warning(f"out of memory; going on with --batch-size {size}.")
            continue
        seconds = own.total()
        pace = context.steps_done, context.out_of_time, context.looping_since
        if not budget.accepts(len(sinograms), own, *pace, context.planned_steps):
            continue
        if status == "ok":
            steps.add(context)
        result = ImageBatch(image=image, **batch.labels())
        for name in OF_EACH_RAY:  # several times the size of the image, and no use to it
            result.per_case.pop(name, None)
        hashes = [measurement_hash(case, source.geometry) for case in source.sinograms(cases)]
        result.per_case |= {
            "measurement_hash": np.array(hashes),
            "status": np.full(len(batch), status),
            "seconds": np.full(len(batch), seconds / len(batch)),
            "steps": np.full(len(batch), context.steps_done),
        }
        yield result
        first += len(batch)


def case_seeds(seed: int, case_ids: Sequence[str]) -> list[int]:
    return [derive_seed(seed, "reconstruct", case) for case in case_ids]


def sampled_attenuations(scans: Scans, A: Projector, most: int) -> list[float]:
    """The typical attenuation of evenly spread cases, from their measurements alone."""
    sample = scans.sinograms(range(0, len(scans), math.ceil(len(scans) / most)))
    images = A.fbp(sample)
    if is_limited_arc(A.geometry):  # whose FBP is too faint
        rays = A(images.clip(min=0))
        images *= ratio(case_sum(rays * sample), case_sum(rays * rays))
    return typical_attenuation(images).ravel().tolist()


def cases_in_a_batch(solver: Solver, A: Projector, asked: int | None = None) -> int:
    """The same in `reconstruct` and in validation, so that both get the same images."""
    return solver.fixed_batch(A) if solver.amplifies_rounding else asked or solver.cases_at_once(A)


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
