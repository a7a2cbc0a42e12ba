"""Which slice is which. Each entry has half the baseline's noise, so its headroom is 0.5."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK
from pydicom import Dataset, FileMetaDataset, uid
from scipy import ndimage

import ctkit
from ctkit.caveats import RefusalError
from ctkit.errors import CtkitError
from ctkit.files.cases import Scans
from ctkit.geometry import Geometry, even_angles
from ctkit.importers.name_pairs import paired_names
from ctkit.projector import Projector

SIZE, COUNT, MM = 48, 12, 0.8
CORNER = np.array([-19.3, -21.7])
HEIGHTS = -100 - 2.5 * np.arange(COUNT)  # files are numbered from the head
RANDOM = np.random.default_rng(0)


def body():
    y, x = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]
    image = np.where(np.hypot(x / 0.75, y / 0.6) < 1, 0.0, -1000.0)
    for a, b in RANDOM.uniform(-0.35, 0.35, (5, 2)):
        image[np.hypot(x - a, y - b) < 0.13] = RANDOM.uniform(-600, 900)
    return image.round()


TRUTH = np.array([body() for _ in range(COUNT)])
NOISE = 2 * RANDOM.normal(0, 15, TRUTH.shape).round() * (TRUTH > -1000)
LOW, GOOD = TRUTH + NOISE, TRUTH + NOISE / 2


def series(folder, images, corner=CORNER, cosines=(1, 0, 0, 0, 1, 0), mm=MM, z=HEIGHTS, who="A"):
    Path(folder).mkdir(parents=True)
    study = uid.generate_uid(entropy_srcs=[str(folder)])
    for number, (image, height) in enumerate(zip(images, z, strict=False), 1):
        file = Dataset()
        file.file_meta = FileMetaDataset()
        file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        file.set_pixel_data(np.array(image + 1024, np.int16, order="C"), "MONOCHROME2", 16)
        file.SOPClassUID, file.Modality, file.PatientID = uid.CTImageStorage, "CT", who
        file.StudyInstanceUID = file.SeriesInstanceUID = study
        file.ImageOrientationPatient, file.PixelSpacing = list(cosines), [mm, mm]
        file.ImagePositionPatient = [round(float(each), 3) for each in (*corner, height)]
        file.RescaleSlope, file.RescaleIntercept = 1, -1024
        file.save_as(f"{folder}/{number:03d}.dcm", enforce_file_format=True)
    return folder


def arrays(pattern, images, first=1):
    for number, image in enumerate(images, first):
        (path := Path(pattern.format(number))).parent.mkdir(parents=True, exist_ok=True)
        np.save(path, image)
    return Path(pattern).parts[0]


def stack(name, images):
    np.save(name, images)
    return f"{name}.npy"


@pytest.fixture(scope="module")
def doses(tmp_path_factory):
    folder = tmp_path_factory.mktemp("doses")
    return {"truth": series(folder / "full", TRUTH), "baseline": series(folder / "low", LOW)}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def verdict(entry, **files):
    rows = ctkit.score(entry, calibration="none", **files)
    assert [row["hr"] for row in rows] == pytest.approx([0.5] * len(rows), abs=1e-4)
    return rows[0]["warnings"]


def volume(folder):
    """As SimpleITK reads the series, which is independent of ctkit."""
    names = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))
    return SimpleITK.Cast(SimpleITK.ReadImage(names), SimpleITK.sitkFloat32)


@pytest.mark.parametrize(
    ("pattern", "first"),
    [
        ("net/{:03d}.npy", 1),
        ("net/{}.npy", 1),
        ("net/{:03d}.dcm.npy", 1),
        ("net/epoch50/out/slice_{:05d}_denoised_v2.npy", 1),
        ("net/{}/image.npy", 1),
        ("net/{}.npy", 0),
    ],
)
def test_arrays_go_by_the_names_of_the_dicom_files(doses, pattern, first):
    assert verdict(arrays(pattern, GOOD, first), **doses) == ""


@pytest.mark.parametrize("step", [1, -1])
def test_the_images_tell_whether_a_count_runs_from_the_head(doses, step):
    assert verdict(stack("stack", GOOD[::step]), **doses) == ""
    assert verdict(arrays("net/{:03d}.npy", GOOD[::step]), **doses) == ""


@pytest.mark.parametrize("step", [1, -1])
def test_noise_does_not_hide_the_order_of_similar_slices(step):
    slices = ndimage.gaussian_filter1d(TRUTH, 4, axis=0).round()
    noisy = slices + np.random.default_rng(1).normal(0, 200, slices.shape)
    ctkit.import_data(series("full", slices), "full.h5")
    wanted = ctkit.score(series("net", noisy.round()), truth="full")
    rows = ctkit.score(stack("stack", noisy.round()[::step]), truth="full.h5", units="hu")
    assert [row["rmse"] for row in rows] == pytest.approx([row["rmse"] for row in wanted], 1e-4)
    assert rows[0]["warnings"] == ""


def test_a_stack_in_the_order_of_sorted_names():
    order = sorted(range(COUNT), key=str)
    files = {"truth": arrays("full/{}.npy", TRUTH, 0), "baseline": stack("low", LOW[order])}
    assert verdict(stack("net", GOOD[order]), patients="one", **files) == ""


def test_an_order_that_the_images_cannot_confirm_is_a_caveat(doses):
    entry = stack("mean", GOOD.mean(axis=0) + 0 * GOOD)
    assert ctkit.score(entry, **doses)[0]["warnings"] == ""  # every order gives these scores
    entry = stack("both", (GOOD + GOOD[::-1]) / 2 + NOISE / 10)
    assert ctkit.score(entry, **doses)[0]["warnings"] == "pairing"
    assert ctkit.score(entry, order="scans", **doses)[0]["warnings"] == ""


def test_a_missing_file_leaves_the_others_in_their_places(doses):
    arrays("net/pred_{}.npy", GOOD)
    Path("net/pred_3.npy").unlink()
    statuses = [row["status"] for row in ctkit.score("net", **doses)]
    assert [at for at, status in enumerate(statuses[::-1], 1) if status == "missing"] == [3]


@pytest.mark.parametrize(
    ("ending", "axes"), [("nii.gz", "RAS"), ("nii", "PRI"), ("nrrd", "RAS"), ("mha", "LAI")]
)
def test_a_volume_in_any_orientation_meets_a_dicom_truth(doses, ending, axes):
    image = SimpleITK.DICOMOrient(volume(series("dicom", GOOD)), axes)
    SimpleITK.WriteImage(image[2:, :, :], f"net.{ending}")
    assert verdict(f"net.{ending}", **doses) == "grid"


def test_dicom_and_a_reversed_volume_meet_a_nifti_truth(doses):
    for name, folder in doses.items():
        SimpleITK.WriteImage(volume(folder), f"{name}.nii")
    SimpleITK.WriteImage(volume(series("dicom", GOOD)), "net.nii")
    nibabel.save(nibabel.load("net.nii").slicer[::-1, :, ::-1], "reversed.nii")
    for entry in ("dicom", "reversed.nii"):
        assert verdict(entry, truth="truth.nii", baseline="baseline.nii") == ""


def test_a_volume_of_an_uneven_series():
    z = np.r_[HEIGHTS[:6], HEIGHTS[6:] - 7]
    files = {"truth": series("full", TRUTH, z=z), "baseline": series("low", LOW, z=z)}
    SimpleITK.WriteImage(volume(series("dicom", GOOD, z=z)), "net.nii")
    assert verdict("net.nii", **files) == ""


@pytest.mark.parametrize("ending", ["nii", "mha"])
def test_a_header_that_nobody_filled_in_is_not_believed(doses, ending):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(GOOD), f"net.{ending}")
    assert verdict(f"net.{ending}", **doses) == ""


def test_dicom_with_other_cosines_or_a_wider_field_is_put_in_place(doses):
    far = CORNER + MM * (SIZE - 1)
    prone = series("prone", GOOD[:, ::-1, ::-1], far, (-1, 0, 0, 0, -1, 0))
    turned = series("turned", GOOD.transpose(0, 2, 1), CORNER, (0, 1, 0, 1, 0, 0))
    padded = np.pad(LOW, [(0, 0), (3, 1), (2, 7)], constant_values=500)
    wide = series("wide", padded, CORNER - MM * np.array([2, 3]))
    assert verdict(prone, **doses) == verdict(turned, truth=doses["truth"], baseline=wide) == ""


@pytest.mark.parametrize(
    ("header", "check", "cause"),
    [
        ({"corner": CORNER + MM / 2}, "grid", "0.50 pixels down"),
        ({"corner": CORNER + MM * 15}, "grid", "another field of view"),
        ({"mm": MM * 1.04}, "grid", "pixels of 0.832 mm"),
        ({"cosines": (0.99619, 0.08716, 0, -0.08716, 0.99619, 0)}, "grid", "turns or tilts"),
        ({"who": "B"}, "pairing", "another PatientID"),
        ({"z": HEIGHTS + 1}, "pairing", "patient and position"),
    ],
)
def test_another_grid_or_patient_spoils_an_entry_and_stops_a_baseline(doses, header, check, cause):
    odd, good = series("odd", GOOD, **header), stack("good", GOOD + 1)
    rows = {row["solver"]: row for row in ctkit.score([odd, good], **doses)}
    assert (rows["odd"]["status"], rows["good"]["status"]) == ("invalid", "ok")
    assert cause in rows["odd"]["reason"]
    rows = {row["solver"]: row for row in ctkit.score([odd, good], accept=check, **doses)}
    assert rows["odd"]["hr"] == pytest.approx(0.5, abs=0.03)
    assert (rows["odd"]["accepted"], rows["good"]["accepted"]) == (check, "")
    with pytest.raises(RefusalError, match=f"the baseline odd: .*{cause}"):
        ctkit.score(good, truth=doses["truth"], baseline=odd)
    rows = ctkit.score([odd, good], truth=doses["truth"], baseline=odd, accept=check)
    assert {row["accepted"] for row in rows} == {check}


def test_anonymous_patients_at_one_height_go_by_their_folders():
    for top, images in (("full", TRUTH), ("low/wrapped", LOW), ("net/out/x", GOOD)):
        for at, part in enumerate(np.split(images, 3)):
            series(f"{top}/{top[:3]}_P{at}", part, who="Anonymous")
    Path("volumes").mkdir()
    for at in range(3):
        SimpleITK.WriteImage(volume(f"net/out/x/net_P{at}"), f"volumes/P{at}_denoised.nii")
    arrays("stacks/denoised-P{}.npy", np.split(GOOD, 3), 0)
    for entry in ("net", "volumes", "stacks"):
        assert verdict(entry, truth="full", baseline="low") == ""


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: ndimage.affine_transform(x, [1, 1.04, 1.04], (0, -0.94, -0.94), cval=-1000),
        lambda x: ndimage.rotate(x, 4, (1, 2), reshape=False, cval=-1000),
        lambda x: np.roll(x, 1, 1),
        lambda x: np.roll(x, 5, 2),
        lambda x: RANDOM.uniform(-1000, 0, x.shape),
    ],
)
def test_a_bare_baseline_of_another_field_is_refused(doses, spoil):
    baseline = stack("low", spoil(TRUTH[::-1]) + NOISE)
    with pytest.raises(RefusalError, match="--accept baseline"):
        ctkit.score(stack("net", GOOD), truth=doses["truth"], baseline=baseline)


@pytest.mark.parametrize(
    ("scale", "offset"), [(2048, 1024), (1000, 0), (TRUTH.std(), TRUTH.mean())]
)
def test_negative_images_are_refused_until_their_scale_is_given(doses, scale, offset):
    full, low, net = (
        stack(name, (images - offset) / scale)
        for name, images in (("full", TRUTH), ("low", LOW), ("net", GOOD))
    )
    for files in ({"truth": full, "baseline": low}, doses):
        with pytest.raises(RefusalError, match="--scale"):
            ctkit.score(net, **files)
        options = {"units": "hu", "scale": scale, "offset": offset, "patients": "one"}
        assert verdict(net, **files, **options) == ""


@pytest.mark.parametrize(
    ("own", "true", "pairs"),
    [
        (["n/2", "n/1"], ["t/001", "t/002"], {0: 1, 1: 0}),
        (["n/P2/1"], ["t/P1/1", "t/P2/1", "t/P2/2"], {0: 1}),
        (["n/L6_1_in", "n/L5_1_in"], ["t/L5/3mm/L5_1", "t/L6/3mm/L6_1"], {0: 1, 1: 0}),
        (["n/b_pred", "n/a_pred"], ["t/gt_a", "t/gt_b"], {0: 1, 1: 0}),
        (["n/x", "n/y"], ["t/a", "t/b"], {}),
        (["n/1", "n/01"], ["t/1", "t/2"], {}),
    ],
)
def test_namesakes(own, true, pairs):
    assert paired_names([*map(Path, own)], [*map(Path, true)]) == pairs


def test_import_takes_each_sinograms_truth_from_the_file_of_its_name(doses):
    geometry = Geometry(
        angles=even_angles(48, 180),
        bins=70,
        bin_mm=MM,
        image_size=SIZE,
        pixel_mm=MM,
        beam="parallel",
    )
    images = (0.02 * (1 + TRUTH / 1000)).astype(np.float32)
    sinograms = arrays("sinograms/sino_{}.npy", Projector(geometry, threads=1)(images))
    ctkit.import_data(sinograms, "scans.h5", geometry=geometry, truth=doses["truth"])
    with Scans("scans.h5") as scans:
        assert np.allclose(scans.truths(range(COUNT)), images)


def test_two_series_of_one_patient_are_not_chosen_between(doses):
    series("net/a", GOOD), series("net/b", LOW)
    with pytest.raises(CtkitError, match="Keep one series"):
        ctkit.score("net", **doses)


def test_a_guess_that_the_images_contradict_makes_the_entry_invalid(doses):
    with pytest.raises(RefusalError, match="only by order"):
        ctkit.score(stack("net", np.roll(GOOD, 5, 0)), **doses)
    nibabel.save(nibabel.Nifti1Image(GOOD[::-1].transpose(1, 2, 0), np.eye(4)), "net.nii")
    with pytest.raises(RefusalError, match="states no orientation"):
        ctkit.score("net.nii", **doses)


def test_volumes_at_the_origin_still_go_by_their_affines():
    for name, images in (("full", TRUTH), ("low", LOW), ("net", GOOD)):
        nibabel.save(nibabel.Nifti1Image(images.T, np.diag([MM, MM, 2.5, 1])), f"{name}.nii")
    nibabel.save(nibabel.load("net.nii").slicer[::-1, ::-1, ::-1], "reversed.nii")
    nibabel.save(nibabel.load("net.nii").slicer[3:], "cropped.nii")
    for entry, warnings in (("net.nii", ""), ("reversed.nii", ""), ("cropped.nii", "grid")):
        assert verdict(entry, truth="full.nii", baseline="low.nii") == warnings


def test_files_that_are_named_by_their_uids(doses):
    series("full", TRUTH), Path("net").mkdir()
    for at, number in enumerate(RANDOM.permutation(COUNT)):
        Path(f"full/{at + 1:03d}.dcm").rename(f"full/1.2.840.{number}")
        np.save(f"net/1.2.840.{number}_denoised.npy", GOOD[at])
    assert verdict("net", truth="full", baseline=doses["baseline"]) == ""
