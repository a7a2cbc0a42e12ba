"""The shipped Makefiles, through the real make."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import pytest

import ctkit
from ctkit.study.jobs import failures
from ctkit.study.roster import roster

pytestmark = pytest.mark.slow

PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
ENVIRONMENT["PATH"] = PATH
MINE = """
from ctkit import Solver

class Mine(Solver):
    name = "mine"

    def reconstruct(self, sinogram, context):
        return {}
"""


def make(folder, *words):
    command = ["make", "-j4", "SCALE=smoke", *words]
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def stale(folder, *words):
    """The scans and images that make would write."""
    return set(re.findall(r"-o smoke/((?:data|recon)\S*)\.h5", make(folder, "-n", *words)))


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


def test_the_low_dose_study_feeds_the_same_boards(tmp_path):
    ctkit.init_study("low-dose", tmp_path)
    make(tmp_path, "SOLVERS=tv-iterative")
    assert board(tmp_path, "noisy")["tv-iterative"]["hr"] > 0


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
    (folder / "solvers").mkdir()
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


def planned(folder, *words):
    """The words of each command that make would run, by its output."""
    lines = make(folder, "-n", *words).replace("\\\n", " ").splitlines()
    commands = [shlex.split(line) for line in lines if line.startswith("ctkit study job")]
    return {words[words.index("-o") + 1].removeprefix("smoke/"): words for words in commands}


def after(flag, words):
    return [value.removeprefix("smoke/") for key, value in pairwise(words) if key == flag]


def test_each_board_gets_the_tuning_of_its_own_fold_and_kind(tmp_path):
    ctkit.init_study("breast", tmp_path)
    solvers = "SOLVERS=sirt red-cnn robust-compact"
    plan = planned(tmp_path, solvers, "TUNE=3", "RETUNE=yes", "FOLDS=2", "SEEDS=0 1")
    for output, search in {
        "recon/noisy/2/sirt.h5": "noiseless/2/sirt",
        "recon/retuned/2/sirt.h5": "retuned/2/sirt",
        "models/noisy/1/red-cnn-seed1.h5": "noiseless/1/red-cnn",
        "models/retuned/1/red-cnn.h5": "retuned/1/red-cnn",
        "models/mixed/2/robust-compact.h5": "mixed/2/robust-compact",
    }.items():
        assert after("--tuned", plan[output]) == [f"tuned/{search}"]
    assert after("--val", plan["tuned/retuned/2/sirt"]) == ["data/2/noisy-val.h5"]
    assert after("--train", plan["tuned/noiseless/1/red-cnn"]) == ["data/1/train.h5"]
    assert not [
        w for out, words in plan.items() if out[:3] in ("tun", "mod") for w in words if "test" in w
    ]
    # Two folds of one classical solver, and of two seeds of two networks.
    assert sum("/recon/" in word for word in plan["scores/retuned.h5"]) == 2 * (1 + 2 * 2)
    assert after("--seed", plan["data/1/noisy-test.h5"]) == ["0"]


def test_mayos_folds_test_each_patient_once_and_never_train_on_them(tmp_path):
    ctkit.init_study("mayo", tmp_path)
    plan = planned(tmp_path, "SOLVERS=red-cnn", "FOLDS=3")
    tested = {
        Path(out).stem: after("--model", words)[0] for out, words in plan.items() if "recon/" in out
    }
    assert len(tested) == 10 and len(set(tested.values())) == 3
    for patient, model in tested.items():
        assert sum("/data/" in word for word in plan[model]) in (6, 7)
        assert not [word for word in plan[model] if patient in word]


def test_text_stays_text(tmp_path):
    ctkit.init_study("compare", tmp_path)
    text = """Andy's $5 "study" #1, `id` $(shell touch ran); 100% \\"""
    (tmp_path / text).write_text("scans")
    proposer = f"--agent {shlex.quote(text)}"
    plan = planned(
        tmp_path, f"TITLE={text}", f"DATA={text}", f"PROPOSER={proposer}", "TUNE=1", "OUT=smoke"
    )
    assert after("--title", plan["report.html"]) == after("split", plan["data"]) == [text]
    assert f"--proposer={proposer}" in plan["tuned/sirt"]
    assert not (tmp_path / "ran").exists()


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


def test_quality_uses_one_fold_its_tuning_and_the_models_that_met_noise(tmp_path):
    ctkit.init_study("breast", tmp_path)
    words = ["SOLVERS=sirt red-cnn", "TUNE=3", "FOLDS=2", "SEEDS=1 2", "QUALITY=20"]
    assert "overriding" not in make(tmp_path, "-n", *words)
    plan = planned(tmp_path, *words)
    assert after("--model", plan["quality/recon/red-cnn.h5"]) == ["models/noisy/1/red-cnn-seed1.h5"]
    assert after("--tuned", plan["quality/recon/sirt.h5"]) == ["tuned/noiseless/1/sirt"]
    assert "smoke/quality.h5" in plan["report.html"]


def test_a_comparison_with_quality_and_a_broken_solver(tmp_path):
    ctkit.init_study("compare", tmp_path)
    (tmp_path / "solvers/mine.py").write_text(MINE.format("1 / 0"))
    make(tmp_path, "SOLVERS=fbp sirt mine", "QUALITY=20", "SOLVE=1m30s", "AGAINST=sirt")
    measured = ctkit.rank(tmp_path / "out/quality.h5", metric="noise_hu")
    assert {row["solver"] for row in measured} == {"fbp", "sirt"}
    assert float((tmp_path / "out/quality/seconds").read_text()) == pytest.approx(90 * 40 / 3)
    assert "Image quality" in (tmp_path / "out/report.html").read_text()
    assert "difference from sirt" in (tmp_path / "out/paper-table.tex").read_text()
