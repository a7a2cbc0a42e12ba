import pytest
from support import save_images, save_noisy_scans

import ctkit
from ctkit import CtkitError, Scans
from ctkit.files.scan_folders import scans_files


@pytest.fixture
def folder(tmp_path):
    for name, views in (("b.h5", 12), ("a.hdf5", 9)):
        save_noisy_scans(tmp_path / "set" / name, count=2, views=views)
    return tmp_path / "set"


def test_only_scans_count(folder):
    save_images(folder / "images.h5", [[[0.02]]])
    for stray in ("._a.h5", "notes.txt"):
        (folder / stray).write_text("stray")
    assert [path.name for path in scans_files(folder)] == ["a.hdf5", "b.h5"]


def test_a_doubtful_set_is_refused(folder, tmp_path):
    whole = (folder / "b.h5").read_bytes()
    for content, message in ((whole, "both hold the case b-0"), (whole[:-999], "damaged")):
        (folder / "c.h5").write_bytes(content)
        with pytest.raises(CtkitError, match=message):
            scans_files(folder)
    with pytest.raises(CtkitError, match="holds no ctkit file of scans"):
        scans_files(tmp_path)


def test_a_command_does_each_file_as_it_would_alone(folder, tmp_path):
    ctkit.simulate_noise(folder, f"{tmp_path}/noisy/", i0=1e4)
    ctkit.simulate_noise(folder / "b.h5", tmp_path / "alone.h5", i0=1e4)
    with Scans(tmp_path / "noisy/b.h5") as one, Scans(tmp_path / "alone.h5") as other:
        assert (one.sinograms([0, 1]) == other.sinograms([0, 1])).all()
    assert (tmp_path / "noisy/a.hdf5").exists()
    for output, message in ((folder, "also an input"), (None, "Give -o a folder")):
        with pytest.raises(CtkitError, match=message):
            ctkit.simulate_noise(folder, output, i0=1e4)
