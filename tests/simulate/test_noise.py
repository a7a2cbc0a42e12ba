import numpy as np
import pytest
from closed_forms import exact_sinogram, scan
from support import save_scans

import ctkit
from ctkit import CtkitError, Scans
from ctkit.errors import UsageError

GEOMETRY = scan(size=8, views=4000, bins=16)
BOWTIE = np.geomspace(2e4, 2e5, 16, dtype=np.float32)


def flat(path, value=2.0, cases=1, **per_case):
    return save_scans(path, GEOMETRY, np.full((cases, 4000, 16), value), **per_case)


def opened(path):
    with Scans(path) as scans:
        return scans.read(range(len(scans)))


def test_electronic_noise_has_the_variance_of_its_closed_form(tmp_path):
    ctkit.simulate_noise(flat(tmp_path / "a"), tmp_path / "b", i0=1e4, electronic_noise=50)
    counts = 1e4 / np.e**2
    assert opened(tmp_path / "b").sinogram.var() == pytest.approx(
        (counts + 50**2) / counts**2, rel=0.02
    )


@pytest.mark.parametrize("shape", [(1, 16), (1, 4000, 16)])
def test_a_dose_fraction_adds_each_rays_missing_variance(tmp_path, shape):
    scans = flat(tmp_path / "a", incident_photons=np.broadcast_to(BOWTIE, shape))
    ctkit.simulate_noise(scans, tmp_path / "b", dose_fraction=0.25)
    low = opened(tmp_path / "b")
    assert low.sinogram[0].var(axis=0) == pytest.approx(3 * np.e**2 / BOWTIE, rel=0.08)
    assert low.sinogram.mean() == pytest.approx(2, abs=3e-4)
    assert np.array_equal(low.per_case["incident_photons"], np.broadcast_to(BOWTIE / 4, shape))
    assert low.per_case["incident_photons"].dtype == np.float32


@pytest.mark.parametrize("electronic", [None, 60])
def test_a_lowered_dose_is_as_noisy_as_a_scan_made_at_that_dose(tmp_path, electronic):
    clean = flat(tmp_path / "clean")
    ctkit.simulate_noise(clean, tmp_path / "low", i0=2e4, electronic_noise=electronic)
    ctkit.simulate_noise(clean, tmp_path / "full", i0=2e5, electronic_noise=electronic)
    ctkit.simulate_noise(tmp_path / "full", tmp_path / "half", dose_fraction=0.5)
    ctkit.simulate_noise(tmp_path / "half", tmp_path / "tenth", dose_fraction=0.2)
    tenth = opened(tmp_path / "tenth")
    assert tenth.sinogram.var() == pytest.approx(opened(tmp_path / "low").sinogram.var(), rel=0.03)
    assert tenth.per_case["i0"] == pytest.approx([2e4])
    assert tenth.per_case["dose_fraction"] == pytest.approx([0.1])


def test_two_passes_record_the_one_detector_with_their_variance(tmp_path):
    ctkit.simulate_noise(flat(tmp_path / "0"), tmp_path / "1", i0=1e4, electronic_noise=50)
    ctkit.simulate_noise(tmp_path / "1", tmp_path / "2", i0=3e4, electronic_noise=100)
    both = opened(tmp_path / "2")
    counts, sigma = both.per_case["i0"][0] / np.e**2, both.per_case["electronic_noise"][0]
    assert both.sinogram.var() == pytest.approx((counts + sigma**2) / counts**2, rel=0.03)


def test_incident_photons_follow_the_views_and_the_noise(tmp_path):
    photons = np.linspace(1e4, 1e5, 4000, dtype=np.float32)[None, :, None].repeat(16, axis=2)
    ctkit.degrade(flat(tmp_path / "a", incident_photons=photons), tmp_path / "b", views=4)
    kept = opened(tmp_path / "b").per_case["incident_photons"]
    assert np.array_equal(kept, photons[:, ::1000])
    ctkit.simulate_noise(tmp_path / "b", tmp_path / "c", i0=1e4)
    assert opened(tmp_path / "c").per_case["incident_photons"][0, 0, 0] == pytest.approx(5e3)


def test_a_dose_fraction_adds_noise_that_is_as_correlated_as_the_file_says(tmp_path):
    stated = np.array([0.4, 0.3, 0.1, 0])
    correlation = np.broadcast_to(stated[:, None], (1, 4, 16))
    scans = flat(tmp_path / "a", incident_photons=[[1e5] * 16], noise_correlation=correlation)
    ctkit.simulate_noise(scans, tmp_path / "b", dose_fraction=0.25)
    added = (opened(tmp_path / "b").sinogram[0] - 2) / np.sqrt(3 * np.e**2 / 1e5)
    pairs = [added[1:] * added[:-1], *(added[:, k:] * added[:, :-k] for k in (1, 2, 3))]
    assert added.var() == pytest.approx(1, abs=0.02)
    assert [pair.mean() for pair in pairs] == pytest.approx(stated, abs=0.02)
    ctkit.simulate_noise(scans, tmp_path / "c", i0=1e5)  # as much again, but independent
    assert opened(tmp_path / "c").per_case["noise_correlation"] == pytest.approx(correlation / 2)
    for harmed in (correlation[:, :3], correlation * np.nan, np.ones((1, 4, 16))):
        flat(scans, incident_photons=[[1e5] * 16], noise_correlation=harmed)
        with pytest.raises(CtkitError, match="noise_correlation"):
            ctkit.simulate_noise(scans, tmp_path / "d", dose_fraction=0.25)


def test_each_case_gets_the_dose_that_is_recorded_for_it(tmp_path):
    ctkit.simulate_noise(flat(tmp_path / "a", 0, cases=20), tmp_path / "b", i0="1e3:1e7")
    mixed = opened(tmp_path / "b")
    dose = mixed.per_case["i0"]
    assert mixed.sinogram.var(axis=(1, 2)) == pytest.approx(1 / dose, rel=0.03)
    assert 1e3 <= dose.min() < 1e4 < np.median(dose) < 1e6 < dose.max() <= 1e7


@pytest.mark.parametrize(
    ("per_case", "flags", "error", "words"),
    [
        ({}, {}, UsageError, "either --i0"),
        ({}, {"i0": 1e4, "dose_fraction": 0.5}, UsageError, "either --i0"),
        ({}, {"dose_fraction": 0.5}, CtkitError, "neither /per_case/incident_photons nor i0"),
        ({"i0": [1e4]}, {"dose_fraction": 25}, UsageError, "from 1e-06 to 1"),
        ({"i0": [1e4]}, {"dose_fraction": 0.5, "electronic_noise": 5}, CtkitError, "with --i0"),
        ({"incident_photons": [[1e4] * 3]}, {"dose_fraction": 0.5}, CtkitError, "must hold 16"),
        ({"incident_photons": [[0.0] * 16]}, {"dose_fraction": 0.5}, CtkitError, "not above 0"),
        ({}, {"i0": "1e5:1e4"}, UsageError, "LOW:HIGH"),
        ({}, {"i0": "many"}, UsageError, "LOW:HIGH"),
        ({}, {"i0": "nan"}, UsageError, "must be a number"),
        ({"dose": [1e4]}, {"i0": "@dos"}, CtkitError, "Did you mean 'dose'"),
        ({"dose": ["low"]}, {"i0": "@dose"}, CtkitError, "must be a number"),
    ],
)
def test_noise_that_cannot_be_made_is_refused(tmp_path, per_case, flags, error, words):
    with pytest.raises(error, match=words):
        ctkit.simulate_noise(flat(tmp_path / "a", **per_case), tmp_path / "b", **flags)
    assert not (tmp_path / "b").exists()


def test_noise_comes_before_a_correction_of_hardening(tmp_path):
    geometry = scan("parallel", size=32, views=96)
    paths = exact_sinogram(geometry, [(0.01, 0, 0, 0.7, 0.7, 0)])
    hard = save_scans(tmp_path / "hard", geometry, [paths - 0.1 * paths**2])
    ctkit.correct(hard, tmp_path / "linear", hardening_from=hard)
    with pytest.raises(CtkitError, match="before 'ctkit correct'"):
        ctkit.simulate_noise(tmp_path / "linear", tmp_path / "noisy", i0=1e4)
