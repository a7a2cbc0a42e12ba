"""`train` and `reconstruct` under `study job`."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, run, save_noisy_scans

import ctkit
from ctkit.confinement import VARIABLES, can_confine
from ctkit.files.reconstructions import read_records

needs_landlock = pytest.mark.skipif(not can_confine(), reason="the kernel has no Landlock")
JOB = ["study", "job", "--", sys.executable, "-m", "ctkit"]

PROBE = """
import json, os, sys, tempfile
from pathlib import Path

import h5py

import helper
from ctkit import Solver


def works(action):
    try:
        action()
    except PermissionError:
        return False
    return True


class Probe(Solver):
    name = "probe"
    weights = {weights!r}

    def reconstruct(self, sinogram, context):
        found = {{name: works(Path(name).read_bytes) for name in {reads!r}}}
        found |= {{name: works(Path(name).touch) for name in {writes!r}}}
        held = Path(f"/proc/{{os.getppid()}}/fd")
        found["parent"] = works(lambda: [path.open("rb") for path in held.iterdir()])
        found["its variables"] = works(held.with_name("environ").read_bytes)
        found["temporary"] = works(tempfile.TemporaryFile)
        own = [path for path in Path("/proc/self/fd").iterdir() if path.is_file()]
        handed = [h5py.File(x.open("rb")) for x in own if x.resolve().name == "measurements"]
        found["handed"] = [sorted(h5) for h5 in handed]
        found["variables"] = sorted(name for name in os.environ if "MINE" in name or "KEY" in name)
        print("found", json.dumps(found))
        return context.A.fbp(sinogram)
"""
LEARNED = """
from torch import nn
from ctkit import LearnedSolver


class Net(LearnedSolver):
    name = "net"

    def build(self):
        return nn.Conv2d(1, 1, 3, padding=1)

    def predict(self, sinogram, A):
        return self.network(A.fbp(sinogram))
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CTKIT_HELD_CORES", "0")
    for folder in ("data", "recon", "solvers", "extra", "cache/downloads", "project/raw"):
        Path(folder).mkdir(parents=True)
    for seed, name in enumerate(("train", "val", "test")):
        save_noisy_scans(Path(f"data/{name}.h5"), count=3, seed=seed)


@needs_landlock
@pytest.mark.parametrize("home", ["solvers", "."])
def test_a_solver_has_its_own_files_and_no_others(home, monkeypatch):
    closed = ["data/test.h5", "data/train.h5", "all.h5", "recon/rival.h5", "cache/downloads/a.dcm"]
    closed += ["project/raw/all.npy"]
    opened = ["project/raw/prepare.py", "extra/prior.txt", f"{home}/helper.py"]
    for name in {*closed, *opened}:
        Path(name).touch()
    writes = {"recon/new.h5": False, f"{home}/new.py": False, "extra/log": True}
    weights = str(Path("cache/downloads/a.dcm").absolute())
    source = PROBE.format(reads=closed + opened, writes=list(writes), weights=weights)
    Path(home, "probe.py").write_text(source)
    variables = {
        "MINE": "1",
        "MINE_TOO": "1",
        "NVIDIA_API_KEY": "made-up",
        "CTKIT_ALLOW_ENV": "MINE",
    }
    variables |= {"CTKIT_ALLOW_PATHS": "extra", "CTKIT_CLOSE_PATHS": "cache/downloads"}
    variables |= {"XDG_CACHE_HOME": str(Path("cache").absolute()), "PYTHONPATH": "project"}
    words = ["reconstruct", "data/test.h5", "--solver", f"{home}/probe.py", "-o", "recon/a.h5"]
    said = run(*JOB, *words, env=os.environ | variables).stderr
    assert json.loads(said.partition("found")[2].splitlines()[0]) == {
        **dict.fromkeys(closed, False),
        **dict.fromkeys(opened, True),
        **writes,
        "parent": False,
        "its variables": False,
        "temporary": True,
        "handed": [["case_id", "geometry", "group_id", "history", "per_case", "sinogram"]],
        "variables": ["MINE"],
    }


@needs_landlock
def test_scans_do_not_open_by_being_named_as_weights_and_the_message_has_the_way_out():
    source = (
        "from ctkit import Solver\nclass A(Solver):\n  name = 'a'\n  weights = '../data/test.h5'\n"
    )
    Path("solvers/a.py").write_text(source + "open('data/test.h5')")
    words = ["reconstruct", "data/test.h5", "--solver", "solvers/a.py", "-o", "recon/a.h5"]
    said = run(*JOB, *words, expect=1).stderr
    assert said.count("error: ") == 1 and "a.py, line 5" in said and "CTKIT_ALLOW_PATHS" in said


def test_the_file_is_that_of_a_free_run_but_for_its_record_of_confinement():
    ctkit.phantom("breast", "images.h5", count=6, size=32)
    ctkit.insert_lesions("images.h5", "ill.h5")
    ctkit.project("ill.h5", "scans.h5", geometry="breast")
    ctkit.split("scans.h5", "folds", folds=2)
    words = ["reconstruct", "folds/2/test.h5", "--solver", "sirt", "--steps", 3, "--threads", 1]
    run(*words, "-o", "free.h5")
    for shard in (1, 2):
        run(*JOB, *words, "--shard", f"{shard}/2", "-o", f"{shard}.h5")
    ctkit.merge(["1.h5", "2.h5"], "merged.h5")
    with ctkit.Images("free.h5") as free, ctkit.Images("merged.h5") as confined:
        ours, theirs = free.read(range(3)), confined.read(range(3))
        assert np.array_equal(ours.image, theirs.image) and ours.group_id == theirs.group_id
        assert "lesion_mask" in ours.per_case and ours.per_case.keys() == theirs.per_case.keys()
        for name in ours.per_case.keys() - {"seconds"}:
            assert np.array_equal(ours.per_case[name], theirs.per_case[name])
        assert read_records(free)[0] == read_records(confined)[0]
        assert read_records(confined)[0].fold == 2
        *earlier, step = free.history
        assert confined.history[:-2] == earlier and confined.history[-2]["inputs"] == step["inputs"]
        assert confined.history[-2]["settings"] == step["settings"] | {"confined": can_confine()}
    for name, is_confined in {"free": False, "merged": can_confine()}.items():
        ctkit.score(f"{name}.h5", "scores.h5", scans="folds/2/test.h5")
        ctkit.write_report("scores.h5", "report.html")
        assert ("not confined" in Path("report.html").read_text("utf-8")) != is_confined


@pytest.mark.slow
def test_a_confined_training_resumes_after_a_kill_and_ends_as_a_free_one():
    Path("solvers/net.py").write_text(LEARNED)
    options = {"val": "data/val.h5", "solver": "solvers/net.py", "steps": 400, "threads": 1}
    words = ["train", "data/train.h5", *(f"--{key}={value}" for key, value in options.items())]
    words += ["--resume", "-o", "confined.h5"]
    job = subprocess.Popen([sys.executable, "-m", "ctkit", *JOB, *words], start_new_session=True)
    while not Path("confined.h5.checkpoint").exists() and job.poll() is None:
        time.sleep(0.01)
    os.killpg(job.pid, signal.SIGKILL)
    job.wait()
    done = run(*JOB, *words)
    assert "resuming at step" in done.stderr and b"400 steps" in done.stdout
    assert [path.name for path in Path().glob("*confined*")] == ["confined.h5"]
    ctkit.train("data/train.h5", "free.h5", **options)
    solving = ["reconstruct", "data/test.h5", "--solver", "solvers/net.py", "--threads", 1]
    run(*JOB, *solving, "--model", "confined.h5", "-o", "a.h5")
    ctkit.reconstruct("data/test.h5", "b.h5", solver="solvers/net.py", model="free.h5", threads=1)
    with ctkit.Images("a.h5") as confined, ctkit.Images("b.h5") as free:
        assert np.array_equal(confined.images(range(3)), free.images(range(3)))
        assert [step["settings"].get("confined") for step in confined.history[-2:]] == [
            can_confine()
        ] * 2


def test_the_manual_states_the_variables():
    manual = (ROOT / "docs/confinement.md").read_text("utf-8")
    assert manual.partition("```text")[2].partition("```")[0].split() == VARIABLES.split()


def test_scans_from_a_pipe_that_has_a_name_close_nothing_else():
    words = ["reconstruct", "/dev/stdin", "--solver", "fbp", "-o", "a.h5"]
    assert not run(*JOB, *words, stdin=Path("data/test.h5").read_bytes()).stderr


@needs_landlock
def test_the_plan_loads_a_solver_with_what_make_opens_and_closes():
    run("study", "init", "compare", "study")
    Path("study/solvers/scans.npy").touch()
    Path("extra/width").write_text("3")
    at_import = f"""
open({str(Path("extra/width").absolute())!r})
try:
    open("solvers/scans.npy")
except PermissionError:
    pass
else:
    raise SystemExit
"""
    Path("study/solvers/net.py").write_text(LEARNED + at_import)
    words = ["make", "-sC", "study", f"CTKIT={sys.executable} -m ctkit", "SOLVERS=net fbp"]
    words += ["DATA=solvers/scans.npy", "CTKIT_ALLOW_PATHS=../extra", "print-TRAINED"]
    assert subprocess.run(words, capture_output=True, text=True).stdout.split() == ["net"]


COUNTS_GPUS = """
from pathlib import Path

from ctkit import Solver
from ctkit.projector import devices


class Counter(Solver):
    name = "counter"

    def reconstruct(self, sinogram, context):
        devices._DEVICES = Path({folder!r})
        listed = list(devices._DEVICES.glob("*"))
        print("listed", len(listed), "found", devices._count_nvidia_gpus())
        return context.A.fbp(sinogram)
"""


@needs_landlock
def test_a_confined_solver_finds_the_gpus_in_a_folder_that_it_cannot_list(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dev")
    for name in ("nvidia0", "nvidia3", "nvidiactl"):
        (folder / name).touch()
    Path("counter.py").write_text(COUNTS_GPUS.format(folder=str(folder)))
    scans = save_noisy_scans(Path("few.h5"), 1, seed=0)
    result = run(*JOB, "reconstruct", str(scans), "--solver", "counter.py", "-o", "out.h5")
    assert "listed 0 found 2" in str(result.stdout) + str(result.stderr)
