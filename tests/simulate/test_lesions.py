import math

import numpy as np
import pytest
from closed_forms import raster
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from support import SHARED, needs_shared, save_images

import ctkit
from ctkit import CtkitError, Images
from ctkit.evaluate.image_metrics import contrast_kept
from ctkit.files.per_case import still_true
from ctkit.simulate.lesions import insert_lesions

BODY = raster(128, [(0.02, 0, 0, 0.9, 0.7, 0), (-0.016, -0.4, 0, 0.3, 0.5, 0)])


def opened(path):
    with Images(path) as images:
        return images.read(range(len(images)))


def test_the_torso_has_lung_bone_and_faint_lesions(tmp_path):
    ctkit.phantom("torso", tmp_path / "a", count=4, size=128)
    torsos = opened(tmp_path / "a")
    radius = np.hypot(*np.mgrid[:128, :128] - 63.5)
    for image, mask in zip(torsos.image, torsos.per_case["lesion_mask"], strict=True):
        hu = (image / 0.02 - 1) * 1000
        assert not image[radius > 63].any()
        assert 0.03 < (np.abs(hu + 800) < 1).mean() < 0.25
        assert 0.005 < (hu > 400).mean() < 0.05
        assert 2 <= mask.max() <= 4
        assert np.abs(hu[mask > 0]).max() < 200


@pytest.mark.parametrize("diameter", [0.8, 3, 16])
def test_a_lesion_adds_its_contrast_times_its_area_in_soft_tissue(tmp_path, diameter):
    images = save_images(tmp_path / "a", [BODY] * 5, pixel_mm=2, status=["ok"] * 5, z=np.arange(5))
    insert_lesions(images, tmp_path / "b", count=3, contrast=50, diameter=diameter)
    result = opened(tmp_path / "b")
    change, masks = result.image - BODY, result.per_case["lesion_mask"]
    area = change.sum(axis=(1, 2), dtype=float) * 2**2 / 0.001
    assert area == pytest.approx([3 * np.pi * diameter**2 / 4] * 5, rel=0.01)
    assert (BODY[(change != 0).any(axis=0)] > 0.015).all()
    assert (change[masks > 0] > 0).all()
    assert [ndimage.label(mask)[1] for mask in masks] == [3] * 5 == list(masks.max(axis=(1, 2)))
    assert not np.array_equal(masks[0], masks[1])
    assert "z" in result.per_case
    assert "status" not in result.per_case


def test_new_lesions_join_the_old_and_depend_on_the_id_alone(tmp_path):
    insert_lesions(save_images(tmp_path / "a", [BODY] * 2, 2, ["x", "y"]), tmp_path / "b", count=2)
    insert_lesions(save_images(tmp_path / "y", [BODY], 2, ["y"]), tmp_path / "alone", count=2)
    assert np.array_equal(opened(tmp_path / "alone").image[0], opened(tmp_path / "b").image[1])
    insert_lesions(tmp_path / "b", tmp_path / "c", count=1)
    before, after = (opened(tmp_path / name).per_case for name in "bc")
    assert np.array_equal(after["lesion_mask"] % 3, before["lesion_mask"])
    assert list(after["lesion_count"]) == [3, 3]


def test_a_lack_of_room_is_told(tmp_path, caplog):
    images = save_images(tmp_path / "a", [BODY, 0 * BODY])
    insert_lesions(images, tmp_path / "b")
    assert "1 of 2 images had room for fewer" in caplog.text
    with pytest.raises(CtkitError, match="smaller --diameter"):
        insert_lesions(images, tmp_path / "c", diameter=100)
    assert not (tmp_path / "c").exists()


@needs_shared
def test_lesions_in_clinical_slices_avoid_lung_and_bone(tmp_path):
    patient = next(
        path for path in sorted((SHARED / "data/tcia_ct_series").iterdir()) if path.is_dir()
    )
    ctkit.import_data([patient], tmp_path / "a", size=128)
    insert_lesions(tmp_path / "a", tmp_path / "b")
    masks = opened(tmp_path / "b").per_case["lesion_mask"]
    assert (masks.max(axis=(1, 2)) == 3).all()
    beneath = np.abs(opened(tmp_path / "a").image[masks > 0] / 0.02 - 1)
    # Single pixels may stand out, and the places depend on the cases' pseudonyms.
    assert np.quantile(beneath, 0.98) < 0.3 and beneath.max() < 0.6


def two_lesions():
    y, x = np.mgrid[:96, :96]
    mask = (np.hypot(x - 25, y - 30) < 6) + 2 * (np.hypot(x - 70, y - 60) < 6)
    return 0.02 + np.choose(mask, [0, 0.001, -0.001]), mask.astype(np.uint8)


@given(st.floats(-1, 2), st.floats(-0.01, 0.01), st.floats(-1e-4, 1e-4))
def test_kept_contrast_is_the_share_left_whatever_the_shading(share, offset, slope):
    truth, mask = two_lesions()
    image = share * truth + offset + slope * np.arange(96)
    assert contrast_kept(image, truth, mask) == pytest.approx(share, abs=1e-9)


def test_erased_blurred_and_absent_lesions():
    truth, mask = two_lesions()
    assert contrast_kept(np.where(mask == 1, 0.02, truth), truth, mask) == pytest.approx(0.5)
    blurred = [contrast_kept(ndimage.gaussian_filter(truth, s), truth, mask) for s in (1, 3, 9)]
    assert 0.9 > blurred[0] > blurred[1] > 0.1 > blurred[2] > 0
    assert math.isnan(contrast_kept(truth, truth, 0 * mask))
    assert math.isnan(contrast_kept(truth, np.full_like(truth, 0.02), mask))
    with pytest.raises(CtkitError, match="does not fit"):
        contrast_kept(truth, truth, mask[1:])


def test_values_go_stale_with_what_they_describe():
    names = ["truth_hash", "steps", "i0", "incident_photons", "scatter", "lesion_mask", "mine"]
    assert still_true(names, same_sinogram=True) == names[2:]
    assert still_true(names, same_sinogram=False) == ["lesion_mask", "mine"]
    assert still_true(names, same_sinogram=False, same_grid=False) == ["mine"]


def test_a_lesion_grows_with_a_phantom_that_takes_the_field_of_its_scan(tmp_path):
    ctkit.phantom("ellipses", tmp_path / "a", size=96)
    insert_lesions(tmp_path / "a", tmp_path / "b", count=1, diameter=12)
    ctkit.project(tmp_path / "b", tmp_path / "c", geometry="mayo")
    with ctkit.Scans(tmp_path / "c") as scans:
        area = np.count_nonzero(scans.per_case("lesion_mask")) * scans.geometry.pixel_mm**2
        assert scans.per_case("lesion_mm") == pytest.approx(2 * math.sqrt(area / math.pi), rel=0.05)
