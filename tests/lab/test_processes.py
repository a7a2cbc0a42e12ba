"""With real child processes."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from support import run

from ctkit.lab.job.launch import Reach, describe
from ctkit.lab.log import lab_log
from ctkit.lab.run import lab_run
from ctkit.lab.verify import lab_verify
from ctkit.solving.source import Source

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and sleep"),
]


@pytest.fixture
def notes(tmp_path, monkeypatch):
    """A folder that a confined solver may write to."""
    (folder := tmp_path / "notes").mkdir()
    monkeypatch.setenv("CTKIT_ALLOW_PATHS", str(folder))
    return folder


def has_ended(pid):
    for _ in range(400):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


def hanging(note):
    """Code that ignores signals, starts children in and out of its group, and never ends."""
    return f"""
import os, pathlib, signal, subprocess, time
for number in (signal.SIGALRM, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
pids = [subprocess.Popen(["sleep", "300"], start_new_session=new).pid for new in (False, True)]
pathlib.Path({str(note)!r} + "~").write_text(str([os.getpid(), *pids]))
os.rename({str(note)!r} + "~", {str(note)!r})
time.sleep(300)
"""


def test_an_overrun_is_killed_with_its_children(notes, monkeypatch):
    monkeypatch.setattr("ctkit.lab.job.launch._LEAST_SECONDS_TO_LOAD", 0)
    done = describe(Source(hanging(notes / "pids").encode(), {}), "", 2, "wall", Reach())
    assert (done.status, done.cause) == ("dnf", "killed at the limit of 2 s, while loading")
    assert all(map(has_ended, json.loads((notes / "pids").read_text())))


def test_a_hard_crash_has_a_cause_and_no_key_reaches_the_solver(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "made-up-for-this-test")
    code = "import os\nassert 'SOME_API_KEY' not in os.environ\nos.kill(os.getpid(), 9)"
    done = describe(Source(code.encode(), {}), "", 60, "wall", Reach())
    assert done.status == "crash" and "signal 9" in done.cause


def test_a_killed_run_takes_its_job_along_and_resumes(quick, new_lab, started, notes):
    note, flag = notes / "pids", notes / "hang"
    hang = f"        if __import__('os').path.exists({str(flag)!r}):\n"
    hang += f"            exec({hanging(note)!r}, {{}})\n"
    source = (started / "solver.py").read_text()
    lab = new_lab(source.replace("        A = context.A\n", hang + "        A = context.A\n"))
    flag.touch()
    loop = subprocess.Popen([sys.executable, "-m", "ctkit", "lab", "run", lab, "--iterations", "2"])
    try:
        while not note.exists():
            assert loop.poll() is None
            time.sleep(0.05)
    finally:
        loop.send_signal(signal.SIGKILL)
        loop.wait()
    assert all(map(has_ended, json.loads(note.read_text())))
    flag.unlink()
    _, pending = json.loads((lab / ".work/pending.json").read_text())
    lab_run(lab, iterations=2)
    rows = lab_log(lab)
    assert len(rows) == 3 and rows[1]["hypothesis"] == pending["hypothesis"]
    assert lab_verify(lab) == []


def test_a_killed_run_takes_its_agent_along(lab, notes):
    agent = f"echo $$ > {notes}/new; mv {notes}/new {notes}/pid; sleep 300"
    loop = subprocess.Popen([sys.executable, "-m", "ctkit", "lab", "run", lab, "--agent", agent])
    while not (notes / "pid").exists() and loop.poll() is None:
        time.sleep(0.05)
    loop.kill()
    loop.wait()
    assert has_ended(int((notes / "pid").read_text()))


def test_workspaces_run_side_by_side(quick, lab, new_lab):
    rows = lab_run([lab, new_lab(name=":sibling")], iterations=1)
    assert [(row["solver"], row["iterations"]) for row in rows] == [("toy", 1), ("sibling", 1)]
    assert (lab / "iterations/0001/figure.png").read_bytes().startswith(b"\x89PNG")
    printed = json.loads(run("lab", "log", lab, lab.parent / "new", "--format", "json").stdout)
    assert [row["by"] for row in printed] == ["init", "tuner"] * 2


def test_submitit_runs_a_workspace(lab):
    pytest.importorskip("submitit")
    (row,) = lab_run(lab, iterations=1, cluster="local")
    psutil.Process(int(row["job"])).wait(300)  # the local executor's job is a process
    assert len(lab_log(lab)) == 2
