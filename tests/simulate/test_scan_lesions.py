import numpy as np
import pytest
from closed_forms import exact_sinogram, scan
from support import save_scans

import ctkit
from ctkit import CtkitError, RefusalError, Scans


@pytest.fixture(autouse=True)
def clean_scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ctkit.phantom("breast", "images.h5", count=3, size=48)
    ctkit.project("images.h5", "clean.h5", geometry="breast")


def read(path):
    with Scans(path) as scans:
        return scans.read(range(len(scans)))


def test_inserting_into_scans_equals_scanning_the_images_with_them():
    flags = {"count": "1:3", "contrast": 200, "seed": 5}
    ctkit.insert_lesions("images.h5", "diseased.h5", **flags)
    ctkit.project("diseased.h5", "scanned.h5", geometry="breast")
    ctkit.degrade("scanned.h5", "expected.h5", hold_out=0.25, gain_error=0.01)
    ctkit.degrade("clean.h5", "held.h5", hold_out=0.25, gain_error=0.01)
    ctkit.insert_lesions("held.h5", "found.h5", **flags)
    found, expected = read("found.h5"), read("expected.h5")
    assert np.abs(found.held_out - read("held.h5").held_out).max() > 0.02
    assert found.sinogram == pytest.approx(expected.sinogram, abs=1e-5)
    assert found.held_out == pytest.approx(expected.held_out, abs=1e-5)
    assert found.per_case.keys() == expected.per_case.keys()
    for name in ("lesion_mask", "truth_hash", "lesions"):
        assert np.array_equal(found.per_case[name], expected.per_case[name])


def test_without_a_truth_they_lie_in_the_tissue_and_leave_the_noise_alone():
    geometry = scan(views=90)
    sound = exact_sinogram(geometry, [(0.02, 0.4, 0, 0.45, 0.45, 0)])
    noisy = sound + np.random.default_rng(0).normal(0, 0.05, sound.shape)
    ctkit.insert_lesions(save_scans("real.h5", geometry, [noisy]), "out.h5", count=1, diameter=25)
    batch = read("out.h5")
    x, y = (
        (at * np.ones((64, 64)))[batch.per_case["lesion_mask"][0] > 0].mean()
        for at in geometry.pixel_centers_mm()
    )
    assert np.hypot(x - 40, y) < 45 - 12.5
    expected = exact_sinogram(geometry, [(-0.0008, x / 100, y / 100, 0.125, 0.125, 0)])
    assert np.linalg.norm(batch.sinogram[0] - noisy - expected) < 0.15 * np.linalg.norm(expected)
    ctkit.degrade("real.h5", "arc.h5", arc=60)
    with pytest.raises(CtkitError, match="limited arc"):
        ctkit.insert_lesions("arc.h5", "out.h5")


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        (ctkit.degrade, {"scatter": 0.1}, "--scatter applied"),
        (ctkit.simulate_noise, {"i0": 1e5, "repeats": 2}, "repeats"),
        (ctkit.simulate_noise, {"i0": 1e5}, "change the noise"),
    ],
)
def test_what_the_lesions_would_escape_is_refused(tmp_path, command, flags, message):
    command("clean.h5", "worse.h5", **flags)
    with pytest.raises(RefusalError, match=message):
        ctkit.insert_lesions("worse.h5", "out.h5", contrast=1000, diameter=20)
    assert not (tmp_path / "out.h5").exists()
