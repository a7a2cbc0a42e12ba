"""Rebinned scans against closed forms."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from ctkit.files.cases import Scans
from ctkit.helical.simulator.ellipsoids import Ellipsoid, OnTable, water_cylinder
from ctkit.helical.simulator.scanners import POSITIONS, SCANNERS
from ctkit.projector import Projector
from ctkit.simulate.degrade import degrade
from ctkit.simulate.noise import simulate_noise

pytestmark = pytest.mark.slow

WATER = 0.0192


def few_rows(name, rows=4):
    """The scanner's own rays in the plane, and its own cone, in few rows."""
    scanner = SCANNERS[name]
    return replace(scanner, rows=rows, row_mm=scanner.row_mm * scanner.rows / rows)


def disc_shadow(geometry, x, y, radius):
    psi, s = geometry.rays()
    off_centre = s - x * np.cos(psi) - y * np.sin(psi)
    return 2 * WATER * np.sqrt(np.maximum(radius**2 - off_centre**2, 0))


def edge_radii(image, geometry):
    """Where the image falls to half of water, in each of 90 directions."""
    radii, angles = np.arange(165, 175, 0.01), np.arange(90)[:, None] * 2 * np.pi / 90
    places = np.array([radii * np.sin(angles), radii * np.cos(angles)]) / geometry.pixel_mm
    profiles = ndimage.map_coordinates(image, places + (geometry.image_size - 1) / 2)
    return radii[(profiles < WATER / 2).argmax(axis=1)] - 0.005


@pytest.mark.parametrize("name", SCANNERS)
def test_a_ball_of_water_has_its_value_and_its_radius(name, tmp_path, simulate, rebinned):
    ball = [Ellipsoid((0, 0, 0), (170, 170, 170), WATER)]
    flags = {"coarse": 1, "length_mm": 1, "slice_mm": 1}
    scan = simulate(tmp_path / "p", scanner=few_rows(name, 8), phantom=ball, **flags)
    for detector in ("flat", "arc"):
        result = rebinned(scan.full, truth=scan.images, detector=detector)
        radius = np.hypot(*result.geometry.pixel_centers_mm())
        for inner in range(0, 160, 20):
            ring = (inner <= radius) & (radius < inner + 20)
            assert result.fbp[0][ring].mean() == pytest.approx(WATER, rel=0.005)
        assert edge_radii(result.fbp[0], result.geometry).mean() == pytest.approx(170, abs=0.1)
        own = SCANNERS[name]
        measured = own.radius_mm * np.sin(np.abs(own.channel_angles()[[0, -1]]).min())
        assert result.geometry.field_of_view_mm > measured
        if name == "siemens":
            assert result.geometry.sinogram_shape == (2304, {"flat": 790, "arc": 736}[detector])


def test_a_spot_that_flies_far_in_every_direction_is_corrected(tmp_path, simulate, rebinned):
    spots = ((0.01, -2, 20), (-0.01, 2, 20), (0.01, 2, -20), (-0.02, -2, 0))
    scanner = replace(SCANNERS["siemens"], spots=spots, views=1152, pitch=0.6)
    ball = [Ellipsoid((110, -60, -12), (40, 40, 40), WATER)]
    flags = {"coarse": 4, "length_mm": 1, "slice_mm": 1}
    scan = simulate(tmp_path / "p", scanner=scanner, phantom=ball, **flags)
    result = rebinned(scan.full, truth=scan.images)
    expected = disc_shadow(result.geometry, 110, 60, np.sqrt(40**2 - 12**2))
    inside = expected > 0.6 * expected.max()
    assert np.abs(result.sinogram[0] - expected)[inside].mean() < 0.01 * expected.max()


@pytest.mark.parametrize("index", range(16))
def test_every_position_direction_layout_and_vendor(index, tmp_path, simulate, rebinned):
    a, b, c, d = (bool(index >> bit & 1) for bit in range(4))
    scan = simulate(
        tmp_path / "p",
        # To the patient's left, towards their front and head; and a rod at their right and back.
        phantom=[
            Ellipsoid((100, -50, 30), (45, 45, 45), WATER),
            Ellipsoid((-40, 90, 0), (25, 25, 1e5), WATER),
        ],
        pitch=0.2,  # the cone moves a slice by up to 0.03 of the feed at this ball
        position=POSITIONS[index % 8],
        scanner="ge" if d else "siemens",
        clockwise=a ^ d,
        table_in=b ^ d,
        explicit_vr=a ^ b ^ c,
        channels_first=c ^ d,
    )
    result = rebinned(scan.full, truth=scan.images, detector="arc" if a ^ c else "flat")
    assert result.per_case["position_mm"] == pytest.approx([-123, -120, -117])
    assert not result.caveats
    x, y = result.geometry.pixel_centers_mm()
    for height, image, truth in zip((-3, 0, 3), result.fbp, result.truth, strict=True):
        area = np.pi * (45**2 - (30 - height) ** 2 - 5**2 / 12)
        for picture in (image, truth):
            near = picture * (np.hypot(x - 100, y - 50) < 60) / WATER
            assert near.sum() * result.geometry.pixel_mm**2 == pytest.approx(area, rel=0.03)
            middle = (near * x).sum() / near.sum(), (near * y).sum() / near.sum()
            assert middle == pytest.approx((100, 50), abs=0.7)
            assert picture[np.hypot(x + 40, y + 90) < 12].mean() == pytest.approx(WATER, rel=0.05)


def test_feet_first_the_files_are_the_fan_as_published_readers_take_them(tmp_path, simulate):
    """θ = π - φ, channels in file order, and z = -ImagePositionPatient[2]."""
    rod = [Ellipsoid((100, -50, 0), (30, 30, 1e5), WATER)]
    scan = simulate(tmp_path / "p", phantom=rod, scanner="ge", position="FFS")
    heights = []
    for path in scan.full.iterdir():
        view = pydicom.dcmread(path)
        phi, z, pitch, distance, radius, central = (
            np.frombuffer(view[tag].value, "<f4")[0]
            for tag in (0x70311001, 0x70311002, 0x70291002, 0x70311031, 0x70311003, 0x70311033)
        )
        central = view.Rows - central  # GE counts it from the other end
        gamma = (np.arange(1, view.Rows + 1) - central) * pitch / distance
        psi = np.pi - phi - gamma
        passing = radius * np.sin(gamma) - 100 * np.cos(psi) - 50 * np.sin(psi)
        expected = 2 * WATER * np.sqrt(np.maximum(30**2 - passing**2, 0))
        row = view.pixel_array[:, 8] * view.RescaleSlope + view.RescaleIntercept
        assert row == pytest.approx(expected, abs=2e-3)
        heights.append(z)
    image = pydicom.dcmread(scan.images / "1-002.dcm")
    assert np.mean(heights) == pytest.approx(-image.ImagePositionPatient[2], abs=0.01)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_line_integrals_agree_with_counting_steps(seed):
    random = np.random.default_rng(seed)
    center, radii, angle = random.uniform(-20, 20, 3), random.uniform(40, 90, 3), random.random()
    part = Ellipsoid(tuple(center), tuple(radii), 1.0, angle)
    source, end = random.uniform(-50, 50, (2, 3)) + np.array([[0, 500, 0], [0, -500, 0]])
    points = np.linspace(source, end, 20001) - center
    flat = (points[:, 0] + 1j * points[:, 1]) * np.exp(-1j * angle)
    inside = (np.square(np.array([flat.real, flat.imag, points[:, 2]]).T / radii)).sum(axis=1) < 1
    found = OnTable([part], np.eye(3), np.zeros(3)).line_integrals(source, end[None, :2], end[2:])
    assert found.item() == pytest.approx(inside.mean() * np.linalg.norm(end - source), abs=0.1)


@pytest.mark.parametrize("thickness", [2, 8])
def test_a_slice_has_its_thickness_and_its_place(thickness, tmp_path, simulate, rebinned):
    scanner = replace(SCANNERS["siemens"], views=48, channels=46, channel_mm=20)
    flags = {"coarse": 1, "length_mm": 24, "field_mm": 10}
    coin = [Ellipsoid((0, 0, 1.3), (15, 15, 0.5), WATER)]
    scan = simulate(tmp_path / "p", scanner=scanner, phantom=coin, **flags)
    result = rebinned(scan.full, slice_mm=thickness, step_mm=0.25, size=8)
    z, profile = result.per_case["position_mm"] + 120, result.sinogram.sum(axis=(1, 2))
    assert np.diff(z) == pytest.approx(0.25)
    assert np.average(z, weights=profile) == pytest.approx(1.3, abs=0.03)
    assert np.count_nonzero(profile > profile.max() / 2) / 4 == pytest.approx(thickness, abs=0.3)


def test_images_beside_the_axis_keep_their_grid(tmp_path, simulate, rebinned):
    rod = [Ellipsoid((60, 20, 0), (70, 70, 1e5), WATER)]
    scan = simulate(tmp_path / "p", phantom=rod, field_mm=250, center_mm=(40, -25))
    result = rebinned(scan.full, truth=scan.images)
    assert (result.geometry.image_size, result.geometry.pixel_mm) == (64, 250 / 64)
    assert result.geometry.field_of_view_mm > 250 + np.hypot(40, 25)
    expected = disc_shadow(result.geometry, 20, -45, 70)
    assert np.abs(result.sinogram[1] - expected)[expected > 1.5].max() < 0.02
    assert not result.settings["match"]["poor"]


def test_extrapolation_mends_a_truncated_patient(tmp_path, simulate, rebinned, caplog):
    wide = [Ellipsoid((15, 0, 0), (300, 200, 1e5), WATER)]
    scan = simulate(tmp_path / "p", phantom=wide)
    errors = []
    for extrapolate in (False, True):
        caplog.clear()
        result = rebinned(scan.full, extrapolate=extrapolate, size=64, pixel_mm=8, slice_mm=8)
        assert ("--extrapolate" in caplog.text) != extrapolate
        x, y = result.geometry.pixel_centers_mm()
        rim = (np.abs(y) < 50) & (np.abs(x) > 200) & (np.hypot(x, y) < 245)
        errors.append(np.abs(result.fbp[0][rim] / WATER - 1).mean())
        assert (result.per_case["incident_photons"] > 0).all()
    assert errors[1] < min(0.03, errors[0] / 3)
    assert result.sinogram[..., [0, -1]].max() < 0.2


def test_a_cylinder_is_extrapolated_to_its_own_shadow(tmp_path, simulate, rebinned):
    scan = simulate(tmp_path / "p", phantom=water_cylinder(280), scanner="ge")
    result = rebinned(scan.full, extrapolate=True, size=8, slice_mm=8)
    expected = disc_shadow(result.geometry, 0, 0, 280)
    assert np.abs(result.sinogram[0] - expected)[expected > 2].max() < 0.03


@pytest.mark.parametrize("name", SCANNERS)
def test_a_lowered_dose_is_as_noisy_as_a_low_dose_scan(name, tmp_path, simulate, rebinned):
    flags = {"phantom": water_cylinder(150), "length_mm": 60, "i0": 1e6}
    scan = simulate(tmp_path / "p", scanner=SCANNERS[name], noise=True, low_dose=0.25, **flags)
    grid = {"slice_mm": 5, "size": 64}
    low, full = rebinned(scan.low, **grid), rebinned(scan.full, **grid)
    inside = np.hypot(*full.geometry.pixel_centers_mm()) < 130

    def noise(sinograms, geometry):
        """Of the rays, and of the softest and the sharpest FBP."""
        change, A = sinograms[2:] - sinograms[:-2], Projector(geometry)
        images = [A.fbp(change, name)[:, inside].std() for name in ("hann", "ram-lak")]
        return np.array([change.std(), *images])

    real = noise(low.sinogram, low.geometry)
    assert real / noise(full.sinogram, full.geometry) == pytest.approx(2, rel=0.05)
    for every in (1, 3):
        degrade(full.path, tmp_path / "sparse.h5", views=full.geometry.views // every)
        simulate_noise(tmp_path / "sparse.h5", tmp_path / "lowered.h5", dose_fraction=0.25)
        with Scans(tmp_path / "lowered.h5") as file:
            lowered = noise(file.sinograms(range(len(file))), file.geometry)
            real = noise(low.sinogram[:, ::every], file.geometry)
        assert lowered / real == pytest.approx(1, rel=0.05)  # 11 slices scatter by 2 %
