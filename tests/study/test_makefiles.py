"""The shipped studies, with their real jobs."""

import os
import signal
import subprocess
import time

import pytest
from making import (
    ENVIRONMENT,
    MINE,
    add_to_boards,
    after,
    board_of_the_manual,
    make,
    planned,
    run_make,
    stale,
)
from support import save_noisy_scans

import ctkit
from ctkit.confinement import can_confine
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


@pytest.mark.parametrize("study", ["breast", "compare", "factors", "low-dose", "mayo"])
def test_the_environment_does_not_change_a_study(study, tmp_path, monkeypatch):
    ctkit.init_study(study, tmp_path)
    clean = make(tmp_path, "-n", "SOLVERS=sirt")
    names = "OUT DATA SEED SEEDS SIZE I0 TRAIN SOLVE DEVICE FOLDS TUNE N_VAL METRIC SET_sirt SPLIT"
    for name in names.split():
        monkeypatch.setitem(ENVIRONMENT, name, "7")
    assert sorted(make(tmp_path, "-n", "SOLVERS=sirt").split()) == sorted(clean.split())


def measured_scans(folder, count):
    save_noisy_scans(folder / "whole.h5", count, truth=False, views=36)
    ctkit.degrade(folder / "whole.h5", folder / "scans.h5", hold_out=0.25)
    return f"DATA={folder / 'scans.h5'}"


def test_a_comparison_without_a_truth_goes_by_held_out_views(tmp_path):
    ctkit.init_study("compare", tmp_path)
    peeking = f"open({str(tmp_path / 'out/data/test.h5')!r}) and context.A.fbp(sinogram)"
    (tmp_path / "solvers/mine.py").write_text(MINE.format(peeking))
    solvers = "SOLVERS=sirt itnet dd-bilateral-n2i mine"
    done = run_make(tmp_path, measured_scans(tmp_path, 6), solvers)
    assert done.returncode == 0, done.stderr
    assert "no truth to train on, so these solvers are left out: itnet." in done.stderr
    assert "left out: itnet." in (tmp_path / "out/report.html").read_text("utf-8")
    board = {row["solver"]: row for row in ctkit.rank(tmp_path / "out/scores.h5")}
    assert set(board) == {"sirt", "dd-bilateral-n2i", "mine"}
    assert board["sirt"]["hr_held_out"] > 0 and "sirt" in (tmp_path / "out/table.tex").read_text()
    if can_confine():
        assert "PermissionError" in make(tmp_path, "failures")


def test_one_scan_is_compared_whole_and_not_tuned(tmp_path):
    ctkit.init_study("compare", tmp_path)
    words = measured_scans(tmp_path, 1), "SOLVERS=fbp sirt dd-bilateral-n2i"
    assert "too few to spare" in run_make(tmp_path, *words, "TUNE=2").stderr
    make(tmp_path, *words)
    assert {row["solver"] for row in ctkit.rank(tmp_path / "out/scores.h5")} == {"fbp", "sirt"}


def test_a_metric_reaches_searches_trainings_and_scores_and_its_edit_is_a_change(tmp_path):
    ctkit.init_study("compare", tmp_path)
    text = "def peak(image):\n    return image.max()\npeak.higher_is_better = False\n"
    (tmp_path / "mine.py").write_text(text)
    words = "SOLVERS=fbp manduca-bilateral", "OUT=smoke", "METRIC=mine.py:peak"
    jobs = planned(tmp_path, *words, "TUNE=1")
    for target in ("tuned/fbp", "models/manduca-bilateral.h5", "scores.h5"):
        assert after("--metric", jobs[target]) == ["mine.py:peak"]
    make(tmp_path, *words)
    assert "peak" in (tmp_path / "smoke/table.tex").read_text()
    assert stale(tmp_path, *words) == set()
    (tmp_path / "mine.py").write_text(text.replace("max", "min"))
    assert stale(tmp_path, *words) == {"recon/manduca-bilateral"}
    assert "no metric 'sim'" in run_make(tmp_path, "METRIC=sim").stderr


def test_a_comparison_with_quality_and_a_broken_solver(tmp_path):
    ctkit.init_study("compare", tmp_path)
    (tmp_path / "solvers/mine.py").write_text(MINE.format("1 / 0"))
    make(tmp_path, "SOLVERS=fbp sirt mine", "QUALITY=20", "SOLVE=1m30s", "AGAINST=sirt")
    measured = ctkit.rank(tmp_path / "out/quality.h5", metric="noise_hu")
    assert {row["solver"] for row in measured} == {"fbp", "sirt"}
    assert float((tmp_path / "out/quality/seconds").read_text()) == pytest.approx(90 * 40 / 3)
    assert "Image quality" in (tmp_path / "out/report.html").read_text()
    assert "difference from sirt" in (tmp_path / "out/paper-table.tex").read_text()
