"""What a user's solver prints, or does to its process, never passes for a result."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import run

import ctkit
from ctkit.errors import CtkitError
from ctkit.solving import loading

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it calls the C library")

SOLVER = """
import atexit, ctypes, os, sys, threading, time
from ctkit import Solver
{}

class Mine(Solver):
    name = "mine"

    def reconstruct(self, sinogram, context):
        {}
        return context.A.fbp(sinogram)
"""
IMPATIENT = (
    "import ctkit.watchdog as w; w._GRACE_SECONDS = w._SECONDS_TO_END = 0.3; import ctkit.__main__"
)


@pytest.mark.parametrize("output", [[], ["-o", "/dev/stdout"]])
def test_what_it_prints_goes_to_standard_error(tiny, write, output):
    at_import = "print('early'); atexit.register(print, 'late')"
    later = "ctypes.CDLL(None).printf(b'from C'); os.system('echo a child'); os.write(1, b'raw')"
    solver = write("mine.py", SOLVER.format(at_import, later))
    done = run("reconstruct", tiny / "test.h5", "--solver", solver, *output)
    assert all(text in done.stderr for text in ("early", "late", "from C", "a child", "raw"))
    Path("r.h5").write_bytes(done.stdout)
    assert not done.stdout.endswith((b"late\n", b"from C"))
    assert ctkit.info("r.h5")["cases"] == 2


def test_its_numpy_has_the_threads_of_the_run(tiny, write):
    solver = write(
        "mine.py", SOLVER.format("print('BLAS', os.environ['OPENBLAS_NUM_THREADS'])", "")
    )
    done = run("reconstruct", tiny / "test.h5", "--solver", solver, "--threads", "2", "-o", "r.h5")
    assert "BLAS 2" in done.stderr


def test_what_it_prints_stays_out_of_its_description(write):
    solver = write("mine.py", SOLVER.format("print('early')", ""))
    assert run("solvers", solver, "--format", "csv").stdout.startswith(b"name,")


@pytest.mark.parametrize(
    ("at_import", "later", "message"),
    [
        ("sys.exit()", "", "line 4: it called sys.exit(None)"),
        ("", "sys.exit(0)", "line 10: it called sys.exit(0)"),
        ("", "raise KeyboardInterrupt", "line 10: KeyboardInterrupt"),
        ("", "os._exit(0)", "exited with status 0"),
        ("", "ctypes.string_at(0)", "Segmentation fault"),
        ("", "sum(range(10**14))", "could not be interrupted"),
    ],
)
def test_an_exit_a_crash_or_a_hang_in_c_is_one_error(tiny, write, at_import, later, message):
    solver = write("mine.py", SOLVER.format(at_import, later))
    words = ["reconstruct", tiny / "test.h5", "--solver", solver, "--budget", "0.5s", "-o", "r.h5"]
    done = subprocess.run([sys.executable, "-c", IMPATIENT, *words], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("error: ")) == (1, 1)
    assert message in done.stderr and "mine.py" in done.stderr
    assert not Path("r.h5").exists()


def test_a_thread_that_it_leaves_holds_nothing_up(tiny, write):
    solver = write("mine.py", SOLVER.format("threading.Timer(999, print).start()", ""))
    words = ["reconstruct", tiny / "test.h5", "--solver", solver, "-o", "r.h5"]
    subprocess.run([sys.executable, "-c", IMPATIENT, *words], check=True, timeout=200)
    assert ctkit.info("r.h5")["cases"] == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_kill_reaches_the_process_that_runs_it(tiny, write, number):
    solver = write("mine.py", SOLVER.format("", "os.mkdir('begun'); time.sleep(999)"))
    words = ["-m", "ctkit", "reconstruct", tiny / "test.h5", "--solver", solver, "-o", "r.h5"]
    with subprocess.Popen([sys.executable, *words], stderr=subprocess.PIPE, text=True) as process:
        while not Path("begun").exists() and process.poll() is None:
            time.sleep(0.02)
        assert psutil.Process(process.pid).children()
        os.kill(process.pid, number)
        said = process.communicate(timeout=200)[1]  # which ends once the child has gone too
    if number == signal.SIGTERM:
        assert (process.returncode, said.count("stopped by SIGTERM")) == (143, 1)
        assert not list(Path().glob(".ctkit-*"))


def test_a_hang_at_import_or_in_build_ends(tiny, write, monkeypatch):
    monkeypatch.setattr(loading, "LEAST_SECONDS_TO_SET_UP", 0.3)
    solver = write("mine.py", SOLVER.format("time.sleep(999)", ""))
    with pytest.raises(CtkitError, match=r"mine\.py was still loading"):
        ctkit.reconstruct(tiny / "test.h5", "r.h5", solver=solver, budget=0.1)
    learned = SOLVER.replace("Solver", "LearnedSolver").replace(
        "reconstruct(self, sinogram, context)", "build(self)"
    )
    solver = write("net.py", learned.format("", "time.sleep(999)"))
    with pytest.raises(CtkitError, match=r"net\.py was still loading"):
        ctkit.train(tiny / "train.h5", "m.h5", val=tiny / "val.h5", solver=solver, budget=0.1)
