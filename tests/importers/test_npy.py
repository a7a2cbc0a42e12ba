import logging
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from support import run, save_images, save_scans

from ctkit.errors import CtkitError, UsageError
from ctkit.files.cases import Images, Scans
from ctkit.geometry import Geometry, even_angles
from ctkit.importers.import_data import import_data

GEOMETRY = Geometry(
    angles=even_angles(3), bins=6, bin_mm=1, image_size=4, pixel_mm=1, beam="parallel"
)
IMAGES = np.random.default_rng(0).uniform(0, 0.04, (2, 4, 4)).astype(np.float32)
SINOGRAMS = np.random.default_rng(1).uniform(1, 2, (2, 3, 6)).astype(np.float32) * np.hanning(6)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "ctkit")


def npy(name, array):
    np.save(name, array)
    return f"{name}.npy"


def imported(paths, **flags):
    import_data(paths, "out.h5", **flags)
    with (Scans if {"geometry", "truth"} & flags.keys() else Images)("out.h5") as file:
        return file, file.read(range(len(file)))


@pytest.mark.parametrize(
    ("units", "stored"),
    [
        (None, IMAGES),
        ("1/cm", np.asfortranarray(IMAGES * 10).astype(">f8")),
        ("HU", IMAGES * 50000 - 1000),
    ],
)
def test_units(units, stored, caplog):
    file, batch = imported(npy("x", stored), units=units, pixel_mm=0.5)
    assert np.allclose(batch.image, IMAGES, atol=1e-8)
    assert (file.pixel_mm, file.free_scale) == (0.5, False)
    assert file.window == (0, 0.09 if units == "HU" else 0.05)
    assert "WARNING" not in caplog.text


def test_without_a_pixel_size_the_scale_is_left_to_the_geometry():
    file, batch = imported(npy("x", IMAGES[0]))
    assert file.free_scale
    assert np.array_equal(batch.image, IMAGES[:1])
    assert np.allclose(imported("x.npy", size=1)[1].image, IMAGES[0].mean())


def test_files_of_one_name_have_different_ids(tmp_path):
    for name, image in zip(("2", "10"), IMAGES, strict=True):
        (tmp_path / name).mkdir()
        npy(f"{name}/x", image)
    _, both = imported(".")
    assert np.array_equal(both.image, IMAGES)
    assert len({*both.case_id}) == len({*both.group_id}) == 2
    assert imported("10/x.npy")[1].case_id == both.case_id[1:]
    assert imported(".")[1].case_id == both.case_id  # the earlier output is no input


@pytest.mark.parametrize(
    ("array", "flags", "message"),
    [
        (np.array([{}]), {}, "pickled"),
        (IMAGES.astype(complex), {}, "complex128 values"),
        (np.stack([IMAGES] * 3), {}, r"shape \(3, 2, 4, 4\)"),
        (IMAGES[:0], {}, r"shape \(0, 4, 4\)"),
        (SINOGRAMS, {}, "not square. Give --geometry"),
        (IMAGES * [[[1]], [[np.nan]]], {}, "-0001 holds NaN"),
        (np.full((4, 4), -np.inf), {"units": "hu"}, "NaN or infinity"),
        (np.full((4, 4), 1e300), {}, "NaN or infinity"),
        (SINOGRAMS.transpose(0, 2, 1), {"geometry": GEOMETRY}, "transposed"),
        (SINOGRAMS, {"geometry": "breast"}, "128 views x 1024 bins"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, array, flags, message):
    with pytest.raises(CtkitError, match=f"^x.npy.*{message}"):
        imported(npy("x", array), **flags)
    assert not (tmp_path / "out.h5").exists()


def test_bad_files_and_flags_are_refused(tmp_path):
    (tmp_path / "short").write_bytes((tmp_path / npy("x", IMAGES)).read_bytes()[:-4])
    (tmp_path / "text.npy").write_text("1 2 3")
    for path, message in {
        "short": "cut short",
        "text.npy": "known formats",
        "y": "no such",
    }.items():
        with pytest.raises(CtkitError, match=f"^{path}.*{message}"):
            imported(["x.npy", path])
    for flags in ({"units": "cm"}, {"pixel_mm": 0}, {"water": np.nan}, {"truth": "x.npy"}):
        with pytest.raises(UsageError, match="--"):
            imported("x.npy", **flags)


@pytest.mark.parametrize(
    ("array", "flags", "message"),
    [
        (IMAGES * 10, {}, "taken as 1/mm"),
        (IMAGES * 50000, {"units": "hu"}, "no air"),
        (SINOGRAMS * 1000, {"geometry": GEOMETRY}, "line integrals"),
        (np.exp(-SINOGRAMS), {"geometry": GEOMETRY}, "like an intensity"),
        (SINOGRAMS, {"geometry": GEOMETRY, "units": "1/cm"}, "changes nothing"),
    ],
)
def test_implausible_values_get_one_warning(caplog, array, flags, message):
    imported(npy("x", array), **flags, accept="values")
    assert caplog.text.count(message) == 1


def test_arrays_that_show_air_are_in_hounsfield_units():
    assert np.allclose(imported(npy("x", IMAGES * 50000 - 1000))[1].image, IMAGES, atol=1e-8)


def test_truth_by_order_is_converted_and_the_sinograms_are_not(caplog):
    truth = [npy(f"t{index}", image * 10) for index, image in enumerate(IMAGES)]
    file, batch = imported(npy("s", SINOGRAMS), geometry=GEOMETRY, truth=truth, units="1/cm")
    assert file.geometry == GEOMETRY
    assert np.allclose(batch.sinogram, SINOGRAMS)
    assert np.allclose(batch.truth, IMAGES)
    assert "by order" in caplog.text
    assert "WARNING" not in caplog.text
    with pytest.raises(CtkitError, match="1 images for 2 sinograms"):
        imported("s.npy", geometry=GEOMETRY, truth=truth[:1])
    with pytest.raises(CtkitError, match="image_size = 4, but the images have 8"):
        imported("s.npy", geometry=GEOMETRY, truth=npy("big", np.zeros((2, 8, 8))))


def test_truth_by_id_ignores_the_order_and_refuses_gaps():
    ids = imported(npy("s", SINOGRAMS), geometry=GEOMETRY)[1].case_id
    save_images("t.h5", IMAGES[::-1], ids=ids[::-1], seconds=[1, 2], note=["b", "a"])
    _, batch = imported("s.npy", geometry=GEOMETRY, truth="t.h5")
    assert np.array_equal(batch.truth, IMAGES)
    assert batch.per_case["note"].tolist() == ["a", "b"]
    assert "seconds" not in batch.per_case
    with Scans("out.h5") as file:
        assert [step["operation"] for step in file.history] == ["test", "import"]
    save_images("t.h5", IMAGES, ids=["other", ids[0]])
    with pytest.raises(CtkitError, match=f"no image for {ids[1]}"):
        imported("s.npy", geometry=GEOMETRY, truth="t.h5")


def test_ctkit_scans_get_a_truth():
    save_scans("s.h5", GEOMETRY, SINOGRAMS, groups=["p", "p"])
    file, batch = imported("s.h5", truth=npy("t", IMAGES))
    assert (file.geometry, batch.group_id) == (GEOMETRY, ["p", "p"])
    assert np.array_equal(batch.truth, IMAGES)


@pytest.mark.parametrize("shape", [(128, 1024), (8, 64)])
def test_a_preset_fits_full_and_scaled_sinograms(shape):
    file, _ = imported(npy("s", np.zeros(shape)), geometry="breast", size=32)
    assert file.geometry.pixel_mm == pytest.approx(180 / 32)
    assert file.geometry.bin_mm * shape[1] == pytest.approx(0.35740005 * 1024)


def test_memory_does_not_grow_with_the_stack():
    npy("x", np.full((100, 128, 128), 0.02, np.float32))
    tracemalloc.start()
    import_data("x.npy", "out.h5")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 128 * 128 * 4 / 2


def test_the_command_works_in_a_pipe(tmp_path):
    data = (tmp_path / npy("x", IMAGES * 10)).read_bytes()
    done = run("import", "--units", "1/cm", "--pixel-mm", 2, "--window", 0, 1, stdin=data)
    (tmp_path / "out.h5").write_bytes(done.stdout)
    with Images("out.h5") as file:
        assert np.allclose(file.images([0, 1]), IMAGES)
        assert (file.pixel_mm, file.window) == (2, (0, 1))


def test_torch_is_not_imported():
    code = "import sys, ctkit.importers.import_data; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
