import io
import re
import sys

import numpy as np
import pytest
from matplotlib import colormaps
from matplotlib.image import imread
from support import run, save_images, save_scans

import ctkit
from ctkit.checks.window import CLINICAL_WINDOW
from ctkit.errors import CtkitError, UsageError
from ctkit.geometry import Geometry, even_angles
from ctkit.report.panel_scores import BASELINE, panel_scores
from ctkit.report.show import show

GEOMETRY = Geometry(
    angles=even_angles(8, 180), bins=24, bin_mm=1, image_size=16, pixel_mm=1, beam="parallel"
)
TRUTH = np.full((6, 16, 16), 0.02, np.float32)


@pytest.fixture
def scans(tmp_path):
    return save_scans(tmp_path / "scans.h5", GEOMETRY, np.zeros((6, 8, 24)), TRUTH)


def where(picture, color):
    """The centre (row, column) of the one panel or patch that has this colour."""
    found = np.abs(picture[..., :3] - np.array(color)[:3]).max(axis=-1) < 1.5 / 255
    assert found.sum() > 10_000
    return np.median(np.argwhere(found), axis=0)


def test_panels_share_a_window_and_keep_their_orientation(tmp_path, scans):
    result = TRUTH.copy()
    result[:, :8, :8], result[:, 8:, 8:] = 0.024, np.nan
    file = save_images(tmp_path / r"$\bad{_x$.h5", result)
    rows = show(file, tmp_path / "a.png", scans=scans, cases=["case-2"])
    assert [row["title"] for row in rows] == ["truth", "FBP", file.stem, f"{file.stem} − truth"]
    picture = imread(tmp_path / "a.png")
    truth, patch = where(picture, [0.4] * 3), where(picture, [0.48] * 3)
    too_high = where(picture, colormaps["RdBu_r"](0.7))
    assert truth[1] < patch[1] == too_high[1] and patch[0] < too_high[0]
    assert patch[0] < where(picture, [230 / 255, 159 / 255, 0])[0]


def test_choice_of_cases_and_lone_files(tmp_path, scans):
    out, images = tmp_path / "a.png", save_images(tmp_path / "x.h5", TRUTH[:2])
    rows = show(scans, out, cases=["6", "case-0"])
    assert [row["case"] for row in rows[::3]] == ["case-5", "case-0"]
    assert [row["title"] for row in rows[:3]] == ["truth", "FBP", "sinogram"]
    assert [row["case"] for row in show(images, out)] == ["case-0", "case-1"]
    bare = save_scans(tmp_path / "bare.h5", GEOMETRY, np.zeros((6, 8, 24)))
    assert [row["title"] for row in show([images, bare], out)] == ["FBP", "x"] * 4


def test_refusals_leave_no_picture(tmp_path, scans):
    out = tmp_path / "a.png"
    other = save_images(tmp_path / "x.h5", TRUTH, measurement_hash=np.array(["0"] * 6))
    with pytest.raises(CtkitError, match="other measurements"):
        show(other, out, scans=scans)
    with pytest.raises(CtkitError, match="no case '7'"):
        show(scans, out, cases=["7"])
    with pytest.raises(UsageError, match="PNG"):
        show(scans, tmp_path / "a.svg")
    with pytest.raises(UsageError, match="does not fit"):
        show(scans, out, zoom=[(16, 0, 4)])
    assert not list(tmp_path.glob("*a.[ps]*"))


def test_the_command_works_in_a_pipe(tmp_path):
    images = save_images(tmp_path / "x.h5", TRUTH[:1]).read_bytes()
    done = run("show", "--window", 0, 0.1, stdin=images)
    where(imread(io.BytesIO(done.stdout)), [0.2] * 3)


@pytest.mark.parametrize("window", [("-160", "240"), ("soft-tissue",)])
def test_a_window_in_hu(tmp_path, window):
    water = save_images(tmp_path / "x.h5", TRUTH[:1])
    where(imread(io.BytesIO(run("show", water, "--window", *window).stdout)), [0.4] * 3)


def test_clinical_images_are_shown_as_soft_tissue_and_a_blind_window_is_named(tmp_path, caplog):
    water = save_images(tmp_path / "x.h5", TRUTH[:1] * 1.14, window=CLINICAL_WINDOW)
    show(water, tmp_path / "a.png")
    where(imread(tmp_path / "a.png"), [0.75] * 3)
    assert not caplog.text
    show(water, tmp_path / "a.png", window=(500, 900), units="hu")
    assert re.search(r"140 to 140.*--window", caplog.text)


def test_insets_enlarge_and_a_name_chooses_pdf(tmp_path, scans):
    result = TRUTH.copy()
    result[:, 2:4, 5:7] = 0.04
    file = save_images(tmp_path / "x.h5", result)
    words = ["show", file, "--scans", scans, "--case", 1, "--no-differences"]

    def bright(*more):
        picture = imread(io.BytesIO(run(*words, *more).stdout))
        return (np.abs(picture[..., :3] - 0.8).max(axis=-1) < 1.5 / 255).sum()

    # The spot is an eighth of the panel's side, and fills an inset of two fifths.
    assert bright("--zoom", 3, 6, 2, "--zoom", 12, 12, 4) / bright() == pytest.approx(11, rel=0.2)
    show(file, tmp_path / "a.pdf", scans=scans, cases=[1])
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_an_entry_that_score_refuses_is_shown_without_scores(tmp_path, caplog, monkeypatch):
    scores = {}

    def recorded(*arguments):
        scores.update(panel_scores(*arguments))
        return scores

    monkeypatch.setattr(sys.modules[show.__module__], "panel_scores", recorded)
    scans = tmp_path / "scans.h5"
    ctkit.phantom("torso", tmp_path / "torso.h5", count=2, size=32)
    ctkit.project(tmp_path / "torso.h5", scans, geometry="parallel")
    with ctkit.Scans(scans) as file:
        truth = file.read(range(2)).truth
    entries = [tmp_path / "sound.npy", tmp_path / "in-hu.npy"]
    np.save(entries[0], truth)
    np.save(entries[1], (truth / 0.02 - 1) * 1000)
    show(entries, tmp_path / "a.png", scans=scans, cases=["1"])
    assert {name for name, _ in scores} == {BASELINE, "sound"}
    assert "Hounsfield" in caplog.text
