"""Train and run every solver on a GPU and on the CPU, and compare them.

    python tests/solvers/compare_devices.py [--device cuda] [SOLVER...]

It goes on after a failure, so that one run shows them all. It needs no installed ctkit.
"""

import argparse
import contextlib
import logging
import sys
import tempfile
import time
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import h5py
import numpy as np

import ctkit
from ctkit.projector.devices import describe_device, resolve_device
from ctkit.solving.registry import built_in, find_solver

TRAINING_STEPS, STEPS = 20, 8
IMAGE_TOLERANCE, AMPLIFIED_TOLERANCE = 1e-3, 3e-2
HEADROOM_TOLERANCE = 0.1  # a GPU draws other random numbers, and may train in bfloat16


def simulate_splits():
    for seed, (name, count) in enumerate({"train": 16, "val": 3, "test": 3}.items()):
        ctkit.phantom("breast", "images.h5", count=count, size=64, seed=seed)
        ctkit.project("images.h5", "clean.h5", geometry="breast", device="cpu")
        ctkit.simulate_noise("clean.h5", f"{name}.h5", i0=1e4)


def read(path, dataset):
    with h5py.File(path) as file:
        return file[dataset][()]


def compare(name, gpu):
    """How far the images differ under the same weights, and the two trainings' headroom."""
    cls, method, gap = find_solver(name).cls, {"solver": name}, 0.0
    if cls.trainable:
        headrooms = []
        for device in ("cpu", gpu):
            options = {"solver": name, "steps": TRAINING_STEPS, "device": device}
            ctkit.train("train.h5", "model.h5", val="val.h5", **options)
            headrooms.append(read("model.h5", "curve/val_hr")[-1])
        method, gap = {"model": "model.h5"}, headrooms[1] - headrooms[0]
    images = []
    for device in ("cpu", gpu):
        ctkit.reconstruct("test.h5", "out.h5", **method, steps=STEPS, device=device)
        images.append(read("out.h5", "image"))
    error = np.linalg.norm(images[1] - images[0]) / np.linalg.norm(images[0])
    amplifies = cls.amplifies_rounding or cls.physics == "per-scene"
    limit = AMPLIFIED_TOLERANCE if amplifies else IMAGE_TOLERANCE
    agrees = error < limit and abs(gap) < HEADROOM_TOLERANCE
    return agrees, f"images differ by {error:.1e}, and validation headroom by {gap:+.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("solvers", nargs="*", default=sorted(set(built_in()) - {"ram-zeroshot"}))
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    gpu, failed = resolve_device(options.device), []
    print("Comparing the CPU with", describe_device(gpu))
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        simulate_splits()
        for name in options.solvers:
            began = time.monotonic()
            try:
                agrees, finding = compare(name, gpu)
            except Exception:
                agrees, finding = False, traceback.format_exc()
            failed += [] if agrees else [name]
            verdict, seconds = "ok" if agrees else "FAILED", time.monotonic() - began
            print(f"{verdict:6} {name:22} {seconds:4.0f} s  {finding}", flush=True)
    if failed:
        sys.exit(f"These solvers failed: {', '.join(failed)}.")


if __name__ == "__main__":
    try:
        main()
    except ctkit.CtkitError as error:
        sys.exit(f"error: {error}")
