import contextlib
import functools
import shutil
from pathlib import Path

import pytest
from PIL import Image

import ctkit
from ctkit import clocks
from ctkit.lab import frozen
from ctkit.lab.feedback import figure
from ctkit.lab.init import lab_init
from ctkit.lab.job import launch, worker
from ctkit.supervisor import Ended

SOLVER = '''\
import numpy as np

from ctkit import Solver, param


class Toy(Solver):
    """FBP, then gradient steps."""

    name = "toy"

    iterations = param(2, "Steps.", low=0, search=(1, 30))
    step = param(1.0, "Their size.", low=-9, search=(0.2, 1.8))

    def reconstruct(self, sinogram, context):
        A = context.A
        image = A.fbp(sinogram)
        for _ in context.steps(self.iterations):
            image = (image - self.step * A.T(A(image) - sinogram) / A.norm**2).clip(min=0)
        return image


class Sibling(Toy):
    name = "sibling"
    iterations = 5
'''

PROBE_ONCE = functools.cache(frozen._metric_probe)  # a fifth of a tiny job's time


def without_a_process(patch):
    """The real worker, called in this process: starting one costs more than a whole job."""

    def supervise(command, *, folder, **_):
        with contextlib.chdir(folder):
            worker.work()
        return Ended(0, "")

    patch.setattr(launch, "supervise", supervise)
    patch.setattr(clocks, "_may_stop", True)  # a worker turns it off for its whole process


def without_figures(patch):
    patch.setattr(figure, "draw_figure", lambda path, *_: Image.new("L", (1, 1)).save(path))
    patch.setattr(figure, "draw_for_an_agent", figure.draw_figure)


@pytest.fixture(autouse=True)
def cores(monkeypatch):
    """Tests do not wait for cores of their own."""
    monkeypatch.setenv("CTKIT_HELD_CORES", "0")


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(frozen, "_metric_probe", PROBE_ONCE)
    without_a_process(monkeypatch)
    without_figures(monkeypatch)


@pytest.fixture
def in_process(monkeypatch):
    without_a_process(monkeypatch)


@pytest.fixture
def no_figures(monkeypatch):
    without_figures(monkeypatch)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    ctkit.phantom("breast", folder / "images.h5", count=10, size=32)
    ctkit.project(folder / "images.h5", folder / "scans.h5", geometry="breast")
    ctkit.split(folder / "scans.h5", folder, train=4, val=3, test=3)
    for part in ("train", "val", "test"):
        ctkit.simulate_noise(folder / f"{part}.h5", folder / f"noisy-{part}.h5", i0=300)
    (folder / "toy.py").write_text(SOLVER)
    return folder


@pytest.fixture(scope="session")
def started(data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CTKIT_HELD_CORES", "0")
        without_a_process(patch)
        without_figures(patch)
        solver = f"{data / 'toy.py'}:toy"
        lab_init(data / "start", solver=solver, val=data / "val.h5", budget="60s", threads=1)
    return data / "start"


@pytest.fixture
def lab(started, tmp_path):
    """A workspace with iteration 0 of the toy solver."""
    return Path(shutil.copytree(started, tmp_path / "lab"))


@pytest.fixture
def new_lab(data, tmp_path):
    def make(source=SOLVER, name=":toy", **options):
        (tmp_path / "mine.py").write_text(source)
        options = {"val": data / "val.h5", "budget": "60s", "threads": 1, "seeds": 0} | options
        lab_init(tmp_path / "new", solver=f"{tmp_path / 'mine.py'}{name}", **options)
        return tmp_path / "new"

    return make


@pytest.fixture
def attempt():
    from ctkit.lab.try_ import lab_try

    def run(folder, old=None, new=None, several=False, parent=None, **settings):
        if old is not None:
            text = (folder / "solver.py").read_text()
            assert old in text
            (folder / "solver.py").write_text(text.replace(old, new))
        options = {"settings": settings, "several": several, "parent": parent}
        return lab_try(folder, failure="blur", hypothesis="sharper", **options)

    return run
