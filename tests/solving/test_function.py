"""`load_solver` gives the images of `reconstruct`, with a gradient that is whole."""

import numpy as np
import pytest
import torch
from support import ROOT, save_noisy_scans

import ctkit
from ctkit import CtkitError
from ctkit.simulate.torso import torso
from ctkit.solving.harm import ImageHarm
from ctkit.solving.worst_case import Attack, with_norm

MODELS = ROOT / "tests/samples"


def reconstructed(scans, folder, **flags):
    ctkit.reconstruct(scans, folder / "images.h5", **flags)
    with ctkit.Images(folder / "images.h5") as images, ctkit.Scans(scans) as file:
        every = range(len(file))
        return file.geometry, file.sinograms(every), images.images(every)


def test_it_gives_the_images_of_reconstruct_for_arrays_and_tensors(tiny, tmp_path):
    flags = {"solver": "tv-iterative", "settings": {"iterations": 8}, "threads": 1}
    geometry, y, wanted = reconstructed(tiny / "test.h5", tmp_path, **flags)
    f = ctkit.load_solver(geometry=geometry, **flags)
    assert np.array_equal(f(y), wanted)
    assert np.array_equal(f(torch.tensor(y[:, None])).numpy(), wanted[:, None])
    traced = f(torch.tensor(y[0], requires_grad=True))
    assert traced.requires_grad
    assert traced.detach().numpy() == pytest.approx(wanted[0], abs=1e-6)
    with pytest.raises(CtkitError, match="shape"):
        f(y[:, 1:])


def test_matter_outside_the_grid_is_taken_away(tmp_path):
    ctkit.phantom("torso", tmp_path / "a.h5", size=32)
    ctkit.project(tmp_path / "a.h5", tmp_path / "b.h5", geometry="mayo")
    ctkit.degrade(tmp_path / "b.h5", tmp_path / "c.h5", crop=22, views=24)
    geometry, y, wanted = reconstructed(tmp_path / "c.h5", tmp_path, solver="sirt", steps=5)
    assert np.array_equal(ctkit.load_solver("sirt", geometry=geometry, steps=5)(y), wanted)
    kept = ctkit.load_solver("sirt", geometry=geometry, steps=5, outside="keep")(y)
    assert np.abs(kept - wanted).max() > 1e-3


def test_the_gradient_of_a_linear_solver_is_its_transpose(tiny):
    with ctkit.Scans(tiny / "test.h5") as scans:
        f, shape = ctkit.load_solver("fbp", geometry=scans.geometry), scans.geometry.sinogram_shape
    matrix = f(np.eye(np.prod(shape)).reshape(-1, *shape)).reshape(np.prod(shape), -1)
    y, weights = torch.zeros(shape, requires_grad=True), torch.rand(16, 16)
    (f(y) * weights).sum().backward()
    assert y.grad.numpy().ravel() == pytest.approx(matrix @ weights.numpy().ravel(), abs=1e-6)


def test_what_is_missing_is_named():
    with pytest.raises(ctkit.UsageError, match="needs a geometry"):
        ctkit.load_solver("fbp")
    with pytest.raises(CtkitError, match="must be trained first"):
        ctkit.load_solver("itnet", geometry="breast")


@pytest.mark.slow
@pytest.mark.parametrize(("first", "arc"), [(90, 60), (145, -60), (20, 60)])
def test_a_model_turns_an_arc_as_in_reconstruct(tmp_path, first, arc):
    def scans(name, seed, *angles):
        return save_noisy_scans(tmp_path / name, 2, seed, angles=ctkit.even_angles(12, *angles))

    model = tmp_path / "model.h5"
    train, val = scans("train.h5", 0, 60), scans("val.h5", 1, 60)
    ctkit.train(train, model, val=val, solver="fbpconvnet", steps=3, accept=["coverage", "truth"])
    geometry, y, wanted = reconstructed(scans("test.h5", 2, arc, first), tmp_path, model=model)
    f, given = (
        ctkit.load_solver(model=model, geometry=geometry),
        torch.tensor(y, requires_grad=True),
    )
    assert np.array_equal(f(y), wanted)
    if first == 20:
        with pytest.raises(CtkitError, match="interpolates"):
            f(given)
    else:
        assert f(given).detach().numpy() == pytest.approx(wanted, abs=1e-6)


READY = ["sirt", "cgls", "os-sart", "tv-iterative", "pwls-qggmrf", "tgv", "tv-smoothed"]
READY += ["generalist"]
TRAINED = [f"1b75ab6/models/{x}" for x in ("itnet", "pnp", "faithful-compact", "fbpconvnet")]
TRAINED += ["1b75ab6/models/fastdiff-flow-px-con", "models/robust-compact", "models/hammernik-vn"]


@pytest.mark.slow
@pytest.mark.parametrize("name", READY + TRAINED)
def test_built_in_solvers_have_a_whole_gradient(name):
    if name in READY:
        geometry = ctkit.load_geometry("breast", 32).replace(angles=ctkit.even_angles(16))
        f = ctkit.load_solver(name, geometry=geometry, steps=20, threads=1)
    else:
        f = ctkit.load_solver(model=MODELS / f"{name}.h5", threads=1)
    random = np.random.default_rng(0)
    truth = torso(f.A.geometry.image_size, random).astype("f4")
    y = f.A(truth) + random.normal(0, 0.02, f.A.geometry.sinogram_shape).astype("f4")
    change = with_norm(random.normal(size=y.shape), 0.01 * np.linalg.norm(y))
    harm = ImageHarm(f.A.geometry.field_of_view_mask(), truth)
    assert Attack(f, y, harm, 0).has_whole_gradient(change)


def test_a_mistyped_outside_is_refused():
    with pytest.raises(CtkitError, match="Did you mean 'keep'"):
        ctkit.load_solver("sirt", geometry=ctkit.load_geometry("parallel"), outside="Keep")
