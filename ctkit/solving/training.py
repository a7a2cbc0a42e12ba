"""Training a solver on files of scans, within a budget."""

import contextlib
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ctkit.errors import CtkitError, UsageError
from ctkit.files.cases import Scans
from ctkit.files.container import check_hdf5_name
from ctkit.files.history import Step
from ctkit.files.models import CURVE, Model, write_model
from ctkit.files.shards import require_whole
from ctkit.files.streams import Location, Locations, as_list, check_output, is_standard_stream
from ctkit.projector.requested import requested_projector
from ctkit.solving.budget import parse_budget, warm_up
from ctkit.solving.checkpoint import Checkpoint
from ctkit.solving.learned import LearnedSolver
from ctkit.solving.loading import SolverSource, blaming, find_solver
from ctkit.solving.restoring import can_serve
from ctkit.solving.running import prepare_torch
from ctkit.solving.settings import configured
from ctkit.solving.team import Team, assembled
from ctkit.solving.trainer import Trainer
from ctkit.solving.training_data import Dataset
from ctkit.solving.training_loop import fit, report

log = logging.getLogger(__name__)

DEFAULT_BUDGET = "20m"


def train(
    scans: Locations,
    output: Location,
    *,
    val: Locations,
    solver: SolverSource,
    preset: str | None = None,
    config: Location = None,
    settings: Mapping[str, Any] | None = None,
    budget: str | float | None = None,
    steps: int | None = None,
    resume: bool = False,
    seed: int = 0,
    device: str = "auto",
    backend: str = "auto",
    threads: int | None = None,
) -> None:
    """Write the model that did best on `val`. Without `budget` or `steps` it trains 20 minutes.

    Under torchrun, the processes share each batch, and the first writes the model.
    """
    with assembled(device, threads) as team, contextlib.ExitStack() as stack:
        seconds = parse_budget(DEFAULT_BUDGET if budget is None and steps is None else budget)
        scans, val = as_list(scans) or [None], as_list(val) or [None]
        if team.size > 1 and any(map(is_standard_stream, [*scans, *val])):
            raise UsageError("several processes cannot share standard input. Name the files.")
        check_output(output, [*scans, *val, *([] if config is None else [config])])
        check_hdf5_name(output)
        is_file = not is_standard_stream(output) and not Path(str(output)).is_char_device()
        if resume and not is_file:
            raise UsageError("--resume needs -o FILE, beside which the checkpoint is kept.")
        found, step = find_solver(solver), Step("train", seed=seed)
        method = configured(
            found, preset=preset, config=config, settings=settings, inputs=step.inputs
        )
        if not isinstance(method, LearnedSolver):
            raise CtkitError(f"{found.name} has nothing to train. Give it to 'ctkit reconstruct'.")

        files, val_files = ([stack.enter_context(Scans(s)) for s in some] for some in (scans, val))
        step.inputs[:0] = [*files, *val_files]
        for some in (files, val_files):
            require_whole(some, "training")
        check_output(output, [source.location for source in step.inputs])
        for file in [*files, *val_files] if method.needs_truth else []:
            file.require_truth(f"training {found.name}")
        A = requested_projector(
            files[0].geometry, team.device, backend, team.threads, uses_torch=True
        )
        prepare_torch(A, seed)
        data, val_data = Dataset(files, A), Dataset(val_files, A)
        geometries = list(dict.fromkeys(file.geometry for file in files))
        for file in val_files:
            if not can_serve(method, geometries, file.geometry):
                log.warning(f"{file.name} has a geometry that the model will not be made for.")
        seen = _hashes_seen(data, val_data) if team.leads else []
        method.attenuation = data.typical_attenuation()
        warm_up(A)
        run = {
            "scans": [[file.sha256 for file in some] for some in (files, val_files)],
            "solver": [found.name, found.sha256],
            "settings": method.settings,
            "seed": seed,
        }
        checkpoint = Checkpoint(Path(str(output)), run) if is_file else None
        with blaming(found.path):
            trainer = Trainer(method, data, val_data, seed, team)
            if checkpoint:
                _resume_or_restart(checkpoint, trainer, resume)
            team.require_same(run | {"steps": steps, "checkpoint": trainer.record.step})
            _describe(team, trainer)
            fit(trainer, seconds, steps, checkpoint)
        if not team.leads:
            return
        if checkpoint and not trainer.record.best_step:
            checkpoint.path.unlink(missing_ok=True)  # there is nothing in it to go on from
        report(trainer, found.name)

        record = trainer.record
        model = Model(
            solver=found.name,
            solver_sha256=found.sha256,
            solver_installed=found.installed,
            parameters=method.settings,
            parameter_count=method.parameter_count(),
            attenuation=method.attenuation,
            status="ok" if record.best_step else "dnf",
            steps=trainer.last_validated or 0,
            best_step=record.best_step,
            seconds=record.seconds,
            seed=seed,
            threads=A.threads,
            device=A.device,
            processes=team.size,
            geometries=geometries,
            trained_on=seen,
            curve={name: np.array([point[name] for point in record.curve]) for name in CURVE},
            weights={name: tensor.numpy() for name, tensor in trainer.best.items()},
        )
        step.settings = {"solver": found.name, "parameters": method.settings, "steps": model.steps}
        step.settings |= {"threads": A.threads, "device": A.device, "backend": A.backend}
        step.settings["processes"] = team.size
        step.settings |= {"max_steps": steps, "budget": seconds if math.isfinite(seconds) else None}
        write_model(output, model, step)
    if checkpoint:
        checkpoint.path.unlink(missing_ok=True)


def _describe(team: Team, trainer: Trainer) -> None:
    if team.size == 1:
        return
    log.info(f"{team.size} processes share each batch.")
    if (size := trainer.solver.batch_size) < team.size:
        log.warning(
            f"a batch of {size} leaves {team.size - size} of the processes idle. "
            f"--set batch_size={team.size} gives each a case."
        )
    if any(getattr(layer, "track_running_stats", False) for layer in trainer.network.modules()):
        log.warning("batch normalisation sees only each process's own part of a batch.")


def _hashes_seen(data: Dataset, val: Dataset) -> list[str]:
    trained, validated = set().union(*data.hashes()), val.hashes()
    if shared := sum(not trained.isdisjoint(case) for case in validated):
        log.warning(
            f"{shared} of {len(val)} validation cases are training cases, or of their patients, so "
            "validation flatters the model. 'ctkit split' keeps them apart."
        )
    return sorted(trained.union(*validated))


def _resume_or_restart(checkpoint: Checkpoint, trainer: Trainer, resume: bool) -> None:
    if resume and checkpoint.path.exists():
        checkpoint.restore(trainer)
        record = trainer.record
        log.info(f"resuming at step {record.step}, with {record.seconds:.0f} s already spent.")
    elif checkpoint.path.exists():
        log.warning(f"starting again, although --resume could go on from {checkpoint.path}.")
