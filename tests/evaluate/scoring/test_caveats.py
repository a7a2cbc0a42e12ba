"""Each warning reaches the rows of the entries that it concerns, and no others."""

import h5py
import numpy as np
import pytest

import ctkit
from ctkit.caveats import RefusalError
from ctkit.evaluate.scoring.check import check_entries
from ctkit.evaluate.scoring.summary import summary
from ctkit.files.hashes import group_hash
from ctkit.files.hdf5 import write_texts

PRETRAINED = """
from torch import nn
from ctkit import PretrainedSolver

class Net(PretrainedSolver):
    name, weights = "net", "best.pt"

    def build(self):
        return nn.Conv2d(1, 1, 1, bias=False)

    def predict(self, sinogram, A):
        return self.network(A.fbp(sinogram))
"""


@pytest.fixture(autouse=True)
def _in_the_studys_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def by_solver(rows, name="warnings"):
    return {row["solver"]: row[name] for row in rows}


def test_each_entry_carries_its_own_warnings_everywhere(study, tmp_path):
    np.save("clean.npy", study.noisy(0.002))
    np.save("copy.npy", study.noisy(0.002))
    np.save("flipped.npy", study.noisy(0.001, 2)[:, ::-1])
    extra = np.concatenate([study.noisy(0.002, 3), study.truth[:1]])
    np.savez("extra.npz", x=extra, case_id=[*study.ids, "other"])
    (tmp_path / "folder").mkdir()
    for case, image in zip([*study.ids, "other"], extra + 1e-4, strict=True):
        np.save(f"folder/{case}.npy", image)
    entries = ["clean.npy", "copy.npy", "flipped.npy", "extra.npz", "folder/"]
    wanted = {"clean": "", "copy": "copies", "flipped": "orientation"}
    wanted |= {"extra": "incomplete", "folder": "incomplete"}
    rows = ctkit.score(entries, scans=study.scans)
    assert by_solver(rows) == by_solver(summary(rows)) == wanted
    assert "warnings" not in summary(rows[:6])[0]
    assert by_solver(check_entries(entries, scans=study.scans)) == wanted | {"copy": ""}

    for index in (1, 2):
        lone = ctkit.score(entries, f"{index}.h5", scans=study.scans, shard=f"{index}/2")
        assert all("incomplete" in row["warnings"] for row in lone)
    ctkit.merge(["1.h5", "2.h5"], "all.h5")
    assert by_solver(ctkit.rank("all.h5")) == wanted | {"clean": "copies"}


def test_a_warning_about_one_seed_is_not_lost_behind_another(study):
    np.save("net-seed1.npy", study.noisy(0.001)[:, ::-1])
    np.save("net-seed2.npy", study.noisy(0.001, 2))
    rows = ctkit.score(["net-seed1.npy", "net-seed2.npy"], scans=study.scans, seeds_of="net")
    assert {row["warnings"] for row in rows} == {"orientation"}


def test_one_seen_patient_makes_the_summary_say_seen(study):
    with h5py.File(entry := study.save("x", study.noisy(0.001)), "r+") as file:
        write_texts(file, "trained_on", [group_hash("c")])
    assert summary(ctkit.score(entry, scans=study.scans))[0]["status"] == "seen"


def test_an_entry_in_hounsfield_units_is_invalid_until_that_is_said(study):
    np.save("hu.npy", 1000 * (study.noisy(0.001) / 0.02 - 1))
    good = study.save("good", study.noisy(0.001))
    rows = ctkit.score(["hu.npy", good], scans=study.scans)
    assert by_solver(rows, "status") == {"good": "ok", "hu": "invalid"}
    scores = by_solver(ctkit.score(["hu.npy", good], scans=study.scans, units="hu"), "hr")
    assert scores["hu"] == pytest.approx(scores["good"], abs=1e-4)
    assert check_entries("hu.npy", scans=study.scans, units="hu")[0]["status"] == "ok"


def test_an_entry_in_the_right_units_is_scored_however_biased(study):
    np.save("dark.npy", study.noisy(0.001) - 0.008)
    row = ctkit.score("dark.npy", scans=study.scans)[0]
    assert (row["status"], row["warnings"]) == ("ok", "values")


@pytest.mark.parametrize("other", [{"seed": 1}, {"steps": 3}])
def test_shards_that_merge_refuses_are_no_entry(study, other):
    for index, options in enumerate([{}, other], 1):
        flags = {"solver": "sirt", "steps": 2, "shard": f"{index}/2"} | options
        ctkit.reconstruct(study.scans, f"{index}.h5", **flags)
    with pytest.raises(RefusalError, match="--accept mixed-runs"):
        ctkit.score(["1.h5", "2.h5"], scans=study.scans)
    rows = ctkit.score(["1.h5", "2.h5", study.save("good", study.truth)], scans=study.scans)
    assert by_solver(rows, "status") == {"good": "ok", "sirt": "invalid"}


@pytest.mark.slow
def test_shards_go_together_by_their_weights(study, tmp_path):
    import torch

    (tmp_path / "net.py").write_text(PRETRAINED)
    for name, factor in (("a", 1.0), ("b", 2.0)):
        torch.save({"weight": torch.full((1, 1, 1, 1), factor)}, "best.pt")
        for index in (1, 2):
            ctkit.reconstruct(study.scans, f"{name}{index}.h5", solver="net.py", shard=f"{index}/2")
    with pytest.raises(RefusalError, match="not of one run"):
        ctkit.score(["a1.h5", "b2.h5"], scans=study.scans)
    rows = ctkit.score(["a1.h5", "b2.h5", "b1.h5", "a2.h5"], scans=study.scans)
    assert [row["gain"] for row in rows[:6]] == pytest.approx([2 * row["gain"] for row in rows[6:]])


def test_merge_is_quiet_where_the_clock_ended_nothing(study, caplog, monkeypatch):
    for index in (1, 2):
        monkeypatch.setattr("ctkit.solving.prepare.processor_name", lambda _, x=index: str(x))
        flags = {"solver": "sirt", "steps": 2, "budget": "1h", "shard": f"{index}/2"}
        ctkit.reconstruct(study.scans, f"{index}.h5", **flags)
    ctkit.merge(["1.h5", "2.h5"], "all.h5")
    assert ctkit.score("all.h5", scans=study.scans)[0]["warnings"] == "" == caplog.text


def test_matter_unlike_tissue_gets_no_metrics_in_hounsfield_units(study):
    for factor, has_hu in ((1, True), (0.05, False)):
        values = {"truth": factor * study.truth, "sinograms": factor * study.sinograms}
        scans = study.save_scans("other", window=(0, 0.05 * factor), **values)
        np.save("x.npy", factor * study.noisy(0.001))
        rows = ctkit.score("x.npy", scans=scans)
        assert (rows[0]["rmse_hu"] is not None) == ("bias_hu" in summary(rows)[0]) == has_hu
