import hashlib
import logging
import shutil

import imagecodecs
import numpy as np
import pydicom
import pytest
from outside_files import ct_slice, dicom
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from support import SHARED, needs_shared, run

from ctkit.caveats import RefusalError
from ctkit.errors import CtkitError, UsageError
from ctkit.files.cases import Images, Scans
from ctkit.geometry import Geometry, even_angles
from ctkit.importers.dicom.padding import in_hounsfield_units
from ctkit.importers.import_data import import_data

DATA = SHARED / "data"


@pytest.fixture(autouse=True)
def _messages(caplog):
    caplog.set_level(logging.INFO, "ctkit")


def imported(paths, tmp_path, **flags):
    import_data(paths, tmp_path / "out.h5", **flags)
    with Images(tmp_path / "out.h5") as file:
        return file.read(range(len(file)))


def test_hounsfield_units_become_attenuation(tmp_path):
    stored = np.array([[-2000, 12], [512, 1012]], np.int16)  # padding, air, water, 1000 HU
    path = dicom(tmp_path / "a", stored, RescaleSlope=2)
    assert np.allclose(imported(path, tmp_path).image, [[0, 0], [0.02, 0.04]])
    assert np.allclose(imported(path, tmp_path, water=0.0192).image, [[0, 0], [0.0192, 0.0384]])
    with Images(tmp_path / "out.h5") as file:
        assert (file.window, file.pixel_mm, file.free_scale) == ((0, 0.09), 1, False)
        assert file.history[-1]["settings"]["water"] == 0.0192


def test_a_folder_named_like_a_module_of_gdcm_does_no_harm(tmp_path):
    dicom(tmp_path / "dl" / "a")
    assert "1 image" in run("import", "dl", "--verbose", "-o", "out.h5", cwd=tmp_path).stderr


def test_padding_above_air_is_removed_but_not_tissue_of_that_value(tmp_path):
    stored = np.full((5, 5), 500, np.int16)
    stored[0, :2] = stored[2, 2] = 0
    path = dicom(tmp_path / "a", stored, RescaleIntercept=0, PixelPaddingValue=0)
    image = imported(path, tmp_path).image[0]
    assert np.allclose([image[0, 0], image[0, 1], image[2, 2], image[4, 4]], [0, 0, 0.02, 0.03])


ROUND = np.hypot(*(np.indices((16, 16)) - 7.5))
HOUNSFIELD = np.select([ROUND < 2, ROUND < 5, ROUND < 8], [2500, -100, -1003], -3024)


@pytest.mark.parametrize(
    ("stored", "intercept"),
    [
        ((HOUNSFIELD + 1024).astype("i2").view("u2"), -1024),
        (HOUNSFIELD.astype("i2").view("u2"), 0),
        (np.where(ROUND < 8, HOUNSFIELD + 1000, 0).astype("i2").view("u2"), -1000),  # only noise
        ((HOUNSFIELD + 1024).astype("i2").view("u2") % 4096, -1024),
        ((HOUNSFIELD + 32768).astype("u2"), -32768),  # which did not wrap
    ],
)
def test_values_that_lost_their_sign_are_air(tmp_path, stored, intercept):
    image = imported(dicom(tmp_path / "a", stored, RescaleIntercept=intercept), tmp_path).image
    assert np.allclose(image[0], np.maximum(0.02 + HOUNSFIELD * 2e-5, 0))


def test_metal_on_an_extended_scale_is_no_padding():
    stored = np.select([ROUND < 1, ROUND < 2, ROUND < 5], [65535, 20000, 1024], 0).astype("u2")
    assert np.array_equal(in_hounsfield_units(stored, 1, -1024, None), stored - 1024.0)


def test_slices_are_sorted_by_position_and_keep_their_ids(tmp_path):
    for number, z in enumerate([10, -20, 2.5]):
        dicom(tmp_path / "in" / f"{number}", 1024 + int(10 * z), z, InstanceNumber=number)
    whole = imported(tmp_path / "in", tmp_path)
    assert whole.per_case["position_mm"].tolist() == [-20, 2.5, 10]
    assert np.allclose(whole.image[:, 0, 0], [0.016, 0.0205, 0.022])
    assert imported(tmp_path / "in" / "0", tmp_path).case_id == whole.case_id[2:]


def test_the_pseudonym_never_changes_and_spans_series(tmp_path):
    paths = [
        dicom(tmp_path / "a"),
        dicom(tmp_path / "b", series="2", StudyInstanceUID="1.2.3"),
        dicom(tmp_path / "c", patient="other"),
    ]
    groups = imported(paths, tmp_path).group_id
    expected = "p" + hashlib.sha256(b'["ctkit", "patient", "MRN4711"]').hexdigest()[:12]
    assert groups[0] == groups[1] == expected != groups[2]


def test_without_a_patient_id_the_study_is_the_group(tmp_path, caplog):
    for name, study in (("1", "1.2.3"), ("2", "1.2.3"), ("3", "1.2.4")):
        dicom(tmp_path / "in" / name, patient=" ", series=name, StudyInstanceUID=study)
    groups = imported(tmp_path / "in", tmp_path).group_id
    assert groups[0] == groups[1] != groups[2]
    assert "no PatientID" in caplog.text


def test_nothing_personal_reaches_the_output(tmp_path):
    folder = tmp_path / "Mustermann"
    dicom(folder / "ct" / "Erika.dcm")
    scout = dicom(folder / "scout.dcm", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    run("import", f"{folder}/ct/", scout, "-o", folder / "Erika.h5")
    np.save(folder / "Erika.npy", np.ones((2, 4)))
    (folder / "sinogram.npy").symlink_to(folder / "Erika.npy")
    (folder / "g.toml").write_text('beam = "parallel"\nviews = 2\nbins = 4\nbin_mm = 3')
    flags = [f"--truth={folder}/ct", "--geometry", folder / "g.toml"]
    piped = run("import", folder / "sinogram.npy", *flags).stdout
    for content in ((folder / "Erika.h5").read_bytes(), piped):
        assert b"sha256:" in content
        for secret in ("Mustermann", "Erika", "MRN4711", "19640812", "1.2.826", tmp_path.name):
            assert secret.encode() not in content


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "a localiser"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, "not axial"),
        ({"RescaleType": "US"}, "not in Hounsfield units, unless --units hu says so"),
        ({"RescaleType": "MGML"}, "not in Hounsfield units"),
        ({"RescaleIntercept": None}, "not in Hounsfield units"),
        ({"SOPClassUID": uid.MRImageStorage}, "not a CT image"),
        ({"PixelSpacing": None}, "no pixel size"),
    ],
)
def test_what_is_no_ct_slice_is_skipped(tmp_path, caplog, tags, reason):
    dicom(tmp_path / "in" / "good")
    odd = dicom(tmp_path / "in" / "odd", z=5, **tags)
    (tmp_path / "in" / "notes.txt").write_text("stray")
    (tmp_path / "in" / "loop").symlink_to(tmp_path / "in")
    np.save(tmp_path / "in" / "mask.npy", np.zeros((8, 8)))
    assert len(imported(tmp_path / "in", tmp_path)) == 1
    assert f"odd ({reason})" in caplog.text
    with pytest.raises(CtkitError, match=f"nothing to import.*{reason}"):
        imported(odd, tmp_path)


def test_copies_go_but_other_phases_stay(tmp_path):
    shutil.copy(dicom(tmp_path / "in" / "a"), tmp_path / "in" / "same file")
    dicom(tmp_path / "in" / "new uid", SOPInstanceUID="1.2.3")
    dicom(tmp_path / "in" / "later phase", 1124, SOPInstanceUID="1.2.4")
    assert np.allclose(imported(tmp_path / "in", tmp_path).image[:, 0, 0], [0.02, 0.022])
    dicom(tmp_path / "in" / "same uid", 900)
    with pytest.raises(CtkitError, match="same uid hold different data"):
        imported(tmp_path / "in", tmp_path)


@pytest.mark.parametrize("length", [140, 180, 400, 600, -10])
def test_a_slice_that_is_cut_short_stops_the_import(tmp_path, length):
    dicom(tmp_path / "in" / "a")
    path = dicom(tmp_path / "in" / "b", z=1)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(CtkitError, match="in/b is cut short"):
        imported(tmp_path / "in", tmp_path)
    assert not (tmp_path / "out.h5").exists()


def test_a_file_without_preamble_is_read(tmp_path):
    ds = ct_slice(1524)
    del ds.file_meta
    pydicom.dcmwrite(tmp_path / "old", ds, implicit_vr=True, little_endian=True)
    assert np.allclose(imported(tmp_path / "old", tmp_path).image, 0.03)


@pytest.mark.parametrize(
    "syntax",
    ["DeflatedExplicitVRLittleEndian", "ExplicitVRBigEndian", "HTJ2KLossless", "JPEGExtended12Bit"],
)
@pytest.mark.parametrize("frames", [1, 2])
def test_rarer_encodings(tmp_path, syntax, frames):
    is_lossy = syntax == "JPEGExtended12Bit"
    stored = np.arange(frames * 64).reshape(frames, 8, 8) * 9 + (24 if is_lossy else -500)
    stored = stored.astype("u2" if is_lossy else "i2")
    ds = ct_slice(stored.squeeze(), RescaleIntercept=0)
    ds.file_meta.TransferSyntaxUID = getattr(uid, syntax)
    if syntax == "ExplicitVRBigEndian":
        ds.PixelData = stored.astype(">i2").tobytes()
    elif is_lossy:
        ds.BitsStored, ds.HighBit = 12, 11
        ds.PixelData = encapsulate(
            [imagecodecs.jpeg8_encode(f, 100, bitspersample=12) for f in stored]
        )
    elif syntax == "HTJ2KLossless":
        ds.PixelData = encapsulate(
            [imagecodecs.htj2k_encode(f.view("u2"), reversible=True, resolutions=1) for f in stored]
        )
    pydicom.dcmwrite(tmp_path / "a", ds, enforce_file_format=True)
    hounsfield = imported(tmp_path / "a", tmp_path).image * 50000 - 1000
    assert np.allclose(hounsfield, stored, atol=2 if is_lossy else 1e-3)


def test_slices_are_found_amid_what_a_disc_holds(tmp_path, caplog):
    disc = tmp_path / "disc"
    dicom(disc / "IMAGES" / "A1")
    for name, kind in {
        "DICOMDIR": uid.MediaStorageDirectoryStorage,
        "DOSE": uid.XRayRadiationDoseSRStorage,
    }.items():
        dicom(disc / name, z=9, SOPClassUID=kind)
    strays = {"._A1": b"\0\5\x16\7", "empty": b"", "logo.tif": b"II*\0", "x.gz": b"\x1f\x8b..."}
    for name, content in strays.items():
        (disc / name).write_bytes(content)
    (disc / "gone").symlink_to("nowhere")
    assert len(imported(disc, tmp_path)) == 1
    assert "WARNING" not in caplog.text
    dicom(disc / "2.dcm", z=2)
    (disc / "3.dcm").touch()
    with pytest.raises(RefusalError, match=r"3\.dcm: .* named like the data"):
        imported(disc, tmp_path)
    assert len(imported(disc, tmp_path, accept="incomplete")) == 2


def test_multi_frame_files_have_values_for_each_frame(tmp_path):
    def item(**tags):
        (ds := Dataset()).update(tags)
        return ds

    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, z])],
            PixelValueTransformationSequence=[item(RescaleSlope=slope, RescaleIntercept=0)],
        )
        for z, slope in ((7, 1), (3, 2))
    ]
    path = dicom(
        tmp_path / "a",
        np.stack([np.full((4, 4), value, np.int16) for value in (100, 250)]),
        SOPClassUID=uid.EnhancedCTImageStorage,
        PixelSpacing=None,
        PerFrameFunctionalGroupsSequence=frames,
        SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[item(PixelSpacing=[2, 2])])],
    )
    batch = imported(path, tmp_path)
    assert batch.per_case["position_mm"].tolist() == [3, 7]
    assert np.allclose(batch.image[:, 0, 0], [0.03, 0.022])


def test_mixed_grids_need_a_flag_and_keep_the_largest_field(tmp_path, caplog):
    paths = [dicom(tmp_path / "a"), dicom(tmp_path / "b", series="2", PixelSpacing=[2, 1])]
    with pytest.raises(CtkitError, match="--size, --pixel-mm"):
        imported(paths, tmp_path)
    small, tall = np.zeros((2, 4, 4))
    small[1:3, 1:3] = tall[:, 1:3] = 0.02
    for flags in ({"size": 4}, {"pixel_mm": 4}):
        assert np.allclose(imported(paths, tmp_path, **flags).image, [small, tall])
    assert "covers the largest" in caplog.text
    assert "cuts off" not in caplog.text
    imported(paths, tmp_path, size=4, pixel_mm=2)
    assert "cuts off attenuation in 1 of the images, at worst 50.0 %" in caplog.text


def test_dicom_truth_follows_the_order_of_paths_and_brings_the_patient(tmp_path):
    geometry = Geometry(
        angles=even_angles(2), bins=4, bin_mm=3, image_size=8, pixel_mm=1, beam="parallel"
    )
    np.save(tmp_path / "s.npy", np.ones((2, 2, 4)))
    paths = [dicom(tmp_path / "a", 1024, 5), dicom(tmp_path / "b", 1524, 1, patient="other")]
    for step in (1, -1):
        import_data(tmp_path / "s.npy", tmp_path / "s.h5", geometry=geometry, truth=paths[::step])
        with Scans(tmp_path / "s.h5") as file:
            assert np.allclose(file.truths([0, 1])[:, 0, 0], [0.02, 0.03][::step])
            assert file.per_case("position_mm").tolist() == [5, 1][::step]
            assert file.group_ids == imported(paths[::step], tmp_path).group_id
            assert file.window == (0, 0.09)
    with pytest.raises(UsageError, match="ctkit project"):
        imported(paths, tmp_path, geometry=geometry)


def test_a_slice_in_a_folder_is_never_overwritten(tmp_path):
    with pytest.raises(CtkitError, match="Give -o another name"):
        import_data(tmp_path, dicom(tmp_path / "a"))


@needs_shared
@pytest.mark.parametrize(
    "name", ["implicit_little", "rle", "jpeg_lossless", "jpegls_lossless", "jpeg2000_lossless"]
)
def test_every_encoding_gives_the_original(tmp_path, name):
    raw = pydicom.dcmread(DATA / "tcia_ct_series/C3L-00189/1-26.dcm").PixelData
    hu = np.frombuffer(raw, "<i2").reshape(512, 512) - 1024.0
    image = imported(DATA / "dicom_encodings" / f"{name}.dcm", tmp_path).image[0]
    assert np.allclose(image, np.maximum(0.02 + hu * 2e-5, 0), rtol=1e-6, atol=1e-9)


@needs_shared
def test_real_patients(tmp_path, caplog):
    batch = imported([DATA / "tcia_ct_series", DATA / "tcia_ct_slices"], tmp_path, size=128)
    assert (len(batch), len(set(batch.group_id))) == (110, 20)
    assert "A067967_coronal.dcm (not axial)" in caplog.text
    assert "WARNING" not in caplog.text
    assert batch.image.min() == 0
    for image in batch.image:
        assert 0.017 < np.median(image[image > 0.015]) < 0.022  # fat to soft tissue
