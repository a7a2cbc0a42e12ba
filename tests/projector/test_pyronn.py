"""PYRO-NN needs a GPU and a CUDA build, so a stand-in keeps its conventions here.

These are the conventions of version 1.1.0. Its axes are (column, row). A view is the central ray's
unit vector c; the source is at -R c, and bins count along c turned from column towards row.
"""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from closed_forms import exact_sinogram, raster, ray_points, relative_error, scan
from scipy.ndimage import gaussian_filter, map_coordinates
from support import save_scans

import ctkit
from ctkit.errors import CtkitError
from ctkit.projector import Projector, pyronn
from ctkit.projector.convert import from_pyronn, to_pyronn


def rays(settings):
    """Sources (view, 1) and unit directions (view, bin), as column + i row, in mm."""
    central = (settings.trajectory @ [1, 1j])[:, None]
    bins = np.arange(settings.sinogram_shape[1])
    u = settings.detector_origin[0] + settings.detector_spacing[0] * bins
    direction = central * (settings.source_detector_distance + 1j * u)
    return -settings.source_isocenter_distance * central, direction / abs(direction)


def project(image, s):
    source, direction = rays(s)
    pixel = s.volume_spacing[0]
    walk = s.source_isocenter_distance + pixel * np.arange(-0.75, 0.75, 0.5 / len(image)) * len(
        image
    )
    points = source[..., None] + direction[..., None] * walk
    where = (points.imag - s.volume_origin[0]) / pixel, (points.real - s.volume_origin[1]) / pixel
    integral = map_coordinates(image, where, order=1, mode="grid-constant").sum(-1) * 0.5 * pixel
    return integral * pixel


def back_project(sinogram, s):
    row, column = np.indices(s.volume_shape.astype(int)) * s.volume_spacing[0]
    points = column + s.volume_origin[1] + 1j * (row + s.volume_origin[0])
    radius, span, total = s.source_isocenter_distance, s.source_detector_distance, 0
    for view, central in zip(sinogram, s.trajectory @ [1, 1j], strict=True):
        seen = points / central + radius
        bins = (span * seen.imag / seen.real - s.detector_origin) / s.detector_spacing
        total += map_coordinates(view, [bins], order=1, mode="grid-constant") / abs(seen) ** 2
    return total * np.pi * radius * span / len(sinogram)


def layer(function):
    def call(batch, **settings):
        assert all(
            t.dtype == torch.float32 and t.is_contiguous() for t in [batch, *settings.values()]
        )
        settings = SimpleNamespace(**{name: t.double().numpy() for name, t in settings.items()})
        return torch.tensor(np.array([function(one, settings) for one in batch.numpy()])).float()

    return lambda: call


class Scan:
    def __init__(self, shape, spacing, bins, pitch, views, angular_range, span=None, radius=None):
        assert isinstance(angular_range, list)
        self.volume_shape, self.volume_spacing = np.array(shape), np.float32(spacing)
        self.volume_origin = (1 - self.volume_shape) / 2 * self.volume_spacing
        self.detector_spacing, self.sinogram_shape = np.float32(pitch), np.array([views, *bins])
        self.detector_origin = (1 - np.array(bins)) / 2 * self.detector_spacing
        self.source_detector_distance, self.source_isocenter_distance = span, radius

    def set_trajectory(self, vectors):
        self.trajectory = np.float32(vectors)


@pytest.fixture
def package(monkeypatch):
    everything = SimpleNamespace(
        FanProjection2D=layer(project),
        FanBackProjection2D=layer(back_project),
        geometry_base=SimpleNamespace(GeometryFan2D=Scan, GeometryParallel2D=Scan),
    )
    for name in ("layers.torch.projection_2d", "layers.torch.backprojection_2d", "geometry"):
        monkeypatch.setitem(sys.modules, f"pyronn.ct_reconstruction.{name}", everything)


@pytest.fixture
def gpu(package, monkeypatch):
    monkeypatch.setattr(pyronn, "_require_gpu", lambda device: None)


def test_its_rays_are_ours(package):
    geometry = scan(angles=[0, 0.4, 2, -1], bin_offset=3.3)
    for theirs, ours in zip(rays(to_pyronn(geometry)), ray_points(geometry), strict=True):
        assert np.allclose(theirs, ours[0] - 1j * ours[1], rtol=1e-6, atol=0)


@pytest.mark.parametrize("swap_detector_axis", [True, False])
def test_its_circular_trajectories(swap_detector_axis):
    theirs = Scan([64, 64], [0.7, 0.7], [100], [1.3], 12, [0, 2 * np.pi], 1085.6, 595.0)
    beta, sign = np.arange(12) * np.pi / 6, 1 if swap_detector_axis else -1
    theirs.set_trajectory(np.stack([np.cos(beta), -sign * np.sin(beta)], axis=1))
    ours = from_pyronn(theirs)
    assert ours.angles == pytest.approx(sign * beta - np.pi / 2, abs=1e-6)
    assert (ours.pixel_mm, ours.bin_mm, ours.bin_offset) == (0.7, 1.3, 0)
    assert (ours.source_to_center_mm, ours.source_to_detector_mm) == (595, 1085.6)


@pytest.mark.parametrize("kind", ["flat", "parallel"])
def test_there_and_back(package, kind):
    geometry = scan(kind, bins=111, bin_offset=-0.25)
    back = from_pyronn(to_pyronn(geometry))
    for name, value in geometry.settings().items():
        assert getattr(back, name) == value or np.isclose(getattr(back, name), value, rtol=1e-5)
    assert back.angles == pytest.approx(geometry.angles, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("trajectory", None, "set_trajectory"),
        ("trajectory", np.ones((48, 2)), "unit vectors"),
        ("trajectory", np.eye(2), "48 unit vectors"),
        ("volume_shape", [8, 8, 8], "2-D"),
        ("volume_spacing", [1, 2], "square"),
        ("volume_origin", np.zeros(2), "centred"),
    ],
)
def test_what_ctkit_lacks_is_refused(package, name, value, words):
    setattr(theirs := to_pyronn(scan()), name, value)
    with pytest.raises(CtkitError, match=words):
        from_pyronn(theirs)


def test_the_layers_give_true_line_integrals_and_attenuation(gpu):
    geometry = scan(size=96, views=20, bin_offset=2.5)
    A, exact = Projector(geometry, backend="pyronn"), exact_sinogram(geometry)
    assert relative_error(A(raster(96).astype(float)), exact) < 0.012
    assert relative_error(A.fbp(exact), Projector(geometry).fbp(exact)) < 1e-3
    assert A.with_views(slice(2)).backend == "pyronn"


def test_its_unmatched_pair_is_shown_with_the_scores(gpu, tmp_path):
    geometry = scan(size=32, views=20)
    scans = save_scans(
        tmp_path / "s.h5", geometry, exact_sinogram(geometry)[None], raster(32)[None]
    )
    ctkit.reconstruct(scans, tmp_path / "r.h5", solver="fbp", backend="pyronn")
    assert "projector" in ctkit.score(tmp_path / "r.h5", scans=scans)[0]["warnings"]


def test_its_transposes_are_right_near_the_axis(gpu):
    geometry = scan(size=48, views=24)
    blob = torch.tensor(gaussian_filter(raster(48, [(1, 0.03, 0, 0.1, 0.1, 0)]), 1))
    found = []
    for A in (Projector(geometry, backend="pyronn"), Projector(geometry)):
        x, y = blob.clone().requires_grad_(), torch.zeros(24, 96, requires_grad=True)
        (A(x).square().sum() + (A.fbp(y) * blob).sum()).backward()
        # Pixels that land on finer bins leave a moiré, which a ray-driven projector does not.
        found.append((x.grad[20:28, 20:28].numpy(), gaussian_filter(y.grad.numpy(), (0, 2))))
    for theirs, ours in zip(*found, strict=True):
        assert relative_error(theirs, ours) < 0.05
        assert (theirs * ours).sum() / (ours * ours).sum() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("kind", ["arc", "parallel"])
def test_scans_that_its_fan_beam_layers_lack_are_refused(gpu, kind):
    with pytest.raises(CtkitError, match="fan beam on a flat detector"):
        Projector(scan(kind), backend="pyronn")


def test_it_needs_a_gpu(package):
    with pytest.raises(CtkitError, match="--device cuda"):
        Projector(scan(size=9), backend="pyronn")


def test_without_it_the_message_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyronn", None)
    for attempt in (to_pyronn, lambda geometry: Projector(geometry, backend="pyronn")):
        with pytest.raises(CtkitError, match="csyben/PYRO-NN"):
            attempt(scan(size=10))
