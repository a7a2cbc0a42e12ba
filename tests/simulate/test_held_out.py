"""Held-out views: which they are, and that every command keeps them right."""

import h5py
import numpy as np
import pytest
from closed_forms import ASYMMETRIC, exact_sinogram, raster
from hypothesis import given
from hypothesis import strategies as st
from support import save_scans

import ctkit
from ctkit import CtkitError, Geometry, Scans
from ctkit.files.writers import write_measurements
from ctkit.simulate.views import views_to_withhold


def scanner(degrees, beam="fan", bins=48, **more):
    if beam == "fan":
        more |= {"source_to_center_mm": 200, "source_to_detector_mm": 200}
    grid = {"image_size": 32, "pixel_mm": 1, "bins": bins, "bin_mm": 48 / bins}
    return Geometry(angles=np.deg2rad(degrees), beam=beam, **grid, **more)


def saved(path, geometry, truth=False, count=1):
    sinograms = [exact_sinogram(geometry, ASYMMETRIC) * (1 + at) for at in range(count)]
    truths = np.stack([raster(32, ASYMMETRIC) * (1 + at) for at in range(count)])
    return save_scans(path, geometry, sinograms, truths if truth else None)


def degraded(scans, **flags):
    ctkit.degrade(scans, output := scans.with_name(f"{scans.stem}+.h5"), **flags)
    return output


def degrees(path):
    """Of the views that solvers get, and of the held-out ones."""
    with Scans(path) as scans:
        parts = scans.geometry, scans.held_out_geometry
    return [np.rad2deg(part.angles).round(6).tolist() if part else [] for part in parts]


def views(path):
    with Scans(path) as scans:
        batch = scans.read(range(len(scans)))
    return batch.sinogram, batch.held_out


def assert_true_to_their_angles(path, tolerance=1e-6):
    with Scans(path) as scans:
        expected = exact_sinogram(scans.held_out_geometry, ASYMMETRIC)
        assert scans.held_out([0])[0] == pytest.approx(expected, abs=tolerance)


def test_a_fifth_is_every_fifth_view(tmp_path):
    output = degraded(saved(tmp_path / "a", scanner(range(0, 360, 6)), True), hold_out=0.2)
    kept, held_out = degrees(output)
    assert held_out == list(range(12, 360, 30))
    assert sorted(kept + held_out) == list(range(0, 360, 6))
    assert_true_to_their_angles(output)


@given(st.integers(20, 200), st.floats(0.05, 0.85), st.floats(-400, 400), st.sampled_from([-1, 1]))
def test_an_arc_keeps_its_ends_and_even_gaps(count, share, start, sense):
    withheld = views_to_withhold(scanner(start + sense * np.linspace(0, 90, count)), share)
    kept = np.setdiff1d(np.arange(count), withheld)
    assert len(withheld) == round(share * count)
    assert (kept[0], kept[-1]) == (0, count - 1)
    assert np.ptp(np.diff(kept)) <= 1


@pytest.mark.parametrize("flags", [{"hold_out": 0.25}, {"views": 9}, {"arc": 100}])
@pytest.mark.parametrize(("beam", "period"), [("fan", 360), ("parallel", 180)])
def test_no_held_out_view_repeats_one_that_stays(tmp_path, flags, beam, period):
    measured = np.arange(0, 361, 5) + np.random.default_rng(0).normal(0, 0.02, 73)
    kept, held_out = degrees(degraded(saved(tmp_path / "a", scanner(measured, beam)), **flags))
    apart = (np.subtract.outer(kept, held_out) + 1) % period
    assert len(held_out) >= 18
    assert apart.min() > 5


def test_dropped_views_are_held_out_only_without_a_truth(tmp_path):
    geometry = scanner(range(0, 360, 10))
    assert degrees(degraded(saved(tmp_path / "a", geometry, True), views=12))[1] == []
    once = degraded(saved(tmp_path / "b", geometry), views=12)
    kept, held_out = degrees(twice := degraded(once, arc=180, hold_out=0.3))
    assert kept == [0, 60, 90, 150]
    assert sorted(kept + held_out) == list(range(0, 360, 10))
    assert_true_to_their_angles(twice)


@pytest.mark.parametrize(("share", "way_out"), [(0.01, "larger"), (0.95, "smaller"), (20, "0.99")])
def test_a_share_of_nothing_or_everything_is_refused(tmp_path, share, way_out):
    with pytest.raises(CtkitError, match=way_out):
        degraded(saved(tmp_path / "a", scanner(range(0, 360, 30))), hold_out=share)


def test_faults_act_on_held_out_views_as_on_the_others(tmp_path):
    full = saved(tmp_path / "a", scanner(range(0, 360, 6)), True)
    faults = {"detector_shift": 2, "detector_blur": 2, "gain_error": 0.05, "dead_channels": 3}
    whole = views(degraded(full, **faults))[0]
    held_out = views(degraded(full, hold_out=0.2, **faults))[1]
    assert held_out == pytest.approx(whole[:, 2::5], abs=1e-5)


def test_held_out_views_change_no_draw_of_the_others(tmp_path):
    results = []
    for truth in (True, False):
        full = saved(tmp_path / f"{truth}", scanner(range(0, 360, 6)), truth)
        worse = degraded(full, arc=60, scatter=0.3, gain_error=0.01)
        ctkit.simulate_noise(worse, tmp_path / "noisy", i0=1e4)
        results.append(views(tmp_path / "noisy"))
    assert np.array_equal(results[0][0], results[1][0])
    clean = views(worse)[1]
    assert np.std((results[1][1] - clean) * np.sqrt(1e4 * np.exp(-clean))) == pytest.approx(1, 0.05)
    ctkit.simulate_noise(tmp_path / "noisy", tmp_path / "lower", dose_fraction=0.25)
    assert np.array_equal(views(tmp_path / "lower")[1], results[1][1])


def test_shards_merge_to_the_whole(tmp_path):
    full = saved(tmp_path / "a", scanner(range(0, 360, 6)), count=3)
    for index in (1, 2):
        ctkit.degrade(full, tmp_path / f"{index}", views=20, shard=f"{index}/2")
    ctkit.merge([tmp_path / "1", tmp_path / "2"], tmp_path / "merged")
    assert degrees(tmp_path / "merged") == degrees(whole := degraded(full, views=20))
    assert np.array_equal(views(tmp_path / "merged")[1], views(whole)[1])


def test_calibrate_turns_them_with_the_others(tmp_path):
    true = scanner(range(10, 370, 3), bins=96, bin_offset=3)
    stated = true.replace(bin_offset=0, angles=2 * true.angles[0] - true.angles)
    wrong = save_scans(tmp_path / "a", stated, [exact_sinogram(true, ASYMMETRIC)], None)
    ctkit.calibrate(degraded(wrong, hold_out=0.2), tmp_path / "b")
    assert degrees(tmp_path / "b")[1] == list(range(19, 370, 15))
    assert_true_to_their_angles(tmp_path / "b", 0.02)


def test_copies_for_solvers_and_entrants_lack_them(tmp_path):
    sparse = degraded(saved(tmp_path / "a", scanner(range(0, 360, 6))), views=20)
    with Scans(sparse) as scans:
        write_measurements(scans, tmp_path / "confined")
        central_rays = scans.held_out([0])[0, 7, 20:28].tobytes()
    ctkit.export(sparse, tmp_path / "blind.h5", blind=True)
    assert central_rays in sparse.read_bytes()
    for name in ("confined", "blind.h5"):
        assert central_rays not in (tmp_path / name).read_bytes()


def test_another_programs_held_out_views_are_checked(tmp_path):
    sparse = degraded(saved(tmp_path / "a", scanner(range(0, 360, 6))), hold_out=0.2)
    with h5py.File(sparse, "r+") as h5:
        h5["held_out/angles"][:] = np.arange(12, 360, 30)
        h5["held_out/angles"].attrs["units"] = "degrees"
    assert_true_to_their_angles(sparse)
    with h5py.File(sparse, "r+") as h5:
        del h5["held_out/angles"]
        h5["held_out/angles"] = [0.1, 0.2]
    with pytest.raises(CtkitError, match="held_out/sinogram has the shape"):
        Scans(sparse)


@pytest.mark.parametrize("format", ["npz", "mat", "mat73"])
@pytest.mark.parametrize("count", [1, 2, 12])
def test_they_come_back_from_an_export(tmp_path, format, count):
    full = saved(tmp_path / "a", scanner(range(0, 360, 6)), True, count)
    ctkit.export(sparse := degraded(full, hold_out=0.2), tmp_path / "outside", format=format)
    ctkit.import_data(tmp_path / "outside", tmp_path / "back")
    assert degrees(tmp_path / "back") == degrees(sparse)
    assert all(map(np.array_equal, views(tmp_path / "back"), views(sparse)))
    assert ctkit.info(tmp_path / "back")["held_out_views"] == 12


def test_import_bins_them_with_the_others(tmp_path):
    sparse = degraded(saved(tmp_path / "a", scanner(range(0, 360, 6), bins=96)), views=20)
    ctkit.import_data(sparse, tmp_path / "b", bin=2, size=16)
    assert degrees(tmp_path / "b") == degrees(sparse)
    pairs = views(sparse)[1].reshape(1, 40, 48, 2)
    assert views(tmp_path / "b")[1] == pytest.approx(pairs.mean(axis=-1), abs=1e-6)


def test_no_image_depends_on_them(tmp_path):
    sparse = degraded(saved(tmp_path / "a", scanner(range(0, 360, 6))), views=20)
    images = []
    for run in range(2):
        ctkit.reconstruct(sparse, tmp_path / f"{run}", solver="tv-iterative", steps=3)
        with ctkit.Images(tmp_path / f"{run}") as file:
            images.append(file.images([0]))
            assert "held_out" not in file.h5
        with h5py.File(sparse, "r+") as h5:
            h5["held_out/sinogram"][...] *= 3
    assert np.array_equal(*images)
