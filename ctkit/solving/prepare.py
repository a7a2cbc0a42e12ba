"""The set-up that `train`, `reconstruct` and the lab's job share.

It has two steps. `load_run` needs no scans, so a wrong solver is refused before a pipe is read.
`machine_for` needs their geometry.
"""

import contextlib
import ctypes
import math
import os
import platform
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

from ctkit.clocks import checked_clock, clock_on
from ctkit.confinement import is_confined
from ctkit.errors import CtkitError, UsageError
from ctkit.files.history import Input, Step
from ctkit.files.models import Model, ModelFile
from ctkit.geometry import Geometry
from ctkit.projector import Projector
from ctkit.projector.devices import processor_name, use_device
from ctkit.projector.requested import requested_projector
from ctkit.solving.budget import parse_budget
from ctkit.solving.loading import blaming, setting_up
from ctkit.solving.model import installed_solver_of, load_weights, solver_of
from ctkit.solving.registry import FoundSolver, built_in, configured, find_solver
from ctkit.solving.solver import Solver
from ctkit.solving.spec import KEEP, SUBTRACT, RunSpec, file_and_name
from ctkit.solving.stored import StoredModel, read_start, shipped_with
from ctkit.solving.tuned import Tuning, read_tuning

if TYPE_CHECKING:
    from ctkit.solving.learned import LearnedSolver


@dataclass(frozen=True)
class Machine:
    """Where a run computes, and what its budget comes to there."""

    A: Projector
    clock: str
    seconds: float


@dataclass(frozen=True)
class LoadedRun:
    spec: RunSpec
    """As asked, but with the code of its tuning as the solver, and with `outside` decided."""
    found: FoundSolver
    method: Solver
    tuning: Tuning
    stored: StoredModel | None
    """The weights that it runs with or, in a training, starts from."""

    @property
    def model(self) -> Model | None:
        return self.stored.model if self.stored else None

    @property
    def model_name(self) -> str:
        return self.stored.file.name if self.stored else ""

    @contextlib.contextmanager
    def building(self, machine: Machine) -> Iterator[None]:
        """For the solver's own set-up, which its budget does not pay for."""
        with blaming(self.found.path), setting_up(self.spec.solver, machine.seconds, machine.clock):
            yield

    def require_weights(self) -> None:
        if self.method.trainable and not self.stored:
            raise CtkitError(
                f"{self.found.name} must be trained first. Run 'ctkit train', and give its output "
                "as --model."
            )

    def load(self, machine: Machine) -> list[Input]:
        """Give the solver its files and weights. Returns the files that are part of the solver."""
        with self.building(machine):
            loaded = list(self.method.load_files(machine.A.device))
            if self.model:
                learned = cast("LearnedSolver", self.method)
                load_weights(learned, self.model, self.model_name, machine.A.device)
        return [*loaded, self.stored.file] if self.stored and self.stored.is_shipped else loaded

    def record(self, machine: Machine) -> dict[str, Any]:
        """The run's settings, for the history."""
        A = machine.A
        return {
            "solver": self.found.name,
            "parameters": self.method.settings,
            "tuned": self.tuning.label,
            "outside": self.spec.outside,
            "budget": machine.seconds if math.isfinite(machine.seconds) else None,
            "clock": machine.clock,
            "max_steps": self.spec.steps,
            "threads": A.threads,
            "device": A.device,
            "backend": A.backend,
            "processor": processor_name(A.device),
            "confined": is_confined(),
        }


def load_run(spec: RunSpec, step: Step, model_file: ModelFile | None = None) -> LoadedRun:
    """The solver with its settings, and the model or the weights that it ships with.

    The files that this reads are added to the `step`.
    """
    tuning, stored, trained_with = read_tuning(spec.tuned, step), None, None
    if model_file is not None:
        step.inputs.append(model_file)
        stored = StoredModel(model_file.read(), model_file)
        trained_with = stored.model.parameters
    asked = spec.solver or (stored and stored.model.solver)
    if not asked:
        raise UsageError("give --solver NAME or --model FILE. 'ctkit solvers' lists the names.")
    solver = tuning.code(asked) or spec.solver
    with _setting_up(solver, spec):
        if stored and model_file is not None:
            found = solver_of(stored.model, model_file, solver)
        else:
            found = find_solver(solver or asked)
            if stored := shipped_with(found):
                step.inputs.append(stored.file)
        chosen = stored.model.parameters if stored else {}
        method = configured(found, spec, tuning.settings, trained_with, step.inputs, chosen)
    model = _own_model(stored)
    outside = spec.outside or _usual_outside(method, model)
    rule = model.outside_rule if model else spec.outside_rule
    spec = replace(spec, solver=solver, outside=outside, outside_rule=rule)
    return LoadedRun(spec, found, method, tuning, stored)


def load_training(
    spec: RunSpec, step: Step, trained_with: Mapping[str, Any] | None = None
) -> LoadedRun:
    """As `load_run`, but with the weights of `--from` or none.

    `trained_with` are the settings of an older training that is to go on.
    """
    tuning, start, asked = read_tuning(spec.tuned, step), None, spec.solver
    if spec.from_ is not None:
        start = read_start(spec.from_)
        step.inputs.append(start.file)
        asked = asked or _solver_of_the_start(str(spec.from_), start.model)
    if not asked:
        raise UsageError("give --solver NAME or --from MODEL. 'ctkit solvers' lists the names.")
    solver = tuning.code(asked) or asked
    with _setting_up(solver, spec):
        found, chosen = find_solver(solver), trained_with or {}
        if start:
            chosen = start.choices
            trained_with = start.settings_for(found.name, found.cls.parameters())
        method = configured(found, spec, tuning.settings, trained_with, step.inputs, chosen)
    outside = spec.outside or _usual_outside(method, _own_model(start))
    return LoadedRun(replace(spec, solver=solver, outside=outside), found, method, tuning, start)


def _solver_of_the_start(given: str, model: Model) -> str:
    if given in built_in() or file_and_name(given)[0]:
        return given
    return installed_solver_of(model, given).name


def _setting_up(solver: object, spec: RunSpec) -> contextlib.AbstractContextManager[None]:
    return setting_up(solver, parse_budget(spec.budget), checked_clock(spec.clock))


def _own_model(stored: StoredModel | None) -> Model | None:
    """Shipped weights meet other scans than those of their training, so its flags do not hold."""
    return stored.model if stored and not stored.is_shipped else None


def _usual_outside(method: Solver, model: Model | None) -> str:
    if model:
        return model.outside
    return KEEP if method.takes_raw_sinograms else SUBTRACT


def machine_for(spec: RunSpec, geometry: Geometry, uses_torch: bool) -> Machine:
    """It also gives this process the run's device, threads and seed."""
    if spec.seed >= 1 << 64:
        raise UsageError("a solver's --seed must fit in 64 bits. Choose a smaller one.")
    A = requested_projector(geometry, spec.device, spec.backend, spec.threads, uses_torch)
    use_device(A.device)
    if "torch" in sys.modules:
        _prepare_torch(A, spec.seed)
    clock = clock_on(A.device, spec.clock)
    return Machine(A, clock, parse_budget(spec.budget, clock))


def _prepare_torch(A: Projector, seed: int) -> None:
    import torch

    torch.set_num_threads(A.threads)
    torch.manual_seed(seed)
    if A.device == "cpu":
        _keep_freed_memory()
    if A.device.startswith("cuda"):
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        # use_deterministic_algorithms does the same, but first imports a compiler for seconds.
        torch.set_deterministic_debug_mode("warn")
        # Or a quarter of all launches would fill new tensors with NaN.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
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
