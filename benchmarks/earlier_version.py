"""Solving and training at 512 x 512, beside an earlier version of ctkit, on one core.

    python benchmarks/earlier_version.py CLONE OUT [SOLVER...]

CLONE is a checkout of that version. On noisy breast scans, it trains each solver for five minutes,
and this version trains it for a third of that. It takes about 45 minutes, and keeps what is
already in the folder OUT.
"""

import json
import os
import sys
from pathlib import Path

import h5py
import numpy as np

import ctkit
from ctkit.cores import reserved_cores
from ctkit.report.text import format_table
from ctkit.solving.registry import find_solver

HERE, SECONDS = Path(__file__).resolve().parents[1], 300
SOLVERS = ["tv-iterative", "fbpconvnet", "itnet-v2", "learned-primal-dual", "hammernik-vn"]
SOLVERS += ["param-efficient", "robust-compact"]


def make_scans():
    ctkit.phantom("breast", "images.h5", count=120, seed=5)
    ctkit.project("images.h5", "clean.h5", geometry="breast", oversample=1)
    ctkit.simulate_noise("clean.h5", "noisy.h5", i0=1e5)
    ctkit.split("noisy.h5", ".", train=100, val=4, test=16)


def run(source, words, output):
    """The command's CPU seconds and peak GB, start-up included."""
    cost = Path(output).with_suffix(".json")
    if not cost.exists():
        words = [sys.executable, "-m", "ctkit", *words, "--device=cpu", "--threads=1", "-o", output]
        with reserved_cores(1):
            child = os.posix_spawn(sys.executable, words, os.environ | {"PYTHONPATH": str(source)})
            _, status, used = os.wait4(child, 0)
        if status:
            sys.exit(f"{' '.join(words)} failed.")
        cost.write_text(json.dumps([used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e9]))
    return json.loads(cost.read_text())


def measure(name, label, source, seconds):
    output = f"{name}-{label}.h5"
    if not find_solver(name).cls.trainable:
        cpu, peak = run(source, ["reconstruct", "test.h5", "--solver", name], output)
        ctkit.score([output], "scores.h5", scans="test.h5")
        headroom = ctkit.rank("scores.h5")[0]["hr"]
    else:
        words = ["train", "train.h5", "--val=val.h5", "--solver", name, f"--budget={seconds}"]
        cpu, peak = run(source, words, output)
        with h5py.File(output) as model:
            headroom = np.nanmax(model["curve/val_hr"][1:])
    numbers = {"CPU s": round(cpu), "GB": f"{peak:.1f}", "headroom": f"{headroom:.4f}"}
    return {f"{key}, {label}": value for key, value in numbers.items()}


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    clone, names = Path(sys.argv[1]).resolve(), sys.argv[3:] or SOLVERS
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    os.chdir(sys.argv[2])
    if not Path("test.h5").exists():
        make_scans()
    earlier = [measure(name, "earlier", clone, SECONDS) for name in names]
    now = [measure(name, "now", HERE, SECONDS / 3) for name in names]
    rows = [{"solver": name} | a | b for name, a, b in zip(names, earlier, now, strict=True)]
    print(format_table(rows, "markdown"))
