"""Loading, running and training solvers, with tiny ones as a user would write them."""

import json
import math
import platform
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest
from support import run, save_noisy_scans

import ctkit
from ctkit import CtkitError, Projector, Solver, param
from ctkit.files.models import ModelFile
from ctkit.solving import budget, registry

TINY = """
import os, signal, time
from torch import nn
from ctkit import LearnedSolver, param
from ctkit.solving import budget

class Tiny(LearnedSolver):
    name = "tiny"
    learning_rate = 0.01
    width = param(3, "Channels.", low=1)
    poison = param(0, "Every so many steps, the loss is NaN.")

    def build(self):
        first, last = nn.Conv2d(1, self.width, 3, padding=1), nn.Conv2d(self.width, 1, 1)
        return nn.Sequential(first, nn.BatchNorm2d(self.width), nn.Dropout(0.1), last)

    def predict(self, sinogram, A):
        return A.fbp(sinogram) + 0.1 * self.network(A.fbp(sinogram))

    def loss(self, batch):
        if os.environ.get("DIE_AT") == str(batch.step + 1):
            later = budget.now("own") + 1e4  # so that a checkpoint falls due
            budget.now = lambda _: later
        if os.environ.get("DIE_AT") == str(batch.step):
            os.kill(os.getpid(), signal.SIGKILL)
        bad = self.poison and batch.step % self.poison == 0
        return super().loss(batch) * (float("nan") if bad else 1)

class Blind(Tiny):
    name = "blind"
    needs_truth = False

    def loss(self, batch):
        assert batch.truth.numel() == 0
        return (batch.A(self.predict(batch.sinogram, batch.A)) - batch.sinogram).square().mean()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny.py").write_text(TINY)
    for seed, name in enumerate(("train", "val", "test")):
        save_noisy_scans(tmp_path / f"{name}.h5", seed=seed)


def train(output="model.h5", scans="train.h5", **options):
    options = {"val": "val.h5", "solver": "tiny.py:tiny", "steps": 5, "threads": 1} | options
    ctkit.train(scans, output, device="cpu", **options)
    return read(output)


def reconstruct(scans="test.h5", **options):
    ctkit.reconstruct(scans, "out.h5", device="cpu", **options)
    return read("out.h5")


def read(path):
    with h5py.File(path) as file:
        found = dict(file.attrs)
        file.visititems(
            lambda name, item: found.update({name: item[()]} if hasattr(item, "shape") else {})
        )
    return found


def same_weights(a, b):
    keys = [key for key in a if key.startswith("weights/")]
    return keys and all(np.array_equal(a[key], b[key]) for key in keys)


class Clock:
    """Stands in for the time, so that pacing is tested without waiting or luck."""

    def __init__(self, monkeypatch):
        self.now = 0.0
        monkeypatch.setattr(budget, "now", lambda _: self.now)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("20m", 1200), ("1h 30min", 5400), ("0.5", 0.5), (None, math.inf)],
)
def test_budgets(text, seconds):
    assert budget.parse_budget(text) == seconds


@pytest.mark.parametrize("text", ["", "0s", "-1m", "1,5m", "5 days", "1h30", "nan"])
def test_bad_budgets(text):
    with pytest.raises(CtkitError, match="not a budget"):
        budget.parse_budget(text)


def test_set_beats_config_beats_preset(tmp_path):
    (tmp_path / "c.toml").write_text("Iterations = 3\nstrength = 2\n")
    options = {"solver": "manhart-pwls-tv", "preset": "mayo", "config": "c.toml"}
    found = json.loads(reconstruct(settings={"iterations": "2"}, **options)["parameters"])
    assert (found["iterations"], found["strength"], found["gamma"]) == (2, 2.0, 0.5)


def test_a_setting_that_the_tuning_replaces_is_named(write, caplog):
    tuned = write("tuned/settings.toml", "iterations = 3").parent
    write("tuned/seen.txt", "0" * 64)
    settings = {"Iterations": "2", "strength": "2"}
    found = reconstruct(solver="manhart-pwls-tv", settings=settings, tuned=tuned)
    assert json.loads(found["parameters"])["iterations"] == 3
    assert "--tuned wins over --set, and gives iterations=3." in caplog.messages


@pytest.mark.parametrize(
    ("value", "message"),
    [("2.5", "whole number"), ("-1", "at least 0"), (True, "whole"), ("nan", "whole")],
)
def test_a_bad_value_is_refused(value, message):
    with pytest.raises(CtkitError, match=f"iterations must be .*{message}"):
        reconstruct(solver="sirt", settings={"iterations": value})


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"steps": 0}, "--steps must be above 0"),
        ({"batch_size": -1}, "--batch-size must be above 0"),
        ({"settings": ["iterations=3"]}, "as a dictionary"),
    ],
)
def test_python_names_a_bad_argument_and_blames_no_file(given, cause):
    with pytest.raises(CtkitError, match=cause):
        ctkit.reconstruct("scans.h5", "images.h5", solver="sirt", **given)
    if "batch_size" not in given:
        with pytest.raises(CtkitError, match=cause):
            ctkit.train("scans.h5", "model.h5", val="val.h5", solver="itnet", **given)


def test_a_solver_cannot_reach_the_truth_or_spoil_the_hashes():
    class Spy(Solver):
        def reconstruct(self, sinogram, context):
            handed.extend(type(value) for value in [*vars(context).values(), *vars(self).values()])
            sinogram[:] = 0
            return context.A.fbp(sinogram)

    handed = []
    hashes = reconstruct(solver=Spy)["per_case/measurement_hash"]
    assert set(handed) <= {Projector, budget.Deadline, list, frozenset, int, bool, type(None)}
    assert list(hashes) == list(read("test.h5")["per_case/measurement_hash"])


def test_a_solver_that_ignores_the_budget_is_stopped_and_unranked():
    class Stuck(Solver):
        def reconstruct(self, sinogram, context):
            while True:
                try:
                    time.sleep(600)
                except Exception:
                    continue

    found = reconstruct(solver=Stuck, budget="0.2s", batch_size=2)
    assert (found["status"], set(found["per_case/status"])) == ("dnf", {b"dnf"})
    ctkit.score(["out.h5"], "scores.h5", scans=["test.h5"])
    assert [(row["rank"], row["status"]) for row in ctkit.rank(["scores.h5"])] == [(None, "dnf")]


@pytest.mark.parametrize("set_up", [0, 160])
def test_an_iterative_solver_paces_itself_and_its_steps_repeat_the_run(monkeypatch, set_up):
    clock = Clock(monkeypatch)

    class Counting(Solver):
        def reconstruct(self, sinogram, context):
            clock.now = max(clock.now, set_up)  # once, as for tables that are kept
            image = context.A.fbp(0 * sinogram)
            for _ in context.steps(10_000):
                clock.now += len(sinogram)
                image += 1
            return image

    paced = reconstruct(solver=Counting, budget=1000, batch_size=1 if set_up else 2)
    assert paced["status"] == "ok"
    assert 750 < clock.now <= 1000
    assert (paced["image"] == paced["steps"]).all()
    assert np.array_equal(
        reconstruct(solver=Counting, steps=paced["steps"])["image"], paced["image"]
    )


def annealing(clock, wanted, set_up=0, seconds_a_case=1):
    """A solver whose image is 0 only at the end of its schedule."""

    class Annealing(Solver):
        def reconstruct(self, sinogram, context):
            clock.now = max(clock.now, set_up)
            count = context.plan(wanted)
            for step in context.steps(count):
                clock.now += seconds_a_case * len(sinogram)
                level = 1 - (step + 1) / count
            return context.A.fbp(0 * sinogram) + level

    return Annealing


@pytest.mark.parametrize("batch_size", [1, 2, 16])
@pytest.mark.parametrize("set_up", [0, 100])
@pytest.mark.parametrize("wanted", [5, 60, 10_000])
def test_a_planned_schedule_reaches_its_end_within_the_budget(
    monkeypatch, batch_size, set_up, wanted
):
    clock = Clock(monkeypatch)
    paced = reconstruct(solver=annealing(clock, wanted, set_up), budget=1000, batch_size=batch_size)
    assert paced["status"] == "ok"
    assert not paced["image"].any()
    assert set(paced["per_case/steps"]) == {paced["steps"]}
    assert paced["steps"] == wanted or 700 < clock.now <= 1000
    cut_short = json.loads(paced["history"][-1])["settings"]["cut_short"]
    assert cut_short == (wanted == 10_000) == (paced["steps"] < wanted)


def test_a_schedule_that_is_cut_off_after_one_step_is_planned_again(monkeypatch):
    slow = annealing(Clock(monkeypatch), 50, seconds_a_case=96)
    paced = reconstruct(solver=slow, budget=1000, batch_size=5)
    assert (paced["status"], paced["steps"]) == ("ok", 1)
    assert not paced["image"].any()


HUNGRY = """
from resource import RUSAGE_SELF, getrusage
import torch
from ctkit import Solver

class Hungry(Solver):
    name = "hungry"
    uses_torch = True

    def reconstruct(self, sinogram, context):
        for _ in range(30):
            before = getrusage(RUSAGE_SELF).ru_minflt
            torch.ones(2**24)  # 16,384 pages
            print(getrusage(RUSAGE_SELF).ru_minflt - before, file=open("faults.txt", "a"))
        return context.A.fbp(sinogram)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is set")
def test_large_tensors_reuse_their_pages(write):
    # In its own process, because other tests run out of memory, which undoes the setting.
    solver = write("hungry.py", HUNGRY)
    run("reconstruct", "test.h5", "--solver", f"{solver}:hungry", "--device", "cpu", "-o", "out.h5")
    settled = np.loadtxt("faults.txt")[15:]  # the heap grows for about ten rounds first
    assert np.median(settled) < 16


def test_a_solver_that_amplifies_rounding_gets_one_case_at_a_time():
    class Touchy(Solver):
        amplifies_rounding = True

        def reconstruct(self, sinogram, context):
            return 0 * context.A.fbp(sinogram) + len(sinogram)

    assert (reconstruct(solver=Touchy, batch_size=4)["image"] == 1).all()


def test_so_does_its_validation(tmp_path):
    touchy = """
class Touchy(Tiny):
    name = "touchy"
    amplifies_rounding = True

    def infer(self, sinogram, A, context):
        assert len(sinogram) == 1
        return super().infer(sinogram, A, context)
"""
    (tmp_path / "tiny.py").write_text(TINY + touchy)
    assert train(solver="tiny.py:touchy", steps=1)["status"] == "ok"


def test_images_record_the_solvers_axes_and_both_seeds():
    model = train(seed=3)
    found = reconstruct(model="model.h5", solver="tiny.py:tiny", seed=4)
    assert [found[key] for key in ("family", "physics", "prior")] == [
        "custom",
        "none",
        "supervised",
    ]
    assert (found["seed"], found["train_seed"], found["train_seconds"]) == (4, 3, model["seconds"])
    assert "train_seed" not in reconstruct(solver="fbp")


def test_running_out_of_memory_shrinks_the_batch(caplog):
    class Greedy(Solver):
        fits = param(2, "Cases that fit.")

        def reconstruct(self, sinogram, context):
            if len(sinogram) > self.fits:
                raise RuntimeError("CUDA out of memory")
            return context.A.fbp(sinogram)

    assert np.allclose(
        reconstruct(solver=Greedy)["image"], reconstruct(solver="fbp")["image"], atol=1e-7
    )
    assert "--batch-size 2" in caplog.text
    with pytest.raises(CtkitError, match="--device"):
        reconstruct(solver=Greedy, settings={"fits": 0})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", r"mine\.py, line 5: ZeroDivisionError"),
        ("return (", r"mine\.py, line 5: SyntaxError"),
        ("return sinogram", r"must return real numbers of the shape \(5, 16, 16\)"),
    ],
)
def test_a_fault_in_a_users_solver_is_one_message(tmp_path, body, message):
    head = "import ctkit\nclass Mine(ctkit.Solver):\n name = 'mine'\n"
    head += " def reconstruct(self, sinogram, context):\n"
    (tmp_path / "mine.py").write_text(f"{head}  {body}\n")
    with pytest.raises(CtkitError, match=message):
        reconstruct(solver="mine.py")


@pytest.mark.parametrize("solver", ["tiny.py", "tiny.py:"])
def test_a_family_file_needs_a_name(solver):
    with pytest.raises(CtkitError, match=r"tiny\.py:tiny"):
        train(solver=solver)


def test_another_package_adds_a_solver(tmp_path, monkeypatch):
    (tmp_path / "extra-1.dist-info").mkdir()
    (tmp_path / "extra-1.dist-info/METADATA").write_text("Name: extra\nVersion: 1\n")
    (tmp_path / "extra-1.dist-info/entry_points.txt").write_text(
        "[ctkit.solvers]\ntiny = tiny:Tiny\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert "tiny" in [row["name"] for row in ctkit.solvers()]
    train(solver="tiny")
    assert reconstruct(model="model.h5")["solver"] == "tiny"


def test_a_model_never_runs_code_that_it_names(tmp_path):
    train()
    with pytest.raises(CtkitError, match="--solver FILE"):
        reconstruct(model="model.h5")
    (tmp_path / "trap.py").write_text("open('sprung', 'w')")
    with h5py.File("model.h5", "r+") as file:
        file.attrs.update(solver="trap.py", solver_installed=1)
    with pytest.raises(CtkitError, match="no solver"):
        reconstruct(model="model.h5")
    assert not (tmp_path / "sprung").exists()


def test_a_model_refuses_what_does_not_fit(tmp_path, caplog):
    train()
    options = {"model": "model.h5", "solver": "tiny.py:tiny"}
    with pytest.raises(CtkitError, match="Leave width as trained"):
        reconstruct(settings={"width": 4}, **options)
    with pytest.raises(CtkitError, match="is a model of tiny, not of blind"):
        reconstruct(model="model.h5", solver="tiny.py:blind")
    larger = save_noisy_scans(tmp_path / "larger.h5", size=20)
    with pytest.raises(CtkitError, match="--any-geometry"):
        reconstruct(larger, **options)
    assert reconstruct(larger, any_geometry=True, **options)["image"].shape == (5, 20, 20)
    (tmp_path / "tiny.py").write_text(TINY + "# edited")
    reconstruct(**options)
    assert "has changed since" in caplog.text


def test_the_kept_checkpoint_is_the_best_by_the_scorers_own_metric():
    model = train(steps=90, settings={"learning_rate": 1.0, "symmetries": "train"})
    curve = dict(zip(model["curve/step"][1:], model["curve/val_hr"][1:], strict=True))
    assert len(curve) > 3
    assert model["best_step"] == max(curve, key=curve.get)
    reconstruct("val.h5", model="model.h5", solver="tiny.py:tiny")
    ctkit.score(["out.h5"], "scores.h5", scans=["val.h5"])
    (row,) = ctkit.rank(["scores.h5"])
    assert row["hr_raw"] == pytest.approx(max(curve.values()), abs=1e-6)
    assert row["seen"] == 5


def test_other_slices_of_a_training_patient_are_flagged():
    train()
    with h5py.File("test.h5", "r+") as file:
        file["group_id"][1] = "train-3"
    reconstruct(model="model.h5", solver="tiny.py:tiny")
    seen = [row["seen"] for row in ctkit.score("out.h5", scans="test.h5")]
    assert seen == [False, True, False, False, False]


def test_a_worse_later_checkpoint_is_not_kept(monkeypatch):
    results = ({"val_hr": hr, "merit": hr} for hr in [0, 0.1, 0.5, 0.9, 0.1, 0.5, 0.2])
    monkeypatch.setattr("ctkit.solving.training.trainer.validate", lambda *_: next(results))
    early, late = train("early.h5", steps=40), train(steps=60)
    assert (early["best_step"], late["best_step"], late["steps"]) == (40, 40, 60)
    assert same_weights(early, late)


@pytest.mark.slow
def test_a_budgeted_run_is_repeated_by_its_steps():
    timed = train(steps=None, budget="3s")
    assert timed["status"] == "ok"
    again = {"steps": int(timed["steps"])}
    with ModelFile("model.h5") as file:
        # A pause of the machine can thin validation, and the manual has a rule for each case.
        if file.history[-1]["settings"]["validation_thinned"]:
            again = {"steps": int(timed["best_step"]), "settings": {"validation_gap": 0}}
    assert same_weights(timed, train(**again))
    assert not same_weights(timed, train(**again, seed=1))


def test_a_budget_too_short_to_train_gives_dnf_all_the_way():
    assert train(budget="1e-6s")["status"] == "dnf"
    assert reconstruct(model="model.h5", solver="tiny.py:tiny")["status"] == "dnf"


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    line = "train train.h5 --val val.h5 --solver tiny.py:tiny --steps 45 --threads 1 --device cpu"
    with monkeypatch.context() as patch:
        patch.setenv("DIE_AT", "26")
        words = [sys.executable, "-m", "ctkit", *line.split(), "-o", "model.h5"]
        killed = subprocess.run(words, capture_output=True, text=True)
    assert killed.returncode == 1 and "ended by signal 9" in killed.stderr
    assert not (tmp_path / "model.h5").exists()
    with pytest.raises(CtkitError, match="other seed"):
        train(steps=45, resume=True, seed=1)
    resumed = train(steps=45, resume=True)
    assert "resuming at step 26" in caplog.text
    unbroken = train("unbroken.h5", steps=45)
    assert same_weights(resumed, unbroken)
    assert np.array_equal(resumed["curve/loss"], unbroken["curve/loss"], equal_nan=True)
    assert not list(tmp_path.glob("*.checkpoint"))


def test_a_non_finite_loss_is_reported_and_never_saved(tmp_path, caplog):
    with pytest.raises(CtkitError, match="never finite"):
        train(settings={"poison": 1})
    assert not list(tmp_path.glob("model*"))
    model = train(steps=6, settings={"poison": 3})
    assert "2 of 6 steps had a non-finite loss" in caplog.text
    assert all(np.isfinite(model[key]).all() for key in model if key.startswith("weights/"))


def test_training_without_truth_on_several_geometries(tmp_path):
    files = [
        save_noisy_scans(tmp_path / "a.h5", truth=False, seed=5),
        save_noisy_scans(tmp_path / "b.h5", truth=False, size=20, views=7),
    ]
    val = save_noisy_scans(tmp_path / "c.h5", truth=False, seed=6)
    with pytest.raises(CtkitError, match=r"a\.h5 holds no truth"):
        train(scans=files)
    model = train(scans=[*files, "train.h5"], val=val, solver="tiny.py:blind", steps=40)
    assert model["curve/val_loss"][-1] < model["curve/val_loss"][0]
    assert reconstruct(files[1], model="model.h5", solver="tiny.py:blind")["status"] == "ok"


def test_built_in_files_work_as_a_users_copy(tmp_path):
    (tmp_path / "copy.py").write_bytes(registry.built_in()["sirt"].read_bytes())
    copied = reconstruct(solver="copy.py:sirt", steps=3)["image"]
    assert np.array_equal(copied, reconstruct(solver="sirt", steps=3)["image"])
