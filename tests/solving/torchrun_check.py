"""Two training processes against one. tools/check_torchrun.sh runs all of it, in a new folder."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np

import ctkit

SOLVER = '''
import os, signal, time
from torch import nn
from ctkit import LearnedSolver
from ctkit.solving import budget

RANK = int(os.environ.get("RANK", 0))

class Uneven(LearnedSolver):
    """One layer is never used, one in even steps, and one only by some cases."""

    name = "uneven"
    learning_rate = 0.01
    batch_size = 3
    gradient_clip = 0.0
    update_rule = "adam"  # SOAP's eigenvectors amplify the rounding of the sums

    def build(self):
        names = ("always", "never", "even", "some")
        return nn.ModuleDict({name: nn.Conv2d(1, 1, 3, padding=1) for name in names})

    def predict(self, sinogram, A):
        return A.fbp(sinogram) + 0.1 * self.network["always"](A.fbp(sinogram))

    def loss(self, batch):
        fault = os.environ.get("FAULT") if RANK == 1 else None
        if fault == "slow" and batch.step >= 25:
            time.sleep(600)
        if os.environ.get("FAULT") == "kill" and batch.step == 22:
            later = budget.now("own") + 1e4  # so that a checkpoint falls due
            budget.now = lambda _: later
        if fault == "kill" and batch.step >= 26:
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "crash" and batch.step >= 2:
            1 / 0
        total = 0
        for image, truth in zip(self.predict(batch.sinogram, batch.A), batch.truth):
            if batch.step % 2 == 0:
                image = image + 0.1 * self.network["even"](image)
            if int(1e4 * truth.mean()) % 2:
                image = image + 0.1 * self.network["some"](image)
            # Only one process has the case that spoils step 4.
            bad = batch.step == 4 and (RANK == 1 or "RANK" not in os.environ)
            total = total + (image - truth).square().mean() * (float("nan") if bad else 1)
        return total / len(batch.truth)
'''
SMALL = {"batch_size": 3, "precision": "float32", "update_rule": "adam"}


def prepare():
    """Seven cases: a pass has two batches of three, and one that leaves a process idle."""
    Path("uneven.py").write_text(SOLVER)
    for seed, (name, count) in enumerate({"train": 7, "val": 2}.items()):
        ctkit.phantom("ellipses", "images.h5", count=count, size=16, seed=seed)
        ctkit.project("images.h5", f"{name}.h5", geometry="breast", device="cpu")


def alone(output, **options):
    ctkit.train("train.h5", output, val="val.h5", device="cpu", threads=1, **options)
    return read(output)


def together(output, *words, fault="", succeeds=True):
    """What two processes under torchrun say on standard error."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} -m ctkit train"
    train = f"train.h5 --val val.h5 --device cpu --threads 1 -o {output}"
    done = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *f"{launch} {train}".split(), *words],
        env=os.environ | {"FAULT": fault, "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert (done.returncode == 0) == succeeds, done.stderr
    assert len(done.stdout.splitlines()) == succeeds  # only the leader prints the result
    return done.stdout + done.stderr


def read(path):
    with h5py.File(path) as file:
        arrays = {f"{g}/{key}": file[g][key][()] for g in ("weights", "curve") for key in file[g]}
        return dict(file.attrs) | arrays


def largest_difference(a, b):
    return max(np.abs(a[key] - b[key]).max() for key in a if key.startswith("weights/"))


def check_same_weights():
    one = alone("one.h5", steps=45, solver="uneven.py")
    said = together("two.h5", "--solver", "uneven.py", "--steps", "45")
    two = read("two.h5")
    assert (one["processes"], two["processes"], two["best_step"]) == (1, 2, one["best_step"])
    difference = largest_difference(one, two)
    assert difference < 1e-5
    # Adam hardly notices a gradient's scale, but the loss has the same weights in its sum.
    np.testing.assert_allclose(two["curve/loss"], one["curve/loss"], rtol=1e-4)
    assert said.count("1 of 45 steps had a non-finite loss") == said.count("kept step") == 1
    assert not list(Path().glob("*.checkpoint"))
    return f"weights within {difference:.1e} of one process's"


def check_a_built_in_solver():
    one = alone("one-lpd.h5", solver="learned-primal-dual", steps=6, settings=SMALL)
    sets = [f"--set={key}={value}" for key, value in SMALL.items()]
    together("two-lpd.h5", "--solver", "learned-primal-dual", "--steps", "6", *sets)
    two = read("two-lpd.h5")
    np.testing.assert_allclose(two["curve/val_hr"], one["curve/val_hr"], atol=1e-4)
    np.testing.assert_allclose(two["curve/loss"], one["curve/loss"], rtol=1e-4)
    return f"learned-primal-dual: weights within {largest_difference(one, two):.1e}"


def check_resuming():
    words = ["--solver", "uneven.py", "--steps", "45", "--resume"]
    together("resumed.h5", *words, fault="kill", succeeds=False)
    assert not Path("resumed.h5").exists()
    assert together("resumed.h5", *words).count("resuming at step 23") == 1
    assert largest_difference(read("resumed.h5"), read("two.h5")) == 0
    return "a run whose second process was killed resumes to the same weights"


def check_one_slow_process():
    together("late.h5", "--solver", "uneven.py", "--budget", "15s", fault="slow")
    assert (read("late.h5")["status"], read("late.h5")["steps"]) == ("ok", 20)
    return "one process that outruns the budget stops both, and the best checkpoint is kept"


def check_a_crash():
    said = together("none.h5", "--solver", "uneven.py", fault="crash", succeeds=False)
    assert said.count("ZeroDivisionError") == 1
    assert not Path("none.h5").exists()
    return "a crash in the second process is reported, and nothing is written"


if __name__ == "__main__":
    prepare()
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            print(f"ok: {check()}", flush=True)
