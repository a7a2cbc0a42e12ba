"""What is wrong with a score stands on every table that is made of it."""

import csv
import html
import io
import json
import re
import shlex

import h5py
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import ctkit
from ctkit.caveats import RefusalError, meaning_of
from ctkit.commands._app import build_app
from ctkit.evaluate.notes import BELOW_BASELINE, ONE_RUN, SEEN
from ctkit.files.history import Step
from ctkit.files.scores import SETTINGS, write_scores

TABLES = [
    "rank t.csv",
    "rank t.csv --columns solver,hr",
    "rank t.csv --table variance",
    "rank t.csv --table paper",
    "rank --compare t.csv t.csv",
    "rank --compare t.csv t.csv --table places",
    "stattest t.csv",
    "stattest t.csv --columns b,verdict",
    "robustness t.csv --factor tilt",
    "robustness t.csv --factor tilt --table sensitivity",
    "robustness t.csv --factor tilt --table curves",
]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def printed(line):
    words = shlex.split(line)
    done = CliRunner().invoke(build_app(words[0]), words)
    assert done.exit_code == 0, done.exception
    return done.stdout


def flat(line):
    return " ".join(printed(line).split())


def save(**of_net):
    """`net` leads, and has these cells. `tv` has two runs."""
    random = np.random.default_rng(0)
    rows = [
        {"solver": solver, "seed": seed, "case": case, "tilt": case % 2, "params": 0}
        | {"hr": level + random.normal(0, 0.01), **(of_net if solver == "net" else {})}
        for solver, seed, level in [("net", 0, 0.9), ("tv", 0, 0.6), ("tv", 1, 0.6), ("wu", 0, 0.1)]
        for case in range(8)
    ]
    pd.DataFrame(rows).to_csv("t.csv", index=False)


@pytest.mark.parametrize("line", TABLES)
def test_caveats_stand_on_every_table(line):
    save(accepted="truth", warnings="axis grid")
    for style in ("table", "markdown", "latex"):
        text = flat(f"{line} --format {style}")
        assert all(meaning_of(name) in text for name in ("truth", "axis", "grid")), text
    rows = json.loads(printed(f"{line} --format json"))
    assert ("truth", "axis grid") in {(row["accepted"], row["warnings"]) for row in rows}
    assert not any(row["accepted"] for row in rows if row.get("solver") == "tv")


@pytest.mark.parametrize("line", TABLES)
def test_a_clean_table_gains_nothing(line, caplog):
    save()
    for style in ("table", "latex"):
        text = printed(f"{line} --format {style}").lower()
        assert not any(word in text for word in ("accepted", "warning", "weights"))
    assert not caplog.text


def test_stored_boards_keep_their_caveats(tmp_path):
    save(accepted="truth", warnings="axis")
    rows = ctkit.rank("t.csv", "board.h5")
    (tmp_path / "board.csv").write_text(printed("rank t.csv --format csv"), "utf-8")
    assert ctkit.rank("board.h5") == ctkit.rank("board.csv") == rows
    with h5py.File("board.h5", "r+") as file:
        file["warnings"][0] = "of-a-later-release"
    assert "Warning 'of-a-later-release', for net" in printed("rank board.h5")


@pytest.mark.slow
def test_pages_show_caveats_and_do_not_test_what_was_seen(tmp_path):
    save(accepted="truth", seen=True)
    ctkit.robustness("t.csv", "robustness.html", factors=["tilt"])
    printed("report t.csv --against net -o report.html")
    for name in ("robustness.html", "report.html"):
        page = html.unescape((tmp_path / name).read_text("utf-8"))
        assert "Accepted 'truth'" in page and meaning_of("truth") in page
        assert "better at" not in page and "net, 0.9" not in page


def test_a_solver_that_saw_its_patients_has_no_rank_tier_or_test():
    save(seen=True)
    *ranked, net = ctkit.rank("t.csv")
    assert [(row["solver"], row["rank"]) for row in ranked] == [("tv", 1), ("wu", 2)]
    assert net["status"] == "seen"
    assert {net[name] for name in ("rank", "tier", "tier_1pct", "rank_low", "pareto")} == {None}
    real, untested = ctkit.stattest("t.csv")
    assert real["p_holm"] == real["p_t"] and (untested["b"], untested["p_t"]) == ("net", None)
    assert {row["verdict"] for row in ctkit.stattest("t.csv", against="net")} == {"no test"}
    chosen = csv.DictReader(io.StringIO(printed("rank t.csv --columns solver,hr --format csv")))
    assert [row["status"] for row in chosen] == ["ranked", "ranked", "seen"]
    latex = printed("rank t.csv --table paper --format latex").splitlines()
    assert [line.split()[0] for line in latex if "mathbf" in line] == ["tv"]
    assert f"net {SEEN}" in latex[2]
    assert flat("robustness t.csv --factor tilt --columns solver --format csv").endswith("net,8")
    effects = ctkit.robustness("t.csv", factors=["tilt"], table="sensitivity")
    assert {row["solver"] for row in effects} == {"tv", "wu"}


def test_an_older_board_loses_the_rank_of_a_seen_solver(tmp_path):
    text = "rank,solver,hr,status,seen,tier\n1,net,.9,ranked,4,1\n2,tv,.5,ranked,0,2\n"
    (tmp_path / "old.csv").write_text(text)
    rows = [(x["rank"], x["solver"], x["status"], x["tier"]) for x in ctkit.rank("old.csv")]
    assert rows == [(1, "tv", "ranked", None), (None, "net", "seen", None)]


def test_one_run_of_a_trained_solver_is_a_claim_about_its_weights():
    save(params=1000)
    assert f"net: {ONE_RUN}" in flat("rank t.csv")
    for line in ("stattest t.csv", "rank t.csv --columns solver,tier --format latex"):
        assert f"net: {ONE_RUN}" in flat(line)
    assert re.search(r"one run of net,[^.]* weights", flat("rank t.csv --table paper"))


def test_the_floor_does_not_hide_a_solver_that_is_worse_than_the_baseline(tmp_path):
    (tmp_path / "t.csv").write_text("solver,case,hr\nnaf,1,.07\nnaf,2,-.13\ntv,1,.3\ntv,2,-.1\n")
    assert [BELOW_BASELINE in row["note"] for row in ctkit.rank("t.csv")] == [False, True]
    for options in ("", "--columns solver,hr --format markdown", "--table paper"):
        assert f"{BELOW_BASELINE}: hr_raw is -0.03" in flat(f"rank t.csv {options}").replace(
            "\\", ""
        )


@pytest.mark.parametrize("cases", ["1 2 1 2", "1 2 3 4"])
def test_runs_with_other_settings_are_refused_unless_accepted(tmp_path, cases):
    runs = ["1,x,.5", "1,x,.6", "2,y,.7", "2,y,.9"]
    lines = [f"u,{case},{run}" for case, run in zip(cases.split(), runs, strict=True)]
    (path := tmp_path / "t.csv").write_text("\n".join(["solver,case,seed,recipe,hr", *lines]))
    with pytest.raises(RefusalError, match="--accept mixed-runs"):
        ctkit.rank(path)
    assert ctkit.rank(path, "board.h5", accept="mixed-runs")[0]["accepted"] == "mixed-runs"
    with h5py.File("board.h5") as file:
        assert json.loads(file["history"][-1])["caveats"][0]["check"] == "mixed-runs"
    pd.read_csv(path).assign(accepted="mixed-runs").to_csv(path, index=False)
    assert ctkit.rank(path)[0]["accepted"] == "mixed-runs"


def test_unlike_processors_travel_unless_their_solver_is_excluded():
    class Run:
        location = name = sha256 = ""

        def __init__(self, name, processor):
            settings = {"solver": "tv", "name": name, "budget": 60, "processor": processor}
            self.history = [{"operation": "reconstruct", "settings": settings}]

    runs = {"a": "zen3", "b": "zen3", "c": "zen5"}
    usual = dict.fromkeys(["hr", "hr_raw", "rmse", "rmse_fbp", "ssim", "psnr"], 0.5)
    usual |= dict.fromkeys(["gain", "offset", "rmse_uncalibrated", "params", "seconds"], 1)
    usual |= dict.fromkeys(["case", "group", "measurement_hash", "truth_hash"], "x")
    usual |= {"status": "ok", "finished": True, "verified": True, "seen": False}
    step = Step("score", [Run(*run) for run in runs.items()])
    settings = dict.fromkeys(SETTINGS, 1) | {"window": (0, 1)}
    write_scores("s.h5", step, [usual | {"solver": name} for name in runs], settings, 1)
    assert {row["warnings"] for row in ctkit.rank("s.h5")} == {"budget"}
    assert {row["warnings"] for row in ctkit.rank("s.h5", exclude="c")} == {""}
