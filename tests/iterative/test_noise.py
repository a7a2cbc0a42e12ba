"""Estimates of a scan's noise, against noise of a known size."""

import numpy as np
import pytest
from closed_forms import exact_sinogram, raster, scan

from ctkit import Projector
from ctkit.solving.blocks import (
    noise_in_matter,
    noise_level,
    suited_filter,
    transmission_weights,
    unexplained_noise,
)


@pytest.mark.parametrize("sigma", [0.02, 0.3])
def test_the_noise_level_is_found_beneath_an_object(sigma):
    clean = exact_sinogram(scan(bins=400))[None]
    noisy = clean + np.random.default_rng(0).normal(0, sigma, clean.shape)
    assert noise_level(noisy).item() == pytest.approx(sigma, rel=0.15)


@pytest.mark.parametrize("views", [60, 150])
def test_texture_is_not_taken_for_noise_and_gets_the_sharp_filter(views):
    A, random = Projector(scan(size=48, views=views, bins=64)), np.random.default_rng(0)
    clean = A(raster(48) * random.uniform(0, 2, (1, 48, 48)).astype("f4"))
    assert unexplained_noise(clean, A).item() < 0.3 * noise_level(clean).item()
    assert suited_filter(clean, A) == "ram-lak"
    noise = random.normal(0, 0.3, (4, views, 64)) * (0.3 + clean / clean.max())
    noisy = (clean + noise).astype("f4")
    assert unexplained_noise(noisy, A).mean() == pytest.approx(noise.std(), rel=0.1)
    assert suited_filter(noisy, A) == "hann"


def test_the_noise_in_matter_is_that_of_the_weights_behind_it():
    sinogram = np.array([[[0, 0, 2, 2.0]], [[0, 0, 0, 0]]])
    weights = transmission_weights(sinogram)
    assert noise_in_matter(sinogram, weights).ravel() == pytest.approx([weights[0, 0, 2] ** 0.5, 1])
