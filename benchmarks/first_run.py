"""The first small job after an install, which compiles the kernels, and the same job again.

    python benchmarks/first_run.py [CLONE]

CLONE is a checkout of another version, which takes turns with this one. Each command starts from an
empty cache of kernels. Times are the CPU seconds of the whole process, and the best of three.
"""

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from ctkit.report.text import format_table

ROUNDS = 3
SET_UP = [
    "phantom breast -n 24 --size 64 -o images.h5",
    "project images.h5 --geometry breast -o scans.h5",
    "split scans.h5 --train 16 --val 4 --test 4 -o data",
]
JOBS = [
    "train data/train.h5 --val data/val.h5 --solver itnet --steps 2 --device cpu -o model.h5",
    "reconstruct data/test.h5 --solver tv-iterative --device cpu -o tv.h5",
    "reconstruct data/test.h5 --solver tv-iterative --device cpu --budget 1m -o tv.h5",
    "score --scans data/test.h5 tv.h5 -o scores.h5",
]


def cpu_seconds(source, command, cache):
    environment = os.environ | {"PYTHONPATH": str(source), "NUMBA_CACHE_DIR": cache}
    words = [sys.executable, "-m", "ctkit", *command.split()]
    before = sum(os.times()[2:4])
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return sum(os.times()[2:4]) - before


def measure(job, sources):
    times = defaultdict(list)
    for _ in range(ROUNDS):
        for label, source in sources.items():
            cache = tempfile.mkdtemp(dir=Path.cwd())
            for run in ("first", "again"):
                times[f"{run}, {label}"].append(cpu_seconds(source, job, cache))
    name = job.split()[0] + " --budget" * ("--budget" in job)
    return {"command": name} | {key: f"{min(values):.1f}" for key, values in times.items()}


if __name__ == "__main__":
    sources = {"earlier": Path(sys.argv[1]).resolve()} if sys.argv[1:] else {}
    sources["now"] = Path(__file__).resolve().parents[1]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for command in SET_UP:  # by the oldest version, whose files all can read
            cpu_seconds(next(iter(sources.values())), command, folder)
        print(format_table([measure(job, sources) for job in JOBS], "markdown"))
