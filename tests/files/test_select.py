"""`select`, and what it shares with `split`."""

import h5py
import numpy as np
import pytest
from closed_forms import scan
from support import run, save_images, save_noisy_scans, save_scans

import ctkit
from ctkit import CtkitError, Images, Scans, UsageError
from ctkit.files.pseudonyms import patient_group
from ctkit.files.reconstructions import read_records
from ctkit.files.run_hash import RUN_HASH, run_hash

IDS = ["left", "right", "a,b", "2", "rim [1]", "last"]


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    groups = ["L014", "L014", "L056", "L056", *[patient_group("Doe")] * 2]
    pixels = np.random.default_rng(0).random((6, 8, 8)).astype("f4") / 50
    save_images("images.h5", pixels, 0.5, IDS, groups, window=(0, 0.03), z=np.arange(6))
    return pixels


@pytest.mark.parametrize(
    ("flags", "places"),
    [
        ({"cases": "last, left,left"}, [0, 5]),
        ({"cases": ["3-5", 1]}, [0, 2, 3, 4]),
        ({"cases": "2"}, [3]),
        ({"cases": 2}, [1]),
        ({"cases": ["a,b", "rim [1]"]}, [2, 4]),
        ({"cases": "l*t"}, [0, 5]),
        ({"groups": "L0*"}, [0, 1, 2, 3]),
        ({"groups": "Doe", "cases": "left"}, [0, 4, 5]),
    ],
)
def test_the_named_cases_come_whole_and_in_their_order(images, flags, places):
    ctkit.select("images.h5", "out.h5", **flags)
    with Images("out.h5") as part:
        batch = part.read(range(len(part)))
        assert (part.pixel_mm, part.window) == (0.5, (0, 0.03))
    assert batch.case_id == [IDS[place] for place in places]
    assert batch.per_case["z"].tolist() == places
    assert np.array_equal(batch.image, images[places])


@pytest.mark.parametrize(
    "flags", [{"cases": word} for word in ("0", "7", "4-3", "left,x", "x*", "")] + [{"groups": "x"}]
)
def test_a_name_that_fits_nothing_is_refused(tmp_path, flags):
    with pytest.raises(CtkitError, match=r"images\.h5 has no"):
        ctkit.select("images.h5", "out.h5", **flags)
    assert not (tmp_path / "out.h5").exists()
    with pytest.raises(UsageError):
        ctkit.select("images.h5", "out.h5")


def test_a_patients_id_is_not_recorded_in_a_pipe(tmp_path):
    flags = "--groups", "L014,Doe", "--groups=Doe"
    written = run("select", *flags, stdin=(tmp_path / "images.h5").read_bytes()).stdout
    assert b"L014" in written
    assert b"Doe" not in written


def test_a_part_of_a_run_scores_as_it_did_in_the_whole(tmp_path):
    ctkit.degrade(save_noisy_scans(tmp_path / "all.h5", views=30), "scans.h5", hold_out=0.2)
    ctkit.reconstruct("scans.h5", "sirt.h5", solver="sirt", steps=3)
    for name in ("scans", "sirt"):
        ctkit.select(f"{name}.h5", f"few-{name}.h5", cases="2,4")
    ctkit.score(["sirt.h5"], "whole.h5", scans="scans.h5")
    ctkit.score(["few-sirt.h5"], "part.h5", scans="few-scans.h5")
    with h5py.File("whole.h5") as whole, h5py.File("part.h5") as part:
        for column in ("solver", "recipe", "verified"):
            assert part[column][()].tolist() == whole[column][[1, 3]].tolist()
        assert part["hr"][()] == pytest.approx(whole["hr"][[1, 3]], abs=1e-5)
    with Scans("scans.h5") as scans, Scans("few-scans.h5") as few:
        assert np.array_equal(few.held_out([0, 1]), scans.held_out([1, 3]))
    with pytest.raises(CtkitError, match="scans or images"):
        ctkit.select("whole.h5", "out.h5", cases=1)


def test_what_counts_against_a_run_stays_with_it(tmp_path):
    ctkit.reconstruct(save_noisy_scans(tmp_path / "scans.h5"), "fbp.h5", solver="fbp")
    with h5py.File("fbp.h5", "r+") as h5:
        h5["image"][0] = np.nan
        h5["trained_on"], h5.attrs["status"] = ["a hash"], "dnf"
    with pytest.raises(CtkitError, match="was changed"):
        ctkit.select("fbp.h5", "out.h5", cases="1-2")
    with h5py.File("fbp.h5", "r+") as h5:
        h5.attrs[RUN_HASH] = run_hash(h5)
    ctkit.select("fbp.h5", "out.h5", cases="1-2")
    with Images("out.h5") as part:
        record = read_records(part)[0]
    assert (record.method, record.finished, record.trained_on) == ("fbp", False, {"a hash"})


def test_a_folder_is_one_set(tmp_path):
    for views in (4, 5, 6):
        geometry, ids = scan(size=8, views=views), [f"{views}a", f"{views}b"]
        save_scans(f"arcs/{views}.h5", geometry, np.ones((2, views, 16)), ids=ids)
    ctkit.select("arcs", "out/", cases="2-3")
    assert [ctkit.info(path)["cases"] for path in sorted((tmp_path / "out").iterdir())] == [1, 1]
    ctkit.select("arcs", "one.h5", cases="6*")
    with Scans("one.h5") as one:
        assert one.case_ids == ["6a", "6b"]


def test_images_are_split_as_their_scans_would_be(images):
    ctkit.phantom("ellipses", "phantoms.h5", count=6, size=16)
    ctkit.project("phantoms.h5", "scans.h5", geometry="breast")
    for name in ("phantoms", "scans"):
        ctkit.split(f"{name}.h5", name, train=3, val=1, test=2, seed=4)
    for part in ("train", "val", "test"):
        with Images(f"phantoms/{part}.h5") as own, Scans(f"scans/{part}.h5") as scans:
            assert own.case_ids == scans.case_ids
            assert own.free_scale
    with pytest.raises(CtkitError, match="the same image"):
        ctkit.split(save_images("twice.h5", images[[0, 0]]), "out", train=1, val=0, test=1)
