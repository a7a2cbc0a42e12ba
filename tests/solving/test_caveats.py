"""What `train` and `reconstruct` refuse, and which warnings travel with their results."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, run, save_scans

import ctkit
from ctkit.caveats import RefusalError, caveats_in
from ctkit.files.searches import Search

QUICK = {"solver": "manduca-bilateral", "steps": 1}


def caveats(path="r.h5"):
    with ctkit.Images(path) as images:
        return {(c.check, c.is_accepted): c.cause for c in caveats_in(images.history)}


def rescanned(source, output, groups=None, **changes):
    with ctkit.Scans(source) as scans:
        batch, geometry = scans.read(range(len(scans))), scans.geometry
    turn = changes.pop("turn", lambda angles: angles)
    geometry = geometry.replace(angles=turn(geometry.angles), **changes)
    sinograms = ctkit.Projector(geometry)(batch.truth)
    return save_scans(output, geometry, sinograms, batch.truth, batch.case_id, groups)


def test_one_validation_patient_in_training_is_refused_until_accepted(tiny, write):
    train = rescanned(tiny / "train.h5", "train.h5", ["ann", "bob"])
    val = rescanned(tiny / "val.h5", "val.h5", ["cat", "bob"])
    with pytest.raises(RefusalError, match=r"1 of 2 validation cases.*--accept overlap"):
        ctkit.train(train, "m.h5", val=[tiny / "test.h5", val], **QUICK)
    assert not list(Path().glob("m.h5*"))
    ctkit.train(train, "m.h5", val=val, accept="overlap", **QUICK)
    ctkit.reconstruct(tiny / "test.h5", "r.h5", model="m.h5")
    assert ("overlap", True) in caveats()


def test_the_same_truth_under_other_names_is_an_overlap(tiny, write):
    val = rescanned(tiny / "train.h5", "val.h5", ["ann", "bob"], turn=lambda angles: angles + 1)
    with pytest.raises(RefusalError, match="2 of 2 validation cases"):
        ctkit.train(tiny / "train.h5", "m.h5", val=val, **QUICK)


@pytest.fixture(scope="module")
def model(tiny, tmp_path_factory):
    """Trained on two start angles: 0 and 1 radian."""
    folder = tmp_path_factory.mktemp("model")
    turned = rescanned(tiny / "train.h5", folder / "turned.h5", turn=lambda angles: angles + 1)
    ctkit.train([tiny / "train.h5", turned], folder / "m.h5", val=tiny / "val.h5", **QUICK)
    return folder / "m.h5"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"turn": lambda angles: angles + 2e-16}, None),
        ({"turn": lambda angles: angles.astype("f4")}, None),
        ({"turn": lambda angles: angles + 1 - 2 * np.pi}, None),
        ({"turn": lambda angles: angles + np.pi}, None),
        ({"turn": lambda angles: 1 - angles}, None),
        ({"turn": lambda angles: angles**1.1}, "its 2 has other steps between its angles."),
        ({"turn": lambda angles: angles + 1, "bin_offset": 0.25}, "has bin_offset 0, not 0.25."),
    ],
)
def test_another_geometry_travels_and_rounding_does_not(tiny, write, model, changes, words):
    ctkit.reconstruct(rescanned(tiny / "test.h5", "s.h5", **changes), "r.h5", model=model)
    cause = caveats().get(("model", False))
    assert cause.endswith(words) if words else cause is None


@pytest.mark.parametrize("seen", [None, "", "\0" * 64, "a" * 64 + "\nabc"])
def test_a_tuning_that_has_lost_what_it_saw_is_refused(tiny, write, seen):
    write("tuned/settings.toml", "iterations = 2")
    write("tuned/search.json", Search(solver="sirt", source="a" * 64).to_json())
    if seen is not None:
        write("tuned/seen.txt", seen)
    with pytest.raises(RefusalError, match=r"seen\.txt is (missing|damaged)"):
        ctkit.reconstruct(tiny / "test.h5", "r.h5", solver="sirt", tuned="tuned")
    ctkit.reconstruct(tiny / "test.h5", "r.h5", solver="sirt", tuned="tuned", accept="overlap")
    assert ("overlap", True) in caveats()


def test_a_search_that_never_began_saw_nothing_and_says_so(tiny, write):
    write("tuned/settings.toml", "")
    write("tuned/search.json", Search(solver="sirt", failure="no memory").to_json())
    ctkit.reconstruct(tiny / "test.h5", "r.h5", solver="sirt", tuned="tuned", steps=1)
    assert ("tuning", False) in caveats() and ("overlap", True) not in caveats()


def test_changed_code_travels(tiny, write):
    shutil.copy(ROOT / "solvers/manduca.py", "mine.py")
    ctkit.train(tiny / "train.h5", "m.h5", val=tiny / "val.h5", solver="mine.py", steps=1)
    write("mine.py", Path("mine.py").read_text() + "# edited\n")
    ctkit.reconstruct(tiny / "test.h5", "r.h5", model="m.h5", solver="mine.py")
    assert "has changed since the model was trained" in caveats()["model", False]


@pytest.mark.slow
def test_a_clean_training_prints_its_result_and_nothing_else(tiny, write):
    words = ["--val", tiny / "val.h5", "--solver", QUICK["solver"], "--budget", "20s", "--steps", 2]
    done = run("train", tiny / "train.h5", *words, "-o", "m.h5")
    assert done.stdout.decode().startswith("2 steps in ") and b"headroom" in done.stdout
    assert [line for line in done.stderr.splitlines() if "% after" not in line] == []
