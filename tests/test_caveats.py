"""Refusals, what goes past them, and how that travels."""

import inspect
import logging

import numpy as np
import pytest
from support import run, save_images

import ctkit
from ctkit import progress
from ctkit.caveats import Check, accepting, caveats_in, found, refuse, warn
from ctkit.files.hdf5 import File, create_file
from ctkit.files.history import Step


def history_of(path):
    with File(path) as file:
        return file.history


def test_a_refusal_names_the_file_the_cause_and_the_way_past():
    with accepting("angles"), pytest.raises(ctkit.RefusalError) as refusal:
        refuse(Check.TRUTH, "scans.h5", "it is upside down.")
    assert refusal.value.check == "truth"
    assert str(refusal.value).startswith("scans.h5: it is upside down.")
    assert "--accept truth" in str(refusal.value)


def test_what_was_accepted_is_stored_without_its_path_and_holds_for_that_file_alone(tmp_path):
    with accepting(["truth", "angles"]):
        refuse(Check.TRUTH, "Doe_Jane/scans.h5", "it is upside down.")
        warn(Check.WINDOW, "Doe_Jane/scans.h5", "it is narrow.")
        with create_file(tmp_path / "a.h5", "test", Step("test")):
            pass
    assert b"Doe_Jane" not in (tmp_path / "a.h5").read_bytes()
    history = history_of(tmp_path / "a.h5")
    stored = [(caveat.check, caveat.is_accepted) for caveat in caveats_in(history)]
    assert stored == [("truth", True), ("window", False)]
    with accepting():
        refuse(Check.TRUTH, "a.h5", "it is upside down.", history)
        assert found() == []
        for check, own in [(Check.TRUTH, []), (Check.ANGLES, history), (Check.WINDOW, history)]:
            with pytest.raises(ctkit.RefusalError):
                refuse(check, "b.h5", "it is wrong.", own)


def test_one_call_leaves_nothing_to_the_next():
    with accepting("truth"):
        refuse(Check.TRUTH, "a.h5", "it is upside down.")
    assert found() == []
    with pytest.raises(ctkit.RefusalError):
        refuse(Check.TRUTH, "a.h5", "it is upside down.")


def test_a_misspelt_check_is_wrong_usage(tmp_path):
    done = run("phantom", "ellipses", "--accept", "truht", "-o", tmp_path / "a.h5", expect=2)
    assert "'truth'" in done.stderr
    with pytest.raises(ctkit.UsageError, match="'truth'"):
        ctkit.rank(tmp_path / "a.h5", accept="truht")


def test_every_function_that_takes_accept_obeys_it():
    functions = [getattr(ctkit, name) for name in ctkit.__all__]
    taking = [
        function
        for function in filter(inspect.isfunction, functions)
        if "accept" in inspect.signature(function).parameters
    ]
    assert {ctkit.score, ctkit.import_data, ctkit.split, ctkit.train} <= set(taking)
    for function in taking:
        paths = ["in.h5", "out.h5"] if "scans" in inspect.signature(function).parameters else []
        with pytest.raises(ctkit.UsageError, match="no check"):
            function(*paths, accept="nothing")


def test_the_caveats_of_an_entry_stay_with_it_and_those_of_the_scans_reach_all(tmp_path):
    images, scans = tmp_path / "images.h5", tmp_path / "scans.h5"
    ctkit.phantom("ellipses", images, count=2, size=32)
    with ctkit.Images(images) as file:
        batch = file.read(range(2))
    with accepting("values"):
        refuse(Check.VALUES, "images", "they are odd.")
        save_images(images, batch.image, ids=batch.case_id)
    ctkit.project(images, scans, geometry="parallel", oversample=2)
    noise = np.random.default_rng(0).normal(0, 1e-4, (2, *batch.image.shape))
    clean = save_images(tmp_path / "clean.h5", batch.image + noise[0], ids=batch.case_id)
    with accepting():
        warn(Check.BUDGET, "timed", "it was cut short.")
        timed = save_images(tmp_path / "timed.h5", batch.image + noise[1], ids=batch.case_id)
    rows = ctkit.score([clean, timed], scans=scans)
    assert {(row["solver"], row["accepted"], row["warnings"]) for row in rows} == {
        ("clean", "values", ""),
        ("timed", "values", "budget"),
    }


def test_redirected_progress_is_a_plain_line_now_and_then(caplog, monkeypatch):
    caplog.set_level(logging.INFO, "ctkit.progress")
    with progress.progress("quick", 2) as bar:
        bar.update(2)
    assert caplog.messages == []
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 1e-9)
    with progress.progress("slow", 2) as outer, progress.progress("inner", 4) as inner:
        inner.update()
        outer.update()
    assert [line.split(" after ")[0] for line in caplog.messages] == ["inner at 25%", "slow at 50%"]
