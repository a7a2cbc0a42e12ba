import logging

import h5py
import numpy as np
import pytest
from closed_forms import exact_sinogram, raster, relative_error, scan
from hypothesis import given
from hypothesis import strategies as st
from skimage.data import shepp_logan_phantom
from support import save_images, save_scans

import ctkit
from ctkit import CtkitError, Images, Scans, even_angles
from ctkit.caveats import caveats_in, warned_names
from ctkit.files.split import group_counts
from ctkit.simulate.degrade import evenly_spread_views


def read(path, name):
    with h5py.File(path) as file:
        return file[name][()]


def test_the_breast_follows_its_recipe(tmp_path):
    ctkit.phantom("breast", tmp_path / "a.h5")
    image = read(tmp_path / "a.h5", "image")[0]
    radius = np.hypot(*np.mgrid[:512, :512] - 255.5) * 0.3515625
    assert not image[radius > 81.5].any()
    assert np.median(image[(radius > 79) & (radius < 79.5)]) == pytest.approx(0.0233, rel=1e-3)
    assert np.median(image[radius < 78]) == pytest.approx(0.0194, rel=1e-3)
    assert (image[radius < 78] > 0.02135).mean() == pytest.approx(0.3, abs=0.01)
    assert 10 <= (image > 0.029).sum() <= 25


def test_the_head_is_scikit_images(tmp_path):
    ctkit.phantom("shepp-logan", tmp_path / "a.h5", size=400)
    difference = np.abs(read(tmp_path / "a.h5", "image")[0] / 0.05 - shepp_logan_phantom())
    assert (difference > 0.01).mean() < 0.03  # only edges differ


def test_a_phantom_depends_on_its_seed_and_index_alone(tmp_path):
    for name, count, seed in (("few", 2, 1), ("many", 20, 1), ("other", 2, 2)):
        ctkit.phantom("ellipses", tmp_path / name, count=count, size=16, seed=seed)
    few, many, other = (read(tmp_path / name, "image") for name in ("few", "many", "other"))
    assert np.array_equal(few, many[:2])
    assert not np.array_equal(few, other)
    assert not {*read(tmp_path / "few", "case_id")} & {*read(tmp_path / "other", "case_id")}


@pytest.mark.parametrize(("kind", "field_mm"), [("breast", 180), ("ellipses", 360)])
def test_only_made_up_phantoms_take_the_presets_field(tmp_path, kind, field_mm, caplog):
    ctkit.phantom(kind, tmp_path / "a.h5", size=32)
    ctkit.project(tmp_path / "a.h5", tmp_path / "b.h5", geometry="mayo")
    with Scans(tmp_path / "b.h5") as scans, Images(tmp_path / "a.h5") as images:
        assert scans.geometry.pixel_mm * 32 == field_mm
        assert np.array_equal(scans.truths([0]), images.images([0]))
    assert "field of view" not in caplog.text


@pytest.mark.parametrize("kind", ["flat", "arc", "parallel"])
def test_oversampled_data_are_right_but_not_the_solvers_own(tmp_path, kind):
    geometry = scan(kind, size=128, views=12, bin_offset=2.5)
    images = save_images(tmp_path / "a.h5", [raster(128)], geometry.pixel_mm)
    ctkit.project(images, tmp_path / "b.h5", geometry=geometry, oversample=3)
    found = read(tmp_path / "b.h5", "sinogram")[0]
    assert relative_error(found, exact_sinogram(geometry)) < 0.01
    assert relative_error(found, ctkit.Projector(geometry)(raster(128))) > 1e-3


def test_the_inverse_crime_must_be_asked_for_and_is_then_stored_in_silence(tmp_path, caplog):
    geometry = scan(size=32)
    images = save_images(tmp_path / "a.h5", [raster(32)], geometry.pixel_mm)
    own = ctkit.Projector(geometry)(raster(32))
    for flags, caveats in [({}, []), ({"oversample": 1}, ["inverse-crime"])]:
        ctkit.project(images, tmp_path / "b.h5", geometry=geometry, **flags)
        with Scans(tmp_path / "b.h5") as scans:
            assert warned_names(caveats_in(scans.history)) == caveats
            assert (relative_error(scans.sinograms([0])[0], own) < 1e-5) == bool(caveats)
    assert caplog.text == ""


def test_an_object_far_wider_than_a_real_scanner_is_refused(tmp_path):
    images = save_images(tmp_path / "a.h5", [raster(32)], 900 / 32 * 0.85)
    with pytest.raises(ctkit.RefusalError, match="beyond the detector"):
        ctkit.project(images, tmp_path / "b.h5", geometry="mayo")
    assert not (tmp_path / "b.h5").exists()


@pytest.mark.parametrize("preset", ["breast", "parallel"])
def test_a_made_up_scanner_grows_with_the_images(tmp_path, preset, caplog):
    sinograms = []
    for field_mm in (300, 750):
        images = save_images(tmp_path / "a.h5", [raster(32)], field_mm / 32)
        ctkit.project(images, tmp_path / "b.h5", geometry=preset)
        with Scans(tmp_path / "b.h5") as scans:
            assert scans.geometry.field_of_view_mm == pytest.approx(field_mm / np.sqrt(2))
        sinograms.append(read(tmp_path / "b.h5", "sinogram") / field_mm)
    assert relative_error(*sinograms) < 1e-5
    assert caplog.text == ""


def test_noise_is_poisson_and_leaves_the_truth(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    geometry, truth = scan(size=8, views=200, bins=200), np.ones((2, 8, 8))
    clean = np.stack([np.full((200, 200), 2.0), np.full((200, 200), np.log(1000))])
    scans = save_scans(tmp_path / "a.h5", geometry, clean, truth, position=np.arange(2))
    ctkit.simulate_noise(scans, tmp_path / "b.h5", i0=1000)
    counts = 1000 * np.exp(-read(tmp_path / "b.h5", "sinogram").astype(float))
    assert np.allclose(counts, counts.round(), atol=1e-3)
    assert counts[0].mean() == pytest.approx(1000 / np.e**2, rel=2e-3)
    assert counts[0].var() == pytest.approx(1000 / np.e**2, rel=0.03)
    floored = read(tmp_path / "b.h5", "per_case/floored_rays")
    assert floored == pytest.approx([0, 40_000 / np.e], rel=0.02)
    assert counts.min() == pytest.approx(1)
    assert f"{floored[1]} of 80000 rays" in caplog.text
    assert np.array_equal(read(tmp_path / "b.h5", "truth"), truth)
    assert list(read(tmp_path / "b.h5", "per_case/position")) == [0, 1]


def test_the_recorded_dose_is_that_of_the_data(tmp_path):
    scans = save_scans(tmp_path / "0", scan(size=8), np.zeros((1, 48, 16)))
    ctkit.simulate_noise(scans, tmp_path / "1", i0=1e4)
    ctkit.simulate_noise(tmp_path / "1", tmp_path / "2", i0=1e4)
    assert read(tmp_path / "2", "per_case/i0") == pytest.approx([5e3])
    assert read(tmp_path / "2", "sinogram").var() == pytest.approx(1 / 5e3, rel=0.15)
    ctkit.reconstruct(tmp_path / "2", tmp_path / "3", solver="fbp")
    ctkit.project(tmp_path / "3", tmp_path / "4", geometry=scan(size=8))
    with Scans(tmp_path / "4") as clean:
        assert clean.per_case_names == ["measurement_hash", "truth_hash"]


def test_a_cases_noise_depends_on_the_seed_and_its_id_alone(tmp_path):
    def noisy(ids, seed):
        scans = save_scans(tmp_path / "a.h5", scan(size=8), np.ones((len(ids), 48, 16)), ids=ids)
        ctkit.simulate_noise(scans, tmp_path / "b.h5", i0=1e4, seed=seed)
        return read(tmp_path / "b.h5", "sinogram")

    a, b = noisy(["a", "b"], 0)
    assert np.array_equal(noisy(["b"], 0)[0], b)
    assert not np.array_equal(a, b)
    assert not np.array_equal(noisy(["b"], 1)[0], b)


@pytest.mark.parametrize(
    ("kind", "degrees", "count", "expected"),
    [
        ("flat", np.arange(721) / 2, 60, np.arange(60) * 6),
        ("flat", np.arange(181) / 2 + 50, 4, [50, 80, 110, 140]),
        ("flat", np.arange(340, 401), 3, [340, 370, 400]),
        ("flat", [0, 1, 2, 3, 90, 180, 270], 4, [0, 90, 180, 270]),
        ("parallel", np.arange(180), 4, [0, 45, 90, 135]),
        ("parallel", np.arange(360), 4, [0, 45, 90, 135]),
    ],
)
def test_kept_views_are_evenly_spread(kind, degrees, count, expected):
    kept = evenly_spread_views(scan(kind, angles=np.deg2rad(degrees)), count)
    assert np.asarray(degrees)[kept] == pytest.approx(expected)


@given(st.integers(1, 60), st.data())
def test_kept_views_are_distinct_and_their_gaps_nearly_equal(views, data):
    count = data.draw(st.integers(1, views))
    kept = evenly_spread_views(scan(angles=even_angles(views)), count)
    gaps = np.diff(kept, append=kept[0] + views)
    assert len(kept) == count
    assert 1 <= gaps.min() >= gaps.max() - 1


def test_degrade_keeps_views_with_their_angles(tmp_path):
    geometry = scan(size=8)
    scans = save_scans(tmp_path / "a.h5", geometry, [exact_sinogram(geometry)])
    ctkit.degrade(scans, tmp_path / "b.h5", views=7)
    with Scans(tmp_path / "b.h5") as sparse:
        assert np.array_equal(sparse.sinograms([0])[0], exact_sinogram(sparse.geometry))
    with pytest.raises(CtkitError, match="only 48 directions"):
        ctkit.degrade(scans, tmp_path / "b.h5", views=49)


def patients(tmp_path, truth=None):
    truth = np.random.default_rng(0).random((20, 4, 4)) if truth is None else truth
    groups = [f"patient-{index % 10}" for index in range(20)]
    return save_scans(
        tmp_path / "a.h5", scan(size=4, views=2), np.ones((20, 2, 8)), truth, None, groups
    )


def parts(folder):
    return [{*read(folder / f"{part}.h5", "group_id")} for part in ("train", "val", "test")]


def test_a_split_is_by_patient_and_seeded(tmp_path):
    scans = patients(tmp_path)
    ctkit.split(scans, tmp_path / "counts", train=6, val=1, test=3)
    ctkit.split(scans, tmp_path / "fractions", train=0.6, val=0.1, test=0.3)
    ctkit.split(scans, tmp_path / "other", train=6, val=1, test=3, seed=1)
    found = parts(tmp_path / "counts")
    assert [len(part) for part in found] == [6, 1, 3]
    assert len(set.union(*found)) == 10
    assert len(read(tmp_path / "counts/test.h5", "truth")) == 6
    assert found == parts(tmp_path / "fractions") != parts(tmp_path / "other")


def test_a_split_that_would_leak_is_refused(tmp_path):
    with pytest.raises(CtkitError, match="are the same image"):
        ctkit.split(patients(tmp_path, np.ones((20, 4, 4))), tmp_path / "d", train=6, val=1, test=3)
    assert not (tmp_path / "d").exists()
    ctkit.split(patients(tmp_path), tmp_path / "d", train=6, val=1, test=3)
    with pytest.raises(CtkitError, match=r"val\.h5 is left from another split"):
        ctkit.split(patients(tmp_path), tmp_path / "d", train=7, val=0, test=3)


@given(st.integers(3, 500), st.floats(0.01, 0.49), st.floats(0.01, 0.49))
def test_fractions_use_every_group_and_leave_no_part_empty(groups, val, test):
    sizes = {"train": 1 - val - test, "val": val, "test": test}
    counts = group_counts(sizes, groups)
    assert sum(counts.values()) == groups
    assert all(counts[part] >= 1 and abs(counts[part] - sizes[part] * groups) < 2 for part in sizes)


@pytest.mark.parametrize(
    "sizes", [(8, 2, 1), (0.8, 0.2, 0.1), (6, 0.2, 0.2), (-1, 1, 1), (0, 0, 0)]
)
def test_impossible_sizes_are_refused(sizes):
    with pytest.raises(CtkitError):
        group_counts(dict(zip(("train", "val", "test"), sizes, strict=True)), 10)
