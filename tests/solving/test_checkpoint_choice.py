"""What chooses a training's checkpoint."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from support import save_noisy_scans
from torch import nn

import ctkit
from ctkit import CtkitError, LearnedSolver

ERROR = """
def error(image, truth):
    return abs(image - truth).mean()

error.higher_is_better = {}
"""


class Smoothing(LearnedSolver):
    name = "smoothing"
    symmetries = "none"

    def build(self):
        return nn.Conv2d(1, 1, 3, padding=1)

    def predict(self, sinogram, A):
        return A.fbp(sinogram) + self.network(A.fbp(sinogram))


class Unsupervised(Smoothing):
    needs_truth = False

    def loss(self, batch):
        return (batch.A(self.predict(batch.sinogram, batch.A)) - batch.sinogram).square().mean()


@pytest.fixture(autouse=True)
def files(write):
    for seed, name in enumerate(["train", "val"]):
        save_noisy_scans(Path(f"{name}.h5"), 2, seed, views=24)
        save_noisy_scans(Path(f"whole-{name}.h5"), 2, seed, truth=False, views=24)
        ctkit.degrade(f"whole-{name}.h5", f"measured-{name}.h5", hold_out=0.25)


def train(scans="train.h5", val="val.h5", solver=Smoothing, **options):
    summary = ctkit.train(scans, "model.h5", val=val, solver=solver, steps=40, threads=1, **options)
    ctkit.reconstruct(val, "recon.h5", model="model.h5", solver=solver)
    with h5py.File("model.h5") as file:
        curve = dict(zip(file["curve/step"][1:], file["curve/val_metric"][1:], strict=True))
        return summary, curve, file.attrs["best_step"]


def on_the_board(scans, metric):
    ctkit.score("recon.h5", "scores.h5", scans=scans)
    return ctkit.rank("scores.h5", metric=metric)[0][metric]


@pytest.mark.parametrize(("metric", "best"), [("ssim", max), ("rmse", min)])
def test_the_checkpoint_is_the_best_by_the_figure_that_score_gives(metric, best):
    summary, curve, kept = train(metric=metric)
    assert kept == best(curve, key=curve.get) and f"validation {metric.upper()}" in summary
    assert curve[kept] == pytest.approx(on_the_board("val.h5", metric), rel=1e-5)


def test_a_function_of_the_user_chooses_in_its_own_direction(write):
    kept = []
    for higher_is_better in (False, True):
        write("mine.py", ERROR.format(higher_is_better))
        kept.append(train(metric="mine.py:error")[2])
    assert kept == [40, 20]


@pytest.mark.parametrize(
    ("scans", "solver"), [("train.h5", Smoothing), ("measured-train.h5", Unsupervised)]
)
def test_without_a_truth_the_held_out_views_choose(scans, solver):
    summary, curve, kept = train(scans, "measured-val.h5", solver)
    assert "held-out headroom" in summary and kept == max(curve, key=curve.get)
    assert curve[kept] == pytest.approx(on_the_board("measured-val.h5", "hr_held_out"), abs=1e-5)


def test_with_neither_the_loss_chooses_and_a_metric_is_refused():
    summary, curve, _ = train("whole-train.h5", "whole-val.h5", Unsupervised)
    assert "validation loss" in summary and np.isnan(list(curve.values())).all()
    with pytest.raises(CtkitError, match=r"whole-val\.h5 holds no truth"):
        train("whole-train.h5", "whole-val.h5", Unsupervised, metric="ssim")


def test_a_training_goes_on_only_by_its_own_metric(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("ctkit.solving.training.train.write_model", lambda *_: 1 / 0)
        train(metric="ssim")
    with pytest.raises(CtkitError, match="other --metric"):
        train(resume=True)
    assert "SSIM" in train(metric="ssim", resume=True)[0]
