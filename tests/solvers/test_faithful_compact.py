"""The lesions that faithful-compact plants in training, and what they teach it."""

import sys

import pytest
import torch
from closed_forms import raster, scan

import ctkit
from ctkit import Projector, ScaledProjector
from ctkit.solving.registry import find_solver

SOLVER = find_solver("faithful-compact").cls


def test_planted_lesions_lie_in_tissue_and_their_probe_measures_contrast_alone():
    truth = torch.tensor(raster(128, [(1, 0, 0, 0.7, 0.7, 0), (1, 0.3, 0, 0.2, 0.2, 0)])).float()
    A = ScaledProjector(Projector(scan(size=128, field_mm=256)), 0.02)
    torch.manual_seed(0)
    lesions, probe = sys.modules[SOLVER.__module__].faint_lesions(truth[None, None], A)
    assert float((0.4 * lesions * probe).sum()) == pytest.approx(0.4)
    assert float(probe.sum()) == pytest.approx(0, abs=1e-4 * float(probe.abs().sum()))
    assert (lesions[0, 0][truth == 1] != 0).sum() > 0.8 * (lesions != 0).sum()


def test_it_has_fewer_than_a_thousand_weights_anywhere_in_its_search():
    most = {name: SOLVER.parameters()[name].search[1] for name in ("rounds", "channels")}
    assert SOLVER().parameter_count() <= SOLVER(**most).parameter_count() < 1000


@pytest.mark.slow
def test_fidelity_keeps_more_of_the_lesions_that_score_measures(tmp_path):
    for part, seed in (("train", 0), ("test", 1)):
        path = tmp_path / f"{part}.h5"
        ctkit.phantom("breast", path, count=8, size=48, seed=seed)
        if part == "test":
            ctkit.insert_lesions(path, path := tmp_path / "ill.h5", contrast=80, diameter=12)
        ctkit.project(path, tmp_path / "clean.h5", geometry="breast")
        ctkit.simulate_noise(tmp_path / "clean.h5", tmp_path / f"noisy-{part}.h5", i0=2e4)
    train, test, model, images = (
        tmp_path / f"{name}.h5" for name in ("noisy-train", "noisy-test", "model", "images")
    )

    def contrast(fidelity):
        method = {"solver": "faithful-compact", "settings": {"fidelity": fidelity}}
        ctkit.train(train, model, val=train, accept="overlap", steps=80, threads=1, **method)
        ctkit.reconstruct(test, images, model=model, steps=1, threads=1)
        return sum(row["lesion_contrast"] for row in ctkit.score(images, scans=test)) / 8

    assert contrast(4) > contrast(0) + 0.1
