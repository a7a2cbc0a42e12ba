"""Files are written here by each format's own library, never by ctkit."""

import gzip
import os
import zipfile
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
from outside_files import IDS, LAST, LPS, STACK, WRITERS, hdf5, mat, mat73, nifti, npy, npz
from support import opened_stack

from ctkit.errors import CtkitError
from ctkit.files import untrusted


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ein Stapel 図"


def everything(path, **flags):
    with opened_stack(path, **flags) as stack:
        return np.array([stack.read(index) for index in range(stack.shape[0])])


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_gives_the_same_cases_in_any_order(path, kind, monkeypatch):
    monkeypatch.setattr("ctkit.importers.stack._BLOCK_BYTES", 2 * STACK[0].nbytes)
    WRITERS[kind](path)
    with opened_stack(path) as stack:
        assert (stack.shape, stack.ids, stack.units) == (STACK.shape, None, None)
        assert stack.pixel_mm == (0.5 if "nifti" in kind else None)
        for index in [0, 1, 2, 3, 4] + [4, 2, 0, 3, 1] * 3:
            assert np.array_equal(stack.read(index), STACK[index])


@pytest.mark.parametrize(
    "write",
    [
        lambda p: npz(p, x=STACK, case_id=IDS),
        lambda p: mat(p, x=STACK, case_id=IDS),
        lambda p: mat(p, True, x=STACK, case_id=np.array(IDS, object)),
        lambda p: mat73(p, LAST, IDS),
        lambda p: hdf5(p, {"x": STACK, "case_id": np.array(IDS, h5py.string_dtype())}),
    ],
)
def test_ids_beside_the_array_are_read(path, write):
    write(path)
    with opened_stack(path) as stack:
        assert stack.ids == IDS


def test_one_of_several_arrays_is_named(path):
    hdf5(path, {"a/b": STACK, "c": STACK * 2})
    with pytest.raises(CtkitError, match=r"several arrays.*図:/a/b"):
        everything(path)
    assert np.array_equal(everything(f"{path}:/c"), STACK * 2)
    with pytest.raises(CtkitError, match="no array 'a/c'"):
        everything(f"{path}:/a/c")


def test_unclear_axes_name_the_flag_that_settles_them(path):
    for write in (lambda: npy(path, LAST), lambda: mat(path, x=LAST[:5, :5])):
        write()
        with pytest.raises(CtkitError, match="--axes row,column,case"):
            everything(path)
    assert np.array_equal(everything(path, axes="row,column,case"), STACK[:, :5, :5])
    npy(path, STACK[:, ::-1].T)
    assert np.array_equal(everything(path, axes="column,-row,case"), STACK)
    nifti(path, STACK, np.eye(4))
    assert np.array_equal(everything(path), STACK)
    with opened_stack(path) as stack:
        assert "no orientation" in stack.orientation_warning


def test_scaled_integers_in_nifti(path):
    image = nibabel.Nifti1Image(STACK.T, LPS, dtype=np.int16)
    path.write_bytes(image.to_bytes())
    assert np.allclose(everything(path), STACK, atol=0.04 / 65535)


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_hdf5_never_leads_to_another_file(path, tmp_path, way):
    hdf5(other := tmp_path / "truth.h5", {"x": STACK})
    with h5py.File(path, "w") as h5:
        if way == "link":
            h5["far"], h5["x"] = h5py.ExternalLink(other, "/"), h5py.SoftLink("/far/x")
        elif way == "storage":
            h5.create_dataset("x", STACK.shape, "f4", external=[(other, 2048, STACK.nbytes)])
        else:
            layout = h5py.VirtualLayout(STACK.shape, "f4")
            layout[:] = h5py.VirtualSource(other, "x", STACK.shape)
            h5.create_virtual_dataset("x", layout)
    with pytest.raises(CtkitError, match="never followed"):
        everything(f"{path}:/x")


@pytest.mark.parametrize(
    ("shape", "message"),
    [((1, 9000, 9000), "limits"), ((2 * 10**6, 2, 2), "limits"), ((9000, 512, 512), "claims")],
)
def test_sizes_are_refused_before_anything_is_read(path, shape, message):
    with h5py.File(path, "w") as h5:
        h5.create_dataset("x", shape, "f4", chunks=True)
    with pytest.raises(CtkitError, match=message), opened_stack(path):
        pass


def test_what_unpacks_to_more_than_it_states_is_refused(path):
    npy(path, STACK)
    plain = path.read_bytes()
    path.write_bytes(gzip.compress(plain + bytes(4 << 20)))
    with pytest.raises(CtkitError, match="does not unpack to"):
        everything(path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", plain)
    with pytest.raises(CtkitError, match="not compressed as"):
        everything(path)


def test_pickles_and_pictures_are_refused(path):
    npz(path, x=np.array([{}]))
    with pytest.raises(CtkitError, match="pickled"):
        everything(path)
    tifffile.imwrite(path, np.full((8, 8, 3), [9, 0, 0], np.uint8), metadata=None)
    with pytest.raises(CtkitError, match="colour"):
        everything(path)


def test_a_decoder_that_crashes_hangs_or_swells_becomes_a_message(monkeypatch):
    with pytest.raises(CtkitError, match=r"^x .*crashed"):
        untrusted.isolated("x", os.abort)
    if Path("/proc").is_dir():
        with pytest.raises(CtkitError, match="more memory"):
            untrusted.isolated("x", np.empty, untrusted.MOST_BYTES_AT_ONCE)
    assert untrusted.isolated("x", abs, -1) == 1
    monkeypatch.setattr(untrusted, "MOST_DECODING_SECONDS", 0.1)
    with pytest.raises(CtkitError, match=r"over 0\.1 s"):
        untrusted.isolated("x", sum, range(10**12))
