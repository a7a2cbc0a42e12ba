"""Stand-ins for the public data sets, made as their publishers describe, and never by ctkit."""

import gzip
import logging
import shutil
from pathlib import Path

import astra
import h5py
import numpy as np
import pytest
import tifffile
from outside_files import challenge, data_exchange, detect2, hdf5, mat, npy
from support import SHARED, needs_shared, save_scans

from ctkit.caveats import RefusalError, caveats_in
from ctkit.errors import CtkitError, UsageError
from ctkit.exporters.export import export
from ctkit.files.cases import Images, Scans
from ctkit.geometry import Geometry, even_angles
from ctkit.importers.import_data import import_data
from ctkit.projector.operator import Projector


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "ctkit")


def imported(paths, kind=Scans, **flags):
    Path("out.h5").unlink(missing_ok=True)
    import_data(paths, "out.h5", **flags)
    with kind("out.h5") as file:
        file.settings = file.history[-1]["settings"]
        return file, file.read(range(len(file)))


def astra_scan(image, pixel, bin, bins, angles, source, detector):
    """Exact intersection lengths, in the unit of the arguments."""
    half = len(image) * pixel / 2
    volume = astra.create_vol_geom(*image.shape, -half, half, -half, half)
    beam = astra.create_proj_geom("fanflat", bin, bins, angles, source, detector - source)
    projector = astra.create_projector("line_fanflat", beam, volume)
    data, sinogram = astra.create_sino(image.astype("f4"), projector)
    astra.data2d.delete(data)
    astra.projector.delete(projector)
    return sinogram


def disc(size, field, x, y, radius):
    steps = (np.arange(size) - (size - 1) / 2) * field / size
    return 1.0 * (np.hypot(steps - x, -steps[:, None] - y) < radius)


def chords(angles, u, x, y, radius):
    """A disc's line integrals along x cos θ + y sin θ = u."""
    miss = u - (x * np.cos(angles) + y * np.sin(angles))[:, None]
    return 2 * np.sqrt(np.maximum(radius**2 - miss**2, 0))


@pytest.fixture(scope="module")
def breasts():
    phantoms = np.array(
        [0.194 * disc(512, 18, 0, 0, 8) + 0.039 * disc(512, 18, x, 2, 3) for x in (-4, 3)]
    )
    angles = 2 * np.pi * np.arange(128) / 128
    scans = [astra_scan(p, 18 / 512, 0.0357400054, 1024, angles, 50, 100) for p in phantoms]
    return np.array(scans), phantoms


def test_the_challenge_s_folder_gives_scans_with_truth(breasts, caplog):
    sinograms, phantoms = breasts
    challenge(Path(), sinograms[:1], phantoms[:1], 2)
    challenge(Path(), sinograms[1:], phantoms[1:], 10)
    file, batch = imported(".")
    assert np.array_equal(batch.sinogram, sinograms)
    assert np.allclose(batch.truth, phantoms / 10)
    assert 0 < file.settings["reprojection_misfit"] < 0.002
    assert "WARNING" not in caplog.text

    names = ["Sinogram_batch10.npy.gz", "Sinogram_batch2.npy.gz"]
    assert np.array_equal(imported(names, truth=".", geometry="breast")[1].truth, batch.truth[::-1])
    assert not imported(names)[0].has_truth
    file, fbp = imported("FBP128_batch2.npy.gz", Images)
    assert (file.pixel_mm, fbp.image.max()) == (0.3515625, pytest.approx(0.0233 / 2))
    Path("Phantom_batch10.npy.gz").unlink()
    with pytest.raises(CtkitError, match="no image for Sinogram_batch10"):
        imported(".")


def test_renamed_challenge_files_are_known_and_a_wrong_pair_is_noticed(breasts):
    sinograms, phantoms = breasts
    for name, stack in {"a": phantoms + 1e-3, "b": sinograms, "c": phantoms[::-1]}.items():
        npy(name, stack[:1].astype("f4"), gzip.open)
    with pytest.raises(RefusalError, match="the truth does not fit"):
        imported(".")
    assert np.allclose(imported(".", accept="truth")[1].truth, phantoms[1:] / 10)


def test_lodopab_comes_out_upright_in_mm(caplog):
    # ODL's frame, in metres: axis 0 is x, and the detector's axis is (cos φ, sin φ).
    steps = (np.arange(362) + 0.5) * 0.26 / 362 - 0.13
    stored = 20.0 * (np.hypot(steps[:, None] - 0.05, steps + 0.03) < 0.04)
    u = ((np.arange(513) + 0.5) / 513 * 2 - 1) * 0.13 * np.sqrt(2)
    observed = 20 * chords((np.arange(1000) + 0.5) * np.pi / 1000, u, 0.05, -0.03, 0.04)
    for name, array in {"observation": observed, "ground_truth": stored}.items():
        Path(f"{name}_test").mkdir()
        hdf5(f"{name}_test/{name}_test_001.hdf5", {"data": array[None] / 81.35858}, dtype="f4")
    np.savetxt("patient_ids_rand_test.csv", np.arange(3553) // 2, "%d")
    file, batch = imported(".")
    assert np.allclose(batch.truth[0], stored.T / 1000)
    assert np.allclose(batch.sinogram[0], observed, atol=1e-6)
    assert file.settings["reprojection_misfit"] < 0.01
    assert (batch.case_id, batch.group_id) == (["lodopab-test-00128"], ["lodopab-test-p64"])
    assert "WARNING" not in caplog.text
    assert "skipped" not in caplog.text

    Path("download").mkdir()
    folders = ["observation_test", "ground_truth_test"]
    archives = [shutil.make_archive(f"download/{name}", "zip", name) for name in folders]
    listed = Path("patient_ids_rand_test.csv").rename("download/patient_ids_rand_test.csv")
    for paths in (archives, "download"):
        file, zipped = imported(paths)
        assert zipped.group_id == batch.group_id and np.array_equal(zipped.truth, batch.truth)
        assert not caveats_in(file.history)
    shutil.move("observation_test", "download")
    listed.unlink()
    file, zipped = imported("download")
    assert zipped.group_id == batch.case_id and np.array_equal(zipped.truth, batch.truth)
    assert [caveat.check for caveat in caveats_in(file.history)] == ["patients"]


@pytest.mark.parametrize(("number", "shift"), [(2830, 1), (2831, 0)])
def test_2detect_follows_the_publisher_s_reconstruction(number, shift):
    # The publisher reconstructs on 2048 pixels of length 1, and keeps [511:1535] of them.
    pixel = 956 * 0.1496 * 431.019989 / 529.000488 / 1024
    wide = 0.002 * (disc(2048, 2048, 200, 120, 60) + disc(2048, 2048, -90, 30, 20))
    angles, lengths = np.linspace(0, 2 * np.pi, 3601), np.array([431.019989, 529.000488]) / pixel
    ideal = astra_scan(wide[512:-512, 512:-512], 1, 0.1496 / pixel, 956, angles[::450], *lengths)
    counts = np.full((3601, 956), 30000.0)
    counts[::450] *= np.exp(-np.roll(ideal, shift, axis=1))
    level = np.ones((1, 1912), "u2")
    detect2(
        Path(f"slice{number:05}/mode2"),
        sinogram=np.rint(counts.repeat(2, axis=1) + 500).astype("u2"),
        dark=500 * level,
        flat1=30000 * level,
        flat2=31000 * level,
        reconstruction=wide[511:1535, 511:1535].astype("f4"),
        segmentation=np.zeros((1024, 1024), "u1"),
    )
    file, batch = imported(".")
    assert batch.case_id == [f"2detect-slice{number:05}-mode2"]
    assert np.allclose(batch.sinogram[0, ::450], ideal[:-1], atol=1e-4)
    assert np.allclose(batch.truth[0], wide[512:-512, 512:-512] / pixel)
    projected = Projector(file.geometry.with_views(slice(None, None, 450)))(batch.truth[0])
    assert np.linalg.norm(projected - ideal[:-1]) < 0.01 * np.linalg.norm(ideal)
    import_data(f"slice{number:05}/mode2/reconstruction.tif", "high.h5")
    Path(f"slice{number:05}/mode2").rename(f"slice{number:05}/mode1")
    assert imported(".", truth="high.h5")[0].settings["truth_joined_by"] == "file name"
    Path(f"slice{number:05}/mode1/flat2.tif").unlink()
    with pytest.raises(CtkitError, match=r"flat2\.tif is missing"):
        imported(".")


ANGLES = even_angles(6, 180)
IDEAL = np.array([0.1 * chords(ANGLES, np.arange(16) - 7.5, 1, 0, r) for r in (2, 3, 4)])
FLAT = np.random.default_rng(0).uniform(4000, 5000, (3, 1, 16))
PARALLEL = Geometry(angles=ANGLES, bins=16, bin_mm=1, image_size=16, pixel_mm=1, beam="parallel")
EXCHANGE = {
    "data": (FLAT * np.exp(-IDEAL) + 100).swapaxes(0, 1),
    "data_white": (FLAT + np.array([[90], [110]])).swapaxes(0, 1),
    "data_dark": np.full((4, 3, 16), 100, "u2"),
    "theta": np.rad2deg(ANGLES),
}


def test_data_exchange_gives_a_scan_for_each_row(caplog):
    data_exchange("x.h5", **EXCHANGE)
    with pytest.raises(UsageError, match="--pixel-mm"):
        imported("x.h5")
    file, batch = imported("x.h5", pixel_mm=1)
    assert np.allclose(batch.sinogram, IDEAL, atol=1e-6)
    assert file.geometry.settings() == PARALLEL.settings()
    assert np.allclose(file.geometry.angles, ANGLES)
    assert len(set(batch.group_id)) == 1
    assert "WARNING" not in caplog.text
    with h5py.File("x.h5", "r+") as h5:
        h5["measurement/instrument/detection_system/objective/resolution"] = 0.69
    file, batch = imported("x.h5", rows="1:3", bin_offset=-2)
    assert np.allclose(batch.sinogram, IDEAL[1:], atol=1e-6)
    assert (file.geometry.bin_mm, file.geometry.bin_offset) == (pytest.approx(0.00069), -2)
    with pytest.raises(UsageError, match="rows 0 to 2"):
        imported("x.h5", rows="3")


def test_angles_are_assumed_only_on_request():
    data_exchange("x.h5", **EXCHANGE | {"theta": None})
    with pytest.raises(RefusalError, match="angles are unknown"):
        imported("x.h5", pixel_mm=1)
    file, _ = imported("x.h5", pixel_mm=1, accept="angles")
    assert np.allclose(file.geometry.angles, np.linspace(0, np.pi, 6))


def test_radians_are_taken_only_where_the_file_allows_no_other_reading():
    data_exchange("x.h5", **EXCHANGE | {"theta": ANGLES})
    file, _ = imported("x.h5", pixel_mm=1)
    assert np.allclose(file.geometry.angles, ANGLES) and not caveats_in(file.history)
    with h5py.File("x.h5", "r+") as h5:
        h5["exchange/theta"].attrs["units"] = "deg"
    data_exchange("part.h5", **EXCHANGE | {"theta": ANGLES / 2})
    for name in ("x.h5", "part.h5"):
        with pytest.raises(RefusalError, match="If they are in radians"):
            imported(name, pixel_mm=1)


def test_missing_dark_frames_leave_a_caveat_unless_their_level_is_given():
    data_exchange("x.h5", **EXCHANGE | {"data_dark": None})
    for flags, checks in (({}, ["flat-field"]), ({"dark": 100}, [])):
        history = imported("x.h5", pixel_mm=1, **flags)[0].history
        assert [caveat.check for caveat in caveats_in(history)] == checks


@pytest.mark.parametrize("key", EXCHANGE)
@pytest.mark.parametrize("harm", ["shape", "text", "NaN", "empty"])
def test_a_harmed_array_in_data_exchange_is_refused(key, harm):
    array = EXCHANGE[key]
    harmed = {"shape": array[..., :-1], "text": array.astype("S9"), "NaN": array * np.nan}
    data_exchange("x.h5", **EXCHANGE | {key: harmed.get(harm, array[..., :0])})
    with pytest.raises(CtkitError, match=r"^x\.h5"):
        imported("x.h5", pixel_mm=1)


def test_raw_counts_with_flat_dark_or_air(caplog):
    drift = np.linspace(0.9, 1.1, 6)[:, None]
    npy("flat", FLAT + 100)
    npy("counts", FLAT * np.exp(-IDEAL) + 100)
    npy("drifting", drift * FLAT * np.exp(-IDEAL) + 100)
    mat(Path("turned"), y=(FLAT[0] * np.exp(-IDEAL[0])).T, open=FLAT[0].T * [0.9, 1.1])
    tifffile.imwrite("plain", (5000 * drift * np.exp(-IDEAL[0])).astype("f4"))
    for path, flags in {
        "counts": {"flat": "flat", "dark": 100},
        "drifting": {"flat": "flat", "dark": "100", "air": 2},
        "turned:/y": {"flat": "turned:/open", "axes": "bin,view"},
        "plain": {"air": 1},
    }.items():
        sinograms = imported(path, geometry=PARALLEL, **flags)[1].sinogram
        assert np.allclose(sinograms, IDEAL[: len(sinograms)], atol=1e-6), path
    assert "WARNING" not in caplog.text
    for flags, message in [
        ({"flat": 100, "dark": "flat"}, "swapped"),
        ({"dark": 100}, "--flat or --air"),
        ({"air": 8}, "leaves none"),
        ({"flat": "flat", "rows": "3"}, "has the rows 0 to 2"),
    ]:
        with pytest.raises(CtkitError, match=message):
            imported("counts", geometry=PARALLEL, **flags)
    with pytest.raises(UsageError, match="--air is for raw counts"):
        imported("counts", air=2)


def test_a_picture_of_the_flat_field_corrects_each_row_by_its_own():
    tifffile.imwrite("flat", FLAT[:, 0] + 100)
    npy("views", EXCHANGE["data"])
    npy("bins first", EXCHANGE["data"].T)
    npy("flat, bins first", FLAT[:, 0].T + 100)
    data_exchange("x.h5", **EXCHANGE)
    for path, flags in {
        "views": {"geometry": PARALLEL, "axes": "view,case,bin", "flat": "flat"},
        "bins first": {"geometry": PARALLEL, "axes": "bin,case,view", "flat": "flat, bins first"},
        "x.h5": {"pixel_mm": 1, "flat": "flat"},
    }.items():
        assert np.allclose(imported(path, dark=100, **flags)[1].sinogram, IDEAL, atol=1e-6), path


def test_the_frames_of_a_field_have_the_axes_of_data_exchange():
    frames = FLAT.swapaxes(0, 1) * np.array([0.9, 1, 1.1])[:, None, None] + 100  # as many as rows
    npy("flat", frames)
    data_exchange("x.h5", **EXCHANGE)
    assert np.allclose(imported("x.h5", pixel_mm=1, flat="flat")[1].sinogram, IDEAL, atol=1e-6)


def test_a_field_is_reversed_with_the_bins():
    npy("counts", (FLAT[0] * np.exp(-IDEAL[0]))[:, ::-1])
    npy("flat", FLAT[0, 0, ::-1])
    sinogram = imported("counts", geometry=PARALLEL, axes="view,-bin", flat="flat")[1].sinogram
    assert np.allclose(sinogram, IDEAL[0], atol=1e-6)


def test_a_field_with_as_many_frames_as_cases_must_say_which_it_is():
    npy("counts", FLAT[0] * np.exp(-IDEAL))
    npy("flat", frames := FLAT[0] * np.array([[0.9], [1], [1.1]]))
    with pytest.raises(CtkitError, match="each case, or frames"):
        imported("counts", geometry=PARALLEL, flat="flat")
    npy("flat", frames[None])
    sinograms = imported("counts", geometry=PARALLEL, flat="flat")[1].sinogram
    assert np.allclose(sinograms, IDEAL, atol=1e-6)


def test_a_truth_does_not_bring_the_dose_of_its_own_scans():
    y, x = (np.indices((128, 128)) - 63.5) / 8
    discs = np.array([np.hypot(x - 1, y) < radius for radius in (2, 3, 4)])
    truth = 0.1 * discs.reshape(3, 16, 8, 16, 8).mean(axis=(2, 4))
    masks = np.ones((3, 16, 16), "u1")
    save_scans("a.h5", PARALLEL, IDEAL, truth, i0=[1e3] * 3, motion=[2] * 3, lesion_mask=masks)
    export("a.h5", "noisy.npz")
    npy("clean", IDEAL)
    known = imported("clean", geometry=PARALLEL, truth="noisy.npz")[1].per_case
    assert known.keys() == {"lesion_mask", "measurement_hash", "truth_hash"}
    assert {"i0", "motion", "lesion_mask"} < imported("noisy.npz")[1].per_case.keys()
    export("a.h5", "alone.npz", part="sinogram")
    assert "lesion_mask" in imported("alone.npz")[1].per_case
    assert "lesion_mask" not in imported("alone.npz", pixel_mm=2, size=16)[1].per_case


def test_hidden_files_in_a_folder_of_frames_do_not_count():
    npy("a", FLAT[0] * np.exp(-IDEAL[0]))
    Path("flats/.old").mkdir(parents=True)
    for name, level in {"1": 0.95, "2": 1.05, ".old/1": 0.9}.items():
        npy(f"flats/{name}", level * FLAT[0])
    sinogram = imported("a", geometry=PARALLEL, flat="flats")[1].sinogram
    assert np.allclose(sinogram, IDEAL[0], atol=1e-6)


def test_a_flat_field_in_the_folder_is_no_case():
    npy("a", FLAT[0] * np.exp(-IDEAL[0]))
    npy("flat", FLAT[0].repeat(6, axis=0))
    assert len(imported(".", geometry=PARALLEL, flat="flat")[1]) == 1


@needs_shared
def test_the_real_walnut_is_consistent_only_with_its_offset():
    path, misfits = f"{SHARED}/data/fips_walnut/FullSizeSinograms.mat", {}
    file, _ = imported(path)
    assert (file.geometry.sinogram_shape, file.geometry.bin_offset) == ((1200, 2296), 0)
    for offset in (-5.6, 0, 5.6):
        file, batch = imported(f"{path}:/sinogram120", size=128, bin_offset=offset)
        A = Projector(file.geometry)
        image = A.fbp(batch.sinogram)
        misfits[offset] = np.linalg.norm(A(image) - batch.sinogram)
    assert misfits[5.6] < misfits[0] < misfits[-5.6]
    assert np.percentile(image, 98) == pytest.approx(0.045, rel=0.2)  # the shell
