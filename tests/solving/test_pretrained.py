"""Networks that were trained elsewhere."""

import argparse
import collections
import datetime
import hashlib
import http
import os
import types
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

import ctkit
from ctkit.errors import CtkitError
from ctkit.solving.outside_weights import read_tensors, state_of

BUILD = "nn.Sequential(nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.Conv2d(2, 1, 1))"
COUNT = 20 + 4 + 3
SOLVER = f"""
from torch import nn
from ctkit import PretrainedSolver

class Ours(PretrainedSolver):
    name = "ours"
    weights = "{{}}"

    def build(self):
        return {BUILD}.requires_grad_(False)

    def predict(self, sinogram, A):
        return self.network(A.fbp(sinogram))
"""


@pytest.fixture
def network():
    torch.manual_seed(1)
    network = eval(BUILD, {"nn": nn})
    network(torch.rand(3, 1, 8, 8))  # which moves the norm's statistics
    return network.eval()


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


SAVED = {
    "w.pt": lambda state: state,
    "w.safetensors": lambda state: state,
    "parallel.pth": lambda state: prefixed("module.", state),
    "w.ckpt": lambda state: {"epoch": 3, "state_dict": prefixed("net._orig_mod.", state)},
    "two.pt:ema": lambda state: {"model": {k: 2 * v for k, v in state.items()}, "ema": state},
    "old.pth": lambda state: {k: v for k, v in state.items() if "num_batches" not in k},
    "with_options.pt": lambda state: {"args": argparse.Namespace(rate=1), "model": state},
    "pair.pt": lambda state: (state, 3),
    "twice.pt": lambda state: {"best": state, "last": dict(state)},
    "part_compiled.pt": lambda state: {k.replace("0.", "0._orig_mod."): state[k] for k in state},
}


class AttributeDict(dict):
    """As Lightning keeps its hyperparameters."""


BESIDE = {
    "objects": [AttributeDict(rate=1), http.HTTPStatus.OK, collections.deque([1])],
    "scalars": [np.float64(33.1), np.float32(1), np.int64(3), np.bool_(True), np.str_("a")],
    "arrays": [np.arange(6.0).reshape(2, 3), np.array([None, "a"]), np.random.get_state()],
    "options": [argparse.Namespace(data=Path("a/b")), types.SimpleNamespace(sizes={1, 2})],
    "paths": [Path("a"), PureWindowsPath("C:/a")],
    "log": [collections.defaultdict(list, loss=[1.0]), datetime.datetime(2020, 1, 1), range(3)],
    "version": torch.__version__,
}


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("kind", BESIDE)
def test_plain_values_beside_the_weights_are_passed_over(tmp_path, kind, is_zip):
    saved = {"before": BESIDE[kind], "net": {"weight": torch.arange(3)}}
    torch.save(saved, path := tmp_path / "w.pt", _use_new_zipfile_serialization=is_zip)
    found = read_tensors(path.read_bytes(), path)
    assert {name: tensor.tolist() for name, tensor in found.items()} == {"net.weight": [0, 1, 2]}


def test_tied_weights_may_be_saved_once_but_must_not_differ(tmp_path):
    saved, tied = (nn.Sequential(*[nn.Conv2d(1, 1, 3)] * 3) for _ in range(2))
    save_model(saved, path := tmp_path / "w.safetensors")
    tied.load_state_dict(state_of(tied, read_tensors(path.read_bytes(), path), "", path))
    assert torch.equal(tied[2].weight, saved[0].weight)
    untied = nn.Sequential(*(nn.Conv2d(1, 1, 3) for _ in range(3)))
    with pytest.raises(CtkitError, match=r"other values than their twins in 1\.weight"):
        state_of(tied, untied.state_dict(), "", path)
    with pytest.raises(CtkitError, match="lacks"):
        state_of(untied, read_tensors(path.read_bytes(), path), "", path)


@pytest.mark.parametrize("name", SAVED)
def test_the_images_are_those_of_the_saved_network(tiny, write, network, name):
    solver = write("mine/ours.py", SOLVER.format(name))
    path = solver.with_name(name.partition(":")[0])
    (save_file if "safetensors" in name else torch.save)(SAVED[name](network.state_dict()), path)
    ctkit.reconstruct(tiny / "test.h5", "r.h5", solver=solver)
    with ctkit.Scans(tiny / "test.h5") as scans, ctkit.Images("r.h5") as images:
        fbp = ctkit.Projector(scans.geometry).fbp(scans.sinograms(range(2)))
        wanted = network(torch.as_tensor(fbp)[:, None])[:, 0].detach().numpy()
        np.testing.assert_allclose(images.images(range(2)), wanted, atol=1e-6)
        assert images.attribute("parameter_count") == COUNT
        hashes = [file["sha256"] for file in images.history[-1]["inputs"]]
    assert hashes.count(hashlib.sha256(path.read_bytes()).hexdigest()) == 1


def test_weights_that_are_set_lie_where_the_command_runs(tiny, write, network):
    solver = write("mine/ours.py", SOLVER.format("absent.pt"))
    torch.save(network.state_dict(), "fold2.pt")
    ctkit.reconstruct(tiny / "test.h5", "r.h5", solver=solver, settings={"weights": "fold2.pt"})
    with ctkit.Images("r.h5") as images:
        assert images.history[-1]["inputs"][-1]["name"] == "fold2.pt"


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, "mine/best.pt"),
        ({"settings": {"weights": "best.pt"}}, "best.pt"),
        ({"config": "settings.toml"}, "best.pt"),
        ({"tuned": ".", "accept": "overlap"}, "mine/best.pt"),
    ],
)
def test_a_typed_name_is_not_taken_for_the_classes_own(tiny, write, network, options, wanted):
    solver = write("mine/ours.py", SOLVER.format("best.pt"))
    write("settings.toml", 'weights = "best.pt"')
    torch.save(network.state_dict(), "mine/best.pt")
    torch.save({key: 2 * value for key, value in network.state_dict().items()}, "best.pt")
    ctkit.reconstruct(tiny / "test.h5", "r.h5", solver=solver, **options)
    with ctkit.Images("r.h5") as images:
        used = images.history[-1]["settings"]["files_sha256"]
    assert used == [hashlib.sha256(Path(wanted).read_bytes()).hexdigest()]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (lambda state: {**state, "extra": MakesAFolder()}, "could run code"),
        (SAVED["two.pt:ema"], "holds ema, model. Pick one, as w.pt:ema"),
        (lambda state: {k: v for k, v in state.items() if k != "2.bias"}, "lacks 2.bias"),
        (lambda state: {**state, "3.weight": torch.ones(1)}, "also has 3.weight"),
        (lambda state: {**state, "2.bias": torch.ones(5)}, "another shape in 2.bias"),
    ],
)
def test_weights_that_are_unsafe_or_do_not_fit_are_refused(tiny, write, network, saved, message):
    solver = write("ours.py", SOLVER.format("w.pt"))
    torch.save(saved(network.state_dict()), "w.pt")
    with pytest.raises(CtkitError, match=message):
        ctkit.reconstruct(tiny / "test.h5", "r.h5", solver=solver)
    assert not Path("ran").exists()


def test_a_pt_file_in_the_wrong_place_says_how(tiny, write, network):
    torch.save(network.state_dict(), "w.pt")
    with pytest.raises(CtkitError, match="PretrainedSolver"):
        ctkit.reconstruct(tiny / "test.h5", "r.h5", model="w.pt")
    with pytest.raises(CtkitError, match="PretrainedSolver"):
        ctkit.import_data("w.pt", "r.h5")


@pytest.mark.parametrize(
    ("held", "network", "count"),
    [
        (f"NETWORK = {BUILD}", "NETWORK", COUNT),
        ("", BUILD, None),
        (f"ONE = {BUILD}; MORE = [ONE, {BUILD}]; LAST = dict(a={BUILD})", "ONE", 3 * COUNT),
    ],
)
def test_a_plain_solvers_network_never_counts_as_no_weights(tiny, write, held, network, count):
    source = f"""
from torch import nn
from ctkit import Solver
{held}

class Plain(Solver):
    name, uses_torch = "plain", True

    def reconstruct(self, sinogram, context):
        return {network}(context.A.fbp(sinogram)[:, None])[:, 0].detach()
"""
    ctkit.reconstruct(tiny / "test.h5", "r.h5", solver=write("plain.py", source))
    assert {row["params"] for row in ctkit.score("r.h5", scans=tiny / "test.h5")} == {count}


def test_a_network_counts_although_only_its_package_names_torch(tiny, write, monkeypatch):
    package = write("installed/denoisers.py", f"from torch import nn\nNETWORK = {BUILD}")
    monkeypatch.syspath_prepend(Path(package).parent)
    source = """
from ctkit import Solver
from denoisers import NETWORK

class Plain(Solver):
    name = "plain"

    def reconstruct(self, sinogram, context):
        return context.A.fbp(sinogram)
"""
    ctkit.reconstruct(tiny / "test.h5", "r.h5", solver=write("mine/plain.py", source))
    assert {row["params"] for row in ctkit.score("r.h5", scans=tiny / "test.h5")} == {COUNT}
