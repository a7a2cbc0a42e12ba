"""The shipped studies, with their real jobs."""

import os
import signal
import subprocess
import time

import pytest
from making import ENVIRONMENT, MINE, add_to_boards, board_of_the_manual, make, stale

import ctkit
from ctkit.study.jobs import failures
from ctkit.study.roster import roster

pytestmark = pytest.mark.slow


def board(folder, name):
    return {row["solver"]: row for row in ctkit.rank(folder / f"smoke/scores/{name}.h5")}


def test_smoke_ends_in_three_boards_of_five_and_a_report(tmp_path):
    ctkit.init_study("breast", tmp_path)
    make(tmp_path)
    for each in ("noiseless", "noisy", "retrained"):
        rows = board(tmp_path, each)
        assert len(rows) == 5
        assert rows["tv-iterative"]["hr"] > 0
        assert "invalid" not in {row["status"] for row in rows.values()}
    assert "dd-supervised" in (tmp_path / "smoke/report.html").read_text("utf-8")
    for each, noisy_training in (("noisy", False), ("retrained", True)):
        history = ctkit.info(tmp_path / f"smoke/recon/{each}/dd-supervised.h5")["history"]
        (training,) = [step for step in history if step.startswith("ctkit train")]
        assert ("noisy-train" in training) == noisy_training
        assert "test" not in training


def test_the_low_dose_study_feeds_the_same_boards_and_one_more(tmp_path):
    ctkit.init_study("low-dose", tmp_path)
    add_to_boards(tmp_path / "boards.mk", board_of_the_manual())
    make(tmp_path, "SOLVERS=tv-iterative")
    assert board(tmp_path, "noisy")["tv-iterative"]["hr"] > 0
    assert board(tmp_path, "dim")["tv-iterative"]["hr"] > 0
    assert ctkit.info(tmp_path / "smoke/data/dim-test.h5")["median_i0"] == 100


def test_the_factors_smoke_judges_a_trained_solver_and_a_classical_one(tmp_path):
    ctkit.init_study("factors", tmp_path)
    make(tmp_path, "SOLVERS=tv-iterative dd-supervised")
    assert failures(tmp_path) == []
    rows = board(tmp_path, "18-360")
    assert len(rows) == 2
    assert rows["tv-iterative"]["hr"] > 0
    assert "beam_hardening" in (tmp_path / "smoke/report.html").read_text("utf-8")


def test_the_mayo_study_pools_each_patients_file_into_one_board(tmp_path):
    ctkit.init_study("mayo", tmp_path)
    patients = "TRAIN_PATIENTS=L145", "VAL_PATIENTS=L277", "TEST_PATIENTS=L014 L075"
    make(tmp_path, *patients, "SOLVERS=fbp tv-iterative")
    assert failures(tmp_path) == []
    assert [row["n"] for row in ctkit.rank(tmp_path / "smoke/scores.h5")] == [2, 2]
    pixels = [ctkit.info(tmp_path / f"smoke/data/{p}.h5")["pixel_mm"] for p in ("L014", "L075")]
    assert pixels == pytest.approx([360 / 64, 340 / 64])


def test_a_study_outlives_a_kill_and_a_broken_solver_and_remakes_only_what_changed(tmp_path):
    ctkit.init_study("breast", folder := tmp_path / "my study")
    (folder / "solvers/mine.py").write_text(MINE.format("1 / 0"))
    solvers = "SOLVERS=sirt mine"
    with subprocess.Popen(
        ["make", "-j4", "SCALE=smoke", solvers], cwd=folder, env=ENVIRONMENT, start_new_session=True
    ) as first:
        while first.poll() is None and not (folder / "smoke/data/noisy-test.h5").exists():
            time.sleep(0.05)
        os.killpg(first.pid, signal.SIGKILL)
    assert "data/all" not in stale(folder, solvers)

    assert "ZeroDivisionError" in make(folder, solvers)
    rows = board(folder, "noisy")
    assert (rows["mine"]["status"], rows["sirt"]["rank"]) == ("invalid", 1)

    assert stale(folder, solvers) == set()
    assert "ctkit split" in make(folder, "-n", solvers, "SPLIT=--train 8 --val 4 --test 8")
    assert stale(folder, solvers, "I0=500") == {
        "data/noisy-test",
        "recon/noisy/sirt",
        "recon/noisy/mine",
    }
    assert stale(folder, solvers, "SET_sirt=--set iterations=3") == {
        "recon/noiseless/sirt",
        "recon/noisy/sirt",
    }
    (folder / "solvers/mine.py").write_text(MINE.format("context.A.fbp(sinogram)"))
    assert stale(folder, solvers) == {"recon/noiseless/mine", "recon/noisy/mine"}


def test_a_changed_module_or_config_is_run_again_and_a_module_is_no_solver(tmp_path, monkeypatch):
    ctkit.init_study("compare", tmp_path)
    (tmp_path / "solvers/mine.py").write_text("import layers; print('hi')" + MINE.format("1 / 0"))
    (layers := tmp_path / "solvers/layers.py").write_text("")
    (config := tmp_path / "sirt.toml").write_text("iterations = 0.5")
    words = "SOLVERS=mine sirt", "OUT=smoke", "SET_sirt=--config sirt.toml"
    make(tmp_path, *words)  # in which both fail
    assert "0 of 2 solvers" in (tmp_path / "smoke/report.html").read_text("utf-8")
    assert stale(tmp_path, *words) == set()
    for change in ("SPLIT=--train 5 --val 1 --test 4", f"DATA={config}"):
        assert "ctkit split" in make(tmp_path, "-n", *words, change)
    config.write_text("iterations = 3")
    assert stale(tmp_path, *words) == {"recon/sirt"}
    layers.write_text("WIDTH = 3")
    assert stale(tmp_path, *words) == {"recon/sirt", "recon/mine"}
    monkeypatch.chdir(tmp_path)
    assert {"mine", "layers"} & {row["name"] for row in roster()} == {"mine"}


def test_weights_from_elsewhere_count_for_a_solvers_hash(tmp_path):
    weights, source = (
        tmp_path / "w.pt",
        MINE.format("0").replace("import Solver", "import Solver, param"),
    )
    (tmp_path / "mine.py").write_text(f"{source}    weights = param(str({str(weights)!r}), '')")
    hashes = set()
    for content in ("a", "b"):
        weights.write_text(content)
        hashes.add(roster(["mine"], str(tmp_path))[0]["source"])
    assert len(hashes) == 2


def test_a_comparison_with_quality_and_a_broken_solver(tmp_path):
    ctkit.init_study("compare", tmp_path)
    (tmp_path / "solvers/mine.py").write_text(MINE.format("1 / 0"))
    make(tmp_path, "SOLVERS=fbp sirt mine", "QUALITY=20", "SOLVE=1m30s", "AGAINST=sirt")
    measured = ctkit.rank(tmp_path / "out/quality.h5", metric="noise_hu")
    assert {row["solver"] for row in measured} == {"fbp", "sirt"}
    assert float((tmp_path / "out/quality/seconds").read_text()) == pytest.approx(90 * 40 / 3)
    assert "Image quality" in (tmp_path / "out/report.html").read_text()
    assert "difference from sirt" in (tmp_path / "out/paper-table.tex").read_text()
