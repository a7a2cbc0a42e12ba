import os
import random
import shlex
import shutil
import subprocess

import pytest
from faults.forks import Forks
from faults.jobs import INPUTS, JOBS, SOLVER


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """Every path in these tests has spaces and other scripts in it."""
    folder = tmp_path_factory.mktemp("faults") / "my données 数据 [1]"
    (folder / "in").mkdir(parents=True)
    (folder / "in" / "mine.py").write_text(SOLVER)
    return folder


@pytest.fixture(scope="session")
def forks(home):
    (home / "logs").mkdir()
    lines = [shlex.split(line) for line in INPUTS.strip().splitlines()]
    slow_to_load = ["calibrate", "rebin", "train", "stattest", "report", "show", "lab page"]
    lines += [JOBS[name].words(f"out/{name}-{JOBS[name].output}") for name in slow_to_load]
    lines += [shlex.split("lab init out/lab --solver in/mine.py --val in/val.h5 --seeds 0")]
    lines += [shlex.split("lab run out/lab --iterations 1")]
    server = Forks(home / "logs", [[str(home), words] for words in lines])
    server.run(["--version"], home)
    yield server
    server.close()


@pytest.fixture(scope="session")
def new_place(home, forks):
    def make():
        (place := home.with_name(f"{home.name} {os.urandom(4).hex()}")).mkdir()
        (place / "in").symlink_to(home / "in")
        (place / "out").mkdir()
        (place / "tmp").mkdir()
        return place

    return make


@pytest.fixture
def place(new_place):
    """A folder with the inputs in `in`, an empty `out`, and `tmp` for TMPDIR."""
    return new_place()


@pytest.fixture
def rounds():
    return int(os.environ.get("CTKIT_FAULT_ROUNDS", "1"))


@pytest.fixture
def chance(request):
    return random.Random(request.node.name)


@pytest.fixture
def small_disk():
    """Puts a folder on a disk of so many bytes. False where this user may not mount one."""
    mounted = []

    def mount(folder, size):
        words = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]
        if shutil.which("mount") and not subprocess.run(words, capture_output=True).returncode:
            mounted.append(folder)
        return folder in mounted

    yield mount
    for folder in mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)
