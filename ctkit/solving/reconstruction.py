"""Running a solver over a file of scans."""

import contextlib
import json
import logging
import math
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ctkit.errors import CtkitError, UsageError, some
from ctkit.files.cases import ImageBatch, Scans
from ctkit.files.container import write_texts
from ctkit.files.hashes import measurement_hash
from ctkit.files.history import Step
from ctkit.files.models import Model, ModelFile
from ctkit.files.per_case import OF_EACH_RAY
from ctkit.files.shards import shardable
from ctkit.files.streams import Location, check_output
from ctkit.files.writers import ImageWriter, write_images
from ctkit.progress import progress
from ctkit.projector import Projector
from ctkit.projector.devices import is_out_of_memory
from ctkit.projector.requested import requested_projector
from ctkit.solving.budget import OutOfTime, enforced, parse_budget, warm_up
from ctkit.solving.loading import SolverSource, blaming, find_solver
from ctkit.solving.pacing import Pacer
from ctkit.solving.restoring import check_geometry, load_weights, solver_of
from ctkit.solving.running import (
    case_seeds,
    cases_in_a_batch,
    prepare_torch,
    run_solver,
    sampled_attenuations,
)
from ctkit.solving.settings import configured
from ctkit.solving.solver import Solver

if TYPE_CHECKING:
    from ctkit.solving.learned import LearnedSolver

log = logging.getLogger(__name__)

_UNFAMILIAR_RATIO = 3


@shardable("images")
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
    budget: str | float | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    any_geometry: bool = False,
    seed: int = 0,
    device: str = "auto",
    backend: str = "auto",
    threads: int | None = None,
    shard: str | None = None,
) -> None:
    """Write a solver's images of the scans. Cases that miss the budget are NaN, with status dnf."""
    seconds = parse_budget(budget)
    if solver is None and model is None:
        raise UsageError("give --solver NAME or --model FILE. 'ctkit solvers' lists the names.")
    check_output(output, [scans])
    with contextlib.ExitStack() as files:
        step = Step("reconstruct", seed=seed)
        trained: Model | None = None
        if model is not None:
            model_file = files.enter_context(ModelFile(model))
            step.inputs.append(model_file)
            trained = model_file.read()
            found = solver_of(trained, model_file.name, solver)
        elif (found := find_solver(cast(SolverSource, solver))).cls.trainable:
            raise CtkitError(
                f"{found.name} must be trained first. Run 'ctkit train', and give its output "
                "as --model."
            )
        method = configured(
            found,
            trained_with=trained.parameters if trained else None,
            preset=preset,
            config=config,
            settings=settings,
            inputs=step.inputs,
        )
        source = files.enter_context(Scans.part(scans, shard))
        step.inputs.insert(0, source)
        A = requested_projector(source.geometry, device, backend, threads, method.uses_torch)
        prepare_torch(A, seed)
        with blaming(found.path):
            if trained:
                learned = cast("LearnedSolver", method)
                check_geometry(learned, trained, model_file.name, source.geometry, any_geometry)
                load_weights(learned, trained, model_file.name, A.device)
                _warn_of_unfamiliar_values(source, A, trained)
            size = cases_in_a_batch(method, A, batch_size)
            count = method.parameter_count(source.geometry)
        run = {"threads": A.threads, "device": A.device, "backend": A.backend}
        step.settings = {"solver": found.name, "parameters": method.settings, **run}
        step.settings |= {"solver_sha256": found.sha256, "max_steps": steps}
        step.settings["budget"] = seconds if math.isfinite(seconds) else None
        if source.shard:  # or N shards would have N times the budget of one run
            seconds *= len(source) / source.shard.total

        out = files.enter_context(
            write_images(
                output,
                step,
                pixel_mm=source.geometry.pixel_mm,
                window=source.window,
                shard=source.shard,
            )
        )
        out.h5.attrs.update(run, name=name or found.name, solver=found.name, parameter_count=count)
        out.h5.attrs["parameters"] = json.dumps(method.settings)
        out.h5.attrs.update(family=method.family, physics=method.physics, prior=method.prior)
        out.h5.attrs["seed"] = seed
        if trained:
            out.h5.attrs.update(train_seed=trained.seed, train_seconds=trained.seconds)
            write_texts(out.h5, "trained_on", trained.trained_on)
        if trained and trained.status == "dnf":
            log.warning(f"{model_file.name} has the status dnf: its training never began.")
            seconds = 0
        elif math.isfinite(seconds):
            warm_up(A)
        pacer = Pacer(seconds, len(source), steps)
        with blaming(found.path):
            _write(out, _solved(method, source, A, pacer, size, seed), len(source), found.name)
        step.settings["steps"] = int(out.h5.attrs["steps"])
        if pacer.allowed_steps:
            log.info(f"the budget allowed {pacer.allowed_steps} steps for each case.")


def _warn_of_unfamiliar_values(source: Scans, A: Projector, trained: Model) -> None:
    typical = float(np.median(sampled_attenuations(source, A, 4)))
    if not 1 / _UNFAMILIAR_RATIO < typical / trained.attenuation < _UNFAMILIAR_RATIO:
        log.warning(
            f"the typical attenuation in {source.name} is {typical:.3g}/mm, but the model learned "
            f"from {trained.attenuation:.3g}/mm. Check the units."
        )


def _solved(
    method: Solver, source: Scans, A: Projector, pacer: Pacer, size: int, seed: int
) -> Iterator[ImageBatch]:
    first = 0
    while first < len(source):
        batch = source.read(range(first, min(first + size, len(source))))
        context, began = pacer.context(A, case_seeds(seed, batch.case_id)), time.monotonic()
        try:
            with enforced(pacer.deadline):
                image, status = run_solver(method, batch.sinogram, context), "ok"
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
        if not pacer.accepts(context):
            continue
        result = ImageBatch(image=image, **batch.labels())
        for name in OF_EACH_RAY:  # several times the size of the image, and no use to it
            result.per_case.pop(name, None)
        hashes = [measurement_hash(case, source.geometry) for case in batch.sinogram]
        result.per_case |= {
            "measurement_hash": np.array(hashes),
            "status": np.full(len(batch), status),
            "seconds": np.full(len(batch), (time.monotonic() - began) / len(batch)),
            "steps": np.full(len(batch), context.steps_done),
        }
        yield result
        first += len(batch)


def _write(out: ImageWriter, batches: Iterator[ImageBatch], total: int, label: str) -> None:
    unfinished, broken, seconds, steps = 0, [], 0.0, set()
    with progress(label, total) as bar:
        for batch in batches:
            out.append(batch)
            done = batch.per_case["status"] == "ok"
            finite = np.isfinite(batch.image).all(axis=(1, 2))
            broken += [batch.case_id[index] for index in np.flatnonzero(done & ~finite)]
            unfinished += int((~done).sum())
            seconds += float(batch.per_case["seconds"].sum())
            steps |= set(batch.per_case["steps"][done].tolist())
            bar.update(len(batch))
    status = "dnf" if unfinished else "ok"
    out.h5.attrs.update(status=status, seconds=seconds, steps=max(steps, default=0))
    if unfinished:
        log.warning(f"{label} did not finish {unfinished} of {total} cases: the status is dnf.")
    if broken:
        log.warning(f"{label} gave NaN or infinity for {some(broken)}. Those cases will score 0.")
    if len(steps) > 1:
        log.warning(f"cases got between {min(steps)} and {max(steps)} steps: see /per_case/steps.")
