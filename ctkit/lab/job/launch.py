"""The parent's side of a job: what the solver's process is told, and what came of it."""

import json
import os
import re
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ctkit.clocks import OWN, WALL
from ctkit.cores import reserved_cores
from ctkit.errors import CtkitError, full_disk_in
from ctkit.files.atomic import temporary_folder
from ctkit.iterative.outside import RULE
from ctkit.lab.job.process import supervise
from ctkit.lab.workspace.records import CRASH, DNF
from ctkit.solving.source import MAIN, Source
from ctkit.watchdog import cause_of_exit

REQUEST, PROGRESS, SOURCE, MODEL = "request.json", "progress.json", MAIN, "model.h5"
OK = "ok"
HANG_FACTOR = 4
"""A job that is bounded by steps may take this many budgets."""
_LEAST_SECONDS_TO_LOAD = 5.0
_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH", re.IGNORECASE)


@dataclass(kw_only=True)
class Request:
    """Without `scans`, the solver is only loaded and described."""

    name: str
    seconds: float
    clock: str = WALL
    settings: dict[str, Any] = field(default_factory=dict)
    scans: list[str] = field(default_factory=list)
    fit: list[str] = field(default_factory=list)
    held_out: list[str] = field(default_factory=list)
    model: str | None = None
    """Weights to use, in place of training."""
    train_steps: int | None = None
    recon_steps: list[int | None] | None = None
    """If given, steps alone bound the work, and `seconds` only guards against a hang."""
    max_params: int | None = None
    seed: int = 0
    threads: int = 1
    device: str = "cpu"
    backend: str = "auto"
    outside: str | None = None
    outside_rule: int = RULE
    suited_filter: str | None = None
    """What `filter=auto` means on the training data, if an earlier job has found out."""


@dataclass(kw_only=True)
class Progress:
    """What the solver's process has to tell. It is saved at each phase, in case of a kill."""

    phase: str = "loading"
    status: str = ""
    cause: str = ""
    solver: dict[str, Any] = field(default_factory=dict)
    params: int | None = None
    run: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0


def recon_name(number: int) -> str:
    return f"recon-{number}.h5"


def describe(source: Source, name: str, budget: float, clock: str = WALL) -> Progress:
    """Even loading runs the solver's code, so it happens in a child."""
    seconds = max(budget, _LEAST_SECONDS_TO_LOAD)
    with reserved_cores(1), temporary_folder() as folder:
        return _run(source, Request(name=name, seconds=seconds, clock=clock), folder)[0]


def run_job(source: Source, request: Request, stage: Path) -> Progress:
    """Leaves log.txt in `stage` and, as far as the job got, its weights and reconstructions.

    The caller reserves the cores, and keeps them while it scores: that too would slow other jobs.
    """
    with tempfile.TemporaryDirectory(dir=stage.parent, prefix="job-") as name:
        progress, output = _run(source, request, Path(name))
        (stage / "log.txt").write_text(output, "utf-8")
        for file in [MODEL, *map(recon_name, range(1, len(request.scans) + 1))]:
            if (made := Path(name, file)).is_file():
                made.rename(stage / file)
    return progress


def _run(source: Source, request: Request, folder: Path) -> tuple[Progress, str]:
    source.write(folder)
    (folder / REQUEST).write_text(json.dumps(asdict(request)))
    ended = supervise(
        [sys.executable, "-P", "-u", "-m", "ctkit.lab.job.worker"],
        folder=folder,
        environment=_environment(request.threads),
        seconds=request.seconds,
        clock=request.clock,
        threads=request.threads,
        has_started=(folder / PROGRESS).exists,
    )
    if not (folder / PROGRESS).exists():  # none of the solver's code has run, so it is not to blame
        last = ended.output.strip().splitlines()[-1:] or ["it gave no reason"]
        raise CtkitError(f"the solver's process could not start: {last[0]}")
    progress = Progress(**json.loads((folder / PROGRESS).read_bytes()))
    if not progress.status:
        progress.seconds = ended.seconds
        if ended.code is None:
            progress.status = DNF
            progress.cause = f"killed at the limit of {request.seconds:g} s, while {progress.phase}"
        else:
            progress.status = CRASH
            progress.cause = f"the process {cause_of_exit(ended.code)}, while {progress.phase}"
    elif progress.status == OK and request.clock == OWN and progress.seconds > request.seconds:
        # Only the job itself knows its own time exactly, so it may have outlived its limit.
        progress.status = DNF
        progress.cause = f"it took {progress.seconds:.3g} s, and the limit is {request.seconds:g} s"
    # A full disk is not the solver's fault, and is not recorded.
    if progress.status == CRASH and (number := full_disk_in(progress.cause + ended.output[-500:])):
        raise OSError(number, os.strerror(number), str(folder.parent))
    return progress, ended.output


def _environment(threads: int) -> dict[str, str]:
    """Without keys and passwords."""
    kept = {name: value for name, value in os.environ.items() if not is_secret(name)}
    pools = dict.fromkeys(
        ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], str(threads)
    )
    return kept | pools | own_ctkit()


def is_secret(variable: str) -> bool:
    return _SECRET.search(variable) is not None


def own_ctkit() -> dict[str, str]:
    """The variable that makes a child import what this process does, from any folder."""
    return {"PYTHONPATH": os.pathsep.join(str(Path(path).resolve()) for path in sys.path)}
