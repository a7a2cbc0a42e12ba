"""Scores against true images, with no sinogram; and the metrics in HU."""

from pathlib import Path

import numpy as np
import pytest
from pydicom import Dataset, FileMetaDataset, uid

import ctkit
from ctkit.errors import CtkitError, UsageError

RANDOM = np.random.default_rng(0)
BODY = np.hypot(*(np.indices((32, 32)) - [[[14]], [[17]]])) < 11
TRUTH = np.where(BODY, RANDOM.normal(40, 120, (6, 32, 32)), -1000).round()
NOISE = 4 * RANDOM.normal(0, 12, TRUTH.shape).round() * BODY
SLICES = [(patient, z) for patient in "AB" for z in (-5, 0, 5)]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def series(folder, images, order=range(6), shift=0):
    """Files are named in `order`, which says nothing of where they lie."""
    Path(folder).mkdir()
    for number, at in enumerate(order):
        (patient, z), file = SLICES[at], Dataset()
        file.file_meta = FileMetaDataset()
        file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        file.set_pixel_data((images[at] + 1024).astype(np.int16), "MONOCHROME2", 16)
        file.SOPClassUID, file.Modality, file.PatientID = uid.CTImageStorage, "CT", patient
        file.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[folder, patient])
        file.ImageOrientationPatient, file.PixelSpacing = [1, 0, 0, 0, 1, 0], [1, 1]
        file.ImagePositionPatient, file.InstanceNumber = [0, 0, z + shift], number
        file.RescaleSlope, file.RescaleIntercept = 1, -1024
        file.save_as(f"{folder}/{number}.dcm", enforce_file_format=True)
    return folder


def stack(name, images):
    np.save(name, images)
    return f"{name}.npy"


def column(rows, name):
    return [row[name] for row in rows]


def test_series_are_joined_by_position():
    full, low = series("full", TRUTH), series("low", TRUTH + NOISE, [5, 4, 3, 2, 1, 0])
    ours = series("ours", TRUTH + NOISE / 4, [2, 5, 0, 3, 1, 4])
    rows = ctkit.score(ours, truth=full, baseline=low, calibration="none")
    assert column(rows, "hr") == pytest.approx([0.75] * 6, abs=1e-4)
    errors = np.sqrt(np.mean((NOISE / 4) ** 2, axis=(1, 2)))
    assert sorted(column(rows, "rmse_hu")) == pytest.approx(sorted(errors), rel=1e-4)
    assert len(set(column(rows, "group"))) == 2


def test_a_missing_slice_is_a_failure_and_another_place_no_match():
    full, low = series("full", TRUTH), series("low", TRUTH + NOISE)
    rows = ctkit.score(series("gap", TRUTH, [0, 2, 3, 4, 5]), truth=full, baseline=low)
    assert column(rows, "status").count("missing") == 1
    assert sorted(set(np.round(column(rows, "hr"), 3)))[0] == 0
    with pytest.raises(CtkitError, match="patient and position"):
        ctkit.score(series("moved", TRUTH, shift=1), truth=full, baseline=low)
    with pytest.raises(CtkitError, match=r"gap has no image.*--baseline"):
        ctkit.score(low, truth=full, baseline="gap")


def test_without_a_baseline_the_board_goes_by_rmse():
    entries = [stack("worse", TRUTH + NOISE), stack("better", TRUTH + NOISE / 2)]
    rows = ctkit.score(entries, "scores.h5", truth=stack("full", TRUTH))
    assert set(column(rows, "hr")) == {None}
    board = ctkit.rank("scores.h5")
    assert [(x["solver"], x["ranked_by"]) for x in board] == [("better", "rmse"), ("worse", "rmse")]
    assert ctkit.stattest("scores.h5") == ctkit.stattest("scores.h5", metric="rmse")
    ctkit.write_report("scores.h5", "a.html", truth="full.npy", recon=entries)
    ctkit.show(entries, "a.png", truth="full.npy")


def test_a_mirrored_entry_is_named():
    full, low = stack("full", TRUTH), stack("low", TRUTH + NOISE)
    rows = ctkit.score(stack("ours", TRUTH[:, :, ::-1]), truth=full, baseline=low)
    assert rows[0]["diagnosis"] and rows[0]["hr_if_fixed"] == pytest.approx(1, abs=1e-3)


def test_such_scores_share_no_board_with_those_of_scans(study):
    ours, full = stack("ours", study.noisy(0.001)), stack("full", study.truth)
    ctkit.score(ours, "a.h5", scans=study.scans)
    ctkit.score(ours, "b.h5", truth=full, baseline=stack("low", study.fbp))
    with pytest.raises(CtkitError, match=r"a.h5 and b.h5.* baseline.*--compare"):
        ctkit.rank(["a.h5", "b.h5"])
    with pytest.raises(UsageError, match="only one"):
        ctkit.score(ours, scans=study.scans, truth=full)


def test_an_error_of_100_hu_in_water_shows_though_calibration_hides_it():
    right = TRUTH + NOISE / 4
    entries = [stack("right", right), stack("bright", 1.1 * (right + 1000) - 1000)]
    ctkit.score(entries, "s.h5", truth=stack("full", TRUTH), baseline=stack("low", TRUTH + NOISE))
    good, bad = ctkit.rank("s.h5", metric="rmse_hu")
    assert (good["solver"], good["hr"]) == ("right", pytest.approx(bad["hr"], abs=1e-4))
    assert [good["bias_hu"], bad["bias_hu"]] == pytest.approx([0, 104], abs=1.5)
    assert bad["psnr_uncalibrated"] < good["psnr_uncalibrated"] - 15
    assert bad["ssim_uncalibrated"] < good["ssim_uncalibrated"]
    assert "calibration hides a gain" in bad["note"] and "hides" not in good["note"]
    assert ctkit.stattest("s.h5", metric="bias_hu")[0]["p_t"] < 1e-6


@pytest.mark.parametrize(("slip", "words"), [(np.s_[::-1], "shuffled"), (np.s_[:, ::-1], "flip")])
def test_a_baseline_that_does_not_match_is_refused(slip, words):
    files = {"truth": stack("truth", TRUTH), "baseline": stack("low", (TRUTH + NOISE)[slip])}
    with pytest.raises(CtkitError, match=f"low.npy: .* {words}.*--accept baseline"):
        ctkit.score(stack("ours", TRUTH + NOISE / 2), **files)


def test_pictures_of_images_with_an_offset(caplog):
    truth, ours = stack("truth", TRUTH + 1024), stack("ours", TRUTH + NOISE + 1024)
    ctkit.score(ours, "scores.h5", truth=truth, units="hu", offset=-1024)
    ctkit.show(ours, "a.png", truth=truth, offset=-1024, window="soft-tissue")
    ctkit.write_report("scores.h5", "a.html", truth=truth, recon=ours)
    assert "no pictures" not in caplog.text and "shows nothing" not in caplog.text


def test_another_value_of_water_is_named(caplog):
    ctkit.import_data(series("denoised", TRUTH), "ours.h5", water=0.0193)
    ctkit.score("ours.h5", truth=series("full", TRUTH))
    assert "imported with --water 0.0193" in caplog.text
