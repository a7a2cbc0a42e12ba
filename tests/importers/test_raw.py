"""Raw values without a header, whose layout follows the path."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from closed_forms import exact_sinogram, raster, scan
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import opened_stack, save_noisy_scans

import ctkit
from ctkit import CtkitError, Images, Scans, import_data


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.integers(2, 6), min_size=2, max_size=3),
    st.sampled_from(["uint8", "int16", "uint16", "int32", "float32", "float64"]),
    st.sampled_from(["", ",little", ",big"]),
    st.sampled_from([b"", b"II*\0abc", b"\x89HDF\r\n\x1a\n", bytes(128) + b"DICM"]),
)
def test_any_layout_gives_what_numpy_wrote(shape, kind, order, header):
    values = np.random.default_rng(0).integers(0, 127, shape)
    stored = values.astype(np.dtype(kind).newbyteorder(">" if "big" in order else "<"))
    Path("a.raw").write_bytes(header + stored.tobytes())
    layout = f"{'x'.join(map(str, shape))},{kind}{order},offset={len(header)}"
    with opened_stack(f"a.raw:{layout}", axes="case,row,column") as stack:
        read = [stack.read(index) for index in range(stack.shape[0])]
    assert np.array_equal(np.reshape(read, shape), values)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("", "known formats.*FILE:360x512,uint16"),
        (":4x6", "known formats.*FILE:360x512,uint16"),
        (":4x6,uint16", "96 bytes, but 4x6,uint16 takes 48.*32 bits, or the shape 2x4x6"),
        (":4x5,float32", "a header, with offset=16"),
        (":5x7,float32", "whole"),
        (":99999999999999999999999x7,float32", "whole"),
        (":4x6,float", "cannot be 'float'.*float"),
        (":4x6,float32,big,little", "each once"),
        (":4x6,float32,offset=-1", "offset=BYTES"),
        (":4x0,float32", "no shape"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused(layout, message):
    np.ones((4, 6), "f4").tofile("a.raw")
    with pytest.raises(CtkitError, match=message):
        import_data(f"a.raw{layout}", "out.h5")


def test_a_folder_of_views_with_raw_fields():
    geometry = scan("parallel", size=16, views=24)
    integrals = exact_sinogram(geometry)
    integrals *= 2 / integrals.max()
    for folder in ("views", "flats"):
        Path(folder).mkdir()
        Path(folder, "README.txt").write_text("notes")
    for number, view in enumerate(integrals):
        np.tile(50000 * np.exp(-view), (2, 1)).round().astype(">u2").tofile(f"views/{number}.raw")
    for number in range(2):
        np.full((2, 32), 50000, "f4").tofile(f"flats/{number}.bin")
    flags = {"geometry": geometry, "flat": "flats/:2x32,float32"}
    for views in ("views", shutil.make_archive("packed", "zip", "views")):
        import_data(f"{views}:2x32,uint16,big", "out.h5", **flags)
        with Scans("out.h5") as file:
            assert file.sinograms([0, 1]) == pytest.approx(np.stack([integrals] * 2), abs=1e-4)
            assert file.history[-1]["settings"]["layout"] == "2x32,uint16,big"
    with pytest.raises(CtkitError, match=r"views/0.raw has 128 bytes"):
        import_data("views:2x30,uint16,big", "out.h5", **flags)
    Path("views/7.raw").write_bytes(bytes(100))
    with pytest.raises(CtkitError, match=r"views/7.raw has 100 bytes"):
        import_data("views:2x32,uint16,big", "out.h5", **flags)


def test_images_in_hounsfield_units():
    image = np.where(raster(16) > 0, 40, -1000)
    (image + 1024).astype("u2").tofile("slice")
    import_data("slice:16x16,uint16", "out.h5", units="hu", offset=-1024, pixel_mm=10)
    with Images("out.h5") as file:
        assert file.images([0])[0] == pytest.approx(0.02 * (1 + image / 1000))


def test_an_entry_scores_as_its_numpy_file_does():
    with Scans(scans := save_noisy_scans(Path("scans.h5"))) as file:
        images = file.truths(range(5)) + np.random.default_rng(0).normal(0, 1e-3, (5, 16, 16))
    images.tofile("a.raw")
    np.save("b.npy", images)
    ctkit.score(["a.raw:5x16x16,float64", "b.npy"], "scores.h5", scans=scans)
    with ctkit.files.hdf5.File("scores.h5") as file:
        errors = file.h5["rmse"][()].reshape(2, 5)
    assert errors[0] == pytest.approx(errors[1])
    assert (errors < 2e-3).all()


@pytest.mark.parametrize("kind", ["uint16", "int16", "float32", "float64"])
def test_the_wrong_byte_order_is_named(kind):
    image = 1000 * (raster(64) > 0) + np.random.default_rng(0).normal(100, 20, (64, 64))
    for order, right, wrong in ((">", ",big", ""), ("<", "", ",big")):
        image.astype(np.dtype(kind).newbyteorder(order)).tofile("a.raw")
        with opened_stack(f"a.raw:64x64,{kind}{right}") as stack:
            assert stack.read(0) == pytest.approx(image, abs=1)
        with pytest.raises(CtkitError, match="other order"):
            import_data(f"a.raw:64x64,{kind}{wrong}", "out.h5")


def test_eight_bits_in_the_upper_half_are_not_taken_for_swapped():
    (image := 256 * np.random.default_rng(0).integers(0, 256, (64, 64))).astype("u2").tofile("a")
    with opened_stack("a:64x64,uint16") as stack:
        assert np.array_equal(stack.read(0), image)
