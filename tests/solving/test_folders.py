"""A folder of scans with different arcs is reconstructed as one run."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from support import run, save_noisy_scans

import ctkit
from ctkit import CtkitError, Solver
from ctkit.files.runs import IDENTITY

VIEWS = {"a": 8, "b": 24, "c": 12}
CLOCK = {"now": 0.0}


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, (name, views) in enumerate(VIEWS.items()):
        save_noisy_scans(Path(f"scans/{name}.h5"), 2, seed, views=views)


def read(path):
    with h5py.File(path) as file:
        return dict(file.attrs) | {name: file[name][()] for name in ("image", "per_case/steps")}


def test_each_file_gets_the_images_that_it_gets_alone():
    ctkit.reconstruct("scans", "recon/", solver="sirt", steps=3)
    for name in VIEWS:
        ctkit.reconstruct(f"scans/{name}.h5", "alone.h5", solver="sirt", steps=3)
        together, alone = read(f"recon/{name}.h5"), read("alone.h5")
        assert np.array_equal(together["image"], alone["image"])
        assert together[IDENTITY] == alone[IDENTITY]
    ctkit.reconstruct("scans", "recon/", solver="fbp")
    assert {read(path)["solver"] for path in Path("recon").iterdir()} == {"fbp"}


class Slow(Solver):
    """A step takes a simulated second for each view."""

    name = "slow"

    def reconstruct(self, sinogram, context):
        for _ in context.steps(10_000):
            CLOCK["now"] += sinogram.shape[1]
        return context.A.fbp(sinogram)


def test_all_files_share_one_budget_and_get_the_same_steps(monkeypatch):
    CLOCK["now"] = 0.0
    monkeypatch.setattr("ctkit.solving.budget.now", lambda _: CLOCK["now"])
    ctkit.reconstruct("scans", "recon/", solver=Slow, budget=9000, batch_size=1)
    files = [read(f"recon/{name}.h5") for name in VIEWS]
    assert {file["status"] for file in files} == {"ok"}
    assert len({steps for file in files for steps in file["per_case/steps"]}) == 1
    assert 4000 < CLOCK["now"] <= 9000


class Failing(Solver):
    name = "failing"

    def reconstruct(self, sinogram, context):
        if sinogram.shape[1] == min(VIEWS.values()):
            raise CtkitError("too few views.")
        return context.A.fbp(sinogram)


def test_a_failure_in_the_last_file_leaves_what_was_there():
    with pytest.raises(CtkitError, match="too few views"):
        ctkit.reconstruct("scans", "recon/", solver=Failing)
    assert not Path("recon").exists()
    ctkit.reconstruct("scans", "recon/", solver="fbp")
    with pytest.raises(CtkitError, match="too few views"):
        ctkit.reconstruct("scans", "recon/", solver=Failing)
    assert [read(path)["solver"] for path in Path("recon").iterdir()] == ["fbp"] * 3


@pytest.mark.parametrize(
    ("output", "flags", "words"),
    [
        ("recon.h5", {}, "Give -o a folder"),
        (None, {}, "Give -o a folder"),
        ("scans", {}, "also an input"),
        ("recon/", {"shard": "1/2"}, "--shard divides one file"),
    ],
)
def test_wrong_usage_is_refused(output, flags, words):
    with pytest.raises(CtkitError, match=words):
        ctkit.reconstruct("scans", output, solver="fbp", **flags)


def test_one_file_is_not_written_under_the_name_of_a_folder():
    with pytest.raises(CtkitError, match="names a folder"):
        ctkit.reconstruct("scans/a.h5", "recon/", solver="fbp")


def test_a_model_learns_from_a_folder_and_names_the_file_that_it_cannot_serve():
    val = save_noisy_scans(Path("val.h5"), 2, seed=9)
    ctkit.train("scans", "model.h5", val=val, solver="manduca-bilateral", steps=1)
    ctkit.reconstruct("scans", "recon/", model="model.h5")
    assert len(list(Path("recon").iterdir())) == 3
    save_noisy_scans(Path("scans/d.h5"), 1, views=4, size=12)
    with pytest.raises(CtkitError, match=r"model\.h5 on scans/d\.h5: .*--any-geometry"):
        ctkit.reconstruct("scans", "other/", model="model.h5")


@pytest.mark.slow
def test_a_job_of_a_study_takes_a_folder_too():
    words = ["reconstruct", "scans", "--solver", "sirt", "--steps", 3]
    run("study", "job", "--", "ctkit", *words, "-o", "job/")
    run(*words, "-o", "plain/")
    for name in VIEWS:
        assert np.array_equal(read(f"job/{name}.h5")["image"], read(f"plain/{name}.h5")["image"])
        with ctkit.Images(f"job/{name}.h5") as images:
            assert images.history[-1]["inputs"][0]["name"] == f"scans/{name}.h5"
