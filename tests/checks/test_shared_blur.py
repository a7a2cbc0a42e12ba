"""An FBP of the full scan makes no board, and rightful references do."""

import numpy as np
import pytest
from support import SHARED, needs_shared, save_scans

import ctkit
from ctkit import Projector, RefusalError
from ctkit.geometry import Geometry, even_angles
from ctkit.simulate.phantoms import PHANTOMS

FULL = Geometry(
    angles=even_angles(160, 180), bins=96, bin_mm=1, image_size=64, pixel_mm=1, beam="parallel"
)
TRUTH = PHANTOMS["ellipses"](64, np.random.default_rng(0)).astype(np.float32)[None]
NOISE = np.random.default_rng(1).normal(0, 0.005, (2, 1, 160, 96)).astype(np.float32)
A = Projector(FULL)
NORMAL = A(TRUTH) + NOISE[0]
ALL, QUARTER = slice(None), slice(None, None, 4)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scored(scans="scans.h5", **flags):
    ctkit.reconstruct(scans, "fbp.h5", solver="fbp")
    return ctkit.score("fbp.h5", scans=scans, **flags)[0]


def save(sinograms, truth, views):
    save_scans("scans.h5", FULL.with_views(views), sinograms[:, views], truth)


@pytest.mark.parametrize("views", [QUARTER, slice(None, None, 8)])
def test_the_fbp_of_the_full_scan_is_refused_without_any_history(views):
    save(NORMAL, np.maximum(1.05 * A.fbp(NORMAL), 0), views)
    with pytest.raises(RefusalError, match="holds out the other views"):
        scored()
    assert scored(accept="baseline")["accepted"] == "baseline"


@pytest.mark.parametrize(
    ("sinograms", "truth", "views", "warnings"),
    [
        (NORMAL, TRUTH, QUARTER, ""),
        (A(0.02 * (TRUTH > 0.01)) + NOISE[0], 0.02 * (TRUTH > 0.01), QUARTER, ""),
        (NORMAL + 2 * NOISE[1], A.fbp(NORMAL, "shepp-logan"), ALL, ""),
        (NORMAL + 2 * NOISE[1], A.fbp(NORMAL), ALL, "baseline"),
        (A(TRUTH) + 2 * NOISE[1], A.fbp(NORMAL), ALL, "baseline"),
    ],
    ids=["true", "binary", "sharp normal dose", "simulated low dose", "measured low dose"],
)
def test_rightful_references_pass(sinograms, truth, views, warnings):
    save(sinograms, truth, views)
    assert scored()["warnings"] == warnings


@pytest.mark.parametrize("flags", [{"views": 120}, {"hold_out": 0.1}])
def test_so_it_is_when_few_views_are_left_out(flags):
    save(NORMAL, A.fbp(NORMAL), ALL)
    ctkit.degrade("scans.h5", "fewer.h5", **flags)
    with pytest.raises(RefusalError, match="shares its blur"):
        scored("fewer.h5")


def test_for_an_arc_the_history_tells_whose_fbp_it_is():
    save_scans("other.h5", FULL, A(TRUTH) + 2 * NOISE[1])
    save(NORMAL, None, ALL)
    ctkit.reconstruct("scans.h5", "reference.h5", solver="fbp")
    for name in ("scans", "other"):
        ctkit.import_data(f"{name}.h5", "both.h5", truth="reference.h5")
        ctkit.degrade("both.h5", f"{name}-arc.h5", arc=120)
    assert scored("other-arc.h5")["warnings"] == "baseline"
    with pytest.raises(RefusalError, match="shares its blur"):
        scored("scans-arc.h5")


def test_so_it_is_among_images_alone():
    save(NORMAL, None, ALL)
    ctkit.degrade("scans.h5", "fewer.h5", views=40)
    ctkit.simulate_noise("scans.h5", "darker.h5", i0=1e4)
    for name in ("scans", "fewer", "darker"):
        ctkit.reconstruct(f"{name}.h5", f"{name}-fbp.h5", solver="fbp")
    assert ctkit.score("darker-fbp.h5", truth="scans-fbp.h5", baseline="darker-fbp.h5")
    with pytest.raises(RefusalError, match="shares its blur"):
        ctkit.score("fewer-fbp.h5", truth="scans-fbp.h5")


@needs_shared
@pytest.mark.slow
def test_the_walnut_is_scored_on_its_other_views_and_not_against_its_fbp():
    ctkit.import_data(SHARED / "data/fips_walnut/FullSizeSinograms.mat", "raw.h5", size=96, bin=16)
    ctkit.calibrate("raw.h5", "full.h5")
    ctkit.reconstruct("full.h5", "reference.h5", solver="fbp")
    ctkit.export("reference.h5", "reference.npy")
    ctkit.import_data("full.h5", "both.h5", truth="reference.npy")
    ctkit.degrade("both.h5", "scans.h5", views=150)
    with pytest.raises(RefusalError, match="shares its blur"):
        scored()
    ctkit.degrade("full.h5", "sparse.h5", views=150)
    ctkit.reconstruct("sparse.h5", "tv.h5", solver="tv-iterative")
    assert ctkit.score("tv.h5", scans="sparse.h5")[0]["hr_held_out"] > 0.2
