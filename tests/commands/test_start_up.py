"""What a short job must not spend its time on, or say."""

import gc
import logging
import os
import subprocess
import sys
import time

import numba
import numpy as np
import pytest
from support import save_noisy_scans

from ctkit.cores import reserved_cores
from ctkit.presets import preset
from ctkit.projector import Projector
from ctkit.projector.cpu import jit
from ctkit.projector.requested import requested_projector
from ctkit.solving.budget import Deadline
from ctkit.solving.warm_up import load_kernels
from ctkit.threads import available_threads, share

PROJECT = """
import sys
import numpy as np
from ctkit.presets import preset
from ctkit.projector import Projector

assert "numba" not in sys.modules
sinogram = Projector(preset("breast", 32))(np.eye(32, dtype="f4"))
assert not {"numba.np.arraymath", "scipy.fft"} & sys.modules.keys()
sys.stdout.buffer.write(sinogram.tobytes())

import numba

assert numba.njit(lambda values: np.sort(values)[0])(np.array([2, 1])) == 1
"""


@pytest.mark.skipif(numba.version_info.short > jit._NEWEST_TRIED, reason="numba loads its own way")
@pytest.mark.slow
def test_a_projection_loads_no_compiler_and_leaves_it_working():
    expected = Projector(preset("breast", 32))(np.eye(32, dtype="f4"))  # which fills the cache
    done = subprocess.run([sys.executable, "-c", PROJECT], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    assert done.stdout == expected.tobytes()


@pytest.mark.skipif(numba.version_info.short > jit._NEWEST_TRIED, reason="numba loads its own way")
@pytest.mark.parametrize("ending", ["nbi", "nbc"])
@pytest.mark.parametrize("filler", [b"", b"\0"], ids=["cut short", "zeroed"])
def test_a_damaged_kernel_is_compiled_and_kept_again(tmp_path, monkeypatch, ending, filler):
    def doubled(value):
        return 2 * value

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert jit.kernel(doubled)(3) == 6
    (path,) = tmp_path.rglob(f"*.{ending}")
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2] + filler * (len(content) // 2))
    for hits in (0, 1):
        assert (kernel := jit.kernel(doubled))(4) == 8
        assert len(kernel.stats.cache_hits) == hits


def test_a_kernel_compiles_off_the_clock(tmp_path, monkeypatch):
    def halved(value):
        return value / 2

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    kernel, deadline, began = jit.kernel(halved), Deadline(clock="cpu"), time.process_time()
    assert kernel(3) == 1.5
    assert deadline.total() < (time.process_time() - began) / 2
    assert gc.isenabled()


def test_threads_that_compile_at_once_leave_the_garbage_collector_on(tmp_path, monkeypatch):
    def tripled(value):
        return 3 * value

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    share(jit.kernel(tripled), [1, 1.0], threads=2)
    assert gc.isenabled()


@pytest.mark.slow
@pytest.mark.parametrize("detector", ["flat", "arc"])
def test_a_lab_job_has_every_kernel_of_the_projector_before_it_starts(detector):
    code = f"""
import numpy as np
from ctkit import Projector, clocks
from ctkit.presets import preset
from ctkit.solving.budget import Deadline
from ctkit.solving.warm_up import load_kernels
even = preset("breast", 96).replace(detector="{detector}")
load_kernels(Projector(even))
clocks.stopped = None
for geometry in (even, even.replace(angles=np.arange(20) * 2.4)):
    A = Projector(geometry)
    for cases in (1, 2, 5, 16):
        sinogram = A(np.ones((cases, 96, 96), "f4"))
        A.T(sinogram), A.fbp(sinogram)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


FIRST_FIGURE = """
import sys
import numpy as np
from ctkit import Projector, clocks
from ctkit.evaluate.scoring.criterion import Criterion
from ctkit.evaluate.scoring.judge import Judge, load_for_judging
from ctkit.files.cases import Scans
from ctkit.solving.warm_up import load_kernels

scans, criterion = Scans("a.h5"), Criterion(sys.argv[1])
load_kernels(Projector(scans.geometry))
load_for_judging(criterion.name)
clocks.stopped, before = None, set(sys.modules)
with Judge([scans], criterion) as judge:
    judge.figure([(0, [0, 1], np.random.default_rng(0).random((2, 16, 16), "f4"))])
print(*{name.partition(".")[0] for name in set(sys.modules) - before})
"""


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["hr", "mcc", "invented"])
def test_a_lab_job_has_all_that_validation_needs_before_it_starts(tmp_path, metric):
    save_noisy_scans(tmp_path / "a.h5", 2)
    words = [sys.executable, "-c", FIRST_FIGURE, metric]
    assert "scipy" not in subprocess.check_output(words, cwd=tmp_path, text=True).split()


def test_the_warm_up_compiles_all_that_the_blocks_need_and_draws_nothing(monkeypatch):
    import torch

    from ctkit.solving.blocks import (
        bilateral,
        bilateral_cpu,
        gaussians,
        gaussians_cpu,
        radial_basis,
    )

    calls = set()

    def watch(module, name, kernel):
        def watched(*arguments):
            calls.add((module, name, *map(numba.typeof, arguments)))
            kernel(*arguments)

        monkeypatch.setattr(module, name, watched)

    for module in (bilateral_cpu, gaussians_cpu, radial_basis):
        for name, value in vars(module).items():
            # The kernel that the others call must stay one.
            if hasattr(value, "py_func") and value.stats.cache_path and name != "_find_footprints":
                watch(module, name, value)
    state = torch.get_rng_state()
    with torch.no_grad():
        load_kernels(Projector(preset("breast", 32)))
    assert torch.equal(state, torch.get_rng_state())
    warmed, calls = calls, set()
    for block in (bilateral.BilateralFilter(7), radial_basis.RadialBasis(3)):
        block(torch.rand(2, 3, 20, 24, requires_grad=True)).square().sum().backward()
    values = torch.ones(6, 700, requires_grad=True)
    cloud = gaussians.Gaussians(values[:2], values[2:4], values[4], values[5])
    gaussians.project_gaussians(cloud, preset("breast", 32), torch.ones(3), 1).sum().backward()
    assert len(calls) == 6
    assert calls == warmed


def test_auto_names_the_cpu_except_in_a_job_of_a_study(caplog, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # no waiting for a real job's core
    caplog.set_level(logging.INFO, "ctkit")
    with reserved_cores(1):
        requested_projector(preset("breast", 32), "auto", "auto", 1)
    assert not caplog.messages
    requested_projector(preset("breast", 32), "auto", "auto", 1)
    assert caplog.messages == ["device cpu, projector back end cpu."]


def test_degrade_and_score_import_no_heavy_package_before_they_need_it():
    code = "import sys, ctkit.simulate.degrade, ctkit.evaluate.scoring.score; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydicom", "scipy.fft", "scipy.ndimage", "scipy.optimize", "torch"} & set(loaded)


FIRST_VALIDATION = """
import sys
import ctkit
from ctkit.solving.training import train

def fit(*arguments, fit=train.fit):
    before = set(sys.modules)
    fit(*arguments)
    print(*{name.partition(".")[0] for name in set(sys.modules) - before})

train.fit = fit
ctkit.train("a.h5", "model.h5", val="b.h5", solver="red-cnn", steps=1, device="cpu", threads=1)
"""


@pytest.mark.slow
def test_no_large_library_loads_on_a_trainings_clock(tmp_path):
    for seed, name in enumerate(("a.h5", "b.h5")):
        save_noisy_scans(tmp_path / name, 2, seed=seed)
    words = [sys.executable, "-c", FIRST_VALIDATION]
    loaded = subprocess.check_output(words, cwd=tmp_path, text=True).split()
    assert not {"pandas", "scipy", "sympy", "matplotlib"} & set(loaded)


@pytest.mark.skipif(sys.platform != "linux" or available_threads() < 2, reason="needs OpenBLAS's")
def test_a_command_starts_no_threads_for_numpy(tmp_path):
    code = "import atexit, os; atexit.register(lambda: print(len(os.listdir('/proc/self/task'))))"
    words = [sys.executable, "-c", f"{code}; import ctkit.__main__", "phantom", "shepp-logan"]
    plain = {name: value for name, value in os.environ.items() if "THREADS" not in name}
    counts = [
        int(subprocess.check_output([*words, "-o", tmp_path / "x.h5"], env=plain | given))
        for given in ({}, {"OPENBLAS_NUM_THREADS": "2"})
    ]
    assert counts[0] < counts[1]
