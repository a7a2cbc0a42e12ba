"""Nothing that is published holds a contest's seed or a patient's folder, and all shows caveats."""

import json
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import save_images

import ctkit
from ctkit.caveats import RefusalError
from ctkit.files.hdf5 import write_texts
from ctkit.files.history import command_line
from ctkit.files.secret_seeds import public_id
from ctkit.report.info import as_rows

SEED = 582930417765201


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def typed(line, function, *arguments, **flags):
    token = command_line.set(shlex.split(line))
    try:
        return function(*arguments, **flags)
    finally:
        command_line.reset(token)


def make_contest(kind="ellipses", seed=SEED):
    typed(f"phantom --seed={seed}", ctkit.phantom, kind, "images.h5", count=3, size=32, seed=seed)
    ctkit.project("images.h5", "clean.h5", geometry="breast")
    line = f"simulate-noise --seed 0{seed:_} -o test-{seed}.h5"
    typed(line, ctkit.simulate_noise, "clean.h5", "test.h5", i0=1e5, seed=seed)


def replace(path, name, change):
    with h5py.File(path, "r+") as file:
        texts = [change(text) for text in file[name].asstr()]
        del file[name]
        write_texts(file, name, texts)


def test_only_the_organisers_scans_hold_the_seed(caplog):
    make_contest()
    label = public_id(f"ellipses32-s{SEED}-00000").split("-")[1]
    for name in ("case_id", "group_id"):  # as version 0.1 wrote them
        replace("test.h5", name, lambda text: text.replace(label, f"s{SEED}"))
    ctkit.export("test.h5", "blind.h5", blind=True)
    ctkit.reconstruct("blind.h5", "team.h5", solver="sirt", seed=SEED)
    ctkit.reconstruct("test.h5", "own.h5", solver="cgls")
    ctkit.split("test.h5", "parts", train=1, val=1, test=1, seed=SEED)
    for name in ("a.npz", "a.mat", "a.nii", "dicom/"):
        ctkit.export("own.h5", name)
    entries = ["team.h5", "own.h5"]
    results = [
        ctkit.score(entries, "scores.h5", scans="test.h5"),
        ctkit.rank("scores.h5", "board.h5", seed=SEED),
    ]
    ctkit.score(entries, "shard.h5", scans="test.h5", shard="1/2")
    results += [ctkit.info("board.h5"), ctkit.show(entries, "a.pdf", scans="test.h5")]
    line, flags = f"report --seed {SEED}", {"scans": "test.h5", "recon": entries, "seed": SEED}
    typed(line, ctkit.write_report, "scores.h5", "a.html", **flags)

    spellings = [str(SEED).encode(), f"{SEED:_}".encode()]
    files = [path for path in Path().rglob("*") if path.is_file()]
    holders = {path.name for path in files if any(x in path.read_bytes() for x in spellings)}
    assert holders == {"images.h5", "clean.h5", "test.h5", "team.h5"} and str(SEED) not in str(
        results
    )
    page = Path("a.html").read_text("utf-8")
    assert "ctkit phantom --seed=SECRET" in page and f"ellipses32-{label}-0000" in page
    assert 'id="caveats"' not in page and not caplog.text


def test_older_scores_show_no_seed_and_join_new_ones():
    make_contest()
    for solver in ("sirt", "cgls"):
        ctkit.reconstruct("test.h5", "entry.h5", solver=solver)
        ctkit.score("entry.h5", f"{solver}.h5", scans="test.h5")
    label = public_id(f"ellipses32-s{SEED}-00000").split("-")[1]
    for name in ("case", "group"):
        replace("sirt.h5", name, lambda text: text.replace(label, f"s{SEED}"))
    seeded = f'"seed": {SEED}'
    replace(
        "sirt.h5",
        "history",
        lambda x: x.replace("SECRET", str(SEED)).replace('"seed": null', seeded),
    )
    assert [(row["n"], row["failed"]) for row in ctkit.rank(["sirt.h5", "cgls.h5"])] == [(3, 0)] * 2
    assert str(SEED) not in str(ctkit.info("sirt.h5"))


def test_labels_never_change():
    assert public_id("breast64-s7-00001") == "breast64-s7-00001"
    assert public_id(f"cohort-64-s{SEED}-00001-2") == "cohort-64-secretda8a3923-00001-2"


@pytest.mark.parametrize(
    ("kind", "seed"), [("breast", 0), ("torso", 2**32 - 1), ("shepp-logan", SEED)]
)
def test_phantoms_that_anyone_can_make_are_not_exported_blind(kind, seed):
    make_contest(kind, seed)
    for name in ("blind.h5", "blind.npz"):
        with pytest.raises(RefusalError, match=r"test\.h5: .*--accept guessable-seed\.$"):
            ctkit.export("test.h5", name, blind=True)
        assert not Path(name).exists()
    ctkit.export("test.h5", "blind.h5", blind=True, accept="guessable-seed")


def test_nor_after_they_lost_their_history():
    make_contest(seed=3)
    ctkit.export("test.h5", "test.npz")
    ctkit.import_data("test.npz", "again.h5")
    with pytest.raises(RefusalError, match="the seed 3"):
        ctkit.export("again.h5", "blind.h5", blind=True)


@pytest.mark.parametrize("is_older", [False, True])
def test_a_page_shows_no_folder_of_images(is_older, caplog):
    Path("Doe_Jane").mkdir()
    ctkit.phantom("ellipses", "images.h5", count=3, size=32)
    with h5py.File("images.h5") as file:
        truth = file["image"][()]
    np.save("Doe_Jane/full.npy", truth)
    np.save("Doe_Jane/net.npy", np.random.default_rng(0).normal(truth, 1e-3))
    flags = {"truth": "Doe_Jane/full.npy"}
    line = "score Doe_Jane/net.npy --truth=Doe_Jane/full.npy"
    typed(line, ctkit.score, "Doe_Jane/net.npy", "Doe_Jane/scores.h5", **flags)

    def as_released(text):
        inputs = [{"name": "Doe_Jane/full.npy", "sha256": "0" * 64}]
        older = {"version": "0.1.0", "command": f"ctkit {line} Doe_Jane", "inputs": inputs}
        return json.dumps(json.loads(text) | older)

    if is_older:
        replace("Doe_Jane/scores.h5", "history", as_released)
        replace("Doe_Jane/scores.h5", "case", lambda case: f"full-{case[-4:]}")
    line = "report Doe_Jane/scores.h5 --truth Doe_Jane/full.npy --recon Doe_Jane -o Doe_Jane/a.html"
    flags |= {"recon": "Doe_Jane", "metric": "rmse"}
    typed(line, ctkit.write_report, "Doe_Jane/scores.h5", "a.html", **flags)
    page = Path("a.html").read_text("utf-8")
    assert "Doe" not in page and "--truth PATH --recon PATH" in page
    assert "no board was scored on" not in caplog.text
    assert "Doe" not in str(ctkit.info("Doe_Jane/scores.h5")["history"])


def test_caveats_stand_on_pages_pictures_and_in_info(monkeypatch):
    make_contest()
    caveats = [
        {"check": "axis", "accepted": False, "cause": "the axis seems <b>3</b> bins off."},
        {"check": "defects", "accepted": True, "cause": "a third of the rays are dead."},
    ]
    ctkit.reconstruct("test.h5", "sirt.h5", solver="sirt")
    with h5py.File("sirt.h5") as file:
        ids = list(file["case_id"].asstr())
        save_images("warned.h5", 1.01 * file["image"][()], file.attrs["pixel_mm"], ids)
    replace(
        "warned.h5", "history", lambda text: json.dumps(json.loads(text) | {"caveats": caveats})
    )
    ctkit.score(["sirt.h5", "warned.h5"], "scores.h5", scans="test.h5")
    ctkit.write_report("scores.h5", "a.html")
    top = Path("a.html").read_text("utf-8").partition("<main>")[2].partition('id="board"')[0]
    assert "Accepted &#39;defects&#39;, for warned" in top and "a third of the rays are" in top
    assert "the axis seems &lt;b&gt;3&lt;/b&gt; bins off." in top

    rows = as_rows(ctkit.info("scores.h5"))
    assert {"property": "accepted defects", "value": caveats[1]["cause"]} in rows
    drawn = []
    monkeypatch.setattr("ctkit.report.show.draw", lambda *given: drawn.extend(given[-1]))
    ctkit.show("warned.h5", "a.png", scans="test.h5")
    assert drawn == [
        f"Accepted 'defects': {caveats[1]['cause']}",
        f"Warning 'axis': {caveats[0]['cause']}",
    ]


def test_a_picture_gives_no_scores_against_a_truth_that_does_not_fit(monkeypatch, caplog):
    ctkit.phantom("torso", "images.h5", count=2, size=64)
    ctkit.project("images.h5", "test.h5", geometry="parallel")
    ctkit.reconstruct("test.h5", "fbp.h5", solver="fbp")
    drawn = []
    monkeypatch.setattr("ctkit.report.show.draw", lambda *given: drawn.append(given))

    def shown(**flags):
        ctkit.show("fbp.h5", "a.png", scans="test.h5", **flags)
        lines, *_, remarks = drawn[-1]
        return any(x.scores for _, panels in lines for x in panels if x), " ".join(remarks)

    assert shown() == (True, "") and not caplog.text
    with h5py.File("test.h5", "r+") as file:
        file["truth"][...] = file["truth"][()][:, ::-1]
        del file["per_case/truth_hash"]
    assert shown() == (False, "") and "--accept truth" in caplog.text
    has_scores, remarks = shown(accept="truth")
    assert has_scores and remarks.startswith("Accepted 'truth'")


def test_compared_boards_of_patients_take_no_name_from_a_folder():
    ctkit.phantom("ellipses", "images.h5", count=3, size=32)
    with h5py.File("images.h5") as file:
        np.save("full.npy", truth := file["image"][()])
    np.save("net.npy", np.random.default_rng(0).normal(truth, 1e-3))
    files = ["Doe_Jane/scores.h5", "Roe_Max/scores.h5"]
    for path in files:
        ctkit.score("net.npy", path, truth="full.npy")
    (row,) = ctkit.rank(files, compare=True)
    assert (row["a"], row["b"]) == ("scores", "scores (2)")


def test_a_stored_board_shows_no_hu_for_an_object_that_is_not_clinical():
    make_contest()
    ctkit.reconstruct("test.h5", "sirt.h5", solver="sirt")
    ctkit.score("sirt.h5", "scores.h5", scans="test.h5")
    ctkit.rank("scores.h5", "board.h5")
    ctkit.write_report("board.h5", "a.html")
    assert "RMSE, HU" not in Path("a.html").read_text("utf-8")
