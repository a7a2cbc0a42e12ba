import logging
import tracemalloc
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pydicom
import pytest
import scipy.io
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import SHARED, needs_shared, opened_stack, run, save_images, save_scans

import ctkit
from ctkit.caveats import Check, accepting, caveats_in, warn
from ctkit.errors import CtkitError, UsageError
from ctkit.evaluate.scoring.image_files import open_stacks
from ctkit.exporters import matlab
from ctkit.exporters.export import export
from ctkit.files.cases import ImageBatch, Images, Scans
from ctkit.files.config import load_geometry
from ctkit.files.history import Step
from ctkit.files.writers import write_images
from ctkit.geometry import Geometry, even_angles
from ctkit.importers.import_data import import_data
from ctkit.importers.source import OpenFiles
from ctkit.units import water_in

RNG = np.random.default_rng(0)
# As many cases as rows and views, so that no shape tells the axes apart.
IMAGES = RNG.uniform(-0.01, 0.04, (3, 3, 3)).astype(np.float32)
SINOGRAMS = RNG.uniform(0, 2, (3, 3, 7)).astype(np.float32)
GEOMETRY = Geometry(
    angles=[0.1, 0.7, 2],
    bins=7,
    bin_mm=1 / 3,
    image_size=3,
    pixel_mm=0.7,
    source_to_center_mm=50,
    source_to_detector_mm=90,
    detector="arc",
    bin_offset=0.25,
)
LABELS = {
    "ids": ["z ", "Größe\\三", "=a/b"],
    "groups": ["p", "q^", "p"],
    "window": (0, 0.07),
    "position_mm": np.array([4.0, np.nan, -1.5]),
    "note": ["x", "", "ü"],
    "mask": np.arange(6, dtype=np.uint8).reshape(3, 2),
}
WITH_NOTES = ["npz", "mat", "mat73", "tiff", "nii", "nii.gz"]


@pytest.fixture(autouse=True)
def _inputs(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "ctkit")
    save_images("images.h5", IMAGES, 1 / 3, **LABELS)
    save_scans("scans.h5", GEOMETRY, SINOGRAMS, IMAGES, **LABELS)


def round_trip(source, format, kind=Images, **flags):
    export(source, "mein Export/図 1", format=format, **flags)
    Path("back.h5").unlink(missing_ok=True)
    import_data("mein Export/図 1", "back.h5")
    with kind("back.h5") as file:
        return file, file.read(range(len(file)))


def assert_labels(file, batch):
    assert (batch.case_id, batch.group_id) == (LABELS["ids"], LABELS["groups"])
    assert file.window == LABELS["window"]
    for name in ("position_mm", "note", "mask"):
        np.testing.assert_array_equal(batch.per_case[name], LABELS[name])


@pytest.mark.parametrize("format", [*WITH_NOTES, "dicom"])
def test_images_come_back_unchanged(format, caplog):
    file, batch = round_trip("images.h5", format)
    assert_labels(file, batch)
    assert (file.pixel_mm, file.free_scale) == (1 / 3, False)
    allowed = np.ptp(IMAGES, axis=(1, 2), keepdims=True) / 131070 + 4e-9 if format == "dicom" else 0
    assert (np.abs(batch.image - IMAGES) <= allowed).all()
    assert "WARNING" not in caplog.text
    with OpenFiles() as files:
        stacks = open_stacks(files.source("mein Export/図 1"), files)
        assert {(stack.units, stack.pixel_mm) for stack in stacks} == {("1/mm", 1 / 3)}
        found = {case: stack.read(at) for stack in stacks for at, case in enumerate(stack.ids)}
    assert sorted(found) == sorted(LABELS["ids"])
    assert np.allclose(found[LABELS["ids"][2]], batch.image[2], rtol=1e-6, atol=0)


@pytest.mark.parametrize("format", [*WITH_NOTES, "dicom"])
def test_one_image_of_no_set_size_stays_so(format):
    with h5py.File(save_images("one.h5", np.full((1, 4, 4), 0.0123, np.float32)), "r+") as h5:
        h5.attrs["free_scale"] = True
    file, batch = round_trip("one.h5", format)
    assert (file.free_scale, batch.case_id) == (True, ["case-0"])
    assert (batch.image == np.float32(0.0123)).all()


@pytest.mark.parametrize("format", WITH_NOTES)
def test_scans_come_back_with_their_geometry(format):
    file, batch = round_trip("scans.h5", format, Scans)
    assert_labels(file, batch)
    assert file.geometry == GEOMETRY
    assert np.array_equal(batch.sinogram, SINOGRAMS)
    assert np.array_equal(batch.truth, IMAGES) == (format in ("npz", "mat", "mat73"))
    with pytest.raises(CtkitError, match="scans, not images"), OpenFiles() as files:
        open_stacks(files.source("mein Export/図 1"), files)
    file, batch = round_trip("scans.h5", format, part="truth")
    assert file.pixel_mm == 0.7
    assert np.array_equal(batch.image, IMAGES)


@pytest.mark.parametrize("format", [*WITH_NOTES, "dicom"])
def test_water_and_caveats_come_back(format):
    np.save("hu.npy", np.where(np.eye(4), 40.0, -1000))
    with accepting():
        warn(Check.ANGLES, "hu.npy", "A warning.")
        step = Step("import", settings={"water": 0.0192})
        with write_images("warned.h5", step, pixel_mm=1, window=(0, 0.09)) as out:
            out.append(ImageBatch(case_id=["a"], group_id=["a"], image=np.eye(4)[None] * 0.0192))
    export("warned.h5", "moved", format=format)
    import_data("moved", "back.h5")
    with Images("back.h5") as file:
        assert water_in(file.history) == 0.0192
        assert [each.cause for each in caveats_in(file.history)] == ["A warning."]
    (row,) = ctkit.score("hu.npy", truth="moved", calibration="none")
    assert row["rmse_hu"] == pytest.approx(20, abs=0.01)  # 40 HU in a quarter of the pixels


@pytest.mark.parametrize("angles", [even_angles(3, -200, 10.5), np.deg2rad([0.3, 57.1, 58])])
def test_npy_and_toml_together_hold_scans(angles):
    geometry = GEOMETRY.replace(angles=angles)
    save_scans("s.h5", geometry, SINOGRAMS)
    export("s.h5", "s.npy.gz")
    export("s.h5", "g.toml")
    assert load_geometry("g.toml") == geometry
    import_data("s.npy.gz", "back.h5", geometry="g.toml")
    with Scans("back.h5") as file:
        assert np.array_equal(file.sinograms(range(3)), SINOGRAMS)


def test_other_readers_see_the_images_upright_and_to_scale(monkeypatch):
    for name in ("x.npy", "x.npz", "x.mat", "x.tif", "x.nii.gz", "x/"):
        export("images.h5", name)
    assert np.array_equal(np.load("x.npy"), IMAGES)
    with np.load("x.npz") as npz:
        assert np.array_equal(npz["image"], IMAGES)
        assert npz["case_id"].tolist() == LABELS["ids"]
    assert np.array_equal(scipy.io.loadmat("x.mat")["image"][:, :, 1], IMAGES[1])
    with Image.open("x.tif") as picture, tifffile.TiffFile("x.tif") as tiff:
        picture.seek(2)
        assert np.array_equal(picture, IMAGES[2])
        assert (tiff.pages[0].resolution, tiff.imagej_metadata["unit"]) == ((3, 3), "mm")
    volume = nibabel.as_closest_canonical(nibabel.load("x.nii.gz"))
    # The first pixel of a slice is at the patient's right and front.
    assert np.array_equal(volume.get_fdata()[::-1, ::-1].T, IMAGES)
    assert np.allclose(volume.header.get_zooms()[:2], 1 / 3)
    first, second, third = (pydicom.dcmread(path) for path in sorted(Path("x").iterdir()))
    hounsfield = pydicom.pixels.apply_rescale(third.pixel_array, third)
    assert np.allclose(hounsfield, IMAGES[2] * 50000 - 1000, atol=0.02)
    assert first.SeriesInstanceUID == third.SeriesInstanceUID != second.SeriesInstanceUID
    assert third.ImagePositionPatient[2] == -1.5

    monkeypatch.setattr(matlab, "_MOST_V5_BYTES", IMAGES.nbytes - 1)
    export("images.h5", "x.mat")
    assert scipy.io.matlab.matfile_version("x.mat") == (2, 0)


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(st.floats(-1, 1), st.floats(1e-9, 100), st.integers(1, 5))
def test_dicom_costs_at_most_half_of_its_finest_step(tmp_path_factory, low, span, size):
    folder = tmp_path_factory.mktemp("dicom")
    image = np.random.default_rng(size).uniform(low, low + span, (1, size, size)).astype("f4")
    export(save_images(folder / "x.h5", image), folder / "x.dcm")
    with opened_stack(folder / "x.dcm") as stack:
        assert np.abs(stack.read(0) - image[0]).max() <= np.ptp(image) / 131070 * 1.001 + 1e-10


def test_dicom_s_zero_is_the_water_that_the_images_came_with():
    np.save("zero.npy", np.zeros((1, 8, 8)))
    import_data("zero.npy", "water.h5", units="hu", water=0.0192, pixel_mm=1)
    export("water.h5", "water.dcm")
    read = pydicom.dcmread("water.dcm")
    assert np.allclose(read.pixel_array * read.RescaleSlope + read.RescaleIntercept, 0, atol=0.01)


@needs_shared
def test_a_scanner_s_images_pass_through_dicom_bit_for_bit():
    import_data(SHARED / "data/tcia_ct_series/C3L-00189/1-26.dcm", "real.h5")
    with Images("real.h5") as real:
        assert np.array_equal(round_trip("real.h5", "dicom")[1].image, real.images([0]))


@pytest.mark.parametrize("name", ["blind.h5", "blind.npz", "blind.mat", "blind.tif"])
def test_blind_files_hold_the_measurements_and_no_more(name):
    export("scans.h5", name, blind=True)
    import_data(name, "back.h5")
    with Scans("back.h5") as file:
        assert (file.geometry, file.has_truth) == (GEOMETRY, False)
        assert file.per_case_names == ["measurement_hash"]
        assert not set(file.case_ids + file.group_ids) & set(LABELS["ids"] + LABELS["groups"])
        assert sorted(file.sinograms(range(3)).tolist()) == sorted(SINOGRAMS.tolist())


def test_a_folder_is_replaced_whole_and_only_if_it_is_an_export():
    export("images.h5", "out/")
    gaps = save_images("gaps.h5", IMAGES * [[[1]], [[np.nan]], [[1]]])
    with pytest.raises(CtkitError, match="case-1 holds NaN"):
        export(gaps, "out/")
    assert len(list(Path("out").iterdir())) == 3
    export(save_images("one.h5", IMAGES[:1]), "out")
    assert [path.name for path in Path("out").iterdir()] == ["000001.dcm"]
    Path("out/000002.dcm").write_text("a user's own")
    with pytest.raises(CtkitError, match="not an earlier export"):
        export("images.h5", "out/")
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(
    ("source", "output", "flags", "message"),
    [
        ("images.h5", "x.png", {}, "format is not known"),
        ("images.h5", "x.h5", {}, "HDF5 already"),
        ("images.h5", "x.npy", {"format": "tiff"}, "does not fit"),
        ("images.h5", "x.dcm", {}, "a folder"),
        ("images.h5", "x.npy", {"part": "truth"}, "is for scans"),
        ("scans.h5", "x/", {}, "--part truth"),
        ("scans.h5", "x.npy", {"part": "truth", "blind": True}, "sinograms only"),
    ],
)
def test_wrong_usage(source, output, flags, message):
    with pytest.raises(UsageError, match=message):
        export(source, output, **flags)
    assert not Path(output).exists()


def test_memory_does_not_grow_with_the_file():
    save_images("many.h5", stack := np.full((60, 128, 128), 0.02, np.float32))
    for format in ["npy", *WITH_NOTES]:
        tracemalloc.start()
        export("many.h5", format.replace(".", "-"), format=format)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < stack.nbytes / 2, format


def test_the_command_works_in_a_pipe():
    done = run("export", "--format", "tiff", stdin=Path("images.h5").read_bytes())
    Path("piped").write_bytes(done.stdout)
    assert np.array_equal(tifffile.imread("piped"), IMAGES)
