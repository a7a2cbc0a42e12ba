"""Batches of entries: formats, folders, broken files, names, and the exit status."""

import json
import os
import pickle
import re

import h5py
import numpy as np
import pydicom
import pytest
import tifffile
from scipy.io import savemat
from support import run

from ctkit.errors import CtkitError, UnmetError, UsageError
from ctkit.evaluate.boards.rank import rank
from ctkit.evaluate.scoring.score import score
from ctkit.evaluate.scoring.summary import summary
from ctkit.exporters.export import export
from ctkit.files import untrusted
from ctkit.files.hdf5 import write_failure
from ctkit.files.scores import Scores


def of(rows, solver, name):
    return [row[name] for row in rows if row["solver"] == solver]


def stack(study, name, images):
    (path := study.folder / name).parent.mkdir(exist_ok=True)
    np.save(path, images)
    return path


def folder(study, name, images):
    for file, image in images.items():
        stack(study, f"{name}/{file}", image)
    return study.folder / name


def test_every_format_and_layout_gives_the_same_scores_and_is_flagged(study, caplog):
    images, here = study.noisy(0.002), study.folder
    savemat(here / "matlab.mat", {"x": images.transpose(1, 2, 0)})
    tifffile.imwrite(here / "tiff.tif", images, photometric="minisblack")
    np.savez(here / "ids.npz", x=images[::-1], case_id=study.ids[::-1])
    with h5py.File(here / "plain.h5", "w") as file:
        file["result"] = np.where(study.mask, images, 5)
    named = folder(study, "named", dict(zip(study.ids, images, strict=True)))
    counted = folder(study, "team.v2", {f"slice{5 * i}": image for i, image in enumerate(images)})
    (counted / "README.md").write_text("Our method.")
    (counted / "._slice0.npy").write_bytes(b"\0\5\26\7")
    (here / "shards").mkdir()
    for part in (0, 1):
        study.save(f"shards/{part}", images, range(part, 6, 2))
    files = [study.save("own", images), named, f"{counted}/", here / "shards"]
    files += [here / name for name in ("matlab.mat", "tiff.tif", "ids.npz", "plain.h5")]
    rows = score([*files, stack(study, "other.npy", study.truth)], scans=study.scans)
    for name in ("named", "team.v2", "shards", "matlab", "tiff", "ids", "plain"):
        assert of(rows, name, "hr") == of(rows, "own", "hr")
        assert of(rows, name, "same_as") == ["own"] * 6
    assert of(rows, "own", "same_as") == of(rows, "other", "same_as") == [""] * 6
    assert all(of(rows, "shards", "verified"))
    assert re.search(r"tiff: .*identical to own", caplog.text)
    assert (of(rows, "own", "warnings")[0], of(rows, "tiff", "warnings")[0]) == ("", "copies")


def test_ids_are_found_within_names_and_stated_units_are_converted(study):
    ids = [f"case-{number}" for number in (1, 10, 11, 2, 100, 3)]
    scans = study.save_scans("long", ids=ids)
    names = [f"recon_{case}.final.npy" for case in ids]
    files = [folder(study, "x", dict(zip(names, study.truth, strict=True)))]
    np.savez(study.folder / "hu.npz", x=1000 * (study.truth / 0.02 - 1), units="HU")
    rows = score([*files, study.folder / "hu.npz"], scans=scans, calibration="none")
    assert [row["hr"] for row in rows] == pytest.approx([1] * 12, abs=1e-5)


@pytest.mark.parametrize("names", [["a1", "b1", "a2", "c1", "b2", "a3"], "012345"])
def test_bad_cases_in_a_folder_score_zero_and_are_named(study, caplog, names):
    images = dict(zip(names, study.truth, strict=True)) | {names[1]: np.zeros((24, 25))}
    path = folder(study, "x", images)
    (path / f"{names[4]}.npy").write_bytes(b"")
    rows = score(path, scans=study.scans)
    assert of(rows, "x", "status") == ["ok", "misshapen", "ok", "ok", "misshapen", "ok"]
    assert of(rows, "x", "hr") == [1, 0, 1, 1, 0, 1]
    assert "another size: b1, b2" in caplog.text and "(24, 25)" in caplog.text
    with pytest.raises(UnmetError, match="failed cases: x"):
        score(path, scans=study.scans, strict=True)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def broken_entries(study):
    """Each file or folder, and a part of the reason why it is invalid."""
    here, truth = study.folder, study.truth

    def edited(stem, name):
        file = h5py.File(study.save(stem, truth), "r+")
        del file[name]
        return file

    with edited("link", "image") as file:
        file["image"] = h5py.ExternalLink(study.scans, "truth")
    with edited("virtual", "image") as file:
        layout = h5py.VirtualLayout(truth.shape, "f4")
        layout[:] = h5py.VirtualSource(study.scans, "truth", truth.shape)
        file.create_virtual_dataset("image", layout)
    with edited("wide", "image") as file:
        file.create_dataset("image", (6, 10**6, 10**6), "f4", chunks=(1, 8, 8))
    with edited("long", "case_id") as file:
        file.create_dataset("case_id", (10**11,), "S8", chunks=(8,))
    with edited("story", "history") as file:
        file["history"] = ["[1]"]
    with h5py.File(here / "bare.h5", "w") as file:
        file["x"] = h5py.ExternalLink(study.scans, "truth")
    write_failure(here / "job.h5", "out of memory on node 3")
    (here / "cut.npy").write_bytes(stack(study, "cut.npy", truth).read_bytes()[:-99])
    (here / "pickle.pt").write_bytes(pickle.dumps(Trap(here / "ran")))
    stack(study, "objects.npy", np.array([Trap(here / "ran")]))
    stack(study, "few.npy", truth[:5])
    study.save("foreign", truth, verified=False, measurement_hash=np.array(["0"] * 6))
    for name in ("empty", "leak", "all"):
        (here / name).mkdir()
    (here / "leak" / "x.npy").symlink_to(stack(study, "secret.npy", truth))
    study.save("all/tv", truth), study.save("all/fbp", study.fbp)
    return {
        "link.h5": "link",
        "virtual.h5": "virtual",
        "wide.h5": "1000000, 1000000)",
        "long.h5": "too large",
        "story.h5": "history",
        "bare.h5": "link",
        "job.h5": "out of memory on node 3",
        "cut.npy": "cut short",
        "pickle.pt": "numpy.save",
        "objects.npy": "never loaded",
        "few.npy": "5 images",
        "foreign.h5": "other measurements",
        "empty": "empty",
        "leak": "leads out",
        "all": "all/*",
        "absent.npy": "no such file",
        "scans.h5": "kind 'scans'",
    }


def test_broken_entries_are_listed_and_neither_stop_nor_top_the_others(study):
    reasons, good = broken_entries(study), study.save("good", study.noisy(0.002))
    files, out = [study.folder / name for name in reasons], study.folder / "scores.h5"
    rows = score([*files, good], out, scans=study.scans)
    assert [row for row in rows if row["status"] != "invalid"] == score(good, scans=study.scans)
    first, *others = rank(out)
    assert (first["solver"], first["rank"]) == ("good", 1)
    assert {(line["status"], line["rank"]) for line in others} == {("invalid", None)}
    notes = {line["solver"]: line["note"] for line in others}
    for name, reason in reasons.items():
        assert reason in notes[name.split(".")[0]]
    assert not (study.folder / "ran").exists()
    assert [line["status"] for line in summary(rows)] == ["ranked"] + ["invalid"] * len(files)
    with pytest.raises(CtkitError, match=r"no entry can be scored.*node 3"):
        score(files, study.folder / "none.h5", scans=study.scans)
    assert not (study.folder / "none.h5").exists()


def test_a_file_that_hangs_hdf5_stops_no_other(study, monkeypatch):
    good, bad = study.save("good", study.truth), study.save("bad", study.truth)
    content = bytearray(bad.read_bytes())
    heap = content.index(b"GCOL")
    content[heap + 16 : heap + 32] = bytes(16)  # an object of size 0, on which the reader spins
    bad.write_bytes(content)
    score([good, good], scans=study.scans)  # starts the child, which the limit must not time
    monkeypatch.setattr(untrusted, "MOST_DECODING_SECONDS", 2)
    rows = score([good, bad], scans=study.scans)
    assert of(rows, "good", "hr") == [1] * 6 and of(rows, "bad", "status") == ["invalid"] * 6
    (folder := study.folder / "alone").mkdir()
    bad.rename(folder / bad.name)
    assert of(score([good, folder], scans=study.scans), "alone", "status") == ["invalid"] * 6


def test_a_folder_of_dicom_is_joined_by_its_ids(study):
    export(study.save("x", study.truth, [5, 3, 1, 0, 2]), study.folder / "series", format="dicom")
    rows = score(study.folder / "series", scans=study.scans)
    assert of(rows, "series", "hr") == pytest.approx([1, 0, 1, 1, 0, 1], abs=1e-3)


def test_dicom_without_ids_goes_by_position_and_not_by_name(study):
    export(study.save("x", study.truth), folder := study.folder / "series", format="dicom")
    for path in list(folder.rglob("*.dcm")):
        data = pydicom.dcmread(path)
        place = json.loads(data.private_block(0x0071, "ctkit")[1].value)["place"]
        data.remove_private_tags()
        data.PatientID, data.SeriesInstanceUID = "one", "1.2.3"
        data.ImagePositionPatient = [0, 0, place]
        path.unlink()
        data.save_as(folder / f"{9 - place}.dcm")
    rows = score(folder, scans=study.scans, order="scans")
    assert of(rows, "series", "hr") == pytest.approx([1] * 6, abs=1e-3)


def test_namesakes_go_by_their_files_but_repeated_runs_keep_their_name(study):
    def tv(stem, seed, keep=range(6)):
        attributes = {"name": "tv", "solver": "tv-iterative", "seed": seed, "family": "classical"}
        return study.save(stem, study.noisy(0.002, seed), keep, attributes)

    files = [tv("s1a", 1, [0, 1]), tv("s2b", 2, range(2, 6)), tv("s2a", 2, [0, 1])]
    files.append(tv("s1b", 1, range(2, 6)))
    rows = score(files, out := study.folder / "scores.h5", scans=study.scans)
    assert rows[:6] == score(tv("whole", 1), scans=study.scans)
    assert (rows[6]["method"], rows[6]["family"], rows[6]["seed"]) == (
        "tv-iterative",
        "classical",
        2,
    )
    assert {line["solver"] for line in summary(rows)} == {"tv (seed 1)", "tv (seed 2)"}
    assert [(line["solver"], line["runs"]) for line in rank(out)] == [("tv", 2)]

    stacks = [stack(study, f"{team}/recon.npy", study.truth) for team in "ab"]
    rows = score([tv("p", 1), tv("q", 1), *stacks, stacks[0]], scans=study.scans)
    assert [row["solver"] for row in rows[::6]] == ["p", "q", "a/recon.npy", "b/recon.npy"]


def test_a_late_entry_changes_no_other_number(study):
    early, late = study.save("early", study.noisy(0.002)), study.save("late", study.noisy(0.001))
    a, b, both = (study.folder / f"{name}.h5" for name in ("a", "b", "both"))
    apart = score(early, a, scans=study.scans) + score(late, b, scans=study.scans)
    assert apart == score([early, late], both, scans=study.scans)
    assert rank([a, b]) == rank(both)


@pytest.mark.parametrize("change", ["measurement", "mask", "window", "baseline", "metric_version"])
def test_scores_of_other_scans_or_settings_share_no_board(study, change):
    a, b, scans = study.folder / "a.h5", study.folder / "b.h5", study.scans
    score(stack(study, "x.npy", study.truth), a, scans=scans)
    if change == "measurement":
        scans = study.save_scans("noisier", sinograms=study.sinograms + 1e-6)
    window = (0, 0.06) if change == "window" else None
    score(stack(study, "y.npy", study.fbp), b, scans=scans, window=window)
    if change not in ("measurement", "window"):
        with h5py.File(b, "r+") as file:
            file.attrs[change] = 2 if change == "metric_version" else "other"
    with pytest.raises(CtkitError, match=change):
        rank([a, b])


def test_the_scans_own_numbers_reach_the_scores(study):
    extra = {"i0": np.arange(6) * 1e4, "site": np.array(list("uvwxyz")), "xy": np.ones((6, 2))}
    out, file = study.folder / "scores.h5", study.save("x", study.truth)
    score([file, study.folder / "absent"], out, scans=study.save_scans("dosed", **extra))
    with Scores(out) as scores:
        assert scores.per_case() == {"i0": dict(zip(study.ids, extra["i0"], strict=True))}


def test_requirements_are_held_against_the_boards_metrics(study):
    file, out = study.save("x", study.noisy([0.001, 0.002] * 3)), study.folder / "scores.h5"
    score(file, out, scans=study.scans)
    hr = rank(out)[0]["hr"]
    score(file, scans=study.scans, require=[f"hr>={hr}", " SSIM > 0.1", "failed==0", "ncc<=1"])
    for test, message in [(f"hr>{hr}", "x fails hr>"), ("params<9", "has no params")]:
        with pytest.raises(UnmetError, match=message):
            score(file, scans=study.scans, require=["hr>0", test])
    with pytest.raises(UnmetError, match=r"absent fails hr>=0.* invalid"):
        score([file, "absent"], scans=study.scans, require="hr>=0")
    for test in ("hr", "hr=0.5", "hr>=nan", "hr>=0,5", "headroom>1", "hr>0 or 1"):
        with pytest.raises(UsageError, match="--require"):
            score(file, scans=study.scans, require=test)


def test_chosen_columns_make_a_table_that_ranks_the_same(study):
    entry, table = study.save("x", study.truth * 0.9 + 1e-3), study.folder / "few.csv"
    kept = "solver,case,group,hr,rmse,rmse_fbp"  # a patient pools the errors of its cases
    words = ["score", "--scans", study.scans, entry, "--columns"]
    table.write_bytes(run(*words, kept, "--format", "csv").stdout)
    assert table.read_text().splitlines()[0] == kept
    score(entry, study.folder / "all.h5", scans=study.scans)
    assert rank(table)[0]["hr"] == pytest.approx(rank(study.folder / "all.h5")[0]["hr"])


@pytest.mark.slow
def test_exit_status_of_the_command(study):
    out = study.folder / "scores.h5"
    words = ["score", "--scans", study.scans, study.save("x", study.truth), study.folder / "lost"]
    assert "lost is invalid" in run(*words, "--format", "csv").stderr
    done = run(*words, "--strict", "--format", "json", "-o", out, expect=1)
    assert len(json.loads(done.stdout)) == 12 and out.exists()
    done = run(*words, "--check", "--format", "json", expect=1)
    assert [row["status"] for row in json.loads(done.stdout)] == ["ok", "invalid"]
