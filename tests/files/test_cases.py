import hashlib
import socket
import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pytest
from closed_forms import scan
from support import save_images, save_scans

import ctkit
from ctkit import CtkitError, Scans
from ctkit.files.hashes import image_hash, measurement_hash
from ctkit.files.streams import whole_output


@pytest.fixture
def scans(tmp_path):
    return save_scans(
        tmp_path / "a.h5", scan(size=4, views=3), np.ones((2, 3, 8)), np.ones((2, 4, 4))
    )


def test_the_layout_is_plain_hdf5(scans):
    with h5py.File(scans) as file:
        assert [file.attrs[key] for key in ("format", "format_version", "kind")] == [
            "ctkit",
            1,
            "scans",
        ]
        assert (file["sinogram"].dtype, file["truth"].shape) == (np.float32, (2, 4, 4))
        assert list(file["case_id"].asstr()) == ["case-0", "case-1"]
        assert file["geometry"].attrs["source_to_center_mm"] == 300
        assert file["geometry/angles"][1] == pytest.approx(2 * np.pi / 3)


def test_a_file_written_without_ctkit_is_read(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs.update(format=np.bytes_("ctkit"), format_version=[1.0], kind="scans")
        file["sinogram"], file["case_id"] = np.full((1, 2, 4), 0.1, ">f8"), np.array([b"only"])
        geometry = file.create_group("geometry")
        geometry.attrs.update(beam="parallel", bins=4.0, bin_mm=1, image_size=3, pixel_mm=1)
        geometry["angles"] = [0, 1]
    with Scans(tmp_path / "a.h5") as found:
        assert (found.group_ids, found.window, found.has_truth) == (["only"], (0, 0.05), False)
        assert found.sinograms([0]).dtype == np.float32


def test_unknown_per_case_data_are_carried_through_every_step(tmp_path):
    extra = {"note": np.array(["é", "字"]), "lesions/mask": np.arange(8).reshape(2, 2, 2) > 2}
    save_images(tmp_path / "0", np.arange(2 * 64).reshape(2, 8, 8) / 1e4, ids=["ü", "a b"], **extra)
    ctkit.project(tmp_path / "0", tmp_path / "1", geometry="mayo")
    ctkit.degrade(tmp_path / "1", tmp_path / "2", views=9)
    ctkit.simulate_noise(tmp_path / "2", tmp_path / "3", i0=1e4, seed=5)
    ctkit.split(tmp_path / "3", tmp_path, train=2, val=0, test=0)
    ctkit.reconstruct(tmp_path / "train.h5", tmp_path / "4", solver="fbp")
    with ctkit.Images(tmp_path / "4") as images:
        assert images.case_ids == ["ü", "a b"]
        for name, values in extra.items():
            assert np.array_equal(images.per_case(name), values)
        operations = [step["operation"] for step in images.history]
        assert operations == [
            "test",
            "project",
            "degrade",
            "simulate-noise",
            "split",
            "reconstruct",
        ]
        noise = images.history[3]
    assert (noise["seed"], noise["version"]) == (5, ctkit.__version__)
    assert noise["inputs"][0]["sha256"] == hashlib.sha256((tmp_path / "2").read_bytes()).hexdigest()


def test_hashes_are_by_value_and_never_change():
    ones = np.ones((2, 2))
    assert image_hash(ones) == hashlib.sha256(b"image 2 2 " + b"\0\0\x80?" * 4).hexdigest()
    assert image_hash(0 * ones) == image_hash(np.asfortranarray(-0.0 * ones, ">f4"))
    geometry = ctkit.Geometry(
        beam="parallel", angles=[0, 1], bins=2, bin_mm=1, image_size=2, pixel_mm=1
    )
    assert measurement_hash(ones, geometry).startswith("cfe34a3b1459c08b")
    assert measurement_hash(ones, geometry) != measurement_hash(ones, geometry.replace(bin_mm=2))


def _replace(name, value):
    def damage(file):
        del file[name]
        file[name] = value

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.attrs.modify("format_version", 2), "Upgrade ctkit"),
        (lambda file: file.attrs.pop("format"), "not a ctkit file"),
        (lambda file: file.attrs.modify("kind", "images"), "'scans' is needed"),
        (lambda file: file.pop("sinogram"), "no dataset /sinogram"),
        (lambda file: file["geometry"].attrs.modify("bin_mm", -1), "bin_mm must be above 0"),
        (lambda file: file["geometry"].attrs.pop("bins"), "bins"),
        (_replace("sinogram", np.ones((2, 8, 3))), r"\(2, 8, 3\) instead of \(2, 3, 8\)"),
        (_replace("sinogram", np.ones((2, 3, 8), complex)), "real numbers"),
        (_replace("truth", np.full((2, 4, 4), np.nan)), "case-0 holds NaN"),
        (_replace("case_id", ["a", "a"]), "more than once"),
        (_replace("per_case/truth_hash", [1]), "one entry for each case"),
    ],
)
def test_a_damaged_file_is_named_and_nothing_is_written(scans, tmp_path, damage, message):
    with h5py.File(scans, "r+") as file:
        damage(file)
    with pytest.raises(CtkitError, match=rf"a\.h5.*{message}"):
        ctkit.simulate_noise(scans, tmp_path / "b.h5", i0=10)
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]


@pytest.mark.parametrize(
    ("length", "message"), [(0, "empty"), (4, "not a ctkit"), (3000, "cut short")]
)
def test_a_file_that_is_cut_short(scans, length, message):
    scans.write_bytes(scans.read_bytes()[:length])
    with pytest.raises(CtkitError, match=message):
        Scans(scans)


def test_an_input_is_never_the_output(scans, tmp_path):
    before = scans.read_bytes()
    (tmp_path / "link.h5").symlink_to(scans)
    with pytest.raises(CtkitError, match="also an input"):
        ctkit.degrade(scans, tmp_path / "link.h5", views=1)
    assert scans.read_bytes() == before


def test_a_failure_keeps_the_old_output(tmp_path):
    (path := tmp_path / "out").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), whole_output(path) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_the_next_run_removes_what_a_dead_one_left_but_not_a_live_one(tmp_path, monkeypatch):
    die = "import os, sys; from ctkit.files.streams import whole_output as w\n"
    die += "with w(sys.argv[1]): os._exit(0)"
    subprocess.run([sys.executable, "-c", die, tmp_path / "out"], check=True)
    (dead,) = tmp_path.iterdir()
    monkeypatch.setattr(socket, "gethostname", lambda: "another-node")
    with whole_output(tmp_path / "other") as live:
        assert dead.exists()  # its lock may not be seen from here
        with whole_output(tmp_path / "out"), whole_output(tmp_path / "other"):
            assert not dead.exists()
        live.write(b"last")
    found = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert found == {"out": b"", "other": b"last"}


@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(tmp_path):
    def peak(count):
        tracemalloc.start()
        ctkit.phantom("breast", tmp_path / "0", count=count, size=96)
        ctkit.project(tmp_path / "0", tmp_path / "1", geometry="breast")
        ctkit.simulate_noise(tmp_path / "1", tmp_path / "2", i0=1e5)
        ctkit.split(tmp_path / "2", tmp_path, train=count, val=0, test=0)
        ctkit.reconstruct(tmp_path / "train.h5", tmp_path / "3", solver="fbp")
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(16)  # loads the kernels
    # Growth shows in every run, while the peak of one also counts whatever else the process does.
    assert min(peak(256), peak(256)) < 1.25 * peak(48)


def test_a_file_that_is_being_edited_is_not_given_up(tmp_path):
    path = save_images(tmp_path / "x.h5", np.full((2, 8, 8), 0.02))
    with h5py.File(path, "r+") as editing:
        editing["image"][...] = 0.04
        with (
            pytest.raises(CtkitError, match="still open for writing"),
            ctkit.Images(path) as images,
        ):
            images.read(range(2))
