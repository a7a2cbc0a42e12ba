"""Each tutorial's commands, run as they are printed, give the output that it shows."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support import ROOT, SHARED

import ctkit

pytestmark = pytest.mark.slow

DECIMAL = r"-?\d+\.\d+"
MADE = {
    "pipeline": ["picture.png", "report.html"],
    "entries": ["results.html"],
    "measured": ["picture.png", "tuned/settings.toml"],
}


def blocks(page, language):
    text = (ROOT / f"docs/{page}.md").read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def parsed(line):
    return re.sub(DECIMAL, "#", line).split(), [float(x) for x in re.findall(DECIMAL, line)]


def run_script(script, folder, locks):
    env = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    env["TMPDIR"] = str(locks)  # so that a study does not wait for the cores of other tests
    words = ["bash", "-euo", "pipefail", "-c", script]
    done = subprocess.run(words, cwd=folder, env=env, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_the_study_tutorial_in_small(tmp_path, tmp_path_factory):
    script = "ctkit phantom torso -n 6 --size 32 | ctkit export -o patients/\n"
    script += "".join(blocks("tutorial-study", "sh"))
    for large, small in {
        "--size 256 --pixel-mm 1.6": "--size 32 --pixel-mm 14.1",
        " fbpconvnet learned-primal-dual'": "' TRAIN=2s",
        "TUNE=12 FOLDS=5 SEEDS='0 1 2'": "TUNE=1 FOLDS=2 SEEDS='0 1'",
    }.items():
        assert large in script
        script = script.replace(large, small)
    assert "warning" not in run_script(script, tmp_path, tmp_path_factory.mktemp("locks"))

    out = tmp_path / "paper/out"
    board = {
        row["solver"]: (row["n"], row["runs"], row["seen"]) for row in ctkit.rank(out / "scores.h5")
    }
    assert board == {"ours": (6, 2, 0), "tv-iterative": (6, 1, 0)}
    assert "tv-iterative" in (out / "table.tex").read_text("utf-8")
    assert 'href="./lab/2/ours/ledger.jsonl"' in (out / "report.html").read_text("utf-8")
    for fold in "12":
        chosen = tomllib.loads((out / f"tuned/{fold}/ours/settings.toml").read_text("utf-8"))
        with ctkit.Images(out / f"recon/{fold}/ours-seed1.h5") as images:
            assert json.loads(images.attribute("parameters")).items() >= chosen.items()
            assert images.history[-1]["settings"]["clock"] == "cpu"


def test_the_examples_of_quality_in_small(tmp_path):
    script = blocks("tutorial-study", "sh")[1] + (
        "ctkit phantom torso -n 3 --size 64 | ctkit project --geometry mayo -o scans.h5\n"
        "ctkit split scans.h5 --train 1 --val 1 --test 1 -o .\n"
        "ctkit train train.h5 --val val.h5 --solver ours.py --steps 2 -o ours.h5\n"
        "ctkit phantom torso --size 64 -o slices.h5\n"
    )
    phantom, anatomy, *_ = blocks("quality", "sh")
    script += phantom.replace("--size 256", "--size 64").strip() + " -o 1.h5\n"
    script += anatomy.replace("tv-iterative", "fbp").strip() + " -o 2.h5\n"
    run_script(re.sub(r"2e4 --repeats \d+", "2e7 --repeats 20", script), tmp_path, tmp_path)
    for file, solver in {"1.h5": "ours", "2.h5": "fbp"}.items():
        (row,) = ctkit.rank(tmp_path / file, metric="d_cho")
        assert row["solver"] == solver and row["d_cho"] > 1


@pytest.mark.parametrize("name", MADE)
def test_a_tutorial_does_what_it_says(name, tmp_path, tmp_path_factory):
    page = f"tutorial-{name}"
    if name == "measured":
        if not (scans := list(SHARED.glob("data/htc2022/teaching/*_full.mat"))):
            pytest.skip("the real data sets are not beside the checkout")
        (tmp_path / "htc2022").mkdir()
        for scan in scans:
            shutil.copy(scan, tmp_path / "htc2022")
    output = run_script("".join(blocks(page, "sh")), tmp_path, tmp_path_factory.mktemp("locks"))
    printed = [parsed(line) for line in output.splitlines()]
    shown = "".join(blocks(page, "text")).splitlines()
    assert shown
    for words, numbers in (parsed(line) for line in shown if not line.startswith("─")):
        # Other hardware and versions may move a number a little.
        assert (words, pytest.approx(numbers, abs=0.015)) in printed, output
    for file in MADE[name]:
        assert (tmp_path / file).stat().st_size
