"""In the solver's process: sharing one budget between training and reconstruction.

A job times a batch with untrained weights, keeps 1.5 times the projected time for reconstruction
(at most half the budget), and trains for the rest. The files share that time as they were timed.
"""

import contextlib
import math
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from ctkit.errors import CtkitError
from ctkit.files.cases import Images, Scans
from ctkit.files.models import ModelFile
from ctkit.lab.job.launch import MODEL, OK, SOURCE, Progress, Request, recon_name
from ctkit.lab.workspace.records import DNF, OVERSIZE
from ctkit.projector.requested import requested_projector
from ctkit.projector.symmetries import scan_symmetries
from ctkit.solving.budget import Deadline, OutOfTime, enforced, warm_up
from ctkit.solving.measurements import SUBTRACT, Measurements, rule_in_force
from ctkit.solving.reconstruct import (
    cases_in_a_batch,
    prepare_torch,
    reconstruct,
    run_solver,
    sampled_attenuations,
)
from ctkit.solving.registry import FoundSolver
from ctkit.solving.running import blaming
from ctkit.solving.solver import Context, former_settings

if TYPE_CHECKING:
    from ctkit.solving.learned import LearnedSolver

_PLANNED_SHARE = 0.97
_MOST_FOR_RECONSTRUCTION = 0.5
_MOST_FOR_AVERAGING = 0.15
_MOST_FOR_TIMING = 0.2
_SAFETY = 1.5
_SECONDS_FOR_FILES = 0.25


class Job:
    """Making one does the start-up that is not the solver's doing, before the clock starts."""

    def __init__(self, request: Request, progress: Progress, enter: Callable[[str], None]) -> None:
        self.request, self.progress, self.enter = request, progress, enter
        rule_in_force.set(request.outside_rule)
        self.files = [Scans(path) for path in request.scans]
        self._needs = [float(len(file)) for file in self.files]  # until they have been timed
        torch = sys.modules.get("torch")
        first = requested_projector(
            self.files[0].geometry, request.device, request.backend, request.threads, bool(torch)
        )
        self.projectors = [first, *(first.for_geometry(file.geometry) for file in self.files[1:])]
        self.options: dict[str, Any] = {"seed": request.seed, "backend": request.backend}
        self.options |= {
            "device": first.device,
            "threads": request.threads,
            "outside": request.outside,
            "clock": request.clock,
        }
        for A in self.projectors:
            warm_up(A)
        training = [Scans(path) for path in (*request.fit, *request.held_out)] if torch else []
        self._prepared = [
            Measurements(file, first.for_geometry(file.geometry), request.outside or SUBTRACT)
            for file in self.files + training
        ]
        if torch and request.fit:
            self._prepare_training(training[: len(request.fit)])

    def _prepare_training(self, files: list[Scans]) -> None:
        import ctkit.solving.training.train  # noqa: F401
        from ctkit.solving.training.data import Dataset

        torch = sys.modules["torch"]
        torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()  # imports for seconds
        data = Dataset(files, self.projectors[0], self.request.outside or SUBTRACT)
        self.progress.run["suited_filter"] = self.request.suited_filter or data.suited_filter()

    def run(self, found: FoundSolver, limit: Deadline) -> tuple[str, str]:
        """The status and its cause. The parent kills this process at `limit`."""
        request = self.request
        planned = _PLANNED_SHARE * limit.seconds if request.recon_steps is None else math.inf
        self.deadline = limit.another(planned, limit.elapsed)
        self.solver = f"{SOURCE}:{found.name}"
        with blaming(found.path):
            self.settings = former_settings(found.cls.parameters()) | request.settings
            method = found.cls(**self.settings)
            count = max(method.parameter_count(file.geometry) for file in self.files)
            if found.cls.trainable:  # whatever the solver says of itself
                weights = cast("LearnedSolver", method).build().parameters()
                count = max(count, sum(w.numel() for w in weights if w.requires_grad))
        self.progress.params = int(count)
        if excess := self._excess():
            return OVERSIZE, excess
        model = request.model
        if found.cls.trainable and model is None:
            self.enter("training")
            if not self._train(found, cast("LearnedSolver", method)):
                return DNF, "no training step was validated in the budget"
            model = MODEL
        status, cause = self._reconstruct(model)
        return (OVERSIZE, excess) if (excess := self._excess()) else (status, cause)

    def _excess(self) -> str:
        count, limit = self.progress.params or 0, self.request.max_params
        return f"{count} parameters, and the limit is {limit}" * (
            limit is not None and count > limit
        )

    def _train(self, found: FoundSolver, method: "LearnedSolver") -> bool:
        from ctkit.solving.training.train import train

        request, budget = self.request, None
        if not request.fit:
            raise CtkitError(f"{found.name} must be trained, and the workspace has no --train.")
        if method.chooses_filter():
            self.settings["filter"] = self.progress.run["suited_filter"]
        if request.recon_steps is None:
            # The mean over symmetries stops when time is up, so only one pass must be paid for.
            if averages := method.settings.get("symmetries") == "average":
                method.symmetries = "train"
            with blaming(found.path):
                needed = _SAFETY * self._reconstruction_seconds(method)
            if averages:
                passes = max(len(scan_symmetries(file.geometry)) for file in self.files)
                needed = max(needed, min(passes * needed, _MOST_FOR_AVERAGING * request.seconds))
            reserve = min(needed, _MOST_FOR_RECONSTRUCTION * request.seconds)
            reserve += _SECONDS_FOR_FILES * (1 + len(self.files))
            budget = self.deadline.another(self.deadline.remaining - reserve)
        train(
            request.fit,
            MODEL,
            val=request.held_out,
            solver=self.solver,
            settings=self.settings,
            budget=budget,
            steps=request.train_steps,
            **self.options,
        )
        with ModelFile(MODEL) as file:
            model = file.read()
            if file.history[-1]["settings"]["validation_thinned"]:
                self.progress.run["validation_thinned"] = True
        self.progress.run |= {
            "train_steps": model.steps,
            "best_step": model.best_step,
            "train_seconds": model.seconds,
        }
        return model.status == OK

    def _reconstruction_seconds(self, method: "LearnedSolver") -> float:
        """From a batch of each file with untrained weights. Infinite if that takes too long."""
        prepare_torch(self.projectors[0], self.request.seed)
        method.place(method.build().eval(), self.projectors[0].device)
        method.attenuation = sampled_attenuations(self.files[0], self.projectors[0], 1)[0]
        limit = self.deadline.another(_MOST_FOR_TIMING * self.request.seconds)

        def timed(index: int) -> tuple[float, int]:
            file, A = self.files[index], self.projectors[index]
            cases, began = range(min(cases_in_a_batch(method, A), len(file))), limit.elapsed
            with enforced(limit):
                run_solver(method, file.sinograms(cases), Context(A=A, seeds=list(cases)))
            return limit.elapsed - began, len(cases)

        needs = projected_seconds(timed, list(map(len, self.files)), self.request.seconds)
        self._needs = needs or self._needs
        return sum(needs) or math.inf

    def _reconstruct(self, model: str | None) -> tuple[str, str]:
        request, steps, needs = self.request, [], self._needs
        self.enter("reconstructing")
        self.progress.run["cut_short"] = False
        for index, file in enumerate(self.files):
            spare = self.deadline.remaining - _SECONDS_FOR_FILES * (len(self.files) - index)
            share = self.deadline.another(
                max(spare, self.deadline.remaining / 2) * needs[index] / sum(needs[index:])
            )
            reconstruct(
                file.location,
                recon_name(index + 1),
                solver=self.solver,
                model=model,
                settings=None if model else self.settings,
                budget=share if request.recon_steps is None else None,
                steps=request.recon_steps[index] if request.recon_steps else None,
                **self.options,
            )
            with Images(recon_name(index + 1)) as made:
                self.progress.run["cut_short"] |= made.history[-1]["settings"]["cut_short"]
                # A network that the solver does not declare is counted as it runs.
                self.progress.params = self.progress.params or made.attribute(
                    "parameter_count", None
                )
                steps.append(int(made.attribute("steps")) or None)
                self.progress.run |= {
                    key: made.attribute(key) for key in ("threads", "device", "backend")
                }
                if unfinished := int((made.per_case("status") != OK).sum()):
                    return (
                        DNF,
                        f"{unfinished} of {len(file)} cases were not reconstructed in the budget",
                    )
        self.progress.run["recon_steps"] = steps
        return OK, ""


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
