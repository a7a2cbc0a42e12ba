"""`train`: steps, validations and checkpoints on files of scans, until the budget ends."""

import contextlib
import logging
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ctkit.caveats import Accept, Caveat, Check, checked, warn
from ctkit.clocks import OWN
from ctkit.errors import CtkitError, UsageError
from ctkit.evaluate.scoring.criterion import Criterion
from ctkit.evaluate.scoring.judge import Judge
from ctkit.files.cases import Scans
from ctkit.files.history import Step
from ctkit.files.models import CURVE, Model, checkpoint_beside, write_model
from ctkit.files.shards import require_whole
from ctkit.files.streams import Location, Locations, as_list, check_output, is_standard_stream
from ctkit.geometry import checked_limit
from ctkit.iterative.outside import RULE
from ctkit.progress import announce, progress
from ctkit.projector import Projector
from ctkit.projector.devices import is_out_of_memory
from ctkit.solving.budget import (
    Budget,
    OutOfTime,
    training_deadlines,
)
from ctkit.solving.file_pairs import files_named
from ctkit.solving.learned import LearnedSolver
from ctkit.solving.loading import blaming
from ctkit.solving.model import can_serve, is_familiar, trained_network, turn_for
from ctkit.solving.prepare import LoadedRun, Machine, load_training, machine_for
from ctkit.solving.registry import SolverSource
from ctkit.solving.spec import KEEP, RunSpec
from ctkit.solving.training.checkpoint import Checkpoint, settings_of_older_run
from ctkit.solving.training.data import Dataset
from ctkit.solving.training.distributed import Processes, training_processes
from ctkit.solving.training.metric import criterion_for
from ctkit.solving.training.one_direction import turned_onto
from ctkit.solving.training.overlap import Seen, hashes_seen
from ctkit.solving.training.trainer import Trainer
from ctkit.solving.training.validation import HEADROOM, JudgedDataset, standing
from ctkit.solving.turning import leading_geometry, middle_of_arc
from ctkit.solving.warm_up import warm_up

log = logging.getLogger(__name__)

DEFAULT_BUDGET = "20m"

_MOST_SKIPPED_IN_A_ROW = 20
_HARMLESS_SKIPPED_SHARE = 0.1  # of the steps; validation alone may take as much of the budget
_SECONDS_BETWEEN_CHECKPOINTS = 2.0
_QUEUED_SECONDS = 0.25  # of steps on a GPU, between two looks at the clock
_VALIDATION_SHARE = 0.1  # of the budget, for all validations together
_FIRST_VALIDATION_SHARE = 0.015  # with the metric's time on top, that leaves room for about five
_CHECKPOINT_SHARE = 0.02  # of the time, at most


@checked
def train(
    scans: Locations,
    output: Location,
    *,
    val: Locations,
    solver: SolverSource | None = None,
    from_: Location = None,
    metric: str | None = None,
    segment: str | float | None = None,
    preset: str | None = None,
    config: Location = None,
    settings: Mapping[str, Any] | None = None,
    tuned: str | os.PathLike[str] | None = None,
    budget: Budget = None,
    clock: str = OWN,
    steps: int | None = None,
    resume: bool = False,
    outside: str | None = None,
    seed: int = 0,
    device: str = "auto",
    backend: str = "auto",
    threads: int | None = None,
    accept: Accept = (),
) -> str | None:
    """Write the model that did best on `val`. Without `budget` or `steps` it trains 20 minutes.

    `from_` is a model, or a solver that ships with weights, to start from.

    It returns a line on how the training went. Under torchrun, the processes share each batch, and
    only the first writes the model and returns that line.
    """
    spec = RunSpec(
        solver=solver,
        from_=from_,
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
    training = train_run(
        spec, scans, output, val=val, metric=metric, segment=segment, resume=resume
    )
    return training.summary if training else None


@dataclass(frozen=True)
class Training:
    """How a training went."""

    summary: str
    steps: int
    best_step: int
    """0 if no step was validated, or none beat the starting weights."""
    has_kept: bool
    seconds: float
    validation_thinned: bool
    losses: list[float]
    """The means between one validation and the next."""


@checked
def train_run(
    spec: RunSpec,
    scans: Locations,
    output: Location,
    *,
    val: Locations,
    metric: str | None = None,
    segment: str | float | None = None,
    resume: bool = False,
    resume_from: Path | None = None,
) -> Training | None:
    """None in a process that does not lead. By default, `resume_from` lies beside the output."""
    if spec.budget is None and spec.steps is None:
        spec = replace(spec, budget=DEFAULT_BUDGET)
    scans, val = (files_named(as_list(part) or [None]) for part in (scans, val))
    with (
        training_processes(spec.device, spec.threads) as processes,
        contextlib.ExitStack() as stack,
    ):
        if processes.size > 1 and any(map(is_standard_stream, [*scans, *val])):
            raise UsageError("several processes cannot share standard input. Name the files.")
        check_output(output, [*scans, *val], "model")
        save_to = checkpoint_beside(output, is_needed=resume)
        resume_from = resume_from or save_to
        older = settings_of_older_run(resume_from) if resume and resume_from else None
        spec = replace(spec, device=processes.device, threads=processes.threads)
        if older and not spec.outside:
            spec = replace(spec, outside=KEEP)

        step = Step("train", seed=spec.seed)
        run = load_training(spec, step, older)
        method, name = run.method, run.found.name
        if not isinstance(method, LearnedSolver):
            raise CtkitError(f"{name} has nothing to train. Give it to 'ctkit reconstruct'.")
        files = [stack.enter_context(Scans(location)) for location in scans]
        val_files = [stack.enter_context(Scans(location)) for location in val]
        step.inputs[:0] = [*files, *val_files]
        check_output(output, [source.location for source in step.inputs])
        criterion = criterion_for(metric, segment, val_files)
        _require_trainable(method, files, val_files, criterion)
        seen = Seen()
        if processes.leads:
            seen = hashes_seen(files, val_files, run.model)
            _check(files, val_files, processes.threads)

        machine = machine_for(spec, files[0].geometry, uses_torch=True)
        data, val_data = _datasets(run, method, files, val_files, criterion, machine.A, stack)
        method.attenuation = _attenuation(data, run.model)
        warm_up(machine.A, uses_torch=True)
        facts = _facts_of_the_run(run, files, val_files) | {"--metric": _named(criterion)}
        checkpoint = Checkpoint(save_to, facts, run.found.was) if save_to else None
        steps = run.tuning.steps(spec.steps)
        with blaming(run.found.path):
            if method.chooses_filter():  # which takes ctkit's time, and not the solver's
                method.filter = data.suited_filter()
            with run.building(machine):
                start = trained_network(method, run.model, run.model_name) if run.model else None
                trainer = Trainer(method, data, val_data, spec.seed, processes, start)
            if checkpoint and resume_from and resume_from.exists():
                _resume_or_restart(checkpoint, resume_from, trainer, resume)
            processes.require_same(facts | {"steps": steps, "checkpoint": trainer.record.step})
            _describe(processes, trainer)
            fit(trainer, spec.budget, steps, checkpoint, machine.clock)
        if not processes.leads:
            return None

        if save_to and not trainer.record.has_kept:
            save_to.unlink(missing_ok=True)  # there is nothing in it to go on from
        summary = report(trainer, name)
        model = _model(run, machine, trainer, seen)
        step.settings = run.record(machine) | {
            "steps": model.steps,
            "processes": processes.size,
            **(facts["--metric"] or {}),
            "validation_cases": trainer.validation_cases,
            "validation_thinned": trainer.has_thinned_validation,
        }
        if run.stored:
            _record_the_start(step, model, run.stored.file.sha256)
        write_model(output, model, step)
    if save_to:
        save_to.unlink(missing_ok=True)
    kept, thinned = trainer.record.has_kept, trainer.has_thinned_validation
    losses = [point["loss"] for point in trainer.record.curve if math.isfinite(point["loss"])]
    return Training(summary, model.steps, model.best_step, kept, model.seconds, thinned, losses)


def _attenuation(data: Dataset, start: Model | None) -> float:
    """Starting weights keep their unit, and so give their own images, unless it is far off."""
    typical = data.typical_attenuation()
    return start.attenuation if start and is_familiar(typical, start) else typical


def _record_the_start(step: Step, model: Model, sha256: str) -> None:
    """It is what the user asked for, so the caveat is only stored, for the boards."""
    step.settings |= {"from": model.started_from, "from_sha256": sha256}
    cause = (
        f"the training began from {model.started_from}, which had cost "
        f"{model.earlier_seconds:.0f} s of training, beyond this one's budget."
    )
    step.caveats.append(Caveat(Check.HEAD_START, False, cause))


def _require_trainable(
    method: LearnedSolver, files: list[Scans], val_files: list[Scans], criterion: Criterion | None
) -> None:
    require_whole(files, "training")
    require_whole(val_files, "training")
    if method.needs_truth:
        for file in (*files, *([] if criterion else val_files)):  # or its loss validates
            file.require_truth(f"training {method.name or type(method).__name__}")
    for file in val_files:
        if not can_serve(method, [each.geometry for each in files], file.geometry):
            log.warning(
                f"{file.name} has another geometry than the training scans, so the model will "
                "refuse it without --any-geometry."
            )


def _datasets(
    run: LoadedRun,
    method: LearnedSolver,
    files: list[Scans],
    val_files: list[Scans],
    criterion: Criterion | None,
    A: Projector,
    stack: contextlib.ExitStack,
) -> tuple[Dataset, Dataset]:
    """To train on, with all arcs in one direction, and to validate on."""
    leading = leading_geometry([file.geometry for file in files])
    if run.model and run.model.geometries:  # the starting weights may have learned a direction
        earlier = leading_geometry(run.model.geometries)
        if middle_of_arc(earlier) is not None or middle_of_arc(leading) is None:
            leading = earlier
    outside = run.spec.outside, run.spec.outside_rule
    files = stack.enter_context(turned_onto(leading, method, files, A))
    data = Dataset(files, A, *outside)
    if criterion is None:  # so the loss judges, as in training
        val_files = stack.enter_context(turned_onto(leading, method, val_files, A))
        return data, Dataset(val_files, A, *outside)
    trained_on = [file.geometry for file in files]
    turns = [turn_for(method, trained_on, file.geometry) for file in val_files]
    judge = stack.enter_context(Judge(val_files, criterion, A.threads))
    return data, JudgedDataset(
        val_files, A, *outside, criterion=criterion, judge=judge, turns=turns
    )


def _named(criterion: Criterion | None) -> dict[str, Any] | None:
    """For the history and the checkpoint. Headroom and the loss go without saying."""
    if criterion is None or criterion.name == HEADROOM:
        return None
    named = {"metric": criterion.name, "segment": criterion.segment}
    return named | {"metric_sha256": criterion.own and criterion.own.sha256}


def _facts_of_the_run(run: LoadedRun, files: list[Scans], val_files: list[Scans]) -> dict[str, Any]:
    """What must be the same for a checkpoint to go on, and in all processes."""
    return {
        "scans": [[file.sha256 for file in part] for part in (files, val_files)],
        "solver": [run.found.name, None if run.found.installed else run.found.sha256],
        "settings": run.method.settings,
        "seed": run.spec.seed,
        "--outside": run.spec.outside,
        "--from": run.stored.file.sha256 if run.stored else None,
    }


def _model(run: LoadedRun, machine: Machine, trainer: Trainer, seen: Seen) -> Model:
    record, method, start = trainer.record, trainer.solver, run.model
    return Model(
        solver=run.found.name,
        solver_sha256=run.found.sha256,
        solver_installed=run.found.installed,
        parameters=method.settings,
        parameter_count=method.parameter_count(),
        attenuation=method.attenuation,
        status="ok" if record.has_kept else "dnf",
        steps=trainer.last_validated or 0,
        best_step=record.best_step,
        seconds=record.seconds,
        seed=run.spec.seed,
        threads=machine.A.threads,
        device=machine.A.device,
        processes=trainer.processes.size,
        outside=str(run.spec.outside),
        outside_rule=run.spec.outside_rule or RULE,
        geometries=list(dict.fromkeys(file.geometry for file in trainer.data.files)),
        trained_on=sorted({*seen.fitted, *seen.validated, *run.tuning.seen}),
        validated_on=sorted({*seen.validated, *run.tuning.seen} - set(seen.fitted)),
        started_from=run.stored.title if run.stored else "",
        earlier_seconds=start.earlier_seconds + start.seconds if start else 0.0,
        curve={
            name: np.array([point.get(name, math.nan) for point in record.curve]) for name in CURVE
        },
        weights={name: tensor.numpy() for name, tensor in trainer.best.items()},
    )


def _check(files: list[Scans], val_files: list[Scans], threads: int | None) -> None:
    """Validation needs what `score` needs."""
    for file in files:
        file.check_if_foreign()
    for file in val_files:
        if file.has_truth:
            file.check(as_reference=True, threads=threads)
        else:
            file.check_if_foreign()


def _describe(processes: Processes, trainer: Trainer) -> None:
    if processes.size == 1:
        return
    log.info(f"{processes.size} processes share each batch.")
    if (size := trainer.solver.batch_size) < processes.size:
        log.warning(
            f"a batch of {size} leaves {processes.size - size} of the processes idle. "
            f"--set batch_size={processes.size} gives each a case."
        )
    if any(getattr(layer, "track_running_stats", False) for layer in trainer.network.modules()):
        log.warning("batch normalisation sees only each process's own part of a batch.")


def _resume_or_restart(checkpoint: Checkpoint, path: Path, trainer: Trainer, resume: bool) -> None:
    if not resume:
        log.warning(f"starting again, although --resume could go on from {path}.")
        return
    checkpoint.restore(trainer, path)
    record = trainer.record
    if trainer.processes.leads:
        announce(f"resuming at step {record.step}, with {record.seconds:.0f} s already spent.")


def fit(
    trainer: Trainer,
    budget: Budget,
    steps: int | None,
    checkpoint: Checkpoint | None,
    clock: str = OWN,
) -> None:
    record, processes = trainer.record, trainer.processes
    if steps is not None and record.step > steps:
        raise CtkitError(f"the checkpoint is at step {record.step}, past --steps. Raise --steps.")
    deadline, hard_limit = training_deadlines(budget, record.seconds, clock)
    next_save = step_seconds = 0.0
    # A given number of steps promises a result that the clock has no say in.
    shared = deadline.seconds if steps is None else math.inf

    def validate() -> None:
        record.seconds = deadline.elapsed
        trainer.validate(hard_limit, _FIRST_VALIDATION_SHARE * shared)
        record.validation_seconds = deadline.elapsed - record.seconds
        record.all_validation_seconds += record.validation_seconds

    def can_afford_validation() -> bool:
        """Half of the share is free at once, and the rest comes with time. The last one is kept."""
        allowed = _VALIDATION_SHARE * (shared + deadline.elapsed) / 2
        needed = record.all_validation_seconds + 2 * record.validation_seconds
        too_dear = processes.any(needed > allowed)
        record.has_put_off_validation |= too_dear
        return not too_dear

    layout = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
    with (
        progress("train", 1, bar_format=layout) if processes.leads else tqdm(disable=True) as bar,
        _naming_the_flag_for_memory(trainer),
        contextlib.suppress(OutOfTime),
    ):
        if not record.curve:
            validate()
        while (steps is None or record.step < steps) and not processes.any(
            deadline.remaining <= step_seconds + 1.2 * record.validation_seconds
        ):
            began, first = deadline.elapsed, record.step
            if trainer.can_queue and step_seconds:
                seconds = min(_QUEUED_SECONDS, deadline.remaining - 1.2 * record.validation_seconds)
                most = min(seconds / step_seconds, (steps or math.inf) - first)
                loss = trainer.queued_steps(max(1, int(most)), hard_limit)
            else:
                loss = trainer.step(hard_limit)
            step_seconds = (deadline.elapsed - began) / (record.step - first)
            if record.skipped_in_a_row >= _MOST_SKIPPED_IN_A_ROW:
                break
            if trainer.is_due() and can_afford_validation():
                validate()
            record.seconds = deadline.elapsed
            if checkpoint and processes.leads and record.seconds >= next_save:
                checkpoint.save(trainer)
                cost = deadline.elapsed - record.seconds
                wait = max(_SECONDS_BETWEEN_CHECKPOINTS, cost / _CHECKPOINT_SHARE)
                next_save = record.seconds + wait
            status = (
                f"step {record.step}, loss {loss:.3g}, {standing(trainer.val, record.curve[-1])}"
            )
            bar.set_postfix_str(status, refresh=False)
            done = max(record.seconds / deadline.seconds, record.step / (steps or math.inf))
            bar.update(min(done, 1) - bar.n)
        if trainer.last_validated != record.step:
            validate()
    record.seconds = deadline.total()


@contextlib.contextmanager
def _naming_the_flag_for_memory(trainer: Trainer) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        size = trainer.solver.batch_size
        way_out = f"--set batch_size={size // 2}" if size > 1 else "a smaller network with --set"
        raise CtkitError(f"out of memory. Try {way_out}, or another --device.") from None


def report(trainer: Trainer, name: str) -> str:
    record = trainer.record
    way_out = "Lower the rate with --set learning_rate=..., and check the data."
    if record.skipped and record.skipped == record.step:
        raise CtkitError(f"the loss or gradient of {name} was never finite. {way_out}")
    if trainer.last_validated and not record.has_kept:
        raise CtkitError(
            f"no checkpoint of {name} gave finite images and scores on validation. {way_out}"
        )
    skipped = f"{record.skipped} of {record.step} steps had a non-finite loss or gradient"
    if record.skipped_in_a_row >= _MOST_SKIPPED_IN_A_ROW:
        cause = f"{skipped} and were skipped, and training stopped early. {way_out}"
        warn(Check.BUDGET, name, cause)
    elif record.skipped > _HARMLESS_SKIPPED_SHARE * record.step:
        warn(Check.BUDGET, name, f"{skipped} and were skipped. {way_out}")
    elif record.skipped:
        log.warning(f"{skipped} and were skipped. {way_out}")
    if not record.has_kept:
        log.warning(f"{name} did not finish one validated step in the budget: the status is dnf.")
        return f"no validated step in {record.seconds:.0f} s."
    best = next(point for point in record.curve if point["step"] == record.best_step)
    kept = f"step {record.best_step}" if record.best_step else "the starting weights"
    summary = (
        f"{trainer.last_validated} steps in {record.seconds:.0f} s; kept {kept}, "
        f"with {standing(trainer.val, best)}."
    )
    if trainer.has_thinned_validation:
        summary += (
            f" To keep within a tenth of the budget, validation ran {len(record.curve)} times, on "
            f"{trainer.validation_cases} of {len(trainer.val)} cases."
        )
        if record.best_step:
            summary += (
                f" --steps {record.best_step} --set validation_gap=0 gives the same weights again."
            )
    return summary
