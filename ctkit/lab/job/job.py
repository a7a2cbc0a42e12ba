"""In the solver's process: sharing one budget between training and reconstruction.

A job times a batch with untrained weights, keeps 1.5 times the projected time for reconstruction
(at most half the budget), and trains for the rest. The files share that time as they were timed.
"""

import contextlib
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ctkit.errors import CtkitError
from ctkit.files.cases import Scans
from ctkit.files.history import Step
from ctkit.lab.job.launch import MODEL, OK, SOURCE, Progress, Request, recon_name
from ctkit.lab.workspace.records import DNF, OVERSIZE
from ctkit.solving.budget import Deadline, OutOfTime, enforced
from ctkit.solving.loading import blaming
from ctkit.solving.measurements import Measurements
from ctkit.solving.model import turn_for
from ctkit.solving.prepare import load_training, machine_for
from ctkit.solving.reconstruct import (
    cases_in_a_batch,
    reconstruct_run,
    run_solver,
    sampled_attenuations,
)
from ctkit.solving.registry import FoundSolver
from ctkit.solving.solver import Context, Solver, former_settings
from ctkit.solving.turning import TurnedScan, leading_geometry
from ctkit.solving.warm_up import load_kernels, warm_up

if TYPE_CHECKING:
    from ctkit.solving.learned import LearnedSolver

_PLANNED_SHARE = 0.97
_MOST_FOR_RECONSTRUCTION = 0.5
_MOST_FOR_AVERAGING = 0.15
_MOST_FOR_TIMING = 0.2
_SAFETY = 1.5
_LOSSES_SHOWN = 4
_SECONDS_FOR_FILES = 0.25


class Job:
    """The constructor does the start-up that is not the solver's doing, before the clock starts."""

    def __init__(self, request: Request, progress: Progress, enter: Callable[[str], None]) -> None:
        self.request, self.progress, self.enter = request, progress, enter
        self.files = [Scans(path) for path in request.scans]
        self._needs = [float(len(file)) for file in self.files]  # until they have been timed
        uses_torch = "torch" in sys.modules
        first = machine_for(request.spec, self.files[0].geometry, uses_torch).A
        self.spec = replace(request.spec, device=first.device)
        self.projectors = [first, *(first.for_geometry(file.geometry) for file in self.files[1:])]
        warm_up(first, uses_torch, optimizes=uses_torch)
        for A in self.projectors:
            load_kernels(A)
        fit = [Scans(path) for path in request.fit] if uses_torch else []
        held_out = [Scans(path) for path in request.held_out] if uses_torch else []
        self._trained_on = [leading_geometry([file.geometry for file in fit])] if fit else []
        outside = self.spec.outside, self.spec.outside_rule
        self._prepared = [
            Measurements(file, first.for_geometry(file.geometry), *outside)
            for file in (*self.files, *fit, *held_out)
        ]
        if fit:
            self._prepare_training(fit)

    def _prepare_training(self, files: list[Scans]) -> None:
        import ctkit.solving.training.train  # noqa: F401
        from ctkit.evaluate.scoring.judge import load_for_judging
        from ctkit.solving.training.data import Dataset

        load_for_judging(self.request.metric)
        data = Dataset(files, self.projectors[0], self.spec.outside, self.spec.outside_rule)
        self.progress.run["suited_filter"] = self.request.suited_filter or data.suited_filter()

    def run(self, found: FoundSolver, limit: Deadline) -> tuple[str, str]:
        """The status and its cause. The parent kills this process at `limit`."""
        request = self.request
        planned = _PLANNED_SHARE * limit.seconds if request.recon_steps is None else math.inf
        self.deadline = limit.another(planned, limit.elapsed)
        with blaming(found.path):
            settings = former_settings(found.cls.parameters()) | dict(self.spec.settings)
            solver = f"{SOURCE}:{found.name}"
            self.spec = replace(self.spec, solver=solver, name=None, settings=settings)
            method = load_training(self.spec, Step("lab")).method
            self.progress.params = self._weights_of(method)
        if self._is_oversize():
            return OVERSIZE, self._excess()
        model = request.model
        if request.trains(found.cls) and model is None:
            self.enter("training")
            if not self._train(found, cast("LearnedSolver", method)):
                return DNF, "no training step was validated in the budget"
            model = Path(MODEL)
        status, cause = self._reconstruct(model)
        if self._is_oversize():
            return OVERSIZE, self._excess()
        return status, cause

    def _weights_of(self, method: Solver) -> int:
        count = max(method.parameter_count(file.geometry) for file in self.files)
        if method.trainable:  # whatever the solver says of itself
            weights = cast("LearnedSolver", method).build().parameters()
            count = max(count, sum(weight.numel() for weight in weights if weight.requires_grad))
        return int(count)

    def _is_oversize(self) -> bool:
        limit = self.request.max_params
        return limit is not None and (self.progress.params or 0) > limit

    def _excess(self) -> str:
        return f"{self.progress.params} parameters, and the limit is {self.request.max_params}"

    def _train(self, found: FoundSolver, method: "LearnedSolver") -> bool:
        from ctkit.solving.training.train import train_run

        request, spec = self.request, self.spec
        if not request.fit:
            raise CtkitError(f"{found.name} must be trained, and the workspace has no --train.")
        if method.chooses_filter():
            chosen = {"filter": self.progress.run["suited_filter"]}
            spec = replace(spec, settings={**spec.settings, **chosen})
        if request.recon_steps is None:
            with blaming(found.path):
                reserve = self._seconds_to_keep(method)
            spec = replace(spec, budget=self.deadline.another(self.deadline.remaining - reserve))
        training = train_run(
            spec,
            request.fit,
            MODEL,
            val=request.held_out,
            metric=request.metric,
            segment=request.segment,
        )
        assert training is not None
        self.progress.run |= {
            "train_steps": training.steps,
            "best_step": training.best_step,
            "train_seconds": training.seconds,
            "losses": training.losses[-_LOSSES_SHOWN:],
        }
        if training.validation_thinned:
            self.progress.run["validation_thinned"] = True
        return training.has_kept

    def _seconds_to_keep(self, method: "LearnedSolver") -> float:
        """For reconstruction, of the job's budget."""
        budget = self.request.seconds
        # The mean over symmetries stops when time is up, so only one pass must be paid for.
        if averages := method.settings.get("symmetries") == "average":
            method.symmetries = "train"
        needed = _SAFETY * self._reconstruction_seconds(method)
        if averages:
            passes = max(len(method.averaged_symmetries(file.geometry)) for file in self.files)
            needed = max(needed, min(passes * needed, _MOST_FOR_AVERAGING * budget))
        for_files = _SECONDS_FOR_FILES * (1 + len(self.files))
        return min(needed, _MOST_FOR_RECONSTRUCTION * budget) + for_files

    def _reconstruction_seconds(self, method: "LearnedSolver") -> float:
        """From a batch of each file with untrained weights. Infinite if that takes too long."""
        method.place(method.build().eval(), self.projectors[0].device)
        method.attenuation = sampled_attenuations(self.files[0], self.projectors[0], 1)[0]
        limit = self.deadline.another(_MOST_FOR_TIMING * self.request.seconds)

        def timed(index: int) -> tuple[float, int]:
            file, A = self.files[index], self.projectors[index]
            cases, began = range(min(cases_in_a_batch(method, A), len(file))), limit.elapsed
            scan = TurnedScan(A, turn_for(method, self._trained_on, file.geometry))
            context = Context(A=scan.A, seeds=list(cases))
            with enforced(limit):
                scan.solve(partial(run_solver, method), file.sinograms(cases), context)
            return limit.elapsed - began, len(cases)

        needs = projected_seconds(timed, list(map(len, self.files)), self.request.seconds)
        self._needs = needs or self._needs
        return sum(needs) or math.inf

    def _reconstruct(self, model: Path | None) -> tuple[str, str]:
        run, A, steps = self.progress.run, self.projectors[0], []
        self.enter("reconstructing")
        run |= {"cut_short": False, "threads": A.threads, "device": A.device, "backend": A.backend}
        spec = replace(self.spec, settings={}) if model else self.spec  # a model has its own
        for index, file in enumerate(self.files):
            if self.request.recon_steps is None:
                spec = replace(spec, budget=self._share_of(index), steps=None)
            else:
                spec = replace(spec, steps=self.request.recon_steps[index])
            made = reconstruct_run(spec, file.location, recon_name(index + 1), model=model)
            run["cut_short"] |= made.cut_short
            # A network that the solver does not declare is counted once it has run.
            self.progress.params = self.progress.params or made.parameter_count
            steps.append(made.steps or None)
            if made.unfinished:
                late = f"{made.unfinished} of {len(file)} cases"
                return DNF, f"{late} were not reconstructed in the budget"
        run["recon_steps"] = steps
        return OK, ""

    def _share_of(self, index: int) -> Deadline:
        """That of one file, of the time that is left."""
        left = self.deadline.remaining
        spare = max(left - _SECONDS_FOR_FILES * (len(self.files) - index), left / 2)
        return self.deadline.another(spare * self._needs[index] / sum(self._needs[index:]))


def projected_seconds(
    timed: Callable[[int], tuple[float, int]], lengths: Sequence[int], budget: float
) -> list[float]:
    """How long each of these files will take. `timed` runs a batch of one: seconds and cases.

    Should it run out of time, the files not yet timed count as the slowest of the others. The list
    is empty if none was timed.
    """
    rates: dict[int, float] = {}

    def needs() -> list[float]:
        slowest = max(rates.values())
        return [rates.get(index, slowest) * length for index, length in enumerate(lengths)]

    with contextlib.suppress(OutOfTime):
        for _ in range(2):  # the first round may compile something
            spent = 0.0
            for index in range(len(lengths)):
                seconds, cases = timed(index)
                rates[index] = min(rates.get(index, math.inf), seconds / cases)
                spent += seconds
            if spent > 0.02 * budget and sum(needs()) < 4 * spent:  # a second round would not pay
                break
    return needs() if rates else []
