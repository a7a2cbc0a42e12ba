"""Raw and corrected versions of one scan, and folders of scans with different arcs."""

import shutil

import numpy as np
import pytest
from support import save_scans

import ctkit
from ctkit import CtkitError, Projector
from ctkit.geometry import Geometry, even_angles
from ctkit.simulate.phantoms import PHANTOMS

GEOMETRY = Geometry(
    angles=even_angles(90, 180), bins=72, bin_mm=1, image_size=48, pixel_mm=1, beam="parallel"
)
TRUTH = np.array([PHANTOMS["torso"](48, np.random.default_rng(at)) for at in range(3)], "f4")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def versions(truth):
    sinograms = Projector(GEOMETRY)(TRUTH)
    sinograms[..., [25, 43]] += 0.08
    save_scans("full.h5", GEOMETRY, sinograms, truth)
    ctkit.degrade("full.h5", "raw.h5", hold_out=0.2)
    ctkit.correct("raw.h5", "corrected.h5", rings=True)
    for name in ("raw", "corrected"):
        ctkit.reconstruct(f"{name}.h5", f"from-{name}.h5", solver="fbp")
    return ["from-raw.h5", "from-corrected.h5"]


def test_raw_and_corrected_results_share_a_board_against_one_truth():
    entries = versions(TRUTH)
    rows = ctkit.score(entries, "scores.h5", scans="raw.h5")
    board = ctkit.rank("scores.h5")
    assert [row["solver"] for row in board] == ["fbp-corrected", "fbp"]
    assert board[0]["hr"] > board[1]["hr"] == 0
    assert (rows[0]["hr_held_out"], rows[-1]["hr_held_out"]) == (0, None)
    with pytest.raises(CtkitError, match="no held_out_error for fbp-corrected"):
        ctkit.stattest("scores.h5", metric="held_out_error")
    assert len(ctkit.rank("scores.h5", metric="hr_held_out", exclude="fbp-corrected")) == 1
    rows = ctkit.score(entries, scans="corrected.h5")
    assert rows[0]["solver"] == "fbp-raw" and rows[0]["hr_raw"] < 0

    ctkit.degrade("corrected.h5", "later.h5", views=30)
    ctkit.degrade("raw.h5", "sparse.h5", views=30)
    ctkit.reconstruct("later.h5", "from-later.h5", solver="fbp")
    with pytest.raises(CtkitError, match="run 'ctkit correct' last"):
        ctkit.score("from-later.h5", scans="sparse.h5")


def test_without_a_truth_they_share_only_a_picture():
    entries = versions(None)
    rows = ctkit.score(entries, scans="raw.h5")
    assert rows[-1]["status"] == "invalid" and "own held-out views" in rows[-1]["reason"]
    assert (
        ctkit.show(entries, "both.png", scans="raw.h5", cases=[1])[-1]["title"] == "fbp-corrected"
    )


@pytest.mark.parametrize("has_truth", [True, False])
def test_a_folder_of_arcs_is_one_entry(tmp_path, has_truth):
    for at, views in enumerate([slice(0, 60), slice(20, 90), slice(10, 55)]):
        geometry, own = GEOMETRY.with_views(views), TRUTH[at : at + 1]
        truth = own if has_truth else None
        save_scans("one.h5", geometry, Projector(geometry)(own), truth, ids=[f"disc-{at}"])
        ctkit.degrade("one.h5", f"scans/{at}.h5", hold_out=0.2)
        ctkit.reconstruct(f"scans/{at}.h5", f"sirt/{at}.h5", solver="sirt")
    rows = ctkit.score("sirt", "scores.h5", scans="scans")
    apart = [ctkit.score(f"sirt/{at}.h5", scans=f"scans/{at}.h5")[0] for at in range(3)]
    name = "hr" if has_truth else "hr_held_out"
    assert [row[name] for row in rows] == [row[name] for row in apart]
    assert [(row["solver"], row["n"]) for row in ctkit.rank("scores.h5")] == [("sirt", 3)]

    shutil.copytree("sirt", "short")
    (tmp_path / "short/1.h5").unlink()
    assert [row["status"] for row in ctkit.score("short", scans="scans")] == ["ok", "missing", "ok"]


def test_folders_keep_the_name_of_their_run_and_pool_its_seeds():
    for at, views in enumerate([slice(0, 60), slice(20, 90)]):
        geometry, own = GEOMETRY.with_views(views), TRUTH[at : at + 1]
        save_scans("one.h5", geometry, Projector(geometry)(own), own, ids=[f"disc-{at}"])
        ctkit.degrade("one.h5", f"scans/{at}.h5", views=30)
    for seed, folder in enumerate(("a/", "b/")):
        ctkit.reconstruct("scans", folder, solver="fbp", name="ours", seed=seed)
    ctkit.score(["a", "b"], "scores.h5", scans="scans")
    assert [(row["solver"], row["runs"]) for row in ctkit.rank("scores.h5")] == [("ours", 2)]
