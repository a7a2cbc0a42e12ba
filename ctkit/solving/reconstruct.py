"""`reconstruct`: a solver over a file of scans, a batch at a time."""

import contextlib
import ctypes
import json
import logging
import math
import os
import platform
import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Accept, Check, checked, warn
from ctkit.clocks import OWN, checked_clock, clock_on
from ctkit.errors import CtkitError, UsageError, some
from ctkit.files.case_loop import case_loop
from ctkit.files.cases import ImageBatch, Scans
from ctkit.files.hashes import measurement_hash
from ctkit.files.history import Step
from ctkit.files.models import Model, ModelFile
from ctkit.files.per_case import OF_EACH_RAY
from ctkit.files.streams import Location, check_output
from ctkit.iterative.arrays import to_numpy, typical_attenuation
from ctkit.projector import Projector
from ctkit.projector.devices import is_out_of_memory, processor_name, use_device
from ctkit.projector.requested import requested_projector
from ctkit.seeds import derive_seed
from ctkit.solving.budget import (
    BatchBudget,
    Budget,
    Deadline,
    OutOfTime,
    enforced,
    parse_budget,
    warm_up,
)
from ctkit.solving.counting import WeightCount
from ctkit.solving.measurements import KEEP, SUBTRACT, Measurements
from ctkit.solving.model import check_geometry, load_weights, solver_of
from ctkit.solving.registry import FoundSolver, SolverSource, configured, find_solver
from ctkit.solving.running import blaming, setting_up
from ctkit.solving.solver import Context, Solver
from ctkit.solving.tuned import read_tuning

if TYPE_CHECKING:
    from ctkit.solving.learned import LearnedSolver

log = logging.getLogger(__name__)

_UNFAMILIAR_RATIO = 3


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
    """Write a solver's images of the scans. Cases that miss the budget are NaN, with status dnf."""
    seconds = parse_budget(budget)
    if solver is None and model is None:
        raise UsageError("give --solver NAME or --model FILE. 'ctkit solvers' lists the names.")
    check_output(output, [scans], "images")
    with case_loop("images", output, shard) as loop, contextlib.ExitStack() as files:
        step = Step("reconstruct", seed=seed)
        tuning, trained = read_tuning(tuned, step), None
        if model is not None:
            model_file = files.enter_context(ModelFile(model))
            step.inputs.append(model_file)
            trained = model_file.read()
        solver = tuning.code(solver or cast(Model, trained).solver) or solver
        with setting_up(solver, seconds, checked_clock(clock)):
            found = solver_of(trained, model_file, solver) if trained else _untrained(solver)
            method = configured(
                found,
                trained_with=trained.parameters if trained else None,
                preset=preset,
                config=config,
                settings=settings,
                tuned=tuning.settings,
                inputs=step.inputs,
            )
        source = loop.open(Scans, scans)
        step.inputs.insert(0, source)
        A = requested_projector(source.geometry, device, backend, threads, method.uses_torch)
        prepare_torch(A, seed)
        seconds = parse_budget(budget, clock := clock_on(A.device, clock))
        with blaming(found.path), setting_up(solver, seconds, clock):
            loaded = method.load_files(A.device)
            step.inputs += [file for file in loaded if file not in step.inputs]
            if trained:
                learned = cast("LearnedSolver", method)
                check_geometry(learned, trained, model_file.name, source.geometry, any_geometry)
                load_weights(learned, trained, model_file.name, A.device)
            size = cases_in_a_batch(method, A, batch_size)
            count = method.parameter_count(source.geometry)
        if trained:
            _warn_of_unfamiliar_values(source, A, trained)
        if outside is None:
            outside = (
                trained.outside if trained else KEEP if method.takes_raw_sinograms else SUBTRACT
            )
        measured = Measurements(source, A, outside, trained.outside_rule if trained else None)
        run = {"threads": A.threads, "device": A.device, "backend": A.backend}
        step.settings = {"solver": found.name, "parameters": method.settings, **run}
        step.settings |= {"solver_sha256": found.sha256, "max_steps": steps, "outside": outside}
        step.settings["budget"] = seconds if math.isfinite(seconds) else None
        step.settings |= {"clock": clock, "tuned": tuning.label}
        step.settings["name"] = name or found.name
        step.settings["processor"] = processor_name(A.device)
        if loaded:
            step.settings["files_sha256"] = [file.sha256 for file in loaded]
        attributes = run | {"name": name or found.name, "solver": found.name, "seed": seed}
        attributes |= {"parameters": json.dumps(method.settings)}
        attributes |= {"family": method.family, "physics": method.physics, "prior": method.prior}
        if trained:
            attributes |= {"train_seed": trained.seed, "train_seconds": trained.seconds}

        share = len(source) / source.shard.total if source.shard else 1  # N shards have one budget
        if trained and trained.status == "dnf":
            log.warning(f"{model_file.name} has the status dnf: its training never began.")
            deadline = Deadline(0, clock=clock)
        else:
            if math.isfinite(seconds):
                warm_up(A)
            deadline = Deadline(parse_budget(budget, clock) * share, clock=clock)
        allowance, weights = BatchBudget(deadline, len(source), steps), WeightCount(method)

        def batches() -> Iterator[ImageBatch]:
            with blaming(found.path):
                solved = _solved(method, measured, A, allowance, size, seed, weights)
                attributes.update((yield from _summed_up(solved, len(source), found.name)))
            step.settings |= {"steps": attributes["steps"], "cut_short": allowance.has_cut_short}
            if (total := weights.total(count)) is not None:
                attributes["parameter_count"] = total
            else:
                log.info(
                    f"the weights of {found.name} could not be counted. Derive it from "
                    "ctkit.PretrainedSolver, or give it a parameter_count method."
                )

        seen = sorted(tuning.seen.union(trained.trained_on if trained else ()))
        loop.write(
            step,
            batches(),
            pixel_mm=source.geometry.pixel_mm,
            window=source.window,
            attributes=attributes,
            texts={"trained_on": seen} if trained or seen else {},
        )
        if allowance.allowed_steps:
            log.info(f"the budget allowed {allowance.allowed_steps} steps for each case.")


def _untrained(solver: SolverSource | None) -> FoundSolver:
    if (found := find_solver(cast(SolverSource, solver))).cls.trainable:
        raise CtkitError(
            f"{found.name} must be trained first. Run 'ctkit train', and give its output as "
            "--model."
        )
    return found


def _warn_of_unfamiliar_values(source: Scans, A: Projector, trained: Model) -> None:
    typical = float(np.median(sampled_attenuations(source, A, 4)))
    if not 1 / _UNFAMILIAR_RATIO < typical / trained.attenuation < _UNFAMILIAR_RATIO:
        warn(
            Check.MODEL,
            source.name,
            f"the typical attenuation in the scans is {typical:.3g}/mm, but the model learned "
            f"from {trained.attenuation:.3g}/mm. Check the units.",
        )


def _solved(
    method: Solver,
    measured: Measurements,
    A: Projector,
    budget: BatchBudget,
    size: int,
    seed: int,
    weights: WeightCount,
) -> Iterator[ImageBatch]:
    source, first, allowed, unhurried = measured.scans, 0, set(), 0
    while first < len(source):
        cases = range(first, min(first + size, len(source)))
        batch, sinograms = source.read(cases), measured.sinograms(cases)
        seeds, own = case_seeds(seed, batch.case_id), budget.next_batch(len(batch))
        context = Context(A=A, seeds=seeds, deadline=own, max_steps=budget.max_steps)
        context.trial = budget.trial(own)
        try:
            with weights.watching(), enforced(budget.deadline):
                image, status = run_solver(method, sinograms, context), "ok"
        except OutOfTime:
            image, status = np.full((len(batch), *A.geometry.image_shape), np.nan, "f4"), "dnf"
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if len(batch) == 1:
                raise CtkitError(
                    f"one case of {source.name} does not fit in the memory of {A.device}. Choose "
                    "another --device, or a smaller solver with --set."
                ) from None
            size = len(batch) // 2
            log.warning(f"out of memory; going on with --batch-size {size}.")
            continue
        seconds = own.total()
        pace = context.steps_done, context.out_of_time, context.looping_since
        if not budget.accepts(len(batch), own, *pace, context.planned_steps):
            continue
        if status == "ok" and (context.out_of_time or context.steps_done == context.max_steps):
            allowed.add(context.steps_done)
        elif status == "ok" and context.max_steps is None:
            unhurried = max(unhurried, context.steps_done)
        result = ImageBatch(image=image, **batch.labels())
        for name in OF_EACH_RAY:  # several times the size of the image, and no use to it
            result.per_case.pop(name, None)
        hashes = [measurement_hash(case, source.geometry) for case in batch.sinogram]
        result.per_case |= {
            "measurement_hash": np.array(hashes),
            "status": np.full(len(batch), status),
            "seconds": np.full(len(batch), seconds / len(batch)),
            "steps": np.full(len(batch), context.steps_done),
        }
        yield result
        first += len(batch)
    # A solver that stops by itself takes different numbers of steps too, and that is no fault.
    if allowed and (most := max(*allowed, unhurried)) > min(allowed):
        warn(
            Check.BUDGET,
            source.name,
            f"cases got between {min(allowed)} and {most} steps: see /per_case/steps. "
            f"--steps {min(allowed)} gives all the same.",
        )


def _summed_up(
    batches: Iterator[ImageBatch], total: int, label: str
) -> Generator[ImageBatch, None, dict[str, Any]]:
    """Pass the batches on, and return the attributes that describe them all."""
    unfinished, broken, seconds, steps = 0, [], 0.0, set()
    for batch in batches:
        yield batch
        done = batch.per_case["status"] == "ok"
        finite = np.isfinite(batch.image).all(axis=(1, 2))
        broken += [batch.case_id[index] for index in np.flatnonzero(done & ~finite)]
        unfinished += int((~done).sum())
        seconds += float(batch.per_case["seconds"].sum())
        steps |= set(batch.per_case["steps"][done].tolist())
    if unfinished:
        log.warning(f"{label} did not finish {unfinished} of {total} cases: the status is dnf.")
    if broken:
        log.warning(f"{label} gave NaN or infinity for {some(broken)}. Those cases will score 0.")
    status = "dnf" if unfinished else "ok"
    return {"status": status, "seconds": seconds, "steps": max(steps, default=0)}


def prepare_torch(A: Projector, seed: int) -> None:
    """Set torch's threads, seed and memory, and on a GPU its repeatable kernels, if in use."""
    if seed >= 1 << 64:
        raise UsageError("a solver's --seed must fit in 64 bits. Choose a smaller one.")
    use_device(A.device)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(A.threads)
        torch.manual_seed(seed)
        if A.device == "cpu":
            _keep_freed_memory()
        if A.device.startswith("cuda"):
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True, warn_only=True)
            # TF32 would make results differ between batch sizes by about 1e-3.
            torch.backends.cudnn.allow_tf32 = False


def _keep_freed_memory() -> None:
    """glibc gives large tensors back to the system, and then every layer faults its pages in anew.

    At 512 x 512 that can take almost half of a network's time. The setting holds only for the main
    arena, which glibc leaves once an allocation has failed.
    """
    if platform.libc_ver()[0] == "glibc":
        set_option, most_mappings, trim_threshold = ctypes.CDLL(None).mallopt, -4, -1
        set_option(most_mappings, 0)
        set_option(trim_threshold, 2**31 - 1)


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
