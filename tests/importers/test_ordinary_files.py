"""Files as other programs write them, each by the format's own library."""

import logging
import shutil
import zipfile
from functools import partial
from pathlib import Path

import h5py
import hdf5plugin
import imagecodecs
import numpy as np
import pytest
import SimpleITK
import tifffile
from closed_forms import exact_sinogram, raster, scan
from outside_files import data_exchange, hdf5, mat, mat73
from PIL import Image
from support import SHARED, needs_shared, opened_stack, save_scans

import ctkit
from ctkit.errors import CtkitError
from ctkit.importers.archives import unpack

TRUTH = np.array([raster(24), raster(24).T])
HU = (TRUTH / 0.02 * 1000 - 1000).round().astype("i2")
GEOMETRY = scan("parallel", size=24, views=20, bins=32, field_mm=24, bin_mm=1)
CHORDS = exact_sinogram(GEOMETRY) * np.array([1, 2, 3])[:, None, None]
VIEWS = (10000 * np.exp(-CHORDS)).transpose(1, 0, 2).astype("f4")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "ctkit")


def images(paths, **flags):
    ctkit.import_data(paths, "out.h5", **flags)
    with ctkit.Images("out.h5") as file:
        return file.images(range(len(file))), None if file.free_scale else file.pixel_mm


def imported_sinograms(paths, **flags):
    ctkit.import_data(paths, "out.h5", **flags)
    with ctkit.Scans("out.h5") as file:
        return file.sinograms(range(len(file))), file


def by_itk(name, values, spacing=0.5, compress=False, **tags):
    image = SimpleITK.GetImageFromArray(values)
    image.SetSpacing([spacing] * values.ndim)
    for key, value in tags.items():
        image.SetMetaData(key, value)
    SimpleITK.WriteImage(image, name, compress)
    return name


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("name", ["a.mha", "a.mhd", "a.nrrd", "a.nhdr", "a.tif"])
def test_what_itk_writes_keeps_its_values_and_pixels(name, compress):
    found, pixel_mm = images(by_itk(name, TRUTH, compress=compress))
    assert np.array_equal(found, TRUTH) and pixel_mm == pytest.approx(0.5)
    assert images(by_itk(name, TRUTH, spacing=1))[1] is None


@pytest.mark.parametrize("name", ["a.mha", "a.nrrd"])
@pytest.mark.parametrize("orientation", ["RAS", "PLS", "SLA"])
def test_an_itk_volume_is_turned_like_a_dicom_slice(name, orientation):
    SimpleITK.WriteImage(
        SimpleITK.DICOMOrient(SimpleITK.GetImageFromArray(TRUTH), orientation), name
    )
    assert np.array_equal(images(name)[0], TRUTH)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("name", ["a.mha", "a.nrrd"])
def test_a_cut_itk_file_is_refused(name, compress):
    noise = np.random.default_rng(0).uniform(0, 0.04, TRUTH.shape)
    content = Path(by_itk(name, noise, compress=compress)).read_bytes()
    Path(name).write_bytes(content[:-2000])
    with pytest.raises(CtkitError, match="cut short"):
        images(name)


@pytest.mark.parametrize("tags", [{}, {"0008|0060": "CT"}])
def test_dicom_from_itk_is_in_hounsfield_units(tags):
    found, pixel_mm = images(by_itk("a.dcm", HU[0], **tags))
    assert np.allclose(found, TRUTH[0], atol=2e-5) and pixel_mm == 0.5
    with pytest.raises(CtkitError, match="unless --units hu"):
        images(by_itk("a.dcm", HU[0] + 1000, **tags))
    assert images("a.dcm", units="hu")[0].min() == pytest.approx(0.02)


META = "NDims = 2\nDimSize = 24 24\nElementType = MET_FLOAT\nElementDataFile = {}\n"
NRRD = "NRRD0004\ntype: float\ndimension: 2\nsizes: 24 24\nendian: little\nencoding: raw\n"
NRRD += "DATAFILE: {}\n"


@pytest.mark.parametrize("header", [META, NRRD])
@pytest.mark.parametrize(
    "named", ["../x1.raw", "{}/x1.raw", "link.raw", "LIST\n../x1.raw", "../x%d.raw 1 1 1"]
)
def test_a_header_reaches_no_file_outside_its_folder(tmp_path, header, named):
    TRUTH[0].tofile("x1.raw")
    Path("entry").mkdir()
    Path("entry/link.raw").symlink_to("../x1.raw")
    Path("entry/a").write_text(header.format(named.format(tmp_path)))
    with pytest.raises(CtkitError, match="outside its own folder"):
        images("entry/a")


def test_a_bare_header_as_an_entry_reads_only_its_own_values():
    save_scans("s.h5", GEOMETRY, exact_sinogram(GEOMETRY)[None], TRUTH[:1])
    for name in ("team.raw", "rival.raw"):
        TRUTH[0].tofile(name)
    Path("team.mhd").write_text(META.format("team.raw"))
    assert ctkit.score("team.mhd", scans="s.h5")[0]["hr"] == pytest.approx(1)
    Path("team.mhd").write_text(META.format("rival.raw"))
    with pytest.raises(CtkitError, match="may belong to something else"):
        ctkit.score("team.mhd", scans="s.h5")


@needs_shared
def test_the_fdas_numbered_slices_have_their_published_noise():
    folder = SHARED / "data/fda_lcd/DL_denoised/dose_100/signal_absent"
    found, _ = images(folder, units="hu", offset=32768 - 1000)
    assert 50000 * found[:, 108:148, 108:148].std(axis=0, ddof=1).mean() == pytest.approx(
        20.6, abs=0.06
    )


def test_png_with_a_scale_and_an_offset(caplog):
    Image.fromarray((2 * HU[0] + 2048).astype("u2")).save("a.png")
    assert np.allclose(images("a.png", units="hu", scale=0.5, offset=-1024)[0], TRUTH[0], atol=2e-5)
    assert "WARNING" not in caplog.text
    Image.new("RGB", (4, 4), "red").save("b.png")
    with pytest.raises(CtkitError, match="colour picture"):
        images("b.png")


GREY = (TRUTH[0] / TRUTH.max() * 200).astype("u1")
DEEP = GREY * np.uint16(300) + 7
RAMP = np.tile(np.arange(256, dtype="u2") * 257, (3, 1))


def channels(grey, count):
    alpha = [np.full_like(grey, np.iinfo(grey.dtype).max)] * (count % 2 == 0)
    return np.stack([grey] * (count - len(alpha)) + alpha, axis=-1)


def by_pillow(mode):
    return lambda name: Image.fromarray(GREY).convert(mode).save(name)


def by_libpng(values):
    return lambda name: imagecodecs.imwrite(name, values)


def by_tifffile(values, **options):
    return lambda name: tifffile.imwrite(name, values, **options)


def with_reversed_palette(name):
    (picture := Image.fromarray(255 - GREY)).putpalette(np.arange(256)[::-1].repeat(3).tolist())
    picture.save(name)


PICTURES = {
    **{f"{m}.{end}": (by_pillow(m), GREY) for m in ("RGB", "RGBA", "LA") for end in ("png", "tif")},
    **{f"palette.{end}": (with_reversed_palette, GREY) for end in ("png", "tif")},
    **{f"deep {count}.png": (by_libpng(channels(DEEP, count)), DEEP) for count in (2, 3, 4)},
    "stack.tif": (by_tifffile(channels(np.array([DEEP, DEEP.T]), 3)), [DEEP, DEEP.T]),
    "planes.tif": (by_tifffile(np.array([GREY] * 3), photometric="rgb", metadata=None), GREY),
    "imagej.tif": (by_tifffile(np.array([GREY] * 2), imagej=True, colormap=RAMP), [GREY] * 2),
    "white 8.tif": (by_tifffile(255 - GREY, photometric="miniswhite"), GREY),
    "white 16.tif": (by_tifffile(~DEEP, photometric="miniswhite", compression="lzw"), DEEP),
    "mask.tif": (by_tifffile(GREY > 0), GREY > 0),
    "fax.tif": (by_tifffile(GREY == 0, photometric="miniswhite", metadata=None), GREY > 0),
    "mask.png": (Image.fromarray(GREY > 0).save, GREY > 0),
    "logical.mat": (partial(mat, x=GREY > 0), GREY > 0),
    "logical field.mat": (partial(mat, x={"mask": GREY > 0}), GREY > 0),
}


@pytest.mark.parametrize("name", PICTURES)
def test_a_grey_picture_is_read_however_it_was_saved(name):
    save, right = PICTURES[name]
    save(name)
    with opened_stack(name) as stack:
        found = [stack.read(index) for index in range(stack.shape[0])]
    assert np.array_equal(found, np.reshape(right, (-1, 24, 24)))


def test_a_logical_array_of_matlab_7_3():
    mat73(Path("a.mat"), (GREY > 0).astype("u1"))
    with h5py.File("a.mat", "r+") as h5:
        h5["x"].attrs["MATLAB_class"] = b"logical"
    with opened_stack("a.mat") as stack:
        assert np.array_equal(stack.read(0), GREY > 0)


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (by_tifffile(TRUTH[0], photometric="miniswhite"), "marked MinIsWhite"),
        (by_tifffile(np.dstack([GREY, GREY, GREY.T]), metadata=None), "colour picture"),
        (by_tifffile(GREY, colormap=RAMP * np.array([[1], [1], [0]], "u2")), "colour picture"),
        (Image.fromarray(np.dstack([GREY, GREY.T])).save, "partly transparent"),
    ],
)
def test_a_picture_without_sure_greys_is_refused(save, message):
    save("a.tif")
    with pytest.raises(CtkitError, match=message):
        images("a.tif")


@pytest.mark.parametrize(
    ("stored", "line"),
    [(HU + 32768.0, "cf=0\nc0=-32768\nc1=1"), (2 * HU + 2000, "cf=1\nc0=-1000\nc1=0.5\nc2=0")],
)
def test_imagejs_calibration_gives_values_and_units(stored, line):
    notes = f"ImageJ=1.54f\n{line}\nvunit=HU\n"
    tifffile.imwrite("a.tif", stored[0].astype("u2"), metadata=None, description=notes)
    assert np.allclose(images("a.tif")[0], TRUTH[0], atol=2e-5)


@pytest.mark.parametrize(
    ("options", "pixel_mm"),
    [
        ({"resolution": (25.4 / 0.7,) * 2, "resolutionunit": "inch"}, 0.7),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, None),
        ({"resolution": (72 / 2.54,) * 2, "resolutionunit": "centimeter"}, None),
        ({"resolution": (10, 10), "resolutionunit": "centimeter"}, 1),
        ({"resolution": (0.2, 0.2), "imagej": True, "metadata": {"unit": "um"}}, 0.005),
        ({"ome": True, "metadata": {"PhysicalSizeX": 20, "PhysicalSizeY": 20}}, 0.02),
    ],
)
def test_a_tiff_states_its_pixels_unless_it_describes_a_print(options, pixel_mm):
    tifffile.imwrite("a.tif", TRUTH[0], **options)
    assert images("a.tif")[1] == pytest.approx(pixel_mm)


@pytest.mark.parametrize("key", ["", ":/scan/inner/x", ":/scan.inner.x"])
def test_an_array_in_a_matlab_structure(key):
    mat("a.mat", True, scan={"inner": {"x": TRUTH[0]}, "angles": np.arange(5), "who": "me"})
    assert np.array_equal(images(f"a.mat{key}")[0], TRUTH[:1])


@pytest.mark.parametrize("kind", [hdf5plugin.Blosc, hdf5plugin.Zstd, hdf5plugin.Bitshuffle])
def test_hdf5_with_a_plug_in_filter(kind):
    hdf5("a.h5", {"x": TRUTH}, **kind())
    assert np.array_equal(images("a.h5")[0], TRUTH)


def test_a_filter_that_nobody_has_is_named():
    with h5py.File("a.h5", "w") as h5:
        options = {"chunks": (4, 4), "compression": 31999, "allow_unknown_filter": True}
        h5.create_dataset("x", (4, 4), "f4", **options).id.write_direct_chunk((0, 0), b"?")
    with pytest.raises(CtkitError, match="filter 31999"):
        images("a.h5")


@pytest.mark.parametrize("axes", [None, "view,case,bin"])
def test_a_folder_with_a_tiff_for_each_view(axes):
    Path("views/flats").mkdir(parents=True)
    for index, view in enumerate(VIEWS):
        tifffile.imwrite(f"views/v{index}.tif", view * [[1], [2], [3]], compression="zlib")
    for index, level in enumerate([9000, 11000, 10000, 0]):
        tifffile.imwrite(
            f"views/flats/{index}.tif", np.full((3, 32), level, "f4") * [[1], [2], [3]]
        )
    flags = {"geometry": GEOMETRY, "axes": axes, "flat": "views/flats"}
    for paths in ("views", sorted(Path("views").glob("*.tif"))):
        found, file = imported_sinograms(paths, rows="1:3", **flags)
        assert np.allclose(found, CHORDS[1:], atol=1e-5) and len(set(file.group_ids)) == 1
    Path("views/v7.tif").unlink()
    with pytest.raises(CtkitError, match=r"19 files, from v0.tif to v19.tif.*20 views"):
        imported_sinograms("views", **flags)


def test_nxtomo_with_links_invalid_frames_and_flats_on_both_sides():
    flat, junk = np.full((2, 3, 32), 10000.0), np.zeros((1, 3, 32))
    kinds = [2, 1, 1, *[0] * 10, 3, *[0] * 10, 1, 1, -1]
    with h5py.File("a.nxs", "w") as h5:
        detector = h5.create_group("entry0/instrument/detector")
        detector["data"] = 50 + np.concatenate(
            [junk, 0.9 * flat, VIEWS[:10], junk, VIEWS[10:], 1.1 * flat, VIEWS[:1]]
        )
        detector["image_key"], detector["image_key_control"] = np.maximum(kinds, 0), kinds
        detector["x_pixel_size"] = 2e-4
        detector["x_pixel_size"].attrs["units"] = "m"
        h5["entry0/sample/rotation_angle"] = 9.0 * np.cumsum(np.equal(kinds, 0))
        for key in ("data", "image_key"):
            h5[f"entry0/data/{key}"] = detector[key]
    found, file = imported_sinograms("a.nxs")
    assert np.allclose(found, CHORDS, atol=1e-5)
    assert file.geometry.bin_mm == pytest.approx(0.2)
    assert np.allclose(np.rad2deg(file.geometry.angles), 9 * np.arange(1, 21))


def test_tomoscan_states_its_angles_and_fields_elsewhere():
    data_exchange("a.h5", data=VIEWS + 100)
    with h5py.File("a.h5", "a") as h5:
        h5["process/acquisition/rotation/rotation_start"] = [10.0]
        h5["process/acquisition/rotation/rotation_step"] = [-18.0]
        h5["process/acquisition/dark_fields/dark_field_value"] = [100.0]
        h5["process/acquisition/flat_fields/flat_field_value"] = [10100.0]
    found, file = imported_sinograms("a.h5", pixel_mm=1)
    assert np.allclose(found, CHORDS, atol=1e-5)
    assert np.allclose(np.rad2deg(file.geometry.angles), 10 - 18 * np.arange(20))


@pytest.mark.parametrize("inner", [".", "team"])
def test_a_zipped_entry_scores_as_its_folder(inner):
    save_scans("s.h5", GEOMETRY, ctkit.Projector(GEOMETRY)(TRUTH), TRUTH, ids=["b", "a"])
    (folder := Path("entry", inner)).mkdir(parents=True)
    np.save(folder / "b", TRUTH[0] ** 1.1)
    np.save(folder / "a", TRUTH[1] ** 1.2)
    if inner == "team":
        Image.new("L", (24, 24)).save(folder / "a.png")
    shutil.make_archive("entry", "zip", "entry")
    assert ctkit.score("entry.zip", "scores.h5", scans="s.h5") == ctkit.score("entry", scans="s.h5")
    assert len(images("entry.zip")[0]) == 2


@pytest.mark.parametrize("name", ["../team/a", "/team/a", "..\\team\\a", "team\\a"])
def test_an_archive_writes_nothing_outside_itself(name):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("team\\", "")
        archive.writestr(name, "x")
    (folder := Path("unpacked")).mkdir()
    unpack(Path("a.zip"), "a.zip", folder)
    assert [path for path in Path().rglob("a") if path.is_file()] == [folder / "team/a"]


@pytest.mark.parametrize(
    ("name", "mode", "cause"), [("b", 0o120777, "link"), ("../a", 0, "two files")]
)
def test_an_archive_that_would_lose_a_file_is_refused(name, mode, cause):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a", "x")
        (member := zipfile.ZipInfo(name)).external_attr = mode << 16
        archive.writestr(member, "y")
    with pytest.raises(CtkitError, match=rf"a\.zip.*{cause}"):
        images("a.zip")


def test_an_archive_is_measured_before_it_is_unpacked():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("team/a.npy", "x")
        archive.filelist[0].file_size = 3 << 30
    with pytest.raises(CtkitError, match="claims to hold 3,221,225,472"):
        images("a.zip")
