"""`split` with named groups."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run, save_scans

import ctkit
from ctkit.errors import CtkitError, UsageError
from ctkit.files.cases import Scans
from ctkit.files.split import _assign_folds, split
from ctkit.presets import preset

GROUPS = ["L014", "L056", "L145", "L186", "L277", "12"]


@pytest.fixture
def scans(tmp_path):
    geometry = preset("breast", 8)
    sinograms = np.random.default_rng(0).random((12, *geometry.sinogram_shape))
    return save_scans(tmp_path / "all.h5", geometry, sinograms, groups=GROUPS * 2)


def groups_in(folder):
    found = {}
    for path in folder.iterdir():
        with Scans(path) as file:
            assert len(file) == 2 * len(set(file.group_ids))
            found[path.stem] = set(file.group_ids)
    return found


@pytest.mark.parametrize("name", ["2detect-slice{:05}", "lodopab-train-{:05}"])
def test_public_slices_of_unknown_patients_are_not_split(tmp_path, name):
    geometry, groups = preset("breast", 8), list(map(name.format, range(6)))
    sinograms = np.random.default_rng(0).random((6, *geometry.sinogram_shape))
    scans = save_scans(tmp_path / "all.h5", geometry, sinograms, groups=groups)
    with pytest.raises(CtkitError, match="--accept overlap"):
        split(scans, tmp_path / "data", train=4, val=1, test=1)
    split(scans, tmp_path / "data", train=4, val=1, test=1, accept="overlap")


def test_names_on_the_command_line(scans, tmp_path):
    flags = "--train", "L145, L186", "--val", "12,", "--test", "L014", "--verbose"
    assert "2 groups left out" in run("split", scans, *flags, "-o", tmp_path / "data").stderr
    assert groups_in(tmp_path / "data") == {
        "train": {"L145", "L186"},
        "val": {"12"},
        "test": {"L014"},
    }


@pytest.mark.parametrize(("train", "val"), [(3, 1), (0.75, 0.25)])
def test_numbers_draw_on_the_groups_that_are_not_named(scans, tmp_path, train, val):
    split(scans, tmp_path / "data", train=train, val=val, test=["L014", "L056"])
    found = groups_in(tmp_path / "data")
    assert (len(found["train"]), len(found["val"]), found["test"]) == (3, 1, {"L014", "L056"})
    assert set.union(*found.values()) == set(GROUPS)


def test_one_name_and_empty_parts(scans, tmp_path):
    split(scans, tmp_path / "data", train=0, val=0, test="L277")
    assert groups_in(tmp_path / "data") == {"test": {"L277"}}


@pytest.mark.parametrize(
    ("parts", "kind", "message"),
    [
        (("L14", 1, 1), CtkitError, "all.h5: --train names the group 'L14', but it has 12, L014"),
        (("L014", 1, ["L056", "L014"]), UsageError, "L014 is named in --train and --test"),
        (("L014", 3, 3), CtkitError, "besides those named, it has 5 groups"),
        (([], 0, 0), UsageError, "all 0"),
    ],
)
def test_a_bad_split_writes_nothing(scans, tmp_path, parts, kind, message):
    with pytest.raises(kind, match=message):
        split(scans, tmp_path / "data", **dict(zip(("train", "val", "test"), parts, strict=True)))
    assert not (tmp_path / "data").exists()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(4, 12), st.integers(2, 12), st.integers(0, 3))
def test_folds_test_every_group_once_and_keep_it_out_of_its_training(groups, folds, seed):
    names = [f"p{number}" for number in range(groups)]
    plans = _assign_folds(min(folds, groups), None, names[seed:] + names[:seed])
    tested = [[name for name in plan if plan[name] == "test"] for plan in plans]
    assert sorted(name for own in tested for name in own) == sorted(names)
    assert max(map(len, tested)) - min(map(len, tested)) <= 1
    assert all(plan.keys() == {*names} and len({*plan.values()}) == 3 for plan in plans)


def test_folds_are_folders_and_never_stand_beside_those_of_another_split(tmp_path):
    ctkit.phantom("ellipses", tmp_path / "images.h5", count=5, size=8)
    ctkit.project(tmp_path / "images.h5", scans := tmp_path / "scans.h5", geometry="breast")
    ctkit.split(scans, tmp_path, folds=3)
    cases = [ctkit.info(tmp_path / f"3/{part}.h5")["cases"] for part in ("train", "val", "test")]
    assert cases == [2, 1, 2]
    with pytest.raises(CtkitError, match="left from another split"):
        ctkit.split(scans, tmp_path, folds=2)
    with pytest.raises(CtkitError, match="none left to train on"):
        ctkit.split(scans, tmp_path / "new", folds=2, val=2)
    with pytest.raises(CtkitError, match="give either"):
        ctkit.split(scans, tmp_path / "new", folds=2, test=2)
