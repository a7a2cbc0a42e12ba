"""-o replaces only an earlier output of the kind that it writes."""

import os
import shutil

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
from support import ROOT

import ctkit
from ctkit.errors import CtkitError
from ctkit.files.hdf5 import File, write_failure
from ctkit.files.streams import check_output

EXPORTS = {
    **{kind: f"a.{kind}" for kind in ("npy", "npy.gz", "npz", "mat", "tiff", "nii", "nii.gz")},
    "mat73": "b.mat",
    "dicom": "a.dcm",
}


def phantom(path):
    ctkit.phantom("ellipses", path, count=1, size=16)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    phantom(images := folder / "images.h5")
    ctkit.project(images, folder / "scans.h5", geometry="breast")
    ctkit.export(folder / "scans.h5", folder / "a.toml")
    for kind, name in EXPORTS.items():
        ctkit.export(images, folder / name, format=kind)
    for name in ("a.png", "a.pdf"):
        ctkit.show(images, folder / name)
    return folder


def test_each_output_replaces_its_own_kind_and_no_other(made, tmp_path):
    names = EXPORTS | {"toml": "a.toml", "png": "a.png", "pdf": "a.pdf"}
    names |= {"images": "images.h5", "scans": "scans.h5"}
    for found, name in names.items():
        shutil.copy(made / name, path := tmp_path / "out")
        for kind in (*names, "html", "svg", "scores"):
            if kind[:3] == found[:3]:
                check_output(path, (), kind)
            else:
                with pytest.raises(CtkitError, match="would be lost"):
                    check_output(path, (), kind)


def test_other_programs_files_stay_even_if_their_format_is_the_same(tmp_path):
    counts = np.ones((2, 8, 8), np.uint16)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["exchange/data"] = counts
    (tmp_path / "cut.h5").write_bytes((tmp_path / "a.h5").read_bytes()[:-100])
    np.save(tmp_path / "a.npy", counts)
    np.savez(tmp_path / "a.npz", image=counts)
    scipy.io.savemat(tmp_path / "a.mat", {"image": counts})
    tifffile.imwrite(tmp_path / "a.tiff", counts)
    (tmp_path / "a.html").write_text("<!doctype html>\n<title>My page about ctkit</title>")
    (tmp_path / "a.pdf").write_bytes(b"%PDF-1.5\n%\xd0\xd4\xc5\xd8\n/Producer (Matplotlib pdf")
    (tmp_path / "a.toml").write_text('[project]\nname = "mine"\n')
    for path in tmp_path.iterdir():
        with pytest.raises(CtkitError, match="another kind of file"):
            check_output(path, (), "scans" if path.suffix == ".h5" else path.suffix[1:])


def test_every_released_file_is_known_by_its_kind():
    paths = list((ROOT / "tests" / "samples").rglob("*.h5"))
    assert paths
    for path in paths:
        with h5py.File(path) as file:
            kind = file.attrs["kind"]
        check_output(path, (), kind)


def test_the_refusal_comes_before_the_input_is_read(made, tmp_path):
    shutil.copy(made / "images.h5", path := tmp_path / "out.h5")
    with pytest.raises(CtkitError, match=r"kind 'images'.*kind 'scans'"):
        ctkit.project(tmp_path / "absent.h5", path, geometry="breast")
    assert path.read_bytes() == (made / "images.h5").read_bytes()


@pytest.mark.parametrize("damage", ["empty", "signature", "heap", "cut", "stub"])
def test_a_damaged_output_can_be_made_again(made, tmp_path, damage):
    whole = (made / "images.h5").read_bytes()
    (path := tmp_path / "out.h5").write_bytes(
        {
            "empty": b"",
            "signature": bytes(64) + whole[64:],
            "heap": whole[:512] + bytes(1024) + whole[1536:],
            "cut": whole[: len(whole) // 2],
            "stub": whole[:100],
        }[damage]
    )
    phantom(path)
    assert path.read_bytes() == whole


def test_a_file_that_another_program_wrote_in_this_format_has_its_kind(tmp_path):
    with h5py.File(path := tmp_path / "out.h5", "w") as file:
        file.attrs.update(kind=np.bytes_("scans"), format=np.bytes_("ctkit"))
    check_output(path, (), "scans")
    with pytest.raises(CtkitError, match="kind 'scans'"):
        phantom(path)


def test_a_failures_record_and_an_output_replace_each_other(tmp_path):
    phantom(path := tmp_path / "out.h5")
    write_failure(path, "out of memory")
    phantom(path)
    with File(path) as file:
        assert file.kind == "images"
    path.write_text("my notes")
    with pytest.raises(CtkitError, match="would be lost"):
        write_failure(path, "out of memory")


def test_pipes_and_devices_are_not_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    check_output(tmp_path / "pipe", (), "images")  # which would wait for ever if it read
    phantom(os.devnull)


def test_reconstructions_and_true_images_never_replace_each_other(made, tmp_path):
    def reconstruct(path, **options):
        ctkit.reconstruct(made / "scans.h5", path, solver="fbp", **options)

    for _ in range(2):  # as make would
        reconstruct(entry := tmp_path / "entry.h5")
        ctkit.import_data(made / "a.nii", slices := tmp_path / "slices.h5")
    before = entry.read_bytes(), slices.read_bytes()
    with pytest.raises(CtkitError, match="images of 'ctkit import', and would be lost"):
        reconstruct(slices)
    with pytest.raises(CtkitError, match="images of 'ctkit reconstruct', and would be lost"):
        phantom(entry)
    assert (entry.read_bytes(), slices.read_bytes()) == before

    for shard in ("1/2", "2/2"):  # the second is empty
        reconstruct(tmp_path / f"{shard[0]}.h5", shard=shard)
    ctkit.merge([tmp_path / "1.h5", tmp_path / "2.h5"], entry)
    with pytest.raises(CtkitError, match="would be lost"):
        phantom(entry)
    reconstruct(entry)
    write_failure(entry, "out of memory")
    reconstruct(entry)
