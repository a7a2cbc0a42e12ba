"""The published results still fit the solvers, and make whole boards."""

import csv
import json
import tomllib

import numpy as np
import pytest
import scipy
from PIL import Image
from support import ROOT, SHARED, needs_shared

from ctkit.evaluate.boards.rank import rank
from ctkit.solving.registry import find_installed

SEARCHES = sorted((ROOT / "results").glob("*/tuned/*/*"))
BOARDS = sorted((ROOT / "results").glob("breast/scores/*"))


@pytest.mark.parametrize("folder", SEARCHES, ids=lambda path: "/".join(path.parts[-2:]))
def test_tuned_settings_are_taken_by_their_solver(folder):
    settings = tomllib.loads((folder / "settings.toml").read_text("utf-8"))
    search = json.loads((folder / "search.json").read_text("utf-8"))
    assert (search["solver"], search["failure"]) == (folder.name, "")
    solver = find_installed(folder.name).cls(**settings)
    for name, (_, best) in search["changed"].items():
        assert getattr(solver, name) == best


@pytest.mark.parametrize("board", BOARDS, ids=lambda path: path.name)
def test_runs_of_a_board_had_the_same_unseen_scans(board):
    """`rank` refuses files whose baselines differ, as they would if a machine made other scans."""
    runs = sorted(board.glob("*.csv"))
    rows = rank(runs)
    assert {row["solver"] for row in rows} == {run.stem.partition("-seed")[0] for run in runs}
    assert {(row["n"], row["failed"], row["seen"]) for row in rows} == {(24, 0, 0)}


def test_every_low_dose_run_has_all_patients_and_the_rods():
    runs = sorted((ROOT / "results/low-dose/scores").glob("*.csv"))
    rows = rank(runs)
    assert {row["solver"] for row in rows} == {
        x.stem for x in ROOT.glob("results/low-dose/quality/*")
    }
    assert {(row["n"], row["failed"], row["seen"]) for row in rows} == {(10, 0, 0)}
    assert {len(run.read_text("utf-8").splitlines()[1:]) for run in runs} == {100}


@pytest.mark.parametrize(("board", "discs"), [("simulated", 168), ("teaching", 4), ("test", 21)])
def test_the_helsinki_boards_are_whole_and_agree_on_the_order(board, discs):
    rows = rank(sorted((ROOT / "results/helsinki/scores" / board).glob("*.csv")), metric="mcc")
    assert {(row["n"], row["failed"], row["seen"]) for row in rows} == {(discs, 0, 0)}
    order = "limited-arc-long limited-arc itnet learned-primal-dual generalist tv-iterative fbp"
    assert [row["solver"] for row in rows] == order.split()


@needs_shared
def test_the_published_segmentations_give_the_published_scores():
    """For two binary images, the MCC is Pearson's correlation."""
    kept = (ROOT / "results/helsinki/scores/test/limited-arc-long.csv").read_text("utf-8")
    scores = {row["case"].split("_")[1]: row["mcc"] for row in csv.DictReader(kept.splitlines())}
    assert len(scores) == 21
    for disc, score in scores.items():
        file = SHARED / f"data/htc2022/test/htc2022_{disc}_recon_fbp_seg.mat"
        truth = scipy.io.loadmat(file)["reconFullFbpSeg"]
        with Image.open(ROOT / f"results/helsinki/images/{disc}.png") as image:
            found = np.corrcoef(np.ravel(image), truth.ravel())[0, 1]
        assert found == pytest.approx(float(score), abs=1e-9)


@pytest.mark.parametrize(("scanner", "objects"), [("helsinki", 5), ("walnut", 1), ("tooth", 1)])
def test_every_solver_met_the_same_measured_scans(scanner, objects):
    runs = sorted((ROOT / "results/measured" / scanner).glob("*.csv"))
    rows = rank(runs, metric="hr_held_out")
    assert {row["solver"] for row in rows} == {x.stem for x in ROOT.glob("results/measured/*/*")}
    assert {(row["n"], row["failed"], row["seen"]) for row in rows} == {(objects, 0, 0)}


@pytest.mark.parametrize("study", ["breast", "low-dose", "factors", "measured"])
def test_all_scores_of_a_study_name_one_processor(study):
    texts = [file.read_text("utf-8") for file in (ROOT / "results" / study).rglob("*.csv")]
    rows = [row for text in texts for row in csv.DictReader(text.splitlines()) if "case" in row]
    (processor,) = {row["processor"] for row in rows}
    assert processor


@pytest.mark.parametrize("condition", ["sparse", "low-dose"])
def test_hallucinations_were_counted_on_the_same_unseen_scans(condition):
    runs = sorted((ROOT / "results/hallucinations" / condition).glob("*/test.csv"))
    rows = rank(runs, metric="erased")
    assert sorted(row["solver"] for row in rows) == sorted(run.parent.name for run in runs)
    assert {(row["n"], row["failed"], row["seen"]) for row in rows} == {(20, 0, 0)}
