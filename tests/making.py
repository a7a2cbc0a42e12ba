"""The shipped Makefiles, through the real make."""

import os
import re
import shlex
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).parents[1]
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
ENVIRONMENT["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
MINE = """
from ctkit import Solver

class Mine(Solver):
    name = "mine"

    def reconstruct(self, sinogram, context):
        return {}
"""


def run_make(folder, *words):
    command = ["make", "-j4", "SCALE=smoke", *words]
    return subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)


def make(folder, *words):
    done = run_make(folder, *words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def planned(folder, *words):
    """The words of each job that make would run, by its output."""
    lines = make(folder, "-n", *words).replace("\\\n", " ").splitlines()
    jobs = [shlex.split(line) for line in lines if re.search(r"ctkit study job", line)]
    return {after("-o", words)[-1]: words for words in jobs}


def stale(folder, *words):
    """The scans and images that make would write."""
    files = (re.fullmatch(r"((?:data|recon)\S*)\.h5", file) for file in planned(folder, *words))
    return {file[1] for file in files if file}


def after(flag, words):
    return [value.removeprefix("smoke/") for key, value in pairwise(words) if key == flag]


def add_to_boards(makefile, lines):
    """Where the manual says: above the line that includes solvers.mk."""
    include = "include $(here)solvers.mk"
    makefile.write_text(makefile.read_text().replace(include, f"{lines}\n{include}"))


def board_of_the_manual():
    return re.search(r"```make\n(.*?)```", (ROOT / "docs/studies.md").read_text("utf-8"), re.S)[1]
