"""SOAP beside Adam at equal time, each at the best of three learning rates.

    python benchmarks/optimisers.py OUT

Networks train for 30 CPU seconds on scans of 96 x 96 pixels. It takes about 12 minutes of one core,
and keeps what is already in the folder OUT.
"""

import logging
import os
import sys
from pathlib import Path

import ctkit
from ctkit.report.text import format_table

RUNS = {"red-cnn": "breast", "uswin": "breast", "itnet": "torso", "dd-supervised": "torso"}
RATES = (1e-3, 3e-3, 1e-2)
ON_ONE_CORE = {"device": "cpu", "threads": 1, "clock": "cpu"}


def make_scans(kind):
    ctkit.phantom(kind, "images.h5", count=208, size=96)
    ctkit.project("images.h5", "scans.h5", geometry={"breast": "breast", "torso": "mayo"}[kind])
    if kind == "torso":
        ctkit.simulate_noise("scans.h5", "noisy.h5", i0=1e4)
        Path("noisy.h5").replace("scans.h5")
    ctkit.split("scans.h5", kind, train=192, val=16, test=0)


def headroom(solver, kind, rule, rate):
    val, images = f"{kind}/val.h5", Path(f"{solver}-{rule}-{rate}.h5")
    if not images.exists():
        flags = {"solver": solver, "settings": {"update_rule": rule, "learning_rate": rate}}
        ctkit.train(f"{kind}/train.h5", "model.h5", val=val, budget="30s", **flags, **ON_ONE_CORE)
        ctkit.reconstruct(val, images, model="model.h5", **ON_ONE_CORE)
    ctkit.score(images, "scores.h5", scans=val)
    return ctkit.rank("scores.h5")[0]["hr"]


def rows():
    for solver, kind in RUNS.items():
        if not Path(kind, "val.h5").exists():
            make_scans(kind)
        row = {"solver": solver, "phantom": kind}
        for rule in ("soap", "adam"):
            best = max((headroom(solver, kind, rule, rate), rate) for rate in RATES)
            row[rule], row[f"{rule} rate"] = best
        yield row


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    logging.getLogger("ctkit").setLevel(logging.ERROR)  # the validation cases are seen, as meant
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    os.chdir(sys.argv[1])
    print(format_table(list(rows()), "markdown"))
