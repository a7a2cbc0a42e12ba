"""Noise, resolution and observers, against closed forms and the FDA's toolbox."""

import csv

import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st
from support import SHARED, needs_shared

from ctkit.evaluate.quality.dose import matching_doses
from ctkit.evaluate.quality.insert_metrics import InsertMetrics, NoiseMetrics, hotelling_of
from ctkit.evaluate.quality.inserts import Insert
from ctkit.evaluate.quality.noise import noise_sd, power_spectrum, radial_spectrum
from ctkit.evaluate.quality.observers import (
    Hotelling,
    eye_filter,
    non_prewhitening,
    rod_spectrum,
)
from ctkit.evaluate.quality.repeats import Patches
from ctkit.files.quality import OBSERVER
from ctkit.geometry import Geometry, even_angles
from ctkit.projector import Projector


def white(count, side, sd=1.0, seed=0):
    return np.random.default_rng(seed).normal(0, sd, (count, side, side))


def rod(side, diameter, blur, shift=(0, 0)):
    """A disc of height 1 after a Gaussian blur, in closed form. Lengths are in pixels."""
    centre = (side - 1) / 2 + np.array(shift)
    distance = np.hypot(*(np.indices((side, side)) - centre[:, None, None]))
    return scipy.stats.ncx2.cdf((diameter / 2 / blur) ** 2, 2, (distance / blur) ** 2)


def patches(present, absent, diameter, contrast, pixel=1.0):
    side = present.shape[-1]
    insert, centre = Insert(0, 0, diameter * pixel, contrast), np.full(2, (side - 1) / 2)
    alone = np.zeros((side, side), bool)
    return Patches(insert, pixel, present, absent, centre, alone, absent, side, True)


@pytest.mark.parametrize(("diameter", "blur"), [(18, 1), (24, 6)])
def test_a_shrunken_or_smeared_rod_has_no_transfer_function(diameter, blur):
    images = 100 * rod(64, diameter, blur) + white(5, 64, sd=0.1)
    assert (
        InsertMetrics(patches(images, white(5, 64, sd=0.1, seed=1), 24, 100)).row["ttf50"] is None
    )


def test_white_noise_has_a_flat_spectrum():
    spectrum = radial_spectrum(white(400, 32, sd=7) + 100 * rod(32, 9, 1), 0.5)
    assert spectrum.power == pytest.approx(7**2 * 0.5**2, rel=0.07)
    assert spectrum.frequency[-1] == pytest.approx(1, rel=0.01)
    assert spectrum.mean == pytest.approx(0.5, rel=0.03)


@pytest.mark.parametrize("side", [16, 32])
def test_the_mean_frequency_does_not_depend_on_the_size_of_the_squares(side):
    assert radial_spectrum(white(3000, side), 0.5).mean == pytest.approx(0.5, rel=0.01)
    # Differences of white noise have the power 4 sin²(πu) + 4 sin²(πv), or 4 - 4 J0(2πf) in a ring.
    # A square holds side - 1 pairs of neighbours in a row, which weakens the second term.
    wide = white(6000, side + 1)
    rising = np.diff(wide[::2], axis=1)[..., 1:] + np.diff(wide[1::2], axis=2)[:, 1:]
    f = np.linspace(0, 0.5, 1001)
    expected = np.average(f, weights=1 - (1 - 1 / side) * scipy.special.j0(2 * np.pi * f))
    assert radial_spectrum(rising, 1).mean == pytest.approx(expected, rel=0.01)


@given(st.integers(2, 6), st.integers(4, 12), st.floats(0.1, 3))
def test_the_integral_of_the_spectrum_is_the_variance(count, side, pixel):
    images = white(count, side).cumsum(axis=1)
    integral = power_spectrum(images, pixel).sum() / (side * pixel) ** 2
    y, x = np.indices((side, side)).reshape(2, -1)
    terms = np.stack([x**i * y**j for i in range(3) for j in range(3 - i)], axis=1)
    flat = images.reshape(count, -1).T
    rest = flat - terms @ np.linalg.lstsq(terms, flat, rcond=None)[0]
    assert integral == pytest.approx(rest.var(axis=1, ddof=1).mean())
    assert integral == pytest.approx(noise_sd(images) ** 2)


def test_a_level_slope_or_cupping_that_drifts_is_no_noise():
    y, x = np.indices((32, 32)) / 32
    drift = np.tensordot(white(1, 30, seed=1)[0, :, :4], [x**0, x, x * y, x**2 + y**2], 1)
    steady, drifting = white(30, 32), white(30, 32) + 20 * drift
    assert radial_spectrum(drifting, 1).power == pytest.approx(radial_spectrum(steady, 1).power)
    assert noise_sd(drifting) == pytest.approx(1, rel=0.02)


def test_the_noise_of_an_fbp_rises_with_frequency_and_takes_the_window_squared():
    # Bins finer than the pixels would alias. These are coarser, and so interpolation is known.
    geometry = Geometry(
        angles=even_angles(120, 180),
        bins=64,
        bin_mm=1,
        image_size=64,
        pixel_mm=0.5,
        beam="parallel",
    )
    noise = np.random.default_rng(0).normal(size=(150, 120, 64)).astype(np.float32)
    projector = Projector(geometry, threads=1)
    ramp, hann = (
        radial_spectrum(projector.fbp(noise, filter=name), 0.5) for name in ("ram-lak", "hann")
    )
    low = (ramp.frequency > 0.11) & (ramp.frequency < 0.26)  # below, the peak leaks in
    f = ramp.frequency[low]
    slope = ramp.power[low] / f / np.sinc(f) ** 4
    assert slope == pytest.approx(np.pi / 120, rel=0.1)
    window = np.cos(np.pi * f) ** 2
    assert hann.power[low] / ramp.power[low] == pytest.approx(window**2, rel=0.05)


@pytest.mark.parametrize("blur", [0.6, 1, 2.5])
@pytest.mark.parametrize("shift", [(0, 0), (0.8, -0.6)])
def test_the_transfer_of_a_gaussian_blur(blur, shift):
    present = 900 * rod(64, 30, blur, shift) + white(20, 64, sd=5)
    row = InsertMetrics(patches(present, white(20, 64, 5, seed=1), 30, 900, pixel=0.5)).row
    assert row["ttf50"] == pytest.approx(0.1874 / (0.5 * blur), rel=0.02)
    assert row["ttf10"] == pytest.approx(0.3415 / (0.5 * blur), rel=0.02)
    assert row["measured_hu"] == pytest.approx(900, rel=0.005)
    assert row["noise_hu"] == pytest.approx(5, rel=0.02)


def test_without_an_eye_the_observer_is_ideal_in_white_noise():
    noise = radial_spectrum(white(300, 32, sd=10), 1)

    def signal(f):
        return 4 * rod_spectrum(f, 8) * np.exp(-2 * (np.pi * f) ** 2)

    ideal = np.linalg.norm(4 * rod(32, 8, 1)) / 10
    assert non_prewhitening(signal, noise, eye=np.ones_like) == pytest.approx(ideal, rel=0.02)


@pytest.mark.parametrize("contrast", [4, 400])
def test_the_observer_with_an_eye_agrees_with_its_template(contrast):
    """The faint rod has no measurable edge, and the strong one has."""
    signal = contrast * rod(49, 9, 1.2)
    eye = eye_filter(np.hypot(*np.meshgrid(*[np.fft.fftfreq(256)] * 2)))
    spectrum = np.abs(np.fft.fft2(signal, (256, 256)))
    exact = np.sum((spectrum * eye) ** 2) / np.linalg.norm(spectrum * eye**2) / 256 / 10
    draws = [(signal + white(60, 49, 10, k), white(60, 49, 10, k + 50)) for k in range(12)]
    found = [InsertMetrics(patches(*draw, 9, contrast)).row["d_npwe"] for draw in draws]
    assert np.mean(found) == pytest.approx(exact, rel=0.06)


def test_the_hotelling_observer_nears_the_ideal_and_ignores_an_invertible_filter():
    signal = 5 * rod(33, 8, 1.5)
    ideal = np.linalg.norm(signal) / 10
    images = signal + white(1500, 33, 10), white(1500, 33, 10, seed=1)
    plain = hotelling_of(patches(*images, 8, 5))
    assert 0.9 * ideal < plain.unbiased and plain.interval()[0] < ideal
    smooth = [scipy.ndimage.gaussian_filter(each, (0, 0.8, 0.8)) for each in images]
    assert hotelling_of(patches(*smooth, 8, 5)).unbiased == pytest.approx(plain.unbiased, rel=0.02)


def observer(random, d, present, absent):
    mixing, shift = random.normal(size=(5, 5)), np.array([d, 0, 0, 0, 0])
    with_it, without = (random.normal(size=(count, 5)) for count in (present, absent))
    return Hotelling.of((with_it + shift) @ mixing, without @ mixing)


@pytest.mark.parametrize(
    ("d", "present", "absent"), [(0.8, 100, 100), (2, 20, 20), (1.5, 25, 80), (40, 20, 20)]
)
def test_detectability_is_unbiased_and_its_interval_covers(d, present, absent):
    random = np.random.default_rng(0)
    found = [observer(random, d, present, absent) for _ in range(1000)]
    assert np.mean([each.square for each in found]) == pytest.approx(d**2, rel=0.04)
    assert np.mean([each.unbiased for each in found]) == pytest.approx(d, rel=0.035)
    assert np.mean([each.apparent for each in found]) > 1.04 * d
    intervals = np.array([each.interval() for each in found])
    assert np.mean((intervals[:, 0] <= d) & (d <= intervals[:, 1])) == pytest.approx(0.95, abs=0.02)


def test_a_solver_with_twice_the_detectability_needs_a_quarter_of_the_dose():
    random, covered, ratios = np.random.default_rng(0), 0, []
    for _ in range(20):
        rows = [
            {"solver": solver, "insert": 1, "object": "", "i0": dose}
            | dict(zip(OBSERVER, observer(random, gain * np.sqrt(dose), 200, 200), strict=True))
            for solver, gain in {"fbp": 0.02, "ours": 0.04}.items()
            for dose in (1e3, 3e3, 1e4)
        ]
        row = matching_doses(rows, "fbp")[0]
        ratios.append(row["dose_ratio"])
        covered += row["ratio_low"] < 0.25 < row["ratio_high"]
    assert np.mean(ratios) == pytest.approx(0.25, rel=0.06) and covered >= 17


@needs_shared
def test_the_metrics_of_the_fdas_toolbox():
    folder = SHARED / "data/fda_lcd"
    expected = list(csv.DictReader((folder / "expected.csv").read_text().splitlines()))
    assert len(expected) == 12
    for row in expected:
        dose = folder / row["recon"] / f"dose_{int(row['dose_percent']):03d}"
        top, left = int(row["row"]) - 14, int(row["column"]) - 14
        present, absent = (
            np.array([np.fromfile(x, "<i2") for x in sorted((dose / kind).glob("*.raw"))])
            .reshape(-1, 256, 256)[:, top : top + 29, left : left + 29]
            .astype(float)
            for kind in ("signal_present", "signal_absent")
        )
        found = hotelling_of(patches(present, absent, int(row["diameter_px"]), 1))
        assert found.apparent == pytest.approx(float(row["snr"]), abs=1e-3)


@pytest.mark.parametrize(("side", "expected"), [(64, pytest.approx(0.08, abs=0.01)), (8, None)])
def test_the_peak_of_the_spectrum_is_given_only_if_the_square_shows_it(side, expected):
    """The power f² exp(-f² / 0.08²) peaks at 0.08, and a square of 8 begins at 0.125."""
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(128)] * 2))
    shaping = frequency * np.exp(-0.5 * (frequency / 0.08) ** 2)
    noise = 1000 * np.fft.ifft2(np.fft.fft2(white(60, 128)) * shaping).real
    assert NoiseMetrics(noise[:, :side, :side], 1.0).row["nps_peak"] == expected
