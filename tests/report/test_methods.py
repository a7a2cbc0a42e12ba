"""The methods describe the test scans, whatever else the history of the scores holds."""

import json

import h5py
import numpy as np
import pytest

import ctkit
from ctkit.evaluate.boards.board import make_boards
from ctkit.evaluate.boards.load import read_parts
from ctkit.evaluate.known_metrics import BY_DEFAULT
from ctkit.files.hdf5 import write_texts
from ctkit.importers.source import OpenFiles
from ctkit.report.page.scans import describe_scans

TRAINING = [
    {"operation": "phantom", "settings": {"kind": "torso"}, "seed": 1},
    {"operation": "project", "settings": {"oversample": 1}},
    {"operation": "split", "settings": {"train": 7, "val": 1}, "seed": 0},
    {"operation": "train", "settings": {"solver": "net"}, "seed": 0},
]


@pytest.fixture(autouse=True)
def clean(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ctkit.phantom("ellipses", "images.h5", count=3, size=32)
    ctkit.project("images.h5", "clean.h5", geometry="breast", oversample=3)


def edit_history(path, change):
    with h5py.File(path, "r+") as file:
        steps = change([json.loads(text) for text in file["history"]])
        del file["history"]
        write_texts(file, "history", list(map(json.dumps, steps)))


def described(scans, change=None, is_trained=True):
    ctkit.reconstruct(scans, "entry.h5", solver="fbp")
    if is_trained:
        edit_history("entry.h5", lambda steps: [*steps[:-1], *TRAINING, steps[-1]])
    ctkit.score("entry.h5", "scores.h5", scans=scans)
    if change:
        edit_history("scores.h5", change)
    with OpenFiles() as files:
        (board,) = make_boards(read_parts("scores.h5", files, BY_DEFAULT), False, (), 0, BY_DEFAULT)
        return " ".join(list(describe_scans(board))[1:])


def test_simulated_scans():
    assert described("clean.h5") == (
        "They were simulated from images, with 3-fold oversampling, and without noise. The images "
        "were phantoms of the kind ellipses."
    )


def test_degraded_noisy_and_split_scans():
    ctkit.degrade("clean.h5", "worse.h5", views=4, scatter="0.001:0.002")
    ctkit.simulate_noise("worse.h5", "noisy.h5", i0=1e5, electronic_noise=5)
    ctkit.split("noisy.h5", "parts", train=1, val=0, test=["ellipses32-s0-00001"], seed=4)
    text = described("parts/test.h5")
    assert "with 3-fold oversampling. " in text and "(views 4, scatter 0.001 to 0.002)" in text
    assert "into 1 for training, 1 named for testing, with the seed 4." in text
    assert "100,000 incident photons a ray, with Poisson noise, and electronic noise of 5" in text


@pytest.mark.parametrize("truth", ["images.h5", "sirt.h5"])
def test_imported_scans_owe_nothing_to_the_history_of_their_truth(truth):
    ctkit.export("clean.h5", "geometry.toml")
    ctkit.reconstruct("clean.h5", "sirt.h5", solver="sirt")
    with h5py.File("clean.h5") as file:
        sinograms = file["sinogram"][()]
    np.save("measured.npy", np.random.default_rng(0).normal(sinograms, 0.01))
    ctkit.import_data("measured.npy", "test.h5", geometry="geometry.toml", truth=truth)
    of_the_truth = " Their truth is a reconstruction by sirt." * (truth == "sirt.h5")
    assert described("test.h5") == "They were imported as projections." + of_the_truth


def test_rebinned_scans():
    step = {"operation": "rebin", "settings": {"slice_mm": 3.0}}
    edit_history("clean.h5", lambda _: [step])
    assert (
        described("clean.h5") == "They were rebinned from helical projections into slices of 3 mm."
    )


@pytest.mark.parametrize("is_trained", [False, True])
def test_older_scores_are_described_only_where_the_history_is_plain(is_trained):
    def as_released(steps):
        del steps[-1]["settings"]["made_by"]
        return steps

    assert ("3-fold" in (text := described("clean.h5", as_released, is_trained))) != is_trained
    assert "own projector" not in text
