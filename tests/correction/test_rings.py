import numpy as np
import pytest
from closed_forms import ASYMMETRIC, exact_sinogram, scan
from scipy import ndimage
from support import SHARED, needs_shared, save_scans

import ctkit
from ctkit.correction.rings import find_stripes
from ctkit.geometry import even_angles


def disc(value, radius, x=0.0):
    return value, x, 0, radius, radius, 0


OBJECTS = {
    "ellipses": ASYMMETRIC,
    "centred disc": [disc(0.012, 0.8)],
    "centred tube": [disc(0.05, 0.6), disc(-0.05, 0.55)],
    "wall of one bin": [disc(0.1, 0.6), disc(-0.1, 0.594)],
    "faint ring": [disc(0.012, 0.8), disc(0.001, 0.5), disc(-0.001, 0.48)],
    "wire on the axis": [disc(0.012, 0.8), disc(0.3, 0.005)],
    "wires": [disc(0.01, 0.8), disc(0.3, 0.005, 0.02), disc(0.3, 0.005, 0.3)],
}
SCANS = {
    "full": scan("flat", 128, angles=even_angles(120)),
    "half a turn": scan("parallel", 128, angles=even_angles(90, 180), bin_offset=3.3),
    "sparse": scan("arc", 128, angles=even_angles(16), bin_offset=0.25),
    "limited": scan("flat", 128, angles=even_angles(40, -40)),
}


def measured(geometry, ellipses, photons=None):
    offset = 3 * geometry.bin_offset
    fine = geometry.replace(bins=3 * geometry.bins, bin_mm=geometry.bin_mm / 3, bin_offset=offset)
    sinogram = exact_sinogram(fine, ellipses).reshape(*geometry.sinogram_shape, 3).mean(axis=2)
    if photons:
        return -np.log(np.random.default_rng(0).poisson(photons * np.exp(-sinogram)) / photons)
    return sinogram


def without_stripes(sinogram, geometry):
    return find_stripes(sinogram, geometry).removed(sinogram)


@pytest.mark.parametrize("geometry", SCANS.values(), ids=SCANS)
@pytest.mark.parametrize("photons", [None, 1e4])
def test_sound_scans_stay_as_they_are_even_of_round_objects(geometry, photons):
    allowed = 0.1 / np.sqrt(photons) if photons else 1e-4  # a tenth of the least noise
    for name, ellipses in OBJECTS.items():
        sinogram = measured(geometry, ellipses, photons)
        assert np.std(without_stripes(sinogram, geometry) - sinogram) < allowed, name


@pytest.mark.parametrize("geometry", SCANS.values(), ids=SCANS)
@pytest.mark.parametrize("name", ["ellipses", "centred tube", "wall of one bin"])
def test_gain_errors_go_and_the_object_stays(geometry, name):
    sound, A = measured(geometry, OBJECTS[name], 1e6), ctkit.Projector(geometry)
    errors = np.random.default_rng(1).normal(0, 0.01, geometry.bins) + 0 * sound
    left = without_stripes(sound + errors, geometry) - sound
    assert np.std(np.diff(left)) < 0.4 * np.std(np.diff(errors))
    assert np.std(A.fbp(left.astype("f4"))) < 0.7 * np.std(A.fbp(errors.astype("f4")))


def test_errors_that_drift_go_at_both_ends_of_the_scan():
    geometry = SCANS["full"]
    sound = measured(geometry, OBJECTS["centred disc"], 1e6)
    errors = np.outer(np.linspace(0, 2, 120), np.random.default_rng(1).normal(0, 0.01, 256))
    left = np.diff(without_stripes(sound + errors, geometry) - sound)
    assert max(left[:10].std(), left[-10:].std()) < 0.4 * np.diff(errors[60]).std()


def test_lone_stripes_dead_bins_and_bins_that_fail_at_times():
    geometry = SCANS["full"]
    sound = measured(geometry, OBJECTS["centred disc"], 1e5)
    spoilt = sound.copy()
    spoilt[:, 70] += 0.03
    spoilt[:, 150:152] -= 0.1
    spoilt[:, 90] = 0
    spoilt[20:45, 200] += 0.3
    assert np.abs(without_stripes(spoilt, geometry) - sound).max() < 0.03
    assert np.abs((without_stripes(spoilt, geometry) - sound).mean(axis=0)).max() < 0.004


def test_held_out_views_get_the_correction_and_have_no_part_in_it(tmp_path):
    geometry = SCANS["full"]
    sound = measured(geometry, ASYMMETRIC, 1e6)
    striped = sound + np.random.default_rng(1).normal(0, 0.02, geometry.bins)
    other = striped.copy()
    other[np.arange(120) % 4 > 0] += np.random.default_rng(2).normal(0, 1, geometry.bins)
    save_scans(tmp_path / "full.h5", geometry, [striped, other])
    ctkit.degrade(tmp_path / "full.h5", tmp_path / "sparse.h5", views=30)
    ctkit.correct(tmp_path / "sparse.h5", tmp_path / "out.h5", rings=True)
    with ctkit.Scans(tmp_path / "out.h5") as scans:
        batch = scans.read([0, 1])
    assert np.array_equal(*batch.sinogram)
    removed = striped[0] - batch.sinogram[0, 0]
    assert removed.std() > 0.01
    assert np.abs(striped[np.arange(120) % 4 > 0] - batch.held_out[0] - removed).max() < 1e-5


def corrected(tmp_path, path, **flags):
    ctkit.import_data(SHARED / "data/raw_scans" / path, tmp_path / "raw.h5", **flags)
    ctkit.calibrate(tmp_path / "raw.h5", tmp_path / "centred.h5")
    with ctkit.Scans(tmp_path / "centred.h5") as scans:
        sinogram = scans.sinograms([0])[0]
        return sinogram, without_stripes(sinogram, scans.geometry)


@needs_shared
def test_the_real_tooth_loses_its_drifting_stripes(tmp_path):
    def stripes(sinogram):
        air = sinogram[-30:, 430:].mean(axis=0)
        return np.std(air - ndimage.gaussian_filter1d(air, 4))

    before, after = corrected(tmp_path, "tooth.h5", pixel_mm=0.005)
    assert stripes(after) < 0.3 * stripes(before)
    assert np.abs(after - before).max() < 0.06


@needs_shared
def test_the_real_neutron_scan_loses_the_bin_that_fails_in_the_deepest_shadow(tmp_path):
    geometry = scan("parallel", bins=503, angles=np.linspace(0, 2 * np.pi, 459))
    before, after = corrected(tmp_path, "sinogram_360_neutron_image.tif", geometry=geometry, air=30)
    assert np.flatnonzero(np.abs(after - before).max(axis=0) > 0.02).tolist() == [139]
    assert np.abs(np.diff(after[:, 138:141], 2)).max() < 0.02
