"""limited-arc, and the two blocks that it is made of."""

import numpy as np
import pytest
import torch
from closed_forms import relative_error, scan

import ctkit
from ctkit import Projector, ScaledProjector
from ctkit.solving.blocks import LeastChange, MirrorUNet


def arc(size=12, views=6, bins=14):
    geometry = scan("parallel", size=size, bins=bins, field_mm=120, bin_mm=140 / bins)
    return ScaledProjector(
        Projector(geometry.replace(angles=np.radians(np.linspace(70, 110, views)))), 0.02
    )


def matrix_of(A):
    size = A.geometry.image_size
    return A(torch.eye(size**2).view(-1, 1, size, size)).flatten(1).T.double().numpy()


@pytest.mark.parametrize("is_round", [False, True])
def test_the_least_change_is_that_of_damped_least_squares(is_round):
    torch.manual_seed(0)
    A, (truth, start) = arc(), torch.rand(2, 1, 1, 12, 12)
    least = LeastChange(A(truth), A, 1000, 0.01, is_round)
    matrix = matrix_of(A) * least.support.flatten().numpy()
    residual = A(truth - start).flatten().numpy()
    expected = np.linalg.solve(matrix.T @ matrix + 0.01 * np.eye(144), matrix.T @ residual)
    assert relative_error(least(A(start)).flatten().numpy(), expected) < 1e-3
    assert bool(least.support[0, 0]) != is_round


def test_a_reweighted_change_is_the_posterior_mean():
    torch.manual_seed(0)
    A, truth, variance = arc(), torch.rand(1, 1, 12, 12), 0.1 + torch.rand(1, 1, 12, 12)
    least, matrix = LeastChange(A(truth), A, 1000, 0.01), matrix_of(A)
    noise = 0.3 * (matrix @ matrix.T + 0.01 * np.eye(len(matrix)))
    prior = np.diag(variance.flatten().numpy()) @ matrix.T
    expected = prior @ np.linalg.solve(matrix @ prior + noise, A(truth).flatten().numpy())
    found = least.reweighted(least.from_nothing(), variance, torch.tensor(0.3), 30)
    assert relative_error(found.flatten().numpy(), expected) < 1e-3


def test_the_gain_of_a_denser_object_is_found_and_leaves_nothing_to_change():
    A, image = arc(), torch.rand(2, 1, 12, 12)
    gains = torch.tensor([0.93, 1.1]).view(2, 1, 1, 1)
    change, found = LeastChange(A(gains * image), A, 1000, 0.01).with_gain(A(image), torch.ones(()))
    assert torch.allclose(found, gains, atol=1e-4) and change.abs().max() < 1e-3


def test_a_fine_detector_is_fitted_on_wider_bins_and_larger_pixels():
    A = arc(size=300, views=40, bins=350)
    x, y = A.geometry.pixel_centers_mm()
    blob = torch.tensor(np.exp(-((x - 20) ** 2 + (y + 10) ** 2) / 200), dtype=torch.float32)
    measured = A(blob[None, None])
    change = LeastChange(measured, A, 1000, 1e-3).from_nothing()
    assert relative_error(A(change).numpy(), measured.numpy()) < 0.03


def test_the_order_of_the_views_does_not_matter():
    torch.manual_seed(0)
    A, truth = arc(views=41), torch.rand(1, 1, 12, 12)
    angles = np.random.default_rng(0).permutation(np.tile(A.geometry.angles, 2))
    shuffled = ScaledProjector(Projector(A.geometry.replace(angles=angles)), 0.02)
    changes = [LeastChange(B(truth), B, 70, 0.01).from_nothing().numpy() for B in (shuffled, A)]
    assert relative_error(*changes) < 1e-3


@pytest.mark.parametrize("axis", [-1, -2])
def test_the_unet_commutes_with_mirrors_and_remembers(axis):
    torch.manual_seed(0)
    network, images = MirrorUNet(2, 3, width=8, levels=2), torch.randn(1, 2, 16, 24)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    plain, mirrored = network(), network()
    first, second = plain(images), plain(images)
    for expected in (first, second):
        assert torch.allclose(mirrored(images.flip(axis)).flip(axis), expected, atol=1e-4)
    assert not torch.allclose(first, second, atol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "geometry", "settings"),
    [("discs", "htc2022", {"one_material": True, "round_field": True}), ("torso", "mayo", {})],
)
def test_it_soon_beats_tv_on_a_short_arc(tmp_path, monkeypatch, kind, geometry, settings):
    monkeypatch.chdir(tmp_path)
    ctkit.phantom(kind, "images.h5", count=110, size=32)
    ctkit.project("images.h5", "full.h5", geometry=geometry)
    ctkit.degrade("full.h5", "arc.h5", arc=60)
    ctkit.split("arc.h5", ".", train=100, val=2, test=8)
    options = {"solver": "limited-arc", "settings": settings | {"rounds": 2, "width": 16}}
    ctkit.train("train.h5", "model.h5", val="val.h5", steps=150, threads=1, **options)
    ctkit.reconstruct("test.h5", "ours.h5", model="model.h5")
    ctkit.reconstruct("test.h5", "tv.h5", solver="tv-iterative")
    ctkit.score(["ours.h5", "tv.h5"], "scores.h5", scans="test.h5")
    assert [row["solver"] for row in ctkit.rank("scores.h5")] == ["limited-arc", "tv-iterative"]
