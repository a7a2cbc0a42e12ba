"""The conventions that all commands share, through the real program."""

import json
import os
import pty
import re
import resource
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import typer
from support import ROOT, run

from ctkit.commands._app import build_app, declared_commands

CTKIT = [sys.executable, "-m", "ctkit"]


@pytest.mark.slow
def test_a_pipeline_from_phantom_to_board_never_imports_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    options = {"cwd": tmp_path, "env": os.environ | {"CUDA_VISIBLE_DEVICES": ""}}
    data = None
    for line in (
        "phantom ellipses -n 3 --size 32",
        "project --geometry breast",
        "degrade --views 7",
    ):
        data = run(*line.split(), stdin=data, **options).stdout
    run("simulate-noise", "-", "--i0", "1e5", "-o", "my scans.h5", stdin=data, **options)
    run("reconstruct", "my scans.h5", "--solver", "fbp", "-o", "recon/fbp.h5", **options)
    line = "reconstruct 'my scans.h5' --solver tv-iterative --name tv --verbose"
    tv = run(*shlex.split(line), **options)
    assert "device cpu" in tv.stderr
    scores = run("score", "--scans", "my scans.h5", "recon/fbp.h5", "-", stdin=tv.stdout, **options)
    board = json.loads(run("rank", "--format", "json", stdin=scores.stdout, **options).stdout)
    assert [(row["solver"], row["rank"]) for row in board] == [("tv", 1), ("fbp", None)]

    (facts,) = json.loads(run("info", "--format", "json", stdin=scores.stdout, **options).stdout)
    assert f"ctkit {line}" in facts["history"]
    assert facts["history"].count("ctkit degrade --views 7") == 1
    listed = json.loads(run("solvers", "--format", "json", **options).stdout)
    assert {row["name"]: row["params"] for row in listed}["dd-supervised"] == 465_762
    assert len(run("solvers", "--format", "csv").stdout.splitlines()) == len(listed) + 1


def test_the_same_command_gives_the_same_bytes():
    words = "phantom", "breast", "--size", "16"
    assert run(*words).stdout == run(*words).stdout


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("info missing.h5", 1, "missing.h5: no such file"),
        ("project --geometry breast", 1, "standard input is empty"),
        ("reconstruct x.h5 --solver tv-iterativ", 1, "Did you mean 'tv-iterative'"),
        ("reconstruct x.h5 --solver fbp --set filtre=hann", 1, "Did you mean 'filter'"),
        ("reconstruct x.h5 --solver fbp --set hann", 2, "key=value"),
        ("reconstruct x.h5 --solver fbp --budget soon", 2, "90s"),
        ("reconstruct x.h5", 2, "--solver NAME or --model FILE"),
        ("phantom breast -o a.csv", 2, "-o writes HDF5"),
        ("train x.h5 --val x.h5 --solver itnet -o a.txt", 2, "-o writes HDF5"),
        ("split --train 1 --val 1 --test 1 -o -", 2, "Give -o a folder"),
        ("phantom breast -o .", 1, "is a folder"),
    ],
)
@pytest.mark.slow
def test_a_failure_is_one_line_and_no_output(tmp_path, line, code, message):
    done = run(*line.split(), expect=code, cwd=tmp_path)
    assert message in done.stderr
    assert (done.stderr.count("\n"), done.stdout) == (1, b"")


@pytest.mark.parametrize("line", ["phantom", "phantom cube", "phantom breast -n 0", "unknown"])
def test_wrong_usage_exits_with_2(line):
    assert "Usage" in run(*line.split(), expect=2).stderr


def test_a_terminal_gets_no_hdf5():
    main, terminal = pty.openpty()
    done = subprocess.run([*CTKIT, "phantom", "breast"], stdout=terminal, stderr=subprocess.PIPE)
    os.close(terminal)
    os.close(main)
    assert done.returncode == 2
    assert b"Give -o FILE" in done.stderr


def test_a_full_disk_keeps_the_old_file(tmp_path):
    run("phantom", "breast", "-n", "1", "--size", "16", "-o", "a.h5", cwd=tmp_path)
    old = (tmp_path / "a.h5").read_bytes()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    words = "phantom", "breast", "-n", "40", "--size", "64", "-o", "a.h5"
    done = run(*words, expect=1, cwd=tmp_path, preexec_fn=limit)
    assert re.fullmatch(r".*a\.h5 could not be written: File too large\.\n", done.stderr)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_leaves_nothing(tmp_path, number):
    with subprocess.Popen(
        [*CTKIT, "phantom", "breast", "-n", "2000", "--size", "256", "-o", tmp_path / "a.h5"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not any(f.stat().st_size for f in tmp_path.iterdir()):
            time.sleep(0.02)
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 128 + number
    assert not list(tmp_path.iterdir())


def test_a_closed_pipe_is_no_traceback():
    line = f"{shlex.join(CTKIT)} phantom breast | head -c 1 > /dev/null"
    assert subprocess.run(line, shell=True, capture_output=True, text=True).stderr == (
        "ctkit phantom: error: standard output could not be written: its reader closed the pipe.\n"
    )


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "ctkit", "--help"]
    imported = set(subprocess.run(command, capture_output=True, text=True).stderr.split())
    assert "typer" in imported
    assert not imported & {"numpy", "scipy", "h5py", "numba", "torch", "matplotlib"}


def _command_lines(text):
    for line in text.replace("\\\n", " ").splitlines():
        for stage in line.split("|"):
            if stage.strip().startswith("ctkit "):
                yield shlex.split(stage.partition(" > ")[0], comments=True)[1:]


def test_every_example_in_the_help_and_the_docs_parses():
    group = typer.main.get_command(build_app())
    texts = [line for declared in declared_commands() for line in declared.examples.values()]
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        texts += re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    lines = [words for text in texts for words in _command_lines(text) if words[0][0] != "-"]
    shown = set()
    for words in lines:
        command, depth = group, 0
        while hasattr(command, "commands"):
            command, depth = command.commands[words[depth]], depth + 1
        shown.add(name := " ".join(words[:depth]))
        command.make_context(name, words[depth:])
    assert shown == {declared.name for declared in declared_commands()}


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("set -o pipefail; PYTHONUNBUFFERED=1 {} | head -c 1", 1, "standard output"),
        ("{} >&-", 1, "standard output"),
        ("{} -o got.h5 <&- >&- 2>&-", 0, ""),
        ("{} -o got.h5 2> /dev/full", 0, ""),
    ],
)
def test_closed_and_full_standard_streams(tmp_path, line, code, cause):
    command = shlex.join([*CTKIT, "phantom", "ellipses", "-n", "40", "--size", "32"])
    done = subprocess.run(
        ["bash", "-c", line.format(command)], cwd=tmp_path, capture_output=True, errors="replace"
    )
    assert done.returncode == code and cause in done.stderr and "Traceback" not in done.stderr
    if code == 0:
        run("info", tmp_path / "got.h5")


def test_a_shipped_solver_can_be_copied_from_where_it_is_said_to_lie():
    (path,) = re.findall(r"^file: +(.*)$", run("solvers", "sirt").stdout.decode(), re.MULTILINE)
    assert 'name = "sirt"' in Path(path).read_text("utf-8")


def test_a_mistyped_flag_gets_a_plain_suggestion():
    message = run("rank", "--colums", "hr", expect=2).stderr
    assert "--columns" in message and "('" not in message
