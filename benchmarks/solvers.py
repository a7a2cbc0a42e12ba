"""Every solver's CPU time on one thread, beside that of its own projector calls.

    python benchmarks/solvers.py [--scan small|large] [SOLVER...]

No default was chosen on these two scans. Training is timed by its steps after any pre-training.
Reconstruction is timed for one case, from Python with everything loaded, and from the command with
its start-up. A budget ends the slowest solvers early, so the table gives the steps too. All of it
takes about 20 minutes.
"""

import argparse
import contextlib
import logging
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from unittest import mock

import h5py

import ctkit
from ctkit.geometry import Geometry, even_angles
from ctkit.projector.engine import Engine
from ctkit.report.text import format_table
from ctkit.solving.prepare import machine_for
from ctkit.solving.registry import built_in, find_solver
from ctkit.solving.spec import RunSpec
from ctkit.solving.training.data import Dataset
from ctkit.solving.training.trainer import Trainer

SCANS = {
    "small": Geometry(
        beam="parallel", angles=even_angles(50, 180), bins=160, bin_mm=3, image_size=112, pixel_mm=3
    ),
    "large": Geometry(
        detector="arc",
        angles=even_angles(180),
        bins=672,
        bin_mm=1.4,
        bin_offset=0.25,
        image_size=448,
        pixel_mm=0.75,
        source_to_center_mm=570,
        source_to_detector_mm=1040,
    ),
}
BUDGET, LATE_STEP, TIMED_STEPS = "20s", 1000, 2
ONE_THREAD = {"device": "cpu", "threads": 1}


def make_scans(geometry: Geometry) -> None:
    for seed, (name, count) in enumerate({"train": 4, "val": 1, "test": 1}.items(), 900):
        ctkit.phantom("ellipses", "images.h5", count=count, size=geometry.image_size, seed=seed)
        ctkit.project("images.h5", "clean.h5", geometry=geometry, **ONE_THREAD)
        ctkit.simulate_noise("clean.h5", f"{name}.h5", i0=2e5)


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Its CPU seconds, and those of its projector calls."""
    run, in_projector = Engine.run, 0.0

    def counted(*arguments: object) -> object:
        nonlocal in_projector
        began = time.process_time()
        result = run(*arguments)
        in_projector += time.process_time() - began
        return result

    with mock.patch.object(Engine, "run", counted):
        began = time.process_time()
        work()
        return time.process_time() - began, in_projector


def time_training(name: str) -> dict[str, str]:
    with ctkit.Scans("train.h5") as scans:
        solver = find_solver(name).cls()
        data = Dataset([scans], machine_for(RunSpec(**ONE_THREAD), scans.geometry, True).A)
        solver.attenuation = data.typical_attenuation()
        trainer = Trainer(solver, data, data, seed=0)
        trainer.record.step = LATE_STEP
        trainer.step()
        seconds, projecting = timed(lambda: [trainer.step() for _ in range(TIMED_STEPS)])
    return {
        "s a training step": f"{seconds / TIMED_STEPS:.3f}",
        "of it projecting": f"{projecting / seconds:.0%}",
    }


def time_reconstruction(method: dict[str, str]) -> dict[str, str]:
    def reconstruct(**limit: object) -> None:
        ctkit.reconstruct("test.h5", "out.h5", **method, **limit, **ONE_THREAD)

    reconstruct(steps=1)
    seconds, projecting = timed(lambda: reconstruct(budget=BUDGET))
    with h5py.File("out.h5") as file:
        steps = int(file.attrs["steps"])
    flags = [f"--{key}={value}" for key, value in (method | ONE_THREAD).items()]
    command = [sys.executable, "-m", "ctkit", "reconstruct", "test.h5", f"--budget={BUDGET}"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([*command, *flags, "-o", "out.h5"], check=True, capture_output=True)
    whole = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return {
        "s a case": f"{seconds:.2f}",
        "projecting": f"{projecting / seconds:.0%}",
        "steps": str(steps),
        "s from the command": f"{whole:.1f}",
    }


def measure(name: str) -> dict[str, str]:
    if not find_solver(name).cls.trainable:
        untrained = {"s a training step": "", "of it projecting": ""}
        return untrained | time_reconstruction({"solver": name})
    ctkit.train("train.h5", "model.h5", val="val.h5", solver=name, steps=1, **ONE_THREAD)
    return time_training(name) | time_reconstruction({"model": "model.h5"})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("solvers", nargs="*", default=sorted(set(built_in()) - {"ram-zeroshot"}))
    parser.add_argument("--scan", choices=SCANS, action="append")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    for scan in options.scan or SCANS:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            make_scans(SCANS[scan])
            rows = [{"solver": name} | measure(name) for name in options.solvers]
        print(f"{SCANS[scan]}\n\n{format_table(rows, 'markdown')}\n", flush=True)


if __name__ == "__main__":
    main()
