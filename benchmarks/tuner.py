"""The built-in tuner, beside a grid search and the tuner of an earlier version.

    python benchmarks/tuner.py OUT [CLONE]

On noisy breast scans of 96 x 96 pixels, each search starts with a setting that is five times off,
and has 12 iterations. The wrong value is made the solver's default, so that no tuner can know the
right one. CLONE is a checkout of the earlier version, whose tuner needs Optuna. It takes about 8
minutes of one core, and keeps what is already in the folder OUT.
"""

import itertools
import json
import os
import re
import sys
from pathlib import Path
from unittest import mock

import ctkit
from ctkit import seeds
from ctkit.lab.feedback import prompt
from ctkit.lab.job.score import scored
from ctkit.lab.proposers import tuner
from ctkit.report.text import format_table
from ctkit.solving.registry import find_solver

ITERATIONS = 12
GRIDS = {
    "tv-iterative": [{"strength": [0.3, 0.45, 0.6, 0.8, 1.1, 1.5], "ease": [0.1, 0.25, 0.6, 1]}],
    "sirt": [
        {"iterations": [4, 6, 8, 11, 15, 20, 30, 50, 100]},
        {"tolerance": [0.7, 0.8, 0.9, 0.95, 1, 1.05, 1.1, 1.2]},
    ],
    "wu-2015": [
        {
            "cutoff": [0.3, 0.6, 1, 1.7, 3],
            "noise_threshold": [0.4, 0.8, 1.3, 2],
            "bands": [4, 8, 32],
        }
    ],
}
OFF = {
    "tv-iterative": ["strength"],
    "sirt": ["iterations"],
    "wu-2015": ["cutoff", "noise_threshold"],
}


def make_scans():
    ctkit.phantom("breast", "images.h5", count=8, size=96, seed=5)
    ctkit.project("images.h5", "clean.h5", geometry="breast", oversample=1)
    ctkit.simulate_noise("clean.h5", "val.h5", i0=2000)


def grid_search(name):
    """Each point's headroom and settings, best first."""
    if not (path := Path(f"{name}.json")).exists():
        results = []
        for grid in GRIDS[name]:
            for values in itertools.product(*grid.values()):
                settings = dict(zip(grid, values, strict=True))
                ctkit.reconstruct("val.h5", "grid.h5", solver=name, settings=settings, threads=1)
                results.append((scored(Path("grid.h5"), Path("val.h5"))[0]["hr_raw"], settings))
        path.write_text(json.dumps(sorted(results, key=lambda result: -result[0])))
    return json.loads(path.read_text())


def search(name, setting, value, label, version):
    """The start's and the best settings' headroom. The earlier tuner gets this version's jobs."""
    folder, found = f"{name}-{setting}-{value}-{label}", find_solver(name)
    start = f'\n\nclass Off({found.cls.__name__}):\n    name = "off"\n    {setting} = {value}\n'
    Path("off.py").write_text(found.path.read_text() + start)
    ctkit.lab_init(folder, solver="off.py:off", val="val.h5", seeds=0, threads=1, renew=True)
    with mock.patch.object(tuner, "Tuner", tuner_of(version) if version else tuner.Tuner):
        (row,) = ctkit.lab_run(folder, iterations=ITERATIONS)
    return row["start"], row["best"]


def tuner_of(version):
    """Its imports of ctkit are served from this version, wherever the names have moved to."""
    text = (version / "ctkit/lab/proposers/tuner.py").read_text()
    names = vars(prompt) | vars(seeds) | vars(tuner) | {"Row": dict}
    exec(re.sub(r"(?m)^from ctkit.*", "", text), names)
    return names["Tuner"]


def rows(clone):
    for name, settings in OFF.items():
        results, declared = grid_search(name), find_solver(name).cls.parameters()
        for setting in settings:
            right = next(point[setting] for _, point in results if setting in point)
            for value in (right * 5, right / 5):
                value = max(round(value), 1) if declared[setting].type is int else round(value, 3)
                start, now = search(name, setting, value, "now", None)
                earlier = clone and search(name, setting, value, "earlier", clone)[1]
                numbers = {"start": start, "earlier": earlier, "now": now, "grid": results[0][0]}
                yield {"solver": name, "wrong": f"{setting}={value}"} | numbers


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    clone = Path(sys.argv[2]).resolve() if sys.argv[2:] else None
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    os.chdir(sys.argv[1])
    if not Path("val.h5").exists():
        make_scans()
    print(format_table(list(rows(clone)), "markdown"))
